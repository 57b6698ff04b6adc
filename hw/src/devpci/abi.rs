//! FreeBSD's structures and request numbers for /dev/pci and /dev/mem, on 64-bit systems.
//!
//! They are compiled on every system, so that every build checks them against the sizes, offsets and numbers that
//! FreeBSD's sys/pciio.h, sys/memrange.h and sys/ioccom.h give. `.ci/freebsd-abi` checks them against the headers.

use std::ffi::{c_int, c_ulong, c_void};
use std::mem::offset_of;

/// `struct pcisel`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Selector {
    pub domain: u32,
    pub bus: u8,
    pub slot: u8,
    pub function: u8,
}

impl Selector {
    /// Reads a full PCI address, such as `0000:0b:00.0`.
    pub fn parse(address: &str) -> Option<Self> {
        let (domain, rest) = address.split_once(':')?;
        let (bus, rest) = rest.split_once(':')?;
        let (slot, function) = rest.split_once('.')?;
        let byte = |digits| u8::from_str_radix(digits, 16).ok();
        Some(Self {
            domain: u32::from_str_radix(domain, 16).ok()?,
            bus: byte(bus)?,
            slot: byte(slot).filter(|&slot| slot < 32)?,
            function: byte(function).filter(|&function| function < 8)?,
        })
    }
}

/// As pciconf(8) and devctl(8) write it.
impl std::fmt::Display for Selector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "pci{}:{}:{}:{}", self.domain, self.bus, self.slot, self.function)
    }
}

/// `struct pci_io`.
#[repr(C)]
pub struct ConfigIo {
    pub selector: Selector,
    pub register: c_int,
    pub width: c_int,
    pub data: u32,
}

/// `struct pci_bar_mmap`.
#[repr(C)]
pub struct BarMmap {
    pub map_base: *mut c_void,
    pub map_length: usize,
    pub bar_length: u64,
    pub bar_offset: c_int,
    pub selector: Selector,
    pub register: c_int,
    pub flags: c_int,
    pub memory_attribute: c_int,
}

/// `struct mem_extract`.
#[repr(C)]
#[derive(Default)]
pub struct MemoryExtract {
    pub virtual_address: u64,
    pub physical_address: u64,
    pub domain: c_int,
    pub state: c_int,
    pub padding: [u64; 5],
}

pub const PCIIO_BAR_MMAP_RW: c_int = 0x04;
pub const ME_STATE_MAPPED: c_int = 2;
/// From machine/vm.h: uncacheable on amd64, and device memory on arm64.
pub const VM_MEMATTR_DEVICE: c_int = 0;

/// `_IOWR`.
const fn read_write<T>(group: u8, number: u8) -> c_ulong {
    0xc000_0000 | (size_of::<T>() as c_ulong & 0x1fff) << 16 | (group as c_ulong) << 8 | number as c_ulong
}

pub const PCIOCREAD: c_ulong = read_write::<ConfigIo>(b'p', 2);
pub const PCIOCWRITE: c_ulong = read_write::<ConfigIo>(b'p', 3);
pub const PCIOCATTACHED: c_ulong = read_write::<ConfigIo>(b'p', 4);
pub const PCIOCBARMMAP: c_ulong = read_write::<BarMmap>(b'p', 8);
pub const MEM_EXTRACT_PADDR: c_ulong = read_write::<MemoryExtract>(b'm', 52);

const _: () = {
    assert!(size_of::<Selector>() == 8);
    assert!(size_of::<ConfigIo>() == 20 && offset_of!(ConfigIo, data) == 16);
    assert!(size_of::<BarMmap>() == 48 && offset_of!(BarMmap, selector) == 28 && offset_of!(BarMmap, register) == 36);
    assert!(size_of::<MemoryExtract>() == 64 && offset_of!(MemoryExtract, state) == 20);
    assert!(PCIOCREAD == 0xc014_7002 && PCIOCWRITE == 0xc014_7003 && PCIOCATTACHED == 0xc014_7004);
    assert!(PCIOCBARMMAP == 0xc030_7008 && MEM_EXTRACT_PADDR == 0xc040_6d34);
};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_become_decimal_selectors() {
        assert_eq!(Selector::parse("0001:0b:1f.7").unwrap().to_string(), "pci1:11:31:7");
        for bad in ["0b:00.0", "0000:0b:20.0", "0000:0b:00.8", "0000:100:00.0", ""] {
            assert_eq!(Selector::parse(bad), None, "{bad}");
        }
    }
}
