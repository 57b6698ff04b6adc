//! The whole fabric's state, and the loop that runs its events.

use std::ops::{Index, IndexMut};
use std::time::Duration;

use fabric::{NodeId, PortId, Topology};
use mad::attr::Notice;
use mad::{Speed, Time};
use rustc_hash::FxHashMap;

use crate::card_queues::CardQueues;
use crate::hardware::{Board, Module};
use crate::listeners::Listeners;
use crate::node::{MELLANOX, NodeState, Port};
use crate::queue::{Event, EventQueue};
use crate::{Clock, Frame, Header, Options};

/// What the agents of all nodes have done so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    /// Subnet-management Get requests answered, by attribute.
    pub gets: FxHashMap<u16, u64>,
    /// Subnet-management Set requests answered, by attribute.
    pub sets: FxHashMap<u16, u64>,
    /// Those of the requests that were answered with an error status.
    pub refused: u64,
    /// Traps sent, resends included, by number.
    pub traps: FxHashMap<u16, u64>,
    /// Links that left the Armed or Active state.
    pub links_dropped: u64,
    /// Packets that the console's faults lost, delayed and delivered twice.
    pub lost: u64,
    pub delayed: u64,
    pub duplicated: u64,
    /// SMPs that found a node's management queue full.
    pub overflowed: u64,
}

impl Statistics {
    /// All subnet-management requests answered.
    pub fn smps(&self) -> u64 {
        self.gets.values().chain(self.sets.values()).sum()
    }
}

/// A trap that is sent again until it is repressed.
pub(crate) struct PendingTrap {
    pub tid: u64,
    pub notice: Notice,
}

pub(crate) struct Network {
    /// The nodes' identities and cables. LIDs and rates are in `nodes`.
    pub topology: Topology,
    pub nodes: Vec<NodeState>,
    pub options: Options,
    pub now: Time,
    pub queue: EventQueue,
    pub random: fastrand::Rng,
    pub statistics: Statistics,
    /// Whether to log links and traps.
    pub verbose: bool,
    /// The traps that each end port has not had repressed.
    pub traps: FxHashMap<PortId, Vec<PendingTrap>>,
    /// When the M_Key protection of an end port ends, unless its manager calls.
    pub leases: FxHashMap<PortId, Time>,
    /// The port that each unplugged port was last cabled to.
    pub former_peers: FxHashMap<PortId, PortId>,
    /// What the console has changed of nodes and of the ends of cables.
    pub boards: FxHashMap<NodeId, Board>,
    pub modules: FxHashMap<PortId, Module>,
    pub listeners: Listeners,
    /// By each card's first port.
    pub cards: FxHashMap<PortId, CardQueues>,
    /// The cards' ports that are up on the one Ethernet segment.
    pub ethernet: Vec<PortId>,
    /// While it is `Some`, the exit and the entry of each link that a packet crosses are noted here.
    pub trail: Option<Vec<[PortId; 2]>>,
    /// Numbers traps and series of flaps.
    serial: u64,
    #[expect(clippy::vec_box, reason = "frames move between queues by pointer")]
    spare_frames: Vec<Box<Frame>>,
}

impl Network {
    /// The fabric just after power-on, with every cable trained.
    pub fn new(mut topology: Topology, options: Options) -> Self {
        name_fdr10_devices(&mut topology);
        let nodes = topology.nodes().map(|(_, node)| NodeState::new(node, &options)).collect();
        let links: Vec<_> = topology.links().collect();
        let mut network = Self {
            topology,
            nodes,
            now: if options.clock == Clock::Real { Time::now() } else { Time::ZERO },
            queue: EventQueue::default(),
            random: fastrand::Rng::with_seed(options.seed),
            options,
            statistics: Statistics::default(),
            verbose: false,
            traps: FxHashMap::default(),
            leases: FxHashMap::default(),
            former_peers: FxHashMap::default(),
            boards: FxHashMap::default(),
            modules: FxHashMap::default(),
            listeners: Listeners::default(),
            cards: FxHashMap::default(),
            ethernet: Vec::new(),
            trail: None,
            serial: 0,
            spare_frames: Vec::new(),
        };
        links.into_iter().for_each(|(end, _)| network.train(end));
        network
    }

    /// Runs the events that are due.
    pub fn settle(&mut self) {
        while let Some(event) = self.queue.pop_due(self.now) {
            match event {
                Event::Arrival(port, frame) | Event::Processed(port, None, frame) => self.deliver(port, frame),
                Event::Queued(port, exit, frame) => self.enqueue(port, exit, frame),
                Event::Processed(port, Some(exit), frame) => self.pass_on(port, exit, frame),
                Event::Trained(port) => self.train(port),
                Event::Trap(port, tid) => self.send_trap(port, tid),
                Event::Watchdog(port) => self.watchdog_expired(port),
                Event::Flap(port, series) => self.flap(port, series),
                Event::Alarm(card) => self.cards.get_mut(&card).into_iter().for_each(CardQueues::wake),
            }
        }
    }

    pub fn schedule(&mut self, after: Duration, event: Event) {
        self.queue.push(self.now + after, event);
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// A frame in a buffer that has been used before, if there is one.
    pub fn frame(&mut self, header: Header, payload: &[u8]) -> Box<Frame> {
        let mut frame = self.spare_frames.pop().unwrap_or_default();
        frame.header = header;
        (frame.pkey_index, frame.followers) = (0, 0);
        frame.payload.clear();
        frame.payload.extend_from_slice(payload);
        frame
    }

    pub fn recycle(&mut self, mut frame: Box<Frame>) {
        // Otherwise every buffer would in time grow to the size of a run.
        if self.spare_frames.len() >= 64 {
            frame.payload.clear();
            frame.payload.shrink_to(4096);
        }
        self.spare_frames.push(frame);
    }

    /// The port that holds the LID and the keys for `port`.
    pub fn end_port(&self, port: PortId) -> PortId {
        if self.is_switch(port.node) { port.node.port(0) } else { port }
    }

    pub fn is_switch(&self, node: NodeId) -> bool {
        self[node].switch.is_some()
    }

    /// The ports of a node, with port 0 if it is a switch.
    pub fn ports_of(&self, node: NodeId) -> impl Iterator<Item = PortId> + use<> {
        (u8::from(!self.is_switch(node))..=self[node].port_count()).map(move |number| node.port(number))
    }

    pub fn gid(&self, port: PortId, index: u8) -> u128 {
        let alias = self[port].aliases.get(usize::from(index)).copied().unwrap_or(0);
        let guid = if index == 0 { self.topology[port].guid } else { alias };
        u128::from(self[port].info.gid_prefix()) << 64 | u128::from(guid)
    }
}

/// Tools ask about FDR10 only on Mellanox devices (rdma-core libibnetdisc/ibnetdisc.c
/// `is_mlnx_ext_port_info_supported`), so a nameless device with such a link becomes a SwitchX or a ConnectX-3.
fn name_fdr10_devices(topology: &mut Topology) {
    for node in (0..topology.len() as u32).map(NodeId) {
        let node = &mut topology[node];
        let has_fdr10 = node.ports().iter().any(|port| port.peer().is_some() && port.rate.speed == Speed::Fdr10);
        if has_fdr10 && node.device_id == 0 {
            node.vendor_id = MELLANOX;
            node.device_id = if node.is_switch() { 0xc738 } else { 0x1003 };
        }
    }
}

impl Index<NodeId> for Network {
    type Output = NodeState;
    fn index(&self, node: NodeId) -> &NodeState {
        &self.nodes[node.index()]
    }
}

impl IndexMut<NodeId> for Network {
    fn index_mut(&mut self, node: NodeId) -> &mut NodeState {
        &mut self.nodes[node.index()]
    }
}

impl Index<PortId> for Network {
    type Output = Port;
    fn index(&self, port: PortId) -> &Port {
        &self[port.node].ports[usize::from(port.number)]
    }
}

impl IndexMut<PortId> for Network {
    fn index_mut(&mut self, port: PortId) -> &mut Port {
        &mut self[port.node].ports[usize::from(port.number)]
    }
}
