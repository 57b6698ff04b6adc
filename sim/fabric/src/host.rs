//! What a node does with a packet that is for it: the checks of its hardware, and the MAD layer of its software.

use fabric::PortId;
use mad::{Packet, PortState, QP1_QKEY, lid, method, status};

use crate::agent::is_for_agent;
use crate::forward::record_entry;
use crate::frame::Grh;
use crate::network::Network;
use crate::{Frame, Header, MadSource};

impl Network {
    pub fn deliver(&mut self, at: PortId, mut frame: Box<Frame>) {
        let end = self.end_port(at);
        frame.port = at.number;
        if !self.accepts(end, &mut frame) || self.loses(at, &frame) {
            return self.recycle(frame);
        }
        if self.card_at(at).is_some_and(|(card, _)| !card.is_overlay || frame.header.dest_qp > 1) {
            return self.hand_to_card(at, frame);
        }
        let Some(mut packet) = self.checked_mad(end, &frame) else { return self.recycle(frame) };
        let is_for_agent = is_for_agent(&packet) && !self.represses_a_program(end, &packet);
        if !is_for_agent {
            match self.listeners.deliver(end, &packet, frame) {
                Ok(()) => return,
                Err(unwanted) => frame = unwanted,
            }
        }
        if packet.is_directed() {
            record_entry(&mut packet, at.number);
        }
        let source = MadSource { check_m_key: true, source_lid: Some(frame.header.slid) };
        if is_for_agent {
            if self.ask_agent(at, &mut packet, source) {
                self.answer(end, &frame, packet);
            }
        } else if matches!(packet.method(), method::GET | method::SET) {
            // As Linux does for a request that nobody serves (core/mad.c `generate_unmatched_resp`).
            self.answer(end, &frame, packet.into_response(status::UNSUPPORTED_ATTRIBUTE));
        }
        self.recycle(frame);
    }

    /// Checks the destination, the VL and the partition, and notes the P_Key's index.
    fn accepts(&mut self, end: PortId, frame: &mut Frame) -> bool {
        let (header, port) = (frame.header, &self[end]);
        if self[end.node].silent || header.is_management() != (header.dest_qp == 0) {
            return false;
        }
        if header.is_management() {
            return port.owns(header.dlid) || header.dlid == lid::PERMISSIVE;
        }
        if port.state() < PortState::Armed || !(port.owns(header.dlid) || header.is_multicast()) {
            return false;
        }
        // Two limited members cannot talk. Where both forms of a key are held, the full one is used.
        let (full, limited) = (header.pkey | 0x8000, header.pkey & 0x7fff);
        let position = |wanted| port.pkeys().iter().position(|&held| held == wanted);
        let index = position(full).or_else(|| position(limited).filter(|_| header.pkey == full));
        match index.filter(|_| limited != 0) {
            Some(index) => frame.pkey_index = index as u16,
            None => self.key_violation(end, &header, 257),
        }
        index.is_some() && limited != 0
    }

    /// Whether a planted fault loses the packet at its destination: a fault for one attribute, or on a switch's port 0.
    fn loses(&mut self, at: PortId, frame: &Frame) -> bool {
        let loss_at = |port: PortId| {
            let faults = self[port].faults.as_ref()?;
            let applies = match faults.lost_attribute {
                0 => port.number == 0,
                attribute => frame.mad()?.attribute() == attribute,
            };
            (applies && faults.loss > 0.0).then_some(faults.loss)
        };
        let loss = loss_at(at).or_else(|| loss_at(self.end_port(at)));
        let lost = loss.is_some_and(|loss| self.random.f64() * 100.0 < loss);
        self.statistics.lost += u64::from(lost);
        lost
    }

    /// The MAD in a frame, unless the node's MAD layer would drop it.
    fn checked_mad(&mut self, end: PortId, frame: &Frame) -> Option<Packet> {
        let packet = frame.mad().filter(|packet| packet.base_version() == 1)?;
        if !frame.header.is_management() && frame.header.qkey != QP1_QKEY {
            self.key_violation(end, &frame.header, 258);
            return None;
        }
        (!packet.is_directed() || ends_here(&packet)).then_some(packet)
    }

    /// Whether this represses a trap that a program on the port sent, and not the port's agent.
    fn represses_a_program(&self, end: PortId, packet: &Packet) -> bool {
        packet.method() == method::TRAP_REPRESS && !self.has_sent_trap(end, packet.tid())
    }

    /// Sends a response back the way that its request came.
    fn answer(&mut self, end: PortId, request: &Frame, mut response: Packet) {
        let came = request.header;
        let own_lid = if self[end].owns(came.dlid) { came.dlid } else { self[end].info.lid() };
        let header = if came.is_management() {
            let mut dlid = came.slid;
            if response.is_directed() {
                response.set_returning(true);
                if response.dr_dlid() == lid::PERMISSIVE {
                    response.set_hop_pointer(response.hop_count());
                    dlid = if response.hop_count() == 0 { response.dr_slid() } else { lid::PERMISSIVE };
                }
            }
            Header::subnet_management(own_lid, dlid)
        } else {
            Header {
                dlid: came.slid,
                slid: own_lid,
                pkey: self[end].pkey(request.pkey_index),
                dest_qp: came.src_qp,
                src_qp: 1,
                grh: came.grh.map(Grh).map(|grh| Grh::of_mad(grh.destination(), &grh.reverse()).0),
                ..came
            }
        };
        let frame = self.frame(header, &response.0);
        self.transmit(end, frame);
    }
}

/// Whether a directed route has no hops left (Linux core/smi.c `smi_handle_dr_smp_recv`).
fn ends_here(smp: &Packet) -> bool {
    let (pointer, count) = (smp.hop_pointer(), smp.hop_count());
    if count > 63 {
        false
    } else if smp.returning() {
        pointer == 0 || (pointer == 1 && smp.dr_slid() == lid::PERMISSIVE)
    } else {
        pointer == count + 1 || (pointer == count && smp.dr_dlid() == lid::PERMISSIVE)
    }
}
