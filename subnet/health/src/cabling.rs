//! Comparing two topologies: a saved one, and one that was found later.

use std::collections::{HashMap, HashSet};

use fabric::discovery::falls_short;
use fabric::text::cleaned;
use fabric::{NodeId, PortId, Topology};
use serde::{Serialize, Serializer};

use crate::doctor::NamedPort;

/// The names are part of the JSON output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    MissingNode,
    NewNode,
    /// Another GUID or description.
    ChangedNode,
    MissingLink,
    NewLink,
    MovedLink,
    SlowerLink,
    FasterLink,
}

impl Change {
    pub fn name(self) -> &'static str {
        match self {
            Self::MissingNode => "missing-node",
            Self::NewNode => "new-node",
            Self::ChangedNode => "changed-node",
            Self::MissingLink => "missing-link",
            Self::NewLink => "new-link",
            Self::MovedLink => "moved-link",
            Self::SlowerLink => "slower-link",
            Self::FasterLink => "faster-link",
        }
    }
}

impl Serialize for Change {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// One difference, with its ports in either topology: a link's two ends, a node's first cabled port, or none.
pub struct Difference {
    pub change: Change,
    pub saved: Vec<PortId>,
    pub found: Vec<PortId>,
}

/// A [`Difference`] that stands by itself. The field names are the JSON keys.
#[derive(Serialize)]
pub struct NamedDifference {
    pub change: Change,
    pub old: Vec<NamedPort>,
    pub new: Vec<NamedPort>,
    pub summary: String,
}

pub struct Comparison<'a> {
    pub saved: &'a Topology,
    pub found: &'a Topology,
    /// The found node for each saved one.
    pub pairs: Vec<Option<NodeId>>,
    pub differences: Vec<Difference>,
}

impl<'a> Comparison<'a> {
    pub fn new(saved: &'a Topology, found: &'a Topology) -> Self {
        let mut comparison = Self { saved, found, pairs: pair_nodes(saved, found), differences: Vec::new() };
        comparison.compare_links();
        comparison.compare_nodes();
        comparison
    }

    /// Where a saved port is in the found topology, if its node is there.
    pub fn now(&self, port: PortId) -> Option<PortId> {
        Some(self.pairs[port.node.index()]?.port(port.number))
    }

    fn compare_links(&mut self) {
        let (saved, found) = (self.saved, self.found);
        // The ends of the found links that are accounted for.
        let mut known = HashSet::new();
        for (a, b) in saved.links() {
            let ends = [a, b].into_iter().filter_map(|end| self.now(end));
            let links = ends.filter_map(|port| Some([port, found.peer(port)?]));
            let link = links.min_by_key(|[port, _]| known.contains(port));
            known.extend(link.into_iter().flatten());
            let change = match link {
                None => Change::MissingLink,
                Some(ends)
                    if [self.now(a), self.now(b)] != ends.map(Some) && [self.now(b), self.now(a)] != ends.map(Some) =>
                {
                    Change::MovedLink
                }
                Some([port, _]) if falls_short(found[port].rate, saved[a].rate) => Change::SlowerLink,
                Some([port, _]) if found[port].rate != saved[a].rate => Change::FasterLink,
                Some(_) => continue,
            };
            self.differences.push(Difference {
                change,
                saved: vec![a, b],
                found: link.into_iter().flatten().collect(),
            });
        }
        let new = found.links().filter(|(a, _)| !known.contains(a));
        self.differences.extend(new.map(|(a, b)| Difference {
            change: Change::NewLink,
            saved: vec![],
            found: vec![a, b],
        }));
    }

    fn compare_nodes(&mut self) {
        let (saved, found) = (self.saved, self.found);
        let place = |topology: &Topology, node: NodeId| {
            vec![topology.end_port(node.port(topology[node].cables().next().map_or(1, |(number, _)| number)))]
        };
        for (old, node) in saved.nodes() {
            let is_same = |new: &fabric::Node| {
                let mut guids = new.ports().iter().map(|port| port.guid).chain([new.guid]);
                guids.any(|guid| guid == node.guid) && as_saved(node) == as_saved(new)
            };
            let (change, now) = match self.pairs[old.index()] {
                Some(new) if is_same(&found[new]) => continue,
                Some(new) => (Change::ChangedNode, place(found, new)),
                None => (Change::MissingNode, Vec::new()),
            };
            self.differences.push(Difference { change, saved: place(saved, old), found: now });
        }
        let paired: HashSet<_> = self.pairs.iter().flatten().collect();
        for (new, _) in found.nodes().filter(|(id, _)| !paired.contains(id)) {
            self.differences.push(Difference { change: Change::NewNode, saved: Vec::new(), found: place(found, new) });
        }
    }

    /// A difference in words, safe to print.
    pub fn describe(&self, Difference { change, saved, found }: &Difference) -> String {
        let link = |topology: &Topology, ends: &[PortId]| {
            Vec::from_iter(ends.iter().map(|&end| topology.port_name(end))).join(" <-> ")
        };
        let (was, is) = (link(self.saved, saved), link(self.found, found));
        match change {
            Change::MissingNode => self.saved.node_name(saved[0].node),
            Change::NewNode => self.found.node_name(found[0].node),
            Change::ChangedNode => {
                format!("{} is now {}", self.saved.node_name(saved[0].node), self.found.node_name(found[0].node))
            }
            Change::MissingLink => was,
            Change::NewLink => is,
            Change::MovedLink => format!("saved: {was}; found: {is}"),
            Change::SlowerLink | Change::FasterLink => {
                format!("{was} runs at {}, not {}", self.found[found[0]].rate, self.saved[saved[0]].rate)
            }
        }
    }

    /// The nodes first, and then the links.
    pub fn named(&self) -> Vec<NamedDifference> {
        let places = |topology, ports: &[PortId]| ports.iter().map(|&port| NamedPort::new(topology, port)).collect();
        let name = |difference: &Difference| NamedDifference {
            change: difference.change,
            old: places(self.saved, &difference.saved),
            new: places(self.found, &difference.found),
            summary: self.describe(difference),
        };
        let mut named: Vec<_> = self.differences.iter().map(name).collect();
        named.sort_by_key(|difference| difference.change);
        named
    }
}

/// What `ibnetdiscover` keeps of a description.
fn as_saved(node: &fabric::Node) -> String {
    fabric::text::quotable(&cleaned(node.description.as_bytes())).trim().into()
}

/// The ports that have a GUID of their own, as far as the topology can know it.
fn known_ports(topology: &Topology) -> impl Iterator<Item = PortId> {
    topology.end_ports().filter(|&port| port.number == 0 || topology.peer(port).is_some())
}

/// The fabric's node for each saved one. A host that was renamed keeps its GUIDs, and one with a new card its name.
///
/// Port GUIDs count before the node's, which the output of `ibnetdiscover --ports` lacks. That output may also show the
/// ports of one adapter as two nodes.
fn pair_nodes(saved: &Topology, found: &Topology) -> Vec<Option<NodeId>> {
    let by_node_guid: HashMap<_, _> = found.nodes().map(|(id, node)| ((node.kind, node.guid), id)).collect();
    let mut same_guid: Vec<_> =
        saved.nodes().map(|(_, node)| by_node_guid.get(&(node.kind, node.guid)).copied()).collect();
    let key = |topology: &Topology, port: PortId| (topology[port.node].kind, topology[port].guid);
    let by_port_guid: HashMap<_, _> = known_ports(found).map(|port| (key(found, port), port.node)).collect();
    for port in known_ports(saved) {
        let same = &mut same_guid[port.node.index()];
        *same = by_port_guid.get(&key(saved, port)).copied().or(*same);
    }

    let with_same_name =
        |(id, node): (NodeId, _)| same_guid[id.index()].filter(|&same| as_saved(&found[same]) == as_saved(node));
    let mut pairs: Vec<_> = saved.nodes().map(with_same_name).collect();
    let mut taken: HashSet<NodeId> = pairs.iter().flatten().copied().collect();
    let mut by_name: HashMap<_, [Vec<NodeId>; 2]> = HashMap::new();
    for (id, node) in saved.nodes().filter(|(id, _)| pairs[id.index()].is_none()) {
        by_name.entry((node.kind, as_saved(node))).or_default()[0].push(id);
    }
    for (id, node) in found.nodes().filter(|(id, _)| !taken.contains(id)) {
        by_name.entry((node.kind, as_saved(node))).or_default()[1].push(id);
    }
    for [old, new] in by_name.into_values() {
        if let (&[old], &[new]) = (&old[..], &new[..]) {
            pairs[old.index()] = Some(new);
            taken.insert(new);
        }
    }
    let renamed = |same: Option<NodeId>| same.filter(|same| !taken.contains(same));
    pairs.into_iter().zip(same_guid).map(|(pair, same)| pair.or(renamed(same))).collect()
}
