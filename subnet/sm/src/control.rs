//! What passes between a running manager and other threads.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::Duration;

use crate::order::{Answer, Forecast, NotDone, Order};
use crate::outcome::Outcome;
use crate::policy::Policy;
use crate::status::{Counters, Status};
use crate::store::PortDb;

/// The orders that may wait for their turn. Whoever gave one may have left since.
const MOST_ORDERS: usize = 64;

/// Steers one manager from other threads. Clones share everything.
#[derive(Clone, Default)]
pub struct Control(Arc<Mutex<Shared>>);

/// Where the answer to one [`Order`] arrives.
#[derive(Clone, Default)]
pub struct Ticket(Arc<(Mutex<Option<Answer>>, Condvar)>);

pub(crate) enum Command {
    Stop,
    Reload(Box<Policy>),
    Order(Order),
}

#[derive(Default)]
struct Shared {
    started: bool,
    ended: bool,
    stop: bool,
    policy: Option<Policy>,
    outcome: Option<Outcome>,
    port_db: Option<PortDb>,
    status: Option<Arc<Status>>,
    counters: Counters,
    orders: VecDeque<(Order, Ticket)>,
    /// The manager gets the next order only when it has answered this one.
    under_way: Option<Ticket>,
    waker: Option<Waker>,
}

impl Shared {
    /// Has the manager look for its next command.
    fn wake(&self) {
        self.waker.iter().for_each(Waker::wake_by_ref);
    }
}

impl Ticket {
    /// Waits for the answer, in real time.
    pub fn answer(&self, longest: Duration) -> Option<Answer> {
        let (answer, changed) = &*self.0;
        let answer = answer.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = changed.wait_timeout_while(answer, longest, |answer| answer.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.clone()
    }

    fn give(&self, answer: Answer) {
        *self.0.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(answer);
        self.0.1.notify_all();
    }
}

impl Control {
    pub fn stop(&self) {
        let mut shared = self.shared();
        shared.stop = true;
        shared.wake();
    }

    /// Applies a policy and sweeps in full, as SIGHUP asks.
    pub fn reload(&self, policy: Policy) {
        let mut shared = self.shared();
        shared.policy = Some(policy);
        shared.wake();
    }

    /// Orders are carried out one at a time, in turn.
    pub fn order(&self, order: Order) -> Ticket {
        let (mut shared, ticket) = (self.shared(), Ticket::default());
        match order {
            _ if shared.ended => ticket.give(Err(NotDone::Refused("the manager has stopped".into()))),
            Order::Leave => shared.orders.push_front((order, ticket.clone())),
            _ if shared.orders.len() < MOST_ORDERS => shared.orders.push_back((order, ticket.clone())),
            _ => ticket.give(Err(NotDone::Refused(format!("{MOST_ORDERS} commands wait already; try later")))),
        }
        shared.wake();
        ticket
    }

    /// What an order would do to the subnet as last swept, under `policy` if there is one. It is worked out on this
    /// thread, and sends nothing.
    pub fn forecast(&self, order: &Order, policy: Option<&Policy>) -> Result<Forecast, NotDone> {
        let status = self.status().ok_or(NotDone::Refused("the manager is still in its first sweep".into()))?;
        crate::manager::forecast_order(&status, self.port_db().unwrap_or_default(), order, policy)
    }

    /// The latest outcome, once there is one.
    pub fn outcomes(&self) -> Vec<Outcome> {
        self.shared().outcome.iter().cloned().collect()
    }

    /// `None` until the first sweep has ended.
    pub fn status(&self) -> Option<Arc<Status>> {
        self.shared().status.clone()
    }

    /// They are a tenth of a second old at most.
    pub fn counters(&self) -> Counters {
        self.shared().counters
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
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
        if shared.under_way.is_some() {
            return None;
        }
        let (order, ticket) = shared.orders.pop_front()?;
        shared.under_way = Some(ticket);
        Some(Command::Order(order))
    }

    pub(crate) fn port_db(&self) -> Option<PortDb> {
        self.shared().port_db.clone()
    }

    pub(crate) fn note_start(&self, waker: Option<Waker>) {
        let mut shared = self.shared();
        (shared.started, shared.ended, shared.waker) = (true, false, waker);
    }

    pub(crate) fn note_end(&self) {
        let shared = &mut *self.shared();
        (shared.ended, shared.waker) = (true, None);
        for ticket in shared.under_way.take().into_iter().chain(shared.orders.drain(..).map(|(_, ticket)| ticket)) {
            ticket.give(Err(NotDone::Failed("the manager stopped before it had finished".into())));
        }
    }

    pub(crate) fn note_port_db(&self, port_db: PortDb) {
        self.shared().port_db = Some(port_db);
    }

    pub(crate) fn note_outcome(&self, outcome: Outcome) {
        self.shared().outcome = Some(outcome);
    }

    pub(crate) fn note_status(&self, status: Arc<Status>) {
        self.shared().status = Some(status);
    }

    pub(crate) fn note_counters(&self, counters: Counters) {
        self.shared().counters = counters;
    }

    pub(crate) fn note_answer(&self, answer: Answer) {
        let mut shared = self.shared();
        shared.under_way.take().into_iter().for_each(|ticket| ticket.give(answer.clone()));
        shared.wake();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::order::Done;

    #[test]
    fn an_order_given_during_another_waits_for_its_own_answer() {
        let control = Control::default();
        let early = control.order(Order::Reroute);
        assert!(matches!(control.next_command(), Some(Command::Order(Order::Reroute))));
        let late = control.order(Order::Reroute);
        assert!(control.next_command().is_none());
        let done = Done { moved: 7, successor: None };
        control.note_answer(Ok(done.clone()));
        assert_eq!([&early, &late].map(|ticket| ticket.answer(Duration::ZERO)), [Some(Ok(done)), None]);
        assert!(matches!(control.next_command(), Some(Command::Order(Order::Reroute))));
        control.note_end();
        assert!(late.answer(Duration::ZERO).unwrap().unwrap_err().to_string().contains("stopped"));
    }
}
