//! Turning what the walk saw into a topology.

use mad::attr::NodeInfo;
use mad::{Attribute, Failure, NodeKind, Rate, Speed, Width};
use rustc_hash::FxHashMap;

use super::seen::Seen;
use super::{Discovered, Duplicate, Error, NodeData, Options, Unanswered};
use crate::{Node, NodeId, PortId, Topology, text};

pub(super) fn assemble(mut seen: Seen, options: &Options) -> Result<Discovered, Error> {
    let origin = (!seen.visits.is_empty()).then(|| seen.entry(NodeId(0)));
    let Some(origin) = origin.filter(|&port| seen.state(port).is_some()) else {
        let (path, cause) = (options.start, Failure::Silent.into());
        let unasked = Unanswered { path, attribute: NodeInfo::ID, modifier: 0, cause, port: None };
        return Err(Error::Start(seen.unanswered.pop().unwrap_or(unasked)));
    };
    for (port, peer) in seen.disagreements() {
        seen.note_duplicate(peer, port);
        seen.set_peer(port, None);
    }
    find_shared_port_guids(&mut seen, options);

    // Numbering nodes afresh makes the result independent of the order of the answers.
    let mut topology = Topology::new();
    let mut new_ids = vec![None; seen.visits.len()];
    let mut order = vec![NodeId(0)];
    new_ids[0] = Some(topology.add(node_of(&seen.visits[0].data)));
    let mut next = 0;
    while let Some(&node) = order.get(next) {
        for (number, peer) in (0..=u8::MAX).zip(&seen.visits[node.index()].peers) {
            let (port, placed) = (node.port(number), NodeId(next as u32).port(number));
            // The cable may have been added from its other end.
            if topology.peer(placed).is_some() {
                continue;
            }
            let answered = |&peer: &PortId| seen.state(port).and(seen.state(peer)).is_some();
            let Some(peer) = peer.filter(answered) else { continue };
            let peer_id = *new_ids[peer.node.index()].get_or_insert_with(|| {
                order.push(peer.node);
                topology.add(node_of(&seen.visits[peer.node.index()].data))
            });
            let rates = [port, peer].map(|end| seen.visits[end.node.index()].data.rate(end.number));
            let _ = topology.connect(placed, peer_id.port(peer.number), link_rate(rates));
        }
        next += 1;
    }
    topology.origin = Some(origin);

    let renumbered = |port: PortId| Some(new_ids[port.node.index()]?.port(port.number));
    let mut unanswered = std::mem::take(&mut seen.unanswered);
    for query in &mut unanswered {
        let leading_there = |port: PortId| renumbered(seen.visits[port.node.index()].reached_from?);
        query.port = query.port.and_then(|port| renumbered(port).or_else(|| leading_there(port)));
    }
    unanswered.sort_by_key(|query| (query.port, query.attribute));
    let duplicates = seen.duplicates.iter().filter_map(|duplicate| {
        let (first, second_behind) = renumbered(duplicate.first).zip(renumbered(duplicate.second_behind))?;
        Some(Duplicate { first, second_behind, ..*duplicate })
    });
    let mut duplicates: Vec<_> = duplicates.collect();
    duplicates.sort_by_key(|duplicate| duplicate.second_behind);

    let mut data: Vec<_> = seen.visits.into_iter().map(|visit| Some(visit.data)).collect();
    let nodes = order.iter().filter_map(|node| data[node.index()].take()).collect();
    Ok(Discovered { topology, nodes, origin, unanswered, duplicates })
}

/// Reports end ports of different nodes that share a GUID. The one found first is the holder.
fn find_shared_port_guids(seen: &mut Seen, options: &Options) {
    let mut holders = FxHashMap::default();
    for index in 0..seen.visits.len() {
        let visit = &seen.visits[index];
        let last = if visit.data.is_switch() { 0 } else { visit.data.info.port_count() };
        for port in (0..=last).map(|number| NodeId(index as u32).port(number)) {
            let visit = &seen.visits[index];
            let Some(guid) = visit.data.port(port.number).map(|data| data.guid) else { continue };
            let first = *holders.entry(guid).or_insert(port);
            let behind = seen.peer(port).or(visit.reached_from);
            let Some(second_behind) = behind.filter(|_| first != port) else { continue };
            let second_path = seen.path_beyond(second_behind);
            seen.duplicates.push(Duplicate { guid, first, second_behind, second_path });
            if options.keep_incumbents {
                let ports = &mut seen.visits[index].data.ports;
                match port.number {
                    0 => ports.fill(None),
                    number => ports[usize::from(number)] = None,
                }
            }
        }
    }
}

fn node_of(data: &NodeData) -> Node {
    let info = &data.info;
    let kind = info.kind().unwrap_or(NodeKind::Adapter);
    let description = text::from_field(&data.description.0);
    let mut node = Node::new(kind, info.node_guid(), info.port_count(), description);
    node.system_guid = info.system_guid();
    node.vendor_id = info.vendor_id();
    node.device_id = info.device_id();
    node.enhanced_port0 = data.switch.is_some_and(|switch| switch.enhanced_port_0());
    for number in 0..=info.port_count() {
        if let Some((port, found)) = node.port_mut(number).zip(data.port(number)) {
            port.guid = found.guid;
            port.rate = data.rate(number).unwrap_or(port.rate);
            if number == 0 || !data.is_switch() {
                (port.lid, port.lmc) = (found.info.lid(), found.info.lmc());
            }
        }
    }
    node
}

/// The slower of what two ends report; but an end that cannot tell FDR10 calls it QDR.
fn link_rate(ends: [Option<Rate>; 2]) -> Rate {
    let rates = ends.into_iter().flatten();
    let slowest = rates.clone().min_by_key(|rate| rate.mbps());
    let slowest = slowest.unwrap_or(Rate::new(Width::X4, Speed::Sdr));
    let fdr10 = slowest.speed == Speed::Qdr && rates.clone().any(|rate| rate.speed == Speed::Fdr10);
    if fdr10 { Rate::new(slowest.width, Speed::Fdr10) } else { slowest }
}
