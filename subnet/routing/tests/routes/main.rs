//! What the engines, repair and the verifier promise.

mod adopt;
mod auto;
mod files;
mod named;
mod repair;
mod verifier;

use fabric::{NodeId, PortId, Topology};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use qpzero_routing::{Options, Report, Routes, Tables, assign_lids, route, verify};

fn addressed(spec: &str) -> Topology {
    let mut topology = fabric::load(spec).unwrap().topology;
    assign_lids(&mut topology, None).unwrap();
    topology
}

fn auto(topology: &Topology) -> Routes {
    route(topology, &Options::default(), None).unwrap()
}

fn engines(list: &str) -> Options {
    Options { engines: vec![list.to_owned()], ..Options::default() }
}

fn hosts(topology: &Topology) -> Vec<PortId> {
    topology.end_ports().filter(|port| port.number != 0).collect()
}

fn trunks(topology: &Topology) -> Vec<(PortId, PortId)> {
    topology.links().filter(|(a, b)| topology[a.node].is_switch() && topology[b.node].is_switch()).collect()
}

fn switch_of(topology: &Topology, host: PortId) -> NodeId {
    topology.peer(host).unwrap().node
}

/// The ports between switches that a packet leaves by, until it arrives or is dropped. Panics if it circles.
fn path(topology: &Topology, tables: &Tables, mut switch: NodeId, lid: u16) -> Vec<PortId> {
    let mut ports = Vec::new();
    loop {
        let port = switch.port(tables.port(switch, lid));
        match topology.peer(port).filter(|peer| topology[peer.node].is_switch()) {
            Some(peer) => switch = peer.node,
            None => return ports,
        }
        assert!(!ports.contains(&port), "LID {lid} circles through {}", topology.port_name(port));
        ports.push(port);
    }
}

fn report(topology: &Topology, routes: &Routes) -> Report {
    verify(topology, &routes.tables)
}

fn peak(topology: &Topology, routes: &Routes) -> u64 {
    report(topology, routes).busiest_link().map_or(0, |(_, load)| load)
}

fn seeded(cases: u32) -> ProptestConfig {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() }
}

/// Small fabrics of every shape, damaged and untidy.
fn any_spec() -> impl Strategy<Value = String> {
    let shape = prop_oneof![
        (1..24, 1..6).prop_map(|(switches, degree)| format!("random:{switches},{degree}")),
        (1..6, 1..5, 1..3).prop_map(|(x, y, z)| format!("torus:{x}x{y}x{z}")),
        (2..4, 1..3).prop_map(|(size, links)| format!("dragonfly:{size},{links}")),
        proptest::sample::select(&["4,3", "4,4", "6,3", "8,2"][..]).prop_map(|size| format!("fat-tree:{size}")),
        (3..9, 2..5, 1..3).prop_map(|(leaves, uplinks, count)| format!("directors:{leaves},{uplinks},{count}")),
    ];
    (shape, 0..30, 0..4, 0..4, 1..3, 0..3, any::<u16>()).prop_map(
        |(shape, cut, hosts, upper, parallel, loops, seed)| {
            format!(
                "{shape},cut={cut}%,hosts={hosts},upper-hosts={upper},parallel={parallel},loopbacks={loops},seed={seed}"
            )
        },
    )
}

/// In a generated fat tree, wherever a route up and then down is as short as any, the tables hold one.
fn assert_routes_go_up_then_down(topology: &Topology, tables: &Tables) {
    let level = |switch: NodeId| match topology[switch].id.split('-').next().unwrap() {
        "leaf" => 1,
        "spine" => 9,
        name => name["level".len()..].parse().unwrap(),
    };
    let neighbours =
        |switch: NodeId| topology[switch].cables().map(|(_, peer)| peer.node).filter(|&id| topology[id].is_switch());
    // The switches above each leaf, level by level.
    let above = |leaf: NodeId| -> Vec<Vec<NodeId>> {
        let parents = |layer: &Vec<NodeId>| {
            Some(layer.iter().flat_map(|&s| neighbours(s).filter(move |&n| level(n) > level(s))).collect())
        };
        std::iter::successors(Some(vec![leaf]), parents).take_while(|layer| !layer.is_empty()).collect()
    };
    let leaves: Vec<_> = topology.switches().filter(|(id, _)| level(*id) == 1).map(|(id, _)| (id, above(id))).collect();
    for (to, above_to) in &leaves {
        for (from, above_from) in leaves.iter().filter(|(id, _)| hosts_on(topology, *id).next().is_some()) {
            let Some(height) = above_from.iter().zip(above_to).position(|(a, b)| a.iter().any(|id| b.contains(id)))
            else {
                continue;
            };
            for host in hosts_on(topology, *to) {
                let route = path(topology, tables, *from, topology[host].lid);
                let rises: Vec<_> =
                    route.iter().map(|&port| level(topology.peer(port).unwrap().node) > level(port.node)).collect();
                let expected = [vec![true; height], vec![false; height]].concat();
                assert!(
                    rises == expected || rises.len() < expected.len(),
                    "{} to {}: {rises:?}",
                    topology[*from].id,
                    topology[*to].id
                );
            }
        }
    }
}

fn hosts_on(topology: &Topology, switch: NodeId) -> impl Iterator<Item = PortId> {
    topology[switch].cables().map(|(_, peer)| peer).filter(|peer| !topology[peer.node].is_switch())
}
