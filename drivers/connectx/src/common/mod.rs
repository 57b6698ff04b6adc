//! All of a driver that is the same for both families.
//!
//! A loaded card has two halves, each with a lock and a channel to firmware of its own. The [`mad_path`] belongs to the
//! thread that answers the subnet manager, and the [`control_path`] to whichever client is calling. So no SMP waits for
//! a client's command. A family boots its firmware, and then supplies what differs through the traits of [`driver`].

mod context;
mod control_path;
pub mod driver;
pub mod function;
pub mod headers;
pub mod loaded;
mod mad_path;
mod objects;
pub mod opcode;
pub mod port;
pub mod port_tables;
pub mod port_types;
pub mod qp;
pub mod special_qp;
mod subscribers;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub const ETHERNET_MTU: u16 = 1500;
pub const EVENT_ENTRIES: u32 = 4096;

/// A thread that panicked leaves a card that must still be stopped.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
