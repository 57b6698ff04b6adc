//! The function's one port: its link and events, the agents behind MAD_IFC, and its virtual port's contexts.

use mad::attr::{PortInfo, capability};
use mad::{Layout, MAD_SIZE, Packet, PortState, class, method};

use super::commands::{BAD_PACKET, Request};
use super::events::PORT_CHANGE;
use super::features::Management;
use super::{Device, Stage};
use crate::bytes::{be16, be32, be64, put16, put32, put64};
use crate::field::Field;
use crate::hca::address::Lids;
use crate::hca::qp::QpState;
use crate::record::{Failure, Outcome, Rule, Verdict, require};
use crate::{Cable, PortType, headers};
use sim::{CardIdentity, Change, Frame, Header, MadSource};

pub(super) const PORT: u8 = 1;
/// The sizes of the tables when their capabilities are zero (`mlx5_to_sw_pkey_sz`, `mlx5_get_gid_table_len`).
pub(super) const PKEYS: u16 = 128;
const GIDS: u8 = 8;
/// QP1's Q_Key (include/rdma/ib_mad.h `IB_QP1_QKEY`).
const GENERAL_QKEY: u32 = 0x8001_0000;
/// The index that asks for a whole table.
const ALL: u16 = 0xffff;
/// The frame size that an Ethernet port starts with, checksum and VLAN tag included.
const DEFAULT_MTU: u16 = 1522;

pub(super) const NODE_DESCRIPTION: u16 = 0x10;
pub(super) const PORT_COUNTERS: u16 = 0x12;
const EXTENDED_COUNTERS: u16 = 0x1d;

/// The bits of the capability mask that a driver may change: IsSM, and those for its own management agents.
const DRIVERS_CAPABILITIES: u32 = capability::IS_SM | capability::SM_DISABLED | 0x1b << 16;

pub(crate) fn identity(device_id: u16) -> CardIdentity {
    let (pkeys, guids) = (PKEYS, GIDS);
    CardIdentity { ports: 1, device_id, revision: 0, capability_mask: 0x2651_e848, vl_cap: 4, mtu_cap: 5, pkeys, guids }
}

pub(super) struct Port {
    /// What PAOS has said.
    pub enabled: bool,
    pub ethernet_up: bool,
    /// What PMTU has said.
    pub mtu: u16,
    /// What the driver has put in the NIC virtual port's context.
    nic_context: [u8; 0x100],
    pub description: Option<[u8; 64]>,
    pub lids: Lids,
}

impl Default for Port {
    fn default() -> Self {
        Self {
            enabled: false,
            ethernet_up: false,
            mtu: DEFAULT_MTU,
            nic_context: [0; _],
            description: None,
            lids: Lids::default(),
        }
    }
}

// `nic_vport_context`, and the bit of `modify_nic_vport_field_select` for each field that is kept.
const INLINE_MODE: Field = Field(0x005, 3);
const VPORT_MTU: Field = Field(0x130, 16);
const NIC_FIELDS: [(u32, Field); 3] = [(1, Field(0x01f, 1)), (4, Field(0x780, 3)), (6, VPORT_MTU)];

impl Port {
    /// Whether an Ethernet frame of this length, with its checksum, passes both the port and the virtual port.
    pub fn fits(&self, len: usize) -> bool {
        let vport = VPORT_MTU.of(&self.nic_context) as usize;
        len <= self.mtu.into() && (vport == 0 || len <= vport)
    }
}

impl Device {
    pub(super) fn require_port(number: u8) -> Verdict {
        require!(number == PORT, Rule::BadParameter, "there is no port {number}");
        Ok(())
    }

    pub(super) fn require_infiniband(&self) -> Verdict {
        require!(!self.flash.is_ethernet(), Rule::BadParameter, "the port is Ethernet");
        Ok(())
    }

    /// An InfiniBand port needs no command to come up. An Ethernet port waits for PAOS, as after Linux has had it.
    pub(super) fn open_port(&mut self) {
        let ethernet = self.flash.is_ethernet();
        self.board.history[0].push(if ethernet { PortType::Eth } else { PortType::Ib });
        self.hca.port.enabled = !ethernet;
        self.update_link();
    }

    pub(super) fn update_link(&mut self) {
        let open = self.firmware.stage == Stage::Open && self.hca.port.enabled && !self.board.dead;
        let (ethernet, cable) = (self.flash.is_ethernet(), self.board.cables[0]);
        self.board.card.set_link(PORT, open && !ethernet && cable == Cable::Fabric);
        self.refresh_address();
        let up = open && ethernet && cable == Cable::Ethernet;
        self.board.card.set_ethernet_link(PORT, up);
        if std::mem::replace(&mut self.hca.port.ethernet_up, up) != up {
            self.port_changed(if up { Change::Active } else { Change::Down });
        }
    }

    pub(super) fn has_link(&self) -> bool {
        self.hca.port.ethernet_up || self.board.card.port_info(PORT).state() != PortState::Down
    }

    fn refresh_address(&mut self) -> PortInfo {
        let info = self.board.card.port_info(PORT);
        self.hca.port.lids = Lids { base: info.lid(), lmc: info.lmc() };
        info
    }

    /// The subtypes are `MLX5_PORT_CHANGE_SUBTYPE_*`, which has none for the manager's address or SL-to-VL tables.
    pub(super) fn port_changed(&mut self, change: Change) {
        self.refresh_address();
        let subtype = match change {
            Change::MasterSm | Change::SlToVl => return,
            Change::Down => 1,
            Change::Active => 4,
            Change::Up => 5,
            Change::Lid => 6,
            Change::PKeys => 7,
            Change::Guids | Change::GidPrefix => 8,
            Change::Reregister => 9,
        };
        self.raise(PORT_CHANGE, subtype, |data| data[8] = PORT << 4);
    }

    /// Gives a request to the port's agents, and says whether it is now a response.
    fn ask_agent(&mut self, packet: &mut Packet, source: MadSource) -> bool {
        let answered = self.board.card.process_mad(PORT, &mut packet.0, source);
        let describes = class::is_subnet_management(packet.class()) && packet.attribute() == NODE_DESCRIPTION;
        if let Some(description) = self.hca.port.description.filter(|_| answered && describes) {
            packet.data_mut()[..description.len()].copy_from_slice(&description);
        }
        self.refresh_address();
        answered
    }

    /// One of the port's own attributes.
    pub(super) fn attribute(&mut self, class: u8, id: u16) -> Packet {
        let mut packet = Packet::request(class, method::GET, id, 0);
        packet.data_mut()[1] = PORT;
        self.ask_agent(&mut packet, MadSource::default());
        packet
    }

    /// Handles an SMP that is not for the driver. The firmware sends its own traps, since Linux's driver does not
    /// (mlx5_ib's mad.c `mlx5_ib_process_mad`), and answers for the port whenever no QP0 may or can.
    pub(super) fn firmware_takes_smp(&mut self, frame: &Frame) -> bool {
        let Some(mut packet) = frame.mad() else { return false };
        if packet.method() == method::TRAP && frame.header.slid == 0 {
            let info = self.refresh_address();
            self.board.card.send(PORT, &Header::subnet_management(info.lid(), info.sm_lid()), &packet.0);
            return true;
        }
        let qp0 = self.hca.special[0].and_then(|number| self.hca.queues.qps.get(&number));
        if self.features.management == Management::Driver
            && qp0.is_some_and(|qp| !matches!(qp.state, QpState::Reset | QpState::Init))
        {
            return false;
        }
        if self.ask_agent(&mut packet, MadSource { check_m_key: true, source_lid: Some(frame.header.slid) }) {
            // The last hop of a directed route notes its port and turns the packet round (Linux, core/smi.c).
            if packet.is_directed() {
                let hop = usize::from(packet.hop_pointer()) % 64;
                packet.0[MAD_SIZE - 64 + hop] = PORT;
                packet.set_returning(true);
            }
            self.board.card.send(
                PORT,
                &Header::subnet_management(self.hca.port.lids.base, frame.header.slid),
                &packet.0,
            );
        }
        true
    }

    /// Answers a performance query. Linux relies on the firmware for that: its driver's own answer lacks a MAD header,
    /// and is good only for sysfs (mlx5_ib's mad.c `process_pma_cmd`).
    pub(super) fn firmware_takes_query(&mut self, frame: &Frame) -> bool {
        let is_query = |packet: &Packet| {
            packet.class() == class::PERFORMANCE && matches!(packet.method(), method::GET | method::SET)
        };
        let Some(mut packet) = frame.mad().filter(|packet| is_query(packet) && frame.header.qkey == GENERAL_QKEY)
        else {
            return false;
        };
        if self.ask_agent(&mut packet, MadSource::default()) {
            let Header { slid, dlid, src_qp, grh, .. } = frame.header;
            let grh = grh.map(|grh| {
                headers::global_route(be32(&grh, 0), grh[7], self.board.gid(PORT, 0), &grh[8..24], MAD_SIZE)
            });
            let pkey = self.board.card.pkey(PORT, frame.pkey_index);
            let header = Header { slid: dlid, dlid: slid, dest_qp: src_qp, src_qp: 1, pkey, grh, ..frame.header };
            self.board.card.send(PORT, &header, &packet.0);
        }
        true
    }

    /// The modifier's lowest bit skips the check of the M_Key (mlx5_ib's mad.c `mlx5_MAD_IFC`).
    pub(super) fn mad_ifc(&mut self, request: &mut Request) -> Outcome {
        Self::require_port(request.input[0x0b])?;
        self.require_infiniband()?;
        let mut packet = Packet::from_bytes(&request.input[0x10..][..MAD_SIZE]);
        let allowed = self.features.management == Management::Driver || !class::is_subnet_management(packet.class());
        require!(allowed, Rule::BadState, "this function may not handle SMPs");
        let source_lid = Some(be16(request.input, 8)).filter(|lid| *lid != 0);
        let repress = packet.method() == method::TRAP_REPRESS;
        if !self.ask_agent(&mut packet, MadSource { check_m_key: request.op_mod & 1 == 0, source_lid }) && !repress {
            return Err(Failure::Status(BAD_PACKET));
        }
        request.output[0x10..][..MAD_SIZE].copy_from_slice(&packet.0);
        Ok(())
    }

    /// Linux names the port only on functions that have two.
    fn require_own_vport(&self, request: &Request) -> Verdict {
        Self::require_port(request.input[9].max(PORT))?;
        self.require_infiniband()
    }

    /// The GUIDs of the system, the port and the node, where both kinds of virtual port's context have them.
    fn put_guids(&self, context: &mut [u8]) {
        let card = &self.board.card;
        put64(context, 0x28, card.system_guid());
        put64(context, 0x30, card.port_guid(PORT));
        put64(context, 0x38, card.node_guid());
    }

    /// `hca_vport_context`.
    pub(super) fn query_hca_vport_context(&mut self, request: &mut Request) -> Outcome {
        self.require_own_vport(request)?;
        let (info, context) = (self.refresh_address(), &mut request.output[0x10..]);
        let management = self.features.management;
        // Without `ib_virt` the flag means nothing, and planes have it although their port has no QP0.
        Field(0x101, 1).put(context, self.features.ib_virt && management != Management::Firmware);
        context[0x21] = match (management, self.features.firmware) {
            (Management::Planes(count), _) => count,
            // A fault of these versions (Linux commit 45d339fefaa3).
            (_, [_, 40..=42, _]) => 1,
            _ => 0,
        };
        [context[0x22], context[0x23]] = [info.physical_state() << 4, info.port_state() * 0x11];
        self.put_guids(context);
        put32(context, 0x40, info.capability_mask());
        put32(context, 0x44, DRIVERS_CAPABILITIES);
        put32(context, 0x48, info.capability_mask2().into());
        put16(context, 0x60, info.lid());
        [context[0x62], context[0x63]] = [info.init_type_reply(), info.lmc() << 5 | info.subnet_timeout()];
        put16(context, 0x64, info.sm_lid());
        context[0x66] = info.sm_sl() << 4;
        put16(context, 0x68, info.q_key_violations());
        put16(context, 0x6a, info.p_key_violations());
        Ok(())
    }

    /// mlx5_ib's main.c `set_port_caps_atomic`.
    pub(super) fn modify_hca_vport_context(&mut self, request: &mut Request) -> Outcome {
        self.require_own_vport(request)?;
        require!(
            self.features.ib_virt,
            Rule::UnknownCommand,
            "without ib_virt the capability mask is set through PCAP"
        );
        let context = &request.input[0x10..];
        require!(be32(context, 0) == 0, Rule::Unmodelled, "changing a virtual port's GUIDs or policy");
        let changed = be32(context, 0x44);
        require!(changed & !DRIVERS_CAPABILITIES == 0, Rule::BadParameter, "capabilities {changed:#x} may not change");
        Ok(self.change_capabilities(changed, be32(context, 0x40))?)
    }

    /// Sets the bits of `changed` that a driver may to those of `mask`.
    pub(super) fn change_capabilities(&mut self, changed: u32, mask: u32) -> Verdict {
        let changed = changed & DRIVERS_CAPABILITIES;
        let allowed = self.features.management == Management::Driver || changed & mask & capability::IS_SM == 0;
        require!(allowed, Rule::BadState, "IsSM on a function that may not use QP0");
        let kept = self.board.card.port_info(PORT).capability_mask() & !changed;
        self.board.card.set_capability_mask(PORT, kept | mask & changed);
        Ok(())
    }

    /// The entries that a query of a table asks for. Linux reads the P_Keys of an Ethernet port too.
    fn entries(&self, request: &Request, len: u16, size: usize) -> Verdict<std::ops::Range<u16>> {
        Self::require_port(request.input[9].max(PORT))?;
        let index = be16(request.input, 0x0e);
        require!(index == ALL || index < len, Rule::BadParameter, "entry {index} of a table of {len}");
        let entries = if index == ALL { 0..len } else { index..index + 1 };
        require!(request.output_len >= 0x10 + size * entries.len(), Rule::TooShort, "no room for the table");
        Ok(entries)
    }

    pub(super) fn query_hca_vport_gid(&mut self, request: &mut Request) -> Outcome {
        let entries = self.entries(request, GIDS.into(), 16)?;
        put16(request.output, 0x0c, entries.len() as u16);
        for (index, gid) in entries.zip(request.output[0x10..].chunks_exact_mut(16)) {
            gid.copy_from_slice(&self.board.gid(PORT, index as u8).to_be_bytes());
        }
        Ok(())
    }

    pub(super) fn query_hca_vport_pkey(&mut self, request: &mut Request) -> Outcome {
        for (index, entry) in self.entries(request, PKEYS, 4)?.zip(request.output[0x10..].chunks_exact_mut(4)) {
            put16(entry, 2, self.board.card.pkey(PORT, index));
        }
        Ok(())
    }

    /// Only InfiniBand is counted, and all its bytes as unicast.
    pub(super) fn query_vport_counter(&mut self, request: &mut Request) -> Outcome {
        let counters = self.attribute(class::PERFORMANCE, EXTENDED_COUNTERS);
        for (to, from, scale) in
            [(0x30, 0x30, 1), (0x38, 0x10, 4), (0x40, 0x28, 1), (0x48, 0x08, 4), (0x50, 0x40, 1), (0x60, 0x38, 1)]
        {
            put64(request.output, to, be64(counters.data(), from).wrapping_mul(scale));
        }
        Ok(())
    }

    pub(super) fn query_vport_state(&mut self, request: &mut Request) -> Outcome {
        request.output[0x0f] = 1 << 4 | u8::from(self.has_link());
        Ok(())
    }

    /// Its lists of addresses are always empty, since the model filters by flow tables alone.
    pub(super) fn query_nic_vport_context(&mut self, request: &mut Request) -> Outcome {
        let context = &mut request.output[0x10..0x110];
        context.copy_from_slice(&self.hca.port.nic_context);
        INLINE_MODE.put(context, self.needs_inline_headers());
        self.put_guids(context);
        put64(context, 0xf4, self.board.mac(PORT));
        Ok(())
    }

    pub(super) fn modify_nic_vport_context(&mut self, request: &mut Request) -> Outcome {
        let (selected, context) = (be32(request.input, 0x0c), &request.input[0x100..]);
        for (_, field) in NIC_FIELDS.into_iter().filter(|(bit, _)| selected >> bit & 1 == 1) {
            field.put(&mut self.hca.port.nic_context, field.of(context));
        }
        Ok(())
    }
}
