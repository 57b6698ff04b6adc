//! The safe verbs API, over our driver or rdma-core. All but `provider`, [`open`], [`open_context`], [`rdma_core`] and [`error_of`] is the `qpzero`
//! crate's public API.
//!
//! Two rules make it safe. A buffer that is posted moves into its queue, and comes back only in its completion. And
//! each object keeps alive what it was made from, so any order of dropping destroys them in the right one.

#![deny(missing_docs)]
// A refused request gives its buffers back, and boxing them would allocate on the hot path.
#![allow(clippy::result_large_err)]

mod buffers;
mod completion;
mod completion_queue;
mod connection;
mod device;
mod direct;
mod error;
mod handover;
mod memory;
mod posted;
#[doc(hidden)]
pub mod provider;
mod queue_pair;
pub mod rdma_core;
mod receive_queue;
mod region;
mod send_queue;
mod shared_receives;
#[cfg(test)]
mod tests;
mod transitions;
mod wait;
mod work;

pub use buffers::Buffers;
pub use completion::{Completion, Kind, Sender, Status};
pub use completion_queue::CompletionQueue;
pub use connection::{Connection, ConnectionRequest, Listener, Route};
pub use device::{AddressHandle, Device, Event, Limits, PortAddress, PortInfo, ProtectionDomain};
pub use direct::{open, open_context};
pub use error::{Error, ErrorKind, Rejected, Result, error_of};
pub use memory::Buffer;
pub use queue_pair::{Endpoint, QueuePair, QueuePairOptions, Retries, Transport};
pub use queues::RemoteAddress;
pub use receive_queue::ReceiveQueue;
pub use region::{Access, ReadOnlyRegion, SharedRegion};
pub use send_queue::SendQueue;
pub use shared_receives::SharedReceiveQueue;
pub use work::{Data, Work};
