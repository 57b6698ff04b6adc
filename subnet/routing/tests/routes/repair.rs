//! Repair, and the order of its writes.

use mad::{Rate, Speed, Width};
use qpzero_routing::{BLOCK_SIZE, NO_ROUTE, ordered_writes};

use super::*;

pub fn repaired(topology: &Topology, previous: &Routes) -> Routes {
    let routes = route(topology, &Options::default(), Some(previous)).unwrap();
    assert!(routes.repaired, "{:?}", routes.notices);
    routes
}

pub fn without(topology: &Topology, cable: PortId) -> Topology {
    let mut damaged = topology.clone();
    damaged.disconnect(cable);
    damaged
}

/// The switches and LIDs whose entries differ.
pub fn moved(topology: &Topology, old: &Tables, new: &Tables) -> Vec<(NodeId, u16)> {
    let entries =
        topology.switches().flat_map(|(id, _)| (0..=old.top_lid().max(new.top_lid())).map(move |lid| (id, lid)));
    entries.filter(|&(id, lid)| old.port(id, lid) != new.port(id, lid)).collect()
}

/// Applies the writes one at a time, each wave in a random order, and follows the changed routes after each.
pub fn install(topology: &Topology, mut tables: Tables, wanted: &Tables, random: &mut fastrand::Rng) {
    for mut wave in ordered_writes(topology, &tables, wanted) {
        random.shuffle(&mut wave);
        for write in wave {
            assert_ne!(tables.block(write.switch, write.block), write.ports);
            let lids = write.block * BLOCK_SIZE as u16..;
            for (lid, port) in lids.zip(write.ports) {
                if tables.port(write.switch, lid) != port {
                    tables.set_port(write.switch, lid, port);
                    // A loop that was there before may still be, but never through this entry.
                    let mut onward = tables.route(topology, write.switch, lid).skip(1).take(topology.len());
                    assert!(onward.all(|switch| switch != write.switch), "LID {lid} circles");
                }
            }
        }
    }
    assert_eq!(moved(topology, &tables, wanted), []);
}

/// The whole fabric without the failed cables, and without the failed nodes, which renumbers the rest.
pub fn remains(whole: &Topology, cables: &[PortId], nodes: &[NodeId]) -> Topology {
    let mut topology = whole.clone();
    cables.iter().for_each(|&cable| _ = topology.disconnect(cable));
    topology.retaining(|id| !nodes.contains(&id))
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn any_sequence_of_failures_and_returns_stays_sound_and_is_installed_safely(spec in any_spec(), seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let whole = addressed(&spec);
        let links: Vec<_> = whole.links().map(|(a, _)| a).collect();
        // What is out from the start is new to the routes when it arrives.
        let mut cables: Vec<_> = random.choice(&links).copied().into_iter().collect();
        let mut nodes = Vec::new();
        let mut topology = remains(&whole, &cables, &nodes);
        let mut routes = auto(&topology);
        for _ in 0..10 {
            match random.u8(..6) {
                0..3 => cables.extend(random.choice(&links)),
                3 => nodes.push(NodeId(random.u32(..whole.len() as u32))),
                4 if !cables.is_empty() => _ = cables.swap_remove(random.usize(..cables.len())),
                _ => _ = nodes.pop(),
            }
            let next = remains(&whole, &cables, &nodes);
            let mut installed = Tables::new(&next);
            for (id, node) in next.switches() {
                installed.set_table(id, topology.find(&node.id).map_or(Vec::new(), |old| routes.tables.table(old).to_vec()));
            }
            routes = route(&next, &Options::default(), Some(&routes)).unwrap();
            prop_assert!(routes.repaired || routes.notices[0].contains("doubled"), "{:?}", routes.notices);
            prop_assert!(report(&next, &routes).is_sound());
            install(&next, installed, &routes.tables, &mut random);
            topology = next;
        }
    }

    #[test]
    fn a_host_reboot_moves_no_other_route(spec in any_spec(), which: proptest::sample::Index) {
        let whole = addressed(&format!("{spec},upper-hosts=2"));
        let host = *which.get(&hosts(&whole));
        let before = auto(&whole);
        let down = repaired(&without(&whole, host), &before);
        let expected: Vec<_> = whole.switches().map(|(id, _)| (id, whole[host].lid)).collect();
        prop_assert_eq!(moved(&whole, &before.tables, &down.tables), expected.clone());
        prop_assert_eq!(down.tables.port(expected[0].0, expected[0].1), NO_ROUTE);
        let up = repaired(&whole, &down);
        prop_assert_eq!(moved(&whole, &before.tables, &up.tables), []);
    }
}

proptest! {
    #![proptest_config(seeded(30))]

    #[test]
    fn repaired_trees_keep_shortest_host_routes(seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let whole = addressed("fat-tree:8,3");
        let links = trunks(&whole);
        let mut cables: Vec<_> = (0..2).map(|_| links[random.usize(..links.len())].0).collect();
        let mut routes = auto(&remains(&whole, &cables, &[]));
        for step in 0..9 {
            match step % 3 {
                2 => _ = cables.swap_remove(random.usize(..cables.len())),
                _ => cables.push(links[random.usize(..links.len())].0),
            }
            let topology = remains(&whole, &cables, &[]);
            routes = repaired(&topology, &routes);
            assert_routes_go_up_then_down(&topology, &routes.tables);
        }
    }
}

#[test]
fn a_cut_moves_only_host_routes_that_crossed_it_and_its_return_restores_them() {
    let whole = addressed("fat-tree:6,3");
    let before = auto(&whole);
    for (a, b) in trunks(&whole) {
        let damaged = without(&whole, a);
        let after = repaired(&damaged, &before);
        for (from, to) in
            hosts(&whole).into_iter().step_by(3).flat_map(|from| hosts(&whole).into_iter().map(move |to| (from, to)))
        {
            let (leaf, lid) = (switch_of(&whole, from), whole[to].lid);
            let old = path(&whole, &before.tables, leaf, lid);
            assert!(old.contains(&a) || old.contains(&b) || old == path(&damaged, &after.tables, leaf, lid));
        }
        // The 153 routes of a leaf with two uplinks left are 77 for each.
        assert!(peak(&damaged, &after) <= 85, "{}: {}", whole.port_name(a), peak(&damaged, &after));
        assert_eq!(repaired(&whole, &after).tables, before.tables);
    }
}

#[test]
fn nothing_moves_when_nothing_changed() {
    for spec in ["fat-tree:8,3,cut=5%", "torus:4x4", "directors:8,4,2"] {
        let topology = addressed(spec);
        let before = auto(&topology);
        assert!(ordered_writes(&topology, &before.tables, &repaired(&topology, &before).tables).is_empty());
    }
}

#[test]
fn a_new_switch_takes_its_share_of_the_load() {
    let whole = addressed("fat-tree:12,2");
    let spine = whole.find("spine-6").unwrap();
    let smaller = remains(&whole, &[], &[spine]);
    let before = auto(&smaller);
    let after = repaired(&whole, &before);
    let peaks = [peak(&smaller, &before), peak(&whole, &after)];
    assert!(peaks[0] >= 80 && peaks[1] <= 72, "{peaks:?}");
    for (switch, lid) in moved(&whole, &before.tables, &after.tables) {
        let is_new = switch == spine || lid == whole[spine.port(0)].lid;
        assert!(is_new || path(&whole, &after.tables, switch, lid).iter().any(|port| port.node == spine));
    }
}

#[test]
fn a_fabric_that_has_more_than_doubled_is_routed_anew() {
    let whole = addressed("fat-tree:8,3");
    let early = auto(&whole.retaining(|id| id.index() == 0 || whole[id].is_switch()));
    let routes = route(&whole, &Options::default(), Some(&early)).unwrap();
    assert_eq!((routes.repaired, peak(&whole, &routes)), (false, 124));
}

#[test]
fn even_wholly_different_tables_are_installed_without_a_forwarding_loop() {
    let topology = addressed("torus:6x5");
    let shortest = route(&topology, &engines("minhop"), None).unwrap();
    install(&topology, shortest.tables, &auto(&topology).tables, &mut fastrand::Rng::with_seed(1));
    assert_eq!(ordered_writes(&topology, &Tables::new(&topology), &auto(&topology).tables).len(), 1);
}

#[test]
fn a_links_load_follows_its_rate_down_and_up_again() {
    let whole = addressed("fat-tree:8,3");
    let before = auto(&whole);
    let load = |topology: &Topology, routes: &Routes, port: PortId| {
        report(topology, routes).link_loads.iter().find(|(at, _)| *at == port).unwrap().1
    };
    for (a, b) in trunks(&whole).into_iter().step_by(37) {
        for (rate, shares) in
            [(Rate::new(Width::X1, Speed::Sdr), 0.0..0.1), (Rate::new(Width::X4, Speed::Qdr), 0.4..0.8)]
        {
            let mut degraded = whole.clone();
            [a, b].into_iter().for_each(|end| degraded[end].rate = rate);
            // The manager may or may not have seen the link go down in between.
            for start in [before.clone(), repaired(&without(&whole, a), &before)] {
                let slow = repaired(&degraded, &start);
                for end in [a, b] {
                    let share = load(&degraded, &slow, end) as f64 / load(&whole, &before, end) as f64;
                    assert!(shares.contains(&share), "{} at {rate}: {share}", whole.port_name(end));
                }
                for (switch, lid) in moved(&whole, &before.tables, &slow.tables) {
                    assert!(path(&whole, &before.tables, switch, lid).iter().any(|port| [a, b].contains(port)));
                }
                assert_eq!(repaired(&degraded, &slow).tables, slow.tables);
                assert_eq!(repaired(&whole, &slow).tables, before.tables);
            }
        }
    }
}
