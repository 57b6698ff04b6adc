//! The event queue and completion queues (Linux mlx4/eq.c, mlx4/cq.c and include/linux/mlx4/cq.h).

use std::sync::Arc;

use hw::{PAGE_SIZE, Registers, barrier};

use super::firmware::Command;
use super::hca::{Hca, Numbered, Translated, WITHOUT_OUTPUT};
use super::layouts::{Completion, CqContext, EqContext, EventEntry};
use super::opcodes::{HW2SW_CQ, HW2SW_EQ, MAP_EQ, SW2HW_CQ, SW2HW_EQ};
use crate::Result;
use crate::dma::Buffer;
use crate::ring::{CONTENT_SIZE, Ring};

/// Event types (`mlx4_event` of include/linux/mlx4/device.h).
pub mod event {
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

/// The opcode of a completion that reports an error.
pub const OPCODE_ERROR: u8 = 0x1e;
const EVENTS: u32 = 4096;
/// Each may have an event waiting, and the rest of the event queue is for the card's own news.
pub const MAX_COMPLETION_QUEUES: usize = EVENTS as usize - 512;
const EQ_ARMED: u8 = 9;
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
}

impl EventQueue {
    pub fn create(hca: &mut Hca) -> Result<Self> {
        let stride = stride(hca.capabilities.large_eqes());
        let Translated { memory, offset: translations, .. } = hca.queue_memory(EVENTS as usize * stride)?;
        let ring = Ring::new(memory, EVENTS, stride);
        let number = hca.eq_number;
        let context = EqContext::default()
            .with_state(EQ_ARMED)
            .with_log_entries(EVENTS.ilog2() as u8)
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
        Ok(Self { ring, doorbells: hca.doorbells.clone(), doorbell })
    }

    pub fn capacity(&self) -> u32 {
        self.ring.entries()
    }

    pub fn is_empty(&self) -> bool {
        self.ring.is_empty()
    }

    pub fn pop(&mut self) -> Option<EventEntry> {
        let entry = EventEntry(self.ring.pop()?);
        self.doorbells.write_be32(self.doorbell, self.ring.consumer_index());
        Some(entry)
    }

    /// Asks for an interrupt when there is an entry that has not been taken.
    pub fn arm(&self) {
        self.doorbells.write_be32(self.doorbell, self.ring.consumer_index() | REQUEST_EVENT);
    }
}

pub struct CompletionQueue {
    pub number: u32,
    ring: Ring,
    /// The consumer index, then the last request for an event.
    record: Buffer,
    doorbells: Arc<dyn Registers>,
    doorbell: usize,
    /// How many events it has had, by which the card tells a new request from a repeated one.
    pub events: u32,
}

impl CompletionQueue {
    /// A queue that lasts until the card is unloaded. `entries` is a power of two.
    pub fn create(hca: &mut Hca, entries: u32) -> Result<Self> {
        let memory = hca.queue_memory(entries as usize * stride(hca.capabilities.large_cqes()))?;
        let (number, record) = (hca.reserve(Numbered::Cq, 1)?, hca.doorbell_record()?);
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
        let ring = Ring::new(memory.memory.clone(), entries, stride(hca.capabilities.large_cqes()));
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
        Ok((Self { number, ring, record, doorbells, doorbell, events: 0 }, undo))
    }

    pub fn capacity(&self) -> u32 {
        self.ring.entries()
    }

    pub fn is_empty(&self) -> bool {
        self.ring.is_empty()
    }

    pub fn pop(&mut self) -> Option<Completion> {
        let entry = Completion(self.ring.pop()?);
        self.record.write_be32(0, self.ring.consumer_index());
        Some(entry)
    }

    /// Asks for an event when there is an entry that has not been taken (`mlx4_cq_arm`).
    pub fn arm(&self) {
        let request = (self.events.wrapping_add(1) & 3) << 28 | REQUEST_ANY_COMPLETION;
        self.record.write_be32(4, request | self.ring.consumer_index());
        barrier::to_device();
        let doorbell = u64::from(request | self.number) << 32 | u64::from(self.ring.consumer_index());
        self.doorbells.write64(self.doorbell, doorbell.to_be_bytes());
    }

    /// Notes a completion event, if it is this queue's.
    pub fn event_arrived(&mut self, number: u32) {
        if number == self.number {
            self.events = self.events.wrapping_add(1);
        }
    }
}
