//! Who is master: what a manager does about the others that a sweep has found.
//!
//! Among configured managers with one SM_Key the rules are OpenSM's (osm_sminfo_rcv.c, osm_sm_state_mgr.c), so the two
//! can share a subnet. Ours holds back in three more cases: it is unconfigured, it has the default SM_Key and another
//! manager does not, or it lacks the subnet's M_Key.

use std::time::Duration;

use fabric::PortId;
use fabric::discovery::Discovered;
use mad::attr::SmInfo;
use mad::{Address, Time};

use super::activity::{Activity, Depth};
use super::remote_sm::{DISCOVER, Query, RemoteSm, SmQueries, has_is_sm};
use super::sm_info::ExtendedSmInfo;
use super::standby::trap_144;
use super::{Manager, addresses};
use crate::Config;
use crate::outcome::{Outcome, Role};
use crate::status::Peer;
use crate::subnet::Subnet;

impl Manager {
    pub(super) fn sm_info(&self) -> SmInfo {
        SmInfo::default()
            .with_guid(self.guid)
            .with_sm_key(self.policy.config.sm_key)
            .with_activity_count(self.counters.smps as u32)
            .with_priority(self.policy.config.sm_priority)
            .with_state(self.role as u8)
    }

    pub(super) fn extended_sm_info(&self) -> ExtendedSmInfo {
        ExtendedSmInfo {
            info: self.sm_info(),
            is_qpzero: true,
            unconfigured: self.policy.unconfigured,
            has_yielded: self.yielded_to.is_some(),
            drains_digest: self.drains_digest(),
        }
    }

    fn note_peers(&mut self, queries: &SmQueries) {
        let mut managers = queries.managers.clone();
        managers.sort_by_key(|(_, other)| other.rank());
        let peer = |(place, (port, other)): (usize, (PortId, ExtendedSmInfo))| Peer {
            port_guid: other.guid(),
            name: queries.fabric.topology.port_name(port),
            role: other.role(),
            priority: other.info.priority(),
            is_qpzero: other.is_qpzero,
            shares_our_key: self.shares_our_key(other),
            precedence: self.is_fit_successor(other).then_some(place),
        };
        self.peers = managers.into_iter().enumerate().rev().map(peer).collect();
    }

    pub(super) fn shares_our_key(&self, other: ExtendedSmInfo) -> bool {
        [0, other.info.sm_key()].contains(&self.policy.config.sm_key)
    }

    /// Whether we leave the subnet to this manager, whose SM_Key is not ours. A site that has set a key means that
    /// manager to run the subnet, so one with the default key yields. As master it yields only if it is unconfigured,
    /// or took over while that manager was out of reach.
    fn yields_to(&self, stranger: ExtendedSmInfo) -> bool {
        self.policy.config.sm_key == Config::default().sm_key
            && (self.role != Role::Master || self.policy.unconfigured || self.deferred_to == Some(stranger.guid()))
    }

    /// The best of the managers with another SM_Key that we yield to now. A master steps down only for a master.
    fn stranger_to_defer_to(&mut self, fabric: &Discovered, strangers: &[(PortId, ExtendedSmInfo)]) -> Option<PortId> {
        let has_stopped = |guid| {
            fabric.topology.end_ports().any(|port| fabric.topology[port].guid == guid && !has_is_sm(fabric, port))
        };
        self.deferred_to.take_if(|guid| has_stopped(*guid));
        let counts = |other: ExtendedSmInfo| match self.role {
            Role::Master => other.is(Role::Master),
            _ => !other.is(Role::Inactive),
        };
        let candidates = strangers.iter().filter(|&&(_, other)| self.yields_to(other) && counts(other));
        candidates.max_by_key(|(_, other)| (other.is(Role::Master), other.rank())).map(|&(port, _)| port)
    }

    /// Decides our role, from the managers that a sweep found.
    pub(super) fn elect(&mut self, now: Time, mut queries: SmQueries, depth: Depth) {
        self.note_peers(&queries);
        if self.role == Role::Master && !std::mem::replace(&mut queries.has_shared_drains, true) {
            self.apply_order(&queries.fabric.topology);
            if self.share_drains(&mut queries) {
                self.activity = Activity::QueryingSms(Box::new(queries), depth);
                return;
            }
        }
        if let Some((port, true)) = queries.handover {
            tracing::warn!("the manager on {} refuses to take over", queries.fabric.topology.port_name(port));
            queries.refusers.push(port);
            queries.handover = None;
        }
        if self.role == Role::Master && queries.handover.is_none() && self.ask_a_standby(&mut queries) {
            self.activity = Activity::QueryingSms(Box::new(queries), depth);
            return;
        }
        let (others, strangers): (Vec<_>, Vec<_>) =
            queries.managers.iter().partition(|&&(_, other)| self.shares_our_key(other));
        let stranger = self.stranger_to_defer_to(&queries.fabric, &strangers);
        let name = |port| queries.fabric.topology.port_name(port);
        if !others.is_empty() && self.next_sm_lid_check == Time::NEVER {
            self.next_sm_lid_check = now;
        }
        let ours = self.extended_sm_info().rank();
        let best = |role| {
            // An unconfigured standby is never handed the subnet, whatever its GUID.
            let stays_back =
                |other: ExtendedSmInfo| other.unconfigured && self.role == Role::Master && role != Role::Master;
            let in_role = others.iter().filter(|&&(_, other)| other.is(role) && !stays_back(other));
            in_role.max_by_key(|(_, other)| other.rank()).copied()
        };
        let superior = |roles: [Role; 2]| {
            let found = roles.into_iter().filter_map(best).max_by_key(|(_, other)| other.rank());
            found.filter(|(_, other)| other.rank() > ours)
        };
        let (master, elect) = (best(Role::Master), superior([Role::Standby, Role::Discovering]));
        let (successor, starting) = (superior([Role::Standby, Role::Master]), superior([Role::Discovering; 2]));

        let stranger = stranger.filter(|_| master.is_none() || self.role == Role::Master);
        for &(port, other) in &strangers {
            if Some(port) == stranger && self.deferred_to.replace(other.guid()) != Some(other.guid()) {
                tracing::warn!(
                    "staying out while the manager on {} answers: its SM_Key is not ours, which is the default; \
                     set the same sm_key to share the subnet with it",
                    name(port)
                );
            } else if Some(port) != stranger && !self.strangers.contains(&other.guid()) {
                tracing::warn!("ignoring the manager on {}: its SM_Key is not ours", name(port));
            }
        }
        self.strangers = strangers.iter().map(|(_, other)| other.guid()).collect();

        if let Some(port) = stranger {
            return self.stand_by(now, queries, port, depth);
        } else if self.role != Role::Master {
            if let Some((port, _)) = master.or(elect) {
                return self.stand_by(now, queries, port, depth);
            }
            // A standby's sweep may miss the master because of one bad path. Polling tells when it has really gone.
            if self.polled_sm.is_some() {
                return self.conclude(now, Outcome::of(&queries.fabric, self.role));
            }
            self.enter(Role::Master, now);
            (self.next_depth, self.next_sweep) = (Depth::Light, Time::NEVER);
            return self.clear_port_state_changes(queries, depth);
        } else if let Some((port, _)) = queries.handover {
            self.handed_over(now, &queries, port);
            self.peers.iter_mut().filter(|peer| peer.name == name(port)).for_each(|peer| peer.role = Role::Master);
            return self.stand_by(now, queries, port, depth);
        } else if !queries.refusers.is_empty() {
            // The subnet must be managed meanwhile. The next sweep asks again.
        } else if let Some((port, other)) = successor {
            tracing::info!("handing over to {}, of priority {}", name(port), other.info.priority());
            queries.ask(port, Query::Handover);
            self.activity = Activity::QueryingSms(Box::new(queries), depth);
            return;
        } else if let Some((port, _)) = master {
            // Two subnets have been joined. Two masters at work would undo each other's.
            let peer = RemoteSm::at(&queries.fabric, port);
            self.reply(Address::qp0(peer.lid), trap_144(&queries.fabric, peer));
            if self.progress.failed_sweeps > 1 {
                // It may not know of us: our trap needs routes, and we have cleared the switches' PortStateChange.
                self.reply(Address::DIRECTED, peer.set(DISCOVER, self.extended_sm_info().extension()));
            }
            let mut outcome = Outcome::of(&queries.fabric, self.role);
            outcome.problems.push(format!("waiting for the master on {} to hand over", name(port)));
            (self.newly_master, self.subnet, self.published) = (true, None, None);
            return self.conclude(now, outcome);
        }
        if let Some(port) = self.port_with_another_master(&queries.fabric) {
            tracing::warn!("another master has written to {}, so the whole subnet is programmed again", name(port));
            return self.enter(Role::Master, now);
        }
        let will_displace_us =
            |&(_, other): &(PortId, ExtendedSmInfo)| other.is(Role::Discovering) && self.yields_to(other);
        let will_need_drains = |&(_, other): &(PortId, ExtendedSmInfo)| other.is(Role::Discovering) && other.is_qpzero;
        if starting.is_some() || others.iter().any(will_need_drains) || strangers.iter().any(will_displace_us) {
            // It will be a standby or a master soon, and no trap says when.
            self.sweep_by(now + Duration::from_secs(1));
        }
        let others = others.into_iter().map(|(port, other)| (port, other.info)).collect();
        self.manage(now, queries.fabric, others, depth);
    }

    /// Only a master clears PortStateChange, and we were not master during discovery. The old master may have cleared
    /// the flag for a change that we missed, so each switch is read again in the next sweep. Flags that are still set
    /// are cleared now, so that later changes show.
    fn clear_port_state_changes(&mut self, mut queries: SmQueries, depth: Depth) {
        addresses::guess_hidden_keys(&mut queries.fabric, &self.port_db);
        // A fabric that is about to be refused gets no Set at all.
        let fits = addresses::lid_shortage(&queries.fabric, &self.policy.config).is_none();
        for id in switches(&queries.fabric) {
            self.suspects.insert(queries.fabric.topology[id].guid);
            if fits && queries.fabric.node(id).switch.is_some_and(|info| info.port_state_change()) {
                queries.ask(id.port(0), Query::ClearPortStateChange);
            }
        }
        self.activity = Activity::QueryingSms(Box::new(queries), depth);
    }

    /// Asks each switch for its MasterSMLID. Another manager may have been master while it could not reach us, and a
    /// light sweep would not notice that.
    pub(super) fn check_sm_lids_if_due(&mut self, now: Time, queries: &mut SmQueries) {
        if self.subnet.is_some() && self.next_sm_lid_check <= now {
            self.next_sm_lid_check = now + Duration::from_secs(self.policy.config.sweep_interval.max(1).into());
            switches(&queries.fabric).into_iter().for_each(|id| queries.ask(id.port(0), Query::MasterSmLid));
        }
    }

    /// The subnet, unless a manager that we ignore may be writing to it. We do not undo such a manager's writes.
    pub(super) fn subnet_of_ours_alone(&self) -> Option<&Subnet> {
        self.subnet.as_ref().filter(|_| self.strangers.is_empty() && !self.policy.config.ignore_other_sm)
    }

    /// A port that we had given our LID as its master's, and that now names another.
    fn port_with_another_master(&self, found: &Discovered) -> Option<PortId> {
        let subnet = self.subnet_of_ours_alone()?;
        let ours = subnet.topology()[subnet.fabric.origin].lid;
        found.topology.end_ports().find(|&port| {
            let Some(data) = found.port(port).filter(|data| ![0, ours].contains(&data.info.sm_lid())) else {
                return false;
            };
            let before = subnet.by_guid(data.guid).and_then(|port| subnet.port_info(port));
            before.is_some_and(|info| info.sm_lid() == ours)
        })
    }
}

fn switches(fabric: &Discovered) -> Vec<fabric::NodeId> {
    fabric.topology.switches().map(|(id, _)| id).collect()
}
