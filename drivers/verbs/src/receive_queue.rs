//! The receive queue of one queue pair.
#![allow(unsafe_code, reason = "posting lends buffers to the card")]

use std::sync::Arc;

use super::device::opaque_debug;
use super::direct::Receives;
use super::handover::Producer;
use super::posted::{LONGEST_MESSAGE, Posted, Queue, reject};
use super::provider::{ReceiveRing, Ring, Sge, on_ring};
use super::queue_pair::Live;
use super::{Buffers, Kind, QueuePairOptions, Rejected};

/// Where a queue pair takes buffers for what arrives.
pub struct ReceiveQueue {
    ring: Ring<Receives, dyn ReceiveRing>,
    queue: Queue,
    sges: Vec<Sge>,
}

impl ReceiveQueue {
    pub(super) fn new(
        ring: Ring<Receives, dyn ReceiveRing>,
        posted: Producer<Posted>,
        live: Arc<Live>,
        options: &QueuePairOptions,
    ) -> Self {
        let pieces = options.receive_pieces;
        Self { ring, queue: Queue::new(posted, live, pieces), sges: Vec::with_capacity(pieces) }
    }

    /// How many more receives fit now.
    #[inline]
    pub fn room(&self) -> usize {
        self.queue.room()
    }

    /// Offers buffers for one message, with a number of your own. A datagram needs 40 bytes more than its length.
    #[inline(always)]
    pub fn post(&mut self, buffers: impl Into<Buffers>, tag: u64) -> Result<(), Rejected> {
        self.add(buffers.into(), tag)?;
        self.ring_doorbell(Ok(()))
    }

    /// Posts receives with one doorbell. It stops at the first that is rejected; those before it are posted.
    ///
    /// It fails as [`SendQueue::post_all`](crate::SendQueue::post_all) does.
    #[inline]
    pub fn post_all<B: Into<Buffers>>(&mut self, batch: impl IntoIterator<Item = (B, u64)>) -> Result<(), Rejected> {
        let mut any = false;
        for (buffers, tag) in batch {
            if let Err(rejected) = self.add(buffers.into(), tag) {
                return if any { self.ring_doorbell(Err(rejected)) } else { Err(rejected) };
            }
            any = true;
        }
        if any { self.ring_doorbell(Ok(())) } else { Ok(()) }
    }

    #[inline(always)]
    fn ring_doorbell(&mut self, posted: Result<(), Rejected>) -> Result<(), Rejected> {
        match &mut self.ring {
            Ring::Direct(ring) => Receives::ring_doorbell(ring),
            Ring::Other(ring) => {
                if let Err(error) = ring.ring_doorbell() {
                    return Err(self.queue.fail(error, posted));
                }
            }
        }
        posted
    }

    /// The usual case becomes part of the program: one buffer, on our driver.
    #[inline(always)]
    fn add(&mut self, buffers: Buffers, tag: u64) -> Result<(), Rejected> {
        if let Ring::Direct(ring) = &mut self.ring
            && let Some(Some(sge)) = buffers.with_one(|one| one.usual_sge(self.queue.allowed.domain, LONGEST_MESSAGE))
            && let Some(vacancy) = self.queue.posted.vacancy()
        {
            vacancy.fill(Posted {
                sequence: 0,
                kind: Kind::Receive,
                length: sge.length,
                tag,
                buffers,
                destination: None,
            });
            // SAFETY: as for a send.
            unsafe { ring.post(&[sge]) };
            return Ok(());
        }
        self.add_any(buffers, tag)
    }

    #[inline(never)]
    fn add_any(&mut self, buffers: Buffers, tag: u64) -> Result<(), Rejected> {
        let length = match self.queue.check(&buffers) {
            Ok(length) => length as u32,
            Err(objection) => return Err(reject(objection, buffers)),
        };
        let sges = buffers.sges(&mut self.sges);
        self.queue.keep(Posted { sequence: 0, kind: Kind::Receive, length, tag, buffers, destination: None });
        // SAFETY: as for a send.
        unsafe { on_ring!(&mut self.ring, post(sges)) };
        Ok(())
    }
}

opaque_debug!(ReceiveQueue);
