//! IsSM, which programs claim by opening a device file and release by closing it.
//!
//! We name a path that does not exist and answer `open` for it with a connection that holds IsSM. Closing that, or
//! dying, releases it, just as with the kernel's file.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::os::fd::IntoRawFd;

use protocol::{PortChoice, Request};

use super::connection::{choice, report, with_connection};
use super::devices::find;
use super::hidden::hidden;
#[cfg(target_os = "linux")]
use super::kernel::open_path;
use super::os::fail;

const PREFIX: &str = "/dev/infiniband/qpzero-issm/";

#[unsafe(no_mangle)]
pub unsafe extern "C" fn umad_get_issm_path(name: *const c_char, port: c_int, path: *mut u8, room: c_int) -> c_int {
    // SAFETY: the caller passes null or a C string.
    let (device, port) = match find(unsafe { choice(name, port) }) {
        Ok(found) => found,
        Err(errno) => return fail(errno),
    };
    if let Ok(room @ 1..) = usize::try_from(room) {
        let mut text = format!("{PREFIX}{}/{port}", device.name).into_bytes();
        text.truncate(room - 1);
        text.push(0);
        // SAFETY: the caller's buffer holds `room` bytes.
        unsafe { path.copy_from_nonoverlapping(text.as_ptr(), text.len()) };
    }
    0
}

/// The result of `open`, if the path is one of ours.
fn claim(path: &CStr) -> Option<c_int> {
    let rest = str::from_utf8(path.to_bytes().strip_prefix(PREFIX.as_bytes())?).ok()?;
    let (device, port) = rest.rsplit_once('/')?;
    let choice = PortChoice { device: Some(device.into()), port: port.parse().ok() };
    let claimed = with_connection(|mut service| {
        service.port(&Request::Open(choice))?;
        service.command(&Request::SetIsSm(true))?;
        Ok(service.socket.into_raw_fd())
    });
    Some(claimed.unwrap_or_else(|refusal| report(refusal).signum()))
}

#[cfg(not(target_os = "linux"))]
unsafe fn open_path(path: *const c_char, _: c_int, real: impl FnOnce(*const c_char) -> c_int) -> c_int {
    real(path)
}

macro_rules! interpose {
    ($name:ident) => {
        /// C declares the mode as a variadic argument. On our targets that travels like a named one.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
            let real = hidden!($name: fn(*const c_char, c_int, ...) -> c_int);
            // SAFETY: the caller passes a C string, and the C library's function gets the caller's arguments.
            unsafe {
                let claimed = (!path.is_null()).then(|| CStr::from_ptr(path)).and_then(claim);
                claimed.unwrap_or_else(|| open_path(path, flags, |path| real(path, flags, mode)))
            }
        }
    };
}

interpose!(open);
#[cfg(target_os = "linux")]
interpose!(open64);
