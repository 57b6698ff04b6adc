//! The manager's pid file.

use std::fs::{File, TryLockError};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

/// Locked while this process lives, and removed when dropped.
pub(super) struct PidFile {
    path: PathBuf,
    file: File,
}

impl PidFile {
    /// Locks the file without writing it. OpenSM takes no lock, so the pid in it may be that of a running OpenSM, and
    /// must stay until we have got our port.
    pub fn reserve(path: &Path) -> anyhow::Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path);
        let file = file.with_context(|| format!("cannot write {}", path.display()))?;
        // Some file systems have no locks, which must not keep a subnet down.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            bail!("another subnet manager holds {}; stop it, or name another pid file", path.display());
        }
        Ok(Self { path: path.into(), file })
    }

    pub fn fill(&self) -> anyhow::Result<()> {
        std::fs::write(&self.path, our_pid()).with_context(|| format!("cannot write {}", self.path.display()))
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        let mut text = String::new();
        if self.path.is_file()
            && (&self.file).take(32).read_to_string(&mut text).is_ok()
            && [String::new(), our_pid()].contains(&text)
        {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

fn our_pid() -> String {
    format!("{}\n", std::process::id())
}
