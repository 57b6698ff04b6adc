//! Event queues and interrupts, after Linux's mlx4/eq.c, `mlx4_eq_context` and `mlx4_eqe`.

use std::sync::atomic::{Ordering, fence};

use super::commands::Request;
use super::device::{Device, PAGE, VECTORS};
use super::icm::{EntryFormat, Table};
use super::queries::LOG_MAX_COMPLETIONS;
use super::regions::Buffer;
use crate::bytes::{KnownBits, be16, be32, only_known_bits, put16, put32, put64};
use crate::record::{Outcome, Rule, Verdict, refusal, require};

pub(super) const COMPLETION: u8 = 0x00;
pub(super) const CQ_ERROR: u8 = 0x04;
pub(super) const QP_CATASTROPHIC: u8 = 0x05;
pub(super) const PORT_CHANGE: u8 = 0x09;
const COMMAND: u8 = 0x0a;
pub(super) const PORT_MANAGEMENT: u8 = 0x1d;

const ARMED: u32 = 0x9;
const FIRED: u32 = 0xa;
const ALWAYS_ARMED: u32 = 0xb;

const OWNER: u8 = 0x80;
/// Producer and consumer indices have 24 bits.
pub(super) const INDEX_MASK: u32 = 0xff_ffff;

const CONTEXT_BITS: &KnownBits = &[
    (0x00, 1, 0x0002_0f00),
    (0x08, 1, 0x0000_0fe0),
    (0x0c, 1, 0x1f00_0000),
    (0x10, 1, !0),
    (0x14, 1, 0x0000_00ff),
    (0x18, 1, 0x1f00_00ff),
    (0x1c, 1, !0x7),
];

/// An event or a completion.
pub(super) type Entry = [u8; 32];

/// A queue that the card fills. The top bit of an entry's last byte flips with each lap.
#[derive(Clone, Copy)]
pub(super) struct Ring {
    buffer: Buffer,
    format: EntryFormat,
    pub len: u32,
    pub producer: u32,
    pub consumer: u32,
}

impl Ring {
    /// Event and completion contexts keep these fields in the same places.
    pub fn new(context: &[u8], format: EntryFormat) -> Verdict<Self> {
        let log_len = context[0x0c];
        require!(log_len <= LOG_MAX_COMPLETIONS, Rule::BadParameter, "a queue of 2^{log_len} entries");
        let buffer = Buffer::from_context(context, 0x18, be16(context, 0x0a).into());
        Ok(Self { buffer, format, len: 1 << log_len, producer: 0, consumer: 0 })
    }

    /// The entries that the driver has not taken.
    pub fn unread(&self) -> u32 {
        self.producer.wrapping_sub(self.consumer) & INDEX_MASK
    }
}

pub(super) struct EventQueue {
    context: Vec<u8>,
    ring: Ring,
    vector: usize,
    state: u32,
}

impl Device {
    /// Marks every entry as the card's.
    pub(super) fn initialise_ring(&self, ring: &Ring) -> Verdict {
        let size = u64::from(ring.len) * ring.format.stride;
        self.require_buffer(ring.buffer, size)?;
        let mut page = [0; PAGE];
        page.iter_mut().skip(31).step_by(32).for_each(|last| *last = OWNER);
        (0..size)
            .step_by(PAGE)
            .try_for_each(|at| self.write_buffer(ring.buffer, at, &page[..PAGE.min((size - at) as usize)]))
    }

    /// For a driver that says it has marked the entries itself.
    pub(super) fn require_initialised(&self, ring: &Ring) -> Verdict {
        for index in 0..u64::from(ring.len) {
            let mut last = [0];
            self.read_buffer(ring.buffer, index * ring.format.stride + ring.format.offset + 31, &mut last)?;
            require!(last[0] & OWNER != 0, Rule::UnstampedQueue, "entry {index} already reads as valid");
        }
        Ok(())
    }

    /// Stores the ring's next entry, with its ownership last. The caller advances the producer index.
    pub(super) fn produce(&self, ring: &Ring, mut entry: Entry) -> Verdict {
        if ring.producer & ring.len != 0 {
            entry[31] |= OWNER;
        }
        let at = u64::from(ring.producer % ring.len) * ring.format.stride + ring.format.offset;
        self.walk_buffer(ring.buffer, at, entry.len(), |address, _| {
            self.board.bus.write(address, &entry[..28])?;
            fence(Ordering::Release);
            self.board.bus.write(address + 28, &entry[28..])
        })
    }

    pub(super) fn sw2hw_eq(&mut self, request: &mut Request) -> Outcome {
        let (context, number) = (request.input, request.in_modifier);
        only_known_bits(context, CONTEXT_BITS)?;
        self.require_context(Table::Eq, number)?;
        require!(!self.hca.eqs.contains_key(&number), Rule::BadState, "EQ {number} is in use");
        let (state, vector) = (be32(context, 0) >> 8 & 0xf, usize::from(context[0x17]));
        require!((ARMED..=ALWAYS_ARMED).contains(&state), Rule::BadParameter, "EQ state {state:#x}");
        require!(vector < VECTORS, Rule::BadParameter, "there is no interrupt vector {vector}");
        let ring = Ring::new(context, self.hca.layout.events)?;
        self.initialise_ring(&ring)?;
        self.hca.eqs.insert(number, EventQueue { context: context.to_vec(), ring, vector, state });
        Ok(())
    }

    pub(super) fn hw2sw_eq(&mut self, request: &mut Request) -> Outcome {
        let number = request.in_modifier;
        let user = self.hca.cqs.iter().find(|(_, cq)| cq.eq == number).map(|(cq, _)| cq);
        require!(user.is_none(), Rule::OutOfOrder, "CQ {user:?} still reports to EQ {number}");
        let eq = self.hca.eqs.remove(&number).ok_or_else(|| refusal!(Rule::BadState, "no EQ {number}"))?;
        self.hca.event_routes.retain(|_, route| *route != number);
        request.output.copy_from_slice(&eq.context[..request.output.len()]);
        Ok(())
    }

    pub(super) fn map_eq(&mut self, request: &mut Request) -> Outcome {
        let (number, unmap) = (request.in_modifier & 0x3ff, request.in_modifier >> 31 == 1);
        require!(self.hca.eqs.contains_key(&number), Rule::BadState, "no EQ {number}");
        for kind in (0..64).filter(|kind| request.in_param >> kind & 1 == 1) {
            if unmap {
                self.hca.event_routes.remove(&kind);
            } else {
                self.hca.event_routes.insert(kind, number);
            }
        }
        Ok(())
    }

    /// The doorbell carries the consumer index, and in its top bit a request for the next interrupt.
    pub(super) fn ring_event_queue(&mut self, number: u32, value: u32) -> Verdict {
        let eq = self.hca.eqs.get_mut(&number).ok_or_else(|| refusal!(Rule::BadState, "doorbell of no EQ {number}"))?;
        require!(value & 0x7f00_0000 == 0, Rule::UnknownBit, "doorbell {value:#010x} of EQ {number}");
        eq.ring.consumer = value & INDEX_MASK;
        if value >> 31 == 1 && eq.state == FIRED {
            eq.state = ARMED;
        }
        self.interrupt_if_due(number);
        Ok(())
    }

    fn interrupt_if_due(&mut self, number: u32) {
        let Some(eq) = self.hca.eqs.get_mut(&number).filter(|eq| eq.state != FIRED && eq.ring.unread() > 0) else {
            return;
        };
        if eq.state == ARMED {
            eq.state = FIRED;
        }
        self.board.interrupt(eq.vector);
    }

    pub(super) fn post_event(&mut self, number: u32, entry: Entry) {
        let Some(ring) = self.hca.eqs.get(&number).filter(|_| self.board.is_live()).map(|eq| eq.ring) else {
            return;
        };
        if ring.unread() >= ring.len {
            return self.board.record.refuse(refusal!(Rule::Overrun, "EQ {number} is full, or its doorbell is stale"));
        }
        let verdict = self.produce(&ring, entry).map_err(|refusal| refusal.during(format_args!("EQ {number}")));
        self.board.record.check(verdict);
        self.hca.eqs.entry(number).and_modify(|eq| eq.ring.producer = ring.producer.wrapping_add(1));
        self.interrupt_if_due(number);
    }

    /// Sends an event wherever MAP_EQ said, if anywhere. `fill` writes the data, from byte 4 of the entry.
    pub(super) fn raise(&mut self, kind: u8, subtype: u8, fill: impl FnOnce(&mut Entry)) {
        if let Some(&number) = self.hca.event_routes.get(&kind) {
            let mut entry = [0; 32];
            [entry[1], entry[3]] = [kind, subtype];
            fill(&mut entry);
            self.post_event(number, entry);
        }
    }

    pub(super) fn command_event(&mut self, token: u16, status: u8, out_param: u64) {
        if !self.hca.event_routes.contains_key(&COMMAND) {
            self.board.record.refuse(refusal!(Rule::OutOfOrder, "a command asked for an event that no EQ takes"));
        }
        self.raise(COMMAND, 0, |entry| {
            put16(entry, 0x06, token);
            put32(entry, 0x0c, status.into());
            put64(entry, 0x10, out_param);
        });
    }
}
