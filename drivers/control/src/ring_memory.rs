//! The memory of a queue: its ring, then its doorbell record.

use hw::{Dma, PAGE_SIZE};
use queues::{CqeFormat, RECORD_SIZE};

use crate::{CqInit, CqRing};

/// The record has a cache line to itself, so that writing it never takes a ring's line from the card.
const RECORD_ALIGNMENT: usize = 128;

pub struct RingMemory {
    pub ring: Dma,
    pub record: Dma,
}

impl RingMemory {
    /// Divides what `allocate` gives, which starts a page.
    pub fn new<E>(ring_size: usize, allocate: impl FnOnce(usize) -> Result<Dma, E>) -> Result<Self, E> {
        let record = ring_size.next_multiple_of(RECORD_ALIGNMENT);
        let memory = allocate(record + RECORD_SIZE)?;
        Ok(Self { ring: memory.part(0, ring_size), record: memory.part(record, RECORD_SIZE) })
    }

    /// A completion queue on it.
    pub fn cq_init(&self, format: CqeFormat, uar: u32) -> CqInit {
        let entry_size = format.size();
        let ring = CqRing { entries: (self.ring.size() / entry_size) as u32, entry_size, pages: self.pages() };
        CqInit { ring, record: self.record.address(), uar, ignores_overrun: false }
    }

    /// The ring, as the verbs name it.
    pub fn pages(&self) -> Vec<u64> {
        self.ring.pages(self.ring.size(), PAGE_SIZE)
    }
}
