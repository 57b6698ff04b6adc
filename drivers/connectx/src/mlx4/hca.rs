//! A booted card's numbered resources: translations, memory keys, queue numbers and doorbells.

use std::ops::Range;
use std::sync::Arc;

use control::{DeviceAttr, DeviceIdentity, Quotas};
use hw::{PAGE_SIZE, RangeAllocator, RegisterPage, Registers};
use queues::{CqeFormat, Family};

use super::firmware::{Command, Firmware};
use super::icm::{Icm, LOG_READS_PER_QP, TableKind};
use super::layouts::{Capabilities, MptEntry};
use super::multicast::{self, Groups};
use super::opcodes::{CONF_SPECIAL_QP, HW2SW_MPT, SW2HW_MPT};
use crate::common::special_qp::Management;
use crate::{Error, Result};

const TRANSLATION_PRESENT: u64 = 1;
/// The key of index 1 ends a scatter list (`MLX4_INVALID_LKEY`).
const FIRST_USABLE_MPT: u64 = 2;
const SOFTWARE_OWNS: u8 = 0xf;
pub const INVALIDATION_ENABLED: u8 = 3;
/// QP0 and QP1 of both ports lie in one aligned block (Linux mlx4/qp.c `mlx4_init_qp_table`).
const SPECIAL_QPS: u64 = 8;
/// Only the number of an XRC target has this bit (Linux hw/mlx4/qp.c `create_qp_common`).
pub const XRC_TARGET: u32 = 1 << 23;
/// `MLX4_NUM_PDS`.
const LOG_MAX_DOMAINS: u8 = 15;
/// The op_mod of the HW2SW commands that returns no context.
pub const WITHOUT_OUTPUT: u8 = 1;

/// A run of entries in the translation table.
pub struct MttRange {
    /// Of its first entry, in bytes (Linux mlx4/mr.c `mlx4_mtt_addr`).
    pub offset: u64,
    entries: Range<u64>,
}

/// What is handed out by number.
#[derive(Clone, Copy)]
pub enum Numbered {
    Pd,
    Mr,
    Cq,
    Qp,
    Uar,
    Srq,
    Xrcd,
}

impl Numbered {
    fn name(self) -> &'static str {
        match self {
            Self::Pd => "protection domains",
            Self::Mr => "memory keys",
            Self::Cq => "completion queues",
            Self::Qp => "queue pairs",
            Self::Uar => "doorbell pages",
            Self::Srq => "shared receive queues",
            Self::Xrcd => "XRC domains",
        }
    }

    fn tables(self) -> &'static [TableKind] {
        match self {
            Self::Pd | Self::Uar | Self::Xrcd => &[],
            Self::Srq => &[TableKind::Srq, TableKind::SrqControl],
            Self::Mr => &[TableKind::Mpt],
            Self::Cq => &[TableKind::Cq, TableKind::CqControl],
            Self::Qp => &[
                TableKind::Qp,
                TableKind::QpAuxiliary,
                TableKind::QpAlternatePath,
                TableKind::QpReads,
                TableKind::QpControl,
            ],
        }
    }
}

pub struct Hca {
    pub firmware: Firmware,
    pub capabilities: Capabilities,
    /// BAR 2: pages of doorbells.
    doorbells: Arc<dyn Registers>,
    /// That of the event queue for completions. Commands have the next.
    pub first_eq: u8,
    icm: Icm,
    translations: RangeAllocator,
    /// In the order of [`Numbered`].
    numbers: [RangeAllocator; 7],
    /// How many of each there are.
    totals: [usize; 7],
    pub groups: Groups,
    /// How many queue pairs have been destroyed.
    qp_generation: u32,
}

fn take(numbers: &mut RangeAllocator, count: u64, what: &'static str) -> Result<Range<u64>> {
    let taken = numbers.allocate(count, count.next_power_of_two());
    taken.ok_or(Error::Exhausted(what))
}

impl Hca {
    pub fn new(
        firmware: Firmware,
        capabilities: Capabilities,
        icm: Icm,
        doorbells: Arc<dyn Registers>,
        free_uars: Range<u64>,
        first_eq: u8,
    ) -> Self {
        let regions = icm.free_entries(TableKind::Mpt);
        let domains = u64::from(capabilities.reserved_pds()) + 1..1 << capabilities.log_max_pds().min(LOG_MAX_DOMAINS);
        let regions = regions.start.max(FIRST_USABLE_MPT)..regions.end;
        // The first after firmware's is that of every SRQ without XRC (Linux mlx4/pd.c `mlx4_init_xrcd_table`).
        let xrcds = u64::from(capabilities.reserved_xrcds()) + 1..1 << capabilities.log_max_xrcds().min(16);
        let numbers = [
            domains,
            regions,
            icm.free_entries(TableKind::Cq),
            icm.free_entries(TableKind::Qp),
            free_uars,
            icm.free_entries(TableKind::Srq),
            xrcds,
        ];
        Self {
            firmware,
            capabilities,
            doorbells,
            first_eq,
            translations: RangeAllocator::new(icm.free_entries(TableKind::Mtt)),
            totals: numbers.clone().map(|numbers| numbers.end.saturating_sub(numbers.start) as usize),
            groups: Groups::default(),
            numbers: numbers.map(RangeAllocator::new),
            qp_generation: 0,
            icm,
        }
    }

    pub fn cqe_format(&self) -> CqeFormat {
        CqeFormat::Mlx4 { size: if self.capabilities.large_cqes() { 64 } else { 32 } }
    }

    /// A context has four bits for the logarithm of a work queue's size, and three for that of its stride.
    pub fn attributes(&self, name: &str, identity: DeviceIdentity) -> DeviceAttr {
        let (card, [pds, mrs, cqs, qps, uars, srqs, xrcds]) = (&self.capabilities, self.totals);
        let has_windows = [card.memory_windows(), card.type_2_windows()];
        let mws = if has_windows.contains(&true) { mrs } else { 0 };
        DeviceAttr {
            name: name.into(),
            family: Family::Mlx4,
            cqe_format: self.cqe_format(),
            ports: card.ports(),
            identity,
            has_atomics: card.atomics(),
            has_xrc: card.xrc(),
            has_windows,
            has_user_index: false,
            quotas: Quotas { uars, pds, mrs, mws, xrcds, srqs, cqs, qps, ..Quotas::NONE },
            qp_table_size: self.qp_table_size(),
            max_multicast_groups: multicast::BUCKETS,
            max_group_members: multicast::MAX_MEMBERS as u32,
            max_message: 1 << card.log_max_message(),
            ack_delay: card.ack_delay(),
            max_srq_entries: 1 << card.log_max_srq_wqes().min(15),
            max_wq_entries: 1 << card.log_max_wqes().min(15),
            max_cq_entries: 1 << card.log_max_cqes().min(24),
            max_send_wqe: card.max_send_wqe().min(2048).into(),
            max_receive_wqe: card.max_receive_wqe().min(2048).into(),
            max_rd_atomic: 1 << card.log_max_reads_sent().min(7),
            max_dest_rd_atomic: 1 << LOG_READS_PER_QP,
        }
    }

    pub fn map_uar(&self, uar: u32) -> Result<RegisterPage> {
        RegisterPage::new(&self.doorbells, uar).ok_or(Error::Exhausted(Numbered::Uar.name()))
    }

    /// Enters pages in the translation table.
    pub fn translate(&mut self, pages: &[u64]) -> Result<MttRange> {
        let entries = take(&mut self.translations, pages.len() as u64, "translation entries")?;
        let backed = self.icm.back(&mut self.firmware, TableKind::Mtt, entries.clone());
        backed.inspect_err(|_| self.translations.release(entries.clone()))?;
        for (index, page) in entries.clone().zip(pages) {
            self.icm.write(TableKind::Mtt, index, &(page | TRANSLATION_PRESENT).to_be_bytes());
        }
        Ok(MttRange { offset: entries.start * self.icm.entry_size(TableKind::Mtt), entries })
    }

    pub fn release_translations(&mut self, translations: MttRange) {
        self.translations.release(translations.entries);
    }

    /// The first of `count` aligned numbers, whose contexts have memory.
    pub fn reserve(&mut self, kind: Numbered, count: u64) -> Result<u32> {
        let block = take(&mut self.numbers[kind as usize], count, kind.name())?;
        self.back(kind, block)
    }

    /// `None` if it is not free.
    pub fn reserve_at(&mut self, kind: Numbered, number: u32) -> Option<Result<u32>> {
        self.numbers[kind as usize].allocate_at(number.into()).map(|block| self.back(kind, block))
    }

    fn back(&mut self, kind: Numbered, block: std::ops::Range<u64>) -> Result<u32> {
        let backed =
            kind.tables().iter().try_for_each(|&table| self.icm.back(&mut self.firmware, table, block.clone()));
        backed.inspect_err(|_| self.numbers[kind as usize].release(block.clone()))?;
        Ok(block.start as u32)
    }

    /// The card finds a context by a number's low bits. The bits above them change, so that a packet for a destroyed
    /// queue pair does not fit its successor (Linux mlx4/alloc.c `mlx4_bitmap_alloc`).
    pub fn qp_number(&self, index: u32) -> u32 {
        (self.qp_generation.wrapping_mul(self.qp_table_size()) | index) % XRC_TARGET
    }

    pub fn qp_table_size(&self) -> u32 {
        self.icm.free_entries(TableKind::Qp).end as u32
    }

    pub fn release_number(&mut self, kind: Numbered, number: u32) {
        self.qp_generation = self.qp_generation.wrapping_add(matches!(kind, Numbered::Qp).into());
        self.numbers[kind as usize].release(number.into()..u64::from(number) + 1);
    }

    /// Gives firmware a region that can be read locally. Returns its key, which ends in `tag`, and the
    /// command that takes it back.
    pub fn enable_region(&mut self, index: u32, tag: u8, region: MptEntry) -> Result<(u32, Command)> {
        let region = region
            .with_status(SOFTWARE_OWNS)
            .with_memory_io(true)
            .with_is_region(true)
            .with_local_read(true)
            .with_invalidation(INVALIDATION_ENABLED);
        self.enable_key(index, tag, region)
    }

    /// The same for any entry, as it is.
    pub fn enable_key(&mut self, index: u32, tag: u8, entry: MptEntry) -> Result<(u32, Command)> {
        let tagged = u32::from(tag) << 24 | index;
        self.firmware.send(Command::new(SW2HW_MPT).on(index), &entry.with_index(tagged))?;
        // Linux mlx4/mr.c `hw_index_to_key`.
        Ok((tagged.rotate_left(8), Command::new(HW2SW_MPT).op_mod(WITHOUT_OUTPUT).on(index)))
    }

    /// The special queue pairs get the first domain and doorbell page that firmware does not reserve. Their key is as
    /// Linux's hw/mlx4/mr.c `mlx4_ib_get_dma_mr` makes it.
    pub fn prepare_management(&mut self) -> Result<Management> {
        let (index, uar) = (self.reserve(Numbered::Mr, 1)?, self.reserve(Numbered::Uar, 1)?);
        let pd = self.capabilities.reserved_pds().into();
        let everything =
            MptEntry::default().with_physical(true).with_log_page_size(PAGE_SIZE.ilog2()).with_length(u64::MAX);
        let (key, undo) = self.enable_region(index, 0, everything.with_protection_domain(pd).with_local_write(true))?;
        self.firmware.on_unload(undo);
        Ok(Management { pd, key, uar, doorbells: self.map_uar(uar)? })
    }

    /// Tells firmware which numbers are the special queue pairs, and returns the first.
    pub fn reserve_special_qps(&mut self) -> Result<u32> {
        let first = self.reserve(Numbered::Qp, SPECIAL_QPS)?;
        self.firmware.run(Command::new(CONF_SPECIAL_QP).on(first))?;
        self.firmware.on_unload(Command::new(CONF_SPECIAL_QP));
        Ok(first)
    }
}
