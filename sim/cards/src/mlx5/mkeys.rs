//! Memory keys, after Linux's `mkc` and mlx5_ib's mr.c, and the work requests that change them (umr.c).

use std::ops::Range;

use super::buffer::{Buffer, PAGE_LIST};
use super::commands::Request;
use super::device::Device;
use super::field::Field;
use super::known_bits;
use super::objects::Kind;
use crate::bus::Bus;
use crate::bytes::{be16, be32, be64, only_known_bits, put32};
use crate::record::{Outcome, Rule, Verdict, refusal, require};
use crate::segments::{Access, CONTROL, Domain, Keys, Segment};

/// The key that stands for all of memory, on queues that may use it.
const RESERVED_KEY: u32 = 0x700;

const FREE: Field = Field(0x01, 1);
const MODE_HIGH: Field = Field(0x03, 3);
const CHANGEABLE: Field = Field(0x10, 1);
const ATOMIC: Field = Field(0x11, 1);
const REMOTE_WRITE: Field = Field(0x12, 1);
const REMOTE_READ: Field = Field(0x13, 1);
const LOCAL_WRITE: Field = Field(0x14, 1);
const LOCAL_READ: Field = Field(0x15, 1);
const MODE: Field = Field(0x16, 2);
const BOUND_QP: Field = Field(0x20, 24);
const VARIANT: Field = Field(0x38, 8);
const WHOLE_SPACE: Field = Field(0x60, 1);
const DOMAIN: Field = Field(0x68, 24);
const START: usize = 0x10;
const LENGTH: usize = 0x18;
/// The room for translations, in units of two.
const CAPACITY: Field = Field(0x1a0, 32);
const LOG_PAGE: Field = Field(0x1da, 6);
/// In `create_mkey_in`: how many of those the command brings.
const GIVEN: usize = 0x60;

const PHYSICAL: u32 = 0;
const PAGED: u32 = 1;
const UNBOUND: u32 = 0xff_ffff;
/// The low bits of a translation are flags.
const PAGE_FLAGS: u64 = 7;
/// The most translations of one key that the model keeps.
const MOST_PAGES: u64 = 1 << 24;

// A request to change a key (`mlx5_wqe_umr_ctrl_seg`): its flags, and the field behind each bit of its mask.
const AT_OFFSET: u8 = 1 << 4;
const ONLY_IF_FREE: u8 = 1 << 5;
const UNLESS_FREE: u8 = 1 << 6;
const INLINE: u8 = 1 << 7;
const NEW_CONTEXT: usize = CONTROL + 48;
const NEW_PAGES: usize = NEW_CONTEXT + 64;
const CHANGES: [(u32, Field); 15] = [
    (0, Field(8 * LENGTH, 32)),
    (0, Field(8 * LENGTH + 32, 32)),
    (0, WHOLE_SPACE),
    (1, LOG_PAGE),
    (6, Field(8 * START, 32)),
    (6, Field(8 * START + 32, 32)),
    (7, DOMAIN),
    (13, VARIANT),
    (14, BOUND_QP),
    (17, LOCAL_READ),
    (18, LOCAL_WRITE),
    (19, REMOTE_READ),
    (20, REMOTE_WRITE),
    (21, ATOMIC),
    (29, FREE),
];

pub(super) struct Key {
    context: [u8; 64],
    buffer: Buffer,
}

impl Key {
    fn is_paged(&self) -> bool {
        MODE.of(&self.context) == PAGED
    }

    /// Stores translations, from the one at `first` on.
    fn store(&mut self, first: u64, list: &[u8]) -> Verdict {
        let end = first + list.len() as u64 / 8;
        // Lists are padded to 64 bytes.
        let room = (2 * u64::from(CAPACITY.of(&self.context))).next_multiple_of(8);
        require!(end <= room.min(MOST_PAGES), Rule::BadParameter, "{end} pages in a key with room for {room}");
        let pages = &mut self.buffer.pages;
        pages.resize(pages.len().max(end as usize), 0);
        for (page, entry) in pages[first as usize..].iter_mut().zip(list.chunks_exact(8)) {
            *page = be64(entry, 0) & !PAGE_FLAGS;
        }
        Ok(())
    }

    /// Checks a key that is not free, and lays its pages under its addresses.
    fn settle(&mut self) -> Verdict {
        let context = &self.context;
        if FREE.is_set(context) {
            return Ok(());
        }
        require!(BOUND_QP.of(context) == UNBOUND, Rule::Unmodelled, "a key that is bound to one queue pair");
        require!(MODE.of(context) <= PAGED && !MODE_HIGH.is_set(context), Rule::Unmodelled, "an indirect key");
        if self.is_paged() {
            let log_page = LOG_PAGE.of(context);
            require!((12..=31).contains(&log_page), Rule::BadParameter, "pages of 2^{log_page} bytes");
            let start = be64(context, START) % (1 << log_page);
            let (needed, listed) =
                (start.saturating_add(be64(context, LENGTH)).div_ceil(1 << log_page), self.buffer.pages.len());
            require!(
                listed as u64 >= needed,
                Rule::BadParameter,
                "{listed} pages are listed, and the key spans {needed}"
            );
            (self.buffer.log_page, self.buffer.start) = (log_page, start);
        }
        Ok(())
    }
}

impl Device {
    pub(super) fn create_mkey(&mut self, request: &mut Request) -> Outcome {
        only_known_bits(&request.input[..PAGE_LIST], known_bits::KEY)?;
        let mut key = Key { context: [0; _], buffer: Buffer::default() };
        key.context.copy_from_slice(&request.input[0x10..0x50]);
        let given = 16 * be32(request.input, GIVEN) as usize;
        let list = request.input[PAGE_LIST..request.input_len].get(..given);
        key.store(0, list.ok_or_else(|| refusal!(Rule::TooShort, "the input lacks its {given} bytes of pages"))?)?;
        key.settle()?;
        let number = self.create(request, Kind::Mkey, &[(Kind::Pd, DOMAIN.of(&key.context))])?;
        self.hca.keys.insert(number, key);
        Ok(())
    }

    pub(super) fn query_special_contexts(&mut self, request: &mut Request) -> Outcome {
        put32(request.output, 0x0c, RESERVED_KEY);
        Ok(())
    }

    /// Carries out a UMR work request.
    pub(super) fn change_key(&mut self, domain: Domain, request: &[u8], list: &mut Vec<u8>) -> Verdict {
        require!(request.len() >= NEW_PAGES, Rule::BadDescriptor, "{} bytes cannot change a key", request.len());
        let (number, control, context) = (be32(request, 12) >> 8, &request[CONTROL..], &request[NEW_CONTEXT..]);
        let (flags, mask) = (control[0], be64(control, 8));
        if flags & INLINE == 0 {
            self.gather(domain, request, NEW_PAGES, 8 * MOST_PAGES as usize, list)?;
        } else {
            list.clear();
            list.extend(&request[NEW_PAGES..]);
        }
        list.truncate(16 * usize::from(be16(control, 4)));
        let key = self.hca.keys.get_mut(&number).filter(|key| CHANGEABLE.is_set(&key.context));
        let key = key.ok_or_else(|| refusal!(Rule::BadState, "there is no key {number:#x} that may be changed"))?;
        let forbidding = if FREE.is_set(&key.context) { UNLESS_FREE } else { ONLY_IF_FREE };
        require!(flags & forbidding == 0, Rule::BadState, "key {number:#x} fails the check of flags {flags:#x}");
        let offset = u64::from(be32(control, 16)) << 16 | u64::from(be16(control, 6));
        key.store(if flags & AT_OFFSET == 0 { 0 } else { 2 * offset }, list)?;
        for (_, field) in CHANGES.into_iter().filter(|(bit, _)| mask >> bit & 1 == 1) {
            field.put(&mut key.context, field.of(context));
        }
        let verdict = key
            .settle()
            .and_then(|()| self.hca.objects.set_needs((Kind::Mkey, number), &[(Kind::Pd, DOMAIN.of(&key.context))]));
        verdict.inspect_err(|_| FREE.put(&mut key.context, true))
    }

    /// Gives the segment's pages and its offset in them, unless its address is a bus address.
    fn check_key(&self, domain: Domain, segment: Segment, access: Access) -> Verdict<Option<(&Buffer, u64)>> {
        let Segment { len, key, address } = segment;
        if key == RESERVED_KEY {
            let allowed = domain.privileged && matches!(access, Access::LocalRead | Access::LocalWrite);
            require!(allowed, Rule::Protection, "this queue may not use the reserved key");
            return Ok(None);
        }
        let found = self.hca.keys.get(&(key >> 8));
        let found = found.filter(|found| VARIANT.of(&found.context) == key & 0xff && !FREE.is_set(&found.context));
        let found = found.ok_or_else(|| refusal!(Rule::Protection, "no region has key {key:#x}"))?;
        let right = match access {
            Access::LocalRead => LOCAL_READ,
            Access::LocalWrite => LOCAL_WRITE,
            Access::RemoteRead => REMOTE_READ,
            Access::RemoteWrite => REMOTE_WRITE,
            Access::Atomic => ATOMIC,
        };
        let context = &found.context;
        require!(DOMAIN.of(context) == domain.number, Rule::Protection, "key {key:#x} is of another domain");
        require!(right.is_set(context), Rule::Protection, "key {key:#x} does not allow {access:?}");
        let size = if WHOLE_SPACE.is_set(context) { u64::MAX } else { be64(context, LENGTH) };
        let offset = address.checked_sub(be64(context, START)).filter(|at| at.saturating_add(len as u64) <= size);
        let offset = offset.ok_or_else(|| refusal!(Rule::Protection, "{address:#x}+{len} is outside key {key:#x}"))?;
        Ok((MODE.of(context) != PHYSICAL).then_some((&found.buffer, offset)))
    }
}

impl Keys for Device {
    fn bus(&self) -> &Bus {
        &self.board.bus
    }

    fn check_segment(&self, domain: Domain, segment: Segment, access: Access) -> Verdict {
        self.check_key(domain, segment, access).map(drop)
    }

    fn walk_segment(
        &self,
        domain: Domain,
        segment: Segment,
        access: Access,
        mut copy: impl FnMut(u64, Range<usize>) -> Verdict,
    ) -> Verdict {
        match self.check_key(domain, segment, access)? {
            Some((buffer, offset)) => buffer.walk(offset, segment.len, copy),
            None => copy(segment.address, 0..segment.len),
        }
    }
}
