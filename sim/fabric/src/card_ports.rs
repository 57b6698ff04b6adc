//! What an adapter model sees of the fabric.

use fabric::{NodeId, PortId};
use mad::attr::{GuidInfo, NodeInfo, PKeyTable, PortInfo};
use mad::{Attribute, MAD_SIZE, NodeKind, Packet, PortError, Time, class, status};

use crate::card_queues::{CardQueues, PortEvent};
use crate::frame::ETHERNET;
use crate::network::Network;
use crate::queue::Event;
use crate::simulator::Awaited;
use crate::{CardIdentity, Clock, Error, Frame, Header, MadSource, Simulator};

/// A card's ports, and the firmware's agents behind them. Port numbers that the card does not have are ignored, and
/// read as zeros.
pub struct CardPorts {
    simulator: Simulator,
    first: PortId,
    identity: CardIdentity,
    is_overlay: bool,
}

impl Simulator {
    /// Puts a card in the place of a host. Its links are down until it opens them.
    pub fn attach_card(&self, node: NodeId, identity: &CardIdentity) -> Result<CardPorts, Error> {
        self.lock().install_card(node, identity)?;
        Ok(CardPorts { simulator: self.clone(), first: node.port(1), identity: *identity, is_overlay: false })
    }

    /// Gives a host's ports, from `first` on, a card's queue pairs. The host keeps its agents, its programs' wires and
    /// the state of its ports, so the subnet notices nothing. The card gets the ports' events, and every packet that is
    /// not for QP0 or QP1. It has no more ports than the host.
    pub fn overlay_card(&self, first: PortId, identity: &CardIdentity) -> Result<CardPorts, Error> {
        let mut network = self.lock();
        let name = network.topology.node_name(first.node);
        if network.topology[first.node].kind != NodeKind::Adapter || !network[first.node].has_port(first.number) {
            return Err(Error::NotAHost(name));
        }
        if network.card_at(first).is_some() {
            return Err(Error::Occupied(name));
        }
        let ports = identity.ports.min(network[first.node].port_count() - (first.number - 1));
        network.cards.insert(first, CardQueues { ports, is_overlay: true, ..CardQueues::default() });
        Ok(CardPorts {
            simulator: self.clone(),
            first,
            identity: CardIdentity { ports, ..*identity },
            is_overlay: true,
        })
    }

    /// Sleeps, as a driver does between interrupts, until the fabric has something for the card in `node` or the
    /// deadline has come. On the real clock it returns at once.
    pub fn wait_for_card(&self, node: NodeId, deadline: Time) -> Result<(), PortError> {
        if self.clock() == Clock::Jumping {
            self.sleep_until(Awaited::Card(node), deadline)?;
        }
        self.lock_if_alive()?.cards.entry(node.port(1)).and_modify(|card| card.woken = false);
        Ok(())
    }
}

impl CardPorts {
    pub fn simulator(&self) -> &Simulator {
        &self.simulator
    }

    pub fn node(&self) -> NodeId {
        self.first.node
    }

    pub fn port_count(&self) -> u8 {
        self.identity.ports
    }

    fn on_port<T: Default>(&self, number: u8, action: impl FnOnce(&mut Network, PortId) -> T) -> T {
        self.port_id(number).map(|port| action(&mut self.simulator.lock(), port)).unwrap_or_default()
    }

    fn port_id(&self, number: u8) -> Option<PortId> {
        (1..=self.identity.ports).contains(&number).then(|| self.node().port(self.first.number + (number - 1)))
    }

    /// An overlay leaves the settings of a port to its host.
    fn set_port(&self, number: u8, action: impl FnOnce(&mut Network, PortId)) {
        if !self.is_overlay {
            self.on_port(number, action);
        }
    }

    pub fn node_guid(&self) -> u64 {
        self.simulator.lock().topology[self.node()].guid
    }

    pub fn system_guid(&self) -> u64 {
        self.simulator.lock().topology[self.node()].system_guid
    }

    pub fn port_guid(&self, port: u8) -> u64 {
        self.on_port(port, |network, port| network.topology[port].guid)
    }

    pub fn port_info(&self, port: u8) -> PortInfo {
        self.on_port(port, |network, port| network[port].info).with_local_port(port)
    }

    pub fn cabled(&self, port: u8) -> bool {
        self.on_port(port, |network, port| network.topology.peer(port).is_some())
    }

    pub fn pkey(&self, port: u8, index: u16) -> u16 {
        self.port_id(port).map_or(0, |port| self.simulator.lock_untimed()[port].pkey(index))
    }

    /// Opens or closes a port. An open port with a live cable is in Init at once.
    pub fn set_link(&self, port: u8, open: bool) {
        self.set_port(port, |network, port| {
            network[port].closed = !open;
            if open { network.train(port) } else { network.drop_link(port) }
        });
    }

    pub fn set_capability_mask(&self, port: u8, mask: u32) {
        self.set_port(port, |network, port| network.set_capability_mask(port, network.card_capabilities(port, mask)));
    }

    pub fn set_vl_cap(&self, port: u8, code: u8) {
        self.set_port(port, |network, port| network.limit_port(port, Some(code), None));
    }

    pub fn set_mtu_cap(&self, port: u8, code: u8) {
        self.set_port(port, |network, port| network.limit_port(port, None, Some(code)));
    }

    /// Closes the ports, and forgets their settings and whatever has not been collected.
    pub fn reset(&self) {
        self.set_port(1, |network, port| network.reset_card(port.node, &self.identity));
    }

    /// Sends a packet. One for the port's own LID comes straight back.
    pub fn send(&self, port: u8, header: &Header, payload: &[u8]) {
        self.on_port(port, |network, port| {
            let frame = network.frame(*header, payload);
            network.transmit(port, frame);
        });
    }

    /// Sends `payload` as packets of `size` bytes each, which have this header but for a rising PSN. They may arrive as one
    /// frame with [followers](Frame::followers).
    pub fn send_run(&self, port: u8, header: &Header, payload: &[u8], size: usize) {
        self.on_port(port, |network, port| network.transmit_run(port, header, payload, size));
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
        self.simulator.lock().queue.push(time, Event::Alarm(self.first));
    }

    /// Takes the next packet that arrived on any port, in exchange for the buffer in `frame`.
    pub fn receive(&self, frame: &mut Frame) -> bool {
        let mut network = self.simulator.lock_untimed();
        let Some(mut next) = network.cards.get_mut(&self.first).and_then(|card| card.frames.pop_front()) else {
            return false;
        };
        std::mem::swap(frame, &mut next);
        network.recycle(next);
        true
    }

    pub fn next_event(&self) -> Option<PortEvent> {
        self.simulator.lock().cards.get_mut(&self.first)?.events.pop_front()
    }

    /// Gives a request to the port's agents. Returns whether `mad` is now a response; setting its direction bit and
    /// hop pointer is left to the driver.
    pub fn process_mad(&self, port: u8, mad: &mut [u8; MAD_SIZE], source: MadSource) -> bool {
        let mut packet = Packet(*mad);
        let answered = self.on_port(port, |network, at| match self.is_overlay {
            true => ask_hosts_agent(network, at, port, &mut packet, source),
            false => network.ask_agent(at, &mut packet, source),
        });
        *mad = packet.0;
        answered
    }

    /// Has `waker` called whenever a frame or an event is queued. The fabric is locked meanwhile, so it may only signal.
    pub fn set_waker(&self, waker: Box<dyn Fn() + Send>) {
        if let Some(card) = self.simulator.lock().cards.get_mut(&self.first) {
            card.waker = Some(waker);
        }
    }
}

/// Asks for an overlay, which calls the host's port `number`, and whose tables may be longer than the host's.
fn ask_hosts_agent(network: &mut Network, at: PortId, number: u8, packet: &mut Packet, source: MadSource) -> bool {
    let attribute = class::is_subnet_management(packet.class()).then(|| packet.attribute());
    if attribute == Some(PortInfo::ID) && packet.modifier() & 0xff == number.into() {
        packet.set_modifier(packet.modifier() & !0xff | u32::from(at.number));
    }
    let answered = network.ask_agent(at, packet, source);
    match attribute {
        Some(PKeyTable::ID | GuidInfo::ID) if packet.status() == status::INVALID_VALUE => {
            packet.set_status_word(0);
            packet.data_mut()[..64].fill(0);
        }
        Some(NodeInfo::ID) => *packet = packet.with_payload(&packet.payload::<NodeInfo>().with_local_port(number)),
        _ => {}
    }
    answered
}

impl Drop for CardPorts {
    fn drop(&mut self) {
        if self.is_overlay {
            self.simulator.lock().cards.remove(&self.first);
        }
    }
}
