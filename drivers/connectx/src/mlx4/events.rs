//! The event queue and completion queues (Linux mlx4/eq.c, mlx4/cq.c and include/linux/mlx4/cq.h).

use std::sync::Arc;

use hw::{PAGE_SIZE, Registers, barrier};

use super::firmware::Command;
use super::hca::{Hca, Numbered, Translated, WITHOUT_OUTPUT};
use super::layouts::{Completion, CqContext, EqContext, EventEntry};
use super::opcodes::{HW2SW_CQ, HW2SW_EQ, MAP_EQ, SW2HW_CQ, SW2HW_EQ};
use crate::common::{Completed, Completions, EVENT_ENTRIES, News, Partition, Syndrome};
use crate::dma::Buffer;
use crate::{Event, Result};

/// A 64-byte entry has its content in the second half.
type Ring = crate::ring::Ring<CONTENT_SIZE, 0x80>;
const CONTENT_SIZE: usize = 32;
/// What Linux fills a new ring with (mlx4/cq.c `mlx4_init_kernel_cqes`).
const UNUSED: [u8; 64] = [0xcc; 64];

/// Event types (`mlx4_event` of include/linux/mlx4/device.h).
mod event {
    pub const COMPLETION: u8 = 0x00;
    pub const CQ_ERROR: u8 = 0x04;
    pub const QP_CATASTROPHIC: u8 = 0x05;
    pub const PORT_CHANGE: u8 = 0x09;
    pub const QP_INVALID_REQUEST: u8 = 0x10;
    pub const QP_ACCESS_ERROR: u8 = 0x11;
    pub const OVERHEATING: u8 = 0x1b;
    pub const PORT_MANAGEMENT: u8 = 0x1d;
    pub const BAD_CABLE: u8 = 0x3e;

    /// The subtype of a port change that is not a link coming up.
    pub const PORT_DOWN: u8 = 1;
}

/// Opcodes of a completion.
const WRITE_WITH_IMMEDIATE: u8 = 0;
const SEND_WITH_IMMEDIATE: u8 = 2;
const OPCODE_ERROR: u8 = 0x1e;
const EQ_ARMED: u8 = 9;
const EQ_FIRED: u8 = 10;
const UNMAP_EVENTS: u32 = 1 << 31;
const REQUEST_EVENT: u32 = 1 << 31;
const CQ_DOORBELL: usize = 0x20;
const REQUEST_ANY_COMPLETION: u32 = 2 << 24;
/// The variant of SW2HW_CQ that says software has initialised the ring.
const RING_IS_READY: u8 = 1;

pub fn stride(large: bool) -> usize {
    if large { 2 * CONTENT_SIZE } else { CONTENT_SIZE }
}

/// The card's one event queue, on interrupt vector 0.
pub struct EventQueue {
    ring: Ring,
    doorbells: Arc<dyn Registers>,
    doorbell: usize,
    has_interrupt: bool,
}

impl EventQueue {
    /// Without MSI-X it is never armed, as in iPXE's `hermon_create_eq`. It would raise the interrupt pin, which nobody
    /// clears and which these cards cannot mask (Linux pci/quirks.c `mellanox_broken_intx_devs`).
    pub fn create(hca: &mut Hca, has_interrupt: bool) -> Result<Self> {
        let stride = stride(hca.capabilities.large_eqes());
        let Translated { memory, offset: translations, .. } = hca.queue_memory(EVENT_ENTRIES as usize * stride)?;
        let ring = Ring::new(memory, EVENT_ENTRIES, &UNUSED[..stride]);
        let number = hca.eq_number;
        let context = EqContext::default()
            .with_state(if has_interrupt { EQ_ARMED } else { EQ_FIRED })
            .with_log_entries(EVENT_ENTRIES.ilog2() as u8)
            .with_mtt_offset(translations);
        hca.firmware.send(Command::new(SW2HW_EQ).on(number), &context)?;
        hca.firmware.on_unload(Command::new(HW2SW_EQ).variant(WITHOUT_OUTPUT).on(number));

        let errors = [event::CQ_ERROR, event::QP_CATASTROPHIC, event::QP_INVALID_REQUEST, event::QP_ACCESS_ERROR];
        let wanted = (errors.into_iter().chain([event::PORT_CHANGE, event::OVERHEATING]))
            .chain(hca.capabilities.port_management_events().then_some(event::PORT_MANAGEMENT))
            .chain(hca.capabilities.cable_events().then_some(event::BAD_CABLE));
        let map = Command::new(MAP_EQ).with(wanted.map(|kind| 1u64 << kind).sum());
        hca.firmware.run(map.on(number))?;
        hca.firmware.on_unload(map.on(UNMAP_EVENTS | u32::from(number)));

        // `mlx4_get_eq_uar`.
        let doorbell = usize::from(number / 4) * PAGE_SIZE + 0x800 + 8 * usize::from(number % 4);
        Ok(Self { ring, doorbells: hca.doorbells.clone(), doorbell, has_interrupt })
    }

    /// Linux mlx4/eq.c `mlx4_eq_int`.
    pub fn pop(&mut self, card: &str) -> Option<News> {
        let entry = EventEntry(self.ring.pop()?);
        self.doorbells.write_be32(self.doorbell, self.ring.consumer_index());
        let (kind, queue) = (entry.kind(), entry.queue());
        Some(match kind {
            event::COMPLETION => News::Completion(queue),
            event::CQ_ERROR => News::CqError(queue),
            event::QP_CATASTROPHIC | event::QP_INVALID_REQUEST | event::QP_ACCESS_ERROR => {
                News::QpError { qp: queue, kind }
            }
            event::PORT_CHANGE if entry.subtype() == event::PORT_DOWN => {
                News::Port(Event::PortDown(entry.changed_port()))
            }
            event::PORT_CHANGE => News::Port(Event::PortUp(entry.changed_port())),
            event::PORT_MANAGEMENT => News::Port(Event::PortChanged(entry.managed_port())),
            _ => {
                match kind {
                    event::OVERHEATING => {
                        tracing::error!("{card}: the card is overheating, at {} °C", entry.temperature())
                    }
                    event::BAD_CABLE => {
                        tracing::warn!("{card}: port {} has a bad or unsupported cable", entry.managed_port())
                    }
                    _ => tracing::debug!("{card}: event {kind:#04x} is ignored"),
                }
                News::Nothing
            }
        })
    }

    /// Asks for an interrupt when there is an entry that has not been taken, and says whether there is none.
    pub fn arm(&self) -> bool {
        if self.has_interrupt {
            self.doorbells.write_be32(self.doorbell, self.ring.consumer_index() | REQUEST_EVENT);
        }
        self.ring.is_empty()
    }
}

pub struct CompletionQueue {
    number: u32,
    ring: Ring,
    /// The consumer index, then the last request for an event.
    record: Buffer,
    doorbells: Arc<dyn Registers>,
    doorbell: usize,
}

impl CompletionQueue {
    /// A queue that lasts until the card is unloaded. `entries` is a power of two.
    pub fn create(hca: &mut Hca, entries: u32) -> Result<Self> {
        let memory = hca.queue_memory(entries as usize * stride(hca.capabilities.large_cqes()))?;
        let (number, record) = (hca.reserve(Numbered::Cq, 1)?, hca.firmware.doorbell_record()?);
        let (queue, undo) = Self::enable(hca, number, entries, &memory, record)?;
        hca.firmware.on_unload(undo);
        Ok(queue)
    }

    /// Gives the queue to the card. Also returns the command that takes it back.
    pub fn enable(
        hca: &mut Hca,
        number: u32,
        entries: u32,
        memory: &Translated,
        record: Buffer,
    ) -> Result<(Self, Command)> {
        let ring = Ring::new(memory.memory.clone(), entries, &UNUSED[..stride(hca.capabilities.large_cqes())]);
        let context = CqContext::default()
            .with_log_entries(entries.ilog2() as u8)
            .with_uar(hca.uar)
            .with_eq(hca.eq_number)
            .with_mtt_offset(memory.offset)
            .with_doorbell_record(record.address());
        let variant = if hca.capabilities.software_cq_init() { RING_IS_READY } else { 0 };
        hca.firmware.send(Command::new(SW2HW_CQ).variant(variant).on(number), &context)?;
        let undo = Command::new(HW2SW_CQ).variant(WITHOUT_OUTPUT).on(number);
        let (doorbells, doorbell) = (hca.doorbells.clone(), hca.doorbell(CQ_DOORBELL));
        Ok((Self { number, ring, record, doorbells, doorbell }, undo))
    }
}

impl Completions for CompletionQueue {
    fn number(&self) -> u32 {
        self.number
    }

    fn is_empty(&self) -> bool {
        self.ring.is_empty()
    }

    /// Linux hw/mlx4/cq.c `mlx4_ib_poll_one`.
    fn pop(&mut self) -> Option<Completed> {
        let entry = Completion(self.ring.pop()?);
        self.record.write_be32(0, self.ring.consumer_index());
        let opcode = entry.opcode();
        Some(Completed {
            qp: entry.qp(),
            is_send: entry.is_send(),
            index: entry.wqe_index(),
            error: (opcode == OPCODE_ERROR)
                .then(|| Syndrome { code: entry.syndrome(), vendor: entry.vendor_syndrome() }),
            length: entry.length(),
            immediate: matches!(opcode, WRITE_WITH_IMMEDIATE | SEND_WITH_IMMEDIATE).then(|| entry.immediate()),
            was_write: opcode == WRITE_WITH_IMMEDIATE,
            source_qp: entry.source_qp(),
            source_lid: entry.source_lid(),
            service_level: entry.service_level(),
            path_bits: entry.path_bits(),
            has_global_header: entry.has_global_header(),
            partition: Partition::Index(entry.pkey_index()),
        })
    }

    /// `mlx4_cq_arm`.
    fn arm(&self, events: u32) {
        let request = (events.wrapping_add(1) & 3) << 28 | REQUEST_ANY_COMPLETION;
        self.record.write_be32(4, request | self.ring.consumer_index());
        barrier::to_device();
        let doorbell = u64::from(request | self.number) << 32 | u64::from(self.ring.consumer_index());
        self.doorbells.write64(self.doorbell, doorbell.to_be_bytes());
    }
}
