//! The memory that one context may name. Without this check, a client could point the card at another's memory, or at
//! memory that has been freed.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use control::{ErrorKind, Result};
use hw::{Dma, MAX_DMA_SIZE, WeakDma};

use crate::common::lock;

/// By device address, each contiguous piece with its size.
type Pieces = Arc<Mutex<BTreeMap<u64, (usize, WeakDma)>>>;

#[derive(Default)]
pub struct ContextMemory(Pieces);

/// Takes an allocation off the list when the last of its users has dropped it.
struct Listed {
    pieces: Pieces,
    addresses: Vec<u64>,
}

impl Drop for Listed {
    fn drop(&mut self) {
        let mut pieces = lock(&self.pieces);
        self.addresses.iter().for_each(|address| _ = pieces.remove(address));
    }
}

impl ContextMemory {
    /// Lists fresh memory for as long as the returned handle, or an object made of it, lives.
    pub fn add(&self, memory: &Dma) -> Dma {
        let addresses = memory.pages(memory.size(), MAX_DMA_SIZE);
        let listed = memory.guarded(Listed { pieces: self.0.clone(), addresses: addresses.clone() });
        let sizes = (0..memory.size()).step_by(MAX_DMA_SIZE).map(|offset| MAX_DMA_SIZE.min(memory.size() - offset));
        lock(&self.0).extend(addresses.into_iter().zip(sizes.map(|size| (size, listed.downgrade()))));
        listed
    }

    /// The allocations that hold `size` bytes at each of these addresses, which must be aligned to that size.
    pub fn pin(&self, addresses: &[u64], size: usize) -> Result<Vec<Dma>> {
        let (mut pinned, mut last) = (Vec::<Dma>::new(), 0..0);
        for &address in addresses {
            let refuse = |problem| ErrorKind::Invalid.because(format!("device address {address:#x} is {problem}"));
            let end = address.checked_add(size as u64).filter(|_| address.is_multiple_of(size as u64));
            let end = end.ok_or_else(|| refuse("not aligned"))?;
            if address < last.start || end > last.end {
                let piece = lock(&self.0).range(..=address).next_back().map(|(&start, piece)| (start, piece.clone()));
                let found =
                    piece.and_then(|(start, (size, memory))| Some((start..start + size as u64, memory.upgrade()?)));
                let (range, memory) =
                    found.filter(|(range, _)| end <= range.end).ok_or_else(|| refuse("not this context's"))?;
                pinned.push(memory);
                last = range;
            }
        }
        Ok(pinned)
    }
}
