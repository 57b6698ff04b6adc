//! Everything that is still to happen, in order.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use fabric::PortId;
use mad::Time;

use crate::Frame;

pub(crate) enum Event {
    /// A packet reaches the node that it is for, by this port.
    Arrival(PortId, Box<Frame>),
    /// An SMP reaches a node's management queue by this port. With an exit, it is only passing.
    Queued(PortId, Option<u8>, Box<Frame>),
    /// The node has got to that SMP.
    Processed(PortId, Option<u8>, Box<Frame>),
    /// The link on this port has trained, if it can.
    Trained(PortId),
    /// The end port sends the trap with this transaction id, unless it was repressed.
    Trap(PortId, u64),
    /// The flow-control watchdog of this port runs out.
    Watchdog(PortId),
    /// A flapping link changes state, unless another series of flaps has replaced this one.
    Flap(PortId, u64),
    /// The card in this node asked to be woken.
    Alarm(PortId),
}

struct Scheduled {
    due: Time,
    /// Keeps events of the same instant in the order they were scheduled.
    serial: u64,
    event: Event,
}

#[derive(Default)]
pub(crate) struct EventQueue {
    entries: BinaryHeap<Scheduled>,
    serial: u64,
}

impl EventQueue {
    pub fn push(&mut self, due: Time, event: Event) {
        self.serial += 1;
        self.entries.push(Scheduled { due, serial: self.serial, event });
    }

    /// When the first event is due.
    pub fn next(&self) -> Time {
        self.entries.peek().map_or(Time::NEVER, |entry| entry.due)
    }

    pub fn pop_due(&mut self, now: Time) -> Option<Event> {
        if self.next() <= now { self.entries.pop().map(|entry| entry.event) } else { None }
    }
}

impl Ord for Scheduled {
    fn cmp(&self, other: &Self) -> Ordering {
        (other.due, other.serial).cmp(&(self.due, self.serial))
    }
}

impl PartialOrd for Scheduled {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Scheduled {
    fn eq(&self, other: &Self) -> bool {
        self.serial == other.serial
    }
}

impl Eq for Scheduled {}
