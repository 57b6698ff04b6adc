//! Sharing a VFIO device with another process.
//!
//! VFIO pins the memory of whichever process calls it, and the pins outlive that process. So the owner chooses the
//! addresses and unmaps them, and the client only pins (drivers/vfio/vfio_iommu_type1.c, `vfio_dma_do_map`).
#![allow(unsafe_code, reason = "pinning lends memory to the device")]

use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, LazyLock};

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

/// Before Linux 6.2, a pin for reading may get a page that the program leaves at its next write, such as the zero page.
/// So `ib_umem_get` of those kernels pins every region for writing (drivers/infiniband/core/umem.c, `FOLL_FORCE`).
fn read_pins_go_stale(release: &str) -> bool {
    let mut numbers = release.split(|letter: char| !letter.is_ascii_digit()).map(|digits| digits.parse().unwrap_or(0));
    (numbers.next(), numbers.next()) < (Some(6), Some(2u32))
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
        static GO_STALE: LazyLock<bool> = LazyLock::new(|| {
            read_pins_go_stale(&std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default())
        });
        // SAFETY: our caller's promise. The card writes to no region whose access forbids that, however it is pinned.
        let pin = |is_writable| unsafe { sys::map_pages(&self.0, &UserPages { is_writable, ..*pages }, address) };
        if !pages.is_writable && *GO_STALE { pin(true).or_else(|_| pin(false)) } else { pin(pages.is_writable) }
    }

    /// For when the owner has died without doing so.
    pub fn unpin(&self, addresses: &Range<u64>) -> nix::Result<()> {
        // The last user's close may be freeing the container's state. This request waits for that, and an unmap does not
        // (drivers/vfio/container.c, `vfio_fops_unl_ioctl`).
        sys::is_usable(&self.0)?;
        sys::unmap_dma(&self.0, addresses)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_kernel_that_is_known_to_be_recent_is_trusted_with_a_pin_for_reading() {
        let releases =
            ["", "4.18.0-553.el8.x86_64", "5.15.0-91-generic", "6.1.0-40-amd64\n", "6.2-rc1", "6.12.9", "7.0"];
        assert_eq!(releases.map(super::read_pins_go_stale), [true, true, true, true, false, false, false]);
    }
}
