//! A receive queue that many queue pairs share.
#![allow(unsafe_code, reason = "posting lends buffers to the card")]

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::completion_queue::Reserved;
use super::device::opaque_debug;
use super::posted::{Allowed, FULL, Posted, reject};
use super::provider::{Handle, Sge, SharedRing};
use super::{
    Buffers, CompletionQueue, Error, Kind, ProtectionDomain, QueuePair, QueuePairOptions, Rejected, Result, Transport,
};

/// Buffers for whatever arrives at any of its queue pairs. Clones are the same queue, and posting takes a lock.
///
/// The requests that are left are freed once it and its queue pairs are dropped, and those pairs' completions polled.
#[derive(Clone)]
pub struct SharedReceiveQueue(Arc<Srq>);

/// Its fields are in the order of their destruction.
pub(super) struct Srq {
    pub handle: Handle,
    state: Mutex<State>,
    allowed: Allowed,
    room: Reserved,
    domain: ProtectionDomain,
}

struct State {
    ring: Box<dyn SharedRing>,
    /// By the number that their completions will have.
    posted: Vec<Option<Posted>>,
    room: usize,
    sges: Vec<Sge>,
}

impl Srq {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn take(&self, number: u16) -> Option<Posted> {
        let mut state = self.state();
        let posted = state.posted.get_mut(usize::from(number))?.take()?;
        state.ring.free(number);
        state.room += 1;
        Some(posted)
    }
}

impl SharedReceiveQueue {
    pub(super) fn new(
        domain: &ProtectionDomain,
        depth: u32,
        pieces: usize,
        completions: &CompletionQueue,
    ) -> Result<Self> {
        let (device, limits) = (&domain.0.device, domain.0.device.limits());
        if !(1..=limits.shared_depth).contains(&depth) || !(1..=limits.pieces).contains(&pieces) {
            let (depth, pieces) = (limits.shared_depth, limits.pieces);
            return Err(Error::refused(format!("a shared queue has 1 to {depth} requests, of 1 to {pieces} pieces")));
        }
        if !completions.shared.device.is(device) {
            return Err(Error::refused("the completion queue is of another device"));
        }
        let room = Reserved::new(&completions.shared, depth)?;
        let (handle, ring) = domain.0.inner.shared_queue(depth, pieces)?;
        let (posted, sges) = ((0..=2 * depth).map(|_| None).collect(), Vec::with_capacity(pieces));
        let state = Mutex::new(State { ring, posted, room: depth as usize, sges });
        Ok(Self(Arc::new(Srq {
            handle,
            state,
            allowed: Allowed { domain: domain.id(), pieces },
            room,
            domain: domain.clone(),
        })))
    }

    /// A new reliable or datagram pair that takes its receives from here. What `options` says of receives does not count.
    pub fn queue_pair(&self, options: &QueuePairOptions, send_completions: &CompletionQueue) -> Result<QueuePair> {
        if options.transport == Transport::RawEthernet {
            return Err(Error::refused("raw Ethernet has no shared receive queues"));
        }
        QueuePair::new(&self.0.domain, options, [&send_completions.shared, &self.0.room.queue], Some(&self.0))
    }

    /// How many more receives fit now.
    pub fn room(&self) -> usize {
        self.0.state().room
    }

    /// Offers buffers for one message, with a number of your own.
    pub fn post(&self, buffers: impl Into<Buffers>, tag: u64) -> std::result::Result<(), Rejected> {
        let buffers = buffers.into();
        let State { ring, posted, room, sges } = &mut *self.0.state();
        let length = match if *room == 0 { Err(FULL) } else { self.0.allowed.check(&buffers) } {
            Ok(length) => length as u32,
            Err(objection) => return Err(reject(objection, buffers)),
        };
        // SAFETY: there is room, and the domain is right. Under the lock, the buffers move into the list before their
        // completion can be taken. They leave it with that, or after all the queue's pairs are gone.
        let number = match unsafe { ring.post(buffers.sges(sges)) } {
            Ok(number) => usize::from(number),
            Err(error) => return Err(Rejected { error, buffers }),
        };
        posted[number] = Some(Posted { sequence: 0, kind: Kind::Receive, length, tag, buffers, destination: None });
        *room -= 1;
        ring.ring_doorbell();
        Ok(())
    }
}

opaque_debug!(SharedReceiveQueue);
