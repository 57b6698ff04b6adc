//! Ending another thread's `poll`.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::task::Wake;

/// It is readable from a wake until [`reset`](Self::reset).
pub(crate) struct Bell {
    rung: UnixDatagram,
    heard: UnixDatagram,
}

impl Bell {
    pub fn new() -> io::Result<Self> {
        let (rung, heard) = UnixDatagram::pair()?;
        rung.set_nonblocking(true)?;
        heard.set_nonblocking(true)?;
        Ok(Self { rung, heard })
    }

    pub fn reset(&self) {
        while self.heard.recv(&mut [0]).is_ok() {}
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        // A full socket is readable already.
        let _ = self.rung.send(&[0]);
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.heard.as_fd()
    }
}
