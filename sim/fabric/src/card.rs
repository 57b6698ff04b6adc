//! The place of one host, taken by an adapter model.

use fabric::{Node, NodeId, PortId};
use mad::attr::{PortInfo, capability};
use mad::{MAD_SIZE, NodeKind, Packet, PortError, Time};

use crate::card_queues::{CardQueues, Change, PortEvent};
use crate::counters::Counter;
use crate::frame::ETHERNET;
use crate::network::Network;
use crate::node::{MELLANOX, NodeState};
use crate::queue::Event;
use crate::simulator::Awaited;
use crate::{Clock, Error, Frame, Header, MadSource, Simulator};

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
    pub fn tell_card(&mut self, port: PortId, change: Change) {
        if let Some(card) = self.cards.get_mut(&port.node).filter(|card| card.events.len() < MOST_EVENTS) {
            card.events.push_back(PortEvent { port: port.number, change });
            card.wake();
        }
    }

    pub fn hand_to_card(&mut self, port: PortId, mut frame: Box<Frame>) {
        frame.port = port.number;
        if let Some(card) = self.cards.get_mut(&port.node).filter(|card| card.frames.len() < MOST_FRAMES) {
            card.frames.push_back(frame);
            return card.wake();
        }
        self[port].counters.add(Counter::VL15_DROPPED, frame.header.is_management().into());
        self.recycle(frame);
    }

    /// Puts a card with closed ports in the place of a host.
    fn install_card(&mut self, id: NodeId, identity: &CardIdentity) -> Result<(), Error> {
        let name = self.topology.node_name(id);
        let old = self.topology[id].clone();
        if old.kind != NodeKind::Adapter {
            return Err(Error::NotAHost(name));
        }
        if self.cards.contains_key(&id) || self.ports_of(id).any(|port| self.listeners.is_used(port)) {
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
        self.cards.insert(id, CardQueues::default());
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

    fn reset_card(&mut self, node: NodeId, identity: &CardIdentity) {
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
        if let Some(card) = self.cards.get_mut(&node) {
            card.frames.clear();
            card.events.clear();
        }
    }

    /// A link keeps the rate that the topology gave it, so the port must go on advertising that rate.
    fn card_capabilities(&self, port: PortId, mask: u32) -> u32 {
        mask & !capability::CAPABILITY_MASK_2 | self[port].link_capabilities().0
    }
}

/// A card's ports, and the firmware's agents behind them. Port numbers that the card does not have are ignored, and
/// read as zeros.
pub struct CardPorts {
    simulator: Simulator,
    node: NodeId,
    identity: CardIdentity,
}

impl Simulator {
    /// Puts a card in the place of a host. Its links are down until it opens them.
    pub fn attach_card(&self, node: NodeId, identity: &CardIdentity) -> Result<CardPorts, Error> {
        self.lock().install_card(node, identity)?;
        Ok(CardPorts { simulator: self.clone(), node, identity: *identity })
    }

    /// Sleeps, as a driver does between interrupts, until the fabric has something for the card in `node` or the
    /// deadline has come. On the real clock it returns at once.
    pub fn wait_for_card(&self, node: NodeId, deadline: Time) -> Result<(), PortError> {
        if self.clock() == Clock::Jumping {
            self.sleep_until(Awaited::Card(node), deadline)?;
        }
        self.lock_if_alive()?.cards.entry(node).and_modify(|card| card.woken = false);
        Ok(())
    }
}

impl CardPorts {
    pub fn simulator(&self) -> &Simulator {
        &self.simulator
    }

    pub fn node(&self) -> NodeId {
        self.node
    }

    fn on_port<T: Default>(&self, number: u8, action: impl FnOnce(&mut Network, PortId) -> T) -> T {
        if (1..=self.identity.ports).contains(&number) {
            action(&mut self.simulator.lock(), self.node.port(number))
        } else {
            T::default()
        }
    }

    pub fn node_guid(&self) -> u64 {
        self.simulator.lock().topology[self.node].guid
    }

    pub fn system_guid(&self) -> u64 {
        self.simulator.lock().topology[self.node].system_guid
    }

    pub fn port_guid(&self, port: u8) -> u64 {
        self.on_port(port, |network, port| network.topology[port].guid)
    }

    pub fn port_info(&self, port: u8) -> PortInfo {
        self.on_port(port, |network, port| network[port].info.with_local_port(port.number))
    }

    pub fn cabled(&self, port: u8) -> bool {
        self.on_port(port, |network, port| network.topology.peer(port).is_some())
    }

    pub fn pkey(&self, port: u8, index: u16) -> u16 {
        self.on_port(port, |network, port| network[port].pkey(index))
    }

    /// Opens or closes a port. An open port with a live cable is in Init at once.
    pub fn set_link(&self, port: u8, open: bool) {
        self.on_port(port, |network, port| {
            network[port].closed = !open;
            if open { network.train(port) } else { network.drop_link(port) }
        });
    }

    pub fn set_capability_mask(&self, port: u8, mask: u32) {
        self.on_port(port, |network, port| network.set_capability_mask(port, network.card_capabilities(port, mask)));
    }

    pub fn set_vl_cap(&self, port: u8, code: u8) {
        self.on_port(port, |network, port| network.limit_port(port, Some(code), None));
    }

    pub fn set_mtu_cap(&self, port: u8, code: u8) {
        self.on_port(port, |network, port| network.limit_port(port, None, Some(code)));
    }

    /// Closes the ports, and forgets their settings and whatever has not been collected.
    pub fn reset(&self) {
        self.simulator.lock().reset_card(self.node, &self.identity);
    }

    /// Sends a packet. One for the port's own LID comes straight back.
    pub fn send(&self, port: u8, header: &Header, payload: &[u8]) {
        self.on_port(port, |network, port| {
            let frame = network.frame(*header, payload);
            network.transmit(port, frame);
        });
    }

    /// Hands the card a packet of its own, which never reaches the link and is not counted.
    pub fn loop_back(&self, port: u8, header: &Header, pkey_index: u16, payload: &[u8]) {
        self.on_port(port, |network, port| {
            let mut frame = network.frame(*header, payload);
            frame.pkey_index = pkey_index;
            network.hand_to_card(port, frame);
        });
    }

    /// Joins or leaves the Ethernet segment that all the fabric's cards share.
    pub fn set_ethernet_link(&self, port: u8, up: bool) {
        self.on_port(port, |network, port| {
            network.ethernet.retain(|other| *other != port);
            network.ethernet.extend(up.then_some(port));
        });
    }

    /// Every other port on the segment gets the frame, as from a hub.
    pub fn send_ethernet(&self, port: u8, frame: &[u8]) {
        self.on_port(port, |network, port| {
            let count = if network.ethernet.contains(&port) { network.ethernet.len() } else { 0 };
            for index in 0..count {
                let other = network.ethernet[index];
                if other != port {
                    let copy = network.frame(Header { opcode: ETHERNET, ..Header::default() }, frame);
                    network.hand_to_card(other, copy);
                }
            }
        });
    }

    /// Schedules a call of the waker, for the card's own timers.
    pub fn wake_at(&self, time: Time) {
        self.simulator.lock().queue.push(time, Event::Alarm(self.node));
    }

    /// Takes the next packet that arrived on any port, in exchange for the buffer in `frame`.
    pub fn receive(&self, frame: &mut Frame) -> bool {
        let mut network = self.simulator.lock();
        let Some(mut next) = network.cards.get_mut(&self.node).and_then(|card| card.frames.pop_front()) else {
            return false;
        };
        std::mem::swap(frame, &mut next);
        network.recycle(next);
        true
    }

    pub fn next_event(&self) -> Option<PortEvent> {
        self.simulator.lock().cards.get_mut(&self.node)?.events.pop_front()
    }

    /// Gives a request to the port's agents. Returns whether `mad` is now a response; setting its direction bit and
    /// hop pointer is left to the driver.
    pub fn process_mad(&self, port: u8, mad: &mut [u8; MAD_SIZE], source: MadSource) -> bool {
        let mut packet = Packet(*mad);
        let answered = self.on_port(port, |network, port| network.ask_agent(port, &mut packet, source));
        *mad = packet.0;
        answered
    }

    /// Has `waker` called whenever a frame or an event is queued. The fabric is locked meanwhile, so it may only signal.
    pub fn set_waker(&self, waker: Box<dyn Fn() + Send>) {
        if let Some(card) = self.simulator.lock().cards.get_mut(&self.node) {
            card.waker = Some(waker);
        }
    }
}
