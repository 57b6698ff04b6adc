//! The SMPs by which a sweep learns of other managers, and hands the subnet to one.

use fabric::PortId;
use fabric::discovery::Discovered;
use mad::attr::{PKeyTable, PortInfo, SmInfo, SwitchInfo, capability};
use mad::{Attribute, DirectedPath, Failure, Pace, Packet, Patience, Queue, Time, method};

use super::shared_drains::FIRST_PAGE;
use super::sm_info::{ExtendedSmInfo, Extension};
use crate::partitions::is_partitioned;

/// The modifiers of Set(SMInfo) (OpenSM's ib_types.h, `IB_SMINFO_ATTR_MOD_*`).
pub(super) const HANDOVER: u32 = 1;
pub(super) const ACKNOWLEDGE: u32 = 2;
pub(super) const DISABLE: u32 = 3;
pub(super) const STANDBY: u32 = 4;
pub(super) const DISCOVER: u32 = 5;

/// How to reach another manager.
#[derive(Clone, Copy, Debug)]
pub(super) struct RemoteSm {
    pub guid: u64,
    pub lid: u16,
    path: DirectedPath,
    pub m_key: u64,
}

impl RemoteSm {
    pub fn at(fabric: &Discovered, port: PortId) -> Self {
        let (guid, lid) = (fabric.topology[port].guid, fabric.topology[port].lid);
        let m_key = fabric.port(port).map_or(0, |data| data.m_key);
        Self { guid, lid, path: fabric.path_to(port), m_key }
    }

    fn get(self) -> Packet {
        Packet::directed(method::GET, SmInfo::ID, 0, &self.path).with_m_key(self.m_key)
    }

    pub fn get_sm_info(self) -> Packet {
        self.get().with_payload(&Extension::question())
    }

    pub fn set(self, command: u32, ours: Extension) -> Packet {
        self.get().with_method(method::SET).with_modifier(command).with_payload(&ours)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Query {
    SmInfo(PortId),
    /// Set(SMInfo) with [`HANDOVER`].
    Handover(PortId),
    /// Set(SMInfo) with a page of our drains.
    Drains(PortId, u8),
    /// The PortInfo of a switch's port 0, for the master that it names.
    MasterSmLid(PortId),
    /// Clears a switch's PortStateChange.
    ClearPortStateChange(PortId),
    /// The first block of an end port's P_Key table.
    PKeyTable(PortId),
}

/// The phase of a sweep that asks each port with IsSM for its SMInfo, and sends what the election then needs.
pub(super) struct SmQueries {
    pub fabric: Discovered,
    queue: Queue<Query>,
    pub managers: Vec<(PortId, ExtendedSmInfo)>,
    /// Whether a port that was asked for its keys is partitioned.
    pub has_partitions: bool,
    /// The manager that was asked to take over, and whether it refused.
    pub handover: Option<(PortId, bool)>,
    /// Those that have refused in this sweep.
    pub refusers: Vec<PortId>,
    pub has_shared_drains: bool,
    /// The GUIDs of switches on which a late Set may yet clear PortStateChange.
    pub late_clears: Vec<u64>,
}

impl SmQueries {
    pub fn new(fabric: Discovered, ask: bool, pace: Pace, channel: u8) -> Self {
        let mut queue = Queue::new(pace, channel);
        for port in fabric.topology.end_ports().filter(|&port| ask && port != fabric.origin) {
            if has_is_sm(&fabric, port) {
                queue.push(port.node.index(), Query::SmInfo(port));
            }
        }
        let (managers, refusers, late_clears) = Default::default();
        Self {
            fabric,
            queue,
            managers,
            has_partitions: false,
            handover: None,
            refusers,
            has_shared_drains: false,
            late_clears,
        }
    }

    pub fn ask(&mut self, port: PortId, query: impl FnOnce(PortId) -> Query) {
        self.queue.push(port.node.index(), query(port));
    }

    pub fn is_done(&self) -> bool {
        self.queue.is_empty()
    }

    /// `ours` gives the data of a Set(SMInfo).
    pub fn poll(&mut self, now: Time, ours: impl Fn(Query) -> Extension) -> Option<(Packet, Patience)> {
        self.queue.poll(now, |query| match query {
            Query::SmInfo(port) => RemoteSm::at(&self.fabric, port).get_sm_info(),
            Query::Handover(port) => RemoteSm::at(&self.fabric, port).set(HANDOVER, ours(query)),
            Query::Drains(port, page) => {
                RemoteSm::at(&self.fabric, port).set(FIRST_PAGE + u32::from(page), ours(query))
            }
            Query::MasterSmLid(port) => RemoteSm::at(&self.fabric, port).get().with_attribute(PortInfo::ID),
            Query::PKeyTable(port) => RemoteSm::at(&self.fabric, port).get().with_attribute(PKeyTable::ID),
            Query::ClearPortStateChange(port) => {
                let info = self.fabric.node(port.node).switch.unwrap_or_default();
                let request = RemoteSm::at(&self.fabric, port).get().with_attribute(SwitchInfo::ID);
                request.with_method(method::SET).with_payload(&info)
            }
        })
    }

    pub fn receive(&mut self, now: Time, packet: &Packet, timed_out: bool) {
        let Some(finished) = self.queue.receive(now, packet, timed_out) else { return };
        if finished.may_arrive_late
            && let Query::ClearPortStateChange(port) = finished.task
        {
            self.late_clears.push(self.fabric.topology[port].guid);
        }
        match (finished.task, finished.answer) {
            (Query::SmInfo(port), Ok(answer)) => {
                let info = ExtendedSmInfo::read(answer);
                if info.guid() == self.fabric.topology[port].guid {
                    self.managers.push((port, info));
                    self.managers.sort_by_key(|(port, _)| *port);
                }
            }
            (Query::MasterSmLid(port), Ok(answer)) => {
                let master = answer.payload::<PortInfo>().sm_lid();
                self.fabric.port_mut(port).into_iter().for_each(|data| data.info.set_sm_lid(master));
            }
            (Query::ClearPortStateChange(port), Ok(answer)) => {
                self.fabric.nodes[port.node.index()].switch = Some(answer.payload());
            }
            (Query::PKeyTable(port), Ok(answer)) => {
                let capacity = self.fabric.node(port.node).info.partition_cap().into();
                self.has_partitions |=
                    is_partitioned(&Vec::from_iter(answer.payload::<PKeyTable>().iter().take(capacity)));
            }
            (
                Query::SmInfo(_) | Query::MasterSmLid(_) | Query::ClearPortStateChange(_) | Query::PKeyTable(_),
                Err(_),
            ) => {}
            // The next sweep sees whether they have arrived.
            (Query::Drains(..), _) => {}
            // Without an answer the other may well be master by now, and polling will tell.
            (Query::Handover(port), answer) => {
                self.handover = Some((port, matches!(answer, Err(Failure::Refused(_)))));
            }
        }
    }
}

/// Whether a port says that a manager runs on it.
pub(super) fn has_is_sm(fabric: &Discovered, port: PortId) -> bool {
    let mask = fabric.port(port).map_or(0, |data| data.info.capability_mask());
    mask & (capability::IS_SM | capability::SM_DISABLED) == capability::IS_SM
}
