//! The state machine that walks the fabric.
//!
//! Each cable between switches is probed from both ends. A second switch with a known GUID then
//! shows as two ends that disagree.

mod earlier;

use std::sync::Arc;

use mad::attr::{NodeInfo, PortInfo, SwitchInfo};
use mad::{Address, DirectedPath, Failure, Finished, Packet, Patience, PortState, Queue, Speed, Time};
use rustc_hash::{FxHashMap, FxHashSet};

use super::assemble::assemble;
use super::seen::{Seen, Visit};
use super::task::{Task, node_info_in, request, step_back};
use super::{Cause, Discovered, Error, NodeData, Options, PortData, Unanswered};
use crate::{NodeId, PortId};
pub use earlier::Earlier;

/// More nodes than can have LIDs. Without a limit, a node that invents neighbours could make the walk endless.
const MOST_NODES: usize = 1 << 16;

/// A discovery in progress. Send what [`poll`](Self::poll) gives, pass each response or timeout to
/// [`receive`](Self::receive), and [`finish`](Self::finish) once it [`is_done`](Self::is_done).
pub struct Discovery {
    options: Options,
    queue: Queue<Task>,
    seen: Seen,
    by_guid: FxHashMap<u64, NodeId>,
    ports_in_all: usize,
    has_overflowed: bool,
    /// GUIDs of adapter and router ports, until their PortInfo arrives.
    port_guids: FxHashMap<PortId, u64>,
    earlier: Option<Arc<Discovered>>,
    /// The nodes of `earlier` that are not suspect, by GUID.
    trusted: FxHashMap<u64, NodeId>,
    /// Probes that wait until everything else is done.
    deferred: Vec<PortId>,
    deferring: bool,
    rechecked: bool,
    read_a_switch: bool,
    changed_switches: Vec<u64>,
    stray_acknowledgements: Vec<u64>,
    /// In a guided discovery, the only ports that are probed.
    chosen: Option<FxHashSet<PortId>>,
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
            seen: Seen::default(),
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
            chosen: None,
        }
    }

    /// A discovery that reads the first node, and then goes only where [`follow`](Self::follow) says.
    pub(super) fn guided(options: Options) -> Self {
        Self { chosen: Some(FxHashSet::default()), ..Self::new(options, None, 0) }
    }

    /// Reads the node that is cabled to a port of the node with this GUID. Returns whether that was not done yet.
    pub(super) fn follow(&mut self, guid: u64, number: u8) -> bool {
        let Some(port) = self.by_guid.get(&guid).map(|node| node.port(number)) else { return false };
        let is_new = self.seen.state(port).is_some() && self.chosen.get_or_insert_default().insert(port);
        if is_new {
            self.probe(port);
        }
        is_new
    }

    /// What has been found so far.
    pub(super) fn snapshot(&self) -> Result<Discovered, Error> {
        assemble(self.seen.clone(), &self.options)
    }

    /// Where the SMPs go: [`Address::DIRECTED`], unless the routes start at a LID.
    pub fn destination(&self) -> Address {
        self.options.start_lid.map_or(Address::DIRECTED, |start| Address::qp0(start.lid))
    }

    pub fn is_done(&self) -> bool {
        self.queue.is_empty()
    }

    /// The nodes found so far.
    pub(super) fn node_count(&self) -> usize {
        self.seen.visits.len()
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

    /// The next SMP to send to the [`destination`](Self::destination).
    pub fn poll(&mut self, now: Time) -> Option<(Packet, Patience)> {
        self.queue.poll(now, |task| request(&self.seen, &self.options, task))
    }

    /// Takes a response, or the header of a request that timed out. Others' are ignored.
    pub fn receive(&mut self, now: Time, packet: &Packet, timed_out: bool) {
        let Some(Finished { task, answer, m_key, may_arrive_late }) = self.queue.receive(now, packet, timed_out) else {
            return;
        };
        if may_arrive_late && let Task::Acknowledge(node) = task {
            self.stray_acknowledgements.push(self.seen.visit(node).data.info.port_guid());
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
        assemble(self.seen, &self.options)
    }

    fn absorb(&mut self, task: Task, answer: &Packet, m_key: u64) -> Result<(), Failure> {
        match task {
            Task::Start => {
                let port = self.add(node_info_in(answer)?, self.options.start, None, m_key);
                if !self.seen.is_switch(port.node) {
                    self.read_end_port(port, node_info_in(answer)?.port_guid());
                }
            }
            Task::StepBack => self.step_back(node_info_in(answer)?, m_key)?,
            Task::Probe(from) => self.arrive(from, node_info_in(answer)?, m_key),
            Task::Description(node) => self.seen.visit_mut(node).data.description = answer.payload(),
            Task::Switch(node) => {
                let info: SwitchInfo = answer.payload();
                self.seen.visit_mut(node).data.switch = Some(info);
                if info.port_state_change() {
                    self.changed_switches.push(self.seen.visit(node).data.info.node_guid());
                }
                if info.port_state_change() && self.options.acknowledge_changes {
                    self.queue.push(node.index(), Task::Acknowledge(node));
                } else if info.port_state_change() || !self.recall_switch(node) {
                    self.read_switch(node);
                }
            }
            Task::Acknowledge(node) => {
                self.seen.visit_mut(node).data.switch = Some(answer.payload());
                self.read_switch(node);
            }
            Task::Port { port, .. } => self.learn_port(port, answer.payload(), m_key),
            Task::Mellanox(port) => {
                if let Some(data) = self.seen.visit_mut(port.node).data.port_mut(port.number) {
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
            // PortStateChange stays set, so the next discovery reads the switch again. That does no harm.
            Task::Acknowledge(node) => return self.read_switch(node),
            Task::Description(node) | Task::Switch(node) => Some(self.seen.entry(node)),
            Task::Probe(port) | Task::Port { port, .. } | Task::Mellanox(port) => Some(port),
        };
        let packet = request(&self.seen, &self.options, task);
        let (path, attribute, modifier) = (packet.path(), packet.attribute(), packet.modifier());
        self.seen.unanswered.push(Unanswered { path, attribute, modifier, cause, port });
    }

    /// Adds a node, starts to read it, and returns the port by which it was entered.
    fn add(&mut self, info: NodeInfo, path: DirectedPath, reached_from: Option<PortId>, m_key: u64) -> PortId {
        let node = NodeId(self.seen.visits.len() as u32);
        let slots = usize::from(info.port_count()) + 1;
        let before = self.trusted.get(&info.node_guid()).copied().zip(self.earlier.as_ref());
        let before = before.map(|(id, fabric)| (id, fabric.node(id)));
        let before = before.filter(|(_, before)| same_shape(&before.info, &info));
        let description = before.map(|(_, before)| before.description).unwrap_or_default();
        self.seen.visits.push(Visit {
            data: NodeData { info, description, switch: None, path, ports: vec![None; slots] },
            peers: vec![None; slots],
            reached_from,
            hops: reached_from.map_or(0, |from| self.seen.visit(from.node).hops.saturating_add(1)),
            m_key,
            earlier: before.map(|(id, _)| id),
        });
        self.by_guid.insert(info.node_guid(), node);
        self.ports_in_all += usize::from(info.port_count());
        if self.seen.is_switch(node) {
            self.queue.push(node.index(), Task::Switch(node));
        }
        node.port(info.local_port())
    }

    /// Notes that the cable in `from` leads to the node that gave `info`.
    fn arrive(&mut self, from: PortId, info: NodeInfo, m_key: u64) {
        let path = self.seen.path_beyond(from);
        let port = match self.by_guid.get(&info.node_guid()) {
            None if self.has_overflowed => return,
            None if self.seen.visits.len() >= MOST_NODES || self.ports_in_all >= crate::MOST_PORTS_IN_ALL => {
                self.has_overflowed = true;
                return self.fail(Task::Probe(from), Cause::TooMany);
            }
            None => self.add(info, path, Some(from), m_key),
            Some(&node) => {
                let port = node.port(info.local_port());
                if !same_shape(&self.seen.visit(node).data.info, &info) || port == from {
                    return self.seen.note_duplicate(self.seen.entry(node), from);
                }
                if self.seen.is_switch(node) {
                    return self.seen.set_peer(from, Some(port));
                }
                match self.seen.peer(port) {
                    Some(peer) if peer == from => return self.seen.set_peer(from, Some(port)),
                    Some(_) => return self.seen.note_duplicate(port, from),
                    None => port,
                }
            }
        };
        self.seen.set_peer(from, Some(port));
        self.seen.set_peer(port, Some(from));
        if !self.seen.is_switch(port.node) && !self.recall_end_port(port, from) {
            self.read_end_port(port, info.port_guid());
        }
    }

    /// Notes the node that the path to the first one passes last, and the cable between the two.
    fn step_back(&mut self, info: NodeInfo, m_key: u64) -> Result<(), Failure> {
        let start = self.seen.entry(NodeId(0));
        let (path, exit) = step_back(&self.options.start);
        if exit == 0 || exit > info.port_count() || self.by_guid.contains_key(&info.node_guid()) {
            return Err(Failure::Malformed);
        }
        let port = self.add(info, path, Some(start), m_key).node.port(exit);
        self.seen.set_peer(start, Some(port));
        self.seen.set_peer(port, Some(start));
        if !self.seen.is_switch(port.node) {
            self.read_end_port(port, info.port_guid());
        }
        Ok(())
    }

    fn read_switch(&mut self, node: NodeId) {
        self.read_a_switch = true;
        self.queue.push(node.index(), Task::Description(node));
        self.queue.push(node.index(), Task::Port { port: node.port(0), extended: true });
    }

    fn read_end_port(&mut self, port: PortId, guid: u64) {
        if port == self.seen.entry(port.node) {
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
        let data = &mut self.seen.visit_mut(port.node).data;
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
        if like_qdr && data.info.has_mellanox_port_info() && self.options.fdr10 {
            self.queue.push(port.node.index(), Task::Mellanox(port));
        }
        if self.seen.is_switch(port.node) || port == self.seen.entry(NodeId(0)) {
            self.probe(port);
        }
    }

    fn probe(&mut self, port: PortId) {
        let visit = self.seen.visit(port.node);
        let limit = self.options.max_hops;
        let is_chosen = self.chosen.as_ref().is_none_or(|chosen| chosen.contains(&port));
        if !is_chosen || self.seen.peer(port).is_some() || limit.is_some_and(|limit| visit.hops >= limit) {
            return;
        }
        let (path, is_switch) = (visit.data.path, visit.data.is_switch());
        if !is_switch && path != DirectedPath::LOCAL {
            self.queue.push(0, Task::StepBack);
        } else if !is_switch && self.options.start_lid.is_some() {
            // No route goes on through an adapter, and there is no path to step back along.
        } else if path.then(port.number).is_none() {
            self.fail(Task::Probe(port), Cause::TooFar);
        } else if limit.is_some() || self.deferring && self.seen.state(port) != Some(PortState::Active) {
            // With a hop limit the walk goes level by level, so that loss cannot hide a short path.
            self.deferred.push(port);
        } else {
            self.queue.push(port.node.index(), Task::Probe(port));
        }
    }

    /// A cable that moved during the walk looks like a duplicate GUID, so ports that disagree are read once more.
    fn recheck(&mut self) {
        let ports = self.seen.disagreements().into_iter().flat_map(|(port, peer)| [port, peer]);
        for port in ports.collect::<FxHashSet<_>>() {
            if self.seen.is_switch(port.node) {
                self.seen.set_peer(port, None);
                self.read_switch_port(port);
            }
        }
    }
}

fn same_shape(one: &NodeInfo, other: &NodeInfo) -> bool {
    (one.node_type(), one.port_count()) == (other.node_type(), other.port_count())
}
