//! Sorting switches into tiers, and each tier from left to right.

use std::collections::{BTreeSet, HashSet, VecDeque};

use fabric::{NodeId, Topology};

/// The switch that a host is drawn under: the one on its first cabled port.
pub fn home(topology: &Topology, host: NodeId) -> Option<NodeId> {
    topology[host].cables().map(|(_, peer)| peer.node).find(|&peer| topology[peer].is_switch())
}

pub(super) fn neighbours(topology: &Topology, switch: NodeId) -> BTreeSet<NodeId> {
    let peers = topology[switch].cables().map(|(_, peer)| peer.node);
    peers.filter(|&peer| peer != switch && topology[peer].is_switch()).collect()
}

fn host_count(topology: &Topology, switch: NodeId) -> usize {
    topology[switch].cables().filter(|(_, peer)| super::is_host(&topology[peer.node])).count()
}

/// Sorts `leaf-9` before `leaf-10`.
pub fn natural_key(name: &str) -> Vec<(usize, &[u8])> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run)).collect()
}

/// The switches by tier, leaves first.
pub fn tiers(topology: &Topology) -> Vec<Vec<NodeId>> {
    let mut switches: Vec<_> = topology.switches().map(|(id, _)| id).collect();
    switches.sort_by_cached_key(|&id| natural_key(&topology[id].description));
    let adjacent: Vec<_> = topology.nodes().map(|(id, _)| neighbours(topology, id)).collect();
    let heights = heights(&adjacent, &switches, leaves(topology, &adjacent, &switches));
    let mut tiers = Vec::new();
    for &switch in &switches {
        tiers.resize(tiers.len().max(heights[switch.index()] + 1), Vec::new());
        tiers[heights[switch.index()]].push(switch);
    }
    group_pods(&adjacent, &heights, &mut tiers);
    tiers
}

/// A switch is a leaf if it has many hosts, or the uplinks of such a switch, or some hosts and no such neighbour.
fn leaves(topology: &Topology, adjacent: &[BTreeSet<NodeId>], switches: &[NodeId]) -> Vec<NodeId> {
    let most = switches.iter().map(|&switch| host_count(topology, switch)).max().unwrap_or(0);
    let full: HashSet<_> = switches.iter().copied().filter(|&switch| 4 * host_count(topology, switch) > most).collect();
    let uplinks: HashSet<_> = full.iter().map(|leaf| &adjacent[leaf.index()]).collect();
    let is_leaf = |switch: &NodeId| {
        let peers = &adjacent[switch.index()];
        full.contains(switch)
            || uplinks.contains(peers)
            || (host_count(topology, *switch) != 0 && !peers.iter().any(|peer| full.contains(peer)))
    };
    switches.iter().copied().filter(is_leaf).collect()
}

/// Each switch's distance from a leaf. In a part without hosts, the first switch counts as one.
fn heights(adjacent: &[BTreeSet<NodeId>], switches: &[NodeId], leaves: Vec<NodeId>) -> Vec<usize> {
    let mut heights = vec![usize::MAX; adjacent.len()];
    let mut queue: VecDeque<_> = leaves.into_iter().map(|leaf| (leaf, 0)).collect();
    let mut others = switches.iter().map(|&switch| (switch, 0));
    while let Some((switch, height)) = queue.pop_front().or_else(|| others.next()) {
        if heights[switch.index()] == usize::MAX {
            heights[switch.index()] = height;
            queue.extend(adjacent[switch.index()].iter().map(|&peer| (peer, height + 1)));
        }
    }
    heights
}

/// Keeps together the switches that the lower tiers already join, so that a pod is one block. Names decide the rest.
fn group_pods(adjacent: &[BTreeSet<NodeId>], heights: &[usize], tiers: &mut [Vec<NodeId>]) {
    let by_name = tiers.concat();
    for ceiling in 1..tiers.len() {
        let mut pods = vec![usize::MAX; adjacent.len()];
        for (pod, &first) in by_name.iter().enumerate() {
            let mut stack = vec![first];
            while let Some(switch) = stack.pop() {
                if heights[switch.index()] <= ceiling && pods[switch.index()] == usize::MAX {
                    pods[switch.index()] = pod;
                    stack.extend(&adjacent[switch.index()]);
                }
            }
        }
        tiers[..=ceiling].iter_mut().for_each(|tier| tier.sort_by_key(|switch| pods[switch.index()]));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fat_tree_has_its_levels_as_tiers() {
        let tree = fabric::generate("fat-tree:8,3").unwrap();
        let tiers = tiers(&tree);
        assert_eq!(tiers.iter().map(Vec::len).collect::<Vec<_>>(), [32, 32, 16]);
        let names: Vec<_> = tiers[0][8..11].iter().map(|&leaf| tree[leaf].description.as_str()).collect();
        assert_eq!(names, ["leaf-9", "leaf-10", "leaf-11"]);
    }
}
