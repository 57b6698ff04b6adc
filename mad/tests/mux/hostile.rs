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
    packet.0[24..28].copy_from_slice(&[
        small().min(1) as u8,
        small() as u8,
        small() as u8 | 1,
        u8::from(small() == 4),
    ]);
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
                let from = if class::is_subnet_management(packet.class()) {
                    Address::qp0
                } else {
                    Address::qp1
                };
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
