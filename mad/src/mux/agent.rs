//! One agent's requests: the window in flight, the queue behind it, timeouts and retries.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::{Address, Layout, Packet, Patience, Registration, Time, class};

/// Requests of one agent in flight. Each agent has its own, so that one that talks to silent nodes delays no other.
pub const WINDOW: usize = 128;
/// Requests of one agent waiting for the window.
pub const BACKLOG: usize = 4096;
/// Bytes of RMPP requests among those.
const BACKLOG_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Request {
    pub to: Address,
    /// As it goes on the wire, or the headers of `whole`.
    pub packet: Packet,
    /// An RMPP message, until its transfer starts.
    pub whole: Option<Vec<u8>>,
    /// A directed route without hops never reaches the wire.
    pub is_local: bool,
    pub patience: Patience,
    /// When its present try ends.
    deadline: Time,
}

/// What a request needs from the mux.
pub(super) enum Step<'a> {
    Send(&'a mut Request),
    Resend(&'a mut Request),
    GiveUp(&'a Request),
}

pub(super) struct Agent {
    pub registration: Registration,
    backlog: VecDeque<Box<Request>>,
    backlog_bytes: usize,
    in_flight: FxHashMap<(u32, u8), Box<Request>>,
    /// Requests that have ended, to be filled anew. Queues move a pointer, and not a whole MAD.
    #[expect(clippy::vec_box, reason = "the boxes are what is kept")]
    spares: Vec<Box<Request>>,
    /// No request in flight expires before this.
    earliest: Time,
}

impl Agent {
    pub fn new(registration: Registration) -> Self {
        let (backlog, in_flight, spares) = Default::default();
        Self { registration, backlog, backlog_bytes: 0, in_flight, spares, earliest: Time::NEVER }
    }

    /// Whether this agent asked for requests like this one (Linux core/mad.c `find_mad_agent`).
    pub fn serves(&self, request: &Packet) -> bool {
        let ours = &self.registration;
        (ours.class, ours.class_version) == (request.class(), request.class_version())
            && ours.methods >> (request.method() & 0x7f) & 1 != 0
            && (!class::has_oui(ours.class) || ours.oui == request.oui())
    }

    pub fn has_room(&self) -> bool {
        self.backlog.len() < BACKLOG && self.backlog_bytes < BACKLOG_BYTES
    }

    /// A request with the start of a message, padded with zeros. Its other fields are left from an earlier one.
    #[inline]
    pub fn draft(&mut self, mad: &[u8]) -> Box<Request> {
        let mut request = self.spares.pop().unwrap_or_default();
        match mad.first_chunk() {
            Some(bytes) => request.packet.0 = *bytes,
            None => request.packet = Packet::from_bytes(mad),
        }
        request
    }

    #[inline]
    pub fn recycle(&mut self, request: Box<Request>) {
        self.spares.push(request);
    }

    #[inline]
    pub fn enqueue(&mut self, request: Box<Request>) {
        self.backlog_bytes += request.whole.as_ref().map_or(0, Vec::len);
        self.backlog.push_back(request);
    }

    /// The method of the request in flight that `packet` answers.
    pub fn awaited_method(&self, packet: &Packet) -> Option<u8> {
        self.in_flight.get(&key(packet)).map(|request| request.packet.method())
    }

    /// Ends the request that `response` answers, if there is one.
    #[inline]
    pub fn complete(&mut self, response: &Packet) -> bool {
        self.in_flight.remove(&key(response)).map(|request| self.recycle(request)).is_some()
    }

    /// Keeps a request alive while an RMPP transfer that belongs to it makes progress.
    pub fn extend(&mut self, packet: &Packet, now: Time, at_least: Duration) {
        if let Some(request) = self.in_flight.get_mut(&key(packet)) {
            request.deadline = now + request.patience.timeout.max(at_least);
        }
    }

    /// When `expire` or `start` next has something to do.
    pub fn deadline(&self) -> Time {
        match self.in_flight.len() {
            ..WINDOW if !self.backlog.is_empty() => Time::ZERO,
            0 => Time::NEVER,
            _ => self.earliest,
        }
    }

    /// Retries or ends the requests that have expired.
    pub fn expire(&mut self, now: Time, mut step: impl FnMut(Step)) {
        if now < self.earliest {
            return;
        }
        self.earliest = Time::NEVER;
        self.in_flight.retain(|_, request| {
            if request.deadline <= now {
                let Some(retries) = request.patience.retries.checked_sub(1) else {
                    step(Step::GiveUp(request));
                    return false;
                };
                request.patience.retries = retries;
                request.deadline = now + request.patience.timeout;
                step(Step::Resend(request));
            }
            self.earliest = self.earliest.min(request.deadline);
            true
        });
    }

    /// Fills the window.
    pub fn start(&mut self, now: Time, mut step: impl FnMut(Step)) {
        while self.in_flight.len() < WINDOW
            && let Some(mut request) = self.backlog.pop_front()
        {
            self.backlog_bytes -= request.whole.as_ref().map_or(0, Vec::len);
            match self.in_flight.entry(key(&request.packet)) {
                // Its response could not be told from the other's.
                Entry::Occupied(_) => step(Step::GiveUp(&request)),
                Entry::Vacant(slot) => {
                    request.deadline = now + request.patience.timeout;
                    self.earliest = self.earliest.min(request.deadline);
                    step(Step::Send(slot.insert(request)));
                }
            }
        }
    }
}

/// Linux matches a response by id and class (core/mad.c `ib_find_send_mad`); the id's high half names the agent.
fn key(packet: &Packet) -> (u32, u8) {
    (packet.tid() as u32, packet.class())
}
