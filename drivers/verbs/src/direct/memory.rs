//! Registered memory.
#![allow(unsafe_code, reason = "a region promises that its pointer is valid")]

use std::ptr::NonNull;
use std::sync::Arc;

use control::MrInit;
use hw::{Dma, MAX_DMA_SIZE, PAGE_SIZE};

use super::{OpenContext, Pd};
use crate::provider::Region;
use crate::{Access, Result};

/// Work requests name it by its device address, which tells peers nothing about the process.
pub struct Mr {
    open: Arc<OpenContext>,
    memory: Dma,
    key: u32,
}

impl Mr {
    pub(super) fn new(pd: &Pd, length: usize, remote: Access) -> Result<Self> {
        let page_size = if length >= MAX_DMA_SIZE { MAX_DMA_SIZE } else { PAGE_SIZE };
        let memory = pd.open.context.allocate(length.next_multiple_of(page_size))?;
        let (iova, pages) = (memory.address(), memory.pages(length, page_size));
        let init = MrInit {
            pd: pd.number,
            access: remote.with_local_write(),
            iova,
            length: length as u64,
            page_size,
            pages,
            former_key: None,
        };
        Ok(Self { key: pd.open.context.reg_mr(&init)?, open: pd.open.clone(), memory })
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        let _ = self.open.context.dereg_mr(self.key);
    }
}

// SAFETY: the context promises zeroed pages, as long as was asked, that nobody else touches. We never do, and this key
// is the only one that reaches them.
unsafe impl Region for Mr {
    fn start(&self) -> NonNull<u8> {
        self.memory.start()
    }

    fn address(&self) -> u64 {
        self.memory.address()
    }

    fn local_key(&self) -> u32 {
        self.key
    }

    fn remote_key(&self) -> u32 {
        self.key
    }
}
