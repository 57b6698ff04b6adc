//! The state machine that walks the fabric.
//!
//! Each cable between switches is probed from both ends. A second switch with a known GUID then
//! shows as two ends that disagree.

use std::sync::Arc;

use mad::attr::{MellanoxPortInfo, NodeDescription, NodeInfo, PortInfo, SwitchInfo};
use mad::{Attribute, DirectedPath, Packet, Patience, PortState, Speed, Time, method};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Cause, Discovered, Duplicate, Error, Failure, Finished, NodeData, Options, PortData, Queue, Unanswered};
use crate::{NodeId, PortId};

/// More than can have LIDs. Any node can claim to be a switch with ever new ones behind it.
const MOST_NODES: usize = 1 << 16;

/// An earlier discovery, still trusted wherever a switch reports no change of port state.
/// Looking again then costs one SMP for each switch, and more only around what changed.
pub struct Earlier {
    pub fabric: Arc<Discovered>,
    /// The GUIDs of nodes to read again regardless.
    pub suspects: FxHashSet<u64>,
}

#[derive(Clone, Copy, Debug)]
enum Task {
    /// NodeInfo of the first node.
    Start,
    /// NodeInfo of the node that the path to the first one passes last. Directed routes do not
    /// continue through an adapter, so this is the way on from a remote one.
    StepBack,
    /// NodeInfo of whatever is cabled to the port.
    Probe(PortId),
    Description(NodeId),
    Switch(NodeId),
    Acknowledge(NodeId),
    /// PortInfo. Until an end port has told its capabilities, bit 31 is tried and then left out.
    Port {
        port: PortId,
        extended: bool,
    },
    Mellanox(PortId),
}

/// A node during the walk.
pub(super) struct Visit {
    pub data: NodeData,
    /// What each port was seen to be cabled to.
    pub sights: Vec<Option<PortId>>,
    /// The port through which the node was first reached.
    pub reached_from: Option<PortId>,
    hops: u8,
    m_key: u64,
    /// The node in the earlier discovery, unless it is suspect.
    earlier: Option<NodeId>,
}

/// A discovery in progress. Send what [`poll`](Self::poll) gives, pass each response or timeout to
/// [`receive`](Self::receive), and [`finish`](Self::finish) once it [`is_done`](Self::is_done).
pub struct Discovery {
    pub(super) options: Options,
    queue: Queue<Task>,
    pub(super) visits: Vec<Visit>,
    by_guid: FxHashMap<u64, NodeId>,
    ports_in_all: usize,
    has_overflowed: bool,
    /// GUIDs of adapter and router ports, until their PortInfo arrives.
    port_guids: FxHashMap<PortId, u64>,
    earlier: Option<Arc<Discovered>>,
    trusted: FxHashMap<u64, NodeId>,
    /// Probes that wait until everything else is done.
    deferred: Vec<PortId>,
    deferring: bool,
    rechecked: bool,
    read_a_switch: bool,
    changed_switches: Vec<u64>,
    stray_acknowledgements: Vec<u64>,
    pub(super) unanswered: Vec<Unanswered>,
    pub(super) duplicates: Vec<Duplicate>,
}

impl Discovery {
    /// `channel` marks the transaction ids; see [`Queue::new`].
    pub fn new(options: Options, earlier: Option<Earlier>, channel: u8) -> Self {
        let mut queue = Queue::new(options.pace.clone(), channel);
        queue.push(0, Task::Start);
        let mut trusted = FxHashMap::default();
        if let Some(Earlier { fabric, suspects }) = &earlier {
            let nodes = fabric.topology.nodes().map(|(id, node)| (node.guid, id));
            trusted.extend(nodes.filter(|(guid, _)| !suspects.contains(guid)));
        }
        Self {
            deferring: options.keep_incumbents,
            options,
            queue,
            visits: Vec::new(),
            by_guid: FxHashMap::default(),
            ports_in_all: 0,
            has_overflowed: false,
            port_guids: FxHashMap::default(),
            earlier: earlier.map(|earlier| earlier.fabric),
            trusted,
            deferred: Vec::new(),
            rechecked: false,
            read_a_switch: false,
            changed_switches: Vec::new(),
            stray_acknowledgements: Vec::new(),
            unanswered: Vec::new(),
            duplicates: Vec::new(),
        }
    }

    pub fn is_done(&self) -> bool {
        self.queue.is_empty()
    }

    /// The nodes found so far.
    pub(crate) fn node_count(&self) -> usize {
        self.visits.len()
    }

    /// Whether some switch was new or had changed, so that its ports were read.
    pub fn has_read_a_switch(&self) -> bool {
        self.read_a_switch
    }

    /// The GUIDs of the switches whose PortStateChange was set.
    pub fn changed_switches(&self) -> &[u64] {
        &self.changed_switches
    }

    /// The port GUIDs of the switches to which a Set that clears PortStateChange may still be on its way.
    pub fn stray_acknowledgements(&self) -> &[u64] {
        &self.stray_acknowledgements
    }

    /// The next SMP to send to [`mad::Address::DIRECTED`].
    pub fn poll(&mut self, now: Time) -> Option<(Packet, Patience)> {
        self.queue.poll(now, |task| request(&self.visits, &self.options, task))
    }

    /// Takes a response, or the header of a request that timed out. Others' are ignored.
    pub fn receive(&mut self, now: Time, packet: &Packet, timed_out: bool) {
        let Some(Finished { task, answer, m_key, left_a_stray }) = self.queue.receive(now, packet, timed_out) else {
            return;
        };
        if left_a_stray && let Task::Acknowledge(node) = task {
            self.stray_acknowledgements.push(self.visit(node).data.info.port_guid());
        }
        if let Err(failure) = answer.and_then(|answer| self.absorb(task, answer, m_key)) {
            self.fail(task, failure.into());
        }
        if self.queue.is_empty() {
            self.deferring = false;
            for port in std::mem::take(&mut self.deferred) {
                self.queue.push(port.node.index(), Task::Probe(port));
            }
        }
        if self.queue.is_empty() && !std::mem::replace(&mut self.rechecked, true) {
            self.recheck();
        }
    }

    pub fn finish(self) -> Result<Discovered, Error> {
        super::assemble::assemble(self)
    }

    fn absorb(&mut self, task: Task, answer: &Packet, m_key: u64) -> Result<(), Failure> {
        match task {
            Task::Start => {
                let port = self.add(checked(answer)?, self.options.start, None, m_key);
                if !self.is_switch(port.node) {
                    self.read_end_port(port, checked(answer)?.port_guid());
                }
            }
            Task::StepBack => self.step_back(checked(answer)?, m_key)?,
            Task::Probe(from) => self.arrive(from, checked(answer)?, m_key),
            Task::Description(node) => self.visit_mut(node).data.description = answer.payload(),
            Task::Switch(node) => {
                let info: SwitchInfo = answer.payload();
                self.visit_mut(node).data.switch = Some(info);
                if info.port_state_change() {
                    self.changed_switches.push(self.visit(node).data.info.node_guid());
                }
                if info.port_state_change() && self.options.acknowledge_changes {
                    self.queue.push(node.index(), Task::Acknowledge(node));
                } else if info.port_state_change() || !self.recall_switch(node) {
                    self.read_switch(node);
                }
            }
            Task::Acknowledge(node) => {
                self.visit_mut(node).data.switch = Some(answer.payload());
                self.read_switch(node);
            }
            Task::Port { port, .. } => self.learn_port(port, answer.payload(), m_key),
            Task::Mellanox(port) => {
                if let Some(data) = self.visit_mut(port.node).data.port_mut(port.number) {
                    data.mellanox = Some(Box::new(answer.payload()));
                }
            }
        }
        Ok(())
    }

    fn fail(&mut self, task: Task, cause: Cause) {
        let refused = matches!(cause, Cause::Failed(Failure::Refused(_)));
        let port = match task {
            Task::Start | Task::StepBack => None,
            Task::Port { port, extended: true } if refused => {
                return self.queue.push(port.node.index(), Task::Port { port, extended: false });
            }
            Task::Mellanox(_) if refused => return,
            // The change stays flagged, which only costs the next discovery time.
            Task::Acknowledge(node) => return self.read_switch(node),
            Task::Description(node) | Task::Switch(node) => Some(self.entry(node)),
            Task::Probe(port) | Task::Port { port, .. } | Task::Mellanox(port) => Some(port),
        };
        let packet = request(&self.visits, &self.options, task);
        let (path, attribute, modifier) = (packet.path(), packet.attribute(), packet.modifier());
        self.unanswered.push(Unanswered { path, attribute, modifier, cause, port });
    }

    fn visit(&self, node: NodeId) -> &Visit {
        &self.visits[node.index()]
    }

    fn visit_mut(&mut self, node: NodeId) -> &mut Visit {
        &mut self.visits[node.index()]
    }

    fn is_switch(&self, node: NodeId) -> bool {
        self.visit(node).data.is_switch()
    }

    /// The end port through which a node was found.
    pub(super) fn entry(&self, node: NodeId) -> PortId {
        node.port(if self.is_switch(node) { 0 } else { self.visit(node).data.info.local_port() })
    }

    pub(super) fn sight(&self, port: PortId) -> Option<PortId> {
        self.visit(port.node).sights[usize::from(port.number)]
    }

    fn see(&mut self, port: PortId, peer: Option<PortId>) {
        self.visit_mut(port.node).sights[usize::from(port.number)] = peer;
    }

    pub(super) fn state(&self, port: PortId) -> Option<PortState> {
        Some(self.visit(port.node).data.port(port.number)?.info.state())
    }

    /// Adds a node, starts to read it, and returns the port by which it was entered.
    fn add(&mut self, info: NodeInfo, path: DirectedPath, reached_from: Option<PortId>, m_key: u64) -> PortId {
        let node = NodeId(self.visits.len() as u32);
        let slots = usize::from(info.port_count()) + 1;
        let before = self.trusted.get(&info.node_guid()).copied().zip(self.earlier.as_ref());
        let before = before.map(|(id, fabric)| (id, fabric.node(id)));
        let before = before.filter(|(_, before)| same_shape(&before.info, &info));
        let description = before.map(|(_, before)| before.description).unwrap_or_default();
        self.visits.push(Visit {
            data: NodeData { info, description, switch: None, path, ports: vec![None; slots] },
            sights: vec![None; slots],
            reached_from,
            hops: reached_from.map_or(0, |from| self.visit(from.node).hops.saturating_add(1)),
            m_key,
            earlier: before.map(|(id, _)| id),
        });
        self.by_guid.insert(info.node_guid(), node);
        self.ports_in_all += usize::from(info.port_count());
        if self.is_switch(node) {
            self.queue.push(node.index(), Task::Switch(node));
        }
        node.port(info.local_port())
    }

    /// Notes that the cable in `from` leads to the node that gave `info`.
    fn arrive(&mut self, from: PortId, info: NodeInfo, m_key: u64) {
        let path = beyond(&self.visits, from);
        let port = match self.by_guid.get(&info.node_guid()) {
            None if self.has_overflowed => return,
            None if self.visits.len() >= MOST_NODES || self.ports_in_all >= crate::MOST_PORTS_IN_ALL => {
                self.has_overflowed = true;
                return self.fail(Task::Probe(from), Cause::TooMany);
            }
            None => self.add(info, path, Some(from), m_key),
            Some(&node) => {
                let port = node.port(info.local_port());
                if !same_shape(&self.visit(node).data.info, &info) || port == from {
                    return self.note_duplicate(self.entry(node), from);
                }
                if self.is_switch(node) {
                    return self.see(from, Some(port));
                }
                match self.sight(port) {
                    Some(peer) if peer == from => return self.see(from, Some(port)),
                    Some(_) => return self.note_duplicate(port, from),
                    None => port,
                }
            }
        };
        self.see(from, Some(port));
        self.see(port, Some(from));
        if !self.is_switch(port.node) && !self.recall_end_port(port, from) {
            self.read_end_port(port, info.port_guid());
        }
    }

    fn step_back(&mut self, info: NodeInfo, m_key: u64) -> Result<(), Failure> {
        let start = self.entry(NodeId(0));
        let (path, exit) = step_back(&self.options.start);
        if exit == 0 || exit > info.port_count() || self.by_guid.contains_key(&info.node_guid()) {
            return Err(Failure::Malformed);
        }
        let port = self.add(info, path, Some(start), m_key).node.port(exit);
        self.see(start, Some(port));
        self.see(port, Some(start));
        if !self.is_switch(port.node) {
            self.read_end_port(port, info.port_guid());
        }
        Ok(())
    }

    pub(super) fn note_duplicate(&mut self, first: PortId, second_behind: PortId) {
        self.duplicates.push(Duplicate {
            guid: self.visit(first.node).data.info.node_guid(),
            first,
            second_behind,
            second_path: beyond(&self.visits, second_behind),
        });
    }

    fn read_switch(&mut self, node: NodeId) {
        self.read_a_switch = true;
        self.queue.push(node.index(), Task::Description(node));
        self.queue.push(node.index(), Task::Port { port: node.port(0), extended: true });
    }

    fn read_end_port(&mut self, port: PortId, guid: u64) {
        if port == self.entry(port.node) {
            self.queue.push(port.node.index(), Task::Description(port.node));
        }
        self.port_guids.insert(port, guid);
        self.queue.push(port.node.index(), Task::Port { port, extended: true });
    }

    fn read_switch_port(&mut self, port: PortId) {
        self.queue.push(port.node.index(), Task::Port { port, extended: false });
    }

    fn learn_port(&mut self, port: PortId, info: PortInfo, m_key: u64) {
        let guid = self.port_guids.remove(&port);
        let data = &mut self.visit_mut(port.node).data;
        let guid = guid.unwrap_or(data.info.port_guid());
        let m_key = if info.m_key() != 0 { info.m_key() } else { m_key };
        data.ports[usize::from(port.number)] = Some(PortData { guid, info, mellanox: None, m_key });
        if port.number == 0 {
            let count = data.info.port_count();
            return (1..=count).for_each(|number| self.read_switch_port(port.node.port(number)));
        }
        if info.state() == PortState::Down {
            return;
        }
        let like_qdr = data.rate(port.number).is_some_and(|rate| rate.speed == Speed::Qdr);
        if like_qdr && may_have_fdr10(&data.info) && self.options.fdr10 {
            self.queue.push(port.node.index(), Task::Mellanox(port));
        }
        if self.is_switch(port.node) || port == self.entry(NodeId(0)) {
            self.probe(port);
        }
    }

    fn probe(&mut self, port: PortId) {
        let visit = self.visit(port.node);
        let limit = self.options.max_hops;
        if self.sight(port).is_some() || limit.is_some_and(|limit| visit.hops >= limit) {
            return;
        }
        let path = visit.data.path;
        if !self.is_switch(port.node) && path != DirectedPath::LOCAL {
            self.queue.push(0, Task::StepBack);
        } else if path.then(port.number).is_none() {
            self.fail(Task::Probe(port), Cause::TooFar);
        } else if limit.is_some() || self.deferring && self.state(port) != Some(PortState::Active) {
            // With a hop limit the walk goes level by level, so that loss cannot hide a short path.
            self.deferred.push(port);
        } else {
            self.queue.push(port.node.index(), Task::Probe(port));
        }
    }

    /// Takes an unchanged switch's idle and Active ports from the earlier discovery.
    fn recall_switch(&mut self, node: NodeId) -> bool {
        let Some((id, fabric)) = self.visit(node).earlier.zip(self.earlier.clone()) else {
            return false;
        };
        let before = fabric.node(id);
        self.visit_mut(node).data.ports.clone_from(&before.ports);
        for number in 1..=before.info.port_count() {
            let port = node.port(number);
            match (self.state(port), fabric.topology.peer(id.port(number))) {
                (Some(PortState::Down), _) if self.sight(port).is_none() => {}
                (Some(PortState::Active), Some(peer)) => self.recall_link(port, &fabric, peer),
                _ => self.read_switch_port(port),
            }
        }
        true
    }

    fn recall_link(&mut self, port: PortId, fabric: &Discovered, peer: PortId) {
        if self.sight(port).is_some() {
            return;
        }
        let before = fabric.node(peer.node);
        let trusted = self.trusted.contains_key(&before.info.node_guid());
        let in_reach = self.visit(port.node).data.path.then(port.number).is_some();
        match before.end_port(peer.number) {
            Some(end) if trusted && in_reach => {
                let info = before.info.with_local_port(peer.number).with_port_guid(end.guid);
                self.arrive(port, info, end.m_key);
            }
            _ => self.probe(port),
        }
    }

    /// Takes an adapter's port from the earlier discovery, if its link has stayed Active.
    fn recall_end_port(&mut self, port: PortId, from: PortId) -> bool {
        let earlier = |port: PortId| Some(self.visit(port.node).earlier?.port(port.number));
        let recalled = self.earlier.as_ref().and_then(|fabric| {
            let same_cable = fabric.topology.peer(earlier(port)?) == Some(earlier(from)?);
            let data = fabric.port(earlier(port)?)?;
            let active = [self.state(from)?, data.info.state()] == [PortState::Active; 2];
            (same_cable && active).then(|| data.clone())
        });
        let found = recalled.is_some();
        self.visit_mut(port.node).data.ports[usize::from(port.number)] = recalled;
        found
    }

    /// Each port whose cable leads to a switch port that says otherwise, with that port.
    pub(super) fn disagreements(&self) -> Vec<(PortId, PortId)> {
        let sights = self.visits.iter().zip(0..).flat_map(|(visit, index)| {
            let sights = (0..=u8::MAX).zip(&visit.sights);
            sights.filter_map(move |(number, peer)| Some((NodeId(index).port(number), (*peer)?)))
        });
        let disagree = |&(port, peer): &(PortId, PortId)| match self.sight(peer) {
            Some(back) => back != port,
            None => self.state(peer) == Some(PortState::Down),
        };
        sights.filter(disagree).collect()
    }

    /// A cable that moved during the walk looks like a duplicate GUID, but only once.
    fn recheck(&mut self) {
        let ports = self.disagreements().into_iter().flat_map(|(port, peer)| [port, peer]);
        for port in ports.collect::<FxHashSet<_>>() {
            if self.is_switch(port.node) {
                self.see(port, None);
                self.read_switch_port(port);
            }
        }
    }
}

fn request(visits: &[Visit], options: &Options, task: Task) -> Packet {
    let get = |attribute, modifier, path: &_| Packet::directed(method::GET, attribute, modifier, path);
    let first_key = options.pace.m_keys.first().copied().unwrap_or(0);
    let about = |port: PortId, attribute, modifier| {
        let visit = &visits[port.node.index()];
        let entered_here = visit.data.is_switch() || visit.data.info.local_port() == port.number;
        let peer = visit.sights[usize::from(port.number)].filter(|_| !entered_here);
        let path = peer.map_or(visit.data.path, |peer| beyond(visits, peer));
        let m_key = visit.data.end_port(port.number).map_or(visit.m_key, |end| end.m_key);
        get(attribute, modifier, &path).with_m_key(m_key)
    };
    match task {
        Task::Start => get(NodeInfo::ID, 0, &options.start).with_m_key(first_key),
        Task::StepBack => get(NodeInfo::ID, 0, &step_back(&options.start).0).with_m_key(first_key),
        Task::Probe(port) => {
            // Neighbours most often share a key.
            let m_key = visits[port.node.index()].m_key;
            get(NodeInfo::ID, 0, &beyond(visits, port)).with_m_key(m_key)
        }
        Task::Description(node) => about(node.port(0), NodeDescription::ID, 0),
        Task::Switch(node) => about(node.port(0), SwitchInfo::ID, 0),
        Task::Acknowledge(node) => about(node.port(0), SwitchInfo::ID, 0)
            .with_method(method::SET)
            .with_payload(&visits[node.index()].data.switch.unwrap_or_default()),
        Task::Port { port, extended } => {
            let known = visits[port.node.index()].data.port_modifier(port.number);
            let tried = if extended { PortInfo::SM_SUPPORTS_EXTENDED_SPEEDS } else { 0 };
            about(port, PortInfo::ID, known | tried)
        }
        Task::Mellanox(port) => about(port, MellanoxPortInfo::ID, port.number.into()),
    }
}

/// The path out of a port, or to its node if no path is that long.
pub(super) fn beyond(visits: &[Visit], port: PortId) -> DirectedPath {
    let path = visits[port.node.index()].data.path;
    path.then(port.number).unwrap_or(path)
}

/// A path without its last hop, and that hop.
fn step_back(path: &DirectedPath) -> (DirectedPath, u8) {
    let (last, rest) = path.ports().split_last().unwrap_or((&0, &[]));
    (DirectedPath::from_ports(rest).unwrap_or_default(), *last)
}

fn checked(answer: &Packet) -> Result<NodeInfo, Failure> {
    let info: NodeInfo = answer.payload();
    let from_inside = info.kind() == Some(mad::NodeKind::Switch) && answer.hop_count() == 0;
    let ports = u8::from(!from_inside)..=info.port_count();
    let sound = info.kind().is_some() && info.port_count() <= crate::MOST_PORTS;
    if sound && ports.contains(&info.local_port()) { Ok(info) } else { Err(Failure::Malformed) }
}

fn same_shape(one: &NodeInfo, other: &NodeInfo) -> bool {
    (one.node_type(), one.port_count()) == (other.node_type(), other.port_count())
}

/// The devices that know MlnxExtPortInfo: Mellanox's, and Bull's versions of them
/// (rdma-core's libibnetdisc/ibnetdisc.c, `is_mlnx_ext_port_info_supported`).
fn may_have_fdr10(info: &NodeInfo) -> bool {
    const BULL: u32 = 0x119f;
    match info.device_id() {
        0x1003..=0x101b | 0xa2d2 | 0xc738..=0xc73b | 0xc839 | 0xcb20 | 0xcf08 | 0xcf09 | 0xd2f0 => true,
        0x1b02..=0x1bf0 => info.vendor_id() == BULL,
        _ => false,
    }
}
