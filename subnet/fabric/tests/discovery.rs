//! Discovery, answered by hand.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use mad::attr::{NodeInfo, PortInfo};
use mad::{Attribute, NodeKind, Packet, PortState, Time};
use qpzero_fabric::discovery::{Cause, Discovery, Options};

/// Three levels of switches with 60 ports, which make 200,000 nodes.
fn answer_as_a_vast_tree(request: Packet) -> Packet {
    let (response, path) = (request.into_response(0), request.path());
    let guid = BuildHasherDefault::<DefaultHasher>::new().hash_one(path.ports());
    let (kind, ports) = if path.ports().len() < 3 { (NodeKind::Switch, 60) } else { (NodeKind::Adapter, 1) };
    let node = NodeInfo::default().with_node_type(kind as u8).with_port_count(ports).with_local_port(1);
    match request.attribute() {
        NodeInfo::ID => response.with_payload(&node.with_node_guid(guid).with_port_guid(guid)),
        PortInfo::ID => response.with_payload(&PortInfo::default().with_port_state(PortState::Active as u8)),
        _ => response,
    }
}

#[test]
fn nodes_that_invent_neighbours_cannot_make_it_endless() {
    let mut discovery = Discovery::new(Options::default(), None, 0);
    while let Some((request, _)) = discovery.poll(Time::ZERO) {
        discovery.receive(Time::ZERO, &answer_as_a_vast_tree(request), false);
    }
    let found = discovery.finish().unwrap();
    assert_eq!(found.topology.len(), 65_536);
    assert_eq!(found.unanswered.iter().map(|query| query.cause).collect::<Vec<_>>(), [Cause::TooMany]);
}
