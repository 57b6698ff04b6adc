//! A listening Unix socket that other users can never reach by mistake, and whose file exists only while it is served.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU8, Ordering};

use mio::net::UnixListener;
use nix::unistd::{Gid, Group};

/// Why the service cannot listen.
#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error("{} is served by another process; stop it, or name another socket with --socket", .0.display())]
    Served(PathBuf),
    #[error("{} exists and is not a socket; name another path with --socket", .0.display())]
    NotASocket(PathBuf),
    #[error("there is no group named {0:?}; create it, or correct the config")]
    NoGroup(String),
    #[error("cannot create the socket {}: {cause}; name a short path in a writable folder with --socket", path.display())]
    Create { path: PathBuf, cause: io::Error },
}

/// A socket that is bound, but appears under its name only once it is [published](Self::publish).
pub struct Listener {
    pub(crate) socket: UnixListener,
    path: PathBuf,
    /// Where it is until then: in a folder that only we can enter, so that no umask matters.
    hidden: PathBuf,
    inode: u64,
}

impl Listener {
    /// Mode 0600, or 0660 with groups. Call it before changing anything, since it finds most reasons to fail.
    pub fn bind(path: &Path, groups: &[Gid]) -> Result<Self, ListenError> {
        let failed = |cause| ListenError::Create { path: path.into(), cause };
        refuse_if_taken(path)?;
        std::os::unix::net::SocketAddr::from_pathname(path).map_err(failed)?;
        // A process may prepare several sockets in one folder. The name is short, as a socket's path must be.
        static PREPARED: AtomicU8 = AtomicU8::new(0);
        let letter = char::from(b'a' + PREPARED.fetch_add(1, Ordering::Relaxed) % 26);
        let hidden = path.with_file_name(format!(".{letter}{}", std::process::id())).join("s");
        remove_hidden(&hidden);
        DirBuilder::new().mode(0o700).create(hidden.parent().unwrap_or(path)).map_err(failed)?;
        let prepare = || {
            let listener = UnixListener::bind(&hidden)?;
            std::os::unix::fs::chown(&hidden, None, groups.first().map(|group| group.as_raw()))?;
            fs::set_permissions(&hidden, Permissions::from_mode(if groups.is_empty() { 0o600 } else { 0o660 }))?;
            if let [owning, other] = groups
                && owning != other
            {
                admit_second_group(&hidden, *other)?;
            }
            Ok((listener, fs::metadata(&hidden)?.ino()))
        };
        let (listener, inode) = prepare().inspect_err(|_| remove_hidden(&hidden)).map_err(failed)?;
        Ok(Self { socket: listener, path: path.into(), hidden, inode })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether its name still leads to it.
    pub fn is_published(&self) -> bool {
        fs::symlink_metadata(&self.path).is_ok_and(|file| file.ino() == self.inode)
    }

    /// Takes a client that waits. Neither this call nor the connection blocks.
    pub fn accept(&self) -> io::Result<UnixStream> {
        Ok(self.socket.accept()?.0.into())
    }

    pub fn publish(&self) -> Result<(), ListenError> {
        refuse_if_taken(&self.path)?;
        fs::rename(&self.hidden, &self.path).map_err(|cause| ListenError::Create { path: self.path.clone(), cause })?;
        remove_hidden(&self.hidden);
        Ok(())
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        remove_hidden(&self.hidden);
        if self.is_published() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

pub fn group_named(name: &str) -> Result<Gid, ListenError> {
    Group::from_name(name).ok().flatten().map(|group| group.gid).ok_or_else(|| ListenError::NoGroup(name.into()))
}

/// A file has one group, so the other goes into its access list (Linux include/uapi/linux/posix_acl_xattr.h).
#[cfg(target_os = "linux")]
fn admit_second_group(path: &Path, group: Gid) -> io::Result<()> {
    const READ_WRITE: u32 = 6 << 16;
    // The owner, its group, the named group, the mask and all others.
    let entries =
        [[1 | READ_WRITE, !0], [4 | READ_WRITE, !0], [8 | READ_WRITE, group.as_raw()], [16 | READ_WRITE, !0], [32, !0]];
    let list: Vec<u8> = [2].iter().chain(entries.as_flattened()).flat_map(|word| word.to_le_bytes()).collect();
    rustix::fs::setxattr(path, "system.posix_acl_access", &list, rustix::fs::XattrFlags::empty()).map_err(|error| {
        io::Error::other(format!("socket_group and verbs_group differ, which takes an access list ({error})"))
    })
}

/// Verbs stay with one process there, so their group has no use for the socket.
#[cfg(not(target_os = "linux"))]
fn admit_second_group(_: &Path, _: Gid) -> io::Result<()> {
    Ok(())
}

/// A socket that nobody serves was left by a crash, and may be replaced.
fn refuse_if_taken(path: &Path) -> Result<(), ListenError> {
    match fs::symlink_metadata(path) {
        Ok(file) if !file.file_type().is_socket() => Err(ListenError::NotASocket(path.into())),
        Ok(_) => match UnixStream::connect(path) {
            Err(error) if matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::NotFound) => Ok(()),
            _ => Err(ListenError::Served(path.into())),
        },
        Err(_) => Ok(()),
    }
}

fn remove_hidden(hidden: &Path) {
    let _ = fs::remove_file(hidden);
    let _ = hidden.parent().map(fs::remove_dir);
}
