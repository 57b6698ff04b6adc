//! A card's PCI configuration space, which can be reached whatever driver is bound.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;

use hw::config::{ConfigFile, ConfigSpace};
use sysfs::{Card, Family, System};

/// Linux's `config` file, while mstflint is kept out.
struct Locked {
    space: ConfigFile,
    _mstflint_lock: Option<File>,
}

impl ConfigSpace for Locked {
    fn read_config(&mut self, offset: u16, data: &mut [u8]) -> hw::Result<()> {
        self.space.read_config(offset, data)
    }

    fn write_config(&mut self, offset: u16, data: &[u8]) -> hw::Result<()> {
        self.space.write_config(offset, data)
    }
}

/// Two users of a ConnectX-3's window would mix their addresses, so we take it for us alone. Later cards have a
/// semaphore for that.
pub(super) fn open(system: &System, card: &Card) -> io::Result<Box<dyn ConfigSpace>> {
    #[cfg(target_os = "freebsd")]
    if system.os() == sysfs::Os::FreeBsd {
        use hw::devpci::FreeBsd;
        let open = if card.family == Family::Mlx5 { FreeBsd::open_shared } else { FreeBsd::open };
        return Ok(Box::new(open(&card.address.to_string()).map_err(io::Error::other)?));
    }
    let file = File::options().read(true).write(true).open(system.path(&card.node).join("config"))?;
    if card.family == Family::Mlx5 {
        return Ok(Box::new(ConfigFile(file)));
    }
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
    Ok(Box::new(Locked { space: ConfigFile(file), _mstflint_lock: mstflint }))
}
