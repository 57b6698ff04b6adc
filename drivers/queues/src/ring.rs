//! A ring that the card fills and software empties: an event or completion queue.
//!
//! The last byte of an entry holds an owner bit whose meaning flips on each lap; on the first, zero means valid. An
//! entry's content is at its end (Linux mlx4/eq.c `get_eqe`, `next_eqe_sw`; hw/mlx4/cq.c and hw/mlx5/cq.c
//! `get_sw_cqe`; mlx5/core/lib/eq.h `next_eqe_sw`).

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use crate::Memory;
use crate::memory::{load, store};

pub struct Ring<M> {
    memory: M,
    /// A power of two.
    entries: u32,
    words_per_entry: usize,
    /// The mask of the owner bit, in an entry's last word.
    pub owner: u32,
    /// The same, as it lies in memory.
    raw_owner: u32,
    consumed: u32,
    /// Where the next entry's last word is, and its owner bit as it lies in memory once the card has written it.
    next: (usize, u32),
}

impl<M: Memory> Ring<M> {
    /// Fills the ring with entries that the card has not written: `filler`, then `last`, which has the owner bit set.
    pub fn new(memory: M, stride: usize, owner: u32, [filler, last]: [u32; 2]) -> Self {
        let (words, words_per_entry) = (memory.as_ref(), stride / 4);
        let entries = (words.len() / words_per_entry) as u32;
        assert!(
            entries.is_power_of_two() && words.len().is_multiple_of(words_per_entry),
            "a ring has a power of two of entries"
        );
        for (index, word) in (1usize..).zip(words) {
            store(word, if index.is_multiple_of(words_per_entry) { last } else { filler });
        }
        Self {
            memory,
            entries,
            words_per_entry,
            owner,
            raw_owner: owner.to_be(),
            consumed: 0,
            next: (words_per_entry - 1, 0),
        }
    }

    pub fn entries(&self) -> u32 {
        self.entries
    }

    #[inline(always)]
    pub fn consumed(&self) -> u32 {
        self.consumed
    }

    #[inline(always)]
    pub fn advance(&mut self, count: u32) {
        self.consumed = self.consumed.wrapping_add(count);
        let end = ((self.consumed & (self.entries - 1)) as usize + 1) * self.words_per_entry;
        self.next = (end - 1, if self.consumed & self.entries == 0 { 0 } else { self.raw_owner });
    }

    /// The same for one entry.
    #[inline(always)]
    pub fn step(&mut self) {
        self.consumed = self.consumed.wrapping_add(1);
        self.next.0 += self.words_per_entry;
        if self.next.0 >= self.memory.as_ref().len() {
            self.next = (self.words_per_entry - 1, self.next.1 ^ self.raw_owner);
        }
    }

    /// The ring as far as the end of the next entry, if the card has written that. It may be read after a barrier.
    #[inline(always)]
    pub fn peek(&self) -> Option<&[AtomicU32]> {
        let words = self.memory.as_ref();
        (words[self.next.0].load(Relaxed) & self.raw_owner == self.next.1).then(|| &words[..=self.next.0])
    }

    /// How many entries have been taken, as the card counts: in 24 bits.
    #[inline(always)]
    pub fn consumer_index(&self) -> u32 {
        self.consumed & 0xff_ffff
    }

    /// The entry in which the card puts its `count`th.
    #[inline(always)]
    pub fn entry(&self, count: u32) -> &[AtomicU32] {
        &self.memory.as_ref()[(count & (self.entries - 1)) as usize * self.words_per_entry..][..self.words_per_entry]
    }

    /// The last `WORDS` of the `count`th entry, if the card has written it. They may be read after a barrier.
    #[inline(always)]
    pub fn written<const WORDS: usize>(&self, count: u32) -> Option<&[AtomicU32; WORDS]> {
        let content = self.entry(count).last_chunk::<WORDS>()?;
        ((load(&content[WORDS - 1]) & self.owner != 0) == (count & self.entries != 0)).then_some(content)
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.peek().is_none()
    }
}
