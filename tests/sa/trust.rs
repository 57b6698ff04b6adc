//! What the default SA_Key does not open, and requests under another port's GID.

use std::time::Duration;

use mad::attr::{GuidInfo, PortInfo};
use mad::method::{DELETE, GET, SET};
use mad::sa::{self, *};
use mad::{Address, GlobalRoute, Layout, NodeKind, Packet, Pipeline, Time, class};
use sm::sa::{Sa, Settings};
use sm::subnet::Subnet;

use crate::harness::{Fabric, Host, KEY, SITE_KEY, Site, WITH_SITE_KEY, guid, member, tenants};
use crate::registrations::subscription;
use crate::served::{self, Manager};

const M_KEY: u64 = 0x1234;

/// Two tenants under an M_Key, with each key that everybody knows and then with the site's own.
fn under_each_key(check: impl Fn(&Fabric, &dyn Fn(&str) -> Host, bool)) {
    let partitions = format!("Default=0x7fff, ipoib : ALL=limited, SELF=full;\n{}", tenants());
    for key in [KEY, KEY.swap_bytes(), 0, SITE_KEY] {
        let config = format!("m_key {M_KEY:#x}\nsm_key 0x77\nsa_key {key:#x}");
        let fabric = Site { config: &config, partitions: &partitions, ..Site::default() }.start();
        let host = |name: &str| {
            let mut host = fabric.host(name);
            host.key = key;
            host
        };
        check(&fabric, &host, key == SITE_KEY);
    }
}

#[test]
fn a_default_key_reads_no_secret_and_cannot_test_a_guess() {
    under_each_key(|_, host, is_site_key| {
        let mut owner = host("host-2");
        let service = ServiceRecord::default().with_gid(owner.gid).with_p_key(0x8001).with_key([9; 16]);
        let mask = ServiceRecord::SERVICE_ID | ServiceRecord::GID | ServiceRecord::P_KEY | ServiceRecord::KEY;
        owner.one(SET, service, mask).unwrap();
        owner.one(SET, subscription(64), 0).unwrap();
        assert!(owner.one(GET, service, ServiceRecord::KEY).is_ok(), "a port finds its own service by its key");

        let mut peer = host("host-3");
        let port = PortInfoRecord::default().with_lid(peer.lid).with_info(PortInfo::default().with_m_key(M_KEY));
        let revealed = [
            host("host-1").all::<PortInfoRecord>().iter().any(|port| port.info().m_key() != 0),
            peer.one(GET, port, PortInfoRecord::LID).unwrap().info().m_key() != 0,
            peer.one(GET, port, PortInfoRecord::LID | PortInfoRecord::M_KEY).is_ok(),
            peer.all::<ServiceRecord>()[0].key() != [0; 16],
            peer.one(GET, service, ServiceRecord::KEY).is_ok(),
            peer.one(DELETE, service.with_key([0; 16]), mask).unwrap().key() != [0; 16],
            peer.all::<InformInfoRecord>()[0].info().qp() != 0,
        ];
        assert_eq!(revealed, [is_site_key; 7], "with key {:#x}", peer.key);
        let manager = peer.all::<SmInfoRecord>()[0];
        assert_eq!(manager.info().sm_key(), 0);
        assert_eq!(peer.table(manager.with_info(manager.info().with_sm_key(0x77)), !0), Ok(vec![]));
    });
}

#[test]
fn a_default_key_neither_sees_nor_changes_another_tenant() {
    under_each_key(|fabric, host, is_site_key| {
        let [mut blue, mut red] = ["host-2", "host-5"].map(host);
        let broadcast = member(Gid::ipoib_broadcast(0xffff));
        blue.change(SET, broadcast, 0).unwrap();
        red.change(SET, broadcast, 0).unwrap();
        let service = ServiceRecord::default().with_gid(red.gid);
        let mask = ServiceRecord::SERVICE_ID | ServiceRecord::GID;
        red.one(SET, service, mask).unwrap();
        let alias = GuidInfoRecord::default().with_lid(fabric.lid("host-3")).with_table(GuidInfo::from_iter([0, 7]));

        let members = blue.table(broadcast, McMemberRecord::MGID).unwrap();
        assert_eq!(members.iter().any(|member| member.port_gid() == blue.gid), blue.key != 0);
        let crossed = [
            members.iter().any(|member| member.port_gid() == red.gid),
            blue.one(GET, broadcast.with_port_gid(red.gid), McMemberRecord::MGID | McMemberRecord::PORT_GID).is_ok(),
            !blue.all::<ServiceRecord>().is_empty(),
            blue.one(SET, service, mask).is_ok(),
            blue.one(DELETE, service, mask).is_ok(),
            blue.one(SET, alias, GuidInfoRecord::LID | GuidInfoRecord::BLOCK | 0b10 << 4).is_ok(),
        ];
        assert_eq!(crossed, [is_site_key; 6], "with key {:#x}", blue.key);
    });
}

#[test]
fn a_default_key_shows_only_the_senders_own_partitions_in_p_key_tables() {
    let partitions = format!("Default=0x7fff : ALL=full;\n{}", tenants());
    for (config, key, asker, expected) in [
        ("", KEY, "host-2", [0xffff, 0]),
        ("sa_key 0", 0, "host-2", [0xffff, 0]),
        ("", KEY, "host-6", [0xffff, 0x8002]),
        ("", KEY, "host-1", [0xffff, 0x8002]),
        (WITH_SITE_KEY, SITE_KEY, "host-2", [0xffff, 0x8002]),
    ] {
        let fabric = Site { config, partitions: &partitions, ..Site::default() }.start();
        let mut host = fabric.host(asker);
        host.key = key;
        let table =
            host.table(PKeyRecord::default().with_lid(fabric.lid("host-5")), PKeyRecord::LID).unwrap()[0].table();
        assert_eq!([table.get(0), table.get(1)], expected, "{asker} with {config:?}");
    }
}

#[test]
fn a_report_carries_a_bad_key_only_to_the_sites_key() {
    for (config, key, expected) in [("", KEY, [0, 0, 0, 0x5678]), (WITH_SITE_KEY, SITE_KEY, [0x1234_5678; 4])] {
        let fabric = Site { config, ..Site::default() }.start();
        let mut listener = fabric.host("host-2");
        listener.key = key;
        listener.one(SET, subscription(0xffff), 0).unwrap();
        let mut issuer = fabric.sim.wire(fabric.sim.find("host-3").unwrap(), 1).unwrap();
        let heard = [256, 257, 258, 259].map(|number| {
            let notice = mad::attr::Notice::default().with_is_generic(true).with_trap_number(number);
            let notice =
                if number == 256 { notice.with_bad_m_key(0x1234_5678) } else { notice.with_bad_key(0x1234_5678) };
            let mut trap = Packet::request(class::SUBNET_LID, mad::method::TRAP, 2, 0).with_tid(number.into());
            trap.data_mut().copy_from_slice(&notice.0[..64]);
            mad::Wire::send(&mut issuer, &Address::qp0(fabric.lid("host-1")), &trap).unwrap();
            let report = listener.reports()[0];
            report.bad_m_key() as u32 | report.bad_key()
        });
        assert_eq!(heard, expected);
    }
}

#[test]
fn saquery_with_the_default_key_prints_no_m_key() {
    let subnet = served::Subnet::start(Manager::Ours, &["-F", "keyed.conf"], &[("keyed.conf", "m_key 0x1234\n")]);
    let ports = subnet.saquery(support::have(&["saquery"]), "--smkey 1 -K PIR").ok();
    assert!(
        ports.contains("Mkey:............................0x0000000000000000") && !ports.contains("1234"),
        "{ports}"
    );
}

/// Sends a GRH as Linux does, to the SA's well-known GUID.
fn with_grh(host: &mut Host, gid_index: u8) {
    let gid = Gid::new(host.gid.prefix(), 0x0200_0000_0000_0002).0;
    host.sa.global = Some(GlobalRoute { gid, gid_index, ..GlobalRoute::default() });
}

/// Gives a port a GUID behind the SA's back.
fn take_guid(port: &mut dyn mad::MadPort, guid: u64) {
    let own = port.status().unwrap().guid;
    let request = Packet::directed(SET, <GuidInfo as mad::Attribute>::ID, 0, &Default::default());
    let answer = Pipeline::new(port).ask(Address::DIRECTED, request.with_payload(&GuidInfo::from_iter([own, 0, guid])));
    assert_eq!(answer.unwrap().unwrap().packet().status(), 0);
}

fn is_answered(host: &mut Host) -> bool {
    let others = PathRecord::default().with_sgid(Gid::new(host.gid.prefix(), guid("host-8"))).with_dlid(1);
    let answer = host.exchange(&sa::request(GET, &others, PathRecord::SGID | PathRecord::DLID).0);
    answer.inspect(|answer| assert_eq!(Packet::from_bytes(answer).status(), 0)).is_some()
}

#[test]
fn a_grh_must_carry_one_of_its_senders_gids() {
    for (config, is_checked) in
        [("", true), ("subnet_prefix 0xfec0000000000007", true), ("sa_check_sgid_spoofing FALSE", false)]
    {
        let fabric = Site { config, ..Site::default() }.start();
        let mut host = fabric.host("host-2");
        let alias = GuidInfoRecord::default().with_lid(host.lid).with_table(GuidInfo::from_iter([0, 0xabcd]));
        host.one(SET, alias, GuidInfoRecord::LID | GuidInfoRecord::BLOCK | 0b10 << 4).unwrap();
        fabric.settle();
        for own in [0, 1] {
            with_grh(&mut host, own);
            assert!(is_answered(&mut host), "GID {own} with {config:?}");
        }
        with_grh(&mut host, 2);
        for stolen in [guid("host-3"), 0x5555] {
            take_guid(&mut fabric.sim.open(fabric.sim.find("host-2").unwrap(), 1).unwrap(), stolen);
            assert_eq!(is_answered(&mut host), !is_checked, "{stolen:#x} with {config:?}");
        }
        assert_eq!(fabric.log().contains(":5555 is not that port"), is_checked);
    }
}

#[test]
fn the_source_gid_reaches_a_manager_behind_the_socket() {
    let subnet = served::Subnet::start(Manager::Ours, &[], &[]);
    let mut host = subnet.host("host-2");
    with_grh(&mut host, 0);
    assert!(is_answered(&mut host));
    let mut port = client::Client::connect(&subnet.served.socket(), "host-2").unwrap().open(None, None).unwrap();
    take_guid(&mut port, guid("host-3"));
    with_grh(&mut host, 2);
    host.patience.timeout = Duration::from_millis(100);
    assert!(!is_answered(&mut host));
    let log = || std::fs::read_to_string(subnet.served.folder().join("sm.log")).unwrap();
    support::wait_until("it is logged", || log().contains("dropped a path query from \"host-2\""));
}

#[test]
fn only_a_router_speaks_for_other_subnets_and_the_default_prefix_is_everybodys() {
    let mut topology = fabric::load(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/diags/lab.topo")).unwrap().topology;
    routing::assign_lids(&mut topology, Some(0)).unwrap();
    let mut port = sim::Simulator::new(&topology, sim::Options::default()).open(fabric::NodeId(0), 1).unwrap();
    let found = fabric::discovery::discover(&mut port, &Default::default(), drop).unwrap();
    let [router, adapter] = [NodeKind::Router, NodeKind::Adapter].map(|kind| {
        let port = found.topology.end_ports().find(|port| found.topology[port.node].kind == kind).unwrap();
        (found.topology[port].lid, found.topology[port].guid)
    });
    let (prefix, elsewhere) = (0xfec0 << 48 | 7, 0xfec0 << 48 | 8);
    let mut sa = Sa::new(Settings { subnet_prefix: prefix, ..Settings::default() }, Default::default(), None);
    sa.publish(Time::ZERO, Subnet::new(found).into());
    for (lid, gid, is_served) in [
        (adapter.0, Gid::new(Gid::LINK_LOCAL_PREFIX, adapter.1), true),
        (adapter.0, Gid::new(elsewhere, adapter.1), false),
        (router.0, Gid::new(elsewhere, 0x5555), true),
        (router.0, Gid::new(prefix, adapter.1), false),
    ] {
        let from = Address { global: Some(GlobalRoute { gid: gid.0, ..Default::default() }), ..Address::qp1(lid) };
        sa.receive(Time::ZERO, &from, &sa::request(GET, &mad::attr::ClassPortInfo::default(), 0).0);
        assert_eq!(sa.poll(Time::ZERO).is_some(), is_served, "{gid} from LID {lid}");
    }
}
