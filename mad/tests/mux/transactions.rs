use std::time::Duration;

use qpzero_mad::*;

use crate::cable::Pair;

fn counters(tid: u64) -> Packet {
    Packet::request(class::PERFORMANCE, method::GET, 0x12, 0).with_tid(tid)
}

fn client(pair: &mut Pair) -> AgentId {
    pair.muxes[0].register(&Registration::client(class::PERFORMANCE)).unwrap()
}

fn ask(pair: &mut Pair, agent: AgentId, tid: u64) -> Result<(), PortError> {
    pair.muxes[0].send(agent, &Address::qp1(2), &counters(tid).0, Patience::default())
}

#[test]
fn two_agents_with_the_same_id_each_get_their_own_response() {
    let mut pair = Pair::new(0);
    let agents = [client(&mut pair), client(&mut pair)];
    agents.iter().for_each(|agent| ask(&mut pair, *agent, 0xdead_0000_0007).unwrap());
    for agent in agents {
        let (_, response) = pair.next().unwrap();
        assert_eq!((response.agent, response.timed_out, response.packet().tid() as u32), (agent, false, 7));
    }
    assert!(pair.next().is_none());
}

#[test]
fn an_unanswered_request_is_tried_four_times_and_ends_once() {
    let mut pair = Pair::new(0);
    pair.cable().is_cut = true;
    let agent = client(&mut pair);
    ask(&mut pair, agent, 7).unwrap();
    let (_, ended) = pair.next().unwrap();
    assert!(ended.timed_out && ended.packet().tid() as u32 == 7 && ended.peer.lid == 2);
    assert_eq!(pair.cable().now - Time::ZERO, Duration::from_millis(800));
    assert_eq!(pair.cable().ends[0].sent.len(), 4);

    let late = pair.cable().ends[0].sent[0].1.into_response(0);
    pair.cable().ends[0].arriving.push_back((Address::qp1(2), late));
    assert!(pair.next().is_none());
}

#[test]
fn a_batch_rings_one_doorbell_and_keeps_to_the_window() {
    let mut pair = Pair::new(0);
    pair.cable().is_cut = true;
    let agent = client(&mut pair);
    let accepted = (0..10_000).take_while(|tid| ask(&mut pair, agent, *tid).is_ok()).count();
    assert_eq!(accepted, 4096);
    pair.muxes[0].flush().unwrap();
    let cable = pair.cable();
    assert_eq!((cable.ends[0].sent.len(), cable.ends[0].doorbells), (128, 1));
    drop(cable);

    // The stuck agent does not hold up another.
    pair.cable().is_cut = false;
    let other = client(&mut pair);
    ask(&mut pair, other, 1).unwrap();
    assert_eq!(pair.next().unwrap().1.agent, other);
    assert_eq!(pair.cable().now, Time::ZERO);
}

#[test]
fn every_request_ends_exactly_once_on_a_bad_cable() {
    for seed in 0..20 {
        let mut pair = Pair::new(seed);
        pair.cable().faults = 0.3;
        let agent = client(&mut pair);
        (0..500).for_each(|tid| ask(&mut pair, agent, tid).unwrap());
        let mut ended: Vec<_> = std::iter::from_fn(|| pair.next()).map(|(_, m)| m.packet().tid() as u32).collect();
        ended.sort();
        assert_eq!(ended, Vec::from_iter(0..500), "seed {seed}");
    }
}

#[test]
fn a_method_has_one_server_until_it_leaves() {
    let mut pair = Pair::new(0);
    let server = Registration::server(class::SUBNET_ADMIN, &[method::GET]);
    let first = pair.muxes[0].register(&server).unwrap();
    assert!(matches!(pair.muxes[0].register(&server), Err(PortError::Refused(_))));
    pair.muxes[0].register(&Registration::server(class::SUBNET_ADMIN, &[method::REPORT])).unwrap();
    pair.muxes[0].unregister(first).unwrap();
    assert_ne!(pair.muxes[0].register(&server).unwrap(), first);
}
