//! The order in which stock would meet the nodes of a discovered fabric. That decides the order of its output, the
//! routes that it prints, and where a scan of a few hops ends.
//!
//! Stock keeps one first-in, first-out queue of SMPs (rdma-core libibnetdisc/ibnetdisc.c, query_smp.c). Nothing is
//! sent here: each [`Step`] stands for one of those SMPs, and looks its answer up.

use std::collections::VecDeque;

use fabric::discovery::Discovered;
use fabric::query::Target;
use fabric::text::cleaned;
use fabric::{NodeId, PortId};
use mad::attr::{NodeInfo, capability};
use mad::{Show, Speed, SpeedCode, physical_state};

use super::{Node, Port, Scan};
use crate::dump;
use crate::output::Output;

#[derive(Clone, Copy)]
enum Step {
    /// NodeInfo of whatever is cabled to the port.
    Neighbour(PortId),
    Description(NodeId),
    SwitchInfo(NodeId),
    PortInfo(PortId),
    MellanoxPortInfo(PortId),
}

/// What shapes stock's scan.
#[derive(Clone, Copy)]
pub struct Rules {
    pub start: Target,
    pub own_lid: u16,
    /// Stock stops following cables once it has followed one that leads further than this.
    pub hop_limit: Option<u32>,
    pub asks_mellanox: bool,
}

pub struct Order<'a> {
    found: &'a Discovered,
    rules: Rules,
    /// Gets the lines of `ibnetdiscover -s`.
    narration: Option<&'a mut Output>,
    scan: Scan,
    /// Each node's index in `scan`, once it has been met.
    indices: Vec<Option<usize>>,
    queue: VecDeque<Step>,
}

impl<'a> Order<'a> {
    pub fn new(found: &'a Discovered, rules: Rules, narration: Option<&'a mut Output>) -> Self {
        let (scan, indices) = (Scan { queries: 1, ..Scan::default() }, vec![None; found.nodes.len()]);
        let mut order = Self { found, rules, narration, scan, indices, queue: VecDeque::new() };
        let info = found.node(found.origin.node).info;
        order.meet(found.origin.node.port(info.local_port()), info, rules.start);
        order
    }

    /// The ports without a known neighbour that stock would look behind next, but for those that `was_tried`.
    pub fn next_unknown(mut self, was_tried: impl Fn(PortId) -> bool) -> Vec<PortId> {
        let topology = &self.found.topology;
        let unknown = |step: &Step| match *step {
            Step::Neighbour(port) => Some(port).filter(|&port| topology.peer(port).is_none() && !was_tried(port)),
            _ => None,
        };
        while let Some(step) = self.queue.pop_front_if(|step| unknown(step).is_none()) {
            self.take(step);
        }
        self.queue.iter().filter_map(unknown).collect()
    }

    pub fn finish(mut self) -> Scan {
        while let Some(step) = self.queue.pop_front() {
            self.take(step);
        }
        self.scan.hops += u32::from(self.rules.start.path.hops());
        self.scan
    }

    /// Steps are only ever about nodes that have been met.
    fn index(&self, node: NodeId) -> usize {
        self.indices[node.index()].unwrap_or_default()
    }

    fn node(&mut self, node: NodeId) -> &mut Node {
        let index = self.index(node);
        &mut self.scan.nodes[index]
    }

    fn take(&mut self, step: Step) {
        self.scan.queries += 1;
        let found = self.found;
        match step {
            Step::Neighbour(port) => self.cross(port),
            Step::Description(node) => self.node(node).description = found.node(node).description,
            Step::SwitchInfo(node) => self.node(node).switch = found.node(node).switch.unwrap_or_default(),
            Step::PortInfo(port) => self.read_port(port),
            Step::MellanoxPortInfo(port) => {
                let info = found.port(port).and_then(|data| data.mellanox.as_deref());
                if let Some((port, info)) = self.scan.port_mut((self.index(port.node), port.number)).zip(info) {
                    port.mellanox = *info;
                }
                self.follow(port);
            }
        }
    }

    /// The route to the other end of a port's cable. No route goes on through a distant adapter, so that one leads
    /// back.
    fn route_beyond(&self, port: PortId) -> Option<Target> {
        let node = &self.scan.nodes[self.index(port.node)];
        match node.route.back() {
            Some((back, _)) if !node.is_switch() => Some(back),
            None if !node.is_switch() && node.route.lid != 0 => None,
            _ => node.route.then(port.number, self.rules.own_lid),
        }
    }

    fn cross(&mut self, from: PortId) {
        let Some((to, route)) = self.found.topology.peer(from).zip(self.route_beyond(from)) else { return };
        let data = self.found.node(to.node);
        let Some(end) = data.end_port(to.number) else { return };
        // A step back arrives by the port that leads towards us, not by the cable.
        let is_step_back = route.path.hops() < self.node(from.node).route.path.hops();
        let arrival = if is_step_back { data.info.local_port() } else { to.number };
        self.meet(to, data.info.with_local_port(arrival).with_port_guid(end.guid), route);
        let [from, to] = [from, to].map(|end| (self.index(end.node), end.number));
        for (end, peer) in [(from, to), (to, from)] {
            if let Some(port) = self.scan.port_mut(end) {
                port.peer = Some(peer);
            }
        }
    }

    fn meet(&mut self, at: PortId, info: NodeInfo, route: Target) {
        let is_new = self.indices[at.node.index()].is_none();
        let index = *self.indices[at.node.index()].get_or_insert_with(|| self.scan.add(Node::new(info, route)));
        let (node, is_switch) = (&mut self.scan.nodes[index], info.is_switch());
        let port = node.ports[usize::from(at.number)].get_or_insert_default();
        port.guid = info.port_guid();
        if let Some(out) = &mut self.narration {
            writeln!(
                out,
                "{route} -> {} {} {{{:016x}}} portnum {} lid {}-{} \"{}\"",
                if is_new { "new" } else { "known" },
                dump::words(Show::NodeType, info.node_type()),
                info.node_guid(),
                if is_switch { 0 } else { at.number },
                port.lid,
                u32::from(port.lid) + (1 << port.lmc) - 1,
                cleaned(node.description.bytes()),
            );
        }
        if is_new {
            self.queue.push_back(Step::Description(at.node));
        }
        if !is_switch {
            self.queue.push_back(Step::PortInfo(at));
        } else if is_new {
            self.queue.extend([Step::SwitchInfo(at.node), Step::PortInfo(at.node.port(0))]);
        }
    }

    fn read_port(&mut self, id: PortId) {
        let data = self.found.node(id.node);
        let Some((found, end)) = data.port(id.number).zip(data.end_port(id.number)) else { return };
        let node = self.node(id.node);
        let arrival = if node.is_switch() { node.info.local_port() } else { id.number };
        let (info, guid) = (found.info.with_local_port(arrival), node.info.port_guid());
        let port = node.ports[usize::from(id.number)].get_or_insert_with(|| Port { guid, ..Port::default() });
        (port.info, port.lid, port.lmc) = (info, end.info.lid(), end.info.lmc());

        let has_extended_speeds = end.info.capability_mask() & capability::EXTENDED_SPEEDS != 0;
        let looks_like_qdr = info.physical_state() == physical_state::LINK_UP
            && SpeedCode::Basic(info.speed_active()) == Speed::Qdr.code()
            && !(has_extended_speeds && info.speed_ext_active() != 0);
        if looks_like_qdr && self.rules.asks_mellanox && data.info.has_mellanox_port_info() {
            self.queue.push_back(Step::MellanoxPortInfo(id));
        } else {
            self.follow(id);
        }
        if id.number == 0 {
            self.queue.extend((1..=data.info.port_count()).map(|number| Step::PortInfo(id.node.port(number))));
        }
    }

    /// Queues the neighbour of a port that has a link, unless the scan came by that port or has gone far enough.
    fn follow(&mut self, port: PortId) {
        let index = self.index(port.node);
        let node = &self.scan.nodes[index];
        let has_link = self.found.port(port).is_some_and(|data| data.info.physical_state() == physical_state::LINK_UP);
        let leads_on = if port.number == node.info.local_port() { index == 0 } else { node.is_switch() };
        let is_far_enough = self.rules.hop_limit.is_some_and(|limit| self.scan.hops > limit);
        if port.number == 0 || !has_link || !leads_on || is_far_enough {
            return;
        }
        let Some(hops) = self.route_beyond(port).map(|route| route.path.hops()) else { return };
        let is_step_back = hops < node.route.path.hops();
        let distance = u32::from(hops.saturating_sub(self.rules.start.path.hops()));
        self.scan.hops += u32::from(is_step_back || distance > self.scan.hops);
        self.queue.push_back(Step::Neighbour(port));
    }
}
