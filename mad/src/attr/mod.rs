//! Subnet-management attributes, and the two that every class shares.
//!
//! Offsets, widths and labels: rdma-core libibmad/fields.c. Attribute ids: Linux include/rdma/ib_smi.h.

mod common;
mod node;
mod port_info;
mod tables;

pub use common::*;
pub use node::*;
pub use port_info::*;
pub use tables::*;
