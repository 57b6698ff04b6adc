//! Whether a run counts: every link is Active, and the tables in the switches pass the verifier.

use mad::attr::LinearForwardingTable;
use mad::{Address, Attribute, Packet, Pipeline, PortState, method};
use routing::Tables;
use support::{Run, Served};

use crate::stage::{Manager, in_role};

/// OpenSM's ftree leaves out some routes between switches, so only its routes between hosts are judged.
#[track_caller]
pub fn assert_sound(served: &Served, manager: Manager, links: usize) {
    let routes = if matches!(manager, Manager::OpenSm(_)) { "hosts" } else { "all" };
    let verdict = in_role(served, &["judge", routes]).run().ok();
    assert_eq!(verdict, format!("{links} links are Active\n"), "the run does not count");
}

/// Prints the number of Active links, then a line for each problem.
pub fn role(routes: &str) {
    let mut port = client::open(&Default::default()).unwrap();
    let found = fabric::discovery::discover(&mut *port, &Default::default(), drop).unwrap();
    let is_active = |end| found.port(end).is_some_and(|end| end.info.state() == PortState::Active);
    let topology = &found.topology;
    println!("{} links are Active", topology.links().filter(|&(a, b)| is_active(a) && is_active(b)).count());
    for end in topology.end_ports().filter(|&end| topology[end].lid == 0) {
        println!("{} has no LID", topology.port_name(end));
    }

    let top = |switch| found.node(switch).switch.unwrap().linear_fdb_top();
    let switches = topology.switches().map(|(switch, _)| switch);
    let blocks = 0..=switches.clone().map(top).max().unwrap_or(0) / 64;
    let wanted = blocks.flat_map(|block| switches.clone().map(move |switch| (switch, block)));
    let requests = wanted.map(|(switch, block)| {
        let request = Packet::directed(method::GET, LinearForwardingTable::ID, block.into(), &found.node(switch).path);
        ((switch, block), Address::DIRECTED, request)
    });
    let mut tables = Tables::new(topology);
    let read = Pipeline::new(&mut *port).ask_each(requests, |(switch, block), answer| {
        let ports: LinearForwardingTable = answer.expect("a switch answers").packet().payload();
        (block * 64..=top(switch)).zip(ports.iter()).for_each(|(lid, exit)| tables.set_port(switch, lid, exit));
    });
    read.unwrap();
    let report = routing::verify(topology, &tables);
    if routes == "all" || report.missing_host_routes != 0 || report.credit_loops.iter().any(|it| it.among_hosts) {
        report.problems(topology).iter().for_each(|problem| println!("{problem}"));
    }
}
