//! The kernel's structures, from include/uapi/rdma. `regenerate` rewrites them.
#![allow(non_camel_case_types, dead_code)]

mod bindings;

pub use bindings::*;
