//! The tools that read forwarding tables: ibroute, dump_fts and ibtracert.

use mad::attr::{LinearForwardingTable, MulticastForwardingTable, SwitchInfo};
use mad::{Address, Attribute, DirectedPath, Packet, Patience, Pipeline, method};
use serde_json::json;

use crate::lab::{Lab, NAME_MAP, Simulator, combinations, on_both_simulators};

on_both_simulators!(unicast_tables, unicast_routes);

fn unicast_tables(simulator: Simulator) {
    let Some(lab) = Lab::managed(simulator, "-l 1") else { return };
    lab.write("names", NAME_MAP);
    let flags = ["", "-a", "-n", "-a -n", "-M", "-M -n -v", "--node-name-map names"];
    lab.same(&combinations(&[&["ibroute"], &flags, &["{leaf1}", "-D {leaf2.path} 3 9", "-G {spine1.guid} 5"]]));
    lab.same(&combinations(&[&["dump_fts"], &flags, &["", "3 0x9"]]));
    lab.same("ibroute\nibroute {dual}\nibroute 0\nibroute -t 100 999\nibroute {leaf1} 500\nibroute -M -a {leaf2} 0xc01e 0xc021\ndump_fts -C nosuch");
    let entries = &lab.json("ibroute {leaf1} {slow} {slow}", 0)["switches"][0]["entries"];
    assert_eq!([&entries[0]["port"], &entries[1]], [&json!(3), &json!(null)]);
}

fn unicast_routes(simulator: Simulator) {
    let Some(lab) = Lab::managed(simulator, "-l 1") else { return };
    lab.write("names", NAME_MAP);
    lab.write("pairs", lab.expand("# Pairs\n{head} {twin1}\n\n  {dual2}\t{slow} more\n"));
    lab.write("odd", lab.expand("{head} {twin1}\n{head}\n"));
    let ends = ["{head}", "{slow}", "{dual2}", "{leaf1}", "{leaf2}", "{gateway}"];
    lab.same(&combinations(&[&["ibtracert"], &ends, &ends]));
    lab.same(
        "ibtracert -n {dual} {dual2}
        ibtracert -v {twin1} {spine1}
        ibtracert -f --node-name-map names {twin1} {dual}
        ibtracert -G {dual.guid} {gateway.guid}
        ibtracert --ports-file pairs
        ibtracert --ports-file odd
        ibtracert --ports-file nosuch
        ibtracert {head}
        ibtracert {head} 0
        ibtracert -t 100 {head} 999
        ibtracert -t 100 -f {head} 999
        ibtracert -t 100 999 {head}",
    );
    let hops = &lab.json("ibtracert {head} {slow}", 0)["routes"][0]["hops"];
    assert_eq!([&hops[1]["name"], &hops[2]["from_port"]], [&json!("leaf one"), &json!(3)]);
}

/// Changes an attribute of the node at a route.
fn edit<A: Attribute>(lab: &Lab, route: &[u8], modifier: u32, change: impl FnOnce(&mut A)) {
    let mut port = client::open(&client::Selector { socket: Some(lab.served.socket()), ..Default::default() }).unwrap();
    let mut pipeline = Pipeline::new(&mut *port);
    pipeline.patience = Patience { timeout: std::time::Duration::from_secs(60), retries: 0 };
    let request = |method| Packet::directed(method, A::ID, modifier, &DirectedPath::from_ports(route).unwrap());
    let mut ask = |request| pipeline.ask(Address::DIRECTED, request).unwrap().unwrap().packet();
    let mut value = ask(request(method::GET)).payload();
    change(&mut value);
    assert_eq!(ask(request(method::SET).with_payload(&value)).status(), 0);
}

#[test]
fn multicast_trees() {
    let Some(lab) = Lab::managed(Simulator::Ours, "-o") else { return };
    // Group 1 is a tree over both leaves and the second spine; group 2 adds the first spine, which closes a loop.
    let switches: [(&[u8], u32, u32); 4] = [
        (&[1], 1 << 1 | 1 << 2 | 1 << 3 | 1 << 7, 1 << 5),
        (&[1, 7], 0b111, 0),
        (&[1, 7, 2], 1 << 2 | 1 << 4 | 1 << 18, 1 << 17),
        (&[1, 5], 0, 0b1010),
    ];
    for (route, tree, more) in switches {
        edit(&lab, route, 0, |switch: &mut SwitchInfo| switch.set_multicast_fdb_top(0xc002));
        for part in 0..=tree.max(1).ilog2() / 16 {
            edit(&lab, route, part << 28, |block: &mut MulticastForwardingTable| {
                block.set(1, (tree >> (16 * part)) as u16);
                block.set(2, ((tree | more) >> (16 * part)) as u16);
            });
        }
    }
    lab.same("dump_fts -M\ndump_fts -M -n\nibroute -M {leaf2} 0xc002\nibroute -M -a -n {leaf2} 0xc000 0xc040");
    let routes = ["{head} {twin1}", "{gateway} {slow}", "{leaf1} {spine2}", "{head} {dual2}", "{head} {head}"];
    lab.same(&combinations(&[&["ibtracert -m 0xc001", "ibtracert -n -m 0xc002"], &routes]));
    assert_eq!(
        lab.json("ibroute -M {leaf2}", 0)["switches"][0]["entries"][0],
        json!({"lid": 0xc001, "ports": [2, 4, 18]})
    );
}

#[test]
fn broken_unicast_routes() {
    let Some(lab) = Lab::managed(Simulator::Ours, "-o") else { return };
    let lid = |node: &str| lab.expand(node).parse::<usize>().unwrap();
    edit(&lab, &[1], 0, |block: &mut LinearForwardingTable| {
        block.set(lid("{twin1}"), 3);
        block.set(lid("{gateway}"), 255);
    });
    lab.same(&combinations(&[&["ibtracert -t 100 -f", "ibtracert -t 100"], &["{head} {gateway}", "{dual} {twin1}"]]));
    assert!(lab.ours("ibtracert -t 100 -f {head} {gateway}").stderr.contains("\"leaf one\" has no route"));
}

#[test]
fn the_top_lid_is_shown_when_it_starts_a_block() {
    let Some(lab) = Lab::managed(Simulator::Ours, "-o") else { return };
    edit(&lab, &[1], 0, |switch: &mut SwitchInfo| switch.set_linear_fdb_top(64));
    edit(&lab, &[1], 1, |block: &mut LinearForwardingTable| block.set(0, 2));
    for line in ["ibroute -n {leaf1} 64", "dump_fts -n 64"] {
        assert!(lab.ours(line).ok().contains("\n0x0040 002 \n1 valid lids dumped"));
        assert!(!lab.stock(line).ok().contains("0x0040 "));
    }
}
