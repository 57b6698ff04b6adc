//! A fabric as the stock tools list it: raw attributes, with the nodes in libibnetdisc's order.
//!
//! A [`Scan`] is derived from what [`fabric::discovery`] found, or read from a cache file.

pub mod cache;
pub mod chassis;
pub mod link;
mod order;
mod scanner;
pub mod scope;

use std::collections::HashMap;
use std::ops::Deref;

use fabric::query::Target;
use mad::NodeKind;
use mad::attr::{MellanoxPortInfo, NodeDescription, NodeInfo, PortInfo, SwitchInfo};
use serde_json::{Value, json};

use super::dump;
use super::names::Names;
pub use scanner::Scanner;

#[derive(Clone, Default)]
pub struct Port {
    pub guid: u64,
    pub info: PortInfo,
    pub mellanox: MellanoxPortInfo,
    /// On a switch, port 0's.
    pub lid: u16,
    pub lmc: u8,
    /// The number on the front of a chassis, or zero.
    pub external: u8,
    /// The index of the node at the other end, and its port.
    peer: Option<(usize, u8)>,
}

pub struct Node {
    pub info: NodeInfo,
    pub description: NodeDescription,
    pub switch: SwitchInfo,
    /// The route by which it was found.
    pub route: Target,
    /// By number. A port that was never reached or did not answer is absent.
    ports: Vec<Option<Port>>,
}

impl Node {
    fn new(info: NodeInfo, route: Target) -> Self {
        let ports = vec![None; usize::from(info.port_count()) + 1];
        Self { info, description: Default::default(), switch: Default::default(), route, ports }
    }

    pub fn guid(&self) -> u64 {
        self.info.node_guid()
    }

    pub fn is_switch(&self) -> bool {
        self.info.is_switch()
    }

    /// One of three words, for an adapter, a switch or a router.
    pub fn kind_among<T>(&self, [adapter, switch, router]: [T; 3]) -> T {
        match self.info.kind() {
            Some(NodeKind::Switch) => switch,
            Some(NodeKind::Router) => router,
            _ => adapter,
        }
    }

    pub fn name(&self, names: &Names) -> String {
        names.of(self.guid(), &self.description)
    }

    /// A switch's LID and LMC; zeros on other nodes.
    pub fn switch_lid(&self) -> (u16, u8) {
        self.ports[0].as_ref().map_or((0, 0), |port| (port.lid, port.lmc))
    }
}

#[derive(Default)]
pub struct Scan {
    /// In the order found, starting with the origin.
    nodes: Vec<Node>,
    by_guid: HashMap<u64, usize>,
    pub hops: u32,
    /// The number of queries in stock's scan.
    pub queries: usize,
}

impl Scan {
    fn add(&mut self, node: Node) -> usize {
        self.by_guid.insert(node.guid(), self.nodes.len());
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn port_mut(&mut self, (node, number): (usize, u8)) -> Option<&mut Port> {
        self.nodes.get_mut(node)?.ports.get_mut(usize::from(number))?.as_mut()
    }

    pub fn at(&self, index: usize) -> NodeRef<'_> {
        NodeRef { scan: self, index }
    }

    /// The node that the scan started from. A scan is never empty.
    pub fn origin(&self) -> NodeRef<'_> {
        self.at(0)
    }

    /// The last found comes first.
    pub fn nodes(&self) -> impl Iterator<Item = NodeRef<'_>> + Clone {
        (0..self.nodes.len()).rev().map(|index| self.at(index))
    }

    pub fn nodes_of(&self, kind: NodeKind) -> impl Iterator<Item = NodeRef<'_>> + Clone {
        self.nodes().filter(move |node| node.info.kind() == Some(kind))
    }

    pub fn node(&self, guid: u64) -> Option<NodeRef<'_>> {
        self.by_guid.get(&guid).map(|index| self.at(*index))
    }

    pub fn node_with_port(&self, guid: u64) -> Option<NodeRef<'_>> {
        self.nodes().find(|node| node.all_ports().any(|port| port.guid == guid))
    }
}

/// A node, with the way to its neighbours.
#[derive(Clone, Copy)]
pub struct NodeRef<'a> {
    scan: &'a Scan,
    pub index: usize,
}

impl Deref for NodeRef<'_> {
    type Target = Node;
    fn deref(&self) -> &Node {
        &self.scan.nodes[self.index]
    }
}

impl<'a> NodeRef<'a> {
    pub fn port(self, number: u8) -> Option<PortRef<'a>> {
        let port = self.scan.nodes[self.index].ports.get(usize::from(number))?.as_ref()?;
        Some(PortRef { node: self, number, port })
    }

    /// With a switch's port 0.
    pub fn all_ports(self) -> impl DoubleEndedIterator<Item = PortRef<'a>> {
        (0..=self.info.port_count()).filter_map(move |number| self.port(number))
    }

    pub fn ports(self) -> impl DoubleEndedIterator<Item = PortRef<'a>> {
        self.all_ports().filter(|port| port.number != 0)
    }

    /// Each cabled port, and its peer.
    pub fn cables(self) -> impl Iterator<Item = (PortRef<'a>, PortRef<'a>)> {
        self.ports().filter_map(|port| Some((port, port.peer()?)))
    }

    pub fn json(self, names: &Names, ports: impl Iterator<Item = PortRef<'a>>) -> Value {
        json!({
            "kind": self.kind_among(KINDS),
            "guid": dump::guid(self.guid()),
            "name": self.name(names),
            "description": fabric::text::from_field(&self.description.0),
            "system_guid": dump::guid(self.info.system_guid()),
            "vendor_id": self.info.vendor_id(),
            "device_id": self.info.device_id(),
            "port_count": self.info.port_count(),
            "ports": ports.map(|port| port.json(names)).collect::<Value>(),
        })
    }
}

/// The kinds of node in JSON.
pub const KINDS: [&str; 3] = ["adapter", "switch", "router"];

/// A port, with the way to its node and its peer.
#[derive(Clone, Copy)]
pub struct PortRef<'a> {
    pub node: NodeRef<'a>,
    pub number: u8,
    port: &'a Port,
}

impl Deref for PortRef<'_> {
    type Target = Port;
    fn deref(&self) -> &Port {
        self.port
    }
}

impl PortRef<'_> {
    pub fn peer(self) -> Option<Self> {
        let (node, number) = self.port.peer?;
        self.node.scan.at(node).port(number)
    }
}

/// One line's worth of a comparison of two scans, for JSON.
pub fn difference(side: Side, node: NodeRef, port: Option<PortRef>, names: &Names) -> Value {
    json!({
        "side": if side == Side::Old { "old" } else { "new" },
        "guid": dump::guid(node.guid()),
        "name": node.name(names),
        "port": port.map(|port| port.json(names)),
    })
}

/// One of two scans that are compared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Old,
    New,
}

impl Side {
    pub fn prefix(self) -> &'static str {
        if self == Self::Old { "< " } else { "> " }
    }
}
