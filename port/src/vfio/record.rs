//! A file that says a card is ours, and whose it was.
//!
//! It is locked while its process lives. One that has content and no lock was left by a process that was killed.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use sysfs::{Card, Os, System};

use super::{Result, failed, setup};

/// Which driver has a card.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Binding {
    pub driver: Option<String>,
    /// The only driver that Linux lets bind.
    pub driver_override: Option<String>,
}

pub struct Record {
    path: PathBuf,
    file: File,
}

impl Record {
    pub fn lock(system: &System, card: &Card) -> Result<Self> {
        // Not in the service's own folder, which systemd removes when the service dies.
        let folder = system.path(if system.os() == Os::Linux {
            "/run/qpzero-cards"
        } else {
            "/var/run/qpzero-cards"
        });
        let path = folder.join(card.address.to_string());
        let open = || {
            fs::create_dir_all(&folder)?;
            File::options().read(true).write(true).create(true).truncate(false).open(&path)
        };
        let file = open().map_err(failed(format!("create {}", path.display())))?;
        match file.try_lock() {
            // A file without a name was removed by its holder just now.
            Ok(()) if file.metadata().is_ok_and(|metadata| metadata.nlink() > 0) => {
                Ok(Self { path, file })
            }
            Ok(()) | Err(TryLockError::WouldBlock) => Err(setup(
                format!("another qpzero process has {card}"),
                "stop it, and it gives the card back",
            )),
            Err(TryLockError::Error(error)) => {
                Err(failed(format!("lock {}", path.display()))(error))
            }
        }
    }

    /// What an earlier process wrote.
    pub fn read(&mut self) -> Option<Binding> {
        let mut text = String::new();
        self.file.read_to_string(&mut text).ok()?;
        let mut names = text.lines().map(|name| (!name.is_empty()).then(|| name.to_owned()));
        Some(Binding { driver: names.next()?, driver_override: names.next()? })
    }

    pub fn write(&mut self, binding: &Binding) -> Result<()> {
        let [driver, only] = [&binding.driver, &binding.driver_override]
            .map(|name| name.as_deref().unwrap_or_default());
        let text = format!("{driver}\n{only}\n");
        let write = || -> io::Result<()> {
            self.file.write_all_at(text.as_bytes(), 0)?;
            self.file.set_len(text.len() as u64)
        };
        write().map_err(failed(format!("write {}", self.path.display())))
    }

    pub fn remove(self) -> Result<()> {
        fs::remove_file(&self.path).map_err(failed(format!("remove {}", self.path.display())))
    }
}
