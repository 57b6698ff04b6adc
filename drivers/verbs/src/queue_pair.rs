//! Queue pairs: making, connecting and stopping them.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError};

use control::QpType;
use rtrb::{Producer, RingBuffer};

use super::completion::{Outstanding, SharedCq};
use super::device::opaque_debug;
use super::provider::{self, DEPTH, QpInitAttr};
use super::work_queue::Posted;
use super::{CompletionQueue, Error, PortAddress, ProtectionDomain, ReceiveQueue, Result, SendQueue, transitions};

/// What a queue pair carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// RC: messages, RDMA and atomics, in order and without loss, to the one peer that it is connected to.
    Reliable,
    /// UD: messages of one packet to any peer, which may be lost.
    Datagram,
    /// The frames of an Ethernet port under our driver.
    RawEthernet,
}

/// How long a reliable queue pair goes on trying.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retries {
    /// The wait for an acknowledgement is 4.096 µs times two to this power, from 1 to 31. It starts at 14, or 67 ms.
    pub timeout_exponent: u8,
    /// After a timeout, from 0 to 7. It starts at 7.
    pub after_timeout: u8,
    /// After finding no receive posted, from 0 to 6, or 7 for no limit. It starts at 7.
    pub after_not_ready: u8,
}

/// How to make a queue pair. Start from [`new`](Self::new), and change fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QueuePairOptions {
    /// What it carries.
    pub transport: Transport,
    /// The number of its port.
    pub port: u8,
    /// How many requests may be posted and not yet polled, from 1 to 16,384. It starts at 128.
    pub send_depth: u32,
    /// Likewise, for receives.
    pub receive_depth: u32,
    /// Its partition, as an index into the port's P_Key table.
    pub pkey_index: u16,
    /// The key that datagrams for it must carry. Bit 31 is for privileged programs.
    pub qkey: u32,
    /// The service level of a reliable pair.
    pub sl: u8,
    /// For a reliable pair.
    pub retries: Retries,
}

impl QueuePairOptions {
    /// For this transport on the port with this number.
    pub fn new(transport: Transport, port: u8) -> Self {
        let retries = Retries { timeout_exponent: 14, after_timeout: 7, after_not_ready: 7 };
        Self { transport, port, send_depth: 128, receive_depth: 128, pkey_index: 0, qkey: 0, sl: 0, retries }
    }

    fn check(&self) -> Result<()> {
        let Retries { timeout_exponent, after_timeout, after_not_ready } = self.retries;
        let limits = [
            ("send_depth", self.send_depth, 1..=DEPTH),
            ("receive_depth", self.receive_depth, 1..=DEPTH),
            ("timeout_exponent", timeout_exponent.into(), 1..=31),
            ("after_timeout", after_timeout.into(), 0..=7),
            ("after_not_ready", after_not_ready.into(), 0..=7),
        ];
        match limits.into_iter().find(|(_, value, range)| !range.contains(value)) {
            Some((name, value, range)) => {
                Err(Error::refused(format!("{name} is {} to {}, not {value}", range.start(), range.end())))
            }
            None => Ok(()),
        }
    }
}

/// What a peer must know to reach a queue pair. Get it there by any means, such as TCP, and fill in the fields of
/// a [`default`](Self::default) one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Endpoint {
    /// Its port.
    pub address: PortAddress,
    /// Its number.
    pub number: u32,
    /// The sequence number of its first packet.
    pub psn: u32,
    /// The most payload in one packet. A connection takes the lower of its ends'; lower it if the path needs that.
    pub mtu: u32,
}

/// A send queue and a receive queue. It stops once both are dropped. Their requests then end as flushed at the next
/// poll; the card writes nothing for those, so they wake no sleeper.
pub struct QueuePair {
    sends: SendQueue,
    receives: ReceiveQueue,
    live: Arc<Live>,
    options: QueuePairOptions,
    psn: u32,
}

/// A provider's queue pair and what it needs, in the order of their destruction.
pub(super) struct Core {
    inner: Box<dyn provider::QueuePair>,
    completions: [Arc<SharedCq>; 2],
    pub domain: ProtectionDomain,
}

/// A queue pair that can still be posted to.
pub(super) struct Live {
    pub core: Arc<Core>,
    /// The buffers of a work queue that was dropped first. They must outlive the card's use of them.
    parked: Mutex<Vec<Producer<Posted>>>,
    groups: Mutex<Vec<PortAddress>>,
}

impl Live {
    pub fn park(&self, posted: Producer<Posted>) {
        self.parked.lock().unwrap_or_else(PoisonError::into_inner).push(posted);
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        // A queue pair that is in a group cannot be destroyed.
        let groups = self.groups.get_mut().unwrap_or_else(PoisonError::into_inner);
        groups.iter().for_each(|group| drop(self.core.inner.set_attached(*group, false)));
        let parked = std::mem::take(self.parked.get_mut().unwrap_or_else(PoisonError::into_inner));
        match transitions::stop(&*self.core.inner) {
            Ok(()) => drop(parked),
            // Nothing says that the card has let go, so buffers that it still has are never given back or freed.
            Err(_) => parked
                .into_iter()
                .filter(|posted| posted.slots() < posted.buffer().capacity())
                .for_each(std::mem::forget),
        }
        self.core.completions.iter().for_each(|queue| queue.changed.store(true, Ordering::Release));
    }
}

impl QueuePair {
    pub(super) fn new(
        domain: &ProtectionDomain,
        options: &QueuePairOptions,
        queues: [&CompletionQueue; 2],
    ) -> Result<Self> {
        options.check()?;
        let port = domain.0.device.port(options.port)?;
        if options.transport == Transport::RawEthernet && !port.is_ethernet {
            return Err(Error::refused("raw Ethernet needs an Ethernet port; `qpzero port set` changes a port's type"));
        }
        let completions = queues.map(|queue| queue.shared.clone());
        if !completions.iter().all(|queue| queue.device.is(&domain.0.device)) {
            return Err(Error::refused("a completion queue is of another device"));
        }
        let QueuePairOptions { transport, send_depth, receive_depth, .. } = *options;
        let reserved = [Reserved::new(&completions[0], send_depth)?, Reserved::new(&completions[1], receive_depth)?];
        let parts = domain.0.inner.queue_pair(&QpInitAttr {
            qp_type: match transport {
                Transport::Reliable => QpType::Rc,
                Transport::Datagram => QpType::Ud,
                Transport::RawEthernet => QpType::RawPacket,
            },
            send_depth,
            receive_depth,
            send_cq: &*completions[0].handle,
            receive_cq: &*completions[1].handle,
        })?;
        transitions::start(&*parts.queue_pair, options)?;
        let number = parts.queue_pair.number();
        let core = Arc::new(Core { inner: parts.queue_pair, completions: completions.clone(), domain: domain.clone() });
        let [for_sends, for_receives] = reserved;
        let key = core.inner.completion_key();
        let (sent, offered) = (for_sends.attach((key, true), &core), for_receives.attach((key, false), &core));
        let live = Arc::new(Live { core, parked: Mutex::default(), groups: Mutex::default() });
        Ok(Self {
            sends: SendQueue::new(parts.sends, sent, live.clone(), options, port.mtu),
            receives: ReceiveQueue::new(parts.receives, offered, live.clone(), transport),
            live,
            options: options.clone(),
            psn: RandomState::new().hash_one(number) as u32 & 0xff_ffff,
        })
    }

    /// Its number, which completions and events carry.
    pub fn number(&self) -> u32 {
        self.live.core.inner.number()
    }

    /// What its peer needs.
    pub fn endpoint(&self) -> Result<Endpoint> {
        let port = self.live.core.domain.0.device.port(self.options.port)?;
        Ok(Endpoint { address: port.address, number: self.number(), psn: self.psn, mtu: port.mtu })
    }

    /// Connects a reliable pair to its peer, which must do the same before anything is sent.
    pub fn connect(&mut self, peer: &Endpoint) -> Result<()> {
        if self.sends.is_ready {
            return Err(Error::refused("only a reliable queue pair is connected, and only once"));
        }
        let mtu = peer.mtu.min(self.endpoint()?.mtu).min(4096);
        if mtu < 256 || peer.number > 0xff_ffff || peer.psn > 0xff_ffff {
            return Err(Error::refused(format!("no queue pair can have this endpoint: {peer:?}")));
        }
        let Core { inner, domain, .. } = &*self.live.core;
        let path = domain.path(self.options.port, peer.address, self.options.sl)?;
        let (device, peer) =
            (domain.0.device.provider_object().identity(), Endpoint { mtu: 1 << mtu.ilog2(), ..*peer });
        transitions::connect(&**inner, device, &self.options, self.psn, (&peer, path))?;
        self.sends.is_ready = true;
        Ok(())
    }

    /// Lets a datagram pair receive a multicast group's packets, its own among them. They reach its port only once that
    /// has joined the group at the subnet manager.
    pub fn attach(&self, group: PortAddress) -> Result<()> {
        if self.options.transport != Transport::Datagram || !group.is_group() {
            return Err(Error::refused("only a datagram pair is attached, and only to a GID that starts with 0xff"));
        }
        self.set_attached(group, true)
    }

    /// Undoes [`attach`](Self::attach), as dropping the pair does.
    pub fn detach(&self, group: PortAddress) -> Result<()> {
        self.set_attached(group, false)
    }

    fn set_attached(&self, group: PortAddress, is_attached: bool) -> Result<()> {
        let mut groups = self.live.groups.lock().unwrap_or_else(PoisonError::into_inner);
        if groups.contains(&group) != is_attached {
            self.live.core.inner.set_attached(group, is_attached)?;
            groups.retain(|other| *other != group);
            groups.extend(is_attached.then_some(group));
        }
        Ok(())
    }

    /// Its send queue.
    pub fn sends(&mut self) -> &mut SendQueue {
        &mut self.sends
    }

    /// Its receive queue.
    pub fn receives(&mut self) -> &mut ReceiveQueue {
        &mut self.receives
    }

    /// Its queues, for separate threads.
    pub fn split(self) -> (SendQueue, ReceiveQueue) {
        (self.sends, self.receives)
    }
}

opaque_debug!(QueuePair);

/// Room in a completion queue, which goes back unless a work queue is attached in it.
struct Reserved<'a> {
    queue: &'a SharedCq,
    depth: u32,
}

impl<'a> Reserved<'a> {
    fn new(queue: &'a SharedCq, depth: u32) -> Result<Self> {
        let room = &mut queue.attached().room;
        *room = room.checked_sub(depth).ok_or_else(|| {
            Error::refused(format!(
                "the completion queue has room for {room} more requests, not {depth}; make it deeper"
            ))
        })?;
        Ok(Self { queue, depth })
    }

    fn attach(mut self, key: (u32, bool), core: &Arc<Core>) -> Producer<Posted> {
        let (producer, posted) = RingBuffer::new(std::mem::take(&mut self.depth) as usize);
        if let Some(arrivals) = &mut self.queue.attached().arrivals {
            arrivals.push((key, Outstanding { posted, number: core.inner.number(), _core: core.clone() }));
        }
        self.queue.changed.store(true, Ordering::Release);
        producer
    }
}

impl Drop for Reserved<'_> {
    fn drop(&mut self) {
        self.queue.attached().room += self.depth;
    }
}
