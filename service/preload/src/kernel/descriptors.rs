//! The program's descriptors that stand for devices.
//!
//! That of a verbs device is a sparse file in memory. So `mmap` works on it even where a library such as UCX has patched that call.

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use uverbs::ucma::Channel;
use uverbs::{CommandFile, LONGEST_COMMAND, ProgramMemory};

use super::process::{Process, lock};
use super::program_memory::CheckedMemory;

/// A provider's offsets for `mmap` lie below this (rdma-core providers/mlx5/mlx5.h `MLX5_IB_MMAP_CMD_SHIFT`).
pub const MAPPABLE: u64 = 16 << 20;
/// What follows is [`CheckedMemory`]'s.
const FILE_SIZE: u64 = MAPPABLE + (2 << 20);

/// A bit for each descriptor that may be ours, so that the calls on all others cost next to nothing. It is as long as
/// Linux's default `nr_open`.
static MARKS: [AtomicU64; (1 << 20) / 64] = [const { AtomicU64::new(0) }; _];

fn mark_of(descriptor: c_int) -> Option<(&'static AtomicU64, u64)> {
    let number = usize::try_from(descriptor).ok()?;
    Some((MARKS.get(number / 64)?, 1 << (number % 64)))
}

#[inline]
pub fn may_be_ours(descriptor: c_int) -> bool {
    mark_of(descriptor).is_some_and(|(word, bit)| word.load(Ordering::Relaxed) & bit != 0)
}

/// The device and the inode of a descriptor's file.
pub fn file_id(descriptor: BorrowedFd) -> io::Result<(u64, u64)> {
    // This makes the system call itself, and so passes our own `fstat` by.
    Ok(rustix::fs::fstat(descriptor).map(|status| (status.st_dev, status.st_ino))?)
}

/// A `write` that passes us by, as one on a duplicate does, finds the end of the file and fails.
pub fn device_file() -> io::Result<File> {
    let mut file = File::from(memfd_create(c"qpzero-device", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
    file.set_len(FILE_SIZE)?;
    fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW))?;
    file.seek(io::SeekFrom::End(0))?;
    Ok(file)
}

pub struct OpenDevice {
    pub id: (u64, u64),
    pub memory: Arc<CheckedMemory>,
    pub commands: Commands,
}

pub enum Commands {
    Verbs(Box<CommandFile>),
    Cm(Channel),
}

impl OpenDevice {
    /// Fails with EAGAIN if it waits for an event.
    pub fn write(&self, address: u64, length: usize) -> uverbs::Result<()> {
        let mut command = vec![0; if length <= LONGEST_COMMAND { length } else { return Err(Errno::EINVAL.into()) }];
        self.memory.read(address, &mut command)?;
        match &self.commands {
            Commands::Verbs(file) => file.write(&command),
            Commands::Cm(channel) => channel.write(&command, &*self.memory),
        }
    }
}

/// Hands the file to the program.
pub fn give_out(file: File, device: OpenDevice) -> io::Result<c_int> {
    let (word, bit) = mark_of(file.as_raw_fd()).ok_or(Errno::EMFILE)?;
    let stale = lock(&Process::current().open).insert(file.as_raw_fd(), Arc::new(device));
    drop(stale);
    word.fetch_or(bit, Ordering::Relaxed);
    Ok(file.into_raw_fd())
}

pub fn find(descriptor: c_int) -> Option<Arc<OpenDevice>> {
    let device = lock(&Process::existing()?.open).get(&descriptor)?.clone();
    // SAFETY: the number is not negative, and if the descriptor is closed the call merely fails.
    if file_id(unsafe { BorrowedFd::borrow_raw(descriptor) }).ok() == Some(device.id) {
        return Some(device);
    }
    // It was closed in a way that we do not see, such as `dup2`.
    forget(descriptor);
    None
}

/// Closes the device, once no other thread is in a command.
pub fn forget(descriptor: c_int) {
    if let Some((process, (word, bit))) = Process::existing().zip(mark_of(descriptor)) {
        word.fetch_and(!bit, Ordering::Relaxed);
        let device = lock(&process.open).remove(&descriptor);
        drop(device);
    }
}
