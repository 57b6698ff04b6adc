//! The event queue and completion queues (Linux mlx4/eq.c, mlx4/cq.c and include/linux/mlx4/cq.h).

use std::sync::Arc;

use hw::{PAGE_SIZE, Registers, barrier};

use super::firmware::Command;
use super::hca::{Hca, WITHOUT_OUTPUT};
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

const EVENTS: u32 = 512;
const EQ_ARMED: u8 = 9;
const UNMAP_EVENTS: u32 = 1 << 31;
const REQUEST_EVENT: u32 = 1 << 31;
const CQ_DOORBELL: usize = 0x20;
const REQUEST_ANY_COMPLETION: u32 = 2 << 24;
/// The variant of SW2HW_CQ that says software has initialised the ring.
const RING_IS_READY: u8 = 1;

fn new_ring(hca: &mut Hca, entries: u32, large: bool) -> Result<(Ring, u64)> {
    let stride = if large { 2 * CONTENT_SIZE } else { CONTENT_SIZE };
    let (memory, translations) = hca.queue_memory(entries as usize * stride)?;
    Ok((Ring::new(memory, entries, stride), translations))
}

/// The card's one event queue, on interrupt vector 0.
pub struct EventQueue {
    ring: Ring,
    doorbells: Arc<dyn Registers>,
    doorbell: usize,
}

impl EventQueue {
    pub fn create(hca: &mut Hca) -> Result<Self> {
        let (ring, translations) = new_ring(hca, EVENTS, hca.capabilities.large_eqes())?;
        let number = hca.eq_number;
        let context = EqContext::default()
            .with_state(EQ_ARMED)
            .with_log_entries(EVENTS.ilog2() as u8)
            .with_mtt_offset(translations);
        hca.firmware.send(Command::new(SW2HW_EQ).on(number), &context)?;
        hca.firmware.on_unload(Command::new(HW2SW_EQ).variant(WITHOUT_OUTPUT).on(number));

        let errors = [
            event::CQ_ERROR,
            event::QP_CATASTROPHIC,
            event::QP_INVALID_REQUEST,
            event::QP_ACCESS_ERROR,
        ];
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
    /// Counts events from 1, so that the card can tell a new request from a repeated one.
    request_sequence: u32,
}

impl CompletionQueue {
    /// `entries` is a power of two.
    pub fn create(hca: &mut Hca, entries: u32) -> Result<Self> {
        let (ring, translations) = new_ring(hca, entries, hca.capabilities.large_cqes())?;
        let (number, record) = (hca.reserve_cq()?, hca.firmware.doorbell_record()?);
        let context = CqContext::default()
            .with_log_entries(entries.ilog2() as u8)
            .with_uar(hca.uar)
            .with_eq(hca.eq_number)
            .with_mtt_offset(translations)
            .with_doorbell_record(record.address());
        let variant = if hca.capabilities.software_cq_init() { RING_IS_READY } else { 0 };
        hca.firmware.send(Command::new(SW2HW_CQ).variant(variant).on(number), &context)?;
        hca.firmware.on_unload(Command::new(HW2SW_CQ).variant(WITHOUT_OUTPUT).on(number));
        let (doorbells, doorbell) = (hca.doorbells.clone(), hca.doorbell(CQ_DOORBELL));
        Ok(Self { number, ring, record, doorbells, doorbell, request_sequence: 1 })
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
        let request = (self.request_sequence & 3) << 28 | REQUEST_ANY_COMPLETION;
        self.record.write_be32(4, request | self.ring.consumer_index());
        barrier::to_device();
        let doorbell =
            u64::from(request | self.number) << 32 | u64::from(self.ring.consumer_index());
        self.doorbells.write64(self.doorbell, doorbell.to_be_bytes());
    }

    /// Notes a completion event, if it is this queue's.
    pub fn event_arrived(&mut self, number: u32) {
        if number == self.number {
            self.request_sequence = self.request_sequence.wrapping_add(1);
        }
    }
}
