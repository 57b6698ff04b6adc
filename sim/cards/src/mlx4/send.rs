//! Send queues, after Linux's include/linux/mlx4/qp.h and mlx4_ib's qp.c (`_mlx4_ib_post_send`, `build_mlx_header`).

use std::ops::Deref;
use std::sync::atomic::{Ordering, fence};

use mad::{MAD_SIZE, lid};

use super::completions::{IS_SEND, error_entry};
use super::device::Device;
use super::events::INDEX_MASK;
use super::queries::MAX_SEND_DESCRIPTOR;
use super::queue_pairs::{QueuePair, Service, State};
use super::segments::{BLOCK, STAMP};
use crate::PortType;
use crate::bytes::{KnownBits, be16, be24, be32, only_known_bits, put16, put32};
use crate::headers::{self, ICRC, SEND_ONLY, SEND_ONLY_IMMEDIATE};
use crate::record::{Rule, Verdict, refusal, require};
use crate::segments::{CONTROL, Keys, OPCODE_SEND, OPCODE_SEND_IMMEDIATE, Piece, SOLICITED};
use crate::transport::{Status, offload};
use sim::{Extended, Frame, Header};

/// How far ahead the card reads.
const PREFETCH: usize = 2048;

/// The address vector, queue pair and Q_Key of a datagram.
const ADDRESS: usize = 48;
const MAX_DATAGRAM: usize = 4096;
/// What IPoIB puts before an IP packet.
const IPOIB_HEADER: usize = 4;

// Flags, in the third word of the control segment.
const FORCE_LOOPBACK: u32 = 1 << 0;
const SIGNALLED: u32 = 3 << 2;
pub(super) const CHECKSUMS: u32 = 3 << 4;
const OWN_SOURCE_LID: u32 = 1 << 16;
const MANAGEMENT_LANE: u32 = 1 << 17;

/// `mlx4_wqe_mlx_seg`, with room for the index and queue number that BlueFlame adds.
const SPECIAL_CONTROL_BITS: &KnownBits =
    &[(0, 1, 0xa0ff_ff1f), (4, 1, 0xffff_ff7f), (8, 1, 0x0003_ff1d), (12, 1, 0xffff_0000)];

/// A copy of a send request, as long as it says it is.
pub(super) struct Descriptor([u8; MAX_SEND_DESCRIPTOR]);

impl Deref for Descriptor {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0[..16 * usize::from(self.0[7] & 0x3f)]
    }
}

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
            let stamped = !qp.prefetch || slot.chunks_exact(BLOCK).skip(1).all(|block| be32(block, 0) == STAMP);
            let empty = stamped && !qp.is_posted(index, be32(slot, 0));
            require!(empty, Rule::UnstampedQueue, "free send slot {} of QP {number:#x}", index % qp.send.len);
        }
        Ok(())
    }

    pub(super) fn ring_send_queue(&mut self, page: usize, number: u32) -> Verdict {
        self.board.record.counts.doorbells += 1;
        let qp = self.queue_pair(number)?;
        require!(qp.page == page, Rule::Protection, "QP {number:#x} was rung on page {page}, not its own {}", qp.page);
        let ready = !matches!(qp.state, State::Init | State::ReadyToReceive);
        require!(ready, Rule::OutOfOrder, "QP {number:#x} was rung in state {:?}", qp.state);
        if qp.state == State::Error {
            return self.enter_error(number);
        }
        if qp.service == Service::Reliable {
            self.run_connection(number, None)?;
        } else {
            self.run_send_queue(number)?;
        }
        // A guest may be filling the next slots right now, so only a driver in this thread can be judged.
        if qp.prefetch && qp.service != Service::Ethernet && !self.board.in_guest {
            let mut qp = self.queue_pair(number)?;
            // A connection leaves requests in the queue while its window is full.
            let limit = qp.send.next.wrapping_add(qp.send.len);
            while qp.send.next != limit && self.is_next_posted(&qp)? {
                qp.send.next = qp.send.next.wrapping_add(1);
            }
            self.require_stamped(&qp, (PREFETCH / qp.send.stride) as u32)?;
        }
        Ok(())
    }

    fn is_next_posted(&self, qp: &QueuePair) -> Verdict<bool> {
        let mut word = [0; 4];
        self.read_buffer(qp.buffer, qp.send.slot(qp.send.next), &mut word)?;
        fence(Ordering::Acquire);
        Ok(qp.is_posted(qp.send.next, u32::from_be_bytes(word)))
    }

    pub(super) fn posted_descriptor(&self, qp: &QueuePair) -> Verdict<Option<Descriptor>> {
        self.is_next_posted(qp)?.then(|| self.descriptor(qp, qp.send.next)).transpose()
    }

    /// It may run on into further slots, and round the end of the queue.
    pub(super) fn descriptor(&self, qp: &QueuePair, index: u32) -> Verdict<Descriptor> {
        let (mut descriptor, mut done) = (Descriptor([0; _]), 0);
        while done == 0 || done < descriptor.len() {
            let end = MAX_SEND_DESCRIPTOR.min(done + qp.send.stride);
            let slot = qp.send.slot(index.wrapping_add((done / qp.send.stride) as u32));
            self.read_buffer(qp.buffer, slot, &mut descriptor.0[done..end])?;
            done = end;
        }
        Ok(descriptor)
    }

    /// Reports the end of a request, unless it succeeded and did not ask for that. Success comes with its length.
    pub(super) fn complete_send(&mut self, qp: &QueuePair, index: u32, outcome: Result<u32, Status>) {
        let mut control = [0; CONTROL];
        let read = self.read_buffer(qp.buffer, qp.send.slot(index), &mut control);
        self.board.record.check(read);
        match outcome {
            Err(status) => self.complete(qp.send.cq, error_entry(qp.number, index as u16, IS_SEND, status), false),
            Ok(_) if be32(&control, 8) & SIGNALLED == 0 => {}
            Ok(len) => {
                let mut entry = [0; 32];
                put32(&mut entry, 0x00, qp.number);
                put32(&mut entry, 0x14, len);
                put16(&mut entry, 0x18, index as u16);
                entry[0x1f] = IS_SEND | control[3] & 0x1f;
                self.complete(qp.send.cq, entry, false);
            }
        }
    }

    /// Executes every request that has been posted and needs no answer, or flushes them after an error.
    pub(super) fn run_send_queue(&mut self, number: u32) -> Verdict {
        let mut qp = self.queue_pair(number)?;
        for _ in 0..qp.send.len {
            let Some(request) = self.posted_descriptor(&qp)? else { break };
            let index = qp.send.next;
            // Only mlx4_en lets a request run over several slots.
            let slots = if qp.service == Service::Ethernet { request.len().div_ceil(qp.send.stride).max(1) } else { 1 };
            qp.send.next = index.wrapping_add(slots as u32);
            let outcome = match qp.state {
                State::ReadyToSend => self.execute_request(&mut qp, &request).map_err(|refusal| {
                    qp.state = State::SendError;
                    self.blame(&qp, refusal)
                }),
                _ => Err(Status::Flushed),
            };
            self.complete_send(&qp, index, outcome.map(|()| 0));
            // A packet that was looped back may have moved the receive queue meanwhile.
            self.hca.qps.entry(number).and_modify(|kept| {
                (kept.send, kept.psn) = (qp.send, qp.psn);
                if kept.state != State::Error {
                    kept.state = qp.state;
                }
            });
        }
        Ok(())
    }

    fn execute_request(&mut self, qp: &mut QueuePair, request: &[u8]) -> Verdict {
        let (size, ethernet) = (request.len(), qp.service == Service::Ethernet);
        require!(
            size >= CONTROL && (ethernet || size <= qp.send.stride),
            Rule::BadDescriptor,
            "a request of {size} bytes"
        );
        let mut packet = std::mem::take(&mut self.board.packet);
        let verdict = match (qp.service, request[3] & 0x1f) {
            (Service::Ethernet, _) => self.send_ethernet(qp, request, &mut packet),
            _ if self.port(qp.port).open == Some(PortType::Eth) => Err(refusal!(Rule::Unmodelled, "RoCE")),
            (Service::Special(kind), OPCODE_SEND) => self.send_special(qp, kind, request, &mut packet),
            (Service::Datagram, OPCODE_SEND | OPCODE_SEND_IMMEDIATE) => self.send_datagram(qp, request, &mut packet),
            (service, opcode) => Err(refusal!(Rule::Unmodelled, "opcode {opcode:#x} on a {service:?} queue pair")),
        };
        self.board.packet = packet;
        verdict
    }

    /// Software built the headers, and says the same again in the control segment.
    fn send_special(&mut self, qp: &QueuePair, kind: u32, request: &[u8], packet: &mut Vec<u8>) -> Verdict {
        only_known_bits(&request[..CONTROL], SPECIAL_CONTROL_BITS)?;
        self.gather(qp.domain, request, CONTROL, MAX_DATAGRAM, packet)?;
        let room = matches!(Self::pieces(request, CONTROL).last(), Some(Ok(Piece::Inline(last))) if last.len() == ICRC);
        require!(room, Rule::BadDescriptor, "no room was left for the ICRC");
        let (mut header, payload) = headers::parse(packet)?;
        let (flags, Header { vl, sl, dlid, src_qp, .. }) = (be32(request, 8), header);
        let management = flags & MANAGEMENT_LANE != 0;
        let lane_fits = management == (kind == 0) && management == (vl == 15);
        require!(lane_fits, Rule::BadDescriptor, "QP{kind} sent on VL{vl} with flags {flags:#x}");
        require!(be16(request, 12) == dlid, Rule::BadDescriptor, "the control segment's LID is not the LRH's {dlid}");
        require!(
            flags >> 8 & 0xf == u32::from(sl),
            Rule::BadDescriptor,
            "the control segment's SL is not the LRH's {sl}"
        );
        require!(src_qp == kind, Rule::BadDescriptor, "QP{kind} sent as QP {src_qp:#x}");
        require!(payload.len() == MAD_SIZE, Rule::BadDescriptor, "a MAD of {} bytes", payload.len());
        if flags & OWN_SOURCE_LID == 0 {
            require!(dlid != lid::PERMISSIVE, Rule::BadDescriptor, "a permissive destination without the SLR flag");
            header.slid = self.source_lid(qp.port, header.slid);
        }
        if self.board.record.keep {
            self.board.record.packets.push(headers::build(&header, payload));
        }
        self.transmit(qp.port, &header, payload, flags & FORCE_LOOPBACK != 0);
        Ok(())
    }

    /// The card builds the headers from an address vector (include/linux/mlx4/device.h `mlx4_av`).
    fn send_datagram(&mut self, qp: &mut QueuePair, request: &[u8], packet: &mut Vec<u8>) -> Verdict {
        require!(request.len() >= CONTROL + ADDRESS, Rule::BadDescriptor, "a datagram without an address");
        let (flags, address) = (be32(request, 8), &request[CONTROL..]);
        require!(address[0] & 3 == qp.port, Rule::BadDescriptor, "the address is of port {}", address[0] & 3);
        require!(be24(address, 0) == qp.domain.number, Rule::Protection, "the address is of another domain");
        self.gather(qp.domain, request, CONTROL + ADDRESS, MAX_DATAGRAM, packet)?;
        if let Some(ip) = packet.get_mut(IPOIB_HEADER..).filter(|_| flags & CHECKSUMS != 0) {
            offload::fill_checksums(ip);
        }
        let grh = (address[5] & 0x80 != 0).then(|| {
            let source = self.board.gid(qp.port, address[9] & 0x7f);
            headers::global_route(be32(address, 12), address[11], source, &address[16..32], packet.len())
        });
        let immediate = (request[3] & 0x1f == OPCODE_SEND_IMMEDIATE).then(|| be32(request, 12));
        let header = Header {
            vl: 0,
            sl: address[12] >> 4,
            dlid: be16(address, 6),
            slid: self.source_lid(qp.port, address[5].into()),
            opcode: if immediate.is_some() { SEND_ONLY_IMMEDIATE } else { SEND_ONLY },
            pkey: self.board.card.pkey(qp.port, qp.pkey_index.into()),
            dest_qp: be24(address, 32),
            psn: qp.psn,
            // A Q_Key with its top bit set stands for the queue pair's own.
            qkey: Some(be32(address, 36)).filter(|qkey| qkey >> 31 == 0).unwrap_or(qp.qkey),
            src_qp: qp.number,
            grh,
            extended: Extended { immediate, solicited: flags & SOLICITED != 0, ..Extended::default() },
        };
        qp.psn = (qp.psn + 1) & INDEX_MASK;
        self.transmit(qp.port, &header, packet, address[0] & 0x80 != 0);
        Ok(())
    }

    /// Software gives only the path bits.
    pub(super) fn source_lid(&mut self, port: u8, path_bits: u16) -> u16 {
        let state = self.port(port);
        state.lid | path_bits & state.path_mask()
    }

    fn transmit(&mut self, port: u8, header: &Header, payload: &[u8], loop_back: bool) {
        if loop_back {
            self.receive(&Frame { port, header: *header, pkey_index: 0, payload: payload.to_vec() });
        } else {
            self.board.card.send(port, header, payload);
        }
    }
}
