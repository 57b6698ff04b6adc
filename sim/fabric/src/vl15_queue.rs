//! A node's management processor, if the console has given it a speed and a queue.
//!
//! VL15 has no flow control, so an SMP that finds the queue full is dropped and counted in VL15Dropped.

use std::collections::VecDeque;
use std::time::Duration;

use fabric::PortId;
use mad::Time;

use crate::Frame;
use crate::counters::Counter;
use crate::network::Network;
use crate::queue::Event;

#[derive(Clone)]
pub(crate) struct Backlog {
    /// The SMPs that it holds, with the one that it is working on.
    depth: usize,
    /// What an SMP for this node takes.
    service: Duration,
    /// What a directed SMP on its way through takes. Zero if hardware relays those.
    transit: Duration,
    /// When each SMP that it holds will be done.
    done_at: VecDeque<Time>,
}

impl Backlog {
    pub fn new(depth: usize, service: Duration, transit: Duration) -> Self {
        Self { depth, service, transit, done_at: VecDeque::new() }
    }

    pub fn relays(&self) -> bool {
        !self.transit.is_zero()
    }

    /// When a new SMP will be done, if there is room for it.
    fn admit(&mut self, now: Time, passing: bool) -> Option<Time> {
        while self.done_at.pop_front_if(|done| *done <= now).is_some() {}
        let start = self.done_at.back().copied().unwrap_or(now);
        let done = start + if passing { self.transit } else { self.service };
        (self.done_at.len() < self.depth).then(|| {
            self.done_at.push_back(done);
            done
        })
    }
}

impl Network {
    /// Queues an SMP that came in by `at`, and is for this node or leaves it by `exit`.
    pub fn enqueue(&mut self, at: PortId, exit: Option<u8>, frame: Box<Frame>) {
        let now = self.now;
        match self[at.node].backlog.as_mut().map_or(Some(now), |backlog| backlog.admit(now, exit.is_some())) {
            Some(done) => self.queue.push(done, Event::Processed(at, exit, frame)),
            None => {
                self[at].counters.add(Counter::VL15_DROPPED, 1);
                self.statistics.overflowed += 1;
                self.recycle(frame);
            }
        }
    }
}
