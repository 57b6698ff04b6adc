//! A program's queue pair, and its transitions (Linux drivers/infiniband/hw/mlx4/qp.c `__mlx4_ib_modify_qp`).

use std::any::Any;
use std::sync::Arc;

use super::completion::Cq;
use super::require_infiniband;
use super::resources::{Held, Resources};
use super::work::{RECEIVE_STRIDE, Receives, Sends};
use crate::mlx4::adapter::Adapter;
use crate::mlx4::firmware::Command;
use crate::mlx4::hca::{Hca, Numbered};
use crate::mlx4::layouts::QpTransition;
use crate::mlx4::opcodes::{INIT2RTR_QP, RST2INIT_QP, RTR2RTS_QP};
use crate::mlx4::qp_context::{
    self, MTU_4096, QueueShape, SERVICE_RAW, STATE_INIT, STATE_READY_TO_RECEIVE, STATE_READY_TO_SEND,
};
use crate::mlx4::send_queue::{self, SendQueue};
use crate::mlx4::{Shared, ethernet};
use crate::notify::Listeners;
use crate::verbs::provider::{Connection, Parts, QueuePair, Shape};
use crate::verbs::{self, Transport};
use crate::{Error, Result};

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

struct Qp {
    resources: Resources,
    number: u32,
    context: QpTransition,
}

fn cq_number(handle: &dyn Any) -> verbs::Result<u32> {
    let cq = handle.downcast_ref::<Cq>();
    cq.map(|cq| cq.number).ok_or_else(|| verbs::Error::refused("a completion queue is of another provider"))
}

pub(in crate::mlx4) fn create(
    adapter: &Shared,
    listeners: Arc<Listeners>,
    domain: u32,
    shape: &Shape,
) -> verbs::Result<Parts> {
    let is_ethernet = shape.transport == Transport::RawEthernet;
    if !is_ethernet {
        require_infiniband(adapter, shape.port)?;
        let status = adapter.with(|adapter| adapter.port_status(shape.port))?;
        if usize::from(shape.pkey_index) >= status.pkeys.len() {
            return Err(verbs::Error::refused(format!("port {} has no P_Key {}", shape.port, shape.pkey_index)));
        }
    }
    // A datagram's address takes 48 bytes of each request.
    let stride = if shape.transport == Transport::Datagram { 256 } else { 128 };
    let entries = (shape.send_depth + send_queue::headroom(stride)).next_power_of_two();
    let send = QueueShape { entries, stride, cq: cq_number(shape.send_completions)? };
    let entries = shape.receive_depth.next_power_of_two();
    let receive = QueueShape { entries, stride: RECEIVE_STRIDE, cq: cq_number(shape.receive_completions)? };

    let (resources, (context, sends, receives)) =
        Resources::create(adapter, |hca, held| initialise(hca, held, domain, shape, [send, receive]))?;
    let qp = Qp { resources, number: context.number(), context };
    if is_ethernet {
        adapter.with(|adapter| {
            adapter.receivers.push((shape.port, qp.number));
            steer(adapter, shape.port).inspect_err(|_| _ = adapter.receivers.pop())
        })?;
    }
    Ok(Parts {
        queue_pair: Box::new(qp),
        sends: Box::new(Sends { queue: sends, is_ethernet, listeners }),
        receives: Box::new(receives),
    })
}

/// Takes a reliable pair to INIT, and the others all the way.
fn initialise(
    hca: &mut Hca,
    held: &mut Held,
    domain: u32,
    shape: &Shape,
    [send, receive]: [QueueShape; 2],
) -> Result<(QpTransition, SendQueue, Receives)> {
    // The context has four bits for the logarithm.
    let most = 1 << hca.capabilities.log_max_wqes().min(15);
    if send.entries.max(receive.entries) > most {
        let sends = most.saturating_sub(send_queue::headroom(send.stride));
        return Err(Error::Unsupported(format!("the card's queues hold at most {sends} sends and {most} receives")));
    }
    let kind = if shape.transport == Transport::Datagram { Numbered::DatagramQp } else { Numbered::Qp };
    let (number, record) = (held.number(hca, kind)?, held.record(hca)?);
    // The queue with the wider stride comes first.
    let rings = held.memory(hca.queue_memory(send.size() + receive.size())?);
    let sends = SendQueue::new(hca, number, rings.memory.part(0, send.size()), send.stride);
    let receives = Receives { ring: rings.memory.part(send.size(), receive.size()), record, posted: 0 };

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
    let initial =
        initial.with_state(STATE_INIT).with_doorbell_record(receives.record.address()).with_mtt_offset(rings.offset);
    hca.firmware.send(Command::new(RST2INIT_QP).on(number), &initial)?;
    held.undo = Some(qp_context::reset(number));
    if shape.transport != Transport::Reliable {
        make_ready(hca, context.with_schedule_queue(qp_context::schedule_queue(shape.port, 0)), context)?;
    }
    // The address vector of a reliable pair has the P_Key's index, and is written again when it is connected.
    Ok((context.with_pkey_index(initial.pkey_index()), sends, receives))
}

fn make_ready(hca: &mut Hca, to_receive: QpTransition, to_send: QpTransition) -> Result<()> {
    let to_receive = to_receive.with_state(STATE_READY_TO_RECEIVE).with_counter_index(qp_context::sink_counter(hca));
    hca.firmware.send(Command::new(INIT2RTR_QP).on(to_receive.number()), &to_receive)?;
    hca.firmware.send(Command::new(RTR2RTS_QP).on(to_send.number()), &to_send.with_state(STATE_READY_TO_SEND))
}

fn steer(adapter: &mut Adapter, port: u8) -> Result<()> {
    let qps: Vec<_> =
        adapter.receivers.iter().filter(|receiver| receiver.0 == port).map(|receiver| receiver.1).collect();
    ethernet::steer_all(&mut adapter.hca, port, &qps)
}

impl Qp {
    fn stop_steering(&self, adapter: &mut Adapter) -> Result<()> {
        let Some(index) = adapter.receivers.iter().position(|receiver| receiver.1 == self.number) else {
            return Ok(());
        };
        let (port, _) = adapter.receivers.remove(index);
        steer(adapter, port).map_err(|error| adapter.firmware().fail(error.to_string()))
    }
}

impl QueuePair for Qp {
    fn number(&self) -> u32 {
        self.number
    }

    fn connect(&self, connection: &Connection) -> verbs::Result<()> {
        let (route, log_reads) = (connection.route, Connection::READS.ilog2() as u8);
        let to_receive = (self.context)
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
        let to_send = (self.context)
            .with_optional_fields(optional::RETRIES_AND_TIMEOUT | optional::READS_SENT)
            .with_ack_timeout(connection.retries.timeout_exponent)
            .with_retries(connection.retries.after_timeout)
            .with_not_ready_retries(connection.retries.after_not_ready)
            .with_log_reads_sent(log_reads)
            .with_send_psn(connection.send_psn);
        Ok(self.resources.adapter.with(|Adapter { hca, .. }| {
            make_ready(hca, to_receive.with_log_max_message(hca.capabilities.log_max_message()), to_send)
        })?)
    }

    fn stop(&self) -> verbs::Result<()> {
        let stopped = self.resources.adapter.with(|adapter| {
            self.stop_steering(adapter)?;
            let firmware = adapter.firmware();
            firmware.run(qp_context::reset(self.number)).map_err(|error| firmware.fail(error.to_string()))
        });
        match stopped {
            Err(error) if !self.resources.adapter.stop_if_failed()? => Err(error.into()),
            _ => Ok(()),
        }
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        // A failure is the card's, which everyone hears of.
        let _ = self.resources.adapter.with(|adapter| self.stop_steering(adapter));
    }
}
