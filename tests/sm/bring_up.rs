use fabric::{Node, Topology};
use mad::attr::{PortInfo, capability};
use mad::{Attribute, NodeKind, Packet, PortState, method};

use crate::harness::{Fabric, SMALL, Watched};

#[test]
fn fabrics_of_many_shapes_come_up_without_a_refused_smp() {
    for spec in ["demo", "fat-tree:6,3,cut=5%", "torus:4x4", "dragonfly:4,2", "random:15,4", "directors:8,4,2"] {
        let fabric = Fabric::new(spec);
        let (outcome, topology) = (fabric.once(""), fabric.sim.topology());
        fabric.assert_sound();
        let (switches, links) = (topology.switches().count(), topology.links().count());
        assert_eq!((outcome.switches, outcome.links, outcome.active_links), (switches, links, links));
        assert_eq!(outcome.port_guids, fabric.lids().into_keys().collect::<Vec<_>>());
        assert_eq!((outcome.is_up(), fabric.sim.statistics().refused), (true, 0), "{spec}");
    }
}

#[test]
fn a_switch_can_host_the_manager() {
    let fabric = Fabric::new(SMALL);
    assert!(fabric.start("spine-1", "").outcome().is_up(), "{}", fabric.log());
    fabric.assert_sound();
}

#[test]
fn two_hosts_come_up_back_to_back() {
    let mut topology = Topology::new();
    let [one, two] = [1, 2].map(|n| topology.add(Node::new(NodeKind::Adapter, n << 8, 1, format!("host-{n}"))));
    topology.connect(one.port(1), two.port(1), fabric::parse_rate("4xFDR").unwrap()).unwrap();
    let fabric = Fabric::of(&topology, sim::Options::default());
    assert_eq!(fabric.once("").active_links, 1, "{}", fabric.log());
    assert_eq!((fabric.info("host-2", 1).state(), fabric.lids().len()), (PortState::Active, 2));
}

#[test]
fn heavy_loss_only_takes_longer() {
    for seed in 0..8 {
        let options = sim::Options { seed, ..sim::Options::default() };
        let fabric = Fabric::of(&fabric::generate("fat-tree:4,3").unwrap(), options);
        fabric.command("Loss 5");
        fabric.bring_up("");
    }
}

#[test]
fn a_silent_host_is_named_and_the_rest_comes_up() {
    let fabric = Fabric::new(SMALL);
    fabric.command(r#"Silent "host-8""#);
    let outcome = fabric.once("");
    assert_eq!((outcome.is_up(), outcome.active_links, outcome.links), (false, 15, 16));
    assert!(outcome.inactive[0].starts_with("\"leaf-4\""), "{outcome:?}");
    assert!(!fabric.log().contains("SUBNET UP"));
}

#[test]
fn duplicate_guids_are_reported_and_the_rest_comes_up() {
    // The copy's own links stay idle, and so do those of the hosts behind a copied switch.
    for (command, idle_ports) in
        [(r#"Guid "host-8" "host-3""#, 2), (r#"Guid "host-8"[1] "host-3""#, 2), (r#"Guid "leaf-4" "leaf-1""#, 8)]
    {
        let fabric = Fabric::new(SMALL);
        fabric.command(command);
        let outcome = fabric.once("");
        assert!(outcome.problems[0].starts_with("duplicate GUID"), "{outcome:?}");
        let inactive = fabric.sim.inactive_ports().into_iter().filter(|port| port.number != 0);
        assert_eq!(inactive.count(), idle_ports, "{command}\n{}", fabric.log());
    }
}

#[test]
fn a_newcomer_with_a_used_guid_never_displaces_its_holder() {
    let fabric = Fabric::new(SMALL);
    fabric.command(r#"Unlink "host-2""#);
    assert!(fabric.once("").is_up());
    let lid = fabric.info("host-8", 1).lid();
    fabric.command(r#"Guid "host-2" "host-8""#);
    fabric.command(r#"ReLink "host-2""#);
    assert!(!fabric.once("").is_up());
    let (holder, newcomer) = (fabric.info("host-8", 1), fabric.info("host-2", 1));
    assert_eq!((holder.state(), holder.lid()), (PortState::Active, lid));
    assert_eq!((newcomer.state(), newcomer.lid()), (PortState::Init, 0));
}

#[test]
fn ports_beyond_the_switches_capacity_are_named() {
    let options = sim::Options { unicast_capacity: 64, ..sim::Options::default() };
    let fabric = Fabric::of(&fabric::generate(SMALL).unwrap(), options);
    let outcome = fabric.once("lmc 3");
    assert!(outcome.problems[0].starts_with("no LID is left for \"host-8\""), "{outcome:?}");
    assert_eq!(outcome.active_links, 15);
}

#[test]
fn a_fabric_beyond_the_lid_space_is_refused_before_any_set() {
    let fabric = Fabric::new("fat-tree:4,2,hosts=100");
    let outcome = fabric.once("lmc 7");
    let refusal =
        "400 host ports and 6 switches need 51206 LIDs, and a subnet has 49151; lower lmc, or split the fabric";
    assert_eq!((outcome.problems, outcome.inactive), (vec![format!("{refusal}. Nothing was programmed")], vec![]));
    assert!(fabric.sim.statistics().sets.is_empty() && !fabric.cache("host-1").join("guid2lid").exists());
    assert_eq!(fabric.log().matches("sweep ends").count(), 1);
}

#[test]
fn a_manager_without_a_link_waits_for_one() {
    let fabric = Fabric::new(SMALL);
    fabric.command(r#"Unlink "host-1""#);
    assert!(fabric.once("").inactive[0].ends_with("port 1: Down"));
    let manager = fabric.start("host-1", "");
    fabric.command(r#"ReLink "host-1""#);
    fabric.pass(2);
    assert!(manager.outcome().is_up());
    fabric.assert_sound();
}

#[test]
fn a_restart_bounces_no_link_and_moves_no_lid() {
    let fabric = Fabric::up("");
    let lids = fabric.lids();
    std::fs::remove_dir_all(fabric.cache("host-1")).unwrap();
    fabric.bring_up("");
    assert_eq!((fabric.lids(), fabric.sim.statistics().links_dropped), (lids, 0));
}

#[test]
fn lids_come_back_from_the_cache_after_a_power_cut() {
    let fabric = Fabric::new(SMALL);
    fabric.command(r#"Unlink "host-2""#);
    assert!(fabric.once("").is_up());
    fabric.command(r#"ReLink "host-2""#);
    fabric.bring_up("");
    let lids = fabric.lids();
    for (_, node) in fabric.sim.topology().nodes() {
        fabric.command(&format!("Reboot \"{}\"", node.id));
    }
    assert!(fabric.lids().is_empty());
    fabric.bring_up("");
    assert_eq!(fabric.lids(), lids);
}

#[test]
fn a_damaged_cache_is_reported() {
    let fabric = Fabric::up("");
    std::fs::write(fabric.cache("host-1").join("guid2lid"), "0x1 0x1 0x1\n\n0x2 0x").unwrap();
    fabric.bring_up("");
    fabric.assert_logged("guid2lid:3: expected only numbers; the damaged file is kept as");
}

/// Each run also changes the M_Key, so that a kill leaves ports with either key.
#[test]
fn death_at_any_smp_loses_no_lid() {
    let (before, config) = ("m_key 5\nm_key_protection_level 2", "m_key 6\nm_key_protection_level 2\nlmc 1");
    let smps = Fabric::new(SMALL).record(config).len();
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..100 {
        let fabric = Fabric::new(SMALL);
        fabric.command(r#"Unlink "leaf-4""#);
        assert!(fabric.once(&format!("{before}\nlmc 1")).is_up());
        fabric.command(r#"ReLink "leaf-4""#);
        let point = random.usize(..smps);
        let mut left = point + 1;
        let port = Watched::new(fabric.open("host-1"), move |_: &Packet| {
            left = left.saturating_sub(1);
            left > 0
        });
        drop(fabric.spawn(port, fabric.setup("host-1", config, true)).program.join());
        let held = fabric.lids();
        fabric.bring_up(config);
        assert!(held.iter().all(|(guid, lid)| fabric.lids()[guid] == *lid), "killed at SMP {point}");
    }
}

#[test]
fn port_info_carries_bit_31_where_speeds_are_extended() {
    let fabric = Fabric::new("fat-tree:4,2,rate=4xNDR");
    assert_ne!(fabric.info("leaf-1", 0).capability_mask() & capability::EXTENDED_SPEEDS, 0);
    let sent = fabric.record("");
    let port_info: Vec<_> = sent.iter().filter(|smp| smp.attribute() == PortInfo::ID).collect();
    assert!(port_info.iter().any(|smp| smp.method() == method::SET));
    assert!(port_info.iter().all(|smp| smp.modifier() >> 31 == 1));
}
