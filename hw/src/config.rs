//! Standard configuration space. Offsets are those of Linux's include/uapi/linux/pci_regs.h.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use crate::{Error, PciDevice, Result};

pub const VENDOR_ID: u16 = 0x00;
pub const DEVICE_ID: u16 = 0x02;
pub const COMMAND: u16 = 0x04;
pub const REVISION: u16 = 0x08;
pub const FIRST_BAR: u16 = 0x10;
const CAPABILITY_LIST: u16 = 0x34;

/// Bits of [`COMMAND`].
pub const COMMAND_MEMORY: u16 = 1 << 1;
pub const COMMAND_BUS_MASTER: u16 = 1 << 2;
pub const COMMAND_NO_INTX: u16 = 1 << 10;

/// The PCI Express capability, and registers within it.
pub const EXPRESS_CAPABILITY: u8 = 0x10;
pub const EXPRESS_DEVICE_CAPABILITIES: u16 = 0x04;
pub const EXPRESS_DEVICE_CONTROL: u16 = 0x08;
pub const EXPRESS_LINK_CONTROL: u16 = 0x10;

/// Function Level Reset, in Device Capabilities and in Device Control.
pub const CAN_RESET_FUNCTION: u32 = 1 << 28;
pub const RESET_FUNCTION: u16 = 1 << 15;

/// Max Payload Size and Max Read Request Size in Device Control, and what a reset leaves there: 128 and 512 bytes.
pub const PAYLOAD_SIZE: u16 = 0x00e0;
pub const READ_REQUEST_SIZE: u16 = 0x7000;
pub const DEFAULT_SIZES: u16 = 0x2000;

/// For a kernel that does not let us put those sizes back.
pub const LOCKDOWN_REMEDY: &str = "turn off kernel lockdown, which comes with Secure Boot, or boot with \
                                   pci=pcie_bus_peer2peer, or leave the card with the kernel's driver";

/// Whether a device works with the `actual` Device Control where the kernel chose another. Shorter reads only cost speed.
pub fn can_replace_sizes(actual: u16, chosen: u16) -> bool {
    (actual ^ chosen) & PAYLOAD_SIZE == 0 && actual & READ_REQUEST_SIZE <= chosen & READ_REQUEST_SIZE
}

/// How long a device may take to answer again after the pause that follows a reset.
const RETURN_TIMEOUT_MILLISECONDS: u32 = 2000;

/// As many capabilities as fit after the header; a longer list has a loop.
const MAX_CAPABILITIES: usize = 48;

/// A PCI function's configuration space, which can be reached whatever driver has the function.
pub trait ConfigSpace {
    /// Reads 1, 2 or 4 naturally aligned bytes, in bus (little-endian) order.
    fn read_config(&mut self, offset: u16, data: &mut [u8]) -> Result<()>;

    /// Writes 1, 2 or 4 naturally aligned bytes.
    fn write_config(&mut self, offset: u16, data: &[u8]) -> Result<()>;

    fn config16(&mut self, offset: u16) -> Result<u16> {
        let mut bytes = [0; 2];
        self.read_config(offset, &mut bytes)?;
        Ok(u16::from_le_bytes(bytes))
    }

    fn config32(&mut self, offset: u16) -> Result<u32> {
        let mut bytes = [0; 4];
        self.read_config(offset, &mut bytes)?;
        Ok(u32::from_le_bytes(bytes))
    }

    fn set_config16(&mut self, offset: u16, value: u16) -> Result<()> {
        self.write_config(offset, &value.to_le_bytes())
    }

    fn set_config32(&mut self, offset: u16, value: u32) -> Result<()> {
        self.write_config(offset, &value.to_le_bytes())
    }

    /// Allows or stops DMA. Reading the register back waits for writes that the device had already issued.
    fn set_bus_master(&mut self, allowed: bool) -> Result<()> {
        let others = self.config16(COMMAND)? & !COMMAND_BUS_MASTER;
        self.set_config16(COMMAND, if allowed { others | COMMAND_BUS_MASTER } else { others })?;
        self.config16(COMMAND).map(drop)
    }

    /// The offset of the first capability with this id.
    fn find_capability(&mut self, id: u8) -> Result<Option<u16>> {
        let mut offset = self.config16(CAPABILITY_LIST)? & 0xfc;
        for _ in 0..MAX_CAPABILITIES {
            if offset < 0x40 {
                break;
            }
            let [found, next] = self.config16(offset)?.to_le_bytes();
            if found == id {
                return Ok(Some(offset));
            }
            offset = u16::from(next & 0xfc);
        }
        Ok(None)
    }
}

/// A function's `config` file in Linux's sysfs.
pub struct ConfigFile(pub File);

impl ConfigSpace for ConfigFile {
    fn read_config(&mut self, offset: u16, data: &mut [u8]) -> Result<()> {
        self.0.read_exact_at(data, offset.into()).map_err(|error| Error::system("read configuration space", error))
    }

    fn write_config(&mut self, offset: u16, data: &[u8]) -> Result<()> {
        self.0.write_all_at(data, offset.into()).map_err(|error| Error::system("write configuration space", error))
    }
}

/// What a reset loses of configuration space. The registers and their order are those of Linux's
/// drivers/net/ethernet/mellanox/mlx4/reset.c, `mlx4_reset`.
pub struct Saved {
    header: [u32; 16],
    express: Vec<(u16, u16)>,
}

impl Saved {
    pub fn read(device: &mut dyn PciDevice) -> Result<Self> {
        let mut saved = Self { header: [0; 16], express: Vec::new() };
        for (offset, value) in (0..).step_by(4).zip(&mut saved.header) {
            *value = device.config32(offset)?;
        }
        if let Some(express) = device.find_capability(EXPRESS_CAPABILITY)? {
            for offset in [express + EXPRESS_DEVICE_CONTROL, express + EXPRESS_LINK_CONTROL] {
                saved.express.push((offset, device.config16(offset)?));
            }
        }
        Ok(saved)
    }

    /// Waits for the device to answer again, then writes everything back, the command register last.
    pub fn restore(&self, device: &mut dyn PciDevice) -> Result<()> {
        Self::await_return(device)?;
        // The rest must follow regardless: touching a BAR while memory decoding is off would kill us.
        let express = self.express.iter().try_for_each(|&(offset, value)| device.set_config16(offset, value));
        for (offset, &value) in (0..).step_by(4).zip(&self.header).filter(|&(offset, _)| offset != COMMAND) {
            device.set_config32(offset, value)?;
        }
        device.set_config16(COMMAND, self.header[usize::from(COMMAND / 4)] as u16).and(express)
    }

    /// Watches the class code as well as the vendor, since VFIO answers for the vendor from a copy.
    fn await_return(device: &mut dyn PciDevice) -> Result<()> {
        for _ in 0..RETURN_TIMEOUT_MILLISECONDS {
            let mut answers = |offset| device.config32(offset).is_ok_and(|value| value != u32::MAX);
            if answers(VENDOR_ID) && answers(REVISION) {
                return Ok(());
            }
            device.delay(Duration::from_millis(1));
        }
        Err(Error::system("reach the device after its reset", ErrorKind::TimedOut))
    }
}
