//! A card in the place of a host.

use mad::attr::{MulticastForwardingTable, NodeInfo, Notice, PortInfo};
use mad::{Attribute, Layout, Packet, PortState, Wire, method};
use qpzero_sim::{CardIdentity, CardPorts, Change, Clock, Frame, Header, MadSource, Options};

use crate::bench::*;

const IDENTITY: CardIdentity = CardIdentity {
    ports: 2,
    device_id: 0x1003,
    revision: 1,
    capability_mask: 0x0251_4868,
    vl_cap: 4,
    mtu_cap: 5,
    pkeys: 128,
    guids: 128,
};

fn ask_firmware(card: &CardPorts, mut request: Packet) -> Packet {
    assert!(card.process_mad(1, &mut request.0, MadSource::default()));
    request
}

/// An Active fabric with a card as `right`.
fn with_active_card() -> (Bench, CardPorts) {
    let mut bench = Bench::active();
    let card = bench.sim.attach_card(bench.node("right"), &IDENTITY).unwrap();
    card.set_link(1, true);
    for state in [PortState::Armed, PortState::Active] {
        bench.change(B, 1, |info| info.with_port_state(state as u8)).unwrap();
        let info = card.port_info(1).with_lid(4).with_sm_lid(1).with_physical_state(0).with_port_state(state as u8);
        assert_eq!(ask_firmware(&card, directed(method::SET, PortInfo::ID, 1, &[]).with_payload(&info)).status(), 0);
    }
    (bench, card)
}

#[test]
fn a_card_keeps_the_guids_and_cables_of_its_host() {
    let mut bench = Bench::cold();
    let host: NodeInfo = bench.get(RIGHT, 0);
    assert!(bench.sim.attach_card(bench.node("a"), &IDENTITY).is_err());
    let card = bench.sim.attach_card(bench.node("right"), &IDENTITY).unwrap();
    assert!(bench.sim.wire(bench.node("right"), 1).is_err());
    let info: NodeInfo = ask_firmware(&card, directed(method::GET, NodeInfo::ID, 0, &[])).payload();
    assert_eq!(
        (info.node_guid(), info.port_guid(), info.port_count(), info.device_id()),
        (host.node_guid(), host.port_guid(), 2, 0x1003)
    );
    assert_eq!(
        ([1, 2].map(|port| card.cabled(port)), card.port_info(1).capability_mask()),
        ([true, false], 0x0251_4868)
    );
    assert_eq!(bench.get::<PortInfo>(B, 1).state(), PortState::Down);
    card.set_link(1, true);
    assert_eq!(bench.try_get::<NodeInfo>(RIGHT, 0), None, "answering is the driver's job");
    assert!(card.receive(&mut Frame::default()));
}

#[test]
fn a_card_hears_of_changes_and_is_left_to_send_its_traps() {
    let (_bench, card) = with_active_card();
    let changes: Vec<_> = std::iter::from_fn(|| card.next_event()).map(|event| event.change).collect();
    assert_eq!(changes, [Change::Up, Change::Lid, Change::MasterSm, Change::Active]);
    card.set_capability_mask(1, IDENTITY.capability_mask | 2);
    let mut frame = Frame::default();
    assert!(card.receive(&mut frame));
    assert_eq!((frame.header.slid, Packet::from_bytes(&frame.payload).payload::<Notice>().trap_number()), (0, 144));
}

#[test]
fn multicast_follows_the_tables_and_does_not_return_to_its_sender() {
    let (mut bench, card) = with_active_card();
    let mut router = bench.sim.wire(bench.node("router"), 1).unwrap();
    let header = Header {
        dlid: 0xc001,
        slid: 4,
        opcode: 0x64,
        pkey: 0xffff,
        dest_qp: 1,
        qkey: mad::QP1_QKEY,
        ..Header::default()
    };
    let mut deliveries = |ports: u16| {
        bench.set(B, 0, [0, ports].into_iter().collect::<MulticastForwardingTable>()).unwrap();
        card.send(1, &header, &Packet::request(0x30, method::SEND, 0, 0).0);
        bench.pass(1);
        (router.receive(&mut Packet::default()).unwrap().is_some(), card.receive(&mut Frame::default()))
    };
    assert_eq!([0b0010, 0b0110].map(&mut deliveries), [(false, false), (true, false)]);
}

#[test]
fn a_run_is_counted_as_its_packets_and_travels_singly_past_a_fault() {
    let mut bench = Bench::with(Options { clock: Clock::Real, ..Options::default() });
    bench.address();
    bench.activate();
    let [left, right] =
        ["left", "right"].map(|name| bench.sim.overlay_card(bench.node(name).port(1), &IDENTITY).unwrap());
    let header = Header { dlid: 4, slid: 1, opcode: 7, pkey: 0xffff, dest_qp: 9, psn: 0xff_fffe, ..Header::default() };
    let payload: Vec<u8> = (0..=255).cycle().take(4 * 256).collect();
    let send = |bench: &mut Bench| {
        let before = bench.counters(3, 1).unwrap();
        left.send_run(1, &header, &payload, 256);
        let after = bench.counters(3, 1).unwrap();
        assert_eq!(after.transmit_packets() - before.transmit_packets(), 4);
        assert_eq!(after.transmit_data() - before.transmit_data(), 4 * (32 + 256) / 4);
        let (mut frame, mut arrived, mut bytes) = (Frame::default(), Vec::new(), Vec::<u8>::new());
        while right.receive(&mut frame) {
            arrived.push((frame.header.psn, frame.followers));
            bytes.extend(&frame.payload);
        }
        assert_eq!(bytes, payload);
        arrived
    };
    assert_eq!(send(&mut bench), [(0xff_fffe, 3)]);
    bench.command(r#"Error "b"[3] 0"#);
    assert_eq!(send(&mut bench), [(0xff_fffe, 0), (0xff_ffff, 0), (0, 0), (1, 0)]);
}
