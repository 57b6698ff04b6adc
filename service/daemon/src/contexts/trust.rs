//! Who may use verbs on a real card. Such a client gets VFIO's descriptors, and with them all that the service can do.
#![allow(unsafe_code, reason = "no library wraps SO_PEERGROUPS")]

use std::os::fd::{AsRawFd, BorrowedFd};

use nix::libc;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::{Gid, geteuid};

/// `NGROUPS_MAX`.
const MOST_GROUPS: usize = 65_536;

/// Whether the peer was root, our own user or in `group` when it connected.
pub fn is_trusted(socket: BorrowedFd, group: Option<Gid>) -> bool {
    getsockopt(&socket, PeerCredentials).is_ok_and(|peer| {
        let is_in = |group: Gid| peer.gid() == group.as_raw() || groups_of_peer(socket).contains(&group.as_raw());
        [0, geteuid().as_raw()].contains(&peer.uid()) || group.is_some_and(is_in)
    })
}

fn groups_of_peer(socket: BorrowedFd) -> Vec<libc::gid_t> {
    let mut groups = vec![0; MOST_GROUPS];
    let (list, mut size) = (groups.as_mut_ptr().cast(), size_of_val(&groups[..]) as libc::socklen_t);
    // SAFETY: the list has room for `size` bytes.
    let result =
        unsafe { libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERGROUPS, list, &mut size) };
    groups.truncate(if result == 0 { size as usize / size_of::<libc::gid_t>() } else { 0 });
    groups
}
