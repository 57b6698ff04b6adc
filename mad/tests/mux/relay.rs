use qpzero_mad::*;

use crate::cable::Pair;

const NODE_INFO: u16 = 0x11;
const SM_INFO: u16 = 0x20;

fn ask_directed(pair: &mut Pair, path: &[u8], attribute: u16) {
    let agent = pair.muxes[0].register(&Registration::client(class::SUBNET_DIRECTED)).unwrap();
    let request = Packet::directed(method::GET, attribute, 0, &DirectedPath::from_ports(path).unwrap());
    pair.muxes[0].send(agent, &Address::DIRECTED, &request.0, Patience::default()).unwrap();
}

#[test]
fn a_directed_smp_reaches_the_neighbours_firmware_and_returns() {
    let mut pair = Pair::new(0);
    ask_directed(&mut pair, &[1], NODE_INFO);
    let response = pair.next().unwrap().1.packet();
    assert_eq!((response.data()[0], response.hop_pointer()), (2, 0));
    let [out, back] = [0, 1].map(|end| pair.cable().ends[end].sent[0].1.0);
    // Status with the direction bit, hop pointer and hop count; then the return path's first hop.
    assert_eq!((&out[4..8], &back[4..8], back[193]), (&[0, 0, 1, 1][..], &[0x80, 0, 1, 1][..], 1));
}

#[test]
fn a_route_without_hops_never_reaches_the_wire() {
    let mut pair = Pair::new(0);
    ask_directed(&mut pair, &[], NODE_INFO);
    assert_eq!(pair.next().unwrap().1.packet().data()[0], 1);
    assert!(pair.cable().ends[0].sent.is_empty());
}

#[test]
fn an_adapter_neither_uses_another_port_nor_forwards() {
    for (path, packets) in [(&[2][..], 0), (&[1, 1], 4)] {
        let mut pair = Pair::new(0);
        ask_directed(&mut pair, path, NODE_INFO);
        assert!(pair.next().unwrap().1.timed_out);
        let cable = pair.cable();
        assert_eq!((cable.ends[0].sent.len(), cable.ends[1].asked_firmware.len()), (packets, 0));
    }
}

#[test]
fn sm_info_goes_to_an_agent_or_is_refused_but_never_to_firmware() {
    for (path, end) in [(&[][..], 0), (&[1], 1)] {
        let mut pair = Pair::new(0);
        ask_directed(&mut pair, path, SM_INFO);
        assert_eq!(pair.next().unwrap().1.packet().status(), status::UNSUPPORTED_ATTRIBUTE);

        let manager = pair.muxes[end].register(&Registration::server(class::SUBNET_DIRECTED, &[method::GET])).unwrap();
        ask_directed(&mut pair, path, SM_INFO);
        let (_, request) = pair.next().unwrap();
        assert_eq!(request.agent, manager);
        let response = request.packet().into_response(0);
        pair.muxes[end].send(manager, &request.peer, &response.0, Patience::NO_RESPONSE).unwrap();
        let (_, answer) = pair.next().unwrap();
        assert_eq!((answer.timed_out, answer.packet().status()), (false, 0));
        assert!(pair.cable().ends[end].asked_firmware.is_empty());
    }
}

#[test]
fn firmwares_silence_stays_silence() {
    let mut pair = Pair::new(0);
    pair.cable().ends[1].firmware_is_silent = true;
    ask_directed(&mut pair, &[1], NODE_INFO);
    assert!(pair.next().unwrap().1.timed_out);
    assert!(pair.cable().ends[1].sent.is_empty());
}

#[test]
fn a_firmware_trap_goes_to_the_sm_and_its_repress_to_firmware() {
    let mut pair = Pair::new(0);
    let manager = pair.muxes[1].register(&Registration::server(class::SUBNET_LID, &[method::TRAP])).unwrap();
    let trap = Packet::request(class::SUBNET_LID, method::TRAP, 2, 0).with_tid(0x1234_0000_5678);
    pair.cable().ends[0].arriving.push_back((Address::qp0(0), trap));
    let (_, arrived) = pair.next().unwrap();
    assert_eq!((arrived.packet(), arrived.peer.lid, arrived.peer.sl), (trap, 1, 5));

    let repress = trap.into_response(0);
    pair.muxes[1].send(manager, &arrived.peer, &repress.0, Patience::NO_RESPONSE).unwrap();
    assert!(pair.next().is_none());
    let cable = pair.cable();
    assert_eq!((&cable.ends[0].asked_firmware[..], cable.ends[0].sent.len()), (&[repress][..], 1));
}
