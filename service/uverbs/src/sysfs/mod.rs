//! `/sys/class/infiniband` and `/sys/class/infiniband_verbs` for the service's devices.
//!
//! A tree of real files stands in for them, so that listing and `openat` need no help. It has only what never changes,
//! and hosts with the same cards share it. The other files are empty there, and [`attribute`] gives their text.

mod attributes;
mod tree;

pub use attributes::attribute;
pub use tree::tree;

/// Beyond any number that the kernel gives out (Linux core/core_priv.h `RDMA_MAX_PORTS`).
const FIRST_NUMBER: usize = 8192;

/// Programs check that a device file has the number that sysfs gives. Ours all pass for this one.
pub const STAND_IN_DEVICE: &std::ffi::CStr = c"/dev/null";

/// The name of a device's file in `/dev/infiniband`, by its place in the service's list.
fn file_name(index: usize) -> String {
    format!("uverbs{}", FIRST_NUMBER + index)
}

/// The reverse.
pub fn index_of(file_name: &str) -> Option<usize> {
    file_name.strip_prefix("uverbs")?.parse::<usize>().ok()?.checked_sub(FIRST_NUMBER)
}
