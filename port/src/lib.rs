//! Opening a port: configuration, loading, the service and its clients.

mod choice;
mod client;
pub mod config;
pub mod firmware;
pub mod types;
mod convert;
mod open;
pub mod service;
mod stream;
pub mod umad;

pub use choice::choose;
pub use client::{Captured, Client};
pub use open::{SYSTEM_SOCKET, Selector, devices, named_socket, open, service};
