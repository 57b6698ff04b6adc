//! Routing as the manager applies it: engines, failures and repairs.

use mad::attr::LinearForwardingTable;
use mad::{Attribute, Packet, PortState};

use crate::harness::{Fabric, SMALL, Watched, policy};

#[test]
fn a_cut_link_is_healed_at_once_with_few_smps() {
    let fabric = Fabric::new("fat-tree:8,3");
    let _manager = fabric.start("host-1", "sweep_interval 0");
    let (cold, blocks) = (fabric.sim.statistics().smps(), fabric.sets::<LinearForwardingTable>());
    let tables = fabric.tables();
    fabric.command(r#"Unlink "leaf-9"[5]"#);
    fabric.pass(1);
    fabric.assert_sound();
    assert!(fabric.sim.statistics().smps() - cold < cold / 20);
    let (topology, healed) = (fabric.sim.topology(), fabric.tables());
    let all = topology.switches().flat_map(|(id, _)| (0..4).map(move |block| (id, block)));
    let changed = all.filter(|&(id, block)| tables.block(id, block) != healed.block(id, block)).count();
    assert_eq!(fabric.sets::<LinearForwardingTable>() - blocks, changed as u64);
    let line = fabric.log().lines().find(|line| line.contains("link down: ")).unwrap().to_owned();
    assert!(line.contains("\"leaf-9\"") && line.contains(" <-> "), "{line}");

    fabric.command(r#"ReLink "leaf-9"[5]"#);
    fabric.pass(1);
    fabric.assert_sound();
}

#[test]
fn a_host_reboot_moves_no_other_route_and_keeps_its_lid() {
    let fabric = Fabric::new("fat-tree:6,3");
    let _manager = fabric.start("host-1", "");
    let (topology, tables, lids) = (fabric.sim.topology(), fabric.tables(), fabric.lids());
    let lid = usize::from(fabric.info("host-20", 1).lid());
    for command in [r#"Unlink "host-20""#, r#"Reboot "host-20""#, r#"ReLink "host-20""#] {
        fabric.command(command);
        fabric.pass(1);
        for (id, _) in topology.switches() {
            let (now, before) = (fabric.sim.forwarding_table(id), tables.table(id));
            let mut entries = now.iter().zip(before).enumerate();
            assert!(entries.all(|(at, (now, before))| at == lid || now == before), "{command}");
        }
    }
    fabric.assert_sound();
    assert_eq!(fabric.lids(), lids);
}

#[test]
fn no_packet_can_circle_between_any_two_writes() {
    let fabric = Fabric::new("torus:4x4");
    let sim = fabric.sim.clone();
    let port = Watched::new(fabric.open("host-1"), move |smp: &Packet| {
        if smp.attribute() == LinearForwardingTable::ID {
            let topology = sim.topology();
            let tables: Vec<_> = topology.nodes().map(|(id, _)| sim.forwarding_table(id)).collect();
            for lid in 1..=topology.len() {
                let next = |at: &fabric::NodeId| Some(topology.peer(at.port(*tables[at.index()].get(lid)?))?.node);
                let circles = |(id, _)| std::iter::successors(Some(id), next).nth(topology.len()).is_some();
                assert!(!topology.switches().any(circles), "LID {lid} circles");
            }
        }
        true
    });
    let manager = fabric.spawn(port, fabric.setup("host-1", "", false));
    fabric.pass(2);
    fabric.command("Delay 1 5");
    let topology = fabric.sim.topology();
    let trunks = topology.links().filter(|(a, b)| topology[a.node].is_switch() && topology[b.node].is_switch());
    for (port, _) in trunks.step_by(7) {
        fabric.command(&format!("Unlink \"{}\"[{}]", topology[port.node].id, port.number));
        fabric.pass(5);
        fabric.assert_sound();
    }
    manager.control.stop();
    manager.program.join().unwrap();
}

#[test]
fn storms_of_faults_end_with_the_subnet_up_and_its_lids_unchanged() {
    for seed in 0..12 {
        let topology = fabric::generate("fat-tree:4,3").unwrap();
        let fabric = Fabric::of(&topology, sim::Options { seed, ..sim::Options::default() });
        let manager = fabric.start("host-1", "");
        let (lids, mut random) = (fabric.lids(), fastrand::Rng::with_seed(seed));
        let names: Vec<_> = topology.nodes().map(|(_, node)| node.description.clone()).collect();
        fabric.command("Loss 2");
        fabric.command("Delay 1 3");
        for _ in 0..25 {
            let node = random.choice(&names).unwrap();
            let command = match random.u8(..6) {
                0 => format!("Unlink \"{node}\"[1]"),
                1 => format!("ReLink \"{node}\""),
                2 => format!("Reboot \"{node}\""),
                3 => format!("Silent \"{node}\""),
                4 => format!("Silent \"{node}\" off"),
                _ => format!("Flap \"{node}\"[1] 50 4"),
            };
            // Some make no sense at the time, such as pulling a cable twice.
            drop(fabric.sim.command(&command));
            fabric.sim.run_for(std::time::Duration::from_millis(random.u64(..3000)));
        }
        fabric.command("Loss 0");
        fabric.pass(1);
        for node in &names {
            fabric.command(&format!("Silent \"{node}\" off"));
            drop(fabric.sim.command(&format!("ReLink \"{node}\"")));
        }
        fabric.pass(40);
        fabric.assert_sound();
        assert_eq!((manager.outcome().is_up(), fabric.lids()), (true, lids), "seed {seed}");
    }
}

#[test]
fn engines_are_tried_in_turn_and_each_fall_back_is_logged() {
    let fabric = Fabric::new("torus:3x3");
    assert!(fabric.once("routing_engine ftree,updn,minhop\nconnect_roots TRUE").is_up());
    fabric.assert_logged("ftree falls back to updn: the fabric is not a fat tree");
    fabric.assert_logged("updn falls back to minhop: no root GUIDs");
    fabric.assert_logged("routed with minhop");
    fabric.bring_up("routing_engine torus-2QoS\nconnect_switches TRUE");
    fabric.assert_logged("torus-2");
    fabric.assert_logged("routed with auto");
}

#[test]
fn the_root_file_and_the_table_file_decide_the_routes() {
    let fabric = Fabric::new("torus:4x4");
    let topology = fabric.sim.topology();
    let rooted = |name| {
        let roots = fabric.file("roots", &format!("{:#x}\n", topology[topology.find(name).unwrap()].guid));
        fabric.bring_up(&format!("routing_engine updn\nroot_guid_file {roots}"));
        fabric.tables()
    };
    let (first, second) = (rooted("switch-1"), rooted("switch-11"));
    assert_ne!(first, second);
    let mut dump = Vec::new();
    routing::dump::lfts(&fabric.sim.topology(), &first, &mut dump).unwrap();
    let file = fabric.file("lfts", &String::from_utf8(dump).unwrap());
    fabric.bring_up(&format!("routing_engine file\nlfts_file {file}"));
    assert_eq!(fabric.tables(), first);
}

#[test]
fn a_credit_loop_is_installed_only_on_request_and_is_printed() {
    let fabric = Fabric::new("torus:5x5");
    assert!(fabric.once("routing_engine minhop").is_up());
    assert!(!routing::verify(&fabric.sim.topology(), &fabric.tables()).is_sound());
    fabric.assert_logged("credit loop");
}

#[test]
fn when_routing_fails_the_tables_stay_and_the_manager_lives() {
    let fabric = Fabric::new(SMALL);
    let manager = fabric.start("host-1", "");
    let tables = fabric.tables();
    manager.control.reload(policy("routing_engine file,no_fallback"));
    fabric.pass(1);
    fabric.command(r#"Reboot "host-8""#);
    fabric.pass(30);
    assert!(manager.outcome().problems[0].starts_with("routing failed"), "{}", fabric.log());
    assert_eq!((fabric.tables(), fabric.info("host-8", 1).state()), (tables, PortState::Init));
    manager.control.reload(policy(""));
    fabric.pass(1);
    fabric.assert_sound();
}
