//! The data path of ConnectX cards: rings in the client's memory, and a page of doorbells.
//!
//! It knows no firmware. Without the standard library it can have no lock, allocation or system call, and nothing here
//! is `dyn`. A request is written straight into its slot.
//!
//! Layouts are those of Linux 6.12 (include/linux/mlx4 and mlx5) and rdma-core (providers/mlx4 and mlx5). All words are
//! big-endian.
#![cfg_attr(not(test), no_std)]

mod completion;
mod event;
mod geometry;
mod memory;
pub mod mlx4;
pub mod mlx5;
mod receive;
mod ring;
mod segments;
mod send;
mod shared_receive;
#[cfg(test)]
mod tests;
mod work;

pub use completion::{CompletionQueue, Cqe, CqeFormat, Partition, Success, Syndrome, WorkCompletion};
pub use event::EventQueue;
pub use geometry::{Family, QpBuffer, RECORD_SIZE, WqSize};
pub use memory::{Memory, Uar};
pub use receive::ReceiveQueue;
pub use send::SendQueue;
pub use shared_receive::SharedReceiveQueue;
pub use work::{AddressVector, Destination, FRAME_HEADER, Operation, Path, Payload, RemoteAddress, SendRequest, Sge};
