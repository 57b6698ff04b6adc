//! What a program asks of rdma_cm, and what it hears. A change here needs a new version of the service's protocol.

use std::net::IpAddr;

use control::{AhAttr, QpAttr, QpAttrMask, QpState};
use serde::{Deserialize, Serialize};

use crate::Address;

pub type Mac = [u8; 6];

/// The kind of queue pair that an id connects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Service {
    Rc,
    Uc,
    Ud,
    XrcInitiator,
    XrcTarget,
}

/// What the program's own network stack says of two addresses. The service may be in another namespace.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Nearby {
    /// The source address: the one that was named, or that of the route.
    pub source: Option<IpAddr>,
    /// The interface that has it.
    pub interface: Option<Mac>,
    /// The interface that has the destination, if that is the program's own host.
    pub destination: Option<Mac>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConnParam {
    pub qpn: u32,
    /// For accepting a datagram peer. Zero is the port space's.
    pub q_key: u32,
    pub private_data: Vec<u8>,
    pub has_srq: bool,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    pub flow_control: bool,
    pub retry_count: u8,
    pub rnr_retry_count: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UdParam {
    pub qpn: u32,
    pub q_key: u32,
    pub address: AhAttr,
    pub private_data: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum IdOption {
    TypeOfService(u8),
    ReuseAddress(bool),
    OwnFamilyOnly(bool),
    AckTimeout(u8),
}

/// As librdmacm's functions of these names. Timeouts are in milliseconds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Call {
    /// The id that is given with it does not count.
    CreateId {
        space: u16,
        service: Service,
    },
    DestroyId,
    Bind(Address, Nearby),
    ResolveAddr {
        source: Option<Address>,
        destination: Address,
        nearby: Nearby,
        timeout: u32,
    },
    ResolveRoute {
        timeout: u32,
    },
    /// With a PathRecord.
    SetPath(Vec<u8>),
    SetOption(IdOption),
    Query,
    Listen,
    Connect(ConnParam),
    /// Without parameters, it answers a [`EventKind::ConnectResponse`].
    Accept(Option<ConnParam>),
    Reject {
        reason: u16,
        private_data: Vec<u8>,
    },
    Disconnect,
    /// A packet has come on the queue pair.
    Notify,
    QpAttr(QpState),
    /// The caller chooses the number by which events name the group.
    Join {
        group: u32,
        address: Address,
        is_send_only: bool,
    },
    Leave {
        group: u32,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Id(u32),
    Info(Box<Info>),
    QpAttr(Box<QpAttr>, QpAttrMask),
}

/// What the service sends a client, which sends it the number of an id with each [`Call`]. An event that a call causes
/// comes before that call's answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Notice {
    /// The error is an errno value.
    Answer(Result<Answer, i32>),
    Event(Event),
}

/// What is known of an id so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Info {
    pub source: Option<Address>,
    pub destination: Option<Address>,
    /// Empty, and the next four zero, until it has a port.
    pub device: String,
    pub node_guid: u64,
    pub port: u8,
    pub p_key: u16,
    pub sgid: u128,
    pub dgid: u128,
    /// A PathRecord.
    pub path: Option<Vec<u8>>,
}

/// `rdma_cm_event_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EventKind {
    AddrResolved = 0,
    AddrError = 1,
    RouteResolved = 2,
    RouteError = 3,
    ConnectRequest = 4,
    ConnectResponse = 5,
    Unreachable = 7,
    Rejected = 8,
    Established = 9,
    Disconnected = 10,
    DeviceRemoval = 11,
    MulticastJoin = 12,
    MulticastError = 13,
    TimewaitExit = 15,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Param {
    #[default]
    None,
    Conn(ConnParam),
    Ud(UdParam),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// Of a request for a connection, the new id.
    pub id: u32,
    pub kind: EventKind,
    /// A negative errno value, or the reason for a rejection.
    pub status: i32,
    pub param: Param,
    /// The listener of a request, or the number of a group.
    pub subject: Option<u32>,
}

impl Event {
    pub fn new(id: u32, kind: EventKind, status: i32) -> Self {
        Self { id, kind, status, param: Param::None, subject: None }
    }
}
