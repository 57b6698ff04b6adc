//! A guest's memory, which its monitor shares as files.
#![allow(unsafe_code, reason = "guest memory is reached through mmap")]

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::os::unix::fs::MetadataExt;
use std::ptr::NonNull;
use std::sync::Arc;

use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

use crate::bus::Memory;
use crate::record::Verdict;

/// A whole file, mapped.
pub(super) struct Mapping {
    base: NonNull<u8>,
    len: usize,
}

// SAFETY: the mapping belongs to no thread, and no reference into it is ever made.
unsafe impl Send for Mapping {}
// SAFETY: as above. Its bytes are only copied, and may change at any time in any case.
unsafe impl Sync for Mapping {}

impl Mapping {
    fn new(file: &File, len: u64) -> io::Result<Self> {
        let len = usize::try_from(len).ok().and_then(NonZeroUsize::new).ok_or(io::ErrorKind::InvalidInput)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel chooses the address, so no memory of ours is replaced.
        let base = unsafe { mmap(None, len, access, MapFlags::MAP_SHARED, file, 0) }?;
        Ok(Self { base: base.cast(), len: len.get() })
    }

    fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= self.len && len <= self.len - offset, "DMA outside the mapping");
        self.base.as_ptr().wrapping_add(offset)
    }
}

// An aligned word is copied in one access, since ownership bits and doorbell records are handed over that way.
impl Memory for Mapping {
    fn read(&self, offset: usize, data: &mut [u8]) -> Verdict {
        let source = self.at(offset, data.len());
        if data.len() == 4 && offset.is_multiple_of(4) {
            // SAFETY: `at` checked the range, and the word is aligned.
            data.copy_from_slice(&unsafe { source.cast::<u32>().read_volatile() }.to_ne_bytes());
        } else {
            // SAFETY: `at` checked the range, `data` lies outside the mapping, and any bytes are valid.
            unsafe { source.copy_to_nonoverlapping(data.as_mut_ptr(), data.len()) };
        }
        Ok(())
    }

    fn write(&self, offset: usize, data: &[u8]) {
        let target = self.at(offset, data.len());
        match <[u8; 4]>::try_from(data) {
            // SAFETY: `at` checked the range, and the word is aligned.
            Ok(word) if offset.is_multiple_of(4) => unsafe {
                target.cast::<u32>().write_volatile(u32::from_ne_bytes(word))
            },
            // SAFETY: `at` checked the range, and `data` lies outside the mapping.
            _ => unsafe { target.copy_from_nonoverlapping(data.as_ptr(), data.len()) },
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` mapped, and nothing points into it any more.
        let _ = unsafe { munmap(self.base.cast(), self.len) };
    }
}

/// Behind an IOMMU every page comes with a descriptor of its own, so each file is mapped once, by inode.
#[derive(Default)]
pub(super) struct GuestMemory(HashMap<(u64, u64), Arc<Mapping>>);

impl GuestMemory {
    /// A mapping of `file` that holds at least its first `end` bytes.
    pub fn map(&mut self, file: &File, end: u64) -> io::Result<Arc<Mapping>> {
        let metadata = file.metadata()?;
        if end > metadata.len() {
            return Err(io::Error::other("the range runs past the end of its file"));
        }
        let inode = (metadata.dev(), metadata.ino());
        if let Some(mapping) = self.0.get(&inode).filter(|mapping| mapping.len as u64 >= end) {
            return Ok(Arc::clone(mapping));
        }
        let mapping = Arc::new(Mapping::new(file, metadata.len())?);
        self.0.insert(inode, Arc::clone(&mapping));
        Ok(mapping)
    }
}
