//! What the two families do alike: queue pairs, their work queues and their completion queues.
//!
//! A family decodes its own commands and doorbells, and calls the functions here. It supplies its layouts and its
//! memory keys through [`Hca`].

pub(crate) mod address;
pub(crate) mod cq;
pub(crate) mod datagram;
mod endpoint;
pub(crate) mod inbound;
pub(crate) mod keys;
pub(crate) mod prefetch;
pub(crate) mod progress;
pub(crate) mod qp;
pub(crate) mod qpc;
pub(crate) mod receive;
pub(crate) mod ring;
mod send;
pub(crate) mod srq;
pub(crate) mod transitions;
pub(crate) mod wqe;

use std::ops::Range;

use rustc_hash::FxHashMap;

use self::address::Lids;
use self::cq::{Arming, Cq};
use self::keys::{Accessor, Keys};
use self::qp::{Qp, ReceiveWqe};
use self::receive::Arrival;
use self::srq::Srq;
use self::transitions::Transition;
use self::wqe::Wqe;
use crate::Chip;
use crate::field::Field;
use crate::record::Verdict;
use crate::transport::WcStatus;

/// Producer and consumer indices have 24 bits.
pub(crate) const INDEX_MASK: u32 = 0xff_ffff;

/// A card's queues, by number.
pub(crate) struct Queues<P> {
    pub qps: FxHashMap<u32, Box<Qp<P>>>,
    pub srqs: FxHashMap<u32, Srq<P>>,
    pub cqs: FxHashMap<u32, Cq<P>>,
}

impl<P> Default for Queues<P> {
    fn default() -> Self {
        Self { qps: FxHashMap::default(), srqs: FxHashMap::default(), cqs: FxHashMap::default() }
    }
}

/// The asynchronous events of a QP or an SRQ. Linux's `mlx4_event` and `mlx5_event` number them alike.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AsyncEvent {
    CommunicationEstablished = 0x02,
    SqDrained = 0x03,
    QpFatal = 0x05,
    InvalidRequest = 0x10,
    AccessError = 0x11,
    LastWqeReached = 0x13,
    SrqLimitReached = 0x14,
}

pub(crate) enum Event {
    Completion {
        eq: u32,
        cq: u32,
    },
    CqError {
        cq: u32,
        syndrome: u8,
    },
    /// With the number of its QP or SRQ.
    Async(AsyncEvent, u32),
}

/// The few fields that the families keep in different places.
pub(crate) struct Layout {
    /// In the QP context.
    pub pkey_index: Field,
    pub service_level: Field,
    pub port: Field,
    /// What to add to `port` for the port's number.
    pub port_bias: u8,
    /// The transition that gives every QP its port.
    pub sets_port: Transition,
    /// In the control segment of a send WQE.
    pub opcode: Field,
    pub signalled: Field,
    pub fence: Field,
    /// The opcodes that change a memory key, and send nothing.
    pub key_opcodes: &'static [u8],
    /// The ownership bit, in the last byte of a CQE or an EQE.
    pub owner: u8,
}

/// A family's part in running queues.
pub(crate) trait Hca: Chip + Keys + Sized {
    /// How a queue's memory is described.
    type Pages;
    type Cqe: AsMut<[u8]>;
    const LAYOUT: Layout;

    fn queues(&self) -> &Queues<Self::Pages>;
    fn queues_mut(&mut self) -> &mut Queues<Self::Pages>;
    fn lids(&self, port: u8) -> Lids;
    fn is_ethernet(&self, port: u8) -> bool;
    fn report(&mut self, event: Event);

    /// Calls `access` with the bus address of each piece of the range, and the piece's place in the range.
    fn walk_pages(
        &self,
        pages: &Self::Pages,
        offset: u64,
        len: usize,
        access: impl FnMut(u64, Range<usize>) -> Verdict,
    ) -> Verdict;

    fn read_pages(&self, pages: &Self::Pages, offset: u64, data: &mut [u8]) -> Verdict {
        self.walk_pages(pages, offset, data.len(), |address, piece| self.bus().read(address, &mut data[piece]))
    }

    /// Notes what is posted on the send queue, as its doorbell would. False if the QP cannot send.
    fn note_posted(&self, qp: &mut Qp<Self::Pages>) -> Verdict<bool>;
    /// What the second word of a CQ's doorbell record asks for.
    fn arming(request: u32) -> Option<Arming>;
    /// Takes the WQE at `qp.sq.next` off the send queue, if one is posted there.
    fn take_wqe(&self, qp: &mut Qp<Self::Pages>) -> Verdict<Option<Wqe>>;
    fn check_control_segment(qp: &Qp<Self::Pages>, wqe: &[u8], index: u32) -> Verdict;
    /// The SRQ that an XRC request names, and where the WQE's next segment starts.
    fn xrc_target(wqe: &[u8]) -> Verdict<(u32, usize)>;
    /// Sends a datagram or an Ethernet frame. `scratch` is a buffer to reuse.
    fn send_unconnected(&mut self, qp: &mut Qp<Self::Pages>, wqe: &[u8], scratch: &mut Vec<u8>) -> Verdict;
    /// Carries out a WQE with one of the [`Layout::key_opcodes`].
    fn change_key(&mut self, qp: &Qp<Self::Pages>, wqe: &[u8]) -> Verdict;
    /// Carries out the invalidation that the peer sent.
    fn invalidate_for_peer(&mut self, accessor: Accessor, key: u32) -> Verdict;

    fn allows_atomics(qp: &Qp<Self::Pages>) -> bool {
        qpc::REMOTE_ATOMIC.is_set(&qp.context)
    }

    /// How the result of an atomic is stored.
    fn atomic_result(&self, value: u64) -> [u8; 8] {
        value.to_ne_bytes()
    }

    /// Success comes with the length of the message.
    fn send_cqe(qp: &Qp<Self::Pages>, index: u16, opcode: u8, outcome: Result<u32, WcStatus>) -> Self::Cqe;
    fn receive_cqe(&self, qp: &Qp<Self::Pages>, wqe: ReceiveWqe, outcome: Result<&Arrival, WcStatus>) -> Self::Cqe;
}
