//! Host memory that the firmware holds, and the context tables (ICM) that INIT_HCA lays out in it.
//!
//! The model keeps contexts to itself, but insists on the memory that a card would keep them in.

use std::collections::BTreeMap;
use std::ops::Range;

use super::commands::Request;
use super::features::{
    LARGE_ENTRIES, LOG_MAX_OBJECTS, MEMORY_WINDOWS, RESERVED_CQS, RESERVED_QPS, RESERVED_SRQS, SYSTEM_EQS,
};
use super::{Device, EQ_UARS, PAGE, Resources, Stage, UARS};
use crate::bytes::{KnownBits, be16, be32, be64, only_known_bits};
use crate::hca::ring::Slot;
use crate::record::{Outcome, Rule, Verdict, refusal, require};

/// 6,168 KiB, as on real cards.
pub(super) const FIRMWARE_PAGES: u16 = 1542;
pub(super) const MAX_ICM: u64 = 1 << 52;

const PAGE_BYTES: u64 = PAGE as u64;
/// Linux maps 1,024 event queue contexts however few it laid out, so its last chunk passes the size that it
/// declared (mlx4/main.c `mlx4_init_icm`), and real cards take that.
const ICM_SLACK: u64 = 256 << 10;
/// Control MPTs come in four tables, this many entries apart (mlx4/main.c `mlx4_init_cmpt_table`).
const CMPT_SPACING: u64 = 1 << 24;

/// From mlx4/fw.c `mlx4_INIT_HCA`. Device-managed flow steering, which no profile offers, is left out.
const INIT_HCA_BITS: &KnownBits = &[
    (0x000, 1, 0xff00_0000),
    (0x00c, 1, 0x0000_f000),
    (0x014, 1, 0x0000_201f),
    (0x018, 1, 0x8000_0000),
    (0x030, 2, !0),
    (0x048, 4, !0),
    (0x058, 1, 0x6000_0077),
    (0x060, 2, !0),
    (0x070, 2, !0),
    (0x080, 2, !0),
    (0x088, 1, 0x0000_0fff),
    (0x090, 2, !0),
    (0x0c0, 2, !0),
    (0x0d0, 2, 0x0000_001f),
    (0x0d8, 1, 0x0800_001f),
    (0x0f0, 2, !0),
    (0x0f8, 1, 0x8000_003f),
    (0x100, 4, !0),
    (0x128, 1, 0x0000_ffff),
    (0x140, 16, !0),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Table {
    Qp,
    Altc,
    Auxc,
    Rdmarc,
    Srq,
    Cq,
    Eq,
    Dmpt,
    Mtt,
    Cmpt,
    Mcg,
}

impl Table {
    const ALL: [Self; 11] = {
        use Table::*;
        [Qp, Altc, Auxc, Rdmarc, Srq, Cq, Eq, Dmpt, Mtt, Cmpt, Mcg]
    };

    /// As real cards report. The driver chooses the size of a multicast entry.
    pub fn entry_size(self) -> u64 {
        match self {
            Self::Qp => 256,
            Self::Srq | Self::Cq | Self::Eq => 128,
            Self::Altc | Self::Dmpt | Self::Cmpt | Self::Mcg => 64,
            Self::Rdmarc => 32,
            Self::Mtt => 8,
            Self::Auxc => 1,
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    pub base: u64,
    pub entries: u64,
    entry_size: u64,
}

impl Extent {
    fn span(&self, entries: Range<u64>) -> Range<u64> {
        self.base + entries.start * self.entry_size..self.base + entries.end * self.entry_size
    }
}

/// An entry has 32 bytes. In a plain 64-byte slot they are the second half, and with a stride the first (mlx4/eq.c
/// `get_eqe`).
fn slot(large: bool, log_stride: u8) -> Slot {
    let (stride, offset) = if large && log_stride == 0 { (64, 32) } else { (32 << log_stride, 0) };
    Slot { stride, offset, entry_size: 32 }
}

/// What INIT_HCA decided.
#[derive(Default)]
pub(super) struct HcaLayout {
    /// The mailbox, which QUERY_HCA gives back.
    pub parameters: Vec<u8>,
    tables: [Extent; Table::ALL.len()],
    pub eqe: Slot,
    pub cqe: Slot,
    pub has_windows: bool,
    pub group_size: usize,
    pub group_buckets: u64,
    pub uars: usize,
}

impl HcaLayout {
    pub fn table(&self, table: Table) -> Extent {
        self.tables[table as usize]
    }

    /// The context memory that objects need: their own entries, and those that go with them.
    fn spans(&self, table: Table, entries: Range<u64>) -> impl Iterator<Item = (Table, Range<u64>)> {
        let companions: &[Table] = if table == Table::Qp { &[Table::Altc, Table::Auxc, Table::Rdmarc] } else { &[] };
        let control = [Table::Qp, Table::Srq, Table::Cq, Table::Eq].iter().position(|other| *other == table);
        let control = control.map(|kind| kind as u64 * CMPT_SPACING).map(|at| at + entries.start..at + entries.end);
        let own = [table].into_iter().chain(companions.iter().copied()).map(move |table| (table, entries.clone()));
        own.chain(control.map(|at| (Table::Cmpt, at))).map(|(table, at)| (table, self.table(table).span(at)))
    }
}

#[derive(Default)]
pub(super) struct ContextMemory {
    /// Bus addresses.
    firmware: Vec<Range<u64>>,
    auxiliary: Vec<Range<u64>>,
    size: Option<u64>,
    /// The bus addresses behind each context address.
    chunks: BTreeMap<u64, Range<u64>>,
}

fn total(chunks: &[Range<u64>]) -> u64 {
    chunks.iter().map(|chunk| chunk.end - chunk.start).sum()
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

/// Real cards ask for about eight bytes for each page of context.
fn auxiliary_pages(icm_size: u64) -> u64 {
    (icm_size.div_ceil(PAGE_BYTES) * 8).div_ceil(PAGE_BYTES) + 10
}

impl ContextMemory {
    fn held(&self) -> impl Iterator<Item = &Range<u64>> {
        self.firmware.iter().chain(&self.auxiliary).chain(self.chunks.values())
    }

    pub fn bytes_held(&self) -> u64 {
        self.held().map(|chunk| chunk.end - chunk.start).sum()
    }

    pub fn holds(&self, range: &Range<u64>) -> bool {
        self.held().any(|chunk| overlap(chunk, range))
    }

    /// The bus addresses from a context address to the end of its chunk.
    pub fn translate(&self, address: u64) -> Option<Range<u64>> {
        let (start, chunk) = self.chunks.range(..=address).next_back()?;
        (address - start < chunk.end - chunk.start).then(|| chunk.start + (address - start)..chunk.end)
    }

    fn backs(&self, mut span: Range<u64>) -> bool {
        while !span.is_empty() {
            let Some(rest) = self.translate(span.start) else { return false };
            span.start += rest.end - rest.start;
        }
        true
    }

    fn maps_any(&self, span: &Range<u64>) -> bool {
        self.translate(span.start).is_some() || self.chunks.range(span.clone()).next().is_some()
    }
}

impl Device {
    /// The chunks of a mapping command, each with its context address (mlx4/fw.c `mlx4_map_cmd`).
    fn chunks(&self, request: &Request) -> Verdict<Vec<(u64, Range<u64>)>> {
        let count = request.in_modifier;
        require!((1..=256).contains(&count), Rule::BadParameter, "a mailbox holds 1 to 256 chunks, not {count}");
        let mut chunks: Vec<(u64, Range<u64>)> = Vec::new();
        for entry in request.input.chunks_exact(16) {
            only_known_bits(entry, &[(0, 1, !0), (4, 1, !0xfff), (8, 1, !0), (12, 1, !0xfe0)])?;
            let (address, size) = (be64(entry, 8) & !0xfff, PAGE_BYTES << (entry[15] & 0x1f));
            require!(address.is_multiple_of(size), Rule::Misaligned, "a chunk of {size:#x} bytes at {address:#x}");
            self.board.bus.require_writable(address, size as usize)?;
            let chunk = address..address.saturating_add(size);
            let taken = self.firmware.memory.holds(&chunk) || chunks.iter().any(|(_, other)| overlap(other, &chunk));
            require!(!taken, Rule::BadParameter, "the firmware already holds the memory at {address:#x}");
            chunks.push((be64(entry, 0), chunk));
        }
        Ok(chunks)
    }

    pub(super) fn map_fa(&mut self, request: &mut Request) -> Outcome {
        let chunks = self.chunks(request)?;
        self.firmware.memory.firmware.extend(chunks.into_iter().map(|(_, chunk)| chunk));
        Ok(())
    }

    pub(super) fn run_fw(&mut self, _: &mut Request) -> Outcome {
        let pages = total(&self.firmware.memory.firmware) / PAGE_BYTES;
        require!(pages >= FIRMWARE_PAGES.into(), Rule::OutOfOrder, "MAP_FA gave {pages} of {FIRMWARE_PAGES} pages");
        self.firmware.stage = Stage::Running;
        Ok(())
    }

    pub(super) fn unmap_fa(&mut self, _: &mut Request) -> Outcome {
        require!(self.firmware.memory.auxiliary.is_empty(), Rule::OutOfOrder, "UNMAP_ICM_AUX has to come first");
        self.firmware.memory = ContextMemory::default();
        self.firmware.stage = Stage::Boot;
        Ok(())
    }

    pub(super) fn set_icm_size(&mut self, request: &mut Request) -> Outcome {
        let (memory, size) = (&mut self.firmware.memory, request.in_param);
        require!(memory.auxiliary.is_empty(), Rule::OutOfOrder, "the auxiliary area is already mapped");
        require!((1..=MAX_ICM).contains(&size), Rule::BadParameter, "{size:#x} bytes of context memory");
        memory.size = Some(size);
        request.out_param = auxiliary_pages(size);
        Ok(())
    }

    fn icm_size(&self) -> Verdict<u64> {
        self.firmware.memory.size.ok_or_else(|| refusal!(Rule::OutOfOrder, "SET_ICM_SIZE has to come first"))
    }

    pub(super) fn map_icm_aux(&mut self, request: &mut Request) -> Outcome {
        self.icm_size()?;
        let chunks = self.chunks(request)?;
        self.firmware.memory.auxiliary.extend(chunks.into_iter().map(|(_, chunk)| chunk));
        Ok(())
    }

    pub(super) fn unmap_icm_aux(&mut self, _: &mut Request) -> Outcome {
        require!(self.firmware.memory.chunks.is_empty(), Rule::OutOfOrder, "context memory is still mapped");
        self.firmware.memory.auxiliary.clear();
        Ok(())
    }

    pub(super) fn map_icm(&mut self, request: &mut Request) -> Outcome {
        let size = self.icm_size()?;
        let (given, needed) = (total(&self.firmware.memory.auxiliary) / PAGE_BYTES, auxiliary_pages(size));
        require!(given >= needed, Rule::OutOfOrder, "MAP_ICM_AUX gave {given} of {needed} pages");
        let chunks = self.chunks(request)?;
        let mut spans: Vec<Range<u64>> = Vec::new();
        for (at, chunk) in &chunks {
            let span = *at..at.saturating_add(chunk.end - chunk.start);
            require!(span.end <= size + ICM_SLACK, Rule::BadParameter, "{span:#x?} is past the size set, {size:#x}");
            let taken = self.firmware.memory.maps_any(&span) || spans.iter().any(|other| overlap(other, &span));
            require!(!taken, Rule::BadState, "context address {at:#x} is already mapped");
            spans.push(span);
        }
        self.firmware.memory.chunks.extend(chunks);
        Ok(())
    }

    /// The range may have holes: Linux unmaps 256 KiB even of a shorter table (mlx4/icm.c `mlx4_cleanup_icm_table`).
    pub(super) fn unmap_icm(&mut self, request: &mut Request) -> Outcome {
        let start = request.in_param;
        let span = start..start.saturating_add(u64::from(request.in_modifier) * PAGE_BYTES);
        require!(start.is_multiple_of(PAGE_BYTES), Rule::Misaligned, "context address {start:#x}");
        require!(self.firmware.memory.maps_any(&span), Rule::BadState, "nothing is mapped at {start:#x}");
        if self.firmware.stage == Stage::Open {
            let hca = &self.hca;
            let one = |table| move |number: &u32| (table, u64::from(*number)..u64::from(*number) + 1);
            let mut in_use = (self.reserved_entries().into_iter())
                .chain(hca.qp_contexts.keys().map(one(Table::Qp)))
                .chain(hca.queues.srqs.keys().map(one(Table::Srq)))
                .chain(hca.queues.cqs.keys().map(one(Table::Cq)))
                .chain(hca.eqs.keys().map(one(Table::Eq)))
                .chain(hca.mpts.keys().map(one(Table::Dmpt)))
                .flat_map(|(table, entries)| hca.layout.spans(table, entries));
            let used = in_use.find(|(_, used)| overlap(used, &span)).map(|(table, _)| table);
            require!(used.is_none(), Rule::OutOfOrder, "{start:#x} holds contexts in use: {used:?}");
        }
        // Split the chunks at both ends, then drop what lies between.
        let memory = &mut self.firmware.memory;
        for edge in [span.start, span.end] {
            if let Some(rest) = memory.translate(edge) {
                if let Some((_, before)) = memory.chunks.range_mut(..=edge).next_back() {
                    before.end = rest.start;
                }
                memory.chunks.insert(edge, rest);
            }
        }
        memory.chunks.retain(|at, _| !span.contains(at));
        let mut released = std::mem::take(&mut self.hca.released_mpts);
        released.retain(|number| self.mpt_address(*number).is_some());
        self.hca.released_mpts = released;
        Ok(())
    }

    fn reserved(&self, table: Table) -> u32 {
        match table {
            Table::Qp => RESERVED_QPS,
            Table::Srq => RESERVED_SRQS,
            Table::Cq => RESERVED_CQS,
            Table::Eq => self.features.reserved_eqs(),
            Table::Dmpt => self.features.reserved_mpts,
            Table::Mtt => self.features.reserved_mtts,
            _ => 0,
        }
    }

    fn reserved_entries(&self) -> [(Table, Range<u64>); 6] {
        [Table::Qp, Table::Srq, Table::Cq, Table::Eq, Table::Dmpt, Table::Mtt]
            .map(|table| (table, 0..self.reserved(table).into()))
    }

    /// Refuses a number that is the firmware's or is outside its table.
    pub(super) fn require_number(&self, table: Table, number: u64) -> Verdict {
        let (reserved, entries) = (self.reserved(table), self.hca.layout.table(table).entries);
        require!(number >= reserved.into(), Rule::ReservedNumber, "{table:?} {number} is among the first {reserved}");
        require!(number < entries, Rule::BadParameter, "{table:?} {number} is outside a table of {entries}");
        Ok(())
    }

    /// Refuses an object that a card would have nowhere to keep.
    pub(super) fn require_context(&self, table: Table, number: u32) -> Verdict {
        self.require_number(table, number.into())?;
        self.require_backing(&self.hca.layout, table, number.into()..u64::from(number) + 1)
    }

    fn require_backing(&self, layout: &HcaLayout, table: Table, entries: Range<u64>) -> Verdict {
        for (part, span) in layout.spans(table, entries.clone()) {
            let backed = self.firmware.memory.backs(span);
            require!(backed, Rule::UnbackedContext, "{table:?} {entries:?} have no {part:?} memory mapped");
        }
        Ok(())
    }

    pub(super) fn init_hca(&mut self, request: &mut Request) -> Outcome {
        let (input, size) = (request.input, self.icm_size()?);
        only_known_bits(input, INIT_HCA_BITS)?;
        require!(input[0] == 2, Rule::BadParameter, "version {} of the mailbox, not 2", input[0]);
        let big_endian = be32(input, 0x14) & 2 != 0;
        require!(big_endian == cfg!(target_endian = "big"), Rule::BadParameter, "the host's byte order is wrong");
        let (large_events, large_completions, strides) =
            (input[0x58] & 0x20 != 0, input[0x58] & 0x40 != 0, input[0x5b]);
        let offered = self.features.has(LARGE_ENTRIES) || !(large_events || large_completions);
        require!(offered, Rule::UnknownBit, "this card has no 64-byte entries");
        require!(strides == 0 || self.features.recent && strides & 0x44 == 0, Rule::UnknownBit, "strides {strides:#x}");
        let has_windows = input[0xf8] & 0x80 != 0;
        require!(
            !has_windows || self.features.has(MEMORY_WINDOWS),
            Rule::UnknownBit,
            "this card has no memory windows"
        );
        let (log_pages, log_page_size, log_group) = (input[0x12a], input[0x12b], input[0xd3]);
        require!(log_page_size == 0, Rule::Unmodelled, "UAR pages other than 4 KiB");
        let uars = 1usize.checked_shl(log_pages.into()).unwrap_or(0);
        let fits = uars > EQ_UARS && uars <= UARS;
        require!(fits, Rule::BadParameter, "2^{log_pages} UAR pages");
        require!((6..=12).contains(&log_group), Rule::BadParameter, "multicast entries of 2^{log_group} bytes");
        require!(input[0xd7] <= input[0xdb], Rule::BadParameter, "the multicast hash is larger than its table");
        let layout = HcaLayout {
            parameters: input.to_vec(),
            tables: self.tables(input)?,
            eqe: slot(large_events, strides >> 4),
            has_windows,
            cqe: slot(large_completions, strides & 0xf),
            group_size: 1 << log_group,
            group_buckets: 1 << input[0xd7],
            uars,
        };
        self.check_layout(&layout, size)?;
        self.hca.layout = layout;
        self.firmware.stage = Stage::Open;
        Ok(())
    }

    /// Each table's base shares a word with the logarithm of its length.
    fn tables(&self, input: &[u8]) -> Verdict<[Extent; Table::ALL.len()]> {
        let log = |offset: usize| input[offset] & 0x1f;
        let log_eqs = match (log(0x87), u32::from(be16(input, 0x8a))) {
            // The mailbox then gives no length. Linux lays out 128, one for each vector (mlx4/profile.c).
            (0x1f, SYSTEM_EQS) if self.features.recent => 7,
            (log, 0) if 1 << log <= self.features.max_eqs => log,
            (log, system) => {
                return Err(refusal!(Rule::BadParameter, "2^{log} event queues, {system} in the system"));
            }
        };
        let mut tables = [Extent::default(); Table::ALL.len()];
        for table in Table::ALL {
            let size = table.entry_size();
            let (base, log_entries, entry_size) = match table {
                Table::Qp => (0x30, log(0x37), size),
                Table::Srq => (0x48, log(0x4f), size),
                Table::Cq => (0x50, log(0x57), size),
                Table::Altc => (0x60, log(0x37), size),
                Table::Auxc => (0x70, log(0x37), size),
                Table::Eq => (0x80, log_eqs, size),
                Table::Rdmarc => (0x90, log(0x37), size << (input[0x97] & 7)),
                Table::Mcg => (0xc0, log(0xdb), 1 << input[0xd3]),
                Table::Dmpt => (0xf0, input[0xfb], size),
                // INIT_HCA does not say where the MTTs end, so only the reserved ones count here.
                Table::Mtt => (0x100, self.features.reserved_mtts.ilog2() as u8, size),
                Table::Cmpt => (0x108, 26, size),
            };
            let allowed = log_entries <= LOG_MAX_OBJECTS || table == Table::Cmpt;
            require!(allowed, Rule::BadParameter, "2^{log_entries} entries in the {table:?} table");
            let base = be64(input, base) & !0x1f;
            require!(base < MAX_ICM, Rule::BadParameter, "the {table:?} table is at {base:#x}");
            tables[table as usize] = Extent { base, entries: 1 << log_entries, entry_size };
        }
        Ok(tables)
    }

    fn check_layout(&self, layout: &HcaLayout, size: u64) -> Verdict {
        let whole = |table| layout.table(table).span(0..layout.table(table).entries);
        for (index, table) in Table::ALL.into_iter().enumerate() {
            let span = whole(table);
            let aligned = span.start.is_multiple_of(span.end - span.start);
            require!(aligned, Rule::Misaligned, "the {table:?} table, {span:#x?}, is not aligned to its size");
            require!(span.end <= size, Rule::BadParameter, "the {table:?} table ends past the size set, {size:#x}");
            let other = Table::ALL[..index].iter().find(|other| overlap(&whole(**other), &span));
            require!(other.is_none(), Rule::BadParameter, "the {table:?} table overlaps {other:?}");
        }
        for (table, reserved) in self.reserved_entries() {
            let fits = reserved.end <= layout.table(table).entries;
            require!(fits, Rule::BadParameter, "the {table:?} table is shorter than its reserved part");
            self.require_backing(layout, table, reserved)?;
        }
        Ok(())
    }

    pub(super) fn close_hca_command(&mut self, _: &mut Request) -> Outcome {
        self.close_hca();
        self.firmware.stage = Stage::Running;
        Ok(())
    }

    pub(super) fn close_hca(&mut self) {
        self.hca = Resources::default();
        self.board.card.reset();
    }
}
