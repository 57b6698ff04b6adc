//! SMPs that belong to no sweep.

use std::time::Duration;

use fabric::discovery::{Finished, Pace, Queue};
use mad::attr::{GuidInfo, PortInfo};
use mad::{Attribute, DirectedPath, Packet, Patience, Time, method};
use rustc_hash::FxHashMap;

use super::Manager;
use super::canvass::{ACKNOWLEDGE, Peer};
use super::standing::Standing;
use super::sweep::Activity;
use crate::outcome::Role;

/// How often a master reads its own port. No trap tells it of a reset there, or of a bounce without a switch.
const OWN_PORT_PERIOD: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub(super) enum Errand {
    OwnPort,
    Poll(Peer),
    Acknowledge(Peer),
    /// A block of alias GUIDs, for the port with this GUID.
    Guids(u64, u8),
}

/// A block that is due.
struct GuidBlock {
    latest: GuidInfo,
    is_unsent: bool,
    /// Each try takes the latest contents, so one try may undo another.
    has_changed: bool,
}

pub(super) struct Errands {
    queue: Queue<Errand>,
    /// One write of a block is in flight at a time, so that a retry cannot undo a later one.
    guids: FxHashMap<(u64, u8), GuidBlock>,
    polling: bool,
    /// `NEVER` while the port is being read.
    next_own_port: Time,
    /// Hosts decide how often a write fails, so one failure a second is logged.
    quiet_until: Time,
}

impl Errands {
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

    pub fn push(&mut self, errand: Errand) {
        match errand {
            Errand::Poll(_) if std::mem::replace(&mut self.polling, true) => {}
            Errand::OwnPort | Errand::Poll(_) | Errand::Acknowledge(_) => self.queue.push(0, errand),
            Errand::Guids(guid, _) => self.queue.push(1 + (guid % 61) as usize, errand),
        }
    }

    pub fn write_guids(&mut self, port_guid: u64, block: u8, guids: GuidInfo) {
        let has_changed = self.guids.contains_key(&(port_guid, block));
        self.guids.insert((port_guid, block), GuidBlock { latest: guids, is_unsent: true, has_changed });
        if !has_changed {
            self.push(Errand::Guids(port_guid, block));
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
    /// A subnet that is not up is swept again in any case.
    pub(super) fn own_port_is_due(&self) -> Time {
        let is_at_rest = matches!(self.activity, Activity::Idle) && self.subnet.is_some() && self.progress.was_up();
        if is_at_rest { self.errands.next_own_port } else { Time::NEVER }
    }

    fn own_port_read(&mut self, now: Time, info: PortInfo) {
        let known = self.subnet.as_ref().and_then(|subnet| subnet.port_info(subnet.fabric.origin));
        let has_changed = known.is_some_and(|known| (known.state(), known.lid()) != (info.state(), info.lid()));
        if has_changed && matches!(self.activity, Activity::Idle) {
            self.sweep_by(now);
        }
    }

    pub(super) fn next_errand(&mut self, now: Time) -> Option<(Packet, Patience)> {
        if self.own_port_is_due() <= now {
            self.errands.next_own_port = Time::NEVER;
            self.errands.push(Errand::OwnPort);
        }
        if self.errands.queue.is_empty() {
            return None;
        }
        // OpenSM takes an acknowledgement only from a standby (`smi_rcv_check_set_req_legality`).
        let as_standby = self.standing().as_if(Role::Standby);
        self.errands.queue.poll(now, |errand| match errand {
            Errand::OwnPort => {
                let fabric = self.subnet.as_ref().map(|subnet| &subnet.fabric);
                let modifier =
                    fabric.map_or(0, |fabric| fabric.node(fabric.origin.node).port_modifier(fabric.origin.number));
                let m_key = fabric.and_then(|fabric| fabric.port(fabric.origin)).map_or(0, |port| port.m_key);
                Packet::directed(method::GET, PortInfo::ID, modifier, &DirectedPath::LOCAL).with_m_key(m_key)
            }
            Errand::Poll(peer) => peer.get(),
            Errand::Acknowledge(peer) => peer.set(ACKNOWLEDGE, as_standby),
            Errand::Guids(guid, block) => {
                let guids = self.errands.guids.get_mut(&(guid, block)).map(|block| {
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
                        self.strays.overtake(guid, &set);
                        set.with_m_key(m_key)
                    }
                    // The port has gone; a harmless query ends the errand.
                    None => Packet::directed(method::GET, GuidInfo::ID, 0, &DirectedPath::LOCAL),
                }
            }
        })
    }

    pub(super) fn errand_answered(&mut self, now: Time, packet: &Packet, timed_out: bool) {
        let Some(Finished { task, answer, left_a_stray, .. }) = self.errands.queue.receive(now, packet, timed_out)
        else {
            return;
        };
        match task {
            Errand::OwnPort => {
                self.errands.next_own_port = now + OWN_PORT_PERIOD;
                if let Ok(answer) = answer {
                    self.own_port_read(now, answer.payload());
                }
            }
            Errand::Poll(_) => {
                self.errands.polling = false;
                if let Ok(answer) = answer {
                    self.polled(Standing::read(answer));
                }
            }
            Errand::Acknowledge(_) => {}
            Errand::Guids(guid, block) => {
                if let Err(failure) = answer
                    && self.errands.quiet_until <= now
                {
                    self.errands.quiet_until = now + Duration::from_secs(1);
                    tracing::warn!("cannot write the alias GUIDs of port {guid:#018x}: {failure}");
                }
                if left_a_stray
                    && let Some(GuidBlock { latest, has_changed, .. }) = self.errands.guids.get(&(guid, block))
                {
                    let set = Packet::directed(method::SET, GuidInfo::ID, block.into(), &DirectedPath::LOCAL);
                    self.strays.add(now, guid, &set.with_payload(latest), *has_changed);
                }
                if self.errands.guids.get(&(guid, block)).is_some_and(|block| block.is_unsent) {
                    self.errands.push(task);
                } else {
                    self.errands.guids.remove(&(guid, block));
                }
            }
        }
    }
}
