//! `cabling`.

use std::collections::{HashMap, HashSet};

use fabric::discovery::falls_short;
use fabric::text::cleaned;
use fabric::{NodeId, PortId, Topology};

use crate::doctor::finding::{Check, Finding, Findings, NamedPort, Severity};

const RESTORE: &str = "Restore the cabling, or save the new one with `qpzero ibnetdiscover > FILE`.";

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

pub fn check(saved: &Topology, found: &Topology, findings: &mut Findings) {
    let pairs = pair_nodes(saved, found);
    let now = |port: PortId| Some(pairs[port.node.index()]?.port(port.number));
    let mut expected = HashSet::new();
    let mut report = |severity, summary: &str, ports: Vec<NamedPort>, evidence: String| {
        findings.add(Finding { ports, ..Finding::new(Check::Cabling, severity, summary, RESTORE).because([evidence]) });
    };
    let saved_port = |port: PortId| NamedPort { found: pairs[port.node.index()], ..NamedPort::new(saved, port) };
    for (a, b) in saved.links() {
        let was = format!("{} <-> {}", saved.port_name(a), saved.port_name(b));
        let mut places = vec![saved_port(a), saved_port(b)];
        expected.extend([a, b].into_iter().filter_map(now));
        let link = [a, b].into_iter().filter_map(now).find_map(|port| Some((port, found.peer(port)?)));
        match link {
            Some((port, peer)) if (now(a), now(b)) == (Some(port), Some(peer)) => {
                let (rate, saved_rate) = (found[port].rate, saved[a].rate);
                if falls_short(rate, saved_rate) {
                    report(
                        Severity::Warning,
                        "links are slower than in the saved topology",
                        places,
                        format!("{was} runs at {rate}, not {saved_rate}"),
                    );
                }
            }
            Some((port, peer)) => {
                places.push(NamedPort::new(found, peer));
                let is = format!("{} <-> {}", found.port_name(port), found.port_name(peer));
                report(
                    Severity::Warning,
                    "cables lead elsewhere than in the saved topology",
                    places,
                    format!("saved: {was}; found: {is}"),
                );
            }
            None if now(a).is_some() && now(b).is_some() => {
                report(Severity::Warning, "links of the saved topology are missing", places, was)
            }
            None => report(Severity::Warning, "nodes of the saved topology are missing", places, was),
        }
    }
    for (a, b) in found.links().filter(|(a, b)| !expected.contains(a) && !expected.contains(b)) {
        let places = vec![NamedPort::new(found, a), NamedPort::new(found, b)];
        report(
            Severity::Warning,
            "links are not in the saved topology",
            places,
            format!("{} <-> {}", found.port_name(a), found.port_name(b)),
        );
    }
    for (old, new) in saved.nodes().filter_map(|(id, _)| Some((id, pairs[id.index()]?))) {
        let mut guids = found[new].ports().iter().map(|port| port.guid).chain([found[new].guid]);
        if !guids.any(|guid| guid == saved[old].guid) || as_saved(&saved[old]) != as_saved(&found[new]) {
            let place = NamedPort::new(
                found,
                found.end_port(new.port(found[new].cables().next().map_or(1, |(number, _)| number))),
            );
            let evidence = format!("{} is now {}", saved.node_name(old), found.node_name(new));
            report(
                Severity::Info,
                "nodes have another GUID or description than in the saved topology",
                vec![place],
                evidence,
            );
        }
    }
}
