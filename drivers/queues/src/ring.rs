//! A ring that the card fills and software empties: an event or completion queue.
//!
//! The last byte of an entry holds an owner bit whose meaning flips on each lap; on the first, zero means valid. An
//! entry's content is at its end (Linux mlx4/eq.c `get_eqe`, `next_eqe_sw`; hw/mlx4/cq.c and hw/mlx5/cq.c
//! `get_sw_cqe`; mlx5/core/lib/eq.h `next_eqe_sw`).

use hw::barrier;

use crate::dma::Buffer;

/// `SIZE` bytes of content to an entry, with `OWNER` for the mask of the owner bit.
pub struct Ring<const SIZE: usize, const OWNER: u32> {
    memory: Buffer,
    entries: u32,
    stride: usize,
    consumed: u32,
}

impl<const SIZE: usize, const OWNER: u32> Ring<SIZE, OWNER> {
    /// Fills a power of two of entries with `unused`, a whole entry that has the owner bit set.
    pub fn new(memory: Buffer, entries: u32, unused: &[u8]) -> Self {
        (0..entries as usize).for_each(|index| memory.write(index * unused.len(), unused));
        Self { memory, entries, stride: unused.len(), consumed: 0 }
    }

    /// How many entries have been taken, as the card counts: in 24 bits.
    pub fn consumer_index(&self) -> u32 {
        self.consumed & 0xff_ffff
    }

    fn next_offset(&self) -> usize {
        ((self.consumed & (self.entries - 1)) as usize + 1) * self.stride - SIZE
    }

    pub fn is_empty(&self) -> bool {
        let owner = self.memory.read_be32(self.next_offset() + SIZE - 4) & OWNER != 0;
        owner != (self.consumed & self.entries != 0)
    }

    pub fn pop(&mut self) -> Option<[u8; SIZE]> {
        if self.is_empty() {
            return None;
        }
        barrier::from_device();
        let mut entry = [0; SIZE];
        self.memory.read(self.next_offset(), &mut entry);
        barrier::from_device();
        self.consumed = self.consumed.wrapping_add(1);
        Some(entry)
    }
}
