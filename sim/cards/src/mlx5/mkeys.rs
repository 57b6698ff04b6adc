//! Memory keys, after Linux's `mkc` and mlx5_ib's mr.c.
//!
//! A key's translations are pages (MTTs), or ranges under other keys (KLMs). A memory window is a key of one KLM.

use std::ops::Range;

use super::commands::Request;
use super::objects::Kind;
use super::page_list::{PAGE_LIST, PageList};
use super::{Device, known_bits};
use crate::bus::Bus;
use crate::bytes::{be32, be64, only_known_bits, put32};
use crate::field::Field;
use crate::hca::keys::{self, Access, Accessor, Keys, Piece, Segment};
use crate::record::{Outcome, Rule, Verdict, refusal, require};

/// The key that stands for all of memory, on queues that may use it.
const RESERVED_LKEY: u32 = 0x700;

pub(super) const FREE: Field = Field(0x01, 1);
const MODE_HIGH: Field = Field(0x03, 3);
pub(super) const UMR_ENABLED: Field = Field(0x10, 1);
pub(super) const ATOMIC: Field = Field(0x11, 1);
pub(super) const REMOTE_WRITE: Field = Field(0x12, 1);
pub(super) const REMOTE_READ: Field = Field(0x13, 1);
pub(super) const LOCAL_WRITE: Field = Field(0x14, 1);
pub(super) const LOCAL_READ: Field = Field(0x15, 1);
const MODE: Field = Field(0x16, 2);
pub(super) const BOUND_QP: Field = Field(0x20, 24);
/// The key's low byte.
pub(super) const VARIANT: Field = Field(0x38, 8);
pub(super) const WHOLE_SPACE: Field = Field(0x60, 1);
pub(super) const REMOTE_INVALIDATE: Field = Field(0x67, 1);
pub(super) const PD: Field = Field(0x68, 24);
pub(super) const START: usize = 0x10;
pub(super) const LENGTH: usize = 0x18;
/// The room for translations, in octwords: units of 16 bytes, which hold two MTTs or one KLM.
const CAPACITY: Field = Field(0x1a0, 32);
pub(super) const LOG_PAGE: Field = Field(0x1da, 6);
/// In `create_mkey_in`: how many octwords the command brings.
const GIVEN: usize = 0x60;

// The modes.
const PHYSICAL: u32 = 0;
const MTTS: u32 = 1;
const KLMS: u32 = 2;

const UNBOUND: u32 = 0xff_ffff;
/// The low bits of an MTT are flags.
const PAGE_FLAGS: u64 = 7;
/// The most translations of one key that the model keeps.
pub(super) const MOST_OCTWORDS: usize = 1 << 23;
/// How many keys deep a KLM may lead: the capability `max_indirection`.
const MAX_INDIRECTION: u32 = 4;

pub(super) struct Mkey {
    pub context: [u8; 64],
    pages: PageList,
    klms: Vec<Segment>,
}

/// Where a part of a segment lies.
enum Location<'a> {
    Bus(u64),
    /// With the offset in the pages.
    Pages(&'a PageList, u64),
}

impl Mkey {
    /// Stores translations, from the octword `first` on.
    pub fn store(&mut self, first: usize, list: &[u8]) -> Verdict {
        let end = first.saturating_add(list.len() / 16);
        // Lists are padded to 64 bytes.
        let room = (CAPACITY.of(&self.context) as usize).next_multiple_of(4);
        require!(end <= room.min(MOST_OCTWORDS), Rule::BadParameter, "{end} octwords in a key with room for {room}");
        if MODE.of(&self.context) == KLMS {
            self.klms.resize(self.klms.len().max(end), Segment { len: 0, key: 0, address: 0 });
            self.klms[first..].iter_mut().zip(list.chunks_exact(16)).for_each(|(klm, new)| *klm = Segment::parse(new));
        } else {
            let pages = &mut self.pages.pages;
            pages.resize(pages.len().max(2 * end), 0);
            let slots = pages[2 * first..].iter_mut();
            slots.zip(list.chunks_exact(8)).for_each(|(page, new)| *page = be64(new, 0) & !PAGE_FLAGS);
        }
        Ok(())
    }

    /// Checks a key that is not free, and lays its pages under its addresses.
    pub fn settle(&mut self) -> Verdict {
        let context = &self.context;
        if FREE.is_set(context) {
            return Ok(());
        }
        let mode = MODE_HIGH.of(context) << 2 | MODE.of(context);
        require!(mode <= KLMS, Rule::Unmodelled, "a key of access mode {mode}");
        if mode == MTTS {
            let log_page = LOG_PAGE.of(context);
            require!((12..=31).contains(&log_page), Rule::BadParameter, "pages of 2^{log_page} bytes");
            let start = be64(context, START) % (1 << log_page);
            let needed = start.saturating_add(be64(context, LENGTH)).div_ceil(1 << log_page);
            let listed = self.pages.pages.len() as u64;
            require!(listed >= needed, Rule::BadParameter, "{listed} pages are listed, and the key spans {needed}");
            (self.pages.log_page, self.pages.start) = (log_page, start);
        }
        Ok(())
    }
}

impl Device {
    pub(super) fn create_mkey(&mut self, request: &mut Request) -> Outcome {
        only_known_bits(&request.input[..PAGE_LIST], known_bits::KEY)?;
        let mut key = Mkey { context: [0; _], pages: PageList::default(), klms: Vec::new() };
        key.context.copy_from_slice(&request.input[0x10..0x50]);
        let given = 16 * be32(request.input, GIVEN) as usize;
        let list = request.input[PAGE_LIST..request.input_len].get(..given);
        key.store(0, list.ok_or_else(|| refusal!(Rule::TooShort, "the input lacks its {given} bytes of pages"))?)?;
        let unbound = FREE.is_set(&key.context) || BOUND_QP.of(&key.context) == UNBOUND;
        require!(unbound, Rule::Unmodelled, "a key that is bound to one QP from the start");
        key.settle()?;
        let number = self.create(request, Kind::Mkey, &[(Kind::Pd, PD.of(&key.context))])?;
        self.hca.mkeys.insert(number, key);
        Ok(())
    }

    pub(super) fn query_special_contexts(&mut self, request: &mut Request) -> Outcome {
        put32(request.output, 0x0c, RESERVED_LKEY);
        Ok(())
    }

    /// A key that is valid for this accessor.
    pub(super) fn valid_mkey(&self, accessor: Accessor, key: u32) -> Verdict<&Mkey> {
        let found = self.hca.mkeys.get(&(key >> 8));
        let found = found.filter(|found| VARIANT.of(&found.context) == key & 0xff && !FREE.is_set(&found.context));
        let found = found.ok_or_else(|| refusal!(Rule::Protection, "no region has key {key:#x}"))?;
        require!(PD.of(&found.context) == accessor.pd, Rule::Protection, "key {key:#x} is of another domain");
        let serves_qp = [UNBOUND, accessor.qpn].contains(&BOUND_QP.of(&found.context));
        require!(serves_qp, Rule::Protection, "key {key:#x} is bound to another QP");
        Ok(found)
    }

    /// Checks a segment, and calls `visit` with the location of each part and its place in the segment.
    fn locate(
        &self,
        accessor: Accessor,
        Segment { len, key, address }: Segment,
        access: Access,
        depth: u32,
        visit: &mut dyn FnMut(Location, Range<usize>) -> Verdict,
    ) -> Verdict {
        if key == RESERVED_LKEY {
            require!(
                accessor.privileged && access.is_local(),
                Rule::Protection,
                "this QP may not use the reserved key"
            );
            return visit(Location::Bus(address), 0..len);
        }
        let mkey = self.valid_mkey(accessor, key)?;
        // The key under a KLM needs only the local right: that is how a window opens a region to the peer.
        let (right, beneath) = match access {
            Access::LocalRead => (LOCAL_READ, Access::LocalRead),
            Access::LocalWrite => (LOCAL_WRITE, Access::LocalWrite),
            Access::RemoteRead => (REMOTE_READ, Access::LocalRead),
            Access::RemoteWrite => (REMOTE_WRITE, Access::LocalWrite),
            Access::Atomic => (ATOMIC, Access::LocalWrite),
        };
        let context = &mkey.context;
        require!(right.is_set(context), Rule::Protection, "key {key:#x} does not allow {access:?}");
        let size = if WHOLE_SPACE.is_set(context) { u64::MAX } else { be64(context, LENGTH) };
        let fits = |at: &u64| at.checked_add(len as u64).is_some_and(|end| end <= size);
        let offset = address.checked_sub(be64(context, START)).filter(fits);
        let offset = offset.ok_or_else(|| refusal!(Rule::Protection, "{address:#x}+{len} is outside key {key:#x}"))?;
        match MODE.of(context) {
            PHYSICAL => visit(Location::Bus(address), 0..len),
            MTTS => visit(Location::Pages(&mkey.pages, offset), 0..len),
            _ => {
                require!(depth < MAX_INDIRECTION, Rule::Protection, "key {key:#x} lies too many KLMs deep");
                let klms = mkey.klms.iter().map(|klm| Ok(Piece::Pointer(*klm)));
                keys::walk(klms, offset as usize, len, |piece, place| {
                    let Piece::Pointer(klm) = piece else { return Ok(()) };
                    self.locate(accessor, klm, beneath, depth + 1, &mut |location, part| {
                        visit(location, place.start + part.start..place.start + part.end)
                    })
                })
            }
        }
    }
}

impl Keys for Device {
    fn bus(&self) -> &Bus {
        &self.board.bus
    }

    fn check_segment(&self, accessor: Accessor, segment: Segment, access: Access) -> Verdict {
        self.locate(accessor, segment, access, 0, &mut |_, _| Ok(()))
    }

    fn walk_segment(
        &self,
        accessor: Accessor,
        segment: Segment,
        access: Access,
        mut copy: impl FnMut(u64, Range<usize>) -> Verdict,
    ) -> Verdict {
        self.locate(accessor, segment, access, 0, &mut |location, part| match location {
            Location::Bus(address) => copy(address, part),
            Location::Pages(pages, offset) => pages.walk(offset, part.len(), |address, piece| {
                copy(address, part.start + piece.start..part.start + piece.end)
            }),
        })
    }
}
