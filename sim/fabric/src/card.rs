//! The place of one host, taken by an adapter model.

use fabric::{Node, NodeId, PortId};
use mad::NodeKind;
use mad::attr::capability;

use crate::card_queues::{CardQueues, Change, PortEvent};
use crate::counters::Counter;
use crate::network::Network;
use crate::node::{MELLANOX, NodeState};
use crate::{Error, Frame};

/// A card that does not collect its frames or events loses those beyond these numbers.
const MOST_FRAMES: usize = 16_384;
const MOST_EVENTS: usize = 1024;

/// What a card brings to the node that it replaces. The GUIDs, the description and the cables stay the node's.
#[derive(Clone, Copy, Debug)]
pub struct CardIdentity {
    pub ports: u8,
    pub device_id: u16,
    pub revision: u32,
    pub capability_mask: u32,
    /// As PortInfo codes it: 4 is VL0 to VL7.
    pub vl_cap: u8,
    /// As PortInfo codes it: 5 is 4096 bytes.
    pub mtu_cap: u8,
    /// The sizes of each port's tables.
    pub pkeys: u16,
    pub guids: u8,
}

impl Network {
    /// The card that has this port, and its own number for the port.
    pub fn card_at(&mut self, port: PortId) -> Option<(&mut CardQueues, u8)> {
        let first = if self.cards.contains_key(&port) { port } else { port.node.port(1) };
        let (card, index) = (self.cards.get_mut(&first)?, port.number.checked_sub(first.number)?);
        (index < card.ports).then(|| (card, index + 1))
    }

    /// Whether a card has taken the node's place.
    pub fn is_replaced(&self, node: NodeId) -> bool {
        self.cards.get(&node.port(1)).is_some_and(|card| !card.is_overlay)
    }

    pub fn tell_card(&mut self, port: PortId, change: Change) {
        if let Some((card, port)) = self.card_at(port).filter(|(card, _)| card.events.len() < MOST_EVENTS) {
            card.events.push_back(PortEvent { port, change });
            card.wake();
        }
    }

    pub fn hand_to_card(&mut self, port: PortId, mut frame: Box<Frame>) {
        if let Some((card, number)) = self.card_at(port).filter(|(card, _)| card.frames.len() < MOST_FRAMES) {
            frame.port = number;
            card.frames.push_back(frame);
            return card.wake();
        }
        self[port].counters.add(Counter::VL15_DROPPED, frame.header.is_management().into());
        self.recycle(frame);
    }

    /// Puts a card with closed ports in the place of a host.
    pub fn install_card(&mut self, id: NodeId, identity: &CardIdentity) -> Result<(), Error> {
        let name = self.topology.node_name(id);
        let old = self.topology[id].clone();
        if old.kind != NodeKind::Adapter {
            return Err(Error::NotAHost(name));
        }
        if self.ports_of(id).any(|port| self.cards.contains_key(&port) || self.listeners.is_used(port)) {
            return Err(Error::Occupied(name));
        }
        if identity.ports == 1 && old.cables().any(|(number, _)| number > 1) {
            self.split_host(id);
            return self.install_card(id, identity);
        }
        if let Some((port, _)) = old.cables().find(|(number, _)| *number > identity.ports) {
            return Err(Error::TooManyPorts { node: name, port, ports: identity.ports });
        }
        for port in self.ports_of(id) {
            self.drop_link(port);
            self.topology.disconnect(port);
            self.former_peers.retain(|from, to| from.node != id && to.node != id);
        }
        let mut node = Node::new(old.kind, old.guid, identity.ports, old.description.clone());
        (node.id, node.system_guid) = (old.id.clone(), old.system_guid);
        (node.vendor_id, node.device_id) = (MELLANOX, identity.device_id);
        self.topology[id] = node;
        for number in 1..=identity.ports {
            let port = id.port(number);
            self.topology[port].guid = old.port(number).map_or_else(|| self.unused_guid(port), |given| given.guid);
        }
        for (number, peer) in old.cables() {
            // This fails only for the second end of a cable between the card's own ports.
            let _ = self.topology.connect(id.port(number), peer, old.ports()[usize::from(number)].rate);
        }
        self[id] = NodeState::new(&self.topology[id], &self.options);
        (self[id].revision, self[id].pkey_capacity) = (identity.revision, identity.pkeys);
        self.cards.insert(id.port(1), CardQueues { ports: identity.ports, ..CardQueues::default() });
        self.reset_card(id, identity);
        Ok(())
    }

    /// Leaves a host its first cable, on port 1. Each other cable goes to a new host, as the other PCI function of a
    /// two-port mlx5 card is a node of its own.
    fn split_host(&mut self, id: NodeId) {
        let old = self.topology[id].clone();
        for (index, (number, peer)) in old.cables().enumerate().filter(|(_, (number, _))| *number > 1) {
            let (given, mut node) = (&old.ports()[usize::from(number)], id);
            self.drop_link(id.port(number));
            self.topology.disconnect(id.port(number));
            if index > 0 {
                let mut other = Node::new(old.kind, given.guid, 1, format!("{} port {number}", old.description));
                (other.system_guid, other.vendor_id, other.device_id) = (old.system_guid, old.vendor_id, old.device_id);
                node = self.topology.add(other);
            }
            self.topology[node.port(1)].guid = given.guid;
            // Both ends were freed just now.
            let _ = self.topology.connect(node.port(1), peer, given.rate);
            if index > 0 {
                self.nodes.push(NodeState::new(&self.topology[node], &self.options));
                self.train(node.port(1));
            }
        }
    }

    /// The first GUID from the port's own up that no other port has.
    fn unused_guid(&self, port: PortId) -> u64 {
        let is_taken = |guid| {
            self.topology.nodes().any(|(id, node)| {
                let others = (1..=node.port_count()).map(|number| id.port(number)).filter(|other| *other != port);
                node.guid == guid || others.map(|other| self.topology[other].guid).any(|held| held == guid)
            })
        };
        let mut guid = self.topology[port].guid;
        while is_taken(guid) {
            guid = guid.wrapping_add(1);
        }
        guid
    }

    pub fn reset_card(&mut self, node: NodeId, identity: &CardIdentity) {
        self.ethernet.retain(|port| port.node != node);
        for port in self.ports_of(node) {
            self[port].closed = true;
            self.drop_link(port);
            self.limit_port(port, Some(identity.vl_cap), Some(identity.mtu_cap));
            self.forget_port(port);
            self[port].info.set_guid_cap(identity.guids);
            let mask = self.card_capabilities(port, identity.capability_mask);
            self[port].info.set_capability_mask(mask);
        }
        if let Some(card) = self.cards.get_mut(&node.port(1)) {
            card.frames.clear();
            card.events.clear();
        }
    }

    /// A link keeps the rate that the topology gave it, so the port must go on advertising that rate.
    pub fn card_capabilities(&self, port: PortId, mask: u32) -> u32 {
        mask & !capability::CAPABILITY_MASK_2 | self[port].link_capabilities().0
    }
}
