//! Shared receive queues. Their WQEs complete in any order, so they form a linked list and not a ring: each starts
//! with the index of the next (Linux, `mlx4_wqe_srq_next_seg` and `mlx5_wqe_srq_next_seg`).

use std::sync::atomic::{Ordering, fence};

use super::qp::WorkQueue;
use super::{AsyncEvent, Event, Hca};
use crate::bytes::be16;
use crate::record::{Rule, Verdict, refusal, require};

/// The size of the link, which the data segments follow.
pub(super) const NEXT_SEGMENT: usize = 16;
const MAX_STRIDE: usize = 512;

pub(crate) struct Srq<P> {
    pub pages: P,
    /// Its `cq` counts only for XRC, and its `next` is the number of WQEs taken.
    pub queue: WorkQueue,
    pub pd: u32,
    /// The XRC domain, if it is an XRC SRQ.
    pub xrcd: Option<u32>,
    /// The bus address of the count of posted WQEs.
    doorbell_record: u64,
    /// The index of the oldest posted WQE.
    head: u16,
    /// The event comes when fewer WQEs than this are left, and resets it to zero.
    pub limit: u16,
    /// As the driver gave it, for the commands that give it back.
    pub context: Vec<u8>,
}

impl<P> Srq<P> {
    pub fn new(pages: P, queue: WorkQueue, pd: u32, doorbell_record: u64, context: &[u8]) -> Verdict<Self> {
        let stride = queue.stride;
        require!((2 * NEXT_SEGMENT..=MAX_STRIDE).contains(&stride), Rule::BadParameter, "SRQ WQEs of {stride} bytes");
        Ok(Self { pages, queue, pd, xrcd: None, doorbell_record, head: 0, limit: 0, context: context.to_vec() })
    }

    /// How many WQEs wait, by the 16-bit count in the doorbell record.
    pub fn posted(&self, hca: &impl Hca) -> Verdict<u16> {
        let posted = hca.bus().read_be32(self.doorbell_record)?.wrapping_sub(self.queue.next) as u16;
        fence(Ordering::Acquire);
        let len = self.queue.len;
        require!(u32::from(posted) <= len, Rule::Overrun, "{posted} receives are posted in an SRQ of {len}");
        Ok(posted)
    }

    pub fn arm(&mut self, limit: u64) -> Verdict {
        require!(limit < self.queue.len.into(), Rule::BadParameter, "a limit of {limit} in {} WQEs", self.queue.len);
        self.limit = limit as u16;
        Ok(())
    }
}

pub(crate) fn find<H: Hca>(hca: &H, number: u32) -> Verdict<&Srq<H::Pages>> {
    hca.queues().srqs.get(&number).ok_or_else(|| refusal!(Rule::BadState, "there is no SRQ {number:#x}"))
}

pub(crate) fn find_mut<H: Hca>(hca: &mut H, number: u32) -> Verdict<&mut Srq<H::Pages>> {
    hca.queues_mut().srqs.get_mut(&number).ok_or_else(|| refusal!(Rule::BadState, "there is no SRQ {number:#x}"))
}

/// Takes the oldest posted WQE, and gives its index.
pub(super) fn take<H: Hca>(hca: &mut H, number: u32) -> Verdict<Option<u16>> {
    let srq = find(hca, number)?;
    let (posted, index, mut link) = (srq.posted(hca)?, srq.head, [0; 4]);
    if posted == 0 {
        return Ok(None);
    }
    require!(u32::from(index) < srq.queue.len, Rule::BadDescriptor, "SRQ {number:#x} links to WQE {index}");
    hca.read_pages(&srq.pages, srq.queue.slot(index.into()), &mut link)?;
    let srq = find_mut(hca, number)?;
    (srq.head, srq.queue.next) = (be16(&link, 2), srq.queue.next.wrapping_add(1));
    if posted - 1 < srq.limit {
        srq.limit = 0;
        hca.report(Event::Async(AsyncEvent::SrqLimitReached, number));
    }
    Ok(Some(index))
}
