//! An operator's order, from its arrival until its effect is in the switches. Each takes a sweep of its own.

use fabric::Topology;
use mad::Time;

use super::{Action, Manager};
use crate::order::{Answer, Done, NotDone, Order};
use crate::outcome::{Outcome, Role};

pub(super) struct PendingOrder {
    pub order: Order,
    pub stage: Stage,
    moved: usize,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Stage {
    /// It waits for the present sweep to end.
    Waiting,
    Discovering,
    Writing,
    Written,
    /// The new master, which has this port and LID, has until then to program our port.
    HandedOver {
        name: String,
        lid: u16,
        until: Time,
    },
}

impl Manager {
    /// Do not give another before [`Action::Answer`].
    pub fn order(&mut self, order: Order) {
        self.order = Some(PendingOrder { order, stage: Stage::Waiting, moved: 0 });
        match self.role {
            Role::Master => self.sweep_by(Time::ZERO),
            role => self.answer(Err(NotDone::NotMaster(role))),
        }
    }

    pub(super) fn answer(&mut self, answer: Answer) {
        match (self.order.take().map(|pending| pending.order), answer) {
            (None, _) => {}
            (Some(Order::Drain(_) | Order::Undrain(_)), Ok(done)) => {
                self.actions.push_back(Action::AnswerIfStored(done, self.port_db.drains.clone()));
            }
            (_, answer) => self.actions.push_back(Action::Answer(answer)),
        }
    }

    /// The order that the present sweep is for.
    pub(super) fn order_in_hand(&self) -> Option<&Order> {
        let pending =
            self.order.as_ref().filter(|pending| matches!(pending.stage, Stage::Discovering | Stage::Writing));
        pending.map(|pending| &pending.order)
    }

    pub(super) fn is_rerouting(&self) -> bool {
        self.order_in_hand() == Some(&Order::Reroute)
    }

    pub(super) fn advance_order(&mut self, from: Stage, to: Stage) -> Option<&Order> {
        let pending = self.order.as_mut().filter(|pending| pending.stage == from)?;
        pending.stage = to;
        Some(&pending.order)
    }

    /// Drains are judged on the fabric as it is now, and stored before any route moves.
    pub(super) fn apply_order(&mut self, topology: &Topology) {
        let order = self.advance_order(Stage::Discovering, Stage::Writing).cloned();
        if let Some(order @ (Order::Drain(_) | Order::Undrain(_))) = order {
            match self.change_drains(topology, &order) {
                Ok(()) => self.actions.push_back(Action::Save(self.port_db.clone())),
                Err(reason) => self.answer(Err(NotDone::Refused(reason))),
            }
        }
    }

    /// Notes a sweep's routes. A later sweep for the same order moves only entries that this one failed to write.
    pub(super) fn order_programmed(&mut self, moved: usize, has_tables: bool, has_failures: bool) {
        let Some(pending) = self.order.as_mut().filter(|pending| pending.stage == Stage::Writing) else { return };
        pending.moved = pending.moved.max(moved);
        let is_done = match pending.order {
            Order::Sweep => has_tables && !has_failures,
            Order::Reroute | Order::Drain(_) | Order::Undrain(_) => has_tables,
            Order::Handover | Order::Leave => false,
        };
        if is_done {
            pending.stage = Stage::Written;
        }
    }

    /// Answers at the end of a sweep, unless further sweeps may yet succeed.
    pub(super) fn conclude_order(&mut self, outcome: &Outcome, is_settled: bool) {
        let cause = outcome.problems.first().map_or("the subnet is incomplete", String::as_str);
        match self.order.as_ref().map(|pending| (&pending.stage, pending.moved)) {
            Some((Stage::Written, moved)) => self.answer(Ok(Done { moved, successor: None })),
            Some((Stage::Discovering, _)) if is_settled => {
                self.answer(Err(NotDone::Refused(format!("the subnet cannot be swept: {cause}"))));
            }
            Some((Stage::Writing, _)) if is_settled => {
                self.answer(Err(NotDone::Failed(format!(
                    "not every node has taken it, and the manager goes on trying: {cause}"
                ))));
            }
            Some((Stage::Waiting, _)) => self.sweep_by(Time::ZERO),
            _ => {}
        }
    }

    /// Only a handover goes on when the manager is no longer master, and only while it stands by.
    pub(super) fn order_meets_role(&mut self, role: Role) {
        match self.order.as_ref().map(|pending| (&pending.stage, role)) {
            Some((Stage::HandedOver { .. }, Role::Standby)) => {}
            Some((Stage::HandedOver { name, .. }, _)) => {
                self.answer(Err(NotDone::Failed(format!("the manager on {name} has not kept the subnet"))));
            }
            Some((_, Role::Master)) | None => {}
            Some((_, role)) => self.answer(Err(NotDone::NotMaster(role))),
        }
    }
}
