//! The subnet manager of one port, as a state machine without I/O or a clock.
//!
//! Tell it what arrives, do what [`Manager::poll`] asks, and come back by [`Manager::deadline`].

mod activity;
mod addresses;
mod async_smps;
mod avoidance;
mod election;
mod handover;
mod log;
mod orders;
mod programming;
mod rehearsal;
mod remote_sm;
mod shared_drains;
mod sm_info;
mod sm_info_requests;
mod standby;
mod sweep;
#[cfg(test)]
mod tests;
mod traps;
mod verdict;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use activity::{Activity, Cost, Depth};
use async_smps::AsyncSmps;
use avoidance::Avoidances;
use mad::attr::{Notice, PortInfo, SmInfo};
use mad::{Address, Attribute, Experience, Message, Pace, Packet, Patience, Time, class, method, status};
use orders::PendingOrder;
pub(crate) use rehearsal::{forecast_order, forecast_start};
use rustc_hash::FxHashSet;
use shared_drains::ArrivingDrains;
use sm_info::ExtendedSmInfo;
use standby::PolledSm;
use traps::TrapCounts;
use verdict::Progress;

use crate::damping::Damping;
use crate::drains::Drain;
use crate::job::{Routed, RoutingJob};
use crate::late_sets::LateSets;
use crate::order::{Answer, Done};
use crate::outcome::{Outcome, Role};
use crate::policy::Policy;
use crate::program::Rehearsal;
use crate::sa::{Output, Registrations, Sa};
use crate::status::{Counters, Peer, Status};
use crate::store::PortDb;
use crate::subnet::Subnet;

/// A change of the groups or services is stored after so long, together with those that have followed it.
const SAVE_DELAY: Duration = Duration::from_secs(1);

/// What the manager asks of the world. Each must be done before the next is taken.
#[expect(clippy::large_enum_variant, reason = "nearly every action is an SMP")]
pub(crate) enum Action {
    Smp(Address, Packet, Patience),
    /// A whole message of the SA's class.
    Administration(Address, Vec<u8>, Patience),
    /// Run this, and pass the result to [`Manager::routed`].
    Route(Box<RoutingJob>),
    Save(PortDb),
    /// Pass what is saved to [`Manager::remember`].
    Recall,
    Dump(Arc<Subnet>),
    SaveRegistrations(Registrations),
    /// Pass what those were, or what this `sa_db_file` has, to [`Manager::restore`].
    Restore(Option<PathBuf>),
    Status(Arc<Status>),
    /// Answers [`Manager::order`].
    Answer(Answer),
    /// The same, unless these drains could not be saved.
    AnswerIfStored(Done, Vec<Drain>),
    /// A sweep has ended. Unless the outcome is `settled`, another follows soon.
    Report {
        outcome: Outcome,
        settled: bool,
    },
}

pub(crate) struct Manager {
    policy: Policy,
    /// Takes effect between sweeps.
    next_policy: Option<Policy>,
    guid: u64,
    role: Role,
    /// Of the manager's port, as the last discovery read it.
    local_port: Option<PortInfo>,
    port_db: PortDb,
    sa: Sa,
    /// Only a master has one.
    subnet: Option<Subnet>,
    /// The same, as the last sweep left it.
    published: Option<Arc<Subnet>>,
    activity: Activity,
    cost: Cost,
    actions: VecDeque<Action>,
    async_smps: AsyncSmps,
    late_sets: LateSets,
    traps: TrapCounts,
    /// The manager that a standby polls.
    polled_sm: Option<PolledSm>,
    /// When a master next reads the switches' MasterSMLID. Never, until it has met another manager.
    next_sm_lid_check: Time,
    /// When a master next reads back a block of each switch's tables, and how often it has.
    next_spot_check: Time,
    spot_checks: u32,

    next_sweep: Time,
    next_depth: Depth,
    next_save: Time,
    order: Option<PendingOrder>,
    damping: Damping,
    avoidances: Avoidances,
    arriving_drains: ArrivingDrains,
    /// The other managers, as of the last sweep.
    peers: Vec<Peer>,
    /// The master to which the subnet was handed on request. While it lives, ours ranks below it.
    yielded_to: Option<ExtendedSmInfo>,
    counters: Counters,
    /// Set in a manager that only plans.
    rehearsal: Option<Rehearsal>,
    /// Nodes to read again in the next sweep, by GUID.
    suspects: FxHashSet<u64>,
    /// Hosts have yet to be told that their registrations are lost.
    newly_master: bool,
    /// The GUIDs of ports that may not have heard that.
    reregistration_due: FxHashSet<u64>,
    /// The GUIDs of new ports that were made full members only because no partition had been found yet.
    provisional_members: FxHashSet<u64>,
    lids_given: bool,
    progress: Progress,
    /// Managers with another SM_Key that have been logged.
    strangers: FxHashSet<u64>,
    /// The one of them that we have stayed out for, until it is seen to have stopped.
    deferred_to: Option<u64>,
    /// Whether a standby has yet to look for partitions that it has no rules for.
    looks_for_partitions: bool,
    /// Whether the GUIDs that the policy names are yet to be looked for, and those already logged as absent.
    policy_is_new: bool,
    absent_guids: FxHashSet<u64>,
    channel: u8,
    experience: Experience,
}

impl Manager {
    /// `guid` is that of the manager's port.
    pub fn new(policy: Policy, guid: u64, port_db: PortDb, now: Time) -> Self {
        let inactive = policy.config.sm_inactive;
        let mut manager = Self {
            sa: policy.new_sa(),
            async_smps: AsyncSmps::new(pace(&policy, &port_db)),
            policy,
            next_policy: None,
            guid,
            role: Role::Discovering,
            local_port: None,
            port_db,
            subnet: None,
            published: None,
            activity: Activity::Idle,
            cost: Cost::default(),
            actions: VecDeque::new(),
            late_sets: LateSets::default(),
            traps: TrapCounts::default(),
            polled_sm: None,
            next_sm_lid_check: Time::NEVER,
            next_spot_check: Time::NEVER,
            spot_checks: 0,
            next_sweep: now,
            next_depth: Depth::Heavy,
            next_save: Time::NEVER,
            order: None,
            damping: Damping::default(),
            avoidances: Avoidances::default(),
            arriving_drains: ArrivingDrains::default(),
            peers: Vec::new(),
            yielded_to: None,
            counters: Counters::default(),
            rehearsal: None,
            suspects: FxHashSet::default(),
            newly_master: false,
            reregistration_due: FxHashSet::default(),
            provisional_members: FxHashSet::default(),
            lids_given: false,
            progress: Progress::default(),
            strangers: FxHashSet::default(),
            deferred_to: None,
            looks_for_partitions: true,
            policy_is_new: true,
            absent_guids: FxHashSet::default(),
            channel: 0,
            experience: Experience::default(),
        };
        if inactive {
            manager.enter(Role::Inactive, now);
            let problems = vec!["sm_inactive is set, so the subnet was not swept".into()];
            let outcome = Outcome { local_guid: guid, role: Role::Inactive, problems, ..Outcome::default() };
            manager.show_status(now, &outcome);
            manager.actions.push_back(Action::Report { outcome, settled: true });
        }
        manager
    }

    /// Applies a policy, after the present sweep, and checks the whole subnet against it.
    pub fn reload(&mut self, mut policy: Policy) {
        policy.config.replace(&self.next_policy.as_ref().unwrap_or(&self.policy).config);
        self.next_policy = Some(policy);
    }

    pub fn counters(&self) -> Counters {
        Counters { role: self.role, ..self.counters }
    }

    /// Takes the result of [`Action::Restore`].
    pub fn restore(&mut self, registrations: Registrations) {
        self.sa.restore(registrations);
    }

    /// The groups and services, if they have changed since they were last to be saved.
    pub fn take_registrations(&mut self, now: Time) -> Option<Registrations> {
        self.sa.take_changes(now)
    }

    pub fn remember(&mut self, port_db: PortDb) {
        self.port_db.lids = port_db.lids;
        self.port_db.m_keys.extend(port_db.m_keys);
    }

    /// Takes a request, a response or a timeout.
    pub fn receive(&mut self, now: Time, message: &Message) {
        let packet = message.packet();
        if packet.class() == class::SUBNET_ADMIN {
            if message.timed_out || packet.is_response() {
                self.sa.report_ended(&packet);
            } else if self.role == Role::Master {
                self.counters.sa_requests += 1;
                self.sa.receive(now, &message.peer, &message.bytes);
            }
        } else if message.timed_out || packet.is_response() {
            self.async_smp_answered(now, &packet, message.timed_out);
            self.sweep_answered(now, &packet, message.timed_out);
        } else {
            match (packet.method(), packet.attribute()) {
                (method::GET | method::SET, SmInfo::ID) => self.serve_sm_info(now, message.peer, packet),
                (method::TRAP, Notice::ID) => self.take_trap(now, message.peer, packet),
                (method::GET | method::SET, _) => {
                    self.reply(message.peer, packet.into_response(status::UNSUPPORTED_ATTRIBUTE));
                }
                _ => {}
            }
        }
    }

    /// Takes the result of [`Action::Route`].
    pub fn routed(&mut self, result: Result<Routed, String>) {
        if let Activity::Programming(programming) = &mut self.activity {
            programming.routed = Some(result);
        }
    }

    /// Whether only [`routed`](Self::routed) can move the sweep on.
    pub fn awaits_routes(&self) -> bool {
        matches!(&self.activity, Activity::Programming(programming) if programming.waiting)
    }

    /// The next thing to do, until there is none.
    pub fn poll(&mut self, now: Time) -> Option<Action> {
        if self.sa.deadline() <= now {
            self.sa.tick(now);
        }
        if self.next_save == Time::NEVER && self.sa.has_changes() {
            self.next_save = now + SAVE_DELAY;
        } else if self.next_save <= now {
            self.next_save = Time::NEVER;
            self.actions.extend(self.sa.take_changes(now).map(Action::SaveRegistrations));
        }
        self.poll_remote_sm(now);
        if self.actions.is_empty() {
            self.advance(now);
        }
        if let Some(action) = self.actions.pop_front() {
            return Some(action);
        }
        while let Some(output) = self.sa.poll(now) {
            match output {
                Output::Reply { to, bytes } => {
                    return Some(Action::Administration(to, bytes, Patience::NO_RESPONSE));
                }
                Output::Report { to, bytes } => {
                    return Some(Action::Administration(to, bytes, patience(&self.policy)));
                }
                Output::SetGuids { port_guid, block, guids } => {
                    self.async_smps.write_guids(port_guid, block, guids.into_iter().collect());
                }
            }
        }
        let (packet, patience) = self.next_async_smp(now).or_else(|| self.next_sweep_smp(now))?;
        self.counters.smps += 1;
        Some(Action::Smp(Address::DIRECTED, packet, patience))
    }

    /// When to [`poll`](Self::poll) if nothing arrives.
    pub fn deadline(&self) -> Time {
        let sweep = match &self.activity {
            Activity::Idle => self.next_sweep.min(self.next_spot_check).min(self.late_sets.deadline()),
            Activity::Programming(programming) => programming.program.deadline(),
            Activity::Discovering(..) | Activity::QueryingSms(..) => Time::NEVER,
        };
        let watch = self.polled_sm.as_ref().map_or(Time::NEVER, |polled_sm| polled_sm.next_poll);
        sweep.min(watch).min(self.sa.deadline()).min(self.own_port_is_due()).min(self.next_save)
    }

    fn reply(&mut self, to: Address, packet: Packet) {
        self.actions.push_back(Action::Smp(to, packet, Patience::NO_RESPONSE));
    }

    /// Changes role, and drops the work of the old one.
    fn enter(&mut self, role: Role, now: Time) {
        if role != self.role {
            tracing::info!("Entering {} state", role.name().to_ascii_uppercase());
            self.sa = self.policy.new_sa();
            match role {
                Role::Master => self.actions.push_back(Action::Restore(self.policy.config.sa_db_file.clone())),
                // Hosts register with the other master from now on, so ours would be out of date.
                Role::Standby => self.actions.push_back(Action::SaveRegistrations(Registrations::default())),
                Role::Discovering | Role::Inactive => {}
            }
        }
        if role != Role::Standby {
            self.yielded_to = None;
        }
        if self.role == Role::Standby && role != Role::Standby && self.policy.config.honor_guid2lid_file {
            self.actions.push_back(Action::Recall);
        }
        if role == Role::Standby {
            // Memberships are the other master's to decide now.
            self.provisional_members.clear();
        }
        self.role = role;
        self.order_meets_role(role);
        self.newly_master = role == Role::Master;
        self.activity = Activity::Idle;
        (self.subnet, self.published) = (None, None);
        self.polled_sm = None;
        self.next_depth = Depth::Heavy;
        let sweeps = matches!(role, Role::Discovering | Role::Master);
        self.next_sweep = if sweeps { now } else { Time::NEVER };
    }

    /// The pace and the channel for a new queue of SMPs. Channel 0 is for the SMPs outside sweeps.
    fn new_channel(&mut self) -> (Pace, u8) {
        self.channel = self.channel.checked_add(1).unwrap_or(1);
        (Pace { experience: self.experience.clone(), ..pace(&self.policy, &self.port_db) }, self.channel)
    }
}

fn patience(policy: &Policy) -> Patience {
    let timeout = Duration::from_millis(policy.config.transaction_timeout.into());
    Patience { timeout, retries: policy.config.transaction_retries }
}

fn pace(policy: &Policy, port_db: &PortDb) -> Pace {
    let config = &policy.config;
    let m_keys = port_db.m_keys_to_try(config);
    let long_timeout = Duration::from_millis(config.long_transaction_timeout.into());
    Pace { window: config.max_wire_smps as usize, patience: patience(policy), long_timeout, m_keys, ..Pace::default() }
}
