//! Context memory (ICM): the host memory in which the card keeps its tables.
//!
//! The tables lie in a sparse address space of the card's, largest first so that each is aligned to its size
//! (Linux mlx4/profile.c `mlx4_make_profile`). Chunks are backed when an entry in them is first used
//! (mlx4/icm.c `mlx4_table_get`), and those with firmware's own entries from the start (mlx4/main.c `mlx4_init_icm`).

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use hw::PAGE_SIZE;
use mad::Layout;

use super::firmware::{Command, Firmware, MAILBOX_SIZE};
use super::layouts::{Capabilities, InitHca, PageMapping};
use super::opcodes::{MAP_ICM, MAP_ICM_AUX, SET_ICM_SIZE, UNMAP_ICM, UNMAP_ICM_AUX};
use crate::common::opcode::Opcode;
use crate::{Error, Result};
use hw::Dma;

const CHUNK_SIZE: u64 = 256 << 10;
/// The most that firmware may ask for in one area: what one mailbox can map.
const MAX_AREA_PAGES: u64 = (MAILBOX_SIZE / PageMapping::SIZE / 2 * hw::MAX_DMA_SIZE / PAGE_SIZE) as u64;
/// The four control tables (cMPT) lie this many entries apart, at the start of the space.
const CONTROL_TABLE_ENTRIES: u64 = 1 << 24;
/// Firmware uses this many event queues' contexts, unless it names another number (`MLX4_MAX_EQ_NUM`).
const PHYSICAL_EQS: u64 = 1024;
/// `MAX_MSIX`.
const LOG_MAX_EQS: u8 = 7;
/// Tells firmware to go by the number of system event queues.
const LOG_EQS_FROM_SYSTEM: u8 = 0x1f;
/// Unused entries cost only address space, except those of the multicast table.
const LOG_QUEUES: u8 = 16;
const LOG_MTTS: u8 = 20;
pub const LOG_READS_PER_QP: u8 = 4;
/// The first half are the buckets of the hash table, and the rest continue their chains.
pub const LOG_MULTICAST_ENTRIES: u8 = 8;
pub const LOG_MULTICAST_ENTRY_SIZE: u8 = 10;
/// The driver's translations must not share a cache line with firmware's.
const MTTS_PER_CACHE_LINE: u64 = 16;

/// The tables, in the order in which Linux backs them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TableKind {
    QpControl,
    SrqControl,
    CqControl,
    EqControl,
    Eq,
    Mtt,
    Mpt,
    Qp,
    QpAuxiliary,
    QpAlternatePath,
    QpReads,
    Cq,
    Srq,
    Multicast,
}

struct Table {
    base: u64,
    entry_size: u64,
    entries: u64,
    reserved: u64,
    /// By offset in the table.
    chunks: BTreeMap<u64, Dma>,
}

impl Table {
    fn new(entry_size: impl Into<u64>, entries: u64, reserved: u64) -> Self {
        Self { base: 0, entry_size: entry_size.into(), entries, reserved, chunks: BTreeMap::new() }
    }

    fn size(&self) -> u64 {
        (self.entry_size * self.entries).next_power_of_two().max(PAGE_SIZE as u64)
    }

    fn chunk_size(&self) -> u64 {
        self.size().min(CHUNK_SIZE)
    }
}

pub struct Icm {
    tables: BTreeMap<TableKind, Table>,
    size: u64,
}

fn tables(card: &Capabilities) -> BTreeMap<TableKind, Table> {
    let counts = |log_max: u8, log_reserved: u8| (1 << log_max.min(LOG_QUEUES), 1 << log_reserved);
    let qps = counts(card.log_max_qps(), card.log_reserved_qps());
    let srqs = counts(card.log_max_srqs(), card.log_reserved_srqs());
    let cqs = counts(card.log_max_cqs(), card.log_reserved_cqs());
    let mpts = counts(card.log_max_mpts(), card.log_reserved_mpts());
    let mtts = (1 << LOG_MTTS, (1u64 << card.log_reserved_mtts()).next_multiple_of(MTTS_PER_CACHE_LINE));
    let eqs = if card.system_eqs() == 0 { PHYSICAL_EQS } else { card.system_eqs().into() };
    let groups = 1 << LOG_MULTICAST_ENTRIES;
    let entry = |size: u16| u64::from(size);
    [
        (TableKind::QpControl, entry(card.cmpt_entry_size()), qps),
        (TableKind::SrqControl, entry(card.cmpt_entry_size()), srqs),
        (TableKind::CqControl, entry(card.cmpt_entry_size()), cqs),
        (TableKind::EqControl, entry(card.cmpt_entry_size()), (eqs, eqs)),
        (TableKind::Eq, entry(card.eq_entry_size()), (eqs, eqs)),
        (TableKind::Mtt, entry(card.mtt_entry_size()), mtts),
        (TableKind::Mpt, entry(card.mpt_entry_size()), mpts),
        (TableKind::Qp, entry(card.qp_entry_size()), qps),
        (TableKind::QpAuxiliary, entry(card.aux_entry_size()), qps),
        (TableKind::QpAlternatePath, entry(card.alt_entry_size()), qps),
        (TableKind::QpReads, entry(card.rdmarc_entry_size()) << LOG_READS_PER_QP, qps),
        (TableKind::Cq, entry(card.cq_entry_size()), cqs),
        (TableKind::Srq, entry(card.srq_entry_size()), srqs),
        (TableKind::Multicast, 1 << LOG_MULTICAST_ENTRY_SIZE, (groups, groups)),
    ]
    .into_iter()
    .map(|(kind, entry_size, (entries, reserved))| (kind, Table::new(entry_size, entries, reserved)))
    .collect()
}

impl Icm {
    /// Lays the tables out. Nothing is allocated yet.
    pub fn plan(card: &Capabilities) -> Result<Self> {
        let mut tables = tables(card);
        let odd = |table: &Table| !table.entry_size.is_power_of_two() || table.entry_size > PAGE_SIZE as u64;
        if let Some((kind, _)) = tables.iter().find(|(_, table)| odd(table) || table.reserved > table.entries) {
            return Err(Error::Unsupported(format!("firmware reports impossible sizes for its {kind:?} table")));
        }
        let mut in_order: Vec<_> = tables.iter_mut().collect();
        let (control, others) = in_order.split_at_mut(TableKind::Eq as usize);
        let mut size = 0;
        for (_, table) in control {
            table.base = size;
            size += CONTROL_TABLE_ENTRIES * table.entry_size;
        }
        others.sort_by_key(|(_, table)| Reverse(table.size()));
        for (_, table) in others {
            table.base = size.next_multiple_of(table.size());
            size = table.base + table.size();
        }
        if size > card.max_icm_size() {
            return Err(Error::Unsupported(format!(
                "the tables need {size:#x} bytes of context memory, and firmware allows {:#x}",
                card.max_icm_size()
            )));
        }
        Ok(Self { tables, size })
    }

    /// Gives firmware its auxiliary pages, and backs the entries that it reserves.
    pub fn map(&mut self, firmware: &mut Firmware) -> Result<()> {
        let auxiliary_pages = firmware.run(Command::new(SET_ICM_SIZE).with(self.size))?;
        map_area(firmware, MAP_ICM_AUX, auxiliary_pages)?;
        firmware.on_unload(Command::new(UNMAP_ICM_AUX));
        let reserved: Vec<_> = self.tables.iter().map(|(&kind, table)| (kind, 0..table.reserved)).collect();
        reserved.into_iter().try_for_each(|(kind, entries)| self.back(firmware, kind, entries))
    }

    /// The entries of a table that the driver may use.
    pub fn free_entries(&self, kind: TableKind) -> Range<u64> {
        self.tables[&kind].reserved..self.tables[&kind].entries
    }

    pub fn entry_size(&self, kind: TableKind) -> u64 {
        self.tables[&kind].entry_size
    }

    /// Makes sure that these entries have memory.
    pub fn back(&mut self, firmware: &mut Firmware, kind: TableKind, entries: Range<u64>) -> Result<()> {
        let Some(table) = self.tables.get_mut(&kind) else { return Ok(()) };
        let chunk_size = table.chunk_size();
        let first = entries.start * table.entry_size / chunk_size * chunk_size;
        for offset in (first..entries.end * table.entry_size).step_by(chunk_size as usize) {
            if table.chunks.contains_key(&offset) {
                continue;
            }
            let chunk = firmware.pages(chunk_size as usize)?;
            let address = table.base + offset;
            firmware.send(Command::new(MAP_ICM).on(1u32), &mapping(&chunk).with_virtual_address(address))?;
            firmware.on_unload(Command::new(UNMAP_ICM).with(address).on((chunk.size() / PAGE_SIZE) as u32));
            table.chunks.insert(offset, chunk);
        }
        Ok(())
    }

    /// Writes a backed entry directly, as is done with translations (Linux mlx4/mr.c `mlx4_write_mtt_chunk`).
    pub fn write(&self, kind: TableKind, index: u64, entry: &[u8]) {
        let table = &self.tables[&kind];
        let (offset, chunk_size) = (index * table.entry_size, table.chunk_size());
        table.chunks[&(offset / chunk_size * chunk_size)].write((offset % chunk_size) as usize, entry);
    }

    /// The part of INIT_HCA that says where the tables are.
    pub fn describe(&self, card: &Capabilities) -> InitHca {
        let base = |kind| self.tables[&kind].base;
        let log_entries = |kind| self.tables[&kind].entries.ilog2() as u8;
        InitHca::default()
            .with_qp_base(base(TableKind::Qp))
            .with_log_qps(log_entries(TableKind::Qp))
            .with_srq_base(base(TableKind::Srq))
            .with_log_srqs(log_entries(TableKind::Srq))
            .with_cq_base(base(TableKind::Cq))
            .with_log_cqs(log_entries(TableKind::Cq))
            .with_alt_base(base(TableKind::QpAlternatePath))
            .with_aux_base(base(TableKind::QpAuxiliary))
            .with_eq_base(base(TableKind::Eq))
            .with_log_eqs(if card.system_eqs() == 0 { log_eqs(card) } else { LOG_EQS_FROM_SYSTEM })
            .with_system_eqs(card.system_eqs())
            .with_rdmarc_base(base(TableKind::QpReads))
            .with_log_reads_per_qp(LOG_READS_PER_QP)
            .with_multicast_base(base(TableKind::Multicast))
            .with_log_multicast_entry_size(LOG_MULTICAST_ENTRY_SIZE)
            .with_log_multicast_hash_size(LOG_MULTICAST_ENTRIES - 1)
            .with_log_multicast_entries(LOG_MULTICAST_ENTRIES)
            .with_mpt_base(base(TableKind::Mpt))
            .with_log_mpts(log_entries(TableKind::Mpt))
            .with_mtt_base(base(TableKind::Mtt))
            .with_cmpt_base(base(TableKind::QpControl))
    }
}

/// How many event queues a card without system event queues is given.
pub fn log_eqs(card: &Capabilities) -> u8 {
    card.log_max_eqs().min(LOG_MAX_EQS)
}

fn mapping(piece: &Dma) -> PageMapping {
    PageMapping::default()
        .with_page_number(piece.address() / PAGE_SIZE as u64)
        .with_log_pages((piece.size() / PAGE_SIZE).ilog2() as u8)
}

/// Gives firmware pages that have no address in its space: its own area, or the auxiliary one.
pub fn map_area(firmware: &mut Firmware, opcode: Opcode, pages: u64) -> Result<()> {
    if pages > MAX_AREA_PAGES {
        return Err(Error::Unsupported(format!(
            "firmware asks for {pages} pages in {}, too many to be right",
            opcode.name
        )));
    }
    let pieces = firmware.scattered_pages(pages as usize).collect::<Result<Vec<_>>>()?;
    let entries: Vec<u8> = pieces.iter().flat_map(|piece| mapping(piece).0).collect();
    if !entries.is_empty() {
        firmware.exchange(Command::new(opcode).on(pieces.len() as u32), &entries, &mut [])?;
    }
    Ok(())
}
