//! The functions of the C library that we stand before.
//!
//! C declares some with variadic arguments. On our targets those travel like named ones.

use std::ffi::{CStr, c_char, c_int, c_uint, c_ulong, c_void};
use std::os::fd::AsRawFd;
use std::sync::LazyLock;

use libc::{AF_NETLINK, ENOTTY, EPROTONOSUPPORT, NETLINK_RDMA, O_PATH};
use nix::errno::Errno;
use rustix::fs::{Mode, OFlags};

use super::{cm_device, descriptors, paths, verbs_device};
use crate::connection::explain;
use crate::hidden::hidden;
use crate::os::{fail, without_cancellation};

type Pointer = *mut c_void;

/// Calls `real` with the path, or with what stands in for it.
#[inline]
unsafe fn with_path<T>(path: *const c_char, real: impl FnOnce(*const c_char, Option<&str>) -> T) -> T {
    // SAFETY: the caller passes null or a C string.
    let given = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) });
    match given.filter(|path| paths::may_be_ours(path)).and_then(paths::stand_in) {
        None => real(path, None),
        Some(stand_in) => without_cancellation(|| {
            let (result, errno) = (real(stand_in.path.as_ptr(), stand_in.device.as_deref()), Errno::last());
            drop(stand_in);
            errno.set();
            result
        }),
    }
}

/// The result of `open`, where `real` is the C library's.
pub unsafe fn open_path(path: *const c_char, flags: c_int, real: impl FnOnce(*const c_char) -> c_int) -> c_int {
    let open_device =
        |name: &str| if name == uverbs::ucma::FILE_NAME { cm_device::open(flags) } else { verbs_device::open(name) };
    let open = |path, device: Option<&str>| match device.filter(|_| flags & O_PATH == 0).map(open_device) {
        None => real(path),
        Some(Ok(descriptor)) => descriptor,
        Some(Err(error)) => {
            explain(&error.reason);
            fail(error.errno as c_int).signum()
        }
    };
    // SAFETY: the caller passes null or a C string.
    unsafe { with_path(path, open) }
}

/// Functions that take a path, and do not open devices. The arguments before and after the path are in brackets.
macro_rules! with_paths {
    ($($($name:ident)+: $before:tt $after:tt -> $result:ty;)*) => { $($(with_paths!(one $name $before $after $result);)+)* };
    (one $name:ident [$($first:ident: $First:ty),*] [$($last:ident: $Last:ty),*] $result:ty) => {
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($first: $First,)* path: *const c_char, $($last: $Last),*) -> $result {
            let real = hidden!($name: fn($($First,)* *const c_char, $($Last),*) -> $result);
            // SAFETY: the C library's function gets the caller's arguments, or another C string for the path.
            unsafe { with_path(path, |path, _| real($($first,)* path, $($last),*)) }
        }
    };
}

with_paths! {
    opendir: [] [] -> Pointer;
    scandir scandir64: [] [list: Pointer, filter: Pointer, compare: Pointer] -> c_int;
    fopen fopen64: [] [mode: Pointer] -> Pointer;
    access: [] [mode: c_int] -> c_int;
    faccessat: [folder: c_int] [mode: c_int, flags: c_int] -> c_int;
    stat stat64 lstat lstat64: [] [status: Pointer] -> c_int;
    __xstat __xstat64 __lxstat __lxstat64: [version: c_int] [status: Pointer] -> c_int;
    fstatat fstatat64: [folder: c_int] [status: Pointer, flags: c_int] -> c_int;
    statx: [folder: c_int] [flags: c_int, mask: c_uint, status: Pointer] -> c_int;
}

#[cfg(target_env = "gnu")]
with_paths! {
    __realpath_chk: [] [resolved: *mut c_char, room: usize] -> *mut c_char;
}

/// glibc has two versions of it, and `dlsym` may find the old one, which takes no null. The checked one has one version.
#[cfg(target_env = "gnu")]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn realpath(path: *const c_char, resolved: *mut c_char) -> *mut c_char {
    // SAFETY: the caller passes a C string, and null or room for the longest path.
    unsafe { __realpath_chk(path, resolved, libc::PATH_MAX as usize) }
}

macro_rules! opens {
    ($($name:ident[$($folder:ident)?])*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($folder: c_int,)? path: *const c_char, flags: c_int, mode: c_uint) -> c_int {
            let real = hidden!($name: fn($($folder: c_int,)? *const c_char, c_int, ...) -> c_int);
            // SAFETY: the C library's function gets the caller's arguments, or another C string for the path.
            unsafe { open_path(path, flags, |path| real($($folder,)? path, flags, mode)) }
        }
    )*};
}

// `open` and `open64` are beside IsSM's file. The two with underscores are those of _FORTIFY_SOURCE.
opens!(openat[folder] openat64[folder] __open_2[] __open64_2[]);

#[inline]
fn is_ours(descriptor: c_int) -> bool {
    descriptors::may_be_ours(descriptor) && without_cancellation(|| descriptors::find(descriptor).is_some())
}

macro_rules! fstats {
    ($($name:ident[$($version:ident)?])*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($version: c_int,)? descriptor: c_int, status: Pointer) -> c_int {
            let real = hidden!($name: fn($($version: c_int,)? c_int, Pointer) -> c_int);
            // SAFETY: the C library's function gets the caller's arguments, or another descriptor.
            let real = |descriptor| unsafe { real($($version,)? descriptor, status) };
            if !is_ours(descriptor) {
                return real(descriptor);
            }
            let stand_in = rustix::fs::open(uverbs::sysfs::STAND_IN_DEVICE, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
            without_cancellation(|| stand_in.map_or_else(|errno| fail(errno.raw_os_error()).signum(), |file| real(file.as_raw_fd())))
        }
    )*};
}

fstats!(fstat[] fstat64[] __fxstat[version] __fxstat64[version]);

#[unsafe(no_mangle)]
pub unsafe extern "C" fn write(descriptor: c_int, bytes: *const c_void, length: usize) -> isize {
    let real = hidden!(write: fn(c_int, *const c_void, usize) -> isize);
    let mut has_waited = false;
    while descriptors::may_be_ours(descriptor)
        && let Some(result) = without_cancellation(|| command(descriptor, bytes, length))
    {
        // Reading blocks, restarts and is cancelled just as the kernel's wait for an event is.
        // SAFETY: there is room for the byte.
        if result != WAITS || unsafe { libc::read(descriptor, [0u8].as_mut_ptr().cast(), 1) } < 0 {
            return result.max(-1);
        }
        has_waited = true;
    }
    if has_waited {
        // Another thread has closed the channel. The kernel goes on waiting too, and rping relies on that.
        // SAFETY: it takes no argument.
        return unsafe { libc::pause() } as isize;
    }
    // SAFETY: it gets the caller's arguments.
    unsafe { real(descriptor, bytes, length) }
}

/// The result of a command that is to be repeated once its descriptor has a byte.
const WAITS: isize = -2;

#[inline(never)]
fn command(descriptor: c_int, bytes: *const c_void, length: usize) -> Option<isize> {
    // rdma-core's own switch for its messages.
    static IS_VERBOSE: LazyLock<bool> =
        LazyLock::new(|| std::env::var_os("VERBS_LOG_LEVEL").is_some_and(|level| level != "0"));
    let device = descriptors::find(descriptor)?;
    let Err(error) = device.write(bytes as u64, length) else { return Some(length.cast_signed()) };
    if error.errno == Errno::EAGAIN && matches!(device.commands, descriptors::Commands::Cm(_)) {
        return Some(WAITS);
    }
    drop(device);
    // A limit has a remedy that no errno tells.
    if error.errno == Errno::ENOMEM || *IS_VERBOSE {
        explain(&error.reason);
    }
    error.errno.set();
    Some(-1)
}

/// libibverbs then sends its commands by `write` (rdma-core libibverbs/cmd_fallback.c `_execute_ioctl_fallback`).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ioctl(descriptor: c_int, request: c_ulong, argument: Pointer) -> c_int {
    let real = hidden!(ioctl: fn(c_int, c_ulong, ...) -> c_int);
    // SAFETY: it gets the caller's arguments.
    if is_ours(descriptor) { fail(ENOTTY).signum() } else { unsafe { real(descriptor, request, argument) } }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn close(descriptor: c_int) -> c_int {
    let real = hidden!(close: fn(c_int) -> c_int);
    if descriptors::may_be_ours(descriptor) {
        without_cancellation(|| descriptors::forget(descriptor));
    }
    // SAFETY: it gets the caller's argument.
    unsafe { real(descriptor) }
}

/// Without the kernel's list of devices, libibverbs reads sysfs (rdma-core libibverbs/init.c `ibverbs_get_device_list`).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    let real = hidden!(socket: fn(c_int, c_int, c_int) -> c_int);
    if (domain, protocol) == (AF_NETLINK, NETLINK_RDMA) {
        return fail(EPROTONOSUPPORT).signum();
    }
    // SAFETY: it gets the caller's arguments.
    unsafe { real(domain, kind, protocol) }
}

/// Signal handlers may call these two, and must not be the ones to look the C library's up.
#[used]
#[unsafe(link_section = ".init_array")]
static LOOK_UP_EARLY: extern "C" fn() = {
    extern "C" fn look_up() {
        let errno = Errno::last();
        // SAFETY: there is no such descriptor, so both only fail.
        unsafe {
            write(c_int::MIN, c"".as_ptr().cast(), 0);
            close(c_int::MIN);
        }
        errno.set();
    }
    look_up
};
