//! Completion queues, after Linux's `cqc`, `mlx5_cqe64` and include/linux/mlx5/cq.h.

use super::buffer::PAGE_LIST;
use super::commands::{NUMBER, Request};
use super::device::Device;
use super::events::{COMPLETION, CONTEXT, CQ_ERROR, DOORBELL_PAGE, Entry, INDEX_MASK, QP_CATASTROPHIC, Ring};
use super::field::Field;
use super::known_bits;
use super::objects::Kind;
use super::queue_pairs::{Service, State};
use crate::bytes::{be64, only_known_bits, put32};
use crate::record::{Outcome, Rule, Verdict, refusal, require};

const ENTRY_SIZE: Field = Field(0x08, 3);
const COLLAPSED: Field = Field(0x0b, 1);
const COMPRESSED: Field = Field(0x11, 1);
const EVENT_QUEUE: Field = Field(0xa0, 32);
const RECORD: usize = 0x38;

const INVALID: u8 = 0xf;
const ONLY_SOLICITED: u32 = 1 << 24;

/// The syndromes of a CQ error.
const OVERRUN: u8 = 1;
pub(super) const ACCESS_VIOLATION: u8 = 2;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Arming {
    Disarmed,
    Solicited,
    Any,
}

pub(super) struct CompletionQueue {
    ring: Ring,
    eq: u32,
    page: u32,
    /// The bus address of the consumer index, and after it of the last request for an event.
    record: u64,
    arming: Arming,
    /// The sequence number of the doorbell that the last event answered.
    answered: Option<u32>,
    sequence: u32,
    /// The producer index after the last solicited or failed completion.
    solicited: u32,
    has_failed: bool,
}

impl Device {
    pub(super) fn create_cq(&mut self, request: &mut Request) -> Outcome {
        only_known_bits(&request.input[..PAGE_LIST], known_bits::CQ)?;
        let context = &request.input[CONTEXT..];
        let (size, eq, page) = (ENTRY_SIZE.of(context), EVENT_QUEUE.of(context), DOORBELL_PAGE.of(context));
        require!(size <= 1, Rule::BadParameter, "entries of size code {size}");
        let plain = !COLLAPSED.is_set(context) && !COMPRESSED.is_set(context);
        require!(plain, Rule::Unmodelled, "collapsed or compressed completions");
        let record = self.require_record(be64(context, RECORD))?;
        let ring = Ring::new(&self.board.bus, request, 64 << size, |last| last >> 4 == INVALID || last & 1 == 1)?;
        let number = self.create(request, Kind::Cq, &[(Kind::Uar, page), (Kind::Eq, eq)])?;
        let arming = Arming::Disarmed;
        let cq = CompletionQueue {
            ring,
            eq,
            page,
            record,
            arming,
            answered: None,
            sequence: 0,
            solicited: 0,
            has_failed: false,
        };
        self.hca.cqs.insert(number, cq);
        Ok(())
    }

    /// A doorbell record is two words.
    pub(super) fn require_record(&self, address: u64) -> Verdict<u64> {
        require!(address.is_multiple_of(4), Rule::Misaligned, "a doorbell record at {address:#x}");
        self.board.bus.read(address, &mut [0; 8])?;
        Ok(address)
    }

    /// Takes interrupt moderation, without delaying anything.
    pub(super) fn modify_cq(&mut self, request: &mut Request) -> Outcome {
        self.hca.objects.require((Kind::Cq, NUMBER.of(request.input)))?;
        require!(request.op_mod == 0, Rule::Unmodelled, "resizing a completion queue");
        Ok(())
    }

    /// The doorbell of `mlx5_cq_arm`: sequence number, command and consumer index, then the queue.
    pub(super) fn arm_completion_queue(&mut self, page: u32, [command, number]: [u32; 2]) -> Verdict {
        let cq =
            self.hca.cqs.get_mut(&number).ok_or_else(|| refusal!(Rule::BadState, "doorbell of no CQ {number:#x}"))?;
        require!(cq.page == page, Rule::Protection, "CQ {number:#x} was armed on page {page}, not its own {}", cq.page);
        require!(command & 0xce00_0000 == 0, Rule::UnknownBit, "doorbell {command:#010x} of CQ {number:#x}");
        // A guest may have armed the queue again by now.
        let recorded = self.board.in_guest || self.board.bus.read_be32(cq.record + 4)? == command;
        require!(recorded, Rule::OutOfOrder, "CQ {number:#x} was armed before its doorbell record said so");
        // The driver counts events in the sequence number, so a repeated one means that it has yet to see the last.
        cq.sequence = command >> 28;
        if cq.answered == Some(cq.sequence) {
            return Ok(());
        }
        cq.arming = cq.arming.max(if command & ONLY_SOLICITED == 0 { Arming::Any } else { Arming::Solicited });
        let newest = if cq.arming == Arming::Any { cq.ring.producer } else { cq.solicited };
        if (1..=cq.ring.len).contains(&(newest.wrapping_sub(command) & INDEX_MASK)) {
            self.notify(number);
        }
        Ok(())
    }

    fn notify(&mut self, number: u32) {
        if let Some(cq) = self.hca.cqs.get_mut(&number) {
            (cq.arming, cq.answered) = (Arming::Disarmed, Some(cq.sequence));
            let eq = cq.eq;
            self.post_event(eq, COMPLETION, 0, |data| put32(data, 0x18, number));
        }
    }

    /// For the queue pair `qp`. `solicited` holds for a failure too.
    pub(super) fn complete(&mut self, qp: u32, number: u32, entry: Entry, solicited: bool) {
        let verdict = self.try_complete(number, entry, solicited);
        self.board.record.check(verdict.map_err(|refusal| refusal.during(format_args!("CQ {number:#x}"))));
        if self.hca.cqs.get(&number).is_some_and(|cq| cq.has_failed) {
            self.board.lost_completions.push(qp);
        }
    }

    /// The event is a `mlx5_eqe_cq_err`.
    pub(super) fn report_cq_error(&mut self, number: u32, syndrome: u8) {
        let Some(cq) = self.hca.cqs.get_mut(&number) else { return };
        cq.has_failed = true;
        self.raise(CQ_ERROR, 0, |data| {
            put32(data, 0, number);
            data[0x0b] = syndrome;
        });
    }

    /// The event is a `mlx5_eqe_qp_srq`, whose type is a `MLX5_EVENT_QUEUE_TYPE`.
    pub(super) fn report_catastrophic_qp_error(&mut self, number: u32) -> Verdict {
        let running = self.hca.qps.get(&number).filter(|qp| !matches!(qp.state, State::Reset | State::Error));
        let queue_type = match running.map(|qp| qp.service) {
            None => return Ok(()),
            Some(Service::EthernetReceive { .. }) => 1,
            Some(Service::EthernetSend { .. }) => 2,
            Some(_) => 0,
        };
        self.raise(QP_CATASTROPHIC, 0, |data| {
            data[0x14] = queue_type;
            put32(data, 0x18, number);
        });
        self.with_qp(number, Self::enter_error)
    }

    fn try_complete(&mut self, number: u32, entry: Entry, solicited: bool) -> Verdict {
        let Some(cq) = self.hca.cqs.get_mut(&number).filter(|cq| !cq.has_failed) else { return Ok(()) };
        if cq.ring.is_full() {
            cq.ring.consumer = self.board.bus.read_be32(cq.record)?;
            cq.has_failed = cq.ring.is_full();
        }
        if cq.has_failed {
            self.report_cq_error(number, OVERRUN);
            return Err(refusal!(Rule::Overrun, "the queue is full, or its doorbell record is stale"));
        }
        cq.ring.produce(&self.board.bus, entry)?;
        if solicited {
            cq.solicited = cq.ring.producer;
        }
        if cq.arming == Arming::Any || cq.arming == Arming::Solicited && solicited {
            self.notify(number);
        }
        Ok(())
    }
}
