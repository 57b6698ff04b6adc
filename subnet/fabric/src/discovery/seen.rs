//! What a walk has seen so far. The two ends of a cable may still disagree here.

use mad::{DirectedPath, PortState};

use super::{Duplicate, NodeData, Unanswered};
use crate::{NodeId, PortId};

/// A node during the walk.
#[derive(Clone)]
pub(super) struct Visit {
    pub data: NodeData,
    /// What each port was seen to be cabled to.
    pub peers: Vec<Option<PortId>>,
    /// The port through which the node was first reached.
    pub reached_from: Option<PortId>,
    pub hops: u8,
    pub m_key: u64,
    /// The node in the earlier discovery, unless it is suspect.
    pub earlier: Option<NodeId>,
}

#[derive(Clone, Default)]
pub(super) struct Seen {
    /// In the order of the answers.
    pub visits: Vec<Visit>,
    pub unanswered: Vec<Unanswered>,
    pub duplicates: Vec<Duplicate>,
}

impl Seen {
    pub fn visit(&self, node: NodeId) -> &Visit {
        &self.visits[node.index()]
    }

    pub fn visit_mut(&mut self, node: NodeId) -> &mut Visit {
        &mut self.visits[node.index()]
    }

    pub fn is_switch(&self, node: NodeId) -> bool {
        self.visit(node).data.is_switch()
    }

    /// The end port through which a node was found.
    pub fn entry(&self, node: NodeId) -> PortId {
        node.port(if self.is_switch(node) { 0 } else { self.visit(node).data.info.local_port() })
    }

    pub fn peer(&self, port: PortId) -> Option<PortId> {
        self.visit(port.node).peers[usize::from(port.number)]
    }

    pub fn set_peer(&mut self, port: PortId, peer: Option<PortId>) {
        self.visit_mut(port.node).peers[usize::from(port.number)] = peer;
    }

    /// `None` until the port has given its PortInfo.
    pub fn state(&self, port: PortId) -> Option<PortState> {
        Some(self.visit(port.node).data.port(port.number)?.info.state())
    }

    /// The path out of a port, or to its node if no path is that long.
    pub fn path_beyond(&self, port: PortId) -> DirectedPath {
        let path = self.visit(port.node).data.path;
        path.then(port.number).unwrap_or(path)
    }

    pub fn note_duplicate(&mut self, first: PortId, second_behind: PortId) {
        let (guid, second_path) = (self.visit(first.node).data.info.node_guid(), self.path_beyond(second_behind));
        self.duplicates.push(Duplicate { guid, first, second_behind, second_path });
    }

    /// Each port whose cable leads to a switch port that says otherwise, with that port.
    pub fn disagreements(&self) -> Vec<(PortId, PortId)> {
        let cables = self.visits.iter().zip(0..).flat_map(|(visit, index)| {
            let peers = (0..=u8::MAX).zip(&visit.peers);
            peers.filter_map(move |(number, peer)| Some((NodeId(index).port(number), (*peer)?)))
        });
        let disagree = |&(port, peer): &(PortId, PortId)| match self.peer(peer) {
            Some(back) => back != port,
            None => self.state(peer) == Some(PortState::Down),
        };
        cables.filter(disagree).collect()
    }
}
