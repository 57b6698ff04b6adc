//! SMPs that belong to no sweep: polls of the master and of our own port, a handover's acknowledgement, and alias GUIDs.

use std::time::Duration;

use mad::attr::{GuidInfo, PortInfo};
use mad::{Attribute, DirectedPath, Finished, Pace, Packet, Patience, Queue, Time, method};
use rustc_hash::FxHashMap;

use super::Manager;
use super::activity::Activity;
use super::remote_sm::{ACKNOWLEDGE, RemoteSm};
use super::sm_info::ExtendedSmInfo;
use crate::outcome::Role;

/// How often a master reads its own port. No trap tells it of a reset there, or of a bounce without a switch.
const OWN_PORT_PERIOD: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub(super) enum AsyncSmp {
    OwnPort,
    Poll(RemoteSm),
    Acknowledge(RemoteSm),
    /// A block of alias GUIDs, for the port with this GUID.
    Guids(u64, u8),
}

/// A block of GUIDInfo that is waiting or in flight.
struct GuidBlock {
    latest: GuidInfo,
    is_unsent: bool,
    /// The contents changed meanwhile. Each try sends the latest ones, so a late copy of an earlier try may undo them.
    has_changed: bool,
}

pub(super) struct AsyncSmps {
    queue: Queue<AsyncSmp>,
    /// One write of a block is in flight at a time, so that a retry cannot undo a later one.
    guids: FxHashMap<(u64, u8), GuidBlock>,
    polling: bool,
    /// `NEVER` while the port is being read.
    next_own_port: Time,
    /// Hosts decide how often a write fails, so one failure a second is logged.
    quiet_until: Time,
}

impl AsyncSmps {
    pub fn new(pace: Pace) -> Self {
        Self {
            queue: Queue::new(pace, 0),
            guids: FxHashMap::default(),
            polling: false,
            next_own_port: Time::ZERO,
            quiet_until: Time::ZERO,
        }
    }

    pub fn set_pace(&mut self, pace: Pace) {
        if self.queue.is_empty() {
            self.queue = Queue::new(pace, 0);
        }
    }

    pub fn push(&mut self, smp: AsyncSmp) {
        match smp {
            AsyncSmp::Poll(_) if std::mem::replace(&mut self.polling, true) => {}
            AsyncSmp::OwnPort | AsyncSmp::Poll(_) | AsyncSmp::Acknowledge(_) => self.queue.push(0, smp),
            AsyncSmp::Guids(guid, _) => self.queue.push(1 + (guid % 61) as usize, smp),
        }
    }

    pub fn write_guids(&mut self, port_guid: u64, block: u8, guids: GuidInfo) {
        let has_changed = self.guids.contains_key(&(port_guid, block));
        self.guids.insert((port_guid, block), GuidBlock { latest: guids, is_unsent: true, has_changed });
        if !has_changed {
            self.push(AsyncSmp::Guids(port_guid, block));
        }
    }

    /// Repeats the last write of a block, unless a newer one is due.
    pub fn write_guids_again(&mut self, port_guid: u64, block: u8, guids: GuidInfo) {
        if !self.guids.contains_key(&(port_guid, block)) {
            self.write_guids(port_guid, block, guids);
        }
    }
}

impl Manager {
    /// When to read our own port. Never while the subnet is incomplete, since sweeps then follow anyway.
    pub(super) fn own_port_is_due(&self) -> Time {
        let is_at_rest = matches!(self.activity, Activity::Idle) && self.subnet.is_some() && self.progress.was_up();
        if is_at_rest || self.awaits_successor() { self.async_smps.next_own_port } else { Time::NEVER }
    }

    fn own_port_read(&mut self, now: Time, info: PortInfo) {
        let known = self.subnet.as_ref().and_then(|subnet| subnet.port_info(subnet.fabric.origin));
        let has_changed = known.is_some_and(|known| (known.state(), known.lid()) != (info.state(), info.lid()));
        if has_changed && matches!(self.activity, Activity::Idle) {
            self.sweep_by(now);
        }
    }

    pub(super) fn next_async_smp(&mut self, now: Time) -> Option<(Packet, Patience)> {
        if self.own_port_is_due() <= now {
            self.async_smps.next_own_port = Time::NEVER;
            self.async_smps.push(AsyncSmp::OwnPort);
        }
        if self.async_smps.queue.is_empty() {
            return None;
        }
        // OpenSM takes an acknowledgement only from a standby (`smi_rcv_check_set_req_legality`).
        let as_standby = self.extended_sm_info().as_if(Role::Standby).extension();
        self.async_smps.queue.poll(now, |smp| match smp {
            AsyncSmp::OwnPort => {
                let fabric = self.subnet.as_ref().map(|subnet| &subnet.fabric);
                let modifier =
                    fabric.map_or(0, |fabric| fabric.node(fabric.origin.node).port_modifier(fabric.origin.number));
                let m_key = fabric.and_then(|fabric| fabric.port(fabric.origin)).map_or(0, |port| port.m_key);
                Packet::directed(method::GET, PortInfo::ID, modifier, &DirectedPath::LOCAL).with_m_key(m_key)
            }
            AsyncSmp::Poll(peer) => peer.get_sm_info(),
            AsyncSmp::Acknowledge(peer) => peer.set(ACKNOWLEDGE, as_standby),
            AsyncSmp::Guids(guid, block) => {
                let guids = self.async_smps.guids.get_mut(&(guid, block)).map(|block| {
                    block.is_unsent = false;
                    block.latest
                });
                let target = self.subnet.as_ref().and_then(|subnet| {
                    let port = subnet.by_guid(guid)?;
                    Some((subnet.fabric.path_to(port), subnet.fabric.port(port)?.m_key, guids?))
                });
                match target {
                    Some((path, m_key, guids)) => {
                        let set = Packet::directed(method::SET, GuidInfo::ID, block.into(), &path).with_payload(&guids);
                        self.late_sets.supersede(guid, &set);
                        set.with_m_key(m_key)
                    }
                    // The port has gone; a harmless query ends the task.
                    None => Packet::directed(method::GET, GuidInfo::ID, 0, &DirectedPath::LOCAL),
                }
            }
        })
    }

    pub(super) fn async_smp_answered(&mut self, now: Time, packet: &Packet, timed_out: bool) {
        let Some(Finished { task, answer, may_arrive_late, .. }) =
            self.async_smps.queue.receive(now, packet, timed_out)
        else {
            return;
        };
        match task {
            AsyncSmp::OwnPort => {
                self.async_smps.next_own_port = now + OWN_PORT_PERIOD;
                self.look_for_successor(now, answer.ok().map(Packet::payload));
                if let Ok(answer) = answer {
                    self.own_port_read(now, answer.payload());
                }
            }
            AsyncSmp::Poll(_) => {
                self.async_smps.polling = false;
                if let Ok(answer) = answer {
                    self.polled(ExtendedSmInfo::read(answer));
                }
            }
            AsyncSmp::Acknowledge(_) => {}
            AsyncSmp::Guids(guid, block) => {
                if let Err(failure) = answer
                    && self.async_smps.quiet_until <= now
                {
                    self.async_smps.quiet_until = now + Duration::from_secs(1);
                    tracing::warn!("cannot write the alias GUIDs of port {guid:#018x}: {failure}");
                }
                if may_arrive_late
                    && let Some(GuidBlock { latest, has_changed, .. }) = self.async_smps.guids.get(&(guid, block))
                {
                    let set = Packet::directed(method::SET, GuidInfo::ID, block.into(), &DirectedPath::LOCAL);
                    self.late_sets.add(now, guid, &set.with_payload(latest), *has_changed);
                }
                if self.async_smps.guids.get(&(guid, block)).is_some_and(|block| block.is_unsent) {
                    self.async_smps.push(task);
                } else {
                    self.async_smps.guids.remove(&(guid, block));
                }
            }
        }
    }
}
