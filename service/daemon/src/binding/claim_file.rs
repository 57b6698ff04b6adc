//! A file that marks a card as ours, and records which driver had it before.
//!
//! It is locked while its process lives. One that has content and no lock was left by a process that was killed.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use nix::unistd::{AccessFlags, eaccess};
use sysfs::{Card, Os, System};

use super::{Obstacle, Result, failed, obstacle};

/// Which driver has a card.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Binding {
    pub driver: Option<String>,
    /// The only driver that Linux lets bind.
    pub driver_override: Option<String>,
}

pub struct ClaimFile {
    path: PathBuf,
    file: File,
}

/// Not in the service's own folder, which systemd removes when the service dies.
fn folder(system: &System) -> PathBuf {
    system.path(if system.os() == Os::Linux { "/run/qpzero-cards" } else { "/var/run/qpzero-cards" })
}

/// What is known of a card from before it was taken.
pub struct FormerState {
    pub binding: Binding,
    pub name: Option<String>,
    pub unit: Option<String>,
    pub guid: Option<u64>,
}

impl FormerState {
    /// The file has one value on each line, in the order of the fields.
    pub fn of(system: &System, card: &Card) -> Option<Self> {
        let text = fs::read_to_string(folder(system).join(card.address.to_string())).ok()?;
        let mut values = text.lines().map(|value| (!value.is_empty()).then(|| value.to_owned()));
        Some(Self {
            binding: Binding { driver: values.next()?, driver_override: values.next()? },
            name: values.next()?,
            unit: values.next()?,
            guid: values.next()?.and_then(|digits| u64::from_str_radix(&digits, 16).ok()),
        })
    }
}

fn held_by_another(card: &Card) -> Obstacle {
    obstacle(format!("another qpzero process has {card}"), "stop it, and it gives the card back")
}

impl ClaimFile {
    /// Why [`lock`](Self::lock) would fail.
    pub fn obstacle(system: &System, card: &Card) -> Option<Obstacle> {
        let path = folder(system).join(card.address.to_string());
        if File::open(&path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))) {
            return Some(held_by_another(card));
        }
        let nearest = path.ancestors().find(|path| path.exists())?;
        let error = eaccess(nearest, AccessFlags::W_OK).err()?;
        let problem = format!("cannot record the claim on {card} in {}: {}", nearest.display(), error.desc());
        Some(obstacle(problem, "run as root, who also sees all of the card's users and settings"))
    }

    pub fn lock(system: &System, card: &Card) -> Result<Self> {
        let folder = folder(system);
        let path = folder.join(card.address.to_string());
        let open = || {
            fs::create_dir_all(&folder)?;
            File::options().read(true).write(true).create(true).truncate(false).open(&path)
        };
        let file = open().map_err(failed(format!("create {}", path.display())))?;
        match file.try_lock() {
            // A file without a name was removed by its holder just now.
            Ok(()) if file.metadata().is_ok_and(|metadata| metadata.nlink() > 0) => Ok(Self { path, file }),
            Ok(()) | Err(TryLockError::WouldBlock) => Err(held_by_another(card).into()),
            Err(TryLockError::Error(error)) => Err(failed(format!("lock {}", path.display()))(error)),
        }
    }

    pub fn write(&self, binding: &Binding, card: &Card) -> Result<()> {
        let guid = card.guid.map(|guid| format!("{guid:016x}"));
        let values = [&binding.driver, &binding.driver_override, &card.name, &card.unit, &guid];
        let text = values.map(|value| value.as_deref().unwrap_or_default().replace('\n', " ") + "\n").concat();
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
