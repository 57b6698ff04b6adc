//! The ports that the monitor knows of. A port that has left the fabric stays, and so do the labels of a dead link:
//! they are needed most when something has gone.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use fabric::discovery::Discovered;
use fabric::{PortId, Topology};
use mad::NodeKind;

use super::history::History;

/// More ports than leave with a whole fabric of 40,000 hosts. A node that keeps inventing others meets this limit.
const MOST_ABSENT: usize = 1 << 18;

/// A node's GUID and a port's number.
pub type Key = (u64, u8);

pub fn key(topology: &Topology, port: PortId) -> Key {
    (topology[port.node].guid, port.number)
}

#[derive(Clone)]
pub struct KnownPort {
    /// Its place in the present topology, if it has one.
    pub port: Option<PortId>,
    pub description: Arc<str>,
    pub kind: NodeKind,
    pub lid: u16,
    /// The other end of its cable when it last had a link.
    pub peer: Option<(Key, Arc<str>)>,
    pub history: History,
}

#[derive(Default)]
pub struct Roster(pub BTreeMap<Key, KnownPort>);

/// Every external port of a switch, with a cable or not, and the ports of other nodes that are on the fabric.
pub fn all_ports(fabric: &Discovered) -> Vec<PortId> {
    let ports =
        fabric.topology.nodes().flat_map(|(id, node)| (1..=node.port_count()).map(move |number| id.port(number)));
    ports.filter(|&port| fabric.topology[port.node].is_switch() || fabric.port(port).is_some()).collect()
}

impl Roster {
    /// Takes in a new topology.
    pub fn update(&mut self, fabric: &Discovered) {
        let topology = &fabric.topology;
        // A node that falls silent during a discovery may give no description.
        let describe = |(id, node): (fabric::NodeId, &fabric::Node)| {
            let earlier = self.0.range(key(topology, id.port(0))..=key(topology, id.port(u8::MAX))).next();
            let earlier = earlier.filter(|_| node.description.is_empty());
            earlier.map_or_else(|| Arc::from(&*node.description), |(_, entry)| entry.description.clone())
        };
        let descriptions: Vec<Arc<str>> = topology.nodes().map(describe).collect();
        self.0.values_mut().for_each(|entry| entry.port = None);
        for port in all_ports(fabric) {
            let earlier = self.0.remove(&key(topology, port));
            let (earlier_peer, history) = earlier.map(|entry| (entry.peer, entry.history)).unwrap_or_default();
            let peer = topology.peer(port).map(|peer| (key(topology, peer), descriptions[peer.node.index()].clone()));
            let entry = KnownPort {
                port: Some(port),
                description: descriptions[port.node.index()].clone(),
                kind: topology[port.node].kind,
                lid: topology[topology.end_port(port)].lid,
                peer: peer.or(earlier_peer),
                history,
            };
            self.0.insert(key(topology, port), entry);
        }
        self.forget_replaced();
        if self.0.values().filter(|entry| entry.port.is_none()).count() > MOST_ABSENT {
            tracing::warn!("more than {MOST_ABSENT} ports have left the fabric; they are no longer reported");
            self.forget_absent(topology);
        }
    }

    /// Forgets the cables whose other end now leads elsewhere, and the absent nodes that are left without any.
    fn forget_replaced(&mut self) {
        let peer_of = |key: &Key| Some(self.0.get(key)?.peer.as_ref()?.0);
        let is_moved = |key: &Key| peer_of(key).and_then(|peer| peer_of(&peer)).is_some_and(|back| back != *key);
        let moved: HashSet<Key> = self.0.keys().copied().filter(is_moved).collect();
        self.0.iter_mut().filter(|(key, _)| moved.contains(key)).for_each(|(_, entry)| entry.peer = None);
        let cabled: HashSet<u64> =
            self.0.iter().filter(|(_, entry)| entry.peer.is_some()).map(|(key, _)| key.0).collect();
        self.0.retain(|(guid, _), entry| {
            entry.port.is_some() || entry.peer.is_some() || (entry.kind == NodeKind::Switch && cabled.contains(guid))
        });
    }

    /// Forgets the ports and cables that `topology`, the last one taken in, does not have.
    pub fn forget_absent(&mut self, topology: &Topology) {
        self.0.retain(|_, entry| {
            entry.peer.take_if(|_| entry.port.is_none_or(|port| topology.peer(port).is_none()));
            entry.port.is_some()
        });
    }
}
