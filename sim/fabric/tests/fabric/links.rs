//! Port states, training and trap 131.

use fabric::discovery::discover;
use fabric::{Node, NodeId, Topology};
use mad::attr::{Notice, PortInfo, SwitchInfo};
use mad::{NodeKind, PortState, Rate, Speed, Width, physical_state};
use qpzero_sim::{Options, Simulator};

use crate::bench::*;

const REFUSED: Result<PortState, Option<u16>> = Err(Some(0x1c));

fn enter(bench: &mut Bench, path: &[u8], number: u32, state: PortState) -> Result<PortState, Option<u16>> {
    bench.change(path, number, |info| info.with_port_state(state as u8)).map(|info| info.state())
}

fn rate(bench: &Bench) -> Option<String> {
    let (topology, port) = (bench.sim.topology(), bench.node("b").port(1));
    topology.peer(port).map(|_| topology[port].rate.to_string())
}

#[test]
fn a_port_is_armed_and_then_activated_after_its_peer() {
    let mut bench = Bench::cold();
    assert_eq!(enter(&mut bench, RIGHT, 1, PortState::Active), REFUSED);
    assert_eq!(enter(&mut bench, RIGHT, 1, PortState::Init), REFUSED);
    assert_eq!(enter(&mut bench, RIGHT, 1, PortState::Armed), Ok(PortState::Armed));
    assert_eq!(enter(&mut bench, RIGHT, 1, PortState::Active), REFUSED);
    assert_eq!(enter(&mut bench, B, 1, PortState::Armed), Ok(PortState::Armed));
    assert_eq!(enter(&mut bench, RIGHT, 1, PortState::Active), Ok(PortState::Active));
    assert_eq!(enter(&mut bench, RIGHT, 1, PortState::Active), REFUSED);
    assert_eq!(enter(&mut bench, B, 4, PortState::Armed), REFUSED, "no cable");
    assert_eq!(enter(&mut bench, B, 1, PortState::Down), Ok(PortState::Init));
    assert_eq!(bench.get::<PortInfo>(RIGHT, 1).state(), PortState::Init);
}

#[test]
fn one_invalid_field_refuses_the_whole_set() {
    let mut bench = Bench::cold();
    let before: PortInfo = bench.get(RIGHT, 1);
    let faults: [fn(PortInfo) -> PortInfo; 5] = [
        |info| info.with_operational_vls(5),
        |info| info.with_neighbor_mtu(0),
        |info| info.with_sm_lid(0xc000),
        |info| info.with_width_enabled(Width::X12.code()),
        |info| info.with_physical_state(physical_state::LINK_UP),
    ];
    for fault in faults {
        assert_eq!(bench.change(RIGHT, 1, |info| fault(info.with_lid(9))), Err(Some(0x1c)));
        assert_eq!(bench.get::<PortInfo>(RIGHT, 1), before);
    }
}

#[test]
fn new_widths_and_speeds_take_effect_when_the_link_retrains() {
    let mut bench = Bench::active();
    let slower = |info: PortInfo| info.with_width_enabled(1).with_speed_enabled(3).with_speed_ext_enabled(30);
    let retrain = |bench: &mut Bench, modifier| {
        bench.change(B, modifier, |info| slower(info).with_physical_state(physical_state::POLLING)).unwrap();
        assert_eq!(rate(bench), None);
        bench.pass(100);
        rate(bench).unwrap()
    };
    bench.change(B, 1, slower).unwrap();
    assert_eq!(rate(&bench).unwrap(), "4xFDR");
    assert_eq!(retrain(&mut bench, 1), "1xFDR", "extended speeds change only with bit 31");
    assert_eq!(retrain(&mut bench, 1 | PortInfo::SM_SUPPORTS_EXTENDED_SPEEDS), "1xDDR");
    assert_eq!(bench.get::<PortInfo>(RIGHT, 1).state(), PortState::Init);
    assert_eq!(bench.counters(3, 1).unwrap().link_downed(), 2);
}

#[test]
fn a_disabled_port_stays_down_until_it_polls() {
    let mut bench = Bench::active();
    bench.change(B, 1, |info| info.with_physical_state(physical_state::DISABLED)).unwrap();
    assert!(bench.get::<SwitchInfo>(B, 0).port_state_change());
    bench.command(r#"Unlink "b"[1]"#);
    bench.command(r#"ReLink "b""#);
    bench.pass(1000);
    assert_eq!(rate(&bench), None);
    bench.change(B, 1, |info| info.with_physical_state(physical_state::POLLING)).unwrap();
    bench.pass(100);
    assert_eq!(bench.get::<PortInfo>(RIGHT, 1).lid(), 4);
}

#[test]
fn ends_that_disagree_on_lanes_raise_trap_131_until_they_agree() {
    let mut bench = Bench::active();
    let mut manager = bench.manager();
    bench.change(RIGHT, 1, |info| info.with_operational_vls(2)).unwrap();
    bench.pass(500);
    let [(from, trap)] = traps(&mut manager)[..] else { panic!("expected one trap") };
    let notice: Notice = trap.payload();
    assert_eq!((notice.trap_number(), notice.lid(), notice.port()), (131, 3, 1));
    mad::Wire::send(&mut manager, &from, &trap.into_response(0)).unwrap();
    bench.change(B, 1, |info| info.with_operational_vls(2)).unwrap();
    bench.pass(60_000);
    assert_eq!(traps(&mut manager), []);
}

#[test]
fn every_rate_reads_back_as_it_was_given() {
    let mut topology = Topology::new();
    let switch = topology.add(Node::new(NodeKind::Switch, 0x1000, 45, "switch"));
    let rates = Width::ALL.into_iter().flat_map(|width| Speed::ALL.map(|speed| Rate::new(width, speed)));
    for (number, rate) in (1..).zip(rates.clone()) {
        let host = topology.add(Node::new(NodeKind::Adapter, 4 * u64::from(number), 1, "host"));
        topology.connect(switch.port(number), host.port(1), rate).unwrap();
    }
    let sim = Simulator::new(&topology, Options::default());
    let found = discover(&mut sim.open(switch, 0).unwrap(), &Default::default(), |_| ()).unwrap();
    for (number, rate) in (1..).zip(rates) {
        assert_eq!(found.node(NodeId(0)).rate(number), Some(rate));
    }
}
