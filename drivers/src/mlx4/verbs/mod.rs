//! The verbs provider. Making and destroying objects goes through the card's lock; posting and polling never do.

mod completion;
mod memory;
mod queue_pair;
mod resources;
mod work;

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use mad::attr::{self, mtu_bytes};
use mad::{LinkLayer, PortState};

use self::resources::Resources;
use super::hca::Numbered;
use super::layouts::DatagramSegment;
use super::{Shared, ethernet};
use crate::Facts;
use crate::notify::Listeners;
use crate::port_tables::Agent;
use crate::verbs::provider::{self, CompletionRing, Handle, Identity, Parts, Provider, Region, Route, Shape};
use crate::verbs::{Access, Error, Event, PortAddress, PortInfo, Result};

pub struct Verbs {
    adapter: Shared,
    identity: Identity,
    listeners: Arc<Listeners>,
    /// Goes into each key, so that a stale key does not fit the next region in its place.
    next_tag: Arc<AtomicU8>,
}

impl Verbs {
    pub(super) fn new(adapter: Shared, name: &str, facts: &Facts) -> crate::Result<Self> {
        let (listeners, has_atomics) = adapter.with(|adapter| {
            let listeners = adapter.listeners.clone().map_or_else(|| Listeners::new().map(Arc::new), Ok)?;
            Ok((adapter.listeners.insert(listeners).clone(), adapter.hca.capabilities.atomics()))
        })?;
        let identity =
            Identity { name: name.into(), provider: facts.driver, ports: facts.ports.len() as u8, has_atomics };
        Ok(Self { adapter, identity, listeners, next_tag: Arc::default() })
    }
}

impl Provider for Verbs {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn port(&self, number: u8) -> Result<PortInfo> {
        Ok(self.adapter.with(|adapter| {
            let status = adapter.port_status(number)?;
            let is_ethernet = status.link_layer == LinkLayer::Ethernet;
            let (mtu, mac) = match is_ethernet {
                true => (ethernet::MTU, Some(ethernet::mac(adapter.firmware(), number)?)),
                false => {
                    (mtu_bytes(adapter.firmware().get::<attr::PortInfo>(number, number.into())?.neighbor_mtu()), None)
                }
            };
            let address =
                PortAddress { lid: status.lid, gid: u128::from(status.gid_prefix) << 64 | u128::from(status.guid) };
            Ok(PortInfo { is_ethernet, is_active: status.state == PortState::Active, address, mtu: mtu.into(), mac })
        })?)
    }

    fn next_event(&self) -> Result<Option<Event>> {
        Ok(self.listeners.next_event())
    }

    fn event_descriptor(&self) -> BorrowedFd<'_> {
        self.listeners.descriptor()
    }

    fn domain(&self) -> Result<Box<dyn provider::Domain>> {
        let (resources, number) = Resources::create(&self.adapter, |hca, held| held.number(hca, Numbered::Domain))?;
        Ok(Box::new(Domain { resources, number, listeners: self.listeners.clone(), next_tag: self.next_tag.clone() }))
    }

    fn completion_queue(&self, depth: u32) -> Result<(Handle, Box<dyn CompletionRing>)> {
        Ok(completion::create(&self.adapter, &self.listeners, depth)?)
    }
}

struct Domain {
    resources: Resources,
    number: u32,
    listeners: Arc<Listeners>,
    next_tag: Arc<AtomicU8>,
}

/// The provider has no RoCE.
fn require_infiniband(adapter: &Shared, port: u8) -> Result<()> {
    match adapter.with(|adapter| Ok(adapter.port(port).is_some()))? {
        true => Ok(()),
        false => Err(Error::refused(format!(
            "port {port} is an Ethernet port, on which our driver has only raw queue pairs; make it ib, or use the \
             kernel's driver"
        ))),
    }
}

impl provider::Domain for Domain {
    fn allocate(&self, length: usize, remote: Access) -> Result<Box<dyn Region>> {
        let tag = self.next_tag.fetch_add(1, Ordering::Relaxed);
        Ok(Box::new(memory::register(&self.resources.adapter, self.number, length, remote, tag)?))
    }

    /// Linux hw/mlx4/ah.c `create_ib_ah`.
    fn address_handle(&self, route: &Route) -> Result<Handle> {
        require_infiniband(&self.resources.adapter, route.port)?;
        let vector = DatagramSegment::default().with_port(route.port).with_protection_domain(self.number);
        Ok(Box::new(vector.with_lid(route.to.lid).with_service_level(route.sl)))
    }

    fn queue_pair(&self, shape: &Shape) -> Result<Parts> {
        queue_pair::create(&self.resources.adapter, self.listeners.clone(), self.number, shape)
    }
}
