//! Registered memory.
#![allow(unsafe_code, reason = "a region promises that its pointer is valid")]

use std::ptr::NonNull;
use std::sync::Arc;

use control::MrInit;
use hw::{Dma, MAX_DMA_SIZE, PAGE_SIZE, UserPages};

use super::{OpenContext, Pd};
use crate::provider::Region;
use crate::{Access, Result};

/// Work requests name it by its device address, which tells peers nothing about the process.
pub struct Mr {
    open: Arc<OpenContext>,
    start: NonNull<u8>,
    address: u64,
    /// Until it is revoked.
    key: Option<u32>,
    /// The device address of pages that the program has lent.
    lent: Option<u64>,
    _own: Option<Dma>,
}

// SAFETY: it only hands the pointer out.
unsafe impl Send for Mr {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mr {}

fn page_size_for(length: usize) -> usize {
    if length >= MAX_DMA_SIZE { MAX_DMA_SIZE } else { PAGE_SIZE }
}

impl Mr {
    pub(super) fn new(pd: &Pd, length: usize, remote: Access) -> Result<Self> {
        let memory = pd.open.context.allocate(length.next_multiple_of(page_size_for(length)))?;
        let (start, address, pages) = (memory.start(), memory.address(), memory.pages(length, page_size_for(length)));
        let region = Self { open: pd.open.clone(), start, address, key: None, lent: None, _own: Some(memory) };
        region.registered(pd, length, remote.with_local_write(), pages)
    }

    /// # Safety
    ///
    /// As for [`Domain::register`](crate::provider::Domain::register).
    pub(super) unsafe fn of(pd: &Pd, bytes: NonNull<[u8]>, access: control::Access) -> Result<Self> {
        let (first, page_size) = (bytes.as_ptr().expose_provenance(), page_size_for(bytes.len()));
        let (before, is_writable) = (first % PAGE_SIZE, access.contains(control::Access::LOCAL_WRITE));
        let (address, length) = ((first - before) as u64, (before + bytes.len()).next_multiple_of(PAGE_SIZE) as u64);
        let pages = UserPages { address, length, is_writable, alignment: page_size as u64, offset: 0 };
        // SAFETY: our caller vouches for the bytes, and no key reaches the rest of their pages.
        let lent = unsafe { pd.open.context.map(&pages) }?;
        let (open, address) = (pd.open.clone(), lent + before as u64);
        let region = Self { open, start: bytes.cast(), address, key: None, lent: Some(lent), _own: None };
        region.registered(pd, bytes.len(), access, (lent..lent + length).step_by(page_size).collect())
    }

    fn registered(mut self, pd: &Pd, length: usize, access: control::Access, pages: Vec<u64>) -> Result<Self> {
        let (iova, page_size) = (self.address, page_size_for(length));
        let init = MrInit { pd: pd.number, access, iova, length: length as u64, page_size, pages, former_key: None };
        self.key = Some(pd.open.context.reg_mr(&init)?);
        Ok(self)
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        let _ = self.revoke();
    }
}

// SAFETY: the context promises zeroed pages, as long as was asked, that nobody else touches. We never do, and this key
// is the only one that reaches them.
unsafe impl Region for Mr {
    fn start(&self) -> NonNull<u8> {
        self.start
    }

    fn address(&self) -> u64 {
        self.address
    }

    fn local_key(&self) -> u32 {
        self.key.unwrap_or(0)
    }

    fn remote_key(&self) -> u32 {
        self.local_key()
    }

    fn revoke(&mut self) -> Result<()> {
        self.key.map(|key| self.open.context.dereg_mr(key)).transpose()?;
        self.key = None;
        self.lent.map(|address| self.open.context.unmap(address)).transpose()?;
        self.lent = None;
        Ok(())
    }
}
