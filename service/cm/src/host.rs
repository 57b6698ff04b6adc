//! All that rdma_cm keeps for one host, and its seams.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::time::Duration;

use mad::sa::{Gid, Join, PathRecord, SaAnswer};
use mad::{Packet, PortStatus, Time};

use crate::connection::{Connection, Effects, State};
use crate::ids::Id;
use crate::{Event, EventKind, Mac};

/// An InfiniBand port of the host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub device: String,
    pub node_guid: u64,
    pub status: PortStatus,
}

impl Port {
    pub fn gid(&self) -> Gid {
        Gid::new(self.status.gid_prefix, self.status.guid)
    }
}

/// A partition on a port, which is what an IP interface is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Attachment {
    /// The port's GUID, here and everywhere else.
    pub port: u64,
    pub p_key: u16,
}

/// The host's IP interfaces on InfiniBand. The errors are errno values.
pub trait Interfaces {
    /// Where one of the host's own addresses is. `mac` is that of the interface that has it.
    fn local(&self, address: IpAddr, mac: Option<Mac>) -> Option<Attachment>;

    /// The host's address, where the program's own stack cannot tell.
    fn source(&self) -> Option<IpAddr>;

    /// That of the broadcast group, once an interface there has joined it.
    fn q_key(&self, _: Attachment) -> Option<u32> {
        None
    }

    /// The port that has an address, or `None` while that is being asked.
    fn neighbour(&mut self, now: Time, at: Attachment, source: IpAddr, address: IpAddr) -> Result<Option<Gid>, i32>;
}

/// On whose behalf the SA is asked: an id, and for a membership the number of its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SaUser(pub(crate) u32, pub(crate) u32);

#[derive(Debug)]
pub enum Output {
    Send {
        port: u64,
        to: mad::Address,
        packet: Box<Packet>,
    },
    Event {
        client: u64,
        event: Event,
    },
    /// These three are for the port's [`SaClient`](mad::sa::SaClient).
    QueryPath {
        port: u64,
        user: SaUser,
        record: PathRecord,
        mask: u64,
        patience: Duration,
    },
    Join {
        port: u64,
        user: SaUser,
        join: Join,
    },
    Leave {
        port: u64,
        user: SaUser,
    },
}

pub struct Host {
    pub(crate) ports: BTreeMap<u64, Port>,
    pub(crate) ids: HashMap<u32, Id>,
    /// How many ids each client has.
    pub(crate) counts: HashMap<u64, usize>,
    /// The ids that are bound to each port of each space.
    pub(crate) bound: HashMap<(u16, u16), Vec<u32>>,
    pub(crate) resolving: BTreeSet<u32>,
    /// By the number of their id, which they may outlast.
    pub(crate) connections: HashMap<u32, Connection>,
    deadlines: BTreeSet<(Time, u32)>,
    /// Connections by the peer's GUID and its number for them, and by its GUID and queue pair.
    pub(crate) by_peer: HashMap<(u64, u32), u32>,
    pub(crate) by_peers_qp: HashMap<(u64, u32), u32>,
    pub(crate) out: Vec<Output>,
    random: u64,
    last_id: u32,
}

impl Host {
    /// The seed must differ at each start, so that peers do not take new connections for old ones.
    pub fn new(seed: u64) -> Self {
        let (ports, ids, counts, bound, resolving, connections, deadlines, by_peer, by_peers_qp, out) =
            Default::default();
        Self {
            ports,
            ids,
            counts,
            bound,
            resolving,
            connections,
            deadlines,
            by_peer,
            by_peers_qp,
            out,
            random: seed,
            last_id: seed as u32 >> 2,
        }
    }

    /// Knuth's MMIX generator. Nothing secret depends on it.
    pub(crate) fn random(&mut self) -> u32 {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.random >> 32) as u32
    }

    /// librdmacm takes ids for positive numbers.
    pub(crate) fn new_id(&mut self) -> u32 {
        loop {
            self.last_id = self.last_id % i32::MAX as u32 + 1;
            if !self.ids.contains_key(&self.last_id) && !self.connections.contains_key(&self.last_id) {
                return self.last_id;
            }
        }
    }

    pub fn take_output(&mut self) -> Vec<Output> {
        std::mem::take(&mut self.out)
    }

    pub fn is_idle(&self) -> bool {
        self.ids.is_empty() && self.connections.is_empty()
    }

    /// The ports as they are now. Ids on one that has gone are told so.
    pub fn set_ports(&mut self, ports: impl IntoIterator<Item = Port>) {
        self.ports = ports.into_iter().map(|port| (port.status.guid, port)).collect();
        let has_lost_port =
            |id: &Id| !id.is_removed && id.attachment.is_some_and(|at| !self.ports.contains_key(&at.port));
        for number in self.ids.iter().filter(|(_, id)| has_lost_port(id)).map(|(number, _)| *number).collect::<Vec<_>>()
        {
            self.ids.entry(number).and_modify(|id| id.is_removed = true);
            self.tell(Event::new(number, EventKind::DeviceRemoval, 0));
        }
    }

    pub(crate) fn tell(&mut self, event: Event) {
        self.out.extend(self.ids.get(&event.id).map(|id| Output::Event { client: id.client, event }));
    }

    /// Destroys the ids of a client that has gone.
    pub fn forget(&mut self, now: Time, client: u64) {
        let own: Vec<u32> = self.ids.iter().filter(|(_, id)| id.client == client).map(|(number, _)| *number).collect();
        own.into_iter().for_each(|number| self.destroy(now, number));
    }

    /// Lets a connection act, and keeps the tables of deadlines and peers in step with it.
    pub(crate) fn with_connection<T>(
        &mut self,
        now: Time,
        number: u32,
        act: impl FnOnce(&mut Connection, &mut Effects) -> T,
    ) -> Option<T> {
        let mut connection = self.connections.remove(&number)?;
        self.deadlines.remove(&(connection.deadline, number));
        let mut effects = Effects { now, out: &mut self.out, events: Vec::new() };
        let result = act(&mut connection, &mut effects);
        // Nobody else will answer the peer's wish to disconnect.
        if !self.ids.contains_key(&number) && connection.state == State::DreqReceived {
            connection.disconnect(&mut effects);
        }
        effects.events.into_iter().for_each(|event| self.tell(event));
        self.keep(connection);
        Some(result)
    }

    pub(crate) fn keep(&mut self, connection: Connection) {
        let (number, peer, state) = (connection.ends.id, connection.peer, connection.state);
        // Once its id is destroyed, the peer's queue pair is free for another connection (`cm_destroy_id`).
        let is_live = self.ids.contains_key(&number)
            && matches!(
                state,
                State::ReqReceived | State::RepSent | State::RepReceived | State::Established | State::DreqSent
            );
        let is_known = !matches!(state, State::ReqSent | State::SidrSent | State::Over);
        for (table, key, is_listed) in
            [(&mut self.by_peer, peer.id, is_known), (&mut self.by_peers_qp, peer.qpn, is_live)]
        {
            if is_listed {
                table.entry((peer.guid, key)).or_insert(number);
            } else if table.get(&(peer.guid, key)) == Some(&number) {
                table.remove(&(peer.guid, key));
            }
        }
        if state != State::ReqReceived && state != State::SidrReceived {
            self.settle_request(number);
        }
        if state != State::Over || self.ids.contains_key(&number) {
            self.deadlines.extend((connection.deadline != Time::NEVER).then_some((connection.deadline, number)));
            self.connections.insert(number, connection);
        }
    }

    /// Does what is due, and returns when to call again. Call it too when a neighbour may have been found.
    pub fn advance(&mut self, now: Time, interfaces: &mut dyn Interfaces) -> Time {
        while let Some(&(_, number)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now) {
            self.with_connection(now, number, Connection::expire);
        }
        let waiting = self.resolving.clone().into_iter().map(|number| self.find_neighbour(now, number, interfaces));
        waiting
            .min()
            .into_iter()
            .chain(self.deadlines.first().map(|(deadline, _)| *deadline))
            .min()
            .unwrap_or(Time::NEVER)
    }

    pub fn take_answer(&mut self, SaUser(number, group): SaUser, answer: SaAnswer) {
        match answer {
            SaAnswer::Path(path) => self.take_path(number, path),
            SaAnswer::Joined(record) => self.take_membership(number, group, record),
        }
    }
}
