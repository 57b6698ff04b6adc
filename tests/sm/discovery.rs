use std::collections::BTreeSet;

use fabric::Topology;
use fabric::discovery::{Discovered, Error, Options, discover};
use mad::{DirectedPath, Rate};

use crate::harness::{Fabric, SMALL};

/// A node GUID, a port number and a port GUID.
type End = (u64, u8, u64);

fn links(topology: &Topology) -> BTreeSet<([End; 2], Rate)> {
    let link = |(a, b): (fabric::PortId, fabric::PortId)| {
        let mut ends = [a, b].map(|end| (topology[end.node].guid, end.number, topology[end].guid));
        ends.sort_unstable();
        (ends, topology[a].rate)
    };
    topology.links().map(link).collect()
}

fn look(fabric: &Fabric, options: Options) -> Discovered {
    discover(&mut fabric.open("host-1"), &options, drop).unwrap()
}

#[test]
fn every_link_is_found_with_its_rate() {
    let rates = ["1xSDR", "12xDDR", "4xQDR", "4xFDR10", "4xFDR", "2xHDR", "4xNDR", "4xXDR"];
    let shapes = ["demo", "torus:4x3", "random:12,4", "directors:8,4,2"].map(String::from);
    for spec in rates.map(|rate| format!("{SMALL},rate={rate}")).into_iter().chain(shapes) {
        let fabric = Fabric::new(&spec);
        let found = look(&fabric, Options::default());
        assert_eq!(links(&found.topology), links(&fabric.sim.topology()), "{spec}");
        assert!(found.unanswered.is_empty() && found.duplicates.is_empty(), "{spec}");
    }
}

#[test]
fn field_fabrics_come_back_whole() {
    for name in ["small-fdr10.topo", "ufm-lab.topo", "plafrim.ports", "topograph.topo"] {
        let Some(file) = support::field(&format!("fabrics/{name}")) else { return };
        let topology = fabric::load(file).unwrap().topology;
        let start = topology.end_ports().next().unwrap();
        let sim = sim::Simulator::new(&topology, sim::Options::default());
        let mut port = sim.open(start.node, start.number).unwrap();
        let found = discover(&mut port, &Options::default(), drop).unwrap();
        assert_eq!(links(&found.topology), links(&topology), "{name}");
        assert_eq!(found.duplicates, [], "{name}");
    }
}

#[test]
fn loss_and_delay_change_nothing_in_the_result() {
    let fabric = Fabric::new("fat-tree:6,3");
    let clean = look(&fabric, Options::default());
    fabric.command("Loss 1");
    fabric.command("Delay 1 20");
    assert_eq!(look(&fabric, Options::default()).topology, clean.topology);
}

#[test]
fn a_hop_limit_counts_links_from_the_start() {
    let fabric = Fabric::new(SMALL);
    fabric.command("Loss 2");
    let nodes = |hops| look(&fabric, Options { max_hops: Some(hops), ..Options::default() }).nodes.len();
    assert_eq!([0, 1, 2, 3, 4].map(nodes), [1, 2, 5, 8, 14]);
}

#[test]
fn the_walk_can_start_at_any_node() {
    let fabric = Fabric::new(SMALL);
    let whole = look(&fabric, Options::default());
    for name in ["spine-2", "host-8"] {
        let start = whole.node(whole.topology.find(name).unwrap()).path;
        let found = look(&fabric, Options { start, ..Options::default() });
        assert_eq!(found.topology[found.origin.node].description, name);
        assert_eq!(links(&found.topology), links(&whole.topology));
    }
    let nowhere = Options { start: DirectedPath::from_ports(&[1, 99]).unwrap(), ..Options::default() };
    assert!(matches!(discover(&mut fabric.open("host-1"), &nowhere, drop), Err(Error::Start { .. })));
}

#[test]
fn a_silent_node_is_named_by_the_port_before_it() {
    let fabric = Fabric::new(SMALL);
    fabric.command(r#"Silent "host-8""#);
    let mut counts = Vec::new();
    let found = discover(&mut fabric.open("host-1"), &Options::default(), |n| counts.push(n)).unwrap();
    assert_eq!((found.nodes.len(), counts.last()), (13, Some(&13)));
    let [query] = &found.unanswered[..] else { panic!("{:?}", found.unanswered) };
    let line = found.describe_unanswered(query);
    assert!(line.starts_with("NodeInfo from behind \"leaf-4\"") && line.ends_with("no answer"), "{line}");
}

#[test]
fn duplicate_guids_are_found_with_both_places() {
    for (copy, original, places) in [
        (r#""host-8""#, "host-3", ["leaf-2", "leaf-4"]),
        (r#""host-8"[1]"#, "host-3", ["leaf-2", "leaf-4"]),
        (r#""host-8""#, "host-1", ["leaf-1", "leaf-4"]),
        (r#""leaf-4""#, "leaf-1", ["leaf-1", "spine-"]),
    ] {
        let fabric = Fabric::new(SMALL);
        fabric.command(&format!("Guid {copy} \"{original}\""));
        let found = look(&fabric, Options::default());
        let line = found.describe_duplicate(&found.duplicates[0]);
        assert!(places.iter().all(|place| line.contains(place)), "{copy}: {line}");
    }
}
