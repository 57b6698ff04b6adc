//! The verifier, on tables written by hand.

use qpzero_routing::{MulticastTree, NO_ROUTE, VlUsage, is_sound, verify_lanes};

use super::*;

/// A ring of four switches with a host each, and tables that send everything the same way round.
fn one_way_ring() -> (Topology, Vec<PortId>, Tables) {
    let topology = addressed("torus:4,hosts=1");
    let switches: Vec<_> = topology.switches().map(|(id, _)| id).collect();
    let towards =
        |from: NodeId, to: NodeId| topology[from].cables().find(|(_, peer)| peer.node == to).map(|(n, _)| from.port(n));
    let onward: Vec<_> = (0..4).map(|at| towards(switches[at], switches[(at + 1) % 4]).unwrap()).collect();
    let mut tables = Tables::new(&topology);
    for (&switch, next) in switches.iter().zip(&onward) {
        for target in topology.end_ports() {
            let local = if target.node == switch {
                Some(target)
            } else {
                towards(switch, target.node).filter(|_| target.number != 0)
            };
            tables.set_port(switch, topology[target].lid, local.unwrap_or(*next).number);
        }
    }
    (topology, onward, tables)
}

#[test]
fn it_counts_loads_and_names_the_loop() {
    let (topology, onward, tables) = one_way_ring();
    let report = verify(&topology, &tables);
    assert_eq!((report.missing_routes, report.host_routes, report.longest_host_route), (0, 12, 3));
    assert!(report.link_loads.iter().all(|(port, load)| *load == if onward.contains(port) { 6 } else { 0 }));
    let mut found = report.credit_loops[0].clone();
    found.ports.sort();
    assert_eq!((found.among_hosts, found.ports), (true, onward));
}

#[test]
fn it_finds_every_way_of_losing_a_packet() {
    let (topology, onward, sound) = one_way_ring();
    let lid = topology[hosts(&topology)[0]].lid;
    let back = topology.peer(onward[1]).unwrap().number;
    // The third switch is on the way of the second, so two switches and two hosts lose the LID.
    for (port, cause) in [
        (NO_ROUTE, "has no entry for it"),
        (0, "takes it for its own"),
        (1, "delivers it to \"host-3\""),
        (9, "sends it to port 9, which has no link"),
        (back, "packets circle through"),
    ] {
        let mut tables = sound.clone();
        tables.set_port(onward[2].node, lid, port);
        let report = verify(&topology, &tables);
        assert_eq!((report.missing_routes, report.missing_host_routes), (4, 2), "{cause}");
        assert!(report.problems(&topology)[0].contains(cause), "{:?}", report.problems(&topology));
    }
}

#[test]
fn a_multicast_tree_closes_a_loop_only_in_the_lane_it_shares() {
    let topology = addressed("torus:6");
    let routes = auto(&topology);
    let root = topology.switches().map(|(id, _)| id).find(|&id| routes.tree_parent(id).is_none()).unwrap();
    let others = topology.switches().filter(|(id, _)| *id != root);
    let tree: MulticastTree = others
        .map(|(id, node)| (id, node.cables().filter(|(_, peer)| peer.node != root).map(|(n, _)| n).collect()))
        .collect();
    let looping = |lane: u8| {
        let report = verify_lanes(&topology, &routes.tables, VlUsage { unicast: &[0, 1], multicast: &[(lane, &tree)] });
        report.credit_loops.iter().map(|found| found.lane).collect::<Vec<_>>()
    };
    assert_eq!((looping(1), looping(2)), (vec![1], vec![]));
}

proptest! {
    #![proptest_config(seeded(50))]

    #[test]
    fn it_agrees_with_following_each_route_through_scrambled_tables(spec in any_spec(), seed: u64) {
        let topology = addressed(&spec);
        let mut random = fastrand::Rng::with_seed(seed);
        let mut tables = auto(&topology).tables;
        for (switch, _) in topology.switches() {
            tables.set_port(switch, random.u16(..=tables.top_lid()), random.u8(..12));
        }
        let arrives = |from: PortId, to: PortId| {
            let onward = |at: &PortId| topology.peer(at.node.port(tables.port(at.node, topology[to].lid)));
            let delivered = |at: PortId| match to.number {
                0 => at.node == to.node && tables.port(at.node, topology[to].lid) == 0,
                _ => at == to,
            };
            std::iter::successors(topology.peer(from).or(Some(from)), onward).take(topology.len()).any(delivered)
        };
        let pairs = topology.end_ports().flat_map(|from| topology.end_ports().map(move |to| (from, to)));
        let lost = pairs.filter(|&(from, to)| (from != to || to.number == 0) && !arrives(from, to)).count();
        prop_assert_eq!(verify(&topology, &tables).missing_routes, lost as u64);
    }
}

#[test]
fn the_quick_proof_gives_the_verdict_of_following_every_route() {
    let specs = ["fat-tree:4,3,upper-hosts=2", "torus:4x3,parallel=2", "random:12,3,loopbacks=3", "torus:6,hosts=90"];
    // By whether a route is missing, and whether there is a credit loop.
    let mut seen = [[0; 2]; 2];
    for seed in 0..24 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut topology = addressed(specs[seed as usize % specs.len()]);
        // Cuts leave islands, and LIDs that no port has.
        for (port, _) in topology.clone().links().filter(|_| seed % 3 == 0 && random.u8(..3) == 0) {
            topology.disconnect(port);
        }
        let routes = auto(&topology);
        let trees = [MulticastTree::new(), routes.multicast_tree(&topology, topology.end_ports())];
        let switches: Vec<_> = topology.switches().map(|(id, _)| id).collect();
        for _ in 0..60 {
            let mut tables = routes.tables.clone();
            for _ in 0..random.u8(1..4) {
                let (switch, top) = (switches[random.usize(..switches.len())], tables.top_lid());
                let ports = topology[switch].port_count();
                match random.u8(..16) {
                    0 => tables.set_table(switch, routes.tables.table(switch)[..top.into()].to_vec()),
                    1 => tables.set_port(switch, random.u16(..=top), random.u8(..)),
                    2 => tables.set_port(switch, random.u16(..=top), random.u8(..=ports)),
                    _ => tables.set_port(switch, random.u16(..=top), ports.saturating_sub(random.u8(..3))),
                }
            }
            let tree = &trees[random.usize(..2)];
            let report = verify_lanes(&topology, &tables, VlUsage { unicast: &[0], multicast: &[(0, tree)] });
            assert_eq!(
                is_sound(&topology, &tables, tree),
                report.is_sound(),
                "{seed}: {:?}",
                report.problems(&topology)
            );
            seen[usize::from(report.missing_routes > 0)][report.credit_loops.len()] += 1;
        }
    }
    assert!(seen.as_flattened().iter().all(|&count| count >= 20), "{seen:?}");
}
