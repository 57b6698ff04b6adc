//! Keeping routes off links that work, such as those of a switch that is about to be repaired.

use std::collections::BTreeMap;

use fabric::{NodeId, PortId, Topology};

/// The links to route without.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Avoided {
    /// Each by its lower end, in order.
    pub links: Vec<PortId>,
    /// For each set of links that was asked for, whether it is in use after all, since hosts would be cut off.
    pub gave_way: Vec<bool>,
}

impl Avoided {
    /// Avoids each of these sets of links between switches, as far as that leaves all hosts joined. Earlier sets give way
    /// first. A switch that would have no link keeps one, which carries only the packets to and from that switch.
    pub fn new(topology: &Topology, sets: &[Vec<PortId>]) -> Self {
        let mut gave_way = vec![false; sets.len()];
        loop {
            // By link: how many sets have it, and the last of them.
            let mut unwanted = BTreeMap::<PortId, (usize, usize)>::new();
            for (set, ports) in sets.iter().enumerate().filter(|(set, _)| !gave_way[*set]) {
                for link in ports.iter().filter_map(|&port| link_between_switches(topology, port)) {
                    unwanted.entry(link).and_modify(|entry| *entry = (entry.0 + 1, set)).or_insert((1, set));
                }
            }
            if unwanted.is_empty() {
                return Self { links: Vec::new(), gave_way };
            }
            let parts = Parts::without(topology, |link| unwanted.contains_key(&link));
            let mut candidates: Vec<_> = unwanted.keys().copied().collect();
            // Ids change between sweeps, and the choice must not.
            let name = |port: PortId| (topology[port.node].guid, port.number);
            candidates.sort_by_key(|&link| (unwanted[&link], ends(topology, link).map(name).into_iter().min()));
            let mut joined = parts.clone();
            candidates.retain(|&link| joined.join(ends(topology, link)));
            let needed = parts.between_hosts(topology, candidates.clone());
            if needed.is_empty() {
                return Self {
                    links: unwanted.into_keys().filter(|link| !candidates.contains(link)).collect(),
                    gave_way,
                };
            }
            needed.iter().for_each(|link| gave_way[unwanted[link].1] = true);
        }
    }

    /// The topology to route. Its ids are those of the whole.
    pub fn rest_of(&self, topology: &Topology) -> Topology {
        let mut rest = topology.clone();
        self.links.iter().for_each(|&link| _ = rest.disconnect(link));
        rest
    }
}

/// The host ports that would be apart from most of the others without these links between switches.
pub fn hosts_cut_off(topology: &Topology, ports: &[PortId]) -> Vec<PortId> {
    let links: std::collections::BTreeSet<_> =
        ports.iter().filter_map(|&port| link_between_switches(topology, port)).collect();
    let parts = Parts::without(topology, |link| links.contains(&link));
    let mut by_part = BTreeMap::<_, Vec<_>>::new();
    hosts(topology).for_each(|(host, switch)| by_part.entry(parts.of(switch)).or_default().push(host));
    let largest = by_part.iter().rev().max_by_key(|(_, hosts)| hosts.len()).map(|(part, _)| *part);
    by_part.into_iter().filter(|(part, _)| Some(*part) != largest).flat_map(|(_, hosts)| hosts).collect()
}

/// Each host port that is cabled to a switch, with that switch.
fn hosts(topology: &Topology) -> impl Iterator<Item = (PortId, NodeId)> {
    let ports = topology.end_ports().filter(|port| port.number != 0 && !topology[port.node].is_aggregation_node());
    ports.filter_map(|port| Some((port, topology.peer(port)?.node))).filter(|(_, peer)| topology[*peer].is_switch())
}

fn link_between_switches(topology: &Topology, port: PortId) -> Option<PortId> {
    let peer = topology.peer(port).filter(|peer| topology[peer.node].is_switch() && topology[port.node].is_switch())?;
    Some(port.min(peer))
}

fn ends(topology: &Topology, link: PortId) -> [PortId; 2] {
    [link, topology.peer(link).unwrap_or(link)]
}

/// Which switches are joined, as a union-find forest over node ids.
#[derive(Clone)]
struct Parts {
    parents: Vec<u32>,
    sizes: Vec<u32>,
}

impl Parts {
    fn without(topology: &Topology, is_left_out: impl Fn(PortId) -> bool) -> Self {
        let mut parts = Self { parents: (0..topology.len() as u32).collect(), sizes: vec![1; topology.len()] };
        for link in topology.links().filter_map(|(port, _)| link_between_switches(topology, port)) {
            if !is_left_out(link) {
                parts.join(ends(topology, link));
            }
        }
        parts
    }

    fn of(&self, node: NodeId) -> usize {
        let mut part = node.index();
        while self.parents[part] as usize != part {
            part = self.parents[part] as usize;
        }
        part
    }

    /// Returns whether the two were apart.
    fn join(&mut self, ends: [PortId; 2]) -> bool {
        let mut parts = ends.map(|end| self.of(end.node));
        parts.sort_by_key(|&part| self.sizes[part]);
        let [smaller, larger] = parts;
        if smaller != larger {
            self.parents[smaller] = larger as u32;
            self.sizes[larger] += self.sizes[smaller];
        }
        smaller != larger
    }

    /// Of the links of a tree that joins the parts, those that have hosts on both sides.
    fn between_hosts(&self, topology: &Topology, mut tree: Vec<PortId>) -> Vec<PortId> {
        let mut has_hosts = vec![false; topology.len()];
        hosts(topology).for_each(|(_, switch)| has_hosts[self.of(switch)] = true);
        let parts_at = |link| ends(topology, link).map(|end| self.of(end.node));
        loop {
            let (mut degrees, before) = (vec![0; topology.len()], tree.len());
            tree.iter().flat_map(|&link| parts_at(link)).for_each(|part| degrees[part] += 1);
            tree.retain(|&link| parts_at(link).iter().all(|&part| has_hosts[part] || degrees[part] > 1));
            if tree.len() == before {
                return tree;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Four leaves under two spines, and each spine's links.
    fn two_spines() -> (Topology, [Vec<PortId>; 2]) {
        let topology = fabric::generate("fat-tree:4,2").unwrap();
        let links = ["spine-1", "spine-2"].map(|name| topology.find(name).unwrap());
        let links = links.map(|id| topology[id].cables().map(|(number, _)| id.port(number)).collect());
        (topology, links)
    }

    #[test]
    fn an_avoided_switch_keeps_one_link_and_not_one_that_is_avoided_for_itself() {
        let (topology, [spine, _]) = two_spines();
        for &flapping in &spine {
            let avoided = Avoided::new(&topology, &[vec![flapping], spine.clone()]);
            let rest = avoided.rest_of(&topology);
            assert_eq!((avoided.gave_way, rest[flapping.node].cables().count()), (vec![false; 2], 1));
            assert_eq!(rest.peer(flapping), None);
        }
    }

    #[test]
    fn the_first_set_gives_way_whole_when_hosts_need_it() {
        let (topology, spines) = two_spines();
        let avoided = Avoided::new(&topology, &spines);
        assert_eq!((avoided.gave_way, avoided.links.len()), (vec![true, false], 3));
        assert_eq!(hosts_cut_off(&topology, &spines[0]), []);
        assert_eq!(hosts_cut_off(&topology, &spines.concat()).len(), 6);
    }
}
