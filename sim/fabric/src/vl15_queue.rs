//! The queue of SMPs ahead of a node's management processor. A node has one only if the console gave it one.
//!
//! VL15 has no flow control, so an SMP that finds the queue full is dropped and counted in VL15Dropped.

use std::collections::VecDeque;
use std::time::Duration;

use mad::Time;

#[derive(Clone)]
pub(crate) struct Vl15Queue {
    /// The SMPs that it holds, with the one that it is working on.
    depth: usize,
    /// What an SMP for this node takes.
    service: Duration,
    /// What a directed SMP on its way through takes. Zero if hardware relays those.
    transit: Duration,
    /// When each SMP that it holds will be done.
    done_at: VecDeque<Time>,
}

impl Vl15Queue {
    pub fn new(depth: usize, service: Duration, transit: Duration) -> Self {
        Self { depth, service, transit, done_at: VecDeque::new() }
    }

    pub fn relays(&self) -> bool {
        !self.transit.is_zero()
    }

    /// When a new SMP will be done, if there is room for it.
    pub fn admit(&mut self, now: Time, passing: bool) -> Option<Time> {
        while self.done_at.pop_front_if(|done| *done <= now).is_some() {}
        let start = self.done_at.back().copied().unwrap_or(now);
        let done = start + if passing { self.transit } else { self.service };
        (self.done_at.len() < self.depth).then(|| {
            self.done_at.push_back(done);
            done
        })
    }
}
