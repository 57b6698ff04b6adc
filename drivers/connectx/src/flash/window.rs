//! A ConnectX-3's registers, through two words of its PCI configuration space.
//!
//! This works beside the kernel's driver and maps nothing (mstflint 4.22 mtcr_ul/mtcr_ul_com.c
//! `mtcr_pciconf_mread4_old`, `mtcr_pciconf_mwrite4_old`, `is_wo_pciconf_gw`).

use hw::config::ConfigSpace;

use super::Result;

const ADDRESS: u16 = 0x58;
const DATA: u16 = 0x5c;
/// What the address word reads as on a card where writing it starts the access.
const WRITE_ONLY: u32 = 0xbada_cce5;
pub(super) const HARDWARE_ID: u32 = 0xf0014;

pub(super) struct Window {
    space: Box<dyn ConfigSpace>,
    address_starts_access: bool,
}

impl Window {
    pub fn new(mut space: Box<dyn ConfigSpace>) -> Result<Self> {
        space.set_config32(ADDRESS, HARDWARE_ID)?;
        Ok(Self { address_starts_access: space.config32(ADDRESS)? == WRITE_ONLY, space })
    }

    pub fn read(&mut self, address: u32) -> Result<u32> {
        self.space.set_config32(ADDRESS, address | u32::from(self.address_starts_access))?;
        Ok(self.space.config32(DATA)?)
    }

    pub fn write(&mut self, address: u32, value: u32) -> Result<()> {
        let mut writes = [(ADDRESS, address), (DATA, value)];
        if self.address_starts_access {
            writes.reverse();
        }
        Ok(writes.into_iter().try_for_each(|(offset, word)| self.space.set_config32(offset, word))?)
    }
}
