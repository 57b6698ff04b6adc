//! The host as the card sees it: an IOMMU's worth of memory, and interrupt lines.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use super::record::{Rule, Verdict, refusal, require};

/// The most MSI-X vectors that any modelled card has.
const VECTORS: usize = 128;

/// Bytes that the driver shares with the card. Callers stay within bounds.
pub(crate) trait Memory: Send + Sync {
    fn read(&self, offset: usize, data: &mut [u8]) -> Verdict;
    fn write(&self, offset: usize, data: &[u8]);

    /// Whether it belongs to a process whose doorbells the card has to [look for](crate::prefetcher).
    fn is_clients(&self) -> bool {
        false
    }
}

/// A run of bus addresses and the memory behind it.
#[derive(Clone)]
pub(crate) struct Window {
    pub memory: Arc<dyn Memory>,
    pub offset: usize,
    pub len: u64,
    pub writable: bool,
}

/// Writes to a client cost a system call each, so those of a long message's packets are joined, up to a limit.
const JOINED_WRITES: RangeInclusive<usize> = 1024..=4096;
const MOST_JOINED: usize = 64 << 10;

/// Writes that are still on their way, as posted writes are on PCIe. Only a read of the driver's memory overtakes them.
#[derive(Default)]
struct PostedWrites {
    to: Option<(Arc<dyn Memory>, usize)>,
    bytes: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Bus {
    windows: BTreeMap<u64, Window>,
    posted: RefCell<PostedWrites>,
    /// A copy of the bus-master bit of configuration space.
    pub(crate) master: bool,
    /// The eventfd of each MSI-X vector.
    vectors: BTreeMap<usize, File>,
    /// Vectors that fired before they had an eventfd, as in a pending-bit array.
    pending: u128,
    /// The eventfd of the interrupt pin.
    pub pin: Option<File>,
}

impl Bus {
    pub fn map(&mut self, address: u64, window: Window) {
        self.unmap(address, window.len);
        self.windows.insert(address, window);
    }

    /// The range need not match what was mapped, and may run past the end of the address space.
    pub fn unmap(&mut self, address: u64, len: u64) {
        self.flush();
        let end = address.saturating_add(len);
        while let Some((&start, window)) = self.windows.range(..end).next_back() {
            let window_end = start.saturating_add(window.len);
            if window_end <= address || len == 0 {
                break;
            }
            let window = window.clone();
            self.windows.remove(&start);
            if window_end > end {
                let offset = window.offset + (end - start) as usize;
                self.windows.insert(end, Window { offset, len: window_end - end, ..window.clone() });
            }
            if start < address {
                self.windows.insert(start, Window { len: address - start, ..window });
            }
        }
    }

    /// How many mappings there are, and their total size.
    pub(crate) fn mapped(&self) -> (usize, u64) {
        (self.windows.len(), self.windows.values().map(|window| window.len).sum())
    }

    /// Calls `access` with each piece of the range: its memory, the offset there, and its place in the range.
    fn walk(
        &self,
        address: u64,
        len: usize,
        write: bool,
        mut access: impl FnMut(&Arc<dyn Memory>, usize, Range<usize>) -> Verdict,
    ) -> Verdict {
        require!(self.master, Rule::UnmappedDma, "DMA at {address:#x} while bus mastering is off");
        let mut done = 0;
        while done < len {
            let at = address.wrapping_add(done as u64);
            let found = self.windows.range(..=at).next_back().filter(|(start, window)| at - **start < window.len);
            let (start, window) = found.ok_or_else(|| refusal!(Rule::UnmappedDma, "nothing is mapped at {at:#x}"))?;
            require!(window.writable || !write, Rule::UnmappedDma, "{at:#x} is mapped read-only");
            let piece = (window.len - (at - start)).min((len - done) as u64) as usize;
            access(&window.memory, window.offset + (at - start) as usize, done..done + piece)?;
            done += piece;
        }
        Ok(())
    }

    pub(crate) fn require_writable(&self, address: u64, len: usize) -> Verdict {
        self.walk(address, len, true, |_, _, _| Ok(()))
    }

    pub(crate) fn read(&self, address: u64, data: &mut [u8]) -> Verdict {
        self.walk(address, data.len(), false, |memory, offset, piece| {
            if memory.is_clients() {
                self.flush();
            }
            memory.read(offset, &mut data[piece])
        })
    }

    pub(crate) fn write(&self, address: u64, data: &[u8]) -> Verdict {
        self.walk(address, data.len(), true, |memory, offset, piece| {
            let posted = self.posted.borrow();
            let follows = |(to, start): &(_, usize)| Arc::ptr_eq(to, memory) && start + posted.bytes.len() == offset;
            let may_wait = memory.is_clients() && JOINED_WRITES.contains(&piece.len());
            let is_joined = may_wait && posted.to.as_ref().is_some_and(follows) && posted.bytes.len() < MOST_JOINED;
            drop(posted);
            if !is_joined {
                self.flush();
            }
            if may_wait {
                let mut posted = self.posted.borrow_mut();
                posted.to.get_or_insert_with(|| (memory.clone(), offset));
                posted.bytes.extend_from_slice(&data[piece]);
            } else {
                memory.write(offset, &data[piece]);
            }
            Ok(())
        })
    }

    /// Finishes the writes that are on their way. Call it before anybody is told of them.
    pub(crate) fn flush(&self) {
        let mut posted = self.posted.borrow_mut();
        if let Some((memory, offset)) = posted.to.take() {
            memory.write(offset, &posted.bytes);
            posted.bytes.clear();
        }
    }

    pub(crate) fn is_clients(&self, address: u64) -> bool {
        self.windows.range(..=address).next_back().is_some_and(|(_, window)| window.memory.is_clients())
    }

    pub(crate) fn read_be32(&self, address: u64) -> Verdict<u32> {
        let mut word = [0; 4];
        self.read(address, &mut word)?;
        Ok(u32::from_be_bytes(word))
    }

    pub fn set_vector(&mut self, vector: usize, eventfd: File) {
        if vector < VECTORS {
            self.vectors.insert(vector, eventfd);
            if self.pending >> vector & 1 == 1 {
                self.pending &= !(1 << vector);
                self.signal_vector(vector);
            }
        }
    }

    pub fn clear_vectors(&mut self) {
        self.vectors.clear();
        self.pending = 0;
    }

    pub(crate) fn signal_vector(&mut self, vector: usize) {
        match self.vectors.get(&vector) {
            Some(eventfd) => signal(eventfd),
            None => self.pending |= 1 << vector,
        }
    }

    pub(crate) fn signal_pin(&self) {
        self.pin.iter().for_each(signal);
    }
}

fn signal(mut eventfd: &File) {
    // The write fails only when the counter is full, and then the interrupt is already pending.
    let _ = eventfd.write(&1u64.to_ne_bytes());
}
