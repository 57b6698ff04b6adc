//! The commands and the doorbell of completion queues, after Linux's `cqc` and include/linux/mlx5/cq.h.

use super::commands::{NUMBER, Request};
use super::events::{CONTEXT, ENTRY, UAR, ring_of};
use super::objects::Kind;
use super::page_list::{PAGE_LIST, PageList};
use super::{Device, known_bits};
use crate::bytes::{be32, be64, only_known_bits};
use crate::field::Field;
use crate::hca::Hca;
use crate::hca::cq::{self, Cq};
use crate::hca::ring::Ring;
use crate::record::{Outcome, Rule, Verdict, refusal, require};

const CQE_SIZE: Field = Field(0x08, 3);
const COLLAPSED: Field = Field(0x0b, 1);
const COMPRESSED: Field = Field(0x11, 1);
const EQ: Field = Field(0xa0, 32);
const DOORBELL_RECORD: usize = 0x38;

/// In MODIFY_CQ. A resize names the size, the page offset and the page size.
const FIELD_SELECT: usize = 0x0c;
const RESIZE_FIELDS: u32 = 7;

// The opcodes of the CQE that ends the old ring of a resized CQ, and of one that is not written yet.
const RESIZED: u8 = 0x5;
const INVALID: u8 = 0xf;

impl Device {
    fn cq_ring(&self, request: &Request) -> Verdict<Ring<PageList>> {
        only_known_bits(&request.input[..PAGE_LIST], known_bits::CQ)?;
        let size = CQE_SIZE.of(&request.input[CONTEXT..]);
        require!(size <= 1, Rule::BadParameter, "entries of size code {size}");
        ring_of(&self.board.bus, request, 64 << size)
    }

    /// The card does not prepare the entries.
    fn require_empty(&self, ring: &Ring<PageList>) -> Verdict {
        ring.require_empty(self, |last| last >> 4 == INVALID)
    }

    pub(super) fn create_cq(&mut self, request: &mut Request) -> Outcome {
        let (ring, context) = (self.cq_ring(request)?, &request.input[CONTEXT..]);
        let plain = !COLLAPSED.is_set(context) && !COMPRESSED.is_set(context);
        require!(plain, Rule::Unmodelled, "collapsed or compressed completions");
        self.require_empty(&ring)?;
        let (eq, uar) = (EQ.of(context), self.require_uar(UAR.of(context))?);
        let record = self.require_doorbell_record(be64(context, DOORBELL_RECORD))?;
        // The first request for an event is all zeros, like a new record. The prefetcher could not tell them apart.
        if self.board.bus.is_clients(record) {
            self.board.bus.write(record + 4, &[0xff; 4])?;
        }
        let number = self.create(request, Kind::Cq, &[(Kind::Eq, eq)])?;
        self.hca.queues.cqs.insert(number, Cq::new(ring, eq, uar, record));
        Ok(())
    }

    /// Modifier 0 sets interrupt moderation, which delays nothing here. Modifier 1 resizes the queue.
    pub(super) fn modify_cq(&mut self, request: &mut Request) -> Outcome {
        let number = NUMBER.of(request.input);
        let stride = cq::find(self, number)?.ring.slot.stride;
        if request.op_mod == 0 {
            return Ok(());
        }
        require!(request.input_len > PAGE_LIST, Rule::TooShort, "a resize without its pages");
        let fields = be32(request.input, FIELD_SELECT);
        require!(fields == RESIZE_FIELDS, Rule::BadParameter, "a resize of the fields {fields:#x}");
        let (ring, mut marker) = (self.cq_ring(request)?, [0; ENTRY]);
        require!(ring.slot.stride == stride, Rule::BadParameter, "a resize cannot change the size of the CQEs");
        marker[ENTRY - 1] = RESIZED << 4;
        cq::resize(self, number, ring, marker, Self::require_empty)
    }

    /// The doorbell of `mlx5_cq_arm`: sequence number, command and consumer index, then the queue.
    pub(super) fn arm_cq(&mut self, uar: u32, [command, number]: [u32; 2]) -> Verdict {
        let record = cq::rung(self, uar, number)?.doorbell_record;
        let unknown = || refusal!(Rule::UnknownBit, "doorbell {command:#010x} of CQ {number:#x}");
        let arming = Self::arming(command).ok_or_else(unknown)?;
        // A guest may have armed the queue again by now.
        let recorded = self.board.in_guest || self.board.bus.read_be32(record + 4)? == command;
        require!(recorded, Rule::OutOfOrder, "CQ {number:#x} was armed before its doorbell record said so");
        cq::arm(self, number, arming, command >> 28, command)
    }
}
