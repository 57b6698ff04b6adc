//! The commands for shared receive queues, after mlx5_ib's srq_cmd.c in Linux. A plain SRQ is an RMP (`rmpc`), and an
//! XRC SRQ an object of its own (`xrc_srqc`).

use super::commands::{NUMBER, Request};
use super::objects::Kind;
use super::page_list::{PAGE_LIST, PageList};
use super::{Device, known_bits, wq};
use crate::bytes::{be16, be32, be64, only_known_bits};
use crate::field::Field;
use crate::hca::srq::{self, Srq};
use crate::record::{Outcome, Rule, Verdict, require};

// An RMP's commands.
const RMP_CONTEXT: usize = 0x20;
/// In MODIFY_RMP, the state that the driver takes it to be in, and the mask of what changes.
const FORMER_STATE: Field = Field(0x40, 4);
const CHANGES: usize = 0x14;
const RMP_STATE: Field = Field(0x08, 4);
const READY: u32 = 1;

// An XRC SRQ's commands.
const XRC_CONTEXT: std::ops::Range<usize> = 0x10..0x50;
const LOG_SIZE: Field = Field(0x04, 4);
const SIGNATURES: Field = Field(0x20, 1);
const CYCLIC: Field = Field(0x24, 1);
/// In units of 16 bytes.
const LOG_STRIDE: Field = Field(0x25, 3);
const XRCD: Field = Field(0x28, 24);
const PAGE_OFFSET: Field = Field(0x40, 6);
const CQ: Field = Field(0x48, 24);
const LOG_PAGE: Field = Field(0x82, 6);
pub(super) const XRC_USER_INDEX: Field = Field(0x88, 24);
const PD: Field = Field(0xc8, 24);
const LIMIT: Field = Field(0xe0, 16);
const POSTED: Field = Field(0xf0, 16);
const DOORBELL_RECORD: usize = 0x28;

impl Device {
    /// The number of the SRQ that a command names.
    fn named_srq(&self, request: &Request, kind: Kind) -> Verdict<u32> {
        let number = NUMBER.of(request.input);
        self.hca.objects.require((kind, number)).map(|()| number)
    }

    pub(super) fn create_rmp(&mut self, request: &mut Request) -> Outcome {
        self.require_issi()?;
        only_known_bits(&request.input[..PAGE_LIST], known_bits::RMP)?;
        let (context, queue) = (&request.input[RMP_CONTEXT..PAGE_LIST], &request.input[wq::START..]);
        require!(RMP_STATE.of(context) == READY, Rule::BadParameter, "an RMP starts in its ready state");
        let plain = wq::TYPE.of(queue) == wq::LINKED_LIST && !wq::SIGNATURES.is_set(queue);
        require!(plain, Rule::Unmodelled, "a cyclic, striding or signed SRQ");
        let (work, pages, record) = self.parse_wq(request, 0)?;
        let mut srq = Srq::new(pages, work, wq::PD.of(queue), record, context)?;
        srq.arm(wq::LIMIT.of(queue).into())?;
        let number = self.create(request, Kind::Rmp, &[(Kind::Pd, srq.pd)])?;
        self.hca.queues.srqs.insert(number, srq);
        Ok(())
    }

    pub(super) fn modify_rmp(&mut self, request: &mut Request) -> Outcome {
        only_known_bits(&request.input[..PAGE_LIST], known_bits::RMP)?;
        let (number, input) = (self.named_srq(request, Kind::Rmp)?, request.input);
        require!(FORMER_STATE.of(input) == READY, Rule::OutOfOrder, "RMP {number:#x} is in its ready state");
        require!(RMP_STATE.of(&input[RMP_CONTEXT..]) == READY, Rule::Unmodelled, "taking an RMP to another state");
        if be32(input, CHANGES) != 0 {
            srq::find_mut(self, number)?.arm(wq::LIMIT.of(&input[wq::START..]).into())?;
        }
        Ok(())
    }

    pub(super) fn query_rmp(&mut self, request: &mut Request) -> Outcome {
        let srq = srq::find(self, self.named_srq(request, Kind::Rmp)?)?;
        request.output[RMP_CONTEXT..PAGE_LIST].copy_from_slice(&srq.context);
        let queue = &mut request.output[wq::START..];
        wq::LIMIT.put(queue, srq.limit);
        wq::TAKEN.put(queue, srq.queue.next as u16);
        wq::POSTED.put(queue, srq.posted(self)?.wrapping_add(srq.queue.next as u16));
        Ok(())
    }

    pub(super) fn create_xrc_srq(&mut self, request: &mut Request) -> Outcome {
        self.require_issi()?;
        only_known_bits(&request.input[..PAGE_LIST], known_bits::XRC_SRQ)?;
        let context = &request.input[XRC_CONTEXT];
        require!(!CYCLIC.is_set(context) && !SIGNATURES.is_set(context), Rule::Unmodelled, "a cyclic or signed SRQ");
        let queue = wq::work_queue(LOG_SIZE.of(context), 16 << LOG_STRIDE.of(context), CQ.of(context))?;
        let (log_page, offset) = (LOG_PAGE.of(context), PAGE_OFFSET.of(context));
        require!(log_page < 32, Rule::BadParameter, "pages of 2^{log_page} times 4 KiB");
        let pages = PageList::of_queue(&self.board.bus, request, log_page, offset, queue.size())?;
        let record = self.require_doorbell_record(be64(context, DOORBELL_RECORD))?;
        let (mut srq, xrcd) = (Srq::new(pages, queue, PD.of(context), record, context)?, XRCD.of(context));
        srq.xrcd = Some(xrcd);
        srq.arm(LIMIT.of(context).into())?;
        let number =
            self.create(request, Kind::XrcSrq, &[(Kind::Pd, srq.pd), (Kind::Cq, queue.cq), (Kind::Xrcd, xrcd)])?;
        self.hca.queues.srqs.insert(number, srq);
        Ok(())
    }

    pub(super) fn arm_xrc_srq(&mut self, request: &mut Request) -> Outcome {
        require!(request.op_mod == 1, Rule::BadParameter, "the modifier of an XRC SRQ is 1");
        let number = self.named_srq(request, Kind::XrcSrq)?;
        Ok(srq::find_mut(self, number)?.arm(be16(request.input, 0x0e).into())?)
    }

    pub(super) fn query_xrc_srq(&mut self, request: &mut Request) -> Outcome {
        let srq = srq::find(self, self.named_srq(request, Kind::XrcSrq)?)?;
        let context = &mut request.output[XRC_CONTEXT];
        context.copy_from_slice(&srq.context);
        LIMIT.put(context, srq.limit);
        POSTED.put(context, srq.posted(self)?);
        Ok(())
    }
}
