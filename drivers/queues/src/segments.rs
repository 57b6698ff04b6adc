//! The segments of a WQE that both families lay out alike (`mlx4_wqe_*_seg` and `mlx5_wqe_*_seg` of qp.h).
#![allow(unsafe_code, reason = "the hot path finds its WQE, and copies into it, as C does")]

use core::sync::atomic::AtomicU32;

use crate::memory::store;
use crate::{Operation, RemoteAddress, Sge};

/// Segments are multiples of this many bytes, and a WQE's size is counted in it.
pub const SEGMENT: usize = 16;
/// `MLX4_OPCODE_*` and `MLX5_OPCODE_*`. With immediate data, a send or write is the next number.
pub const OPCODE_SEND: u32 = 0x0a;
const OPCODE_WRITE: u32 = 0x08;
const OPCODE_READ: u32 = 0x10;
const OPCODE_COMPARE_SWAP: u32 = 0x11;
const OPCODE_FETCH_ADD: u32 = 0x12;
/// Marks the length of an inline segment.
const INLINE: u32 = 1 << 31;

pub type Segment = [u32; 4];
/// The place of a segment in a ring.
pub type Slot = [AtomicU32; 4];

#[inline(always)]
pub fn fill(slot: &Slot, segment: Segment) {
    slot.iter().zip(segment).for_each(|(word, value)| store(word, value));
}

/// How many WQEs of `stride` bytes a ring has. Both must be powers of two, and the stride no less than `least`.
pub fn entries_of(ring: &[AtomicU32], stride: usize, least: usize) -> u32 {
    let is_sound = stride.is_power_of_two() && stride >= least && size_of_val(ring).is_power_of_two();
    assert!(is_sound && size_of_val(ring) >= stride, "a ring is a power of two of WQEs");
    (size_of_val(ring) / stride) as u32
}

/// The WQE of `size` segments that starts so many segments into the ring, on any lap.
///
/// # Safety
///
/// The ring must be as [`entries_of`] demands for that size, and `start` a multiple of it.
#[inline(always)]
pub unsafe fn wqe_at(slots: &[Slot], start: usize, size: usize) -> &[Slot] {
    let first = start & slots.len().wrapping_sub(1);
    // SAFETY: `first` is a multiple of `size` below the ring's length, which is one too.
    unsafe { slots.get_unchecked(first..first + size) }
}

/// Writes an inline segment as [`Wqe::push_inline`] does, where the card reads nothing yet. Returns its size in segments.
#[inline(always)]
pub fn fill_inline(slots: &[Slot], bytes: &[u8]) -> usize {
    let used = &slots[..(bytes.len() + 4).div_ceil(SEGMENT)];
    let start = used.as_ptr().cast::<u8>().cast_mut();
    // SAFETY: the slots have room for a word and the bytes, and may be written through a shared reference. Nobody reads
    // them before the barrier that comes ahead of the owner bit or the doorbell record.
    unsafe {
        start.add(size_of_val(used) - SEGMENT).write_bytes(0, SEGMENT);
        start.cast::<u32>().write((INLINE | bytes.len() as u32).to_be());
        start.add(4).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
    }
    used.len()
}

#[inline(always)]
pub fn data(sge: &Sge) -> Segment {
    [sge.length, sge.key, (sge.address >> 32) as u32, sge.address as u32]
}

/// Sixteen bytes as the words that put them in memory in the same order.
#[inline(always)]
pub fn of_bytes(bytes: &[u8; SEGMENT]) -> Segment {
    core::array::from_fn(|index| u32::from_be_bytes(bytes.as_chunks().0[index]))
}

/// An operation's opcode and immediate data.
#[inline(always)]
pub fn opcode(operation: &Operation) -> (u32, u32) {
    let (opcode, immediate) = match *operation {
        Operation::Send { immediate } => (OPCODE_SEND, immediate),
        Operation::Write { immediate, .. } => (OPCODE_WRITE, immediate),
        Operation::Read { .. } => (OPCODE_READ, None),
        Operation::FetchAdd { .. } => (OPCODE_FETCH_ADD, None),
        Operation::CompareSwap { .. } => (OPCODE_COMPARE_SWAP, None),
    };
    (opcode + u32::from(immediate.is_some()), immediate.unwrap_or(0))
}

/// A WQE that is being written into its ring, one segment after another.
pub trait Wqe {
    fn push(&mut self, segment: Segment);

    /// Adds what an RDMA or atomic operation says about the peer's memory.
    #[inline(always)]
    fn push_remote(&mut self, operation: &Operation) {
        let (RemoteAddress { address, key }, operands) = match *operation {
            Operation::Send { .. } => return,
            Operation::Write { remote, .. } | Operation::Read { remote } => (remote, None),
            Operation::FetchAdd { remote, add } => (remote, Some((add, 0))),
            Operation::CompareSwap { remote, compare, swap } => (remote, Some((swap, compare))),
        };
        self.push([(address >> 32) as u32, address as u32, key, 0]);
        if let Some((value, compare)) = operands {
            self.push([(value >> 32) as u32, value as u32, (compare >> 32) as u32, compare as u32]);
        }
    }

    /// Adds one inline segment: a word with the length, the bytes, and zeros up to the next segment.
    #[inline(always)]
    fn push_inline(&mut self, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(SEGMENT - 4));
        let mut padded = [0; SEGMENT];
        padded[4..][..first.len()].copy_from_slice(first);
        let [_, a, b, c] = of_bytes(&padded);
        self.push([INLINE | bytes.len() as u32, a, b, c]);
        let (whole, last) = rest.as_chunks();
        whole.iter().for_each(|bytes| self.push(of_bytes(bytes)));
        if !last.is_empty() {
            let mut padded = [0; SEGMENT];
            padded[..last.len()].copy_from_slice(last);
            self.push(of_bytes(&padded));
        }
    }
}
