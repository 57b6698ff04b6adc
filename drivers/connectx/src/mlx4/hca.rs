//! A booted card's numbered resources: translations, memory keys, queue numbers and doorbells.

use std::ops::Range;
use std::sync::Arc;

use hw::{PAGE_SIZE, RangeAllocator, Registers};

use super::firmware::{Command, Firmware};
use super::icm::{Icm, Kind};
use super::layouts::{Capabilities, MemoryRegion};
use super::opcodes::{CONF_SPECIAL_QP, HW2SW_MPT, SW2HW_MPT};
use crate::dma::Buffer;
use crate::{Error, Result};

const TRANSLATION_PRESENT: u64 = 1;
/// The key of index 1 ends a scatter list (`MLX4_INVALID_LKEY`).
const FIRST_USABLE_MPT: u64 = 2;
const SOFTWARE_OWNS: u8 = 0xf;
const INVALIDATION_ENABLED: u8 = 3;
/// QP0 and QP1 of both ports lie in one aligned block (Linux mlx4/qp.c `mlx4_init_qp_table`).
const SPECIAL_QPS: u64 = 8;
/// `MLX4_NUM_PDS`.
const LOG_MAX_DOMAINS: u8 = 15;
/// The variant of the HW2SW commands that returns no context.
pub const WITHOUT_OUTPUT: u8 = 1;

/// Memory, and its entries in the translation table.
pub struct Translated {
    pub memory: Buffer,
    /// Of its first entry, in bytes (Linux mlx4/mr.c `mlx4_mtt_addr`).
    pub offset: u64,
    entries: Range<u64>,
}

/// What is handed out by number.
#[derive(Clone, Copy)]
pub enum Numbered {
    Domain,
    Region,
    Cq,
    Qp,
}

impl Numbered {
    fn name(self) -> &'static str {
        match self {
            Self::Domain => "protection domains",
            Self::Region => "memory keys",
            Self::Cq => "completion queues",
            Self::Qp => "queue pairs",
        }
    }

    fn tables(self) -> &'static [Kind] {
        match self {
            Self::Domain => &[],
            Self::Region => &[Kind::Mpt],
            Self::Cq => &[Kind::Cq, Kind::CqControl],
            Self::Qp => &[Kind::Qp, Kind::QpAuxiliary, Kind::QpAlternatePath, Kind::QpReads, Kind::QpControl],
        }
    }
}

pub struct Hca {
    pub firmware: Firmware,
    pub capabilities: Capabilities,
    /// BAR 2: pages of doorbells.
    pub doorbells: Arc<dyn Registers>,
    /// The page whose doorbells our queues use.
    pub uar: u32,
    pub eq_number: u8,
    icm: Icm,
    translations: RangeAllocator,
    /// In the order of [`Numbered`].
    numbers: [RangeAllocator; 4],
}

fn take(numbers: &mut RangeAllocator, count: u64, what: &str) -> Result<Range<u64>> {
    let taken = numbers.allocate(count, count.next_power_of_two());
    taken.ok_or_else(|| Error::Unsupported(format!("the card has no more {what}")))
}

impl Hca {
    pub fn new(
        firmware: Firmware,
        capabilities: Capabilities,
        icm: Icm,
        doorbells: Arc<dyn Registers>,
        uar: u32,
        eq_number: u8,
    ) -> Self {
        let regions = icm.free_entries(Kind::Mpt);
        let domains = u64::from(capabilities.reserved_pds()) + 1..1 << capabilities.log_max_pds().min(LOG_MAX_DOMAINS);
        let regions = regions.start.max(FIRST_USABLE_MPT)..regions.end;
        let numbers = [domains, regions, icm.free_entries(Kind::Cq), icm.free_entries(Kind::Qp)];
        Self {
            firmware,
            capabilities,
            doorbells,
            uar,
            eq_number,
            translations: RangeAllocator::new(icm.free_entries(Kind::Mtt)),
            numbers: numbers.map(RangeAllocator::new),
            icm,
        }
    }

    /// The special queue pairs' domain: the first that firmware does not reserve.
    pub fn protection_domain(&self) -> u32 {
        self.capabilities.reserved_pds().into()
    }

    /// Where a doorbell of our page is in [`Self::doorbells`].
    pub fn doorbell(&self, offset: usize) -> usize {
        self.uar as usize * PAGE_SIZE + offset
    }

    /// Zeroed memory for a queue.
    pub fn queue_memory(&mut self, size: usize) -> Result<Translated> {
        let memory = self.firmware.pages(size)?;
        self.translate(memory, PAGE_SIZE)
    }

    /// Enters fresh memory in the translation table, or frees it.
    pub fn translate(&mut self, memory: Buffer, page_size: usize) -> Result<Translated> {
        let entries = take(&mut self.translations, memory.size().div_ceil(page_size) as u64, "translation entries");
        let entries = entries.inspect_err(|_| self.firmware.release(&memory))?;
        let translated = Translated { memory, offset: entries.start * self.icm.entry_size(Kind::Mtt), entries };
        self.icm
            .back(&mut self.firmware, Kind::Mtt, translated.entries.clone())
            .inspect_err(|_| self.release(&translated))?;
        for (index, offset) in translated.entries.clone().zip((0..).step_by(page_size)) {
            self.icm.write(
                Kind::Mtt,
                index,
                &(translated.memory.address_of(offset) | TRANSLATION_PRESENT).to_be_bytes(),
            );
        }
        Ok(translated)
    }

    /// Frees memory that the card has given back.
    pub fn release(&mut self, translated: &Translated) {
        self.translations.release(translated.entries.clone());
        self.firmware.release(&translated.memory);
    }

    /// The first of `count` aligned numbers, whose contexts have memory.
    pub fn reserve(&mut self, kind: Numbered, count: u64) -> Result<u32> {
        let block = take(&mut self.numbers[kind as usize], count, kind.name())?;
        let backed =
            kind.tables().iter().try_for_each(|&table| self.icm.back(&mut self.firmware, table, block.clone()));
        backed.inspect_err(|_| self.numbers[kind as usize].release(block.clone()))?;
        Ok(block.start as u32)
    }

    pub fn release_number(&mut self, kind: Numbered, number: u32) {
        self.numbers[kind as usize].release(number.into()..u64::from(number) + 1);
    }

    /// Gives firmware a region that can be read and written locally. Returns its key, which ends in `tag`, and the
    /// command that takes it back.
    pub fn enable_region(&mut self, index: u32, tag: u8, region: MemoryRegion) -> Result<(u32, Command)> {
        let tagged = u32::from(tag) << 24 | index;
        let region = region
            .with_status(SOFTWARE_OWNS)
            .with_memory_io(true)
            .with_is_region(true)
            .with_local_read(true)
            .with_local_write(true)
            .with_index(tagged)
            .with_invalidation(INVALIDATION_ENABLED);
        self.firmware.send(Command::new(SW2HW_MPT).on(index), &region)?;
        // Linux mlx4/mr.c `hw_index_to_key`.
        Ok((tagged.rotate_left(8), Command::new(HW2SW_MPT).variant(WITHOUT_OUTPUT).on(index)))
    }

    /// A key for local reads and writes at any device address, as Linux's hw/mlx4/mr.c `mlx4_ib_get_dma_mr` makes.
    pub fn create_local_key(&mut self) -> Result<u32> {
        let index = self.reserve(Numbered::Region, 1)?;
        let everything =
            MemoryRegion::default().with_physical(true).with_log_page_size(PAGE_SIZE.ilog2()).with_length(u64::MAX);
        let (key, undo) = self.enable_region(index, 0, everything.with_protection_domain(self.protection_domain()))?;
        self.firmware.on_unload(undo);
        Ok(key)
    }

    /// Tells firmware which numbers are the special queue pairs, and returns the first.
    pub fn reserve_special_qps(&mut self) -> Result<u32> {
        let first = self.reserve(Numbered::Qp, SPECIAL_QPS)?;
        self.firmware.run(Command::new(CONF_SPECIAL_QP).on(first))?;
        self.firmware.on_unload(Command::new(CONF_SPECIAL_QP));
        Ok(first)
    }
}
