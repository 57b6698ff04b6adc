//! Routes stay through reloads, restarts and failovers, and no write makes a forwarding loop.

use fabric::PortId;
use mad::attr::{LinearForwardingTable, NodeInfo, SwitchInfo};
use mad::{Attribute, MadPort, Packet, method, status};

use crate::harness::{Fabric, Manager, SMALL, Watched, policy};

const TREE: &str = "fat-tree:8,3";

/// A manager on host-1, that has repaired a cut.
fn after_a_repair() -> (Fabric, Manager) {
    let fabric = Fabric::new(TREE);
    let manager = fabric.start("host-1", "sm_priority 1");
    fabric.command(r#"Unlink "leaf-9"[6]"#);
    fabric.pass(2);
    (fabric, manager)
}

#[test]
fn a_reload_moves_routes_only_for_a_routing_setting() {
    let (fabric, manager) = after_a_repair();
    let (tables, writes) = (fabric.tables(), fabric.sets::<LinearForwardingTable>());
    let partitions = fabric.file("p.conf", "Default=0x7fff: ALL=full;\nred=0x11: ALL=full;\n");
    for config in [format!("partition_config_file {partitions}"), "routing_engine AR_UPDN,minhop".into()] {
        manager.control.reload(policy(&config));
        fabric.pass(2);
        assert_eq!(fabric.sets::<LinearForwardingTable>(), writes, "{config}");
    }
    manager.control.reload(policy("routing_engine dnup"));
    fabric.pass(2);
    assert_ne!(fabric.moved_since(&tables), 0);
    fabric.assert_sound();
}

#[test]
fn a_reroute_routes_afresh_and_counts_what_moved() {
    let (fabric, manager) = after_a_repair();
    for moves in [true, false] {
        let tables = fabric.tables();
        assert_eq!(fabric.order(&manager, sm::Order::Reroute).unwrap().moved, fabric.moved_since(&tables));
        assert_eq!(fabric.moved_since(&tables) > 0, moves);
    }
    assert_eq!(fabric.tables(), routing::route(&fabric.sim.topology(), &Default::default(), None).unwrap().tables);
}

#[test]
fn a_failover_and_a_restart_write_no_table() {
    let (fabric, master) = after_a_repair();
    let writes = fabric.sets::<LinearForwardingTable>();
    let dropped = fabric.sim.statistics().links_dropped;
    let standby = fabric.start("host-100", "");
    drop(master);
    fabric.pass(70);
    assert_eq!(standby.role(), sm::Role::Master);
    drop(standby);
    fabric.bring_up("");
    assert_eq!((fabric.sets::<LinearForwardingTable>(), fabric.sim.statistics().links_dropped), (writes, dropped));
}

#[test]
fn a_restart_repairs_what_broke_meanwhile_as_a_running_manager_would() {
    for change in [r#"Unlink "level2-20"[7]"#, r#"Reboot "spine-3""#, r#"Reboot "leaf-20""#] {
        let [watched, unwatched] = [true, false].map(|is_watched| {
            let (fabric, manager) = after_a_repair();
            let (tables, _manager) = (fabric.tables(), is_watched.then_some(manager));
            fabric.command(change);
            fabric.pass(5);
            if !is_watched {
                fabric.bring_up("");
            }
            // A rebooted switch has lost its own entries.
            let mut now = fabric.tables();
            let rebooted = change.strip_prefix("Reboot ").map(|name| fabric.sim.find(name.trim_matches('"')).unwrap());
            rebooted.into_iter().for_each(|id| now.set_table(id, Vec::new()));
            tables.moved_entries(&now)
        });
        assert!(unwatched <= watched + watched / 10, "{change}: {unwatched} against {watched}");
    }
}

#[test]
fn another_managers_tables_stay_until_a_setting_differs_from_the_last_run() {
    let fabric = Fabric::new("torus:4x4");
    let root = fabric.sim.topology()[fabric.port("switch-11", 0)].guid;
    let roots = fabric.file("roots", &format!("{root:#x}\n"));
    drop(fabric.start("host-9", &format!("routing_engine updn\nroot_guid_file {roots}")));
    let theirs = fabric.tables();
    for _ in 0..2 {
        fabric.bring_up("");
        assert_eq!(fabric.tables(), theirs);
    }
    let stored = fabric.cache("host-1").join("routing_settings");
    for damaged in ["", "routing_engine au", "\0\0\0\0"] {
        std::fs::write(&stored, damaged).unwrap();
        fabric.bring_up("");
        assert_eq!(fabric.tables(), theirs);
    }
    fabric.bring_up("routing_engine dnup");
    assert_ne!(fabric.tables(), theirs);
}

#[test]
fn a_switch_without_tables_has_none_read() {
    let fabric = Fabric::new(SMALL);
    let _manager = fabric.start("host-1", "sweep_interval 0");
    fabric.command(r#"Reboot "spine-1""#);
    fabric.pass(5);
    fabric.assert_sound();
    assert_eq!(fabric.sim.statistics().gets.get(&LinearForwardingTable::ID), None);
}

#[test]
fn routes_stay_when_most_of_the_fabric_comes_into_reach_after_a_start() {
    for reboots in [false, true] {
        let (fabric, manager) = after_a_repair();
        let (mut tables, leaf) = (fabric.tables(), fabric.sim.find("leaf-1").unwrap());
        drop(manager);
        (5..=8).for_each(|port| fabric.command(&format!("Unlink \"leaf-1\"[{port}]")));
        if reboots {
            fabric.command(r#"Reboot "leaf-1""#);
        }
        let _manager = fabric.start("host-1", "");
        fabric.command(r#"ReLink "leaf-1""#);
        fabric.pass(5);
        fabric.assert_sound();
        // The leaf has lost its own entries.
        tables.set_table(leaf, Vec::new());
        assert_eq!(fabric.moved_since(&tables), 0, "{}", fabric.log());
    }
}

#[test]
fn hosts_that_are_cabled_back_to_back_restart_without_a_warning() {
    let fabric = Fabric::new(SMALL);
    for command in [r#"Unlink "host-1""#, r#"Unlink "host-2""#, r#"Link "host-1"[1] "host-2"[1]"#] {
        fabric.command(command);
    }
    assert!(fabric.once("").is_up() && fabric.once("").is_up());
    assert!(!fabric.log().contains("WARN"), "{}", fabric.log());
}

#[test]
fn tables_that_cannot_be_read_at_first_are_kept_too() {
    for (hops, refusal) in [(2, status::INVALID_VALUE), (3, status::BUSY), (5, status::INVALID_VALUE)] {
        let (fabric, manager) = after_a_repair();
        drop(manager);
        let (writes, mut sweeps) = (fabric.sets::<LinearForwardingTable>(), 0);
        let port = Watched::new(fabric.open("host-1"), |_: &Packet| true).answering(move |answer| {
            sweeps += u32::from(answer.attribute() == NodeInfo::ID && answer.hop_count() == 0);
            let fails = sweeps == 1 && answer.attribute() == LinearForwardingTable::ID && answer.hop_count() == hops;
            if fails { answer.into_response(refusal) } else { answer }
        });
        assert!(fabric.spawn(port, fabric.setup("host-1", "", true)).program.join().unwrap().is_up());
        fabric.assert_logged("cannot read the forwarding table");
        assert_eq!(fabric.sets::<LinearForwardingTable>(), writes, "{hops} hops away");
    }
}

#[test]
fn a_switch_that_never_shows_its_table_gets_a_new_one_without_a_loop() {
    for seed in 0..4 {
        let fabric = Fabric::new("torus:4x3,hosts=2");
        assert!(fabric.once("routing_engine minhop\nlmc 1").is_up());
        scribble(&fabric, &mut fastrand::Rng::with_seed(seed));
        let (sender, sent) = std::sync::mpsc::channel();
        let mut guard = guard(&fabric);
        let port = Watched::new(fabric.open("host-1"), move |smp: &Packet| {
            let is_read = (smp.method(), smp.attribute()) == (method::GET, LinearForwardingTable::ID);
            guard(smp) && (!is_read || smp.hop_count() != 2 || sender.send(smp.tid() as u32).is_ok())
        });
        let mut reads = Vec::new();
        let port = port.answering(move |answer| {
            reads.extend(sent.try_iter());
            if reads.contains(&(answer.tid() as u32)) { answer.into_response(status::INVALID_VALUE) } else { answer }
        });
        let outcome = fabric.spawn(port, fabric.setup("a new disk", "lmc 1", true)).program.join().unwrap();
        assert!(outcome.is_up(), "{}", fabric.log());
        fabric.assert_sound();
    }
}

#[test]
fn a_top_does_not_rise_over_a_loop_that_cannot_be_blanked() {
    let fabric = Fabric::up("");
    let (mut observer, lid) = (fabric.observe(0), fabric.lids().into_values().max().unwrap());
    let up = observer.at("leaf-2", 3);
    for end in [up, observer.found.topology.peer(up).unwrap()] {
        let switch = end.node.port(0);
        let LinearForwardingTable(mut ports) = observer.get(switch, 0);
        let info: SwitchInfo = observer.get(switch, 0);
        ports[usize::from(lid)] = end.number;
        observer.ask(method::SET, switch, 0, info.with_linear_fdb_top(lid - 1)).unwrap();
        observer.ask(method::SET, switch, 0, LinearForwardingTable(ports)).unwrap();
    }
    let port = guarded(&fabric).refusing(|set| set.attribute() == LinearForwardingTable::ID);
    assert!(!fabric.spawn(port, fabric.setup("host-1", "", true)).program.join().unwrap().is_up());
    assert!(fabric.sim.forwarding_loops().is_empty());
}

/// A port whose manager fails if a forwarding loop has appeared since its last SMP.
fn guarded(fabric: &Fabric) -> Watched<impl MadPort + use<>, impl FnMut(&Packet) -> bool + Send + use<>> {
    Watched::new(fabric.open("host-1"), guard(fabric))
}

fn guard(fabric: &Fabric) -> impl FnMut(&Packet) -> bool + Send + use<> {
    let (sim, mut before) = (fabric.sim.clone(), fabric.sim.forwarding_loops());
    move |smp: &Packet| {
        if smp.method() == method::SET {
            let now = sim.forwarding_loops();
            assert!(now.is_subset(&before), "a new loop: {:?}", now.difference(&before));
            before = now;
        }
        true
    }
}

/// Gives each switch random ports for the LIDs of two blocks, and a random top.
fn scribble(fabric: &Fabric, random: &mut fastrand::Rng) {
    let mut observer = fabric.observe(0);
    let switches: Vec<PortId> = observer.found.topology.switches().map(|(id, _)| id.port(0)).collect();
    for port in switches {
        for block in 0..2 {
            let LinearForwardingTable(held) = observer.get(port, block);
            let ports = held.map(|old| if random.u8(..4) == 0 { random.u8(..7) } else { old });
            observer.ask(method::SET, port, block, LinearForwardingTable(ports)).unwrap();
        }
        let info: SwitchInfo = observer.get(port, 0);
        observer.ask(method::SET, port, 0, info.with_linear_fdb_top(random.u16(..128))).unwrap();
    }
}

#[test]
fn no_write_makes_a_loop_whatever_the_tables_were() {
    for seed in 0..12 {
        let (fabric, mut random) = (Fabric::new("torus:4x3,hosts=2"), fastrand::Rng::with_seed(seed));
        assert!(fabric.once("routing_engine minhop\nlmc 1").is_up());
        if seed % 3 != 0 {
            scribble(&fabric, &mut random);
        }
        let topology = fabric.sim.topology();
        for (port, _) in topology.links().filter(|_| random.u8(..5) == 0) {
            fabric.bounce(&format!("\"{}\"[{}]", topology[port.node].id, port.number));
        }
        fabric.command("Delay 0.1 2");
        let host = if seed % 2 == 0 { "host-1" } else { "without a last run" };
        let outcome = fabric.spawn(guarded(&fabric), fabric.setup(host, "lmc 1", true)).program.join().unwrap();
        assert!(outcome.is_up(), "{}", fabric.log());
        fabric.assert_sound();
    }
}

#[test]
fn a_switch_that_refuses_its_table_makes_no_loop_either() {
    for refusing in 1..=4 {
        let fabric = Fabric::new("torus:4x4");
        assert!(fabric.once("routing_engine minhop").is_up());
        let refused = move |set: &Packet| set.attribute() == LinearForwardingTable::ID && set.hop_count() == refusing;
        let manager = fabric.spawn(guarded(&fabric).refusing(refused), fabric.setup("host-1", "", true));
        let outcome = manager.program.join().unwrap();
        assert!(outcome.problems[0].contains("cannot write the forwarding table"), "{outcome:?}");
        assert!(fabric.sim.forwarding_loops().is_empty());
    }
}

#[test]
fn a_degraded_link_is_logged_and_relieved_until_it_recovers() {
    let fabric = Fabric::new("demo");
    let _manager = fabric.start("host-1", "");
    let (tables, port) = (fabric.tables(), fabric.port("leaf-2", 6));
    let loads = || {
        let topology = fabric.sim.topology();
        let all = routing::verify(&topology, &fabric.tables()).link_loads;
        [port, topology.peer(port).unwrap()].map(|end| all.iter().find(|(at, _)| *at == end).unwrap().1)
    };
    let full = loads();
    fabric.command(r#"Degrade "leaf-2"[6] 1xSDR"#);
    fabric.pass(2);
    fabric.assert_sound();
    let line = fabric.log().lines().find(|line| line.contains("link degraded: ")).unwrap().to_owned();
    assert!(line.contains("leaf-2") && line.contains("runs at 1xSDR"), "{line}");
    assert!(loads().iter().zip(full).all(|(now, full)| now * 10 <= full), "{:?} of {full:?}", loads());
    fabric.command(r#"Degrade "leaf-2"[6] off"#);
    fabric.pass(2);
    assert_eq!(fabric.tables(), tables);
}
