//! The memory of a queue that the card fills: a CQ or an EQ.

use std::sync::atomic::{Ordering, fence};

use super::{Hca, INDEX_MASK};
use crate::record::{Rule, Verdict, require};

const PAGE: u64 = 4096;

/// Where an entry lies in its slot.
#[derive(Clone, Copy, Default)]
pub(crate) struct Slot {
    pub stride: u64,
    pub offset: u64,
    pub entry_size: u64,
}

/// An entry is valid when the ownership bit in its last byte equals the parity of the lap.
pub(crate) struct Ring<P> {
    pub pages: P,
    pub slot: Slot,
    pub len: u32,
    pub producer: u32,
    pub consumer: u32,
    pub ignores_overrun: bool,
}

impl<P> Ring<P> {
    pub fn new(pages: P, slot: Slot, log_len: u32) -> Self {
        Self { pages, slot, len: 1 << log_len, producer: 0, consumer: 0, ignores_overrun: false }
    }

    /// The entries that the driver has not taken.
    pub fn unread(&self) -> u32 {
        self.producer.wrapping_sub(self.consumer) & INDEX_MASK
    }

    pub fn is_full(&self) -> bool {
        self.unread() >= self.len && !self.ignores_overrun
    }

    /// Stores the next entry, with its ownership bit last. The caller advances the producer index.
    pub fn store<H: Hca<Pages = P>>(&self, hca: &H, entry: &mut [u8]) -> Verdict {
        let last_word = entry.len() - 4;
        if self.producer & self.len != 0 {
            entry[last_word + 3] |= H::LAYOUT.owner;
        }
        let at = u64::from(self.producer % self.len) * self.slot.stride + self.slot.offset;
        hca.walk_pages(&self.pages, at, entry.len(), |address, _| {
            hca.bus().write(address, &entry[..last_word])?;
            fence(Ordering::Release);
            hca.bus().write(address + last_word as u64, &entry[last_word..])
        })
    }

    /// The ownership bit with which a slot reads as empty when the driver next comes to it.
    fn empty_mark<H: Hca>(&self, slot: u64) -> u8 {
        let odd_lap = (self.producer & self.len != 0) != (slot < u64::from(self.producer % self.len));
        if odd_lap { 0 } else { H::LAYOUT.owner }
    }

    /// Calls `visit` with the offset of each page, a zeroed buffer of its length, and the number of its first slot.
    fn for_each_page(&self, mut visit: impl FnMut(u64, &mut [u8], u64) -> Verdict) -> Verdict {
        let size = u64::from(self.len) * self.slot.stride;
        let visit = |at| visit(at, &mut [0; PAGE as usize][..size.min(PAGE) as usize], at / self.slot.stride);
        (0..size).step_by(PAGE as usize).try_for_each(visit)
    }

    fn last_bytes<'a>(&self, page: &'a mut [u8]) -> impl Iterator<Item = &'a mut u8> + use<'a, P> {
        let Slot { stride, offset, entry_size } = self.slot;
        page.iter_mut().skip((offset + entry_size - 1) as usize).step_by(stride as usize)
    }

    /// Marks every slot as empty.
    pub fn initialise<H: Hca<Pages = P>>(&self, hca: &H) -> Verdict {
        self.for_each_page(|at, page, first| {
            (first..).zip(self.last_bytes(page)).for_each(|(slot, last)| *last = self.empty_mark::<H>(slot));
            hca.walk_pages(&self.pages, at, page.len(), |address, piece| hca.bus().write(address, &page[piece]))
        })
    }

    /// For a ring that the driver has to prepare. `is_invalid` tells a last byte that reads as empty on any lap.
    pub fn require_empty<H: Hca<Pages = P>>(&self, hca: &H, is_invalid: fn(u8) -> bool) -> Verdict {
        self.for_each_page(|at, page, first| {
            hca.read_pages(&self.pages, at, page)?;
            for (slot, last) in (first..).zip(self.last_bytes(page)) {
                let empty = is_invalid(*last) || *last & H::LAYOUT.owner == self.empty_mark::<H>(slot);
                require!(empty, Rule::UnstampedQueue, "entry {slot} already reads as valid");
            }
            Ok(())
        })
    }
}
