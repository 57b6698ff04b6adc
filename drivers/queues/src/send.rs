//! The send queue of either family.
#![allow(unsafe_code, reason = "a request lends its memory to the card")]

use crate::{AddressVector, Family, Memory, Path, SendRequest, Uar, mlx4, mlx5};

pub enum SendQueue<M> {
    Mlx4(mlx4::SendQueue<M>),
    Mlx5(mlx5::SendQueue<M>),
}

impl<M: Memory> SendQueue<M> {
    /// `ring` is a power of two of entries of `stride` bytes, and `record` that of the queue pair. `number` is what the
    /// card knows the queue by. The queue pair must be in the reset state.
    pub fn new(family: Family, number: u32, ring: M, stride: usize, record: M) -> Self {
        match family {
            Family::Mlx4 => Self::Mlx4(mlx4::SendQueue::new(number, ring, stride)),
            Family::Mlx5 => Self::Mlx5(mlx5::SendQueue::new(number, ring, record)),
        }
    }

    /// What will name the next request in its completion. It grows with each, and wraps.
    #[inline]
    pub fn next_index(&self) -> u16 {
        match self {
            Self::Mlx4(queue) => queue.posted() as u16,
            Self::Mlx5(queue) => queue.next_index(),
        }
    }

    /// Writes a request. The card is sure to see it only after [`Self::ring_doorbell`].
    ///
    /// # Safety
    ///
    /// The queue must have room, and the request fit the size that the queue was made for. Until it has ended or its
    /// queue pair is reset, the card may read or write its pieces, so nothing else may touch their bytes.
    #[inline(always)]
    pub unsafe fn post(&mut self, request: &SendRequest) {
        // SAFETY: our caller's promise.
        unsafe {
            match self {
                Self::Mlx4(queue) => queue.post(request),
                Self::Mlx5(queue) => queue.post(request),
            }
        }
    }

    /// Starts what has been posted since the last time, if anything.
    #[inline]
    pub fn ring_doorbell(&mut self, uar: &impl Uar) {
        match self {
            Self::Mlx4(queue) => queue.ring_doorbell(uar),
            Self::Mlx5(queue) => queue.ring_doorbell(uar),
        }
    }
}

impl AddressVector {
    /// For queue pairs of the protection domain `pd`.
    #[inline]
    pub fn new(family: Family, pd: u32, path: &Path) -> Self {
        match family {
            Family::Mlx4 => mlx4::address_vector(pd, path),
            Family::Mlx5 => mlx5::address_vector(path),
        }
    }
}
