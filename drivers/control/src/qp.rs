//! The attributes of queue pairs, in the terms of ibv_create_qp(3) and ibv_modify_qp(3).

use queues::{Path, WqSize};
use serde::{Deserialize, Serialize};

use crate::Access;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum QpType {
    /// QP0 and QP1, which only the card's owner has.
    Smi,
    Gsi,
    Rc,
    Uc,
    Ud,
    /// The two ends of an XRC connection. The target comes from [`Control::create_xrc_target`](crate::Control).
    XrcInitiator,
    XrcTarget,
    /// The frames of an Ethernet port.
    RawPacket,
}

/// The numbers are those of `ibv_qp_state`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum QpState {
    #[default]
    Reset = 0,
    Init = 1,
    /// Ready to receive.
    Rtr = 2,
    /// Ready to send.
    Rts = 3,
    /// The send queue is drained.
    Sqd = 4,
    /// The send queue has had an error.
    Sqe = 5,
    Error = 6,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum MigrationState {
    #[default]
    Migrated,
    Rearm,
    Armed,
}

/// A new queue pair, on rings that the client owns.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QpInit {
    pub qp_type: QpType,
    pub pd: u32,
    pub send_cq: u32,
    pub receive_cq: u32,
    pub send: WqSize,
    /// It has no entries where receives come from `srq`.
    pub receive: WqSize,
    pub srq: Option<u32>,
    /// The device address of each 4 KiB of the [`queues::QpBuffer`].
    pub pages: Vec<u64>,
    /// How far into the first page the rings start. Only on mlx5 need it not be zero: there it is a multiple of 64.
    pub page_offset: u16,
    /// The device address of the doorbell record. An mlx4 card needs one only for a receive queue.
    pub record: u64,
    pub uar: u32,
    /// What an mlx5 card puts in the completions, besides the number. It has 24 bits, and all ones mean none.
    pub user_index: u32,
    /// It does not get the multicast packets that it sends itself.
    pub blocks_loopback: bool,
}

impl QpInit {
    pub const NO_USER_INDEX: u32 = 0xff_ffff;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CreatedQp {
    /// Its handle, and its number on the wire.
    pub number: u32,
    /// What its send queue goes by. That differs for a raw packet queue pair on mlx5, whose queues are two objects.
    pub sq_number: u32,
}

/// `ibv_ah_attr`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AhAttr {
    pub path: Path,
    /// An `ibv_rate`. Zero is the port's own.
    pub static_rate: u8,
}

/// `ibv_qp_attr`. A [`QpAttrMask`] says which fields count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QpAttr {
    pub state: QpState,
    /// The state that the client knows it to be in, where the card has changed that.
    pub current_state: QpState,
    /// As in PortInfo: from 1, for 256 bytes, to 5.
    pub path_mtu: u8,
    pub migration_state: MigrationState,
    pub qkey: u32,
    pub rq_psn: u32,
    pub sq_psn: u32,
    pub dest_qp: u32,
    pub access: Access,
    pub address: AhAttr,
    pub alt_address: AhAttr,
    pub pkey_index: u16,
    pub alt_pkey_index: u16,
    pub notify_when_drained: bool,
    /// Only in the answer to a query.
    pub is_draining: bool,
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    pub min_rnr_timer: u8,
    pub port: u8,
    pub timeout: u8,
    pub alt_timeout: u8,
    pub retry_count: u8,
    pub rnr_retry: u8,
}

bitflags::bitflags! {
    /// `ibv_qp_attr_mask`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    pub struct QpAttrMask: u32 {
        const STATE = 1;
        const CUR_STATE = 1 << 1;
        const EN_SQD_ASYNC_NOTIFY = 1 << 2;
        const ACCESS_FLAGS = 1 << 3;
        const PKEY_INDEX = 1 << 4;
        const PORT = 1 << 5;
        const QKEY = 1 << 6;
        const AV = 1 << 7;
        const PATH_MTU = 1 << 8;
        const TIMEOUT = 1 << 9;
        const RETRY_CNT = 1 << 10;
        const RNR_RETRY = 1 << 11;
        const RQ_PSN = 1 << 12;
        const MAX_QP_RD_ATOMIC = 1 << 13;
        /// The alternate address, with its port, P_Key index and timeout.
        const ALT_PATH = 1 << 14;
        const MIN_RNR_TIMER = 1 << 15;
        const SQ_PSN = 1 << 16;
        const MAX_DEST_RD_ATOMIC = 1 << 17;
        const PATH_MIG_STATE = 1 << 18;
        const DEST_QPN = 1 << 20;
    }
}
