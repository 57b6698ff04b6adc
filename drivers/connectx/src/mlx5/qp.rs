//! InfiniBand queue pairs and their transitions (hw/mlx5/qp.c `create_kernel_qp`, `__mlx5_ib_modify_qp`; iPXE's golan.c
//! `golan_create_qp_aux`).

use hw::PAGE_SIZE;

use super::boot::Setup;
use super::command::Command;
use super::firmware::Firmware;
use super::layouts::QpContext;
use super::opcodes::{CREATE_QP, DESTROY_QP, INIT2RTR_QP, RST2INIT_QP, RTR2RTS_QP, TO_RESET_QP};
use super::send_queue::{BLOCK, SendQueue};
use crate::Result;
use crate::common::segments::ALIGNMENT;
use crate::dma::Buffer;
use ::verbs::provider::Connection;

/// Service types (qp.h `MLX5_QP_ST_*`).
pub const RELIABLE: u8 = 0;
pub const DATAGRAM: u8 = 2;
pub const QP0: u8 = 7;
pub const QP1: u8 = 8;
/// For packets that need a global header only to name a virtual port of our subnet.
pub const HOP_LIMIT: u8 = 1;
const MIGRATED: u8 = 3;
const MTU_256: u8 = 1;
const MTU_4096: u8 = 5;
const NO_RECEIVE_QUEUE: u8 = 3;
/// Asks for completions that name the queue pair by its number.
const NO_USER_INDEX: u32 = 0xff_ffff;
/// `MLX5_IB_ACK_REQ_FREQ`.
const LOG_ACK_REQUEST_FREQUENCY: u8 = 8;
/// `MLX5_ATOMIC_MODE_IB_COMP`.
const STANDARD_ATOMICS: u8 = 1;
/// `MLX5_QP_OPTPAR_RRE`, `RAE` and `RWE`.
const REMOTE_ACCESS_FIELDS: u32 = 0b111 << 1;

pub struct Plan {
    pub service_type: u8,
    pub domain: u32,
    pub port: u8,
    pub pkey_index: u16,
    pub qkey: u32,
    /// Whether its datagrams are to seem QP1's.
    pub speaks_for_qp1: bool,
    /// A power of two.
    pub send_blocks: u32,
    /// A power of two, or none.
    pub receive_entries: u32,
    pub receive_stride: usize,
    /// For sends, and for receives.
    pub cqs: [u32; 2],
}

pub struct Created {
    /// What every transition repeats.
    pub context: QpContext,
    pub sends: SendQueue,
    pub receive_ring: Buffer,
    pub record: Buffer,
}

/// Firmware that has a choice of clocks must be told to use its default (qp.h `mlx5_get_qp_default_ts`).
pub fn timestamp_format(capability: u8) -> u8 {
    (capability != 0).into()
}

/// Takes a reliable pair to INIT, and the others all the way.
pub fn create(firmware: &mut Firmware, setup: &Setup, plan: &Plan) -> Result<Created> {
    let (receive_size, send_size) =
        (plan.receive_entries as usize * plan.receive_stride, plan.send_blocks as usize * BLOCK);
    // The receive queue comes first.
    let (memory, record) = (firmware.queue_memory(receive_size + send_size)?, firmware.queue_record()?);
    let common = QpContext::default()
        .with_service_type(plan.service_type)
        .with_migration_state(MIGRATED)
        .with_domain(plan.domain)
        .with_send_cq(plan.cqs[0])
        .with_receive_cq(plan.cqs[1])
        .with_source_number(plan.speaks_for_qp1.into());
    let rings = common
        .with_uar(setup.uar)
        .with_doorbell_record(record.address())
        .with_log_send_blocks(plan.send_blocks.ilog2() as u8)
        .with_timestamp_format(timestamp_format(setup.capabilities.sq_ts_format()))
        .with_user_index(if setup.capabilities.cqe_version() == 0 { 0 } else { NO_USER_INDEX });
    let rings = match plan.receive_entries.checked_ilog2() {
        Some(log) => rings
            .with_log_receive_entries(log as u8)
            .with_log_receive_stride((plan.receive_stride / ALIGNMENT).ilog2() as u8),
        None => rings.with_receive_queue_type(NO_RECEIVE_QUEUE),
    };
    let number = firmware.create(&Command::with(CREATE_QP, &rings).listing(&memory, PAGE_SIZE), DESTROY_QP)?;

    let context = common
        .with_number(number)
        .with_port(plan.port)
        .with_pkey_index(plan.pkey_index)
        .with_log_ack_request_frequency(LOG_ACK_REQUEST_FREQUENCY);
    let context = match plan.service_type {
        RELIABLE => context,
        DATAGRAM => context.with_mtu(MTU_4096).with_log_max_message(12),
        _ => context.with_mtu(MTU_256).with_log_max_message(8),
    };
    let initial = if plan.service_type == RELIABLE { context } else { context.with_qkey(plan.qkey) };
    let initial = if receive_size == 0 { initial } else { initial.with_doorbell_record(record.address()) };
    firmware.run(&Command::with(RST2INIT_QP, &initial))?;
    firmware.on_release(reset(number));
    if plan.service_type != RELIABLE {
        make_ready(firmware, &context, &context)?;
    }
    let sends = SendQueue::new(firmware, setup, number, memory.part(receive_size, send_size), record.clone());
    Ok(Created { context, sends, receive_ring: memory.part(0, receive_size), record })
}

fn make_ready(firmware: &mut Firmware, to_receive: &QpContext, to_send: &QpContext) -> Result<()> {
    firmware.run(&Command::with(INIT2RTR_QP, to_receive))?;
    firmware.run(&Command::with(RTR2RTS_QP, to_send))
}

/// Takes a queue pair from any state back to reset.
pub fn reset(number: u32) -> Command {
    Command::new(TO_RESET_QP).on(number)
}

pub fn connect(
    firmware: &mut Firmware,
    setup: &Setup,
    context: &QpContext,
    connection: &Connection,
    is_global: bool,
) -> Result<()> {
    let (route, capabilities, log_reads) = (connection.route, &setup.capabilities, Connection::READS.ilog2() as u8);
    let mut to_receive = context
        .with_optional_fields(REMOTE_ACCESS_FIELDS)
        .with_remote_read(true)
        .with_remote_write(true)
        .with_remote_atomic(capabilities.atomic())
        .with_atomic_mode(if capabilities.atomic() { STANDARD_ATOMICS } else { 0 })
        .with_mtu(connection.mtu_code())
        .with_log_max_message(capabilities.log_max_msg())
        .with_remote_number(connection.remote_number)
        .with_remote_lid(route.to.lid)
        .with_service_level(route.sl)
        .with_log_reads_served(log_reads.min(capabilities.log_max_ra_res_qp()))
        .with_not_ready_timer(Connection::RNR_TIMER)
        .with_receive_psn(connection.receive_psn);
    if is_global {
        to_receive = to_receive.with_has_global_header(true).with_remote_gid(route.to.gid).with_hop_limit(HOP_LIMIT);
    }
    let to_send = context
        .with_ack_timeout(connection.retries.timeout_exponent)
        .with_retries(connection.retries.after_timeout)
        .with_not_ready_retries(connection.retries.after_not_ready)
        .with_log_reads_sent(log_reads.min(capabilities.log_max_ra_req_qp()))
        .with_send_psn(connection.send_psn);
    make_ready(firmware, &to_receive, &to_send)
}
