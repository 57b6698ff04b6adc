//! Completion queues.

use core::sync::atomic::AtomicU32;

use hw::barrier;
use serde::{Deserialize, Serialize};

use crate::memory::{load, store};
use crate::ring::Ring;
use crate::{Memory, Uar, mlx4, mlx5};

/// `MLX4_CQ_DOORBELL`, `MLX5_CQ_DOORBELL`.
const DOORBELL: usize = 0x20;
/// The words of the doorbell record.
const CONSUMER_INDEX: usize = 0;
const ARM_REQUEST: usize = 1;

/// How a card writes its completion entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CqeFormat {
    /// Of 32 or 64 bytes.
    Mlx4 { size: usize },
    /// The completion of an Ethernet frame has its flow tag in the place of its queue's number (rdma-core's
    /// `mlx5_cq_read_flow_tag`), so raw queue pairs are told apart by their user index.
    Mlx5 { by_user_index: bool },
}

impl CqeFormat {
    /// The bytes of an entry.
    pub fn size(self) -> usize {
        match self {
            Self::Mlx4 { size } => size,
            Self::Mlx5 { .. } => mlx5::ENTRY_SIZE,
        }
    }
}

/// The fields after `error` count only for a receive that has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkCompletion {
    /// The number of its queue pair, or its user index, as the [`CqeFormat`] says.
    pub qp: u32,
    pub is_send: bool,
    /// Where a send was in its ring, or a receive in a shared one.
    pub wqe_index: u16,
    pub error: Option<Syndrome>,
    pub length: u32,
    pub immediate: Option<u32>,
    /// An RDMA write with immediate data used the receive up.
    pub was_write: bool,
    pub source_qp: u32,
    pub source_lid: u16,
    pub sl: u8,
    pub path_bits: u8,
    pub has_grh: bool,
    pub partition: Partition,
}

/// How a card names the partition of what QP1 received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Partition {
    Index(u16),
    Key(u16),
}

/// Why a request failed. The codes are the same in both families (`MLX4_CQE_SYNDROME_*`, `MLX5_CQE_SYNDROME_*`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Syndrome {
    pub code: u8,
    pub vendor: u8,
}

impl Syndrome {
    pub const FLUSHED: u8 = 0x05;

    /// Both families end a word with the two.
    #[inline(always)]
    pub(crate) fn of(word: u32) -> Self {
        Self { code: word as u8, vendor: (word >> 8) as u8 }
    }
}

/// An entry that the card has written. Only what is asked for is read.
#[derive(Clone, Copy)]
pub enum Cqe<'a> {
    Mlx4(&'a [AtomicU32; 8]),
    /// With whether it goes by the user index.
    Mlx5(&'a [AtomicU32; 16], bool),
}

/// The fields are as in a [`WorkCompletion`].
pub enum Success {
    Send { qp: u32, wqe_index: u32 },
    Receive { qp: u32 },
}

impl Cqe<'_> {
    #[inline(always)]
    pub fn success(self) -> Option<Success> {
        match self {
            Self::Mlx4(entry) => mlx4::success(entry),
            Self::Mlx5(entry, by_user_index) => mlx5::success(entry, by_user_index),
        }
    }

    /// Of a receive: its length, its immediate data, and whether a write used it up.
    #[inline(always)]
    pub fn arrival(self) -> (u32, Option<u32>, bool) {
        match self {
            Self::Mlx4(entry) => mlx4::arrival(entry),
            Self::Mlx5(entry, _) => mlx5::arrival(entry),
        }
    }

    #[inline(always)]
    pub fn completion(self) -> WorkCompletion {
        match self {
            Self::Mlx4(entry) => mlx4::completion(entry),
            Self::Mlx5(entry, by_user_index) => mlx5::completion(entry, by_user_index),
        }
    }
}

pub struct CompletionQueue<M> {
    ring: Ring<M>,
    record: M,
    format: CqeFormat,
    number: u32,
}

impl<M: Memory> CompletionQueue<M> {
    /// Marks every entry of `ring` as not yet written. That must come before the card is given the ring.
    pub fn new(format: CqeFormat, ring: M, record: M) -> Self {
        let (ring, no_request) = match format {
            CqeFormat::Mlx4 { size } => (Ring::new(ring, size, mlx4::OWNER, mlx4::UNWRITTEN), 0),
            CqeFormat::Mlx5 { .. } => {
                (Ring::new(ring, mlx5::ENTRY_SIZE, mlx5::OWNER, mlx5::UNWRITTEN_CQE), mlx5::NO_ARM_REQUEST)
            }
        };
        store(&record.as_ref()[CONSUMER_INDEX], 0);
        store(&record.as_ref()[ARM_REQUEST], no_request);
        Self { ring, record, format, number: 0 }
    }

    /// Tells it the number that the card knows it by.
    #[must_use]
    pub fn numbered(self, number: u32) -> Self {
        Self { number, ..self }
    }

    pub fn number(&self) -> u32 {
        self.number
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.ring.is_empty()
    }

    /// The card's `count`th completion, if it has written it.
    #[inline(always)]
    fn read(&self, count: u32) -> Option<WorkCompletion> {
        // Without the barrier, the processor could read the rest of the entry before its owner bit.
        match self.format {
            CqeFormat::Mlx4 { .. } => {
                self.ring.written(count).inspect(|_| barrier::from_device()).map(mlx4::completion)
            }
            CqeFormat::Mlx5 { by_user_index } => {
                let entry = self.ring.written(count).inspect(|_| barrier::from_device())?;
                Some(mlx5::completion(entry, by_user_index))
            }
        }
    }

    /// The oldest entry, which stays until it is [consumed](Self::consume).
    #[inline(always)]
    pub fn oldest(&self) -> Option<Cqe<'_>> {
        let words = self.ring.peek()?;
        // Without the barrier, the processor could read the rest of the entry before its owner bit.
        barrier::from_device();
        Some(match self.format {
            CqeFormat::Mlx4 { .. } => Cqe::Mlx4(words.last_chunk()?),
            CqeFormat::Mlx5 { by_user_index } => Cqe::Mlx5(words.last_chunk()?, by_user_index),
        })
    }

    #[inline(always)]
    pub fn peek(&self) -> Option<WorkCompletion> {
        self.oldest().map(Cqe::completion)
    }

    /// Gives so many entries back to the card.
    #[inline(always)]
    pub fn consume(&mut self, count: u32) {
        if count == 1 {
            self.ring.step()
        } else {
            self.ring.advance(count)
        }
        // The card may overwrite an entry as soon as it sees the record.
        barrier::from_device();
        store(&self.record.as_ref()[CONSUMER_INDEX], self.ring.consumer_index());
    }

    #[inline(always)]
    pub fn poll(&mut self) -> Option<WorkCompletion> {
        self.peek().inspect(|_| self.consume(1))
    }

    /// Asks for an event when there is an entry that has not been taken. By the count of its `events` so far, the card
    /// tells a new request from a repeated one.
    pub fn arm(&self, events: u32, uar: &impl Uar) {
        let (record, doorbell) = match self.format {
            CqeFormat::Mlx4 { .. } => mlx4::arm_request(self.number, self.ring.consumer_index(), events),
            CqeFormat::Mlx5 { .. } => mlx5::arm_request(self.number, self.ring.consumer_index(), events),
        };
        store(&self.record.as_ref()[ARM_REQUEST], record);
        // A card that has dropped the doorbell recovers it from the record.
        barrier::to_device();
        uar.write64(DOORBELL, doorbell.to_be_bytes());
    }

    /// Removes the completions of a queue pair that is in the reset state, so that its number or its rings can be used
    /// again. The others keep their order. Returns how many there were (Linux hw/mlx4/cq.c `__mlx4_ib_cq_clean`).
    pub fn clean(&mut self, qp: u32) -> u32 {
        let count_at = |place: u32| self.ring.consumed().wrapping_add(place);
        let waiting = (0..self.ring.entries()).take_while(|&place| self.read(count_at(place)).is_some()).count() as u32;
        let mut removed = 0;
        // The card may be adding entries after the newest. So those that stay move towards the newest, and the oldest
        // slots are freed.
        for count in (0..waiting).rev().map(count_at) {
            if self.read(count).is_some_and(|completion| completion.qp == qp) {
                removed += 1;
            } else if removed > 0 {
                let (from, to) = (self.ring.entry(count), self.ring.entry(count.wrapping_add(removed)));
                let (last, owner) = (from.len() - 1, self.ring.owner);
                from[..last].iter().zip(to).for_each(|(from, to)| store(to, load(from)));
                store(&to[last], load(&from[last]) & !owner | load(&to[last]) & owner);
            }
        }
        // Our copies must not land on top of what the card writes next.
        barrier::to_device();
        self.consume(removed);
        removed
    }
}
