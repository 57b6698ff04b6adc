//! What passes between a running manager and other threads.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::outcome::Outcome;
use crate::policy::Policy;
use crate::store::PortDb;

/// Steers one manager from other threads. Clones share everything.
#[derive(Clone, Default)]
pub struct Control(Arc<(Mutex<Shared>, Condvar)>);

/// Stands for one call of [`Control::reroute`].
#[derive(Clone, Copy)]
pub struct Ticket(u64);

pub(crate) enum Command {
    Stop,
    Reload(Box<Policy>),
    Reroute,
}

#[derive(Default)]
struct Shared {
    started: bool,
    ended: bool,
    stop: bool,
    policy: Option<Policy>,
    outcome: Option<Outcome>,
    port_db: Option<PortDb>,
    reroutes: Reroutes,
}

/// Counts of requests. The manager gets all that wait as one command, and the next command only after its answer.
#[derive(Default)]
struct Reroutes {
    asked: u64,
    taken: u64,
    answered: u64,
    answer: Option<Result<usize, String>>,
}

impl Shared {
    fn answer_to(&self, Ticket(number): Ticket) -> Option<Result<usize, String>> {
        if self.reroutes.answered >= number {
            return self.reroutes.answer.clone();
        }
        self.ended.then(|| Err("the manager stopped before it had written the tables".into()))
    }
}

impl Control {
    pub fn stop(&self) {
        self.shared().stop = true;
    }

    /// Applies a policy and sweeps in full, as SIGHUP asks.
    pub fn reload(&self, policy: Policy) {
        self.shared().policy = Some(policy);
    }

    /// Asks for fresh routes.
    pub fn reroute(&self) -> Ticket {
        let mut shared = self.shared();
        shared.reroutes.asked += 1;
        Ticket(shared.reroutes.asked)
    }

    /// The answer to the latest [`reroute`](Self::reroute), once the tables are written: how many entries moved, or why
    /// the subnet was not routed afresh.
    pub fn rerouted(&self) -> Option<Result<usize, String>> {
        let shared = self.shared();
        shared.answer_to(Ticket(shared.reroutes.asked))
    }

    /// Waits for that answer, in real time.
    pub fn await_rerouted(&self, ticket: Ticket, longest: Duration) -> Option<Result<usize, String>> {
        let waited = self.0.1.wait_timeout_while(self.shared(), longest, |shared| shared.answer_to(ticket).is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.answer_to(ticket)
    }

    /// The latest outcome, once there is one.
    pub fn outcomes(&self) -> Vec<Outcome> {
        self.shared().outcome.iter().cloned().collect()
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// For the supervisor.
impl Control {
    /// For a manager that starts with this one's LIDs and keys.
    pub(crate) fn successor(&self) -> Self {
        let successor = Self::default();
        successor.shared().port_db = self.port_db();
        successor
    }

    /// Whether the manager has claimed its port.
    pub(crate) fn has_started(&self) -> bool {
        self.shared().started
    }

    pub(crate) fn outcome_is(&self, test: impl FnOnce(&Outcome) -> bool) -> bool {
        self.shared().outcome.as_ref().is_some_and(test)
    }

    pub(crate) fn has_port_db(&self) -> bool {
        self.shared().port_db.is_some()
    }

    /// Whether any of these ports has had a LID in the manager's subnet. `None` if no port has.
    pub(crate) fn remembers_any(&self, guids: &[u64]) -> Option<bool> {
        let shared = self.shared();
        let lids = &shared.port_db.as_ref().filter(|port_db| !port_db.lids.is_empty())?.lids;
        Some(guids.iter().any(|guid| lids.contains_key(guid)))
    }
}

/// For the manager's thread.
impl Control {
    pub(crate) fn next_command(&self) -> Option<Command> {
        let mut shared = self.shared();
        if shared.stop {
            return Some(Command::Stop);
        } else if let Some(policy) = shared.policy.take() {
            return Some(Command::Reload(policy.into()));
        }
        let reroutes = &mut shared.reroutes;
        (reroutes.taken == reroutes.answered && reroutes.asked > reroutes.taken).then(|| {
            reroutes.taken = reroutes.asked;
            Command::Reroute
        })
    }

    pub(crate) fn port_db(&self) -> Option<PortDb> {
        self.shared().port_db.clone()
    }

    pub(crate) fn note_start(&self) {
        let mut shared = self.shared();
        (shared.started, shared.ended) = (true, false);
    }

    pub(crate) fn note_end(&self) {
        self.shared().ended = true;
        self.0.1.notify_all();
    }

    pub(crate) fn note_port_db(&self, port_db: PortDb) {
        self.shared().port_db = Some(port_db);
    }

    pub(crate) fn note_outcome(&self, outcome: Outcome) {
        self.shared().outcome = Some(outcome);
    }

    pub(crate) fn note_rerouted(&self, answer: Result<usize, String>) {
        let reroutes = &mut self.shared().reroutes;
        (reroutes.answered, reroutes.answer) = (reroutes.taken, Some(answer));
        self.0.1.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_made_during_a_reroute_waits_for_the_next() {
        let control = Control::default();
        let answer = |ticket| control.await_rerouted(ticket, Duration::ZERO);
        let early = [control.reroute(), control.reroute()];
        assert!(matches!(control.next_command(), Some(Command::Reroute)));
        let late = control.reroute();
        assert!(control.next_command().is_none());
        control.note_rerouted(Ok(7));
        assert_eq!((early.map(answer), answer(late)), ([Some(Ok(7)), Some(Ok(7))], None));
        assert!(matches!(control.next_command(), Some(Command::Reroute)));
        control.note_end();
        assert!(answer(late).unwrap().unwrap_err().contains("stopped"));
    }
}
