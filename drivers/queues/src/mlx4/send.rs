//! The ring of a send queue, whatever its transport.
//!
//! Sources, in Linux drivers/infiniband/hw/mlx4/qp.c: `set_kernel_sq_size`, `stamp_send_wqe`, `_mlx4_ib_post_send`.

use std::sync::Arc;

use hw::{Registers, barrier};

use super::hca::Hca;
use crate::common::segments::{ALIGNMENT, Entry};
use crate::dma::Buffer;

/// In a control segment, asks for a completion.
pub const COMPLETE: u8 = 3;
/// The unit in which the card reads ahead. It ignores a block that starts with the stamp, and no inline segment may
/// cross into the next.
pub const BLOCK: usize = 64;
const STAMP: u32 = u32::MAX;
const READ_AHEAD: usize = 2048;
const OWNER_BIT: u32 = 1 << 31;
/// The byte of the control segment that holds the request's size, in units of the segments' alignment.
const SIZE_BYTE: usize = 7;
const DOORBELL: usize = 0x14;

/// The entries that are kept free and stamped: all that the card may read ahead, and one more.
pub const fn headroom(stride: usize) -> u32 {
    (READ_AHEAD / stride) as u32 + 1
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
            queue.ring.write_be32(queue.offset(index) + 4, (stride / ALIGNMENT) as u32);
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
    pub fn post(&mut self, opcode: u8, entry: &mut Entry) {
        let bytes = entry.bytes();
        bytes[SIZE_BYTE] = (bytes.len() / ALIGNMENT) as u8;
        self.stamp(self.posted.wrapping_add(headroom(self.stride)));
        // The first word of a block makes the block valid, so it goes last, and the first block's last of all.
        let blocks = (self.offset(self.posted)..).step_by(BLOCK).zip(bytes.chunks(BLOCK));
        blocks.clone().for_each(|(offset, block)| self.ring.write(offset + 4, &block[4..]));
        barrier::to_device();
        blocks.skip(1).for_each(|(offset, block)| self.ring.write(offset, &block[..4]));
        barrier::to_device();
        let owner = if self.posted & self.entries == 0 { 0 } else { OWNER_BIT };
        self.ring.write_be32(self.offset(self.posted), owner | u32::from(opcode));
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
