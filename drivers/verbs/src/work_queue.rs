//! Send and receive queues: checking requests, keeping their buffers, and ringing once for a batch.
#![allow(unsafe_code, reason = "posting lends buffers to the card")]

use std::sync::Arc;

use rtrb::Producer;

use super::device::opaque_debug;
use super::error_of;
use super::provider::{Destination, INLINE, Operation, Payload, ReceiveRing, Request, SendRing};
use super::queue_pair::Live;
use super::{
    AddressHandle, Buffers, Completion, Error, ErrorKind, Kind, QueuePairOptions, Rejected, Status, Transport, Work,
};

/// The longest message of every ConnectX (`max_msg_sz`).
const LONGEST_MESSAGE: usize = 1 << 30;
const ETHERNET_HEADER: usize = 14;
const VLAN_TAG: usize = 4;

/// A request that the card has, with all that must outlive it.
pub(super) struct Posted {
    pub sequence: u16,
    pub is_datagram: bool,
    kind: Kind,
    length: u32,
    tag: u64,
    buffers: Buffers,
    _destination: Option<AddressHandle>,
}

impl Posted {
    pub fn into_completion(self, queue_pair: u32, status: Status) -> Completion {
        let Self { kind, length, tag, buffers, .. } = self;
        Completion { queue_pair, tag, kind, status, length: length as usize, immediate: None, sender: None, buffers }
    }
}

/// What both queues have.
struct Queue {
    /// `None` only while dropping.
    posted: Option<Producer<Posted>>,
    live: Arc<Live>,
    /// The provider has refused a batch. The completion of any later request would be taken for those that it lost.
    has_failed: bool,
}

impl Queue {
    fn new(posted: Producer<Posted>, live: Arc<Live>) -> Self {
        Self { posted: Some(posted), live, has_failed: false }
    }

    fn room(&self) -> usize {
        self.posted.as_ref().map_or(0, Producer::slots)
    }

    /// Returns the buffers' length.
    fn check(&self, buffers: &Buffers) -> Result<usize, Error> {
        if self.has_failed {
            return Err(Error::failed("an earlier request could not be posted; drop the queue pair"));
        }
        if self.posted.as_ref().is_none_or(Producer::is_full) {
            return Err(error_of(ErrorKind::Busy, "the queue is full; poll its completions, then post again"));
        }
        if !buffers.belong_to(&self.live.core.domain) {
            return Err(Error::refused("a buffer is of another protection domain"));
        }
        Some(buffers.total())
            .filter(|total| *total <= LONGEST_MESSAGE)
            .ok_or_else(|| Error::refused("a message is 1 GiB at most"))
    }

    /// Must come before the provider sees the request, since the card may finish it at once.
    fn keep(&mut self, posted: Posted) {
        let kept = self.posted.as_mut().map(|queue| queue.push(posted));
        assert!(matches!(kept, Some(Ok(()))), "room was checked");
    }

    /// The outcome of a batch, given that of ringing for the requests before any that was rejected.
    fn finish_batch(&mut self, posted: Result<(), Rejected>, rung: Option<Result<(), Error>>) -> Result<(), Rejected> {
        let Some(Err(error)) = rung else { return posted };
        self.has_failed = true;
        Err(Rejected { error, buffers: posted.err().map(|rejected| rejected.buffers).unwrap_or_default() })
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.posted.take().into_iter().for_each(|posted| self.live.park(posted));
    }
}

/// Where a queue pair takes sends, RDMA and atomics.
pub struct SendQueue {
    ring: Box<dyn SendRing>,
    queue: Queue,
    transport: Transport,
    port: u8,
    mtu: usize,
    has_atomics: bool,
    pub(super) is_ready: bool,
}

impl SendQueue {
    pub(super) fn new(
        ring: Box<dyn SendRing>,
        posted: Producer<Posted>,
        live: Arc<Live>,
        options: &QueuePairOptions,
        mtu: u32,
    ) -> Self {
        let QueuePairOptions { transport, port, .. } = *options;
        let has_atomics = live.core.domain.0.device.provider_object().identity().has_atomics;
        let (queue, is_ready) = (Queue::new(posted, live), transport != Transport::Reliable);
        Self { ring, queue, transport, port, mtu: mtu as usize, has_atomics, is_ready }
    }

    /// How many more requests fit now.
    pub fn room(&self) -> usize {
        self.queue.room()
    }

    /// Posts one request.
    pub fn post(&mut self, work: Work) -> Result<(), Rejected> {
        self.post_all([work])
    }

    /// Posts requests with one doorbell. It stops at the first that is rejected; those before it are on their way.
    ///
    /// After an error of kind [`Failed`](ErrorKind::Failed) the queue takes no more. Requests that never reached the
    /// card end as flushed, with their buffers, once the queue pair is dropped.
    pub fn post_all<'a>(&mut self, batch: impl IntoIterator<Item = Work<'a>>) -> Result<(), Rejected> {
        let mut any = false;
        let posted = batch.into_iter().try_for_each(|work| self.add(work).map(|()| any = true));
        self.queue.finish_batch(posted, any.then(|| self.ring.ring_doorbell()))
    }

    fn add(&mut self, work: Work) -> Result<(), Rejected> {
        let (length, operation) = match self.check(&work) {
            Ok(checked) => checked,
            Err(error) => return Err(Rejected { error, buffers: work.data.buffers }),
        };
        let signalled = work.signalled || self.queue.room() == 1;
        let sges = work.data.buffers.sges();
        let frame_header = (self.transport == Transport::RawEthernet).then(|| work.data.start());
        self.queue.keep(Posted {
            sequence: self.ring.sequence(),
            is_datagram: work.destination.is_some(),
            kind: work.kind(),
            length: length as u32,
            tag: work.tag,
            buffers: work.data.buffers,
            _destination: work.destination.map(|(handle, ..)| handle.clone()),
        });
        let payload =
            if work.data.inline.is_empty() { Payload::Gather(&sges) } else { Payload::Inline(work.data.inline) };
        let destination = work.destination.map(|(handle, number, qkey)| Destination {
            address_handle: &*handle.0.inner,
            number,
            qkey,
        });
        // SAFETY: `check` found room, and the right domain. The buffers and the address handle were just moved into the
        // queue, which gives them up only when the request has ended or the pair has stopped.
        unsafe {
            self.ring.post(&Request { operation, payload, destination, frame_header: frame_header.as_ref(), signalled })
        };
        Ok(())
    }

    /// Returns the message's length, and the operation with its immediate data.
    fn check(&self, work: &Work) -> Result<(usize, Operation), Error> {
        let length = self.queue.check(&work.data.buffers)? + work.data.inline.len();
        let (immediate, is_ethernet) = (work.immediate, self.transport == Transport::RawEthernet);
        let operation = match work.operation {
            Operation::Send { .. } if !is_ethernet => Operation::Send { immediate },
            Operation::Write { remote, .. } => Operation::Write { remote, immediate },
            _ if immediate.is_some() => {
                return Err(Error::refused("only RDMA sends and writes carry immediate data"));
            }
            other => other,
        };
        let is_ours =
            |handle: &AddressHandle| handle.0.port == self.port && handle.0.domain.is(&self.queue.live.core.domain);
        let objection = match (self.transport, work.kind(), work.destination) {
            _ if !self.is_ready => "the queue pair is not connected yet",
            _ if work.data.inline.len() > INLINE => "64 bytes at most are sent inline; use a buffer",
            (Transport::Reliable | Transport::RawEthernet, _, Some(_)) => "only a datagram names its destination",
            (Transport::Reliable, Kind::Atomic, _) if !self.has_atomics => "this device has no atomics",
            (Transport::Reliable, Kind::Atomic, _) if length != 8 => "the buffer of an atomic is 8 bytes long",
            (Transport::Reliable, ..) => return Ok((length, operation)),
            (_, Kind::Write | Kind::Read | Kind::Atomic, _) => "RDMA and atomics need a reliable queue pair",
            (Transport::Datagram, _, None) => "a datagram needs a destination",
            (_, _, Some((handle, ..))) if !is_ours(handle) => {
                "the address handle is of another port or protection domain"
            }
            (_, _, Some((_, 0x100_0000.., _))) => "a queue pair's number has 24 bits",
            (Transport::Datagram, ..) if length > self.mtu => "a datagram is no longer than its port's MTU",
            (Transport::RawEthernet, ..)
                if !(ETHERNET_HEADER..=ETHERNET_HEADER + VLAN_TAG + self.mtu).contains(&length) =>
            {
                "a frame has an Ethernet header, and no more payload than its port's MTU"
            }
            _ => return Ok((length, operation)),
        };
        Err(Error::refused(objection))
    }
}

/// Where a queue pair takes buffers for what arrives.
pub struct ReceiveQueue {
    ring: Box<dyn ReceiveRing>,
    queue: Queue,
    is_datagram: bool,
}

impl ReceiveQueue {
    pub(super) fn new(
        ring: Box<dyn ReceiveRing>,
        posted: Producer<Posted>,
        live: Arc<Live>,
        transport: Transport,
    ) -> Self {
        Self { ring, queue: Queue::new(posted, live), is_datagram: transport == Transport::Datagram }
    }

    /// How many more receives fit now.
    pub fn room(&self) -> usize {
        self.queue.room()
    }

    /// Offers buffers for one message, with a number of your own. A datagram needs 40 bytes more than its length.
    pub fn post(&mut self, buffers: impl Into<Buffers>, tag: u64) -> Result<(), Rejected> {
        self.post_all([(buffers, tag)])
    }

    /// Posts receives with one doorbell. It stops at the first that is rejected; those before it are posted.
    ///
    /// It fails as [`SendQueue::post_all`] does.
    pub fn post_all<B: Into<Buffers>>(&mut self, batch: impl IntoIterator<Item = (B, u64)>) -> Result<(), Rejected> {
        let mut any = false;
        let posted =
            batch.into_iter().try_for_each(|(buffers, tag)| self.add(buffers.into(), tag).map(|()| any = true));
        self.queue.finish_batch(posted, any.then(|| self.ring.ring_doorbell()))
    }

    fn add(&mut self, buffers: Buffers, tag: u64) -> Result<(), Rejected> {
        let length = match self.queue.check(&buffers) {
            Ok(length) => length as u32,
            Err(error) => return Err(Rejected { error, buffers }),
        };
        let sges = buffers.sges();
        self.queue.keep(Posted {
            sequence: 0,
            is_datagram: self.is_datagram,
            kind: Kind::Receive,
            length,
            tag,
            buffers,
            _destination: None,
        });
        // SAFETY: as for a send.
        unsafe { self.ring.post(&sges) };
        Ok(())
    }
}

opaque_debug!(SendQueue, ReceiveQueue);
