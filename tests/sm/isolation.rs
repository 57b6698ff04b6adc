//! A manager that lacks partition rules or keys leaves those of the fabric in place.

use std::collections::BTreeMap;

use fabric::PortId;
use mad::attr::{PortInfo, SmInfo};
use mad::sa::{Gid, McMemberRecord, join_state};
use mad::{Address, Pipeline, method};
use sm::partitions::NO_PARTITIONS;
use sm::{Policy, Role};

use crate::harness::{Fabric, SMALL, policy};
use crate::qos::read_all;

fn guid(fabric: &Fabric, host: &str) -> u64 {
    fabric.sim.topology()[fabric.port(host, 1)].guid
}

/// The manager's host and host-8 are full members of the default partition. Hosts 3 and 5 are tenants.
fn tenants(fabric: &Fabric) -> String {
    let [third, fifth, eighth] = ["host-3", "host-5", "host-8"].map(|host| guid(fabric, host));
    let rules = format!(
        "Default=0x7fff, ipoib: ALL=limited, SELF=full, {eighth:#x}=full;\nred=0x11, ipoib: {third:#x}=full, {fifth:#x}=full;\n"
    );
    format!("partition_config_file {}\n", fabric.file("tenants.conf", &rules))
}

fn all_keys(fabric: &Fabric) -> BTreeMap<PortId, Vec<u16>> {
    let topology = fabric.sim.topology();
    let ports = topology.end_ports().flat_map(|port| [Some(port), topology.peer(port)]).flatten();
    ports.map(|port| (port, fabric.sim.p_keys(port))).collect()
}

/// Those of a host, and of the switch port that faces it.
fn keys_of(fabric: &Fabric, host: &str) -> [Vec<u16>; 2] {
    let port = fabric.port(host, 1);
    [port, fabric.sim.topology().peer(port).unwrap()].map(|port| fabric.sim.p_keys(port))
}

#[test]
fn without_rules_the_partitions_stay_and_all_else_is_managed() {
    let fabric = Fabric::new(SMALL);
    fabric.bring_up(&(tenants(&fabric) + "qos TRUE\nqos_sl2vl 3,3,2,2\n"));
    let before = all_keys(&fabric);
    let comments = format!("partition_config_file {}", fabric.file("comments.conf", "# nothing\n"));
    for lacking in [Policy::default(), policy(""), policy(&comments)] {
        let outcome = fabric.once_with(lacking);
        assert!(!outcome.is_up() && outcome.problems[0].contains(NO_PARTITIONS), "{outcome:?}");
        assert!(outcome.to_string().starts_with("SUBNET UP"));
        assert_eq!(all_keys(&fabric), before);
        assert_eq!(read_all(&fabric), read_all(&Fabric::up("")));
    }
    fabric.bring_up(&format!("partition_config_file {}", fabric.file("none.conf", NO_PARTITIONS)));
    assert!(all_keys(&fabric).values().all(|keys| keys == &[0xffff]));
    fabric.bring_up("");
}

#[test]
fn new_and_reset_ports_become_limited_members_and_bounced_ones_keep_their_keys() {
    let fabric = Fabric::new(SMALL);
    fabric.command(r#"Unlink "host-7""#);
    fabric.bring_up(&tenants(&fabric));
    let _manager = fabric.start("host-1", "");
    fabric.command(r#"ReLink "host-7""#);
    fabric.command(r#"Reboot "host-5""#);
    fabric.command(r#"Reboot "leaf-2""#);
    fabric.bounce(r#""host-8""#);
    fabric.pass(2);
    fabric.assert_sound();
    let expected: [(_, &[u16]); 4] =
        [("host-7", &[0x7fff]), ("host-5", &[0x7fff]), ("host-3", &[0x7fff, 0x8011]), ("host-8", &[0xffff])];
    for (host, keys) in expected {
        assert_eq!(keys_of(&fabric, host), [keys; 2], "{host}");
    }
    assert!(fabric.info("leaf-2", 1).partition_enforcement_inbound());

    // Missing rules are no reason to keep sweeping.
    let sets = fabric.sim.statistics().sets;
    let lines = fabric.log().matches("no partition rules").count();
    fabric.pass(100);
    assert_eq!((fabric.sim.statistics().sets, fabric.log().matches("no partition rules").count()), (sets, lines));
}

#[test]
fn a_standby_without_rules_says_so_and_later_serves_the_tenants() {
    let fabric = Fabric::new(SMALL);
    let master = fabric.start("host-1", &(tenants(&fabric) + "part_enforce off"));
    let standby = fabric.start("host-6", "");
    assert_eq!((standby.role(), fabric.log().matches("no partition rules").count()), (Role::Standby, 1));
    drop(master);
    fabric.pass(70);
    assert_eq!(keys_of(&fabric, "host-3"), [[0x7fff, 0x8011]; 2]);
    assert_eq!(keys_of(&fabric, "host-6"), [[0xffff]; 2]);

    // As Linux joins the broadcast group of a child interface.
    let member = McMemberRecord::default()
        .with_mgid(Gid::new(0xff12_401b_8011_0000, 0xffff_ffff))
        .with_port_gid(Gid::new(0xfe80 << 48, guid(&fabric, "host-3")))
        .with_p_key(0x8011)
        .with_join_state(join_state::FULL);
    let mask = McMemberRecord::MGID | McMemberRecord::PORT_GID | McMemberRecord::P_KEY | McMemberRecord::JOIN_STATE;
    let (manager, join) = (Address::qp1(fabric.info("host-6", 1).lid()), mad::sa::request(method::SET, &member, mask));
    assert_eq!(Pipeline::new(&mut fabric.open("host-3")).ask(manager, join).unwrap().unwrap().packet().status(), 0);
}

#[test]
fn a_host_that_brings_keys_from_elsewhere_does_not_partition_the_subnet() {
    let fabric = Fabric::new(SMALL);
    let stray = format!("{NO_PARTITIONS}\nred=0x11: {:#x};", guid(&fabric, "host-3"));
    fabric.bring_up(&format!("partition_config_file {}", fabric.file("stray.conf", &stray)));
    fabric.command(r#"Unlink "host-3""#);
    let manager = fabric.start("host-8", "");
    fabric.command(r#"ReLink "host-3""#);
    fabric.pass(1);
    assert_eq!((manager.outcome().is_up(), keys_of(&fabric, "host-3")), (true, [vec![0xffff], vec![0xffff]]));
}

#[test]
fn without_the_m_key_setting_ports_keep_their_m_keys() {
    for level in 0..3 {
        let fabric = Fabric::up(&format!("m_key 0x77\nm_key_lease_period 9\nm_key_protection_level {level}"));
        let held = || {
            ["host-3", "host-1"]
                .map(|host| fabric.info(host, 1))
                .map(|info| (info.m_key(), info.m_key_protect_bits(), info.m_key_lease_period()))
        };
        fabric.bounce(r#""host-3""#);
        assert!(fabric.once_with(Policy::default()).is_up(), "{}", fabric.log());
        assert_eq!(held(), [(0x77, level, 9); 2]);
        fabric.bring_up("sweep_interval 5");
        assert_eq!(held(), [(0x77, level, 9); 2]);
        fabric.assert_logged("ports have an M_Key and no configuration gives one");
        fabric.bring_up("m_key 0");
        assert_eq!(held(), [(0, 0, 0); 2]);
    }
}

#[test]
fn deleting_m_key_from_a_file_that_keeps_other_settings_removes_the_key() {
    let fabric = Fabric::new(SMALL);
    let manager = fabric.start("host-1", "m_key 0x77");
    for (next, m_key) in [(Policy::default(), 0x77), (policy("m_key 0x78"), 0x78), (policy("sweep_interval 5"), 0)] {
        manager.control.reload(next);
        fabric.pass(1);
        assert_eq!(fabric.info("host-3", 1).m_key(), m_key);
    }
}

#[test]
fn kept_m_keys_outlast_their_lease_and_guard_sm_info() {
    const DISCOVER: u32 = 5;
    for level in 0..3 {
        let fabric = Fabric::up(&format!("m_key 0x77\nm_key_lease_period 9\nm_key_protection_level {level}"));
        let _manager = fabric.start("host-1", "sweep_interval 0");
        let mut observer = fabric.observe(0x77);
        let (host, manager) = (observer.at("host-3", 1), observer.at("host-1", 1));
        observer.m_key = 0;
        assert_eq!(observer.ask(method::SET, host, 1, PortInfo::default()), None);
        let master = SmInfo::default().with_sm_key(1).with_state(Role::Master as u8);
        assert_eq!(observer.ask(method::SET, manager, DISCOVER, master), None, "level {level}");
        fabric.pass(20);
        observer.m_key = 0x77;
        assert_eq!(observer.get::<PortInfo>(host, 1).m_key_protect_bits(), level);
    }
}

#[test]
fn partitions_stay_when_every_link_has_been_down_and_no_lid_is_remembered() {
    for hosts_are_late in [false, true] {
        let fabric = Fabric::new(SMALL);
        fabric.bring_up(&tenants(&fabric));
        let hosts = |verb| (2..=8).for_each(|host| fabric.command(&format!("{verb} \"host-{host}\"")));
        hosts("Unlink");
        for switch in ["leaf-1", "leaf-2", "leaf-3", "leaf-4", "spine-1", "spine-2"] {
            fabric.command(&format!("Reboot \"{switch}\""));
        }
        if !hosts_are_late {
            hosts("ReLink");
        }
        fabric.pass(1);
        let _manager = fabric.spawn(fabric.open("host-1"), fabric.setup("a new disk", "", false));
        fabric.pass(1);
        if hosts_are_late {
            hosts("ReLink");
        }
        fabric.pass(2);
        fabric.assert_sound();
        assert_eq!(keys_of(&fabric, "host-3"), [[0x7fff, 0x8011]; 2]);
        assert_eq!(
            (keys_of(&fabric, "host-4"), keys_of(&fabric, "host-8")),
            ([0x7fff; 2].map(|key| vec![key]), [0xffff; 2].map(|key| vec![key]))
        );
    }
}

#[test]
fn ports_that_came_before_the_partitions_were_found_become_limited_members() {
    let fabric = Fabric::new(SMALL);
    fabric.bring_up(&tenants(&fabric));
    for command in [r#"Unlink "leaf-1"[3]"#, r#"Unlink "leaf-1"[4]"#, r#"Reboot "leaf-1""#, r#"Reboot "host-2""#] {
        fabric.command(command);
    }
    fabric.pass(1);
    let _manager = fabric.start("host-1", "");
    assert_eq!(keys_of(&fabric, "host-2"), [[0xffff]; 2]);
    fabric.command(r#"ReLink "leaf-1""#);
    fabric.pass(2);
    fabric.assert_sound();
    for (host, key) in [("host-2", 0x7fff), ("host-1", 0xffff), ("host-8", 0xffff)] {
        assert_eq!(keys_of(&fabric, host), [[key]; 2], "{host}");
    }
}

#[test]
fn a_guid_that_no_port_has_is_named_once() {
    let fabric = Fabric::new(SMALL);
    let node = fabric.sim.topology()[fabric.port("host-3", 1).node].guid;
    let rules = format!("{NO_PARTITIONS}\nred=0x11: 0x1234, {node:#x}, {:#x};", guid(&fabric, "host-4"));
    let roots = fabric.file("roots", "0x4321\n");
    let config =
        format!("partition_config_file {}\nrouting_engine updn\nroot_guid_file {roots}", fabric.file("p.conf", &rules));
    let manager = fabric.start("host-1", &config);
    manager.control.reload(policy(&config));
    fabric.pass(30);
    let log = fabric.log();
    let lines: Vec<_> = log.lines().filter(|line| line.contains(" names 0x")).collect();
    assert_eq!(lines.len(), 3, "{log}");
    assert!(lines[0].contains("p.conf names 0x0000000000001234, which no port"));
    assert!(lines[1].contains("the node GUID of \"host-3\"") && lines[2].contains("roots names 0x0000000000004321"));
}
