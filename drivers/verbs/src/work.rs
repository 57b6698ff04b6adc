//! Requests for a send queue.

use super::provider::Operation;
use super::{AddressHandle, Buffer, Buffers, Kind, RemoteAddress};

/// What a send or write carries: buffers, or a few bytes [inline](Self::inline).
#[derive(Debug)]
pub struct Data<'a> {
    pub(super) buffers: Buffers,
    pub(super) inline: &'a [u8],
}

impl<T: Into<Buffers>> From<T> for Data<'_> {
    #[inline(always)]
    fn from(buffers: T) -> Self {
        Self { buffers: buffers.into(), inline: &[] }
    }
}

impl<'a> Data<'a> {
    /// Bytes that need not be registered, up to the queue pair's `max_inline`. They are copied into the request, which
    /// spares the card a read.
    #[inline(always)]
    pub fn inline(bytes: &'a [u8]) -> Self {
        Self { buffers: Buffers::default(), inline: bytes }
    }

    /// Its first bytes, and zeros where it is shorter.
    pub(super) fn start<const N: usize>(&self) -> [u8; N] {
        let mut bytes = self.inline.iter().chain(self.buffers.iter().flat_map(|buffer| buffer.iter()));
        std::array::from_fn(|_| bytes.next().copied().unwrap_or(0))
    }
}

/// A request for a [`SendQueue`](super::SendQueue).
#[derive(Debug)]
#[must_use]
pub struct Work<'a> {
    pub(super) operation: Operation,
    pub(super) data: Data<'a>,
    pub(super) immediate: Option<u32>,
    pub(super) destination: Option<(&'a AddressHandle, u32, u32)>,
    pub(super) signalled: bool,
    pub(super) tag: u64,
}

impl<'a> Work<'a> {
    #[inline(always)]
    fn new(operation: Operation, data: Data<'a>) -> Self {
        Self { operation, data, immediate: None, destination: None, signalled: true, tag: 0 }
    }

    /// A message for the peer's next receive; on raw Ethernet, a frame without its checksum.
    #[inline(always)]
    pub fn send(data: impl Into<Data<'a>>) -> Self {
        Self::new(Operation::Send { immediate: None }, data.into())
    }

    /// An RDMA write.
    #[inline(always)]
    pub fn write(data: impl Into<Data<'a>>, remote: RemoteAddress) -> Self {
        Self::new(Operation::Write { remote, immediate: None }, data.into())
    }

    /// An RDMA read that fills the buffers.
    #[inline(always)]
    pub fn read(into: impl Into<Buffers>, remote: RemoteAddress) -> Self {
        Self::new(Operation::Read { remote }, into.into().into())
    }

    /// Adds to a 64-bit word at an aligned address. Its former value comes back in `into`, which is 8 bytes long.
    #[inline(always)]
    pub fn fetch_add(into: Buffer, remote: RemoteAddress, add: u64) -> Self {
        Self::new(Operation::FetchAdd { remote, add }, into.into())
    }

    /// Replaces a 64-bit word at an aligned address if it equals `compare`. Its former value comes back in `into`,
    /// which is 8 bytes long.
    #[inline(always)]
    pub fn compare_swap(into: Buffer, remote: RemoteAddress, compare: u64, swap: u64) -> Self {
        Self::new(Operation::CompareSwap { remote, compare, swap }, into.into())
    }

    /// Gives a send or write a number for the peer's completion. A write then uses up a receive too.
    #[inline(always)]
    pub fn immediate(self, immediate: u32) -> Self {
        Self { immediate: Some(immediate), ..self }
    }

    /// Where a datagram goes: to the queue pair with this number and Q_Key on that port.
    #[inline(always)]
    pub fn to(self, port: &'a AddressHandle, queue_pair: u32, qkey: u32) -> Self {
        Self { destination: Some((port, queue_pair, qkey)), ..self }
    }

    /// Spares the card a completion entry. This request's [`Completion`](super::Completion) then appears only with
    /// that of a later one. A request that fills its queue is always signalled.
    #[inline(always)]
    pub fn unsignalled(self) -> Self {
        Self { signalled: false, ..self }
    }

    /// A number of your own, which comes back in the completion.
    #[inline(always)]
    pub fn tag(self, tag: u64) -> Self {
        Self { tag, ..self }
    }

    #[inline(always)]
    pub(super) fn kind(&self) -> Kind {
        match self.operation {
            Operation::Send { .. } => Kind::Send,
            Operation::Write { .. } => Kind::Write,
            Operation::Read { .. } => Kind::Read,
            Operation::FetchAdd { .. } | Operation::CompareSwap { .. } => Kind::Atomic,
        }
    }
}
