//! Receive queues, after mlx4_ib's qp.c `_mlx4_ib_post_recv` and cq.c `mlx4_ib_poll_one` in Linux.

use std::sync::atomic::{Ordering, fence};

use super::bytes::{put16, put32};
use super::completions::{SYNDROME_FLUSHED, SYNDROME_LENGTH, error_entry, syndrome};
use super::device::Device;
use super::headers::GRH;
use super::queries::MAX_RECEIVE_DESCRIPTOR;
use super::queue_pairs::{QueuePair, Service, State};
use super::record::{Rule, Verdict, refusal, require};
use super::regions::Segment;
use crate::Frame;

const OPCODE_RECEIVE: u8 = 0x01;
/// The key that ends a list of segments.
const END_OF_LIST: u32 = 0x100;
const MULTICAST_QP: u32 = 0xff_ffff;

impl Device {
    pub(super) fn receive(&mut self, frame: &Frame) {
        if !self.is_live() {
            return;
        }
        match (frame.header.dest_qp, &frame.header.grh) {
            (qp @ (0 | 1), _) => self.receive_on(self.special_number(qp, frame.port), frame),
            (MULTICAST_QP, Some(grh)) => {
                self.group_members(&grh[24..])
                    .into_iter()
                    .for_each(|qp| self.receive_on(Some(qp), frame));
            }
            (qp, _) => self.receive_on(Some(qp), frame),
        }
    }

    fn receive_on(&mut self, number: Option<u32>, frame: &Frame) {
        let qp = number
            .and_then(|number| self.hca.qps.get(&number))
            .filter(|qp| self.admits(qp, frame))
            .copied();
        match qp.map(|qp| (qp.number, self.deliver(&qp, frame))) {
            Some((_, Ok(true))) => {}
            Some((number, Err(refusal))) => {
                self.record.refuse(refusal.during(format_args!("a receive of QP {number:#x}")))
            }
            _ => self.record.counts.dropped += 1,
        }
    }

    fn admits(&self, qp: &QueuePair, Frame { port, header, .. }: &Frame) -> bool {
        let keyed = header.vl != 15 && header.qkey == qp.qkey;
        let allowed = match qp.service {
            Service::Special(0) => header.vl == 15 && header.dest_qp == 0,
            Service::Special(_) => keyed && header.dest_qp == 1,
            // The partition must match, and one of the two ends be a full member.
            Service::Datagram => {
                let own = self.card.pkey(qp.port, qp.pkey_index.into());
                keyed && (own ^ header.pkey) & 0x7fff == 0 && (own | header.pkey) & 0x8000 != 0
            }
            Service::Ethernet | Service::Connected => false,
        };
        allowed && qp.port == *port && !matches!(qp.state, State::Init | State::Error)
    }

    /// How many receives wait, by the 16-bit count in the doorbell record.
    fn posted_receives(&self, qp: &QueuePair) -> Verdict<u32> {
        let Some(record) = qp.record else { return Ok(0) };
        let posted = self.bus.read_be32(record)?.wrapping_sub(qp.receive.next) & 0xffff;
        fence(Ordering::Acquire);
        require!(
            posted <= qp.receive.len,
            Rule::Overrun,
            "{posted} receives are posted in {} slots",
            qp.receive.len
        );
        Ok(posted)
    }

    fn consume_receives(&mut self, number: u32, count: u32) {
        self.hca
            .qps
            .entry(number)
            .and_modify(|qp| qp.receive.next = qp.receive.next.wrapping_add(count));
    }

    /// Says whether there was a receive to take the packet.
    fn deliver(&mut self, qp: &QueuePair, frame: &Frame) -> Verdict<bool> {
        if self.posted_receives(qp)? == 0 {
            return Ok(false);
        }
        self.consume_receives(qp.number, 1);
        let (header, index) = (&frame.header, qp.receive.next as u16);
        if let Err(refusal) = self.scatter(qp, frame) {
            let syndrome = if refusal.rule == Rule::BadDescriptor {
                SYNDROME_LENGTH
            } else {
                syndrome(&refusal)
            };
            self.complete(qp.receive.cq, error_entry(qp.number, index, 0, syndrome), false);
            self.enter_error(qp.number)?;
            return Err(refusal);
        }
        let path_bits = header.dlid & self.port(qp.port).path_mask();
        let mut entry = [0; 32];
        put32(&mut entry, 0x00, qp.number);
        put32(&mut entry, 0x04, frame.pkey_index.into());
        put32(
            &mut entry,
            0x08,
            u32::from(header.grh.is_some()) << 31 | u32::from(path_bits) << 24 | header.src_qp,
        );
        entry[0x0c] = header.sl << 4;
        put16(&mut entry, 0x0e, header.slid);
        put32(&mut entry, 0x14, (GRH + frame.payload.len()) as u32);
        put16(&mut entry, 0x18, index);
        entry[0x1f] = OPCODE_RECEIVE;
        self.complete(qp.receive.cq, entry, false);
        Ok(true)
    }

    /// The buffer always begins with room for a GRH, which is left alone if the packet has none.
    fn scatter(&self, qp: &QueuePair, frame: &Frame) -> Verdict {
        let mut request = [0; MAX_RECEIVE_DESCRIPTOR];
        let request = &mut request[..qp.receive.stride];
        self.read_buffer(qp.buffer, qp.receive.slot(qp.receive.next), request)?;
        let grh = frame.header.grh.as_ref().map_or(&[][..], |grh| grh);
        let (mut start, total) = (0, GRH + frame.payload.len());
        for segment in request
            .chunks_exact(16)
            .map(Segment::parse)
            .take_while(|segment| segment.key != END_OF_LIST)
        {
            let end = total.min(start + segment.len);
            for (part_start, part) in [(0, grh), (GRH, &frame.payload)] {
                let (from, to) = (start.max(part_start), end.min(part_start + part.len()));
                if from < to {
                    let address = segment.address.wrapping_add((from - start) as u64);
                    let data = &part[from - part_start..to - part_start];
                    self.walk_segment(
                        qp.domain,
                        Segment { len: data.len(), address, ..segment },
                        true,
                        |at, piece| self.bus.write(at, &data[piece]),
                    )?;
                }
            }
            if end == total {
                return Ok(());
            }
            start = end;
        }
        Err(refusal!(
            Rule::BadDescriptor,
            "a buffer of {start} bytes for a packet that needs {total}"
        ))
    }

    pub(super) fn flush_receives(&mut self, number: u32) -> Verdict {
        let qp = self.queue_pair(number)?;
        let posted = self.posted_receives(&qp)?;
        self.consume_receives(number, posted);
        for index in (0..posted).map(|ahead| qp.receive.next.wrapping_add(ahead)) {
            self.complete(
                qp.receive.cq,
                error_entry(number, index as u16, 0, SYNDROME_FLUSHED),
                false,
            );
        }
        Ok(())
    }
}
