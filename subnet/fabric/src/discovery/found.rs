//! What a discovery found.

use mad::attr::{MellanoxPortInfo, NodeDescription, NodeInfo, PortInfo, SwitchInfo, capability};
use mad::{Attribute, DirectedPath, Failure, NodeKind, Rate, Speed};

use crate::{NodeId, PortId, Topology};

/// The FDR10 bit of the speed fields of [`MellanoxPortInfo`] (OpenSM's ib_types.h, `FDR10`).
pub const FDR10: u8 = 1;

/// A port's attributes, as it gave them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortData {
    pub guid: u64,
    pub info: PortInfo,
    /// Asked for only where the link looks like QDR and may be FDR10.
    pub mellanox: Option<Box<MellanoxPortInfo>>,
    /// The M_Key that the port showed, or else the one that it answered to.
    pub m_key: u64,
}

/// A node's attributes, as it gave them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeData {
    /// As answered through the port that `path` leads to.
    pub info: NodeInfo,
    pub description: NodeDescription,
    pub switch: Option<SwitchInfo>,
    pub path: DirectedPath,
    /// By number: every port of a switch, and the ports of other nodes that were reached.
    pub ports: Vec<Option<PortData>>,
}

impl NodeData {
    pub fn is_switch(&self) -> bool {
        self.info.kind() == Some(NodeKind::Switch)
    }

    pub fn port(&self, number: u8) -> Option<&PortData> {
        self.ports.get(usize::from(number))?.as_ref()
    }

    pub fn port_mut(&mut self, number: u8) -> Option<&mut PortData> {
        self.ports.get_mut(usize::from(number))?.as_mut()
    }

    /// The port that holds the LID, the M_Key and the capability masks for port `number`.
    pub fn end_port(&self, number: u8) -> Option<&PortData> {
        self.port(if self.is_switch() { 0 } else { number })
    }

    /// The modifier of PortInfo for a port. Without bit 31, a port at an extended speed may refuse
    /// or mislead (OpenSM's osm_link_mgr.c, `link_mgr_set_physp_pi`).
    pub fn port_modifier(&self, number: u8) -> u32 {
        let mask = self.end_port(number).map_or(0, |port| port.info.capability_mask());
        let extended = mask & capability::EXTENDED_SPEEDS != 0;
        u32::from(number) | if extended { PortInfo::SM_SUPPORTS_EXTENDED_SPEEDS } else { 0 }
    }

    /// The active rate of a port, FDR10 included.
    pub fn rate(&self, number: u8) -> Option<Rate> {
        let port = self.port(number)?;
        let rate = port.info.rate(&self.end_port(number)?.info)?;
        let fdr10 = port.mellanox.as_ref().is_some_and(|info| info.speed_active() & FDR10 != 0);
        Some(if fdr10 { Rate::new(rate.width, Speed::Fdr10) } else { rate })
    }
}

/// Why a discovery lacks an attribute.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error(transparent)]
    Failed(#[from] Failure),
    #[error("more than 63 hops away")]
    TooFar,
    #[error("discovery ends at 65,536 nodes or 2,000,000 ports; some node may be inventing neighbours")]
    TooMany,
}

/// A query that failed for good.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unanswered {
    pub path: DirectedPath,
    pub attribute: u16,
    pub modifier: u32,
    pub cause: Cause,
    /// The port that was asked about or, for a node that is left out, the port that leads to it.
    pub port: Option<PortId>,
}

/// Two places that claim one GUID.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Duplicate {
    pub guid: u64,
    /// The holder that the topology has.
    pub first: PortId,
    /// The port whose cable leads to the other holder.
    pub second_behind: PortId,
    pub second_path: DirectedPath,
}

/// A fabric, as far as it answered. Nodes are in breadth-first order from the start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Discovered {
    pub topology: Topology,
    /// Indexed like the topology's nodes.
    pub nodes: Vec<NodeData>,
    /// The port at the start.
    pub origin: PortId,
    pub unanswered: Vec<Unanswered>,
    pub duplicates: Vec<Duplicate>,
}

impl Discovered {
    pub fn node(&self, node: NodeId) -> &NodeData {
        &self.nodes[node.index()]
    }

    pub fn port(&self, port: PortId) -> Option<&PortData> {
        self.nodes.get(port.node.index())?.port(port.number)
    }

    pub fn port_mut(&mut self, port: PortId) -> Option<&mut PortData> {
        self.nodes.get_mut(port.node.index())?.port_mut(port.number)
    }

    /// The path for SMPs about a port: to its switch, or into that very port of another node.
    pub fn path_to(&self, port: PortId) -> DirectedPath {
        let node = self.node(port.node);
        if node.is_switch() || node.info.local_port() == port.number {
            return node.path;
        }
        let through = |peer: PortId| self.node(peer.node).path.then(peer.number);
        self.topology.peer(port).and_then(through).unwrap_or(node.path)
    }

    /// A port and the other end of its cable, for messages.
    pub fn link_name(&self, port: PortId) -> String {
        let name = self.topology.port_name(port);
        match self.topology.peer(port) {
            Some(peer) => format!("{name} <-> {}", self.topology.port_name(peer)),
            None => name,
        }
    }

    /// A line that names both places.
    pub fn describe_duplicate(&self, duplicate: &Duplicate) -> String {
        format!(
            "duplicate GUID {:#018x}: at {} (path {}), and behind {} (path {})",
            duplicate.guid,
            self.link_name(duplicate.first),
            self.path_to(duplicate.first),
            self.topology.port_name(duplicate.second_behind),
            duplicate.second_path,
        )
    }

    /// A line that names the query and the place.
    pub fn describe_unanswered(&self, query: &Unanswered) -> String {
        let attribute = match query.attribute {
            NodeInfo::ID => "NodeInfo",
            NodeDescription::ID => "NodeDescription",
            SwitchInfo::ID => "SwitchInfo",
            PortInfo::ID => "PortInfo",
            _ => "MlnxExtPortInfo",
        };
        let place = query.port.map_or_else(String::new, |port| {
            let side = if self.path_to(port) == query.path { "of" } else { "from behind" };
            format!(" {side} {}", self.topology.port_name(port))
        });
        format!("{attribute}{place} (path {}): {}", query.path, query.cause)
    }
}
