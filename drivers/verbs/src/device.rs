//! Devices, their ports and events, protection domains and address handles.

use std::any::Any;
use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use mad::lid;

use super::provider::{self, Handle, Path, Provider, Route};
use super::{Access, Buffer, CompletionQueue, Error, QueuePair, QueuePairOptions, Result, SharedRegion};

/// An open card. It stays open until everything made from it is dropped.
///
/// Its descriptor is readable while [`next_event`](Self::next_event) has something.
#[derive(Clone)]
pub struct Device(Arc<Opened>);

struct Opened {
    provider: Box<dyn Provider>,
    _owner: Handle,
}

/// Where a port is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PortAddress {
    /// What InfiniBand routes by.
    pub lid: u16,
    /// What RDMA over Ethernet routes by.
    pub gid: u128,
}

impl PortAddress {
    /// That of a port, or of a multicast group.
    pub fn new(lid: u16, gid: u128) -> Self {
        Self { lid, gid }
    }

    /// Whether it is a multicast group's.
    pub fn is_group(&self) -> bool {
        self.gid >> 120 == 0xff
    }
}

/// A port at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortInfo {
    /// Whether it is an Ethernet port.
    pub is_ethernet: bool,
    /// Whether it carries traffic. On InfiniBand that takes a subnet manager.
    pub is_active: bool,
    /// What others need to reach it.
    pub address: PortAddress,
    /// The most payload in one packet, in bytes.
    pub mtu: u32,
    /// Its MAC address, on an Ethernet port under our driver.
    pub mac: Option<[u8; 6]>,
}

/// What a device reports that belongs to no request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The port with this number has become active.
    PortActive(u8),
    /// The port with this number is no longer active.
    PortDown(u8),
    /// The subnet manager has changed the address, partitions or manager of the port with this number.
    PortChanged(u8),
    /// The queue pair with this number has failed, as when its peer used a wrong key. Its requests are flushed.
    QueuePairFailed(u32),
    /// A completion queue has failed: the one whose `poll` now returns an error. Each queue pair that goes on to use it
    /// fails too. Drop them, and `poll` gives their requests back as flushed. The rest of the device is unharmed.
    CompletionQueueFailed,
    /// The card has failed. Drop everything, and open it again.
    DeviceFailed,
}

impl Device {
    /// `owner` is dropped after the provider.
    pub(super) fn new(provider: impl Provider + 'static, owner: impl Any + Send + Sync) -> Self {
        Self(Arc::new(Opened { provider: Box::new(provider), _owner: Box::new(owner) }))
    }

    /// Such as `mlx4_0`.
    pub fn name(&self) -> &str {
        &self.provider_object().identity().name
    }

    /// What drives it: one of our drivers, such as `mlx4`, or `rdma-core`.
    pub fn provider(&self) -> &str {
        self.provider_object().identity().provider
    }

    /// Its ports are numbered from 1 to this.
    pub fn port_count(&self) -> u8 {
        self.provider_object().identity().ports
    }

    /// A port as it is now.
    pub fn port(&self, number: u8) -> Result<PortInfo> {
        if !(1..=self.port_count()).contains(&number) {
            return Err(Error::refused(format!("{} has ports 1 to {}, not {number}", self.name(), self.port_count())));
        }
        self.provider_object().port(number)
    }

    /// The oldest event not yet taken. It does not wait.
    pub fn next_event(&self) -> Result<Option<Event>> {
        self.provider_object().next_event()
    }

    /// A new protection domain.
    pub fn protection_domain(&self) -> Result<ProtectionDomain> {
        Ok(ProtectionDomain(Arc::new(Domain { inner: self.provider_object().domain()?, device: self.clone() })))
    }

    /// A completion queue for work queues whose depths add up to `depth` at most, so that it can never overflow.
    pub fn completion_queue(&self, depth: u32) -> Result<CompletionQueue> {
        CompletionQueue::new(self, depth)
    }

    pub(super) fn provider_object(&self) -> &dyn Provider {
        &*self.0.provider
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.provider_object().event_descriptor()
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Device").field("name", &self.name()).field("provider", &self.provider()).finish()
    }
}

/// Memory, address handles and queue pairs that may be used together. Clones are the same domain.
#[derive(Clone)]
pub struct ProtectionDomain(pub(super) Arc<Domain>);

pub(super) struct Domain {
    pub inner: Box<dyn provider::Domain>,
    pub device: Device,
}

impl ProtectionDomain {
    /// Registers zeroed memory that only our own requests can reach. That is slow, so take one large buffer and
    /// [split](Buffer::split_off) it.
    pub fn buffer(&self, length: usize) -> Result<Buffer> {
        Buffer::new(self, length)
    }

    /// Registers zeroed memory that the peers of this domain's queue pairs can reach, given its key.
    pub fn shared_region(&self, length: usize, access: Access) -> Result<SharedRegion> {
        SharedRegion::new(self, length, access)
    }

    /// For datagrams from our port with this number to another port or to a multicast group, on a service level from 0
    /// to 15. Those for a group go to the queue pair 0xffffff.
    pub fn address_handle(&self, port: u8, to: PortAddress, sl: u8) -> Result<AddressHandle> {
        let inner = self.0.inner.address_handle(&self.path(port, to, sl)?)?;
        Ok(AddressHandle(Arc::new(Ah { inner, port, domain: self.clone() })))
    }

    /// A new queue pair. The two completion queues may be the same.
    pub fn queue_pair(
        &self,
        options: &QueuePairOptions,
        send_completions: &CompletionQueue,
        receive_completions: &CompletionQueue,
    ) -> Result<QueuePair> {
        QueuePair::new(self, options, [send_completions, receive_completions])
    }

    pub(super) fn path(&self, port: u8, to: PortAddress, sl: u8) -> Result<Path> {
        let has_address = if self.0.device.port(port)?.is_ethernet {
            to.gid != 0
        } else {
            lid::is_unicast(to.lid) || to.is_group() && (lid::FIRST_MULTICAST..lid::PERMISSIVE).contains(&to.lid)
        };
        if !has_address {
            return Err(Error::refused("the other port has no address yet; wait until it is active"));
        }
        if sl > 15 {
            return Err(Error::refused(format!("a service level is 0 to 15, not {sl}")));
        }
        self.0.device.provider_object().path(&Route { port, to, sl })
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// Where datagrams go. Clones are the same handle.
#[derive(Clone)]
pub struct AddressHandle(pub(super) Arc<Ah>);

pub(super) struct Ah {
    pub inner: Handle,
    pub port: u8,
    pub domain: ProtectionDomain,
}

/// `Debug` for types whose insides are a provider's.
macro_rules! opaque_debug {
    ($($name:ident),*) => {$(
        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}
pub(super) use opaque_debug;

opaque_debug!(ProtectionDomain, AddressHandle);
