//! Memory mappings that a device shares: its registers, and the host memory that it reads and writes.
#![allow(unsafe_code, reason = "mapped memory is reached through raw pointers")]

use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::slice::from_raw_parts;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicU8, AtomicU32};

use nix::errno::Errno;
use nix::sys::mman::{self, MapFlags, ProtFlags};

use crate::Registers;

pub(crate) const READ_WRITE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

/// Readable and writable pages, unmapped on drop.
pub(crate) struct Mapping {
    base: NonNull<c_void>,
    len: usize,
}

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Mapping {}
// SAFETY: `HostMemory` reaches it through atomics only, and `Bar` by single volatile accesses to a device.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps part of a file, shared.
    pub fn of_file(file: impl AsFd, offset: u64, len: usize) -> nix::Result<Self> {
        let size = NonZeroUsize::new(len).ok_or(Errno::EINVAL)?;
        let offset = offset.try_into().map_err(|_| Errno::EOVERFLOW)?;
        // SAFETY: the kernel picks an unused address, so nothing that exists is replaced.
        let base = unsafe { mman::mmap(None, size, READ_WRITE, MapFlags::MAP_SHARED, file, offset) }?;
        Ok(Self { base, len })
    }

    /// Zeroed pages for DMA. On Linux a child process does not inherit them, so a fork cannot move them from under a device.
    pub fn anonymous(len: usize) -> nix::Result<Self> {
        let size = NonZeroUsize::new(len).ok_or(Errno::EINVAL)?;
        // SAFETY: the kernel picks an unused address, so nothing that exists is replaced.
        let base = unsafe { mman::mmap_anonymous(None, size, READ_WRITE, MapFlags::MAP_PRIVATE) }?;
        let mapping = Self { base, len }.not_inherited()?;
        #[cfg(target_os = "linux")]
        // SAFETY: the range is the new mapping, and the advice does not change its contents.
        unsafe {
            // Huge pages only spare the IOMMU work, and a kernel may have none.
            let _ = mman::madvise(base, len, mman::MmapAdvise::MADV_HUGEPAGE);
        }
        Ok(mapping)
    }

    /// Keeps a child process from inheriting it.
    pub fn not_inherited(self) -> nix::Result<Self> {
        #[cfg(target_os = "linux")]
        // SAFETY: the range is this mapping, and the advice does not change its contents.
        unsafe {
            mman::madvise(self.base, self.len, mman::MmapAdvise::MADV_DONTFORK)?;
        }
        Ok(self)
    }

    pub fn start(&self) -> NonNull<c_void> {
        self.base
    }

    /// Takes over a mapping that the kernel made.
    ///
    /// # Safety
    ///
    /// The range must be whole pages, mapped for reading and writing, that nothing else uses or unmaps.
    #[cfg(target_os = "freebsd")]
    pub unsafe fn adopt(base: NonNull<c_void>, len: usize) -> Self {
        Self { base, len }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours alone, and every borrow of it has ended with `self`.
        if let Err(error) = unsafe { mman::munmap(self.base, self.len) } {
            tracing::warn!("cannot unmap {} bytes: {error}", self.len);
        }
    }
}

/// A mapping of device registers.
pub(crate) struct Bar(pub Mapping);

impl Bar {
    fn register<T>(&self, offset: usize) -> Option<NonNull<T>> {
        let inside = offset.is_multiple_of(size_of::<T>()) && offset.checked_add(size_of::<T>())? <= self.0.len;
        // SAFETY: the offset was just found to lie within the mapping.
        inside.then(|| unsafe { self.0.base.byte_add(offset) }.cast())
    }

    fn write<T>(&self, offset: usize, value: T) {
        if let Some(register) = self.register(offset) {
            // SAFETY: the pointer is aligned and within a writable mapping that lives as long as `self`.
            unsafe { register.write_volatile(value) }
        }
    }
}

impl Registers for Bar {
    fn size(&self) -> usize {
        self.0.len
    }

    fn read32(&self, offset: usize) -> [u8; 4] {
        // SAFETY: the pointer is aligned and within a readable mapping that lives as long as `self`.
        self.register(offset).map_or(u32::MAX, |register| unsafe { register.read_volatile() }).to_ne_bytes()
    }

    fn write32(&self, offset: usize, bytes: [u8; 4]) {
        self.write(offset, u32::from_ne_bytes(bytes));
    }

    fn write64(&self, offset: usize, bytes: [u8; 8]) {
        self.write(offset, u64::from_ne_bytes(bytes));
    }
}

/// A mapping of host memory that a device may change at any time.
pub struct HostMemory(pub(crate) Mapping);

impl HostMemory {
    /// `len` zeroed bytes, which start a page.
    pub fn new(len: usize) -> std::io::Result<Self> {
        Ok(Self(Mapping::anonymous(len)?))
    }

    /// The start of a file that other processes map too. Nobody may shorten the file.
    pub fn shared(file: impl AsFd, len: usize) -> std::io::Result<Self> {
        Ok(Self(Mapping::of_file(file, 0, len)?))
    }

    /// Whether the aligned word at `offset` holds anything.
    pub fn holds_word(&self, offset: usize) -> bool {
        self.cells(offset, 4).1.iter().any(|word| word.load(Relaxed) != 0)
    }

    /// The same, and it zeroes the word in that step.
    pub fn take_word(&self, offset: usize) -> bool {
        self.cells(offset, 4).1.iter().any(|word| word.swap(0, AcqRel) != 0)
    }

    pub fn size(&self) -> usize {
        self.0.len
    }

    /// The first byte. Whoever uses it must keep away from what the device or the copies below may be touching.
    pub fn start(&self) -> NonNull<u8> {
        self.0.base.cast()
    }

    /// Where the process has it mapped.
    pub fn virtual_address(&self) -> u64 {
        self.0.base.as_ptr().expose_provenance() as u64
    }

    /// A range as the bytes before its first whole word, its whole words, and the bytes after them. The bytes beside it
    /// may be the device's or in somebody's slice, so they are not even read.
    fn cells(&self, offset: usize, len: usize) -> (&[AtomicU8], &[AtomicU32], &[AtomicU8]) {
        assert!(offset <= self.0.len && len <= self.0.len - offset, "access outside DMA memory");
        let head = (offset.wrapping_neg() % 4).min(len);
        let (words, tail) = ((len - head) / 4, (len - head) % 4);
        // SAFETY: the range lies in the mapping, which is readable and writable and outlives the borrow. That starts a
        // page, so any words are aligned. Atomics may change behind a shared reference, and users of `start` keep away
        // from bytes that are being copied.
        unsafe {
            let first = self.start().add(offset).as_ptr();
            (
                from_raw_parts(first.cast(), head),
                if words == 0 { &[] } else { from_raw_parts(first.add(head).cast(), words) },
                from_raw_parts(first.add(len - tail).cast(), tail),
            )
        }
    }

    pub fn read(&self, offset: usize, data: &mut [u8]) {
        let (head, words, tail) = self.cells(offset, data.len());
        let (before, rest) = data.split_at_mut(head.len());
        let (whole, after) = rest.as_chunks_mut();
        head.iter().zip(before).for_each(|(cell, byte)| *byte = cell.load(Relaxed));
        words.iter().zip(whole).for_each(|(cell, bytes)| *bytes = cell.load(Relaxed).to_ne_bytes());
        tail.iter().zip(after).for_each(|(cell, byte)| *byte = cell.load(Relaxed));
    }

    pub fn write(&self, offset: usize, data: &[u8]) {
        let (head, words, tail) = self.cells(offset, data.len());
        let (before, rest) = data.split_at(head.len());
        let (whole, after) = rest.as_chunks();
        head.iter().zip(before).for_each(|(cell, byte)| cell.store(*byte, Relaxed));
        words.iter().zip(whole).for_each(|(cell, bytes)| cell.store(u32::from_ne_bytes(*bytes), Relaxed));
        tail.iter().zip(after).for_each(|(cell, byte)| cell.store(*byte, Relaxed));
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    fn mapped_file() -> (std::fs::File, Mapping) {
        let file = tempfile::tempfile().unwrap();
        file.set_len(4096).unwrap();
        let mapping = Mapping::of_file(&file, 0, 4096).unwrap();
        (file, mapping)
    }

    #[test]
    fn copies_of_every_alignment_touch_exactly_their_bytes() {
        let (file, mapping) = mapped_file();
        let memory = HostMemory(mapping);
        let pattern: Vec<u8> = (1..=13).collect();
        for (offset, len) in (0..8).flat_map(|offset| (0..=13).map(move |len| (offset, len))) {
            let mut expected = [0xee; 24];
            file.write_all_at(&expected, 0).unwrap();
            expected[offset..offset + len].copy_from_slice(&pattern[..len]);
            memory.write(offset, &pattern[..len]);
            let mut stored = [0; 24];
            file.read_exact_at(&mut stored, 0).unwrap();
            assert_eq!(stored, expected);
            let mut read = vec![0; len];
            memory.read(offset, &mut read);
            assert_eq!(read, pattern[..len]);
        }
    }

    #[test]
    fn a_copy_reaches_no_byte_beside_its_own_and_uses_words_wherever_they_fit() {
        fn addresses<T>(cells: &[T]) -> std::ops::Range<usize> {
            cells.as_ptr_range().start.addr()..cells.as_ptr_range().end.addr()
        }
        let memory = HostMemory::new(4096).unwrap();
        let start = memory.start().addr().get();
        for (offset, len) in (0..8).flat_map(|offset| (0..=13).map(move |len| (offset, len))) {
            let (head, words, tail) = memory.cells(offset, len);
            let reached = addresses(head).chain(addresses(words)).chain(addresses(tail));
            assert!(reached.eq(start + offset..start + offset + len), "{len} bytes at {offset}");
            assert_eq!(words.len(), ((offset + len) / 4).saturating_sub(offset.div_ceil(4)));
        }
    }

    #[test]
    fn memory_that_ends_within_a_word_is_usable_up_to_its_end_and_no_further() {
        let (memory, mut read) = (HostMemory::new(6).unwrap(), [0; 6]);
        memory.write(3, &[1, 2, 3]);
        memory.read(0, &mut read);
        assert_eq!(read, [0, 0, 0, 1, 2, 3]);
        for offset in [5, 7, usize::MAX] {
            assert!(std::panic::catch_unwind(|| memory.write(offset, &[0; 2])).is_err(), "at {offset}");
        }
    }

    #[test]
    fn registers_outside_the_bar_read_as_ones_and_lose_writes() {
        let (_file, mapping) = mapped_file();
        let bar = Bar(mapping);
        bar.write64(4088, [1, 2, 3, 4, 5, 6, 7, 8]);
        for offset in [4094, 4096, usize::MAX - 3] {
            bar.write_be32(offset, 0);
            assert_eq!(bar.read_be32(offset), u32::MAX);
        }
        assert_eq!(bar.read_be32(4092), 0x0506_0708);
    }
}
