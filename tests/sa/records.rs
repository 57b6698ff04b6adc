//! The records that describe the fabric, checked against what the nodes themselves say.

use std::time::Duration;

use mad::attr::{self, ClassPortInfo, PortInfo};
use mad::sa::{self, *};
use mad::{Layout, Packet, method};

use crate::harness::{KEY, Site, guid, tenants};

#[test]
fn the_class_advertises_mask_matching_and_no_reinitialization() {
    let fabric = Site::default().start();
    let info = fabric.host("host-2").one(method::GET, ClassPortInfo::default(), 0).unwrap();
    assert_eq!(info.capability_mask(), 1 << 13 | 1 << 10 | 1 << 9);
    assert_eq!(info.capability_mask2() & (capability2::QOS | 1 << 10), 1 << 10);
}

#[test]
fn capability_masks_match_exactly_or_by_the_bits_asked_for() {
    let fabric = Site::default().start();
    let mut host = fabric.host("host-2");
    let all: Vec<PortInfoRecord> = host.all();
    let manager = all.iter().find(|port| port.lid() == fabric.lid("host-1")).unwrap().info();
    let mut lids = |info: PortInfo, mask, modifier| -> Vec<u16> {
        let request = sa::request(method::GET_TABLE, &PortInfoRecord::default().with_info(info), mask);
        sa::table(&host.ask(request.with_modifier(modifier)).unwrap()).map(|port: PortInfoRecord| port.lid()).collect()
    };
    let is_sm = PortInfo::default().with_capability_mask(attr::capability::IS_SM);
    assert_eq!(lids(is_sm, 1 << 7, 1 << 31), [manager.lid()]);
    assert!(lids(is_sm, 1 << 7, 0).is_empty());
    assert_eq!(lids(manager, 1 << 7, 0), [manager.lid()]);
}

#[test]
fn the_second_capability_mask_matches_likewise() {
    let fabric = Site { topology: "fat-tree:4,2,rate=4xHDR", ..Site::default() }.start();
    let mut host = fabric.host("host-2");
    let own: PortInfo = host.smp(host.lid, 1);
    let hdr = attr::capability2::HDR;
    assert!(own.capability_mask2() & hdr != 0 && own.capability_mask2() != hdr);
    let lid = host.lid;
    let mut matches = |mask2, modifier| {
        let query = PortInfoRecord::default().with_lid(lid).with_info(PortInfo::default().with_capability_mask2(mask2));
        host.ask(sa::request(method::GET, &query, 1 | 1 << 53).with_modifier(modifier)).is_ok()
    };
    assert!(matches(hdr, 1 << 31) && matches(own.capability_mask2(), 0));
    assert!(!matches(hdr, 0) && !matches(hdr | 0x8000, 1 << 31));
}

#[test]
fn tables_are_those_that_the_hardware_holds() {
    let partitions = tenants();
    let config = "qos TRUE\nqos_sl2vl 0,1,2,3,3,2,1,0,0,0,0,0,0,0,0,15\nqos_vlarb_low 0:9,1:8,2:7,3:6";
    let fabric = Site { config, partitions: &partitions, ..Site::default() }.start();
    let mut host = fabric.host("host-1");
    host.key = KEY;
    let switches: Vec<u16> = host.all::<SwitchInfoRecord>().iter().map(|switch| switch.lid()).collect();
    assert_eq!(switches.len(), 6);

    let unicast: Vec<LinearForwardingRecord> = host.all();
    assert_eq!(unicast.len(), 6);
    for record in unicast {
        assert_eq!(record.table(), host.smp(record.lid(), record.block().into()));
    }
    let lanes: Vec<SlToVlRecord> = host.all();
    assert!(lanes.len() > 400 && lanes.iter().any(|record| record.table().get(4) == 3));
    for record in lanes {
        let modifier = u32::from(record.input_port()) << 8 | u32::from(record.output_port());
        assert_eq!(record.table(), host.smp(record.lid(), modifier), "{record:?}");
    }
    let weights: Vec<VlArbitrationRecord> = host.all();
    assert!(weights.iter().any(|record| record.table().get(1) == 0x0108));
    for record in weights {
        let modifier = u32::from(record.block()) << 16 | u32::from(record.port());
        assert_eq!(record.table(), host.smp(record.lid(), modifier), "{record:?}");
    }
    let keys: Vec<PKeyRecord> = host.all();
    assert!(keys.iter().any(|record| switches.contains(&record.lid()) && record.table().get(1) == 0x8002));
    for record in keys.into_iter().map(PKeyRecord::with_block_swapped) {
        let port = if switches.contains(&record.lid()) { record.port() } else { 0 };
        assert_eq!(record.table(), host.smp(record.lid(), u32::from(port) << 16 | u32::from(record.block())));
    }
}

#[test]
fn partitions_hide_other_tenants() {
    let partitions = tenants();
    let fabric = Site { partitions: &partitions, ..Site::default() }.start();
    for (name, expected) in [("host-4", &[1, 2, 3, 4][..]), ("host-5", &[1, 5, 6]), ("host-7", &[1, 7])] {
        let mut host = fabric.host(name);
        let mut seen: Vec<_> = host.all::<NodeRecord>().iter().map(|node| node.info().port_guid()).collect();
        seen.sort();
        let expected: Vec<_> = expected.iter().map(|host| guid(&format!("host-{host}"))).collect();
        assert_eq!(seen, expected, "{name}");
        assert_eq!(host.all::<PathRecord>().iter().filter(|path| path.dlid() == fabric.lid("host-8")).count(), 0);
        assert!(host.all::<SwitchInfoRecord>().is_empty());
    }
    assert_eq!(fabric.host("host-1").all::<NodeRecord>().len(), 23);
}

#[test]
fn keys_are_shown_only_with_the_sa_key_and_cannot_be_guessed_at() {
    let fabric = Site { config: "m_key 0x1234\nsm_key 0x77\nsa_key 0x99", ..Site::default() }.start();
    let mut host = fabric.host("host-2");
    let query = PortInfoRecord::default().with_lid(host.lid).with_info(PortInfo::default().with_m_key(0x1234));
    assert_eq!(host.one(method::GET, query, 1).unwrap().info().m_key(), 0);
    assert_eq!(host.one(method::GET, query, 1 | PortInfoRecord::M_KEY), Err(status::NO_RECORDS));
    assert_eq!(host.table(PKeyRecord::default(), 0), Err(status::REQUEST_INVALID));
    assert_eq!(host.all::<SmInfoRecord>()[0].info().sm_key(), 0);

    assert_eq!(host.exchange(&sa::request(method::GET, &query, 1).with_sa_key(0x77).0), None);
    fabric.assert_logged("its SA_Key is wrong");
    host.key = 0x99;
    let response = Packet::from_bytes(&host.ask(sa::request(method::GET, &query, 1)).unwrap());
    assert_eq!((response.payload::<PortInfoRecord>().info().m_key(), response.sa_key()), (0x1234, 0));
}

#[test]
fn what_is_not_served_is_refused_rather_than_ignored() {
    let fabric = Site::default().start();
    let mut host = fabric.host("host-2");
    let get = sa::request(method::GET, &NodeRecord::default(), 0);
    assert_eq!(host.ask(get), Err(status::TOO_MANY_RECORDS));
    assert_eq!(host.ask(get.with_attribute(0x39)), Err(mad::status::UNSUPPORTED_ATTRIBUTE));
    assert_eq!(host.ask(get.with_method(method::SET)), Err(mad::status::UNSUPPORTED_ATTRIBUTE));
    assert_eq!(host.ask(get.with_method(method::GET_TRACE_TABLE)), Err(mad::status::UNSUPPORTED_METHOD));
}

#[test]
fn requests_are_answered_while_a_sweep_waits_for_a_silent_switch() {
    let fabric = Site::default().start();
    let mut host = fabric.host("host-2");
    for command in ["Silent \"leaf-4\"", "Unlink \"host-9\""] {
        fabric.sim.command(command).unwrap();
    }
    for _ in 0..100 {
        let start = fabric.sim.now();
        host.path("host-3", PathRecord::default(), 0).unwrap();
        assert!(fabric.sim.now() - start < Duration::from_millis(20));
        fabric.sim.run_for(Duration::from_millis(50));
    }
    assert_eq!(host.path("host-9", PathRecord::default(), 0), Err(status::NO_RECORDS), "no sweep ran");
}
