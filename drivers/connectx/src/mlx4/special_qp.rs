//! QP0 or QP1 of one port: its rings, and its way to the ready state.
//!
//! Sources, in Linux drivers/infiniband/hw/mlx4/qp.c: `__mlx4_ib_modify_qp` for the context, `build_mlx_header` and
//! `set_mlx_icrc_seg` for a send.

use mad::lid;

use super::firmware::{Command, Firmware};
use super::hca::Hca;
use super::layouts::{QpTransition, RawControl};
use super::opcodes::{INIT2RTR_QP, RST2INIT_QP, RTR2RTS_QP, SQERR2RTS_QP};
use super::qp_context::{
    self, MTU_4096, QueueShape, SERVICE_RAW, STATE_INIT, STATE_READY_TO_RECEIVE, STATE_READY_TO_SEND,
};
use super::send_queue::{self, BLOCK, COMPLETE, SendQueue};
use crate::Result;
use crate::common::segments::{DataSegment, Entry, OPCODE_SEND};
use crate::common::special_qp::{
    Incoming, Outgoing, RECEIVE_ENTRIES, RECEIVE_STRIDE, SEND_ENTRIES, SpecialQp, qkey_of,
};
use crate::headers::{Headers, ICRC_SIZE};

/// Room for the longest request: control, headers with a GRH in two pieces, the MAD's address, and the ICRC.
const SEND_STRIDE: usize = 128;
/// `MLX4_IB_DEFAULT_QP0_SCHED_QUEUE`.
const QP0_SCHEDULE_QUEUE: u8 = 0x3f;
pub const MANAGEMENT_LANE: u8 = 15;

/// What the special queue pairs of one port share.
pub struct Placement {
    pub first_special_qp: u32,
    pub port: u8,
    pub key: u32,
    pub send_cq: u32,
    pub receive_cq: u32,
}

/// Makes QP0 or QP1, as `role` says, ready to send and with every receive posted.
pub fn create(hca: &mut Hca, role: u32, placement: &Placement) -> Result<SpecialQp<RawSends>> {
    let send = QueueShape { entries: SEND_ENTRIES, stride: SEND_STRIDE, cq: placement.send_cq };
    let receive = QueueShape { entries: RECEIVE_ENTRIES, stride: RECEIVE_STRIDE, cq: placement.receive_cq };
    // The queue with the wider stride comes first.
    let rings = hca.queue_memory(send.size() + receive.size())?;
    // `get_sqp_num`.
    let number = placement.first_special_qp + 2 * role + u32::from(placement.port - 1);
    let context = qp_context::common(hca, number, hca.protection_domain(), send, receive)
        .with_service_type(SERVICE_RAW)
        .with_mtu(MTU_4096)
        .with_log_max_message(11)
        .with_fast_registration(true);
    let queue = SendQueue::new(hca, number, rings.memory.part(0, send.size()), SEND_STRIDE);
    let outgoing = Outgoing::new(&mut hca.firmware, placement.key, SEND_ENTRIES - send_queue::headroom(SEND_STRIDE))?;
    let (receive_ring, record) = (rings.memory.part(send.size(), receive.size()), hca.firmware.doorbell_record()?);
    let incoming = Incoming::new(&mut hca.firmware, placement.key, &receive_ring, record.clone())?;

    let initial = (context.with_state(STATE_INIT))
        .with_has_pkey_index(true)
        .with_has_qkey(true)
        .with_qkey(qkey_of(role))
        .with_reserved_lkey(true)
        .with_doorbell_record(record.address())
        .with_mtt_offset(rings.offset);
    hca.firmware.send(Command::new(RST2INIT_QP).on(number), &initial)?;
    hca.firmware.on_unload(qp_context::reset(number));
    incoming.offer();

    let schedule_queue = match role {
        0 => QP0_SCHEDULE_QUEUE | (placement.port - 1) << 6,
        _ => qp_context::schedule_queue(placement.port, 0),
    };
    let receiving = (context.with_state(STATE_READY_TO_RECEIVE))
        .with_schedule_queue(schedule_queue)
        .with_counter_index(qp_context::sink_counter(hca));
    hca.firmware.send(Command::new(INIT2RTR_QP).on(number), &receiving)?;
    hca.firmware.send(Command::new(RTR2RTS_QP).on(number), &context.with_state(STATE_READY_TO_SEND))?;
    Ok(SpecialQp {
        number,
        role,
        pkey_index: 0,
        sends: RawSends { queue, context },
        outgoing,
        incoming: Some(incoming),
    })
}

/// A send queue for packets whose headers software builds.
pub struct RawSends {
    pub queue: SendQueue,
    context: QpTransition,
}

impl RawSends {
    /// The packet sequence number of the next send.
    pub fn sequence_number(&self) -> u32 {
        self.queue.posted() & 0xff_ffff
    }

    pub fn post(&mut self, headers: &Headers, mad: &DataSegment) {
        let route = headers.local();
        let control = RawControl::default()
            .with_lane_15(route.lane() == MANAGEMENT_LANE)
            .with_keep_source_lid(route.destination() == lid::PERMISSIVE)
            .with_service_level(route.service_level())
            .with_completion(COMPLETE)
            .with_destination_lid(route.destination());
        let mut entry = Entry::new(&control);
        entry.add_inline(headers.as_bytes(), BLOCK);
        entry.add(mad);
        // The card fills in the ICRC.
        entry.add_inline(&[0; ICRC_SIZE], BLOCK);
        self.queue.post(OPCODE_SEND, &mut entry);
    }

    pub fn resume(&self, firmware: &mut Firmware) -> Result<()> {
        let command = Command::new(SQERR2RTS_QP).on(self.context.number());
        firmware.send(command, &self.context.with_state(STATE_READY_TO_SEND))
    }
}
