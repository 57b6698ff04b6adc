//! What a C program finds in `errno`. The values are those of Linux's core/user_mad.c and core/mad.c.
#![allow(unsafe_code, reason = "the preload library is a C interface")]

use std::ffi::{CStr, c_char, c_int, c_long, c_uint};
use std::fs::File;
use std::ptr::null;

use libc::{EAGAIN, EINVAL, EIO, ENODEV, ENOMEM, EPERM};
use support::{Run, Served};

/// A function of the preload library. `F` must be its type.
unsafe fn function<F>(name: &CStr) -> F {
    // SAFETY: the name is a C string, and the caller vouches for the type.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        assert!(!address.is_null(), "{name:?}");
        std::mem::transmute_copy(&address)
    }
}

fn with_errno(result: c_int) -> (c_int, c_int) {
    (result, std::io::Error::last_os_error().raw_os_error().unwrap())
}

/// The test starts itself again under `qpzero exec`.
#[test]
fn the_preload_library_sets_the_errno_of_the_services_refusal() {
    if !std::env::var("LD_PRELOAD").is_ok_and(|preload| preload.contains("preload-")) {
        let served = Served::qpzero(&["sim", "demo"]);
        let (program, thread) = (std::env::current_exe().unwrap(), std::thread::current());
        let output = served.stock(&[program.to_str().unwrap(), "--exact", thread.name().unwrap()]).run().ok();
        return assert!(output.contains("1 passed"), "{output}");
    }
    // SAFETY: the types are those of umad.h, and each pointer is null where that is allowed, or to enough memory.
    unsafe {
        let open_port: unsafe extern "C" fn(*const c_char, c_int) -> c_int = function(c"umad_open_port");
        let register: unsafe extern "C" fn(c_int, c_int, c_int, u8, *const c_long) -> c_int =
            function(c"umad_register");
        let register2: unsafe extern "C" fn(c_int, *mut [u64; 4], *mut c_uint) -> c_int = function(c"umad_register2");
        let unregister: unsafe extern "C" fn(c_int, c_int) -> c_int = function(c"umad_unregister");
        let issm_path: unsafe extern "C" fn(*const c_char, c_int, *mut u8, c_int) -> c_int =
            function(c"umad_get_issm_path");

        assert_eq!(with_errno(open_port(c"mlx9_9".as_ptr(), 1)), (-ENODEV, ENODEV));
        let (port, get) = (open_port(null(), 0), [2, 0, 0, 0]);
        assert_eq!(register(port, 3, 2, 0, get.as_ptr()), 0);
        assert_eq!(with_errno(register(port, 3, 2, 0, get.as_ptr())), (-EPERM, EINVAL));
        (1..32).for_each(|agent| assert_eq!(register(port, 4, 1, 0, null()), agent));
        assert_eq!(with_errno(register(port, 4, 1, 0, null())), (-EPERM, ENOMEM));
        assert_eq!(register2(port, &mut [u64::from_ne_bytes([4, 1, 0, 0, 0, 0, 0, 0]), 0, 0, 0], &mut 0), ENOMEM);
        assert_eq!(with_errno(unregister(port, 32)), (-1, EINVAL));

        let mut path = [0; 256];
        assert_eq!(issm_path(null(), 0, path.as_mut_ptr(), 256), 0);
        let path = CStr::from_bytes_until_nul(&path).unwrap().to_str().unwrap();
        let _claim = File::open(path).unwrap();
        assert_eq!(File::open(path).unwrap_err().raw_os_error(), Some(EAGAIN));
        assert_eq!(File::open(format!("{path}9")).unwrap_err().raw_os_error(), Some(ENODEV));

        // This process runs only this test, so no other thread reads the environment.
        std::env::set_var("QPZERO_SOCKET", "gone");
        assert_eq!(with_errno(open_port(null(), 0)), (-EIO, EIO));
    }
}
