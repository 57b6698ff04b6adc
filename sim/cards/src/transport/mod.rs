//! What every adapter model shares: the reliable-connection protocol, and Ethernet's offloads.
//!
//! A [`Connection`] numbers, acknowledges and repeats packets. It knows nothing of queues, keys or completions: the
//! model supplies those as an [`Adapter`]. Opcodes are those of Linux's include/rdma/ib_pack.h, and acknowledgement
//! syndromes those of its Soft-RoCE (sw/rxe/rxe_hdr.h).

pub(crate) mod offload;
mod requester;
mod responder;
#[cfg(test)]
mod tests;

use std::time::Duration;

use mad::Time;
use rustc_hash::FxHashMap;

use self::requester::Requester;
use self::responder::Responder;
use sim::{Extended, Frame};

const PSN_MASK: u32 = 0xff_ffff;
const MAX_MTU: usize = 4096;
/// The most packets that await an answer. It stands in for link-level flow control, which the fabric lacks.
const WINDOW: u64 = 256;

const SEND_FIRST: u8 = 0x00;
const WRITE_FIRST: u8 = 0x06;
const READ_REQUEST: u8 = 0x0c;
const READ_RESPONSE_FIRST: u8 = 0x0d;
const READ_RESPONSE_MIDDLE: u8 = 0x0e;
const READ_RESPONSE_LAST: u8 = 0x0f;
const READ_RESPONSE_ONLY: u8 = 0x10;
const ACKNOWLEDGE: u8 = 0x11;
const ATOMIC_ACKNOWLEDGE: u8 = 0x12;
const COMPARE_SWAP: u8 = 0x13;
const FETCH_ADD: u8 = 0x14;

/// An acknowledgement that does not count credits.
const ACK: u8 = 0x1f;
/// The low five bits say how long to wait.
const NOT_READY: u8 = 0x20;
const NAK_SEQUENCE: u8 = 0x60;
const NAK_INVALID: u8 = 0x61;
const NAK_ACCESS: u8 = 0x62;
const NAK_OPERATION: u8 = 0x63;

/// Why a work request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    LocalLength,
    LocalOperation,
    LocalProtection,
    Flushed,
    BadResponse,
    RemoteInvalid,
    RemoteAccess,
    RemoteOperation,
    RetriesExceeded,
    NotReadyRetriesExceeded,
}

impl Status {
    /// Its code in a completion, the same in both families (Linux, `MLX4_CQE_SYNDROME_*` and `MLX5_CQE_SYNDROME_*`).
    pub fn syndrome(self) -> u8 {
        match self {
            Self::LocalLength => 0x01,
            Self::LocalOperation => 0x02,
            Self::LocalProtection => 0x04,
            Self::Flushed => 0x05,
            Self::BadResponse => 0x10,
            Self::RemoteInvalid => 0x12,
            Self::RemoteAccess => 0x13,
            Self::RemoteOperation => 0x14,
            Self::RetriesExceeded => 0x15,
            Self::NotReadyRetriesExceeded => 0x16,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Operation {
    #[default]
    Send,
    Write,
    Read,
    CompareSwap,
    FetchAdd,
}

/// A work request of the send queue.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Request {
    /// Its place in the queue, by which the adapter finds it again.
    pub index: u32,
    pub operation: Operation,
    /// Its length, remote address, immediate data, operands and whether it is solicited.
    pub details: Extended,
    /// Whether it waits for earlier reads and atomics.
    pub fenced: bool,
    /// What it ends with, unsent, once its turn comes.
    pub fault: Option<Status>,
}

/// A message that used up a receive.
pub(crate) struct Received {
    /// A send, or a write with immediate data.
    pub operation: Operation,
    pub len: u32,
    pub immediate: Option<u32>,
    pub solicited: bool,
}

/// One queue pair's card.
pub(crate) trait Adapter {
    fn now(&self) -> Time;
    fn transmit(&mut self, opcode: u8, psn: u32, extended: Extended, payload: &[u8]);

    /// Takes the next request off the send queue.
    fn next_request(&mut self) -> Option<Request>;
    fn read_request(&mut self, request: &Request, offset: usize, data: &mut [u8]) -> Result<(), Status>;
    fn write_request(&mut self, request: &Request, offset: usize, data: &[u8]) -> Result<(), Status>;
    fn complete_request(&mut self, request: &Request, outcome: Result<(), Status>);

    fn has_receive(&mut self) -> bool;
    /// Writes into the oldest receive.
    fn write_receive(&mut self, offset: usize, data: &[u8]) -> Result<(), Status>;
    fn complete_receive(&mut self, outcome: Result<Received, Status>);

    /// Whether the queue pair and the key allow the peer this operation on the whole range.
    fn allows(&mut self, operation: Operation, key: u32, address: u64, len: usize) -> bool;
    fn read_remote(&mut self, key: u32, address: u64, data: &mut [u8]) -> Result<(), Status>;
    fn write_remote(&mut self, key: u32, address: u64, data: &[u8]) -> Result<(), Status>;

    /// The queue pair has to enter its error state. `unreported` is a fault of the peer that no completion shows.
    fn fail(&mut self, unreported: Option<Status>);
}

/// How hard a requester tries, in the codes of the verbs interface.
#[derive(Clone, Copy)]
pub(crate) struct Persistence {
    pub timeout: u8,
    pub retries: u8,
    pub not_ready_retries: u8,
}

/// One end of a reliable connection.
pub(crate) struct Connection {
    mtu: usize,
    responder: Responder,
    requester: Option<Requester>,
}

impl Connection {
    /// An end that is ready to receive. `mtu` is in bytes, and `not_ready_timer` a verbs code.
    pub fn new(mtu: usize, psn: u32, not_ready_timer: u8) -> Self {
        let mtu = mtu.min(MAX_MTU);
        Self { mtu, responder: Responder::new(mtu, psn, not_ready_timer), requester: None }
    }

    pub fn start_sending(&mut self, psn: u32, persistence: Persistence) {
        self.requester = Some(Requester::new(self.mtu, psn, persistence));
    }

    /// Sends what has been posted, and what is due to be repeated.
    pub fn run(&mut self, adapter: &mut impl Adapter) {
        self.requester.iter_mut().for_each(|requester| requester.run(adapter));
    }

    pub fn receive(&mut self, adapter: &mut impl Adapter, frame: &Frame) {
        match frame.header.opcode {
            READ_RESPONSE_FIRST..=ATOMIC_ACKNOWLEDGE => {
                self.requester.iter_mut().for_each(|requester| requester.receive(adapter, frame));
            }
            ..=FETCH_ADD => self.responder.receive(adapter, frame),
            _ => {}
        }
    }

    /// When to call [`Self::run`] even if nothing happens.
    pub fn deadline(&self) -> Time {
        self.requester.as_ref().map_or(Time::NEVER, |requester| requester.deadline)
    }

    /// Completes the requests that were under way as flushed.
    pub fn flush(self, adapter: &mut impl Adapter) {
        self.requester.into_iter().for_each(|requester| requester.flush(adapter));
    }
}

/// A card's connections, by the number of their queue pair.
pub(crate) type Connections = FxHashMap<u32, Box<Connection>>;

/// The connections that have to be run at this time.
pub(crate) fn due(connections: &Connections, now: Time) -> Vec<u32> {
    connections.iter().filter(|(_, connection)| connection.deadline() <= now).map(|(number, _)| *number).collect()
}

pub(crate) fn next_deadline(connections: &Connections) -> Time {
    connections.values().map(|connection| connection.deadline()).min().unwrap_or(Time::NEVER)
}

/// How long a code of a not-ready answer asks to wait (include/rdma/ib_verbs.h `ib_rnr_timeout`).
fn not_ready_time(code: u8) -> Duration {
    Duration::from_micros(match code & 0x1f {
        0 => 655_360,
        1 => 10,
        code => (10 + 5 * u64::from(code % 2)) << (code / 2),
    })
}
