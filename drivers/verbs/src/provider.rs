//! What a driver or libibverbs must do for the verbs API.
//!
//! The API checks every request before a provider sees it: sizes, counts, opcodes for the transport, room in the work
//! queue and in its completion queue. It also drops things in order: a [`SendRing`] and [`ReceiveRing`] before their
//! [`QueuePair`], that before its completion queues' [`Handle`]s, a [`CompletionRing`] before its handle, everything of
//! a [`Domain`] before it, and all before the [`Provider`]. Dropping destroys. A queue pair is dropped only when its
//! completions have all been polled or its completion queues are no longer read, so no provider has to clean one.
//!
//! `post`, `ring` and `poll` are the hot path: in our drivers they make no system call, allocation or register read,
//! and take no lock.

#![allow(unsafe_code, reason = "requests and completions pass memory between the program and the card")]

use std::any::Any;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;

use super::{Access, Event, PortAddress, PortInfo, RemoteAddress, Result, Retries, Sender, Status, Transport};

/// The most buffers in one request.
pub const SEGMENTS: usize = 4;
/// The most bytes sent inline.
pub const INLINE: usize = 64;
/// The deepest work queue. Sequence numbers of 16 bits tell its requests apart.
pub const DEPTH: u32 = 16384;

/// An Ethernet header with a VLAN tag.
pub const FRAME_HEADER: usize = 18;

/// A provider's own object, which it gets back as `&dyn Any`.
pub type Handle = Box<dyn Any + Send + Sync>;

#[derive(Clone, Debug)]
pub struct Identity {
    /// Such as `mlx4_0`.
    pub name: String,
    /// Our driver's name, or `rdma-core`.
    pub provider: &'static str,
    pub ports: u8,
    pub has_atomics: bool,
}

/// # Safety
///
/// The API makes slices of whatever memory no request has. So it relies on these, of every object that comes from here:
///
/// - [`Domain::allocate`] gives a region of the length asked for, which peers reach only as `remote` allows.
/// - The card touches a request's segments only until an [`Entry`] has ended that request, or [`QueuePair::stop`] has
///   succeeded.
pub unsafe trait Provider: Send + Sync {
    fn identity(&self) -> &Identity;
    /// The number is one that the device has.
    fn port(&self, number: u8) -> Result<PortInfo>;
    /// Never waits. When it returns `None`, the descriptor is no longer readable.
    fn next_event(&self) -> Result<Option<Event>>;
    fn event_descriptor(&self) -> BorrowedFd<'_>;
    fn domain(&self) -> Result<Box<dyn Domain>>;
    /// With room for at least `depth` completions.
    fn completion_queue(&self, depth: u32) -> Result<(Handle, Box<dyn CompletionRing>)>;
}

pub trait Domain: Send + Sync {
    /// Allocates and registers `length` bytes, at least one. The card may always write them for local requests.
    fn allocate(&self, length: usize, remote: Access) -> Result<Box<dyn Region>>;
    fn address_handle(&self, route: &Route) -> Result<Handle>;
    /// A reliable pair starts in INIT, with all remote access allowed; the others are ready to send. A raw Ethernet
    /// pair receives every frame of its port.
    fn queue_pair(&self, shape: &Shape) -> Result<Parts>;
}

/// Registered memory. Dropping it ends the card's access, and frees it only if that succeeded.
///
/// # Safety
///
/// Until the region is dropped, `start` must point to the bytes asked for: zeroed at first, aligned to a page, and
/// touched by nothing but its caller and the work requests that name this region's keys.
pub unsafe trait Region: Send + Sync {
    fn start(&self) -> NonNull<u8>;
    /// The first byte's address in work requests.
    fn address(&self) -> u64;
    fn local_key(&self) -> u32;
    fn remote_key(&self) -> u32;
}

/// From one of our ports to another port. On InfiniBand the LID counts, and on Ethernet the GID.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub port: u8,
    pub to: PortAddress,
    pub sl: u8,
}

pub struct Shape<'a> {
    pub transport: Transport,
    pub port: u8,
    pub pkey_index: u16,
    /// For datagrams.
    pub qkey: u32,
    /// From 1 to [`DEPTH`]. No more requests than this are ever posted and not yet polled.
    pub send_depth: u32,
    pub receive_depth: u32,
    pub send_completions: &'a dyn Any,
    pub receive_completions: &'a dyn Any,
}

pub struct Parts {
    pub queue_pair: Box<dyn QueuePair>,
    pub sends: Box<dyn SendRing>,
    pub receives: Box<dyn ReceiveRing>,
}

#[derive(Clone, Copy, Debug)]
pub struct Connection {
    pub route: Route,
    pub remote_number: u32,
    pub send_psn: u32,
    pub receive_psn: u32,
    /// 256 to 4096 bytes.
    pub mtu: u32,
    pub retries: Retries,
}

impl Connection {
    /// Reads and atomics in flight, each way. Every ConnectX and Soft-RoCE can do as many.
    pub const READS: u8 = 16;
    /// The pause that we ask of a sender that finds no receive posted: 0.64 ms, as rdma-core's examples do.
    pub const RNR_TIMER: u8 = 12;

    /// The MTU as in PortInfo.
    pub fn mtu_code(&self) -> u8 {
        self.mtu.ilog2() as u8 - 7
    }
}

pub trait QueuePair: Send + Sync {
    fn number(&self) -> u32;
    /// What its completions carry, which no other queue pair of the device has.
    fn completion_key(&self) -> u32 {
        self.number()
    }
    /// Takes a reliable pair from INIT to RTS. Called once.
    fn connect(&self, connection: &Connection) -> Result<()>;
    /// Takes it to RESET. After `Ok`, the card touches none of its requests' memory and writes no completion for it.
    fn stop(&self) -> Result<()>;
}

/// A piece of registered memory. It is never empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct Segment {
    pub address: u64,
    pub length: u32,
    pub key: u32,
}

/// Immediate data is a number, which travels big-endian.
#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Send { immediate: Option<u32> },
    Write { remote: RemoteAddress, immediate: Option<u32> },
    Read { remote: RemoteAddress },
    FetchAdd { remote: RemoteAddress, add: u64 },
    CompareSwap { remote: RemoteAddress, compare: u64, swap: u64 },
}

pub enum Payload<'a> {
    /// Up to [`SEGMENTS`]; none for an empty message.
    Segments(&'a [Segment]),
    /// From 1 to [`INLINE`] bytes.
    Inline(&'a [u8]),
}

pub struct Destination<'a> {
    pub address_handle: &'a dyn Any,
    pub number: u32,
    pub qkey: u32,
}

pub struct Request<'a> {
    pub operation: Operation,
    pub payload: Payload<'a>,
    /// For datagrams, and only for them.
    pub destination: Option<Destination<'a>>,
    /// How a raw Ethernet frame starts, padded with zeros, since some cards need that in the request itself.
    pub frame_header: Option<[u8; FRAME_HEADER]>,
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
    fn ring(&mut self) -> Result<()>;
}

pub trait ReceiveRing: Send {
    /// Up to [`SEGMENTS`], and maybe none.
    ///
    /// # Safety
    ///
    /// The ring must have room. Until the request has ended or its queue pair has stopped, the segments must stay
    /// registered in the pair's domain, and nothing else may touch their bytes.
    unsafe fn post(&mut self, segments: &[Segment]);
    /// Offers what was posted since the last call, as [`SendRing::ring`] does.
    fn ring(&mut self) -> Result<()>;
}

/// A completion as the card reports it.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// Its [`QueuePair::completion_key`].
    pub queue_pair: u32,
    pub status: Status,
    pub finished: Finished,
}

#[derive(Clone, Copy, Debug)]
pub enum Finished {
    /// The unsignalled sends before this one are done too.
    Send { sequence: u16 },
    /// Receives finish in order. After an error only the status counts.
    Receive {
        /// In a datagram, with the 40 bytes for a global route header. Of a write with immediate data, what it wrote.
        length: u32,
        immediate: Option<u32>,
        was_write: bool,
        /// Ignored unless the pair carries datagrams.
        sender: Option<Sender>,
    },
}

pub trait CompletionRing: Send {
    fn poll(&mut self) -> Result<Option<Entry>>;
    /// Makes the descriptor unreadable until the next completion is written.
    fn arm(&mut self) -> Result<()>;
    fn descriptor(&self) -> BorrowedFd<'_>;
}
