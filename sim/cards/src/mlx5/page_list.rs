//! Memory that is a list of pages, as a command gives it at its end.

use std::ops::Range;

use super::PAGE;
use super::commands::Request;
use crate::bus::Bus;
use crate::bytes::be64;
use crate::record::{Rule, Verdict, refusal, require};

/// Where the list starts, in every command that has one.
pub(super) const PAGE_LIST: usize = 0x110;

#[derive(Default)]
pub(crate) struct PageList {
    pub pages: Vec<u64>,
    pub log_page: u32,
    /// Where the memory starts in its first page.
    pub start: u64,
}

impl PageList {
    /// A queue of `size` bytes. Its context counts the page size from 4 KiB, and the offset in 64ths of a page.
    pub(super) fn of_queue(bus: &Bus, request: &Request, log_page: u32, offset: u32, size: u64) -> Verdict<Self> {
        let log_page = log_page + PAGE.ilog2();
        let start = u64::from(offset) << (log_page - 6);
        let needed = (start + size).div_ceil(1 << log_page) as usize;
        let list = request.input[PAGE_LIST..request.input_len].chunks_exact(8);
        require!(list.len() >= needed, Rule::TooShort, "{} pages are listed, and the queue takes {needed}", list.len());
        let list = Self { pages: list.take(needed).map(|entry| be64(entry, 0)).collect(), log_page, start };
        list.walk(0, size as usize, |address, piece| bus.require_writable(address, piece.len()))?;
        Ok(list)
    }

    /// Calls `access` with the bus address of each piece of the range, and the piece's place in the range.
    pub fn walk(&self, offset: u64, len: usize, mut access: impl FnMut(u64, Range<usize>) -> Verdict) -> Verdict {
        let (size, mut done) = (1u64 << self.log_page, 0);
        while done < len {
            let at = self.start.wrapping_add(offset).wrapping_add(done as u64);
            let page = self.pages.get((at >> self.log_page) as usize);
            let page =
                *page.ok_or_else(|| refusal!(Rule::UnmappedDma, "byte {at:#x} lies beyond the list of pages"))?;
            require!(page.is_multiple_of(size), Rule::Misaligned, "a page of {size:#x} bytes at {page:#x}");
            let piece = (size - at % size).min((len - done) as u64) as usize;
            access(page + at % size, done..done + piece)?;
            done += piece;
        }
        Ok(())
    }
}
