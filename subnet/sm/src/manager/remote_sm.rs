//! The SMPs by which a sweep learns of other managers, and hands the subnet to one.

use fabric::PortId;
use fabric::discovery::{Discovered, Failure, Pace, Queue};
use mad::attr::{PKeyTable, PortInfo, SmInfo, SwitchInfo, capability};
use mad::{Attribute, DirectedPath, Packet, Patience, Time, method};

use super::standing::Standing;
use crate::partitions::is_partitioned;

/// The modifiers of Set(SMInfo) (OpenSM's ib_types.h, `IB_SMINFO_ATTR_MOD_*`).
pub(super) const HANDOVER: u32 = 1;
pub(super) const ACKNOWLEDGE: u32 = 2;
pub(super) const DISABLE: u32 = 3;
pub(super) const STANDBY: u32 = 4;
pub(super) const DISCOVER: u32 = 5;

/// How to reach another manager.
#[derive(Clone, Copy, Debug)]
pub(super) struct Peer {
    pub guid: u64,
    pub lid: u16,
    path: DirectedPath,
    pub m_key: u64,
}

impl Peer {
    pub fn at(fabric: &Discovered, port: PortId) -> Self {
        let (guid, lid) = (fabric.topology[port].guid, fabric.topology[port].lid);
        let m_key = fabric.port(port).map_or(0, |data| data.m_key);
        Self { guid, lid, path: fabric.path_to(port), m_key }
    }

    pub fn get(self) -> Packet {
        Packet::directed(method::GET, SmInfo::ID, 0, &self.path).with_m_key(self.m_key)
    }

    pub fn set(self, command: u32, ours: Standing) -> Packet {
        ours.written_into(self.get().with_method(method::SET).with_modifier(command))
    }
}

#[derive(Clone, Copy)]
pub(super) enum Question {
    Who(PortId),
    TakeOver(PortId),
    /// The PortInfo of a switch's port 0, for the master that it names.
    Whose(PortId),
    /// Clears a switch's PortStateChange.
    Acknowledge(PortId),
    /// The first block of an end port's P_Key table.
    Keys(PortId),
}

/// Asking every port that claims IsSM about its manager.
pub(super) struct Canvass {
    pub fabric: Discovered,
    queue: Queue<Question>,
    pub managers: Vec<(PortId, Standing)>,
    /// Whether a port that was asked for its keys is partitioned.
    pub has_partitions: bool,
    /// The manager that was asked to take over, and whether it refused.
    pub handover: Option<(PortId, bool)>,
    /// As [`fabric::discovery::Discovery::stray_acknowledgements`].
    pub stray_acknowledgements: Vec<u64>,
}

impl Canvass {
    pub fn new(fabric: Discovered, ask: bool, pace: Pace, channel: u8) -> Self {
        let mut queue = Queue::new(pace, channel);
        for port in fabric.topology.end_ports().filter(|&port| ask && port != fabric.origin) {
            if claims_a_manager(&fabric, port) {
                queue.push(port.node.index(), Question::Who(port));
            }
        }
        Self {
            fabric,
            queue,
            managers: Vec::new(),
            has_partitions: false,
            handover: None,
            stray_acknowledgements: Vec::new(),
        }
    }

    pub fn ask(&mut self, port: PortId, question: fn(PortId) -> Question) {
        self.queue.push(port.node.index(), question(port));
    }

    pub fn is_done(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn poll(&mut self, now: Time, ours: Standing) -> Option<(Packet, Patience)> {
        self.queue.poll(now, |question| match question {
            Question::Who(port) => Peer::at(&self.fabric, port).get(),
            Question::TakeOver(port) => Peer::at(&self.fabric, port).set(HANDOVER, ours),
            Question::Whose(port) => Peer::at(&self.fabric, port).get().with_attribute(PortInfo::ID),
            Question::Keys(port) => Peer::at(&self.fabric, port).get().with_attribute(PKeyTable::ID),
            Question::Acknowledge(port) => {
                let info = self.fabric.node(port.node).switch.unwrap_or_default();
                let request = Peer::at(&self.fabric, port).get().with_attribute(SwitchInfo::ID);
                request.with_method(method::SET).with_payload(&info)
            }
        })
    }

    pub fn receive(&mut self, now: Time, packet: &Packet, timed_out: bool) {
        let Some(finished) = self.queue.receive(now, packet, timed_out) else { return };
        if finished.left_a_stray
            && let Question::Acknowledge(port) = finished.task
        {
            self.stray_acknowledgements.push(self.fabric.topology[port].guid);
        }
        match (finished.task, finished.answer) {
            (Question::Who(port), Ok(answer)) => {
                let standing = Standing::read(answer);
                if standing.guid() == self.fabric.topology[port].guid {
                    self.managers.push((port, standing));
                    self.managers.sort_by_key(|(port, _)| *port);
                }
            }
            (Question::Whose(port), Ok(answer)) => {
                let master = answer.payload::<PortInfo>().sm_lid();
                self.fabric.port_mut(port).into_iter().for_each(|data| data.info.set_sm_lid(master));
            }
            (Question::Acknowledge(port), Ok(answer)) => {
                self.fabric.nodes[port.node.index()].switch = Some(answer.payload());
            }
            (Question::Keys(port), Ok(answer)) => {
                let capacity = self.fabric.node(port.node).info.partition_cap().into();
                self.has_partitions |=
                    is_partitioned(&Vec::from_iter(answer.payload::<PKeyTable>().iter().take(capacity)));
            }
            (Question::Who(_) | Question::Whose(_) | Question::Acknowledge(_) | Question::Keys(_), Err(_)) => {}
            // Without an answer the other may well be master by now, and polling will tell.
            (Question::TakeOver(port), answer) => {
                self.handover = Some((port, matches!(answer, Err(Failure::Refused(_)))));
            }
        }
    }
}

/// Whether a port says that a manager runs on it.
pub(super) fn claims_a_manager(fabric: &Discovered, port: PortId) -> bool {
    let mask = fabric.port(port).map_or(0, |data| data.info.capability_mask());
    mask & (capability::IS_SM | capability::SM_DISABLED) == capability::IS_SM
}
