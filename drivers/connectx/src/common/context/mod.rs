//! The verbs provider. Making and destroying objects goes through the card's lock; posting and polling never do.

mod completion;
mod memory;
mod queue_pair;
mod resources;

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use mad::{LinkLayer, PortState};

pub use self::memory::Registration;
pub use self::queue_pair::NewPair;
use self::resources::Resources;
use super::card::Shared;
use super::{Driver, ETHERNET_MTU};
use crate::notify::Listeners;
use crate::port_tables::Agent;
use crate::{Facts, Result};
use ::verbs::provider::{
    self, CompletionRing, Connection, Handle, Identity, Parts, Provider, Region, Route, SendRing, Shape,
};
use ::verbs::{self, Access, Error, Event, PortAddress, PortInfo};

/// How a family makes a program's objects. Each call notes in `held` what it takes, as it goes.
pub trait Objects: Driver {
    /// What one object holds of the card.
    type Held: Default + Send + Sync;
    /// What connecting and stopping a queue pair need to know.
    type Pair: Send + Sync;
    type Work: SendRing;

    fn has_atomics(&self) -> bool;

    /// Destroys an object. If the card keeps it, the card has failed, and the memory stays until it is reset.
    fn release(&mut self, held: Self::Held) -> Result<()>;

    fn create_domain(&mut self, held: &mut Self::Held) -> Result<u32>;

    fn log_max_completions(&self) -> u8;

    /// `entries` is a power of two.
    fn create_completions(&mut self, held: &mut Self::Held, entries: u32) -> Result<Self::Completions>;

    /// Takes the memory over, and returns its key.
    fn register(&mut self, held: &mut Self::Held, registration: Registration) -> Result<u32>;

    fn address_handle(&self, domain: u32, route: &Route) -> Handle;

    /// With the numbers of its send and receive completion queues. See [`provider::Domain::queue_pair`].
    fn create_pair(
        &mut self,
        held: &mut Self::Held,
        domain: u32,
        shape: &Shape,
        cqs: [u32; 2],
    ) -> Result<NewPair<Self>>;

    fn connect(&mut self, pair: &Self::Pair, connection: &Connection) -> Result<()>;

    /// Ends a raw Ethernet pair's share of its port's frames, if it has one.
    fn stop_steering(&mut self, pair: &Self::Pair) -> Result<()>;

    /// Takes it to the reset state.
    fn stop(&mut self, pair: &Self::Pair) -> Result<()>;
}

pub struct Verbs<D: Objects> {
    adapter: Shared<D>,
    identity: Identity,
    listeners: Arc<Listeners>,
    /// Goes into each key, so that a stale key does not fit the next region in its place.
    next_tag: Arc<AtomicU8>,
}

impl<D: Objects> Verbs<D> {
    pub(super) fn new(adapter: Shared<D>, name: &str, facts: &Facts) -> Result<Self> {
        let (listeners, has_atomics) = adapter.with(|adapter| {
            let listeners = adapter.listeners.clone().map_or_else(|| Listeners::new().map(Arc::new), Ok)?;
            Ok((adapter.listeners.insert(listeners).clone(), adapter.driver.has_atomics()))
        })?;
        let identity =
            Identity { name: name.into(), provider: facts.driver, ports: facts.ports.len() as u8, has_atomics };
        Ok(Self { adapter, identity, listeners, next_tag: Arc::default() })
    }
}

// SAFETY: completions are the card's own, for which its `PciDevice` vouches. `stop` resets the queue pair or else
// ends the card's DMA, and a key gets only the remote access that was asked for.
#[allow(unsafe_code, reason = "the API lends out what a provider says is free")]
unsafe impl<D: Objects> Provider for Verbs<D> {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn port(&self, number: u8) -> verbs::Result<PortInfo> {
        Ok(self.adapter.with(|adapter| {
            let status = adapter.port_status(number)?;
            let is_ethernet = status.link_layer == LinkLayer::Ethernet;
            let (mtu, mac) = if is_ethernet {
                let [_, _, mac @ ..] = adapter.driver.ethernet_link(number)?.mac.to_be_bytes();
                (ETHERNET_MTU, Some(mac))
            } else {
                (adapter.driver.agent().mtu(number)?, None)
            };
            let address =
                PortAddress { lid: status.lid, gid: u128::from(status.gid_prefix) << 64 | u128::from(status.guid) };
            Ok(PortInfo { is_ethernet, is_active: status.state == PortState::Active, address, mtu: mtu.into(), mac })
        })?)
    }

    fn next_event(&self) -> verbs::Result<Option<Event>> {
        Ok(self.listeners.next_event())
    }

    fn event_descriptor(&self) -> BorrowedFd<'_> {
        self.listeners.descriptor()
    }

    fn domain(&self) -> verbs::Result<Box<dyn provider::Domain>> {
        let (resources, number) = Resources::create(&self.adapter, D::create_domain)?;
        Ok(Box::new(Domain { resources, number, listeners: self.listeners.clone(), next_tag: self.next_tag.clone() }))
    }

    fn completion_queue(&self, depth: u32) -> verbs::Result<(Handle, Box<dyn CompletionRing>)> {
        Ok(completion::create(&self.adapter, &self.listeners, depth)?)
    }
}

struct Domain<D: Objects> {
    resources: Resources<D>,
    number: u32,
    listeners: Arc<Listeners>,
    next_tag: Arc<AtomicU8>,
}

/// The provider has no RoCE.
fn require_infiniband<D: Objects>(adapter: &Shared<D>, port: u8) -> verbs::Result<()> {
    match adapter.with(|adapter| Ok(adapter.port(port).is_some()))? {
        true => Ok(()),
        false => Err(Error::refused(format!(
            "port {port} is an Ethernet port, on which our driver has only raw queue pairs; make it ib, or use the \
             kernel's driver"
        ))),
    }
}

impl<D: Objects> provider::Domain for Domain<D> {
    fn allocate(&self, length: usize, remote: Access) -> verbs::Result<Box<dyn Region>> {
        let tag = self.next_tag.fetch_add(1, Ordering::Relaxed);
        Ok(Box::new(memory::register(&self.resources.adapter, self.number, length, remote, tag)?))
    }

    fn address_handle(&self, route: &Route) -> verbs::Result<Handle> {
        require_infiniband(&self.resources.adapter, route.port)?;
        Ok(self.resources.adapter.with(|adapter| Ok(adapter.driver.address_handle(self.number, route)))?)
    }

    fn queue_pair(&self, shape: &Shape) -> verbs::Result<Parts> {
        queue_pair::create(&self.resources.adapter, self.listeners.clone(), self.number, shape)
    }
}
