//! The paths that stand for something of ours.

use std::cell::Cell;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Once;

use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use protocol::VerbsDevices;
use uverbs::{Result, sysfs};

use super::process::{Process, lock};
use super::verbs_device::refused;
use crate::connection::explain;
use crate::os::without_cancellation;

const CLASS: &str = "/sys/class/";
const DEVICES: &str = "/dev/infiniband/";

thread_local! {
    /// Our own code is looking at the real sysfs.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// What to give the C library in the place of a path.
pub struct StandIn {
    pub path: CString,
    /// The device whose file the path named.
    pub device: Option<String>,
    _content: Option<File>,
}

#[inline]
pub fn may_be_ours(path: &CStr) -> bool {
    [&b"/sys/class/infiniband"[..], DEVICES.as_bytes()].iter().any(|prefix| path.to_bytes().starts_with(prefix))
}

/// `None` if the path means what it says.
pub fn stand_in(path: &CStr) -> Option<StandIn> {
    let path = path.to_str().ok().filter(|_| !IS_INSIDE.get())?;
    let (in_dev, in_class) = (path.strip_prefix(DEVICES).filter(|file| sysfs::is_ours(file)), path.strip_prefix(CLASS));
    let rest =
        in_dev.or(in_class.filter(|rest| matches!(rest.split('/').next(), Some("infiniband" | "infiniband_verbs"))))?;
    IS_INSIDE.set(true);
    let found = without_cancellation(|| if in_dev.is_some() { device_file(rest) } else { in_sysfs(rest) });
    IS_INSIDE.set(false);
    static EXPLAINED: Once = Once::new();
    found.inspect_err(|error| EXPLAINED.call_once(|| explain(&error.reason))).ok()
}

fn device_file(file: &str) -> Result<StandIn> {
    let list = Process::current().devices().map_err(refused)?;
    let device = if file == uverbs::ucma::FILE_NAME { file.into() } else { sysfs::device_of(&tree(&list)?, file)? };
    Ok(StandIn { path: sysfs::STAND_IN_DEVICE.into(), device: Some(device), _content: None })
}

fn in_sysfs(rest: &str) -> Result<StandIn> {
    let list = Process::current().devices().map_err(refused)?;
    let attribute = || {
        let (name, path) = rest.strip_prefix("infiniband/")?.split_once('/')?;
        sysfs::attribute(list.devices.iter().find(|device| device.status.name == name)?, path)
    };
    let (path, content) = match attribute() {
        Some(text) => {
            let mut file = File::from(memfd_create(c"qpzero-attribute", MFdFlags::MFD_CLOEXEC)?);
            file.write_all(text.as_bytes())?;
            (format!("/proc/self/fd/{}", file.as_raw_fd()).into(), Some(file))
        }
        None => (tree(&list)?.join(rest), None),
    };
    Ok(StandIn {
        path: CString::new(path.into_os_string().into_vec()).or(Err(Errno::EINVAL))?,
        device: None,
        _content: content,
    })
}

fn tree(list: &VerbsDevices) -> Result<PathBuf> {
    let names: Vec<_> = list.devices.iter().map(|device| device.status.name.clone()).collect();
    let mut known = lock(&Process::current().tree);
    match known.as_ref().filter(|(made_for, _)| *made_for == names) {
        Some((_, path)) => Ok(path.clone()),
        None => Ok(known.insert((names, sysfs::tree(list, &own_folder().ok_or(Errno::ENOENT)?)?)).1.clone()),
    }
}

/// Where `qpzero exec` has put this library. Only its user can enter it.
fn own_folder() -> Option<PathBuf> {
    // SAFETY: zeros are a valid `Dl_info`. On success its name is a C string of the loader's.
    let name = unsafe {
        let mut found = std::mem::zeroed::<libc::Dl_info>();
        (libc::dladdr(own_folder as _, &mut found) != 0 && !found.dli_fname.is_null())
            .then(|| CStr::from_ptr(found.dli_fname))?
    };
    Path::new(std::ffi::OsStr::from_bytes(name.to_bytes())).parent().map(PathBuf::from)
}
