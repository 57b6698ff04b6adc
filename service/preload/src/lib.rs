//! The preload library: for programs under `qpzero exec`, libibumad's C interface and the kernel's verbs devices, over
//! the service's socket.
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
mod hidden;
mod issm;
#[cfg(target_os = "linux")]
mod kernel;
mod os;
mod ports;
mod user_mad;
