//! Ports: their types, links and events, and the management agents behind MAD_IFC.
//!
//! No command names a port's type. As far as Linux's and iPXE's drivers show, it follows the kind of the last SET_PORT.

use mad::MAD_SIZE;
use mad::attr::PortInfo;

use super::Device;
use super::commands::Request;
use super::ethernet::{EthernetPort, MAX_FRAME};
use super::events::{PORT_CHANGE, PORT_MANAGEMENT};
use super::features::{MANAGEMENT_EVENTS, MIXED_PORTS, MTU_4096, PORT_TABLE_LEN, PORTS};
use crate::bytes::{KnownBits, be16, be32, only_known_bits, put16, put32, put64};
use crate::hca::address::Lids;
use crate::record::{Failure, Outcome, Rule, Verdict, require};
use crate::{Cable, PortType, StoredType};
use sim::{Change, MadSource, PortEvent};

/// The statuses for more VLs than fit (Linux, mlx4/cmd.c `mlx4_cmd_wait`), and for a MAD that the firmware drops.
const BAD_SIZE: u8 = 0x40;
const BAD_PACKET: u8 = 0x30;

// Subtypes of events (include/linux/mlx4/device.h).
const PORT_DOWN: u8 = 1;
const PORT_ACTIVE: u8 = 4;
const GUID_INFO: u8 = 0x14;
const PORT_INFO: u8 = 0x15;
const PKEY_TABLE: u8 = 0x16;

/// From mlx4/port.c `mlx4_SET_PORT` and mlx4_ib's main.c `mlx4_ib_SET_PORT`.
const SET_PORT_BITS: &KnownBits = &[(0x00, 1, CHANGE_MTU | CHANGE_VLS | 0xf0f1), (0x04, 1, !0)];
const CHANGE_VLS: u32 = 1 << 21;
const CHANGE_MTU: u32 = 1 << 22;

/// What follows the MAD when the sender is described (mlx4_ib's mad.c `mlx4_MAD_IFC`).
const SENDER_BITS: &KnownBits =
    &[(0x00, 1, 0x00ff_ffff), (0x08, 1, 0x00ff_ffff), (0x0c, 1, 0xf0ff_0000), (0x10, 1, 0xffff), (0x40, 10, !0)];
const TRAP_REPRESS: u8 = 0x07;

#[derive(Default)]
pub(super) struct Port {
    /// The kind of the last SET_PORT.
    chosen: Option<PortType>,
    /// Between INIT_PORT and CLOSE_PORT, what it runs as.
    pub open: Option<PortType>,
    ethernet_up: bool,
    pub ethernet: EthernetPort,
    pub lids: Lids,
}

impl Device {
    pub(super) fn require_port(number: u32) -> Verdict<u8> {
        require!((1..=PORTS.into()).contains(&number), Rule::BadParameter, "there is no port {number}");
        Ok(number as u8)
    }

    pub(super) fn port(&mut self, port: u8) -> &mut Port {
        &mut self.hca.ports[usize::from(port) - 1]
    }

    fn cable(&self, port: u8) -> Cable {
        self.board.cables[usize::from(port) - 1]
    }

    fn stored_type(&self, port: u8) -> StoredType {
        if self.features.ethernet { self.flash.active[usize::from(port) - 1] } else { StoredType::Ib }
    }

    /// The layout is the one that mlx4/fw.c `mlx4_QUERY_PORT` and en_port.c `mlx4_en_QUERY_PORT` read.
    pub(super) fn query_port(&mut self, request: &mut Request) -> Outcome {
        let (port, out) = (Self::require_port(request.in_modifier)?, &mut *request.output);
        let supported = if self.features.ethernet { 3 } else { 1 };
        let hint = match self.stored_type(port) {
            StoredType::Ib => 0,
            StoredType::Eth => 1 << 3,
            StoredType::Auto => 1 << 4,
        };
        let linked = self.port(port).ethernet_up || self.board.card.port_info(port).state() != mad::PortState::Down;
        out[0x00] = u8::from(linked) << 7 | hint | supported;
        out[0x01] = MTU_4096;
        put16(out, 0x02, MAX_FRAME);
        out[0x05] = 0x40; // 40 Gb/s Ethernet.
        out[0x06] = 3; // One lane or four.
        out[0x07] = PORT_TABLE_LEN.ilog2() as u8 * 0x11; // GIDs and P_Keys.
        out[0x0a] = 0x77; // Logs of VLANs and MACs.
        out[0x0b] = 0x88; // Traffic classes and data VLs.
        put64(out, 0x10, self.board.mac(port));
        Ok(())
    }

    pub(super) fn sense_port(&mut self, request: &mut Request) -> Outcome {
        let port = Self::require_port(request.in_modifier)?;
        require!(self.features.ethernet, Rule::UnknownCommand, "this card does not sense");
        request.out_param = match self.cable(port) {
            Cable::Fabric if self.board.card.cabled(port) => PortType::Ib as u64,
            Cable::Ethernet => PortType::Eth as u64,
            _ => 0,
        };
        Ok(())
    }

    /// For Ethernet's filters, which let everything pass, and its counters, which stay zero.
    pub(super) fn ethernet_only(&mut self, request: &mut Request) -> Outcome {
        Self::require_port(request.in_modifier & 0xff)?;
        require!(self.features.ethernet, Rule::BadParameter, "this card has no Ethernet");
        Ok(())
    }

    pub(super) fn set_port(&mut self, request: &mut Request) -> Outcome {
        let port = Self::require_port(request.in_modifier & 0xff)?;
        let kind = if request.op_modifier == 0 { PortType::Ib } else { PortType::Eth };
        let open = self.port(port).open;
        require!(open.is_none_or(|open| open == kind), Rule::OutOfOrder, "port {port} is open, and not as {kind:?}");
        match kind {
            PortType::Ib => self.set_ib_port(port, request)?,
            PortType::Eth => {
                self.ethernet_only(request)?;
                self.set_ethernet_port(port, request);
            }
        }
        self.port(port).chosen = Some(kind);
        Ok(())
    }

    fn set_ib_port(&mut self, port: u8, request: &Request) -> Outcome {
        require!(request.in_modifier == u32::from(port), Rule::UnknownBit, "input modifier {:#x}", request.in_modifier);
        only_known_bits(request.input, SET_PORT_BITS)?;
        let flags = be32(request.input, 0);
        let mtu = (flags & CHANGE_MTU != 0).then_some((flags >> 12 & 0xf) as u8);
        // A count of VLs, not PortInfo's code for it.
        let vls = (flags & CHANGE_VLS != 0).then_some(flags >> 4 & 0xf);
        require!(mtu.is_none_or(|mtu| (1..=MTU_4096).contains(&mtu)), Rule::BadParameter, "MTU code {mtu:?}");
        require!(vls.is_none_or(u32::is_power_of_two), Rule::BadParameter, "{vls:?} data VLs");
        if mtu == Some(MTU_4096) && vls > Some(self.features.vls_at_4096) {
            return Err(Failure::Status(BAD_SIZE));
        }
        mtu.into_iter().for_each(|mtu| self.board.card.set_mtu_cap(port, mtu));
        vls.into_iter().for_each(|vls| self.board.card.set_vl_cap(port, vls.ilog2() as u8 + 1));
        self.board.card.set_capability_mask(port, be32(request.input, 4));
        Ok(())
    }

    pub(super) fn init_port(&mut self, request: &mut Request) -> Outcome {
        let port = Self::require_port(request.in_modifier)?;
        // mlx4_en opens a port when it makes the interface, and again when that goes up (mlx4/en_netdev.c).
        if self.port(port).open.is_some() {
            return Ok(());
        }
        let stored = if self.stored_type(port) == StoredType::Eth { PortType::Eth } else { PortType::Ib };
        let kind = self.port(port).chosen.unwrap_or(stored);
        let mixed = self.hca.ports.iter().any(|other| other.open.is_some_and(|open| open != kind));
        require!(!mixed || self.features.has(MIXED_PORTS), Rule::BadParameter, "both ports must be of one type");
        self.port(port).open = Some(kind);
        self.board.history[usize::from(port) - 1].push(kind);
        self.update_link(port);
        Ok(())
    }

    /// Linux closes ports that it never opened (mlx4/main.c `mlx4_unload_one`).
    pub(super) fn close_port(&mut self, request: &mut Request) -> Outcome {
        let port = Self::require_port(request.in_modifier)?;
        self.port(port).open = None;
        self.update_link(port);
        Ok(())
    }

    /// There is a link when the port is open as the type that its cable carries.
    pub(super) fn update_link(&mut self, port: u8) {
        let (open, cable) = (self.port(port).open.filter(|_| !self.board.dead), self.cable(port));
        self.board.card.set_link(port, open == Some(PortType::Ib) && cable == Cable::Fabric);
        self.refresh_address(port);
        let up = open == Some(PortType::Eth) && cable == Cable::Ethernet;
        self.board.card.set_ethernet_link(port, up);
        if std::mem::replace(&mut self.port(port).ethernet_up, up) != up {
            self.port_changed(PortEvent { port, change: if up { Change::Active } else { Change::Down } });
        }
    }

    fn refresh_address(&mut self, port: u8) -> PortInfo {
        let info = self.board.card.port_info(port);
        self.port(port).lids = Lids { base: info.lid(), lmc: info.lmc() };
        info
    }

    /// Tells the driver, in the layouts of include/linux/mlx4/device.h `mlx4_eqe`.
    pub(super) fn port_changed(&mut self, PortEvent { port, change }: PortEvent) {
        let info = self.refresh_address(port);
        let (subtype, attributes) = match change {
            // Some firmware says nothing on reaching Init (iPXE commit def46cf34), and only later firmware than
            // these reports SL-to-VL tables.
            Change::Up | Change::SlToVl => return,
            Change::Down | Change::Active => {
                let subtype = if change == Change::Down { PORT_DOWN } else { PORT_ACTIVE };
                return self.raise(PORT_CHANGE, subtype, |entry| entry[0x0c] = port << 4);
            }
            Change::MasterSm => (PORT_INFO, 1 << 0 | 1 << 4),
            Change::GidPrefix => (PORT_INFO, 1 << 1),
            Change::Lid => (PORT_INFO, 1 << 2),
            Change::Reregister => (PORT_INFO, 1 << 3),
            Change::PKeys => (PKEY_TABLE, !0),
            Change::Guids => (GUID_INFO, !0),
        };
        if self.features.has(MANAGEMENT_EVENTS) {
            self.raise(PORT_MANAGEMENT, subtype, |entry| {
                entry[0x07] = port;
                put32(entry, 0x0c, attributes);
                if subtype == PORT_INFO {
                    put16(entry, 0x08, info.sm_lid());
                    put16(entry, 0x0a, info.lid());
                    entry[0x13] = info.sm_sl();
                    put64(entry, 0x14, info.gid_prefix());
                }
            });
        }
    }

    pub(super) fn mad_ifc(&mut self, request: &mut Request) -> Outcome {
        let port = Self::require_port(request.in_modifier & 0xff)?;
        let (given, sender) = request.input.split_at(MAD_SIZE);
        only_known_bits(sender, SENDER_BITS)?;
        let source_lid = (!sender.is_empty()).then_some(be16(&request.in_modifier.to_be_bytes(), 0));
        let mut mad = [0; MAD_SIZE];
        mad.copy_from_slice(given);
        let answered = self.board.card.process_mad(
            port,
            &mut mad,
            MadSource { check_m_key: request.op_modifier & 1 == 0, source_lid },
        );
        self.refresh_address(port);
        if !answered && given[3] != TRAP_REPRESS {
            return Err(Failure::Status(BAD_PACKET));
        }
        request.output.copy_from_slice(&mad);
        Ok(())
    }
}
