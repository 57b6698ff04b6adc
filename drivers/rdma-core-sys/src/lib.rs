//! Bindings to rdma-core's libraries, loaded at run time, so that building needs neither their
//! headers nor libclang and a host without them can still use every other backend.

// Calling C is this crate's job.
#![allow(unsafe_code)]

pub mod rdma_cma;
pub mod umad;
pub mod verbs;
