//! The checks. Each reads a [`Survey`](super::survey::Survey), or the local system, and adds its findings.

pub mod cabling;
pub mod disabled;
pub mod drift;
pub mod errors;
pub mod hardware;
pub mod identities;
pub mod ipoib;
pub mod local;
pub mod managers;
pub mod partitions;
pub mod prefixes;
pub mod rates;
pub mod routes;
pub mod vls;
