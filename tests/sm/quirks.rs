//! Devices that refuse what they announce, or that someone has left in an odd state.

use mad::attr::{LinearForwardingTable, NodeInfo, PKeyTable, SlToVlTable, SwitchInfo, VlArbitrationTable};
use mad::{Attribute, Packet, method, physical_state};

use crate::harness::{Fabric, SMALL, Watched};
use crate::qos::{ODD, read_all};

/// Whether `sm -o` succeeds when the Sets that `refused` chooses are refused.
fn comes_up(fabric: &Fabric, config: &str, refused: impl Fn(&Packet) -> bool + Send + 'static) -> bool {
    let port = Watched::new(fabric.open("host-1"), |_: &Packet| true).refusing(refused);
    fabric.spawn(port, fabric.setup("host-1", config, true)).program.join().unwrap().is_up()
}

#[test]
fn a_switch_that_refuses_its_multicast_top_still_forwards() {
    let fabric = Fabric::new(SMALL);
    let has_top =
        |set: &Packet| set.attribute() == SwitchInfo::ID && set.payload::<SwitchInfo>().multicast_fdb_top() != 0;
    assert!(comes_up(&fabric, "", has_top), "{}", fabric.log());
    fabric.assert_sound();
    assert_eq!(fabric.log().matches("refuses MulticastFDBTop 0xc000").count(), 6);
}

#[test]
fn a_refused_shortcut_for_lane_maps_gives_the_same_tables() {
    for shortcut in [SlToVlTable::ALL_OUTPUT_PORTS, SlToVlTable::ALL_INPUT_PORTS] {
        let fabric = Fabric::new(SMALL);
        assert!(comes_up(&fabric, ODD, move |set| set.attribute() == SlToVlTable::ID && set.modifier() & shortcut != 0));
        assert_eq!(read_all(&fabric), read_all(&Fabric::up(ODD)));
    }
}

#[test]
fn refused_qos_tables_are_a_fault_only_if_they_were_asked_for() {
    let is_table = |set: &Packet| [SlToVlTable::ID, VlArbitrationTable::ID].contains(&set.attribute());
    let fabric = Fabric::new(SMALL);
    assert!(comes_up(&fabric, "", is_table), "{}", fabric.log());
    fabric.assert_sound();
    assert_eq!(fabric.log().matches("keeps its own QoS tables").count(), 14);
    assert!(!comes_up(&fabric, ODD, is_table));
}

#[test]
fn a_device_that_never_answers_a_qos_write_still_comes_up() {
    for (config, is_up) in [("", true), (ODD, false)] {
        let fabric = Fabric::new(SMALL);
        fabric.command(&format!("Error \"host-3\"[1] 100 {}", SlToVlTable::ID));
        fabric.command(&format!("Error \"spine-1\" 100 {}", VlArbitrationTable::ID));
        assert_eq!(fabric.once(config).is_up(), is_up, "{}", fabric.log());
        fabric.assert_sound();
        assert_eq!(fabric.log().matches("keeps its own QoS tables").count(), if is_up { 2 } else { 0 });
    }
}

#[test]
fn qos_writes_that_go_unanswered_now_and_then_are_always_repeated() {
    let fabric = Fabric::new(SMALL);
    let lose = |percent| format!("Error \"spine-1\" {percent} {}", VlArbitrationTable::ID);
    let (sim, cure, mut has_written) = (fabric.sim.clone(), lose(0), false);
    // The loss ends when the sweep after it begins.
    let port = Watched::new(fabric.open("host-1"), move |smp: &Packet| {
        has_written |= smp.attribute() == VlArbitrationTable::ID;
        let begins = smp.attribute() == NodeInfo::ID && smp.hop_count() == 0;
        !(begins && std::mem::take(&mut has_written)) || sim.command(&cure).is_ok()
    });
    fabric.command(&lose(100));
    let _manager = fabric.spawn(port, fabric.setup("host-1", "", false));
    fabric.pass(30);
    let lost = fabric.sim.statistics().lost;
    fabric.command(&lose(100));
    fabric.bounce(r#""spine-1"[2]"#);
    fabric.pass(30);
    assert!(lost > 0 && fabric.sim.statistics().lost > lost);
    assert!(!fabric.log().contains("keeps its own QoS tables"), "{}", fabric.log());
}

#[test]
fn a_linear_fdb_top_that_is_no_unicast_lid_counts_as_zero() {
    let fabric = Fabric::new(SMALL);
    let port = Watched::new(fabric.open("host-1"), |_: &Packet| true).answering(|answer| {
        let info: SwitchInfo = answer.payload();
        let is_unset = answer.attribute() == SwitchInfo::ID && info.linear_fdb_top() == 0;
        if is_unset { answer.with_payload(&info.with_linear_fdb_top(0xffff)) } else { answer }
    });
    assert!(fabric.spawn(port, fabric.setup("host-1", "", true)).program.join().unwrap().is_up());
    fabric.assert_sound();
    assert_eq!(fabric.sim.statistics().gets.get(&LinearForwardingTable::ID), None);
}

#[test]
fn a_switch_port_without_room_for_its_hosts_keys_filters_nothing() {
    let fabric = Fabric::new(SMALL);
    for (partitions, filters) in [(32, false), (31, true)] {
        let text: String = (1..=partitions).map(|key| format!("p{key}={key} : ALL=full ;\n")).collect();
        fabric.bring_up(&format!("partition_config_file {}", fabric.file("partitions.conf", &text)));
        let info = fabric.info("leaf-2", 1);
        assert_eq!([info.partition_enforcement_inbound(), info.partition_enforcement_outbound()], [filters; 2]);
    }
    fabric.assert_logged("has room for only 32 of its 33 P_Keys, so it does not enforce partitions");
}

#[test]
fn the_switch_in_an_ehca_is_given_no_partitions() {
    let mut topology = fabric::generate(SMALL).unwrap();
    let leaf = topology.find("leaf-2").unwrap();
    topology[leaf].vendor_id = 0x5076;
    let asked = |fabric: &Fabric| {
        fabric.bring_up("");
        (fabric.sim.statistics().gets[&PKeyTable::ID], fabric.info("leaf-2", 1).partition_enforcement_inbound())
    };
    let (usual, _) = asked(&Fabric::new(SMALL));
    assert_eq!(asked(&Fabric::of(&topology, sim::Options::default())), (usual - 2, false));
}

#[test]
fn port_0_gains_no_lanes_in_service() {
    let mut topology = fabric::generate(SMALL).unwrap();
    let spine = topology.find("spine-1").unwrap();
    topology[spine].enhanced_port0 = true;
    let fabric = Fabric::of(&topology, sim::Options::default());
    for (config, lanes) in [("max_op_vls 2", [2, 2]), ("max_op_vls 3", [2, 3])] {
        fabric.bounce(r#""spine-1"[1]"#);
        fabric.bring_up(config);
        assert_eq!([0, 1].map(|number| fabric.info("spine-1", number).operational_vls()), lanes);
    }
}

#[test]
fn a_switch_that_drops_every_set_does_not_keep_the_manager_sweeping() {
    let fabric = Fabric::up("m_key 7\nm_key_protection_level 1");
    fabric.command(r#"Unlink "leaf-4"[3]"#);
    let (sender, sweeps) = std::sync::mpsc::channel();
    let begins = |smp: &Packet| smp.attribute() == NodeInfo::ID && smp.hop_count() == 0;
    let port = Watched::new(fabric.open("host-2"), move |smp: &Packet| !begins(smp) || sender.send(()).is_ok());
    let _manager = fabric.spawn(port, fabric.setup("host-2", "", false));
    fabric.pass(300);
    sweeps.try_iter().for_each(drop);
    fabric.pass(300);
    // The longest pause between sweeps is 10 s.
    let count = sweeps.try_iter().count();
    assert!((1..=30).contains(&count), "{count}");
}

#[test]
fn a_port_that_would_sleep_is_told_to_poll() {
    let fabric = Fabric::up("");
    let mut observer = fabric.observe(0);
    let info = fabric.info("host-3", 1).with_port_state(0).with_physical_state(0);
    let info = info.with_link_down_default_state(physical_state::SLEEP);
    assert_eq!(observer.ask(method::SET, observer.at("host-3", 1), 1, info).unwrap().status(), 0);
    fabric.bring_up("");
    assert_eq!(fabric.info("host-3", 1).link_down_default_state(), physical_state::POLLING);
}
