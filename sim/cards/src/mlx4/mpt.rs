//! Memory keys (MPTs) of regions and windows, after Linux's mlx4/mlx4.h `mlx4_mpt_entry` and mlx4/mr.c.

use std::ops::Range;

use super::Device;
use super::commands::Request;
use super::features::RESERVED_PDS;
use super::icm::Table;
use super::mtt::MttRange;
use crate::bus::Bus;
use crate::bytes::{KnownBits, be24, be32, be64, only_known_bits};
use crate::hca::keys::{Access, Accessor, Keys, Segment};
use crate::hca::wqe::BLOCK;
use crate::record::{Failure, Outcome, Rule, Verdict, refusal, require};

/// The first word of a send queue's block that holds nothing yet.
pub(super) const STAMP: u32 = !0;
/// The status of HW2SW_MPT for a region that has windows (mlx4/cmd.c `CMD_STAT_REG_BOUND`).
const REGION_BOUND: u8 = 0x21;

// The words of an entry.
pub(super) const FLAGS: usize = 0x00;
/// A type 2 window's QP, above the flag that it has one.
pub(super) const BOUND_QP: usize = 0x04;
pub(super) const INDEX: usize = 0x08;
pub(super) const PD_FLAGS: usize = 0x0c;
pub(super) const START: usize = 0x10;
pub(super) const LENGTH: usize = 0x18;
const MTT_ADDRESS: usize = 0x2c;
const LOG_PAGE: usize = 0x38;

const REGION: u32 = 1 << 8;
const PHYSICAL: u32 = 1 << 9;
const TYPE_2: u32 = 1 << 7;

// The status, in the top four bits of the flags.
pub(super) const HARDWARE_OWNS: u8 = 0x0;
/// The key is invalid until a work request registers or binds it.
pub(super) const FREE: u8 = 0x3;
const SOFTWARE_OWNS: u8 = 0xf;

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

/// The part of a region that a window shows.
#[derive(Clone, Copy)]
pub(super) struct Binding {
    /// The number of the region's MPT.
    pub region: u32,
    pub offset: u64,
}

pub(super) struct Mpt {
    pub entry: [u8; 64],
    /// Of a window.
    pub binding: Option<Binding>,
    /// Of a region: how many windows are bound to it.
    pub windows: u32,
}

impl Mpt {
    pub fn has(&self, flags: u32) -> bool {
        be32(&self.entry, FLAGS) & flags == flags
    }

    pub fn is_region(&self) -> bool {
        self.has(REGION)
    }

    pub fn is_type_2(&self) -> bool {
        be32(&self.entry, BOUND_QP) & TYPE_2 != 0
    }

    pub fn is_free(&self) -> bool {
        self.entry[0] >> 4 == FREE
    }

    pub fn set_status(&mut self, status: u8) {
        self.entry[0] = status << 4;
    }

    pub fn pd(&self) -> u32 {
        be24(&self.entry, PD_FLAGS)
    }

    /// Where a range of addresses starts in the region or window, if it lies inside.
    pub fn offset_of(&self, address: u64, len: u64) -> Option<u64> {
        let size = be64(&self.entry, LENGTH);
        address.checked_sub(be64(&self.entry, START)).filter(|offset| offset.saturating_add(len) <= size)
    }
}

/// The flag that an access needs.
pub(super) fn right(access: Access) -> u32 {
    match access {
        Access::LocalRead => 0,
        Access::LocalWrite => 1 << 11,
        Access::RemoteRead => 1 << 12,
        Access::RemoteWrite => 1 << 13,
        Access::Atomic => 1 << 14,
    }
}

/// A key is its index, rotated by a byte (mlx4/mr.c `key_to_hw_index`).
pub(super) fn index_of(key: u32) -> u32 {
    key.rotate_right(8)
}

impl Device {
    pub(super) fn require_pd(&self, number: u32) -> Verdict {
        require!(number >= RESERVED_PDS, Rule::ReservedNumber, "protection domain {number} is the firmware's");
        require!(number < self.features.max_pds, Rule::BadParameter, "there is no protection domain {number}");
        Ok(())
    }

    /// The high bits of an index tell the generations of one MPT apart.
    pub(super) fn mpt_number(&self, index: u32) -> u32 {
        index & (self.hca.layout.table(Table::Dmpt).entries - 1) as u32
    }

    pub(super) fn sw2hw_mpt(&mut self, request: &mut Request) -> Outcome {
        let (number, mut entry) = (request.in_modifier, [0; 64]);
        entry.copy_from_slice(request.input);
        Ok(self.adopt_mpt(number, entry)?)
    }

    fn adopt_mpt(&mut self, number: u32, entry: [u8; 64]) -> Verdict {
        only_known_bits(&entry, MPT_BITS)?;
        self.require_context(Table::Dmpt, number)?;
        require!(!self.hca.mpts.contains_key(&number), Rule::BadState, "MPT {number} is in use");
        let (index, log_page) = (be32(&entry, INDEX), be32(&entry, LOG_PAGE));
        require!(self.mpt_number(index) == number, Rule::BadParameter, "index {index:#x} in MPT {number:#x}");
        let mpt = Mpt { entry, binding: None, windows: 0 };
        self.require_pd(mpt.pd())?;
        require!(mpt.is_region() || self.hca.layout.has_windows, Rule::BadParameter, "INIT_HCA did not enable windows");
        let paged = mpt.is_region() && !mpt.has(PHYSICAL) && !mpt.is_free();
        require!(!paged || (9..=31).contains(&log_page), Rule::BadParameter, "pages of 2^{log_page} bytes");
        self.hca.released_mpts.remove(&number);
        self.hca.mpts.insert(number, mpt);
        Ok(())
    }

    /// The bus address of an MPT's place in context memory.
    pub(super) fn mpt_address(&self, number: u32) -> Option<u64> {
        let at = self.hca.layout.table(Table::Dmpt).base + Table::Dmpt.entry_size() * u64::from(number);
        self.firmware.memory.translate(at).map(|rest| rest.start)
    }

    /// The entry is left in context memory, where Linux edits it to register it anew (`mlx4_mr_hw_get_mpt`).
    pub(super) fn hw2sw_mpt(&mut self, request: &mut Request) -> Outcome {
        let number = request.in_modifier;
        let mpt = self.hca.mpts.get(&number).ok_or_else(|| refusal!(Rule::BadState, "no MPT {number}"))?;
        if mpt.windows > 0 {
            return Err(Failure::Status(REGION_BOUND));
        }
        let mut entry = mpt.entry;
        entry[0] = SOFTWARE_OWNS << 4;
        self.mpt_address(number).map_or(Ok(()), |address| self.board.bus.write(address, &entry))?;
        self.unbind(number);
        self.hca.mpts.remove(&number);
        self.hca.released_mpts.insert(number);
        request.output.copy_from_slice(&entry[..request.output.len()]);
        Ok(())
    }

    /// Takes back the entries that the driver has edited in place and marked as the card's (`mlx4_mr_hw_write_mpt`).
    pub(super) fn sync_tpt(&mut self, _: &mut Request) -> Outcome {
        for number in self.hca.released_mpts.clone() {
            let mut entry = [0; 64];
            self.mpt_address(number).map_or(Ok(()), |address| self.board.bus.read(address, &mut entry))?;
            if entry[0] >> 4 == HARDWARE_OWNS && entry != [0; 64] {
                self.adopt_mpt(number, entry)?;
            }
        }
        Ok(())
    }

    /// The MPT of a key that is valid for this accessor.
    pub(super) fn valid_mpt(&self, accessor: Accessor, key: u32) -> Verdict<&Mpt> {
        let mpt = self.hca.mpts.get(&self.mpt_number(index_of(key)));
        let mpt = mpt.filter(|mpt| be32(&mpt.entry, INDEX) == index_of(key) && !mpt.is_free());
        let mpt = mpt.ok_or_else(|| refusal!(Rule::Protection, "no region has key {key:#x}"))?;
        require!(mpt.pd() == accessor.pd, Rule::Protection, "key {key:#x} is of another domain");
        let serves_qp = !mpt.is_type_2() || be32(&mpt.entry, BOUND_QP) >> 8 == accessor.qpn;
        require!(serves_qp, Rule::Protection, "window {key:#x} is bound to another QP");
        Ok(mpt)
    }

    /// Gives the segment's pages and its offset in them, or no pages and a bus address.
    fn locate(&self, accessor: Accessor, segment: Segment, access: Access) -> Verdict<(Option<MttRange>, u64)> {
        let Segment { len, key, address } = segment;
        if key == self.features.reserved_lkey {
            require!(
                accessor.privileged && access.is_local(),
                Rule::Protection,
                "this QP may not use the reserved key"
            );
            return Ok((None, address));
        }
        let mpt = self.valid_mpt(accessor, key)?;
        require!(mpt.has(right(access)), Rule::Protection, "key {key:#x} does not allow {access:?}");
        let offset = mpt.offset_of(address, len as u64);
        let offset = offset.ok_or_else(|| refusal!(Rule::Protection, "{address:#x}+{len} is outside key {key:#x}"))?;
        let (region, offset) = if mpt.is_region() {
            (mpt, offset)
        } else {
            let binding = mpt.binding.filter(|_| !access.is_local());
            let found = binding.and_then(|bound| Some((self.hca.mpts.get(&bound.region)?, bound.offset + offset)));
            found.ok_or_else(|| refusal!(Rule::Protection, "window {key:#x} is unbound, or used as an L_Key"))?
        };
        let (start, log_page) = (be64(&region.entry, START), be32(&region.entry, LOG_PAGE));
        if region.has(PHYSICAL) {
            return Ok((None, start.wrapping_add(offset)));
        }
        let first = be64(&region.entry, MTT_ADDRESS);
        Ok((Some(MttRange { first, log_page, start: start % (1 << log_page) }), offset))
    }
}

impl Keys for Device {
    fn bus(&self) -> &Bus {
        &self.board.bus
    }

    fn check_segment(&self, accessor: Accessor, segment: Segment, access: Access) -> Verdict {
        self.locate(accessor, segment, access).map(drop)
    }

    fn walk_segment(
        &self,
        accessor: Accessor,
        segment: Segment,
        access: Access,
        mut copy: impl FnMut(u64, Range<usize>) -> Verdict,
    ) -> Verdict {
        match self.locate(accessor, segment, access)? {
            (Some(mtts), offset) => self.walk_mtts(&mtts, offset, segment.len, copy),
            (None, address) => copy(address, 0..segment.len),
        }
    }

    fn check_piece(count: u32, at: usize) -> Verdict {
        require!(count != STAMP, Rule::BadDescriptor, "the segment at byte {at} is still stamped");
        let inline = count.saturating_sub(1 << 31) as usize;
        require!(at % BLOCK + 4 + inline <= BLOCK, Rule::BadDescriptor, "inline data crosses a 64-byte boundary");
        Ok(())
    }
}
