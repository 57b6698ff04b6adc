//! The master's half of a sweep: giving out LIDs, routing, and running the program that writes what differs.

use std::sync::Arc;

use fabric::PortId;
use fabric::discovery::Discovered;
use mad::attr::SmInfo;
use mad::{PortState, Time};
use routing::Routes;
use rustc_hash::FxHashSet;

use super::activity::{Activity, Depth, Programming};
use super::verdict::FIRST_RETRY;
use super::{Action, Manager, addresses, log};
use crate::damping::Damping;
use crate::job::{Basis, Routed, RoutingJob};
use crate::outcome::Outcome;
use crate::program::{Context, Need, NewPorts, Program};
use crate::subnet::Subnet;

impl Manager {
    /// Takes charge of a discovered fabric, as its master.
    pub(super) fn manage(&mut self, now: Time, mut fabric: Discovered, others: Vec<(PortId, SmInfo)>, depth: Depth) {
        let managers: Vec<_> = [(fabric.origin, self.sm_info())].into_iter().chain(others).collect();
        let identity = |&(port, info): &(PortId, SmInfo)| (port, info.with_activity_count(0));
        if !self.policy.config.flap_damping {
            self.damping = Damping::default();
        } else if let Some(before) = &self.published {
            self.damping.note_drops(now, &before.fabric, &fabric);
        }
        self.damping.expire(now);
        let (avoided, avoidances) = self.avoid(&fabric.topology);
        self.note_avoidances(avoidances);
        let has_order = self.order_in_hand().is_some();
        if let Some(subnet) = &mut self.subnet
            && let Some(outcome) = self.progress.outcome.as_ref().filter(|outcome| outcome.is_up())
            && depth == Depth::Light
            && !has_order
            && subnet.avoided == avoided
            && subnet.managers.iter().map(identity).eq(managers.iter().map(identity))
            && is_unchanged(&subnet.fabric, &fabric)
        {
            subnet.entering = Vec::new();
            return self.conclude(now, outcome.clone());
        }

        let (config, first_time) = (&self.policy.config, !self.lids_given);
        addresses::guess_hidden_keys(&mut fabric, &self.port_db);
        let shortage = addresses::lid_shortage(&fabric, config);
        if let Some(shortage) = &shortage
            && let outcome @ Outcome { active_links: 0, .. } = Outcome::of(&fabric, self.role)
        {
            // Chance would decide which ports get LIDs, and guid2lid would make that choice permanent.
            let problems = vec![format!("{shortage}. Nothing was programmed")];
            (self.subnet, self.published) = (None, None);
            self.progress.give_up();
            return self.conclude(now, Outcome { problems, inactive: Vec::new(), ..outcome });
        }
        let newcomers = addresses::newcomers(&fabric, &self.port_db);
        let without_lid = addresses::give_lids(&mut fabric, config, &mut self.port_db, first_time);
        self.lids_given = true;
        let no_lid = |port| format!("no LID is left for {}", fabric.topology.port_name(port));
        let problems = shortage.into_iter().chain(without_lid.into_iter().map(no_lid)).collect();

        let mut subnet = Subnet::new(fabric);
        (subnet.managers, subnet.avoided) = (managers, avoided);
        let reregister = self.ports_to_reregister(&subnet);
        let earlier = self.subnet.take();
        log::log_link_changes(earlier.as_ref().map(|earlier| &*earlier.fabric), &subnet.fabric);
        if std::mem::take(&mut self.policy_is_new) {
            self.compare_policy_with(&subnet);
        }
        if let Some(earlier) = &earlier {
            subnet.inherit(earlier, depth == Depth::Light && self.progress.was_up());
        }
        match depth {
            Depth::Light => {}
            Depth::Heavy => subnet.doubt_settings(),
            Depth::Reload => subnet.doubt_policy(),
        }
        let is_as_routed = earlier.is_some_and(|old| {
            old.routes_are_current && old.avoided.links == subnet.avoided.links && old.topology() == subnet.topology()
        });
        let basis = self.basis_of_routes(&subnet, is_as_routed);
        subnet.must_adopt = matches!(basis, Basis::Installed);
        let (pace, channel) = self.new_channel();
        let new_ports = NewPorts { provisional: self.provisional_members(&subnet, &newcomers), newcomers };
        let mut program = Program::whole(&subnet, reregister, new_ports, pace, channel);
        self.rehearsal.into_iter().for_each(|rehearsal| program.rehearse(rehearsal));
        self.subnet = Some(subnet);
        let rerouted = !matches!(basis, Basis::Current(_));
        let programming =
            Programming { problems: Some(problems), basis: Some(basis), rerouted, ..Programming::new(program) };
        self.activity = Activity::Programming(Box::new(programming));
    }

    /// Routes move only for a change in the fabric or in the routing settings, or when that is asked for.
    fn basis_of_routes(&self, subnet: &Subnet, is_as_routed: bool) -> Basis {
        let options = &self.policy.routing;
        let is_serving = |port: PortId| port.number != 0 && subnet.state(port) == PortState::Active;
        // Such a switch was out of reach when the routes were made, and its own routes are in use.
        let has_found_more = |routes: &Routes| {
            let mut switches = subnet.topology().switches();
            switches.any(|(id, node)| !routes.knows(node.guid) && addresses::is_in_service(&subnet.fabric, id.port(0)))
        };
        match subnet.routes.clone() {
            _ if self.is_rerouting() => Basis::Nothing,
            Some(routes) if routes.follow(options) && (subnet.must_adopt || has_found_more(&routes)) => {
                Basis::Installed
            }
            Some(routes) if is_as_routed && routes.follow(options) => Basis::Current(routes),
            Some(routes) => Basis::Earlier(routes),
            None if subnet.topology().switches().next().is_none() => Basis::Nothing,
            None if !subnet.topology().end_ports().any(is_serving) => Basis::Nothing,
            None if self.port_db.routing.as_ref().is_some_and(|last| *last != options.settings()) => {
                tracing::info!("the routing settings differ from those of the last run, so routes are made afresh");
                Basis::Nothing
            }
            None => Basis::Installed,
        }
    }

    /// Adds this sweep's new ports to the provisional members, and returns those of them all that are present.
    fn provisional_members(&mut self, subnet: &Subnet, newcomers: &FxHashSet<PortId>) -> Vec<PortId> {
        if self.policy.partitions.has_rules() {
            self.provisional_members.clear();
        } else if subnet.found_partitions.is_none() {
            self.provisional_members.extend(newcomers.iter().map(|&port| subnet.port_guid(port)));
        }
        self.provisional_members.retain(|guid| self.port_db.lids.contains_key(guid));
        self.provisional_members.iter().filter_map(|&guid| subnet.by_guid(guid)).collect()
    }

    /// Ports in service whose registrations the SA does not have: it is new, or it dropped them
    /// while they were out of reach. A port that enters service registers without being told.
    fn ports_to_reregister(&mut self, subnet: &Subnet) -> Vec<PortId> {
        let topology = subnet.topology();
        let known = |port: PortId| {
            let earlier = self.subnet.as_ref().filter(|_| !self.newly_master);
            let lid = earlier.and_then(|old| Some(old.topology()[old.by_guid(topology[port].guid)?].lid));
            lid == Some(topology[port].lid) && !self.reregistration_due.contains(&topology[port].guid)
        };
        let due = |&port: &PortId| subnet.state(port) == PortState::Active && !known(port);
        let config = &self.policy.config;
        let ports = topology.end_ports().filter(|_| !config.no_clients_rereg || config.sa_db_file.is_some());
        let ports: Vec<_> = ports.filter(due).collect();
        self.reregistration_due = ports.iter().map(|&port| topology[port].guid).collect();
        ports
    }

    /// Gives the program what it needs, and tells whether it has ended.
    pub(super) fn program(&mut self, now: Time, programming: &mut Programming) -> bool {
        let Some(subnet) = &mut self.subnet else { return true };
        loop {
            let context =
                &mut Context { subnet, policy: &self.policy, sa: &mut self.sa, late_sets: &mut self.late_sets };
            match programming.program.advance(context) {
                None => return false,
                Some(Need::Nothing) => return true,
                Some(Need::Routing) => {
                    match programming.basis.take().unwrap_or(Basis::Nothing) {
                        Basis::Current(routes) if routes.tables == subnet.installed => {
                            programming.routed = Some(Ok(Routed::in_place(routes)));
                        }
                        basis => {
                            let job = RoutingJob::new(subnet, &self.policy.routing, basis);
                            self.actions.push_back(Action::Route(Box::new(job)));
                        }
                    }
                    // Saved before any port hears of its LID, so that a crash cannot lose one.
                    self.actions.push_back(Action::Save(self.port_db.clone()));
                }
                Some(Need::Publication) => self.sa.publish_unrouted(now, Arc::new(subnet.clone())),
                Some(Need::Routes) => {
                    programming.waiting = programming.routed.is_none();
                    let Some(routed) = programming.routed.take() else { return false };
                    match &routed {
                        Ok(routed) if programming.rerouted => log::log_routes(routed),
                        Ok(_) => {}
                        Err(cause) => programming
                            .problems
                            .get_or_insert_default()
                            .push(format!("routing failed, so the switches keep their tables: {cause}")),
                    }
                    programming.program.give_routes(subnet, routed.ok());
                }
            }
        }
    }

    pub(super) fn programmed(&mut self, now: Time, programming: Programming) {
        let Some(subnet) = &self.subnet else { return };
        let topology = subnet.topology();
        let (moved, has_routes) = (programming.program.moved_entries(), programming.program.has_written_routes());
        self.counters.moved += moved as u64;
        if has_routes {
            self.port_db.routing = Some(self.policy.routing.settings());
        }
        let has_met_a_change = programming.program.has_met_a_change();
        let failures = programming.program.into_failures();
        self.suspects.extend(failures.keys().map(|port| topology[port.node].guid));
        let Some(problems) = programming.problems else {
            // After a failed sweep the next is scheduled already, and must not come sooner.
            if !failures.is_empty() && self.progress.failed_sweeps == 0 {
                self.progress.doubt_success();
                self.sweep_by(now + FIRST_RETRY);
            }
            return;
        };
        let failed = |guid: &u64| subnet.by_guid(*guid).is_some_and(|port| failures.contains_key(&port));
        self.reregistration_due.retain(failed);
        if subnet.found_partitions.is_some() && failures.is_empty() {
            self.provisional_members.retain(|&guid| subnet.by_guid(guid).is_none());
        }
        let (has_failures, has_trees) =
            (!failures.is_empty(), subnet.nodes.iter().all(|node| !node.has_unknown_multicast()));
        let mut outcome = Outcome::of(&subnet.fabric, self.role);
        outcome.problems.extend(problems);
        let describe = |(port, failure)| format!("{}: {failure}", topology.port_name(port));
        outcome.problems.extend(failures.into_iter().map(describe));
        let idle = subnet.ports_to_check().filter(|&port| port.number != 0 && subnet.state(port) != PortState::Active);
        // Both ends are read again, since our copy of the far one may be stale.
        let idle = idle.flat_map(|port| [Some(port), topology.peer(port)]).flatten();
        let unread = subnet.fabric.unanswered.iter().filter_map(|query| query.port);
        self.suspects.extend(idle.chain(unread).map(|port| topology[port.node].guid));

        addresses::note_keys(&subnet.fabric, &mut self.port_db);
        self.actions.push_back(Action::Save(self.port_db.clone()));
        let published = Arc::new(subnet.clone());
        self.sa.publish(now, published.clone());
        self.published = Some(published.clone());
        self.order_programmed(moved, has_routes && has_trees, has_failures);
        if programming.rerouted {
            self.actions.push_back(Action::Dump(published));
        }
        if has_met_a_change {
            self.progress.link_has_changed = true;
            self.sweep_by(now);
        }
        if std::mem::take(&mut self.newly_master) {
            // A switch sends no trap 128 for what happened before it knew its manager.
            self.sweep_by(now + FIRST_RETRY);
        }
        self.conclude(now, outcome);
    }
}

/// Whether a discovery found what the manager had left. Paths may differ.
fn is_unchanged(known: &Discovered, found: &Discovered) -> bool {
    let mut nodes = known.nodes.iter().zip(&found.nodes);
    known.topology == found.topology
        && found.unanswered.is_empty()
        && found.duplicates.is_empty()
        && nodes.all(|(known, found)| known.ports == found.ports && known.switch == found.switch)
}
