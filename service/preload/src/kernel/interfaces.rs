//! Shows a simulated host's address among the network interfaces. libfabric offers no address that it cannot find there.
//!
//! glibc frees its list as one block, so an entry of ours may hang at its end.
#![cfg(target_env = "gnu")]

use std::ffi::c_int;
use std::net::Ipv4Addr;
use std::sync::LazyLock;

use libc::{AF_INET, IFF_RUNNING, IFF_UP, ifaddrs, in_addr, sockaddr_in};

use crate::hidden::hidden;

fn leaked(address: Ipv4Addr) -> *mut libc::sockaddr {
    let sin_addr = in_addr { s_addr: address.to_bits().to_be() };
    Box::into_raw(Box::new(sockaddr_in { sin_family: AF_INET as _, sin_port: 0, sin_addr, sin_zero: [0; 8] })).cast()
}

/// To the kernel, the name is an alias of `lo`, which does carry this address's TCP.
fn entry(address: Ipv4Addr) -> *mut ifaddrs {
    Box::into_raw(Box::new(ifaddrs {
        ifa_next: std::ptr::null_mut(),
        ifa_name: c"lo:ib0".as_ptr().cast_mut(),
        ifa_flags: (IFF_UP | IFF_RUNNING) as _,
        ifa_addr: leaked(address),
        ifa_netmask: leaked(Ipv4Addr::new(255, 0, 0, 0)),
        ifa_ifu: std::ptr::null_mut(),
        ifa_data: std::ptr::null_mut(),
    }))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn getifaddrs(list: *mut *mut ifaddrs) -> c_int {
    static OURS: LazyLock<Option<usize>> =
        LazyLock::new(|| Some(entry(std::env::var("QPZERO_ADDRESS").ok()?.parse().ok()?).expose_provenance()));
    let real = hidden!(getifaddrs: fn(*mut *mut ifaddrs) -> c_int);
    // SAFETY: it gets the caller's argument. On success that holds a list of the caller's own, whose last link is null.
    unsafe {
        let result = real(list);
        if let Some(ours) = OURS.filter(|_| result == 0) {
            let mut link = list;
            while !(*link).is_null() {
                link = &raw mut (**link).ifa_next;
            }
            *link = std::ptr::with_exposed_provenance_mut(ours);
        }
        result
    }
}
