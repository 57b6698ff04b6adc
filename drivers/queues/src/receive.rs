//! Receive queues, which are alike in both families (rdma-core's `mlx4_post_recv` and `mlx5_post_recv`).
#![allow(unsafe_code, reason = "a request lends its memory to the card")]

use hw::barrier;

use crate::memory::store;
use crate::segments::{self, SEGMENT};
use crate::{Memory, Sge};

/// Ends a request that has fewer pieces than it has room for (`MLX4_INVALID_LKEY`).
pub(crate) const END_OF_LIST: Sge = Sge { address: 0, length: 0, key: 0x100 };

pub struct ReceiveQueue<M> {
    ring: M,
    /// Its first word counts the requests.
    record: M,
    segments_per_wqe: usize,
    posted: u16,
}

impl<M: Memory> ReceiveQueue<M> {
    /// `ring` is a power of two of entries of `stride` bytes, or empty. The queue pair must be in the reset state.
    pub fn new(ring: M, stride: usize, record: M) -> Self {
        if !ring.as_ref().is_empty() {
            segments::entries_of(ring.as_ref(), stride, SEGMENT);
        }
        store(&record.as_ref()[0], 0);
        Self { ring, record, segments_per_wqe: stride / SEGMENT, posted: 0 }
    }

    /// Writes a request. The card sees it after [`Self::ring_doorbell`].
    ///
    /// # Safety
    ///
    /// The queue must have room. Until the request has ended or its queue pair is reset, the card may write to the
    /// pieces, so nothing else may touch their bytes.
    ///
    /// # Panics
    ///
    /// If there are more pieces than the stride has room for.
    #[inline(always)]
    pub unsafe fn post(&mut self, sges: &[Sge]) {
        let slots = self.ring.as_ref().as_chunks().0;
        // SAFETY: a queue with room has a ring, which `new` has checked.
        let wqe =
            unsafe { segments::wqe_at(slots, usize::from(self.posted) * self.segments_per_wqe, self.segments_per_wqe) };
        let (used, unused) = wqe.split_at(sges.len());
        used.iter().zip(sges).for_each(|(slot, sge)| segments::fill(slot, segments::data(sge)));
        if let Some(slot) = unused.first() {
            segments::fill(slot, segments::data(&END_OF_LIST));
        }
        self.posted = self.posted.wrapping_add(1);
    }

    /// Posts the request that is in the next entry already, from the ring's last lap.
    ///
    /// # Safety
    ///
    /// As for [`Self::post`], with that request's pieces.
    #[inline]
    pub unsafe fn post_again(&mut self) {
        self.posted = self.posted.wrapping_add(1);
    }

    /// Offers what has been posted. The doorbell of a receive queue is only its record.
    #[inline]
    pub fn ring_doorbell(&self) {
        // The card must not find an entry before it is whole.
        barrier::to_device();
        store(&self.record.as_ref()[0], self.posted.into());
    }
}
