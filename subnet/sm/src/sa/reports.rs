//! Reports on their way to subscribers. Each port has its own queue, so one that never answers holds up no other, and
//! cannot fill the queue that the manager shares with its SMPs.

use std::collections::VecDeque;

use mad::attr::Notice;
use mad::{Address, Time, method};
use rustc_hash::FxHashMap;

use super::Output;
use super::limits::{OPEN_REPORTS, OPEN_REPORTS_PER_PORT, QUEUED_REPORTS, QUEUED_REPORTS_PER_PORT, REPORT_LIFE};

#[derive(Default)]
struct PortQueue {
    waiting: VecDeque<(Address, Notice)>,
    open: usize,
    /// Whether the log has been told that reports were dropped.
    overflowed: bool,
}

impl PortQueue {
    fn may_send(&self) -> bool {
        !self.waiting.is_empty() && self.open < OPEN_REPORTS_PER_PORT
    }
}

/// A report that has been sent, and has neither been answered nor timed out.
struct Open {
    tid: u32,
    port_guid: u64,
    until: Time,
}

#[derive(Default)]
pub struct Reports {
    queues: FxHashMap<u64, PortQueue>,
    /// The ports whose queue may send.
    ready: VecDeque<u64>,
    open: VecDeque<Open>,
    waiting: usize,
    overflowed: bool,
    last_tid: u32,
}

impl Reports {
    pub fn push(&mut self, port_guid: u64, to: Address, notice: Notice) {
        if self.waiting >= QUEUED_REPORTS {
            if !std::mem::replace(&mut self.overflowed, true) {
                tracing::warn!("SA: {QUEUED_REPORTS} reports wait to be sent; further ones are dropped");
            }
            return;
        }
        let queue = self.queues.entry(port_guid).or_default();
        if queue.waiting.len() >= QUEUED_REPORTS_PER_PORT {
            if !std::mem::replace(&mut queue.overflowed, true) {
                tracing::warn!(
                    "SA: {QUEUED_REPORTS_PER_PORT} reports wait for port {port_guid:#018x}; further ones are dropped"
                );
            }
            return;
        }
        queue.waiting.push_back((to, notice));
        self.waiting += 1;
        if queue.waiting.len() == 1 && queue.may_send() {
            self.ready.push_back(port_guid);
        }
    }

    pub fn next(&mut self, now: Time) -> Option<Output> {
        while let Some(forgotten) = self.open.front().filter(|open| open.until <= now) {
            self.end(forgotten.tid);
        }
        if self.open.len() >= OPEN_REPORTS {
            return None;
        }
        let port_guid = self.ready.pop_front()?;
        let queue = self.queues.get_mut(&port_guid)?;
        let (to, notice) = queue.waiting.pop_front()?;
        queue.open += 1;
        if queue.may_send() {
            self.ready.push_back(port_guid);
        }
        self.waiting -= 1;
        self.overflowed &= self.waiting > 0;
        self.last_tid = self.last_tid.wrapping_add(1);
        self.open.push_back(Open { tid: self.last_tid, port_guid, until: now + REPORT_LIFE });
        let report = mad::sa::request(method::REPORT, &notice, 0).with_tid(self.last_tid.into());
        Some(Output::Report { to, bytes: report.0.to_vec() })
    }

    /// Makes room for another report, because this one was answered or has timed out.
    pub fn end(&mut self, tid: u32) {
        let place = self.open.iter().position(|open| open.tid == tid);
        let Some(Open { port_guid, .. }) = place.and_then(|place| self.open.remove(place)) else { return };
        let Some(queue) = self.queues.get_mut(&port_guid) else { return };
        let could_send = queue.may_send();
        queue.open -= 1;
        if !could_send && queue.may_send() {
            self.ready.push_back(port_guid);
        } else if queue.open == 0 && queue.waiting.is_empty() {
            self.queues.remove(&port_guid);
        }
    }

    /// Drops what waits for the ports that `keep` rejects.
    pub fn retain(&mut self, keep: impl Fn(u64) -> bool) {
        self.ready.retain(|&port_guid| keep(port_guid));
        self.queues.retain(|&port_guid, queue| {
            if !keep(port_guid) {
                self.waiting -= std::mem::take(&mut queue.waiting).len();
            }
            queue.open > 0 || !queue.waiting.is_empty()
        });
    }

    /// When to give up on a report of which the port has said nothing.
    pub fn deadline(&self) -> Time {
        self.open.front().map_or(Time::NEVER, |open| open.until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_silent_subscribers_meet_the_totals_and_leave_nothing_behind() {
        let mut reports = Reports::default();
        for _ in 0..2000 {
            (0..40).for_each(|port_guid| reports.push(port_guid, Address::qp1(1), Notice::default()));
        }
        assert_eq!(reports.waiting, 65_536);
        assert_eq!(std::iter::from_fn(|| reports.next(Time::ZERO)).count(), 64);
        reports.end(1);
        assert_eq!(std::iter::from_fn(|| reports.next(Time::ZERO)).count(), 1);
        reports.retain(|_| false);
        assert_eq!(reports.next(reports.deadline()), None);
        assert_eq!((reports.waiting, reports.queues.len(), reports.deadline()), (0, 0, Time::NEVER));
    }
}
