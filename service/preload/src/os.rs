//! The little that the shim needs from the C library, declared here because it is built with `std` alone.

use std::ffi::{CStr, c_char, c_int, c_short, c_void};

pub const EPERM: c_int = 1;
pub const EIO: c_int = 5;
pub const ENOMEM: c_int = 12;
pub const ENODEV: c_int = 19;
pub const EINVAL: c_int = 22;
pub const ENOSPC: c_int = 28;
pub const EAGAIN: c_int = if cfg!(target_os = "freebsd") { 35 } else { 11 };
pub const ETIMEDOUT: c_int = if cfg!(target_os = "freebsd") { 60 } else { 110 };

const POLLIN: c_short = 1;
const PTHREAD_CANCEL_DISABLE: c_int = 1;
const RTLD_NEXT: *mut c_void = usize::MAX as *mut c_void;

#[cfg(target_os = "freebsd")]
type PollCount = std::ffi::c_uint;
#[cfg(not(target_os = "freebsd"))]
type PollCount = std::ffi::c_ulong;

#[repr(C)]
struct PollFd {
    fd: c_int,
    events: c_short,
    revents: c_short,
}

unsafe extern "C" {
    #[cfg_attr(target_os = "freebsd", link_name = "__error")]
    safe fn __errno_location() -> *mut c_int;
    fn poll(descriptors: *mut PollFd, count: PollCount, timeout_ms: c_int) -> c_int;
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

/// Sets `errno`, and returns its negative.
pub fn fail(code: c_int) -> c_int {
    // SAFETY: the C library gives each thread a valid errno.
    unsafe { *__errno_location() = code };
    -code
}

/// 0 once there is input, else a negative code, as `dev_poll` gives. A negative timeout waits for ever.
pub fn wait_for_input(fd: c_int, timeout_ms: c_int) -> c_int {
    // SAFETY: the pointer is to one descriptor, as the count says.
    match unsafe { poll(&mut PollFd { fd, events: POLLIN, revents: 0 }, 1, timeout_ms) } {
        1 => 0,
        0 => -ETIMEDOUT,
        _ => -EIO,
    }
}

/// OpenSM stops its receiver with `pthread_cancel`, which must not strike while we hold a lock or half a frame.
pub fn without_cancellation<T>(action: impl FnOnce() -> T) -> T {
    let (mut previous, mut ignored) = (0, 0);
    // SAFETY: both calls write through pointers to live locals.
    unsafe {
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut previous);
        let result = action();
        pthread_setcancelstate(previous, &mut ignored);
        result
    }
}

/// The definition that ours hides.
pub fn hidden_symbol(name: &CStr) -> *mut c_void {
    // SAFETY: the name ends in a NUL.
    unsafe { dlsym(RTLD_NEXT, name.as_ptr()) }
}

/// Reads a C string that may be null.
pub unsafe fn optional_text(text: *const c_char) -> Option<String> {
    // SAFETY: the caller passes null or a C string.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// A C string, cut to fit.
pub fn fixed_text<const N: usize>(text: &str) -> [u8; N] {
    std::array::from_fn(|index| text.as_bytes().get(index).copied().filter(|_| index + 1 < N).unwrap_or(0))
}
