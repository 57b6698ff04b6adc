//! InfiniBand queue pairs, and their changes of state (hw/mlx5/qp.c `create_kernel_qp`, `__mlx5_ib_modify_qp`,
//! `mlx5_set_path` and `query_qp_attr`; iPXE's golan.c `golan_create_qp_aux`).

use control::QpState::{Init, Reset, Rtr, Rts, Sqd, Sqe};
use control::{AhAttr, MigrationState, QpAttr, QpAttrMask as M, QpInit, QpState, QpType};
use mad::GlobalRoute;
use queues::Path;

use super::command::Command;
use super::hca::Hca;
use super::layouts::{AddressPath, QpContext};
use super::opcodes::*;
use crate::common::qp::{
    DRAINING, LOG_ACK_REQUEST_FREQUENCY, MTU_4096, Transition, access_of, log_depth, migration_code, migration_of,
    optpar, state_of,
};
use crate::{Error, Result};

const MTU_256: u8 = 1;
/// `MLX5_SRQ_RQ` and `MLX5_ZERO_LEN_RQ`.
const SHARED_RECEIVE_QUEUE: u8 = 1;
const NO_RECEIVE_QUEUE: u8 = 3;
/// `MLX5_ATOMIC_MODE_IB_COMP`.
const STANDARD_ATOMICS: u8 = 1;
/// The bit for atomics in [`Transition::access_bits`].
const ATOMIC: u8 = 1;
/// The `ibv_rate` of the codes 0 to 6. Any other rate's code is its number plus five (`mlx5_to_ib_rate_map`).
const RATES: [u8; 7] = [0, 12, 15, 16, 17, 20, 21];
const RATE_OFFSET: u8 = 5;
const RATE_800: u8 = 23;

pub struct Qp {
    qp_type: QpType,
    /// What every transition repeats.
    common: QpContext,
    /// Zero without a receive queue.
    record: u64,
}

/// Firmware that has a choice of clocks must be told to use its default (qp.h `mlx5_get_qp_default_ts`).
pub fn timestamp_format(capability: u8) -> u8 {
    (capability != 0).into()
}

/// Takes a queue pair from any state back to reset.
pub fn reset(number: u32) -> Command {
    Command::new(TO_RESET_QP).on(number)
}

/// The code of the nearest rate that the card has, counting down (`mlx5r_ib_rate`).
fn rate_code(rate: u8, supported: u16) -> u8 {
    let code = |rate| RATES.iter().position(|&known| known == rate).map_or(rate + RATE_OFFSET, |code| code as u8);
    let is_supported = |code: &u8| supported.checked_shr((*code).into()).is_some_and(|rates| rates & 1 == 1);
    if rate == RATE_800 { 0 } else { (2..=rate).rev().map(code).find(is_supported).unwrap_or(0) }
}

impl Qp {
    /// The datagrams of one that `speaks_for_qp1` seem to be QP1's.
    pub fn create(hca: &mut Hca, init: &QpInit, xrcd: Option<u32>, speaks_for_qp1: bool) -> Result<Self> {
        // qp.h `MLX5_QP_ST_*`.
        let service_type = match init.qp_type {
            QpType::Rc => 0,
            QpType::Uc => 1,
            QpType::Ud | QpType::RawPacket => 2,
            QpType::XrcInitiator | QpType::XrcTarget => 3,
            QpType::Smi => 7,
            QpType::Gsi => 8,
        };
        let common = QpContext::default()
            .with_service_type(service_type)
            .with_migration_state(migration_code(MigrationState::Migrated))
            .with_domain(init.pd)
            .with_send_cq(init.send_cq)
            .with_receive_cq(init.receive_cq)
            .with_source_number(speaks_for_qp1.into());
        // A target is given no ring, so it has no use for a UAR page (`create_xrc_tgt_qp`).
        let is_target = init.qp_type == QpType::XrcTarget;
        let (blocks, pages) = if is_target { (0, &[][..]) } else { (init.send.entries, &init.pages[..]) };
        let common = common.with_page_offset((init.page_offset / 64) as u8);
        let rings = common
            .with_uar(if is_target { 0 } else { init.uar })
            .with_doorbell_record(init.record)
            .with_blocks_loopback(init.blocks_loopback)
            .with_has_no_sq(blocks == 0)
            .with_log_send_blocks(blocks.max(1).ilog2() as u8)
            .with_xrcd(xrcd.unwrap_or(0))
            .with_timestamp_format(timestamp_format(hca.capabilities.sq_ts_format()))
            .with_user_index(if hca.capabilities.cqe_version() == 0 { 0 } else { init.user_index });
        let rings = match (init.receive.entries.checked_ilog2(), init.srq) {
            (_, Some(srq)) => rings.with_receive_queue_type(SHARED_RECEIVE_QUEUE).with_srq(srq),
            (Some(log), None) => rings
                .with_log_receive_entries(log as u8)
                .with_log_receive_stride((init.receive.stride / 16).ilog2() as u8),
            (None, None) => rings.with_receive_queue_type(NO_RECEIVE_QUEUE),
        };
        let number = hca.firmware.create(&Command::with(CREATE_QP, &rings).listing(pages), DESTROY_QP)?;
        let common = common.with_number(number).with_log_ack_request_frequency(LOG_ACK_REQUEST_FREQUENCY);
        let common = match init.qp_type {
            QpType::Ud => common.with_mtu(MTU_4096).with_log_max_message(12),
            QpType::Smi | QpType::Gsi => common.with_mtu(MTU_256).with_log_max_message(8),
            _ => common,
        };
        Ok(Self { qp_type: init.qp_type, common, record: if init.receive.entries == 0 { 0 } else { init.record } })
    }

    pub fn number(&self) -> u32 {
        self.common.number()
    }

    pub fn modify(&self, hca: &mut Hca, transition: &Transition) -> Result<()> {
        use optpar::{
            ALT_PATH, MIGRATION_STATE, MIN_RNR_TIMER, PKEY_INDEX, PORT, QKEY, REMOTE_READ_AND_ATOMIC, REMOTE_WRITE,
        };
        // Firmware takes only these as optional (`opt_mask`). The others that a transition has are required.
        let keys = QKEY | REMOTE_WRITE | if self.qp_type == QpType::Uc { 0 } else { REMOTE_READ_AND_ATOMIC };
        let (opcode, allowed) = match (transition.from, transition.attr.state) {
            (_, Reset) => return hca.firmware.run(&reset(self.number())),
            (_, QpState::Error) => return hca.firmware.run(&Command::new(TO_ERROR_QP).on(self.number())),
            (_, Sqd) => {
                return Err(Error::Invalid("an mlx5 card cannot drain a send queue, as under Linux".into()));
            }
            (Reset, _) => (RST2INIT_QP, 0),
            (Init, Init) => (INIT2INIT_QP, keys | PKEY_INDEX | PORT),
            (Init, _) => (INIT2RTR_QP, keys | PKEY_INDEX | ALT_PATH),
            (Rtr, _) => (RTR2RTS_QP, keys | ALT_PATH | MIGRATION_STATE | MIN_RNR_TIMER),
            (Rts, _) => (RTS2RTS_QP, keys | ALT_PATH | MIGRATION_STATE | MIN_RNR_TIMER),
            (Sqd, _) => (SQD_RTS_QP, keys | MIN_RNR_TIMER),
            (Sqe | QpState::Error, _) => (SQERR2RTS_QP, keys | MIN_RNR_TIMER),
        };
        let optional = (transition.optional_fields() | transition.given(M::PORT, PORT)) & allowed;
        let context = self.context(hca, transition).with_optional_fields(optional);
        hca.firmware.run(&Command::with(opcode, &context))
    }

    fn context(&self, hca: &Hca, transition: &Transition) -> QpContext {
        let (attr, card) = (&transition.attr, &hca.capabilities);
        let path_of = |address: &AhAttr| {
            let (path, global) = (&address.path, address.path.global.unwrap_or_default());
            AddressPath::default()
                .with_port(path.port)
                .with_remote_lid(path.dlid)
                .with_path_bits(path.path_bits)
                .with_service_level(path.sl)
                .with_static_rate(rate_code(address.static_rate, card.stat_rate_support()))
                .with_has_grh(path.global.is_some())
                .with_gid_index(global.gid_index)
                .with_hop_limit(global.hop_limit)
                .with_traffic_class(global.traffic_class)
                .with_flow_label(global.flow_label)
                .with_remote_gid(global.gid)
        };
        let is_special = matches!(self.qp_type, QpType::Smi | QpType::Gsi);
        let names_port = is_special || transition.from == Reset || transition.mask.intersects(M::PORT | M::AV);
        let path = (path_of(&transition.given(M::AV, attr.address)).with_port(if names_port { attr.port } else { 0 }))
            .with_pkey_index(transition.given(M::PKEY_INDEX, attr.pkey_index));
        let alt_path = path_of(&transition.given(M::ALT_PATH, attr.alt_address));
        let alt_path = alt_path.with_pkey_index(attr.alt_pkey_index).with_ack_timeout(attr.alt_timeout);
        let access = transition.access_bits() & if card.atomic() { u8::MAX } else { !ATOMIC };
        let context = (self.common.with_path(path.with_ack_timeout(transition.given(M::TIMEOUT, attr.timeout))))
            .with_alt_path(transition.given(M::ALT_PATH, alt_path))
            .with_migration_state(migration_code(transition.given(M::PATH_MIG_STATE, attr.migration_state)))
            .with_remote_number(transition.given(M::DEST_QPN, attr.dest_qp))
            .with_retries(transition.given(M::RETRY_CNT, attr.retry_count))
            .with_rnr_retries(transition.given(M::RNR_RETRY, attr.rnr_retry))
            .with_log_sra_max(transition.given(M::MAX_QP_RD_ATOMIC, log_depth(attr.max_rd_atomic)))
            .with_log_rra_max(transition.given(M::MAX_DEST_RD_ATOMIC, log_depth(attr.max_dest_rd_atomic)))
            .with_remote_access(access)
            .with_atomic_mode(if access & ATOMIC == 0 { 0 } else { STANDARD_ATOMICS })
            .with_rnr_timer(transition.given(M::MIN_RNR_TIMER, attr.min_rnr_timer))
            .with_send_psn(transition.given(M::SQ_PSN, attr.sq_psn))
            .with_receive_psn(transition.given(M::RQ_PSN, attr.rq_psn))
            .with_qkey(transition.given(M::QKEY, attr.qkey))
            .with_doorbell_record(if transition.is(Reset, Init) { self.record } else { 0 });
        match transition.mask.contains(M::PATH_MTU) {
            true => context.with_mtu(attr.path_mtu).with_log_max_message(card.log_max_msg()),
            false => context,
        }
    }

    pub fn query(&self, hca: &mut Hca) -> Result<QpAttr> {
        let context: QpContext = hca.firmware.query(&Command::new(QUERY_QP).on(self.number()))?;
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
            pkey_index: path.pkey_index(),
            alt_pkey_index: alt_path.pkey_index(),
            max_rd_atomic: 1 << context.log_sra_max(),
            max_dest_rd_atomic: 1 << context.log_rra_max(),
            min_rnr_timer: context.rnr_timer(),
            port: path.port(),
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
    let code = path.static_rate();
    let static_rate = RATES.get(usize::from(code)).copied().unwrap_or_else(|| code - RATE_OFFSET);
    let (port, dlid, sl, path_bits) = (path.port(), path.remote_lid(), path.service_level(), path.path_bits());
    AhAttr { path: Path { port, dlid, sl, path_bits, global }, static_rate }
}
