//! Many requests in flight on a [`MadPort`], for tools that ask and wait.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::{
    Address, AgentId, Crowd, Cut, MadPort, Message, Packet, Patience, PortError, Registration, Time, Window, class,
    method,
};

/// A port with agents registered on demand, and a window of requests in flight that adapts to loss.
pub struct Pipeline<'a> {
    port: &'a mut dyn MadPort,
    agents: FxHashMap<(u8, u32), AgentId>,
    next_tid: u32,
    learnt: Window,
    pub patience: Patience,
    /// The most requests in flight. As many again may wait for nodes that seem to be silent.
    pub window: usize,
}

struct Request<T> {
    tag: T,
    to: Address,
    packet: Packet,
    tries: u16,
    /// What is left of the caller's patience.
    patience: Patience,
    cut: Cut,
}

struct Flight<T> {
    request: Request<T>,
    sent: Time,
    /// `None` for a straggler.
    crowd: Option<Crowd>,
    /// The port has the rest of the patience, and repeats the request by itself.
    is_last: bool,
}

impl<T> Request<T> {
    /// Whether it can be repeated early at no risk. A Set may reset counters, and an SA may think for long.
    fn is_plain_query(&self) -> bool {
        let class = self.packet.class();
        self.packet.method() == method::GET && (class::is_subnet_management(class) || class == class::PERFORMANCE)
    }
}

impl<'a> Pipeline<'a> {
    pub fn new(port: &'a mut dyn MadPort) -> Self {
        let (agents, patience, window) = (FxHashMap::default(), Patience::default(), 32);
        Self { port, agents, next_tid: 0, learnt: Window::new(1, window, 1), patience, window }
    }

    pub fn port(&mut self) -> &mut dyn MadPort {
        self.port
    }

    /// Sends one request. The result is the whole response, whatever its status, or `None` on a timeout.
    pub fn ask(&mut self, to: Address, request: Packet) -> Result<Option<Message>, PortError> {
        let mut answer = None;
        self.ask_each([((), to, request)], |(), response| answer = response.cloned())?;
        Ok(answer)
    }

    /// Sends all the requests, and returns the first 256 bytes of each response in the same order.
    pub fn ask_all(
        &mut self,
        requests: impl IntoIterator<Item = (Address, Packet)>,
    ) -> Result<Vec<Option<Packet>>, PortError> {
        let mut answers = Vec::new();
        let numbered = requests.into_iter().enumerate().map(|(index, (to, request))| (index, to, request));
        self.ask_each(numbered, |index, response| {
            answers.resize(answers.len().max(index + 1), None);
            answers[index] = response.map(Message::packet);
        })?;
        Ok(answers)
    }

    /// Sends all the requests, and calls `answered` with each one's tag as its response or timeout arrives.
    pub fn ask_each<T>(
        &mut self,
        requests: impl IntoIterator<Item = (T, Address, Packet)>,
        mut answered: impl FnMut(T, Option<&Message>),
    ) -> Result<(), PortError> {
        // Zero would mean that no answer is awaited.
        let patience = Patience { timeout: self.patience.timeout.max(Duration::from_millis(1)), ..self.patience };
        let fresh = |(tag, to, packet)| Request { tag, to, packet, tries: 0, patience, cut: Cut::default() };
        let mut requests = requests.into_iter().map(fresh).fuse().peekable();
        let mut again = VecDeque::new();
        let mut flights = FxHashMap::default();
        let (mut message, mut in_window) = (Message::default(), 0);
        self.learnt.set_most(self.window);
        let mut now = self.port.now();
        loop {
            while in_window < self.learnt.size()
                && flights.len() < self.window.max(1).saturating_mul(2)
                && let Some(request) = again.pop_front().or_else(|| requests.next())
            {
                let is_alone = request.tries == 0 && flights.is_empty() && requests.peek().is_none();
                let timeout = self.learnt.timeout(request.tries, patience.timeout);
                let adapts = request.is_plain_query() && patience.retries != 0 && !is_alone;
                let leaves_a_try = |timeout: &Duration| *timeout < patience.timeout || request.patience.retries != 0;
                let lone_try = timeout.filter(|_| adapts).filter(leaves_a_try);
                let lone_try = lone_try.map(|timeout| Patience { timeout, retries: 0 });
                let agent = self.agent_for(&request.packet)?;
                self.next_tid = self.next_tid.wrapping_add(1);
                let packet = request.packet.with_tid(self.next_tid.into());
                match self.port.send(agent, &request.to, &packet.0, lone_try.unwrap_or(request.patience)) {
                    Err(PortError::Busy) if !flights.is_empty() => {
                        again.push_front(request);
                        break;
                    }
                    sent => sent?,
                }
                in_window += usize::from(timeout.is_some());
                let crowd = timeout.map(|_| Crowd { in_all: in_window, at_node: 1 });
                let mut flight = Flight { request, sent: now, crowd, is_last: lone_try.is_none() };
                match lone_try {
                    Some(lone_try) => {
                        flight.request.patience.retries -= u32::from(lone_try.timeout == patience.timeout)
                    }
                    None => self.learnt.restore(std::mem::take(&mut flight.request.cut)),
                }
                flights.insert((agent, self.next_tid), flight);
            }
            if flights.is_empty() {
                return Ok(());
            }
            if !self.port.receive(&mut message, give_up_at(now, patience))? {
                return Err(PortError::Failed("the port reported neither a response nor a timeout".into()));
            }
            now = self.port.now();
            let Some(flight) = flights.remove(&(message.agent, message.packet().tid() as u32)) else { continue };
            let Flight { mut request, sent, crowd, is_last } = flight;
            in_window -= usize::from(crowd.is_some());
            if message.timed_out && !is_last {
                if let Some(crowd) = crowd.filter(|_| request.tries == 0) {
                    request.cut = self.learnt.lost(now, crowd);
                }
                request.tries += 1;
                again.push_back(request);
                continue;
            }
            if !message.timed_out && request.is_plain_query() && now - sent < patience.timeout {
                self.learnt.answered(now, sent, crowd.unwrap_or(Crowd::NONE));
                if request.tries != 0 {
                    self.learnt.confirm_drop();
                }
            }
            answered(request.tag, (!message.timed_out).then_some(&message));
        }
    }

    fn agent_for(&mut self, request: &Packet) -> Result<AgentId, PortError> {
        let oui = if class::has_oui(request.class()) { request.oui() } else { 0 };
        if let Some(agent) = self.agents.get(&(request.class(), oui)) {
            return Ok(*agent);
        }
        let agent = self.port.register(&Registration { oui, ..Registration::client(request.class()) })?;
        self.agents.insert((request.class(), oui), agent);
        Ok(agent)
    }
}

/// The port ends every request by itself; this only guards against one that does not.
fn give_up_at(now: Time, patience: Patience) -> Time {
    now + patience.timeout.saturating_mul(patience.retries.saturating_add(1)) + Duration::from_secs(60)
}

impl Drop for Pipeline<'_> {
    fn drop(&mut self) {
        for (_, agent) in self.agents.drain() {
            // A port that has failed has lost its agents already.
            let _ = self.port.unregister(agent);
        }
    }
}
