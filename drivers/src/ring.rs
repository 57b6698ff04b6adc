//! A ring that the card fills and software empties: an event or completion queue.
//!
//! The last byte of an entry holds an owner bit whose meaning flips on each lap; on the first, zero means valid. In
//! a 64-byte entry the content is the second half (Linux mlx4/eq.c `get_eqe`, `next_eqe_sw`; hw/mlx4/cq.c
//! `get_sw_cqe`).

use hw::barrier;

use crate::dma::Buffer;

/// The size of an entry's content.
pub const CONTENT_SIZE: usize = 32;
const OWNER_BIT: u32 = 0x80;
/// What Linux fills a new ring with (mlx4/cq.c `mlx4_init_kernel_cqes`). It has the owner bit set.
const UNUSED: [u8; 64] = [0xcc; 64];

pub struct Ring {
    memory: Buffer,
    entries: u32,
    stride: usize,
    consumed: u32,
}

impl Ring {
    /// Marks every entry as the card's. `entries` is a power of two, and `stride` is 32 or 64.
    pub fn new(memory: Buffer, entries: u32, stride: usize) -> Self {
        (0..entries as usize).for_each(|index| memory.write(index * stride, &UNUSED[..stride]));
        Self { memory, entries, stride, consumed: 0 }
    }

    /// How many entries have been taken, as the card counts: in 24 bits.
    pub fn consumer_index(&self) -> u32 {
        self.consumed & 0xff_ffff
    }

    pub fn entries(&self) -> u32 {
        self.entries
    }

    fn next_offset(&self) -> usize {
        ((self.consumed & (self.entries - 1)) as usize + 1) * self.stride - CONTENT_SIZE
    }

    pub fn is_empty(&self) -> bool {
        let owner = self.memory.read_be32(self.next_offset() + CONTENT_SIZE - 4) & OWNER_BIT != 0;
        owner != (self.consumed & self.entries != 0)
    }

    pub fn pop(&mut self) -> Option<[u8; CONTENT_SIZE]> {
        if self.is_empty() {
            return None;
        }
        barrier::from_device();
        let mut entry = [0; CONTENT_SIZE];
        self.memory.read(self.next_offset(), &mut entry);
        barrier::from_device();
        self.consumed = self.consumed.wrapping_add(1);
        Some(entry)
    }
}
