//! The entries and doorbells of ConnectX to ConnectX-3.

mod send;

use core::sync::atomic::AtomicU32;

pub use send::{MlxRequest, SendQueue, headroom};
pub(crate) use send::{address_vector, stride_for};

use crate::memory::load;
use crate::{Partition, Success, Syndrome, WorkCompletion};

/// `MLX4_CQE_OWNER_MASK`. An event has its owner bit in the same place.
pub(crate) const OWNER: u32 = 0x80;
/// What Linux fills a new ring with (mlx4/cq.c `mlx4_init_kernel_cqes`).
pub(crate) const UNWRITTEN: [u32; 2] = [0xcccc_cccc; 2];

// In an entry's last byte.
const WRITE_WITH_IMMEDIATE: u32 = 0;
const SEND_WITH_IMMEDIATE: u32 = 2;
const ERROR: u32 = 0x1e;
const IS_SEND: u32 = 0x40;

#[inline(always)]
pub(crate) fn success([qp, .., index, last]: &[AtomicU32; 8]) -> Option<Success> {
    match (load(qp) & 0xff_ffff, load(last)) {
        (_, last) if last & 0x1f == ERROR => None,
        (qp, last) if last & IS_SEND != 0 => Some(Success::Send { qp, wqe_index: load(index) >> 16 }),
        (qp, _) => Some(Success::Receive { qp }),
    }
}

#[inline(always)]
pub(crate) fn arrival([_, immediate, _, _, _, length, _, last]: &[AtomicU32; 8]) -> (u32, Option<u32>, bool) {
    let opcode = load(last) & 0x1f;
    let has_immediate = matches!(opcode, WRITE_WITH_IMMEDIATE | SEND_WITH_IMMEDIATE);
    (load(length), has_immediate.then(|| load(immediate)), opcode == WRITE_WITH_IMMEDIATE)
}

/// `mlx4_cqe` and `mlx4_err_cqe` of cq.h, as Linux's hw/mlx4/cq.c `mlx4_ib_poll_one` reads them.
#[inline(always)]
pub(crate) fn completion(entry: &[AtomicU32; 8]) -> WorkCompletion {
    let [qp, immediate, source, address, _, _, index, last] = entry;
    let (immediate, source, address, index, last) =
        (load(immediate), load(source), load(address), load(index), load(last));
    let (opcode, arrival) = (last & 0x1f, arrival(entry));
    WorkCompletion {
        qp: load(qp) & 0xff_ffff,
        is_send: last & IS_SEND != 0,
        wqe_index: (index >> 16) as u16,
        error: (opcode == ERROR).then_some(Syndrome::of(index)),
        length: arrival.0,
        immediate: arrival.1,
        was_write: arrival.2,
        source_qp: source & 0xff_ffff,
        source_lid: address as u16,
        sl: (address >> 28) as u8,
        path_bits: (source >> 24) as u8 & 0x7f,
        has_grh: source >> 31 != 0,
        partition: Partition::Index(immediate as u16 & 0x7f),
    }
}

/// The record's word and the doorbell that ask for an event at any completion (`mlx4_cq_arm`). The sequence starts at 1.
pub(crate) fn arm_request(cq: u32, consumer_index: u32, events: u32) -> (u32, u64) {
    const ANY_COMPLETION: u32 = 2 << 24;
    let request = (events.wrapping_add(1) & 3) << 28 | ANY_COMPLETION;
    (request | consumer_index, u64::from(request | cq) << 32 | u64::from(consumer_index))
}

/// The page that has an event queue's doorbell. Four queues share each (Linux mlx4/eq.c `mlx4_get_eq_uar`).
pub fn eq_uar(eq: u8) -> u32 {
    u32::from(eq / 4)
}

/// Its offset there, and its value (`eq_set_ci`).
pub(crate) fn eq_doorbell(eq: u8, consumer_index: u32, arm: bool) -> (usize, u32) {
    (0x800 + 8 * usize::from(eq % 4), u32::from(arm) << 31 | consumer_index)
}
