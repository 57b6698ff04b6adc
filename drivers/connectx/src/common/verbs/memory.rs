//! Registered memory.
#![allow(unsafe_code, reason = "a region promises that its pointer is valid")]

use std::ptr::NonNull;
use std::sync::Arc;

use hw::{HostMemory, MAX_DMA_SIZE, PAGE_SIZE};

use super::Objects;
use super::resources::Resources;
use crate::Result;
use crate::common::card::Shared;
use crate::dma::Buffer;
use ::verbs::Access;
use ::verbs::provider::Region;

/// Fresh memory that needs a key. Work requests name it by its device address, which tells peers nothing about the
/// process.
pub struct Registration {
    pub pages: Buffer,
    pub page_size: usize,
    pub length: usize,
    pub domain: u32,
    pub remote: Access,
    /// The part of the key that software chooses.
    pub tag: u8,
}

pub struct Registered<D: Objects> {
    _resources: Resources<D>,
    memory: Arc<HostMemory>,
    address: u64,
    key: u32,
}

pub fn register<D: Objects>(
    adapter: &Shared<D>,
    domain: u32,
    length: usize,
    remote: Access,
    tag: u8,
) -> Result<Registered<D>> {
    let (resources, (memory, address, key)) = Resources::create(adapter, |driver, held| {
        let page_size = if length >= MAX_DMA_SIZE { MAX_DMA_SIZE } else { PAGE_SIZE };
        let (pages, memory) = driver.function().region(length.next_multiple_of(page_size))?;
        let address = pages.address();
        Ok((memory, address, driver.register(held, Registration { pages, page_size, length, domain, remote, tag })?))
    })?;
    Ok(Registered { _resources: resources, memory, address, key })
}

// SAFETY: `PciDevice` promises that `memory` is zeroed pages, as long as was asked, that are ours until `_resources`
// drops their region. The driver never reads or writes them, and this key is the only one of a program's domain that
// reaches them.
unsafe impl<D: Objects> Region for Registered<D> {
    fn start(&self) -> NonNull<u8> {
        self.memory.start()
    }

    fn address(&self) -> u64 {
        self.address
    }

    fn local_key(&self) -> u32 {
        self.key
    }

    fn remote_key(&self) -> u32 {
        self.key
    }
}
