//! Queue pairs: making, connecting and stopping them.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError};

use control::QpType;

use super::completion_queue::{Outstanding, Reserved, SharedCq};
use super::device::opaque_debug;
use super::handover::{self, Producer};
use super::posted::Posted;
use super::provider::{self, DEPTH, QpInitAttr};
use super::shared_receives::Srq;
use super::{Error, Limits, PortAddress, ProtectionDomain, ReceiveQueue, Result, SendQueue, transitions};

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
    /// The most bytes that a request carries inline. It starts at 64.
    pub max_inline: usize,
    /// The most buffers in a request of the send queue. It starts at 4; with fewer, requests may take less memory.
    pub send_pieces: usize,
    /// Likewise, for receives.
    pub receive_pieces: usize,
    /// Reads and atomics in flight, each way. It starts at 16, and is lowered to what the device can do. The peer must
    /// serve as many.
    pub reads_in_flight: u8,
    /// The code of the pause that we ask of a sender that finds no receive posted, as `min_rnr_timer` in
    /// ibv_modify_qp(3): from 1 for 0.01 ms to 31 for 492 ms, or 0 for 655 ms. It starts at 12, or 0.64 ms.
    pub rnr_timer: u8,
}

impl QueuePairOptions {
    /// For this transport on the port with this number.
    pub fn new(transport: Transport, port: u8) -> Self {
        let retries = Retries { timeout_exponent: 14, after_timeout: 7, after_not_ready: 7 };
        Self {
            transport,
            port,
            send_depth: 128,
            receive_depth: 128,
            pkey_index: 0,
            qkey: 0,
            sl: 0,
            retries,
            max_inline: 64,
            send_pieces: 4,
            receive_pieces: 4,
            reads_in_flight: 16,
            rnr_timer: 12,
        }
    }

    fn check(&self, device: Limits) -> Result<()> {
        let Retries { timeout_exponent, after_timeout, after_not_ready } = self.retries;
        let small = |number: usize| number.try_into().unwrap_or(u32::MAX);
        let limits = [
            ("max_inline", small(self.max_inline), 0..=small(device.inline.unwrap_or(4096))),
            ("send_pieces", small(self.send_pieces), 1..=small(device.pieces)),
            ("receive_pieces", small(self.receive_pieces), 1..=small(device.pieces)),
            ("rnr_timer", self.rnr_timer.into(), 0..=31),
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
    pub(super) live: Arc<Live>,
    pub(super) options: QueuePairOptions,
    psn: u32,
}

/// A provider's queue pair and what it needs, in the order of their destruction.
pub(super) struct Core {
    pub inner: Box<dyn provider::QueuePair>,
    pub shared: Option<Arc<Srq>>,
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
        // The card then gives back the shared receive that it may have begun to fill.
        let _ = self.core.shared.is_some().then(|| transitions::fail(&*self.core.inner));
        match transitions::stop(&*self.core.inner) {
            Ok(()) => drop(parked),
            // Nothing says that the card has let go, so buffers that it still has are never given back or freed.
            Err(_) => {
                parked.into_iter().filter(|posted| posted.room() < posted.depth).for_each(std::mem::forget);
                std::mem::forget(self.core.shared.clone());
            }
        }
        self.core.completions.iter().for_each(|queue| queue.attention.store(true, Ordering::Release));
    }
}

impl QueuePair {
    pub(super) fn new(
        domain: &ProtectionDomain,
        options: &QueuePairOptions,
        completions: [&Arc<SharedCq>; 2],
        shared: Option<&Arc<Srq>>,
    ) -> Result<Self> {
        options.check(domain.0.device.limits())?;
        let port = domain.0.device.port(options.port)?;
        if options.transport == Transport::RawEthernet && !port.is_ethernet {
            return Err(Error::refused("raw Ethernet needs an Ethernet port; `qpzero port set` changes a port's type"));
        }
        if !completions.iter().all(|queue| queue.device.is(&domain.0.device)) {
            return Err(Error::refused("a completion queue is of another device"));
        }
        let QueuePairOptions { transport, send_depth, .. } = *options;
        let receive_depth = if shared.is_some() { 0 } else { options.receive_depth };
        let reserved = [Reserved::new(completions[0], send_depth)?, Reserved::new(completions[1], receive_depth)?];
        let parts = domain.0.inner.queue_pair(&QpInitAttr {
            qp_type: match transport {
                Transport::Reliable => QpType::Rc,
                Transport::Datagram => QpType::Ud,
                Transport::RawEthernet => QpType::RawPacket,
            },
            send_depth,
            receive_depth,
            send_sges: options.send_pieces,
            receive_sges: options.receive_pieces,
            inline: options.max_inline,
            shared: shared.map(|queue| &*queue.handle as _),
            send_cq: &*completions[0].handle,
            receive_cq: &*completions[1].handle,
        })?;
        transitions::start(&*parts.queue_pair, options)?;
        let number = parts.queue_pair.number();
        let core = Arc::new(Core {
            inner: parts.queue_pair,
            shared: shared.cloned(),
            completions: completions.map(Arc::clone),
            domain: domain.clone(),
        });
        let [for_sends, for_receives] = reserved;
        let key = core.inner.completion_key();
        let (sent, offered) = (
            attach(for_sends, (key, true), false, &core),
            attach(for_receives, (key, false), transport == Transport::Datagram, &core),
        );
        let live = Arc::new(Live { core, parked: Mutex::default(), groups: Mutex::default() });
        Ok(Self {
            sends: SendQueue::new(parts.sends, sent, live.clone(), options, port.mtu),
            receives: ReceiveQueue::new(parts.receives, offered, live.clone(), options),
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
        self.check_unconnected()?;
        let mtu = peer.mtu.min(self.endpoint()?.mtu).min(4096);
        if mtu < 256 || peer.number > 0xff_ffff || peer.psn > 0xff_ffff {
            return Err(Error::refused(format!("no queue pair can have this endpoint: {peer:?}")));
        }
        let Core { inner, domain, .. } = &*self.live.core;
        let path = domain.path(self.options.port, peer.address, self.options.sl)?;
        let (device, peer) = (domain.0.device.limits(), Endpoint { mtu: 1 << mtu.ilog2(), ..*peer });
        transitions::connect(&**inner, device, &self.options, self.psn, (&peer, path))?;
        self.sends.set_ready();
        Ok(())
    }

    pub(super) fn check_unconnected(&self) -> Result<()> {
        if self.sends.is_ready() {
            Err(Error::refused("only a reliable queue pair is connected, and only once"))
        } else {
            Ok(())
        }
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
    #[inline]
    pub fn sends(&mut self) -> &mut SendQueue {
        &mut self.sends
    }

    /// Its receive queue.
    #[inline]
    pub fn receives(&mut self) -> &mut ReceiveQueue {
        &mut self.receives
    }

    /// Its queues, for separate threads.
    pub fn split(self) -> (SendQueue, ReceiveQueue) {
        (self.sends, self.receives)
    }
}

opaque_debug!(QueuePair);

fn attach(room: Reserved, key: (u32, bool), is_datagram: bool, core: &Arc<Core>) -> Producer<Posted> {
    let (producer, posted) = handover::new(room.depth() as usize);
    room.attach(Outstanding { key, posted, number: core.inner.number(), is_datagram, core: core.clone() });
    producer
}
