//! ConnectX drivers. [`load`] makes a [`Card`] of a PCI function, and nothing above knows which driver that took.

mod card;
mod dma;
mod error;
mod headers;
mod mlx4;
mod notify;
mod port_tables;
mod port_types;
pub mod rdma_core;
mod ring;
mod trace;
pub mod verbs;

pub use card::{Card, Event, Facts, Options, PortFacts};
pub use error::{Error, Result};
use hw::PciDevice;
use hw::config::{self, ConfigSpace};
use sysfs::Family;
pub use trace::{Trace, TracedCommand};

/// Resets a card, boots its firmware and opens its ports with the requested types.
///
/// On failure the card is stopped and holds no memory.
pub fn load(mut device: Box<dyn PciDevice>, options: &Options) -> Result<Box<dyn Card>> {
    check_family(&mut *device)?;
    Ok(Box::new(mlx4::Mlx4::load(device, options)?))
}

/// Makes a card whose driver was killed fit for another driver: reset, and with its ownership lock free.
pub fn recover(mut device: Box<dyn PciDevice>) -> Result<()> {
    check_family(&mut *device)?;
    mlx4::recover(device)
}

fn check_family(device: &mut dyn PciDevice) -> Result<()> {
    let (vendor, id) = (device.config16(config::VENDOR_ID)?, device.config16(config::DEVICE_ID)?);
    match Family::of(vendor, id) {
        Some(Family::Mlx4) => Ok(()),
        _ => Err(Error::Unsupported(format!(
            "PCI device {vendor:04x}:{id:04x} is not the physical function of a ConnectX, ConnectX-2 or \
             ConnectX-3; leave it to the kernel's driver"
        ))),
    }
}
