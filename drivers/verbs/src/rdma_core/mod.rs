//! The verbs provider for cards under the kernel's driver: rdma-core's libibverbs.

mod connections;
mod queues;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use mad::GlobalRoute;
use rdma_core_sys::verbs::{self as sys, Context, c};

use crate::provider::{
    self, CompletionRing, Handle, Identity, NewQueuePair, Path, Provider, QpInitAttr, Ring, Route, SharedRing,
};
use crate::{Access, Error, ErrorKind, Event, Limits, PortAddress, PortInfo, Result, error_of};

/// `IBV_LINK_LAYER_ETHERNET`, of an enumeration without a name.
const ETHERNET: u8 = 2;
/// How many GIDs of an Ethernet port to look through. Each address of its interface has one or two.
const GIDS: i32 = 32;
const HOP_LIMIT: u8 = 64;

/// The names of the kernel's RDMA devices.
pub fn names() -> Result<Vec<String>> {
    Context::names().map_err(|error| Error::failed(error.to_string()))
}

/// Opens the kernel's device with this name.
pub fn open(name: &str) -> Result<crate::Device> {
    let context = Context::open(name).map_err(failure("open the device"))?;
    let attributes = context.attributes().map_err(failure("query the device"))?;
    let count = |most: i32| most.max(0).cast_unsigned();
    let limits = Limits {
        queue_pairs: count(attributes.max_qp),
        completion_queues: count(attributes.max_cq),
        regions: count(attributes.max_mr),
        depth: count(attributes.max_qp_wr).min(provider::DEPTH),
        completion_depth: count(attributes.max_cqe),
        shared_depth: count(attributes.max_srq_wr).min(provider::DEPTH),
        pieces: count(attributes.max_sge) as usize,
        inline: None,
        reads_in_flight: attributes.max_qp_init_rd_atom.clamp(0, 255) as u8,
        reads_served: attributes.max_qp_rd_atom.clamp(0, 255) as u8,
        has_atomics: attributes.atomic_cap != c::IBV_ATOMIC_NONE,
    };
    let identity = Identity { name: name.into(), provider: "rdma-core", ports: attributes.phys_port_cnt, limits };
    let new_id = || Ok(Box::new(rdma_core_sys::rdma_cma::Id::new()?) as _);
    Ok(crate::Device::new(Library { context, identity }, ()).with_ids(Box::new(new_id)))
}

fn failure(action: &'static str) -> impl Fn(io::Error) -> Error {
    move |error| {
        let (kind, remedy) = match error.kind() {
            io::ErrorKind::OutOfMemory => {
                (ErrorKind::Refused, "; ask for less, or raise the memlock limit (ulimit -l)")
            }
            io::ErrorKind::PermissionDenied => {
                (ErrorKind::Refused, "; check the modes of /dev/infiniband, and the Q_Key")
            }
            io::ErrorKind::InvalidInput | io::ErrorKind::NotFound => (ErrorKind::Refused, ""),
            _ => (ErrorKind::Failed, "; see the kernel's log"),
        };
        error_of(kind, format!("libibverbs cannot {action}: {error}{remedy}"))
    }
}

struct Library {
    context: Arc<Context>,
    identity: Identity,
}

/// A port's GID and its index. On Ethernet it is the last that holds an IPv4 address, which is that of RoCE v2 where
/// there is one, and else the first.
fn own_gid(context: &Context, number: u8, port: &c::ibv_port_attr) -> (u8, u128) {
    let count = if port.link_layer == ETHERNET { port.gid_tbl_len.min(GIDS) } else { 1 };
    let gids = (0..count as u8).filter_map(|index| Some((index, context.gid(number, index).ok()?)));
    let is_ipv4 = |gid: u128| gid >> 32 == 0xffff;
    gids.filter(|(_, gid)| *gid != 0).reduce(|best, next| if is_ipv4(next.1) { next } else { best }).unwrap_or_default()
}

fn ah_attr(path: &Path) -> c::ibv_ah_attr {
    let mut attr = c::ibv_ah_attr {
        dlid: path.dlid,
        sl: path.sl,
        src_path_bits: path.path_bits,
        port_num: path.port,
        ..Default::default()
    };
    if let Some(GlobalRoute { gid, gid_index, hop_limit, traffic_class, flow_label }) = path.global {
        let dgid = c::ibv_gid { raw: gid.to_be_bytes() };
        (attr.is_global, attr.grh) =
            (1, c::ibv_global_route { dgid, flow_label, sgid_index: gid_index, hop_limit, traffic_class });
    }
    attr
}

// SAFETY: libibverbs keeps these promises (ibv_poll_cq(3), ibv_modify_qp(3)), and a region gets only the remote
// access that was asked for.
#[allow(unsafe_code, reason = "the API lends out what a provider says is free")]
unsafe impl Provider for Library {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn port(&self, number: u8) -> Result<PortInfo> {
        let port = self.context.port(number).map_err(failure("query a port"))?;
        Ok(PortInfo {
            is_ethernet: port.link_layer == ETHERNET,
            is_active: port.state == c::IBV_PORT_ACTIVE,
            address: PortAddress { lid: port.lid, gid: own_gid(&self.context, number, &port).1 },
            mtu: mad::attr::mtu_bytes(port.active_mtu as u8).into(),
            mac: None,
        })
    }

    fn gids(&self, port: u8) -> Result<Vec<u128>> {
        let count = self.context.port(port).map_err(failure("query a port"))?.gid_tbl_len;
        (0..=u8::MAX)
            .take(count as usize)
            .map(|index| self.context.gid(port, index).map_err(failure("query a GID")))
            .collect()
    }

    fn pkeys(&self, port: u8) -> Result<Vec<u16>> {
        let count = self.context.port(port).map_err(failure("query a port"))?.pkey_tbl_len;
        (0..count).map(|index| self.context.pkey(port, index).map_err(failure("query a P_Key"))).collect()
    }

    fn path(&self, &Route { port, to, sl }: &Route) -> Result<Path> {
        let attr = self.context.port(port).map_err(failure("query a port"))?;
        let global = (attr.link_layer == ETHERNET || to.is_group()).then(|| {
            let gid_index = own_gid(&self.context, port, &attr).0;
            GlobalRoute { gid: to.gid, gid_index, hop_limit: HOP_LIMIT, ..GlobalRoute::default() }
        });
        Ok(Path { port, dlid: to.lid, sl, path_bits: 0, global })
    }

    fn next_event(&self) -> Result<Option<Event>> {
        while let Some(sys::AsyncEvent { kind, number }) =
            self.context.next_event().map_err(failure("read an event"))?
        {
            return Ok(Some(match kind {
                c::IBV_EVENT_PORT_ACTIVE => Event::PortActive(number as u8),
                c::IBV_EVENT_PORT_ERR => Event::PortDown(number as u8),
                c::IBV_EVENT_LID_CHANGE..=c::IBV_EVENT_SM_CHANGE
                | c::IBV_EVENT_CLIENT_REREGISTER
                | c::IBV_EVENT_GID_CHANGE => Event::PortChanged(number as u8),
                c::IBV_EVENT_QP_FATAL | c::IBV_EVENT_QP_REQ_ERR | c::IBV_EVENT_QP_ACCESS_ERR => {
                    Event::QueuePairFailed(number)
                }
                c::IBV_EVENT_CQ_ERR => Event::CompletionQueueFailed,
                c::IBV_EVENT_DEVICE_FATAL => Event::DeviceFailed,
                _ => continue,
            }));
        }
        Ok(None)
    }

    fn event_descriptor(&self) -> BorrowedFd<'_> {
        self.context.as_fd()
    }

    fn domain(&self) -> Result<Box<dyn provider::Domain>> {
        let inner = sys::Domain::new(&self.context).map_err(failure("make a protection domain"))?;
        Ok(Box::new(Domain { inner }))
    }

    fn completion_queue(
        &self,
        depth: u32,
        _: &Arc<AtomicBool>,
    ) -> Result<(Handle, Ring<crate::direct::Completions, dyn CompletionRing>)> {
        let queue =
            sys::CompletionQueue::new(&self.context, depth as i32).map_err(failure("make a completion queue"))?;
        Ok((Box::new(queue.clone()), Ring::Other(Box::new(queues::Completions { queue, oldest: None }))))
    }
}

struct Domain {
    inner: Arc<sys::Domain>,
}

impl provider::Domain for Domain {
    fn allocate(&self, length: usize, remote: Access) -> Result<Box<dyn provider::Region>> {
        let access = remote.with_local_write().bits();
        Ok(Box::new(sys::Region::new(&self.inner, length, access).map_err(failure("register memory"))?))
    }

    #[allow(unsafe_code, reason = "it lends the program's memory to the card")]
    unsafe fn register(&self, bytes: NonNull<[u8]>, access: control::Access) -> Result<Box<dyn provider::Region>> {
        // SAFETY: our caller's promise.
        let region = unsafe { sys::Region::of(&self.inner, bytes.cast(), bytes.len(), access.bits()) };
        Ok(Box::new(region.map_err(failure("register memory"))?))
    }

    fn shared_queue(&self, depth: u32, sges: usize) -> Result<(Handle, Box<dyn SharedRing>)> {
        let queue =
            sys::SharedQueue::new(&self.inner, depth, sges as u32).map_err(failure("make a shared receive queue"))?;
        Ok((
            Box::new(queue.clone()),
            Box::new(queues::SharedReceives { queue, free: (0..depth as u16).collect(), sges: Vec::new() }),
        ))
    }

    fn address_handle(&self, path: &Path) -> Result<(Handle, provider::AddressVector)> {
        let handle = sys::AddressHandle::new(&self.inner, ah_attr(path));
        Ok((Box::new(handle.map_err(failure("make an address handle"))?), Default::default()))
    }

    fn queue_pair(&self, init: &QpInitAttr) -> Result<NewQueuePair> {
        queues::queue_pair(self, init)
    }
}

// SAFETY: a region frees pages of its own only after the card has lost them.
#[allow(unsafe_code)]
unsafe impl provider::Region for sys::Region {
    fn start(&self) -> NonNull<u8> {
        self.start()
    }

    fn address(&self) -> u64 {
        self.start().addr().get() as u64
    }

    fn local_key(&self) -> u32 {
        self.keys().0
    }

    fn remote_key(&self) -> u32 {
        self.keys().1
    }

    fn revoke(&mut self) -> Result<()> {
        self.revoke().map_err(failure("deregister memory"))
    }
}
