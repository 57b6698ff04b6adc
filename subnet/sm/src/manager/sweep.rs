//! A sweep: discover, ask the other managers, route and program.

use std::sync::Arc;
use std::time::Duration;

use fabric::PortId;
use fabric::discovery::{self, Discovered, Discovery, Earlier};
use mad::attr::{GuidInfo, SmInfo, SwitchInfo};
use mad::{Attribute, Layout, Packet, Patience, PortState, Time};
use routing::Routes;
use rustc_hash::FxHashSet;

use super::canvass::Canvass;
use super::verdict::FIRST_RETRY;
use super::{Action, Manager, addresses, remarks};
use crate::job::{Basis, Routed, RoutingJob};
use crate::outcome::{Outcome, Role};
use crate::program::{Context, Members, Need, Program};
use crate::strays::Undone;
use crate::subnet::Subnet;

/// How often a manager without a link looks for one.
const LINK_POLL: Duration = Duration::from_secs(1);

/// How much of what is known a sweep doubts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Depth {
    /// Asks each switch whether a port has changed, and looks further only there.
    Light,
    /// Reads every node and port.
    Full,
    /// Also checks P_Keys and rewrites the QoS tables.
    Reload,
}

pub(super) enum Activity {
    Idle,
    Discovering(Box<Discovery>, Depth),
    Canvassing(Box<Canvass>, Depth),
    Programming(Box<Programming>),
}

pub(super) struct Programming {
    pub program: Program,
    /// Until routing starts.
    basis: Option<Basis>,
    /// `None` for work between sweeps.
    problems: Option<Vec<String>>,
    pub routed: Option<Result<Routed, String>>,
    pub waiting: bool,
    /// Whether the routes are new, so that they are logged and dumped.
    rerouted: bool,
}

impl Programming {
    fn new(program: Program) -> Self {
        Self { program, basis: None, problems: None, routed: None, waiting: false, rerouted: false }
    }
}

/// What the present sweep has taken so far.
#[derive(Default)]
pub(super) struct Cost {
    pub began: Time,
    pub smps: u64,
    pub looked_closer: bool,
}

impl Manager {
    /// Asks for a sweep no later than `at`.
    pub(super) fn sweep_by(&mut self, at: Time) {
        self.next_sweep = self.next_sweep.min(at);
    }

    /// When a master's periodic work is next due.
    pub(super) fn after_interval(&self, now: Time) -> Time {
        match (self.role, self.policy.config.sweep_interval) {
            (Role::Master, interval @ 1..) => now + Duration::from_secs(interval.into()),
            _ => Time::NEVER,
        }
    }

    /// Moves on from every phase that has ended.
    pub(super) fn advance(&mut self, now: Time) {
        loop {
            match std::mem::replace(&mut self.activity, Activity::Idle) {
                Activity::Idle if self.begin(now) => {}
                Activity::Discovering(discovery, depth) if discovery.is_done() => {
                    self.cost.looked_closer |= discovery.has_read_a_switch();
                    if self.subnet.as_mut().is_some_and(|subnet| subnet.doubt_newcomers(discovery.changed_switches())) {
                        self.progress.doubt_success();
                    }
                    for &guid in discovery.stray_acknowledgements() {
                        self.strays.add_acknowledgement(now, guid);
                    }
                    self.discovered(now, discovery.finish(), depth);
                }
                Activity::Canvassing(mut canvass, depth) if canvass.is_done() => {
                    for guid in canvass.stray_acknowledgements.drain(..) {
                        self.strays.add_acknowledgement(now, guid);
                    }
                    self.canvassed(now, *canvass, depth);
                }
                // What is asked for goes first, so that routing runs beside the first steps.
                Activity::Programming(mut programming) if self.actions.is_empty() => {
                    if !self.program(now, &mut programming) {
                        self.activity = Activity::Programming(programming);
                        return;
                    }
                    self.programmed(now, *programming);
                }
                unfinished => {
                    self.activity = unfinished;
                    return;
                }
            }
        }
    }

    pub(super) fn next_sweep_smp(&mut self, now: Time) -> Option<(Packet, Patience)> {
        let ours = self.standing();
        let next = match &mut self.activity {
            Activity::Idle => None,
            Activity::Discovering(discovery, _) => discovery.poll(now),
            Activity::Canvassing(canvass, _) => canvass.poll(now, ours),
            Activity::Programming(programming) => {
                let (subnet, policy, sa) = (self.subnet.as_mut()?, &self.policy, &mut self.sa);
                programming.program.poll(now, &mut Context { subnet, policy, sa, strays: &mut self.strays })
            }
        };
        self.cost.smps += u64::from(next.is_some());
        next
    }

    pub(super) fn sweep_answered(&mut self, now: Time, packet: &Packet, timed_out: bool) {
        match (&mut self.activity, &mut self.subnet) {
            (Activity::Discovering(discovery, _), _) => discovery.receive(now, packet, timed_out),
            (Activity::Canvassing(canvass, _), _) => canvass.receive(now, packet, timed_out),
            (Activity::Programming(programming), Some(subnet)) => {
                let context = &mut Context { subnet, policy: &self.policy, sa: &mut self.sa, strays: &mut self.strays };
                programming.program.receive(now, packet, timed_out, context);
            }
            _ => {}
        }
    }

    /// Starts what is due, and tells whether anything was.
    fn begin(&mut self, now: Time) -> bool {
        if let Some(policy) = self.next_policy.take() {
            tracing::info!("applying the new configuration");
            policy.configure_sa(&mut self.sa);
            self.policy = policy;
            self.errands.set_pace(super::pace(&self.policy, &self.memory));
            self.progress.start_over();
            self.policy_is_new = true;
            if self.role != Role::Inactive {
                (self.next_depth, self.next_sweep) = (Depth::Reload, now);
            }
        }
        while let Some(undone) = self.strays.expire(now) {
            self.write_again(now, undone);
        }
        if self.next_sweep <= now {
            self.cost = Cost { began: now, ..Cost::default() };
            self.discover();
        } else if self.subnet.is_some() && self.sa.multicast_changed() {
            let (pace, channel) = self.new_channel();
            self.activity = between_sweeps(Program::multicast(pace, channel));
        } else if self.next_spot_check <= now {
            (self.next_spot_check, self.spot_checks) = (self.after_interval(now), self.spot_checks.wrapping_add(1));
            let (pace, channel) = self.new_channel();
            if let Some(subnet) = self.subnet_of_ours_alone() {
                self.activity = between_sweeps(Program::spot_check(subnet, self.spot_checks, pace, channel));
            }
        }
        !matches!(self.activity, Activity::Idle)
    }

    fn write_again(&mut self, now: Time, Undone { guid, attribute, modifier, data }: Undone) {
        let Some(subnet) = &mut self.subnet else { return };
        let Some(port) = subnet.by_guid(guid) else { return };
        tracing::debug!("a late Set may have undone attribute {attribute:#06x} of {guid:#018x}");
        if attribute == GuidInfo::ID {
            return self.errands.write_guids_again(guid, modifier as u8, GuidInfo::from_bytes(&data));
        }
        let is_table = subnet.doubt(port.node, attribute);
        self.suspects.insert(subnet.topology()[port.node].guid);
        if is_table {
            self.progress.doubt_success();
        }
        // A node that drops every Set leaves the other kinds in each sweep, and must not defeat the pause between them.
        if is_table || self.progress.setbacks == 0 {
            self.sweep_by(now);
        }
    }

    fn discover(&mut self) {
        let depth = std::mem::replace(&mut self.next_depth, Depth::Light);
        self.next_sweep = Time::NEVER;
        self.progress.is_overtaken = false;
        self.rerouting |= std::mem::take(&mut self.reroute_asked);
        let suspects = std::mem::take(&mut self.suspects);
        let earlier = self.subnet.as_ref().filter(|_| depth == Depth::Light);
        let earlier = earlier.map(|subnet| Earlier { fabric: subnet.fabric.clone(), suspects });
        let (pace, channel) = self.new_channel();
        let options = discovery::Options {
            pace,
            fdr10: self.policy.config.fdr10 != 0,
            keep_incumbents: true,
            acknowledge_changes: self.role == Role::Master,
            ..discovery::Options::default()
        };
        tracing::debug!("sweep begins: {depth:?}");
        self.activity = Activity::Discovering(Box::new(Discovery::new(options, earlier, channel)), depth);
    }

    fn discovered(&mut self, now: Time, found: Result<Discovered, discovery::Error>, depth: Depth) {
        let fabric = match found {
            Ok(fabric) => fabric,
            Err(error) => {
                self.next_depth = self.next_depth.max(depth).max(Depth::Full);
                let (local_guid, role, problems) = (self.guid, self.role, vec![error.to_string()]);
                return self.conclude(now, Outcome { local_guid, role, problems, ..Outcome::default() });
            }
        };
        self.local_port = fabric.port(fabric.origin).map(|data| data.info);
        if fabric.origin.number != 0 && fabric.topology.peer(fabric.origin).is_none() {
            self.enter(Role::Discovering, now);
            self.next_sweep = now + LINK_POLL;
            return self.conclude(now, Outcome::of(&fabric, self.role));
        }
        // A known switch may be silent only because the remembered path to it is broken.
        let silent_switch = fabric.unanswered.iter().any(|query| query.attribute == SwitchInfo::ID);
        if depth == Depth::Light && silent_switch {
            self.next_depth = self.next_depth.max(Depth::Full);
            return self.discover();
        }
        let (pace, channel) = self.new_channel();
        let mut canvass = Canvass::new(fabric, !self.policy.config.ignore_other_sm, pace, channel);
        self.audit_if_due(now, &mut canvass);
        self.activity = Activity::Canvassing(Box::new(canvass), depth);
    }

    /// Takes charge of a discovered fabric, as its master.
    pub(super) fn manage(&mut self, now: Time, mut fabric: Discovered, others: Vec<(PortId, SmInfo)>, depth: Depth) {
        let managers: Vec<_> = [(fabric.origin, self.sm_info())].into_iter().chain(others).collect();
        let standing = |&(port, info): &(PortId, SmInfo)| (port, info.with_activity_count(0));
        if let Some(subnet) = &mut self.subnet
            && let Some(outcome) = self.progress.outcome.as_ref().filter(|outcome| outcome.is_up())
            && depth == Depth::Light
            && !self.rerouting
            && subnet.managers.iter().map(standing).eq(managers.iter().map(standing))
            && is_unchanged(&subnet.fabric, &fabric)
        {
            subnet.entering = Vec::new();
            return self.conclude(now, outcome.clone());
        }

        let (config, first_time) = (&self.policy.config, !self.lids_given);
        addresses::guess_hidden_keys(&mut fabric, &self.memory);
        let shortage = addresses::lid_shortage(&fabric, config);
        if let Some(shortage) = &shortage
            && let outcome @ Outcome { active_links: 0, .. } = Outcome::of(&fabric, self.role)
        {
            // Which part came up would be chance, and guid2lid would make it last.
            let problems = vec![format!("{shortage}. Nothing was programmed")];
            self.subnet = None;
            self.progress.give_up();
            return self.conclude(now, Outcome { problems, inactive: Vec::new(), ..outcome });
        }
        let newcomers = addresses::newcomers(&fabric, &self.memory);
        let without_lid = addresses::give_lids(&mut fabric, config, &mut self.memory, first_time);
        self.lids_given = true;
        let no_lid = |port| format!("no LID is left for {}", fabric.topology.port_name(port));
        let problems = shortage.into_iter().chain(without_lid.into_iter().map(no_lid)).collect();

        let mut subnet = Subnet::new(fabric);
        subnet.managers = managers;
        let reregister = self.ports_to_reregister(&subnet);
        let earlier = self.subnet.take();
        remarks::log_link_changes(earlier.as_ref().map(|earlier| &*earlier.fabric), &subnet.fabric);
        if std::mem::take(&mut self.policy_is_new) {
            self.compare_policy_with(&subnet);
        }
        if let Some(earlier) = &earlier {
            subnet.inherit(earlier, depth == Depth::Light && self.progress.was_up());
        }
        match depth {
            Depth::Light => {}
            Depth::Full => subnet.doubt_settings(),
            Depth::Reload => subnet.doubt_policy(),
        }
        let is_as_routed = earlier.is_some_and(|old| old.routes_are_current && old.topology() == subnet.topology());
        let basis = self.basis_of_routes(&subnet, is_as_routed);
        subnet.must_adopt = matches!(basis, Basis::Installed);
        let (pace, channel) = self.new_channel();
        let members = Members { provisional: self.provisional_members(&subnet, &newcomers), newcomers };
        let program = Program::whole(&subnet, reregister, members, pace, channel);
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
            _ if self.rerouting => Basis::Nothing,
            Some(routes) if routes.follow(options) && (subnet.must_adopt || has_found_more(&routes)) => {
                Basis::Installed
            }
            Some(routes) if is_as_routed && routes.follow(options) => Basis::Current(routes),
            Some(routes) => Basis::Earlier(routes),
            None if subnet.topology().switches().next().is_none() => Basis::Nothing,
            None if !subnet.topology().end_ports().any(is_serving) => Basis::Nothing,
            None if self.memory.routing.as_ref().is_some_and(|last| *last != options.settings()) => {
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
        self.provisional_members.retain(|guid| self.memory.lids.contains_key(guid));
        self.provisional_members.iter().filter_map(|&guid| subnet.by_guid(guid)).collect()
    }

    /// Ports in service whose registrations the SA does not have: it is new, or it dropped them
    /// while they were out of reach. A port that enters service registers without being told.
    fn ports_to_reregister(&mut self, subnet: &Subnet) -> Vec<PortId> {
        let topology = subnet.topology();
        let known = |port: PortId| {
            let earlier = self.subnet.as_ref().filter(|_| !self.newly_master);
            let lid = earlier.and_then(|old| Some(old.topology()[old.by_guid(topology[port].guid)?].lid));
            lid == Some(topology[port].lid) && !self.uninformed.contains(&topology[port].guid)
        };
        let due = |&port: &PortId| subnet.state(port) == PortState::Active && !known(port);
        let config = &self.policy.config;
        let ports = topology.end_ports().filter(|_| !config.no_clients_rereg || config.sa_db_file.is_some());
        let ports: Vec<_> = ports.filter(due).collect();
        self.uninformed = ports.iter().map(|&port| topology[port].guid).collect();
        ports
    }

    /// Gives the program what it needs, and tells whether it has ended.
    fn program(&mut self, now: Time, programming: &mut Programming) -> bool {
        let Some(subnet) = &mut self.subnet else { return true };
        loop {
            let context = &mut Context { subnet, policy: &self.policy, sa: &mut self.sa, strays: &mut self.strays };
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
                    self.actions.push_back(Action::Save(self.memory.clone()));
                }
                Some(Need::Publication) => self.sa.publish_unrouted(now, Arc::new(subnet.clone())),
                Some(Need::Routes) => {
                    programming.waiting = programming.routed.is_none();
                    let Some(routed) = programming.routed.take() else { return false };
                    match &routed {
                        Ok(routed) if programming.rerouted => remarks::log_routes(routed),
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

    fn programmed(&mut self, now: Time, programming: Programming) {
        let Some(subnet) = &self.subnet else { return };
        let topology = subnet.topology();
        if let Some(moved) = programming.program.moved_entries() {
            self.memory.routing = Some(self.policy.routing.settings());
            if std::mem::take(&mut self.rerouting) {
                self.actions.push_back(Action::Rerouted(Ok(moved)));
            }
        }
        let has_met_a_change = programming.program.has_met_a_change();
        let failures = programming.program.into_failures();
        self.suspects.extend(failures.keys().map(|port| topology[port.node].guid));
        let Some(problems) = programming.problems else {
            // After a setback the next sweep is due already, and its pause must hold.
            if !failures.is_empty() && self.progress.setbacks == 0 {
                self.progress.doubt_success();
                self.sweep_by(now + FIRST_RETRY);
            }
            return;
        };
        let failed = |guid: &u64| subnet.by_guid(*guid).is_some_and(|port| failures.contains_key(&port));
        self.uninformed.retain(failed);
        if subnet.found_partitions.is_some() && failures.is_empty() {
            self.provisional_members.retain(|&guid| subnet.by_guid(guid).is_none());
        }
        let mut outcome = Outcome::of(&subnet.fabric, self.role);
        outcome.problems.extend(problems);
        let describe = |(port, failure)| format!("{}: {failure}", topology.port_name(port));
        outcome.problems.extend(failures.into_iter().map(describe));
        let idle = subnet.ports_to_check().filter(|&port| port.number != 0 && subnet.state(port) != PortState::Active);
        // What is remembered of the far end may be what is wrong.
        let idle = idle.flat_map(|port| [Some(port), topology.peer(port)]).flatten();
        let unread = subnet.fabric.unanswered.iter().filter_map(|query| query.port);
        self.suspects.extend(idle.chain(unread).map(|port| topology[port.node].guid));

        addresses::note_keys(&subnet.fabric, &mut self.memory);
        self.actions.push_back(Action::Save(self.memory.clone()));
        let published = Arc::new(subnet.clone());
        self.sa.publish(now, published.clone());
        if programming.rerouted {
            self.actions.push_back(Action::Dump(published));
        }
        if has_met_a_change {
            self.progress.is_overtaken = true;
            self.sweep_by(now);
        }
        if std::mem::take(&mut self.newly_master) {
            // A switch sends no trap 128 for what happened before it knew its manager.
            self.sweep_by(now + FIRST_RETRY);
        }
        self.conclude(now, outcome);
    }
}

fn between_sweeps(program: Program) -> Activity {
    Activity::Programming(Box::new(Programming::new(program)))
}

/// Whether a discovery found what the manager had left. Paths may differ.
fn is_unchanged(known: &Discovered, found: &Discovered) -> bool {
    let mut nodes = known.nodes.iter().zip(&found.nodes);
    known.topology == found.topology
        && found.unanswered.is_empty()
        && found.duplicates.is_empty()
        && nodes.all(|(known, found)| known.ports == found.ports && known.switch == found.switch)
}
