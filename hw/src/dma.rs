//! Memory that the process and a device share.
#![allow(unsafe_code, reason = "a handle keeps a pointer into its mapping, to spare the hot path a lookup")]

use std::any::Any;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use crate::{HostMemory, MAX_DMA_SIZE};

struct Allocation {
    /// Comes first, so that the device loses the memory before the process does.
    _mapping: Box<dyn Any + Send + Sync>,
    memory: Arc<HostMemory>,
    /// The device address of each piece.
    pieces: Arc<[u64]>,
}

/// A run of DMA memory. It is contiguous for the process, and for the device in pieces of [`MAX_DMA_SIZE`].
///
/// Values are copied in and out, since the device may write at any time. Longer copies than a word happen in no
/// particular order: see [`crate::barrier`]. A range outside the memory is a bug in the driver, and panics. Clones and
/// [parts](Self::part) keep the whole allocation alive.
#[derive(Clone)]
pub struct Dma {
    allocation: Arc<Allocation>,
    offset: usize,
    size: usize,
    start: NonNull<u8>,
}

// SAFETY: `start` points into the allocation, which is `Send`.
unsafe impl Send for Dma {}
// SAFETY: its bytes are reached through atomics only.
unsafe impl Sync for Dma {}

impl Dma {
    /// `pieces` has the device address of each piece. The device can reach them until `mapping` is dropped.
    pub fn new(memory: Arc<HostMemory>, pieces: Arc<[u64]>, mapping: impl Any + Send + Sync) -> Self {
        let (size, start) = (memory.size(), memory.start());
        Self {
            allocation: Arc::new(Allocation { _mapping: Box::new(mapping), memory, pieces }),
            offset: 0,
            size,
            start,
        }
    }

    /// Memory that is contiguous for the device too.
    pub fn contiguous(memory: Arc<HostMemory>, address: u64, mapping: impl Any + Send + Sync) -> Self {
        let pieces = (address..address + memory.size() as u64).step_by(MAX_DMA_SIZE).collect();
        Self::new(memory, pieces, mapping)
    }

    /// A new handle of the same bytes. `guard` is dropped with the last of its clones and parts, before the memory.
    #[must_use]
    pub fn guarded(&self, guard: impl Any + Send + Sync) -> Self {
        let Allocation { memory, pieces, .. } = &*self.allocation;
        Self::new(memory.clone(), pieces.clone(), (guard, self.clone())).part(self.offset, self.size)
    }

    /// `offset` is a multiple of four.
    #[must_use]
    pub fn part(&self, offset: usize, size: usize) -> Self {
        assert!(offset.is_multiple_of(4), "DMA memory is divided between words");
        let (allocation, place) = (self.allocation.clone(), self.place(offset, size));
        // SAFETY: `place` found the offset to lie within this run.
        Self { allocation, offset: place, size, start: unsafe { self.start.add(offset) } }
    }

    /// Whether it has a clone or a part.
    pub(crate) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.allocation) > 1
    }

    pub fn downgrade(&self) -> WeakDma {
        WeakDma { allocation: Arc::downgrade(&self.allocation), offset: self.offset, size: self.size }
    }

    /// Where the device finds the first byte.
    pub fn address(&self) -> u64 {
        self.address_of(0)
    }

    /// Where the device finds any byte.
    #[inline]
    pub fn address_of(&self, offset: usize) -> u64 {
        let place = self.offset + offset;
        self.allocation.pieces[place / MAX_DMA_SIZE] + (place % MAX_DMA_SIZE) as u64
    }

    /// Where the device finds each page of the first `length` bytes.
    pub fn pages(&self, length: usize, page_size: usize) -> Vec<u64> {
        (0..length).step_by(page_size).map(|offset| self.address_of(offset)).collect()
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The first byte. Whoever uses it must keep away from what the device or another handle may be touching.
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    #[inline]
    fn place(&self, offset: usize, len: usize) -> usize {
        assert!(offset <= self.size && len <= self.size - offset, "access outside DMA memory");
        self.offset + offset
    }

    pub fn read(&self, offset: usize, data: &mut [u8]) {
        self.allocation.memory.read(self.place(offset, data.len()), data);
    }

    pub fn write(&self, offset: usize, data: &[u8]) {
        self.allocation.memory.write(self.place(offset, data.len()), data);
    }

    /// One access.
    pub fn read_be32(&self, offset: usize) -> u32 {
        u32::from_be(self.as_ref()[offset / 4].load(Relaxed))
    }

    pub fn write_be32(&self, offset: usize, value: u32) {
        self.as_ref()[offset / 4].store(value.to_be(), Relaxed);
    }

    /// As [`Self::read`], in the widest accesses that the processor has.
    ///
    /// # Safety
    ///
    /// Neither the device nor another handle may write to these bytes meanwhile.
    #[inline]
    pub unsafe fn copy_out(&self, offset: usize, data: &mut [u8]) {
        self.place(offset, data.len());
        // SAFETY: `place` found the bytes to lie within this run, and the caller has them to itself.
        unsafe { self.start.add(offset).as_ptr().copy_to_nonoverlapping(data.as_mut_ptr(), data.len()) };
    }

    /// As [`Self::write`], in the widest accesses that the processor has.
    ///
    /// # Safety
    ///
    /// Neither the device nor another handle may touch these bytes meanwhile.
    #[inline]
    pub unsafe fn copy_in(&self, offset: usize, data: &[u8]) {
        self.place(offset, data.len());
        // SAFETY: as in `copy_out`.
        unsafe { self.start.add(offset).as_ptr().copy_from_nonoverlapping(data.as_ptr(), data.len()) };
    }

    pub(crate) fn zero(&self) {
        self.as_ref().iter().for_each(|word| word.store(0, Relaxed));
    }
}

impl AsRef<[AtomicU32]> for Dma {
    #[inline]
    fn as_ref(&self) -> &[AtomicU32] {
        // SAFETY: the words lie in the mapping, which outlives the borrow. That starts a page and parts start a word,
        // so they are aligned. Atomics may change behind a shared reference, and users of `start` keep away.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr().cast(), self.size / 4) }
    }
}

/// A handle that does not keep its memory alive.
#[derive(Clone)]
pub struct WeakDma {
    allocation: Weak<Allocation>,
    offset: usize,
    size: usize,
}

impl WeakDma {
    pub fn upgrade(&self) -> Option<Dma> {
        let allocation = self.allocation.upgrade()?;
        let (size, start) = (allocation.memory.size(), allocation.memory.start());
        Some(Dma { allocation, offset: 0, size, start }.part(self.offset, self.size))
    }
}
