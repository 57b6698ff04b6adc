//! Where a user's own sockets and files go.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

/// A folder under `parent` that only this user can enter, created if need be.
pub fn private_folder(parent: &Path) -> io::Result<PathBuf> {
    let folder = parent.join(format!("qpzero-{}", geteuid()));
    DirBuilder::new().mode(0o700).recursive(true).create(&folder)?;
    let found = fs::symlink_metadata(&folder)?;
    if !found.is_dir() || found.uid() != geteuid().as_raw() || found.mode() & 0o077 != 0 {
        return Err(io::Error::other(format!("{} is open to other users; remove it", folder.display())));
    }
    Ok(folder)
}

/// The parent of the [`private_folder`] for a user's own sockets.
pub fn user_folder() -> PathBuf {
    std::env::var_os("XDG_RUNTIME_DIR").map_or_else(std::env::temp_dir, PathBuf::from)
}

/// Where a simulated fabric is served when no socket is named: never where tools look for real ports.
pub fn simulation_socket() -> io::Result<PathBuf> {
    Ok(private_folder(&user_folder())?.join(format!("sim-{}.sock", std::process::id())))
}
