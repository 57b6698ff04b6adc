//! Requests and replies. A change here, or in a type that they hold, needs a new [`VERSION`](crate::VERSION).

use std::fmt;
use std::num::NonZeroU8;

use mad::{Address, DeviceStatus, PortStatus, Registration};
use rustix::io::Errno;
use serde::{Deserialize, Serialize, Serializer};

use crate::frame::{ToFrame, decode, encode};

/// Agents of one connection, as for a umad descriptor (Linux core/user_mad.c `IB_UMAD_MAX_AGENTS`).
pub const AGENTS: usize = 32;

/// From a client.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request<'a> {
    /// Gets [`Reply::Devices`].
    Devices,
    /// Gets [`Reply::Port`], with no session.
    Find(PortChoice),
    /// Gets [`Reply::Port`]. A connection opens one port.
    Open(PortChoice),
    /// Moves a session's deliveries to this connection, so that one thread can wait for them while others ask.
    Listen {
        session: u64,
    },
    /// Gets [`Reply::Agent`].
    Register(Registration),
    Unregister {
        agent: u8,
    },
    /// No reply. With a timeout, it ends in one [`Reply::Delivery`].
    Send {
        agent: u8,
        to: Address,
        timeout_us: u64,
        retries: u32,
        #[serde(serialize_with = "at_once")]
        mad: &'a [u8],
    },
    SetIsSm(bool),
    /// Gets [`Reply::Status`] for the open port.
    Status,
    /// Gets [`Reply::Cards`].
    Cards,
    /// Starts [`Reply::Captured`] messages.
    Capture,
    /// Gets [`Reply::Word`]: a word of a modelled card's configuration space, which has no other way in.
    ReadModel {
        offset: u16,
    },
    WriteModel {
        offset: u16,
        word: u32,
    },
    Deferred(Deferred),
    /// Gets [`Reply::VerbsDevices`].
    VerbsDevices,
    /// Gets [`Reply::Done`] with the two sockets of a new context on this device. For a modelled card, it comes with the
    /// client's `/proc/self/mem`.
    OpenVerbs(String),
    /// Gets [`Reply::Done`] with a socket to the host's connection manager.
    OpenCm,
}

/// A request that takes time. The polling thread hands it to another, with its descriptors, and serves other clients
/// meanwhile. This client's later requests wait for the reply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Deferred {
    /// Reads the config again, and replies when that is done.
    Reload,
}

/// From the service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply<'a> {
    Done,
    Refused(Refusal),
    Devices {
        devices: Vec<DeviceStatus>,
        /// The host's other cards are reached through libibumad.
        kernel_too: bool,
    },
    Port {
        device: DeviceStatus,
        port: u8,
        session: u64,
    },
    Agent(u8),
    Delivery {
        agent: u8,
        timed_out: bool,
        peer: Address,
        #[serde(serialize_with = "at_once")]
        mad: &'a [u8],
    },
    Status(PortStatus),
    Cards(Vec<ServedCard>),
    Captured {
        unix_ns: u64,
        outbound: bool,
        /// The local port's.
        lid: u16,
        peer: Address,
        /// How many MADs were dropped before this one because the client was slow.
        missed: u32,
        #[serde(serialize_with = "at_once")]
        mad: &'a [u8],
    },
    Word(u32),
    VerbsDevices(VerbsDevices),
}

/// The devices on which the service opens contexts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VerbsDevices {
    pub devices: Vec<VerbsDevice>,
    pub are_modelled: bool,
    /// The host's other devices are the kernel's.
    pub kernel_too: bool,
    /// That of a simulated host.
    pub address: Option<std::net::Ipv4Addr>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VerbsDevice {
    pub status: DeviceStatus,
    pub is_mlx5: bool,
    /// That of the PCI function.
    pub device_id: u16,
    pub board_id: String,
    pub pci_address: Option<String>,
}

/// Which port is meant. What is left out, the service chooses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortChoice {
    pub device: Option<String>,
    pub port: Option<u8>,
}

/// A card under our driver.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServedCard {
    pub name: String,
    pub pci_address: String,
    pub node_guid: u64,
    pub can_mix_types: bool,
    pub ports: Vec<PortTypes>,
}

/// What one port of such a card is, and can be.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortTypes {
    pub is_ethernet: bool,
    pub can_be_infiniband: bool,
    pub can_be_ethernet: bool,
}

/// Why a request was not carried out: for a C program, and for a person.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    /// Never zero or negative, which a C caller would take for success.
    errno: NonZeroU8,
    pub reason: String,
}

impl Refusal {
    /// `errno` is what Linux's driver gives for the same fault. A value that is no errno becomes `EIO`.
    pub fn new(errno: i32, reason: impl Into<String>) -> Self {
        const EIO: NonZeroU8 = NonZeroU8::new(Errno::IO.raw_os_error() as u8).unwrap();
        Self { errno: errno.try_into().ok().and_then(NonZeroU8::new).unwrap_or(EIO), reason: reason.into() }
    }

    pub fn errno(&self) -> i32 {
        self.errno.get().into()
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl std::error::Error for Refusal {}

/// By default, serde writes a slice one byte at a time.
fn at_once<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

impl<'a> Request<'a> {
    /// Reads a frame's body. A MAD is borrowed from it.
    pub fn read(body: &'a [u8]) -> Option<Self> {
        decode(body)
    }
}

impl<'a> Reply<'a> {
    /// Reads a frame's body. A MAD is borrowed from it.
    pub fn read(body: &'a [u8]) -> Option<Self> {
        decode(body)
    }
}

impl ToFrame for Request<'_> {
    fn write(&self, out: &mut Vec<u8>) {
        encode(self, out);
    }
}

impl ToFrame for Reply<'_> {
    fn write(&self, out: &mut Vec<u8>) {
        encode(self, out);
    }
}
