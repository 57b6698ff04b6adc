//! Devices, their ports and events, protection domains and address handles.

use std::any::Any;
use std::fmt;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use mad::lid;

use super::provider::{self, CmId, Handle, IdSource, Path, Provider, Route};
use super::{Access, Buffer, CompletionQueue, Error, QueuePair, QueuePairOptions, Result, SharedRegion};
use super::{Listener, ReadOnlyRegion, SharedReceiveQueue, region, wait};

/// An open card. It stays open until everything made from it is dropped.
///
/// Its descriptor is readable while [`next_event`](Self::next_event) has something.
#[derive(Clone)]
pub struct Device(Arc<Opened>);

struct Opened {
    provider: Box<dyn Provider>,
    ids: OnceLock<IdSource>,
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

/// The most that a device can do. Other programs may have taken some of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Queue pairs.
    pub queue_pairs: u32,
    /// Completion queues.
    pub completion_queues: u32,
    /// Registrations of memory.
    pub regions: u32,
    /// The depth of a work queue. Long requests lower that of a send queue.
    pub depth: u32,
    /// The depth of a completion queue.
    pub completion_depth: u32,
    /// The depth of a shared receive queue.
    pub shared_depth: u32,
    /// Buffers in a request.
    pub pieces: usize,
    /// Bytes that a request carries inline. libibverbs does not tell.
    pub inline: Option<usize>,
    /// Reads and atomics that a queue pair has in flight.
    pub reads_in_flight: u8,
    /// Those that it serves at once.
    pub reads_served: u8,
    /// Whether it has atomics.
    pub has_atomics: bool,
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
        Self(Arc::new(Opened { provider: Box::new(provider), ids: OnceLock::new(), _owner: Box::new(owner) }))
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
        self.provider_object().port(self.checked(number)?)
    }

    /// A port's GIDs, by their index. An empty entry is zero.
    pub fn gids(&self, port: u8) -> Result<Vec<u128>> {
        self.provider_object().gids(self.checked(port)?)
    }

    /// A port's P_Keys, by their index. An empty entry is zero.
    pub fn pkeys(&self, port: u8) -> Result<Vec<u16>> {
        self.provider_object().pkeys(self.checked(port)?)
    }

    /// The most that it can do.
    pub fn limits(&self) -> Limits {
        self.provider_object().identity().limits
    }

    fn checked(&self, number: u8) -> Result<u8> {
        if !(1..=self.port_count()).contains(&number) {
            return Err(Error::refused(format!("{} has ports 1 to {}, not {number}", self.name(), self.port_count())));
        }
        Ok(number)
    }

    /// The oldest event not yet taken. It does not wait.
    pub fn next_event(&self) -> Result<Option<Event>> {
        self.provider_object().next_event()
    }

    /// The same, but it sleeps until there is one or the time is up.
    pub fn wait_for_event(&self, timeout: Duration) -> Result<Option<Event>> {
        wait::until(&mut &*self, timeout, |device| device.next_event())
    }

    /// Listens for connections to an IP address of this device, or to any of them. Peers may use librdmacm.
    pub fn listen(&self, address: SocketAddr) -> Result<Listener> {
        Listener::new(self, address)
    }

    /// Finds the way to an IP address, which is the first step of connecting to it.
    pub fn resolve(&self, address: SocketAddr, timeout: Duration) -> Result<crate::Route> {
        crate::Route::new(self, address, timeout)
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_ids(self, source: IdSource) -> Self {
        self.0.ids.get_or_init(|| source);
        self
    }

    pub(super) fn new_id(&self) -> Result<Box<dyn CmId>> {
        let none = || {
            Error::refused("a card that a program has to itself has no IP address; run the service with ipoib = true")
        };
        self.0.ids.get().ok_or_else(none)?().map_err(|error| Error::refused(format!("cannot use rdma_cm: {error}")))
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
        region::Registered::new(self, length, Access::default()).map(Buffer::whole)
    }

    /// Registers zeroed memory that the peers of this domain's queue pairs can reach, given its key.
    pub fn shared_region(&self, length: usize, access: Access) -> Result<SharedRegion> {
        region::Registered::new(self, length, access).map(SharedRegion)
    }

    /// Registers memory that the program already has, such as a `Vec<u8>` or a writable mapped file. The buffer owns it
    /// until [`Buffer::into_memory`] gives it back, or until all its parts are dropped. After an error it is dropped.
    pub fn register(&self, memory: impl AsMut<[u8]> + Send + 'static) -> Result<Buffer> {
        region::Registered::of_mutable(self, memory, Access::default()).map(Buffer::whole)
    }

    /// The same for memory that peers can reach.
    pub fn share(&self, memory: impl AsMut<[u8]> + Send + 'static, access: Access) -> Result<SharedRegion> {
        region::Registered::of_mutable(self, memory, access).map(SharedRegion)
    }

    /// The same for memory that nobody may change, such as a file that is mapped read-only. Peers can read it.
    pub fn share_read_only(&self, memory: impl AsRef<[u8]> + Send + 'static) -> Result<ReadOnlyRegion> {
        region::Registered::of_constant(self, memory).map(ReadOnlyRegion)
    }

    /// A receive queue for many queue pairs, of `depth` requests with up to `pieces` buffers each. They end in
    /// `completions`.
    pub fn shared_receive_queue(
        &self,
        depth: u32,
        pieces: usize,
        completions: &CompletionQueue,
    ) -> Result<SharedReceiveQueue> {
        SharedReceiveQueue::new(self, depth, pieces, completions)
    }

    /// For datagrams from our port with this number to another port or to a multicast group, on a service level from 0
    /// to 15. Those for a group go to the queue pair 0xffffff.
    pub fn address_handle(&self, port: u8, to: PortAddress, sl: u8) -> Result<AddressHandle> {
        let (inner, vector) = self.0.inner.address_handle(&self.path(port, to, sl)?)?;
        Ok(AddressHandle(Arc::new(Ah { inner, vector, port, domain: self.clone() })))
    }

    /// A new queue pair. The two completion queues may be the same.
    pub fn queue_pair(
        &self,
        options: &QueuePairOptions,
        send_completions: &CompletionQueue,
        receive_completions: &CompletionQueue,
    ) -> Result<QueuePair> {
        QueuePair::new(self, options, [&send_completions.shared, &receive_completions.shared], None)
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

    /// No other live domain has it.
    #[inline]
    pub(super) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

/// Where datagrams go. Clones are the same handle.
#[derive(Clone)]
pub struct AddressHandle(pub(super) Arc<Ah>);

pub(super) struct Ah {
    pub inner: Handle,
    pub vector: provider::AddressVector,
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
