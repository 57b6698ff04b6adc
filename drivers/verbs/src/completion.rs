//! How requests end.

use std::fmt;

use super::Buffers;

/// How a request ended. After any but `Success`, its queue pair has failed, and later requests are `Flushed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It was done.
    Success,
    /// The message was longer than the receive's buffers.
    TooLong,
    /// Our card refused the request or its memory.
    LocalError,
    /// The queue pair had failed or was dropped. The request may or may not have been done.
    Flushed,
    /// The peer refused the key, the bounds or the kind of access.
    RemoteAccess,
    /// The peer found the request invalid, such as too long for its receive.
    RemoteInvalid,
    /// The peer's card could not do it.
    RemoteError,
    /// The peer did not answer, after every retry.
    RetriesExceeded,
    /// The peer had no receive posted, after every retry.
    ReceiverNotReady,
    /// Any other error.
    Other,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Success => "success",
            Self::TooLong => "the message was longer than the receive's buffers",
            Self::LocalError => "the card refused the request or its memory",
            Self::Flushed => "flushed, because the queue pair had failed or was dropped",
            Self::RemoteAccess => "the peer refused the key, the bounds or the kind of access",
            Self::RemoteInvalid => "the peer found the request invalid",
            Self::RemoteError => "the peer's card could not do it",
            Self::RetriesExceeded => "the peer did not answer; check the link, the routes and the peer",
            Self::ReceiverNotReady => "the peer had no receive posted",
            Self::Other => "the card reported an error",
        })
    }
}

/// What a request was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// A send.
    Send,
    /// An RDMA write.
    Write,
    /// An RDMA read.
    Read,
    /// A fetch-and-add or compare-and-swap.
    Atomic,
    /// A receive.
    Receive,
    /// A receive that the peer's write with immediate data used up. Its buffers are untouched.
    WriteReceived,
}

/// Where a datagram came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sender {
    /// Its queue pair's number.
    pub queue_pair: u32,
    /// Its port's LID, on InfiniBand.
    pub lid: u16,
    /// The service level.
    pub sl: u8,
    /// Whether the buffer's first 40 bytes hold a global route header.
    pub has_grh: bool,
}

/// The end of one request.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The number of its queue pair.
    pub queue_pair: u32,
    /// The number that it was posted with.
    pub tag: u64,
    /// What it was.
    pub kind: Kind,
    /// How it ended.
    pub status: Status,
    /// The bytes moved. A datagram starts 40 bytes into its buffers, and those count. For [`Kind::WriteReceived`] they
    /// are the write's, and may exceed the buffers.
    pub length: usize,
    /// What the peer sent with it.
    pub immediate: Option<u32>,
    /// For a datagram.
    pub sender: Option<Sender>,
    /// Its buffers, as long as they were.
    pub buffers: Buffers,
}
