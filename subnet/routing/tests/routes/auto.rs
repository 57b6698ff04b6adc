//! The default engine.

use std::collections::HashSet;

use mad::{NodeKind, Rate, Speed, Width};
use qpzero_routing::{Engine, Error, VlUsage, verify_lanes};

use super::*;

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_fabric_is_fully_routed_without_credit_loops_even_with_multicast(spec in any_spec(), seed: u64) {
        let topology = addressed(&spec);
        let routes = auto(&topology);
        let host_count = hosts(&topology).len() as u64;
        prop_assert_eq!(report(&topology, &routes).host_routes, host_count * host_count.saturating_sub(1));

        let mut random = fastrand::Rng::with_seed(seed);
        let everyone = routes.multicast_tree(&topology, topology.end_ports());
        let some = routes.multicast_tree(&topology, topology.end_ports().filter(|_| random.u8(..4) == 0));
        let lanes = VlUsage { unicast: &[0], multicast: &[(0, &everyone), (0, &some)] };
        let report = verify_lanes(&topology, &routes.tables, lanes);
        prop_assert!(report.is_sound() && report.islands == 1, "{:?}", report.problems(&topology));
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn host_routes_in_a_damaged_tree_stay_shortest(
        size in proptest::sample::select(&["12,2", "6,3", "8,3", "6,4", "4,3,parallel=2"][..]),
        cut in 0..7,
        seed: u16,
    ) {
        let topology = addressed(&format!("fat-tree:{size},cut={cut}%,seed={seed}"));
        assert_routes_go_up_then_down(&topology, &auto(&topology).tables);
    }
}

#[test]
fn empty_and_part_filled_leaves_and_pods_leave_a_tree_a_tree() {
    let whole = addressed("fat-tree:8,3");
    for absent in [0..4, 0..16, 1..4, 5..47, 32..128] {
        let topology = whole.retaining(|id| !absent.contains(&id.index()));
        let routes = route(&topology, &engines("ftree,no_fallback"), None).unwrap();
        assert_routes_go_up_then_down(&topology, &routes.tables);
        assert_eq!(routes.tables, auto(&topology).tables);
    }
}

fn assert_shifts_share_no_link(topology: &Topology) {
    let (hosts, tables) = (hosts(topology), auto(topology).tables);
    for shift in 1..hosts.len() {
        let mut used = HashSet::new();
        for (&from, &to) in hosts.iter().zip(hosts.iter().cycle().skip(shift)) {
            let route = path(topology, &tables, switch_of(topology, from), topology[to].lid);
            assert!(route.into_iter().all(|port| used.insert(port)), "shift {shift}");
        }
    }
}

#[test]
fn shift_permutations_on_a_full_tree_are_free_of_contention() {
    for spec in ["12,2", "8,3", "10,3", "6,4", "8,2,parallel=2,hosts=8", "4,3,parallel=2,hosts=4"] {
        println!("fat-tree:{spec}");
        assert_shifts_share_no_link(&addressed(&format!("fat-tree:{spec}")));
    }
}

#[test]
fn shifts_stay_free_of_contention_whatever_the_guids_and_the_order_of_uplinks() {
    let mut topology = addressed("fat-tree:8,3");
    let mut random = fastrand::Rng::with_seed(1);
    let switches: Vec<_> = topology.switches().map(|(id, _)| id).collect();
    for switch in switches {
        topology[switch].guid = random.u64(..);
        if !topology[switch].id.starts_with("spine") {
            let rate = topology[switch.port(5)].rate;
            let mut parents = [5, 6, 7, 8].map(|number| topology.disconnect(switch.port(number)).unwrap());
            random.shuffle(&mut parents);
            (5..)
                .zip(parents)
                .for_each(|(number, parent)| topology.connect(switch.port(number), parent, rate).unwrap());
        }
    }
    assert_shifts_share_no_link(&topology);
}

#[test]
fn faster_links_carry_more() {
    let mut topology = addressed("fat-tree:12,2");
    let slow_spine = topology.find("spine-1").unwrap();
    for (leaf, spine) in trunks(&topology) {
        let rate = Rate::new(Width::X4, if spine.node == slow_spine { Speed::Edr } else { Speed::Hdr });
        (topology[leaf].rate, topology[spine].rate) = (rate, rate);
    }
    let loads = report(&topology, &auto(&topology)).link_loads;
    let on = |speed: Speed| {
        loads.iter().filter(|(port, _)| topology[*port].rate.speed == speed).map(|&(_, load)| load).max().unwrap()
    };
    // A leaf's 396 routes over 5.5 fast links' worth of capacity are 72 for each.
    assert!(on(Speed::Edr) <= 40 && on(Speed::Hdr) <= 80, "{} and {}", on(Speed::Edr), on(Speed::Hdr));
}

#[test]
fn the_lids_of_one_port_take_different_ways() {
    let mut topology = addressed("fat-tree:8,3");
    assign_lids(&mut topology, Some(2)).unwrap();
    let (routes, hosts) = (auto(&topology), hosts(&topology));
    assert_eq!(peak(&topology, &routes), 124);
    for &to in &hosts[4..] {
        let first_links = topology[to].lids().map(|lid| routes.tables.port(switch_of(&topology, hosts[0]), lid));
        assert_eq!(first_links.collect::<HashSet<_>>().len(), 4);
    }
}

#[test]
fn tables_do_not_depend_on_the_order_of_discovery() {
    let topology = addressed("directors:8,4,2,upper-hosts=2");
    let mut reversed = Topology::new();
    topology.nodes().rev().for_each(|(_, node)| _ = reversed.add(node.clone()));
    let mirror = |id: NodeId| NodeId(topology.len() as u32 - 1 - id.0);
    for (a, b) in topology.links() {
        reversed.connect(mirror(a.node).port(a.number), mirror(b.node).port(b.number), topology[a].rate).unwrap();
    }
    let (one, other) = (auto(&topology).tables, auto(&reversed).tables);
    assert!(topology.switches().all(|(id, _)| one.table(id) == other.table(mirror(id))));
}

#[test]
fn fabrics_without_switches_need_no_tables() {
    let mut pair = Topology::new();
    let [a, b] = [0x10, 0x20].map(|guid| pair.add(fabric::Node::new(NodeKind::Adapter, guid, 1, "")).port(1));
    pair.connect(a, b, Rate::new(Width::X4, Speed::Fdr)).unwrap();
    assign_lids(&mut pair, None).unwrap();
    for topology in [pair, Topology::new()] {
        let routes = route(&topology, &Options::default(), Some(&auto(&topology))).unwrap();
        assert!(routes.engine == Engine::Auto && report(&topology, &routes).is_sound() && routes.notices.is_empty());
    }
}

#[test]
fn a_duplicate_lid_is_refused_by_name() {
    let mut topology = addressed("demo");
    let hosts = hosts(&topology);
    topology[hosts[5]].lid = topology[hosts[0]].lid;
    let refusal = route(&topology, &Options::default(), None).unwrap_err();
    assert!(matches!(&refusal, Error::DuplicateLid { lid: 1, first, .. } if first.contains("host-1")), "{refusal}");
}

#[test]
fn a_multicast_tree_reaches_no_higher_than_its_members_need() {
    let topology = addressed("fat-tree:4,3");
    let (routes, hosts) = (auto(&topology), hosts(&topology));
    let leaf = switch_of(&topology, hosts[14]);
    assert_eq!(routes.multicast_tree(&topology, hosts[14..].iter().copied()), [(leaf, [1, 2].into())].into());
    assert_eq!(routes.multicast_tree(&topology, [hosts[12], hosts[14]]).len(), 3);
}

/// The bars are the best of stock OpenSM's engines, as `cargo bench --bench routing_loads` measures them.
#[test]
fn field_fabrics_are_no_busier_than_under_opensm() {
    for (name, bar) in [
        ("ufm-lab.topo", 30),
        ("plafrim.ports", 2646),
        ("small-fdr10.topo", 472),
        ("topograph.topo", 1038),
        ("selene-storage.topo", 2691),
        ("ufm-director.topo", 3407),
    ] {
        let Some(path) = support::field(&format!("fabrics/{name}")) else { return };
        let topology = addressed(path.to_str().unwrap());
        let routes = auto(&topology);
        assert!(
            report(&topology, &routes).is_sound() && peak(&topology, &routes) <= bar,
            "{name}: {}",
            peak(&topology, &routes)
        );
    }
}

/// Large enough for the balancing to sample. No routing can do better than the leaf with the fewest uplinks allows.
#[test]
fn a_large_damaged_tree_comes_near_the_least_possible_load() {
    let topology = addressed("fat-tree:28,3,cut=1%");
    let host_count = hosts(&topology).len();
    let least = topology.switches().map(|(_, switch)| {
        let below = switch.cables().filter(|(_, peer)| !topology[peer.node].is_switch()).count();
        (below * (host_count - below)).div_ceil(switch.cables().count() - below)
    });
    let report = report(&topology, &auto(&topology));
    let (least, peak) = (least.max().unwrap(), report.link_loads.iter().map(|&(_, load)| load as usize).max().unwrap());
    assert!(report.is_sound() && peak * 100 <= least * 110, "{peak} routes on one link; {least} may be possible");
}
