//! Send queues, after Linux's include/linux/mlx4/qp.h and mlx4_ib's qp.c (`_mlx4_ib_post_send`, `build_mlx_header`).

use std::sync::atomic::{Ordering, fence};

use mad::{MAD_SIZE, lid};

use super::bytes::{KnownBits, be16, be24, be32, be64, only_known_bits, put16, put32};
use super::completions::{IS_SEND, SYNDROME_FLUSHED, error_entry, syndrome};
use super::device::Device;
use super::events::INDEX_MASK;
use super::headers::{self, ICRC, SEND_ONLY};
use super::ports::PortType;
use super::queries::MAX_SEND_DESCRIPTOR;
use super::queue_pairs::{QueuePair, Service, State};
use super::record::{Rule, Verdict, refusal, require};
use super::regions::Segment;
use crate::{Frame, Header};

/// The prefetcher reads this far ahead, in blocks. A block that starts with the stamp holds nothing yet.
const PREFETCH: usize = 2048;
const BLOCK: usize = 64;
const STAMP: u32 = !0;

const OPCODE_SEND: u8 = 0x0a;
const CONTROL: usize = 16;
/// The address vector, queue pair and Q_Key of a datagram.
const ADDRESS: usize = 48;
const INLINE: u32 = 1 << 31;
/// The largest MTU, and headers.
const MAX_PACKET: usize = 4096 + 72;

// Flags, in the third word of the control segment.
const FORCE_LOOPBACK: u32 = 1 << 0;
const SIGNALLED: u32 = 3 << 2;
const OWN_SOURCE_LID: u32 = 1 << 16;
const MANAGEMENT_LANE: u32 = 1 << 17;

/// `mlx4_wqe_mlx_seg`, with room for the index and queue number that BlueFlame adds.
const SPECIAL_CONTROL_BITS: &KnownBits =
    &[(0, 1, 0xa0ff_ff1f), (4, 1, 0xffff_ff7f), (8, 1, 0x0003_ff1d), (12, 1, 0xffff_0000)];

impl QueuePair {
    /// Whether a first word hands slot `index` to the card. The ownership bit flips with each lap.
    fn is_posted(&self, index: u32, first_word: u32) -> bool {
        // mlx4_en starts from a ring of zeros.
        let blank = self.service == Service::Ethernet && first_word == 0;
        (first_word >> 31 == 1) == (index & self.send.len != 0) && !blank
    }
}

impl Device {
    /// Refuses unless the next `slots` of the send queue would read as empty to the prefetcher.
    pub(super) fn require_stamped(&self, qp: &QueuePair, slots: u32) -> Verdict {
        let (mut slot, number) = ([0; 16 << 7], qp.number);
        let slot = &mut slot[..qp.send.stride];
        for index in (0..slots).map(|ahead| qp.send.next.wrapping_add(ahead)) {
            self.read_buffer(qp.buffer, qp.send.slot(index), slot)?;
            let stamped = !qp.prefetch
                || slot.chunks_exact(BLOCK).skip(1).all(|block| be32(block, 0) == STAMP);
            let empty = stamped && !qp.is_posted(index, be32(slot, 0));
            require!(
                empty,
                Rule::UnstampedQueue,
                "free send slot {} of QP {number:#x}",
                index % qp.send.len
            );
        }
        Ok(())
    }

    pub(super) fn ring_send_queue(&mut self, page: usize, number: u32) -> Verdict {
        self.record.counts.doorbells += 1;
        let qp = self.queue_pair(number)?;
        require!(
            qp.page == page,
            Rule::Protection,
            "QP {number:#x} was rung on page {page}, not its own {}",
            qp.page
        );
        let ready = !matches!(qp.state, State::Init | State::ReadyToReceive);
        require!(ready, Rule::OutOfOrder, "QP {number:#x} was rung in state {:?}", qp.state);
        self.run_send_queue(number)?;
        if qp.state == State::Error {
            return self.flush_receives(number);
        }
        // A guest may be filling the next slots right now, so only a driver in this thread can be judged.
        if qp.prefetch && qp.service != Service::Ethernet && !self.in_guest {
            self.require_stamped(&self.queue_pair(number)?, (PREFETCH / qp.send.stride) as u32)?;
        }
        Ok(())
    }

    /// Executes, or flushes, every work request that has been posted.
    pub(super) fn run_send_queue(&mut self, number: u32) -> Verdict {
        let mut qp = self.queue_pair(number)?;
        let mut verdict = Ok(true);
        for _ in 0..qp.send.len {
            verdict = self.take_request(&mut qp);
            if verdict != Ok(true) {
                break;
            }
        }
        // A packet that was looped back may have moved the receive queue meanwhile.
        self.hca.qps.entry(number).and_modify(|kept| {
            (kept.send, kept.psn) = (qp.send, qp.psn);
            if kept.state != State::Error {
                kept.state = qp.state;
            }
        });
        verdict.map(drop).map_err(|refusal| refusal.during(format_args!("QP {number:#x}")))
    }

    /// Says whether there was one.
    fn take_request(&mut self, qp: &mut QueuePair) -> Verdict<bool> {
        let (index, mut request) = (qp.send.next, [0; MAX_SEND_DESCRIPTOR]);
        let at = qp.send.slot(index);
        self.read_buffer(qp.buffer, at, &mut request[..4])?;
        if !qp.is_posted(index, be32(&request, 0)) {
            return Ok(false);
        }
        fence(Ordering::Acquire);
        self.read_buffer(qp.buffer, at, &mut request[..qp.send.stride.min(MAX_SEND_DESCRIPTOR)])?;
        let size = 16 * usize::from(request[7] & 0x3f);
        // Only mlx4_en lets a request run over several slots.
        let slots =
            if qp.service == Service::Ethernet { size.div_ceil(qp.send.stride).max(1) } else { 1 };
        qp.send.next = index.wrapping_add(slots as u32);
        let failure = match qp.state {
            State::ReadyToSend => self.execute_request(qp, &request[..size]).err().map(|refusal| {
                qp.state = State::SendError;
                let syndrome = syndrome(&refusal);
                self.record
                    .refuse(refusal.during(format_args!("send {index} of QP {:#x}", qp.number)));
                syndrome
            }),
            _ => Some(SYNDROME_FLUSHED),
        };
        if let Some(syndrome) = failure {
            self.complete(
                qp.send.cq,
                error_entry(qp.number, index as u16, IS_SEND, syndrome),
                false,
            );
        } else if be32(&request, 8) & SIGNALLED != 0 {
            let mut entry = [0; 32];
            put32(&mut entry, 0x00, qp.number);
            put16(&mut entry, 0x18, index as u16);
            entry[0x1f] = IS_SEND | request[3] & 0x1f;
            self.complete(qp.send.cq, entry, false);
        }
        Ok(true)
    }

    fn execute_request(&mut self, qp: &mut QueuePair, request: &[u8]) -> Verdict {
        // Nothing listens on Ethernet, where RoCE's datagrams go too.
        if qp.service == Service::Ethernet || self.port(qp.port).open == Some(PortType::Eth) {
            return Ok(());
        }
        let size = request.len();
        require!(
            (CONTROL..=qp.send.stride).contains(&size),
            Rule::BadDescriptor,
            "a request of {size} bytes"
        );
        require!(
            request[3] & 0x1f == OPCODE_SEND,
            Rule::Unmodelled,
            "opcode {:#x}",
            request[3] & 0x1f
        );
        let mut packet = std::mem::take(&mut self.packet);
        packet.clear();
        let verdict = match qp.service {
            Service::Special(kind) => self.send_special(qp, kind, request, &mut packet),
            Service::Datagram => self.send_datagram(qp, request, &mut packet),
            _ => Err(refusal!(Rule::Unmodelled, "connected transports carry nothing")),
        };
        self.packet = packet;
        verdict
    }

    /// Appends the data of the segments from `at` on, and gives the length of the last if that is inline.
    fn gather(
        &self,
        qp: &QueuePair,
        request: &[u8],
        mut at: usize,
        packet: &mut Vec<u8>,
    ) -> Verdict<Option<usize>> {
        let mut last_inline = None;
        while at < request.len() {
            let count = be32(request, at);
            let (start, len) = (packet.len(), (count & !INLINE) as usize);
            require!(
                count != STAMP,
                Rule::BadDescriptor,
                "the segment at byte {at} is still stamped"
            );
            require!(
                start + len <= MAX_PACKET,
                Rule::BadDescriptor,
                "a packet of more than {MAX_PACKET} bytes"
            );
            last_inline = (count & INLINE != 0).then_some(len);
            if last_inline.is_some() {
                require!(
                    at % BLOCK + 4 + len <= BLOCK,
                    Rule::BadDescriptor,
                    "inline data crosses a 64-byte boundary"
                );
                let data = request.get(at + 4..at + 4 + len);
                packet.extend(data.ok_or_else(|| {
                    refusal!(Rule::BadDescriptor, "inline data runs past the request")
                })?);
                at += (4 + len).next_multiple_of(16);
            } else {
                require!(len > 0, Rule::BadDescriptor, "a length of zero, which stands for 2 GiB");
                packet.resize(start + len, 0);
                self.walk_segment(
                    qp.domain,
                    Segment::parse(&request[at..]),
                    false,
                    |address, piece| self.bus.read(address, &mut packet[start..][piece]),
                )?;
                at += 16;
            }
        }
        Ok(last_inline)
    }

    /// Software built the headers, and says the same again in the control segment.
    fn send_special(
        &mut self,
        qp: &QueuePair,
        kind: u32,
        request: &[u8],
        packet: &mut Vec<u8>,
    ) -> Verdict {
        only_known_bits(&request[..CONTROL], SPECIAL_CONTROL_BITS)?;
        let last_inline = self.gather(qp, request, CONTROL, packet)?;
        require!(last_inline == Some(ICRC), Rule::BadDescriptor, "no room was left for the ICRC");
        let (mut header, payload) = headers::parse(packet)?;
        let (flags, Header { vl, sl, dlid, src_qp, .. }) = (be32(request, 8), header);
        let management = flags & MANAGEMENT_LANE != 0;
        let lane_fits = management == (kind == 0) && management == (vl == 15);
        require!(lane_fits, Rule::BadDescriptor, "QP{kind} sent on VL{vl} with flags {flags:#x}");
        require!(
            be16(request, 12) == dlid,
            Rule::BadDescriptor,
            "the control segment's LID is not the LRH's {dlid}"
        );
        require!(
            flags >> 8 & 0xf == u32::from(sl),
            Rule::BadDescriptor,
            "the control segment's SL is not the LRH's {sl}"
        );
        require!(src_qp == kind, Rule::BadDescriptor, "QP{kind} sent as QP {src_qp:#x}");
        require!(
            payload.len() == MAD_SIZE,
            Rule::BadDescriptor,
            "a MAD of {} bytes",
            payload.len()
        );
        if flags & OWN_SOURCE_LID == 0 {
            require!(
                dlid != lid::PERMISSIVE,
                Rule::BadDescriptor,
                "a permissive destination without the SLR flag"
            );
            header.slid = self.source_lid(qp.port, header.slid);
        }
        self.transmit(qp.port, &header, payload, flags & FORCE_LOOPBACK != 0);
        Ok(())
    }

    /// The card builds the headers from an address vector (include/linux/mlx4/device.h `mlx4_av`).
    fn send_datagram(
        &mut self,
        qp: &mut QueuePair,
        request: &[u8],
        packet: &mut Vec<u8>,
    ) -> Verdict {
        require!(
            request.len() >= CONTROL + ADDRESS,
            Rule::BadDescriptor,
            "a datagram without an address"
        );
        let address = &request[CONTROL..];
        require!(
            address[0] & 3 == qp.port,
            Rule::BadDescriptor,
            "the address is of port {}",
            address[0] & 3
        );
        require!(
            be24(address, 0) == qp.domain.number,
            Rule::Protection,
            "the address is of another domain"
        );
        self.gather(qp, request, CONTROL + ADDRESS, packet)?;
        let grh = (address[5] & 0x80 != 0).then(|| {
            let source = self.gid(qp.port, address[9] & 0x7f);
            headers::global_route(
                be32(address, 12),
                address[11],
                source,
                &address[16..32],
                packet.len(),
            )
        });
        let header = Header {
            vl: 0,
            sl: address[12] >> 4,
            dlid: be16(address, 6),
            slid: self.source_lid(qp.port, address[5].into()),
            opcode: SEND_ONLY,
            pkey: self.card.pkey(qp.port, qp.pkey_index.into()),
            dest_qp: be24(address, 32),
            psn: qp.psn,
            // A Q_Key with its top bit set stands for the queue pair's own.
            qkey: Some(be32(address, 36)).filter(|qkey| qkey >> 31 == 0).unwrap_or(qp.qkey),
            src_qp: qp.number,
            grh,
        };
        qp.psn = (qp.psn + 1) & INDEX_MASK;
        self.transmit(qp.port, &header, packet, address[0] & 0x80 != 0);
        Ok(())
    }

    /// Software gives only the path bits.
    fn source_lid(&mut self, port: u8, path_bits: u16) -> u16 {
        let state = self.port(port);
        state.lid | path_bits & state.path_mask()
    }

    /// Asks the port's own agent for the block of GUIDInfo, since the subnet manager may have set aliases.
    fn gid(&self, port: u8, index: u8) -> u128 {
        let mut mad = [0; MAD_SIZE];
        mad[..4].fill(1);
        [mad[17], mad[23]] = [0x14, index / 8];
        self.card.process_mad(
            port,
            &mut mad,
            crate::Relay { check_m_key: false, source_lid: None },
        );
        u128::from(self.card.port_info(port).gid_prefix()) << 64
            | u128::from(be64(&mad, 64 + 8 * usize::from(index % 8)))
    }

    fn transmit(&mut self, port: u8, header: &Header, payload: &[u8], loop_back: bool) {
        if self.record.keep {
            self.record.packets.push(headers::build(header, payload));
        }
        if loop_back {
            self.receive(&Frame {
                port,
                header: *header,
                pkey_index: 0,
                payload: payload.to_vec(),
            });
        } else {
            self.card.send(port, header, payload);
        }
    }
}
