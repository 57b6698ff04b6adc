//! What the kernel's MAD layer does, for a port whose driver is ours.

mod agent;
mod directed;
mod inbound;
mod inbox;

use std::collections::{BTreeMap, VecDeque};

use self::agent::{Agent, Request, Step};
use self::directed::Next;
use self::inbox::{Delivery, Inbox};
use crate::outbox::Outbox;
use crate::rmpp::{self, Receiver, Sender};
use crate::{
    Address, AgentId, COMMON_HEADER_SIZE, Layout, MAD_SIZE, MadPort, Message, Packet, Patience, PortError, PortStatus,
    Registration, Time, Wire, class,
};

/// MADs taken from the wire in one poll, so that a flood cannot starve timers and sending.
const RECEIVE_BUDGET: usize = 256;
/// After this many full polls, all that was in two receive rings of 512 has been taken.
const POLLS_PER_LAP: u8 = 4;
/// Requests to our own port that one poll handles; each may cost a firmware command.
const LOCAL_BUDGET: usize = 16;
const LOCAL_LIMIT: usize = 1024;
/// The top 16 bits of a transaction id stay zero, for a simulator to mark who shares a port.
const LAST_AGENT: u32 = 0xffff;

/// Agents, transactions and RMPP over a [`Wire`], and the relay to its firmware.
///
/// It works only inside [`poll`](Self::poll), which is told the time. A port that is not polled does not answer its
/// subnet manager. Once the queues have grown to their working size, single MADs cost no allocation.
pub struct Mux<W: Wire> {
    wire: W,
    agents: BTreeMap<AgentId, Agent>,
    last_agent: u32,
    is_sm: bool,
    full_polls: u8,
    /// The wire has MADs that wait for their doorbell.
    owes_flush: bool,
    outbox: Outbox,
    /// Directed SMPs from our port to itself.
    local: VecDeque<Packet>,
    inbox: Inbox,
    sender: Sender,
    receiver: Receiver,
}

impl<W: Wire> Mux<W> {
    pub fn new(wire: W) -> Self {
        Self {
            wire,
            agents: BTreeMap::new(),
            last_agent: 0,
            is_sm: false,
            full_polls: 0,
            owes_flush: false,
            outbox: Outbox::default(),
            local: VecDeque::new(),
            inbox: Inbox::default(),
            sender: Sender::default(),
            receiver: Receiver::default(),
        }
    }

    pub fn wire(&mut self) -> &mut W {
        &mut self.wire
    }

    /// Receives, runs the timers and sends. Returns whether any MAD moved.
    pub fn poll(&mut self, now: Time) -> Result<bool, PortError> {
        let mut packet = Packet::default();
        let mut received = 0;
        while received < RECEIVE_BUDGET
            && let Some(from) = self.wire.receive(&mut packet)?
        {
            received += 1;
            if !packet.is_directed() || directed::arrive(&mut packet, self.wire.port_number()) {
                self.dispatch(now, &from, &packet)?;
            }
        }
        // An answer may still be in a ring, so requests expire only once the rings are empty or, in a flood, each lap.
        self.full_polls = if received < RECEIVE_BUDGET { 0 } else { (self.full_polls + 1) % POLLS_PER_LAP };
        self.advance_requests(now, self.full_polls == 0)?;
        self.receiver.expire(now, &mut self.outbox);
        Ok(self.transmit(now)? || received > 0)
    }

    /// Takes a message that a poll has made ready.
    #[inline]
    pub fn take(&mut self, message: &mut Message) -> bool {
        self.inbox.take(message)
    }

    /// When to poll even if nothing arrives.
    pub fn deadline(&self) -> Time {
        if !self.local.is_empty() {
            return Time::ZERO;
        }
        let transfers = self.sender.deadline(&self.outbox).min(self.receiver.deadline());
        self.agents.values().map(Agent::deadline).fold(transfers.min(self.outbox.deadline()), Time::min)
    }

    fn advance_requests(&mut self, now: Time, may_expire: bool) -> Result<(), PortError> {
        let (may_start, mut outcome) = (!self.inbox.is_full(), Ok(()));
        for (&id, agent) in &mut self.agents {
            let splits = agent.registration.rmpp;
            let mut step = |step: Step| match step {
                // The segments have retries of their own.
                Step::Resend(request) if splits && request.packet.is_rmpp() => {}
                Step::Send(request) | Step::Resend(request) => match request.whole.take() {
                    Some(whole) => self.sender.start(request.to, whole, request.patience),
                    None if request.is_local => self.local.push_back(request.packet),
                    None if !self.outbox.is_clear_for(&request.packet) => self.outbox.push(request.to, request.packet),
                    None => match self.wire.send(&request.to, &request.packet) {
                        Ok(true) => self.owes_flush = true,
                        refused => {
                            self.outbox.push(request.to, request.packet);
                            outcome = refused.map(drop);
                        }
                    },
                },
                Step::GiveUp(Request { to: peer, packet, .. }) => {
                    self.inbox.push(Delivery { agent: id, peer, timed_out: true, packet, whole: None });
                }
            };
            if may_expire {
                agent.expire(now, &mut step);
            }
            if may_start {
                agent.start(now, &mut step);
            }
        }
        outcome
    }

    fn transmit(&mut self, now: Time) -> Result<bool, PortError> {
        let local = self.local.len().min(LOCAL_BUDGET);
        for _ in 0..local {
            if let Some(packet) = self.local.pop_front() {
                self.dispatch(now, &Address::DIRECTED, &packet)?;
            }
        }
        self.sender.advance(now, &mut self.outbox);
        let sent = self.outbox.drain(now, |to, packet| self.wire.send(to, packet))?;
        let sent = std::mem::take(&mut self.owes_flush) || sent;
        if sent {
            self.wire.flush()?;
        }
        Ok(sent || local > 0)
    }

    /// Queues a MAD that waits for no answer.
    fn post(&mut self, to: Address, packet: Packet, next: Next) {
        match next {
            Next::Wire => self.outbox.push(to, packet),
            Next::ThisPort if self.local.len() < LOCAL_LIMIT => self.local.push_back(packet),
            Next::ThisPort | Next::Nowhere => {}
        }
    }
}

impl<W: Wire> MadPort for Mux<W> {
    fn register(&mut self, new: &Registration) -> Result<AgentId, PortError> {
        let scope = |r: &Registration| (r.class, r.class_version, if class::has_oui(r.class) { r.oui } else { 0 });
        let overlaps = |old: &Registration| scope(old) == scope(new) && old.methods & new.methods != 0;
        if self.agents.values().any(|agent| overlaps(&agent.registration)) {
            let class = new.class;
            return Err(PortError::Refused(format!(
                "another program already serves class {class:#04x} on this port; stop it or use another port"
            )));
        }
        // Ids are not reused soon, so a late response never reaches a later agent.
        let mut candidates = (self.last_agent..=LAST_AGENT).skip(1).chain(1..=self.last_agent).map(AgentId);
        let Some(id) = candidates.find(|id| !self.agents.contains_key(id)) else {
            return Err(PortError::Refused(format!("the port already has {LAST_AGENT} agents; close some programs")));
        };
        self.last_agent = id.0;
        self.agents.insert(id, Agent::new(*new));
        Ok(id)
    }

    fn unregister(&mut self, agent: AgentId) -> Result<(), PortError> {
        self.inbox.forget(agent);
        self.agents.remove(&agent).map(drop).ok_or_else(|| unknown(agent))
    }

    fn send(&mut self, id: AgentId, to: &Address, mad: &[u8], patience: Patience) -> Result<(), PortError> {
        let agent = self.agents.get_mut(&id).ok_or_else(|| unknown(id))?;
        let mut request = agent.draft(mad);
        let packet = &mut request.packet;
        if let Some(reason) = self.wire.without_qp0().filter(|_| class::is_subnet_management(packet.class())) {
            return Err(PortError::Refused(reason.into()));
        }
        let next = next_hop(&self.wire, packet);
        let is_split = agent.registration.rmpp && packet.is_rmpp();
        check_length(mad, agent.registration.rmpp)?;
        // The CM's answers are Sends too, and carry the id of their request.
        if !packet.is_response() && (packet.class(), packet.method()) != (class::CONNECTION, crate::method::SEND) {
            packet.set_tid(u64::from(id.0) << 32 | (packet.tid() & 0xffff_ffff));
        }
        let whole = is_split.then(|| [&packet.0[..COMMON_HEADER_SIZE], &mad[COMMON_HEADER_SIZE..]].concat());
        let awaits_answer = !patience.timeout.is_zero() && !packet.is_response();

        // A response is never refused as Busy. Otherwise a host's flood of requests could hold up the sender's SMPs.
        let is_crowded = !packet.is_response() && self.outbox.is_busy_for(packet);
        if (awaits_answer && !agent.has_room()) || (!awaits_answer && is_crowded) {
            return Err(PortError::Busy);
        }
        match (awaits_answer, next, whole) {
            (true, Next::Nowhere, _) if self.inbox.is_full() => return Err(PortError::Busy),
            (true, Next::Nowhere, _) => {
                self.inbox.push(Delivery { agent: id, peer: to, timed_out: true, packet, whole: None });
            }
            (true, next, whole) => {
                (request.to, request.whole, request.patience) = (*to, whole, patience);
                request.is_local = next == Next::ThisPort;
                agent.enqueue(request);
            }
            (false, _, Some(whole)) => self.sender.start(*to, whole, patience),
            (false, next, None) => {
                let mad = *packet;
                agent.recycle(request);
                self.post(*to, mad, next);
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), PortError> {
        let now = self.wire.now();
        self.advance_requests(now, false)?;
        self.transmit(now).map(drop)
    }

    fn receive(&mut self, message: &mut Message, deadline: Time) -> Result<bool, PortError> {
        while !self.take(message) {
            let now = self.wire.now();
            let moved = self.poll(now)?;
            if self.take(message) {
                break;
            }
            if now >= deadline {
                return Ok(false);
            }
            if !moved {
                self.wire.wait(deadline.min(self.deadline()))?;
            }
        }
        Ok(true)
    }

    fn set_is_sm(&mut self, is_sm: bool) -> Result<(), PortError> {
        if is_sm != self.is_sm {
            self.wire.set_is_sm(is_sm)?;
            self.is_sm = is_sm;
        }
        Ok(())
    }

    fn status(&mut self) -> Result<PortStatus, PortError> {
        self.wire.status()
    }

    fn now(&self) -> Time {
        self.wire.now()
    }
}

impl<W: Wire> Drop for Mux<W> {
    fn drop(&mut self) {
        // If the port has failed, there is nothing left to release.
        let _ = self.flush().and_then(|()| self.set_is_sm(false));
    }
}

/// Refuses a message that is too short, or too long for an agent with or without RMPP.
#[inline]
pub fn check_length(mad: &[u8], rmpp: bool) -> Result<(), PortError> {
    if (COMMON_HEADER_SIZE..=MAD_SIZE).contains(&mad.len()) {
        return Ok(());
    }
    let headers = Packet::from_bytes(mad);
    let longest = match (rmpp && headers.is_rmpp(), headers.is_response()) {
        (false, _) => MAD_SIZE,
        (true, false) => rmpp::LONGEST_REQUEST,
        (true, true) => rmpp::LONGEST_RESPONSE,
    };
    if (COMMON_HEADER_SIZE..=longest).contains(&mad.len()) {
        return Ok(());
    }
    Err(PortError::Refused(format!("this MAD has {} bytes; it may have 24 to {longest}", mad.len())))
}

fn next_hop(wire: &impl Wire, packet: &mut Packet) -> Next {
    if packet.is_directed() { directed::leave(packet, wire.port_number()) } else { Next::Wire }
}

fn unknown(agent: AgentId) -> PortError {
    PortError::Refused(format!("agent {} is not registered on this port", agent.0))
}
