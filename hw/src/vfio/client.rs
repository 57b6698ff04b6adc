//! Sharing a VFIO device with another process.
//!
//! VFIO pins the memory of whichever process calls it, and the pins outlive that process. So the owner chooses the
//! addresses and unmaps them, and the client only pins (drivers/vfio/vfio_iommu_type1.c, `vfio_dma_do_map`).
#![allow(unsafe_code, reason = "pinning lends memory to the device")]

use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use nix::errno::Errno;

use super::{Domain, Mapped, sys};
use crate::{ClientDma, ClientProcess, Error, PAGE_SIZE, Result, SharedPage, UserPages};

pub(super) struct Client {
    pub device: File,
    pub domain: Arc<Domain>,
}

impl ClientProcess for Client {
    fn container(&self) -> Option<BorrowedFd<'_>> {
        Some(self.domain.container.as_fd())
    }

    fn map(&self, pages: &UserPages) -> Result<ClientDma> {
        let reserved = self.domain.free_addresses().allocate(pages.offset + pages.length, pages.alignment);
        let reserved = reserved.ok_or_else(|| Error::system("find device addresses for that memory", Errno::ENOSPC))?;
        Ok(ClientDma {
            addresses: reserved.start + pages.offset..reserved.end,
            mapping: Box::new(Mapped { addresses: reserved, domain: self.domain.clone() }),
        })
    }

    fn share_page(&self, bar: u8, index: u32) -> Result<SharedPage> {
        let share = || {
            let offset = sys::region(&self.device, bar.into())?.offset + u64::from(index) * PAGE_SIZE as u64;
            Ok(SharedPage { file: self.device.try_clone()?.into(), offset })
        };
        share().map_err(|error: std::io::Error| Error::system("share the card's doorbells", error))
    }
}

/// The client's handle of the owner's container.
pub struct Container(File);

impl From<OwnedFd> for Container {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor.into())
    }
}

impl AsFd for Container {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Container {
    /// Pins our pages at the addresses that the owner has chosen.
    ///
    /// # Safety
    ///
    /// If they are writable, whoever uses them must expect the device's writes.
    pub unsafe fn pin(&self, pages: &UserPages, address: u64) -> nix::Result<()> {
        // SAFETY: our caller's promise.
        unsafe { sys::map_pages(&self.0, pages, address) }
    }

    /// For when the owner has died without doing so.
    pub fn unpin(&self, addresses: &Range<u64>) -> nix::Result<()> {
        sys::unmap_dma(&self.0, addresses)
    }
}
