//! A queue pair's context, and its changes of state (Linux hw/mlx4/qp.c `__mlx4_ib_modify_qp`, `_mlx4_set_path` and
//! `mlx4_ib_query_qp`; mlx4/qp.c `__mlx4_qp_modify`).

use control::QpState::{Init, Reset, Rtr, Rts, Sqd, Sqe};
use control::{AhAttr, MigrationState, QpAttr, QpAttrMask as M, QpInit, QpState, QpType};
use mad::GlobalRoute;
use queues::{Path, WqSize};

use super::firmware::{Command, Firmware};
use super::hca::Hca;
use super::layouts::{AddressPath, QpContext};
use super::opcodes::*;
use crate::Result;
use crate::common::qp::{
    DRAINING, LOG_ACK_REQUEST_FREQUENCY, MTU_4096, Transition, access_of, log_depth, migration_code, migration_of,
    optpar, state_code, state_of,
};

/// Service types (`MLX4_QP_ST_*`). Software builds the headers of the last.
const RC: u8 = 0;
const UC: u8 = 1;
const UD: u8 = 3;
const XRC: u8 = 6;
const MLX: u8 = 7;
/// What Linux gives as the size and stride of a receive queue that is not there (`__mlx4_ib_modify_qp`).
const NO_RQ: u8 = 0xfc;
/// `MLX4_IB_DEFAULT_SCHED_QUEUE` and `MLX4_IB_DEFAULT_QP0_SCHED_QUEUE`.
const SCHEDULE_QUEUE: u8 = 0x83;
const QP0_SCHEDULE_QUEUE: u8 = 0x3f;
/// `MLX4_STAT_RATE_OFFSET`, and the code of 2.5 Gb/s.
const RATE_OFFSET: u8 = 5;
const LOWEST_RATE: u8 = 2 + RATE_OFFSET;
/// In the input modifier of RTS2SQD_QP.
const NOTIFY_WHEN_DRAINED: u32 = 1 << 31;
/// The op_mod of 2RST_QP that returns no context.
const RESET_WITHOUT_OUTPUT: u8 = 2;

pub struct Qp {
    qp_type: QpType,
    pub blocks_loopback: bool,
    /// What every transition repeats.
    common: QpContext,
    /// Where its rings are, which the first transition tells.
    record: u64,
    mtt_offset: u64,
    /// Of an XRC target. The first transition tells this too.
    xrcd: u16,
    /// The last counter, which counts nothing.
    sink_counter: u8,
    log_max_message: u8,
    rates: u16,
}

fn log_stride(queue: WqSize) -> u8 {
    (queue.stride / 16).ilog2() as u8
}

fn schedule_queue(port: u8, sl: u8) -> u8 {
    SCHEDULE_QUEUE | (port - 1) << 6 | sl << 2
}

/// Takes a queue pair from any state back to reset.
pub fn reset(number: u32) -> Command {
    Command::new(TO_RESET_QP).op_mod(RESET_WITHOUT_OUTPUT).on(number)
}

impl Qp {
    /// Firmware hears of it at its first transition.
    pub fn new(hca: &Hca, number: u32, init: &QpInit, mtt_offset: u64) -> Self {
        let rq = init.receive.entries.checked_ilog2().map(|log| (log as u8) << 3 | log_stride(init.receive));
        let srq = init.srq.filter(|_| !matches!(init.qp_type, QpType::XrcInitiator | QpType::XrcTarget));
        let record = if rq.is_some() { init.record } else { 0 };
        let common = QpContext::default()
            .with_protection_domain(init.pd)
            .with_rq_size_stride(rq.unwrap_or(NO_RQ))
            .with_has_srq(srq.is_some())
            .with_invalid_credits(srq.is_some())
            .with_srq(srq.unwrap_or(0))
            .with_log_send_entries(init.send.entries.ilog2() as u8)
            .with_log_send_stride(log_stride(init.send))
            .with_uar(init.uar)
            .with_number(number)
            .with_ack_request_frequency(LOG_ACK_REQUEST_FREQUENCY)
            .with_send_cq(init.send_cq)
            .with_receive_cq(init.receive_cq);
        let common = match init.qp_type {
            QpType::Rc => common.with_service_type(RC),
            QpType::Uc => common.with_service_type(UC),
            QpType::XrcInitiator | QpType::XrcTarget => common.with_service_type(XRC),
            QpType::Ud => common.with_service_type(UD).with_mtu(MTU_4096).with_log_max_message(13),
            QpType::RawPacket => common.with_service_type(MLX).with_mtu(7).with_log_max_message(31),
            QpType::Smi | QpType::Gsi => {
                common.with_service_type(MLX).with_mtu(MTU_4096).with_log_max_message(11).with_fast_registration(true)
            }
        };
        let card = &hca.capabilities;
        let sink_counter = if card.counters() { card.max_counters() } else { 0 }.wrapping_sub(1) as u8;
        let (log_max_message, rates) = (card.log_max_message(), card.static_rates());
        Self {
            qp_type: init.qp_type,
            blocks_loopback: init.blocks_loopback,
            common,
            record,
            mtt_offset,
            xrcd: 0,
            sink_counter,
            log_max_message,
            rates,
        }
    }

    #[must_use]
    pub fn in_xrcd(self, xrcd: u32) -> Self {
        Self { xrcd: xrcd as u16, ..self }
    }

    pub fn number(&self) -> u32 {
        self.common.number()
    }

    pub fn modify(&self, firmware: &mut Firmware, transition: &Transition) -> Result<()> {
        let opcode = match (transition.from, transition.attr.state) {
            (_, Reset) => return firmware.run(reset(self.number())).map(drop),
            (_, QpState::Error) => TO_ERROR_QP,
            (Reset, _) => RST2INIT_QP,
            (Init, Init) => INIT2INIT_QP,
            (Init, _) => INIT2RTR_QP,
            (Rtr, _) => RTR2RTS_QP,
            (Rts, Sqd) => RTS2SQD_QP,
            (Rts, _) => RTS2RTS_QP,
            (Sqd, Sqd) => SQD2SQD_QP,
            (Sqd, _) => SQD2RTS_QP,
            (Sqe | QpState::Error, _) => SQERR2RTS_QP,
        };
        let notifies = transition.given(M::EN_SQD_ASYNC_NOTIFY, transition.attr.notify_when_drained);
        let command = Command::new(opcode).on(self.number() | if notifies { NOTIFY_WHEN_DRAINED } else { 0 });
        firmware.send(command, &self.context(transition))
    }

    fn context(&self, transition: &Transition) -> QpContext {
        let (attr, mask) = (&transition.attr, transition.mask);
        let moves_to_another_port = transition.is(Sqd, Sqd) && mask.contains(M::PORT);
        let migration: MigrationState = transition.given(M::PATH_MIG_STATE, attr.migration_state);
        let mut context = (self.common.with_state(state_code(attr.state)))
            .with_optional_fields(transition.optional_fields() | if moves_to_another_port { optpar::PORT } else { 0 })
            .with_migration_state(migration_code(migration))
            .with_path(self.primary_path(transition, moves_to_another_port))
            .with_remote_number(transition.given(M::DEST_QPN, attr.dest_qp))
            .with_retries(transition.given(M::RETRY_CNT, attr.retry_count))
            .with_rnr_retries(transition.given(M::RNR_RETRY, attr.rnr_retry))
            .with_log_sra_max(transition.given(M::MAX_QP_RD_ATOMIC, log_depth(attr.max_rd_atomic)))
            .with_log_rra_max(transition.given(M::MAX_DEST_RD_ATOMIC, log_depth(attr.max_dest_rd_atomic)))
            .with_remote_access(transition.access_bits())
            .with_rnr_timer(transition.given(M::MIN_RNR_TIMER, attr.min_rnr_timer))
            .with_send_psn(transition.given(M::SQ_PSN, attr.sq_psn))
            .with_receive_psn(transition.given(M::RQ_PSN, attr.rq_psn))
            .with_qkey(transition.given(M::QKEY, attr.qkey));
        if mask.contains(M::PATH_MTU) {
            context = context.with_mtu(attr.path_mtu).with_log_max_message(self.log_max_message);
        }
        if mask.contains(M::ALT_PATH) {
            let path = self.path(&attr.alt_address, attr.alt_address.path.port);
            context.set_alt_path(path.with_pkey_index(attr.alt_pkey_index as u8).with_ack_timeout(attr.alt_timeout));
        }
        if transition.is(Reset, Init) {
            context = (context.with_doorbell_record(self.record).with_mtt_offset(self.mtt_offset))
                .with_xrcd(self.xrcd)
                .with_reserved_lkey(matches!(self.qp_type, QpType::Smi | QpType::Gsi))
                .with_keep_vlan_tags(self.qp_type == QpType::RawPacket);
        }
        context
    }

    fn primary_path(&self, transition: &Transition, moves_to_another_port: bool) -> AddressPath {
        let attr = &transition.attr;
        let path = match self.qp_type {
            _ if transition.mask.contains(M::AV) => self.path(&attr.address, attr.port),
            // `mlx4_set_sched`.
            _ if moves_to_another_port => AddressPath::default().with_schedule_queue((attr.port - 1) << 6),
            _ if !transition.is(Init, Rtr) => AddressPath::default(),
            QpType::Smi => AddressPath::default().with_schedule_queue(QP0_SCHEDULE_QUEUE | (attr.port - 1) << 6),
            _ => AddressPath::default().with_schedule_queue(schedule_queue(attr.port, 0)),
        };
        path.with_pkey_index(transition.given(M::PKEY_INDEX, attr.pkey_index as u8))
            .with_ack_timeout(transition.given(M::TIMEOUT, attr.timeout))
            .with_counter_index(if transition.is(Init, Rtr) { self.sink_counter } else { 0 })
            .with_is_ethernet(self.qp_type == QpType::RawPacket)
    }

    fn path(&self, AhAttr { path, static_rate }: &AhAttr, port: u8) -> AddressPath {
        let is_supported = |code: &u8| self.rates.checked_shr((*code).into()).is_some_and(|rates| rates & 1 == 1);
        let rate = (LOWEST_RATE..=static_rate + RATE_OFFSET).rev().find(is_supported).unwrap_or(LOWEST_RATE);
        let global = path.global.unwrap_or_default();
        AddressPath::default()
            .with_remote_lid(path.dlid)
            .with_path_bits(path.path_bits)
            .with_static_rate(if *static_rate == 0 { 0 } else { rate })
            .with_schedule_queue(schedule_queue(port, path.sl))
            .with_has_grh(path.global.is_some())
            .with_gid_index(global.gid_index)
            .with_hop_limit(global.hop_limit)
            .with_traffic_class(global.traffic_class)
            .with_flow_label(global.flow_label)
            .with_remote_gid(global.gid)
    }

    pub fn query(&self, firmware: &mut Firmware) -> Result<QpAttr> {
        let context: QpContext = firmware.query(Command::new(QUERY_QP).on(self.number()))?;
        let (path, alt_path) = (context.path(), context.alt_path());
        Ok(QpAttr {
            state: state_of(context.state()),
            is_draining: context.state() == DRAINING,
            path_mtu: context.mtu(),
            migration_state: migration_of(context.migration_state()),
            qkey: context.qkey(),
            rq_psn: context.receive_psn(),
            sq_psn: context.send_psn(),
            dest_qp: context.remote_number(),
            access: access_of(context.remote_access()),
            address: address_of(&path),
            alt_address: address_of(&alt_path),
            pkey_index: u16::from(path.pkey_index() & 0x7f),
            alt_pkey_index: u16::from(alt_path.pkey_index() & 0x7f),
            max_rd_atomic: 1 << context.log_sra_max(),
            max_dest_rd_atomic: 1 << context.log_rra_max(),
            min_rnr_timer: context.rnr_timer(),
            port: address_of(&path).path.port,
            timeout: path.ack_timeout(),
            alt_timeout: alt_path.ack_timeout(),
            retry_count: context.retries(),
            rnr_retry: context.rnr_retries(),
            ..QpAttr::default()
        })
    }
}

fn address_of(path: &AddressPath) -> AhAttr {
    let global = path.has_grh().then(|| GlobalRoute {
        gid: path.remote_gid(),
        gid_index: path.gid_index(),
        hop_limit: path.hop_limit(),
        traffic_class: path.traffic_class(),
        flow_label: path.flow_label(),
    });
    let (port, sl) = (1 + (path.schedule_queue() >> 6 & 1), path.schedule_queue() >> 2 & 0xf);
    let static_rate = path.static_rate().saturating_sub(RATE_OFFSET);
    AhAttr { path: Path { port, dlid: path.remote_lid(), sl, path_bits: path.path_bits(), global }, static_rate }
}
