//! Messages waiting for their agents.

use std::collections::VecDeque;

use crate::{Address, AgentId, MAD_SIZE, Message, Packet};

/// At this length unsolicited MADs are dropped, and no new request starts. Responses and timeouts are always kept.
const LIMIT: usize = 4096;

pub(super) struct Delivery<'a> {
    pub agent: AgentId,
    pub peer: &'a Address,
    pub timed_out: bool,
    pub packet: &'a Packet,
    /// An RMPP message, which stands in for `packet`.
    pub whole: Option<Vec<u8>>,
}

#[derive(Default)]
pub(super) struct Inbox {
    messages: VecDeque<Message>,
    /// Buffers that callers have left in exchange for a message.
    spares: Vec<Vec<u8>>,
}

impl Inbox {
    pub fn is_full(&self) -> bool {
        self.messages.len() >= LIMIT
    }

    #[inline]
    pub fn push(&mut self, Delivery { agent, peer, timed_out, packet, whole }: Delivery) {
        let bytes = whole.unwrap_or_else(|| {
            let mut bytes = self.spares.pop().unwrap_or_default();
            bytes.clear();
            bytes.extend_from_slice(&packet.0);
            bytes
        });
        self.messages.push_back(Message { agent, peer: *peer, timed_out, bytes });
    }

    pub fn forget(&mut self, agent: AgentId) {
        self.messages.retain(|message| message.agent != agent);
    }

    #[inline]
    pub fn take(&mut self, message: &mut Message) -> bool {
        let Some(next) = self.messages.pop_front() else { return false };
        let left = std::mem::replace(message, next).bytes;
        if left.capacity() == MAD_SIZE && self.spares.len() < LIMIT {
            self.spares.push(left);
        }
        true
    }
}
