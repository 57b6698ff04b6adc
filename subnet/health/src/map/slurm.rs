//! Slurm's `topology.conf`, for `topology/tree`.
//!
//! Slurm wants names that are unique and of up to 64 bytes, either nodes or switches below a switch, and no cycle. It
//! resolves one level in each of 20 passes, unless children come first (its switch_record.c). A job spans only nodes
//! that have one switch above them all.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use fabric::{Node, NodeId, Topology};

use super::tiers::{natural_key, neighbours, tiers};
use super::{is_host, short_name};

/// Leaves room for a GUID and a suffix.
const LONGEST_NAME: usize = 40;

pub struct TopologyConf {
    pub text: String,
    /// The adapters whose descriptions name no host.
    pub nameless: Vec<NodeId>,
}

fn is_legal(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_.".contains(character)
}

/// The first word of a description such as `node01 mlx5_0`. An adapter whose host has given it none has its maker's.
fn host_name(node: &Node) -> Option<&str> {
    let name = node.description.split_whitespace().next()?;
    let is_makers = node.description.contains("Mellanox Technologies") || name.split('.').next() == Some("localhost");
    (!is_makers && name.len() <= 64 && name.chars().all(is_legal)).then_some(name)
}

/// Hands out switch names that differ.
#[derive(Default)]
struct Taken(HashSet<String>);

impl Taken {
    fn take(&mut self, wish: &str) -> String {
        let mut candidates = std::iter::once(wish.into()).chain((2..).map(|number| format!("{wish}-{number}")));
        candidates.find(|name: &String| self.0.insert(name.clone())).unwrap_or_default()
    }

    /// Switches that share a description are told apart by their GUIDs, which stay the same from run to run.
    fn of_switches(&mut self, topology: &Topology) -> HashMap<NodeId, String> {
        let wish = |node| -> String {
            short_name(node).chars().map(|c| if is_legal(c) { c } else { '_' }).take(LONGEST_NAME).collect()
        };
        let mut uses: HashMap<_, usize> = HashMap::new();
        topology.switches().for_each(|(_, node)| *uses.entry(wish(node)).or_default() += 1);
        let name = |(id, node)| match wish(node) {
            wish if uses[&wish] == 1 && !wish.is_empty() => (id, self.take(&wish)),
            wish => (id, self.take(&format!("{wish}-{:016x}", node.guid))),
        };
        topology.switches().map(name).collect()
    }
}

fn line<'a>(name: &str, key: &str, children: impl IntoIterator<Item = &'a str>) -> String {
    let mut children: Vec<_> = children.into_iter().collect();
    children.sort_by_cached_key(|name| natural_key(name));
    format!("SwitchName={name} {key}={}\n", children.join(","))
}

/// The switches that `starts` are joined to, in the order of their distance from those, and with it.
fn levels(topology: &Topology, starts: impl IntoIterator<Item = NodeId>) -> Vec<(NodeId, usize)> {
    let mut queue: VecDeque<_> = starts.into_iter().map(|start| (start, 0)).collect();
    let (mut seen, mut order) = (HashSet::new(), Vec::new());
    while let Some((switch, level)) = queue.pop_front() {
        if seen.insert(switch) {
            order.push((switch, level));
            queue.extend(neighbours(topology, switch).into_iter().map(|peer| (peer, level + 1)));
        }
    }
    order
}

struct Writer<'a> {
    topology: &'a Topology,
    taken: Taken,
    names: HashMap<NodeId, String>,
    text: String,
}

impl<'a> Writer<'a> {
    fn hosts(&self, switch: NodeId) -> BTreeSet<&'a str> {
        let peers = self.topology[switch].cables().map(|(_, peer)| &self.topology[peer.node]);
        peers.filter(|peer| is_host(peer)).filter_map(host_name).collect()
    }

    /// Writes switches that are all joined, from these leaves up.
    fn write_island(&mut self, leaves: Vec<NodeId>) {
        let mut order = levels(self.topology, leaves);
        order.sort_by_cached_key(|(switch, level)| (*level, natural_key(&self.names[switch])));
        let level_of: HashMap<_, _> = order.iter().copied().collect();
        let mut below: HashMap<NodeId, BTreeSet<&str>> = HashMap::new();
        let mut tops: BTreeSet<_> = level_of.keys().copied().collect();
        for &(switch, level) in &order {
            let (name, mut hosts) = (&self.names[&switch], self.hosts(switch));
            if level == 0 {
                self.text += &line(name, "Nodes", hosts.iter().copied());
            } else {
                let own = (!hosts.is_empty()).then(|| self.taken.take(&format!("{name}-hosts")));
                self.text.extend(own.iter().map(|own| line(own, "Nodes", hosts.iter().copied())));
                let mut children = neighbours(self.topology, switch);
                children.retain(|peer| level_of[peer] < level);
                let names = children.iter().map(|child| self.names[child].as_str());
                self.text += &line(name, "Switches", names.chain(own.as_deref()));
                tops.retain(|top| !children.contains(top));
                children.iter().for_each(|child| hosts.extend(&below[child]));
            }
            below.insert(switch, hosts);
        }
        let all: BTreeSet<_> = tops.iter().flat_map(|top| &below[top]).collect();
        if tops.iter().all(|top| below[top].len() < all.len()) {
            self.text += "# No switch is above all these hosts, so this one stands for the links that join them.\n";
            self.text += &line(&self.taken.take("fabric"), "Switches", tops.iter().map(|top| self.names[top].as_str()));
        }
    }
}

pub fn topology_conf(topology: &Topology) -> TopologyConf {
    let mut taken = Taken::default();
    let mut writer = Writer { topology, names: taken.of_switches(topology), taken, text: String::new() };
    let (tiers, mut written) = (tiers(topology), HashSet::<NodeId>::new());
    let lowest: HashSet<_> = tiers.first().into_iter().flatten().collect();
    for &first in tiers.iter().flatten() {
        if written.contains(&first) {
            continue;
        }
        let island: Vec<_> = levels(topology, [first]).into_iter().map(|(switch, _)| switch).collect();
        written.extend(&island);
        let mut leaves: Vec<_> = island.iter().copied().filter(|&switch| !writer.hosts(switch).is_empty()).collect();
        if leaves.iter().any(|leaf| lowest.contains(leaf)) {
            leaves.retain(|leaf| lowest.contains(leaf));
        }
        match leaves.is_empty() {
            true => writer
                .text
                .extend(island.iter().map(|switch| format!("# {} leads to no host.\n", writer.names[switch]))),
            false => writer.write_island(leaves),
        }
    }
    let nameless = topology.nodes().filter(|(_, node)| is_host(node) && host_name(node).is_none());
    TopologyConf { text: writer.text, nameless: nameless.map(|(id, _)| id).collect() }
}
