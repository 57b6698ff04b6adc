//! Send queues. Posting is inlined into the program, so that the compiler drops whatever a request does not use.
#![allow(unsafe_code, reason = "posting lends buffers to the card")]

use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::device::opaque_debug;
use super::direct::Sends;
use super::handover::Producer;
use super::posted::{LONGEST_MESSAGE, Objection, Posted, Queue, reject};
use super::provider::{Destination, Operation, Payload, Request, Ring, SendRing, Sge, on_ring};
use super::queue_pair::Live;
use super::{AddressHandle, Data, ErrorKind, Kind, QueuePairOptions, Rejected, Transport, Work};

const ETHERNET_HEADER: usize = 14;
const VLAN_TAG: usize = 4;

/// Where a queue pair takes sends, RDMA and atomics.
pub struct SendQueue {
    ring: Ring<Sends, dyn SendRing>,
    queue: Queue,
    transport: Transport,
    port: u8,
    mtu: usize,
    max_inline: usize,
    has_atomics: bool,
    sges: Vec<Sge>,
    /// For requests without a destination, and with one. Both are zero where those are never allowed, or not yet.
    usual: [Longest; 2],
}

#[derive(Default)]
struct Longest {
    buffer: usize,
    inline: usize,
}

#[inline(always)]
fn to((handle, number, qkey): (&AddressHandle, u32, u32)) -> Destination<'_> {
    Destination { vector: &handle.0.vector, address_handle: &*handle.0.inner, number, qkey }
}

impl SendQueue {
    pub(super) fn new(
        ring: Ring<Sends, dyn SendRing>,
        posted: Producer<Posted>,
        live: Arc<Live>,
        options: &QueuePairOptions,
        mtu: u32,
    ) -> Self {
        let QueuePairOptions { transport, port, max_inline, send_pieces, .. } = *options;
        let (has_atomics, sges) = (live.core.domain.0.device.limits().has_atomics, Vec::with_capacity(send_pieces));
        let (queue, datagram) =
            (Queue::new(posted, live, send_pieces), if transport == Transport::Datagram { mtu as usize } else { 0 });
        let usual = [Longest::default(), Longest { buffer: datagram, inline: datagram.min(max_inline) }];
        Self { ring, queue, transport, port, mtu: mtu as usize, max_inline, has_atomics, sges, usual }
    }

    /// How many more requests fit now.
    #[inline]
    pub fn room(&self) -> usize {
        self.queue.room()
    }

    /// Posts one request.
    #[inline(always)]
    pub fn post(&mut self, work: Work) -> Result<(), Rejected> {
        self.add(work)?;
        self.ring_doorbell(Ok(()))
    }

    /// Posts requests with one doorbell. It stops at the first that is rejected; those before it are on their way.
    ///
    /// After an error of kind [`Failed`](ErrorKind::Failed) the queue takes no more. Requests that never reached the
    /// card end as flushed, with their buffers, once the queue pair is dropped.
    #[inline]
    pub fn post_all<'a>(&mut self, batch: impl IntoIterator<Item = Work<'a>>) -> Result<(), Rejected> {
        let mut any = false;
        for work in batch {
            if let Err(rejected) = self.add(work) {
                return if any { self.ring_doorbell(Err(rejected)) } else { Err(rejected) };
            }
            any = true;
        }
        if any { self.ring_doorbell(Ok(())) } else { Ok(()) }
    }

    #[inline(always)]
    fn ring_doorbell(&mut self, posted: Result<(), Rejected>) -> Result<(), Rejected> {
        match on_ring!(&mut self.ring, ring_doorbell()) {
            Ok(()) => posted,
            Err(error) => Err(self.queue.fail(error, posted)),
        }
    }

    /// The usual case becomes part of the program: a send, write or read of one buffer or inline, on our driver.
    #[inline(always)]
    fn add(&mut self, work: Work) -> Result<(), Rejected> {
        let Work { operation, data: Data { buffers, inline }, immediate, destination, signalled, tag } = work;
        let buffers = ManuallyDrop::new(buffers);
        let (usual, is_reliable) = (&self.usual[usize::from(destination.is_some())], destination.is_none());
        let known = match operation {
            Operation::Send { .. } => Some((Kind::Send, Operation::Send { immediate })),
            Operation::Write { remote, .. } if is_reliable => {
                Some((Kind::Write, Operation::Write { remote, immediate }))
            }
            Operation::Read { .. } if is_reliable && immediate.is_none() => Some((Kind::Read, operation)),
            _ => None,
        };
        let sge = buffers.with_one(|one| one.usual_sge(self.queue.allowed.domain, usual.buffer)).flatten();
        if let Some((kind, operation)) = known
            && (sge.is_some() || inline.len().wrapping_sub(1) < usual.inline)
            && destination.is_none_or(|(handle, number, _)| self.is_ours(handle) && number <= 0xff_ffff)
            && let Ring::Direct(ring) = &mut self.ring
            && let Some(vacancy) = self.queue.posted.vacancy()
        {
            let (signalled, sges) = (signalled || vacancy.is_last(), [sge.unwrap_or_default()]);
            let (payload, length) =
                sge.map_or((Payload::Inline(inline), inline.len() as u32), |sge| (Payload::Gather(&sges), sge.length));
            let (buffers, handle) = (ManuallyDrop::into_inner(buffers), destination.map(|(handle, ..)| handle.clone()));
            vacancy.fill(Posted { sequence: ring.sequence(), kind, length, tag, buffers, destination: handle });
            // SAFETY: as in `add_any`.
            unsafe {
                ring.post(&Request {
                    operation,
                    payload,
                    destination: destination.map(to),
                    frame_header: None,
                    signalled,
                })
            };
            return Ok(());
        }
        let data = Data { buffers: ManuallyDrop::into_inner(buffers), inline };
        self.add_any(Work { operation, data, immediate, destination, signalled, tag })
    }

    #[inline(never)]
    fn add_any(&mut self, work: Work) -> Result<(), Rejected> {
        let (length, operation) = match self.check(&work) {
            Ok(checked) => checked,
            Err(objection) => return Err(reject(objection, work.data.buffers)),
        };
        let signalled = work.signalled || self.queue.room() == 1;
        let sges = work.data.buffers.sges(&mut self.sges);
        let frame_header = (self.transport == Transport::RawEthernet).then(|| work.data.start());
        let payload =
            if work.data.inline.is_empty() { Payload::Gather(sges) } else { Payload::Inline(work.data.inline) };
        let request = Request {
            operation,
            payload,
            destination: work.destination.map(to),
            frame_header: frame_header.as_ref(),
            signalled,
        };
        self.queue.keep(Posted {
            sequence: on_ring!(&self.ring, sequence()),
            kind: work.kind(),
            length: length as u32,
            tag: work.tag,
            buffers: work.data.buffers,
            destination: work.destination.map(|(handle, ..)| handle.clone()),
        });
        // SAFETY: there is room, and the domain is right. The buffers and the address handle were just moved into the
        // queue, which gives them up only when the request has ended or the pair has stopped.
        unsafe { on_ring!(&mut self.ring, post(&request)) };
        Ok(())
    }

    #[inline(always)]
    fn is_ours(&self, handle: &AddressHandle) -> bool {
        handle.0.port == self.port && handle.0.domain.id() == self.queue.allowed.domain
    }

    pub(super) fn is_ready(&self) -> bool {
        self.transport != Transport::Reliable || self.usual[0].buffer > 0
    }

    /// Its reliable pair is connected.
    pub(super) fn set_ready(&mut self) {
        self.usual[0] = Longest { buffer: LONGEST_MESSAGE, inline: self.max_inline };
    }

    /// Returns the message's length, and the operation with its immediate data.
    fn check(&self, work: &Work) -> Result<(usize, Operation), Objection> {
        let length = self.queue.check(&work.data.buffers)? + work.data.inline.len();
        let immediate = work.immediate;
        let operation = match work.operation {
            Operation::Send { .. } => Operation::Send { immediate },
            Operation::Write { remote, .. } => Operation::Write { remote, immediate },
            other => other,
        };
        let objection = match (self.transport, work.kind(), work.destination) {
            (Transport::RawEthernet, ..) | (_, Kind::Read | Kind::Atomic, _) if immediate.is_some() => {
                "only RDMA sends and writes carry immediate data"
            }
            _ if !self.is_ready() => "the queue pair is not connected yet",
            _ if work.data.inline.len() > self.max_inline => {
                "that is more than the queue pair's max_inline; use a buffer"
            }
            (Transport::Reliable | Transport::RawEthernet, _, Some(_)) => "only a datagram names its destination",
            (Transport::Reliable, Kind::Atomic, _) if !self.has_atomics => "this device has no atomics",
            (Transport::Reliable, Kind::Atomic, _) if length != 8 => "the buffer of an atomic is 8 bytes long",
            (Transport::Reliable, ..) => return Ok((length, operation)),
            (_, Kind::Write | Kind::Read | Kind::Atomic, _) => "RDMA and atomics need a reliable queue pair",
            (Transport::Datagram, _, None) => "a datagram needs a destination",
            (_, _, Some((handle, ..))) if !self.is_ours(handle) => {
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
        Err((ErrorKind::Refused, objection))
    }
}

opaque_debug!(SendQueue);
