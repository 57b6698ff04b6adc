//! MADs waiting for room in the wire's send queue.

use std::collections::VecDeque;

use crate::{Address, Packet};

/// Users' sends are refused from here on.
const BUSY_AT: usize = 4096;
/// From here on MADs are lost, as they may be anywhere on their way. Whoever waits for one asks again.
const LIMIT: usize = 2 * BUSY_AT;

#[derive(Default)]
pub(crate) struct Outbox(VecDeque<(Address, Packet)>);

impl Outbox {
    pub fn push(&mut self, to: Address, packet: Packet) {
        if self.0.len() < LIMIT {
            self.0.push_back((to, packet));
        }
    }

    pub fn is_busy(&self) -> bool {
        self.0.len() >= BUSY_AT
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn front(&self) -> Option<&(Address, Packet)> {
        self.0.front()
    }

    pub fn pop(&mut self) {
        self.0.pop_front();
    }
}
