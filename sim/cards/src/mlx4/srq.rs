//! The commands for shared receive queues, after Linux's mlx4/srq.c and `mlx4_srq_context`.

use super::Device;
use super::commands::Request;
use super::features::{LOG_MAX_WORK_REQUESTS, RESERVED_XRCDS};
use super::icm::Table;
use super::mtt::MttRange;
use crate::bytes::{KnownBits, be16, be24, be64, only_known_bits, put16};
use crate::hca::qp::WorkQueue;
use crate::hca::srq::{self, Srq};
use crate::record::{Outcome, Rule, Verdict, require};

const LIMIT: usize = 0x1c;
const POSTED: usize = 0x1e;
const TAKEN: usize = 0x22;

/// The page offset, which Linux leaves at zero, is left out.
const CONTEXT_BITS: &KnownBits = &[
    (0x00, 1, 0x0fff_ffff),
    (0x04, 1, 0x0700_ffff),
    (0x08, 1, 0x00ff_ffff),
    (0x10, 1, 0x1f00_00ff),
    (0x14, 1, !0x7),
    (0x18, 1, 0x00ff_ffff),
    (0x1c, 1, 0xffff_0000),
    (0x28, 2, !0),
];

impl Device {
    pub(super) fn sw2hw_srq(&mut self, request: &mut Request) -> Outcome {
        let (context, number) = (request.input, request.in_modifier);
        only_known_bits(context, CONTEXT_BITS)?;
        self.require_context(Table::Srq, number)?;
        require!(!self.hca.queues.srqs.contains_key(&number), Rule::BadState, "SRQ {number} is in use");
        require!(be24(context, 0) == number, Rule::BadParameter, "the context is that of SRQ {}", be24(context, 0));
        let (log_len, cq, pd) = (context[0], be24(context, 0x08), be24(context, 0x18));
        require!(log_len <= LOG_MAX_WORK_REQUESTS, Rule::BadParameter, "an SRQ of 2^{log_len} WQEs");
        self.require_pd(pd)?;
        // Only an XRC SRQ has a CQ (mlx4_ib's srq.c `mlx4_ib_create_srq`).
        require!(cq == 0 || self.hca.queues.cqs.contains_key(&cq), Rule::OutOfOrder, "no CQ {cq}");
        let (queue, mtts) =
            (WorkQueue::new(log_len.into(), 16 << context[4], cq), MttRange::from_context(context, 0x10, 0));
        let mut srq = Srq::new(mtts, queue, pd, self.require_doorbell_record(be64(context, 0x28), 4)?, context)?;
        self.require_pages(&mtts, queue.size())?;
        srq.xrcd = (cq != 0).then(|| be16(context, 6).into());
        // Every other SRQ is in the first domain after firmware's, where XRC would reach them (mlx4/pd.c
        // `mlx4_init_xrcd_table`).
        let is_apart = srq.xrcd.is_none_or(|xrcd| xrcd > RESERVED_XRCDS);
        require!(is_apart, Rule::ReservedNumber, "XRC domain {} is that of plain SRQs", be16(context, 6));
        srq.arm(be16(context, LIMIT).into())?;
        self.hca.queues.srqs.insert(number, srq);
        Ok(())
    }

    pub(super) fn hw2sw_srq(&mut self, request: &mut Request) -> Outcome {
        let number = request.in_modifier;
        let user = self.hca.queues.qps.values().find(|qp| qp.srq == Some(number)).map(|qp| qp.number);
        require!(user.is_none(), Rule::OutOfOrder, "QP {user:?} still receives from SRQ {number}");
        let context = &srq::find(self, number)?.context;
        request.output.copy_from_slice(&context[..request.output.len()]);
        self.hca.queues.srqs.remove(&number);
        Ok(())
    }

    pub(super) fn arm_srq(&mut self, request: &mut Request) -> Outcome {
        Ok(srq::find_mut(self, request.in_modifier)?.arm(request.in_param)?)
    }

    pub(super) fn query_srq(&mut self, request: &mut Request) -> Outcome {
        let (srq, out) = (srq::find(self, request.in_modifier)?, &mut *request.output);
        out.copy_from_slice(&srq.context);
        put16(out, LIMIT, srq.limit);
        put16(out, POSTED, srq.posted(self)?);
        put16(out, TAKEN, srq.queue.next as u16);
        Ok(())
    }

    pub(super) fn require_doorbell_record(&self, address: u64, alignment: u64) -> Verdict<u64> {
        require!(address.is_multiple_of(alignment), Rule::Misaligned, "a doorbell record at {address:#x}");
        self.board.bus.read_be32(address).map(|_| address)
    }
}
