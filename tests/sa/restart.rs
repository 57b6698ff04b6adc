//! Multicast groups and services outlive the manager.

use std::fs;
use std::time::Duration;

use mad::attr::MulticastForwardingTable;
use mad::method::SET;
use mad::sa::{Gid, McMemberRecord, ServiceRecord};
use support::{Run, Served, wait_until};

use crate::harness::{Fabric, Host, KEY, Site, group, guid, member};

type S = ServiceRecord;

const BROADCAST: Gid = Gid(0xff12_401b_ffff_0000_0000_0000_ffff_ffff);
const STORAGE: Gid = Gid(0xff12_401b_8005_0000_0000_0000_ffff_ffff);
const ALL_HOSTS: Gid = Gid(0xff12_401b_ffff_0000_0000_0000_0000_0001);
const TWO_PARTITIONS: &str = "Default=0x7fff, ipoib: ALL=full;\nStorage=0x5, ipoib: ALL=full;";

fn register(host: &mut Host, lease: u32) -> S {
    let service =
        S::default().with_service_id(7).with_gid(host.gid).with_p_key(0xffff).with_lease(lease).with_name([b'x'; 64]);
    host.one(SET, service, S::SERVICE_ID | S::GID | S::P_KEY | S::LEASE | S::NAME).unwrap()
}

/// Each membership's MGID, MLID and port.
fn memberships(host: &mut Host) -> Vec<(Gid, u16, u64)> {
    host.key = KEY;
    let mut all: Vec<_> =
        host.all::<McMemberRecord>().iter().map(|it| (it.mgid(), it.mlid(), it.port_gid().guid())).collect();
    all.sort_unstable();
    all
}

/// Two hosts on different leaves are in three of IPoIB's groups and in one of their own, and each has a service.
fn busy(site: Site) -> Fabric {
    let fabric = site.start();
    for (name, lease) in [("host-5", u32::MAX), ("host-9", 100)] {
        let mut host = fabric.host(name);
        host.change(SET, member(STORAGE), 0).unwrap();
        [BROADCAST, group(1), group(2), ALL_HOSTS].into_iter().for_each(|mgid| _ = host.join(mgid).unwrap());
        host.leave(group(1)).unwrap();
        register(&mut host, lease);
    }
    fabric.sim.run_for(Duration::from_secs(2));
    fabric
}

#[test]
fn a_restart_keeps_groups_with_their_mlids_and_trees_and_services_with_their_leases() {
    let site = Site { partitions: TWO_PARTITIONS, ..Site::default() };
    let mut fabric = busy(site);
    let state = |fabric: &Fabric| {
        let mut host = fabric.host("host-2");
        (memberships(&mut host), host.all::<S>(), host.smp::<MulticastForwardingTable>(fabric.lid("leaf-2"), 0))
    };
    let before = state(&fabric);
    assert_eq!((before.0.len(), before.1.len()), (8, 2));
    for _ in 0..2 {
        fabric.restart(site, &[]);
        assert_eq!(state(&fabric), before);
    }
    fabric.sim.run_for(Duration::from_secs(90));
    assert_eq!(state(&fabric).1, before.1[..1]);
}

#[test]
fn the_configuration_overrules_stored_groups_and_absent_ports_are_dropped() {
    let mut fabric = busy(Site { partitions: TWO_PARTITIONS, ..Site::default() });
    let mlid = fabric.host("host-5").join(BROADCAST).unwrap().mlid();
    fabric.restart(
        Site { partitions: "Default=0x7fff, ipoib, Q_Key=0x77: ALL=full;", ..Site::default() },
        &[r#"Unlink "host-9""#],
    );
    let mut host = fabric.host("host-5");
    assert!(matches!(memberships(&mut host)[..], [(mgid, _, port)] if mgid == group(2) && port == guid("host-5")));
    assert_eq!(host.all::<S>().len(), 1);
    let joined = host.change(SET, member(BROADCAST), 0).unwrap();
    assert_eq!((joined.q_key(), joined.mlid()), (0x77, mlid));
}

#[test]
fn each_manager_reads_the_other_s_file() {
    if !support::have(&["opensm"]) {
        return;
    }
    let served = Served::qpzero(&["sim", "demo"]);
    let selector = client::Selector { socket: Some(served.socket()), ..client::Selector::default() };
    let host = || Host::new(client::open(&selector).unwrap());
    let file = |name: &str| fs::read_to_string(served.folder().join(name)).unwrap_or_default();
    fs::write(served.folder().join("stock.conf"), "sa_db_dump TRUE\nforce_log_flush TRUE\nsweep_interval 1\n").unwrap();
    let opensm = |log, flags: &[&str]| {
        let mut command = served.stock(&[&["opensm", "-F", "stock.conf", "-P", "none", "-f", log], flags].concat());
        let mut stock = command.env("SIM_HOST", "host-8").start();
        stock.wait_until("OpenSM is up", |_| file(log).contains("SUBNET UP"));
        stock
    };
    let state = || {
        let mut host = host();
        (
            memberships(&mut host),
            host.all::<S>().iter().map(|service| (service.gid(), service.name())).collect::<Vec<_>>(),
        )
    };

    let mut stock = opensm("first.log", &[]);
    let mut owner = host();
    [BROADCAST, group(1)].into_iter().for_each(|mgid| _ = owner.join(mgid).unwrap());
    let mut name = [0; 64];
    name[..9].copy_from_slice(b"my target");
    let service =
        S::default().with_service_id(7).with_gid(owner.gid).with_p_key(0xffff).with_lease(u32::MAX).with_name(name);
    owner.one(SET, service, S::SERVICE_ID | S::GID | S::P_KEY | S::LEASE | S::NAME).unwrap();
    drop(owner);
    let before = state();
    assert_eq!((before.0.len(), before.1.len()), (2, 1));
    stock.stop();
    fs::rename(served.folder().join("opensm-sa.dump"), served.folder().join("theirs")).unwrap();

    let mut ours = served
        .ours(&["sm", "-F", "/dev/null", "-P", "/dev/null", "-f", "stderr", "-S", "theirs"])
        .env("SIM_HOST", "host-8")
        .start();
    ours.wait_for("SUBNET UP");
    assert_eq!(state(), before, "{}", file("theirs"));
    wait_until("ours has stored them", || file("opensm-sa.dump").contains("my target"));
    ours.stop().ok();
    fs::rename(served.folder().join("opensm-sa.dump"), served.folder().join("ours")).unwrap();

    let _stock = opensm("second.log", &["-S", "ours"]);
    assert_eq!(state(), before, "{}", file("ours"));
}
