//! Event queues and interrupts, after Linux's mlx5/core/eq.c, `eqc` and `mlx5_eqe`.

use std::sync::atomic::{Ordering, fence};

use super::buffer::Buffer;
use super::capabilities::LOG_MAX_ENTRIES;
use super::commands::Request;
use super::device::{Device, PAGE, SHAPE};
use super::field::Field;
use super::known_bits;
use super::objects::Kind;
use crate::bus::Bus;
use crate::bytes::{be64, only_known_bits};
use crate::record::{Outcome, Rule, Verdict, refusal, require};

// `mlx5_event`.
pub(super) const COMPLETION: u8 = 0x00;
pub(super) const CQ_ERROR: u8 = 0x04;
pub(super) const QP_CATASTROPHIC: u8 = 0x05;
pub(super) const PORT_CHANGE: u8 = 0x09;
pub(super) const COMMAND: u8 = 0x0a;
pub(super) const PAGE_REQUEST: u8 = 0x0b;
pub(super) const INVALID_REQUEST: u8 = 0x10;
pub(super) const ACCESS_ERROR: u8 = 0x11;

/// Producer and consumer indices have 24 bits.
pub(super) const INDEX_MASK: u32 = 0xff_ffff;
/// Where `create_eq_in` and `create_cq_in` have their context. The fields below are the same in both.
pub(super) const CONTEXT: usize = 0x10;
pub(super) const DOORBELL_PAGE: Field = Field(0x68, 24);
const IGNORE_OVERRUN: Field = Field(0x0e, 1);
const PAGE_OFFSET: Field = Field(0x54, 6);
const LOG_SIZE: Field = Field(0x63, 5);
const LOG_PAGE: Field = Field(0xc3, 5);

const VECTOR: Field = Field(0xb4, 12);
const EVENT_MASK: usize = 0x58;
/// Where an event's own fields start.
const DATA: usize = 0x20;

/// An event or a completion.
pub(super) type Entry = [u8; 64];

/// A queue that the card fills. The lowest bit of an entry's last byte flips with each lap.
pub(super) struct Ring {
    buffer: Buffer,
    stride: usize,
    pub len: u32,
    pub producer: u32,
    pub consumer: u32,
    ignores_overrun: bool,
}

impl Ring {
    /// The card does not prepare the entries, so `is_empty` must hold for the last byte of each.
    pub fn new(bus: &Bus, request: &Request, stride: usize, is_empty: fn(u8) -> bool) -> Verdict<Self> {
        let context = &request.input[CONTEXT..];
        let log_len = LOG_SIZE.of(context);
        require!(log_len <= LOG_MAX_ENTRIES, Rule::BadParameter, "a queue of 2^{log_len} entries");
        let size = stride << log_len;
        let buffer = Buffer::of_queue(bus, request, LOG_PAGE.of(context), PAGE_OFFSET.of(context), size as u64)?;
        let page = &mut [0; PAGE][..size.min(PAGE)];
        for at in (0..size).step_by(PAGE) {
            buffer.read(bus, at as u64, page)?;
            if let Some(index) = page.chunks_exact(stride).position(|entry| !is_empty(entry[stride - 1])) {
                return Err(refusal!(Rule::UnstampedQueue, "entry {} already reads as valid", at / stride + index));
            }
        }
        let ignores_overrun = IGNORE_OVERRUN.is_set(context);
        Ok(Self { buffer, stride, len: 1 << log_len, producer: 0, consumer: 0, ignores_overrun })
    }

    /// The entries that the driver has not taken.
    pub fn unread(&self) -> u32 {
        self.producer.wrapping_sub(self.consumer) & INDEX_MASK
    }

    pub fn is_full(&self) -> bool {
        self.unread() >= self.len && !self.ignores_overrun
    }

    /// Stores the next entry, with its ownership last. In a larger stride it takes the second half.
    pub fn produce(&mut self, bus: &Bus, mut entry: Entry) -> Verdict {
        entry[63] |= u8::from(self.producer & self.len != 0);
        let at = (self.producer % self.len + 1) as usize * self.stride - entry.len();
        self.producer = self.producer.wrapping_add(1);
        self.buffer.walk(at as u64, entry.len(), |address, _| {
            bus.write(address, &entry[..60])?;
            fence(Ordering::Release);
            bus.write(address + 60, &entry[60..])
        })
    }
}

pub(super) struct EventQueue {
    ring: Ring,
    page: u32,
    vector: usize,
    /// A bit for each type of event that it takes.
    events: u64,
    armed: bool,
}

impl Device {
    pub(super) fn create_eq(&mut self, request: &mut Request) -> Outcome {
        only_known_bits(&request.input[..super::buffer::PAGE_LIST], known_bits::EQ)?;
        let (context, events) = (&request.input[CONTEXT..], be64(request.input, EVENT_MASK));
        let (page, vector) = (DOORBELL_PAGE.of(context), VECTOR.of(context) as usize);
        require!(vector < SHAPE.vectors, Rule::BadParameter, "there is no interrupt vector {vector}");
        let taken = self.hca.eqs.values().fold(0, |all, eq| all | eq.events) & events;
        require!(taken == 0, Rule::BadState, "events {taken:#x} go to another EQ");
        let ring = Ring::new(&self.board.bus, request, size_of::<Entry>(), |last| last & 1 == 1)?;
        let number = self.create(request, Kind::Eq, &[(Kind::Uar, page)])?;
        self.hca.eqs.insert(number, EventQueue { ring, page, vector, events, armed: false });
        Ok(())
    }

    /// The doorbell carries the queue's number and its consumer index.
    pub(super) fn ring_event_queue(&mut self, page: u32, value: u32, arm: bool) -> Verdict {
        let number = value >> 24;
        let eq =
            self.hca.eqs.get_mut(&number).ok_or_else(|| refusal!(Rule::BadState, "doorbell of no EQ {number:#x}"))?;
        require!(eq.page == page, Rule::Protection, "EQ {number:#x} was rung on page {page}, not its own {}", eq.page);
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
        let Some(eq) = self.hca.eqs.get_mut(&number).filter(|_| self.board.is_live()) else { return };
        if eq.ring.is_full() {
            return self
                .board
                .record
                .refuse(refusal!(Rule::Overrun, "EQ {number:#x} is full, or its doorbell is stale"));
        }
        let mut entry = [0; _];
        [entry[1], entry[3]] = [kind, subtype];
        fill(&mut entry[DATA..]);
        let verdict = eq.ring.produce(&self.board.bus, entry);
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
