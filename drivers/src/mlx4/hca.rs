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
/// The variant of the HW2SW commands that returns no context.
pub const WITHOUT_OUTPUT: u8 = 1;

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
    regions: RangeAllocator,
    cqs: RangeAllocator,
    qps: RangeAllocator,
}

fn take(numbers: &mut RangeAllocator, count: u64, what: &str) -> Result<Range<u64>> {
    let taken = numbers.allocate(count, count.next_power_of_two());
    taken.ok_or_else(|| Error::Unsupported(format!("firmware leaves too few {what} free")))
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
        Self {
            firmware,
            capabilities,
            doorbells,
            uar,
            eq_number,
            translations: RangeAllocator::new(icm.free_entries(Kind::Mtt)),
            regions: RangeAllocator::new(regions.start.max(FIRST_USABLE_MPT)..regions.end),
            cqs: RangeAllocator::new(icm.free_entries(Kind::Cq)),
            qps: RangeAllocator::new(icm.free_entries(Kind::Qp)),
            icm,
        }
    }

    /// The first one that firmware does not reserve. It has no context, so it needs no command.
    pub fn protection_domain(&self) -> u32 {
        self.capabilities.reserved_pds().into()
    }

    /// Where a doorbell of our page is in [`Self::doorbells`].
    pub fn doorbell(&self, offset: usize) -> usize {
        self.uar as usize * PAGE_SIZE + offset
    }

    /// Memory for a queue, and the offset of its translations in their table (Linux mlx4/mr.c `mlx4_mtt_addr`).
    pub fn queue_memory(&mut self, size: usize) -> Result<(Buffer, u64)> {
        let memory = self.firmware.pages(size)?;
        let entries = take(
            &mut self.translations,
            (memory.size() / PAGE_SIZE) as u64,
            "translation entries",
        )?;
        self.icm.back(&mut self.firmware, Kind::Mtt, entries.clone())?;
        for (index, page) in entries.clone().zip((memory.address()..).step_by(PAGE_SIZE)) {
            self.icm.write(Kind::Mtt, index, &(page | TRANSLATION_PRESENT).to_be_bytes());
        }
        Ok((memory, entries.start * self.icm.entry_size(Kind::Mtt)))
    }

    /// A key for local reads and writes at any device address, as Linux's hw/mlx4/mr.c `mlx4_ib_get_dma_mr` makes.
    pub fn create_local_key(&mut self) -> Result<u32> {
        let entry = take(&mut self.regions, 1, "memory keys")?;
        let index = entry.start as u32;
        self.icm.back(&mut self.firmware, Kind::Mpt, entry)?;
        let region = MemoryRegion::default()
            .with_status(SOFTWARE_OWNS)
            .with_memory_io(true)
            .with_is_region(true)
            .with_physical(true)
            .with_local_read(true)
            .with_local_write(true)
            .with_index(index)
            .with_invalidation(INVALIDATION_ENABLED)
            .with_protection_domain(self.protection_domain())
            .with_length(u64::MAX);
        self.firmware.send(Command::new(SW2HW_MPT).on(index), &region)?;
        self.firmware.on_unload(Command::new(HW2SW_MPT).variant(WITHOUT_OUTPUT).on(index));
        // Linux mlx4/mr.c `hw_index_to_key`.
        Ok(index.rotate_left(8))
    }

    pub fn reserve_cq(&mut self) -> Result<u32> {
        let entry = take(&mut self.cqs, 1, "completion queues")?;
        for kind in [Kind::Cq, Kind::CqControl] {
            self.icm.back(&mut self.firmware, kind, entry.clone())?;
        }
        Ok(entry.start as u32)
    }

    /// Tells firmware which numbers are the special queue pairs, and returns the first.
    pub fn reserve_special_qps(&mut self) -> Result<u32> {
        let block = take(&mut self.qps, SPECIAL_QPS, "queue pairs")?;
        for kind in
            [Kind::Qp, Kind::QpAuxiliary, Kind::QpAlternatePath, Kind::QpReads, Kind::QpControl]
        {
            self.icm.back(&mut self.firmware, kind, block.clone())?;
        }
        self.firmware.run(Command::new(CONF_SPECIAL_QP).on(block.start as u32))?;
        self.firmware.on_unload(Command::new(CONF_SPECIAL_QP));
        Ok(block.start as u32)
    }
}
