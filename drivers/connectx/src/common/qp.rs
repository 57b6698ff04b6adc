//! A queue pair's changes of state, as far as both families' contexts agree on them.

use control::{Access, MigrationState, QpAttr, QpAttrMask, QpState};

/// One change of state that is known to be valid.
pub struct Transition {
    pub from: QpState,
    /// The port, P_Key index, access and `max_dest_rd_atomic` are always valid. Where `mask` leaves one out, it has the
    /// value that was set last.
    pub attr: QpAttr,
    pub mask: QpAttrMask,
}

/// `mlx4_qp_optpar` and `mlx5_qp_optpar` of qp.h: the bits that tell firmware to take an optional field.
pub mod optpar {
    pub const ALT_PATH: u32 = 1;
    pub const REMOTE_READ_AND_ATOMIC: u32 = 0b11 << 1;
    pub const REMOTE_WRITE: u32 = 1 << 3;
    pub const PKEY_INDEX: u32 = 1 << 4;
    pub const QKEY: u32 = 1 << 5;
    pub const MIN_RNR_TIMER: u32 = 1 << 6;
    pub const PRIMARY_PATH: u32 = 1 << 7;
    pub const MAX_RD_ATOMIC: u32 = 1 << 8;
    pub const MAX_DEST_RD_ATOMIC: u32 = 1 << 9;
    pub const MIGRATION_STATE: u32 = 1 << 10;
    pub const RETRY_COUNT: u32 = 1 << 12;
    pub const RNR_RETRY: u32 = 1 << 13;
    pub const TIMEOUT: u32 = 1 << 14;
    /// On mlx4 it stands for the schedule queue, which holds the port.
    pub const PORT: u32 = 1 << 16;
}

/// `MLX4_IB_ACK_REQ_FREQ`, `MLX5_IB_ACK_REQ_FREQ`.
pub const LOG_ACK_REQUEST_FREQUENCY: u8 = 8;
pub const MTU_4096: u8 = 5;
/// The state in a context whose send queue is still draining. The others have the numbers of [`STATES`].
pub const DRAINING: u8 = 7;
/// In the order of `mlx4_qp_state` and `mlx5_qp_state`, which is not that of the verbs.
const STATES: [QpState; 7] =
    [QpState::Reset, QpState::Init, QpState::Rtr, QpState::Rts, QpState::Sqe, QpState::Sqd, QpState::Error];

pub fn state_code(state: QpState) -> u8 {
    STATES.iter().position(|&known| known == state).unwrap_or_default() as u8
}

pub fn state_of(code: u8) -> QpState {
    if code == DRAINING { QpState::Sqd } else { STATES.get(usize::from(code)).copied().unwrap_or(QpState::Error) }
}

/// `MLX4_QP_PM_*`, `MLX5_QP_PM_*`.
pub fn migration_code(state: MigrationState) -> u8 {
    match state {
        MigrationState::Armed => 0,
        MigrationState::Rearm => 1,
        MigrationState::Migrated => 3,
    }
}

pub fn migration_of(code: u8) -> MigrationState {
    match code {
        0 => MigrationState::Armed,
        1 => MigrationState::Rearm,
        _ => MigrationState::Migrated,
    }
}

/// A context's three bits, for reads, writes and atomics, from the highest down.
const ACCESS_BITS: [(Access, u8); 3] =
    [(Access::REMOTE_READ, 4), (Access::REMOTE_WRITE, 2), (Access::REMOTE_ATOMIC, 1)];

pub fn access_of(bits: u8) -> Access {
    ACCESS_BITS.iter().filter(|(_, bit)| bits & bit != 0).map(|(access, _)| *access).collect()
}

/// A context has the logarithm of the reads in flight, rounded up.
pub fn log_depth(depth: u8) -> u8 {
    u16::from(depth).next_power_of_two().ilog2() as u8
}

impl Transition {
    /// The value if this change sets that attribute, and else zero.
    pub fn given<T: Default>(&self, attribute: QpAttrMask, value: T) -> T {
        if self.mask.intersects(attribute) { value } else { T::default() }
    }

    pub fn is(&self, from: QpState, to: QpState) -> bool {
        (self.from, self.attr.state) == (from, to)
    }

    /// A responder without room for reads serves only writes (Linux hw/mlx4/qp.c `to_mlx4_access_flags`).
    pub fn access_bits(&self) -> u8 {
        let access =
            if self.attr.max_dest_rd_atomic == 0 { self.attr.access & Access::REMOTE_WRITE } else { self.attr.access };
        let bits = ACCESS_BITS.iter().filter(|(right, _)| access.contains(*right)).map(|(_, bit)| bit).sum();
        self.given(QpAttrMask::ACCESS_FLAGS | QpAttrMask::MAX_DEST_RD_ATOMIC, bits)
    }

    /// Linux hw/mlx5/qp.c `ib_nr_to_mlx5_nr`. The port alone is left to each family.
    pub fn optional_fields(&self) -> u32 {
        use QpAttrMask as M;
        let fields = [
            (M::ALT_PATH, optpar::ALT_PATH),
            (M::ACCESS_FLAGS | M::MAX_DEST_RD_ATOMIC, optpar::REMOTE_READ_AND_ATOMIC | optpar::REMOTE_WRITE),
            (M::PKEY_INDEX, optpar::PKEY_INDEX),
            (M::QKEY, optpar::QKEY),
            (M::MIN_RNR_TIMER, optpar::MIN_RNR_TIMER),
            (M::AV, optpar::PRIMARY_PATH | optpar::PORT),
            (M::MAX_QP_RD_ATOMIC, optpar::MAX_RD_ATOMIC),
            (M::MAX_DEST_RD_ATOMIC, optpar::MAX_DEST_RD_ATOMIC),
            (M::PATH_MIG_STATE, optpar::MIGRATION_STATE),
            (M::RETRY_CNT, optpar::RETRY_COUNT),
            (M::RNR_RETRY, optpar::RNR_RETRY),
            (M::TIMEOUT, optpar::TIMEOUT),
        ];
        fields.into_iter().map(|(attribute, bits)| self.given(attribute, bits)).sum()
    }
}
