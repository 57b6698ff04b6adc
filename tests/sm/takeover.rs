//! Routes stay through reloads, restarts and failovers, and no write makes a forwarding loop.

use fabric::PortId;
use mad::attr::{LinearForwardingTable, MulticastForwardingTable, SwitchInfo};
use mad::sa::{Gid, McMemberRecord, join_state};
use mad::{Address, Attribute, MadPort, Packet, Pipeline, method};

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
        manager.control.reroute();
        fabric.pass(1);
        assert_eq!(manager.control.rerouted(), Some(Ok(fabric.moved_since(&tables))));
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

/// A port whose manager fails if a forwarding loop has appeared since its last SMP.
fn guarded(fabric: &Fabric) -> Watched<impl MadPort + use<>, impl FnMut(&Packet) -> bool + Send + use<>> {
    let (sim, mut before) = (fabric.sim.clone(), fabric.sim.forwarding_loops());
    Watched::new(fabric.open("host-1"), move |smp: &Packet| {
        if smp.method() == method::SET {
            let now = sim.forwarding_loops();
            assert!(now.is_subset(&before), "a new loop: {:?}", now.difference(&before));
            before = now;
        }
        true
    })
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
fn multicast_loses_its_old_branches_before_it_gets_new_ones() {
    let fabric = Fabric::new("torus:4x4");
    let (sender, writes) = std::sync::mpsc::channel();
    let port = Watched::new(fabric.open("host-1"), move |smp: &Packet| {
        (smp.method(), smp.attribute()) != (method::SET, MulticastForwardingTable::ID) || sender.send(*smp).is_ok()
    });
    let manager = fabric.spawn(port, fabric.setup("host-1", "", false));
    fabric.pass(1);
    let topology = fabric.sim.topology();
    for host in topology.end_ports().filter(|port| port.number != 0) {
        let member = McMemberRecord::default()
            .with_mgid(Gid::new(0xff12_401b_ffff_0000, 0xffff_ffff))
            .with_port_gid(Gid::new(0xfe80 << 48, topology[host].guid))
            .with_join_state(join_state::FULL);
        let mask = McMemberRecord::MGID | McMemberRecord::PORT_GID | McMemberRecord::JOIN_STATE;
        let (to, join) = (Address::qp1(fabric.info("host-1", 1).lid()), mad::sa::request(method::SET, &member, mask));
        Pipeline::new(&mut fabric.open(&topology[host.node].id)).ask(to, join).unwrap().unwrap();
    }
    fabric.pass(1);
    let mask = |write: &Packet| write.payload::<MulticastForwardingTable>().get(0);
    let mut held: std::collections::HashMap<_, _> =
        writes.try_iter().map(|w| (w.path().to_string(), mask(&w))).collect();

    let roots = fabric.file("roots", &format!("{:#x}\n", topology[fabric.port("switch-11", 0)].guid));
    manager.control.reload(policy(&format!("routing_engine updn\nroot_guid_file {roots}")));
    fabric.pass(1);
    let change = |write: Packet| {
        let (old, new) = (held.insert(write.path().to_string(), mask(&write)).unwrap(), mask(&write));
        (old & !new != 0, new & !old != 0)
    };
    let mut changes: Vec<_> = writes.try_iter().map(change).collect();
    changes.dedup();
    assert_eq!(changes, [(true, false), (false, true)]);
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
