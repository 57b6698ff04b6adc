//! The ring of a send queue, whatever its transport.
//!
//! Sources, in Linux drivers/infiniband/hw/mlx4/qp.c: `set_kernel_sq_size`, `stamp_send_wqe`, `_mlx4_ib_post_send`.

use std::sync::Arc;

use hw::{Registers, barrier};
use mad::Layout;

use super::hca::Hca;
use crate::dma::Buffer;

pub const OPCODE_SEND: u32 = 0x0a;
/// In a control segment, asks for a completion.
pub const COMPLETE: u8 = 3;
/// The unit in which the card reads ahead. It ignores a block that starts with the stamp.
const BLOCK: usize = 64;
const STAMP: u32 = u32::MAX;
const READ_AHEAD: usize = 2048;
const OWNER_BIT: u32 = 1 << 31;
const INLINE: u32 = 1 << 31;
/// The byte of the control segment that holds the request's size, in units of the segments' alignment.
const SIZE_BYTE: usize = 7;
const SEGMENT_ALIGNMENT: usize = 16;
const LONGEST_STRIDE: usize = 256;
const DOORBELL: usize = 0x14;

/// The entries that are kept free and stamped: all that the card may read ahead, and one more.
pub const fn headroom(stride: usize) -> u32 {
    (READ_AHEAD / stride) as u32 + 1
}

/// A request being put together from its segments.
pub struct Entry {
    bytes: [u8; LONGEST_STRIDE],
    len: usize,
}

impl Entry {
    pub fn new(control: &impl Layout) -> Self {
        let mut entry = Self { bytes: [0; _], len: 0 };
        entry.add(control);
        entry
    }

    pub fn add(&mut self, segment: &impl Layout) {
        self.append(segment.as_bytes());
    }

    /// An inline segment may not cross into the next block, so the data may take several.
    pub fn add_inline(&mut self, mut data: &[u8]) {
        while !data.is_empty() {
            let (piece, rest) = data.split_at(data.len().min(BLOCK - self.len % BLOCK - 4));
            self.append(&(INLINE | piece.len() as u32).to_be_bytes());
            self.append(piece);
            data = rest;
        }
        self.len = self.len.next_multiple_of(SEGMENT_ALIGNMENT);
    }

    fn append(&mut self, bytes: &[u8]) {
        self.bytes[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }
}

pub struct SendQueue {
    ring: Buffer,
    entries: u32,
    stride: usize,
    posted: u32,
    announced: u32,
    qp: u32,
    doorbells: Arc<dyn Registers>,
    doorbell: usize,
}

impl SendQueue {
    /// Marks every entry of `ring`, a power of two of them, as not yet written.
    pub fn new(hca: &Hca, qp: u32, ring: Buffer, stride: usize) -> Self {
        let (entries, doorbells, doorbell) =
            ((ring.size() / stride) as u32, hca.doorbells.clone(), hca.doorbell(DOORBELL));
        let queue = Self { ring, entries, stride, posted: 0, announced: 0, qp, doorbells, doorbell };
        for index in 0..entries {
            queue.ring.write_be32(queue.offset(index), OWNER_BIT);
            queue.ring.write_be32(queue.offset(index) + 4, (stride / SEGMENT_ALIGNMENT) as u32);
            queue.stamp(index);
        }
        queue
    }

    fn offset(&self, count: u32) -> usize {
        (count & (self.entries - 1)) as usize * self.stride
    }

    fn stamp(&self, count: u32) {
        (BLOCK..self.stride).step_by(BLOCK).for_each(|block| self.ring.write_be32(self.offset(count) + block, STAMP));
    }

    /// How many requests have been written.
    pub fn posted(&self) -> u32 {
        self.posted
    }

    /// Writes a request. The [`headroom`] must still be free after it.
    pub fn post(&mut self, opcode: u32, entry: &mut Entry) {
        entry.bytes[SIZE_BYTE] = (entry.len / SEGMENT_ALIGNMENT) as u8;
        self.stamp(self.posted.wrapping_add(headroom(self.stride)));
        // The first word of a block makes the block valid, so it goes last, and the first block's last of all.
        let blocks = (self.offset(self.posted)..).step_by(BLOCK).zip(entry.bytes[..entry.len].chunks(BLOCK));
        blocks.clone().for_each(|(offset, block)| self.ring.write(offset + 4, &block[4..]));
        barrier::to_device();
        blocks.skip(1).for_each(|(offset, block)| self.ring.write(offset, &block[..4]));
        barrier::to_device();
        let owner = if self.posted & self.entries == 0 { 0 } else { OWNER_BIT };
        self.ring.write_be32(self.offset(self.posted), owner | opcode);
        self.posted = self.posted.wrapping_add(1);
    }

    /// Rings the doorbell, if anything has been posted since the last time.
    pub fn announce(&mut self) {
        if self.announced != self.posted {
            self.announced = self.posted;
            barrier::to_device();
            self.doorbells.write_be32(self.doorbell, self.qp << 8);
        }
    }
}
