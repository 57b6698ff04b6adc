//! The entries and doorbells of ConnectX-4 and later.

mod send;

use core::sync::atomic::AtomicU32;

pub use send::{BASIC_BLOCK, SendQueue};
pub(crate) use send::{address_vector, blocks_for};

use crate::memory::load;
use crate::{Partition, Success, Syndrome, WorkCompletion};

/// Of an event or a completion.
pub const ENTRY_SIZE: usize = 64;
/// `MLX5_CQE_OWNER_MASK`. An event has its owner bit in the same place.
pub(crate) const OWNER: u32 = 1;
pub(crate) const UNWRITTEN_EQE: [u32; 2] = [0, OWNER];
/// With `MLX5_CQE_INVALID` for its opcode.
pub(crate) const UNWRITTEN_CQE: [u32; 2] = [0, 0xf0 | OWNER];
/// In the doorbell record, a request that firmware cannot take for the first (`MLX5_CQ_INIT_CMD_SN`).
pub(crate) const NO_ARM_REQUEST: u32 = 2 << 28;

// Opcodes.
const SENT: u32 = 0;
const RECEIVED_WRITE: u32 = 1;
const RECEIVED_IMMEDIATE: u32 = 3;
const SEND_ERROR: u32 = 13;

#[inline(always)]
pub(crate) fn success(entry: &[AtomicU32; 16], by_user_index: bool) -> Option<Success> {
    let (qp, last) = (load(&entry[if by_user_index { 8 } else { 14 }]) & 0xff_ffff, load(&entry[15]));
    match last >> 4 & 0xf {
        SENT => Some(Success::Send { qp, wqe_index: last >> 16 }),
        RECEIVED_WRITE..=RECEIVED_IMMEDIATE => Some(Success::Receive { qp }),
        _ => None,
    }
}

#[inline(always)]
pub(crate) fn arrival([.., immediate, _, length, _, _, _, last]: &[AtomicU32; 16]) -> (u32, Option<u32>, bool) {
    let opcode = load(last) >> 4 & 0xf;
    let has_immediate = matches!(opcode, RECEIVED_WRITE | RECEIVED_IMMEDIATE);
    (load(length), has_immediate.then(|| load(immediate)), opcode == RECEIVED_WRITE)
}

/// `mlx5_cqe64` and `mlx5_err_cqe` of device.h, as Linux's hw/mlx5/cq.c `mlx5_poll_one` and `handle_responder` read
/// them. An opcode that we never asked for counts as an error.
#[inline(always)]
pub(crate) fn completion(entry: &[AtomicU32; 16], by_user_index: bool) -> WorkCompletion {
    let [_, _, _, _, path, lid, source, _, user_index, immediate, _, _, _, syndromes, qp, last] = entry;
    let (source, immediate, last) = (load(source), load(immediate), load(last));
    let (opcode, arrival) = (last >> 4 & 0xf, arrival(entry));
    WorkCompletion {
        qp: load(if by_user_index { user_index } else { qp }) & 0xff_ffff,
        is_send: matches!(opcode, SENT | SEND_ERROR),
        wqe_index: (last >> 16) as u16,
        error: (opcode > RECEIVED_IMMEDIATE).then(|| Syndrome::of(load(syndromes))),
        length: arrival.0,
        immediate: arrival.1,
        was_write: arrival.2,
        source_qp: source & 0xff_ffff,
        source_lid: load(lid) as u16,
        sl: (source >> 24) as u8 & 0xf,
        path_bits: (load(path) >> 16) as u8 & 0x7f,
        has_grh: source >> 28 & 3 != 0,
        partition: Partition::Key(immediate as u16),
    }
}

/// The record's word and the doorbell that ask for an event at any completion (`mlx5_cq_arm`).
pub(crate) fn arm_request(cq: u32, consumer_index: u32, events: u32) -> (u32, u64) {
    let request = (events & 3) << 28 | consumer_index;
    (request, u64::from(request) << 32 | u64::from(cq))
}

/// The offset of an event queue's doorbell in its UAR, and its value (Linux mlx5/core/lib/eq.h `eq_update_ci`).
pub(crate) fn eq_doorbell(eq: u8, consumer_index: u32, arm: bool) -> (usize, u32) {
    (if arm { 0x40 } else { 0x48 }, u32::from(eq) << 24 | consumer_index)
}
