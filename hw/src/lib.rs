//! PCI devices from userspace: registers, DMA memory and interrupts.
//!
//! [`PciDevice`] is where hardware ends. A driver never knows what implements it.

pub mod barrier;
mod client;
pub mod config;
mod device;
pub mod devpci;
mod dma;
mod mapping;
mod ranges;
pub mod tap;
#[cfg(target_os = "linux")]
pub mod vfio;

pub use client::{ClientDma, ClientPage, ClientProcess, SharedPage, UserPages};
pub use device::{Error, Interrupt, MAX_DMA_SIZE, PAGE_SIZE, PciDevice, RegisterPage, Registers, Result};
pub use dma::{Dma, WeakDma};
pub use mapping::HostMemory;
pub use ranges::RangeAllocator;
