//! Completion queues, which give each request's buffers back.

use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use queues::{Cqe, Success};
use rustc_hash::FxHashMap;

use super::device::opaque_debug;
use super::direct::Completions;
use super::handover::Consumer;
use super::posted::Posted;
use super::provider::{CompletionRing, Finished, Handle, Ring, WorkCompletion, on_ring};
use super::queue_pair::Core;
use super::{Completion, Device, Error, Kind, Result, Sender, Status, wait};

const DEEPEST: u32 = 1 << 20;

/// Where requests end. Every request ends in one [`Completion`], in the order of its work queue.
///
/// [`wait`](Self::wait) sleeps. To sleep in `mio` or `tokio`, call [`arm`](Self::arm), poll until there is nothing, and
/// then wait until its descriptor is readable.
pub struct CompletionQueue {
    ring: Ring<Completions, dyn CompletionRing>,
    /// [`SharedCq::attention`].
    attention: Arc<AtomicBool>,
    /// The receive queue and the send queue of the last completions, which most often have the next ones too.
    recent: [Option<Box<Outstanding>>; 2],
    others: FxHashMap<Key, Box<Outstanding>>,
    /// The oldest entry ends several sends, and we have seen that the last of them was posted.
    is_vouched_for: bool,
    /// Work queues whose queue pair has stopped. What they hold once the ring is empty will never complete.
    stopped: Vec<Key>,
    pub(super) shared: Arc<SharedCq>,
}

/// The number that a work queue's entries carry, and whether it sends.
type Key = (u32, bool);

/// The part that queue pairs hold.
pub(super) struct SharedCq {
    pub handle: Handle,
    pub device: Device,
    /// An empty ring is not all that there is to say: a work queue has arrived or stopped, or the queue has failed.
    pub attention: Arc<AtomicBool>,
    attached: Mutex<Attached>,
}

struct Attached {
    /// `None` once nobody polls.
    arrivals: Option<Vec<Outstanding>>,
    room: u32,
}

/// The requests of one work queue that the card has.
pub(super) struct Outstanding {
    pub key: Key,
    pub posted: Consumer<Posted>,
    /// Of its queue pair.
    pub number: u32,
    pub is_datagram: bool,
    /// Keeps the queue pair's number from being reused while entries may still carry it.
    pub core: Arc<Core>,
}

impl SharedCq {
    fn attached(&self) -> MutexGuard<'_, Attached> {
        self.attached.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl CompletionQueue {
    pub(super) fn new(device: &Device, depth: u32) -> Result<Self> {
        if !(1..=DEEPEST).contains(&depth) {
            return Err(Error::refused(format!("a completion queue holds 1 to {DEEPEST} entries, not {depth}")));
        }
        let attention = Arc::new(AtomicBool::new(true));
        let (handle, ring) = device.provider_object().completion_queue(depth, &attention)?;
        let attached = Mutex::new(Attached { arrivals: Some(Vec::new()), room: depth });
        let shared = Arc::new(SharedCq { handle, device: device.clone(), attention: attention.clone(), attached });
        let (recent, others, is_vouched_for, stopped) = Default::default();
        Ok(Self { ring, attention, recent, others, is_vouched_for, stopped, shared })
    }

    /// The next completion, if there is one. It does not wait.
    ///
    /// Once the queue or its card has failed, it gives back the requests of dropped queue pairs, and otherwise an error.
    #[inline(always)]
    pub fn poll(&mut self) -> Result<Option<Completion>> {
        if let Ring::Direct(Completions { queue: ring, .. }) = &mut self.ring {
            match ring.oldest() {
                None if !self.attention.load(Ordering::Acquire) => return Ok(None),
                None => {}
                Some(entry) => {
                    // A copy of the code for each family, so that only this asks which it is.
                    let (recent, vouched) = (&mut self.recent, &mut self.is_vouched_for);
                    let taken = match entry {
                        Cqe::Mlx4(words) => usual(Cqe::Mlx4(words), recent, vouched),
                        Cqe::Mlx5(words, by_index) => usual(Cqe::Mlx5(words, by_index), recent, vouched),
                    };
                    if let Some((completion, is_last)) = taken {
                        let completion = ManuallyDrop::new(completion);
                        if is_last {
                            ring.consume(1);
                        }
                        return Ok(Some(ManuallyDrop::into_inner(completion)));
                    }
                }
            }
        }
        // Taken apart, or the usual result would have to be in memory too.
        match self.take_any() {
            Ok(Some(Completion { queue_pair, tag, kind, status, length, immediate, sender, buffers })) => {
                Ok(Some(Completion { queue_pair, tag, kind, status, length, immediate, sender, buffers }))
            }
            Ok(None) => Ok(None),
            Err(error) => Err(error),
        }
    }

    #[inline(never)]
    fn take_any(&mut self) -> Result<Option<Completion>> {
        self.note_changes();
        let result = match on_ring!(&mut self.ring, peek()) {
            Ok(Some(entry)) => self.complete(entry).map(Some),
            Ok(None) => Ok(self.flush_stopped()),
            Err(error) => self.flush_stopped().map(Some).ok_or(error),
        };
        if result.is_err() || !self.stopped.is_empty() {
            self.attention.store(true, Ordering::Release);
        }
        result
    }

    fn complete(&mut self, entry: WorkCompletion) -> Result<Completion> {
        let key = (entry.queue_pair, matches!(entry.finished, Finished::Send { .. }));
        if self.find(key).is_none() {
            self.note_changes();
        }
        let taken =
            self.find(key).and_then(|queue| Some((queue.take_for(&entry.finished)?, queue.number, queue.is_datagram)));
        let is_early =
            |posted: &Posted| matches!(entry.finished, Finished::Send { sequence } if sequence != posted.sequence);
        self.is_vouched_for = taken.as_ref().is_some_and(|(posted, ..)| is_early(posted));
        if !self.is_vouched_for {
            on_ring!(&mut self.ring, consume());
        }
        let (posted, number, is_datagram) =
            taken.ok_or_else(|| Error::failed("the card completed a request that was never posted"))?;
        let mut completion =
            posted.into_completion(number, if self.is_vouched_for { Status::Success } else { entry.status });
        match entry.finished {
            _ if completion.status != Status::Success => completion.length = 0,
            Finished::Receive { length, immediate, was_write, sender, .. } => {
                completion.note_arrival(length, immediate, was_write, sender.filter(|_| is_datagram));
            }
            Finished::Send { .. } => {}
        }
        Ok(completion)
    }

    /// Makes it the recent one of its kind.
    fn find(&mut self, key: Key) -> Option<&mut Outstanding> {
        let recent = &mut self.recent[usize::from(key.1)];
        if recent.as_ref().is_none_or(|queue| queue.key != key) {
            let former = recent.replace(self.others.remove(&key)?);
            self.others.extend(former.map(|queue| (queue.key, queue)));
        }
        recent.as_deref_mut()
    }

    /// The next completion. It sleeps until there is one or the time is up.
    pub fn wait(&mut self, timeout: Duration) -> Result<Option<Completion>> {
        wait::until(self, timeout, |queue| match queue.poll()? {
            None => queue.arm().and_then(|()| queue.poll()),
            done => Ok(done),
        })
    }

    /// Makes the descriptor readable at the next completion that the card writes, and not before.
    pub fn arm(&mut self) -> Result<()> {
        on_ring!(&mut self.ring, arm())
    }

    fn note_changes(&mut self) {
        if self.attention.load(Ordering::Acquire) && self.attention.swap(false, Ordering::AcqRel) {
            let arrivals = self.shared.attached().arrivals.as_mut().map(std::mem::take);
            self.others.extend(arrivals.into_iter().flatten().map(|queue| (queue.key, Box::new(queue))));
            // While some wait to be flushed, attention stays on.
            if self.stopped.is_empty() {
                self.list_stopped();
            }
        }
    }

    fn list_stopped(&mut self) {
        let all = self.others.values().chain(self.recent.iter().flatten());
        self.stopped = all.filter(|queue| queue.posted.is_abandoned()).map(|queue| queue.key).collect();
    }

    fn flush_stopped(&mut self) -> Option<Completion> {
        while let Some(&key) = self.stopped.last() {
            if let Some(queue) = self.find(key) {
                if let Some(posted) = queue.posted.pop() {
                    return Some(Completion { length: 0, ..posted.into_completion(queue.number, Status::Flushed) });
                }
                let depth = queue.posted.depth as u32;
                self.recent[usize::from(key.1)] = None;
                self.shared.attached().room += depth;
            }
            self.stopped.pop();
            // Others may have stopped meanwhile.
            self.attention.store(true, Ordering::Release);
        }
        None
    }
}

/// The usual case becomes part of the program: a success, in the same work queue as the last. Also returns whether that
/// uses the entry up.
#[inline(always)]
fn usual(
    entry: Cqe,
    [receives, sends]: &mut [Option<Box<Outstanding>>; 2],
    is_vouched_for: &mut bool,
) -> Option<(Completion, bool)> {
    match entry.success()? {
        Success::Send { qp, wqe_index } => {
            let queue = sends.as_mut().filter(|queue| queue.key.0 == qp)?;
            let (number, is_named) = (queue.number, |posted: &Posted| u32::from(posted.sequence) == wqe_index);
            let posted = queue.posted.pop_if(|oldest| is_named(oldest) || *is_vouched_for)?;
            let is_last = is_named(&posted);
            *is_vouched_for = !is_last;
            Some((posted.into_completion(number, Status::Success), is_last))
        }
        Success::Receive { qp } => {
            let queue = receives.as_mut().filter(|queue| queue.key.0 == qp)?;
            let Posted { buffers, tag, length, destination, .. } = queue.posted.pop_if(|_| true)?;
            // A receive has none.
            std::mem::forget(destination);
            let posted = Posted { buffers, tag, length, sequence: 0, kind: Kind::Receive, destination: None };
            let (mut completion, (length, immediate, was_write)) =
                (posted.into_completion(queue.number, Status::Success), entry.arrival());
            let sender = queue.is_datagram.then(
                #[inline(always)]
                || {
                    let done = entry.completion();
                    Sender { queue_pair: done.source_qp, lid: done.source_lid, sl: done.sl, has_grh: done.has_grh }
                },
            );
            completion.note_arrival(length, immediate, was_write, sender);
            Some((completion, true))
        }
    }
}

impl Completion {
    #[inline(always)]
    fn note_arrival(&mut self, length: u32, immediate: Option<u32>, was_write: bool, sender: Option<Sender>) {
        self.length = if was_write { length as usize } else { self.length.min(length as usize) };
        self.kind = if was_write { Kind::WriteReceived } else { Kind::Receive };
        (self.immediate, self.sender) = (immediate, sender);
    }
}

impl Outstanding {
    /// The request that the entry ends first, unless it names one that is not among those posted.
    fn take_for(&mut self, finished: &Finished) -> Option<Posted> {
        match (*finished, &self.core.shared) {
            (Finished::Receive { number, .. }, Some(shared)) => return shared.take(number),
            (Finished::Send { sequence }, _) => {
                let (oldest, newest) = self.posted.ends().map(|(oldest, newest)| (oldest.sequence, newest.sequence))?;
                if sequence.wrapping_sub(oldest) > newest.wrapping_sub(oldest) {
                    return None;
                }
            }
            _ => {}
        }
        self.posted.pop()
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
        on_ring!(&self.ring, descriptor())
    }
}

opaque_debug!(CompletionQueue);

/// Room in a completion queue, which goes back unless a work queue is attached in it.
pub(super) struct Reserved {
    pub queue: Arc<SharedCq>,
    depth: u32,
}

impl Reserved {
    pub fn new(queue: &Arc<SharedCq>, depth: u32) -> Result<Self> {
        let room = &mut queue.attached().room;
        let too_small =
            || format!("the completion queue has room for {room} more requests, not {depth}; make it deeper");
        *room = room.checked_sub(depth).ok_or_else(|| Error::refused(too_small()))?;
        Ok(Self { queue: queue.clone(), depth })
    }

    pub fn depth(&self) -> u32 {
        self.depth
    }

    pub fn attach(mut self, work_queue: Outstanding) {
        self.depth = 0;
        let mut unwanted = Some(work_queue);
        self.queue.attached().arrivals.iter_mut().for_each(|arrivals| arrivals.extend(unwanted.take()));
        self.queue.attention.store(true, Ordering::Release);
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        self.queue.attached().room += self.depth;
    }
}
