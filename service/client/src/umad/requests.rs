//! The requests that await an answer.
//!
//! The kernel times and repeats requests. ibsim's preload library does neither: it reports a loss at once, and an
//! unanswered request never. With our own record, every request ends in one message on both, as [`mad::MadPort`] promises.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mad::{Address, AgentId, Packet, Patience, Time};

/// How long after a request's last timeout we wait for the kernel to report it, before we report it ourselves.
const GRACE: Duration = Duration::from_secs(1);

/// The low half of the transaction id, the class and the agent.
type Key = (u32, u8, AgentId);

pub(super) struct Transaction {
    pub agent: AgentId,
    pub to: Address,
    /// The request, or the start of a long one.
    pub packet: Packet,
    pub patience: Patience,
    pub sent: Time,
}

impl Transaction {
    fn key(&self) -> Key {
        (self.packet.tid() as u32, self.packet.class(), self.agent)
    }

    fn deadline(&self) -> Time {
        self.sent + self.patience.timeout.saturating_mul(self.patience.retries.saturating_add(1)) + GRACE
    }

    /// Whether a loss reported `now` came too early for anybody to have tried again.
    pub fn was_not_retried(&self, now: Time) -> bool {
        self.patience.retries > 0 && now - self.sent < self.patience.timeout && !self.packet.is_rmpp()
    }
}

#[derive(Default)]
pub(super) struct Transactions {
    by_key: BTreeMap<Key, Transaction>,
    by_deadline: BTreeSet<(Time, Key)>,
}

impl Transactions {
    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn contains(&self, request: &Transaction) -> bool {
        self.by_key.contains_key(&request.key())
    }

    pub fn insert(&mut self, request: Transaction) {
        self.by_deadline.insert((request.deadline(), request.key()));
        self.by_key.insert(request.key(), request);
    }

    /// Takes the request that `packet` answers or echoes.
    pub fn take(&mut self, agent: AgentId, packet: &Packet) -> Option<Transaction> {
        self.remove((packet.tid() as u32, packet.class(), agent))
    }

    /// Like [`Self::take`], whatever the agent: ibsim gives a lost request to the newest agent of its class.
    pub fn take_lost(&mut self, agent: AgentId, packet: &Packet) -> Option<Transaction> {
        self.take(agent, packet).or_else(|| {
            let key = |agent| (packet.tid() as u32, packet.class(), AgentId(agent));
            self.remove(*self.by_key.range(key(0)..=key(u32::MAX)).next()?.0)
        })
    }

    pub fn next_deadline(&self) -> Time {
        self.by_deadline.first().map_or(Time::NEVER, |&(deadline, _)| deadline)
    }

    pub fn take_expired(&mut self, now: Time) -> Option<Transaction> {
        let &(_, key) = self.by_deadline.first().filter(|&&(deadline, _)| deadline <= now)?;
        self.remove(key)
    }

    pub fn forget(&mut self, agent: AgentId) {
        self.by_key.retain(|key, _| key.2 != agent);
        self.by_deadline.retain(|(_, key)| key.2 != agent);
    }

    fn remove(&mut self, key: Key) -> Option<Transaction> {
        let request = self.by_key.remove(&key)?;
        self.by_deadline.remove(&(request.deadline(), key));
        Some(request)
    }
}
