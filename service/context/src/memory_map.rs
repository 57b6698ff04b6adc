//! This process's mappings, as proc_pid_maps(5) lists them.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;

use hw::UserPages;

pub struct Mapping {
    pub addresses: Range<u64>,
    pub is_readable: bool,
    pub is_writable: bool,
    pub offset: u64,
    /// The device and the inode of its file.
    pub file: (u64, u64),
}

/// In the order of their addresses.
pub fn mappings() -> impl Iterator<Item = Mapping> {
    let lines = File::open("/proc/self/maps").into_iter().flat_map(|file| BufReader::new(file).split(b'\n'));
    lines.map_while(Result::ok).filter_map(|line| parse(&String::from_utf8_lossy(&line)))
}

fn parse(line: &str) -> Option<Mapping> {
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let mut words = line.split(' ');
    let ((start, end), access, offset) = (words.next()?.split_once('-')?, words.next()?, words.next()?);
    let ((major, minor), inode) = (words.next()?.split_once(':')?, words.next()?.parse().ok()?);
    Some(Mapping {
        addresses: hex(start)?..hex(end)?,
        is_readable: access.contains('r'),
        is_writable: access.contains('w'),
        offset: hex(offset)?,
        file: (nix::sys::stat::makedev(hex(major)?, hex(minor)?), inode),
    })
}

/// Whether the kernel would pin these pages.
pub(crate) fn allows(pages: &UserPages) -> bool {
    let mut next = pages.address;
    for mapping in mappings().skip_while(|mapping| mapping.addresses.end <= pages.address) {
        let is_allowed = if pages.is_writable { mapping.is_writable } else { mapping.is_readable };
        // The list is read in pieces, so a mapping that grows meanwhile may come twice.
        if mapping.addresses.start > next || !is_allowed {
            return false;
        }
        next = mapping.addresses.end;
        if next - pages.address >= pages.length {
            return true;
        }
    }
    false
}
