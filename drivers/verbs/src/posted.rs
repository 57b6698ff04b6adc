//! What send and receive queues share: checking a request's buffers, and keeping them while the card has them.

use std::sync::Arc;

use super::handover::Producer;
use super::queue_pair::Live;
use super::{AddressHandle, Buffers, Completion, Error, ErrorKind, Kind, Rejected, Status, error_of};

/// The longest message of every ConnectX (`max_msg_sz`).
pub(super) const LONGEST_MESSAGE: usize = 1 << 30;

/// A request that the card has, with all that must outlive it.
pub(super) struct Posted {
    pub buffers: Buffers,
    pub tag: u64,
    pub length: u32,
    pub sequence: u16,
    pub kind: Kind,
    pub destination: Option<AddressHandle>,
}

impl Posted {
    #[inline(always)]
    pub fn into_completion(self, queue_pair: u32, status: Status) -> Completion {
        let Self { kind, length, tag, buffers, destination, .. } = self;
        if let Some(handle) = destination {
            release(handle);
        }
        Completion { queue_pair, tag, kind, status, length: length as usize, immediate: None, sender: None, buffers }
    }
}

/// Out of line, so that the request need not be in memory for it.
#[inline(never)]
fn release(_: AddressHandle) {}

/// Why a request is not posted.
pub(super) type Objection = (ErrorKind, &'static str);

pub(super) const FULL: Objection = (ErrorKind::Busy, "the queue is full; poll its completions, then post again");

#[cold]
pub(super) fn reject((kind, text): Objection, buffers: Buffers) -> Rejected {
    Rejected { error: error_of(kind, text), buffers }
}

/// What a queue allows of a request's buffers.
#[derive(Clone, Copy)]
pub(super) struct Allowed {
    pub domain: usize,
    pub pieces: usize,
}

impl Allowed {
    /// Returns their length.
    pub fn check(self, buffers: &Buffers) -> Result<usize, Objection> {
        let text = match buffers.total_in(self.domain) {
            None => "a buffer is of another protection domain",
            Some(total) if total > LONGEST_MESSAGE => "a message is 1 GiB at most",
            Some(_) if buffers.len() > self.pieces => "the queue was made for fewer pieces in a request",
            Some(total) => return Ok(total),
        };
        Err((ErrorKind::Refused, text))
    }
}

pub(super) struct Queue {
    pub posted: Producer<Posted>,
    pub live: Arc<Live>,
    pub allowed: Allowed,
    has_failed: bool,
}

impl Queue {
    pub fn new(posted: Producer<Posted>, live: Arc<Live>, pieces: usize) -> Self {
        Self { posted, allowed: Allowed { domain: live.core.domain.id(), pieces }, live, has_failed: false }
    }

    #[inline]
    pub fn room(&self) -> usize {
        self.posted.room()
    }

    pub fn check(&self, buffers: &Buffers) -> Result<usize, Objection> {
        if self.room() == 0 { Err(self.why_full()) } else { self.allowed.check(buffers) }
    }

    #[cold]
    fn why_full(&self) -> Objection {
        match self.posted.depth {
            1.. => FULL,
            0 if self.has_failed => (ErrorKind::Failed, "an earlier request could not be posted; drop the queue pair"),
            0 => (ErrorKind::Refused, "this queue pair takes its receives from a shared queue"),
        }
    }

    /// Must come before the provider sees the request, since the card may finish it at once.
    pub fn keep(&mut self, posted: Posted) {
        self.posted.vacancy().expect("room was checked").fill(posted);
    }

    /// Leaves the requests to the queue pair, and has no room from now on.
    fn park(&mut self) {
        self.live.park(std::mem::replace(&mut self.posted, crate::handover::new(0).0));
    }

    /// The provider has refused a batch. The completion of any later request would be taken for those that it lost.
    #[cold]
    pub fn fail(&mut self, error: Error, posted: Result<(), Rejected>) -> Rejected {
        self.park();
        self.has_failed = true;
        Rejected { error, buffers: posted.err().map(|rejected| rejected.buffers).unwrap_or_default() }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.park();
    }
}
