//! The fields of a QP context that both families keep in the same place: compare `mlx4_qp_context` in Linux's
//! include/linux/mlx4/qp.h with `qpc` in include/linux/mlx5/mlx5_ifc.h.

use std::ops::Range;

use crate::field::Field;

/// The size of mlx4's. That of mlx5 is 16 bytes shorter.
pub(crate) const SIZE: usize = 0xf8;
pub(crate) type Qpc = [u8; SIZE];

pub(crate) const STATE: Field = Field(0x000, 4);
pub(crate) const SERVICE: Field = Field(0x008, 8);
pub(crate) const MIGRATION_STATE: Field = Field(0x013, 2);
pub(crate) const PD: Field = Field(0x028, 24);
pub(crate) const MTU: Field = Field(0x040, 3);
pub(crate) const LOG_MAX_MESSAGE: Field = Field(0x043, 5);
pub(crate) const LOG_RQ_SIZE: Field = Field(0x049, 4);
/// In units of 16 bytes.
pub(crate) const LOG_RQ_STRIDE: Field = Field(0x04d, 3);
pub(crate) const LOG_SQ_SIZE: Field = Field(0x051, 4);
pub(crate) const RESERVED_LKEY: Field = Field(0x05b, 1);
pub(crate) const UAR: Field = Field(0x068, 24);
pub(crate) const REMOTE_QPN: Field = Field(0x0a8, 24);
pub(crate) const REMOTE_LID: Field = Field(0x0f0, 16);
pub(crate) const ACK_TIMEOUT: Field = Field(0x100, 5);
pub(crate) const LOG_MAX_RD_ATOMIC: Field = Field(0x388, 3);
pub(crate) const RETRY_COUNT: Field = Field(0x38d, 3);
pub(crate) const RNR_RETRY: Field = Field(0x390, 3);
pub(crate) const SQ_PSN: Field = Field(0x3c8, 24);
pub(crate) const SEND_CQ: Field = Field(0x3e8, 24);
pub(crate) const LOG_MAX_DEST_RD_ATOMIC: Field = Field(0x488, 3);
/// Reserved on mlx4.
pub(crate) const ATOMIC_MODE: Field = Field(0x48c, 4);
pub(crate) const REMOTE_READ: Field = Field(0x490, 1);
pub(crate) const REMOTE_WRITE: Field = Field(0x491, 1);
pub(crate) const REMOTE_ATOMIC: Field = Field(0x492, 1);
pub(crate) const MIN_RNR_TIMER: Field = Field(0x4a3, 5);
pub(crate) const RQ_PSN: Field = Field(0x4a8, 24);
pub(crate) const XRCD: Field = Field(0x4c8, 24);
pub(crate) const RECEIVE_CQ: Field = Field(0x4e8, 24);
pub(crate) const QKEY: Field = Field(0x540, 32);
pub(crate) const SRQ: Field = Field(0x568, 24);

// These are in bytes.
pub(crate) const PRIMARY_PATH: usize = 0x18;
/// The primary path's address: its LID, path bits, rate and GRH. The timeout lies between the two parts.
pub(crate) const PRIMARY_ADDRESS: [Range<usize>; 2] = [0x1d..0x20, 0x21..0x38];
pub(crate) const ALTERNATE_PATH: Range<usize> = 0x44..0x70;
pub(crate) const DOORBELL_RECORD: usize = 0xa0;

/// The value of `MIGRATION_STATE` without a path to migrate to.
pub(crate) const MIGRATED: u32 = 3;
