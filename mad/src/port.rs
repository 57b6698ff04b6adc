//! The seam above [`Mux`](crate::Mux), the service's client and libibumad: agents, transactions and whole messages.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Address, Layout, Packet, PortStatus, Time, class};

/// Why a port could not do what was asked.
#[derive(Debug, thiserror::Error)]
pub enum PortError {
    /// Nothing was done; the same call may succeed after a `receive`.
    #[error("the port's queue is full; receive some answers, then send again")]
    Busy,
    /// The request was wrong or conflicts with another user of the port. The port still works.
    #[error("{0}")]
    Refused(String),
    /// The card, the kernel or the service failed. The port must be opened again.
    #[error("{0}")]
    Failed(String),
}

/// An agent registered on a port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AgentId(pub u32);

/// What an agent sends and serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub class: u8,
    pub class_version: u8,
    /// Bit `m` asks for the requests with method `m`. Responses need no bit.
    pub methods: u128,
    /// Only for the classes that carry one.
    pub oui: u32,
    /// Whether the port splits and joins the messages that have RMPP's active flag.
    pub rmpp: bool,
}

impl Registration {
    /// An agent that only asks. An SMP agent may send both of the subnet-management classes.
    pub fn client(class: u8) -> Self {
        Self { class, class_version: class::version(class), methods: 0, oui: 0, rmpp: class == class::SUBNET_ADMIN }
    }

    /// An agent that also receives the requests with these methods.
    pub fn server(class: u8, methods: &[u8]) -> Self {
        Self { methods: methods.iter().fold(0, |mask, method| mask | 1 << (method & 0x7f)), ..Self::client(class) }
    }
}

/// How long to wait for an answer, and how often to ask again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Patience {
    /// For each try. Zero means that no response is expected.
    pub timeout: Duration,
    pub retries: u32,
}

impl Patience {
    /// For responses and other MADs that get no answer. The retries serve RMPP's segments.
    pub const NO_RESPONSE: Self = Self { timeout: Duration::ZERO, retries: 3 };
}

/// OpenSM's defaults (include/opensm/osm_base.h `OSM_DEFAULT_TRANS_TIMEOUT_MILLISEC`, `OSM_DEFAULT_RETRY_COUNT`).
impl Default for Patience {
    fn default() -> Self {
        Self { timeout: Duration::from_millis(200), retries: 3 }
    }
}

/// What [`MadPort::receive`] delivers. Reuse one, and receiving allocates nothing.
#[derive(Clone, Debug, Default)]
pub struct Message {
    pub agent: AgentId,
    /// The sender, or where the request went if it timed out.
    pub peer: Address,
    /// The request got no answer. `bytes` then starts with that request's common header, and may hold no more.
    pub timed_out: bool,
    /// One MAD, or an RMPP message: the first segment's headers, then all the data.
    pub bytes: Vec<u8>,
}

impl Message {
    /// The first 256 bytes, padded with zeros.
    pub fn packet(&self) -> Packet {
        Packet::from_bytes(&self.bytes)
    }
}

/// An open port, with the semantics of Linux's umad device (core/user_mad.c).
///
/// The port owns the high 32 bits of a request's transaction id; match responses on the low 32. Each request sent with
/// a timeout ends in exactly one [`Message`]: its response, or its timing out.
pub trait MadPort: Send {
    /// Refused if another agent serves one of the same methods.
    fn register(&mut self, registration: &Registration) -> Result<AgentId, PortError>;

    /// Also forgets the agent's requests.
    fn unregister(&mut self, agent: AgentId) -> Result<(), PortError>;

    /// Queues a MAD, padded to 256 bytes, or a longer message that has RMPP's active flag.
    ///
    /// It may wait for [`flush`](Self::flush), or for a [`receive`](Self::receive) that finds nothing ready.
    fn send(&mut self, agent: AgentId, to: &Address, mad: &[u8], patience: Patience) -> Result<(), PortError>;

    /// Starts what is queued.
    fn flush(&mut self) -> Result<(), PortError>;

    /// Fills `message` and returns `true`, or returns `false` at `deadline`. A deadline in the past polls once.
    fn receive(&mut self, message: &mut Message, deadline: Time) -> Result<bool, PortError>;

    /// Claims or releases IsSM. It is refused while another holds it, and released when the port is dropped.
    fn set_is_sm(&mut self, is_sm: bool) -> Result<(), PortError>;

    /// The port as it is now.
    fn status(&mut self) -> Result<PortStatus, PortError>;

    /// The clock that deadlines refer to: the real one, or a simulator's.
    fn now(&self) -> Time {
        Time::now()
    }

    /// Lets other threads have the present or next [`receive`](Self::receive) return `false` before its deadline.
    /// Not every port can.
    fn waker(&mut self) -> Option<std::task::Waker> {
        None
    }
}
