//! Finding the functions that this library hides.

use std::ffi::c_void;
use std::sync::atomic::{AtomicPtr, Ordering};

use libc::{RTLD_NEXT, dlsym};

/// The C library's definition of a function that we replace. A program that calls it was linked against one.
pub fn hidden_symbol(known: &AtomicPtr<c_void>, name: &'static str) -> *mut c_void {
    let mut symbol = known.load(Ordering::Relaxed);
    if symbol.is_null() {
        // SAFETY: `hidden!` ends the name in a NUL.
        symbol = unsafe { dlsym(RTLD_NEXT, name.as_ptr().cast()) };
        assert!(!symbol.is_null(), "the C library lacks {name}");
        known.store(symbol, Ordering::Relaxed);
    }
    symbol
}

/// The same, by its name and type.
macro_rules! hidden {
    ($name:ident: fn $arguments:tt -> $result:ty) => {{
        static KNOWN: std::sync::atomic::AtomicPtr<std::ffi::c_void> = std::sync::atomic::AtomicPtr::new(std::ptr::null_mut());
        let symbol = $crate::hidden::hidden_symbol(&KNOWN, concat!(stringify!($name), "\0"));
        // SAFETY: that is the type of the C library's function.
        unsafe { std::mem::transmute::<*mut std::ffi::c_void, unsafe extern "C" fn $arguments -> $result>(symbol) }
    }};
}
pub(crate) use hidden;
