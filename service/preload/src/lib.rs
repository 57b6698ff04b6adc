//! The preload library: libibumad's C interface over the service's socket, for programs under `qpzero exec`.
//!
//! Signatures, results and `errno` follow rdma-core libibumad/umad.h and umad.c. Each function's safety contract is
//! its manual page's. The functions that only print or name things are left to the real library.
//!
//! The root package's `build.rs` builds it, with the flags that it needs.

// This crate is a C interface: it takes raw pointers and calls the C library.
#![allow(unsafe_code)]
#![allow(clippy::missing_safety_doc)]

mod connection;
mod devices;
mod issm;
mod os;
mod ports;
mod user_mad;
