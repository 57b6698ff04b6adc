//! Sleeping on a descriptor.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::{CompletionQueue, Connection, Device, Error, Listener, Result};

/// Calls `take` until it gives something or the time is up. In between, it sleeps until `source` is readable.
pub(super) fn until<S: AsFd, T>(
    source: &mut S,
    timeout: Duration,
    mut take: impl FnMut(&mut S) -> Result<Option<T>>,
) -> Result<Option<T>> {
    let start = Instant::now();
    loop {
        let (taken, left) = (take(source)?, timeout.saturating_sub(start.elapsed()));
        if taken.is_some() || left.is_zero() {
            return Ok(taken);
        }
        let milliseconds = left.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(PollTimeout::MAX);
        match poll(&mut [PollFd::new(source.as_fd(), PollFlags::POLLIN)], milliseconds) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(Error::failed(format!("cannot wait: {error}"))),
        }
    }
}

/// `mio` and `tokio` take descriptors as numbers.
macro_rules! raw_descriptors {
    ($($name:ident),*) => {$(
        impl AsRawFd for $name {
            fn as_raw_fd(&self) -> RawFd {
                self.as_fd().as_raw_fd()
            }
        }
    )*};
}

raw_descriptors!(Device, CompletionQueue, Listener, Connection);
