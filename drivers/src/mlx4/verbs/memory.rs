//! Registered memory (Linux mlx4/mr.c `mlx4_mr_enable`).
#![allow(unsafe_code, reason = "a region promises that its pointer is valid")]

use std::ptr::NonNull;
use std::sync::Arc;

use hw::{HostMemory, MAX_DMA_SIZE, PAGE_SIZE};

use super::resources::Resources;
use crate::Result;
use crate::mlx4::Shared;
use crate::mlx4::hca::Numbered;
use crate::mlx4::layouts::MemoryRegion;
use crate::verbs::Access;
use crate::verbs::provider::Region;

pub struct Registered {
    _resources: Resources,
    memory: Arc<HostMemory>,
    address: u64,
    key: u32,
}

pub(in crate::mlx4) fn register(
    adapter: &Shared,
    domain: u32,
    length: usize,
    remote: Access,
    tag: u8,
) -> Result<Registered> {
    let (resources, (memory, address, key)) = Resources::create(adapter, |hca, held| {
        let index = held.number(hca, Numbered::Region)?;
        let page_size = if length >= MAX_DMA_SIZE { MAX_DMA_SIZE } else { PAGE_SIZE };
        let (pages, memory) = hca.firmware.region(length.next_multiple_of(page_size))?;
        let translated = held.memory(hca.translate(pages, page_size)?);
        // Any address that starts a page would do. This one tells peers nothing about the process.
        let address = translated.memory.address();
        let region = MemoryRegion::default()
            .with_protection_domain(domain)
            .with_remote_read(remote.contains(Access::READ))
            .with_remote_write(remote.contains(Access::WRITE))
            .with_atomic(remote.contains(Access::ATOMIC))
            .with_start(address)
            .with_length(length as u64)
            .with_mtt_offset(translated.offset)
            .with_log_page_size(page_size.ilog2());
        let (key, undo) = hca.enable_region(index, tag, region)?;
        held.undo = Some(undo);
        Ok((memory, address, key))
    })?;
    Ok(Registered { _resources: resources, memory, address, key })
}

// SAFETY: `memory` is fresh zeroed pages, at least as long as was asked, and stays mapped while we hold it. The driver
// never reads or writes them, and this key is the only one of a program's domain that reaches them.
unsafe impl Region for Registered {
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
