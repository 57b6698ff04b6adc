//! SMPs waiting and in flight: the window, its reaction to loss, and retries.

use std::collections::VecDeque;
use std::time::Duration;

use mad::{Packet, Patience, Time, method, status};
use rustc_hash::FxHashMap;

/// The most SMPs in flight. ibsim stalls when a client lets more answers than this pile up.
const LARGEST_WINDOW: usize = 256;
/// Loss never shrinks the window below OpenSM's fixed default (`max_wire_smps`).
const SMALLEST_WINDOW: usize = 4;
/// The most SMPs in flight to one node. VL15 has no flow control, so a full agent drops them.
const NODE_WINDOW: u8 = 4;
/// An SMP is given up after this many tries with each M_Key, however fast they fail.
const MOST_TRIES: u16 = 16;

/// How hard to drive a fabric.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pace {
    /// The most SMPs in flight; 0 is as many as is safe.
    pub window: usize,
    /// After one lone try, which reveals loss, an SMP is sent twice more with this patience.
    pub patience: Patience,
    /// The M_Keys to try in turn. None is the same as a key of 0.
    pub m_keys: Vec<u64>,
}

impl Default for Pace {
    fn default() -> Self {
        Self { window: 64, patience: Patience::default(), m_keys: Vec::new() }
    }
}

/// Why an SMP got no useful answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("no answer")]
    Silent,
    #[error("refused with status {0:#06x}")]
    Refused(u16),
    #[error("the answer makes no sense")]
    Malformed,
    #[error("more than 63 hops away")]
    TooFar,
}

/// The end of one task.
#[derive(Debug)]
pub struct Finished<'a, T> {
    pub task: T,
    pub answer: Result<&'a Packet, Failure>,
    /// The M_Key of the last try.
    pub m_key: u64,
}

struct Waiting<T> {
    task: T,
    tries: u16,
    /// Milliseconds that earlier tries took.
    waited: u32,
}

struct Flight<T> {
    waiting: Waiting<T>,
    node: usize,
    sent: Time,
    attribute: u16,
    m_key: u64,
}

struct Lane<T> {
    waiting: VecDeque<Waiting<T>>,
    in_flight: u8,
    listed: bool,
}

/// Tasks of one SMP each, sent to their nodes in turn. A task becomes a packet only when it is
/// sent, so millions may wait.
pub struct Queue<T> {
    pace: Pace,
    lanes: Vec<Lane<T>>,
    ready: VecDeque<usize>,
    flights: FxHashMap<u32, Flight<T>>,
    unfinished: usize,
    window: usize,
    /// Losses among SMPs sent up to this time have already shrunk the window.
    shrunk_at: Option<Time>,
    channel: u8,
    serial: u32,
}

impl<T: Copy> Queue<T> {
    /// Queues that share an agent need different `channel`s, which mark their transaction ids.
    pub fn new(mut pace: Pace, channel: u8) -> Self {
        if pace.window == 0 || pace.window > LARGEST_WINDOW {
            pace.window = LARGEST_WINDOW;
        }
        pace.patience.timeout = pace.patience.timeout.max(Duration::from_millis(1));
        Self {
            window: pace.window,
            pace,
            lanes: Vec::new(),
            ready: VecDeque::new(),
            flights: FxHashMap::default(),
            unfinished: 0,
            shrunk_at: None,
            channel,
            serial: 0,
        }
    }

    /// The number of tasks waiting or in flight.
    pub fn len(&self) -> usize {
        self.unfinished
    }

    pub fn is_empty(&self) -> bool {
        self.unfinished == 0
    }

    /// Adds a task for the node with this small index.
    pub fn push(&mut self, node: usize, task: T) {
        if self.lanes.len() <= node {
            let lane = || Lane { waiting: VecDeque::new(), in_flight: 0, listed: false };
            self.lanes.resize_with(node + 1, lane);
        }
        self.lanes[node].waiting.push_back(Waiting { task, tries: 0, waited: 0 });
        self.unfinished += 1;
        self.list(node);
    }

    fn list(&mut self, node: usize) {
        let lane = &mut self.lanes[node];
        if !lane.listed && lane.in_flight < NODE_WINDOW && !lane.waiting.is_empty() {
            lane.listed = true;
            self.ready.push_back(node);
        }
    }

    /// The next SMP to send, if the window has room. `build` gives it the likeliest M_Key.
    pub fn poll(&mut self, now: Time, build: impl FnOnce(T) -> Packet) -> Option<(Packet, Patience)> {
        if self.flights.len() >= self.window {
            return None;
        }
        let node = self.ready.pop_front()?;
        let lane = &mut self.lanes[node];
        let waiting = lane.waiting.pop_front()?;
        if lane.waiting.is_empty() {
            lane.waiting = VecDeque::new();
        }
        lane.listed = false;
        lane.in_flight += 1;
        self.list(node);

        let mut packet = build(waiting.task);
        let keys = &self.pace.m_keys;
        if waiting.tries > 0 && !keys.is_empty() {
            let likeliest = packet.m_key();
            let others = keys.iter().copied().filter(|&key| key != likeliest);
            let key = others.chain([likeliest]).cycle().nth(usize::from(waiting.tries) - 1);
            packet.set_m_key(key.unwrap_or(likeliest));
        }
        self.serial = (self.serial + 1) & 0xff_ffff;
        let tid = u32::from(self.channel) << 24 | self.serial;
        packet.set_tid(tid.into());
        let retries = if waiting.tries == 0 { 0 } else { self.pace.patience.retries };
        let (attribute, m_key) = (packet.attribute(), packet.m_key());
        self.flights.insert(tid, Flight { waiting, node, sent: now, attribute, m_key });
        Some((packet, Patience { retries, ..self.pace.patience }))
    }

    /// Takes a response, or the header of a request that timed out. Returns `None` if it belongs
    /// to another queue or will be tried again.
    pub fn receive<'a>(&mut self, now: Time, packet: &'a Packet, timed_out: bool) -> Option<Finished<'a, T>> {
        let mut flight = self.flights.remove(&(packet.tid() as u32))?;
        self.lanes[flight.node].in_flight -= 1;
        let answer = match packet.status() {
            _ if timed_out => Err(Failure::Silent),
            _ if packet.method() != method::GET_RESPONSE => Err(Failure::Malformed),
            _ if packet.attribute() != flight.attribute => Err(Failure::Malformed),
            0 => Ok(packet),
            status => Err(Failure::Refused(status)),
        };
        let lost = matches!(answer, Err(Failure::Silent | Failure::Refused(status::BUSY)));
        if !lost {
            self.window = (self.window + 1).min(self.pace.window);
        } else if flight.waiting.tries == 0 && self.shrunk_at.is_none_or(|at| flight.sent > at) {
            self.window = (self.window / 2).max(SMALLEST_WINDOW.min(self.pace.window));
            self.shrunk_at = Some(now);
        }
        let waiting = &mut flight.waiting;
        waiting.tries = waiting.tries.saturating_add(1);
        waiting.waited = waiting.waited.saturating_add((now - flight.sent).as_millis() as u32);
        let finished = if lost && self.may_retry(waiting) {
            self.lanes[flight.node].waiting.push_front(flight.waiting);
            None
        } else {
            self.unfinished -= 1;
            Some(Finished { task: flight.waiting.task, answer, m_key: flight.m_key })
        };
        self.list(flight.node);
        finished
    }

    fn may_retry(&self, waiting: &Waiting<T>) -> bool {
        let keys = self.pace.m_keys.len().clamp(1, 64) as u16;
        let Patience { timeout, retries } = self.pace.patience;
        let allowed = timeout.as_millis() * (u128::from(retries) + 1) * 2 * u128::from(keys);
        waiting.tries < MOST_TRIES * keys && u128::from(waiting.waited) < allowed
    }

    /// Forgets what waits for a node that has stopped answering, and returns it.
    pub fn abandon(&mut self, node: usize) -> Vec<T> {
        let Some(lane) = self.lanes.get_mut(node) else { return Vec::new() };
        let waiting = std::mem::take(&mut lane.waiting);
        if std::mem::take(&mut lane.listed) {
            self.ready.retain(|&listed| listed != node);
        }
        self.unfinished -= waiting.len();
        waiting.into_iter().map(|waiting| waiting.task).collect()
    }
}

#[cfg(test)]
mod tests {
    use mad::DirectedPath;

    use super::*;

    fn get(_: u8) -> Packet {
        Packet::directed(method::GET, 0x11, 0, &DirectedPath::LOCAL)
    }

    fn drain(queue: &mut Queue<u8>, now: Time) -> Vec<Packet> {
        std::iter::from_fn(|| queue.poll(now, get)).map(|(packet, _)| packet).collect()
    }

    #[test]
    fn one_node_is_never_flooded() {
        let mut queue = Queue::new(Pace::default(), 0);
        (0..36).for_each(|task| queue.push(7, task));
        assert_eq!(drain(&mut queue, Time::ZERO).len(), 4);
        assert_eq!((queue.abandon(7).len(), queue.len()), (32, 4));
    }

    #[test]
    fn a_burst_of_loss_halves_the_window_once() {
        let mut queue = Queue::new(Pace::default(), 0);
        (0..200).for_each(|node| queue.push(node, 0));
        let sent = drain(&mut queue, Time::ZERO);
        assert_eq!(sent.len(), 64);
        let later = Time::ZERO + Duration::from_millis(200);
        assert!(sent.iter().all(|packet| queue.receive(later, packet, true).is_none()));
        assert_eq!(drain(&mut queue, later).len(), 32);
    }

    #[test]
    fn every_key_is_tried_before_giving_up() {
        let mut queue = Queue::new(Pace { m_keys: vec![0, 5, 6], ..Pace::default() }, 0);
        queue.push(0, 0);
        let (mut now, mut keys) = (Time::ZERO, Vec::new());
        while let Some((packet, patience)) = queue.poll(now, get) {
            keys.push(packet.m_key());
            now = now + patience.timeout * (patience.retries + 1);
            queue.receive(now, &packet, true);
        }
        assert_eq!(keys, [0, 5, 6, 0, 5, 6, 0]);
        assert!(queue.is_empty());
    }
}
