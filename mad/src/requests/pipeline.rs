//! Running a [`Queue`] over a [`MadPort`], for those who ask and wait.

use std::ops::ControlFlow;
use std::time::Duration;

use super::queue::Queue;
use super::window::Window;
use crate::{Address, AgentId, MadPort, Message, Packet, Patience, PortError, Registration, Time, class};

/// The most requests that [`Pipeline::ask_nodes`] has outstanding at one node.
const NODE_WINDOW: u16 = 2;

/// A state machine that sends requests and takes their answers.
pub trait Requester {
    /// The next request to send, if one is due.
    fn next_request(&mut self, now: Time) -> Option<(Address, Packet, Patience)>;

    /// Takes a response or a timeout.
    fn take(&mut self, now: Time, message: &Message);

    /// Whether nothing is outstanding. It is asked only when no request is due.
    fn is_done(&self) -> bool;
}

/// A port with agents registered on demand, and a window of outstanding requests that adapts to loss.
pub struct Pipeline<'a> {
    port: &'a mut dyn MadPort,
    /// By class and OUI.
    agents: Vec<((u8, u32), AgentId)>,
    learnt: Window,
    last_tid: u32,
    pub patience: Patience,
    /// The most requests outstanding. As many again may wait for nodes that seem to be silent.
    pub window: usize,
}

impl<'a> Pipeline<'a> {
    pub fn new(port: &'a mut dyn MadPort) -> Self {
        let (patience, window) = (Patience::default(), 32);
        let learnt = Window::new(1, window, NODE_WINDOW.into());
        Self { port, agents: Vec::new(), learnt, last_tid: 0, patience, window }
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

    /// Sends all the requests in order, and calls `answered` with each one's tag as its response or timeout arrives.
    pub fn ask_each<T>(
        &mut self,
        requests: impl IntoIterator<Item = (T, Address, Packet)>,
        answered: impl FnMut(T, Option<&Message>),
    ) -> Result<(), PortError> {
        let mut in_order = InOrder { queue: self.queue(None), requests: requests.into_iter().fuse(), answered };
        let ended = self.run(&mut in_order);
        (self.learnt, self.last_tid) = in_order.queue.handover();
        ended
    }

    /// As [`ask_each`](Self::ask_each), with few requests at each node, so that none is flooded.
    ///
    /// Each task comes with its node's small index, and `request` makes its MAD. A node is asked no more once
    /// `answered` breaks, and none is after `deadline`.
    pub fn ask_nodes<T>(
        &mut self,
        tasks: impl IntoIterator<Item = (usize, T)>,
        deadline: Time,
        request: impl FnMut(&T) -> (Address, Packet),
        answered: impl FnMut(T, Option<&Message>) -> ControlFlow<()>,
    ) -> Result<(), PortError> {
        let mut by_node = ByNode { queue: self.queue(Some(NODE_WINDOW)), deadline, request, answered };
        tasks.into_iter().for_each(|(node, task)| by_node.queue.push(node, task));
        let ended = self.run(&mut by_node);
        (self.learnt, self.last_tid) = by_node.queue.handover();
        ended
    }

    fn queue<T>(&mut self, node_limit: Option<u16>) -> Queue<T> {
        self.learnt.set_most(self.window);
        Queue::bounded(self.patience, self.learnt, node_limit, self.last_tid)
    }

    /// Runs a state machine until it is done. The window and the retries are then its own.
    pub fn run(&mut self, requester: &mut impl Requester) -> Result<(), PortError> {
        let (mut message, mut unsent) = (Message::default(), None);
        let (mut outstanding, mut longest_wait) = (0_usize, Duration::ZERO);
        let mut now = self.port.now();
        loop {
            while let Some((to, packet, patience)) = unsent.take().or_else(|| requester.next_request(now)) {
                let agent = self.agent_for(&packet)?;
                match self.port.send(agent, &to, &packet.0, patience) {
                    Err(PortError::Busy) if outstanding != 0 => {
                        unsent = Some((to, packet, patience));
                        break;
                    }
                    sent => sent?,
                }
                outstanding += 1;
                longest_wait = longest_wait.max(patience.timeout.saturating_mul(patience.retries.saturating_add(1)));
            }
            if requester.is_done() {
                return Ok(());
            }
            // The port ends every request by itself; the deadline guards against one that does not.
            if !self.port.receive(&mut message, now + longest_wait + Duration::from_secs(60))? {
                return Err(PortError::Failed("the port reported neither a response nor a timeout".into()));
            }
            now = self.port.now();
            if self.agents.iter().any(|(_, agent)| *agent == message.agent) {
                outstanding = outstanding.saturating_sub(1);
                requester.take(now, &message);
            }
        }
    }

    fn agent_for(&mut self, request: &Packet) -> Result<AgentId, PortError> {
        let class = request.class();
        let oui = if class::has_oui(class) { request.oui() } else { 0 };
        if let Some((_, agent)) = self.agents.iter().find(|(key, _)| *key == (class, oui)) {
            return Ok(*agent);
        }
        let agent = self.port.register(&Registration { oui, ..Registration::client(class) })?;
        self.agents.push(((class, oui), agent));
        Ok(agent)
    }
}

impl Drop for Pipeline<'_> {
    fn drop(&mut self) {
        for (_, agent) in self.agents.drain(..) {
            // A port that has failed has lost its agents already.
            let _ = self.port.unregister(agent);
        }
    }
}

/// The queue's next request, with its address.
fn addressed<T>(
    queue: &mut Queue<T>,
    now: Time,
    request: impl FnOnce(&T) -> (Address, Packet),
) -> Option<(Address, Packet, Patience)> {
    let mut to = Address::DIRECTED;
    let (packet, patience) = queue.poll_by_reference(now, |task| {
        let packet;
        (to, packet) = request(task);
        packet
    })?;
    Some((to, packet, patience))
}

struct InOrder<T, R, A> {
    queue: Queue<(T, Address, Packet)>,
    requests: R,
    answered: A,
}

impl<T, R: Iterator<Item = (T, Address, Packet)>, A: FnMut(T, Option<&Message>)> Requester for InOrder<T, R, A> {
    fn next_request(&mut self, now: Time) -> Option<(Address, Packet, Patience)> {
        // The second shows the queue whether the first is alone.
        while self.queue.waiting() < 2
            && let Some(request) = self.requests.next()
        {
            self.queue.push(0, request);
        }
        addressed(&mut self.queue, now, |(_, to, packet)| (*to, *packet))
    }

    fn take(&mut self, now: Time, message: &Message) {
        if let Some(finished) = self.queue.receive(now, &message.packet(), message.timed_out) {
            (self.answered)(finished.task.0, (!message.timed_out).then_some(message));
        }
    }

    fn is_done(&self) -> bool {
        self.queue.is_empty()
    }
}

struct ByNode<T, R, A> {
    queue: Queue<T>,
    deadline: Time,
    request: R,
    answered: A,
}

impl<T, R, A> Requester for ByNode<T, R, A>
where
    R: FnMut(&T) -> (Address, Packet),
    A: FnMut(T, Option<&Message>) -> ControlFlow<()>,
{
    fn next_request(&mut self, now: Time) -> Option<(Address, Packet, Patience)> {
        if now >= self.deadline {
            // What is outstanding still gets its retries.
            self.deadline = Time::NEVER;
            self.queue.abandon_all();
        }
        addressed(&mut self.queue, now, &mut self.request)
    }

    fn take(&mut self, now: Time, message: &Message) {
        let packet = message.packet();
        if let Some(node) = self.queue.node_of(&packet)
            && let Some(finished) = self.queue.receive(now, &packet, message.timed_out)
            && (self.answered)(finished.task, (!message.timed_out).then_some(message)).is_break()
        {
            self.queue.abandon(node);
        }
    }

    fn is_done(&self) -> bool {
        self.queue.is_empty()
    }
}
