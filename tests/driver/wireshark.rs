//! Wireshark's reading of the packets that the driver builds.

use std::process::Command;

use mad::attr::{PKeyTable, PortInfo, SlToVlTable};
use mad::{Address, Attribute, GlobalRoute, Packet, class, method};
use support::Run;

use crate::rig::{PEER_LID, Rig, edit, node_query, send};

/// An ERF file: for each packet a record of type 21, InfiniBand, with room for both checksums.
fn erf(packets: &[Vec<u8>]) -> Vec<u8> {
    let record = |packet: &Vec<u8>| {
        let (on_wire, stored) = (packet.len() as u16 + 6, (packet.len() as u16 + 6 + 16).next_multiple_of(8));
        let mut record =
            [&[0, 0, 0, 0, 1, 0, 0, 0, 21, 4][..], &stored.to_be_bytes(), &[0, 0], &on_wire.to_be_bytes(), packet]
                .concat();
        record.resize(stored.into(), 0);
        record
    };
    packets.iter().flat_map(record).collect()
}

#[track_caller]
fn assert_decodes(packet: &[u8], expected: &[(&str, &str)]) {
    assert_fields(packet, "infiniband.", expected);
}

#[track_caller]
fn assert_fields(packet: &[u8], prefix: &str, expected: &[(&str, &str)]) {
    let folder = support::tempdir().unwrap();
    let file = folder.path().join("packet.erf");
    std::fs::write(&file, erf(&[packet.into()])).unwrap();
    let mut tshark = Command::new("tshark");
    tshark.arg("-r").arg(&file).args(["-T", "fields", "-e", "_ws.malformed"]);
    tshark.args(expected.iter().flat_map(|(field, _)| ["-e".into(), format!("{prefix}{field}")]));
    let output = tshark.run().ok();
    let mut values = output.trim_end_matches('\n').split('\t');
    assert_eq!(values.next(), Some(""), "malformed");
    assert_eq!(expected.iter().map(|(field, _)| *field).zip(values).collect::<Vec<_>>(), expected);
}

#[test]
fn tshark_reads_the_fields_that_we_meant() {
    if !support::have(&["tshark"]) {
        return;
    }
    let rig = Rig::new("connectx3");
    let (_card, mut port) = rig.active();
    edit(&mut port, &[], 0, |_: PKeyTable| [0xffff, 0x8123].into_iter().collect());
    edit(&mut port, &[], 0, |_: SlToVlTable| [0, 0, 0, 0, 0, 3].into_iter().collect());
    rig.model.take_packets();

    let wire = port.wire();
    send(
        wire,
        &Address::DIRECTED,
        &node_query(&[1, 17]).with_hop_pointer(1).with_tid(0x1122_3344_5566_7788).with_m_key(0x99),
    );
    let lid_routed = Packet::request(class::SUBNET_LID, method::SET, PortInfo::ID, 1);
    let settings = PortInfo::default().with_lid(0x123).with_sm_lid(0x45).with_lmc(3).with_neighbor_mtu(4);
    send(wire, &Address { path_bits: 1, ..Address::qp0(0x777) }, &lid_routed.with_payload(&settings));
    let gid = 0xfec0_0000_0000_0009_0002_c903_0000_0bee;
    let route = GlobalRoute { gid, gid_index: 0, hop_limit: 64, traffic_class: 0x28, flow_label: 0xabcde };
    let to = Address { sl: 5, pkey_index: 1, path_bits: 2, global: Some(route), ..Address::qp1(PEER_LID) };
    let query = Packet::request(class::SUBNET_ADMIN, method::GET_TABLE, 0x35, 0).with_sa_component_mask(0x30);
    send(wire, &Address::qp1(PEER_LID), &query);
    send(wire, &to, &query);
    let mut packets = Vec::new();
    support::wait_until("four packets", || {
        crate::rig::poll(&mut port);
        packets.extend(rig.model.take_packets());
        packets.len() >= 4
    });

    #[rustfmt::skip]
    assert_decodes(&packets[0], &[
        ("lrh.vl", "0x0f"), ("lrh.lnh", "0x02"), ("lrh.dlid", "65535"), ("lrh.slid", "65535"), ("lrh.pktlen", "72"),
        ("bth.opcode", "100"), ("bth.p_key", "65535"), ("bth.destqp", "0x000000"), ("deth.srcqp", "0x00000000"),
        ("mad.mgmtclass", "0x81"), ("mad.method", "0x01"), ("mad.attributeid", "0x0011"),
        ("mad.transactionid", "0x1122334455667788"), ("smplid.mkey", "0x0000000000000099"),
        ("smpdirected.hoppointer", "0x01"), ("smpdirected.hopcount", "0x02"), ("smpdirected.drslid", "0xffff"),
    ]);
    #[rustfmt::skip]
    assert_decodes(&packets[1], &[
        ("lrh.vl", "0x0f"), ("lrh.dlid", "1911"), ("lrh.slid", "21"), ("mad.mgmtclass", "0x01"), ("mad.method", "0x02"),
        ("portinfo.lid", "0x0123"), ("portinfo.mastersmlid", "0x0045"), ("portinfo.lmc", "0x03"),
        ("portinfo.neighbormtu", "0x04"),
    ]);
    #[rustfmt::skip]
    assert_decodes(&packets[3], &[
        ("lrh.vl", "0x03"), ("lrh.sl", "5"), ("lrh.lnh", "0x03"), ("lrh.dlid", "49"), ("lrh.slid", "22"),
        ("lrh.pktlen", "82"), ("grh.ipver", "6"), ("grh.tclass", "40"), ("grh.flowlabel", "703710"),
        ("grh.paylen", "280"), ("grh.nxthdr", "27"), ("grh.hoplmt", "64"),
        ("grh.sgid", "fec0::7:2:c903:10:1"), ("grh.dgid", "fec0::9:2:c903:0:bee"),
        ("bth.opcode", "100"), ("bth.p_key", "33059"), ("bth.destqp", "0x000001"), ("bth.psn", "1"),
        ("deth.q_key", "0x0000000080010000"), ("deth.srcqp", "0x00000001"),
        ("mad.mgmtclass", "0x03"), ("mad.classversion", "0x02"), ("mad.method", "0x12"), ("mad.attributeid", "0x0035"),
        ("sa.componentmask", "0x0000000000000030"),
    ]);
}

#[derive(Default)]
struct IpoibWire {
    packets: Vec<Vec<u8>>,
    requests: Vec<ipoib::Request>,
}

impl ipoib::Io for IpoibWire {
    /// As a card sends it: a local route header, a UD send, and IPoIB's header.
    fn send(&mut self, to: &ipoib::Destination, kind: u16, payload: &[u8]) {
        let words = ((8 + 12 + 8 + 4 + payload.len() + 4) / 4) as u16;
        let local = [[0, 2], to.lid.to_be_bytes(), words.to_be_bytes(), [0, 1]].concat();
        let transport =
            [[0x64, 0, 0xff, 0xff], to.qpn.to_be_bytes(), [0; 4], [0, 0, 0x0b, 0x1b], [0, 0, 0, 0x48]].concat();
        self.packets.push([&local[..], &transport, &kind.to_be_bytes(), &[0; 2], payload].concat());
    }

    fn deliver(&mut self, _: [u8; 14], _: &[u8]) {}

    fn ask(&mut self, request: ipoib::Request) {
        self.requests.push(request);
    }
}

#[test]
fn tshark_reads_ipoibs_questions_for_addresses() {
    use mad::sa::{Gid, McMemberRecord, SaAnswer};
    if !support::have(&["tshark"]) {
        return;
    }
    let (mut interface, mut wire, now) = (ipoib::Interface::new([2; 6]), IpoibWire::default(), mad::Time::ZERO);
    interface.set_port(&mut wire, Some((Gid::new(0xfe80 << 48, 0x0102), 0xffff)));
    let grant_joins = |interface: &mut ipoib::Interface, wire: &mut IpoibWire| {
        interface.advance(now, wire);
        while let Some(ipoib::Request::Join(user, join)) = wire.requests.pop() {
            let record = McMemberRecord::default().with_mgid(join.mgid).with_mlid(0xc000).with_mtu(4);
            interface.take_answer(now, wire, user, SaAnswer::Joined(Ok(record)));
        }
    };
    grant_joins(&mut interface, &mut wire);
    interface.start(now, 0x48);
    for [source, wanted] in [["10.0.0.1", "10.0.0.2"], ["fd00::1", "fd00::2"]] {
        interface.resolve(now, &mut wire, source.parse().unwrap(), wanted.parse().unwrap());
        grant_joins(&mut interface, &mut wire);
    }
    let address = "00000048fe800000000000000000000000000102";
    let arp = [("arp.hw.type", "32"), ("arp.src.hw", address), ("arp.dst.proto_ipv4", "10.0.0.2")];
    assert_fields(&wire.packets[0], "", &arp);
    let solicitation = [
        ("icmpv6.checksum.status", "1"),
        ("icmpv6.nd.ns.target_address", "fd00::2"),
        ("icmpv6.opt.length", "3"),
        ("icmpv6.opt.linkaddr", &format!("0000{address}")),
    ];
    assert_fields(&wire.packets[1], "", &solicitation);
}
