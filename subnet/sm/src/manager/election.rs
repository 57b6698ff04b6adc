//! Who is master: SMInfo, standing by, handing over and taking over.
//!
//! Among configured managers with one SM_Key the rules are OpenSM's (osm_sminfo_rcv.c, osm_sm_state_mgr.c), so the two
//! can share a subnet. Ours holds back in three more cases: it is unconfigured, it has the default SM_Key and another
//! manager does not, or it lacks the subnet's M_Key.

use std::time::Duration;

use fabric::PortId;
use fabric::discovery::Discovered;
use mad::attr::{Notice, SmInfo};
use mad::{Address, Attribute, Packet, Patience, Time, class, method, status};

use super::canvass::{ACKNOWLEDGE, Canvass, DISABLE, DISCOVER, HANDOVER, Peer, Question, STANDBY, claims_a_manager};
use super::errands::Errand;
use super::standing::Standing;
use super::sweep::{Activity, Depth};
use super::{Action, Manager, addresses, traps};
use crate::outcome::{Outcome, Role};
use crate::subnet::Subnet;
use crate::{Config, lids};

/// A standby reads the subnet again after at most so many polls, which is about ten minutes by default.
const POLLS_PER_SURVEY: u32 = 64;

/// The manager that a standby expects to be, or to become, master.
pub(super) struct Watched {
    peer: Peer,
    /// What tells that manager to look for us.
    nudge: Packet,
    pub next_poll: Time,
    missed: u32,
    /// The polls between surveys of the subnet, and how many of them are left.
    survey: (u32, u32),
    /// It shows no SM_Key: it has none, or hides it because we lack the M_Key. Either way it may try to hand over.
    is_keyless_stranger: bool,
}

impl Manager {
    pub(super) fn sm_info(&self) -> SmInfo {
        SmInfo::default()
            .with_guid(self.guid)
            .with_sm_key(self.policy.config.sm_key)
            .with_activity_count(self.activity_count)
            .with_priority(self.policy.config.sm_priority)
            .with_state(self.role as u8)
    }

    pub(super) fn standing(&self) -> Standing {
        Standing { info: self.sm_info(), unconfigured: self.policy.unconfigured }
    }

    fn shares_our_key(&self, other: Standing) -> bool {
        [0, other.info.sm_key()].contains(&self.policy.config.sm_key)
    }

    /// Whether we leave the subnet to this manager, whose SM_Key is not ours. A site that has set a key means that
    /// manager to run the subnet, so one with the default key yields. As master it yields only if it is unconfigured,
    /// or took over while that manager was out of reach.
    fn yields_to(&self, stranger: Standing) -> bool {
        self.policy.config.sm_key == Config::default().sm_key
            && (self.role != Role::Master || self.policy.unconfigured || self.deferred_to == Some(stranger.guid()))
    }

    /// The best of the managers with another SM_Key that we yield to now. A master steps down only for a master.
    fn stranger_to_defer_to(&mut self, fabric: &Discovered, strangers: &[(PortId, Standing)]) -> Option<PortId> {
        let has_stopped = |guid| {
            fabric
                .topology
                .end_ports()
                .any(|port| fabric.topology[port].guid == guid && !claims_a_manager(fabric, port))
        };
        self.deferred_to.take_if(|guid| has_stopped(*guid));
        let counts = |other: Standing| match self.role {
            Role::Master => other.is(Role::Master),
            _ => !other.is(Role::Inactive),
        };
        let candidates = strangers.iter().filter(|&&(_, other)| self.yields_to(other) && counts(other));
        candidates.max_by_key(|(_, other)| (other.is(Role::Master), other.rank())).map(|&(port, _)| port)
    }

    /// Decides our role, from the managers that a sweep found.
    pub(super) fn canvassed(&mut self, now: Time, mut canvass: Canvass, depth: Depth) {
        let (others, strangers): (Vec<_>, Vec<_>) =
            canvass.managers.iter().partition(|&&(_, other)| self.shares_our_key(other));
        let stranger = self.stranger_to_defer_to(&canvass.fabric, &strangers);
        let name = |port| canvass.fabric.topology.port_name(port);
        if !others.is_empty() && self.next_audit == Time::NEVER {
            self.next_audit = now;
        }
        let ours = self.standing().rank();
        let best = |role| {
            // Between two that nobody asked for, the master stays.
            let stays_back = |other: Standing| other.unconfigured && self.role == Role::Master && role != Role::Master;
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
            return self.stand_by(now, canvass, port, depth);
        } else if self.role != Role::Master {
            if let Some((port, _)) = master.or(elect) {
                return self.stand_by(now, canvass, port, depth);
            }
            // A survey may miss the master because of one bad path. Polling tells when it has really gone.
            if self.watched.is_some() {
                return self.conclude(now, Outcome::of(&canvass.fabric, self.role));
            }
            self.enter(Role::Master, now);
            (self.next_depth, self.next_sweep) = (Depth::Light, Time::NEVER);
            return self.acknowledge_changes(canvass, depth);
        } else if let Some((port, refused)) = canvass.handover {
            if !refused {
                return self.stand_by(now, canvass, port, depth);
            }
            tracing::warn!("the manager on {} refuses to take over", name(port));
        } else if let Some((port, other)) = successor {
            tracing::info!("handing over to {}, of priority {}", name(port), other.info.priority());
            canvass.ask(port, Question::TakeOver);
            self.activity = Activity::Canvassing(Box::new(canvass), depth);
            return;
        } else if let Some((port, _)) = master {
            // Two subnets have been joined. Two masters at work would undo each other's.
            let peer = Peer::at(&canvass.fabric, port);
            self.reply(Address::qp0(peer.lid), nudge(&canvass.fabric, peer));
            if self.progress.setbacks > 1 {
                // It may not know of us: the trap needs routes, and we clear the PortStateChange that it looks for.
                self.reply(Address::DIRECTED, peer.set(DISCOVER, self.standing()));
            }
            let mut outcome = Outcome::of(&canvass.fabric, self.role);
            outcome.problems.push(format!("waiting for the master on {} to hand over", name(port)));
            (self.newly_master, self.subnet) = (true, None);
            return self.conclude(now, outcome);
        }
        if let Some(port) = self.find_usurped_port(&canvass.fabric) {
            tracing::warn!("another master has written to {}, so the whole subnet is programmed again", name(port));
            return self.enter(Role::Master, now);
        }
        let will_displace_us = |&(_, other): &(PortId, Standing)| other.is(Role::Discovering) && self.yields_to(other);
        if starting.is_some() || strangers.iter().any(will_displace_us) {
            // It will be a standby or a master soon, and no trap says when.
            self.sweep_by(now + Duration::from_secs(1));
        }
        let others = others.into_iter().map(|(port, other)| (port, other.info)).collect();
        self.manage(now, canvass.fabric, others, depth);
    }

    /// A new master read the switches before it could clear their PortStateChange, which the old one may have done
    /// meanwhile. So it clears the flags now, to tell later changes from earlier ones, and reads each switch again in
    /// its next sweep.
    fn acknowledge_changes(&mut self, mut canvass: Canvass, depth: Depth) {
        addresses::guess_hidden_keys(&mut canvass.fabric, &self.memory);
        // A fabric that is about to be refused gets no Set at all.
        let fits = addresses::lid_shortage(&canvass.fabric, &self.policy.config).is_none();
        for id in switches(&canvass.fabric) {
            self.suspects.insert(canvass.fabric.topology[id].guid);
            if fits && canvass.fabric.node(id).switch.is_some_and(|info| info.port_state_change()) {
                canvass.ask(id.port(0), Question::Acknowledge);
            }
        }
        self.activity = Activity::Canvassing(Box::new(canvass), depth);
    }

    /// A manager that was master for a moment, while it could not reach us, leaves no trace that a light sweep reads.
    pub(super) fn audit_if_due(&mut self, now: Time, canvass: &mut Canvass) {
        if self.subnet.is_some() && self.next_audit <= now {
            self.next_audit = now + Duration::from_secs(self.policy.config.sweep_interval.max(1).into());
            switches(&canvass.fabric).into_iter().for_each(|id| canvass.ask(id.port(0), Question::Whose));
        }
    }

    /// Managers that are to be ignored are not fought.
    pub(super) fn subnet_of_ours_alone(&self) -> Option<&Subnet> {
        self.subnet.as_ref().filter(|_| self.strangers.is_empty() && !self.policy.config.ignore_other_sm)
    }

    /// A port that we had given our LID as its master's, and that now names another.
    fn find_usurped_port(&self, found: &Discovered) -> Option<PortId> {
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

    fn stand_by(&mut self, now: Time, mut canvass: Canvass, leader: PortId, depth: Depth) {
        // The operator should hear of missing rules now, and not when the master has died.
        if self.role != Role::Master
            && !self.policy.partitions.has_rules()
            && std::mem::take(&mut self.looks_for_partitions)
        {
            let fabric = &canvass.fabric;
            let in_service: Vec<_> =
                fabric.topology.end_ports().filter(|&port| addresses::is_in_service(fabric, port)).collect();
            in_service.into_iter().for_each(|port| canvass.ask(port, Question::Keys));
            self.activity = Activity::Canvassing(Box::new(canvass), depth);
            return;
        }
        if canvass.has_partitions {
            tracing::warn!("{}", self.without_partition_rules());
        }
        let fabric = &canvass.fabric;
        let peer = Peer::at(fabric, leader);
        let earlier = self.watched.take().filter(|watched| watched.peer.guid == peer.guid);
        self.enter(Role::Standby, now);
        if earlier.is_none() {
            tracing::info!("standing by for the manager on {}", fabric.topology.port_name(leader));
        }
        let outcome = Outcome::of(fabric, self.role);
        let polls = match self.copy_lids(fabric, peer.lid) && outcome.is_up() {
            true => POLLS_PER_SURVEY,
            false => earlier.map_or(1, |watched| (watched.survey.0 * 2).min(POLLS_PER_SURVEY)),
        };
        let (nudge, survey) = (nudge(fabric, peer), (polls, polls));
        let is_keyless = |&(port, other): &(PortId, Standing)| port == leader && other.info.sm_key() == 0;
        let is_keyless_stranger = self.deferred_to == Some(peer.guid) && canvass.managers.iter().any(is_keyless);
        self.watched = Some(Watched { peer, nudge, next_poll: now, missed: 0, survey, is_keyless_stranger });
        self.conclude(now, outcome);
    }

    /// Remembers the LIDs that the master has given, so that a port which is off or has rebooted when we take over
    /// gets its own back. Tells whether every port had one.
    fn copy_lids(&mut self, fabric: &Discovered, master: u16) -> bool {
        // That file is then another's to write.
        if self.policy.config.honor_guid2lid_file {
            return true;
        }
        let mut taken = vec![false; usize::from(lids::TOP) + 1];
        let mut claim = |port| {
            let data = fabric.port(port).filter(|data| data.info.lid() != 0 && data.info.sm_lid() == master)?;
            let (first, last) = (data.info.lid(), data.info.lid() | ((1 << data.info.lmc()) - 1));
            let range = taken.get_mut(first.into()..=last.into()).filter(|range| !range.contains(&true))?;
            range.fill(true);
            Some((data.guid, (first, last)))
        };
        let held: Vec<_> = fabric.topology.end_ports().map(&mut claim).collect();
        let ledger = &mut self.memory.lids;
        ledger.retain(|_, (first, last)| !taken[(*first).into()..=(*last).into()].contains(&true));
        ledger.extend(held.iter().flatten().copied());
        self.actions.push_back(Action::Save(self.memory.clone()));
        held.iter().all(Option::is_some)
    }

    /// Polls the watched manager when that is due, and takes its place when it has gone.
    pub(super) fn watch(&mut self, now: Time) {
        let config = &self.policy.config;
        let Some(watched) = self.watched.as_mut().filter(|watched| watched.next_poll <= now) else {
            return;
        };
        if watched.missed > config.polling_retry_number {
            tracing::warn!("the manager {:#018x} has stopped answering as master", watched.peer.guid);
            return self.enter(Role::Discovering, now);
        }
        watched.missed += 1;
        watched.next_poll = now + Duration::from_millis(config.sminfo_polling_timeout.into());
        self.errands.push(Errand::Poll(watched.peer));
        let (polls, left) = watched.survey;
        watched.survey.1 = left.checked_sub(1).unwrap_or(polls);
        if left == 0 {
            (self.next_depth, self.next_sweep) = (self.next_depth.max(Depth::Full), now);
        }
    }

    pub(super) fn polled(&mut self, other: Standing) {
        let outranks_us = other.rank() > self.standing().rank();
        let trusted = self.shares_our_key(other);
        let watched = self.watched.as_mut().filter(|watched| watched.peer.guid == other.guid());
        let Some(watched) = watched.filter(|_| trusted || self.deferred_to == Some(other.guid())) else { return };
        if other.is(Role::Master) || other.is(Role::Standby) && outranks_us {
            watched.missed = 0;
        }
        if other.is(Role::Master) && !outranks_us && trusted && !self.policy.unconfigured && watched.peer.lid != 0 {
            let (to, nudge) = (Address::qp0(watched.peer.lid), watched.nudge);
            self.reply(to, nudge);
        }
    }

    /// The M_Key and the protection level that guard our SMInfo: the configured ones, or those that our port keeps.
    fn local_m_key(&self) -> (u64, u8) {
        let config = &self.policy.config;
        match self.local_port.filter(|_| config.keeps_m_keys()) {
            Some(info) => (info.m_key(), info.m_key_protect_bits()),
            None => (config.m_key, config.m_key_protection_level),
        }
    }

    /// Whether the subnet seems to have this M_Key, which a request carries, and we do not. As master we could then
    /// write nothing.
    fn lacks_m_key(&self, m_key: u64) -> bool {
        let is_hidden = self.local_port.is_none_or(|info| info.m_key() == 0 && info.m_key_protect_bits() != 0);
        is_hidden && m_key != 0 && !self.memory.m_keys_to_try(&self.policy.config).contains(&m_key)
    }

    pub(super) fn serve_sm_info(&mut self, now: Time, from: Address, request: Packet) {
        // The port's agent passes SMInfo on unchecked, so its M_Key is ours to check.
        let (m_key, protection) = self.local_m_key();
        let wrong_key = m_key != 0 && request.m_key() != m_key;
        let is_set = request.method() == method::SET;
        if wrong_key && (is_set || protection > 1) {
            return;
        }
        let (theirs, mut ours) = (Standing::read(&request), self.standing());
        let cannot_take_over =
            self.lacks_m_key(request.m_key()) || self.watched.as_ref().is_some_and(|it| it.is_keyless_stranger);
        if cannot_take_over {
            ours = ours.as_if(Role::Inactive);
        }
        if wrong_key && protection == 1 || is_set && !self.shares_our_key(theirs) {
            ours.info.set_sm_key(0);
        }
        let is_refused = cannot_take_over && request.modifier() == HANDOVER;
        let obeyed = !is_set || !is_refused && self.obey(now, request.modifier(), theirs);
        let status = if obeyed { 0 } else { status::INVALID_VALUE };
        // Ahead of whatever obeying has queued.
        let response = ours.written_into(request.into_response(status));
        self.actions.push_front(Action::Smp(from, response, Patience::NO_RESPONSE));
    }

    fn obey(&mut self, now: Time, command: u32, sender: Standing) -> bool {
        if !self.shares_our_key(sender) {
            return false;
        } else if command == ACKNOWLEDGE {
            // It can overtake the response to our HANDOVER.
            return matches!(self.role, Role::Standby | Role::Master);
        } else if !sender.is(Role::Master) {
            return false;
        }
        // An unconfigured manager takes a handover only when two such masters meet, and one of them must go.
        let accepts_handover = !self.policy.unconfigured || sender.unconfigured && self.role == Role::Master;
        match (self.role, command) {
            (_, HANDOVER) if !accepts_handover => {
                // OpenSM steps down all the same. A sweep finds it, and hands the subnet back.
                if self.role == Role::Master {
                    self.enter(Role::Master, now);
                }
                return false;
            }
            (Role::Standby | Role::Discovering, HANDOVER) => {
                tracing::info!("the manager {:#018x} hands over", sender.guid());
                let old_master = self.watched.as_ref().map(|watched| watched.peer);
                if let Some(peer) = old_master.filter(|peer| peer.guid == sender.guid()) {
                    self.errands.push(Errand::Acknowledge(peer));
                }
                self.enter(Role::Master, now);
            }
            // The other master may have written to any switch, so nothing that is known holds.
            (Role::Master, HANDOVER) => self.enter(Role::Master, now),
            (Role::Standby, DISABLE) => self.enter(Role::Inactive, now),
            // Discovery finds the master to stand by for.
            (Role::Standby | Role::Master, DISCOVER) | (Role::Inactive, STANDBY) => {
                self.enter(Role::Discovering, now);
            }
            _ => return false,
        }
        true
    }
}

fn switches(fabric: &Discovered) -> Vec<fabric::NodeId> {
    fabric.topology.switches().map(|(id, _)| id).collect()
}

/// The trap 144 by which a manager asks a master to compare priorities again
/// (OpenSM's osm_req.c, `osm_send_trap144`).
fn nudge(fabric: &Discovered, master: Peer) -> Packet {
    const INFORMATION: u8 = 4;
    let ours = fabric.port(fabric.origin).map(|data| data.info).unwrap_or_default();
    let notice = Notice::default()
        .with_is_generic(true)
        .with_notice_type(INFORMATION)
        .with_producer_type(fabric.node(fabric.origin.node).info.node_type().into())
        .with_trap_number(traps::LOCAL_CHANGE)
        .with_issuer_lid(ours.lid())
        .with_lid(ours.lid())
        .with_other_local_changes(true)
        .with_capability_mask(ours.capability_mask())
        .with_change_flags(traps::PRIORITY_CHANGED);
    let trap = Packet::request(class::SUBNET_LID, method::TRAP, Notice::ID, 0);
    trap.with_m_key(master.m_key).with_payload(&notice)
}
