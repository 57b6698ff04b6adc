//! PCI devices from userspace: registers, DMA memory and interrupts.
//!
//! [`PciDevice`] is where hardware ends. A driver never knows what implements it.

pub mod barrier;
pub mod config;
mod device;
pub mod devpci;
mod mapping;
mod ranges;
mod region;
pub mod tap;
#[cfg(target_os = "linux")]
pub mod vfio;

pub use device::{DmaMemory, Error, Interrupt, MAX_DMA_SIZE, PAGE_SIZE, PciDevice, Registers, Result};
pub use mapping::HostMemory;
pub use ranges::RangeAllocator;
pub use region::Region;
