use qpzero_mad::*;

use crate::cable::Pair;

/// Random, but close enough to a real MAD to get past the first checks.
fn malformed(random: &mut fastrand::Rng) -> Packet {
    let mut packet = Packet(std::array::from_fn(|_| random.u8(..)));
    if random.u8(..10) == 0 {
        return packet;
    }
    let class = *random.choice(&[0x01, 0x81, 0x81, 0x03, 0x03, 0x03, 0x04, 0x32]).unwrap();
    let method = *random.choice(&[0x01, 0x02, 0x05, 0x07, 0x12, 0x81, 0x92]).unwrap();
    packet.0[..4].copy_from_slice(&[1, class, class::version(class), method]);
    packet.set_tid(1 << 32 | random.u64(..3));
    let mut small = || *random.choice(&[0, 1, 1, 1, 2, 2, 3, 4, 63, 64, 65, u32::MAX]).unwrap();
    packet.set_hop_pointer(small() as u8);
    packet.set_hop_count(small() as u8);
    packet.0[24..28].copy_from_slice(&[small().min(1) as u8, small() as u8, small() as u8 | 1, u8::from(small() == 4)]);
    packet.with_rmpp_segment(small()).with_rmpp_length_or_window(small())
}

#[test]
fn no_mad_panics_or_wedges_the_mux() {
    for seed in 0..20 {
        let (mut pair, mut random) = (Pair::new(seed), fastrand::Rng::with_seed(seed));
        let server = Registration::server(class::SUBNET_ADMIN, &[method::GET, method::GET_TABLE]);
        let agent = pair.muxes[0].register(&server).unwrap();
        for round in 0..3000 {
            let packet = malformed(&mut random);
            if round % 4 == 0 {
                let mut bytes = packet.0.repeat(3);
                bytes.truncate(random.usize(..700));
                let _ = pair.muxes[0].send(agent, &Address::qp1(2), &bytes, Patience::default());
            } else {
                let from = if class::is_subnet_management(packet.class()) { Address::qp0 } else { Address::qp1 };
                pair.cable().ends[0].arriving.push_back((from(random.u16(..3)), packet));
            }
            pair.settle();
            pair.cable().now.0 += 5_000_000;
        }
        while pair.next().is_some() {}

        let request = Packet::request(class::PERFORMANCE, method::GET, 0x12, 0);
        pair.muxes[0].send(agent, &Address::qp1(2), &request.0, Patience::default()).unwrap();
        assert!(!pair.next().unwrap().1.timed_out, "seed {seed}");
    }
}

#[test]
fn a_flood_does_not_stop_a_request_from_timing_out() {
    let mut pair = Pair::new(0);
    let agent = pair.muxes[0].register(&Registration::client(class::PERFORMANCE)).unwrap();
    let request = Packet::request(class::PERFORMANCE, method::GET, 0x12, 0);
    pair.muxes[0].send(agent, &Address::qp1(2), &request.0, Patience::default()).unwrap();
    for tenth in 0..30 {
        pair.cable().ends[0].arriving.extend([(Address::qp1(9), request); 300]);
        pair.muxes[0].poll(Time(tenth * 100_000_000)).unwrap();
    }
    let mut message = Message::default();
    assert!(pair.muxes[0].take(&mut message) && message.timed_out);
}

#[test]
fn a_stalled_qp1_neither_holds_up_smps_nor_keeps_the_port_awake() {
    let mut pair = Pair::new(0);
    pair.cable().ends[0].qp1_is_full = true;
    let agent = pair.muxes[0].register(&Registration::client(class::SUBNET_ADMIN)).unwrap();
    let [counters, node_info] =
        [class::PERFORMANCE, class::SUBNET_LID].map(|class| Packet::request(class, method::GET, 0x11, 0));
    pair.muxes[0].send(agent, &Address::qp1(2), &counters.0, Patience::NO_RESPONSE).unwrap();
    pair.muxes[0].send(agent, &Address::qp0(2), &node_info.0, Patience::default()).unwrap();
    assert!(!pair.next().unwrap().1.timed_out);
    assert_eq!((pair.cable().now, pair.muxes[0].deadline()), (Time::ZERO, Time(1_000_000)));
}

#[test]
fn answers_to_one_hosts_flood_leave_room_for_others_and_never_block_their_sender() {
    let mut pair = Pair::new(0);
    pair.cable().is_cut = true;
    let agent = pair.muxes[0].register(&Registration::client(class::SUBNET_ADMIN)).unwrap();
    let request = Packet::request(class::SUBNET_ADMIN, method::GET, 0x35, 0);
    let answer = |pair: &mut Pair, lid| {
        pair.muxes[0].send(agent, &Address::qp1(lid), &request.into_response(0).0, Patience::NO_RESPONSE).unwrap();
    };
    for _ in 0..2 {
        pair.cable().ends[0].qp1_is_full = true;
        (0..10_000).for_each(|_| answer(&mut pair, 9));
        answer(&mut pair, 7);
        pair.cable().ends[0].qp1_is_full = false;
        pair.settle();
        let sent = std::mem::take(&mut pair.cable().ends[0].sent);
        assert_eq!([9, 7].map(|lid| sent.iter().filter(|(to, _)| to.lid == lid).count()), [1024 + 256, 1]);
    }
    (1..10_000).for_each(|lid| answer(&mut pair, lid));
    pair.muxes[0].send(agent, &Address::qp1(9), &request.0, Patience::default()).unwrap();
}

#[test]
fn an_acknowledgement_of_nothing_does_not_strand_a_transfer() {
    let mut pair = Pair::new(0);
    pair.cable().is_cut = true;
    let agent = pair.muxes[0].register(&Registration::client(class::SUBNET_ADMIN)).unwrap();
    let headers =
        Packet::request(class::SUBNET_ADMIN, method::GET_TABLE, 0x11, 0).with_rmpp_version(1).with_rmpp_active(true);
    let table = headers.into_response(0).with_rmpp_type(1).0.repeat(4);
    pair.muxes[0].send(agent, &Address::qp1(2), &table, Patience::NO_RESPONSE).unwrap();
    let early = headers.with_rmpp_type(2).with_rmpp_segment(1).with_rmpp_length_or_window(1);
    pair.cable().ends[0].arriving.push_back((Address::qp1(2), early));
    assert!(pair.next().is_none());
    assert_eq!(pair.cable().ends[0].sent.last().map(|(_, abort)| abort.rmpp_type()), Some(4));
}
