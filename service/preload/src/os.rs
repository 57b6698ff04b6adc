//! What the preload library needs of the C library.

use std::ffi::{CStr, c_char, c_int};

#[cfg(target_os = "linux")]
use libc::__errno_location as errno_location;
#[cfg(target_os = "freebsd")]
use libc::__error as errno_location;
use libc::{EIO, ETIMEDOUT, POLLIN, poll, pollfd};

// The libc crate lacks these two. The value is 1 in both systems' pthread.h.
const PTHREAD_CANCEL_DISABLE: c_int = 1;
unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
}

/// Sets `errno`, and returns its negative.
pub fn fail(code: c_int) -> c_int {
    // SAFETY: the C library gives each thread a valid errno.
    unsafe { *errno_location() = code };
    -code
}

/// 0 once there is input, else a negative code, as libibumad's `dev_poll` gives. A negative timeout waits for ever.
pub fn wait_for_input(fd: c_int, timeout_ms: c_int) -> c_int {
    // SAFETY: the pointer is to one descriptor, as the count says.
    match unsafe { poll(&mut pollfd { fd, events: POLLIN, revents: 0 }, 1, timeout_ms) } {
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

/// Reads a C string that may be null.
pub unsafe fn optional_text(text: *const c_char) -> Option<String> {
    // SAFETY: the caller passes null or a C string.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// A C string, cut to fit.
pub fn fixed_text<const N: usize>(text: &str) -> [u8; N] {
    std::array::from_fn(|index| text.as_bytes().get(index).copied().filter(|_| index + 1 < N).unwrap_or(0))
}
