//! DMA memory of any size, which the process can also address directly.

use std::any::Any;
use std::sync::Arc;

use crate::{DmaMemory, HostMemory, MAX_DMA_SIZE};

/// Memory that is contiguous for the process, and for the device in pieces of [`MAX_DMA_SIZE`].
pub struct Region {
    /// Comes first, so that the device loses the memory before the process does.
    _mapping: Box<dyn Any + Send + Sync>,
    memory: Arc<HostMemory>,
    pieces: Vec<u64>,
}

impl Region {
    /// `pieces` has the device address of each piece. The device can reach them until `mapping` is dropped.
    pub fn new(memory: Arc<HostMemory>, pieces: Vec<u64>, mapping: impl Any + Send + Sync) -> Self {
        Self { _mapping: Box::new(mapping), memory, pieces }
    }

    /// A region that is contiguous for the device too.
    pub fn contiguous(memory: Arc<HostMemory>, address: u64, mapping: impl Any + Send + Sync) -> Self {
        let pieces = (address..address + memory.size() as u64).step_by(MAX_DMA_SIZE).collect();
        Self::new(memory, pieces, mapping)
    }

    /// Another handle of the same memory, which keeps this one alive.
    pub fn share(self: &Arc<Self>) -> Self {
        Self::new(self.memory.clone(), self.pieces.clone(), self.clone())
    }

    pub fn host(&self) -> &Arc<HostMemory> {
        &self.memory
    }
}

impl DmaMemory for Region {
    fn address(&self) -> u64 {
        self.address_of(0)
    }

    fn address_of(&self, offset: usize) -> u64 {
        self.pieces[offset / MAX_DMA_SIZE] + (offset % MAX_DMA_SIZE) as u64
    }

    fn size(&self) -> usize {
        self.memory.size()
    }

    fn read(&self, offset: usize, data: &mut [u8]) {
        self.memory.read(offset, data);
    }

    fn write(&self, offset: usize, data: &[u8]) {
        self.memory.write(offset, data);
    }
}
