//! Firmware and contexts of ConnectX cards. [`load`] makes a [`Card`] of a PCI function, and nothing above knows which
//! family's driver that took.

mod card;
mod common;
mod error;
pub mod flash;
mod mlx4;
mod mlx5;
mod trace;

pub use card::{Card, Facts, Options, PortFacts};
pub use control::{PortChanges, PortEvent};
pub use error::{Error, Result};
use hw::PciDevice;
use hw::config;
pub use mlx5::START_TIMEOUT as FIRMWARE_START_TIMEOUT;
use sysfs::Family;
pub use trace::{Trace, TracedCommand};

const MELLANOX: u16 = 0x15b3;

/// Resets a card, boots its firmware and opens its ports with the requested types.
///
/// On failure the card is stopped and holds no memory.
pub fn load(mut device: Box<dyn PciDevice>, options: &Options) -> Result<Box<dyn Card>> {
    match family(&mut *device)? {
        Family::Mlx4 => mlx4::load(device, options),
        Family::Mlx5 => mlx5::load(device, options),
    }
}

/// Makes a card whose driver was killed fit for another driver: reset, and with its ownership lock free.
pub fn recover(mut device: Box<dyn PciDevice>) -> Result<()> {
    match family(&mut *device)? {
        Family::Mlx4 => mlx4::recover(device),
        Family::Mlx5 => mlx5::recover(device),
    }
}

/// Whether one of our drivers takes the Mellanox function with this PCI device id.
pub fn supports(device_id: u16) -> bool {
    family_of(device_id).is_some()
}

fn family_of(device_id: u16) -> Option<Family> {
    Family::of(MELLANOX, device_id).filter(|family| *family == Family::Mlx4 || mlx5::DEVICE_IDS.contains(&device_id))
}

fn family(device: &mut dyn PciDevice) -> Result<Family> {
    // The ids of a virtual function read as all ones on the bus, but VFIO supplies them.
    let (vendor, id) = (device.config16(config::VENDOR_ID)?, device.config16(config::DEVICE_ID)?);
    family_of(id).filter(|_| vendor == MELLANOX).ok_or_else(|| {
        Error::Unsupported(format!(
            "PCI device {vendor:04x}:{id:04x} is neither a ConnectX-4 to ConnectX-7 nor the physical function of an \
             earlier ConnectX; leave it to the kernel's driver"
        ))
    })
}
