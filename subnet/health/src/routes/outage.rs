//! The fabric without some of its cables and nodes.

use anyhow::{Context, bail};
use fabric::{NodeId, PortId, Topology, text};

pub struct Outage {
    pub remaining: Topology,
    /// The hosts that are left without any cable, by name.
    pub cut_off: Vec<String>,
}

impl Outage {
    /// Removes what `names` name, if they name anything. `described` is `whole` before the node-name map renamed it.
    pub fn of(whole: &Topology, described: &Topology, names: &[String]) -> anyhow::Result<Option<Self>> {
        if names.is_empty() {
            return Ok(None);
        }
        let mut remaining = whole.clone();
        let mut removed = Vec::new();
        for name in names {
            let named = part(whole, name).or_else(|error| part(described, name).map_err(|_| error));
            match named.with_context(|| text::printable(name).into_owned())? {
                Part::Cable(port) => _ = remaining.disconnect(port),
                Part::Node(node) => {
                    whole[node].cables().for_each(|(number, _)| _ = remaining.disconnect(node.port(number)));
                    removed.push(node);
                }
            }
        }
        // A switch's aggregation node is part of the switch, and goes with it.
        let inside_removed = |id: NodeId| {
            whole[id].is_aggregation_node() && whole[id].cables().all(|(_, peer)| removed.contains(&peer.node))
        };
        let cabled = |topology: &Topology, id: NodeId| topology[id].cables().next().is_some();
        let cut_off = whole
            .nodes()
            .filter(|&(id, node)| !node.is_switch() && cabled(whole, id) && !cabled(&remaining, id))
            .filter(|&(id, _)| !removed.contains(&id) && !inside_removed(id))
            .map(|(id, _)| whole.node_name(id))
            .collect();
        Ok(Some(Self { remaining: remaining.retaining(|id| !removed.contains(&id)), cut_off }))
    }
}

enum Part {
    Node(NodeId),
    Cable(PortId),
}

fn part(topology: &Topology, name: &str) -> anyhow::Result<Part> {
    // Descriptions hold colons and brackets too, so the whole name comes first.
    let split = name.strip_suffix(']').and_then(|name| name.rsplit_once('[')).or_else(|| name.rsplit_once(':'));
    let cable = split.and_then(|(node, number)| Some((node, number.trim().parse().ok()?)));
    let Some((node_name, number)) = cable.filter(|_| topology.find(name).is_none()) else {
        return node(topology, name).map(Part::Node);
    };
    let port = node(topology, node_name)?.port(number);
    if topology.peer(port).is_none() {
        bail!("{} has no cable", topology.port_name(port));
    }
    Ok(Part::Cable(port))
}

fn node(topology: &Topology, name: &str) -> anyhow::Result<NodeId> {
    match topology.matching(name.trim().trim_matches('"'))[..] {
        [node] => Ok(node),
        [] => bail!("no node has this id, description or GUID"),
        ref nodes @ [first, ..] => {
            bail!(
                "{} nodes have this description; name one by GUID, such as {:#018x}",
                nodes.len(),
                topology[first].guid
            )
        }
    }
}
