//! Address translation: page lists (MTTs), which the driver stores straight into context memory, and memory keys (MPTs).
//!
//! Layouts are those of Linux's mlx4/mlx4.h `mlx4_mpt_entry` and mlx4/mr.c (`mlx4_mr_enable`, `mlx4_write_mtt_chunk`).

use std::ops::Range;

use super::commands::Request;
use super::device::{Device, PAGE};
use super::icm::Table;
use super::profile::RESERVED_PDS;
use crate::bytes::{KnownBits, be24, be32, be64, only_known_bits};
use crate::record::{Outcome, Rule, Verdict, refusal, require};
use crate::segments::{Access, Domain, Segment};

const MTT_PRESENT: u64 = 1;

const REGION: u32 = 1 << 8;
const PHYSICAL: u32 = 1 << 9;
/// The status of a region that awaits fast registration.
const FREE: u32 = 0x3;

const MPT_BITS: &KnownBits = &[
    (0x00, 1, 0xf002_ff00),
    (0x04, 1, 0x0000_0080),
    (0x08, 1, !0),
    (0x0c, 1, 0x1bff_ffff),
    (0x10, 4, !0),
    (0x2c, 1, 0x0000_00ff),
    (0x30, 1, !0x7),
    (0x34, 1, !0),
    (0x38, 1, 0x001f_ffff),
];

/// Memory that is a list of pages.
#[derive(Clone, Copy)]
pub(super) struct Buffer {
    /// Where the list starts, in bytes from the start of the MTT table.
    list: u64,
    log_page: u32,
    /// Where the buffer starts in its first page.
    start: u64,
}

impl Buffer {
    /// Reads the two words that every queue's context has: page size, and the list's 40-bit address.
    pub fn from_context(context: &[u8], offset: usize, start: u64) -> Self {
        let list = be64(context, offset) & 0xff_ffff_ffff;
        Self { list, log_page: u32::from(context[offset] & 0x1f) + PAGE.ilog2(), start }
    }
}

pub(super) struct Region {
    entry: Vec<u8>,
}

/// The flag of a region that an access needs.
fn flag(access: Access) -> u32 {
    match access {
        Access::LocalRead => 0,
        Access::LocalWrite => 1 << 11,
        Access::RemoteRead => 1 << 12,
        Access::RemoteWrite => 1 << 13,
        Access::Atomic => 1 << 14,
    }
}

impl Device {
    /// The bus addresses from `offset` in the buffer to the end of that page.
    fn page(&self, buffer: Buffer, offset: u64) -> Verdict<Range<u64>> {
        let (offset, size) = (offset.wrapping_add(buffer.start), 1u64 << buffer.log_page);
        let place = buffer.list + 8 * (offset >> buffer.log_page);
        let number = place / 8;
        require!(number >= self.profile.reserved_mtts.into(), Rule::ReservedNumber, "MTT {number} is the firmware's");
        let backing = self.firmware.memory.translate(self.hca.layout.table(Table::Mtt).base + place);
        let backing = backing.ok_or_else(|| refusal!(Rule::UnbackedContext, "MTT {number} has no memory mapped"))?;
        let mut entry = [0; 8];
        self.board.bus.read(backing.start, &mut entry)?;
        let entry = u64::from_be_bytes(entry);
        require!(entry & MTT_PRESENT != 0, Rule::UnmappedDma, "MTT {number} is not marked present");
        let page = entry & !MTT_PRESENT;
        require!(
            page.is_multiple_of(size),
            Rule::Misaligned,
            "MTT {number} has a page of {size:#x} bytes at {page:#x}"
        );
        Ok(page + offset % size..page.saturating_add(size))
    }

    /// Calls `access` with the bus address of each piece of the range, and the piece's place in the range.
    pub(super) fn walk_buffer(
        &self,
        buffer: Buffer,
        offset: u64,
        len: usize,
        mut access: impl FnMut(u64, Range<usize>) -> Verdict,
    ) -> Verdict {
        let mut done = 0;
        while done < len {
            let rest = self.page(buffer, offset.wrapping_add(done as u64))?;
            let piece = (rest.end - rest.start).clamp(1, (len - done) as u64) as usize;
            access(rest.start, done..done + piece)?;
            done += piece;
        }
        Ok(())
    }

    pub(super) fn read_buffer(&self, buffer: Buffer, offset: u64, data: &mut [u8]) -> Verdict {
        self.walk_buffer(buffer, offset, data.len(), |address, piece| self.board.bus.read(address, &mut data[piece]))
    }

    pub(super) fn write_buffer(&self, buffer: Buffer, offset: u64, data: &[u8]) -> Verdict {
        self.walk_buffer(buffer, offset, data.len(), |address, piece| self.board.bus.write(address, &data[piece]))
    }

    pub(super) fn require_buffer(&self, buffer: Buffer, len: u64) -> Verdict {
        self.walk_buffer(buffer, 0, len as usize, |address, piece| {
            self.board.bus.require_writable(address, piece.len())
        })
    }

    pub(super) fn require_domain(&self, number: u32) -> Verdict {
        require!(number >= RESERVED_PDS, Rule::ReservedNumber, "protection domain {number} is the firmware's");
        require!(number < self.profile.max_pds, Rule::BadParameter, "there is no protection domain {number}");
        Ok(())
    }

    /// The index is the key rotated by a byte (mlx4/mr.c `key_to_hw_index`); its high bits tell generations apart.
    fn region_number(&self, index: u32) -> u32 {
        index & (self.hca.layout.table(Table::Dmpt).entries - 1) as u32
    }

    pub(super) fn sw2hw_mpt(&mut self, request: &mut Request) -> Outcome {
        let (entry, number) = (request.input, request.in_modifier);
        only_known_bits(entry, MPT_BITS)?;
        self.require_context(Table::Dmpt, number)?;
        require!(!self.hca.regions.contains_key(&number), Rule::BadState, "MPT {number} is in use");
        let (flags, index, log_page) = (be32(entry, 0), be32(entry, 8), be32(entry, 0x38));
        require!(self.region_number(index) == number, Rule::BadParameter, "index {index:#x} in MPT {number:#x}");
        self.require_domain(be24(entry, 0x0c))?;
        let paged = flags & (REGION | PHYSICAL) == REGION && flags >> 28 != FREE;
        require!(!paged || (9..=31).contains(&log_page), Rule::BadParameter, "pages of 2^{log_page} bytes");
        self.hca.regions.insert(number, Region { entry: entry.to_vec() });
        Ok(())
    }

    pub(super) fn hw2sw_mpt(&mut self, request: &mut Request) -> Outcome {
        let number = request.in_modifier;
        let region = self.hca.regions.remove(&number).ok_or_else(|| refusal!(Rule::BadState, "no MPT {number}"))?;
        request.output.copy_from_slice(&region.entry[..request.output.len()]);
        Ok(())
    }

    /// Gives the segment's pages and its offset in them, unless its address is a bus address.
    pub(super) fn check_key(
        &self,
        domain: Domain,
        Segment { len, key, address }: Segment,
        access: Access,
    ) -> Verdict<Option<(Buffer, u64)>> {
        if key == self.profile.reserved_lkey {
            let allowed = domain.privileged && matches!(access, Access::LocalRead | Access::LocalWrite);
            require!(allowed, Rule::Protection, "this queue pair may not use the reserved key");
            return Ok(None);
        }
        let index = key.rotate_right(8);
        let entry = self.hca.regions.get(&self.region_number(index)).map(|region| &region.entry[..]);
        let entry = entry.filter(|entry| be32(entry, 8) == index && be32(entry, 0) & REGION != 0);
        let entry = entry.ok_or_else(|| refusal!(Rule::Protection, "no region has key {key:#x}"))?;
        let (flags, start, size) = (be32(entry, 0), be64(entry, 0x10), be64(entry, 0x18));
        require!(flags >> 28 != FREE, Rule::Protection, "key {key:#x} is not registered yet");
        require!(be24(entry, 0x0c) == domain.number, Rule::Protection, "key {key:#x} is of another domain");
        require!(!flags & flag(access) == 0, Rule::Protection, "key {key:#x} does not allow {access:?}");
        let offset = address.checked_sub(start).filter(|offset| offset.saturating_add(len as u64) <= size);
        let offset = offset.ok_or_else(|| refusal!(Rule::Protection, "{address:#x}+{len} is outside key {key:#x}"))?;
        let (list, log_page) = (be64(entry, 0x2c), be32(entry, 0x38));
        Ok((flags & PHYSICAL == 0).then(|| (Buffer { list, log_page, start: start % (1 << log_page) }, offset)))
    }
}
