//! Starting from the tables that the switches hold.

use qpzero_routing::{Installed, NO_ROUTE, adopt, blank_loops};

use super::repair::{install, moved, remains, repaired, without};
use super::*;

fn adopted(topology: &Topology, tables: &Tables) -> Routes {
    let routes = adopt(topology, &Options::default(), Installed { tables, in_service: &|_| true }).unwrap();
    assert!(report(topology, &routes).is_sound());
    routes
}

/// The routes between hosts that differ, of those that worked before.
fn moved_host_routes(topology: &Topology, old: &Tables, new: &Tables) -> usize {
    let pairs = hosts(topology).into_iter().flat_map(|from| hosts(topology).into_iter().map(move |to| (from, to)));
    let has_moved = |&(from, to): &(PortId, PortId)| {
        let [old, new] = [old, new].map(|tables| path(topology, tables, switch_of(topology, from), topology[to].lid));
        let end = old.last().map_or(switch_of(topology, from), |&port| topology.peer(port).unwrap().node);
        end == switch_of(topology, to) && old != new
    };
    pairs.filter(has_moved).count()
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn our_tables_stay_whatever_repairs_they_have_had(spec in any_spec(), seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let whole = addressed(&format!("{spec},upper-hosts=2"));
        let links: Vec<_> = whole.links().map(|(a, _)| a).collect();
        let (mut topology, mut routes) = (whole.clone(), auto(&whole));
        for _ in 0..3 {
            topology.disconnect(*random.choice(&links).unwrap());
            routes = route(&topology, &Options::default(), Some(&routes)).unwrap();
            if !hosts(&topology).is_empty() {
                let kept = adopted(&topology, &routes.tables);
                prop_assert_eq!(moved(&topology, &routes.tables, &kept.tables), []);
                prop_assert_eq!(moved(&topology, &routes.tables, &repaired(&topology, &kept).tables), []);
                routes = if random.bool() { kept } else { routes };
            }
        }
    }

    #[test]
    fn any_tables_become_sound_without_a_new_forwarding_loop(spec in any_spec(), seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let topology = addressed(&spec);
        let mut tables = route(&topology, &engines("minhop"), None).unwrap().tables;
        let switches: Vec<_> = topology.switches().map(|(id, _)| id).collect();
        for _ in 0..random.usize(..200) {
            tables.set_port(*random.choice(&switches).unwrap(), random.u16(..tables.top_lid() + 3), random.u8(..9));
        }
        let idle = random.u8(..9);
        let installed = Installed { tables: &tables, in_service: &|port| port.number != idle };
        let routes = adopt(&topology, &Options::default(), installed).unwrap();
        prop_assert!(report(&topology, &routes).is_sound());
        prop_assert!(routes.repaired || routes.notices[0].contains("too little"), "{:?}", routes.notices);
        install(&topology, tables, &routes.tables, &mut random);
    }
}

#[test]
fn a_cut_while_nobody_watched_moves_only_host_routes_that_crossed_it() {
    let whole = addressed("fat-tree:6,3");
    let links = trunks(&whole);
    for (first, second) in links.iter().zip(links.iter().rev()).step_by(5) {
        let damaged = without(&whole, first.0);
        let before = repaired(&damaged, &auto(&whole)).tables;
        let topology = without(&damaged, second.0);
        let after = adopted(&topology, &before).tables;
        assert_eq!(moved_host_routes(&topology, &before, &after), 0, "{}", whole.port_name(second.0));
        assert_routes_go_up_then_down(&topology, &after);
    }
}

#[test]
fn tables_with_a_credit_loop_among_switches_keep_their_host_routes() {
    let topology = addressed("fat-tree:8,3");
    let shortest = route(&topology, &engines("minhop"), None).unwrap();
    assert!(!report(&topology, &shortest).is_sound());
    assert_eq!(moved_host_routes(&topology, &shortest.tables, &adopted(&topology, &shortest.tables).tables), 0);
}

#[test]
fn a_link_that_came_while_nobody_watched_gets_its_share() {
    let whole = addressed("fat-tree:12,2");
    let spine = whole.find("spine-6").unwrap();
    let smaller = remains(&whole, &[], &[spine]);
    let (before, mut tables) = (auto(&smaller).tables, Tables::new(&whole));
    smaller.switches().for_each(|(id, node)| tables.share_table(whole.find(&node.id).unwrap(), &before, id));
    let in_service = |port: PortId| port.node != spine && whole.peer(port).unwrap().node != spine;
    let after = adopt(&whole, &Options::default(), Installed { tables: &tables, in_service: &in_service }).unwrap();
    assert!(after.repaired && peak(&whole, &after) <= 72, "{}", peak(&whole, &after));
}

/// Dimension-order routing on a mesh. It is sound, though every switch has a turn, so that no order permits it.
fn mesh() -> (Topology, Tables) {
    let mut topology = addressed("torus:4x4");
    let place = |topology: &Topology, id: NodeId| {
        let number = topology[id].id["switch-".len()..].parse::<usize>().unwrap() - 1;
        [number % 4, number / 4]
    };
    for (a, b) in trunks(&topology) {
        if place(&topology, a.node).iter().zip(place(&topology, b.node)).any(|(a, b)| a.abs_diff(b) > 1) {
            topology.disconnect(a);
        }
    }
    let mut tables = Tables::new(&topology);
    for target in topology.end_ports() {
        let exit = topology.peer(target).unwrap_or(target);
        let goal = place(&topology, exit.node);
        for (id, node) in topology.switches() {
            let distances = |id| [0, 1].map(|axis| place(&topology, id)[axis].abs_diff(goal[axis]));
            let ways = node.cables().filter(|(_, peer)| topology[peer.node].is_switch());
            let way = ways.min_by_key(|(_, peer)| distances(peer.node)).unwrap().0;
            tables.set_port(id, topology[target].lid, if id == exit.node { exit.number } else { way });
        }
    }
    assert!(verify(&topology, &tables).is_sound());
    (topology, tables)
}

#[test]
fn sound_tables_that_obey_no_order_stay_while_hosts_come_and_go() {
    let (whole, tables) = mesh();
    let kept = adopted(&whole, &tables);
    assert_eq!(moved(&whole, &tables, &kept.tables), []);
    for host in hosts(&whole) {
        let absent = without(&whole, host);
        let down = repaired(&absent, &kept);
        assert!(moved(&whole, &tables, &down.tables).iter().all(|&(_, lid)| lid == whole[host].lid));
        assert_eq!(moved(&whole, &tables, &repaired(&whole, &down).tables), []);
        let stranger = repaired(&whole, &adopted(&absent, &down.tables));
        assert_eq!(moved(&whole, &tables, &stranger.tables), []);
    }
    for (cable, _) in trunks(&whole) {
        let damaged = without(&whole, cable);
        let after = repaired(&damaged, &kept);
        assert!(report(&damaged, &after).is_sound());
        assert_eq!(moved(&whole, &tables, &repaired(&whole, &after).tables), []);
    }
}

#[test]
fn sound_tables_that_obey_no_order_stay_when_one_of_two_failed_links_returns() {
    let (whole, tables) = mesh();
    let (kept, cables) = (adopted(&whole, &tables), trunks(&whole));
    let mut stayed = 0;
    for (&(first, _), &(second, _)) in cables.iter().zip(cables.iter().cycle().skip(7)) {
        let (one_out, two_out) = (without(&whole, first), without(&without(&whole, first), second));
        let one_failure = repaired(&one_out, &kept);
        let returned = repaired(&one_out, &repaired(&two_out, &one_failure));
        assert!(report(&one_out, &returned).is_sound());
        let is_unharmed = |lid| {
            whole.switches().all(|(id, _)| {
                !path(&whole, &tables, id, lid).iter().any(|&port| port == first || whole.peer(port) == Some(first))
            })
        };
        let keeps_the_unharmed =
            |routes: &Routes| !moved(&whole, &tables, &routes.tables).iter().any(|&(_, lid)| is_unharmed(lid));
        if keeps_the_unharmed(&one_failure) {
            stayed += 1;
            assert_eq!(moved(&whole, &one_failure.tables, &returned.tables), [], "{}", whole.port_name(first));
        }
    }
    assert_ne!(stayed, 0);
}

#[test]
fn sound_tables_that_obey_no_order_stay_when_a_link_is_added() {
    let (mesh, tables) = mesh();
    let torus = addressed("torus:4x4");
    assert_eq!(moved(&mesh, &tables, &repaired(&torus, &adopted(&mesh, &tables)).tables), []);
}

#[test]
fn entries_that_were_never_written_do_not_count_as_moved() {
    let topology = addressed("torus:4");
    let (routes, mut zeros) = (auto(&topology), Tables::new(&topology));
    topology.switches().for_each(|(id, _)| zeros.set_table(id, vec![0; 64]));
    assert_eq!(zeros.moved_entries(&routes.tables), 0);
}

#[test]
fn a_dormant_entry_is_blanked_only_if_it_would_close_a_loop() {
    let topology = addressed("torus:4");
    let ((a, b), mut tables) = (trunks(&topology)[0], auto(&topology).tables);
    tables.set_port(a.node, 100, a.number);
    tables.set_port(b.node, 100, b.number);
    let writes = blank_loops(&topology, &mut tables, (0..=100).map(|lid| (a.node, lid)), |_| false);
    assert_eq!(Vec::from_iter(writes.iter().map(|write| (write.switch, write.block))), [(a.node, 1)]);
    assert_eq!((tables.port(a.node, 100), tables.port(b.node, 100)), (NO_ROUTE, b.number));
}
