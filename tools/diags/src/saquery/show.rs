//! Records as the stock tool prints them (rdma-core infiniband-diags/saquery.c, `dump_*`), and as JSON.

use std::fmt::{Display, UpperHex, Write};

use fabric::text::cleaned;
use mad::attr::ClassPortInfo;
use mad::layout::read_bits;
use mad::sa::*;
use mad::{Layout, Show};
use serde_json::{Value, json};

use crate::dump;
use crate::names::Names;

const HIDDEN: &str = "<not displayed>";

/// What shapes the output.
pub struct Style {
    pub names: Names,
    pub show_keys: bool,
    /// Whether the SA says that its SwitchInfoRecords have MulticastFDBTop.
    pub multicast_top: bool,
}

pub trait Shown {
    fn text(&self, style: &Style) -> String;
    fn json(&self, style: &Style) -> Value;
}

/// A title, then lines of a label, dots up to a column, and a value.
pub struct Sheet {
    pub text: String,
    column: usize,
}

impl Sheet {
    pub fn new(title: &str, column: usize) -> Self {
        Self { text: format!("{title}:\n"), column }
    }

    fn line(mut self, line: impl Display) -> Self {
        let _ = writeln!(self.text, "\t\t{line}");
        self
    }

    pub fn row(self, label: &str, value: impl Display) -> Self {
        let column = self.column;
        self.line(format_args!("{label:.<column$}{value}"))
    }

    pub fn hex(self, label: &str, value: impl UpperHex) -> Self {
        self.row(label, format_args!("{value:#X}"))
    }

    fn lower_hex(self, label: &str, value: impl Into<u64>) -> Self {
        self.row(label, format_args!("{:#x}", value.into()))
    }

    fn digits(self, label: &str, digits: usize, value: impl UpperHex) -> Self {
        self.row(label, format_args!("0x{value:0digits$X}"))
    }

    fn guid(self, label: &str, value: u64) -> Self {
        self.row(label, dump::guid(value))
    }
}

/// The byte of a selector and its value.
pub fn selected(selector: u8, value: u8) -> u8 {
    selector << 6 | value
}

/// The numbers and GIDs of a record, and the members of `more` for its other fields.
fn fields<L: Layout>(record: &L, more: Value) -> Value {
    let data = record.as_bytes();
    let mut object = json!({});
    for field in L::FIELDS {
        object[field.name] = match field.width {
            1 => (field.number(data) != 0).into(),
            2..=32 => field.number(data).into(),
            64 => dump::guid(field.number(data)).into(),
            128 => Gid(u128::from_be_bytes(field.bytes(data).try_into().unwrap_or_default())).to_string().into(),
            _ => Value::Null,
        };
    }
    for (key, value) in more.as_object().into_iter().flatten() {
        object[key] = value.clone();
    }
    object
}

fn columns(values: impl Iterator<Item = impl Display>) -> String {
    values.map(|value| format!("{value:2}|")).collect()
}

/// Big-endian words of `bits` bits.
fn words(bytes: [u8; 16], bits: usize) -> impl Iterator<Item = u64> {
    (0..128).step_by(bits).map(move |offset| read_bits(&bytes, offset, bits))
}

impl Style {
    pub fn name(&self, node: &NodeRecord) -> String {
        self.names.of(node.info().node_guid(), &node.description())
    }
}

impl Shown for ClassPortInfo {
    fn text(&self, _: &Style) -> String {
        let word = |offset| read_bits(&self.0, offset, 32);
        Sheet::new("SA ClassPortInfo", 25)
            .row("Base version", self.base_version())
            .row("Class version", self.class_version())
            .digits("Capability mask", 4, self.capability_mask())
            .digits("Capability mask 2", 8, self.capability_mask2())
            .digits("Response time value", 2, self.response_time())
            .row("Redirect GID", Gid(self.redirect_gid()))
            .digits("Redirect TC/SL/FL", 8, word(192))
            .row("Redirect LID", self.redirect_lid())
            .digits("Redirect PKey", 4, self.redirect_p_key())
            .digits("Redirect QP", 8, word(256))
            .digits("Redirect QKey", 8, self.redirect_q_key())
            .row("Trap GID", Gid(self.trap_gid()))
            .digits("Trap TC/SL/FL", 8, word(448))
            .row("Trap LID", self.trap_lid())
            .digits("Trap PKey", 4, self.trap_p_key())
            .digits("Trap HL/QP", 8, word(512))
            .digits("Trap QKey", 8, self.trap_q_key())
            .text
    }

    fn json(&self, _: &Style) -> Value {
        fields(self, json!({}))
    }
}

impl Shown for NodeRecord {
    fn text(&self, style: &Style) -> String {
        let info = self.info();
        let kind = info.kind().map_or("UNKNOWN".into(), |kind| dump::words(Show::NodeType, kind as u8));
        Sheet::new("NodeRecord dump", 24)
            .row("lid", self.lid())
            .hex("reserved", read_bits(&self.0, 16, 16))
            .hex("base_version", info.base_version())
            .hex("class_version", info.class_version())
            .row("node_type", kind)
            .row("num_ports", info.port_count())
            .guid("sys_guid", info.system_guid())
            .guid("node_guid", info.node_guid())
            .guid("port_guid", info.port_guid())
            .hex("partition_cap", info.partition_cap())
            .hex("device_id", info.device_id())
            .hex("revision", info.revision())
            .row("port_num", info.local_port())
            .hex("vendor_id", info.vendor_id())
            .row("NodeDescription", style.name(self))
            .text
    }

    fn json(&self, style: &Style) -> Value {
        fields(self, json!({"info": dump::json_of(&self.info()), "description": style.name(self)}))
    }
}

impl Shown for PortInfoRecord {
    fn text(&self, style: &Style) -> String {
        let mut sheet = Sheet::new("PortInfoRecord dump", 24);
        sheet.text += "\tRID\n";
        let sheet =
            sheet.row("EndPortLid", self.lid()).row("PortNum", self.port()).lower_hex("Options", self.options());
        sheet.text + "\tPortInfo dump:\n" + &dump::port_info_text(&self.info(), style.show_keys, "\t\t")
    }

    fn json(&self, style: &Style) -> Value {
        fields(self, json!({"info": dump::port_info_json(&self.info(), style.show_keys)}))
    }
}

impl Shown for PathRecord {
    fn text(&self, _: &Style) -> String {
        Sheet::new("PathRecord dump", 24)
            .guid("service_id", self.service_id())
            .row("dgid", self.dgid())
            .row("sgid", self.sgid())
            .row("dlid", self.dlid())
            .row("slid", self.slid())
            .hex("hop_flow_raw", read_bits(&self.0, 352, 32))
            .hex("tclass", self.traffic_class())
            .hex("num_path_revers", u8::from(self.reversible()) << 7 | self.path_count())
            .hex("pkey", self.p_key())
            .hex("qos_class", self.qos_class())
            .hex("sl", self.sl())
            .hex("mtu", selected(self.mtu_selector(), self.mtu()))
            .hex("rate", selected(self.rate_selector(), self.rate()))
            .hex("pkt_life", selected(self.packet_life_selector(), self.packet_life()))
            .hex("preference", self.preference())
            .digits("resv2", 12, read_bits(&self.0, 464, 48))
            .text
    }

    fn json(&self, _: &Style) -> Value {
        fields(self, json!({}))
    }
}

impl Shown for McMemberRecord {
    fn text(&self, _: &Style) -> String {
        Sheet::new("MCMember Record dump", 24)
            .row("MGID", self.mgid())
            .row("PortGid", self.port_gid())
            .lower_hex("qkey", self.q_key())
            .lower_hex("mlid", self.mlid())
            .lower_hex("mtu", selected(self.mtu_selector(), self.mtu()))
            .lower_hex("TClass", self.traffic_class())
            .lower_hex("pkey", self.p_key())
            .lower_hex("rate", selected(self.rate_selector(), self.rate()))
            .lower_hex("pkt_life", selected(self.packet_life_selector(), self.packet_life()))
            .lower_hex("SL", self.sl())
            .lower_hex("FlowLabel", self.flow_label())
            .lower_hex("HopLimit", self.hop_limit())
            .lower_hex("Scope", self.scope())
            .lower_hex("JoinState", self.join_state())
            .lower_hex("ProxyJoin", self.is_proxy())
            .text
    }

    fn json(&self, _: &Style) -> Value {
        fields(self, json!({"proxy_join": self.is_proxy()}))
    }
}

fn service_name(record: &ServiceRecord) -> String {
    cleaned(record.name().split(|&byte| byte == 0).next().unwrap_or_default())
}

fn service_key(record: &ServiceRecord, style: &Style) -> Option<String> {
    style.show_keys.then(|| format!("{:#034x}", u128::from_be_bytes(record.key())))
}

impl Shown for ServiceRecord {
    fn text(&self, style: &Style) -> String {
        let mut sheet = Sheet::new("ServiceRecord dump", 24)
            .guid("ServiceID", self.service_id())
            .row("ServiceGID", self.gid())
            .hex("ServiceP_Key", self.p_key())
            .hex("ServiceLease", self.lease())
            .row("ServiceKey", service_key(self, style).as_deref().unwrap_or(HIDDEN))
            .row("ServiceName", service_name(self));
        for (bits, data) in [(8, self.data8()), (16, self.data16()), (32, self.data32()), (64, self.data64())] {
            for (number, word) in (1..).zip(words(data, bits)) {
                let label = format!("ServiceData{bits}.{number}");
                sheet = if bits == 64 { sheet.guid(&label, word) } else { sheet.hex(&label, word) };
            }
        }
        sheet.text
    }

    fn json(&self, style: &Style) -> Value {
        let more = json!({
            "key": service_key(self, style),
            "name": service_name(self),
            "data8": self.data8(),
            "data16": Value::from_iter(words(self.data16(), 16)),
            "data32": Value::from_iter(words(self.data32(), 32)),
            "data64": Value::from_iter(words(self.data64(), 64).map(dump::guid)),
        });
        fields(self, more)
    }
}

impl Shown for SmInfoRecord {
    fn text(&self, _: &Style) -> String {
        let info = self.info();
        Sheet::new("SMInfoRecord dump", 22)
            .line("RID")
            .row("LID", self.lid())
            .line("SMInfo dump:")
            .guid("GUID", info.guid())
            .guid("SM_Key", info.sm_key())
            .row("ActCount", info.activity_count())
            .row("Priority", info.priority())
            .row("SMState", info.state())
            .text
    }

    fn json(&self, _: &Style) -> Value {
        fields(self, json!({"info": dump::json_of(&self.info())}))
    }
}

impl Shown for SwitchInfoRecord {
    fn text(&self, style: &Style) -> String {
        let info = self.info();
        let sheet = Sheet::new("SwitchInfoRecord dump", 40)
            .line("RID")
            .row("LID", self.lid())
            .line("SwitchInfo dump:")
            .hex("LinearFDBCap", info.linear_fdb_cap())
            .hex("RandomFDBCap", info.random_fdb_cap())
            .hex("MulticastFDBCap", info.multicast_fdb_cap())
            .hex("LinearFDBTop", info.linear_fdb_top())
            .row("DefaultPort", info.default_port())
            .row("DefaultMulticastPrimaryPort", info.default_multicast_primary_port())
            .row("DefaultMulticastNotPrimaryPort", info.default_multicast_not_primary_port())
            .hex("LifeTimeValue/PortStateChange/OpSL2VL", info.0[11])
            .hex("LIDsPerPort", info.lids_per_port())
            .hex("PartitionEnforcementCap", info.partition_enforcement_cap())
            .hex("flags", info.0[16]);
        if style.multicast_top { sheet.hex("MulticastFDBTop", info.multicast_fdb_top()).text } else { sheet.text }
    }

    fn json(&self, _: &Style) -> Value {
        fields(self, json!({"info": dump::json_of(&self.info())}))
    }
}

impl Shown for InformInfoRecord {
    fn text(&self, style: &Style) -> String {
        let info = self.info();
        let is_generic = info.is_generic() != 0;
        let sheet = Sheet::new("InformInfoRecord dump", 24)
            .line("RID")
            .row("SubscriberGID", self.subscriber())
            .hex("SubscriberEnum", self.number())
            .line("InformInfo dump:")
            .row("gid", info.gid())
            .row("lid_range_begin", info.first_lid())
            .row("lid_range_end", info.last_lid())
            .hex("is_generic", info.is_generic())
            .hex("subscribe", info.subscribe())
            .hex("trap_type", info.notice_type());
        let sheet = if is_generic {
            sheet.row("trap_num", info.trap_number())
        } else {
            sheet.hex("dev_id", info.trap_number())
        };
        let sheet = if style.show_keys { sheet.digits("qpn", 6, info.qp()) } else { sheet.row("qpn", HIDDEN) };
        let producer = if is_generic { "node_type" } else { "vendor_id" };
        sheet.hex("resp_time_val", info.response_time()).digits(producer, 6, info.producer_type()).text
    }

    fn json(&self, style: &Style) -> Value {
        let info = self.info();
        fields(self, json!({"info": fields(&info, json!({"qp": style.show_keys.then(|| info.qp())}))}))
    }
}

impl Shown for LinkRecord {
    fn text(&self, _: &Style) -> String {
        let sheet = Sheet::new("LinkRecord dump", 27).row("FromLID", self.from_lid()).row("FromPort", self.from_port());
        sheet.row("ToPort", self.to_port()).row("ToLID", self.to_lid()).text
    }

    fn json(&self, _: &Style) -> Value {
        fields(self, json!({}))
    }
}

impl Shown for SlToVlRecord {
    fn text(&self, _: &Style) -> String {
        Sheet::new("SL2VLTableRecord dump", 27)
            .row("LID", self.lid())
            .row("InPort", self.input_port())
            .row("OutPort", self.output_port())
            .line(format_args!("SL:{}", columns(0..16)))
            .line(format_args!("VL:{}", columns(self.table().iter())))
            .text
    }

    fn json(&self, _: &Style) -> Value {
        fields(self, json!({"table": Value::from_iter(self.table().iter())}))
    }
}

impl Shown for VlArbitrationRecord {
    fn text(&self, _: &Style) -> String {
        let sheet = Sheet::new("VLArbTableRecord dump", 27);
        let sheet = sheet.row("LID", self.lid()).row("Port", self.port()).row("Block", self.block());
        let half = |sheet: Sheet, bytes: &[u8]| {
            let sheet = sheet.line(format_args!("VL    :{}", columns(bytes.iter().step_by(2))));
            sheet.line(format_args!("Weight:{}", columns(bytes.iter().skip(1).step_by(2))))
        };
        self.table().0.chunks(32).fold(sheet, half).text
    }

    fn json(&self, _: &Style) -> Value {
        let entry = |entry: u16| json!({"vl": entry >> 8, "weight": entry & 0xff});
        fields(self, json!({"table": Value::from_iter(self.table().iter().map(entry))}))
    }
}

impl Shown for PKeyRecord {
    fn text(&self, _: &Style) -> String {
        let sheet = Sheet::new("PKeyTableRecord dump", 27);
        let sheet =
            sheet.row("LID", self.lid()).row("Port", self.port()).row("Block", self.with_block_swapped().block());
        let keys: Vec<_> = self.table().iter().map(|key| format!("{key:#06x}")).collect();
        keys.chunks(8).fold(sheet.line("PKey Table:"), |sheet, keys| sheet.line(keys.join(" "))).text + "\n"
    }

    fn json(&self, _: &Style) -> Value {
        fields(&self.with_block_swapped(), json!({"table": Value::from_iter(self.table().iter())}))
    }
}

impl Shown for LinearForwardingRecord {
    fn text(&self, _: &Style) -> String {
        let sheet = Sheet::new("LFT Record dump", 27).row("LID", self.lid()).row("Block", self.block());
        let sheet = sheet.line("LFT:").line("LID\tPort Number");
        let entries = (u32::from(self.block()) * 64..).zip(self.table().0);
        entries.fold(sheet, |sheet, (lid, port)| sheet.line(format_args!("{lid}\t{port}"))).text + "\n"
    }

    fn json(&self, _: &Style) -> Value {
        fields(self, json!({"table": Value::from_iter(self.table().iter())}))
    }
}

impl Shown for MulticastForwardingRecord {
    fn text(&self, _: &Style) -> String {
        let sheet = Sheet::new("MFT Record dump", 27).row("LID", self.lid()).row("Position", self.position());
        let sheet = sheet.row("Block", self.block()).line("MFT:").line("MLID\tPort Mask");
        let table = self.table();
        let entries = (u32::from(mad::lid::FIRST_MULTICAST) + u32::from(self.block()) * 32..).zip(table.iter());
        entries.fold(sheet, |sheet, (mlid, mask)| sheet.line(format_args!("{mlid:#06x}\t{mask:#06x}"))).text + "\n"
    }

    fn json(&self, _: &Style) -> Value {
        fields(self, json!({"table": Value::from_iter(self.table().iter())}))
    }
}

impl Shown for GuidInfoRecord {
    fn text(&self, _: &Style) -> String {
        let sheet = Sheet::new("GUIDInfo Record dump", 27).row("LID", self.lid()).row("Block", self.block());
        self.table()
            .iter()
            .enumerate()
            .fold(sheet, |sheet, (index, guid)| sheet.guid(&format!("GUID {index}"), guid))
            .text
    }

    fn json(&self, _: &Style) -> Value {
        fields(self, json!({"table": Value::from_iter(self.table().iter().map(dump::guid))}))
    }
}
