//! A program's queue pair, and its transitions (Linux drivers/infiniband/hw/mlx4/qp.c `__mlx4_ib_modify_qp`).

use super::Held;
use super::work::Sends;
use crate::common::segments::{RECEIVE_STRIDE, Receives};
use crate::common::verbs::NewPair;
use crate::mlx4::Mlx4;
use crate::mlx4::firmware::Command;
use crate::mlx4::hca::{Hca, Numbered};
use crate::mlx4::layouts::QpTransition;
use crate::mlx4::opcodes::{INIT2RTR_QP, RST2INIT_QP, RTR2RTS_QP};
use crate::mlx4::qp_context::{
    self, MTU_4096, QueueShape, SERVICE_RAW, STATE_INIT, STATE_READY_TO_RECEIVE, STATE_READY_TO_SEND,
};
use crate::mlx4::send_queue::{self, SendQueue};
use crate::{Error, Result};
use ::verbs::Transport;
use ::verbs::provider::{Connection, Shape};

const SERVICE_RELIABLE: u8 = 0;
const SERVICE_DATAGRAM: u8 = 3;
const ALL_REMOTE_ACCESS: u8 = 0b111;

/// `mlx4_qp_optpar` of include/linux/mlx4/qp.h.
mod optional {
    pub const REMOTE_ACCESS: u32 = 0b111 << 1;
    pub const NOT_READY_TIMER: u32 = 1 << 6;
    pub const PATH: u32 = 1 << 7 | 1 << 16;
    pub const READS_SENT: u32 = 1 << 8;
    pub const READS_SERVED: u32 = 1 << 9;
    pub const RETRIES_AND_TIMEOUT: u32 = 0b111 << 12;
}

/// Takes a reliable pair to INIT, and the others all the way.
pub(super) fn create(
    hca: &mut Hca,
    held: &mut Held,
    domain: u32,
    shape: &Shape,
    cqs: [u32; 2],
) -> Result<NewPair<Mlx4>> {
    // A datagram's address takes 48 bytes of each request.
    let stride = if shape.transport == Transport::Datagram { 256 } else { 128 };
    let entries = (shape.send_depth + send_queue::headroom(stride)).next_power_of_two();
    let send = QueueShape { entries, stride, cq: cqs[0] };
    let receive = QueueShape { entries: shape.receive_depth.next_power_of_two(), stride: RECEIVE_STRIDE, cq: cqs[1] };
    // The context has four bits for the logarithm.
    let most = 1 << hca.capabilities.log_max_wqes().min(15);
    if send.entries.max(receive.entries) > most {
        let sends = most.saturating_sub(send_queue::headroom(send.stride));
        return Err(Error::Unsupported(format!("the card's queues hold at most {sends} sends and {most} receives")));
    }
    let (number, record) = (held.number(hca, Numbered::Qp)?, held.record(hca)?);
    // The queue with the wider stride comes first.
    let rings = held.memory(hca.queue_memory(send.size() + receive.size())?);
    let queue = SendQueue::new(hca, number, rings.memory.part(0, send.size()), send.stride);
    let sends = Sends { queue, is_ethernet: shape.transport == Transport::RawEthernet };
    let receives = Receives::new(rings.memory.part(send.size(), receive.size()), record.clone());

    let context = qp_context::common(hca, number, domain, send, receive);
    let context = match shape.transport {
        Transport::Reliable => context.with_service_type(SERVICE_RELIABLE),
        Transport::Datagram => context.with_service_type(SERVICE_DATAGRAM).with_mtu(MTU_4096).with_log_max_message(13),
        Transport::RawEthernet => {
            context.with_service_type(SERVICE_RAW).with_mtu(7).with_log_max_message(31).with_is_ethernet(true)
        }
    };
    let initial = match shape.transport {
        Transport::Reliable => {
            context.with_optional_fields(optional::REMOTE_ACCESS).with_remote_access(ALL_REMOTE_ACCESS)
        }
        Transport::Datagram => context.with_has_qkey(true).with_qkey(shape.qkey),
        Transport::RawEthernet => context.with_keep_vlan_tags(true),
    };
    let initial = match shape.transport {
        Transport::RawEthernet => initial,
        _ => initial.with_has_pkey_index(true).with_pkey_index(shape.pkey_index as u8),
    };
    let initial = initial.with_state(STATE_INIT).with_doorbell_record(record.address()).with_mtt_offset(rings.offset);
    hca.firmware.send(Command::new(RST2INIT_QP).on(number), &initial)?;
    held.undo = Some(qp_context::reset(number));
    if shape.transport != Transport::Reliable {
        make_ready(hca, context.with_schedule_queue(qp_context::schedule_queue(shape.port, 0)), context)?;
    }
    // The address vector of a reliable pair has the P_Key's index, and is written again when it is connected.
    Ok(NewPair { pair: context.with_pkey_index(initial.pkey_index()), number, completion_key: number, sends, receives })
}

fn make_ready(hca: &mut Hca, to_receive: QpTransition, to_send: QpTransition) -> Result<()> {
    let to_receive = to_receive.with_state(STATE_READY_TO_RECEIVE).with_counter_index(qp_context::sink_counter(hca));
    hca.firmware.send(Command::new(INIT2RTR_QP).on(to_receive.number()), &to_receive)?;
    hca.firmware.send(Command::new(RTR2RTS_QP).on(to_send.number()), &to_send.with_state(STATE_READY_TO_SEND))
}

pub fn connect(hca: &mut Hca, context: &QpTransition, connection: &Connection) -> Result<()> {
    let (route, log_reads) = (connection.route, Connection::READS.ilog2() as u8);
    let to_receive = context
        .with_optional_fields(
            optional::REMOTE_ACCESS | optional::NOT_READY_TIMER | optional::PATH | optional::READS_SERVED,
        )
        .with_mtu(connection.mtu_code())
        .with_remote_number(connection.remote_number)
        .with_remote_lid(route.to.lid)
        .with_schedule_queue(qp_context::schedule_queue(route.port, route.sl))
        .with_remote_access(ALL_REMOTE_ACCESS)
        .with_log_reads_served(log_reads)
        .with_not_ready_timer(Connection::RNR_TIMER)
        .with_receive_psn(connection.receive_psn);
    let to_send = context
        .with_optional_fields(optional::RETRIES_AND_TIMEOUT | optional::READS_SENT)
        .with_ack_timeout(connection.retries.timeout_exponent)
        .with_retries(connection.retries.after_timeout)
        .with_not_ready_retries(connection.retries.after_not_ready)
        .with_log_reads_sent(log_reads)
        .with_send_psn(connection.send_psn);
    make_ready(hca, to_receive.with_log_max_message(hca.capabilities.log_max_message()), to_send)
}
