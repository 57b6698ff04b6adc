//! Event queues and interrupts, after Linux's mlx4/eq.c, `mlx4_eq_context` and `mlx4_eqe`.

use super::commands::Request;
use super::features::LOG_MAX_CQES;
use super::icm::Table;
use super::mtt::MttRange;
use super::{Device, VECTORS};
use crate::bytes::{KnownBits, be16, be32, only_known_bits, put16, put32, put64};
use crate::hca::INDEX_MASK;
use crate::hca::ring::{Ring, Slot};
use crate::record::{Outcome, Rule, Verdict, refusal, require};

pub(super) const COMPLETION: u8 = 0x00;
pub(super) const CQ_ERROR: u8 = 0x04;
pub(super) const PORT_CHANGE: u8 = 0x09;
const COMMAND: u8 = 0x0a;
pub(super) const PORT_MANAGEMENT: u8 = 0x1d;

const ARMED: u32 = 0x9;
const FIRED: u32 = 0xa;
const ALWAYS_ARMED: u32 = 0xb;

const CONTEXT_BITS: &KnownBits = &[
    (0x00, 1, 0x0002_0f00),
    (0x08, 1, 0x0000_0fe0),
    (0x0c, 1, 0x1f00_0000),
    (0x10, 1, !0),
    (0x14, 1, 0x0000_00ff),
    (0x18, 1, 0x1f00_00ff),
    (0x1c, 1, !0x7),
];

type Eqe = [u8; 32];

/// The contexts of EQs and CQs describe their rings in the same places.
pub(super) fn ring_of(context: &[u8], slot: Slot) -> Verdict<Ring<MttRange>> {
    let log_len = context[0x0c];
    require!(log_len <= LOG_MAX_CQES, Rule::BadParameter, "a queue of 2^{log_len} entries");
    Ok(Ring::new(MttRange::from_context(context, 0x18, be16(context, 0x0a).into()), slot, log_len.into()))
}

pub(super) struct Eq {
    context: Vec<u8>,
    ring: Ring<MttRange>,
    vector: usize,
    state: u32,
}

impl Device {
    pub(super) fn sw2hw_eq(&mut self, request: &mut Request) -> Outcome {
        let (context, number) = (request.input, request.in_modifier);
        only_known_bits(context, CONTEXT_BITS)?;
        self.require_context(Table::Eq, number)?;
        require!(!self.hca.eqs.contains_key(&number), Rule::BadState, "EQ {number} is in use");
        let (state, vector) = (be32(context, 0) >> 8 & 0xf, usize::from(context[0x17]));
        require!((ARMED..=ALWAYS_ARMED).contains(&state), Rule::BadParameter, "EQ state {state:#x}");
        require!(vector < VECTORS, Rule::BadParameter, "there is no interrupt vector {vector}");
        let ring = ring_of(context, self.hca.layout.eqe)?;
        ring.initialise(self)?;
        self.hca.eqs.insert(number, Eq { context: context.to_vec(), ring, vector, state });
        Ok(())
    }

    pub(super) fn hw2sw_eq(&mut self, request: &mut Request) -> Outcome {
        let number = request.in_modifier;
        let user = self.hca.queues.cqs.iter().find(|(_, cq)| cq.eq == number).map(|(cq, _)| cq);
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

    /// `fill` writes the event's data, from byte 4 of the entry.
    pub(super) fn post_event(&mut self, number: u32, kind: u8, subtype: u8, fill: impl FnOnce(&mut Eqe)) {
        let Some(eq) = self.hca.eqs.get(&number).filter(|_| self.board.is_live()) else { return };
        if eq.ring.is_full() {
            return self.board.record.refuse(refusal!(Rule::Overrun, "EQ {number} is full, or its doorbell is stale"));
        }
        let mut eqe = [0; 32];
        [eqe[1], eqe[3]] = [kind, subtype];
        fill(&mut eqe);
        let verdict = eq.ring.store(self, &mut eqe).map_err(|refusal| refusal.during(format_args!("EQ {number}")));
        self.board.record.check(verdict);
        self.hca.eqs.entry(number).and_modify(|eq| eq.ring.producer = eq.ring.producer.wrapping_add(1));
        self.interrupt_if_due(number);
    }

    /// Sends an event to the EQ that MAP_EQ named for its type, if any.
    pub(super) fn raise(&mut self, kind: u8, subtype: u8, fill: impl FnOnce(&mut Eqe)) {
        if let Some(&number) = self.hca.event_routes.get(&kind) {
            self.post_event(number, kind, subtype, fill);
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
