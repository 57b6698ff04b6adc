//! Sharing a device with another process, the client. The device reaches the client's memory, and the client stores
//! straight to a page of the device's registers.
#![allow(unsafe_code, reason = "a page of registers is mapped over memory that is in use")]

use std::any::Any;
use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::mman::{self, MapFlags};
use serde::{Deserialize, Serialize};

use crate::mapping::{Bar, Mapping, READ_WRITE};
use crate::{Error, HostMemory, MAX_DMA_SIZE, PAGE_SIZE, RegisterPage, Registers, Result};

/// Whole pages of a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserPages {
    pub address: u64,
    pub length: u64,
    pub is_writable: bool,
    /// The device's address of the first page is to be `offset` past a multiple of `alignment`.
    pub alignment: u64,
    pub offset: u64,
}

impl UserPages {
    /// Aligned as [`PciDevice::allocate_region`](crate::PciDevice::allocate_region) promises.
    pub fn of(memory: &HostMemory) -> Self {
        let (address, length) = (memory.virtual_address(), memory.size() as u64);
        Self { address, length, is_writable: true, alignment: 1 << length.min(MAX_DMA_SIZE as u64).ilog2(), offset: 0 }
    }

    pub fn is_valid(&self) -> bool {
        let is_whole = |number: u64| number.is_multiple_of(PAGE_SIZE as u64);
        [self.address, self.length, self.offset].into_iter().all(is_whole)
            && self.address.checked_add(self.length).is_some_and(|end| self.address < end && end <= 1 << 57)
            && self.alignment.is_power_of_two()
            && self.offset < self.alignment
            && self.alignment <= MAX_DMA_SIZE as u64
            && is_whole(self.alignment)
    }
}

/// The owner's side of one client.
pub trait ClientProcess: Send + Sync {
    /// VFIO's container. Only the client can pin its own pages there.
    fn container(&self) -> Option<BorrowedFd<'_>>;

    /// The pages are [valid](UserPages::is_valid).
    fn map(&self, pages: &UserPages) -> Result<ClientDma>;

    /// The same where the client is this very process, which then pins them too.
    ///
    /// # Safety
    ///
    /// If they are writable, whoever uses them must expect the device's writes.
    unsafe fn map_own(&self, pages: &UserPages) -> Result<ClientDma> {
        let mapped = self.map(pages)?;
        #[cfg(target_os = "linux")]
        if let Some(container) = self.container() {
            let failed = |error: std::io::Error| Error::system("lock the memory (see ulimit -l)", error);
            let container = crate::vfio::Container::from(container.try_clone_to_owned().map_err(failed)?);
            // SAFETY: our caller's promise.
            unsafe { container.pin(pages, mapped.addresses.start) }.map_err(|errno| failed(errno.into()))?;
        }
        Ok(mapped)
    }

    fn share_page(&self, bar: u8, index: u32) -> Result<SharedPage>;
}

/// Device addresses that lead to a client's memory until this is dropped.
pub struct ClientDma {
    pub addresses: Range<u64>,
    pub mapping: Box<dyn Any + Send + Sync>,
}

/// Where a client can map a page of registers.
pub struct SharedPage {
    pub file: OwnedFd,
    pub offset: u64,
}

impl SharedPage {
    pub fn map(&self) -> Result<ClientPage> {
        let mapping = Mapping::of_file(&self.file, self.offset, PAGE_SIZE).and_then(Mapping::not_inherited);
        Ok(ClientPage(Arc::new(Bar(mapping.map_err(|error| Error::system("map the card's doorbells", error))?))))
    }

    /// Puts the page in the place of the one at `address`. A child process does not inherit it.
    ///
    /// # Safety
    ///
    /// Whoever uses that page must expect registers there.
    #[cfg(target_os = "linux")]
    pub unsafe fn map_at(&self, address: NonZeroUsize) -> nix::Result<()> {
        let (flags, offset) = (MapFlags::MAP_SHARED | MapFlags::MAP_FIXED, self.offset.cast_signed());
        // SAFETY: the caller gives the page up. The advice changes no contents.
        unsafe {
            let page = mman::mmap(Some(address), PAGE, READ_WRITE, flags, &self.file, offset)?;
            mman::madvise(page, PAGE_SIZE, mman::MmapAdvise::MADV_DONTFORK)
        }
    }

    /// Puts plain memory in the place of a page of registers, in one step. Stores to a device that is being reset raise
    /// SIGBUS, and a mapping keeps a VFIO device open.
    ///
    /// # Safety
    ///
    /// The page at `address` must be a mapping of registers, which nobody unmaps meanwhile.
    pub unsafe fn blank(address: NonZeroUsize) -> nix::Result<NonNull<c_void>> {
        // SAFETY: the page stays writable, and nobody relies on what a doorbell holds.
        unsafe { mman::mmap_anonymous(Some(address), PAGE, READ_WRITE, MapFlags::MAP_PRIVATE | MapFlags::MAP_FIXED) }
    }
}

const PAGE: NonZeroUsize = NonZeroUsize::new(PAGE_SIZE).unwrap();

/// A page of registers in the client.
pub struct ClientPage(Arc<Bar>);

impl ClientPage {
    pub fn registers(&self) -> Result<RegisterPage> {
        let registers: Arc<dyn Registers> = self.0.clone();
        RegisterPage::new(&registers, 0).ok_or_else(|| Error::system("map the card's doorbells", Errno::EINVAL))
    }

    /// From now on, what is stored in the page reaches no device.
    pub fn revoke(&self) {
        // SAFETY: the mapping is ours, and lasts as long as `self`.
        if let Err(error) = unsafe { SharedPage::blank(self.0.0.start().addr()) } {
            tracing::warn!("cannot let go of the card's doorbells: {error}");
        }
    }
}
