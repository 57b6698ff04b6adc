//! The C interface of libibumad over the service's socket, preloaded into unmodified programs by `qpzero exec`.
//!
//! Signatures, results and `errno` follow rdma-core libibumad/umad.h and umad.c. Each function's safety contract is
//! its manual page's. The functions that only print or name things are left to the real library.

// This crate is a C interface: it takes raw pointers and calls the C library.
#![allow(unsafe_code)]
#![allow(clippy::missing_safety_doc)]

mod buffer;
mod devices;
mod issm;
mod link;
mod os;
mod ports;
