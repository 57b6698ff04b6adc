//! Memory mappings that a device shares: its registers, and the host memory that it reads and writes.
#![allow(unsafe_code, reason = "mapped memory is reached through raw pointers")]

use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use nix::errno::Errno;
use nix::sys::mman::{self, MapFlags, ProtFlags};

use crate::Registers;

const READ_WRITE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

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
        let mapping = Self { base, len };
        #[cfg(target_os = "linux")]
        // SAFETY: the range is the new mapping, and neither advice changes its contents.
        unsafe {
            mman::madvise(base, len, mman::MmapAdvise::MADV_DONTFORK)?;
            // Huge pages only spare the IOMMU work, and a kernel may have none.
            let _ = mman::madvise(base, len, mman::MmapAdvise::MADV_HUGEPAGE);
        }
        Ok(mapping)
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

    pub fn size(&self) -> usize {
        self.0.len
    }

    /// The first byte. Whoever uses it must keep away from what the device or the copies below may be touching.
    pub fn start(&self) -> NonNull<u8> {
        self.0.base.cast()
    }

    /// Where the process has it mapped.
    pub(crate) fn virtual_address(&self) -> u64 {
        self.0.base.as_ptr().expose_provenance() as u64
    }

    fn words(&self) -> &[AtomicU32] {
        // SAFETY: the mapping is page-aligned, readable and writable, and outlives the borrow. Atomics may change
        // behind a shared reference, and users of `start` keep away from bytes that are being copied.
        unsafe { std::slice::from_raw_parts(self.0.base.cast().as_ptr(), self.0.len / 4) }
    }

    pub fn read(&self, offset: usize, data: &mut [u8]) {
        let (head, body) = data.split_at_mut(unaligned_head(offset, data.len()));
        let (whole, tail) = body.as_chunks_mut();
        let first = (offset + head.len()) / 4;
        for (word, bytes) in self.words()[first..first + whole.len()].iter().zip(&mut *whole) {
            *bytes = word.load(Relaxed).to_ne_bytes();
        }
        for (offset, part) in [(offset, head), ((first + whole.len()) * 4, tail)] {
            if !part.is_empty() {
                let bytes = self.words()[offset / 4].load(Relaxed).to_ne_bytes();
                part.copy_from_slice(&bytes[offset % 4..][..part.len()]);
            }
        }
    }

    pub fn write(&self, offset: usize, data: &[u8]) {
        let (head, body) = data.split_at(unaligned_head(offset, data.len()));
        let (whole, tail) = body.as_chunks();
        let first = (offset + head.len()) / 4;
        for (word, bytes) in self.words()[first..first + whole.len()].iter().zip(whole) {
            word.store(u32::from_ne_bytes(*bytes), Relaxed);
        }
        for (offset, part) in [(offset, head), ((first + whole.len()) * 4, tail)] {
            if !part.is_empty() {
                self.words()[offset / 4].update(Relaxed, Relaxed, |word| {
                    let mut bytes = word.to_ne_bytes();
                    bytes[offset % 4..][..part.len()].copy_from_slice(part);
                    u32::from_ne_bytes(bytes)
                });
            }
        }
    }
}

/// How many of `len` bytes at `offset` come before the first word boundary.
fn unaligned_head(offset: usize, len: usize) -> usize {
    (offset.wrapping_neg() % 4).min(len)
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
