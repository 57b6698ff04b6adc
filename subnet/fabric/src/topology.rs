//! The graph of nodes, ports and cables.

use std::ops::{Index, IndexMut, RangeInclusive};
use std::sync::Arc;

use mad::{NodeKind, Rate, Speed, Width, number};
use rustc_hash::FxHashMap;

use crate::text;

/// The highest unicast LID (`IB_LID_UCAST_END_HO` in OpenSM's ib_types.h).
pub const LAST_UNICAST_LID: u16 = mad::lid::LAST_UNICAST;

/// The most ports a node can have: in a forwarding table, 255 means "no route".
pub const MOST_PORTS: u8 = 254;

/// A node's place in its [`Topology`]. Ids are dense, in the order the nodes were added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u32);

impl NodeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub fn port(self, number: u8) -> PortId {
        PortId { node: self, number }
    }
}

/// One port of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortId {
    pub node: NodeId,
    pub number: u8,
}

/// A port. A switch has its LID and LMC on port 0 only, and its port GUID on every port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub guid: u64,
    /// The base LID, or 0 for none.
    pub lid: u16,
    pub lmc: u8,
    /// The rate of the link, or of the last link this port had.
    pub rate: Rate,
    peer: Option<PortId>,
}

impl Port {
    /// The other end of the cable.
    pub fn peer(&self) -> Option<PortId> {
        self.peer
    }

    /// The unicast LIDs that the port answers to; empty if it has none.
    pub fn lids(&self) -> RangeInclusive<u16> {
        let last = self.lid.saturating_add((1 << self.lmc.min(7)) - 1).min(LAST_UNICAST_LID);
        self.lid.max(1)..=if self.lid == 0 { 0 } else { last }
    }
}

/// A switch, a channel adapter or a router.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub kind: NodeKind,
    pub guid: u64,
    pub system_guid: u64,
    pub vendor_id: u32,
    pub device_id: u16,
    /// As the node or the file gave it. Show it through [`text::printable`].
    pub description: String,
    /// The name that a topology file knows the node by, such as `S-0002c903007b78b0`.
    pub id: String,
    pub enhanced_port0: bool,
    ports: Vec<Port>,
}

impl Node {
    /// A node with no cables and no LIDs, and the id that `ibnetdiscover` would give it. A switch's
    /// ports share its GUID; on other nodes port N has `guid + N`.
    pub fn new(kind: NodeKind, guid: u64, port_count: u8, description: impl Into<String>) -> Self {
        let port = |number: u8| Port {
            guid: if kind == NodeKind::Switch { guid } else { guid.wrapping_add(number.into()) },
            lid: 0,
            lmc: 0,
            rate: Rate { width: Width::X4, speed: Speed::Sdr },
            peer: None,
        };
        let letter = match kind {
            NodeKind::Switch => 'S',
            NodeKind::Router => 'R',
            NodeKind::Adapter => 'H',
        };
        Self {
            kind,
            guid,
            system_guid: guid,
            vendor_id: 0,
            device_id: 0,
            description: description.into(),
            id: format!("{letter}-{guid:016x}"),
            enhanced_port0: false,
            ports: (0..=port_count).map(port).collect(),
        }
    }

    pub fn is_switch(&self) -> bool {
        self.kind == NodeKind::Switch
    }

    /// Whether it is the adapter that a switch with SHARP has inside, and so no host. Not every file has device ids.
    pub fn is_aggregation_node(&self) -> bool {
        !self.is_switch() && (self.device_id == 0xcf09 || self.description.contains("Aggregation Node"))
    }

    /// The number of external ports, which count from 1.
    pub fn port_count(&self) -> u8 {
        (self.ports.len() - 1) as u8
    }

    /// The ports by number. Entry 0 means something on a switch only.
    pub fn ports(&self) -> &[Port] {
        &self.ports
    }

    pub(crate) fn ports_mut(&mut self) -> impl Iterator<Item = &mut Port> {
        self.ports.iter_mut()
    }

    pub fn port(&self, number: u8) -> Option<&Port> {
        self.ports.get(usize::from(number))
    }

    pub fn port_mut(&mut self, number: u8) -> Option<&mut Port> {
        self.ports.get_mut(usize::from(number))
    }

    /// Each cabled port's number and peer.
    pub fn cables(&self) -> impl Iterator<Item = (u8, PortId)> + '_ {
        (0..=u8::MAX).zip(&self.ports).filter_map(|(number, port)| Some((number, port.peer?)))
    }
}

/// Why two ports cannot be cabled together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConnectError {
    #[error("the node has no external port {}", .0.number)]
    NoSuchPort(PortId),
    #[error("port {} already has a cable", .0.number)]
    InUse(PortId),
    #[error("a port cannot be cabled to itself")]
    SamePort,
}

/// A fabric. Index it with a [`NodeId`] or a [`PortId`]. Cables always have two ends that agree;
/// GUIDs and LIDs need not be unique, because on a faulty fabric they are not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    /// Clones share them until one changes.
    nodes: Arc<Vec<Node>>,
    /// The port that the fabric was captured or discovered from.
    pub origin: Option<PortId>,
}

impl Topology {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a node, without any cables that it had in another topology.
    pub fn add(&mut self, mut node: Node) -> NodeId {
        node.ports.iter_mut().for_each(|port| port.peer = None);
        Arc::make_mut(&mut self.nodes).push(node);
        NodeId(self.nodes.len() as u32 - 1)
    }

    /// Cables two free external ports together.
    pub fn connect(&mut self, a: PortId, b: PortId, rate: Rate) -> Result<(), ConnectError> {
        for end in [a, b] {
            let port = self.port(end).filter(|_| end.number != 0);
            if port.ok_or(ConnectError::NoSuchPort(end))?.peer.is_some() {
                return Err(ConnectError::InUse(end));
            }
        }
        if a == b {
            return Err(ConnectError::SamePort);
        }
        for (end, peer) in [(a, b), (b, a)] {
            self[end].peer = Some(peer);
            self[end].rate = rate;
        }
        Ok(())
    }

    /// Pulls a cable and returns its other end.
    pub fn disconnect(&mut self, port: PortId) -> Option<PortId> {
        let peer = self.peer(port)?;
        self[port].peer = None;
        self[peer].peer = None;
        Some(peer)
    }

    /// A copy with only the nodes that `keep` accepts, which get new ids.
    pub fn retaining(&self, keep: impl Fn(NodeId) -> bool) -> Self {
        let mut kept = Self::new();
        let new_ids: Vec<_> = self.nodes().map(|(id, node)| keep(id).then(|| kept.add(node.clone()))).collect();
        let moved = |port: PortId| Some(new_ids[port.node.index()]?.port(port.number));
        for (a, b) in self.links().filter_map(|(a, b)| moved(a).zip(moved(b))) {
            kept[a].peer = Some(b);
            kept[b].peer = Some(a);
        }
        kept.origin = self.origin.and_then(moved);
        kept
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> + Clone {
        self.nodes.iter().enumerate().map(|(index, node)| (NodeId(index as u32), node))
    }

    pub fn switches(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> + Clone {
        self.nodes().filter(|(_, node)| node.is_switch())
    }

    pub fn port(&self, port: PortId) -> Option<&Port> {
        self.nodes.get(port.node.index())?.port(port.number)
    }

    pub fn peer(&self, port: PortId) -> Option<PortId> {
        self.port(port)?.peer
    }

    /// Every cable once, lower end first.
    pub fn links(&self) -> impl Iterator<Item = (PortId, PortId)> + '_ {
        self.nodes()
            .flat_map(|(id, node)| node.cables().map(move |(number, peer)| (id.port(number), peer)))
            .filter(|(a, b)| a < b)
    }

    /// The ports that need a LID: port 0 of each switch, and the cabled ports of other nodes.
    pub fn end_ports(&self) -> impl Iterator<Item = PortId> + '_ {
        self.nodes().flat_map(|(id, node)| {
            let numbers = if node.is_switch() { 0..=0 } else { 1..=node.port_count() };
            numbers.map(move |n| id.port(n)).filter(|&port| port.number == 0 || self[port].peer.is_some())
        })
    }

    /// The port that holds the LID for `port`: itself, or port 0 of its switch.
    pub fn end_port(&self, port: PortId) -> PortId {
        if self[port.node].is_switch() { port.node.port(0) } else { port }
    }

    /// For each node, the one in `other` with its GUID.
    pub fn counterparts(&self, other: &Self) -> Vec<Option<NodeId>> {
        let ids: FxHashMap<_, _> = other.nodes().map(|(id, node)| (node.guid, id)).collect();
        self.nodes.iter().map(|node| ids.get(&node.guid).copied()).collect()
    }

    /// The first node with this id, else this description, else this node or port GUID (`0x...`).
    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.matching(name).first().copied()
    }

    /// Every node that [`find`](Self::find) could mean. Descriptions are often shared.
    pub fn matching(&self, name: &str) -> Vec<NodeId> {
        let guid = number::hexadecimal(name).filter(|_| name.len() > 6);
        let has_port_guid = |node: &Node| node.ports[1..].iter().any(|port| Some(port.guid) == guid);
        let tests: [&dyn Fn(&Node) -> bool; 4] = [
            &|node| node.id == name,
            &|node| node.description == name,
            &|node| Some(node.guid) == guid,
            &has_port_guid,
        ];
        tests
            .iter()
            .map(|test| self.nodes().filter(|(_, node)| test(node)).map(|(id, _)| id).collect::<Vec<_>>())
            .find(|found| !found.is_empty())
            .unwrap_or_default()
    }

    /// A node for messages, safe to print: `"leaf-1" (0x0002c903007b78b0)`.
    pub fn node_name(&self, node: NodeId) -> String {
        format!("\"{}\" ({:#018x})", text::quotable(&self[node].description), self[node].guid)
    }

    /// A port for messages, safe to print: `"leaf-1" (0x0002c903007b78b0) port 3`.
    pub fn port_name(&self, port: PortId) -> String {
        format!("{} port {}", self.node_name(port.node), port.number)
    }
}

impl Index<NodeId> for Topology {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }
}

impl IndexMut<NodeId> for Topology {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut Arc::make_mut(&mut self.nodes)[id.index()]
    }
}

impl Index<PortId> for Topology {
    type Output = Port;

    fn index(&self, id: PortId) -> &Port {
        &self[id.node].ports[usize::from(id.number)]
    }
}

impl IndexMut<PortId> for Topology {
    fn index_mut(&mut self, id: PortId) -> &mut Port {
        &mut self[id.node].ports[usize::from(id.number)]
    }
}
