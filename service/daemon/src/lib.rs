//! Opening a port: configuration, loading, the service and its clients.

mod choice;
mod client;
pub mod config;
mod convert;
pub mod firmware;
mod open;
pub mod owner;
pub mod service;
mod stream;
pub mod tap;
pub mod types;
pub mod umad;
pub mod verbs;
pub mod vfio;

pub use choice::{choose, objection_to_a_manager};
pub use client::{Captured, Client};
pub use open::{SYSTEM_SOCKET, Selector, devices, named_socket, open, service};
