//! What the transitions of every queue pair share (Linux drivers/infiniband/hw/mlx4/qp.c `__mlx4_ib_modify_qp`).

use super::firmware::Command;
use super::hca::Hca;
use super::layouts::QpTransition;
use super::opcodes::TO_RESET_QP;

pub const STATE_INIT: u8 = 1;
pub const STATE_READY_TO_RECEIVE: u8 = 2;
pub const STATE_READY_TO_SEND: u8 = 3;
/// The service type of queue pairs whose headers software builds.
pub const SERVICE_RAW: u8 = 7;
pub const MTU_4096: u8 = 5;
const MIGRATED: u8 = 3;
/// The variant of 2RST_QP that returns no context.
const RESET_WITHOUT_OUTPUT: u8 = 2;

/// A work queue's size, and where its completions go.
#[derive(Clone, Copy)]
pub struct QueueShape {
    pub entries: u32,
    pub stride: usize,
    pub cq: u32,
}

impl QueueShape {
    pub fn size(&self) -> usize {
        self.entries as usize * self.stride
    }
}

/// What every transition repeats.
pub fn common(hca: &Hca, number: u32, domain: u32, send: QueueShape, receive: QueueShape) -> QpTransition {
    QpTransition::default()
        .with_migration_state(MIGRATED)
        .with_protection_domain(domain)
        .with_log_receive_entries(receive.entries.ilog2() as u8)
        .with_log_receive_stride((receive.stride / 16).ilog2() as u8)
        .with_log_send_entries(send.entries.ilog2() as u8)
        .with_log_send_stride((send.stride / 16).ilog2() as u8)
        .with_uar(hca.uar)
        .with_number(number)
        .with_ack_request_frequency(8)
        .with_send_cq(send.cq)
        .with_receive_cq(receive.cq)
}

/// `MLX4_IB_DEFAULT_SCHED_QUEUE`, for all but QP0.
pub fn schedule_queue(port: u8, service_level: u8) -> u8 {
    0x83 | (port - 1) << 6 | (service_level & 0xf) << 2
}

/// The last counter, which counts nothing.
pub fn sink_counter(hca: &Hca) -> u8 {
    let counters = if hca.capabilities.counters() { hca.capabilities.max_counters() } else { 0 };
    counters.wrapping_sub(1) as u8
}

/// Takes a queue pair from any state back to reset.
pub fn reset(number: u32) -> Command {
    Command::new(TO_RESET_QP).variant(RESET_WITHOUT_OUTPUT).on(number)
}
