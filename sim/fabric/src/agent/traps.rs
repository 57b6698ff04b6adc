//! Traps, which an agent sends to its subnet manager until they are repressed.
//!
//! Contents and types: Linux hw/qib/qib_mad.c (`qib_bad_pkey`, `qib_bad_mkey`, `qib_cap_mask_chg`,
//! `qib_sys_guid_chg`) and ibsim ibsim/sim_mad.c (`encode_trap128`). Resending: Linux hw/hfi1/mad.c `check_and_add_trap`.

use std::time::Duration;

use fabric::PortId;
use mad::attr::Notice;
use mad::{Attribute, Packet, class, method};

use crate::Header;
use crate::frame::Grh;
use crate::network::{Network, PendingTrap};
use crate::queue::Event;

/// A port keeps this many traps; a newer one pushes out the oldest.
const MOST_PENDING: usize = 16;

impl Network {
    /// The notice that a port's node would send under this number.
    pub fn notice(&self, port: PortId, number: u16) -> Notice {
        const URGENT: u8 = 1;
        const SECURITY: u8 = 2;
        const INFORMATION: u8 = 4;
        let (node, info) = (&self.topology[port.node], &self[self.end_port(port)].info);
        let notice = Notice::default()
            .with_is_generic(true)
            .with_notice_type(INFORMATION)
            .with_producer_type(node.kind as u32)
            .with_trap_number(number)
            .with_issuer_lid(info.lid());
        match number {
            128 => notice.with_notice_type(URGENT).with_switch_lid(info.lid()),
            129..=131 => notice.with_notice_type(URGENT).with_lid(info.lid()).with_port(port.number),
            144 => notice
                .with_lid(info.lid())
                .with_capability_mask(info.capability_mask())
                .with_capability_mask2(info.capability_mask2()),
            145 => notice.with_lid(info.lid()).with_system_guid(node.system_guid),
            256..=259 => notice.with_notice_type(SECURITY).with_lid(info.lid()),
            _ => notice,
        }
    }

    pub fn raise_trap(&mut self, port: PortId, number: u16) {
        if self[self.end_port(port)].info.sm_lid() != 0 {
            self.raise_notice(port, self.notice(port, number));
        }
    }

    /// If the same trap is already pending, the new one replaces it and gets a new transaction id. A late repress of
    /// the old one then cannot hide the new event.
    pub fn raise_notice(&mut self, port: PortId, notice: Notice) {
        let end = self.end_port(port);
        if self[end].info.sm_lid() == 0 {
            return;
        }
        if self.verbose {
            tracing::info!("{}: trap {}", self.topology.port_name(port), notice.trap_number());
        }
        let tid = self.next_serial();
        let pending = self.traps.entry(end).or_default();
        pending.retain(|trap| trap.notice != notice);
        if pending.len() == MOST_PENDING {
            pending.remove(0);
        }
        pending.push(PendingTrap { tid, notice });
        self.schedule(Duration::ZERO, Event::Trap(end, tid));
    }

    pub fn send_trap(&mut self, end: PortId, tid: u64) {
        let Some(trap) = self.traps.get(&end).and_then(|pending| pending.iter().find(|trap| trap.tid == tid)) else {
            return;
        };
        let packet =
            Packet::request(class::SUBNET_LID, method::TRAP, Notice::ID, 0).with_tid(tid).with_payload(&trap.notice);
        let number = trap.notice.trap_number();
        let info = self[end].info;
        // The subnet timeout sets the pace: 4.096 µs times a power of two, here from 67 ms to 17 s.
        self.schedule(Duration::from_nanos(4096 << info.subnet_timeout().clamp(14, 22)), Event::Trap(end, tid));
        if self[end.node].silent || info.sm_lid() == 0 {
            return;
        }
        *self.statistics.traps.entry(number).or_default() += 1;
        if self.is_replaced(end.node) {
            // Firmware leaves the sending to the driver (Linux ib4/mad.c `mlx4_ib_process_mad`, `forward_trap`).
            let frame = self.frame(Header::subnet_management(0, info.lid()), &packet.0);
            self.hand_to_card(end, frame);
        } else {
            let frame = self.frame(Header::subnet_management(info.lid(), info.sm_lid()), &packet.0);
            self.transmit(end, frame);
        }
    }

    pub fn has_sent_trap(&self, end: PortId, tid: u64) -> bool {
        self.traps.get(&end).is_some_and(|pending| pending.iter().any(|trap| trap.is(tid)))
    }

    pub(super) fn repress_trap(&mut self, end: PortId, tid: u64) {
        if let Some(pending) = self.traps.get_mut(&end) {
            pending.retain(|trap| !trap.is(tid));
        }
    }

    pub(super) fn report_bad_m_key(&mut self, end: PortId, smp: &Packet, source_lid: u16) {
        let notice = self
            .notice(end, 256)
            .with_lid(source_lid)
            .with_bad_dr_slid(if smp.is_directed() { smp.dr_slid() } else { 0 })
            .with_bad_method(smp.method())
            .with_bad_attribute(smp.attribute())
            .with_bad_modifier(smp.modifier())
            .with_bad_m_key(smp.m_key());
        self.raise_notice(end, notice);
    }

    /// Counts and reports a packet with a wrong P_Key (trap 257) or Q_Key (trap 258).
    pub fn key_violation(&mut self, end: PortId, header: &Header, number: u16) {
        let info = &mut self[end].info;
        let key = if number == 257 {
            info.set_p_key_violations(info.p_key_violations().saturating_add(1));
            header.pkey.into()
        } else {
            info.set_q_key_violations(info.q_key_violations().saturating_add(1));
            header.qkey
        };
        let grh = header.grh.map(Grh).unwrap_or_default();
        let notice = self
            .notice(end, number)
            .with_lid(header.slid)
            .with_destination_lid(header.dlid)
            .with_bad_key(key)
            .with_sl(header.sl)
            .with_source_qp(header.src_qp)
            .with_destination_qp(header.dest_qp)
            .with_source_gid(grh.source())
            .with_destination_gid(grh.destination());
        self.raise_notice(end, notice);
    }

    /// Sets an end port's capability mask, and reports a change.
    pub fn set_capability_mask(&mut self, end: PortId, mask: u32) {
        if self[end].info.capability_mask() != mask {
            self[end].info.set_capability_mask(mask);
            self.raise_trap(end, 144);
        }
    }
}

impl PendingTrap {
    /// A driver that forwards a trap may put its own number in the high half of the id.
    fn is(&self, tid: u64) -> bool {
        self.tid as u32 == tid as u32
    }
}
