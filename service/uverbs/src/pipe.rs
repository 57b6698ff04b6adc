//! A descriptor that the program reads events from. It is a pipe, so reading, polling and blocking need no help of ours.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::fcntl::{FcntlArg, fcntl};

use crate::Result;

/// The most that a process may ask for by default (pipe(7), `pipe-max-size`). It holds 65,536 asynchronous events.
const LARGEST: i32 = 1 << 20;

pub(crate) struct EventPipe {
    /// It never blocks. It is open for reading too, so that a write raises no SIGPIPE.
    ours: Mutex<File>,
    /// The bytes of an event. The first eight name its object.
    size: usize,
}

/// The path of one of the program's descriptors.
pub(crate) fn path_of(descriptor: i32) -> String {
    format!("/proc/self/fd/{descriptor}")
}

/// Unlike a duplicate, it has flags of its own.
fn reopen(pipe: &impl AsRawFd, write: bool) -> std::io::Result<File> {
    File::options().read(true).write(write).custom_flags(nix::libc::O_NONBLOCK).open(path_of(pipe.as_raw_fd()))
}

impl EventPipe {
    /// Also returns the program's end.
    pub fn new(size: usize) -> Result<(Self, OwnedFd)> {
        let (theirs, _) = std::io::pipe()?;
        Ok((Self { ours: Mutex::new(reopen(&theirs, true)?), size }, theirs.into()))
    }

    fn ours(&self) -> MutexGuard<'_, File> {
        self.ours.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the program's descriptor with this number is still its end.
    pub fn is_at(&self, descriptor: i32) -> bool {
        let id = |file: std::fs::Metadata| (file.dev(), file.ino());
        std::fs::metadata(path_of(descriptor))
            .map(id)
            .is_ok_and(|theirs| self.ours().metadata().map(id).ok() == Some(theirs))
    }

    /// Returns whether there was room.
    pub fn send(&self, event: &[u8]) -> bool {
        let mut ours = self.ours();
        ours.write_all(event).is_ok()
            || fcntl(&*ours, FcntlArg::F_SETPIPE_SZ(LARGEST)).is_ok() && ours.write_all(event).is_ok()
    }

    /// The same, at the cost of the oldest events if need be.
    pub fn send_by_force(&self, event: &[u8]) {
        if !self.send(event) {
            let _ = self.ours().read(&mut [0; 4096]);
            self.send(event);
        }
    }

    /// Takes back the unread events of an object, and returns how many there were.
    pub fn withdraw(&self, object: u64) -> u32 {
        let ours = self.ours();
        let (Ok(mut pipe), mut unread) = (reopen(&*ours, true), Vec::new()) else { return 0 };
        // It ends in `WouldBlock`.
        let _ = pipe.read_to_end(&mut unread);
        let (gone, kept): (Vec<_>, Vec<_>) =
            unread.chunks(self.size).partition(|event| event.starts_with(&object.to_ne_bytes()));
        kept.into_iter().for_each(|event| drop(pipe.write_all(event)));
        gone.len() as u32
    }

    /// For a pipe whose bytes only say that something waits elsewhere.
    pub fn set_readable(&self, is_readable: bool) {
        let mut ours = self.ours();
        let _ = ours.read(&mut [0; 8]);
        let _ = is_readable.then(|| ours.write(&[1]));
    }

    /// Once the program has read what is there, its reads fail.
    pub fn end(&self) {
        let mut ours = self.ours();
        if let Ok(reader) = reopen(&*ours, false) {
            *ours = reader;
        }
    }
}
