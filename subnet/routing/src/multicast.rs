//! Multicast trees, cut from one spanning tree.

use std::collections::{BTreeMap, BTreeSet};

use fabric::{NodeId, PortId, Topology};

/// The ports on which each switch forwards one multicast LID.
pub type MulticastTree = BTreeMap<NodeId, BTreeSet<u8>>;

/// The smallest part of the spanning tree given by `parent` that joins `members`.
pub(crate) fn prune(
    topology: &Topology,
    parent: impl Fn(NodeId) -> Option<u8>,
    members: impl IntoIterator<Item = PortId>,
) -> MulticastTree {
    let above = |switch: NodeId| parent(switch).and_then(|number| Some((number, topology.peer(switch.port(number))?)));
    let mut tree = MulticastTree::new();
    for member in members {
        let attached = if member.number == 0 { Some(member) } else { topology.peer(member) };
        let mut next = attached.filter(|port| topology[port.node].is_switch());
        while let Some(port) = next.take() {
            let ports = tree.entry(port.node).or_default();
            if let Some((number, peer)) = above(port.node).filter(|_| ports.is_empty()) {
                ports.insert(number);
                next = Some(peer);
            }
            ports.insert(port.number);
        }
    }
    // Above the switch where the members' branches meet, the tree leads nowhere.
    let mut stubs: Vec<_> = tree.keys().copied().filter(|&switch| above(switch).is_none()).collect();
    while let Some(switch) = stubs.pop() {
        let only_port = tree[&switch].first().filter(|_| tree[&switch].len() == 1);
        let below = only_port.and_then(|&number| topology.peer(switch.port(number)));
        if let Some((below, ports)) = below.and_then(|below| Some((below, tree.get_mut(&below.node)?))) {
            ports.remove(&below.number);
            tree.remove(&switch);
            stubs.push(below.node);
        }
    }
    tree
}
