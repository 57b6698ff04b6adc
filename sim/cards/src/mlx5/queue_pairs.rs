//! The commands for queue pairs, after Linux's `qpc` and mlx5_ib's qp.c (`create_user_qp`, `__mlx5_ib_modify_qp`).

use std::ops::Range;

use super::commands::{self, NUMBER, Request};
use super::features::Management;
use super::objects::{Id, Kind};
use super::page_list::{PAGE_LIST, PageList};
use super::port::{PKEYS, PORT};
use super::{Device, known_bits, wq};
use crate::bytes::{be32, be64, only_known_bits};
use crate::field::Field;
use crate::hca::qp::{Qp, Service, WorkQueue};
use crate::hca::transitions::{self, Transition};
use crate::hca::wqe::BLOCK;
use crate::hca::{progress, qpc};
use crate::record::{Outcome, Rule, Verdict, refusal, require};
use crate::transport::Transport;

/// The commands have a mask of optional parameters, and then the context.
const OPTIONAL: usize = 0x10;
const CONTEXT: Range<usize> = 0x18..0x100;
/// `mlx5_qp_optpar`.
const OPTIONAL_BITS: u32 = 0x023d_f7ff;
/// The port of a bonded pair and the counter set, which change nothing here.
const IGNORED_PARAMETERS: u32 = 1 << 15 | 1 << 25;

const SIGNATURES: Field = Field(0x020, 1);
const NO_SQ: Field = Field(0x050, 1);
pub(super) const USER_INDEX: Field = Field(0x088, 24);
const LOG_PAGE: Field = Field(0x0a3, 5);
const PLANE: Field = Field(0x0e0, 8);
pub(super) const SOURCE_QPN: Field = Field(0x408, 24);
const PAGE_OFFSET: Field = Field(0x494, 6);
const RQ_TYPE: Field = Field(0x565, 3);
const SQ_TAKEN: Field = Field(0x5a0, 16);
const SQ_POSTED: Field = Field(0x5b0, 16);
const RQ_TAKEN: Field = Field(0x5c0, 32);

// The types of receive queue.
const OWN_RQ: u32 = 0;
const SHARED_RQ: u32 = 1;
const NO_RQ: u32 = 3;

fn parse_context<'a>(request: &Request<'a>) -> Verdict<&'a [u8]> {
    only_known_bits(&request.input[..PAGE_LIST], known_bits::QP)?;
    only_known_bits(&request.input[OPTIONAL..][..4], &[(0, 1, OPTIONAL_BITS)])?;
    Ok(&request.input[CONTEXT])
}

/// The send and the receive queue. The receive queue comes first in the QP's pages.
fn work_queues(context: &[u8]) -> Verdict<[WorkQueue; 2]> {
    let cq = qpc::RECEIVE_CQ.of(context);
    let rq = match RQ_TYPE.of(context) {
        OWN_RQ => wq::work_queue(qpc::LOG_RQ_SIZE.of(context), 16 << qpc::LOG_RQ_STRIDE.of(context), cq)?,
        SHARED_RQ | NO_RQ => WorkQueue { cq, ..WorkQueue::default() },
        other => return Err(refusal!(Rule::BadParameter, "receive queue type {other}")),
    };
    if NO_SQ.is_set(context) {
        return Ok([WorkQueue::default(), rq]);
    }
    let sq = wq::work_queue(qpc::LOG_SQ_SIZE.of(context), BLOCK, qpc::SEND_CQ.of(context))?;
    require!(rq.size().is_multiple_of(BLOCK as u64), Rule::Misaligned, "a send queue at byte {}", rq.size());
    Ok([WorkQueue { start: rq.size(), ..sq }, rq])
}

/// The objects that must outlive a QP.
fn needs(qp: &Qp<PageList>) -> Vec<Id> {
    let needs = [
        (qp.sq.len > 0).then_some((Kind::Cq, qp.sq.cq)),
        (qp.rq.len > 0 || qp.srq.is_some()).then_some((Kind::Cq, qp.rq.cq)),
        qp.srq.map(|srq| (Kind::Rmp, srq)),
        (qp.service == Service::XRC).then(|| (Kind::Xrcd, qp.get(qpc::XRCD))),
        // Linux names the UMR QP's PD only at RST2INIT.
        (qp.service != Service::Umr).then(|| (Kind::Pd, qp.get(qpc::PD))),
    ];
    needs.into_iter().flatten().collect()
}

impl Device {
    /// The number of the QP that a command names.
    pub(super) fn named_qp(&self, request: &Request) -> Verdict<u32> {
        let number = NUMBER.of(request.input);
        self.hca.objects.require((Kind::Qp, number)).map(|()| number)
    }

    fn service_type(&self, context: &[u8]) -> Verdict<Service> {
        Ok(match qpc::SERVICE.of(context) {
            0 => Service::Connected(Transport::Rc),
            1 => Service::UC,
            2 => Service::Ud,
            3 => Service::XRC,
            // Linux makes QP0 even where it may not use it (mlx5_ib's main.c `get_core_cap_flags`).
            code @ (7 | 8) => {
                let kind = code - 7;
                require!(self.hca.special[kind as usize].is_none(), Rule::BadState, "the port has a QP{kind} already");
                require!(kind == 1 || !self.flash.is_ethernet(), Rule::BadParameter, "an Ethernet port has no QP0");
                Service::Special(kind)
            }
            0xc => Service::Umr,
            other => return Err(refusal!(Rule::BadParameter, "service type {other:#x}")),
        })
    }

    pub(super) fn create_qp(&mut self, request: &mut Request) -> Outcome {
        let context = parse_context(request)?;
        let service = self.service_type(context)?;
        let migrated = qpc::MIGRATION_STATE.of(context) == qpc::MIGRATED;
        require!(migrated, Rule::BadParameter, "a new queue pair must count as migrated");
        require!(!SIGNATURES.is_set(context), Rule::Unmodelled, "signed work requests");
        let may_pose = self.features.ib_virt && service == Service::Ud;
        require!(may_pose || !SOURCE_QPN.is_set(context), Rule::UnknownBit, "this queue pair cannot send as another");
        let [sq, rq] = work_queues(context)?;
        require!(service != Service::XRC || rq.len == 0, Rule::BadParameter, "an XRC QP has no receive queue");
        if sq.len > 0 {
            self.require_uar(qpc::UAR.of(context))?;
        }
        let size = sq.size() + rq.size();
        let pages = PageList::of_queue(&self.board.bus, request, LOG_PAGE.of(context), PAGE_OFFSET.of(context), size)?;
        let mut qp = Qp::new(service, context, pages, sq, rq);
        if size > 0 {
            qp.doorbell_record = self.require_doorbell_record(be64(context, qpc::DOORBELL_RECORD))?;
        }
        // Each XRC packet names its SRQ, so what Linux gives here for such a QP is only a placeholder.
        qp.srq = (RQ_TYPE.of(context) == SHARED_RQ && service != Service::XRC).then(|| qpc::SRQ.of(context));
        qp.number = self.create(request, Kind::Qp, &needs(&qp))?;
        if let Service::Special(kind) = service {
            self.hca.special[kind as usize] = Some(qp.number);
        }
        self.hca.queues.qps.insert(qp.number, qp);
        Ok(())
    }

    /// Linux knows no command that leads to SQD, so none is modelled, and the one that leaves it is always out of order.
    pub(super) fn modify_qp(&mut self, request: &mut Request) -> Outcome {
        let (context, mask) = (parse_context(request)?, be32(request.input, OPTIONAL) & !IGNORED_PARAMETERS);
        let transition = match request.opcode {
            commands::RST2INIT_QP => Transition::Rst2Init,
            commands::INIT2INIT_QP => Transition::Init2Init,
            commands::INIT2RTR_QP => Transition::Init2Rtr,
            commands::RTR2RTS_QP => Transition::Rtr2Rts,
            commands::RTS2RTS_QP => Transition::Rts2Rts,
            commands::SQD_RTS_QP => Transition::Sqd2Rts,
            _ => Transition::Sqe2Rts,
        };
        progress::with_qp(self, self.named_qp(request)?, |device, qp| {
            let mut planned = transitions::plan::<Self>(qp, transition, context, mask)?;
            require!(planned.port == PORT, Rule::BadParameter, "there is no port {}", planned.port);
            require!(planned.pkey_index < PKEYS, Rule::BadParameter, "there is no P_Key {}", planned.pkey_index);
            match (transition, qp.service) {
                (Transition::Rst2Init, Service::Umr) => qpc::PD.put(&mut planned.context, qpc::PD.of(context)),
                (Transition::Init2Rtr, Service::Special(0)) => {
                    require!(!PLANE.is_set(context), Rule::Unmodelled, "managing one plane");
                    let whole = !matches!(device.features.management, Management::Planes(_));
                    require!(whole, Rule::BadParameter, "a port of several planes has no QP0 of its own");
                }
                _ => {}
            }
            planned.commit(device, qp);
            Ok(())
        })
    }

    pub(super) fn fail_qp(&mut self, request: &mut Request) -> Outcome {
        Ok(progress::with_qp(self, self.named_qp(request)?, progress::enter_error)?)
    }

    pub(super) fn reset_qp(&mut self, request: &mut Request) -> Outcome {
        let number = self.named_qp(request)?;
        self.hca.queues.qps.entry(number).and_modify(|qp| qp.reset());
        Ok(())
    }

    pub(super) fn query_qp(&mut self, request: &mut Request) -> Outcome {
        if let Some(qp) = self.hca.queues.qps.get(&self.named_qp(request)?) {
            let context = &mut request.output[CONTEXT];
            context.copy_from_slice(&qp.query()[..CONTEXT.len()]);
            SQ_TAKEN.put(context, qp.sq.next as u16);
            SQ_POSTED.put(context, qp.sq_rung);
            RQ_TAKEN.put(context, qp.rq.next as u16);
        }
        Ok(())
    }
}
