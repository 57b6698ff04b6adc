//! Completion queues, after Linux's mlx4/cq.c, `mlx4_cq_context` and include/linux/mlx4/cq.h.

use super::commands::Request;
use super::device::Device;
use super::events::{COMPLETION, CQ_ERROR, Entry, INDEX_MASK, QP_CATASTROPHIC, Ring};
use super::icm::Table;
use super::queue_pairs::{QueuePair, Service, State};
use crate::bytes::{KnownBits, be24, be32, be64, only_known_bits, put16, put32};
use crate::record::{Outcome, Refusal, Rule, Verdict, refusal, require};
use crate::transport::Status;

pub(super) const IS_SEND: u8 = 0x40;
const OPCODE_ERROR: u8 = 0x1e;

const IGNORE_OVERRUN: u32 = 1 << 17;

/// Collapsed queues, which Linux defines and does not use, are left out.
const CONTEXT_BITS: &KnownBits = &[
    (0x00, 1, 0x000a_0000),
    (0x08, 1, 0x0000_0fe0),
    (0x0c, 1, 0x1fff_ffff),
    (0x10, 1, !0),
    (0x14, 1, 0x0000_00ff),
    (0x18, 1, 0x1f00_00ff),
    (0x1c, 1, !0x7),
    (0x38, 2, !0),
];

/// The syndromes of a CQ error.
const OVERRUN: u8 = 1;
pub(super) const ACCESS_VIOLATION: u8 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Arming {
    Disarmed,
    Solicited,
    Any,
}

pub(super) struct CompletionQueue {
    context: Vec<u8>,
    ring: Ring,
    pub eq: u32,
    page: usize,
    /// The bus address of the consumer index.
    record: u64,
    arming: Arming,
    /// The sequence number of the last doorbell that was taken.
    sequence: Option<u32>,
    /// The producer index after the last solicited or failed completion.
    solicited: u32,
    has_failed: bool,
}

/// The entry for a work request that failed.
pub(super) fn error_entry(qp: u32, index: u16, side: u8, status: Status) -> Entry {
    let mut entry = [0; 32];
    put32(&mut entry, 0x00, qp);
    put16(&mut entry, 0x18, index);
    [entry[0x1b], entry[0x1f]] = [status.syndrome(), side | OPCODE_ERROR];
    entry
}

impl Device {
    pub(super) fn blame(&mut self, qp: &QueuePair, refusal: Refusal) -> Status {
        self.board.record.blame(qp.number, matches!(qp.service, Service::Special(_)), refusal)
    }

    pub(super) fn sw2hw_cq(&mut self, request: &mut Request) -> Outcome {
        let (context, number) = (request.input, request.in_modifier);
        only_known_bits(context, CONTEXT_BITS)?;
        self.require_context(Table::Cq, number)?;
        require!(!self.hca.cqs.contains_key(&number), Rule::BadState, "CQ {number} is in use");
        let (eq, record) = (context[0x17].into(), be64(context, 0x38));
        self.require_number(Table::Eq, u64::from(eq))?;
        require!(self.hca.eqs.contains_key(&eq), Rule::OutOfOrder, "no EQ {eq}");
        let page = self.require_doorbell_page(be24(context, 0x0c))?;
        require!(record.is_multiple_of(8), Rule::Misaligned, "a doorbell record at {record:#x}");
        self.board.bus.read_be32(record)?;
        let ring = Ring::new(context, self.hca.layout.completions)?;
        if request.op_modifier == 1 {
            require!(self.profile.recent, Rule::UnknownBit, "this firmware initialises completion queues itself");
            self.require_initialised(&ring)?;
        } else {
            self.initialise_ring(&ring)?;
        }
        let (context, arming) = (context.to_vec(), Arming::Disarmed);
        let cq = CompletionQueue {
            context,
            ring,
            eq,
            page,
            record,
            arming,
            sequence: None,
            solicited: 0,
            has_failed: false,
        };
        self.hca.cqs.insert(number, cq);
        Ok(())
    }

    pub(super) fn hw2sw_cq(&mut self, request: &mut Request) -> Outcome {
        let number = request.in_modifier;
        let user = self.hca.qps.iter().find(|(_, qp)| [qp.send.cq, qp.receive.cq].contains(&number)).map(|(qp, _)| qp);
        require!(user.is_none(), Rule::OutOfOrder, "QP {user:?} still completes to CQ {number}");
        let cq = self.hca.cqs.remove(&number).ok_or_else(|| refusal!(Rule::BadState, "no CQ {number}"))?;
        request.output.copy_from_slice(&cq.context[..request.output.len()]);
        Ok(())
    }

    /// Takes interrupt moderation, without delaying anything.
    pub(super) fn modify_cq(&mut self, request: &mut Request) -> Outcome {
        require!(self.hca.cqs.contains_key(&request.in_modifier), Rule::BadState, "no CQ {}", request.in_modifier);
        require!(request.op_modifier == 1, Rule::Unmodelled, "resizing a completion queue");
        Ok(())
    }

    /// The doorbell of `mlx4_cq_arm`: sequence number, command and queue, then the consumer index.
    pub(super) fn arm_completion_queue(&mut self, page: usize, command: u32, consumer: u32) -> Verdict {
        let number = command & INDEX_MASK;
        let cq = self.hca.cqs.get_mut(&number).ok_or_else(|| refusal!(Rule::BadState, "doorbell of no CQ {number}"))?;
        require!(cq.page == page, Rule::Protection, "CQ {number} was armed on page {page}, not its own {}", cq.page);
        let arming = match command >> 24 & 0xcf {
            1 => Arming::Solicited,
            2 => Arming::Any,
            _ => return Err(refusal!(Rule::UnknownBit, "doorbell {command:#010x} of CQ {number}")),
        };
        // The driver counts events in the sequence number, so a repeated one means that it has yet to see the last.
        if cq.sequence.replace(command >> 28) == Some(command >> 28) && cq.arming == Arming::Disarmed {
            return Ok(());
        }
        if cq.arming != Arming::Any {
            cq.arming = arming;
        }
        let newest = if cq.arming == Arming::Any { cq.ring.producer } else { cq.solicited };
        if (1..=cq.ring.len).contains(&(newest.wrapping_sub(consumer) & INDEX_MASK)) {
            self.notify(number);
        }
        Ok(())
    }

    fn notify(&mut self, number: u32) {
        if let Some(cq) = self.hca.cqs.get_mut(&number) {
            cq.arming = Arming::Disarmed;
            let (eq, mut entry) = (cq.eq, [0; 32]);
            entry[1] = COMPLETION;
            put32(&mut entry, 4, number);
            self.post_event(eq, entry);
        }
    }

    pub(super) fn complete(&mut self, number: u32, entry: Entry, solicited: bool) {
        let verdict = self.try_complete(number, entry, solicited || entry[0x1f] & 0x1f == OPCODE_ERROR);
        self.board.record.check(verdict.map_err(|refusal| refusal.during(format_args!("CQ {number}"))));
        if self.hca.cqs.get(&number).is_some_and(|cq| cq.has_failed) {
            self.board.lost_completions.push(be24(&entry, 0));
        }
    }

    /// The event is the `cq_err` of `mlx4_eqe`.
    pub(super) fn report_cq_error(&mut self, number: u32, syndrome: u8) {
        let Some(cq) = self.hca.cqs.get_mut(&number) else { return };
        cq.has_failed = true;
        self.raise(CQ_ERROR, 0, |event| {
            put32(event, 0x04, number);
            event[0x0f] = syndrome;
        });
    }

    pub(super) fn report_catastrophic_qp_error(&mut self, number: u32) -> Verdict {
        if self.hca.qps.get(&number).is_none_or(|qp| qp.state == State::Error) {
            return Ok(());
        }
        self.raise(QP_CATASTROPHIC, 0, |event| put32(event, 0x04, number));
        self.enter_error(number)
    }

    fn try_complete(&mut self, number: u32, entry: Entry, solicited: bool) -> Verdict {
        let Some(cq) = self.hca.cqs.get_mut(&number).filter(|cq| !cq.has_failed) else {
            return Ok(());
        };
        if cq.ring.unread() >= cq.ring.len && be32(&cq.context, 0) & IGNORE_OVERRUN == 0 {
            cq.ring.consumer = self.board.bus.read_be32(cq.record)?;
            cq.has_failed = cq.ring.unread() >= cq.ring.len;
        }
        if cq.has_failed {
            self.report_cq_error(number, OVERRUN);
            return Err(refusal!(Rule::Overrun, "the queue is full, or its doorbell record is stale"));
        }
        let (ring, arming) = (cq.ring, cq.arming);
        cq.ring.producer = ring.producer.wrapping_add(1);
        if solicited {
            cq.solicited = cq.ring.producer;
        }
        self.produce(&ring, entry)?;
        if arming == Arming::Any || arming == Arming::Solicited && solicited {
            self.notify(number);
        }
        Ok(())
    }
}
