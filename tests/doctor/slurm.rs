//! `map --format slurm`, held to the rules of Slurm's switch_record.c.

use std::collections::{BTreeMap, BTreeSet};

use support::{Run, field, qpzero};

/// The hosts below each switch. It fails unless names are legal and unique, and every child comes before its parent.
fn hosts_below(conf: &str) -> BTreeMap<&str, BTreeSet<&str>> {
    let mut below = BTreeMap::<_, BTreeSet<_>>::new();
    for line in conf.lines().filter(|line| !line.starts_with('#')) {
        let (name, children) = line.strip_prefix("SwitchName=").unwrap().split_once(' ').unwrap();
        let (key, children) = children.split_once('=').unwrap();
        let is_legal = |name: &str| {
            (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        assert!(is_legal(name) && children.split(',').all(is_legal), "{line}");
        let hosts = match key {
            "Nodes" => children.split(',').collect(),
            "Switches" => children.split(',').flat_map(|child| below[child].clone()).collect(),
            _ => panic!("{line}"),
        };
        assert!(below.insert(name, hosts).is_none(), "{line}");
    }
    below
}

fn conf(topology: &str) -> String {
    qpzero(&["map", "--format", "slurm", topology]).run().ok()
}

#[test]
fn a_tree_has_a_line_for_each_switch() {
    let conf = conf("demo");
    assert_eq!(conf.lines().count(), 6);
    assert!(conf.starts_with("SwitchName=leaf-1 Nodes=host-1,host-2,host-3,host-4\n"), "{conf}");
    assert!(conf.ends_with("SwitchName=spine-2 Switches=leaf-1,leaf-2,leaf-3,leaf-4\n"), "{conf}");
}

#[test]
fn every_shape_has_all_its_switches_and_one_above_all_hosts() {
    for spec in ["fat-tree:4,3,upper-hosts=3,cut=10%", "torus:3x3,loopbacks=1", "dragonfly:3,1", "directors:4,2,2"] {
        let (topology, conf) = (fabric::generate(spec).unwrap(), conf(spec));
        let below = hosts_below(&conf);
        assert!(topology.switches().all(|(_, node)| below.contains_key(&*node.description)), "{conf}");
        assert_eq!(
            below.values().map(BTreeSet::len).max(),
            Some(topology.len() - topology.switches().count()),
            "{spec}"
        );
    }
}

#[test]
fn descriptions_cannot_add_a_line_or_a_host() {
    let mut topology = fabric::generate("demo").unwrap();
    let odd = ["x Nodes=evil#", "twin", "twin", "MT4115 ConnectX4   Mellanox Technologies", "a,b[1-9]", "good HCA-1"];
    for (node, description) in ["leaf-1", "leaf-2", "leaf-3", "host-2", "host-3", "host-4"].into_iter().zip(odd) {
        let id = topology.find(node).unwrap();
        topology[id].description = description.into();
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, fabric::write(&topology)).unwrap();
    let ran = qpzero(&["map", "--format", "slurm"]).arg(file.path()).run().exits(0);
    let below = hosts_below(&ran.stdout);
    assert_eq!((below.len(), &below["x_Nodes_evil_"]), (6, &["good", "host-1"].into()));
    assert!(ran.stderr.contains("for want of a host name: 2 adapters"), "{}", ran.stderr);
}

#[test]
fn real_fabrics_keep_their_switches_and_lose_their_aggregation_nodes() {
    for (name, switches) in [("topograph.topo", 40), ("ufm-lab.topo", 2), ("small-fdr10.topo", 8)] {
        let Some(file) = field(&format!("fabrics/{name}")) else { return };
        let conf = conf(file.to_str().unwrap());
        let real = hosts_below(&conf).into_keys().filter(|name| *name != "fabric" && !name.ends_with("-hosts"));
        assert!(real.count() == switches && !conf.contains("Mellanox"), "{conf}");
    }
}
