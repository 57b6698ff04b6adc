//! Keys, traps, tables and counters.

use mad::attr::{GuidInfo, MulticastForwardingTable, NodeInfo, Notice, PKeyTable, PortInfo, SlToVlTable, SmInfo};
use mad::perf::{ALL_PORTS, PortCounters, PortCountersExtended};
use mad::{Address, Attribute, Packet, Wire, class, method};

use crate::bench::*;

#[test]
fn an_m_key_guards_by_its_protection_level_until_its_lease_ends() {
    let mut bench = Bench::active();
    let mut manager = bench.manager();
    let mut protect = |level| {
        bench.m_key = 7;
        bench
            .change(RIGHT, 1, |info| info.with_m_key(7).with_m_key_protect_bits(level).with_m_key_lease_period(10))
            .unwrap();
        bench.m_key = 8;
        (bench.try_get::<PortInfo>(RIGHT, 1).map(|info| info.m_key()), bench.set(RIGHT, 0, PKeyTable::default()))
    };
    assert_eq!([0, 1, 2].map(&mut protect), [(Some(7), Err(None)), (Some(0), Err(None)), (None, Err(None))]);
    let notice: Notice = traps(&mut manager)[0].1.payload();
    assert_eq!((notice.trap_number(), notice.bad_m_key(), notice.bad_attribute()), (256, 8, PKeyTable::ID));
    bench.pass(10_000);
    let info: PortInfo = bench.get(RIGHT, 1);
    assert_eq!((info.m_key(), info.m_key_violations()), (7, 4));
}

#[test]
fn a_trap_is_sent_again_until_it_is_repressed() {
    let bench = Bench::active();
    let mut manager = bench.manager();
    bench.command(r#"Unlink "b"[1]"#);
    bench.pass(2500);
    let sent = traps(&mut manager);
    assert_eq!(sent.len(), 3);
    let (from, trap) = sent[0];
    assert_eq!((from.lid, trap.payload::<Notice>().trap_number(), trap.tid()), (3, 128, sent[2].1.tid()));
    manager.send(&from, &trap.with_tid(trap.tid() + 99).into_response(0)).unwrap();
    bench.pass(1000);
    assert_eq!(traps(&mut manager).len(), 1, "that was another trap's repress");
    manager.send(&from, &trap.into_response(0)).unwrap();
    bench.pass(60_000);
    assert_eq!(traps(&mut manager), []);
}

#[test]
fn claiming_is_sm_shows_in_the_mask_and_in_trap_144() {
    let mut bench = Bench::active();
    let mut manager = bench.manager();
    let [mut first, mut second] = [0, 1].map(|_| bench.sim.wire(bench.node("right"), 1).unwrap());
    first.set_is_sm(true).unwrap();
    assert!(second.set_is_sm(true).is_err());
    assert_eq!(bench.get::<PortInfo>(RIGHT, 1).capability_mask() & 2, 2);
    assert_eq!(traps(&mut manager)[0].1.payload::<Notice>().capability_mask() & 2, 2);
    drop((first, second));
    assert_eq!(bench.get::<PortInfo>(RIGHT, 1).capability_mask() & 2, 0);
    let answer = bench.ask(Address::DIRECTED, directed(method::GET, SmInfo::ID, 0, RIGHT));
    assert_eq!(answer.unwrap().status(), 0x0c);
}

#[test]
fn one_set_programs_the_lanes_of_many_port_pairs() {
    let mut bench = Bench::cold();
    let map = |vl| std::iter::repeat_n(vl, 16).collect::<SlToVlTable>();
    bench.set(A, SlToVlTable::ALL_INPUT_PORTS | SlToVlTable::ALL_OUTPUT_PORTS, map(1)).unwrap();
    bench.set(A, SlToVlTable::ALL_INPUT_PORTS | 3, map(2)).unwrap();
    bench.set(A, SlToVlTable::ALL_OUTPUT_PORTS | 0x400, map(3)).unwrap();
    bench.set(A, 0x0102, map(4)).unwrap();
    assert_eq!([0x0201, 0x0103, 0x0403, 0x0102].map(|pair| bench.get::<SlToVlTable>(A, pair).get(0)), [1, 2, 3, 4]);
    assert_eq!(bench.set(A, 0x0105, map(0)), Err(Some(0x1c)));
}

#[test]
fn tables_keep_what_fits_them() {
    let mut bench = Bench::cold();
    let guid = bench.get::<NodeInfo>(RIGHT, 0).port_guid();
    let guids = bench.set(RIGHT, 0, [5, 6].into_iter().collect::<GuidInfo>()).unwrap();
    assert_eq!((guids.get(0), guids.get(1)), (guid, 6));
    assert_eq!(bench.set(A, 0, PKeyTable([0x81; 64])).unwrap().iter().filter(|key| *key != 0).count(), 8);
    assert_eq!(bench.set(A, 1, PKeyTable::default()), Err(Some(0x1c)));
    assert_eq!(bench.set(A, 1, MulticastForwardingTable([0xff; 64])).unwrap().get(31), 0x1f);
    assert_eq!(bench.set(A, 1 << 28, MulticastForwardingTable::default()), Err(Some(0x1c)));
    assert_eq!(bench.set(RIGHT, 0, MulticastForwardingTable::default()), Err(Some(0x0c)));
}

#[test]
fn counters_count_packets_stop_at_their_top_and_clear_one_by_one() {
    let mut bench = Bench::active();
    let [before, after] = [0, 1].map(|_| bench.counters(4, 1).unwrap());
    assert_eq!(
        (after.receive_packets() - before.receive_packets(), after.receive_data() - before.receive_data()),
        (1, 72)
    );
    for port in [1, 2] {
        bench.command(&format!(r#"PerformanceSet "b"[{port}] PortCounters.SymbolErrorCounter=40000"#));
    }
    bench.command(r#"PerformanceSet "b"[1] PortCounters.PortXmitWait=5"#);
    assert_eq!(bench.counters(3, ALL_PORTS).unwrap().symbol_errors(), u16::MAX);

    let request = |method, id, selection: PortCounters| {
        Packet::request(class::PERFORMANCE, method, id, 0).with_payload(&selection.with_port_select(1))
    };
    let clear = request(method::SET, PortCounters::ID, PortCounters::default().with_counter_select(0x4001));
    let left: PortCounters = bench.ask(Address::qp1(3), clear).unwrap().payload();
    assert_eq!((left.symbol_errors(), left.transmit_packets(), left.transmit_wait()), (0, 0, 5));
    let extended = bench.ask(Address::qp1(3), request(method::GET, PortCountersExtended::ID, PortCounters::default()));
    assert_ne!(extended.unwrap().payload::<PortCountersExtended>().transmit_packets(), 0);
}

#[test]
fn malformed_mads_leave_the_fabric_running() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..40 {
        let bench = Bench::active();
        let mut wires = [("left", 1), ("a", 0)].map(|(name, port)| bench.sim.wire(bench.node(name), port).unwrap());
        for _ in 0..500 {
            // Mostly small bytes, so that many packets get past the first checks.
            let mut packet =
                Packet(std::array::from_fn(|_| if random.u8(..8) == 0 { random.u8(..) } else { random.u8(..3) }));
            packet.0[..4].copy_from_slice(&[
                1,
                [0x01, 0x81, 0x81, 0x04][random.usize(..4)],
                1,
                [1, 2, 2, 7, 0x81][random.usize(..5)],
            ]);
            packet.set_attribute(if random.u8(..16) == 0 { 0xff90 } else { random.u16(0x10..0x21) });
            packet.set_modifier(packet.modifier() & [0, 3, 0x3_0303, u32::MAX][random.usize(..4)]);
            let [lid, dr_slid, dr_dlid] =
                [0; 3].map(|_| [0xffff, 0xffff, 0xc000, random.u16(..7), random.u16(..7)][random.usize(..5)]);
            let to = if packet.class() == 4 { Address::qp1(lid) } else { Address::qp0(lid) };
            wires[random.usize(..2)].send(&to, &packet.with_dr_slid(dr_slid).with_dr_dlid(dr_dlid)).unwrap();
            bench.pass(1);
        }
        assert!(bench.command("Dump").ends_with("dumped 5 nodes\n"));
    }
}
