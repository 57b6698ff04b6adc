//! The ownership lock and the card's own reset (Linux mlx4/main.c `mlx4_get_ownership`, `mlx4_free_ownership`;
//! mlx4/reset.c `mlx4_reset`).

use std::time::Duration;

use hw::config::{REVISION, Saved};
use hw::{PciDevice, Registers};

use crate::common::function::GONE;
use crate::{Error, Result};

/// Reading either lock takes it, and gives zero if it was free.
const OWNERSHIP_LOCK: usize = 0x8069c;
const FLASH_SEMAPHORE: usize = 0xf03fc;
const RESET: usize = 0xf0010;
const SEMAPHORE_TIMEOUT_MILLISECONDS: u32 = 10_000;
/// The card must be left alone for this long after a reset, and after its lock is released.
const SETTLING_TIME: Duration = Duration::from_secs(1);

/// A card that has left the bus reads as all ones, which looks like a lock that is held.
pub fn check_presence(device: &mut dyn PciDevice) -> Result<()> {
    if device.config32(REVISION)? != u32::MAX {
        return Ok(());
    }
    Err(hw::Error::Setup { problem: GONE.into(), remedy: "restart the machine, and check the card's slot".into() }
        .into())
}

/// Returns whether the lock was free.
pub fn take_ownership(registers: &dyn Registers) -> bool {
    registers.read_be32(OWNERSHIP_LOCK) == 0
}

pub fn release_ownership(device: &mut dyn PciDevice, registers: &dyn Registers) {
    registers.write_be32(OWNERSHIP_LOCK, 0);
    device.delay(SETTLING_TIME);
}

/// Leaves the card as after power-on, with bus mastering off. The reset frees the flash semaphore.
pub fn reset(device: &mut dyn PciDevice, registers: &dyn Registers) -> Result<()> {
    check_presence(device)?;
    device.set_bus_master(false)?;
    let saved = Saved::read(device)?;
    take_flash_semaphore(device, registers)?;
    registers.write_be32(RESET, 1);
    device.delay(SETTLING_TIME);
    Ok(saved.restore(device)?)
}

fn take_flash_semaphore(device: &mut dyn PciDevice, registers: &dyn Registers) -> Result<()> {
    for _ in 0..SEMAPHORE_TIMEOUT_MILLISECONDS {
        if registers.read_be32(FLASH_SEMAPHORE) == 0 {
            return Ok(());
        }
        device.delay(Duration::from_millis(1));
    }
    Err(Error::FlashBusy)
}
