//! Event queues and completion queues (core/eq.c, core/cq.c, cq.h; hw/mlx5/cq.c).

use std::sync::Arc;

use hw::{PAGE_SIZE, Registers, barrier};

use super::boot::Setup;
use super::command::Command;
use super::firmware::Firmware;
use super::layouts::{Completion, EventEntry, NewRing};
use super::opcodes::{CREATE_CQ, CREATE_EQ, DESTROY_CQ, DESTROY_EQ};
use crate::Result;
use crate::common::{Completed, Completions, Partition, Syndrome};
use crate::dma::Buffer;

type Ring = crate::ring::Ring<ENTRY_SIZE, 1>;

const ENTRY_SIZE: usize = 64;
/// The entries of the queue for page requests, as in Linux.
pub const PAGE_EVENTS: u32 = 256;
const EQ_ARM: usize = 0x40;
const EQ_UPDATE: usize = 0x48;
const CQ_DOORBELL: usize = 0x20;
/// The last byte of an entry that the card has not written. A completion's also has an invalid opcode.
const NO_EVENT: u8 = 0x01;
const NO_COMPLETION: u8 = 0xf1;
/// In the doorbell record, a request that firmware cannot take for the first (`MLX5_CQ_INIT_CMD_SN`).
const NO_REQUEST: u32 = 2 << 28;

/// Event types and subtypes (device.h `mlx5_event`).
pub mod event {
    pub const COMPLETION: u8 = 0x00;
    pub const CQ_ERROR: u8 = 0x04;
    pub const QP_CATASTROPHIC: u8 = 0x05;
    pub const PORT_CHANGE: u8 = 0x09;
    pub const PAGE_REQUEST: u8 = 0x0b;
    pub const QP_INVALID_REQUEST: u8 = 0x10;
    pub const QP_ACCESS_ERROR: u8 = 0x11;
    pub const MODULE: u8 = 0x16;
    pub const OVERHEATING: u8 = 0x17;

    pub const PORT_DOWN: u8 = 1;
    pub const PORT_ACTIVE: u8 = 4;
    pub const MODULE_ERROR: u8 = 3;
    /// The type of queue that failed, if it is a raw send queue.
    pub const SEND_QUEUE: u8 = 2;
}

/// Opcodes of a completion (`MLX5_CQE_*` of device.h).
mod finished {
    pub const SEND: u8 = 0;
    pub const RECEIVED_WRITE: u8 = 1;
    pub const RECEIVED: u8 = 2;
    pub const RECEIVED_IMMEDIATE: u8 = 3;
    pub const SEND_ERROR: u8 = 13;
}

fn new_ring(firmware: &mut Firmware, setup: &Setup, entries: u32, last_byte: u8) -> Result<(Ring, Buffer, NewRing)> {
    let memory = firmware.queue_memory(entries as usize * ENTRY_SIZE)?;
    let mut unused = [0; ENTRY_SIZE];
    unused[ENTRY_SIZE - 1] = last_byte;
    let context = NewRing::default().with_log_entries(entries.ilog2() as u8).with_uar(setup.uar);
    Ok((Ring::new(memory.clone(), entries, &unused), memory, context))
}

/// An event queue on interrupt vector 0.
pub struct EventQueue {
    pub number: u8,
    ring: Ring,
    registers: Arc<dyn Registers>,
    doorbells: usize,
}

impl EventQueue {
    pub fn create(firmware: &mut Firmware, setup: &Setup, entries: u32, kinds: &[u8]) -> Result<Self> {
        let (ring, memory, context) = new_ring(firmware, setup, entries, NO_EVENT)?;
        let context = context.with_events(kinds.iter().map(|kind| 1 << kind).sum());
        let number =
            firmware.create(&Command::with(CREATE_EQ, &context).listing(&memory, PAGE_SIZE), DESTROY_EQ)? as u8;
        Ok(Self { number, ring, registers: firmware.registers.clone(), doorbells: setup.doorbell(0) })
    }

    /// core/lib/eq.h `eq_update_ci`.
    fn ring_doorbell(&self, doorbell: usize) {
        self.registers.write_be32(self.doorbells + doorbell, u32::from(self.number) << 24 | self.ring.consumer_index());
    }

    pub fn pop(&mut self) -> Option<EventEntry> {
        self.ring.pop().map(EventEntry).inspect(|_| self.ring_doorbell(EQ_UPDATE))
    }

    /// Asks for an interrupt when there is an entry that has not been taken, and says whether there is none.
    pub fn arm(&self) -> bool {
        self.ring_doorbell(EQ_ARM);
        self.ring.is_empty()
    }
}

pub struct CompletionQueue {
    number: u32,
    ring: Ring,
    /// The consumer index, then the last request for an event.
    record: Buffer,
    registers: Arc<dyn Registers>,
    doorbell: usize,
    /// An Ethernet function has only raw queues, which are known by their user index.
    has_user_indexes: bool,
}

impl CompletionQueue {
    /// `entries` is a power of two.
    pub fn create(firmware: &mut Firmware, setup: &Setup, events: &EventQueue, entries: u32) -> Result<Self> {
        let (ring, memory, context) = new_ring(firmware, setup, entries, NO_COMPLETION)?;
        let record = firmware.queue_record()?;
        record.write_be32(4, NO_REQUEST);
        let context = context.with_event_queue(events.number.into()).with_doorbell_record(record.address());
        let number = firmware.create(&Command::with(CREATE_CQ, &context).listing(&memory, PAGE_SIZE), DESTROY_CQ)?;
        let (registers, doorbell) = (firmware.registers.clone(), setup.doorbell(CQ_DOORBELL));
        Ok(Self { number, ring, record, registers, doorbell, has_user_indexes: setup.is_ethernet() })
    }
}

impl Completions for CompletionQueue {
    fn number(&self) -> u32 {
        self.number
    }

    fn is_empty(&self) -> bool {
        self.ring.is_empty()
    }

    /// `mlx5_poll_one`. An opcode that we never asked for counts as an error.
    fn pop(&mut self) -> Option<Completed> {
        use finished::{RECEIVED, RECEIVED_IMMEDIATE, RECEIVED_WRITE, SEND, SEND_ERROR};
        let entry = Completion(self.ring.pop()?);
        self.record.write_be32(0, self.ring.consumer_index());
        let opcode = entry.opcode();
        let succeeded = matches!(opcode, SEND | RECEIVED_WRITE | RECEIVED | RECEIVED_IMMEDIATE);
        Some(Completed {
            qp: if self.has_user_indexes { entry.user_index() } else { entry.qp() },
            is_send: matches!(opcode, SEND | SEND_ERROR),
            index: entry.block_index(),
            error: (!succeeded).then(|| Syndrome { code: entry.syndrome(), vendor: entry.vendor_syndrome() }),
            length: entry.length(),
            immediate: matches!(opcode, RECEIVED_WRITE | RECEIVED_IMMEDIATE).then(|| entry.immediate()),
            was_write: opcode == RECEIVED_WRITE,
            source_qp: entry.source_qp(),
            source_lid: entry.source_lid(),
            service_level: entry.service_level(),
            path_bits: entry.path_bits(),
            has_global_header: entry.global_header() != 0,
            partition: Partition::Key(entry.pkey()),
        })
    }

    /// `mlx5_cq_arm`.
    fn arm(&self, events: u32) {
        let request = (events & 3) << 28 | self.ring.consumer_index();
        self.record.write_be32(4, request);
        barrier::to_device();
        self.registers.write64(self.doorbell, (u64::from(request) << 32 | u64::from(self.number)).to_be_bytes());
    }
}
