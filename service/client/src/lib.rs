//! Finding and opening a port: through the service's socket, or through libibumad and the kernel's driver.

mod choice;
mod client;
pub mod convert;
mod open;
pub mod stream;
pub mod umad;

pub use choice::{choose, objection_to_a_manager};
pub use client::{Captured, Client};
pub use open::{SYSTEM_SOCKET, Selector, devices, named_socket, open, service};
