//! The safe verbs API, over any provider. All but [`Backend`], [`device_of`] and [`error_of`] is the `qpzero` crate's
//! public API.
//!
//! Two rules make it safe. A buffer that is posted moves into its queue, and comes back only in its completion. And
//! each object keeps alive what it was made from, so any order of dropping destroys them in the right one.

// A refused request gives its buffers back, and boxing them would allocate on the hot path.
#![allow(clippy::result_large_err)]

mod completion;
mod device;
mod error;
mod memory;
#[allow(missing_docs)]
pub mod provider;
mod queue_pair;
#[allow(missing_docs)]
pub mod rdma_core;
#[cfg(test)]
mod tests;
mod work;
mod work_queue;

pub use completion::{Completion, CompletionQueue, Kind, Sender, Status};
pub use device::{AddressHandle, Backend, Device, Event, PortAddress, PortInfo, ProtectionDomain, device_of};
pub use error::{Error, ErrorKind, Rejected, Result, error_of};
pub use memory::{Access, Buffer, Buffers, RemoteAddress, SharedRegion};
pub use queue_pair::{Endpoint, QueuePair, QueuePairOptions, Retries, Transport};
pub use work::{Data, Work};
pub use work_queue::{ReceiveQueue, SendQueue};
