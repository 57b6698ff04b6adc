//! Each node's firmware: the subnet-management and performance agents, and Mellanox's.

mod performance;
mod port_info;
mod tables;
mod traps;
mod vendor;

use std::time::Duration;

use fabric::PortId;
use mad::attr::{
    GuidInfo, LinearForwardingTable, MellanoxPortInfo, MulticastForwardingTable, NodeDescription, NodeInfo, PKeyTable,
    PortInfo, SlToVlTable, SmInfo, SwitchInfo, VlArbitrationTable,
};
use mad::layout::copy_prefix;
use mad::mellanox::CableInfo;
use mad::{Attribute, Layout, Packet, class, lid, method, status};

use crate::network::Network;

/// What a card's driver says about a request that it gives to firmware.
#[derive(Clone, Copy, Debug, Default)]
pub struct MadSource {
    pub check_m_key: bool,
    /// The sender. Without it, a wrong M_Key cannot be reported in a trap.
    pub source_lid: Option<u16>,
}

/// An attribute's bytes, or an error status.
type Answer = Result<[u8; 64], u16>;

/// A Get or a Set for the subnet-management agent.
struct Request<'a> {
    /// The port that it came in by.
    at: PortId,
    modifier: u32,
    /// The attribute to write, in a Set.
    data: Option<&'a [u8]>,
    /// What came in the attribute's place, also in a Get.
    sent: &'a [u8],
    /// Whether the sender may see the M_Key.
    trusted: bool,
}

impl Request<'_> {
    fn written<L: Layout>(&self) -> Option<L> {
        self.data.map(L::from_bytes)
    }
}

fn answer(attribute: &impl Layout) -> Answer {
    let mut bytes = [0; 64];
    copy_prefix(&mut bytes, attribute.as_bytes());
    Ok(bytes)
}

fn require(valid: bool) -> Result<(), u16> {
    if valid { Ok(()) } else { Err(status::INVALID_VALUE) }
}

/// Whether firmware handles this MAD, and not a program (Linux ib4/mad.c `ib_process_mad`).
pub(crate) fn is_for_agent(packet: &Packet) -> bool {
    let is_query = matches!(packet.method(), method::GET | method::SET);
    if class::is_subnet_management(packet.class()) {
        (is_query || packet.method() == method::TRAP_REPRESS) && packet.attribute() != SmInfo::ID
    } else {
        is_query && (packet.class() == class::PERFORMANCE || vendor::is_vendors(packet))
    }
}

impl Network {
    /// Gives firmware a request that came in by `at`. Returns whether `packet` is now a response. The direction bit
    /// and the hop pointer stay as they were.
    pub fn ask_agent(&mut self, at: PortId, packet: &mut Packet, source: MadSource) -> bool {
        let is_smp = class::is_subnet_management(packet.class());
        let end = self.end_port(at);
        if self[at.node].silent {
            return false;
        }
        if is_smp && source.check_m_key && !self.check_m_key(end, packet, source.source_lid) {
            return false;
        }
        if packet.method() == method::TRAP_REPRESS {
            self.repress_trap(end, packet.tid());
        }
        if !matches!(packet.method(), method::GET | method::SET) {
            return false;
        }
        let status = if packet.base_version() != 1 || (packet.class_version() != 1 && is_for_agent(packet)) {
            status::BAD_VERSION
        } else if is_smp {
            let key = self[end].info.m_key();
            let trusted = !source.check_m_key || packet.m_key() == key || self[end].info.m_key_protect_bits() == 0;
            self.manage(at, packet, trusted)
        } else if packet.class() == class::PERFORMANCE {
            self.measure(at, packet).err().unwrap_or(0)
        } else if vendor::is_vendors(packet) {
            self.answer_vendor(at, packet).err().unwrap_or(0)
        } else {
            status::UNSUPPORTED_ATTRIBUTE
        };
        packet.set_method(method::GET_RESPONSE);
        packet.set_status_word(status);
        true
    }

    /// Whether an SMP may pass. The rules are those of Linux hw/qib/qib_mad.c `check_mkey`.
    fn check_m_key(&mut self, end: PortId, packet: &Packet, source_lid: Option<u16>) -> bool {
        if self[end].info.m_key() == 0 {
            return true;
        }
        if self.leases.get(&end).is_some_and(|&expiry| expiry <= self.now) {
            self.leases.remove(&end);
            self[end].info.set_m_key_protect_bits(0);
        }
        let info = &mut self[end].info;
        if info.m_key() == packet.m_key() {
            self.leases.remove(&end);
            return true;
        }
        if packet.method() == method::GET && info.m_key_protect_bits() < 2 {
            return true;
        }
        info.set_m_key_violations(info.m_key_violations().saturating_add(1));
        let lease = Duration::from_secs(info.m_key_lease_period().into());
        if !lease.is_zero() {
            self.leases.entry(end).or_insert(self.now + lease);
        }
        if let Some(source_lid) = source_lid {
            self.report_bad_m_key(end, packet, source_lid);
        }
        false
    }

    /// Carries out a Get or a Set and returns the status. A refused Set changes nothing, and is answered with the
    /// attribute as it stands.
    fn manage(&mut self, at: PortId, packet: &mut Packet, trusted: bool) -> u16 {
        let (attribute, is_set) = (packet.attribute(), packet.method() == method::SET);
        let sent = packet.data();
        let request = Request { at, modifier: packet.modifier(), data: is_set.then_some(sent), sent, trusted };
        let (bytes, status) = match self.access(attribute, &request) {
            Ok(bytes) => (bytes, 0),
            Err(status) => (self.access(attribute, &Request { data: None, ..request }).unwrap_or([0; 64]), status),
        };
        packet.data_mut().copy_from_slice(&bytes);
        let statistics = &mut self.statistics;
        *if is_set { &mut statistics.sets } else { &mut statistics.gets }.entry(attribute).or_default() += 1;
        statistics.refused += u64::from(status != 0);
        status
    }

    fn access(&mut self, attribute: u16, request: &Request) -> Answer {
        let node = request.at.node;
        match attribute {
            NodeDescription::ID | NodeInfo::ID if request.data.is_some() => Err(status::UNSUPPORTED_ATTRIBUTE),
            NodeDescription::ID => answer(&NodeDescription::new(&self.topology[node].description)),
            NodeInfo::ID => answer(&self.node_info(request.at)),
            SwitchInfo::ID => self.access_switch_info(request),
            PortInfo::ID => self.access_port_info(request),
            MellanoxPortInfo::ID => self.access_mellanox_port_info(request),
            CableInfo::ID => self.access_cable_info(request),
            GuidInfo::ID => self.access_guids(request),
            PKeyTable::ID => self.access_pkeys(request),
            SlToVlTable::ID => self.access_sl_to_vl(request),
            VlArbitrationTable::ID => self.access_arbitration(request),
            LinearForwardingTable::ID => self.access_unicast_table(request),
            MulticastForwardingTable::ID => self.access_multicast_table(request),
            _ => Err(status::UNSUPPORTED_ATTRIBUTE),
        }
    }

    pub fn node_info(&self, at: PortId) -> NodeInfo {
        let (node, device) = (&self.topology[at.node], &self[at.node]);
        NodeInfo::default()
            .with_base_version(1)
            .with_class_version(1)
            .with_node_type(node.kind as u8)
            .with_port_count(device.port_count())
            .with_system_guid(node.system_guid)
            .with_node_guid(node.guid)
            .with_port_guid(self.topology[self.end_port(at)].guid)
            .with_partition_cap(device.pkey_capacity)
            .with_device_id(node.device_id)
            .with_revision(device.revision)
            .with_local_port(at.number)
            .with_vendor_id(node.vendor_id)
    }

    fn access_switch_info(&mut self, request: &Request) -> Answer {
        let info = &mut self[request.at.node].switch.as_mut().ok_or(status::UNSUPPORTED_ATTRIBUTE)?.info;
        if let Some(new) = request.written::<SwitchInfo>() {
            let multicast_end = u32::from(lid::FIRST_MULTICAST) + u32::from(info.multicast_fdb_cap());
            let top = new.multicast_fdb_top();
            require(new.linear_fdb_top() < info.linear_fdb_cap())?;
            require(top == 0 || (lid::LAST_UNICAST.into()..multicast_end).contains(&top.into()))?;
            info.set_linear_fdb_top(new.linear_fdb_top());
            info.set_multicast_fdb_top(top);
            info.set_default_port(new.default_port());
            info.set_default_multicast_primary_port(new.default_multicast_primary_port());
            info.set_default_multicast_not_primary_port(new.default_multicast_not_primary_port());
            info.set_life_time(new.life_time());
            if new.port_state_change() {
                info.set_port_state_change(false);
            }
        }
        answer(info)
    }

    /// The port that a modifier names. On an adapter, 0 means the one that the request came in by.
    fn port_named(&self, at: PortId, number: u32) -> Result<PortId, u16> {
        match u8::try_from(number) {
            Ok(0) => Ok(self.end_port(at)),
            Ok(number) if self[at.node].has_port(number) => Ok(at.node.port(number)),
            _ => Err(status::INVALID_VALUE),
        }
    }
}
