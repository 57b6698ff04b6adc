//! Choosing the host whose place a modelled card takes.

use anyhow::{Context, bail};
use fabric::text::printable;
use fabric::{NodeId, Topology};
use mad::NodeKind;

pub(crate) fn host(topology: &Topology, name: Option<&str>) -> anyhow::Result<NodeId> {
    let is_host = |node: &NodeId| topology[*node].kind == NodeKind::Adapter;
    let Some(name) = name else {
        let mut candidates = topology
            .origin
            .map(|port| port.node)
            .into_iter()
            .chain(topology.nodes().map(|(id, _)| id));
        return candidates
            .find(is_host)
            .context("there is no host for the card to replace; add one");
    };
    match topology.matching(name)[..] {
        [node] => Ok(node),
        [] => bail!("--at: no node has the id, description or GUID \"{}\"", printable(name)),
        [first, ..] => bail!(
            "--at: several nodes are called \"{}\"; use a GUID, such as {:#018x}",
            printable(name),
            topology[first].guid
        ),
    }
}
