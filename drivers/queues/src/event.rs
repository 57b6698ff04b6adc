//! Event queues. What an event means is its driver's business.

use hw::barrier;

use crate::memory::load;
use crate::ring::Ring;
use crate::{Family, Memory, Uar, mlx4, mlx5};

pub struct EventQueue<M> {
    ring: Ring<M>,
    family: Family,
    number: u8,
}

impl<M: Memory> EventQueue<M> {
    /// Marks every entry of `ring` as not yet written. That must come before the card is given the ring.
    pub fn new(family: Family, ring: M, stride: usize) -> Self {
        let ring = match family {
            Family::Mlx4 => Ring::new(ring, stride, mlx4::OWNER, mlx4::UNWRITTEN),
            Family::Mlx5 => Ring::new(ring, stride, mlx5::OWNER, mlx5::UNWRITTEN_EQE),
        };
        Self { ring, family, number: 0 }
    }

    /// Tells it the number that the card knows it by.
    #[must_use]
    pub fn numbered(self, number: u8) -> Self {
        Self { number, ..self }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ring.is_empty()
    }

    /// Takes the oldest event: the last `BYTES` of its entry, which are 32 on mlx4 and 64 on mlx5.
    #[inline]
    pub fn pop<const BYTES: usize>(&mut self, uar: &impl Uar) -> Option<[u8; BYTES]> {
        if self.is_empty() {
            return None;
        }
        barrier::from_device();
        let (entry, mut event) = (self.ring.entry(self.ring.consumed()), [0; BYTES]);
        for (bytes, word) in event.as_chunks_mut().0.iter_mut().zip(&entry[entry.len() - BYTES / 4..]) {
            *bytes = load(word).to_be_bytes();
        }
        // The doorbell lets the card write the entry again.
        barrier::from_device();
        self.ring.advance(1);
        self.ring_doorbell(uar, false);
        Some(event)
    }

    /// Asks for an interrupt when there is an entry that has not been taken.
    pub fn arm(&self, uar: &impl Uar) {
        self.ring_doorbell(uar, true);
    }

    fn ring_doorbell(&self, uar: &impl Uar, arm: bool) {
        let (offset, value) = match self.family {
            Family::Mlx4 => mlx4::eq_doorbell(self.number, self.ring.consumer_index(), arm),
            Family::Mlx5 => mlx5::eq_doorbell(self.number, self.ring.consumer_index(), arm),
        };
        uar.write32(offset, value.to_be_bytes());
    }
}
