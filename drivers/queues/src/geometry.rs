//! How large the rings of a queue pair are, and where they lie in its buffer.

use hw::PAGE_SIZE;
use serde::{Deserialize, Serialize};

use crate::segments::SEGMENT;
use crate::{mlx4, mlx5};

/// A doorbell record has two words.
pub const RECORD_SIZE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Family {
    /// ConnectX to ConnectX-3.
    Mlx4,
    /// ConnectX-4 and later.
    Mlx5,
}

/// The ring of a work queue. Both numbers are powers of two, but a missing queue has no entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WqSize {
    /// WQEs, or for an mlx5 send queue the basic blocks that its WQEs are made of.
    pub entries: u32,
    /// The bytes of each.
    pub stride: usize,
}

impl WqSize {
    pub const NONE: Self = Self { entries: 0, stride: SEGMENT };

    /// A send queue for `depth` requests of up to `wqe_size` bytes.
    pub fn for_sends(family: Family, depth: u32, wqe_size: usize) -> Self {
        let (entries, stride) = match family {
            Family::Mlx4 => (depth + mlx4::headroom(mlx4::stride_for(wqe_size)), mlx4::stride_for(wqe_size)),
            Family::Mlx5 => (depth * mlx5::blocks_for(wqe_size), mlx5::BASIC_BLOCK),
        };
        Self { entries: entries.next_power_of_two(), stride }
    }

    /// The longest send WQE that has so many pieces, or so many bytes inline. `headers` are its bytes before them.
    pub fn wqe_size(family: Family, headers: usize, sges: usize, inline: usize) -> usize {
        // Each run of inline bytes starts with a word, and on mlx4 ends with its block of 64 bytes.
        let runs = if family == Family::Mlx4 { (headers % 64 + inline).div_ceil(60) } else { 1 };
        headers + (sges * SEGMENT).max((inline + 4 * runs).next_multiple_of(SEGMENT))
    }

    /// How many such requests a send queue of so many entries holds.
    pub fn sends_within(family: Family, entries: u32, wqe_size: usize) -> u32 {
        match family {
            Family::Mlx4 => entries.saturating_sub(mlx4::headroom(mlx4::stride_for(wqe_size))),
            Family::Mlx5 => entries / mlx5::blocks_for(wqe_size),
        }
    }

    /// A receive queue for `depth` requests of up to `sges` pieces.
    pub fn for_receives(depth: u32, sges: usize) -> Self {
        Self {
            entries: if depth == 0 { 0 } else { depth.next_power_of_two() },
            stride: sges.next_power_of_two() * SEGMENT,
        }
    }

    /// A shared receive queue for `depth` requests of up to `sges` pieces. Its entries form a list, which keeps one free
    /// (Linux hw/mlx4/srq.c `mlx4_ib_create_srq`).
    pub fn for_shared_receives(depth: u32, sges: usize) -> Self {
        Self { entries: (depth + 1).next_power_of_two(), stride: (1 + sges.max(1)).next_power_of_two() * SEGMENT }
    }

    pub fn bytes(&self) -> usize {
        self.entries as usize * self.stride
    }
}

/// Where the card expects a queue pair's rings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpBuffer {
    pub send_offset: usize,
    pub receive_offset: usize,
    pub size: usize,
}

impl QpBuffer {
    /// On mlx4 the wider stride comes first (rdma-core's `mlx4_alloc_qp_buf`), and on mlx5 the receive queue
    /// (`mlx5_calc_wq_size`). The queues of a raw mlx5 pair are two objects, so each starts a page.
    pub fn new(family: Family, is_raw: bool, send: WqSize, receive: WqSize) -> Self {
        let (send_offset, receive_offset) = match family {
            Family::Mlx4 if receive.stride <= send.stride => (0, send.bytes()),
            Family::Mlx5 if is_raw => (receive.bytes().next_multiple_of(PAGE_SIZE), 0),
            _ => (receive.bytes(), 0),
        };
        Self { send_offset, receive_offset, size: (send_offset + send.bytes()).max(receive_offset + receive.bytes()) }
    }
}
