//! Requests waiting and outstanding: whose turn it is, and what becomes of each answer or timeout.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::pace::{Experience, Pace};
use super::retries::{Effort, Retries, Spent, Try};
use super::window::{Cut, Outstanding, Window};
use crate::{Packet, Patience, Time, method, status};

/// The most requests outstanding. ibsim stalls when a client lets more answers than this pile up.
const LARGEST_WINDOW: usize = 256;
/// Loss never shrinks the window below OpenSM's fixed default (`max_wire_smps`).
const SMALLEST_WINDOW: usize = 4;
/// The most SMPs outstanding at one node. VL15 has no flow control, so a full agent drops them.
const NODE_WINDOW: u16 = 4;

/// Why a request got no useful answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("no answer")]
    Silent,
    #[error("refused with status {0:#06x}")]
    Refused(u16),
    #[error("the answer makes no sense")]
    Malformed,
}

/// The end of one task.
#[derive(Debug)]
pub struct Finished<'a, T> {
    pub task: T,
    pub answer: Result<&'a Packet, Failure>,
    /// The M_Key of the last try.
    pub m_key: u64,
    /// Some try got no answer in time, and may yet arrive.
    pub may_arrive_late: bool,
}

struct Request<T> {
    task: T,
    spent: Spent,
    /// What the loss of its first try took from the window.
    cut: Cut,
}

/// A request that has been sent.
struct Transaction<T> {
    request: Request<T>,
    node: usize,
    sent: Time,
    this_try: Try,
    attribute: u16,
    m_key: u64,
    has_likeliest_key: bool,
    /// `None` for a straggler.
    sent_among: Option<Outstanding>,
}

/// The requests for one node.
struct NodeQueue<T> {
    waiting: VecDeque<Request<T>>,
    outstanding: u16,
    /// Those outstanding that are not stragglers.
    in_window: u16,
    is_ready: bool,
}

/// Tasks of one request each, sent to their nodes in turn. A task becomes a packet only when it is sent, so millions
/// may wait.
pub struct Queue<T> {
    retries: Retries,
    window: Window,
    experience: Option<Experience>,
    /// `None` if the requests are not sorted by node, so that only the whole window limits them.
    node_limit: Option<u16>,
    nodes: Vec<NodeQueue<T>>,
    /// The nodes that may send, in turn.
    ready: VecDeque<usize>,
    /// Nodes that have just answered go before those, while their data is still in the CPU's cache.
    answered: VecDeque<usize>,
    /// By the low half of the transaction id.
    transactions: FxHashMap<u32, Transaction<T>>,
    unfinished: usize,
    in_window: usize,
    last_tid: u32,
}

impl<T> Queue<T> {
    /// A queue of SMPs. Queues that share an agent need different `channel`s, which mark their transaction ids.
    pub fn new(pace: Pace, channel: u8) -> Self {
        let Pace { window, patience, long_timeout, m_keys, experience } = pace;
        let most = if window == 0 { LARGEST_WINDOW } else { window.min(LARGEST_WINDOW) };
        let learnt = experience.lock().filter(|window| window.most() == most);
        let window = learnt.unwrap_or_else(|| Window::new(SMALLEST_WINDOW, most, NODE_WINDOW.into()));
        Self {
            retries: Retries::new(Effort::Persistent, patience, long_timeout, m_keys),
            experience: Some(experience),
            ..Self::bounded(patience, window, Some(NODE_WINDOW), u32::from(channel) << 24)
        }
    }

    /// A queue whose requests, of any class, take no longer than `patience` says.
    pub(super) fn bounded(patience: Patience, window: Window, node_limit: Option<u16>, last_tid: u32) -> Self {
        Self {
            retries: Retries::new(Effort::Bounded, patience, patience.timeout, Vec::new()),
            window,
            experience: None,
            node_limit,
            nodes: Vec::new(),
            ready: VecDeque::new(),
            answered: VecDeque::new(),
            transactions: FxHashMap::default(),
            unfinished: 0,
            in_window: 0,
            last_tid,
        }
    }

    /// The window and the last transaction id, for the next queue on the same agents.
    pub(super) fn handover(&self) -> (Window, u32) {
        (self.window, self.last_tid)
    }

    /// The number of tasks waiting or outstanding.
    pub fn len(&self) -> usize {
        self.unfinished
    }

    pub fn is_empty(&self) -> bool {
        self.unfinished == 0
    }

    pub(super) fn waiting(&self) -> usize {
        self.unfinished - self.transactions.len()
    }

    /// Adds a task for the node with this small index.
    pub fn push(&mut self, node: usize, task: T) {
        if self.nodes.len() <= node {
            let empty = || NodeQueue { waiting: VecDeque::new(), outstanding: 0, in_window: 0, is_ready: false };
            self.nodes.resize_with(node + 1, empty);
        }
        self.nodes[node].waiting.push_back(Request { task, spent: Spent::default(), cut: Cut::default() });
        self.unfinished += 1;
        self.mark_ready(node);
    }

    fn may_send(&self, node: usize) -> bool {
        let queue = &self.nodes[node];
        let has_room = |limit| queue.outstanding < limit && usize::from(queue.in_window) < self.window.size_at_node();
        !queue.waiting.is_empty() && self.node_limit.is_none_or(has_room)
    }

    fn mark_ready(&mut self, node: usize) {
        if !self.nodes[node].is_ready && self.may_send(node) {
            self.nodes[node].is_ready = true;
            self.ready.push_back(node);
        }
    }

    /// A node that cannot send is dropped from the line. It has nothing to send, or its next answer brings it back.
    fn next_node(&mut self) -> Option<usize> {
        loop {
            let node = self.answered.pop_front().or_else(|| {
                let node = self.ready.pop_front()?;
                self.nodes[node].is_ready = false;
                Some(node)
            })?;
            if self.may_send(node) {
                return Some(node);
            }
        }
    }

    /// The next request to send, if the window has room. `build` gives an SMP the likeliest M_Key.
    pub fn poll(&mut self, now: Time, build: impl FnOnce(T) -> Packet) -> Option<(Packet, Patience)>
    where
        T: Copy,
    {
        self.poll_by_reference(now, |task| build(*task))
    }

    pub(super) fn poll_by_reference(
        &mut self,
        now: Time,
        build: impl FnOnce(&T) -> Packet,
    ) -> Option<(Packet, Patience)> {
        let most_outstanding = LARGEST_WINDOW.min(self.window.most().saturating_mul(2));
        if self.in_window >= self.window.size() || self.transactions.len() >= most_outstanding {
            return None;
        }
        let node = self.next_node()?;
        let queue = &mut self.nodes[node];
        let mut request = queue.waiting.pop_front()?;
        if queue.waiting.is_empty() && queue.waiting.capacity() > NODE_WINDOW.into() {
            queue.waiting = VecDeque::new();
        }
        queue.outstanding += 1;
        let timeout = self.window.timeout(request.spent.tries, self.retries.timeout());
        let sent_among = timeout.map(|_| {
            queue.in_window += 1;
            self.in_window += 1;
            Outstanding { in_all: self.in_window, at_node: self.node_limit.map_or(1, |_| queue.in_window.into()) }
        });
        if timeout.is_none() {
            // So many losses point to a silent node, not to a full queue.
            self.window.restore(std::mem::take(&mut request.cut));
        }
        self.mark_ready(node);

        let mut packet = build(&request.task);
        let this_try = self.retries.next_try(&packet, request.spent, timeout, self.unfinished == 1);
        let likeliest = packet.m_key();
        let m_key = if request.spent.tries == 0 { likeliest } else { self.retries.m_key(likeliest, request.spent) };
        if m_key != likeliest {
            packet.set_m_key(m_key);
        }
        self.last_tid = self.last_tid & 0xff00_0000 | self.last_tid.wrapping_add(1) & 0xff_ffff;
        packet.set_tid(self.last_tid.into());
        let (attribute, has_likeliest_key) = (packet.attribute(), m_key == likeliest);
        let transaction =
            Transaction { request, node, sent: now, this_try, attribute, m_key, has_likeliest_key, sent_among };
        self.transactions.insert(self.last_tid, transaction);
        Some((packet, this_try.patience))
    }

    /// Takes a response, or the header of a request that timed out. Returns `None` if it belongs to another queue or
    /// will be tried again.
    pub fn receive<'a>(&mut self, now: Time, packet: &'a Packet, timed_out: bool) -> Option<Finished<'a, T>> {
        let Transaction { mut request, node, sent, this_try, attribute, m_key, has_likeliest_key, sent_among } =
            self.transactions.remove(&(packet.tid() as u32))?;
        let queue = &mut self.nodes[node];
        queue.outstanding -= 1;
        queue.in_window -= u16::from(sent_among.is_some());
        self.in_window -= usize::from(sent_among.is_some());
        self.answered.push_back(node);
        let answer = match packet.status() {
            _ if timed_out => Err(Failure::Silent),
            _ if packet.method() != method::GET_RESPONSE || packet.attribute() != attribute => Err(Failure::Malformed),
            0 => Ok(packet),
            status => Err(Failure::Refused(status)),
        };
        let is_busy = matches!(answer, Err(Failure::Refused(status::BUSY)));
        let is_lost = timed_out || is_busy && self.retries.repeats_when_busy();
        let is_first_try = request.spent.tries == 0;
        if is_lost {
            if let Some(sent_among) = sent_among.filter(|_| is_first_try && !this_try.is_final) {
                request.cut = self.window.lost(now, sent_among);
            }
            if self.retries.allows_another(&mut request.spent, this_try, now - sent) {
                queue.waiting.push_front(request);
                return None;
            }
        } else if this_try.is_timed && now - sent < self.retries.timeout() {
            self.window.answered(now, sent, sent_among.unwrap_or(Outstanding::NONE));
            if !is_first_try && has_likeliest_key {
                self.window.confirm_drop();
            }
        }
        if is_lost || !has_likeliest_key {
            self.window.restore(request.cut);
        }
        self.unfinished -= 1;
        if self.unfinished == 0
            && let Some(experience) = &self.experience
        {
            *experience.lock() = Some(self.window);
        }
        Some(Finished { task: request.task, answer, m_key, may_arrive_late: is_lost || !is_first_try })
    }

    /// The node that the request with this one's transaction id went to.
    pub(super) fn node_of(&self, packet: &Packet) -> Option<usize> {
        self.transactions.get(&(packet.tid() as u32)).map(|transaction| transaction.node)
    }

    /// Forgets what waits for a node that has stopped answering, and returns it.
    pub fn abandon(&mut self, node: usize) -> Vec<T> {
        let Some(queue) = self.nodes.get_mut(node) else { return Vec::new() };
        let waiting = std::mem::take(&mut queue.waiting);
        self.unfinished -= waiting.len();
        waiting.iter().for_each(|request| self.window.restore(request.cut));
        waiting.into_iter().map(|request| request.task).collect()
    }

    pub(super) fn abandon_all(&mut self) {
        (0..self.nodes.len()).for_each(|node| drop(self.abandon(node)));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::attr::SlToVlTable;
    use crate::{Attribute, DirectedPath};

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

    /// The milliseconds and retries of each try of a request that nobody answers, once a round trip has been timed.
    fn bounded_tries(method: u8, retries: u32, is_alone: bool) -> Vec<(u128, u32)> {
        let patience = Patience { timeout: Duration::from_millis(200), retries };
        let mut window = Window::new(1, 32, 1);
        window.answered(Time::ZERO, Time::ZERO, Outstanding::NONE);
        let (mut queue, mut tries) = (Queue::bounded(patience, window, None, 0), Vec::new());
        let request = |_| get(0).with_method(method);
        if !is_alone {
            queue.push(1, 0);
            queue.poll(Time::ZERO, request);
        }
        queue.push(0, 0);
        while let Some((packet, patience)) = queue.poll(Time::ZERO, request) {
            tries.push((patience.timeout.as_millis(), patience.retries));
            queue.receive(Time::ZERO, &packet, true);
        }
        tries
    }

    #[test]
    fn a_bounded_query_waits_as_long_as_it_was_told_and_twice_briefly() {
        assert_eq!(bounded_tries(method::GET, 3, false), [(200, 0), (5, 0), (5, 0), (200, 2)]);
        assert_eq!(bounded_tries(method::GET, 0, false), [(200, 0)]);
    }

    #[test]
    fn only_the_port_repeats_a_bounded_set_or_a_lone_query() {
        assert_eq!(bounded_tries(method::SET, 3, false), [(200, 3)]);
        assert_eq!(bounded_tries(method::GET, 3, true), [(200, 3)]);
    }
}
