//! Page lists (MTTs), which the driver stores straight into context memory (Linux, mlx4/mr.c `mlx4_write_mtt_chunk`).

use std::ops::Range;

use super::icm::Table;
use super::{Device, PAGE};
use crate::bytes::be64;
use crate::record::{Rule, Verdict, refusal, require};

const PRESENT: u64 = 1;

/// Memory that a run of MTTs describes.
#[derive(Clone, Copy)]
pub(crate) struct MttRange {
    /// Where the run starts, in bytes from the start of the MTT table.
    pub first: u64,
    pub log_page: u32,
    /// Where the memory starts in its first page.
    pub start: u64,
}

impl MttRange {
    /// Reads the two words that every queue's context has: the page size, and the run's 40-bit address.
    pub fn from_context(context: &[u8], offset: usize, start: u64) -> Self {
        let first = be64(context, offset) & 0xff_ffff_ffff;
        Self { first, log_page: u32::from(context[offset] & 0x1f) + PAGE.ilog2(), start }
    }
}

impl Device {
    /// The bus addresses from `offset` in the memory to the end of that page.
    fn page(&self, mtts: &MttRange, offset: u64) -> Verdict<Range<u64>> {
        let (offset, size) = (offset.wrapping_add(mtts.start), 1u64 << mtts.log_page);
        let place = mtts.first + 8 * (offset >> mtts.log_page);
        let number = place / 8;
        require!(number >= self.features.reserved_mtts.into(), Rule::ReservedNumber, "MTT {number} is the firmware's");
        let backing = self.firmware.memory.translate(self.hca.layout.table(Table::Mtt).base + place);
        let backing = backing.ok_or_else(|| refusal!(Rule::UnbackedContext, "MTT {number} has no memory mapped"))?;
        let mut entry = [0; 8];
        self.board.bus.read(backing.start, &mut entry)?;
        let entry = u64::from_be_bytes(entry);
        require!(entry & PRESENT != 0, Rule::UnmappedDma, "MTT {number} is not marked present");
        let page = entry & !PRESENT;
        let aligned = page.is_multiple_of(size);
        require!(aligned, Rule::Misaligned, "MTT {number} has a page of {size:#x} bytes at {page:#x}");
        Ok(page + offset % size..page.saturating_add(size))
    }

    /// Calls `access` with the bus address of each piece of the range, and the piece's place in the range.
    pub(super) fn walk_mtts(
        &self,
        mtts: &MttRange,
        offset: u64,
        len: usize,
        mut access: impl FnMut(u64, Range<usize>) -> Verdict,
    ) -> Verdict {
        let mut done = 0;
        while done < len {
            let rest = self.page(mtts, offset.wrapping_add(done as u64))?;
            let piece = (rest.end - rest.start).clamp(1, (len - done) as u64) as usize;
            access(rest.start, done..done + piece)?;
            done += piece;
        }
        Ok(())
    }

    /// Refuses a queue whose pages the card cannot reach. Linux maps work queues for writing too.
    pub(super) fn require_pages(&self, mtts: &MttRange, len: u64) -> Verdict {
        self.walk_mtts(mtts, 0, len as usize, |address, piece| self.board.bus.require_writable(address, piece.len()))
    }
}
