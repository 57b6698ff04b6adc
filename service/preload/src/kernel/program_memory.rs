//! Reaching the program's memory at addresses that may be wrong.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::Mutex;

use nix::errno::Errno;
use uverbs::{ProgramMemory, Result};

use super::descriptors::MAPPABLE;
use super::process::lock;

/// It copies through the end of the device's file. The kernel then checks the addresses, and valgrind sees the copy.
pub struct CheckedMemory(pub Mutex<File>);

impl CheckedMemory {
    /// # Safety
    ///
    /// Whoever owns the bytes at `to` must expect them to change.
    unsafe fn copy(&self, from: u64, to: u64, length: usize) -> Result<()> {
        let (file, offset) = (lock(&self.0), MAPPABLE.cast_signed());
        // SAFETY: the kernel checks both addresses, and our caller vouches for the write.
        let is_copied = length == 0
            || unsafe {
                libc::pwrite(file.as_raw_fd(), from as _, length, offset) == length.cast_signed()
                    && libc::pread(file.as_raw_fd(), to as _, length, offset) == length.cast_signed()
            };
        if is_copied { Ok(()) } else { Err(Errno::EFAULT.into()) }
    }
}

impl ProgramMemory for CheckedMemory {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the slice is ours to change.
        unsafe { self.copy(address, bytes.as_mut_ptr() as u64, bytes.len()) }
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the program has given this address for the kernel to write to.
        unsafe { self.copy(bytes.as_ptr() as u64, address, bytes.len()) }
    }
}
