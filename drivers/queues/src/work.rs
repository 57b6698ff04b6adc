//! Work requests, as a client gives them to a queue.

use mad::GlobalRoute;
use serde::{Deserialize, Serialize};

/// An Ethernet header with a VLAN tag.
pub const FRAME_HEADER: usize = 18;

/// A scatter/gather element: a piece of registered memory. It is never empty, since cards read a length of zero as
/// 2 GiB.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sge {
    pub address: u64,
    pub length: u32,
    pub key: u32,
}

/// A place in a peer's registered memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RemoteAddress {
    /// The byte.
    pub address: u64,
    /// The region's key.
    pub key: u32,
}

impl RemoteAddress {
    /// So many bytes further on.
    #[must_use]
    pub fn offset(self, bytes: u64) -> Self {
        Self { address: self.address.wrapping_add(bytes), ..self }
    }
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

#[derive(Clone, Copy, Debug)]
pub enum Payload<'a> {
    /// None for an empty message.
    Gather(&'a [Sge]),
    /// Copied into the request.
    Inline(&'a [u8]),
}

/// From one of our ports to another port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Path {
    pub port: u8,
    pub dlid: u16,
    pub sl: u8,
    /// The low bits of our LID, where the port has several.
    pub path_bits: u8,
    pub global: Option<GlobalRoute>,
}

/// A [`Path`] as one family has it in the request of a datagram.
#[derive(Clone, Copy, Debug, Default)]
pub struct AddressVector(pub(crate) [[u32; 4]; 2], pub(crate) u32);

/// Where a datagram goes.
#[derive(Clone, Copy, Debug)]
pub struct Destination<'a> {
    pub vector: &'a AddressVector,
    pub qp: u32,
    pub qkey: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct SendRequest<'a> {
    pub operation: Operation,
    pub payload: Payload<'a>,
    /// For datagrams, and only for them.
    pub destination: Option<Destination<'a>>,
    /// For raw Ethernet frames, and only for them: how the frame starts, padded with zeros. The payload has it too.
    pub frame_header: Option<&'a [u8; FRAME_HEADER]>,
    pub signalled: bool,
}

/// A GID as four words.
pub(crate) fn gid_words(gid: u128) -> [u32; 4] {
    [(gid >> 96) as u32, (gid >> 64) as u32, (gid >> 32) as u32, gid as u32]
}
