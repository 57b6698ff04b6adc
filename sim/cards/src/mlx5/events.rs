//! Event queues and interrupts, after Linux's mlx5/core/eq.c, `eqc` and `mlx5_eqe`.

use super::capabilities::LOG_MAX_ENTRIES;
use super::commands::Request;
use super::objects::Kind;
use super::page_list::{PAGE_LIST, PageList};
use super::{Device, SHAPE, known_bits};
use crate::bus::Bus;
use crate::bytes::{be64, only_known_bits};
use crate::field::Field;
use crate::hca::INDEX_MASK;
use crate::hca::ring::{Ring, Slot};
use crate::record::{Outcome, Rule, Verdict, refusal, require};

// `mlx5_event`.
pub(super) const COMPLETION: u8 = 0x00;
pub(super) const CQ_ERROR: u8 = 0x04;
pub(super) const PORT_CHANGE: u8 = 0x09;
pub(super) const COMMAND: u8 = 0x0a;
pub(super) const PAGE_REQUEST: u8 = 0x0b;

/// Where `create_eq_in` and `create_cq_in` have their context. The fields below are the same in both.
pub(super) const CONTEXT: usize = 0x10;
pub(super) const UAR: Field = Field(0x68, 24);
const IGNORE_OVERRUN: Field = Field(0x0e, 1);
const PAGE_OFFSET: Field = Field(0x54, 6);
const LOG_SIZE: Field = Field(0x63, 5);
const LOG_PAGE: Field = Field(0xc3, 5);

const VECTOR: Field = Field(0xb4, 12);
const EVENT_MASK: usize = 0x58;
/// Where an event's own fields start.
const DATA: usize = 0x20;

/// The size of an EQE, and of the part of a CQE that counts.
pub(super) const ENTRY: usize = 64;

/// The ring that a command describes. In a larger stride, an entry is the second half.
pub(super) fn ring_of(bus: &Bus, request: &Request, stride: u64) -> Verdict<Ring<PageList>> {
    let context = &request.input[CONTEXT..];
    let log_len = LOG_SIZE.of(context);
    require!(log_len <= LOG_MAX_ENTRIES, Rule::BadParameter, "a queue of 2^{log_len} entries");
    let pages = PageList::of_queue(bus, request, LOG_PAGE.of(context), PAGE_OFFSET.of(context), stride << log_len)?;
    let slot = Slot { stride, offset: stride - ENTRY as u64, entry_size: ENTRY as u64 };
    Ok(Ring { ignores_overrun: IGNORE_OVERRUN.is_set(context), ..Ring::new(pages, slot, log_len) })
}

pub(super) struct Eq {
    ring: Ring<PageList>,
    uar: u32,
    vector: usize,
    /// A bit for each type of event that it takes.
    events: u64,
    armed: bool,
}

impl Device {
    pub(super) fn create_eq(&mut self, request: &mut Request) -> Outcome {
        only_known_bits(&request.input[..PAGE_LIST], known_bits::EQ)?;
        let (context, events) = (&request.input[CONTEXT..], be64(request.input, EVENT_MASK));
        let (uar, vector) = (UAR.of(context), VECTOR.of(context) as usize);
        require!(vector < SHAPE.vectors, Rule::BadParameter, "there is no interrupt vector {vector}");
        let taken = self.hca.eqs.values().fold(0, |all, eq| all | eq.events) & events;
        require!(taken == 0, Rule::BadState, "events {taken:#x} go to another EQ");
        let ring = ring_of(&self.board.bus, request, ENTRY as u64)?;
        ring.require_empty(self, |_| false)?;
        let number = self.create(request, Kind::Eq, &[(Kind::Uar, uar)])?;
        self.hca.eqs.insert(number, Eq { ring, uar, vector, events, armed: false });
        Ok(())
    }

    /// The doorbell carries the queue's number and its consumer index.
    pub(super) fn ring_event_queue(&mut self, uar: u32, value: u32, arm: bool) -> Verdict {
        let number = value >> 24;
        let eq =
            self.hca.eqs.get_mut(&number).ok_or_else(|| refusal!(Rule::BadState, "doorbell of no EQ {number:#x}"))?;
        require!(eq.uar == uar, Rule::Protection, "EQ {number:#x} was rung on UAR page {uar}, not its own {}", eq.uar);
        eq.ring.consumer = value & INDEX_MASK;
        eq.armed |= arm;
        self.interrupt_if_due(number);
        Ok(())
    }

    /// These cards have no use for the interrupt pin.
    fn interrupt_if_due(&mut self, number: u32) {
        if let Some(eq) = self.hca.eqs.get_mut(&number).filter(|eq| eq.armed && eq.ring.unread() > 0) {
            eq.armed = false;
            if self.board.config.msix_enabled() {
                self.board.bus.signal_vector(eq.vector);
            }
        }
    }

    /// `fill` writes the event's own fields.
    pub(super) fn post_event(&mut self, number: u32, kind: u8, subtype: u8, fill: impl FnOnce(&mut [u8])) {
        let Some(eq) = self.hca.eqs.get(&number).filter(|_| self.board.is_live()) else { return };
        if eq.ring.is_full() {
            return self
                .board
                .record
                .refuse(refusal!(Rule::Overrun, "EQ {number:#x} is full, or its doorbell is stale"));
        }
        let mut entry = [0; ENTRY];
        [entry[1], entry[3]] = [kind, subtype];
        fill(&mut entry[DATA..]);
        let verdict = eq.ring.store(self, &mut entry);
        self.hca.eqs.entry(number).and_modify(|eq| eq.ring.producer = eq.ring.producer.wrapping_add(1));
        self.board.record.check(verdict.map_err(|refusal| refusal.during(format_args!("EQ {number:#x}"))));
        self.interrupt_if_due(number);
    }

    /// The queue that takes a type of event.
    pub(super) fn route(&self, kind: u8) -> Option<u32> {
        self.hca.eqs.iter().find(|(_, eq)| eq.events >> kind & 1 == 1).map(|(number, _)| *number)
    }

    pub(super) fn raise(&mut self, kind: u8, subtype: u8, fill: impl FnOnce(&mut [u8])) {
        if let Some(number) = self.route(kind) {
            self.post_event(number, kind, subtype, fill);
        }
    }
}
