//! A ConnectX-3's registers, through two words of its PCI configuration space.
//!
//! This works beside the kernel's driver and maps nothing (mstflint 4.22 mtcr_ul/mtcr_ul_com.c
//! `mtcr_pciconf_mread4_old`, `mtcr_pciconf_mwrite4_old`, `is_wo_pciconf_gw`).

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use sysfs::{Card, System};

const ADDRESS: u16 = 0x58;
const DATA: u16 = 0x5c;
/// What the address word reads as on a card where writing it starts the access.
const WRITE_ONLY: u32 = 0xbada_cce5;
pub(super) const HARDWARE_ID: u32 = 0xf0014;

/// A PCI function's configuration space, a word at a time.
pub trait ConfigSpace {
    fn read(&mut self, offset: u16) -> io::Result<u32>;
    fn write(&mut self, offset: u16, value: u32) -> io::Result<()>;
}

/// Linux's `config` file.
struct ConfigFile {
    file: File,
    _mstflint_lock: Option<File>,
}

impl ConfigSpace for ConfigFile {
    fn read(&mut self, offset: u16) -> io::Result<u32> {
        let mut word = [0; 4];
        self.file.read_exact_at(&mut word, offset.into())?;
        Ok(u32::from_le_bytes(word))
    }

    fn write(&mut self, offset: u16, value: u32) -> io::Result<()> {
        self.file.write_all_at(&value.to_le_bytes(), offset.into())
    }
}

#[cfg(target_os = "freebsd")]
impl ConfigSpace for hw::devpci::FreeBsd {
    fn read(&mut self, offset: u16) -> io::Result<u32> {
        hw::devpci::System::read_config(self, offset, 4)
    }

    fn write(&mut self, offset: u16, value: u32) -> io::Result<()> {
        hw::devpci::System::write_config(self, offset, 4, value)
    }
}

/// Opens a card's configuration space for us alone: two users of the window would mix their addresses.
pub(super) fn open(system: &System, card: &Card) -> io::Result<Box<dyn ConfigSpace>> {
    #[cfg(target_os = "freebsd")]
    if system.os() == sysfs::Os::FreeBsd {
        return Ok(Box::new(hw::devpci::FreeBsd::open(&card.address.to_string()).map_err(io::Error::other)?));
    }
    let file = File::options().read(true).write(true).open(system.path(&card.node).join("config"))?;
    // mstflint makes this file when it opens a card (mtcr_ul_com.c `_create_lock`). Anybody can write there.
    let mstflint = system.path(&format!("/tmp/mstflint_lockfiles/{}_config", card.address));
    let mstflint =
        File::options().read(true).custom_flags(nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK).open(mstflint);
    let mstflint = mstflint.ok();
    for lock in mstflint.iter().chain([&file]) {
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another program is using them"),
            TryLockError::Error(error) => error,
        })?;
    }
    Ok(Box::new(ConfigFile { file, _mstflint_lock: mstflint }))
}

pub(super) struct Window {
    space: Box<dyn ConfigSpace>,
    address_starts_access: bool,
}

impl Window {
    pub fn new(mut space: Box<dyn ConfigSpace>) -> io::Result<Self> {
        space.write(ADDRESS, HARDWARE_ID)?;
        Ok(Self { address_starts_access: space.read(ADDRESS)? == WRITE_ONLY, space })
    }

    pub fn read(&mut self, address: u32) -> io::Result<u32> {
        self.space.write(ADDRESS, address | u32::from(self.address_starts_access))?;
        self.space.read(DATA)
    }

    pub fn write(&mut self, address: u32, value: u32) -> io::Result<()> {
        let mut writes = [(ADDRESS, address), (DATA, value)];
        if self.address_starts_access {
            writes.reverse();
        }
        writes.into_iter().try_for_each(|(offset, word)| self.space.write(offset, word))
    }
}
