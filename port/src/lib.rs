//! Opening a port: configuration, loading, the service and its clients.

pub mod config;
pub mod firmware;
pub mod types;
pub mod umad;
