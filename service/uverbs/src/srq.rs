//! Shared receive queues.

use std::sync::Arc;

use control::{QpInit, SrqInit, XrcSrq};
use queues::WqSize;

use crate::abi::*;
use crate::command::Command;
use crate::error::{Result, require, supported};
use crate::events::Queue;
use crate::file::File;
use crate::memory::Pinned;

// `ib_uverbs_srq_type` and `ibv_srq_attr_mask`.
const BASIC: u32 = 0;
const XRC: u32 = 1;
const MAX_WR: u32 = 1;
const LIMIT: u32 = 1 << 1;

pub(crate) struct Srq {
    pub number: u32,
    pub xrcd_handle: Option<u32>,
    user_handle: u64,
    max_wr: u32,
    max_sge: u32,
    _memory: (Pinned, Arc<Pinned>),
}

impl File {
    fn make_srq(&mut self, command: &mut Command, request: &ib_uverbs_create_xsrq) -> Result<()> {
        let &ib_uverbs_create_xsrq { user_handle, max_wr, max_sge, .. } = request;
        supported(matches!(request.srq_type, BASIC | XRC), "our driver has no tag matching")?;
        // An mlx4 request ends after the two addresses.
        let own: mlx5_ib_create_srq = command.providers();
        let xrcd_handle = (request.srq_type == XRC).then_some(request.xrcd_handle);
        let xrc = match xrcd_handle {
            Some(handle) => {
                let user_index = if self.uses_user_index { own.uidx } else { QpInit::NO_USER_INDEX };
                Some(XrcSrq { xrcd: self.xrcd(handle)?, cq: self.cq(request.cq_handle)?, user_index })
            }
            None => None,
        };
        let pd = self.pd(request.pd_handle)?;
        let fits = max_wr < self.device.max_srq_entries && max_sge < self.max_receive_sge();
        require(fits, "the card has no shared receive queues of that size")?;
        supported(own.flags == 0, "our driver has no signatures")?;
        let size = WqSize::for_shared_receives(max_wr, max_sge as usize);
        let (ring, (record_page, record)) = (self.pin_ring(own.buf_addr, size.bytes())?, self.pin_record(own.db_addr)?);
        let number = self.control().create_srq(&SrqInit { pd, size, pages: ring.pages(), record, xrc })?;
        self.events.subscribe(Queue::Srq(number), user_handle);
        let max_wr = size.entries - 1;
        let srq_handle =
            self.objects.add(Srq { number, xrcd_handle, user_handle, max_wr, max_sge, _memory: (ring, record_page) });
        command.respond(ib_uverbs_create_srq_resp { srq_handle, max_wr, max_sge, srqn: xrc.map_or(0, |_| number) });
        command.respond_to_provider(number);
        Ok(())
    }

    pub(crate) fn create_srq(&mut self, command: &mut Command) -> Result<()> {
        let ib_uverbs_create_srq { user_handle, pd_handle, max_wr, max_sge, .. } = command.request();
        self.make_srq(command, &ib_uverbs_create_xsrq { user_handle, pd_handle, max_wr, max_sge, ..Default::default() })
    }

    pub(crate) fn create_xsrq(&mut self, command: &mut Command) -> Result<()> {
        self.make_srq(command, &command.request())
    }

    pub(crate) fn modify_srq(&mut self, command: &mut Command) -> Result<()> {
        let request: ib_uverbs_modify_srq = command.request();
        let &mut Srq { number, max_wr, .. } = self.objects.get(request.srq_handle)?;
        require(request.attr_mask & MAX_WR == 0, "the card cannot resize a shared receive queue")?;
        if request.attr_mask & LIMIT != 0 {
            require(request.srq_limit <= max_wr, "the limit is above the queue's size")?;
            self.control().arm_srq(number, request.srq_limit as u16)?;
        }
        Ok(())
    }

    pub(crate) fn query_srq(&mut self, command: &mut Command) -> Result<()> {
        let &mut Srq { number, max_wr, max_sge, .. } =
            self.objects.get(command.request::<ib_uverbs_query_srq>().srq_handle)?;
        command.respond(ib_uverbs_query_srq_resp {
            max_wr,
            max_sge,
            srq_limit: self.control().query_srq(number)?.into(),
            reserved: 0,
        });
        Ok(())
    }

    pub(crate) fn destroy_srq(&mut self, command: &mut Command) -> Result<()> {
        let handle = command.request::<ib_uverbs_destroy_srq>().srq_handle;
        let &mut Srq { number, user_handle, .. } = self.objects.get(handle)?;
        self.control().destroy_srq(number)?;
        command.respond(ib_uverbs_destroy_srq_resp {
            events_reported: self.events.unsubscribe(Queue::Srq(number), user_handle),
        });
        self.objects.remove(handle);
        Ok(())
    }
}
