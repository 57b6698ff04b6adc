//! The system calls behind [`System`].
#![allow(unsafe_code, reason = "ioctl and shm_create_largepage are foreign functions")]

use std::ffi::{CString, c_int, c_ulong};
use std::fs::{File, TryLockError};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::NonNull;
use std::time::Duration;

use nix::errno::Errno;

use super::System;
use super::abi::{self, BarMmap, ConfigIo, MemoryExtract, Selector};
use crate::config::ConfigSpace;
use crate::mapping::{Bar, HostMemory, Mapping};
use crate::{Dma, Error, MAX_DMA_SIZE, Registers, Result};

/// The running kernel, for one PCI function.
pub struct FreeBsd {
    selector: Selector,
    pci: File,
    memory: File,
    /// /dev/pci lets any number of processes at a device.
    _lock: Option<File>,
}

enum ConfigRequest {
    Attached,
    Read,
    Write,
}

/// # Safety
///
/// `T` must be the structure that `request` takes.
unsafe fn ioctl<T>(file: &File, request: c_ulong, argument: &mut T) -> io::Result<()> {
    // SAFETY: the kernel copies in and out the size encoded in `request`, which the caller says is that of `T`.
    Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), request, std::ptr::from_mut(argument)) })?;
    Ok(())
}

impl FreeBsd {
    /// Opens the kernel's interfaces for the function at a full PCI address, such as `0000:0b:00.0`.
    pub fn open(address: &str) -> Result<Self> {
        let shared = Self::open_shared(address)?;
        let path = format!("/var/run/qpzero-{}.lock", shared.selector);
        let lock = File::create(&path).map_err(|error| Error::system(format!("create {path}"), error))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                Error::Setup { problem: format!("another process drives {address}"), remedy: "stop it first".into() }
            }
            TryLockError::Error(error) => Error::system(format!("lock {path}"), error),
        })?;
        Ok(Self { _lock: Some(lock), ..shared })
    }

    /// As [`open`](Self::open), but beside a process that drives the function.
    pub fn open_shared(address: &str) -> Result<Self> {
        let selector = Selector::parse(address)
            .ok_or_else(|| Error::system(format!("read the PCI address {address:?}"), Errno::EINVAL))?;
        let pci = File::options().read(true).write(true).open("/dev/pci").map_err(|error| Error::Setup {
            problem: format!("cannot open /dev/pci for writing: {error}"),
            remedy: "run as root, with kern.securelevel at 0 or below".into(),
        })?;
        let memory = File::open("/dev/mem").map_err(|error| Error::system("open /dev/mem", error))?;
        Ok(Self { selector, pci, memory, _lock: None })
    }

    fn config_request(&self, request: ConfigRequest, register: u16, width: usize, data: u32) -> io::Result<u32> {
        let mut io = ConfigIo { selector: self.selector, register: register.into(), width: width as c_int, data };
        let request = match request {
            ConfigRequest::Attached => abi::PCIOCATTACHED,
            ConfigRequest::Read => abi::PCIOCREAD,
            ConfigRequest::Write => abi::PCIOCWRITE,
        };
        // SAFETY: all three take a `pci_io`.
        unsafe { ioctl(&self.pci, request, &mut io) }?;
        Ok(io.data)
    }
}

/// Which of the machine's page sizes is [`MAX_DMA_SIZE`].
fn large_page_index() -> io::Result<c_int> {
    let mut sizes = [0; 8];
    // SAFETY: the function writes at most as many entries as it is told there are.
    Errno::result(unsafe { libc::getpagesizes(sizes.as_mut_ptr(), sizes.len() as c_int) })?;
    let index = sizes.iter().position(|&size| size == MAX_DMA_SIZE);
    index.map(|index| index as c_int).ok_or_else(|| io::Error::other("the kernel offers no 2 MiB pages"))
}

impl ConfigSpace for FreeBsd {
    fn read_config(&mut self, offset: u16, data: &mut [u8]) -> Result<()> {
        let value = self.config_request(ConfigRequest::Read, offset, data.len(), 0);
        let value = value.map_err(|error| Error::system(format!("read PCI configuration at {offset:#x}"), error))?;
        data.copy_from_slice(&value.to_le_bytes()[..data.len()]);
        Ok(())
    }

    fn write_config(&mut self, offset: u16, data: &[u8]) -> Result<()> {
        let mut bytes = [0; 4];
        bytes[..data.len()].copy_from_slice(data);
        let written = self.config_request(ConfigRequest::Write, offset, data.len(), u32::from_le_bytes(bytes));
        written.map(drop).map_err(|error| Error::system(format!("write PCI configuration at {offset:#x}"), error))
    }
}

// SAFETY: the function is the kernel's own, and each object is created exclusively, with mode 0600.
unsafe impl System for FreeBsd {
    fn has_driver(&self) -> io::Result<bool> {
        Ok(self.config_request(ConfigRequest::Attached, 0, 0, 0)? != 0)
    }

    fn command(&self) -> io::Result<u16> {
        Ok(self.config_request(ConfigRequest::Read, crate::config::COMMAND, 2, 0)? as u16)
    }

    fn map_bar(&mut self, register: u16) -> io::Result<Box<dyn Registers>> {
        let mut request = BarMmap {
            map_base: std::ptr::null_mut(),
            map_length: 0,
            bar_length: 0,
            bar_offset: 0,
            selector: self.selector,
            register: register.into(),
            flags: abi::PCIIO_BAR_MMAP_RW,
            memory_attribute: abi::VM_MEMATTR_DEVICE,
        };
        // SAFETY: the request takes a `pci_bar_mmap`. Without PCIIO_BAR_MMAP_FIXED it replaces no mapping.
        unsafe { ioctl(&self.pci, abi::PCIOCBARMMAP, &mut request) }?;
        let base = NonNull::new(request.map_base).ok_or(Errno::EFAULT)?;
        // SAFETY: the kernel has just mapped these pages, readable and writable, and only we know of them.
        let mapping = unsafe { Mapping::adopt(base, request.map_length) };
        if request.bar_offset != 0 {
            return Err(io::Error::other("the BAR does not start a page"));
        }
        Ok(Box::new(Bar(mapping)))
    }

    fn create_large_pages(&self, name: &str, count: usize) -> io::Result<Dma> {
        let (name, index) = (CString::new(name)?, large_page_index()?);
        let flags = libc::O_RDWR | libc::O_EXCL | libc::O_CLOEXEC;
        // SAFETY: the name is a terminated string, and the result is a new descriptor that nothing else owns.
        let object = unsafe {
            let created =
                libc::shm_create_largepage(name.as_ptr(), flags, index, libc::SHM_LARGEPAGE_ALLOC_DEFAULT, 0o600);
            File::from_raw_fd(Errno::result(created)?)
        };
        let len = count * MAX_DMA_SIZE;
        object.set_len(len as u64)?;
        let memory = HostMemory(Mapping::of_file(&object, 0, len)?);
        let physical_address = |offset: usize| {
            // Only a page that has been touched has a translation (sys/dev/mem/memdev.c, `memioctl`).
            memory.write(offset, &[0; 4]);
            let mut extract =
                MemoryExtract { virtual_address: memory.virtual_address() + offset as u64, ..Default::default() };
            // SAFETY: the request takes a `mem_extract`.
            unsafe { ioctl(&self.memory, abi::MEM_EXTRACT_PADDR, &mut extract) }?;
            match extract.state {
                abi::ME_STATE_MAPPED => Ok(extract.physical_address),
                _ => Err(io::Error::other("a page has no physical address")),
            }
        };
        let pieces = (0..len).step_by(MAX_DMA_SIZE).map(physical_address).collect::<io::Result<_>>()?;
        Ok(Dma::new(memory.into(), pieces, ()))
    }

    fn remove_large_page(&self, name: &str) -> io::Result<()> {
        Ok(nix::sys::mman::shm_unlink(name)?)
    }

    fn sleep(&self, duration: Duration) {
        crate::device::pause(duration);
    }
}
