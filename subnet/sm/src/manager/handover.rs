//! Handing the subnet to a standby because the operator asks, or because this manager is about to stop.

use std::time::Duration;

use fabric::PortId;
use mad::Time;
use mad::attr::PortInfo;

use super::Manager;
use super::orders::Stage;
use super::remote_sm::{Query, SmQueries};
use super::sm_info::{ExtendedSmInfo, Extension};
use crate::order::{Done, NotDone, Order};
use crate::outcome::Role;

/// How long a new master may take to reach our port.
const TAKEOVER: Duration = Duration::from_secs(300);
pub(super) const NO_STANDBY: &str = "no standby can take over; start a manager with this subnet's keys on another host";

impl Manager {
    /// Whether it may be asked to take over. An unconfigured one takes over only from its like.
    pub(super) fn is_fit_successor(&self, other: ExtendedSmInfo) -> bool {
        other.is(Role::Standby) && self.shares_our_key(other) && (!other.unconfigured || self.policy.unconfigured)
    }

    /// Asks the best standby that has not refused, if a handover is ordered. Returns whether it has.
    pub(super) fn ask_a_standby(&mut self, queries: &mut SmQueries) -> bool {
        let Some(order @ (Order::Handover | Order::Leave)) = self.order_in_hand() else { return false };
        let is_leaving = *order == Order::Leave;
        let candidates = queries.managers.iter().filter(|&&(port, other)| {
            self.is_fit_successor(other) && (other.is_qpzero || !is_leaving) && !queries.refusers.contains(&port)
        });
        let Some(&(port, _)) = candidates.max_by_key(|(_, other)| other.rank()) else {
            let reason = match (queries.refusers.is_empty(), is_leaving) {
                (true, _) => NO_STANDBY,
                (false, true) => "no standby has the same policy",
                (false, false) => "every standby refuses to take over; see their logs",
            };
            self.answer(Err(NotDone::Refused(reason.into())));
            return false;
        };
        tracing::info!("handing over to {}, as asked", queries.fabric.topology.port_name(port));
        queries.ask(port, Query::Handover);
        true
    }

    /// What goes with each Set(SMInfo) of a sweep.
    pub(super) fn extension_for(&self, query: Query) -> Extension {
        let ours = self.extended_sm_info().extension();
        match (query, self.order_in_hand()) {
            (Query::Drains(_, page), _) => super::shared_drains::with_page(ours, &self.port_db.drains, page),
            (_, Some(Order::Handover)) => ours.with_is_ordered(true),
            (_, Some(Order::Leave)) => ours.with_is_ordered(true).with_policy_digest(self.policy.digest()),
            _ => ours,
        }
    }

    /// The manager on this port has taken the subnet.
    pub(super) fn handed_over(&mut self, now: Time, queries: &SmQueries, port: PortId) {
        let Some(order @ (Order::Handover | Order::Leave)) = self.order_in_hand().cloned() else { return };
        let (name, lid) = (queries.fabric.topology.port_name(port), queries.fabric.topology[port].lid);
        self.yielded_to = queries.managers.iter().find(|(at, _)| *at == port).map(|&(_, other)| other);
        if order == Order::Leave {
            return self.answer(Ok(Done { moved: 0, successor: Some(name) }));
        }
        self.advance_order(Stage::Writing, Stage::HandedOver { name, lid, until: now + TAKEOVER });
    }

    pub(super) fn awaits_successor(&self) -> bool {
        self.order.as_ref().is_some_and(|pending| matches!(pending.stage, Stage::HandedOver { .. }))
    }

    /// A master gives the switches its LID before the other ports, so ours tells when the handover has taken effect.
    pub(super) fn look_for_successor(&mut self, now: Time, own_port: Option<PortInfo>) {
        let Some(Stage::HandedOver { name, lid, until }) = self.order.as_ref().map(|pending| pending.stage.clone())
        else {
            return;
        };
        if own_port.is_some_and(|info| info.sm_lid() == lid) {
            self.answer(Ok(Done { moved: 0, successor: Some(name) }));
        } else if until <= now {
            self.answer(Err(NotDone::Failed(format!(
                "the manager on {name} has not programmed our port; see its log"
            ))));
        }
    }
}
