//! Which QP takes a packet.

use sim::Frame;

use super::qp::{Qp, QpState, Service};
use super::receive::{self, Arrival};
use super::{Hca, progress, qpc};
use crate::headers::{GRH, MULTICAST_QPN, SEND_ONLY, SEND_ONLY_IMMEDIATE};
use crate::record::Verdict;

/// A QP that is attached to a multicast group.
pub(crate) struct Member {
    pub qpn: u32,
    /// It does not want the packets that it sent itself.
    pub blocks_loopback: bool,
}

/// The GID of the multicast group that a packet is for.
pub(crate) fn multicast_gid(frame: &Frame) -> Option<&[u8; 16]> {
    frame.header.grh.as_ref().filter(|_| frame.header.dest_qp == MULTICAST_QPN)?.last_chunk()
}

pub(crate) fn receive_multicast<H: Hca>(hca: &mut H, members: &[Member], frame: &Frame) {
    let is_from_here = hca.lids(frame.port).contains(frame.header.slid);
    for member in members {
        if !(member.blocks_loopback && is_from_here && frame.header.src_qp == member.qpn) {
            receive_on(hca, Some(member.qpn), frame);
        }
    }
}

/// Gives a packet to the QP with this number, or drops it.
pub(crate) fn receive_on<H: Hca>(hca: &mut H, number: Option<u32>, frame: &Frame) {
    let Some(number) = number.filter(|number| hca.queues().qps.contains_key(number)) else {
        return hca.board().record.counts.dropped += 1;
    };
    let verdict = progress::with_qp(hca, number, |hca, qp| {
        if !admits(hca, qp, frame) {
            hca.board().record.counts.dropped += 1;
            return Ok(());
        }
        if qp.connection.is_some() {
            return progress::receive_connected(hca, qp, frame);
        }
        // The buffer always begins with room for a GRH, which is left alone if the packet has none.
        let Frame { header, pkey_index, ref payload, .. } = *frame;
        let grh = header.grh.as_ref().map_or(&[][..], |grh| grh);
        let arrival = Arrival { len: (GRH + payload.len()) as u32, pkey_index, header, ..Arrival::default() };
        deliver(hca, qp, &[(GRH, payload), (0, grh)], &arrival)
    });
    hca.board().record.check(verdict);
}

fn admits<H: Hca>(hca: &mut H, qp: &Qp<H::Pages>, Frame { port, header, .. }: &Frame) -> bool {
    let datagram = matches!(header.opcode, SEND_ONLY | SEND_ONLY_IMMEDIATE);
    let keyed = datagram && header.vl != 15 && header.qkey == qp.get(qpc::QKEY);
    let mut in_partition = || header.is_in_partition(hca.board().card.pkey(qp.port, qp.pkey_index));
    let allowed = match qp.service {
        Service::Special(0) => datagram && header.vl == 15 && header.dest_qp == 0,
        Service::Special(_) => keyed && header.dest_qp == 1,
        Service::Ud => keyed && in_partition(),
        Service::Connected(transport) => {
            transport.carries(header.opcode) && u32::from(header.slid) == qp.get(qpc::REMOTE_LID) && in_partition()
        }
        _ => false,
    };
    allowed && is_receiving(qp, *port)
}

pub(crate) fn is_receiving<P>(qp: &Qp<P>, port: u8) -> bool {
    qp.port == port && !matches!(qp.state, QpState::Reset | QpState::Init | QpState::Error)
}

/// Receives a datagram or an Ethernet frame, given as parts with their offsets.
pub(crate) fn deliver<H: Hca>(
    hca: &mut H,
    qp: &mut Qp<H::Pages>,
    parts: &[(usize, &[u8])],
    arrival: &Arrival,
) -> Verdict {
    receive::deliver(hca, qp, parts, arrival)?;
    if qp.state == QpState::Error { progress::settle(hca, qp) } else { Ok(()) }
}
