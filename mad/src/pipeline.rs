//! Many requests in flight on a [`MadPort`], for tools that ask and wait.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::{Address, AgentId, MadPort, Message, Packet, Patience, PortError, Registration, Time, class};

/// A port with agents registered on demand, and a window of requests in flight.
pub struct Pipeline<'a> {
    port: &'a mut dyn MadPort,
    agents: FxHashMap<(u8, u32), AgentId>,
    next_tid: u32,
    pub patience: Patience,
    /// How many requests may be unanswered at once.
    pub window: usize,
}

impl<'a> Pipeline<'a> {
    pub fn new(port: &'a mut dyn MadPort) -> Self {
        Self { port, agents: FxHashMap::default(), next_tid: 0, patience: Patience::default(), window: 32 }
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
        let mut requests = requests.into_iter().fuse().peekable();
        let mut tags = FxHashMap::default();
        let mut message = Message::default();
        // Zero would mean that no answer is awaited.
        let patience = Patience { timeout: self.patience.timeout.max(Duration::from_millis(1)), ..self.patience };
        loop {
            while tags.len() < self.window.max(1)
                && let Some((_, to, request)) = requests.peek()
            {
                let agent = self.agent_for(request)?;
                self.next_tid = self.next_tid.wrapping_add(1);
                match self.port.send(agent, to, &request.with_tid(self.next_tid.into()).0, patience) {
                    Err(PortError::Busy) if !tags.is_empty() => break,
                    sent => sent?,
                }
                tags.extend(requests.next().map(|(tag, ..)| ((agent, self.next_tid), tag)));
            }
            if tags.is_empty() {
                return Ok(());
            }
            if !self.port.receive(&mut message, self.give_up_at(patience))? {
                return Err(PortError::Failed("the port reported neither a response nor a timeout".into()));
            }
            if let Some(tag) = tags.remove(&(message.agent, message.packet().tid() as u32)) {
                answered(tag, (!message.timed_out).then_some(&message));
            }
        }
    }

    /// The port ends every request by itself; this only guards against one that does not.
    fn give_up_at(&self, patience: Patience) -> Time {
        self.port.now() + patience.timeout.saturating_mul(patience.retries.saturating_add(1)) + Duration::from_secs(60)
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

impl Drop for Pipeline<'_> {
    fn drop(&mut self) {
        for (_, agent) in self.agents.drain() {
            // A port that has failed has lost its agents already.
            let _ = self.port.unregister(agent);
        }
    }
}
