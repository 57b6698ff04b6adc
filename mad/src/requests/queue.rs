//! SMPs waiting and in flight: the window, its reaction to loss, and retries.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use mad::attr::SlToVlTable;
use mad::{Attribute, Crowd, Cut, Packet, Patience, Time, Window, method, status};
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
#[derive(Clone, Debug)]
pub struct Pace {
    /// The most SMPs in flight; 0 is as many as is safe. As many again may wait for nodes that seem to be silent.
    pub window: usize,
    /// After its lone tries, which reveal loss, an SMP is sent twice more with this patience.
    pub patience: Patience,
    /// The least timeout of an SMP that writes the SL-to-VL tables of many ports.
    pub long_timeout: Duration,
    /// The M_Keys to try in turn. None is the same as a key of 0.
    pub m_keys: Vec<u64>,
    pub experience: Experience,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            window: 64,
            patience: Patience::default(),
            long_timeout: Duration::from_millis(500),
            m_keys: Vec::new(),
            experience: Experience::default(),
        }
    }
}

/// The window that earlier queues found a fabric to take. Clones share it, so that no sweep has to learn it again.
#[derive(Clone, Debug, Default)]
pub struct Experience(Arc<Mutex<Option<(usize, Window)>>>);

impl Experience {
    /// The window, and the configured size that it was learnt under.
    fn lock(&self) -> MutexGuard<'_, Option<(usize, Window)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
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
    #[error("discovery ends at 65,536 nodes or 2,000,000 ports; some node may be inventing neighbours")]
    TooMany,
}

/// The end of one task.
#[derive(Debug)]
pub struct Finished<'a, T> {
    pub task: T,
    pub answer: Result<&'a Packet, Failure>,
    /// The M_Key of the last try.
    pub m_key: u64,
    /// Some try got no answer in time, and may yet arrive.
    pub left_a_stray: bool,
}

struct Waiting<T> {
    task: T,
    tries: u16,
    cut: Cut,
    /// Milliseconds that earlier tries took, or would have with the usual timeout.
    waited: u32,
}

struct Flight<T> {
    waiting: Waiting<T>,
    node: usize,
    sent: Time,
    attribute: u16,
    m_key: u64,
    has_first_key: bool,
    is_slow: bool,
    /// `None` for a straggler.
    crowd: Option<Crowd>,
}

struct Lane<T> {
    waiting: VecDeque<Waiting<T>>,
    in_flight: u8,
    /// Those in flight that are not stragglers.
    in_window: u8,
    listed: bool,
}

impl<T> Lane<T> {
    fn may_send(&self, window: &Window) -> bool {
        !self.waiting.is_empty() && self.in_flight < NODE_WINDOW && usize::from(self.in_window) < window.size_at_node()
    }
}

/// Tasks of one SMP each, sent to their nodes in turn. A task becomes a packet only when it is
/// sent, so millions may wait.
pub struct Queue<T> {
    pace: Pace,
    lanes: Vec<Lane<T>>,
    ready: VecDeque<usize>,
    /// Nodes that have just answered keep their place in the window, while their data is still in the CPU's cache.
    answered: VecDeque<usize>,
    flights: FxHashMap<u32, Flight<T>>,
    unfinished: usize,
    window: Window,
    in_window: usize,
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
        let learnt = pace.experience.lock().filter(|(size, _)| *size == pace.window).map(|(_, window)| window);
        Self {
            window: learnt.unwrap_or_else(|| Window::new(SMALLEST_WINDOW, pace.window, NODE_WINDOW.into())),
            pace,
            lanes: Vec::new(),
            ready: VecDeque::new(),
            answered: VecDeque::new(),
            flights: FxHashMap::default(),
            unfinished: 0,
            in_window: 0,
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
            let lane = || Lane { waiting: VecDeque::new(), in_flight: 0, in_window: 0, listed: false };
            self.lanes.resize_with(node + 1, lane);
        }
        self.lanes[node].waiting.push_back(Waiting { task, tries: 0, cut: Cut::default(), waited: 0 });
        self.unfinished += 1;
        self.list(node);
    }

    fn list(&mut self, node: usize) {
        let lane = &mut self.lanes[node];
        if !lane.listed && lane.may_send(&self.window) {
            lane.listed = true;
            self.ready.push_back(node);
        }
    }

    /// A node that is passed over has an SMP in flight, whose end lists it again, or has nothing to send.
    fn next_node(&mut self) -> Option<usize> {
        loop {
            let node = self.answered.pop_front().or_else(|| {
                let node = self.ready.pop_front()?;
                self.lanes[node].listed = false;
                Some(node)
            })?;
            if self.lanes[node].may_send(&self.window) {
                return Some(node);
            }
        }
    }

    /// The next SMP to send, if the window has room. `build` gives it the likeliest M_Key.
    pub fn poll(&mut self, now: Time, build: impl FnOnce(T) -> Packet) -> Option<(Packet, Patience)> {
        if self.in_window >= self.window.size() || self.flights.len() >= LARGEST_WINDOW.min(2 * self.pace.window) {
            return None;
        }
        let node = self.next_node()?;
        let lane = &mut self.lanes[node];
        let mut waiting = lane.waiting.pop_front()?;
        if lane.waiting.is_empty() && lane.waiting.capacity() > NODE_WINDOW.into() {
            lane.waiting = VecDeque::new();
        }
        lane.in_flight += 1;
        let (mut patience, crowd) = match self.window.timeout(waiting.tries, self.pace.patience.timeout) {
            Some(timeout) => {
                lane.in_window += 1;
                self.in_window += 1;
                let crowd = Crowd { in_all: self.in_window, at_node: lane.in_window.into() };
                (Patience { timeout, retries: 0 }, Some(crowd))
            }
            None => {
                self.window.restore(std::mem::take(&mut waiting.cut));
                (self.pace.patience, None)
            }
        };
        self.list(node);

        let mut packet = build(waiting.task);
        let is_slow = takes_long(&packet);
        if is_slow {
            patience.timeout = self.pace.long_timeout.max(self.pace.patience.timeout);
        }
        let (keys, likeliest) = (&self.pace.m_keys, packet.m_key());
        if waiting.tries > 0 && !keys.is_empty() {
            let others = keys.iter().copied().filter(|&key| key != likeliest);
            let key = others.chain([likeliest]).cycle().nth(usize::from(waiting.tries) - 1);
            packet.set_m_key(key.unwrap_or(likeliest));
        }
        self.serial = (self.serial + 1) & 0xff_ffff;
        let tid = u32::from(self.channel) << 24 | self.serial;
        packet.set_tid(tid.into());
        let (attribute, m_key) = (packet.attribute(), packet.m_key());
        let has_first_key = m_key == likeliest;
        self.flights.insert(tid, Flight { waiting, node, sent: now, attribute, m_key, has_first_key, is_slow, crowd });
        Some((packet, patience))
    }

    /// Takes a response, or the header of a request that timed out. Returns `None` if it belongs
    /// to another queue or will be tried again.
    pub fn receive<'a>(&mut self, now: Time, packet: &'a Packet, timed_out: bool) -> Option<Finished<'a, T>> {
        let mut flight = self.flights.remove(&(packet.tid() as u32))?;
        let lane = &mut self.lanes[flight.node];
        lane.in_flight -= 1;
        lane.in_window -= u8::from(flight.crowd.is_some());
        self.in_window -= usize::from(flight.crowd.is_some());
        let answer = match packet.status() {
            _ if timed_out => Err(Failure::Silent),
            _ if packet.method() != method::GET_RESPONSE => Err(Failure::Malformed),
            _ if packet.attribute() != flight.attribute => Err(Failure::Malformed),
            0 => Ok(packet),
            status => Err(Failure::Refused(status)),
        };
        let lost = matches!(answer, Err(Failure::Silent | Failure::Refused(status::BUSY)));
        self.adapt(now, &mut flight, lost);
        let waiting = &mut flight.waiting;
        waiting.tries = waiting.tries.saturating_add(1);
        let usual = self.pace.patience.timeout;
        let stretch = if flight.is_slow { self.pace.long_timeout.div_duration_f64(usual).max(1.0) } else { 1.0 };
        waiting.waited = waiting.waited.saturating_add(((now - flight.sent).as_millis() as f64 / stretch) as u32);
        let finished = if lost && self.may_retry(waiting) {
            self.lanes[flight.node].waiting.push_front(flight.waiting);
            None
        } else {
            if lost || !flight.has_first_key {
                self.window.restore(waiting.cut);
            }
            self.unfinished -= 1;
            if self.unfinished == 0 {
                *self.pace.experience.lock() = Some((self.pace.window, self.window));
            }
            let left_a_stray = lost || waiting.tries > 1;
            Some(Finished { task: waiting.task, answer, m_key: flight.m_key, left_a_stray })
        };
        self.answered.push_back(flight.node);
        finished
    }

    fn adapt(&mut self, now: Time, flight: &mut Flight<T>, lost: bool) {
        let is_first_try = flight.waiting.tries == 0;
        if lost {
            if let Some(crowd) = flight.crowd.filter(|_| is_first_try) {
                flight.waiting.cut = self.window.lost(now, crowd);
            }
        } else if now - flight.sent < self.pace.patience.timeout && !flight.is_slow {
            self.window.answered(now, flight.sent, flight.crowd.unwrap_or(Crowd::NONE));
            if !is_first_try && flight.has_first_key {
                self.window.confirm_drop();
            }
        }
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
        self.unfinished -= waiting.len();
        waiting.iter().for_each(|waiting| self.window.restore(waiting.cut));
        waiting.into_iter().map(|waiting| waiting.task).collect()
    }
}

/// Whether a switch needs longer for this SMP than for others (OpenSM's osm_qos.c, `osm_qos_mad_create`).
fn takes_long(packet: &Packet) -> bool {
    let many_ports = SlToVlTable::ALL_INPUT_PORTS | SlToVlTable::ALL_OUTPUT_PORTS;
    packet.attribute() == SlToVlTable::ID && packet.modifier() & many_ports != 0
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
    fn the_next_queue_starts_with_the_window_that_loss_has_left() {
        let pace = Pace::default();
        let mut queue = Queue::new(pace.clone(), 0);
        (0..64).for_each(|node| queue.push(node, 0));
        let later = Time::ZERO + Duration::from_millis(200);
        for (place, packet) in drain(&mut queue, Time::ZERO).into_iter().enumerate() {
            queue.receive(later, &packet.into_response(0), place >= 40);
        }
        while let sent @ [_, ..] = &drain(&mut queue, later)[..] {
            assert!(sent.len() <= 40);
            sent.iter().for_each(|packet| assert!(queue.receive(later, &packet.into_response(0), false).is_some()));
        }
        let mut next = Queue::new(pace, 1);
        (0..64).for_each(|node| next.push(node, 0));
        assert_eq!(drain(&mut next, later).len(), 40);
    }

    #[test]
    fn a_write_for_many_ports_gets_as_many_tries_and_longer_ones() {
        let timeouts = |modifier| {
            let set = |_| Packet::directed(method::SET, SlToVlTable::ID, modifier, &DirectedPath::LOCAL);
            let (mut queue, mut now, mut timeouts) = (Queue::new(Pace::default(), 0), Time::ZERO, Vec::new());
            queue.push(0, 0);
            while let Some((packet, patience)) = queue.poll(now, set) {
                timeouts.push(patience.timeout.as_millis());
                now = now + patience.timeout * (patience.retries + 1);
                queue.receive(now, &packet, true);
            }
            timeouts
        };
        assert_eq!([0x0101, 0x2_0001, 0x3_0000].map(timeouts), [[200; 5], [500; 5], [500; 5]]);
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
        assert_eq!(keys, [0, 5, 6, 0, 5, 6, 0, 5, 6]);
        assert!(queue.is_empty());
    }
}
