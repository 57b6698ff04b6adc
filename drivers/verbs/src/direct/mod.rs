//! The provider for cards under our driver: a [`Context`] for the control path, and rings of our own.

mod completions;
mod events;
mod memory;
mod queues;
mod shared;

use std::any::Any;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use ::queues::{AddressVector, Family, Path};
use control::{Context, DeviceAttr, EventSink, QpInit, Quotas, VerbsDevice};
use hw::{RangeAllocator, RegisterPage};
use mad::{GlobalRoute, LinkLayer, PortState};

pub use self::completions::Completions;
use self::events::Events;
pub use self::events::Signal;
pub use self::queues::{Receives, Sends};
use crate::provider::{
    self, CompletionRing, Handle, Identity, NewQueuePair, Provider, QpInitAttr, Region, Ring, Route, SharedRing,
};
use crate::{Access, Device, Error, Event, Limits, PortAddress, PortInfo, Result};

/// For packets that need a GRH only to name a group or a virtual port of our subnet.
const HOP_LIMIT: u8 = 1;

/// Opens a context on a card, with no quota but the card's own limits. `owner` is dropped after it.
pub fn open(card: &dyn VerbsDevice, owner: impl Any + Send + Sync) -> Result<Device> {
    open_context(|sink| Ok(card.open(Quotas::NONE, sink)?), owner)
}

/// The same on the context that `open` makes for a sink of events.
pub fn open_context(
    open: impl FnOnce(Arc<dyn EventSink>) -> Result<Box<dyn Context>>,
    owner: impl Any + Send + Sync,
) -> Result<Device> {
    let events = Arc::new(Events::new()?);
    let context = open(events.clone())?;
    let (attr, uar) = (context.query_device()?, context.alloc_uar()?);
    let identity = Identity {
        name: attr.name.clone(),
        provider: if attr.family == Family::Mlx4 { "mlx4" } else { "mlx5" },
        ports: attr.ports,
        limits: limits_of(&attr),
    };
    let user_indexes = Mutex::new(RangeAllocator::new(0..QpInit::NO_USER_INDEX.into()));
    let open = OpenContext { doorbells: context.map_uar(uar)?, context, attr, uar, events, user_indexes };
    Ok(Device::new(Direct { open: Arc::new(open), identity }, owner))
}

fn limits_of(attr: &DeviceAttr) -> Limits {
    // The longest headers are a datagram's. On mlx4, each block of inline bytes has a word of its own.
    let (room, quota) =
        (attr.max_send_wqe - queues::DATAGRAM_HEADERS, |count| u32::try_from(count).unwrap_or(u32::MAX));
    Limits {
        queue_pairs: quota(attr.quotas.qps),
        completion_queues: quota(attr.quotas.cqs),
        regions: quota(attr.quotas.mrs),
        depth: attr.max_wq_entries.min(provider::DEPTH),
        completion_depth: attr.max_cq_entries - 1,
        shared_depth: attr.max_srq_entries.saturating_sub(1).min(provider::DEPTH),
        pieces: room.min(attr.max_receive_wqe - 16) / 16,
        inline: Some(room - 4 * room.div_ceil(64)),
        reads_in_flight: attr.max_rd_atomic,
        reads_served: attr.max_dest_rd_atomic,
        has_atomics: attr.has_atomics,
    }
}

/// What every object needs.
struct OpenContext {
    context: Box<dyn Context>,
    attr: DeviceAttr,
    uar: u32,
    doorbells: RegisterPage,
    events: Arc<Events>,
    user_indexes: Mutex<RangeAllocator>,
}

struct Direct {
    open: Arc<OpenContext>,
    identity: Identity,
}

// SAFETY: the context makes the same promises, and a region gets only the remote access that was asked for.
#[allow(unsafe_code, reason = "the API lends out what a provider says is free")]
unsafe impl Provider for Direct {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn port(&self, number: u8) -> Result<PortInfo> {
        let port = self.open.context.query_port(number)?;
        let status = &port.status;
        Ok(PortInfo {
            is_ethernet: status.link_layer == LinkLayer::Ethernet,
            is_active: status.state == PortState::Active,
            address: PortAddress {
                lid: status.lid,
                gid: u128::from(status.gid_prefix) << 64 | u128::from(status.guid),
            },
            mtu: port.link.mtu.into(),
            mac: port.mac,
        })
    }

    fn gids(&self, port: u8) -> Result<Vec<u128>> {
        Ok(self.open.context.query_gids(port)?)
    }

    fn pkeys(&self, port: u8) -> Result<Vec<u16>> {
        Ok(self.open.context.query_pkeys(port)?)
    }

    fn path(&self, &Route { port, to, sl }: &Route) -> Result<Path> {
        let attr = self.open.context.query_port(port)?;
        if attr.status.link_layer == LinkLayer::Ethernet {
            return Err(Error::refused(format!(
                "port {port} is an Ethernet port, on which our driver has only raw queue pairs; make it ib, or use the \
                 kernel's driver"
            )));
        }
        let global = (attr.is_grh_required || to.is_group()).then(|| GlobalRoute {
            gid: to.gid,
            hop_limit: HOP_LIMIT,
            ..GlobalRoute::default()
        });
        Ok(Path { port, dlid: to.lid, sl, path_bits: 0, global })
    }

    fn next_event(&self) -> Result<Option<Event>> {
        Ok(self.open.events.next())
    }

    fn event_descriptor(&self) -> BorrowedFd<'_> {
        self.open.events.descriptor()
    }

    fn domain(&self) -> Result<Box<dyn provider::Domain>> {
        Ok(Box::new(Pd { number: self.open.context.alloc_pd()?, open: self.open.clone() }))
    }

    fn completion_queue(
        &self,
        depth: u32,
        attention: &Arc<AtomicBool>,
    ) -> Result<(Handle, Ring<Completions, dyn CompletionRing>)> {
        completions::create(&self.open, depth, attention).map(|(handle, ring)| (handle, Ring::Direct(ring)))
    }
}

/// Dropping an object destroys it. If that fails, the context keeps it and its memory, and tries again when it closes.
struct Pd {
    open: Arc<OpenContext>,
    number: u32,
}

impl Drop for Pd {
    fn drop(&mut self) {
        let _ = self.open.context.dealloc_pd(self.number);
    }
}

impl provider::Domain for Pd {
    fn allocate(&self, length: usize, remote: Access) -> Result<Box<dyn Region>> {
        Ok(Box::new(memory::Mr::new(self, length, remote)?))
    }

    #[allow(unsafe_code, reason = "it lends the program's memory to the card")]
    unsafe fn register(&self, bytes: NonNull<[u8]>, access: control::Access) -> Result<Box<dyn Region>> {
        // SAFETY: our caller's promise.
        Ok(Box::new(unsafe { memory::Mr::of(self, bytes, access) }?))
    }

    fn shared_queue(&self, depth: u32, sges: usize) -> Result<(Handle, Box<dyn SharedRing>)> {
        shared::create(self, depth, sges)
    }

    fn address_handle(&self, path: &Path) -> Result<(Handle, AddressVector)> {
        Ok((Box::new(()), AddressVector::new(self.open.attr.family, self.number, path)))
    }

    fn queue_pair(&self, init: &QpInitAttr) -> Result<NewQueuePair> {
        queues::create_qp(self, init)
    }
}
