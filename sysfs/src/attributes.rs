//! The system calls: files on Linux, sysctl on FreeBSD.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;

const LONGEST_ATTRIBUTE: u64 = 4096;

/// A tree of texts, named as the system names them but for a leading slash:
/// `sys/class/infiniband` or `sys.class.infiniband`.
pub trait Attributes: Send + Sync {
    fn read(&self, name: &str) -> io::Result<String>;

    /// Sets an existing attribute. `value` has no line end.
    fn write(&self, name: &str, value: &str) -> io::Result<()>;

    /// The last parts of the names directly below `name`, in any order, perhaps repeated.
    fn list(&self, name: &str) -> Vec<String>;

    /// What `pciconf -l` prints. FreeBSD's tree has no node for a card without a driver.
    fn pciconf(&self) -> Option<String> {
        None
    }
}

/// Attributes that are files.
pub struct Files(PathBuf);

impl Files {
    pub fn new(root: impl AsRef<Path>) -> Self {
        Self(root.as_ref().into())
    }
}

impl Attributes for Files {
    fn read(&self, name: &str) -> io::Result<String> {
        // Not `File::open`: it calls `open64`, and ibsim's preload library redirects only `open`.
        let file = File::from(open(&self.0.join(name), OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())?);
        let mut bytes = Vec::new();
        file.take(LONGEST_ATTRIBUTE).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn write(&self, name: &str, value: &str) -> io::Result<()> {
        // One write, newline included: the driver compares the whole buffer (Linux mlx4/main.c
        // `set_port_type`).
        let mut file = OpenOptions::new().write(true).truncate(true).open(self.0.join(name))?;
        file.write_all(format!("{value}\n").as_bytes())
    }

    fn list(&self, name: &str) -> Vec<String> {
        let entries = fs::read_dir(self.0.join(name)).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }
}

#[cfg(target_os = "freebsd")]
pub use sysctl_tree::Sysctl;

#[cfg(target_os = "freebsd")]
mod sysctl_tree {
    use std::io;
    use std::process::Command;

    use sysctl::{Ctl, CtlValue, Sysctl as _, SysctlError};

    /// The kernel's sysctl tree.
    pub struct Sysctl;

    impl super::Attributes for Sysctl {
        fn read(&self, name: &str) -> io::Result<String> {
            Ctl::new(name).and_then(|node| node.value_string()).map_err(to_io)
        }

        fn write(&self, name: &str, value: &str) -> io::Result<()> {
            // The kernel appends the newline (linuxkpi linux/sysfs.h `sysctl_handle_attr`).
            Ctl::new(name).and_then(|node| node.set_value(CtlValue::String(value.into()))).map(drop).map_err(to_io)
        }

        fn list(&self, name: &str) -> Vec<String> {
            let prefix = format!("{name}.");
            let leaves = Ctl::new(name).into_iter().flatten().map_while(Result::ok);
            leaves.filter_map(|leaf| Some(leaf.name().ok()?.strip_prefix(&prefix)?.split('.').next()?.into())).collect()
        }

        fn pciconf(&self) -> Option<String> {
            String::from_utf8(Command::new("/usr/sbin/pciconf").arg("-l").output().ok()?.stdout).ok()
        }
    }

    fn to_io(error: SysctlError) -> io::Error {
        match error {
            SysctlError::IoError(error) => error,
            SysctlError::NotFound(_) => io::ErrorKind::NotFound.into(),
            SysctlError::NoReadAccess | SysctlError::NoWriteAccess => io::ErrorKind::PermissionDenied.into(),
            other => io::Error::other(other.to_string()),
        }
    }
}
