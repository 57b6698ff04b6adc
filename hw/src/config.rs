//! Standard configuration space. Offsets are those of Linux's include/uapi/linux/pci_regs.h.

use crate::{PciDevice, Result};

pub const VENDOR_ID: u16 = 0x00;
pub const DEVICE_ID: u16 = 0x02;
pub const COMMAND: u16 = 0x04;
pub const REVISION: u16 = 0x08;
const CAPABILITY_LIST: u16 = 0x34;

/// Bits of [`COMMAND`].
pub const COMMAND_MEMORY: u16 = 1 << 1;
pub const COMMAND_BUS_MASTER: u16 = 1 << 2;

/// The PCI Express capability, and registers within it.
pub const EXPRESS_CAPABILITY: u8 = 0x10;
pub const EXPRESS_DEVICE_CONTROL: u16 = 0x08;
pub const EXPRESS_LINK_CONTROL: u16 = 0x10;

/// As many capabilities as fit after the header; a longer list has a loop.
const MAX_CAPABILITIES: usize = 48;

/// Typed access to the configuration space of any [`PciDevice`].
pub trait ConfigSpace: PciDevice {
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

impl<T: PciDevice + ?Sized> ConfigSpace for T {}
