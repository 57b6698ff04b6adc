//! Receive queues, after mlx5_ib's wr.c `mlx5_ib_post_recv` and cq.c `handle_responder` in Linux.

use std::sync::atomic::{Ordering, fence};

use super::capabilities::MAX_RECEIVE_DESCRIPTOR;
use super::device::Device;
use super::events::Entry;
use super::port::PORT;
use super::queue_pairs::{PEER_LID, PKEY_INDEX, QKEY, QueuePair, Service, State};
use crate::bytes::{be64, put16, put32};
use crate::headers::{GRH, SEND_ONLY, SEND_ONLY_IMMEDIATE};
use crate::record::{Rule, Verdict, require};
use crate::segments::{Keys, Piece, Segment};
use crate::transport::Status;
use sim::{Frame, Header};

// The kinds of completion.
pub(super) const WRITTEN: u8 = 0x1;
pub(super) const RECEIVED: u8 = 0x2;
const RECEIVED_IMMEDIATE: u8 = 0x3;
const RECEIVE_FAILED: u8 = 0xe;
const GRH_IN_BUFFER: u32 = 2 << 28;

/// The key that ends a list of segments.
const END_OF_LIST: u32 = 0x100;
/// The top bit of a segment's length allows padding, which the model never adds.
const MOST_BYTES: usize = (1 << 31) - 1;
const MULTICAST_QP: u32 = 0xff_ffff;

impl Device {
    pub(super) fn receive(&mut self, frame: &Frame) {
        if !self.board.is_live() {
            return;
        }
        match (frame.header.dest_qp, &frame.header.grh) {
            _ if frame.is_ethernet() => self.receive_ethernet(&frame.payload),
            (0, _) if self.firmware_takes_smp(frame) => {}
            (1, _) if self.firmware_takes_query(frame) => {}
            (qp @ (0 | 1), _) => self.receive_on(self.hca.special[qp as usize], frame),
            (MULTICAST_QP, Some(grh)) => {
                let gid = u128::from(be64(grh, 24)) << 64 | u128::from(be64(grh, 32));
                let members = self.hca.groups.get(&gid).cloned().unwrap_or_default();
                members.into_iter().for_each(|qp| self.receive_on(Some(qp), frame));
            }
            (qp, _) => self.receive_on(Some(qp), frame),
        }
    }

    fn receive_on(&mut self, number: Option<u32>, frame: &Frame) {
        let Frame { header, payload, .. } = frame;
        let qp = number.and_then(|number| self.hca.qps.get(&number)).filter(|qp| self.admits(qp, header));
        let Some(number) = qp.map(|qp| qp.number) else { return self.board.record.counts.dropped += 1 };
        let verdict = self.with_qp(number, |device, qp| {
            require!(!qp.has_shared_receives(), Rule::Unmodelled, "receiving into a shared queue");
            if qp.service == Service::Reliable {
                return device.run_connection(qp, Some(frame));
            }
            // The buffer always begins with room for a GRH, which is left alone if the packet has none.
            let grh = header.grh.as_ref().map_or(&[][..], |grh| grh);
            let entry = device.arrival(qp, RECEIVED, (GRH + payload.len()) as u32, header);
            device.deliver(qp, &[(GRH, payload), (0, grh)], entry)
        });
        self.board.record.check(verdict);
    }

    fn admits(&self, qp: &QueuePair, header: &Header) -> bool {
        let datagram = matches!(header.opcode, SEND_ONLY | SEND_ONLY_IMMEDIATE);
        let keyed = datagram && header.vl != 15 && header.qkey == qp.get(QKEY);
        let in_partition = || header.is_in_partition(self.board.card.pkey(PORT, qp.get(PKEY_INDEX) as u16));
        let allowed = match qp.service {
            Service::Special(0) => datagram && header.vl == 15 && header.dest_qp == 0,
            Service::Special(_) => keyed && header.dest_qp == 1,
            Service::Datagram => keyed && in_partition(),
            Service::Reliable => u32::from(header.slid) == qp.get(PEER_LID) && in_partition(),
            _ => false,
        };
        allowed && !matches!(qp.state, State::Reset | State::Init | State::Error)
    }

    /// The completion of the oldest receive.
    pub(super) fn arrival(&self, qp: &QueuePair, kind: u8, len: u32, header: &Header) -> Entry {
        let immediate = header.extended.immediate;
        let kind = if kind == RECEIVED && immediate.is_some() { RECEIVED_IMMEDIATE } else { kind };
        let mut entry = qp.completion(kind, qp.receive.next, None);
        entry[0x11] = self.hca.port.path_bits(header.dlid);
        put16(&mut entry, 0x16, header.slid);
        let grh = if header.grh.is_some() { GRH_IN_BUFFER } else { 0 };
        put32(&mut entry, 0x18, grh | u32::from(header.sl) << 24 | header.src_qp);
        // QP1 takes every partition, and is told the P_Key itself, not its index.
        let pkey = if qp.service == Service::Special(1) { header.pkey } else { 0 };
        put32(&mut entry, 0x24, immediate.unwrap_or(pkey.into()));
        put32(&mut entry, 0x2c, len);
        entry[0x3f] |= u8::from(header.extended.solicited) << 1;
        entry
    }

    /// How many receives wait, by the 16-bit count in the doorbell record.
    pub(super) fn posted_receives(&self, qp: &QueuePair) -> Verdict<u32> {
        if qp.receive.len == 0 {
            return Ok(0);
        }
        let posted = u32::from((self.board.bus.read_be32(qp.record)? as u16).wrapping_sub(qp.receive.next));
        fence(Ordering::Acquire);
        require!(posted <= qp.receive.len, Rule::Overrun, "{posted} receives are posted in {} slots", qp.receive.len);
        Ok(posted)
    }

    /// Puts a packet's parts, each at its offset, into the oldest receive. Without one the packet is lost.
    pub(super) fn deliver(&mut self, qp: &mut QueuePair, parts: &[(usize, &[u8])], entry: Entry) -> Verdict {
        if self.posted_receives(qp)? == 0 {
            self.board.record.counts.dropped += 1;
            return Ok(());
        }
        let stored = parts.iter().try_for_each(|(offset, data)| self.scatter(qp, *offset, data));
        let outcome = stored.map(|()| entry).map_err(|refusal| self.blame(qp, refusal));
        self.complete_receive(qp, outcome);
        if outcome.is_err() { self.enter_error(qp) } else { Ok(()) }
    }

    /// Writes into the oldest receive.
    pub(super) fn scatter(&self, qp: &QueuePair, offset: usize, data: &[u8]) -> Verdict {
        let request = &mut [0; MAX_RECEIVE_DESCRIPTOR][..qp.receive.stride];
        qp.buffer.read(&self.board.bus, qp.receive.slot(qp.receive.next), request)?;
        let segments = request.chunks_exact(16).map(Segment::parse).take_while(|segment| segment.key != END_OF_LIST);
        let pieces = segments.map(|segment| Ok(Piece::Pointer(Segment { len: segment.len & MOST_BYTES, ..segment })));
        self.write_pieces(qp.domain, pieces, offset, data)
    }

    /// Uses up the oldest receive.
    pub(super) fn complete_receive(&mut self, qp: &mut QueuePair, outcome: Result<Entry, Status>) {
        let entry = outcome.unwrap_or_else(|status| qp.completion(RECEIVE_FAILED, qp.receive.next, Some(status)));
        qp.receive.next = qp.receive.next.wrapping_add(1);
        self.complete(qp.number, qp.receive.cq, entry, outcome.is_err() || entry[0x3f] & 2 != 0);
    }

    pub(super) fn flush_receives(&mut self, qp: &mut QueuePair) -> Verdict {
        (0..self.posted_receives(qp)?).for_each(|_| self.complete_receive(qp, Err(Status::Flushed)));
        Ok(())
    }
}
