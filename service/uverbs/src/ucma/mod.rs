//! What the kernel's `/dev/infiniband/rdma_cm` does for librdmacm (Linux drivers/infiniband/core/ucma.c).
//!
//! librdmacm finds that we know InfiniBand's own addresses, and then sends none of the older commands for IP alone.

mod channels;
mod commands;
mod layouts;

pub use channels::{Channel, Channels, Manager};

pub const FILE_NAME: &str = "rdma_cm";
