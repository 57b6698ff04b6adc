//! Services, subscriptions and alias GUIDs.

use std::time::Duration;

use mad::attr::GuidInfo;
use mad::method::{DELETE, GET, SET};
use mad::sa::*;

use crate::harness::{Host, KEY, SITE_KEY, Site, WITH_SITE_KEY, group, guid, member, tenants};

pub fn subscription(trap: u16) -> InformInfo {
    let any = InformInfo::default().with_first_lid(0xffff).with_notice_type(0xffff).with_producer_type(0xff_ffff);
    any.with_is_generic(1).with_subscribe(1).with_trap_number(trap)
}

/// Each report's trap number, with the GUID or group of the SA's own.
fn heard(host: &mut Host) -> Vec<(u16, u64)> {
    let subject = |notice: &mad::attr::Notice| {
        if notice.trap_number() < 128 { notice.gid() as u64 } else { 0 }
    };
    host.reports().iter().map(|notice| (notice.trap_number(), subject(notice))).collect()
}

#[test]
fn a_service_lasts_for_its_lease_and_stays_in_its_partition() {
    type S = ServiceRecord;
    let partitions = tenants();
    let fabric = Site { config: WITH_SITE_KEY, partitions: &partitions, ..Site::default() }.start();
    let [mut owner, mut peer, mut stranger] = ["host-2", "host-3", "host-5"].map(|name| fabric.host(name));
    let service =
        S::default().with_service_id(7).with_gid(owner.gid).with_p_key(0x8001).with_lease(30).with_key([9; 16]);
    let mask = S::SERVICE_ID | S::GID | S::P_KEY | S::LEASE | S::KEY;
    owner.one(SET, service, mask).unwrap();
    assert_eq!(peer.all::<S>(), [service.with_key([0; 16])]);
    assert!(stranger.all::<S>().is_empty());
    assert_eq!(stranger.one(DELETE, service, S::SERVICE_ID), Err(status::REQUEST_INVALID));

    fabric.sim.run_for(Duration::from_secs(20));
    owner.one(SET, service, mask).unwrap();
    fabric.sim.run_for(Duration::from_secs(29));
    peer.key = SITE_KEY;
    assert_eq!(peer.all::<S>(), [service]);
    fabric.sim.run_for(Duration::from_secs(2));
    assert!(peer.all::<S>().is_empty());
}

#[test]
fn subscribers_hear_of_ports_groups_and_traps_until_they_unsubscribe() {
    let fabric = Site::default().start();
    let [mut listener, mut other] = ["host-2", "host-3"].map(|name| fabric.host(name));
    listener.one(SET, subscription(0xffff), 0).unwrap();
    other.join(group(5)).unwrap();
    assert_eq!(heard(&mut listener), [(66, 5)]);
    other.leave(group(5)).unwrap();
    assert_eq!(heard(&mut listener), [(67, 5)]);
    fabric.sim.command("Unlink \"host-9\"").unwrap();
    assert_eq!(heard(&mut listener), [(128, 0), (65, guid("host-9"))]);
    fabric.sim.command("ReLink \"host-9\"").unwrap();
    assert!(heard(&mut listener).contains(&(64, guid("host-9"))));

    listener.one(SET, subscription(0xffff).with_subscribe(0), 0).unwrap();
    other.join(group(5)).unwrap();
    assert_eq!(heard(&mut listener), []);
    assert_eq!(listener.one(SET, subscription(0xffff).with_subscribe(0), 0), Err(status::REQUEST_INVALID));
}

#[test]
fn a_new_port_is_announced_once_it_is_in_service() {
    let fabric = Site { commands: &[r#"Error "host-9" 100 0x16"#, r#"Unlink "host-9""#], ..Site::default() }.start();
    let mut listener = fabric.host("host-2");
    listener.one(SET, subscription(64), 0).unwrap();
    fabric.sim.command(r#"ReLink "host-9""#).unwrap();
    assert_eq!(heard(&mut listener), []);
    fabric.sim.command(r#"Error "host-9" 0"#).unwrap();
    assert_eq!(heard(&mut listener), [(64, guid("host-9"))]);
}

#[test]
fn reports_stay_in_their_partition() {
    let partitions = tenants();
    let fabric = Site { partitions: &partitions, ..Site::default() }.start();
    for (name, expected) in [("host-2", vec![(65, guid("host-3"))]), ("host-5", vec![])] {
        let mut host = fabric.host(name);
        host.one(SET, subscription(65), 0).unwrap();
        fabric.sim.command("Unlink \"host-3\"").unwrap();
        assert_eq!(heard(&mut host), expected);
        fabric.command("ReLink \"host-3\"");
    }
    let about_a_stranger = subscription(65).with_first_lid(fabric.lid("host-3"));
    assert_eq!(fabric.host("host-6").one(SET, about_a_stranger, 0), Err(status::REQUEST_INVALID));
}

#[test]
fn traps_about_keys_go_only_to_those_with_the_sa_key() {
    let fabric = Site::default().start();
    let mut host = fabric.host("host-2");
    assert_eq!(host.one(SET, subscription(256), 0), Err(status::REQUEST_INVALID));
    for (key, expected) in [(0, vec![]), (KEY, vec![(256, 0)])] {
        host.key = key;
        host.one(SET, subscription(0xffff), 0).unwrap();
        fabric.sim.command("Trap \"leaf-2\" 256").unwrap();
        assert_eq!(heard(&mut host), expected);
    }
}

#[test]
fn alias_guids_reach_the_port_and_serve_for_paths_and_joins() {
    type G = GuidInfoRecord;
    let fabric = Site::default().start();
    let [mut host, mut other] = ["host-2", "host-3"].map(|name| fabric.host(name));
    let (own, alias) = (host.gid.guid(), 0xabcd);
    let record = G::default().with_lid(host.lid).with_table(GuidInfo::from_iter([0, alias, 0, other.gid.guid()]));
    let (entry_1, entries_1_to_3) = (G::LID | G::BLOCK | 0b10 << 4, G::LID | G::BLOCK | 0b1110 << 4);
    assert_eq!(other.one(SET, record, entries_1_to_3), Err(status::DENIED));
    assert_eq!(host.one(SET, record, G::LID | G::BLOCK | G::TABLE), Err(status::REQUEST_INVALID));
    let table = host.one(SET, record, entries_1_to_3).unwrap().table();
    assert_eq!(table, GuidInfo::from_iter([own, alias, 0x0014_0500_0000_0001, 0]));
    fabric.settle();
    assert_eq!(other.smp::<GuidInfo>(host.lid, 0), table);

    host.gid = Gid::new(host.gid.prefix(), alias);
    let query = PathRecord::default().with_sgid(other.gid).with_dgid(host.gid);
    let mut lid_of_alias = || other.one(GET, query, PathRecord::SGID | PathRecord::DGID).map(|path| path.dlid());
    assert_eq!(lid_of_alias(), Ok(host.lid));
    assert_eq!(host.join(group(1)).map(|record| record.proxy_join()), Ok(false));
    assert_eq!(host.one(DELETE, record, entry_1), Err(status::DENIED));
    host.change(DELETE, member(group(1)), 0).unwrap();
    host.one(DELETE, record, entry_1).unwrap();
    assert_eq!(lid_of_alias(), Err(status::NO_RECORDS));
}
