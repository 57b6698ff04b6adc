//! Finding and opening a port: through the service's socket, or through libibumad and the kernel's driver. Also the
//! client of a manager's control socket, and the environment in which stock programs reach the service.

mod bell;
mod choice;
mod client;
pub mod control;
pub mod exec;
pub mod folders;
mod open;
pub mod umad;

pub use choice::{choose, objection_to_a_manager};
pub use client::{Captured, Client};
pub use open::{SYSTEM_SOCKET, Selector, devices, named_socket, open, service};
