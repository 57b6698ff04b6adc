//! The safe verbs API, over our driver or rdma-core. All but [`open`], [`open_context`], [`rdma_core`] and [`error_of`] is the `qpzero`
//! crate's public API.
//!
//! Two rules make it safe. A buffer that is posted moves into its queue, and comes back only in its completion. And
//! each object keeps alive what it was made from, so any order of dropping destroys them in the right one.

#![deny(missing_docs)]
// A refused request gives its buffers back, and boxing them would allocate on the hot path.
#![allow(clippy::result_large_err)]

mod completion;
mod device;
mod direct;
mod error;
mod memory;
mod provider;
mod queue_pair;
pub mod rdma_core;
#[cfg(test)]
mod tests;
mod transitions;
mod work;
mod work_queue;

pub use completion::{Completion, CompletionQueue, Kind, Sender, Status};
pub use device::{AddressHandle, Device, Event, PortAddress, PortInfo, ProtectionDomain};
pub use direct::{open, open_context};
pub use error::{Error, ErrorKind, Rejected, Result, error_of};
pub use memory::{Access, Buffer, Buffers, SharedRegion};
pub use queue_pair::{Endpoint, QueuePair, QueuePairOptions, Retries, Transport};
pub use queues::RemoteAddress;
pub use work::{Data, Work};
pub use work_queue::{ReceiveQueue, SendQueue};
