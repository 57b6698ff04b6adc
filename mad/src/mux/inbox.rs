//! Messages waiting for their agents.

use std::collections::VecDeque;

use crate::{Address, AgentId, Message, Packet};

/// At this length unsolicited MADs are dropped, and no new request starts. Responses and timeouts are always kept.
const LIMIT: usize = 4096;

pub(super) struct Delivery {
    pub agent: AgentId,
    pub peer: Address,
    pub timed_out: bool,
    pub packet: Packet,
    /// An RMPP message, which stands in for `packet`.
    pub whole: Option<Vec<u8>>,
}

#[derive(Default)]
pub(super) struct Inbox(VecDeque<Delivery>);

impl Inbox {
    pub fn is_full(&self) -> bool {
        self.0.len() >= LIMIT
    }

    pub fn push(&mut self, delivery: Delivery) {
        self.0.push_back(delivery);
    }

    pub fn forget(&mut self, agent: AgentId) {
        self.0.retain(|delivery| delivery.agent != agent);
    }

    pub fn take(&mut self, message: &mut Message) -> bool {
        let Some(delivery) = self.0.pop_front() else { return false };
        (message.agent, message.peer, message.timed_out) = (delivery.agent, delivery.peer, delivery.timed_out);
        match delivery.whole {
            Some(whole) => message.bytes = whole,
            None => delivery.packet.0[..].clone_into(&mut message.bytes),
        }
        true
    }
}
