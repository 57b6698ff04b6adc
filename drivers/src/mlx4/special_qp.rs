//! QP0 or QP1 of one port: its rings, and its way to the ready state.
//!
//! Sources, in Linux drivers/infiniband/hw/mlx4/qp.c: `__mlx4_ib_modify_qp` for the context, `build_mlx_header` and
//! `set_mlx_icrc_seg` for a send.

use hw::barrier;
use mad::{Layout, MAD_SIZE, Packet, QP1_QKEY, lid};

use super::firmware::{Command, Firmware};
use super::hca::Hca;
use super::layouts::{DataSegment, QpTransition, RawControl};
use super::opcodes::{INIT2RTR_QP, RST2INIT_QP, RTR2RTS_QP, SQERR2RTS_QP};
use super::qp_context::{
    self, MTU_4096, QueueShape, SERVICE_RAW, STATE_INIT, STATE_READY_TO_RECEIVE, STATE_READY_TO_SEND,
};
use super::send_queue::{self, COMPLETE, Entry, OPCODE_SEND, SendQueue};
use crate::Result;
use crate::dma::Buffer;
use crate::headers::{GlobalHeader, Headers, ICRC_SIZE};

pub const SEND_ENTRIES: u32 = 256;
pub const RECEIVE_ENTRIES: u32 = 512;
/// Room for the longest request: control, headers with a GRH in two pieces, the MAD's address, and the ICRC.
const SEND_STRIDE: usize = 128;
/// `MLX4_IB_DEFAULT_QP0_SCHED_QUEUE`.
const QP0_SCHEDULE_QUEUE: u8 = 0x3f;
pub const MANAGEMENT_LANE: u8 = 15;
/// Every receive starts with room for a GRH.
const RECEIVE_SIZE: usize = GlobalHeader::SIZE + MAD_SIZE;
const RECEIVE_BUFFER_STRIDE: usize = RECEIVE_SIZE.next_multiple_of(64);
/// A receive has a second segment, which all share, for the rest of a packet as long as the largest MTU. A packet
/// that did not fit would put the queue pair in the error state, and any host on the fabric can send one.
const RECEIVE_STRIDE: usize = 2 * DataSegment::SIZE;
const OVERFLOW_SIZE: usize = 4096;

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
    sends: SendQueue,
    send_buffers: Buffer,
    completed: u32,
    /// A send has failed, and the card flushes the rest until it is told to go on.
    halted: bool,
    receive_buffers: Buffer,
    receive_record: Buffer,
    received: u32,
}

impl SpecialQp {
    /// Makes QP0 or QP1, as `role` says, ready to send and with every receive posted.
    pub fn create(hca: &mut Hca, role: u32, placement: &Placement) -> Result<Self> {
        let send = QueueShape { entries: SEND_ENTRIES, stride: SEND_STRIDE, cq: placement.send_cq };
        let receive = QueueShape { entries: RECEIVE_ENTRIES, stride: RECEIVE_STRIDE, cq: placement.receive_cq };
        // The queue with the wider stride comes first.
        let rings = hca.queue_memory(send.size() + receive.size())?;
        // `get_sqp_num`.
        let number = placement.first_special_qp + 2 * role + u32::from(placement.port - 1);
        let qp = Self {
            number,
            context: qp_context::common(hca, number, hca.protection_domain(), send, receive)
                .with_service_type(SERVICE_RAW)
                .with_mtu(MTU_4096)
                .with_log_max_message(11)
                .with_fast_registration(true),
            key: placement.key,
            sends: SendQueue::new(hca, number, rings.memory.part(0, send.size()), SEND_STRIDE),
            send_buffers: hca.firmware.pages(SEND_ENTRIES as usize * MAD_SIZE)?,
            completed: 0,
            halted: false,
            receive_buffers: hca.firmware.pages(RECEIVE_ENTRIES as usize * RECEIVE_BUFFER_STRIDE)?,
            receive_record: hca.firmware.doorbell_record()?,
            received: 0,
        };
        qp.prepare_receives(&rings.memory.part(send.size(), receive.size()), &hca.firmware.pages(OVERFLOW_SIZE)?);

        let initial = (qp.context.with_state(STATE_INIT))
            .with_has_pkey_index(true)
            .with_has_qkey(true)
            .with_qkey(qkey_of(role))
            .with_reserved_lkey(true)
            .with_doorbell_record(qp.receive_record.address())
            .with_mtt_offset(rings.offset);
        hca.firmware.send(Command::new(RST2INIT_QP).on(number), &initial)?;
        hca.firmware.on_unload(qp_context::reset(number));
        qp.offer_receives();

        let schedule_queue = match role {
            0 => QP0_SCHEDULE_QUEUE | (placement.port - 1) << 6,
            _ => qp_context::schedule_queue(placement.port, 0),
        };
        let receiving = (qp.context.with_state(STATE_READY_TO_RECEIVE))
            .with_schedule_queue(schedule_queue)
            .with_counter_index(qp_context::sink_counter(hca));
        hca.firmware.send(Command::new(INIT2RTR_QP).on(number), &receiving)?;
        hca.firmware.send(Command::new(RTR2RTS_QP).on(number), &qp.context.with_state(STATE_READY_TO_SEND))?;
        Ok(qp)
    }

    /// A receive entry always names the same buffer, so posting it again takes only the doorbell record.
    fn prepare_receives(&self, receive_ring: &Buffer, overflow: &Buffer) {
        for index in 0..RECEIVE_ENTRIES as usize {
            let address = self.receive_buffers.address() + (index * RECEIVE_BUFFER_STRIDE) as u64;
            let (first, second) = (index * RECEIVE_STRIDE, index * RECEIVE_STRIDE + DataSegment::SIZE);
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
        self.sends.posted().wrapping_sub(self.completed)
    }

    pub fn can_send(&self) -> bool {
        !self.halted && self.sends_in_flight() < SEND_ENTRIES - send_queue::headroom(SEND_STRIDE)
    }

    /// The packet sequence number of the next send.
    pub fn sequence_number(&self) -> u32 {
        self.sends.posted() & 0xff_ffff
    }

    /// Writes a request. There must be room for it.
    pub fn post(&mut self, headers: &Headers, packet: &Packet) {
        let buffer = (self.sends.posted() % SEND_ENTRIES) as usize * MAD_SIZE;
        self.send_buffers.store(buffer, packet);
        let route = headers.local();
        let control = RawControl::default()
            .with_lane_15(route.lane() == MANAGEMENT_LANE)
            .with_keep_source_lid(route.destination() == lid::PERMISSIVE)
            .with_service_level(route.service_level())
            .with_completion(COMPLETE)
            .with_destination_lid(route.destination());
        let mut entry = Entry::new(&control);
        entry.add_inline(headers.as_bytes());
        entry.add(&self.segment(self.send_buffers.address_of(buffer), MAD_SIZE));
        // The card fills in the ICRC.
        entry.add_inline(&[0; ICRC_SIZE]);
        self.sends.post(OPCODE_SEND, &mut entry);
    }

    pub fn announce(&mut self) {
        self.sends.announce();
    }

    /// Frees the oldest send. Returns `false` if `index` is not that one's.
    pub fn complete_send(&mut self, index: u16, failed: bool) -> bool {
        let is_oldest = self.sends_in_flight() > 0 && u32::from(index) % SEND_ENTRIES == self.completed % SEND_ENTRIES;
        if is_oldest {
            self.completed = self.completed.wrapping_add(1);
            self.halted |= failed;
        }
        is_oldest
    }

    /// Restarts a halted send queue once the card has flushed it (Linux core/mad.c `ib_mad_send_error`).
    pub fn resume_if_flushed(&mut self, firmware: &mut Firmware) -> Result<()> {
        if self.halted && self.sends_in_flight() == 0 {
            let resumed = firmware
                .send(Command::new(SQERR2RTS_QP).on(self.number), &self.context.with_state(STATE_READY_TO_SEND));
            resumed.map_err(|error| firmware.fail(format!("a send queue does not restart: {error}")))?;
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
