//! The engines that OpenSM configurations name.

use std::sync::Arc;

use qpzero_routing::{Engine, Error, TableDump, dump};

use super::*;

fn guids(topology: &Topology, prefix: &str) -> Vec<u64> {
    topology.nodes().filter(|(_, node)| node.id.starts_with(prefix)).map(|(_, node)| node.guid).collect()
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn named_engines_connect_every_switch(spec in any_spec(), roots: [proptest::sample::Index; 3]) {
        let topology = addressed(&spec);
        let switches: Vec<_> = topology.switches().map(|(_, node)| node.guid).collect();
        for engine in ["updn", "dnup", "minhop"] {
            let root_guids = roots.iter().map(|root| *root.get(&switches)).collect();
            let routes = route(&topology, &Options { root_guids, ..engines(engine) }, None).unwrap();
            prop_assert_eq!((routes.engine.name(), report(&topology, &routes).missing_routes), (engine, 0));
            prop_assert!(engine == "minhop" || report(&topology, &routes).is_sound());
        }
    }
}

#[test]
fn tree_engines_keep_host_routes_up_then_down_with_or_without_roots() {
    let topology = addressed("fat-tree:8,3,cut=4%");
    for engine in ["updn", "dnup", "ftree"] {
        for root_guids in [Vec::new(), guids(&topology, "spine")] {
            let routes = route(&topology, &Options { root_guids, ..engines(engine) }, None).unwrap();
            assert!(
                routes.engine.name() == engine && report(&topology, &routes).is_sound() && routes.notices.is_empty()
            );
            assert_routes_go_up_then_down(&topology, &routes.tables);
        }
    }
}

#[test]
fn updn_turns_routes_at_its_root_which_a_host_may_stand_for() {
    let topology = addressed("torus:6");
    let opposite = topology.find("switch-6").unwrap();
    for root in ["switch-3", "host-5"] {
        let routes =
            route(&topology, &Options { root_guids: guids(&topology, root), ..engines("updn") }, None).unwrap();
        let to = topology[topology.find("host-1").unwrap().port(1)].lid;
        let route = path(&topology, &routes.tables, topology.find("switch-5").unwrap(), to);
        assert!(route.len() == 4 && route.iter().all(|port| port.node != opposite), "{route:?}");
    }
}

#[test]
fn minhop_is_shortest_and_warns_of_its_loop() {
    let topology = addressed("torus:7");
    let routes = route(&topology, &engines("minhop"), None).unwrap();
    assert_eq!((routes.engine, report(&topology, &routes).longest_host_route), (Engine::MinHop, 3));
    assert_eq!(routes.warnings[0].matches("\"switch-").count(), 7, "{:?}", routes.warnings);
}

#[test]
fn each_fall_back_has_its_reason() {
    let topology = addressed("torus:5x5");
    let routes =
        route(&topology, &Options { root_guids: vec![7], ..engines("file, bogus,updn,dfsssp") }, None).unwrap();
    assert_eq!(routes.engine, Engine::Auto);
    assert_eq!(
        routes.notices,
        [
            "unknown routing engine \"bogus\" is skipped",
            "routing engine dfsssp is not built in; auto takes its place",
            "routing engine file falls back to updn: no file of tables is given (lfts_file)",
            "routing engine updn falls back to auto: none of the 1 root GUIDs is on this fabric",
        ]
    );
    assert!(matches!(route(&topology, &engines("ftree,no_fallback"), None), Err(Error::EnginesFailed(_))));
}

#[test]
fn changed_options_route_anew() {
    let topology = addressed("torus:6");
    let routes = route(&topology, &engines("minhop"), Some(&auto(&topology))).unwrap();
    assert_eq!((routes.engine, routes.repaired), (Engine::MinHop, false));
}

#[test]
fn file_follows_ports_to_new_lids_and_fills_gaps() {
    let mut topology = addressed("fat-tree:6,2");
    let original = auto(&topology).tables;
    let options = from_file(&topology, &original);
    let routes = route(&topology, &options, None).unwrap();
    assert_eq!((routes.engine, &routes.tables, routes.notices.len()), (Engine::File, &original, 0));

    let hosts = hosts(&topology);
    let old_lid = std::mem::replace(&mut topology[hosts[0]].lid, 500);
    (topology[hosts[9]].lid, topology[hosts[9]].guid) = (501, 0xabc);
    let routes = route(&topology, &options, Some(&routes)).unwrap();
    assert!(topology.switches().all(|(id, _)| routes.tables.port(id, 500) == original.port(id, old_lid)));
    assert!(
        report(&topology, &routes).is_sound() && routes.notices[0].starts_with("9 entries are missing"),
        "{:?}",
        routes.notices
    );
}

#[test]
fn file_warns_of_a_loop_that_only_multicast_closes() {
    let topology = addressed("torus:6");
    let elsewhere = Options { root_guids: guids(&topology, "switch-4"), ..engines("updn") };
    let routes =
        route(&topology, &from_file(&topology, &route(&topology, &elsewhere, None).unwrap().tables), None).unwrap();
    assert!(report(&topology, &routes).is_sound() && routes.warnings[0].contains("with multicast, credit loop"));
}

fn from_file(topology: &Topology, tables: &Tables) -> Options {
    let mut text = Vec::new();
    dump::lfts(topology, tables, &mut text).unwrap();
    let dump = TableDump::parse("f", &String::from_utf8(text).unwrap()).unwrap();
    Options { tables: Some(Arc::new(dump)), ..engines("file") }
}
