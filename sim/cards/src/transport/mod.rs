//! The connected transports (RC, XRC and UC), and the offloads for IP.
//!
//! A [`Connection`] numbers, acknowledges and repeats packets. It knows nothing of queues, keys or completions: the
//! model supplies those as an [`Endpoint`]. Opcodes are those of Linux's include/rdma/ib_pack.h, and acknowledgement
//! syndromes those of its Soft-RoCE (sw/rxe/rxe_hdr.h).

pub(crate) mod offload;
mod requester;
mod responder;
#[cfg(test)]
mod tests;

use std::time::Duration;

use mad::Time;

use self::requester::Requester;
use self::responder::Responder;
use sim::{Extended, Frame};

const PSN_MASK: u32 = 0xff_ffff;
const MAX_MTU: usize = 4096;
/// The most packets that await an answer. It stands in for link-level flow control, which the fabric lacks.
const WINDOW: u64 = 256;

const SEND_FIRST: u8 = 0x00;
const SEND_LAST: u8 = 0x02;
const SEND_ONLY: u8 = 0x04;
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
const SEND_LAST_INVALIDATE: u8 = 0x16;
const SEND_ONLY_INVALIDATE: u8 = 0x17;

/// An acknowledgement that does not count credits.
const ACK: u8 = 0x1f;
/// The low five bits say how long to wait.
const RNR_NAK: u8 = 0x20;
const NAK_SEQUENCE: u8 = 0x60;
const NAK_INVALID: u8 = 0x61;
const NAK_ACCESS: u8 = 0x62;
const NAK_OPERATION: u8 = 0x63;

/// The numbers are the top three bits of an opcode. Linux does not name XRC's, which Wireshark does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transport {
    Rc = 0x00,
    Uc = 0x20,
    Xrc = 0xa0,
}

impl Transport {
    pub fn carries(self, opcode: u8) -> bool {
        opcode & 0xe0 == self as u8
    }
}

/// A packet's opcode without its transport. A send with invalidate counts as a plain one, since its headers show the key.
fn base_opcode(frame: &Frame) -> u8 {
    match frame.header.opcode & 0x1f {
        SEND_LAST_INVALIDATE => SEND_LAST,
        SEND_ONLY_INVALIDATE => SEND_ONLY,
        opcode => opcode,
    }
}

/// Why a work request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WcStatus {
    LocalLength,
    LocalOperation,
    LocalProtection,
    Flushed,
    MwBind,
    BadResponse,
    RemoteInvalid,
    RemoteAccess,
    RemoteOperation,
    RetriesExceeded,
    RnrRetriesExceeded,
}

impl WcStatus {
    /// Its code in a completion, the same in both families (Linux, `MLX4_CQE_SYNDROME_*` and `MLX5_CQE_SYNDROME_*`).
    pub fn syndrome(self) -> u8 {
        match self {
            Self::LocalLength => 0x01,
            Self::LocalOperation => 0x02,
            Self::LocalProtection => 0x04,
            Self::Flushed => 0x05,
            Self::MwBind => 0x06,
            Self::BadResponse => 0x10,
            Self::RemoteInvalid => 0x12,
            Self::RemoteAccess => 0x13,
            Self::RemoteOperation => 0x14,
            Self::RetriesExceeded => 0x15,
            Self::RnrRetriesExceeded => 0x16,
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
    /// A NOP or a change of a memory key, which sends nothing.
    Local,
}

impl Operation {
    /// Whether its response brings data.
    pub fn fetches(self) -> bool {
        matches!(self, Self::Read | Self::CompareSwap | Self::FetchAdd)
    }
}

/// A decoded send WQE.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct WorkRequest {
    /// The WQE's place in its queue, and where its data segments start.
    pub index: u32,
    pub data_start: usize,
    pub operation: Operation,
    /// What its packets say, with the length of the whole message.
    pub headers: Extended,
    /// Whether it waits for earlier reads and atomics.
    pub fenced: bool,
    /// If it is faulty, the status that it completes with once all earlier requests have.
    pub error: Option<WcStatus>,
}

/// A message that used up a receive.
pub(crate) struct Received {
    /// A send, or a write with immediate data.
    pub operation: Operation,
    pub len: u32,
}

/// How hard a requester tries, in the codes of the verbs interface.
#[derive(Clone, Copy)]
pub(crate) struct RetryPolicy {
    pub timeout: u8,
    pub retries: u8,
    pub rnr_retries: u8,
}

/// What a connection needs of its QP.
pub(crate) trait Endpoint {
    fn now(&mut self) -> Time;
    fn retry_policy(&self) -> RetryPolicy;
    /// The verbs code for how long the peer should wait when no receive is posted.
    fn min_rnr_timer(&self) -> u8;
    /// `opcode` lacks the bits of the transport.
    fn transmit(&mut self, opcode: u8, psn: u32, extended: Extended, payload: &[u8]);
    /// The same for middle packets of `size` bytes each, from `psn` on.
    fn transmit_run(&mut self, opcode: u8, psn: u32, extended: Extended, payload: &[u8], size: usize);

    /// Takes the next request off the send queue.
    fn next_request(&mut self) -> Option<WorkRequest>;
    fn gather(&mut self, request: &WorkRequest, offset: usize, data: &mut [u8]) -> Result<(), WcStatus>;
    fn scatter_response(&mut self, request: &WorkRequest, offset: usize, data: &[u8]) -> Result<(), WcStatus>;
    fn execute_local(&mut self, request: &WorkRequest) -> Result<(), WcStatus>;
    fn complete_request(&mut self, request: &WorkRequest, outcome: Result<(), WcStatus>);

    /// Takes a receive for the current message, unless it has one. False if none is posted.
    fn claim_receive(&mut self) -> bool;
    /// Writes into that receive.
    fn scatter(&mut self, offset: usize, data: &[u8]) -> Result<(), WcStatus>;
    fn complete_receive(&mut self, outcome: Result<Received, WcStatus>);

    /// Whether the QP takes this kind of request from its peer.
    fn accepts(&self, operation: Operation) -> bool;
    /// Whether the key allows the peer this operation on the whole range.
    fn key_allows(&self, operation: Operation, key: u32, address: u64, len: usize) -> bool;
    fn read_for_peer(&mut self, operation: Operation, key: u32, address: u64, data: &mut [u8]) -> Result<(), WcStatus>;
    fn write_for_peer(&mut self, operation: Operation, key: u32, address: u64, data: &[u8]) -> Result<(), WcStatus>;
    /// False if the peer may not invalidate this key.
    fn invalidate_for_peer(&mut self, key: u32) -> bool;

    /// A request has completed in error.
    fn fail_requester(&mut self);
    /// The QP has to enter the error state. `unreported` is a mistake of the peer's that no completion shows.
    fn fail_responder(&mut self, unreported: Option<WcStatus>);
}

/// One end of a connection.
pub(crate) struct Connection {
    reliable: bool,
    mtu: usize,
    responder: Responder,
    requester: Option<Requester>,
}

impl Connection {
    /// An end that is ready to receive. `mtu` is in bytes.
    pub fn new(transport: Transport, mtu: usize, psn: u32) -> Self {
        let mtu = mtu.min(MAX_MTU);
        Self { reliable: transport != Transport::Uc, mtu, responder: Responder::new(mtu, psn), requester: None }
    }

    pub fn start_sending(&mut self, psn: u32) {
        self.requester = Some(Requester::new(self.reliable, self.mtu, psn));
    }

    /// Sends what has been posted, and what is due to be repeated.
    pub fn run(&mut self, endpoint: &mut impl Endpoint) {
        self.requester.iter_mut().for_each(|requester| requester.run(endpoint));
    }

    pub fn receive(&mut self, endpoint: &mut impl Endpoint, frame: &Frame) {
        match (base_opcode(frame), self.reliable) {
            (..READ_REQUEST, false) => self.responder.receive_unreliable(endpoint, frame),
            (READ_RESPONSE_FIRST..=ATOMIC_ACKNOWLEDGE, true) => {
                self.requester.iter_mut().for_each(|requester| requester.receive(endpoint, frame));
            }
            (..=FETCH_ADD, true) => self.responder.receive(endpoint, frame),
            _ => {}
        }
    }

    /// When to call [`Self::run`] even if nothing happens.
    pub fn deadline(&self) -> Time {
        self.requester.as_ref().map_or(Time::NEVER, |requester| requester.deadline)
    }

    /// Whether no request is under way.
    pub fn is_idle(&self) -> bool {
        self.requester.as_ref().is_none_or(Requester::is_idle)
    }

    /// The PSN of the next new request packet, once sending has started.
    pub fn send_psn(&self) -> Option<u32> {
        self.requester.as_ref().map(Requester::next_new_psn)
    }

    /// The PSN that the peer's next request should have.
    pub fn receive_psn(&self) -> u32 {
        self.responder.expected
    }

    /// Completes the requests that were under way as flushed.
    pub fn flush(self, endpoint: &mut impl Endpoint) {
        self.requester.into_iter().for_each(|requester| requester.flush(endpoint));
    }
}

/// How long the code in an RNR NAK asks to wait (include/rdma/ib_verbs.h `ib_rnr_timeout`).
fn rnr_time(code: u8) -> Duration {
    Duration::from_micros(match code & 0x1f {
        0 => 655_360,
        1 => 10,
        code => (10 + 5 * u64::from(code % 2)) << (code / 2),
    })
}
