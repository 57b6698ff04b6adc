use std::time::Duration;

use qpzero_mad::*;

use crate::cable::Pair;

const SA_HEADERS: usize = 56;

fn in_segments(headers: Packet, data: &[u8]) -> Vec<u8> {
    [&headers.with_rmpp_version(1).with_rmpp_type(1).with_rmpp_active(true).0[..SA_HEADERS], data].concat()
}

fn random_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(|| random.u8(..)).take(length).collect()
}

/// End 0 asks; end 1 answers every copy of the request with `table`. Returns what end 0 got.
fn exchange(pair: &mut Pair, request: &[u8], table: &[u8]) -> Message {
    let client = pair.muxes[0].register(&Registration::client(class::SUBNET_ADMIN)).unwrap();
    let server = Registration::server(class::SUBNET_ADMIN, &[method::GET_TABLE, method::GET_MULTI]);
    let server = pair.muxes[1].register(&server).unwrap();
    let patience = Patience { retries: 10, ..Patience::default() };
    pair.muxes[0].send(client, &Address::qp1(2), request, patience).unwrap();
    loop {
        match pair.next().unwrap() {
            (0, response) => return response,
            (_, asked) => {
                assert_eq!(asked.bytes[SA_HEADERS..], request[SA_HEADERS..]);
                let response = in_segments(asked.packet().into_response(0), table);
                pair.muxes[1]
                    .send(server, &asked.peer, &response, Patience { timeout: Duration::ZERO, ..patience })
                    .unwrap();
            }
        }
    }
}

fn get_table() -> Packet {
    Packet::request(class::SUBNET_ADMIN, method::GET_TABLE, 0x11, 0)
}

#[test]
fn tables_of_every_awkward_length_arrive_whole() {
    for length in [0, 1, 199, 200, 201, 400, 65 * 200, 65 * 200 + 1, 129 * 200, 1 << 20] {
        let (mut pair, table) = (Pair::new(0), random_bytes(1, length));
        assert!(exchange(&mut pair, &get_table().0, &table).bytes[SA_HEADERS..] == table, "{length} bytes");
        assert!(pair.next().is_none());
        assert_eq!(pair.cable().ends[1].sent.len(), length.div_ceil(200).max(1), "{length} bytes were sent again");
    }
}

/// The values that Linux's `send_next_seg` and `format_ack` give for 450 bytes of SA data.
#[test]
fn headers_are_the_kernels() {
    let mut pair = Pair::new(0);
    exchange(&mut pair, &get_table().0, &[7; 450]);
    let headers = |end: usize| -> Vec<_> {
        pair.cable().ends[end].sent.iter().map(|(_, packet)| (packet.0[3], packet.0[24..36].to_vec())).collect()
    };
    let data = [
        (0x92, vec![1, 1, 0b011, 0, 0, 0, 0, 1, 0, 0, 0x01, 0xfe]),
        (0x92, vec![1, 1, 0b001, 0, 0, 0, 0, 2, 0, 0, 0, 0]),
        (0x92, vec![1, 1, 0b101, 0, 0, 0, 0, 3, 0, 0, 0, 70]),
    ];
    assert_eq!(headers(1), data);
    let acknowledgements =
        [(0x12, vec![1, 2, 1, 0, 0, 0, 0, 1, 0, 0, 0, 65]), (0x12, vec![1, 2, 1, 0, 0, 0, 0, 3, 0, 0, 0, 65])];
    assert_eq!(headers(0)[1..], acknowledgements);
}

#[test]
fn both_directions_survive_a_bad_cable() {
    for seed in 0..60 {
        let mut pair = Pair::new(seed);
        pair.cable().faults = 0.05;
        let request = in_segments(get_table().with_method(method::GET_MULTI), &random_bytes(seed, 3000));
        let table = random_bytes(seed + 1, 60_000);
        let response = exchange(&mut pair, &request, &table);
        assert!(!response.timed_out && response.bytes[SA_HEADERS..] == table, "seed {seed}");
        assert!(pair.cable().ends[1].sent.len() < 6000, "seed {seed}: a storm of repeats");
    }
}

#[test]
fn a_receiver_that_never_acknowledges_is_aborted_and_forgotten() {
    let mut pair = Pair::new(0);
    pair.cable().is_cut = true;
    let server = pair.muxes[1].register(&Registration::client(class::SUBNET_ADMIN)).unwrap();
    let response = in_segments(get_table().into_response(0), &[0; 1000]);
    pair.muxes[1].send(server, &Address::qp1(1), &response, Patience::NO_RESPONSE).unwrap();
    assert!(pair.next().is_none());
    let sent: Vec<_> =
        pair.cable().ends[1].sent.iter().map(|(_, packet)| (packet.rmpp_type(), packet.rmpp_status())).collect();
    assert_eq!(sent, [(1, 0), (1, 0), (1, 0), (1, 0), (4, 126)]);
}

#[test]
fn one_host_gets_eight_unfinished_requests_and_no_more() {
    let mut pair = Pair::new(0);
    pair.cable().is_cut = true;
    pair.muxes[1].register(&Registration::server(class::SUBNET_ADMIN, &[method::GET_TABLE])).unwrap();
    let first = get_table().with_rmpp_version(1).with_rmpp_type(1).with_rmpp_active(true).with_rmpp_first(true);
    let starts = (0..20).map(|tid| (7, tid)).chain([(8, 0)]);
    let starts = starts.map(|(lid, tid)| (Address::qp1(lid), first.with_rmpp_segment(1).with_tid(tid)));
    pair.cable().ends[1].arriving.extend(starts);
    assert!(pair.next().is_none());
    let count =
        |lid, kind| pair.cable().ends[1].sent.iter().filter(|(to, p)| (to.lid, p.rmpp_type()) == (lid, kind)).count();
    let (acknowledged, stopped, aborted) = (2, 3, 4);
    assert_eq!([count(7, acknowledged), count(7, stopped), count(7, aborted), count(8, acknowledged)], [8, 0, 8, 1]);
}

fn segment(headers: Packet, number: u32) -> Packet {
    let data = headers.with_rmpp_version(1).with_rmpp_type(1).with_rmpp_active(true);
    data.with_rmpp_first(number == 1).with_rmpp_segment(number)
}

/// How many packets of an RMPP type an end has sent.
fn sent_of_type(pair: &Pair, end: usize, rmpp_type: u8) -> usize {
    pair.cable().ends[end].sent.iter().filter(|(_, packet)| packet.rmpp_type() == rmpp_type).count()
}

#[test]
fn all_hosts_together_get_1024_unfinished_requests() {
    let mut pair = Pair::new(0);
    pair.cable().is_cut = true;
    pair.muxes[1].register(&Registration::server(class::SUBNET_ADMIN, &[method::GET_TABLE])).unwrap();
    pair.cable().ends[1].arriving.extend((1..=1100).map(|lid| (Address::qp1(lid), segment(get_table(), 1))));
    pair.settle();
    let (acknowledged, stopped) = (2, 3);
    assert_eq!([acknowledged, stopped].map(|kind| sent_of_type(&pair, 1, kind)), [1024, 0]);
}

#[test]
fn a_request_that_trickles_in_is_aborted_after_forty_seconds() {
    let mut pair = Pair::new(0);
    pair.cable().is_cut = true;
    pair.muxes[1].register(&Registration::server(class::SUBNET_ADMIN, &[method::GET_TABLE])).unwrap();
    let aborted_at = (0..60).find(|&second| {
        pair.cable().now = Time::ZERO + Duration::from_secs(second.into());
        pair.cable().ends[1].arriving.push_back((Address::qp1(7), segment(get_table(), second + 1)));
        pair.settle();
        sent_of_type(&pair, 1, 4) != 0
    });
    assert_eq!(aborted_at, Some(40));
}

#[test]
fn messages_that_nobody_acknowledges_meet_the_stated_limits() {
    let started = |lids: u16, each: u64, length: usize| {
        let mut pair = Pair::new(0);
        pair.cable().is_cut = true;
        let agent = pair.muxes[1].register(&Registration::client(class::SUBNET_ADMIN)).unwrap();
        let mut table = in_segments(get_table().into_response(0), &vec![0; length - SA_HEADERS]);
        for (lid, tid) in (1..=lids).flat_map(|lid| (0..each).map(move |tid| (lid, tid))) {
            table[8..16].copy_from_slice(&tid.to_be_bytes());
            pair.muxes[1].send(agent, &Address::qp1(lid), &table, Patience::NO_RESPONSE).unwrap();
        }
        pair.settle();
        sent_of_type(&pair, 1, 1)
    };
    assert_eq!([started(1, 300, 500), started(17_000, 1, 500)], [256, 16_384]);
    assert_eq!([started(1, 3, 30 << 20), started(9, 1, 30 << 20)], [64 / 30, 256 / 30]);
}

#[test]
fn the_answer_to_a_report_is_one_packet_whatever_it_claims() {
    let mut pair = Pair::new(0);
    pair.cable().is_cut = true;
    let agent = pair.muxes[0].register(&Registration::client(class::SUBNET_ADMIN)).unwrap();
    let report = Packet::request(class::SUBNET_ADMIN, method::REPORT, 2, 0);
    pair.muxes[0].send(agent, &Address::qp1(2), &report.0, Patience::default()).unwrap();
    pair.settle();
    let answer = pair.cable().ends[0].sent[0].1.into_response(0);
    pair.cable().ends[0].arriving.extend((1..=9).map(|number| (Address::qp1(2), segment(answer, number))));
    let ended = pair.next().unwrap().1;
    assert_eq!((ended.timed_out, ended.bytes.len(), pair.cable().now), (false, MAD_SIZE, Time::ZERO));
    assert!(pair.next().is_none());
}

#[test]
fn an_agent_that_joins_segments_itself_gets_those_of_its_own_class_only() {
    let mut pair = Pair::new(0);
    let classes = [class::SUBNET_DIRECTED, class::SUBNET_ADMIN];
    let agents =
        classes.map(|class| pair.muxes[0].register(&Registration { rmpp: false, ..Registration::client(class) }));
    let [_, joiner] = agents.map(|agent| {
        let agent = agent.unwrap();
        let unasked = segment(get_table().into_response(0), 2).with_tid(u64::from(agent.0) << 32);
        pair.cable().ends[0].arriving.push_back((Address::qp1(2), unasked));
        agent
    });
    let receivers: Vec<_> = std::iter::from_fn(|| pair.next()).map(|(_, message)| message.agent).collect();
    assert_eq!(receivers, [joiner]);
}
