//! Directed, LID and combined routes, and what stops a data packet.

use mad::attr::{
    LinearForwardingTable, NodeDescription, NodeInfo, PKeyTable, PortInfo, SlToVlTable, SwitchInfo, VlArbitrationTable,
};
use mad::{Address, Attribute, NodeKind, Packet, class, lid, method};

use crate::bench::*;

fn name(answer: Option<Packet>) -> Option<String> {
    answer.map(|answer| String::from_utf8_lossy(answer.payload::<NodeDescription>().bytes()).into())
}

fn name_at(bench: &mut Bench, lid: u16) -> Option<String> {
    name(bench.ask(Address::qp0(lid), Packet::request(class::SUBNET_LID, method::GET, NodeDescription::ID, 0)))
}

#[test]
fn a_directed_route_records_the_way_back() {
    let mut bench = Bench::cold();
    let answer = bench.ask(Address::DIRECTED, directed(method::GET, NodeInfo::ID, 0, ROUTER)).unwrap();
    assert_eq!(answer.return_path()[1..4], [1, 3, 1]);
    assert_eq!(answer.payload::<NodeInfo>().kind(), Some(NodeKind::Router));
    assert_eq!(bench.get::<NodeInfo>(B, 0).local_port(), 3);
    assert_eq!(bench.get::<NodeInfo>(&[1, 2, 3], 0).local_port(), 2, "there and back");
    for dead_end in [&[1, 4][..], &[1, 9], &[1, 0], &[1, 2, 1, 1]] {
        assert_eq!(bench.try_get::<NodeInfo>(dead_end, 0), None, "{dead_end:?}");
    }
}

#[test]
fn a_program_on_a_switch_reaches_the_fabric() {
    let mut bench = Bench::cold();
    bench.port = bench.sim.open(bench.node("b"), 0).unwrap();
    assert_eq!(bench.get::<NodeDescription>(&[], 0).bytes(), b"b");
    assert_eq!(bench.get::<NodeDescription>(&[3, 1], 0).bytes(), b"left");
}

#[test]
fn routes_combine_lid_and_directed_parts() {
    let mut bench = Bench::cold();
    bench.address();
    let mut reach = |first: u16, path: &[u8], last: u16| {
        let own = if first == lid::PERMISSIVE { first } else { 1 };
        let request = directed(method::GET, NodeDescription::ID, 0, path).with_dr_slid(own).with_dr_dlid(last);
        name(bench.ask(Address::qp0(first), request))
    };
    assert_eq!(reach(2, &[2, 1], lid::PERMISSIVE).as_deref(), Some("right"));
    assert_eq!(reach(3, &[], lid::PERMISSIVE).as_deref(), Some("b"));
    assert_eq!(reach(lid::PERMISSIVE, A, 5).as_deref(), Some("router"));
    assert_eq!(reach(2, &[2], 4).as_deref(), Some("right"));
    assert_eq!(reach(4, &[1], lid::PERMISSIVE), None, "an adapter does not forward");
}

#[test]
fn lids_follow_the_tables_up_to_their_top() {
    let mut bench = Bench::cold();
    assert_eq!(name_at(&mut bench, 4), None);
    bench.address();
    assert_eq!(name_at(&mut bench, 4).as_deref(), Some("right"));
    bench.set(B, 0, SwitchInfo::default().with_linear_fdb_top(4)).unwrap();
    assert_eq!(name_at(&mut bench, 5), None);
    bench.set(B, 0, [255, 3, 3, 0, 2].into_iter().collect::<LinearForwardingTable>()).unwrap();
    assert_eq!(name_at(&mut bench, 4), None, "the router does not answer to another's LID");
}

#[test]
fn the_last_unicast_lid_can_be_reached() {
    let mut bench = Bench::active();
    bench.change(RIGHT, 0, |info| info.with_lid(0xbffe).with_lmc(1)).unwrap();
    for (path, exit) in [(A, 2), (B, 1)] {
        bench.set(path, 767, LinearForwardingTable([exit; 64])).unwrap();
        bench.set(path, 0, SwitchInfo::default().with_linear_fdb_top(0xbfff)).unwrap();
    }
    assert_eq!(name_at(&mut bench, 0xbfff).as_deref(), Some("right"));
    assert_eq!(bench.set(A, 768, LinearForwardingTable::default()), Err(Some(0x1c)));
}

#[test]
fn a_forwarding_loop_ends() {
    let mut bench = Bench::active();
    bench.command(r#"Link "a"[4] "b"[4]"#);
    bench.set(B, 0, [255, 3, 3, 0, 4].into_iter().collect::<LinearForwardingTable>()).unwrap();
    assert_eq!(name_at(&mut bench, 4), None);
}

#[test]
fn data_needs_active_ports() {
    let mut bench = Bench::cold();
    bench.address();
    assert_eq!(bench.counters(4, 1), None);
    bench.activate();
    assert!(bench.counters(4, 1).is_some());
}

#[test]
fn data_needs_a_lane_that_is_operational_and_has_weight() {
    let mut bench = Bench::active();
    let passes = |bench: &mut Bench, sl| bench.counters_via(Address { sl, ..Address::qp1(4) }, 1).is_some();
    // From port 1 to port 2 of `a`.
    bench.set(A, 0x0102, [0, 15, 9, 3].into_iter().collect::<SlToVlTable>()).unwrap();
    bench.set(A, 0x1_0002, [0x0004].into_iter().collect::<VlArbitrationTable>()).unwrap();
    assert_eq!([0, 1, 2, 3].map(|sl| passes(&mut bench, sl)), [true, false, false, false]);
    assert_eq!(bench.counters(2, 1).unwrap().receive_switch_relay_errors(), 2);
    assert_eq!(bench.counters(2, 2).unwrap().transmit_discards(), 1);
}

#[test]
fn data_needs_a_partition_with_a_full_member() {
    let mut bench = Bench::active();
    let keys = |keys: &[u16]| keys.iter().copied().collect::<PKeyTable>();
    bench.set(RIGHT, 0, keys(&[0x7fff])).unwrap();
    assert!(bench.counters(4, 1).is_some());
    bench.set(LEFT, 0, keys(&[0x7fff, 0xffff])).unwrap();
    assert_eq!(bench.counters(4, 1), None);
    assert_eq!(bench.get::<PortInfo>(RIGHT, 0).p_key_violations(), 1);

    let as_full_member = Address { pkey_index: 1, ..Address::qp1(4) };
    assert!(bench.counters_via(as_full_member, 1).is_some());
    bench.set(A, 1 << 16, keys(&[0x7fff])).unwrap();
    bench.change(A, 1, |info| info.with_partition_enforcement_inbound(true)).unwrap();
    assert_eq!(bench.counters_via(as_full_member, 1), None, "the switch lets only the limited key in");
}
