//! Completion queues, which give each request's buffers back.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rtrb::Consumer;
use rustc_hash::FxHashMap;

use super::device::opaque_debug;
use super::provider::{CompletionRing, Finished, Handle, WorkCompletion};
use super::queue_pair::Core;
use super::work_queue::Posted;
use super::{Buffers, Device, Error, Result};

const DEEPEST: u32 = 1 << 20;

/// How a request ended. After any but `Success`, its queue pair has failed, and later requests are `Flushed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It was done.
    Success,
    /// The message was longer than the receive's buffers.
    TooLong,
    /// Our card refused the request or its memory.
    LocalError,
    /// The queue pair had failed or was dropped. The request may or may not have been done.
    Flushed,
    /// The peer refused the key, the bounds or the kind of access.
    RemoteAccess,
    /// The peer found the request invalid, such as too long for its receive.
    RemoteInvalid,
    /// The peer's card could not do it.
    RemoteError,
    /// The peer did not answer, after every retry.
    RetriesExceeded,
    /// The peer had no receive posted, after every retry.
    ReceiverNotReady,
    /// Any other error.
    Other,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Success => "success",
            Self::TooLong => "the message was longer than the receive's buffers",
            Self::LocalError => "the card refused the request or its memory",
            Self::Flushed => "flushed, because the queue pair had failed or was dropped",
            Self::RemoteAccess => "the peer refused the key, the bounds or the kind of access",
            Self::RemoteInvalid => "the peer found the request invalid",
            Self::RemoteError => "the peer's card could not do it",
            Self::RetriesExceeded => "the peer did not answer; check the link, the routes and the peer",
            Self::ReceiverNotReady => "the peer had no receive posted",
            Self::Other => "the card reported an error",
        })
    }
}

/// What a request was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// A send.
    Send,
    /// An RDMA write.
    Write,
    /// An RDMA read.
    Read,
    /// A fetch-and-add or compare-and-swap.
    Atomic,
    /// A receive.
    Receive,
    /// A receive that the peer's write with immediate data used up. Its buffers are untouched.
    WriteReceived,
}

/// Where a datagram came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sender {
    /// Its queue pair's number.
    pub queue_pair: u32,
    /// Its port's LID, on InfiniBand.
    pub lid: u16,
    /// The service level.
    pub sl: u8,
    /// Whether the buffer's first 40 bytes hold a global route header.
    pub has_grh: bool,
}

/// The end of one request.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The number of its queue pair.
    pub queue_pair: u32,
    /// The number that it was posted with.
    pub tag: u64,
    /// What it was.
    pub kind: Kind,
    /// How it ended.
    pub status: Status,
    /// The bytes moved. A datagram starts 40 bytes into its buffers, and those count.
    pub length: usize,
    /// What the peer sent with it.
    pub immediate: Option<u32>,
    /// For a datagram.
    pub sender: Option<Sender>,
    /// Its buffers, as long as they were.
    pub buffers: Buffers,
}

/// Where requests end. Every request ends in one [`Completion`], in the order of its work queue.
///
/// To sleep, call [`arm`](Self::arm), poll until there is nothing, and then wait until its descriptor is readable.
/// With `mio`, register that as a `SourceFd`.
pub struct CompletionQueue {
    ring: Box<dyn CompletionRing>,
    /// By the number that their entries carry, and whether they send.
    work_queues: FxHashMap<(u32, bool), Outstanding>,
    /// An entry that ends more than one request.
    current: Option<WorkCompletion>,
    /// Work queues whose queue pair has stopped. What they hold once the ring is empty will never complete.
    stopped: Vec<(u32, bool)>,
    pub(super) shared: Arc<SharedCq>,
}

/// The part that queue pairs hold.
pub(super) struct SharedCq {
    pub handle: Handle,
    pub device: Device,
    /// A work queue has arrived or stopped.
    pub changed: AtomicBool,
    attached: Mutex<Attached>,
}

pub(super) struct Attached {
    /// `None` once nobody polls.
    pub arrivals: Option<Vec<((u32, bool), Outstanding)>>,
    pub room: u32,
}

/// The requests of one work queue that the card has.
pub(super) struct Outstanding {
    pub posted: Consumer<Posted>,
    /// Of its queue pair.
    pub number: u32,
    /// Keeps the queue pair's number from being reused while entries may still carry it.
    pub _core: Arc<Core>,
}

impl SharedCq {
    pub fn attached(&self) -> MutexGuard<'_, Attached> {
        self.attached.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl CompletionQueue {
    pub(super) fn new(device: &Device, depth: u32) -> Result<Self> {
        if !(1..=DEEPEST).contains(&depth) {
            return Err(Error::refused(format!("a completion queue holds 1 to {DEEPEST} entries, not {depth}")));
        }
        let (handle, ring) = device.provider_object().completion_queue(depth)?;
        let attached = Mutex::new(Attached { arrivals: Some(Vec::new()), room: depth });
        let shared = Arc::new(SharedCq { handle, device: device.clone(), changed: AtomicBool::new(false), attached });
        Ok(Self { ring, work_queues: FxHashMap::default(), current: None, stopped: Vec::new(), shared })
    }

    /// The next completion, if there is one. It does not wait.
    ///
    /// Once the queue or its card has failed, it gives back the requests of dropped queue pairs, and otherwise an error.
    pub fn poll(&mut self) -> Result<Option<Completion>> {
        self.note_changes();
        let entry = match self.current.take() {
            Some(entry) => entry,
            None => match self.ring.poll() {
                Ok(Some(entry)) => entry,
                Ok(None) => return Ok(self.flush_stopped()),
                Err(error) => return self.flush_stopped().map(Some).ok_or(error),
            },
        };
        let key = (entry.queue_pair, matches!(entry.finished, Finished::Send { .. }));
        if !self.work_queues.contains_key(&key) {
            self.note_changes();
        }
        let posted =
            self.work_queues.get_mut(&key).and_then(|queue| Some((queue.take_for(&entry.finished)?, queue.number)));
        let (posted, number) =
            posted.ok_or_else(|| Error::failed("the card completed a request that was never posted"))?;
        let Posted { sequence, is_datagram, .. } = posted;
        let mut completion = posted.into_completion(number, entry.status);
        match entry.finished {
            Finished::Send { sequence: last } if last != sequence => {
                completion.status = Status::Success;
                self.current = Some(entry);
            }
            Finished::Receive { length, immediate, was_write, sender } if entry.status == Status::Success => {
                completion.length = if was_write { length as usize } else { completion.length.min(length as usize) };
                completion.kind = if was_write { Kind::WriteReceived } else { Kind::Receive };
                (completion.immediate, completion.sender) = (immediate, sender.filter(|_| is_datagram));
            }
            _ => {}
        }
        if completion.status != Status::Success {
            completion.length = 0;
        }
        Ok(Some(completion))
    }

    /// Makes the descriptor readable at the next completion that the card writes, and not before.
    pub fn arm(&mut self) -> Result<()> {
        self.ring.arm()
    }

    fn note_changes(&mut self) {
        if self.shared.changed.load(Ordering::Acquire) && self.shared.changed.swap(false, Ordering::AcqRel) {
            self.work_queues.extend(self.shared.attached().arrivals.iter_mut().flat_map(std::mem::take));
            let stopped = self.work_queues.iter().filter(|(_, queue)| queue.posted.is_abandoned());
            self.stopped = stopped.map(|(key, _)| *key).collect();
        }
    }

    fn flush_stopped(&mut self) -> Option<Completion> {
        while let Some(&key) = self.stopped.last() {
            if let Some(queue) = self.work_queues.get_mut(&key)
                && let Ok(posted) = queue.posted.pop()
            {
                return Some(Completion { length: 0, ..posted.into_completion(queue.number, Status::Flushed) });
            }
            self.stopped.pop();
            let queue = self.work_queues.remove(&key);
            self.shared.attached().room += queue.as_ref().map_or(0, |queue| queue.posted.buffer().capacity() as u32);
        }
        None
    }
}

impl Outstanding {
    /// The oldest request, unless the entry names one that is not among those posted.
    fn take_for(&mut self, finished: &Finished) -> Option<Posted> {
        let oldest = self.posted.peek().ok()?.sequence;
        if let Finished::Send { sequence } = *finished
            && sequence != oldest
        {
            let all = self.posted.read_chunk(self.posted.slots()).ok()?;
            let (first, second) = all.as_slices();
            let newest = second.last().or(first.last())?.sequence;
            if sequence.wrapping_sub(oldest) > newest.wrapping_sub(oldest) {
                return None;
            }
        }
        self.posted.pop().ok()
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // Waiting work queues hold their queue pairs, which hold this list.
        let arrivals = self.shared.attached().arrivals.take();
        drop(arrivals);
    }
}

impl AsFd for CompletionQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.descriptor()
    }
}

opaque_debug!(CompletionQueue);
