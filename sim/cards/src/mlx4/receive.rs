//! Receive queues, after mlx4_ib's qp.c `_mlx4_ib_post_recv` and cq.c `mlx4_ib_poll_one` in Linux.

use std::sync::atomic::{Ordering, fence};

use super::completions::error_entry;
use super::device::Device;
use super::multicast::{Protocol, members};
use super::queries::MAX_RECEIVE_DESCRIPTOR;
use super::queue_pairs::{QueuePair, Service, State};
use crate::bytes::{put16, put32};
use crate::headers::{GRH, SEND_ONLY, SEND_ONLY_IMMEDIATE};
use crate::record::{Rule, Verdict, require};
use crate::segments::{Keys, Piece, Segment};
use crate::transport::Status;
use sim::{Frame, Header};

pub(super) const OPCODE_WRITE_IMMEDIATE: u8 = 0x00;
const OPCODE_RECEIVE: u8 = 0x01;
const OPCODE_RECEIVE_IMMEDIATE: u8 = 0x02;
/// The key that ends a list of segments.
const END_OF_LIST: u32 = 0x100;
const MULTICAST_QP: u32 = 0xff_ffff;

/// What the completion of a receive tells.
pub(super) struct Arrival {
    pub len: u32,
    /// If it was not a send.
    pub opcode: Option<u8>,
    pub pkey_index: u16,
    pub header: Header,
}

impl Device {
    pub(super) fn receive(&mut self, frame: &Frame) {
        if !self.board.is_live() {
            return;
        }
        match (frame.header.dest_qp, &frame.header.grh) {
            _ if frame.is_ethernet() => self.receive_ethernet(frame),
            (qp @ (0 | 1), _) => self.receive_on(self.special_number(qp, frame.port), frame),
            (MULTICAST_QP, Some(grh)) => {
                let attached: Vec<u32> =
                    self.group(&grh[24..], Protocol::InfiniBand).into_iter().flat_map(members).collect();
                attached.into_iter().for_each(|qp| self.receive_on(Some(qp), frame));
            }
            (qp, _) => self.receive_on(Some(qp), frame),
        }
    }

    fn receive_on(&mut self, number: Option<u32>, frame: &Frame) {
        let qp = number.and_then(|number| self.hca.qps.get(&number));
        let Some(&qp) = qp.filter(|qp| self.admits(qp, frame)) else {
            self.board.record.counts.dropped += 1;
            return;
        };
        if qp.service == Service::Reliable {
            let verdict = self.run_connection(qp.number, Some(frame));
            return self.board.record.check(verdict);
        }
        // The buffer always begins with room for a GRH, which is left alone if the packet has none.
        let Frame { header, pkey_index, ref payload, .. } = *frame;
        let grh = header.grh.as_ref().map_or(&[][..], |grh| grh);
        let arrival = Arrival { len: (GRH + payload.len()) as u32, opcode: None, pkey_index, header };
        self.deliver(qp, &[(GRH, payload), (0, grh)], arrival);
    }

    fn admits(&self, qp: &QueuePair, Frame { port, header, .. }: &Frame) -> bool {
        let datagram = matches!(header.opcode, SEND_ONLY | SEND_ONLY_IMMEDIATE);
        let keyed = datagram && header.vl != 15 && header.qkey == qp.qkey;
        let in_partition = || header.is_in_partition(self.board.card.pkey(qp.port, qp.pkey_index.into()));
        let allowed = match qp.service {
            Service::Special(0) => datagram && header.vl == 15 && header.dest_qp == 0,
            Service::Special(_) => keyed && header.dest_qp == 1,
            Service::Datagram => keyed && in_partition(),
            Service::Reliable => header.slid == qp.peer_lid() && in_partition(),
            Service::Ethernet | Service::Unmodelled => false,
        };
        allowed && qp.port == *port && !matches!(qp.state, State::Init | State::Error)
    }

    /// How many receives wait, by the 16-bit count in the doorbell record.
    pub(super) fn posted_receives(&self, qp: &QueuePair) -> Verdict<u32> {
        let Some(record) = qp.record else { return Ok(0) };
        let posted = self.board.bus.read_be32(record)?.wrapping_sub(qp.receive.next) & 0xffff;
        fence(Ordering::Acquire);
        require!(posted <= qp.receive.len, Rule::Overrun, "{posted} receives are posted in {} slots", qp.receive.len);
        Ok(posted)
    }

    /// Puts a packet's parts, each at its offset, into the oldest receive. Without one the packet is lost.
    pub(super) fn deliver(&mut self, mut qp: QueuePair, parts: &[(usize, &[u8])], arrival: Arrival) {
        let stored = match self.posted_receives(&qp) {
            Ok(0) => return self.board.record.counts.dropped += 1,
            posted => posted.and_then(|_| parts.iter().try_for_each(|(offset, data)| self.scatter(&qp, *offset, data))),
        };
        let outcome = stored.map(|()| arrival).map_err(|refusal| self.blame(&qp, refusal));
        let failed = outcome.is_err();
        self.complete_receive(&mut qp, outcome);
        self.hca.qps.entry(qp.number).and_modify(|kept| kept.receive = qp.receive);
        if failed {
            let verdict = self.enter_error(qp.number);
            self.board.record.check(verdict);
        }
    }

    /// Writes into the oldest receive.
    pub(super) fn scatter(&self, qp: &QueuePair, offset: usize, data: &[u8]) -> Verdict {
        let mut request = [0; MAX_RECEIVE_DESCRIPTOR];
        let request = &mut request[..qp.receive.stride];
        self.read_buffer(qp.buffer, qp.receive.slot(qp.receive.next), request)?;
        let segments = request.chunks_exact(16).map(Segment::parse).take_while(|segment| segment.key != END_OF_LIST);
        self.write_pieces(qp.domain, segments.map(|segment| Ok(Piece::Pointer(segment))), offset, data)
    }

    /// Uses up the oldest receive.
    pub(super) fn complete_receive(&mut self, qp: &mut QueuePair, outcome: Result<Arrival, Status>) {
        let index = qp.receive.next as u16;
        qp.receive.next = qp.receive.next.wrapping_add(1);
        let Arrival { len, opcode, pkey_index, header } = match outcome {
            Ok(arrival) => arrival,
            Err(status) => {
                return self.complete(qp.receive.cq, error_entry(qp.number, index, 0, status), false);
            }
        };
        let (path_bits, immediate) = (header.dlid & self.port(qp.port).path_mask(), header.extended.immediate);
        let mut entry = [0; 32];
        put32(&mut entry, 0x00, qp.number);
        put32(&mut entry, 0x04, immediate.unwrap_or(pkey_index.into()));
        put32(&mut entry, 0x08, u32::from(header.grh.is_some()) << 31 | u32::from(path_bits) << 24 | header.src_qp);
        entry[0x0c] = header.sl << 4;
        put16(&mut entry, 0x0e, header.slid);
        put32(&mut entry, 0x14, len);
        put16(&mut entry, 0x18, index);
        entry[0x1f] = opcode.unwrap_or(if immediate.is_some() { OPCODE_RECEIVE_IMMEDIATE } else { OPCODE_RECEIVE });
        self.complete(qp.receive.cq, entry, header.extended.solicited);
    }

    pub(super) fn flush_receives(&mut self, number: u32) -> Verdict {
        let mut qp = self.queue_pair(number)?;
        (0..self.posted_receives(&qp)?).for_each(|_| self.complete_receive(&mut qp, Err(Status::Flushed)));
        self.hca.qps.insert(number, qp);
        Ok(())
    }
}
