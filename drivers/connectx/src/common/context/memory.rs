//! The memory that one context may name. Without this check, a client could point the card at another's memory, or at
//! memory that has been freed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use control::{ErrorKind, MrInit, Result};
use hw::{ClientDma, Dma, MAX_DMA_SIZE, WeakDma};

use crate::common::lock;
use crate::common::objects::Pinned;

enum Piece {
    Own(usize, WeakDma),
    Client(Arc<ClientDma>),
}

/// Each contiguous piece, by its device address.
type Pieces = Arc<Mutex<BTreeMap<u64, Piece>>>;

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

fn refuse(address: u64, problem: &str) -> control::Error {
    ErrorKind::Invalid.because(format!("device address {address:#x} is {problem}"))
}

fn aligned(address: u64, size: usize) -> Result<Range<u64>> {
    let end = address.checked_add(size as u64).filter(|_| address.is_multiple_of(size as u64));
    Ok(address..end.ok_or_else(|| refuse(address, "not aligned"))?)
}

impl ContextMemory {
    /// Lists fresh memory for as long as the returned handle, or an object made of it, lives.
    pub fn add(&self, memory: &Dma) -> Dma {
        let addresses = memory.pages(memory.size(), MAX_DMA_SIZE);
        let listed = memory.guarded(Listed { pieces: self.0.clone(), addresses: addresses.clone() });
        let sizes = (0..memory.size()).step_by(MAX_DMA_SIZE).map(|offset| MAX_DMA_SIZE.min(memory.size() - offset));
        lock(&self.0).extend(addresses.into_iter().zip(sizes.map(|size| Piece::Own(size, listed.downgrade()))));
        listed
    }

    pub fn count(&self) -> usize {
        lock(&self.0).len()
    }

    /// Lists another process's memory, and returns its address.
    pub fn add_clients(&self, memory: ClientDma) -> u64 {
        let address = memory.addresses.start;
        lock(&self.0).insert(address, Piece::Client(Arc::new(memory)));
        address
    }

    pub fn remove_clients(&self, address: u64) -> Result<()> {
        let mut pieces = lock(&self.0);
        match pieces.get(&address) {
            Some(Piece::Client(memory)) if Arc::strong_count(memory) == 1 => {
                pieces.remove(&address);
                Ok(())
            }
            Some(Piece::Client(_)) => Err(ErrorKind::Busy.because(format!("the card still uses {address:#x}"))),
            _ => Err(refuse(address, "not this context's")),
        }
    }

    /// The allocations that hold `size` bytes at each of these addresses, which must be aligned to that size.
    pub fn pin(&self, addresses: &[u64], size: usize) -> Result<Vec<Pinned>> {
        self.pin_ranges(addresses.iter().map(|&address| aligned(address, size)))
    }

    /// The card keeps to a region's bounds, so the rest of its first and last page may be anybody's.
    pub fn pin_region(&self, init: &MrInit) -> Result<Vec<Pinned>> {
        let size = init.page_size as u64;
        let (start, end) = (init.iova % size, init.iova % size + init.length);
        self.pin_ranges(init.pages.iter().zip((0..).step_by(init.page_size)).map(|(&address, before)| {
            aligned(address, init.page_size)
                .map(|_| address + start.saturating_sub(before)..address + size.min(end - before))
        }))
    }

    fn pin_ranges(&self, ranges: impl Iterator<Item = Result<Range<u64>>>) -> Result<Vec<Pinned>> {
        let (mut pinned, mut last) = (Vec::new(), 0..0);
        for range in ranges {
            let range = range?;
            if range.start < last.start || range.end > last.end {
                let found = self.piece_at(range.start).filter(|(piece, _)| range.end <= piece.end);
                let (piece, memory) = found.ok_or_else(|| refuse(range.start, "not this context's"))?;
                pinned.push(memory);
                last = piece;
            }
        }
        Ok(pinned)
    }

    fn piece_at(&self, address: u64) -> Option<(Range<u64>, Pinned)> {
        match lock(&self.0).range(..=address).next_back()? {
            (&start, Piece::Own(size, memory)) => Some((start..start + *size as u64, Pinned::Own(memory.upgrade()?))),
            (_, Piece::Client(memory)) => Some((memory.addresses.clone(), Pinned::Client(memory.clone()))),
        }
    }
}
