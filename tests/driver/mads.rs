//! MADs through the rings.

use mad::attr::{GuidInfo, NodeInfo, Notice, PKeyTable, PortInfo, SlToVlTable};
use mad::{Address, Attribute, GlobalRoute, MadPort, Mux, Packet, Pipeline, Wire, class, method};

use crate::rig::*;

fn subnet_get(attribute: u16) -> Packet {
    Packet::request(class::SUBNET_LID, method::GET, attribute, 0)
}

fn general_mad() -> Packet {
    Packet::request(class::SUBNET_ADMIN, method::GET, 0x11, 0)
}

#[test]
fn every_port_goes_round_its_rings() {
    for profile in PROFILES {
        let rig = Rig::new(profile);
        let mut card = rig.load();
        let ports = rig.model.profile().ports();
        for number in 1..=ports {
            let mut port = Mux::new(card.take_wire(number).unwrap());
            // Two laps of the longest ring, so that its owner bit flips both ways.
            let requests = std::iter::repeat_n((Address::DIRECTED, node_query(&[number])), 4200);
            let mut pipeline = Pipeline::new(&mut port);
            pipeline.patience.timeout = std::time::Duration::from_secs(30);
            for answer in pipeline.ask_all(requests).unwrap() {
                let node: NodeInfo = answer.unwrap().payload();
                assert_eq!((node.node_guid(), node.local_port()), (PEER_GUID, number));
            }
        }
        assert_eq!(rig.model.take_packets().len(), usize::from(ports) * 4200, "nothing was sent twice");
        card.unload().unwrap();
        rig.assert_clean(profile);
    }
}

#[test]
fn a_full_send_queue_says_so_and_loses_nothing() {
    for profile in CARDS {
        let rig = Rig::new(profile);
        let (_card, mut port) = rig.active();
        let mut peer = rig.peer_wire();
        let mut queued = 0;
        for tid in 0..1000 {
            while queued < 1000
                && queued < tid + 400
                && port.wire().send(&Address::qp1(PEER_LID), &general_mad().with_tid(queued)).unwrap()
            {
                queued += 1;
            }
            assert_eq!(next_mad(&mut peer, || port.wire().flush().unwrap()).1.tid(), tid);
        }
        assert_eq!(rig.model.refusals(), []);
    }
}

#[test]
fn a_flood_beyond_the_receive_ring_is_dropped_and_the_port_goes_on() {
    for profile in CARDS {
        let rig = Rig::new(profile);
        let (mut card, mut port) = rig.active();
        let mut peer = rig.peer_wire();
        (0..700).for_each(|tid| send(&mut peer, &Address::qp1(CARD_LID), &general_mad().with_tid(tid)));
        support::wait_until("the overflow", || rig.model.counts().dropped > 0 || card.next_event().is_err());
        (0..512).for_each(|tid| assert_eq!(next_mad(port.wire(), || ()).1.tid(), tid));
        ask(&mut port, Address::DIRECTED, node_query(&[1]));
        assert_eq!(rig.model.refusals(), []);
    }
}

#[test]
fn qp1_carries_the_global_route_p_key_service_level_and_path_bits_both_ways() {
    for profile in PROFILES {
        let rig = Rig::new(profile);
        let (_card, mut port) = rig.active();
        let alias = 0x0002_c903_0010_00aa;
        edit(&mut port, &[], 0, |guids: GuidInfo| [guids.get(0), 0, alias].into_iter().collect());
        edit(&mut port, &[], 0, |_: PKeyTable| [0xffff, 0, 0, 0x8123].into_iter().collect());
        edit(&mut port, &[1], 0, |_: PKeyTable| [0xffff, 0x8123].into_iter().collect());
        let mut peer = rig.peer_wire();
        let gid = |guid: u64| u128::from(PREFIX) << 64 | u128::from(guid);
        let peer_gid = gid(peer.status().unwrap().guid);

        let route =
            GlobalRoute { gid: gid(alias), gid_index: 0, hop_limit: 9, traffic_class: 0x28, flow_label: 0xabcde };
        let to = Address { sl: 2, pkey_index: 1, global: Some(route), ..Address::qp1(CARD_LID + 3) };
        let request =
            Packet(std::array::from_fn(|index| index as u8)).with_base_version(1).with_class(class::SUBNET_ADMIN);
        send(&mut peer, &to, &request);
        let (from, received) = next_mad(port.wire(), || ());
        let way_back = GlobalRoute { gid: peer_gid, gid_index: 2, hop_limit: 0xff, ..route };
        assert_eq!(
            from,
            Address { sl: 2, path_bits: 3, pkey_index: 3, global: Some(way_back), ..Address::qp1(PEER_LID) }
        );
        assert_eq!(received, request);

        send(port.wire(), &from, &request);
        let (from, received) = next_mad(&mut peer, || ());
        // Firmware without `set_deth_sqpn` sends for QP1 on the first partition only.
        let partition = u16::from(profile != "connectx4");
        assert_eq!((from.lid, from.sl, from.pkey_index), (CARD_LID + 3, 2, partition));
        assert_eq!(from.global.map(|global| (global.gid, global.flow_label)), Some((gid(alias), 0xabcde)));
        assert_eq!(received, request);
        assert_eq!(rig.model.refusals(), []);
    }
}

#[test]
fn a_mad_that_cannot_be_addressed_is_dropped_and_the_next_goes() {
    for profile in CARDS {
        let rig = Rig::new(profile);
        let (_card, mut port) = rig.active();
        edit(&mut port, &[], 0, |_: SlToVlTable| [0, 15].into_iter().collect());
        let (mut peer, to) = (rig.peer_wire(), Address::qp1(PEER_LID));
        rig.model.take_packets();
        let no_such_gid = Some(GlobalRoute { gid_index: 255, ..GlobalRoute::default() });
        for bad in [Address { sl: 1, ..to }, Address { pkey_index: 5000, ..to }, Address { global: no_such_gid, ..to }]
        {
            send(port.wire(), &bad, &general_mad());
        }
        send(port.wire(), &to, &general_mad().with_tid(7));
        assert_eq!(next_mad(&mut peer, || ()).1.tid(), 7);
        // An mlx5 card chooses the lane, and so is the one to drop the first.
        assert_eq!((rig.model.take_packets().len(), rig.model.refusals()), (1 + usize::from(rig.is_mlx5()), vec![]));
    }
}

#[test]
fn firmware_answers_the_peer_and_reports_a_wrong_m_key_in_a_trap() {
    for profile in PROFILES {
        let rig = Rig::new(profile);
        let (_card, mut port) = rig.active();
        edit_port(&mut port, &[], |info| info.with_m_key(0x5ec7e7).with_m_key_protect_bits(2));
        let mut peer = rig.peer_wire();

        send(&mut peer, &Address::qp1(CARD_LID), &Packet::request(class::PERFORMANCE, method::GET, 1, 0));
        let (from, answer) = next_mad(&mut peer, || poll(&mut port));
        assert_eq!(
            (from.lid, answer.class(), answer.method(), answer.status()),
            (CARD_LID, 4, method::GET_RESPONSE, 0)
        );

        send(&mut peer, &Address::qp0(CARD_LID), &subnet_get(NodeInfo::ID).with_m_key(0x5ec7e7));
        assert_eq!(next_mad(&mut peer, || poll(&mut port)).1.payload::<NodeInfo>().node_guid(), CARD_GUID);

        peer.set_is_sm(true).unwrap();
        send(&mut peer, &Address::qp0(CARD_LID), &subnet_get(PortInfo::ID).with_m_key(0xbad));
        if rig.is_mlx5() {
            // Linux never names the sender (hw/mlx5/cmd.c `mlx5_cmd_mad_ifc`), and without one the model only counts.
            let is_rejection = |command: &cards::Command| command.name() == "MAD_IFC" && command.status != 0;
            support::wait_until("the rejection", || {
                poll(&mut port);
                rig.model.commands().iter().any(is_rejection)
            });
            let query = Packet::directed(method::GET, PortInfo::ID, 1, &mad::DirectedPath::LOCAL).with_m_key(0x5ec7e7);
            assert_eq!(ask(&mut port, Address::DIRECTED, query).payload::<PortInfo>().m_key_violations(), 1);
            let mut relayed = rig.model.commands().into_iter().filter(|command| command.name() == "MAD_IFC");
            assert!(relayed.all(|command| command.input[8..10] == [0, 0]), "{profile} set remote_lid");
            assert_eq!(rig.model.refusals(), []);
            continue;
        }
        let trap =
            std::iter::repeat_with(|| next_mad(&mut peer, || poll(&mut port))).find(|(from, _)| from.lid == CARD_LID);
        let trap = trap.unwrap().1;
        let notice: Notice = trap.payload();
        assert_eq!((trap.method(), notice.trap_number()), (method::TRAP, 256), "{profile}");
        assert_eq!((notice.issuer_lid(), notice.lid(), notice.bad_m_key()), (CARD_LID, PEER_LID, 0xbad));
        assert_eq!(port.status().unwrap().lid, CARD_LID, "the host's own queries need no key");
        assert_eq!(rig.model.refusals(), []);
    }
}

#[test]
fn a_packet_of_the_wrong_size_or_class_neither_leaks_nor_stops_the_port() {
    for profile in CARDS {
        let rig = Rig::new(profile);
        let (_card, mut port) = rig.active();
        let header = sim::Header {
            dlid: CARD_LID,
            slid: PEER_LID,
            opcode: 0x64,
            pkey: 0xffff,
            dest_qp: 1,
            src_qp: 1,
            qkey: mad::QP1_QKEY,
            ..Default::default()
        };
        let inject = |payload| rig.model.inject(&sim::Frame { port: 1, header, payload, ..Default::default() });
        for _ in 0..512 {
            inject(vec![0xee; 256]);
            next_mad(port.wire(), || ());
        }
        [0, 8, 260, 4096].into_iter().for_each(|length| inject(vec![2; length]));
        let smp = Packet::request(class::SUBNET_LID, method::GET, 0x11, 0).0.to_vec();
        rig.model.inject(&sim::Frame {
            port: 1,
            header: sim::Header { src_qp: 0, ..header },
            payload: smp,
            ..Default::default()
        });
        inject(vec![3; 32]);
        assert_eq!(next_mad(port.wire(), || ()).1.0, std::array::from_fn(|index| 3 * u8::from(index < 32)));
        ask(&mut port, Address::DIRECTED, node_query(&[1]));
    }
}
