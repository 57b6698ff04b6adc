//! What our driver or libibverbs must do for the verbs API.
//!
//! The API checks every request before a provider sees it: sizes, counts, opcodes for the transport, room in the work
//! queue and in its completion queue. It also drops things in order: a [`SendRing`] and [`ReceiveRing`] before their
//! [`QueuePair`], that before its completion queues' [`Handle`]s, a [`CompletionRing`] before its handle, everything of
//! a [`Domain`] before it, and all before the [`Provider`]. Dropping destroys. A queue pair is dropped only when its
//! completions have all been polled or its completion queues are no longer read, so no provider has to clean one.
//!
//! `post`, `ring_doorbell` and `poll` are the hot path: in our drivers they make no system call, allocation or register read,
//! and take no lock.

#![allow(unsafe_code, reason = "requests and completions pass memory between the program and the card")]

use std::any::Any;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use control::{QpAttr, QpAttrMask, QpState, QpType};
pub use queues::{AddressVector, Operation, Path, Payload, Sge};

pub use crate::direct::Signal;
use crate::direct::{Completions, Receives, Sends};
use crate::{Access, Event, Limits, PortAddress, PortInfo, Result, Sender, Status};

/// The deepest work queue. Sequence numbers of 16 bits tell its requests apart.
pub const DEPTH: u32 = 16384;

/// A provider's own object, which it gets back as `&dyn Any`.
pub type Handle = Box<dyn Any + Send + Sync>;

#[derive(Clone, Debug)]
pub struct Identity {
    /// Such as `mlx4_0`.
    pub name: String,
    /// Our driver's name, or `rdma-core`.
    pub provider: &'static str,
    pub ports: u8,
    pub limits: Limits,
}

/// # Safety
///
/// The API makes slices of whatever memory no request has. So it relies on these, of every object that comes from here:
///
/// - [`Domain::allocate`] gives a region of the length asked for, which peers reach only as `remote` allows.
/// - The card touches a request's pieces only until an [`WorkCompletion`] has ended that request, or resetting its
///   queue pair has succeeded.
pub unsafe trait Provider: Send + Sync {
    fn identity(&self) -> &Identity;
    /// The number is one that the device has.
    fn port(&self, number: u8) -> Result<PortInfo>;
    fn gids(&self, port: u8) -> Result<Vec<u128>>;
    fn pkeys(&self, port: u8) -> Result<Vec<u16>>;
    fn path(&self, route: &Route) -> Result<Path>;
    /// Never waits. When it returns `None`, the descriptor is no longer readable.
    fn next_event(&self) -> Result<Option<Event>>;
    fn event_descriptor(&self) -> BorrowedFd<'_>;
    fn domain(&self) -> Result<Box<dyn Domain>>;
    /// With room for at least `depth` completions. Our driver sets `attention` when the queue fails.
    fn completion_queue(
        &self,
        depth: u32,
        attention: &Arc<AtomicBool>,
    ) -> Result<(Handle, Ring<Completions, dyn CompletionRing>)>;
}

/// Our driver's rings are not behind `dyn`, so that their code becomes part of the program's.
pub enum Ring<D, O: ?Sized> {
    Direct(D),
    Other(Box<O>),
}

/// Calls a method that both kinds of [`Ring`] have.
macro_rules! on_ring {
    ($ring:expr, $($call:tt)+) => {
        match $ring {
            $crate::provider::Ring::Direct(ring) => ring.$($call)+,
            $crate::provider::Ring::Other(ring) => ring.$($call)+,
        }
    };
}
pub(crate) use on_ring;

pub trait Domain: Send + Sync {
    /// Allocates and registers `length` bytes, at least one. The card may always write them for local requests.
    fn allocate(&self, length: usize, remote: Access) -> Result<Box<dyn Region>>;
    /// Registers at least one byte of the program's.
    ///
    /// # Safety
    ///
    /// Whoever uses them must expect what `access` allows, until the region is revoked.
    unsafe fn register(&self, bytes: NonNull<[u8]>, access: control::Access) -> Result<Box<dyn Region>>;
    /// The handle is for [`QpInitAttr::shared`], and outlives the ring and those queue pairs.
    fn shared_queue(&self, depth: u32, sges: usize) -> Result<(Handle, Box<dyn SharedRing>)>;
    fn address_handle(&self, path: &Path) -> Result<(Handle, AddressVector)>;
    /// It starts in the reset state.
    fn queue_pair(&self, init: &QpInitAttr) -> Result<NewQueuePair>;
}

/// Registered memory. Dropping it ends the card's access, and frees it only if that succeeded.
///
/// # Safety
///
/// Until the region is dropped, `start` must point to the bytes asked for, zeroed at first if they are new. They are
/// touched by nothing but its caller and the work requests that name this region's keys.
pub unsafe trait Region: Send + Sync {
    fn start(&self) -> NonNull<u8>;
    /// The first byte's address in work requests.
    fn address(&self) -> u64;
    fn local_key(&self) -> u32;
    fn remote_key(&self) -> u32;
    /// After `Ok`, the card has lost the memory.
    fn revoke(&mut self) -> Result<()>;
}

/// From one of our ports to another port. On InfiniBand the LID counts, and on Ethernet the GID.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub port: u8,
    pub to: PortAddress,
    pub sl: u8,
}

pub struct QpInitAttr<'a> {
    pub qp_type: QpType,
    /// From 1 to [`DEPTH`]. No more requests than this are ever posted and not yet polled.
    pub send_depth: u32,
    pub receive_depth: u32,
    /// The most pieces in a send and in a receive, and the most bytes inline.
    pub send_sges: usize,
    pub receive_sges: usize,
    pub inline: usize,
    /// With it, the pair has no receive ring.
    pub shared: Option<&'a dyn Any>,
    pub send_cq: &'a dyn Any,
    pub receive_cq: &'a dyn Any,
}

pub struct NewQueuePair {
    pub queue_pair: Box<dyn QueuePair>,
    pub sends: Ring<Sends, dyn SendRing>,
    pub receives: Ring<Receives, dyn ReceiveRing>,
}

pub trait QueuePair: Send + Sync {
    fn number(&self) -> u32;
    /// What its completions carry, which no other queue pair of the device has.
    fn completion_key(&self) -> u32 {
        self.number()
    }
    /// As ibv_modify_qp(3).
    fn modify(&self, attr: &QpAttr, mask: QpAttrMask) -> Result<()>;
    /// As ibv_attach_mcast(3), or its opposite.
    fn set_attached(&self, group: PortAddress, is_attached: bool) -> Result<()>;
    /// For a raw Ethernet pair, until it is reset.
    fn receive_all_frames(&self) -> Result<()>;
}

#[derive(Clone, Copy)]
pub struct Destination<'a> {
    /// For our driver.
    pub vector: &'a AddressVector,
    /// For any other.
    pub address_handle: &'a dyn Any,
    pub number: u32,
    pub qkey: u32,
}

pub struct Request<'a> {
    pub operation: Operation,
    /// No more than the queue was made for. Bytes inline are at least one.
    pub payload: Payload<'a>,
    /// For datagrams, and only for them.
    pub destination: Option<Destination<'a>>,
    /// How a raw Ethernet frame starts, padded with zeros, since some cards need that in the request itself.
    pub frame_header: Option<&'a [u8; queues::FRAME_HEADER]>,
    pub signalled: bool,
}

pub trait SendRing: Send + 'static {
    /// What will name the next request in its completion. It grows with each, and wraps.
    fn sequence(&self) -> u16;
    /// # Safety
    ///
    /// As for [`ReceiveRing::post`]. The address handle must live as long, and be of the same domain.
    unsafe fn post(&mut self, request: &Request);
    /// Starts what was posted since the last call, which is never nothing. After an error, which may leave the last
    /// of those requests out, the ring is not used again.
    fn ring_doorbell(&mut self) -> Result<()>;
}

pub trait ReceiveRing: Send {
    /// No more pieces than the queue was made for, and maybe none.
    ///
    /// # Safety
    ///
    /// The ring must have room. Until the request has ended or its queue pair has stopped, the pieces must stay
    /// registered in the pair's domain, and nothing else may touch their bytes.
    unsafe fn post(&mut self, sges: &[Sge]);
    /// Offers what was posted since the last call, as [`SendRing::ring_doorbell`] does.
    fn ring_doorbell(&mut self) -> Result<()>;
}

pub trait SharedRing: Send {
    /// Returns the number that its completion will have. That is no more than twice the depth.
    ///
    /// # Safety
    ///
    /// As for [`ReceiveRing::post`], until the request has ended or all the queue's pairs have stopped.
    unsafe fn post(&mut self, sges: &[Sge]) -> Result<u16>;
    fn ring_doorbell(&mut self);
    /// The request with this number has ended.
    fn free(&mut self, number: u16);
}

/// A completion as the card reports it.
#[derive(Clone, Copy, Debug)]
pub struct WorkCompletion {
    /// Its [`QueuePair::completion_key`].
    pub queue_pair: u32,
    pub status: Status,
    pub finished: Finished,
}

#[derive(Clone, Copy, Debug)]
pub enum Finished {
    /// The unsignalled sends before this one are done too.
    Send { sequence: u16 },
    /// Receives finish in order, unless their queue is shared. After an error only the status and `number` count.
    Receive {
        /// In a shared queue.
        number: u16,
        /// In a datagram, with the 40 bytes for a global route header. Of a write with immediate data, what it wrote.
        length: u32,
        immediate: Option<u32>,
        was_write: bool,
        /// Ignored unless the pair carries datagrams.
        sender: Option<Sender>,
    },
}

pub trait CompletionRing: Send {
    /// The oldest, which stays until it is consumed.
    fn peek(&mut self) -> Result<Option<WorkCompletion>>;
    fn consume(&mut self);
    /// Makes the descriptor unreadable until the next completion is written.
    fn arm(&mut self) -> Result<()>;
    fn descriptor(&self) -> BorrowedFd<'_>;
}

/// Makes an id of the connection manager.
pub type IdSource = Box<dyn Fn() -> io::Result<Box<dyn CmId>> + Send + Sync>;

/// An id of rdma_cm, for a reliable connection. Its descriptor is readable while an event waits. Dropping it rejects or
/// ends its connection.
pub trait CmId: AsFd + Send + Sync {
    fn call(&mut self, call: CmCall) -> io::Result<()>;
    /// Never waits.
    fn next_event(&mut self) -> io::Result<Option<CmEvent>>;
    fn place(&self) -> io::Result<Place>;
    fn qp_attr(&mut self, state: QpState) -> io::Result<(QpAttr, QpAttrMask)>;
}

/// As librdmacm's functions of these names. Timeouts are in milliseconds.
pub enum CmCall {
    Listen(SocketAddr),
    ResolveAddress(SocketAddr, i32),
    ResolveRoute(i32),
    Connect(Offer),
    Accept(Offer),
    Establish,
    Disconnect,
}

/// `rdma_conn_param`.
#[derive(Default)]
pub struct Offer {
    pub qpn: u32,
    pub private_data: Vec<u8>,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    pub retry_count: u8,
    pub rnr_retry_count: u8,
    pub has_srq: bool,
}

pub struct CmEvent {
    /// An `rdma_cm_event_type`.
    pub kind: u32,
    pub status: i32,
    /// The peer's, as seen from our end.
    pub offer: Offer,
    pub request: Option<Box<dyn CmId>>,
}

pub struct Place {
    /// Empty until it has one.
    pub device: String,
    pub port: u8,
    /// Ours, and the peer's.
    pub addresses: [Option<SocketAddr>; 2],
}
