//! The commands and the doorbell of completion queues, after Linux's mlx4/cq.c, `mlx4_cq_context` and
//! include/linux/mlx4/cq.h.

use super::Device;
use super::commands::Request;
use super::events::ring_of;
use super::icm::Table;
use crate::bytes::{KnownBits, be24, be32, be64, only_known_bits};
use crate::hca::Hca;
use crate::hca::INDEX_MASK;
use crate::hca::cq::{self, Cq};
use crate::record::{Outcome, Rule, Verdict, refusal, require};

const IGNORE_OVERRUN: u32 = 1 << 17;
/// The opcode of the CQE that ends the old ring of a resized CQ.
const RESIZED: u8 = 0x16;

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

impl Device {
    pub(super) fn sw2hw_cq(&mut self, request: &mut Request) -> Outcome {
        let (context, number) = (request.input, request.in_modifier);
        only_known_bits(context, CONTEXT_BITS)?;
        self.require_context(Table::Cq, number)?;
        require!(!self.hca.queues.cqs.contains_key(&number), Rule::BadState, "CQ {number} is in use");
        let eq = context[0x17].into();
        self.require_number(Table::Eq, u64::from(eq))?;
        require!(self.hca.eqs.contains_key(&eq), Rule::OutOfOrder, "no EQ {eq}");
        let uar = self.require_uar(be24(context, 0x0c))?;
        let record = self.require_doorbell_record(be64(context, 0x38), 8)?;
        let mut ring = ring_of(context, self.hca.layout.cqe)?;
        ring.ignores_overrun = be32(context, 0) & IGNORE_OVERRUN != 0;
        if request.op_modifier == 1 {
            require!(self.features.recent, Rule::UnknownBit, "this firmware initialises completion queues itself");
            ring.require_empty(self, |_| false)?;
        } else {
            ring.initialise(self)?;
        }
        let mut cq = Cq::new(ring, eq, uar, record);
        cq.context = context.to_vec();
        self.hca.queues.cqs.insert(number, cq);
        Ok(())
    }

    pub(super) fn hw2sw_cq(&mut self, request: &mut Request) -> Outcome {
        let (number, queues) = (request.in_modifier, &mut self.hca.queues);
        let qp = queues.qps.values().find(|qp| [qp.sq.cq, qp.rq.cq].contains(&number)).map(|qp| qp.number);
        require!(qp.is_none(), Rule::OutOfOrder, "QP {qp:?} still completes to CQ {number}");
        let srq = queues.srqs.iter().find(|(_, srq)| srq.xrcd.is_some() && srq.queue.cq == number).map(|(srq, _)| srq);
        require!(srq.is_none(), Rule::OutOfOrder, "SRQ {srq:?} still completes to CQ {number}");
        let cq = queues.cqs.remove(&number).ok_or_else(|| refusal!(Rule::BadState, "no CQ {number}"))?;
        request.output.copy_from_slice(&cq.context[..request.output.len()]);
        Ok(())
    }

    /// Modifier 0 resizes the queue. Modifier 1 sets interrupt moderation, which delays nothing here.
    pub(super) fn modify_cq(&mut self, request: &mut Request) -> Outcome {
        let (context, number) = (request.input, request.in_modifier);
        cq::find(self, number)?;
        only_known_bits(context, CONTEXT_BITS)?;
        if request.op_modifier == 0 {
            let (ring, mut marker) = (ring_of(context, self.hca.layout.cqe)?, [0; 32]);
            marker[0x1f] = RESIZED;
            cq::resize(self, number, ring, marker, |device, ring| ring.initialise(device))?;
            let kept = &mut cq::find(self, number)?.context;
            for bytes in [0x08..0x0d, 0x18..0x20] {
                kept[bytes.clone()].copy_from_slice(&context[bytes]);
            }
        }
        Ok(())
    }

    /// The doorbell of `mlx4_cq_arm`: sequence number, command and queue, then the consumer index.
    pub(super) fn arm_cq(&mut self, uar: usize, command: u32, consumer: u32) -> Verdict {
        let number = command & INDEX_MASK;
        cq::rung(self, uar as u32, number)?;
        let unknown = || refusal!(Rule::UnknownBit, "doorbell {command:#010x} of CQ {number}");
        let arming = Self::arming(command).ok_or_else(unknown)?;
        cq::arm(self, number, arming, command >> 28, consumer)
    }
}
