//! DMA memory that stays allocated until its card has stopped.

use std::collections::BTreeMap;
use std::sync::Arc;

use hw::{DmaMemory, HostMemory, MAX_DMA_SIZE, PAGE_SIZE, PciDevice};
use mad::Layout;

/// Parts of a shared page start on cache lines of their own.
const SMALL_ALIGNMENT: usize = 64;

/// A run of DMA memory. Offsets count from its start.
#[derive(Clone)]
pub struct Buffer {
    memory: Arc<dyn DmaMemory>,
    start: usize,
    size: usize,
}

impl Buffer {
    pub fn address(&self) -> u64 {
        self.address_of(0)
    }

    pub fn address_of(&self, offset: usize) -> u64 {
        self.memory.address_of(self.start + offset)
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn part(&self, offset: usize, size: usize) -> Self {
        Self { memory: self.memory.clone(), start: self.place(offset, size), size }
    }

    fn place(&self, offset: usize, len: usize) -> usize {
        assert!(offset + len <= self.size, "access outside a DMA buffer");
        self.start + offset
    }

    pub fn read(&self, offset: usize, data: &mut [u8]) {
        self.memory.read(self.place(offset, data.len()), data);
    }

    pub fn write(&self, offset: usize, data: &[u8]) {
        self.memory.write(self.place(offset, data.len()), data);
    }

    pub fn read_be32(&self, offset: usize) -> u32 {
        self.memory.read_be32(self.place(offset, 4))
    }

    pub fn write_be32(&self, offset: usize, value: u32) {
        self.memory.write_be32(self.place(offset, 4), value);
    }

    pub fn store<L: Layout>(&self, offset: usize, value: &L) {
        self.write(offset, value.as_bytes());
    }
}

/// Holds on to every allocation of one card, so that dropping a queue cannot free what the card still uses.
#[derive(Default)]
pub struct Pool {
    /// By address.
    allocations: BTreeMap<u64, Buffer>,
    /// What is left of the page that small buffers share.
    spare: Option<Buffer>,
}

impl Pool {
    /// Zeroed whole pages, aligned as [`PciDevice::allocate_dma`] says. Only up to its limit are they contiguous.
    pub fn pages(&mut self, device: &mut dyn PciDevice, size: usize) -> hw::Result<Buffer> {
        let size = size.next_multiple_of(PAGE_SIZE);
        if size > MAX_DMA_SIZE {
            return self.region(device, size).map(|(buffer, _)| buffer);
        }
        Ok(self.keep(device.allocate_dma(size)?.into(), size))
    }

    /// Zeroed whole pages that the process can address too.
    pub fn region(&mut self, device: &mut dyn PciDevice, size: usize) -> hw::Result<(Buffer, Arc<HostMemory>)> {
        let size = size.next_multiple_of(PAGE_SIZE);
        let region = device.allocate_region(size)?;
        let host = region.host().clone();
        Ok((self.keep(Arc::new(region), size), host))
    }

    fn keep(&mut self, memory: Arc<dyn DmaMemory>, size: usize) -> Buffer {
        let buffer = Buffer { memory, start: 0, size };
        self.allocations.insert(buffer.address(), buffer.clone());
        buffer
    }

    /// Lets go of pages that the card is known to have finished with.
    pub fn release(&mut self, pages: &Buffer) {
        self.allocations.remove(&pages.address());
    }

    /// `pages` zeroed pages in pieces, each a power of two that is aligned to its size.
    pub fn scattered(&mut self, device: &mut dyn PciDevice, pages: usize) -> hw::Result<Vec<Buffer>> {
        let mut pieces = Vec::new();
        let mut left = pages * PAGE_SIZE;
        while left > 0 {
            let size = MAX_DMA_SIZE.min(1 << left.ilog2());
            pieces.push(self.pages(device, size)?);
            left -= size;
        }
        Ok(pieces)
    }

    /// A few zeroed bytes, such as a doorbell record.
    pub fn small(&mut self, device: &mut dyn PciDevice, size: usize) -> hw::Result<Buffer> {
        let room = size.next_multiple_of(SMALL_ALIGNMENT);
        let page = match self.spare.take().filter(|spare| spare.size >= room) {
            Some(spare) => spare,
            None => self.pages(device, room)?,
        };
        self.spare = Some(page.part(room, page.size - room));
        Ok(page.part(0, size))
    }

    /// Never frees the memory, for a card that could not be stopped.
    pub fn leak(&mut self) {
        std::mem::forget(std::mem::take(self));
    }
}
