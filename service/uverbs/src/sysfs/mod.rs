//! `/sys/class/infiniband` and `/sys/class/infiniband_verbs` for the service's devices.
//!
//! A tree of real files stands in for them, so that listing and `openat` need no help. It has only what never changes,
//! and hosts with the same cards share it. The other files are empty there, and [`attribute`] gives their text.

mod attributes;
mod tree;

pub use attributes::attribute;
pub use tree::{device_of, tree};

/// Beyond any number that the kernel gives out (Linux core/core_priv.h `RDMA_MAX_PORTS`).
const FIRST_NUMBER: usize = 8192;

/// Programs check that a device file has the number that sysfs gives. Ours all pass for this one.
pub const STAND_IN_DEVICE: &std::ffi::CStr = c"/dev/null";

fn file_name(index: usize) -> String {
    format!("uverbs{}", FIRST_NUMBER + index)
}

/// Whether this name in `/dev/infiniband` is of the kind that our devices get.
pub fn is_ours(file: &str) -> bool {
    file == crate::ucma::FILE_NAME
        || file
            .strip_prefix("uverbs")
            .and_then(|number| number.parse::<usize>().ok())
            .is_some_and(|number| number >= FIRST_NUMBER)
}
