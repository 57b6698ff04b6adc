//! PCI devices from userspace: registers, DMA memory and interrupts.
//!
//! [`PciDevice`] is where hardware ends. A driver never knows what implements it.

pub mod barrier;
pub mod config;
mod device;

pub use device::{DmaMemory, Error, Interrupt, PAGE_SIZE, PciDevice, Registers, Result};
