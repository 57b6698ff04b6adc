//! QP0 or QP1 of one port: its rings, and its way to the ready state.
//!
//! Sources, in Linux drivers/infiniband/hw/mlx4/qp.c: `set_kernel_sq_size` and `stamp_send_wqe` for the rings,
//! `__mlx4_ib_modify_qp` for the context, `build_mlx_header` and `_mlx4_ib_post_send` for a send.

use std::sync::Arc;

use hw::{Registers, barrier};
use mad::{Layout, MAD_SIZE, Packet, QP1_QKEY, lid};

use super::firmware::{Command, Firmware};
use super::hca::Hca;
use super::layouts::{DataSegment, QpTransition, RawControl};
use super::opcodes::{INIT2RTR_QP, RST2INIT_QP, RTR2RTS_QP, SQERR2RTS_QP, TO_RESET_QP};
use crate::Result;
use crate::dma::Buffer;
use crate::headers::{GlobalHeader, Headers, ICRC_SIZE};

pub const SEND_ENTRIES: u32 = 256;
pub const RECEIVE_ENTRIES: u32 = 512;
/// Room for the longest request: control, headers with a GRH in two pieces, the MAD's address, and the ICRC.
const SEND_STRIDE: usize = 128;
/// The card reads 2 KiB ahead, so that much and one entry more are kept free and stamped.
const SEND_HEADROOM: u32 = 2048 / SEND_STRIDE as u32 + 1;
/// The unit in which the card reads ahead. It ignores a block that starts with the stamp.
const BLOCK: usize = 64;
const STAMP: u32 = u32::MAX;
const OWNER_BIT: u32 = 1 << 31;
const INLINE: u32 = 1 << 31;
const OPCODE_SEND: u32 = 0x0a;
const ALWAYS_COMPLETE: u8 = 3;
const SEND_DOORBELL: usize = 0x14;
pub const MANAGEMENT_LANE: u8 = 15;
/// Every receive starts with room for a GRH.
const RECEIVE_SIZE: usize = GlobalHeader::SIZE + MAD_SIZE;
const RECEIVE_BUFFER_STRIDE: usize = RECEIVE_SIZE.next_multiple_of(64);
/// A receive has a second segment, which all share, for the rest of a packet as long as the largest MTU. A packet
/// that did not fit would put the queue pair in the error state, and any host on the fabric can send one.
const RECEIVE_STRIDE: usize = 2 * DataSegment::SIZE;
const OVERFLOW_SIZE: usize = 4096;

const STATE_INIT: u8 = 1;
const STATE_READY_TO_RECEIVE: u8 = 2;
const STATE_READY_TO_SEND: u8 = 3;
const SERVICE_RAW: u8 = 7;
const MIGRATED: u8 = 3;
pub const MTU_4096: u8 = 5;
/// The variant of 2RST_QP that returns no context.
const RESET_WITHOUT_OUTPUT: u8 = 2;

/// What the special queue pairs of one port share.
pub struct Placement {
    pub first_special_qp: u32,
    pub port: u8,
    pub key: u32,
    pub send_cq: u32,
    pub receive_cq: u32,
}

pub struct SpecialQp {
    /// The card's number for it.
    pub number: u32,
    context: QpTransition,
    key: u32,
    send_ring: Buffer,
    send_buffers: Buffer,
    /// Counts of sends: written, announced by the doorbell, and completed.
    posted: u32,
    announced: u32,
    completed: u32,
    /// A send has failed, and the card flushes the rest until it is told to go on.
    halted: bool,
    doorbells: Arc<dyn Registers>,
    doorbell: usize,
    receive_buffers: Buffer,
    receive_record: Buffer,
    received: u32,
}

impl SpecialQp {
    /// Makes QP0 or QP1, as `role` says, ready to send and with every receive posted.
    pub fn create(hca: &mut Hca, role: u32, placement: &Placement) -> Result<Self> {
        let (send_size, receive_size) =
            (SEND_ENTRIES as usize * SEND_STRIDE, RECEIVE_ENTRIES as usize * RECEIVE_STRIDE);
        // The queue with the wider stride comes first.
        let (rings, translations) = hca.queue_memory(send_size + receive_size)?;
        // `get_sqp_num`.
        let number = placement.first_special_qp + 2 * role + u32::from(placement.port - 1);
        let qp = Self {
            number,
            context: common_context(hca, number, placement),
            key: placement.key,
            send_ring: rings.part(0, send_size),
            send_buffers: hca.firmware.pages(SEND_ENTRIES as usize * MAD_SIZE)?,
            posted: 0,
            announced: 0,
            completed: 0,
            halted: false,
            doorbells: hca.doorbells.clone(),
            doorbell: hca.doorbell(SEND_DOORBELL),
            receive_buffers: hca
                .firmware
                .pages(RECEIVE_ENTRIES as usize * RECEIVE_BUFFER_STRIDE)?,
            receive_record: hca.firmware.doorbell_record()?,
            received: 0,
        };
        qp.prepare_rings(&rings.part(send_size, receive_size), &hca.firmware.pages(OVERFLOW_SIZE)?);

        let initial = (qp.context.with_state(STATE_INIT))
            .with_has_pkey_index(true)
            .with_has_qkey(true)
            .with_qkey(qkey_of(role))
            .with_reserved_lkey(true)
            .with_doorbell_record(qp.receive_record.address())
            .with_mtt_offset(translations);
        hca.firmware.send(Command::new(RST2INIT_QP).on(number), &initial)?;
        hca.firmware.on_unload(Command::new(TO_RESET_QP).variant(RESET_WITHOUT_OUTPUT).on(number));
        qp.offer_receives();

        // `MLX4_IB_DEFAULT_QP0_SCHED_QUEUE` and `MLX4_IB_DEFAULT_SCHED_QUEUE`; the last counter counts nothing.
        let schedule_queue = (placement.port - 1) << 6 | if role == 0 { 0x3f } else { 0x83 };
        let counters =
            if hca.capabilities.counters() { hca.capabilities.max_counters() } else { 0 };
        let receiving = (qp.context.with_state(STATE_READY_TO_RECEIVE))
            .with_schedule_queue(schedule_queue)
            .with_counter_index(counters.wrapping_sub(1) as u8);
        hca.firmware.send(Command::new(INIT2RTR_QP).on(number), &receiving)?;
        hca.firmware.send(
            Command::new(RTR2RTS_QP).on(number),
            &qp.context.with_state(STATE_READY_TO_SEND),
        )?;
        Ok(qp)
    }

    /// A receive entry always names the same buffer, so posting it again takes only the doorbell record.
    fn prepare_rings(&self, receive_ring: &Buffer, overflow: &Buffer) {
        let whole_entry = RawControl::default().with_size((SEND_STRIDE / 16) as u8);
        for index in 0..SEND_ENTRIES {
            self.send_ring.store(send_offset(index), &whole_entry);
            self.send_ring.write_be32(send_offset(index), OWNER_BIT);
            self.send_ring.write_be32(send_offset(index) + BLOCK, STAMP);
        }
        for index in 0..RECEIVE_ENTRIES as usize {
            let address = self.receive_buffers.address() + (index * RECEIVE_BUFFER_STRIDE) as u64;
            let (first, second) =
                (index * RECEIVE_STRIDE, index * RECEIVE_STRIDE + DataSegment::SIZE);
            receive_ring.store(first, &self.segment(address, RECEIVE_SIZE));
            receive_ring.store(second, &self.segment(overflow.address(), OVERFLOW_SIZE));
        }
    }

    fn segment(&self, address: u64, length: usize) -> DataSegment {
        DataSegment::default().with_length(length as u32).with_key(self.key).with_address(address)
    }

    fn offer_receives(&self) {
        barrier::to_device();
        self.receive_record.write_be32(0, self.received.wrapping_add(RECEIVE_ENTRIES) & 0xffff);
    }

    pub fn sends_in_flight(&self) -> u32 {
        self.posted.wrapping_sub(self.completed)
    }

    pub fn can_send(&self) -> bool {
        !self.halted && self.sends_in_flight() < SEND_ENTRIES - SEND_HEADROOM
    }

    /// The packet sequence number of the next send.
    pub fn sequence_number(&self) -> u32 {
        self.posted & 0xff_ffff
    }

    /// Writes a request. There must be room for it.
    pub fn post(&mut self, headers: &Headers, packet: &Packet) {
        let buffer = (self.posted % SEND_ENTRIES) as usize * MAD_SIZE;
        self.send_buffers.store(buffer, packet);
        let entry = send_entry(
            headers,
            &self.segment(self.send_buffers.address() + buffer as u64, MAD_SIZE),
        );
        self.send_ring
            .write_be32(send_offset(self.posted.wrapping_add(SEND_HEADROOM)) + BLOCK, STAMP);

        // The first word of each block makes the block valid, so it goes last.
        let offset = send_offset(self.posted);
        self.send_ring.write(offset + 4, &entry[4..BLOCK]);
        self.send_ring.write(offset + BLOCK + 4, &entry[BLOCK + 4..]);
        barrier::to_device();
        self.send_ring.write(offset + BLOCK, &entry[BLOCK..BLOCK + 4]);
        barrier::to_device();
        let owner = if self.posted & SEND_ENTRIES == 0 { 0 } else { OWNER_BIT };
        self.send_ring.write_be32(offset, owner | OPCODE_SEND);
        self.posted = self.posted.wrapping_add(1);
    }

    /// Rings the doorbell, if anything has been posted since the last time.
    pub fn announce(&mut self) {
        if self.announced != self.posted {
            self.announced = self.posted;
            barrier::to_device();
            self.doorbells.write_be32(self.doorbell, self.number << 8);
        }
    }

    /// Frees the oldest send. Returns `false` if `index` is not that one's.
    pub fn complete_send(&mut self, index: u16, failed: bool) -> bool {
        let is_oldest = self.sends_in_flight() > 0
            && u32::from(index) % SEND_ENTRIES == self.completed % SEND_ENTRIES;
        if is_oldest {
            self.completed = self.completed.wrapping_add(1);
            self.halted |= failed;
        }
        is_oldest
    }

    /// Restarts a halted send queue once the card has flushed it (Linux core/mad.c `ib_mad_send_error`).
    pub fn resume_if_flushed(&mut self, firmware: &mut Firmware) -> Result<()> {
        if self.halted && self.sends_in_flight() == 0 {
            let resumed = firmware.send(
                Command::new(SQERR2RTS_QP).on(self.number),
                &self.context.with_state(STATE_READY_TO_SEND),
            );
            resumed.map_err(|error| {
                firmware.fail(format!("a send queue does not restart: {error}"))
            })?;
            self.halted = false;
        }
        Ok(())
    }

    /// Copies the oldest receive out, and gives its buffer back. Receives complete in order.
    pub fn take_received(&mut self, global: Option<&mut GlobalHeader>, packet: &mut Packet) {
        let offset = (self.received % RECEIVE_ENTRIES) as usize * RECEIVE_BUFFER_STRIDE;
        if let Some(global) = global {
            self.receive_buffers.read(offset, &mut global.0);
        }
        self.receive_buffers.read(offset + GlobalHeader::SIZE, &mut packet.0);
        barrier::from_device();
        self.received = self.received.wrapping_add(1);
        self.offer_receives();
    }
}

/// The Q_Key of QP0 or QP1 (Linux core/mad.c `ib_mad_port_start`).
pub fn qkey_of(role: u32) -> u32 {
    if role == 0 { 0 } else { QP1_QKEY }
}

fn send_offset(count: u32) -> usize {
    (count % SEND_ENTRIES) as usize * SEND_STRIDE
}

/// What every transition repeats.
fn common_context(hca: &Hca, number: u32, placement: &Placement) -> QpTransition {
    QpTransition::default()
        .with_service_type(SERVICE_RAW)
        .with_migration_state(MIGRATED)
        .with_protection_domain(hca.protection_domain())
        .with_mtu(MTU_4096)
        .with_log_max_message(11)
        .with_log_receive_entries(RECEIVE_ENTRIES.ilog2() as u8)
        .with_log_receive_stride((RECEIVE_STRIDE / 16).ilog2() as u8)
        .with_log_send_entries(SEND_ENTRIES.ilog2() as u8)
        .with_log_send_stride((SEND_STRIDE / 16).ilog2() as u8)
        .with_uar(hca.uar)
        .with_number(number)
        .with_ack_request_frequency(8)
        .with_fast_registration(true)
        .with_send_cq(placement.send_cq)
        .with_receive_cq(placement.receive_cq)
}

/// A request, but for its first word: control, the headers inline, the MAD by address, and room for the ICRC.
fn send_entry(headers: &Headers, mad: &DataSegment) -> [u8; SEND_STRIDE] {
    let mut entry = [0; SEND_STRIDE];
    let mut end = RawControl::SIZE;
    let mut append = |bytes: &[u8], alignment: usize| {
        entry[end..][..bytes.len()].copy_from_slice(bytes);
        end = (end + bytes.len()).next_multiple_of(alignment);
    };
    // An inline segment may not cross into the next block.
    for piece in headers.as_bytes().chunks(BLOCK - RawControl::SIZE - 4) {
        append(&(INLINE | piece.len() as u32).to_be_bytes(), 1);
        append(piece, 16);
    }
    append(&mad.0, 16);
    append(&(INLINE | ICRC_SIZE as u32).to_be_bytes(), 16);

    let route = headers.local();
    let control = RawControl::default()
        .with_size((end / 16) as u8)
        .with_lane_15(route.lane() == MANAGEMENT_LANE)
        .with_keep_source_lid(route.destination() == lid::PERMISSIVE)
        .with_service_level(route.service_level())
        .with_completion(ALWAYS_COMPLETE)
        .with_destination_lid(route.destination());
    entry[..RawControl::SIZE].copy_from_slice(&control.0);
    entry
}
