//! Shared receive queues, which are alike in both families (rdma-core's `mlx4_post_srq_recv` and `mlx5_post_srq_recv`).
//!
//! Their requests end in any order, so the entries form a list. The card takes from its head.
#![allow(unsafe_code, reason = "a request lends its memory to the card")]

use hw::barrier;

use crate::memory::{load, store};
use crate::receive::END_OF_LIST;
use crate::segments::{self, SEGMENT, Slot};
use crate::{Memory, Sge};

pub struct SharedReceiveQueue<M> {
    ring: M,
    record: M,
    segments_per_wqe: usize,
    /// The first and the last free entry. The last is never used, so that there is one to link to.
    head: u16,
    tail: u16,
    posted: u16,
}

impl<M: Memory> SharedReceiveQueue<M> {
    /// `ring` is a power of two of entries of `stride` bytes. That must come before the card is given the ring.
    pub fn new(ring: M, stride: usize, record: M) -> Self {
        let tail = (ring.as_ref().len() * 4 / stride - 1) as u16;
        store(&record.as_ref()[0], 0);
        let queue = Self { ring, record, segments_per_wqe: stride / SEGMENT, head: 0, tail, posted: 0 };
        for index in 0..=tail {
            let wqe = queue.wqe(index);
            segments::fill(&wqe[0], [(index.wrapping_add(1) & tail).into(), 0, 0, 0]);
            wqe[1..].iter().for_each(|slot| segments::fill(slot, segments::data(&END_OF_LIST)));
        }
        queue
    }

    /// Its first word has the number of the next entry (`mlx4_wqe_srq_next_seg`).
    fn wqe(&self, index: u16) -> &[Slot] {
        let slots = self.ring.as_ref().as_chunks().0;
        &slots[(usize::from(index) * self.segments_per_wqe) & (slots.len() - 1)..][..self.segments_per_wqe]
    }

    /// Writes a request, and returns the number that its completion will have.
    ///
    /// # Safety
    ///
    /// As for [`ReceiveQueue::post`](crate::ReceiveQueue::post). The queue holds one request fewer than it has entries.
    pub unsafe fn post(&mut self, sges: &[Sge]) -> u16 {
        let wqe = self.wqe(self.head);
        let pieces = sges.iter().chain([&END_OF_LIST]);
        wqe[1..].iter().zip(pieces).for_each(|(slot, sge)| segments::fill(slot, segments::data(sge)));
        let next = load(&wqe[0][0]) as u16;
        self.posted = self.posted.wrapping_add(1);
        core::mem::replace(&mut self.head, next)
    }

    pub fn ring_doorbell(&self) {
        // The card must not find an entry before it is whole.
        barrier::to_device();
        store(&self.record.as_ref()[0], self.posted.into());
    }

    /// Puts the entry of a request that has ended at the end of the list.
    pub fn free(&mut self, index: u16) {
        store(&self.wqe(self.tail)[0][0], index.into());
        self.tail = index;
    }
}
