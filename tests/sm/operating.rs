//! Drains, damping, handovers and dry runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mad::attr::{LinearForwardingTable, MulticastForwardingTable};
use mad::{Attribute, Packet, method};
use sm::status::Avoidance;
use sm::{BadName, NotDone, Order, Role};

use crate::harness::{Fabric, Manager, SMALL, Watched, policy};

fn drain(manager: &Manager, names: &[&str]) -> Order {
    Order::Drain(names.iter().map(|name| manager.status().find(name).unwrap()).collect())
}

fn undrain(manager: &Manager, name: &str) -> Order {
    Order::Undrain(vec![manager.status().find_drained(name).unwrap()])
}

impl Fabric {
    /// The routes between hosts that leave or enter a switch, by one port or, for 0, by any.
    fn load(&self, switch: &str, number: u8) -> u64 {
        let (topology, port) = (self.sim.topology(), self.port(switch, number));
        let is_meant = |end: fabric::PortId| end.node == port.node && [0, end.number].contains(&number);
        let loads = routing::verify(&topology, &self.tables()).link_loads;
        loads
            .iter()
            .filter(|(end, _)| is_meant(*end) || topology.peer(*end).is_some_and(is_meant))
            .map(|(_, load)| load)
            .sum()
    }

    fn flap(&self, end: &str, drops: usize) {
        for _ in 0..drops {
            for verb in ["Unlink", "ReLink"] {
                self.command(&format!("{verb} {end}"));
                self.pass(3);
            }
        }
    }
}

#[test]
fn a_drain_loses_no_route_at_any_write_and_an_undrain_brings_the_old_tables_back() {
    for (spec, name) in [("fat-tree:4,3", "spine-1"), (SMALL, "spine-1"), ("torus:4x4", "switch-6[3]")] {
        let fabric = Fabric::new(spec);
        let (is_up, sim) = (Arc::new(AtomicBool::new(false)), fabric.sim.clone());
        let is_watched = is_up.clone();
        let port = Watched::new(fabric.open("host-1"), move |smp: &Packet| {
            if is_watched.load(Ordering::Relaxed) && smp.attribute() == LinearForwardingTable::ID {
                let (topology, mut tables) = (sim.topology(), routing::Tables::new(&sim.topology()));
                topology.switches().for_each(|(id, _)| tables.set_table(id, sim.forwarding_table(id)));
                return routing::verify(&topology, &tables).missing_routes == 0;
            }
            true
        });
        let manager = fabric.spawn(port, fabric.setup("host-1", "", false));
        crate::multicast::join_all(&fabric);
        is_up.store(true, Ordering::Relaxed);
        let (before, (switch, number)) = (fabric.tables(), sm::split_port(name));
        assert_ne!(fabric.load(switch, number.unwrap_or(0)), 0, "{spec}");

        let order = drain(&manager, &[name]);
        let (sets, forecast) = (fabric.sim.statistics().sets, manager.control.forecast(&order, None).unwrap());
        fabric.pass(1);
        assert_eq!((fabric.sim.statistics().sets, manager.status().drained.len()), (sets, 0));
        let moved = fabric.order(&manager, order).unwrap().moved;
        assert_eq!((Some(moved), forecast.moved), (Some(fabric.moved_since(&before)), Some(moved)));
        assert_eq!(fabric.load(switch, number.unwrap_or(0)), 0, "{spec}");
        fabric.assert_sound();
        let mut observer = fabric.observe(0);
        let branches = observer.get::<MulticastForwardingTable>(observer.at(switch, 0), 0).get(0);
        assert_eq!(branches & number.map_or(u16::MAX, |number| 1 << number), 0, "{spec}");

        fabric.order(&manager, undrain(&manager, name)).unwrap();
        assert!(fabric.tables() == before && fabric.sim.statistics().links_dropped == 0, "{spec}");
    }
}

#[test]
fn a_drain_lasts_over_a_reboot_and_a_restart_and_ends_without_its_switch() {
    let fabric = Fabric::new(SMALL);
    let manager = fabric.start("host-1", "");
    fabric.order(&manager, drain(&manager, &["spine-2"])).unwrap();
    fabric.command(r#"Reboot "spine-2""#);
    fabric.pass(5);
    drop(manager);
    let (tables, manager) = (fabric.tables(), fabric.start("host-1", ""));
    assert_eq!(fabric.moved_since(&tables), 0);
    fabric.order(&manager, Order::Reroute).unwrap();
    assert_eq!(fabric.load("spine-2", 0), 0);
    fabric.assert_sound();

    fabric.command(r#"Unlink "spine-2""#);
    fabric.pass(2);
    assert_eq!(
        (manager.status().find("spine-2"), manager.status().drained[0].1),
        (Err(BadName::Unknown), Avoidance::Absent)
    );
    fabric.order(&manager, undrain(&manager, "spine-2")).unwrap();
    fabric.command(r#"ReLink "spine-2""#);
    fabric.pass(2);
    assert_eq!(fabric.load("spine-2", 0), fabric.load("spine-1", 0));
}

#[test]
fn a_drain_that_would_cut_hosts_off_is_refused_whole_and_names_them() {
    let fabric = Fabric::new(SMALL);
    let manager = fabric.start("host-1", "");
    let tables = fabric.tables();
    let cases: [(&[&str], &[&str]); 4] = [
        (&["spine-1", "leaf-2"], &["host-3", "host-4"]),
        (&["leaf-3[3]", "leaf-3[4]"], &["host-5", "host-6"]),
        (&["leaf-4[2]"], &["host-8"]),
        (&["host-7"], &["host-7"]),
    ];
    for (names, hosts) in cases {
        let Err(NotDone::Refused(reason)) = fabric.order(&manager, drain(&manager, names)) else { panic!("{names:?}") };
        assert_eq!(reason.split('"').filter(|word| word.starts_with("host-")).collect::<Vec<_>>(), hosts);
    }
    assert!(fabric.tables() == tables && manager.status().drained.is_empty());
    fabric.order(&manager, drain(&manager, &["spine-1"])).unwrap();
    assert!(matches!(fabric.order(&manager, drain(&manager, &["spine-2"])), Err(NotDone::Refused(_))));
}

#[test]
fn a_drain_gives_way_while_hosts_need_it() {
    let fabric = Fabric::new(SMALL);
    let manager = fabric.start("host-1", "");
    fabric.order(&manager, drain(&manager, &["spine-1"])).unwrap();
    for (verb, state) in [("Unlink", Avoidance::GaveWay), ("ReLink", Avoidance::Avoided)] {
        fabric.command(&format!(r#"{verb} "leaf-3"[4]"#));
        fabric.pass(2);
        fabric.assert_sound();
        assert_eq!(
            (manager.status().drained[0].1, fabric.load("spine-1", 0) == 0),
            (state, state == Avoidance::Avoided)
        );
    }
    fabric.assert_logged("gives way, since hosts would be cut off");
}

#[test]
fn a_drain_that_cannot_be_stored_says_so() {
    let fabric = Fabric::new(SMALL);
    fabric.file("host-1", "not a folder");
    let manager = fabric.start("host-1", "");
    let Err(NotDone::Failed(cause)) = fabric.order(&manager, drain(&manager, &["spine-1"])) else { panic!() };
    assert!(cause.contains("a restart would undo it") && fabric.load("spine-1", 0) == 0, "{cause}");
}

#[test]
fn a_standby_learns_of_drains_and_of_their_end() {
    let fabric = Fabric::new("fat-tree:8,2");
    let (master, standby) = (fabric.start("host-1", "sm_priority 5"), fabric.start("host-9", ""));
    let names = ["spine-1", "leaf-1[6]", "leaf-2[6]", "leaf-3[7]", "leaf-4[8]"];
    fabric.order(&master, drain(&master, &names)).unwrap();
    let stored =
        || std::fs::read_to_string(fabric.cache("host-9").join("drains")).unwrap().split_terminator("\n\n").count();
    assert_eq!(stored(), 5);
    assert_eq!(fabric.order(&standby, Order::Reroute), Err(NotDone::NotMaster(Role::Standby)));
    drop(master);
    fabric.pass(70);
    fabric.order(&standby, Order::Reroute).unwrap();
    assert_eq!((fabric.load("spine-1", 0), fabric.load("leaf-4", 8)), (0, 0));

    fabric.order(&standby, undrain(&standby, "spine-1")).unwrap();
    let master = fabric.start("host-1", "sm_priority 5");
    assert_eq!((master.role(), master.status().drained.len()), (Role::Master, 4));
    assert_ne!(fabric.load("spine-1", 0), 0);
}

#[test]
fn five_drops_in_a_minute_keep_a_link_out_for_a_minute_and_more_keep_it_out_longer() {
    let (fabric, end) = (Fabric::new(SMALL), r#""leaf-2"[3]"#);
    let manager = fabric.start("host-1", "sweep_interval 0");
    let tables = fabric.tables();
    fabric.flap(end, 4);
    fabric.pass(60);
    fabric.flap(end, 4);
    assert!(fabric.tables() == tables && manager.status().damped.is_empty());
    for (drops, seconds) in [(1, 60), (5, 120)] {
        fabric.flap(end, drops);
        fabric.pass(seconds - 7);
        assert_eq!((fabric.load("leaf-2", 3), manager.status().damped[0].state), (0, Avoidance::Avoided));
        fabric.assert_sound();
        fabric.pass(4);
        assert!(fabric.tables() == tables && manager.status().damped.is_empty());
    }
    fabric.flap(end, 5);
    let moved = manager.control.counters().moved;
    fabric.flap(end, 3);
    assert_eq!(manager.control.counters().moved, moved, "a damped link's drops move no route");
    manager.control.reload(policy("flap_damping FALSE"));
    fabric.flap(end, 6);
    assert!(fabric.tables() == tables);
}

#[test]
fn at_most_half_of_a_switch_s_links_are_damped_and_damping_gives_way() {
    let fabric = Fabric::new("fat-tree:8,2");
    let manager = fabric.start("host-1", "");
    (5..=7).for_each(|port| fabric.command(&format!(r#"Flap "leaf-2"[{port}] 5000 6"#)));
    fabric.pass(35);
    let states = || manager.status().damped.iter().map(|damped| damped.state).collect::<Vec<_>>();
    assert_eq!(states(), [Avoidance::Avoided, Avoidance::Avoided, Avoidance::OverLimit]);
    let used: Vec<_> = (5..=8).filter(|&port| fabric.load("leaf-2", port) != 0).collect();
    assert_eq!(used.len(), 2);
    used.iter().for_each(|port| fabric.command(&format!(r#"Unlink "leaf-2"[{port}]"#)));
    fabric.pass(5);
    fabric.assert_sound();
    assert!(!states().iter().all(|&state| state == Avoidance::Avoided) && fabric.load("leaf-2", 0) != 0);
}

#[test]
fn after_a_handover_ours_stays_back_until_the_new_master_dies() {
    let fabric = Fabric::new(SMALL);
    let ours = fabric.start("host-1", "sm_priority 9");
    assert!(matches!(fabric.order(&ours, Order::Handover), Err(NotDone::Refused(_))));
    let other = fabric.start("host-5", "");
    let (tables, lids) = (fabric.tables(), fabric.lids());
    let forecast = ours.control.forecast(&Order::Handover, None).unwrap();
    let successor = fabric.order(&ours, Order::Handover).unwrap().successor;
    assert!(successor == forecast.successor && successor.unwrap().contains("host-5"));
    assert_eq!(fabric.info("leaf-4", 0).sm_lid(), fabric.info("host-5", 1).lid());
    fabric.pass(700);
    assert_eq!((ours.role(), other.role()), (Role::Standby, Role::Master));

    drop(other);
    fabric.pass(70);
    let other = fabric.start("host-5", "");
    assert_eq!((ours.role(), other.role()), (Role::Master, Role::Standby));
    fabric.order(&ours, Order::Handover).unwrap();
    fabric.pass(2);
    fabric.order(&other, Order::Handover).unwrap();
    fabric.pass(2);
    assert_eq!((ours.role(), other.role()), (Role::Master, Role::Standby));
    assert!(fabric.tables() == tables && fabric.lids() == lids && fabric.sim.statistics().links_dropped == 0);
}

#[test]
fn a_manager_that_stops_hands_over_only_to_one_with_its_policy() {
    let fabric = Fabric::new(SMALL);
    let rules = |name, text| format!("partition_config_file {}", fabric.file(name, text));
    let ours = fabric
        .start("host-1", &format!("sm_priority 9\n{}", rules("a", "Default=0x7fff, ipoib: ALL=full;\nS=0x1: ALL;")));
    let unlike = [
        fabric.start("host-3", "sm_priority 5"),
        fabric.start(
            "host-4",
            &format!("sm_priority 4\nsa_key 7\n{}", rules("a", "Default=0x7fff, ipoib: ALL=full;\nS=0x1: ALL;")),
        ),
    ];
    assert_eq!(fabric.order(&ours, Order::Leave), Err(NotDone::Refused("no standby has the same policy".into())));
    let alike = fabric.start(
        "host-5",
        &format!("log_flags 7\n{}", rules("b", "# ours\r\nDefault=0x7fff,ipoib : ALL=full;\r\nS=0x1: ALL;\r\n")),
    );
    drop(unlike);
    fabric.pass(15);
    fabric.order(&ours, Order::Leave).unwrap();
    drop(ours);
    fabric.sim.run_for(Duration::from_millis(200));
    assert_eq!(alike.role(), Role::Master);
}

#[test]
fn a_dry_run_tells_what_the_real_one_then_does_and_sends_only_gets() {
    let fabric = Fabric::new(SMALL);
    let manager = fabric.start("host-1", "");
    let member = fabric.sim.topology()[fabric.port("host-3", 1)].guid;
    let rules = fabric.file("rules", &format!("Default=0x7fff, ipoib: ALL=full;\nStorage=0x0005: {member:#x}=full;"));
    let config = format!("max_op_vls 1\nrouting_engine dnup\npartition_config_file {rules}");
    fabric.command(r#"Unlink "leaf-2"[3]"#);
    fabric.pass(1);
    let tables = fabric.tables();
    let of_a_reload = manager.control.forecast(&Order::Sweep, Some(&policy(&config))).unwrap();
    drop(manager);

    let status = mad::MadPort::status(&mut fabric.open("host-1")).unwrap();
    let port = sm::supervisor::LocalPort { status, ..Default::default() };
    let open =
        |_: &_| Ok(Box::new(Watched::new(fabric.open("host-1"), |smp: &Packet| smp.method() == method::GET)) as Box<_>);
    let of_a_start = sm::dry_run(&[port], &open, &policy(&config), &fabric.cache("host-1")).unwrap().remove(0).1;
    assert_eq!(of_a_start, of_a_reload);
    assert!(
        matches!(&of_a_start.p_key_changes[..], [line] if line.contains("host-3") && line.ends_with("gains 0x8005"))
    );

    let dropped = fabric.sim.statistics().links_dropped;
    fabric.bring_up(&config);
    assert_eq!(of_a_start.restarted_links.len() as u64, fabric.sim.statistics().links_dropped - dropped);
    assert_eq!((of_a_start.moved, of_a_start.restarted_links.len()), (Some(fabric.moved_since(&tables)), 15));
}
