//! Standing by: polling the master, and keeping a copy of its LIDs.

use std::time::Duration;

use fabric::PortId;
use fabric::discovery::Discovered;
use mad::attr::Notice;
use mad::{Address, Attribute, Packet, Time, class, method};

use super::activity::{Activity, Depth};
use super::async_smps::AsyncSmp;
use super::remote_sm::{Query, RemoteSm, SmQueries};
use super::sm_info::ExtendedSmInfo;
use super::{Action, Manager, addresses, traps};
use crate::lids;
use crate::outcome::{Outcome, Role};

/// A standby reads the subnet again after at most so many polls, which is about ten minutes by default.
const POLLS_PER_SWEEP: u32 = 64;

/// The manager that a standby expects to be, or to become, master.
pub(super) struct PolledSm {
    pub peer: RemoteSm,
    /// Asks that manager to compare priorities again.
    trap_144: Packet,
    pub next_poll: Time,
    missed: u32,
    /// The polls between a standby's sweeps, and how many of them are left.
    polls_to_sweep: (u32, u32),
    /// It shows no SM_Key: it has none, or hides it because we lack the M_Key. Either way it may try to hand over.
    pub is_keyless_stranger: bool,
}

impl Manager {
    pub(super) fn stand_by(&mut self, now: Time, mut queries: SmQueries, leader: PortId, depth: Depth) {
        // The operator should hear of missing rules now, and not when the master has died.
        if self.role != Role::Master
            && !self.policy.partitions.has_rules()
            && std::mem::take(&mut self.looks_for_partitions)
        {
            let fabric = &queries.fabric;
            let in_service: Vec<_> =
                fabric.topology.end_ports().filter(|&port| addresses::is_in_service(fabric, port)).collect();
            in_service.into_iter().for_each(|port| queries.ask(port, Query::PKeyTable));
            self.activity = Activity::QueryingSms(Box::new(queries), depth);
            return;
        }
        if queries.has_partitions {
            tracing::warn!("{}", self.without_partition_rules());
        }
        let fabric = &queries.fabric;
        let peer = RemoteSm::at(fabric, leader);
        let earlier = self.polled_sm.take().filter(|polled_sm| polled_sm.peer.guid == peer.guid);
        self.yielded_to.take_if(|master| master.guid() != peer.guid);
        self.enter(Role::Standby, now);
        if earlier.is_none() {
            tracing::info!("standing by for the manager on {}", fabric.topology.port_name(leader));
        }
        let outcome = Outcome::of(fabric, self.role);
        let polls = match self.copy_lids(fabric, peer.lid) && outcome.is_up() {
            true => POLLS_PER_SWEEP,
            false => earlier.map_or(1, |polled_sm| (polled_sm.polls_to_sweep.0 * 2).min(POLLS_PER_SWEEP)),
        };
        let (trap_144, polls_to_sweep) = (trap_144(fabric, peer), (polls, polls));
        let is_keyless = |&(port, other): &(PortId, ExtendedSmInfo)| port == leader && other.info.sm_key() == 0;
        let is_keyless_stranger = self.deferred_to == Some(peer.guid) && queries.managers.iter().any(is_keyless);
        self.polled_sm =
            Some(PolledSm { peer, trap_144, next_poll: now, missed: 0, polls_to_sweep, is_keyless_stranger });
        self.conclude(now, outcome);
    }

    /// Remembers the LIDs that the master has given, so that a port which is off or has rebooted when we take over
    /// gets its own back. Tells whether every port had one.
    fn copy_lids(&mut self, fabric: &Discovered, master: u16) -> bool {
        // The site then provides guid2lid, and we must not overwrite it.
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
        let guid2lid = &mut self.port_db.lids;
        guid2lid.retain(|_, (first, last)| !taken[(*first).into()..=(*last).into()].contains(&true));
        guid2lid.extend(held.iter().flatten().copied());
        self.actions.push_back(Action::Save(self.port_db.clone()));
        held.iter().all(Option::is_some)
    }

    /// Polls the other manager when that is due, and takes its place when it has gone.
    pub(super) fn poll_remote_sm(&mut self, now: Time) {
        let config = &self.policy.config;
        let Some(polled_sm) = self.polled_sm.as_mut().filter(|polled_sm| polled_sm.next_poll <= now) else {
            return;
        };
        if polled_sm.missed > config.polling_retry_number {
            tracing::warn!("the manager {:#018x} has stopped answering as master", polled_sm.peer.guid);
            return self.enter(Role::Discovering, now);
        }
        polled_sm.missed += 1;
        polled_sm.next_poll = now + Duration::from_millis(config.sminfo_polling_timeout.into());
        self.async_smps.push(AsyncSmp::Poll(polled_sm.peer));
        let (polls, left) = polled_sm.polls_to_sweep;
        polled_sm.polls_to_sweep.1 = left.checked_sub(1).unwrap_or(polls);
        if left == 0 {
            (self.next_depth, self.next_sweep) = (self.next_depth.max(Depth::Heavy), now);
        }
    }

    pub(super) fn polled(&mut self, other: ExtendedSmInfo) {
        let outranks_us = other.rank() > self.extended_sm_info().rank();
        let trusted = self.shares_our_key(other);
        let polled_sm = self.polled_sm.as_mut().filter(|polled_sm| polled_sm.peer.guid == other.guid());
        let Some(polled_sm) = polled_sm.filter(|_| trusted || self.deferred_to == Some(other.guid())) else { return };
        if other.is(Role::Master) || other.is(Role::Standby) && outranks_us {
            polled_sm.missed = 0;
        }
        if other.is(Role::Master) && !outranks_us && trusted && !self.policy.unconfigured && polled_sm.peer.lid != 0 {
            let (to, trap_144) = (Address::qp0(polled_sm.peer.lid), polled_sm.trap_144);
            self.reply(to, trap_144);
        }
    }
}

/// The trap 144 by which a manager asks a master to compare priorities again
/// (OpenSM's osm_req.c, `osm_send_trap144`).
pub(super) fn trap_144(fabric: &Discovered, master: RemoteSm) -> Packet {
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
