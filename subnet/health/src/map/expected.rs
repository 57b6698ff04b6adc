//! Putting what a fabric lacks of its saved topology back into its picture.

use std::collections::HashSet;

use fabric::{NodeId, PortId, Topology};

use crate::cabling::{Change, Comparison};

/// The parts of a topology that only the saved one has.
#[derive(Default)]
pub struct Missing {
    pub nodes: HashSet<NodeId>,
    /// Both ends of each link.
    pub ports: HashSet<PortId>,
}

impl Missing {
    /// Adds the missing nodes to `topology`, after its own, and the missing links whose ports are still free.
    pub fn restore(saved: &Topology, topology: &mut Topology) -> Self {
        let Comparison { mut pairs, differences, .. } = Comparison::new(saved, topology);
        let mut missing = Self::default();
        for (pair, (_, node)) in pairs.iter_mut().zip(saved.nodes()).filter(|(pair, _)| pair.is_none()) {
            missing.nodes.insert(*pair.insert(topology.add(node.clone())));
        }
        let now = |port: PortId| Some(pairs[port.node.index()]?.port(port.number));
        for link in differences.iter().filter(|difference| difference.change == Change::MissingLink) {
            if let Some((a, b)) = now(link.saved[0]).zip(now(link.saved[1]))
                && topology.connect(a, b, saved[link.saved[0]].rate).is_ok()
            {
                missing.ports.extend([a, b]);
            }
        }
        missing
    }
}
