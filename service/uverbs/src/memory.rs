//! Protection domains, memory regions and windows, and pinning the program's memory for them and for rings.

use std::sync::{Arc, Weak};

use control::{Access, MrInit, MwType};
use hw::{MAX_DMA_SIZE, PAGE_SIZE, UserPages};
use nix::errno::Errno;

use crate::Card;
use crate::abi::*;
use crate::command::Command;
use crate::error::{Result, refuse, require, supported};
use crate::file::File;

const PAGE: u64 = PAGE_SIZE as u64;

// `ib_uverbs_access_flags`. The hints, and the range of optional flags, change nothing here.
const IGNORED_ACCESS: u32 = 1 << 5 | 1 << 7 | 0x3ff << 20;
/// On-demand paging, and the two kinds of flush.
const MISSING_ACCESS: u32 = 1 << 6 | 3 << 8;

// `ibv_rereg_mr_flags`.
const CHANGE_TRANSLATION: u32 = 1;
const CHANGE_PD: u32 = 1 << 1;
const CHANGE_ACCESS: u32 = 1 << 2;

pub(crate) struct Pd(pub u32);

pub(crate) struct Mw(u32);

pub(crate) struct Mr {
    key: u32,
    region: Region,
    _memory: Pinned,
}

#[derive(Clone, Copy)]
struct Region {
    pd: u32,
    start: u64,
    length: u64,
    iova: u64,
    access: Access,
}

/// Pages that the card can reach until this is dropped. They are contiguous for the card too.
pub(crate) struct Pinned {
    card: Weak<dyn Card>,
    address: u64,
    length: u64,
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // What the card still uses goes with the context.
        let _ = self.card.upgrade().map(|card| card.unmap(self.address));
    }
}

impl Pinned {
    pub fn pages(&self) -> Vec<u64> {
        (self.address..self.address + self.length).step_by(PAGE_SIZE).collect()
    }
}

/// Linux's `ib_check_mr_access`.
fn access_of(flags: u32) -> Result<Access> {
    let access = Access::from_bits_truncate(flags);
    let is_written = access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
    require(!is_written || access.contains(Access::LOCAL_WRITE), "remote writes need local ones")?;
    require(flags & !(Access::all().bits() | IGNORED_ACCESS | MISSING_ACCESS) == 0, "there is no such access")?;
    supported(flags & MISSING_ACCESS == 0, "our driver has neither on-demand paging nor flushes").map(|()| access)
}

impl File {
    /// The first page gets a device address that lies as far into a page of `page_size` as `iova` does.
    fn pin(&self, (start, length): (u64, u64), is_writable: bool, page_size: u64, iova: u64) -> Result<Pinned> {
        let end = start.checked_add(length).and_then(|end| end.checked_next_multiple_of(PAGE)).filter(|_| length > 0);
        let Some(end) = end else {
            return refuse(Errno::EINVAL, "that memory is empty, or runs past the last address");
        };
        let (address, offset) = (start - start % PAGE, (iova - iova % PAGE) % page_size);
        let pages = UserPages { address, length: end - address, is_writable, alignment: page_size, offset };
        if !pages.is_valid() {
            return refuse(Errno::EFAULT, "no process has that memory");
        }
        Ok(Pinned { card: Arc::downgrade(&self.card), address: self.card.map(&pages)?, length: pages.length })
    }

    pub(crate) fn pin_ring(&self, start: u64, size: usize) -> Result<Pinned> {
        require(start.is_multiple_of(PAGE), "a ring starts a page")?;
        self.pin((start, size as u64), true, PAGE, 0)
    }

    /// Also returns the record's device address.
    pub(crate) fn pin_record(&mut self, record: u64) -> Result<(Arc<Pinned>, u64)> {
        let (page, offset) = (record - record % PAGE, record % PAGE);
        let pinned = match self.record_pages.get(&page).and_then(Weak::upgrade) {
            Some(pinned) => pinned,
            None => {
                let pinned = Arc::new(self.pin_ring(page, PAGE_SIZE)?);
                self.record_pages.retain(|_, known| known.strong_count() > 0);
                self.record_pages.insert(page, Arc::downgrade(&pinned));
                pinned
            }
        };
        let address = pinned.address + offset;
        Ok((pinned, address))
    }

    pub(crate) fn pd(&mut self, handle: u32) -> Result<u32> {
        self.objects.get::<Pd>(handle).map(|pd| pd.0)
    }

    pub(crate) fn alloc_pd(&mut self, command: &mut Command) -> Result<()> {
        let number = self.control().alloc_pd()?;
        command.respond(ib_uverbs_alloc_pd_resp { pd_handle: self.objects.add(Pd(number)) });
        command.respond_to_provider(number);
        Ok(())
    }

    pub(crate) fn dealloc_pd(&mut self, command: &mut Command) -> Result<()> {
        let handle = command.request::<ib_uverbs_dealloc_pd>().pd_handle;
        let number = self.pd(handle)?;
        self.control().dealloc_pd(number)?;
        self.objects.remove(handle);
        Ok(())
    }

    /// Its device addresses are contiguous, so a few large pages describe it, however scattered it is in the host.
    fn register(&self, region: Region, former_key: Option<u32>) -> Result<Mr> {
        let Region { pd, start, length, iova, access } = region;
        require(start % PAGE == iova % PAGE, "a region's two addresses differ within a page")?;
        let page_size = length.clamp(PAGE, MAX_DMA_SIZE as u64).next_power_of_two();
        let memory = self.pin((start, length), !(access - Access::REMOTE_READ).is_empty(), page_size, iova)?;
        let first = memory.address - memory.address % page_size;
        let pages = (first..memory.address + memory.length).step_by(page_size as usize).collect();
        let key = self.control().reg_mr(&MrInit {
            pd,
            access,
            iova,
            length,
            page_size: page_size as usize,
            pages,
            former_key,
        })?;
        Ok(Mr { key, region, _memory: memory })
    }

    pub(crate) fn reg_mr(&mut self, command: &mut Command) -> Result<()> {
        let ib_uverbs_reg_mr { start, length, hca_va: iova, pd_handle, access_flags, .. } = command.request();
        let region = Region { access: access_of(access_flags)?, pd: self.pd(pd_handle)?, start, length, iova };
        let mr = self.register(region, None)?;
        command.respond(ib_uverbs_reg_mr_resp { lkey: mr.key, rkey: mr.key, mr_handle: self.objects.add(mr) });
        Ok(())
    }

    /// Programs expect the key to stay. It is first done under a new one, so that a failure changes nothing.
    pub(crate) fn rereg_mr(&mut self, command: &mut Command) -> Result<()> {
        let request: ib_uverbs_rereg_mr = command.request();
        require(request.flags != 0, "nothing is to change")?;
        supported(request.flags & !(CHANGE_TRANSLATION | CHANGE_PD | CHANGE_ACCESS) == 0, "there is no such change")?;
        let &mut Mr { key: old, mut region, .. } = self.objects.get(request.mr_handle)?;
        if request.flags & CHANGE_TRANSLATION != 0 {
            (region.start, region.length, region.iova) = (request.start, request.length, request.hca_va);
        }
        if request.flags & CHANGE_ACCESS != 0 {
            region.access = access_of(request.access_flags)?;
        }
        if request.flags & CHANGE_PD != 0 {
            region.pd = self.pd(request.pd_handle)?;
        }
        let mut new = self.register(region, None)?;
        self.control().dereg_mr(old).inspect_err(|_| drop(self.control().dereg_mr(new.key)))?;
        if let Ok(with_old_key) = self.register(region, Some(old)) {
            let _ = self.control().dereg_mr(new.key);
            new = with_old_key;
        }
        command.respond(ib_uverbs_rereg_mr_resp { lkey: new.key, rkey: new.key });
        *self.objects.get(request.mr_handle)? = new;
        Ok(())
    }

    pub(crate) fn dereg_mr(&mut self, command: &mut Command) -> Result<()> {
        let handle = command.request::<ib_uverbs_dereg_mr>().mr_handle;
        let key = self.objects.get::<Mr>(handle)?.key;
        self.control().dereg_mr(key)?;
        self.objects.remove(handle);
        Ok(())
    }

    pub(crate) fn alloc_mw(&mut self, command: &mut Command) -> Result<()> {
        let request: ib_uverbs_alloc_mw = command.request();
        let pd = self.pd(request.pd_handle)?;
        require(matches!(request.mw_type, 1 | 2), "a window is of type 1 or 2")?;
        let rkey = self.control().alloc_mw(pd, if request.mw_type == 1 { MwType::Type1 } else { MwType::Type2 })?;
        command.respond(ib_uverbs_alloc_mw_resp { mw_handle: self.objects.add(Mw(rkey)), rkey });
        Ok(())
    }

    pub(crate) fn dealloc_mw(&mut self, command: &mut Command) -> Result<()> {
        let handle = command.request::<ib_uverbs_dealloc_mw>().mw_handle;
        let key = self.objects.get::<Mw>(handle)?.0;
        self.control().dealloc_mw(key)?;
        self.objects.remove(handle);
        Ok(())
    }
}
