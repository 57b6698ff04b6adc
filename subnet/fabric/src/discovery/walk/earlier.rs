//! Taking what has not changed from an earlier discovery, without asking again.

use std::sync::Arc;

use mad::PortState;
use rustc_hash::FxHashSet;

use super::Discovery;
use crate::discovery::Discovered;
use crate::{NodeId, PortId};

/// An earlier discovery, still trusted wherever a switch reports no change of port state.
/// Looking again then costs one SMP for each switch, and more only around what changed.
pub struct Earlier {
    pub fabric: Arc<Discovered>,
    /// The GUIDs of nodes to read again regardless.
    pub suspects: FxHashSet<u64>,
}

impl Discovery {
    /// Takes an unchanged switch's idle and Active ports from the earlier discovery.
    pub(super) fn recall_switch(&mut self, node: NodeId) -> bool {
        let Some((id, fabric)) = self.seen.visit(node).earlier.zip(self.earlier.clone()) else {
            return false;
        };
        let before = fabric.node(id);
        self.seen.visit_mut(node).data.ports.clone_from(&before.ports);
        for number in 1..=before.info.port_count() {
            let port = node.port(number);
            match (self.seen.state(port), fabric.topology.peer(id.port(number))) {
                (Some(PortState::Down), _) if self.seen.peer(port).is_none() => {}
                (Some(PortState::Active), Some(peer)) => self.recall_link(port, &fabric, peer),
                _ => self.read_switch_port(port),
            }
        }
        true
    }

    fn recall_link(&mut self, port: PortId, fabric: &Discovered, peer: PortId) {
        if self.seen.peer(port).is_some() {
            return;
        }
        let before = fabric.node(peer.node);
        let trusted = self.trusted.contains_key(&before.info.node_guid());
        let is_near_enough = self.seen.visit(port.node).data.path.then(port.number).is_some();
        match before.end_port(peer.number) {
            Some(end) if trusted && is_near_enough => {
                let info = before.info.with_local_port(peer.number).with_port_guid(end.guid);
                self.arrive(port, info, end.m_key);
            }
            _ => self.probe(port),
        }
    }

    /// Takes an adapter's port from the earlier discovery, if its link has stayed Active.
    pub(super) fn recall_end_port(&mut self, port: PortId, from: PortId) -> bool {
        let earlier = |port: PortId| Some(self.seen.visit(port.node).earlier?.port(port.number));
        let recalled = self.earlier.as_ref().and_then(|fabric| {
            let same_cable = fabric.topology.peer(earlier(port)?) == Some(earlier(from)?);
            let data = fabric.port(earlier(port)?)?;
            let active = [self.seen.state(from)?, data.info.state()] == [PortState::Active; 2];
            (same_cable && active).then(|| data.clone())
        });
        let found = recalled.is_some();
        self.seen.visit_mut(port.node).data.ports[usize::from(port.number)] = recalled;
        found
    }
}
