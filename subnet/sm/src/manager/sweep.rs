//! Starting sweeps, and moving each through its phases: discovery, queries to other managers, and programming.

use std::time::Duration;

use fabric::discovery::{self, Discovered, Discovery, Earlier};
use mad::attr::{GuidInfo, SwitchInfo};
use mad::{Attribute, Layout, Packet, Patience, Time};

use super::Manager;
use super::activity::{Activity, Cost, Depth, Programming};
use super::orders::Stage;
use super::remote_sm::SmQueries;
use crate::drains;
use crate::late_sets::Undone;
use crate::outcome::{Outcome, Role};
use crate::program::{Context, Program};

/// How often a manager without a link looks for one.
const LINK_POLL: Duration = Duration::from_secs(1);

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
                    self.cost.has_read_ports |= discovery.has_read_a_switch();
                    if self.subnet.as_mut().is_some_and(|subnet| subnet.doubt_new_links(discovery.changed_switches())) {
                        self.progress.doubt_success();
                    }
                    for &guid in discovery.stray_acknowledgements() {
                        self.late_sets.add_port_state_change_clear(now, guid);
                    }
                    self.discovered(now, discovery.finish(), depth);
                }
                Activity::QueryingSms(mut queries, depth) if queries.is_done() => {
                    for guid in queries.late_clears.drain(..) {
                        self.late_sets.add_port_state_change_clear(now, guid);
                    }
                    self.elect(now, *queries, depth);
                }
                // Pending actions go out first, so that routing starts while the first steps run.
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
        let mut activity = std::mem::replace(&mut self.activity, Activity::Idle);
        let next = match &mut activity {
            Activity::Idle => None,
            Activity::Discovering(discovery, _) => discovery.poll(now),
            Activity::QueryingSms(queries, _) => queries.poll(now, |query| self.extension_for(query)),
            Activity::Programming(programming) => self.subnet.as_mut().and_then(|subnet| {
                let (policy, sa) = (&self.policy, &mut self.sa);
                programming.program.poll(now, &mut Context { subnet, policy, sa, late_sets: &mut self.late_sets })
            }),
        };
        self.activity = activity;
        self.cost.smps += u64::from(next.is_some());
        next
    }

    pub(super) fn sweep_answered(&mut self, now: Time, packet: &Packet, timed_out: bool) {
        match (&mut self.activity, &mut self.subnet) {
            (Activity::Discovering(discovery, _), _) => discovery.receive(now, packet, timed_out),
            (Activity::QueryingSms(queries, _), _) => queries.receive(now, packet, timed_out),
            (Activity::Programming(programming), Some(subnet)) => {
                let context =
                    &mut Context { subnet, policy: &self.policy, sa: &mut self.sa, late_sets: &mut self.late_sets };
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
            self.async_smps.set_pace(super::pace(&self.policy, &self.port_db));
            self.progress.start_over();
            self.policy_is_new = true;
            if self.role != Role::Inactive {
                (self.next_depth, self.next_sweep) = (Depth::Reload, now);
            }
        }
        while let Some(undone) = self.late_sets.expire(now) {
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
            return self.async_smps.write_guids_again(guid, modifier as u8, GuidInfo::from_bytes(&data));
        }
        let is_table = subnet.doubt(port.node, attribute);
        self.suspects.insert(subnet.topology()[port.node].guid);
        if is_table {
            self.progress.doubt_success();
        }
        // A node that drops every Set leaves a late PortInfo or SwitchInfo in each sweep. Sweeping at once for those
        // would defeat the pause between failed sweeps.
        if is_table || self.progress.failed_sweeps == 0 {
            self.sweep_by(now);
        }
    }

    fn discover(&mut self) {
        let depth = std::mem::replace(&mut self.next_depth, Depth::Light);
        self.next_sweep = Time::NEVER;
        self.progress.link_has_changed = false;
        self.advance_order(Stage::Waiting, Stage::Discovering);
        let suspects = std::mem::take(&mut self.suspects);
        let earlier = self.subnet.as_ref().filter(|_| depth == Depth::Light);
        let earlier = earlier.map(|subnet| Earlier { fabric: subnet.fabric.clone(), suspects });
        let (options, channel) = self.discovery_options();
        tracing::debug!("sweep begins: {depth:?}");
        self.activity = Activity::Discovering(Box::new(Discovery::new(options, earlier, channel)), depth);
    }

    /// With the channel for its SMPs.
    pub(super) fn discovery_options(&mut self) -> (discovery::Options, u8) {
        let (pace, channel) = self.new_channel();
        let options = discovery::Options {
            pace,
            fdr10: self.policy.config.fdr10 != 0,
            keep_incumbents: true,
            acknowledge_changes: self.role == Role::Master,
            ..discovery::Options::default()
        };
        (options, channel)
    }

    fn discovered(&mut self, now: Time, found: Result<Discovered, discovery::Error>, depth: Depth) {
        let mut fabric = match found {
            Ok(fabric) => fabric,
            Err(error) => {
                self.next_depth = self.next_depth.max(depth).max(Depth::Heavy);
                let (local_guid, role, problems) = (self.guid, self.role, vec![error.to_string()]);
                return self.conclude(now, Outcome { local_guid, role, problems, ..Outcome::default() });
            }
        };
        self.policy.names.rename(&mut fabric.topology);
        drains::refresh(&mut self.port_db.drains, &fabric.topology);
        self.local_port = fabric.port(fabric.origin).map(|data| data.info);
        if fabric.origin.number != 0 && fabric.topology.peer(fabric.origin).is_none() {
            self.enter(Role::Discovering, now);
            self.next_sweep = now + LINK_POLL;
            return self.conclude(now, Outcome::of(&fabric, self.role));
        }
        // A known switch may be silent only because the remembered path to it is broken.
        let silent_switch = fabric.unanswered.iter().any(|query| query.attribute == SwitchInfo::ID);
        if depth == Depth::Light && silent_switch {
            self.next_depth = self.next_depth.max(Depth::Heavy);
            return self.discover();
        }
        let (pace, channel) = self.new_channel();
        let mut queries = SmQueries::new(fabric, !self.policy.config.ignore_other_sm, pace, channel);
        self.check_sm_lids_if_due(now, &mut queries);
        self.activity = Activity::QueryingSms(Box::new(queries), depth);
    }
}

fn between_sweeps(program: Program) -> Activity {
    Activity::Programming(Box::new(Programming::new(program)))
}
