//! Send queues, after Linux's include/linux/mlx5/qp.h and mlx5_ib's wr.c (`mlx5_ib_post_send`, `mlx5r_ring_db`).

use std::ops::Deref;
use std::sync::atomic::{Ordering, fence};

use mad::MAD_SIZE;

use super::capabilities::MAX_SEND_DESCRIPTOR;
use super::device::Device;
use super::events::{Entry, INDEX_MASK};
use super::port::PORT;
use super::profile::Management;
use super::queue_pairs::{BLOCK, PKEY_INDEX, QKEY, QueuePair, SEND_PSN, SOURCE_QP, Service, State};
use crate::bytes::{KnownBits, be16, be24, be32, only_known_bits, put16, put32};
use crate::headers::{self, SEND_ONLY, SEND_ONLY_IMMEDIATE};
use crate::record::{Rule, Verdict, refusal, require};
use crate::segments::{CONTROL, Keys, OPCODE_SEND, OPCODE_SEND_IMMEDIATE, SOLICITED};
use crate::transport::Status;
use sim::{Extended, Header};

const OPCODE_NOP: u8 = 0x00;
const OPCODE_CHANGE_KEY: u8 = 0x25;
const SIGNALLED: u8 = 2 << 2;
/// `mlx5_wqe_ctrl_seg`, without a signature.
const CONTROL_BITS: &KnownBits = &[(0, 1, 0x00ff_ffff), (4, 1, 0xffff_ff3f), (8, 1, 0xee), (12, 1, !0)];

/// `mlx5_av`. Its first 16 bytes can stand alone.
const ADDRESS: usize = 48;
const SHORT_ADDRESS: usize = 16;
const MAX_DATAGRAM: usize = 4096;

// The kinds of completion.
const SENT: u8 = 0x0;
const SEND_FAILED: u8 = 0xd;
/// The user index that asks for completions of version 0 (mlx5_ib's `MLX5_IB_DEFAULT_UIDX`).
const NO_USER_INDEX: u32 = 0xff_ffff;

/// A copy of a send request, as long as it says it is.
pub(super) struct Descriptor([u8; MAX_SEND_DESCRIPTOR]);

impl Deref for Descriptor {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0[..CONTROL.max(16 * usize::from(self.0[7] & 0x3f))]
    }
}

impl QueuePair {
    /// What every completion has (`mlx5_cqe64`, `mlx5_err_cqe`).
    pub fn completion(&self, kind: u8, index: u16, failure: Option<Status>) -> Entry {
        let mut entry = [0; _];
        // In version 0 this is the number of a shared receive queue, or zero (rdma-core's cq.c `get_cur_rsc`).
        put32(&mut entry, 0x20, if self.user_index == NO_USER_INDEX { 0 } else { self.user_index });
        entry[0x37] = failure.map_or(0, Status::syndrome);
        put32(&mut entry, 0x38, self.number);
        put16(&mut entry, 0x3c, index);
        entry[0x3f] = kind << 4;
        entry
    }

    pub fn check_control(&self, request: &[u8], index: u16) -> Verdict {
        only_known_bits(&request[..CONTROL], CONTROL_BITS)?;
        let (claimed, queue) = (be16(request, 1), be32(request, 4) >> 8);
        require!(claimed == index, Rule::BadDescriptor, "the request in block {index} says that it is in {claimed}");
        require!(queue == self.number, Rule::BadDescriptor, "a request for queue {queue:#x}");
        require!(request[7] != 0, Rule::BadDescriptor, "a request of no size");
        Ok(())
    }
}

impl Device {
    /// The doorbell is the start of the last request, and the doorbell record says where that ends.
    pub(super) fn ring_send_queue(&mut self, page: u32, [first, second]: [u32; 2]) -> Verdict {
        self.board.record.counts.doorbells += 1;
        let (index, number) = ((first >> 8) as u16, second >> 8);
        self.with_qp(number, |device, qp| {
            require!(qp.send.len > 0, Rule::BadState, "queue {number:#x} has nothing to send from");
            require!(
                qp.page == page,
                Rule::Protection,
                "QP {number:#x} was rung on page {page}, not its own {}",
                qp.page
            );
            let ready = matches!(qp.state, State::ReadyToSend | State::SendError | State::Error);
            require!(ready, Rule::OutOfOrder, "QP {number:#x} was rung in state {:?}", qp.state);
            let posted = device.board.bus.read_be32(qp.record + 4)? as u16;
            fence(Ordering::Acquire);
            let recorded = (1..=0x8000).contains(&posted.wrapping_sub(index));
            require!(
                recorded,
                Rule::OutOfOrder,
                "block {index} of QP {number:#x} was rung, and its record says {posted}"
            );
            let waiting = u32::from(posted.wrapping_sub(qp.send.next));
            require!(
                waiting <= qp.send.len,
                Rule::Overrun,
                "{waiting} blocks are posted in a queue of {}",
                qp.send.len
            );
            qp.send.rung = posted;
            match (qp.state, qp.service) {
                (State::Error, _) => device.enter_error(qp),
                (_, Service::Reliable) => device.run_connection(qp, None),
                _ => device.run_send_queue(qp),
            }
        })
    }

    /// Takes the next request off the queue, and gives its index too.
    pub(super) fn next_descriptor(&self, qp: &mut QueuePair) -> Verdict<Option<(u16, Descriptor)>> {
        let (index, waiting) = (qp.send.next, qp.send.rung.wrapping_sub(qp.send.next));
        if waiting == 0 {
            return Ok(None);
        }
        // Whatever follows a request that cannot be read is lost.
        qp.send.next = qp.send.rung;
        let descriptor = self.descriptor(qp, index)?;
        let blocks = descriptor.len().div_ceil(BLOCK) as u16;
        require!(blocks <= waiting, Rule::BadDescriptor, "the request in block {index} runs past the doorbell record");
        qp.send.next = index.wrapping_add(blocks);
        Ok(Some((index, descriptor)))
    }

    /// It may run on into further blocks, and round the end of the queue.
    pub(super) fn descriptor(&self, qp: &QueuePair, index: u16) -> Verdict<Descriptor> {
        let (mut descriptor, mut done) = (Descriptor([0; _]), 0);
        while done < descriptor.len() {
            let slot = qp.send.slot(index.wrapping_add((done / BLOCK) as u16));
            qp.buffer.read(&self.board.bus, slot, &mut descriptor.0[done..done + BLOCK])?;
            done += BLOCK;
        }
        Ok(descriptor)
    }

    /// Reports the end of a request, unless it succeeded and did not ask for that. Success comes with its length.
    pub(super) fn complete_send(&mut self, qp: &QueuePair, index: u16, outcome: Result<u32, Status>) {
        let mut control = [0; CONTROL];
        let read = qp.buffer.read(&self.board.bus, qp.send.slot(index), &mut control);
        self.board.record.check(read);
        if outcome.is_err() || control[11] & SIGNALLED != 0 {
            let mut entry = qp.completion(if outcome.is_ok() { SENT } else { SEND_FAILED }, index, outcome.err());
            put32(&mut entry, 0x2c, outcome.unwrap_or(0));
            entry[0x38] = control[3];
            self.complete(qp.number, qp.send.cq, entry, outcome.is_err());
        }
    }

    /// Executes every request that has been rung and needs no answer, or flushes them after an error.
    pub(super) fn run_send_queue(&mut self, qp: &mut QueuePair) -> Verdict {
        while let Some((index, request)) = self.next_descriptor(qp)? {
            let mut outcome = Err(Status::Flushed);
            if qp.state == State::ReadyToSend {
                let mut packet = std::mem::take(&mut self.board.packet);
                let verdict =
                    qp.check_control(&request, index).and_then(|()| self.execute_request(qp, &request, &mut packet));
                self.board.packet = packet;
                outcome = verdict.map(|()| 0).map_err(|refusal| {
                    let datagrams = matches!(qp.service, Service::Special(_) | Service::Datagram);
                    qp.state = if datagrams { State::SendError } else { State::Error };
                    self.blame(qp, refusal)
                });
            }
            self.complete_send(qp, index, outcome);
        }
        Ok(())
    }

    fn execute_request(&mut self, qp: &mut QueuePair, request: &[u8], packet: &mut Vec<u8>) -> Verdict {
        match (qp.service, request[3]) {
            (_, OPCODE_NOP) => Ok(()),
            (Service::Registration, OPCODE_CHANGE_KEY) => self.change_key(qp.domain, request, packet),
            (Service::EthernetSend { has_tis: true }, _) => self.send_ethernet(qp, request, packet),
            (Service::EthernetSend { .. }, _) => Err(refusal!(Rule::BadDescriptor, "an SQ without a TIS cannot send")),
            _ if self.flash.is_ethernet() => Err(refusal!(Rule::Unmodelled, "RoCE")),
            (Service::Special(_), OPCODE_SEND) | (Service::Datagram, OPCODE_SEND | OPCODE_SEND_IMMEDIATE) => {
                self.send_datagram(qp, request, packet)
            }
            (service, opcode) => Err(refusal!(Rule::Unmodelled, "opcode {opcode:#x} on a {service:?} queue pair")),
        }
    }

    /// The card builds the headers from an address vector, for QP0 and QP1 too.
    fn send_datagram(&mut self, qp: &mut QueuePair, request: &[u8], packet: &mut Vec<u8>) -> Verdict {
        let address = &request[CONTROL..];
        let size = if address.get(8).is_some_and(|first| first & 0x80 == 0) { SHORT_ADDRESS } else { ADDRESS };
        require!(address.len() >= size, Rule::BadDescriptor, "a datagram without an address");
        self.gather(qp.domain, request, CONTROL + size, MAX_DATAGRAM, packet)?;
        let route = address[..size].get(28..).filter(|route| be32(route, 0) >> 30 != 0);
        let grh = route.map(|route| {
            let source = self.board.gid(PORT, (be32(route, 0) >> 20) as u8);
            let class_and_flow = u32::from(address[26]) << 20 | be32(route, 0) & 0xf_ffff;
            headers::global_route(class_and_flow, address[27], source, &route[4..], packet.len())
        });
        let immediate = (request[3] == OPCODE_SEND_IMMEDIATE).then(|| be32(request, 12));
        let (slid, dlid, dest_qp) = (self.hca.port.source_lid(address[13]), be16(address, 14), be24(address, 8));
        let mut header = Header {
            vl: 0,
            sl: address[12] & 0xf,
            dlid,
            slid,
            opcode: if immediate.is_some() { SEND_ONLY_IMMEDIATE } else { SEND_ONLY },
            pkey: self.board.card.pkey(PORT, qp.get(PKEY_INDEX) as u16),
            dest_qp,
            psn: qp.get(SEND_PSN),
            // A Q_Key with its top bit set stands for the queue pair's own.
            qkey: Some(be32(address, 0)).filter(|qkey| qkey >> 31 == 0).unwrap_or(qp.get(QKEY)),
            src_qp: Some(qp.get(SOURCE_QP)).filter(|source| *source != 0).unwrap_or(qp.number),
            grh,
            extended: Extended { immediate, solicited: be32(request, 8) & SOLICITED != 0, ..Extended::default() },
        };
        SEND_PSN.put(&mut qp.context, (header.psn + 1) & INDEX_MASK);
        if let Service::Special(kind) = qp.service {
            require!(packet.len() == MAD_SIZE, Rule::BadDescriptor, "a MAD of {} bytes", packet.len());
            header.src_qp = kind;
            if kind == 0 {
                require!(self.traits.management == Management::Driver, Rule::BadState, "this function may not use QP0");
                require!(
                    dest_qp == 0 && grh.is_none(),
                    Rule::BadDescriptor,
                    "an SMP with a GRH, or for QP {dest_qp:#x}"
                );
                header = Header { sl: header.sl, psn: header.psn, ..Header::subnet_management(slid, dlid) };
            }
            if self.board.record.keep {
                self.board.record.packets.push(headers::build(&header, packet));
            }
        }
        self.board.card.send(PORT, &header, packet);
        Ok(())
    }
}
