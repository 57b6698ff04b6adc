//! The commands for queue pairs, after Linux's include/linux/mlx4/qp.h, mlx4/qp.c `__mlx4_qp_modify` and mlx4_ib's qp.c
//! `__mlx4_ib_modify_qp`.

use super::Device;
use super::commands::{self, Request};
use super::features::LOG_MAX_WORK_REQUESTS;
use super::icm::Table;
use super::mtt::MttRange;
use crate::bytes::{KnownBits, be32, be64, only_known_bits, put16};
use crate::field::Field;
use crate::hca::qp::{Qp, Service, WorkQueue};
use crate::hca::receive::MAX_RECEIVE_WQE;
use crate::hca::transitions::{self, Transition, optpar};
use crate::hca::wqe::BLOCK;
use crate::hca::{Hca, INDEX_MASK, progress, qpc};
use crate::record::{Outcome, Rule, Verdict, refusal, require};
use crate::transport::Transport;

/// The mailbox is a mask of optional parameters, then the context.
const CONTEXT: usize = 8;
/// The counter index and VLAN stripping, which change nothing here.
const IGNORED_PARAMETERS: u32 = 1 << 20 | 1 << 21;

/// The QP only spreads received packets over others, and has no queues.
pub(super) const RSS: Field = Field(0x12, 1);
pub(super) const NO_PREFETCH: Field = Field(0x50, 1);
/// In units of 16 bytes.
const LOG_SQ_STRIDE: Field = Field(0x55, 3);
const LINK_TYPE: Field = Field(0x105, 3);
/// `MLX4_QP_BIT_RIC`: the responder's acknowledgements have no count of posted receives.
const INVALID_CREDITS: Field = Field(0x49b, 1);
const HAS_SRQ: Field = Field(0x567, 1);

// These are in bytes.
const RQ_SHAPE: usize = 0x09;
/// What Linux puts there without a receive queue, by subtracting 4 from a stride of 0.
const NO_RQ: u8 = 0xfc;
/// The hash key of an RSS QP lies over this part of the context (`MLX4_RSS_OFFSET_IN_QPC_PRI_PATH`).
const RSS_CONTEXT: std::ops::Range<usize> = 0x38..0x74;
const RQ_COUNTER: usize = 0xb4;
const SQ_COUNTER: usize = 0xb6;
const MTTS: usize = 0xc8;

const CONTEXT_BITS: &KnownBits = &[
    (0x00, 1, 0xf0ff_3800),
    (0x04, 1, 0x00ff_ffff),
    (0x08, 1, 0xff7f_ffd0),
    (0x0c, 3, 0x00ff_ffff),
    (0x18, 22, !0), // Two address paths.
    (0x70, 1, 0xf0e7_e800),
    (0x78, 2, 0x00ff_ffff),
    (0x80, 1, 0xffff_0000),
    (0x90, 1, 0x00e0_e018),
    (0x94, 1, 0x1fff_ffff),
    (0x98, 1, 0x0000_ffff),
    (0x9c, 1, 0x00ff_ffff),
    (0xa0, 3, !0),
    (0xac, 1, 0x71ff_ffff),
    (0xc0, 1, 0x6200_0000),
    (0xc8, 1, 0x1f00_00ff),
    (0xcc, 1, !0x7),
];

fn parse_context<'a>(request: &Request<'a>) -> Verdict<&'a [u8]> {
    only_known_bits(&request.input[..CONTEXT], &[(0, 1, 0x0031_77ff)])?;
    let context = &request.input[CONTEXT..];
    let mut checked = context.to_vec();
    if RSS.is_set(context) {
        checked[RSS_CONTEXT].fill(0);
    }
    if context[RQ_SHAPE] == NO_RQ {
        checked[RQ_SHAPE] = 0;
    }
    only_known_bits(&checked, CONTEXT_BITS)?;
    Ok(context)
}

/// Linux sets the mask's bit for every attribute that it is given, needed or not. This leaves the bits that matter.
fn optional_parameters(request: &Request, transition: Transition, service: Service) -> u32 {
    let superfluous = match (transition, service) {
        (_, Service::UC) => optpar::REMOTE_READ | optpar::REMOTE_ATOMIC,
        // On an Ethernet port.
        (Transition::Init2Rtr, Service::Ud) => optpar::PRIMARY_PATH,
        _ => 0,
    };
    be32(request.input, 0) & !(IGNORED_PARAMETERS | superfluous | transition.required(service, &Device::LAYOUT))
}

impl Device {
    pub(super) fn conf_special_qp(&mut self, request: &mut Request) -> Outcome {
        let base = request.in_modifier;
        let busy = self.hca.queues.qps.values().any(|qp| matches!(qp.service, Service::Special(_)));
        require!(!busy, Rule::OutOfOrder, "special queue pairs are in use");
        if base != 0 {
            require!(base.is_multiple_of(8), Rule::Misaligned, "the special queue pairs start at {base:#x}");
            self.require_number(Table::Qp, base.into())?;
        }
        self.hca.special_base = (base != 0).then_some(base);
        Ok(())
    }

    /// The block holds QP0 of both ports, then QP1 of both (mlx4_ib's qp.c `get_sqp_num`).
    pub(super) fn special_number(&self, qp: u32, port: u8) -> Option<u32> {
        self.hca.special_base.map(|base| base + 2 * qp + u32::from(port) - 1)
    }

    /// Only the low bits of a QP's number choose its context. Linux counts reuses in the others, and sets the top one
    /// for an XRC target (mlx4/alloc.c `mlx4_bitmap_alloc_range`, mlx4_ib's qp.c `create_qp_common`).
    fn context_index(&self, number: u32) -> Verdict<u32> {
        let index = number & (self.hca.layout.table(Table::Qp).entries - 1) as u32;
        self.require_number(Table::Qp, index.into()).map(|()| index)
    }

    /// The number of the QP in the context that a command names, unless it is in reset.
    fn occupant(&self, request: &Request) -> Verdict<Option<u32>> {
        let number = request.in_modifier & INDEX_MASK;
        let occupant = self.hca.qp_contexts.get(&self.context_index(number)?).copied();
        let is_another = occupant.is_some_and(|occupant| occupant != number);
        require!(!is_another, Rule::BadState, "the context of QP {number:#x} holds QP {occupant:#x?}");
        Ok(occupant)
    }

    fn service_type(&self, index: u32, context: &[u8]) -> Verdict<Service> {
        let special = self.hca.special_base.and_then(|base| index.checked_sub(base)).filter(|place| *place < 8);
        match (qpc::SERVICE.of(context), special) {
            (7, Some(place @ ..4)) => Ok(Service::Special(place / 2)),
            (_, Some(_)) => Err(refusal!(Rule::ReservedNumber, "QP {index:#x} is in the special block")),
            (7, None) if LINK_TYPE.of(context) == 1 => Ok(Service::RawEthernet),
            (7, None) => Err(refusal!(Rule::OutOfOrder, "CONF_SPECIAL_QP did not make QP {index:#x} special")),
            (0, None) => Ok(Service::Connected(Transport::Rc)),
            (1, None) => Ok(Service::UC),
            (3, None) => Ok(Service::Ud),
            (6, None) => Ok(Service::XRC),
            (other, None) => Err(refusal!(Rule::BadParameter, "service type {other}")),
        }
    }

    /// The send and the receive queue, laid out in the QP's pages.
    fn work_queues(&self, context: &[u8], has_rq: bool) -> Verdict<[WorkQueue; 2]> {
        let queue = |log_len: Field, log_stride: Field, cq: Field| {
            WorkQueue::new(log_len.of(context), 16 << log_stride.of(context), cq.of(context))
        };
        let mut sq = queue(qpc::LOG_SQ_SIZE, LOG_SQ_STRIDE, qpc::SEND_CQ);
        let mut rq = queue(qpc::LOG_RQ_SIZE, qpc::LOG_RQ_STRIDE, qpc::RECEIVE_CQ);
        if !has_rq {
            rq = WorkQueue { cq: rq.cq, ..WorkQueue::default() };
        }
        for WorkQueue { cq, len, .. } in [sq, rq] {
            require!(self.hca.queues.cqs.contains_key(&cq), Rule::OutOfOrder, "no CQ {cq}");
            require!(len <= 1 << LOG_MAX_WORK_REQUESTS, Rule::BadParameter, "a work queue of {len} entries");
        }
        require!(rq.stride <= MAX_RECEIVE_WQE, Rule::BadParameter, "receive WQEs of {} bytes", rq.stride);
        // The queue with the larger stride comes first (mlx4_ib's qp.c `set_kernel_sq_size`).
        if rq.stride > sq.stride {
            sq.start = rq.size();
        } else {
            rq.start = sq.size();
        }
        Ok([sq, rq])
    }

    /// A QP in reset has no context, so RST2INIT makes it.
    pub(super) fn create_qp(&mut self, request: &mut Request) -> Outcome {
        let (context, number) = (parse_context(request)?, request.in_modifier);
        let index = self.context_index(number)?;
        self.require_context(Table::Qp, index)?;
        require!(self.occupant(request)?.is_none(), Rule::BadState, "QP {number:#x} is not in reset");
        let service = self.service_type(index, context)?;
        self.require_pd(qpc::PD.of(context))?;
        self.require_uar(qpc::UAR.of(context))?;
        let srq = HAS_SRQ.is_set(context).then(|| qpc::SRQ.of(context));
        let has_srq = |number| self.hca.queues.srqs.get(&number).is_some_and(|srq| srq.xrcd.is_none());
        require!(srq.is_none_or(has_srq), Rule::OutOfOrder, "no SRQ {srq:?} that a QP can be attached to");
        // The peer would wait for credits of a receive queue that is not there.
        let counts_credits = service == Service::Connected(Transport::Rc) && !INVALID_CREDITS.is_set(context);
        require!(srq.is_none() || !counts_credits, Rule::BadParameter, "a QP on an SRQ has no credits to count");
        // mlx4_en makes QPs that only send, and leaves nonsense where their doorbell record would be.
        let receives = service != Service::XRC && (service.is_infiniband() || context[RQ_SHAPE] != 0);
        let record =
            Some(be64(context, qpc::DOORBELL_RECORD)).filter(|record| receives && srq.is_none() && *record != 0);
        let record = record.map(|record| self.require_doorbell_record(record, 4)).transpose()?;
        let ([sq, rq], mtts) = (self.work_queues(context, record.is_some())?, MttRange::from_context(context, MTTS, 0));
        if service.is_infiniband() {
            // Linux gives an XRC target, which never sends, WQEs of half a block.
            let usable = sq.stride >= BLOCK || service == Service::XRC;
            require!(usable, Rule::BadParameter, "send WQEs of {} bytes", sq.stride);
            self.require_pages(&mtts, sq.size() + rq.size())?;
        }
        let mut qp = Qp::new(service, context, mtts, sq, rq);
        (qp.number, qp.srq, qp.doorbell_record) = (number, srq, record.unwrap_or(0));
        let mask = optional_parameters(request, Transition::Rst2Init, service);
        transitions::plan::<Self>(&qp, Transition::Rst2Init, context, mask)?.commit(self, &mut qp);
        self.hca.qp_contexts.insert(index, number);
        self.hca.queues.qps.insert(number, qp);
        Ok(())
    }

    pub(super) fn modify_qp(&mut self, request: &mut Request) -> Outcome {
        let context = parse_context(request)?;
        let transition = match request.opcode {
            commands::INIT2INIT_QP => Transition::Init2Init,
            commands::INIT2RTR_QP => Transition::Init2Rtr,
            commands::RTR2RTS_QP => Transition::Rtr2Rts,
            commands::RTS2RTS_QP => Transition::Rts2Rts,
            commands::RTS2SQD_QP => Transition::Rts2Sqd { wants_event: request.in_modifier >> 31 == 1 },
            commands::SQD2SQD_QP => Transition::Sqd2Sqd,
            commands::SQD2RTS_QP => Transition::Sqd2Rts,
            _ => Transition::Sqe2Rts,
        };
        let number = self.require_out_of_reset(self.occupant(request)?.unwrap_or(request.in_modifier))?;
        progress::with_qp(self, number, |device, qp| {
            let mask = optional_parameters(request, transition, qp.service);
            let planned = transitions::plan::<Self>(qp, transition, context, mask)?;
            if let (Transition::Init2Rtr, Service::Special(kind)) = (transition, qp.service) {
                let on_its_port = device.special_number(kind, planned.port) == Some(number);
                require!(on_its_port, Rule::BadParameter, "QP {number:#x} is scheduled on port {}", planned.port);
            }
            if transition == Transition::Rtr2Rts {
                device.start_send_queue(qp)?;
            }
            planned.commit(device, qp);
            Ok(())
        })
    }

    pub(super) fn require_out_of_reset(&self, number: u32) -> Verdict<u32> {
        require!(self.hca.queues.qps.contains_key(&number), Rule::OutOfOrder, "QP {number:#x} is in reset");
        Ok(number)
    }

    /// Linux never prepares the send queue of an XRC target or of an Ethernet QP that only receives. So for those kinds
    /// the card waits for a doorbell before it looks.
    fn start_send_queue(&self, qp: &mut Qp<MttRange>) -> Verdict {
        if qp.service.is_infiniband() && qp.service != Service::XRC {
            self.require_stamped(qp, qp.sq.next, qp.sq.len)?;
        }
        qp.sq_is_live = qp.service != Service::XRC && (qp.service.is_infiniband() || qp.sq.len > 1);
        Ok(())
    }

    pub(super) fn fail_qp(&mut self, request: &mut Request) -> Outcome {
        Ok(self.occupant(request)?.map_or(Ok(()), |number| progress::with_qp(self, number, progress::enter_error))?)
    }

    pub(super) fn reset_qp(&mut self, request: &mut Request) -> Outcome {
        let occupant = self.occupant(request)?;
        require!(request.op_modifier & 2 != 0, Rule::Unmodelled, "a reset that returns the context");
        if let Some(number) = occupant {
            self.hca.qp_contexts.remove(&self.context_index(number)?);
            self.hca.queues.qps.remove(&number);
        }
        Ok(())
    }

    pub(super) fn query_qp(&mut self, request: &mut Request) -> Outcome {
        if let Some(qp) = self.occupant(request)?.and_then(|number| self.hca.queues.qps.get(&number)) {
            let context = &mut request.output[CONTEXT..];
            context.copy_from_slice(&qp.query());
            put16(context, RQ_COUNTER, qp.rq.next as u16);
            put16(context, SQ_COUNTER, qp.sq.next as u16);
        }
        Ok(())
    }
}
