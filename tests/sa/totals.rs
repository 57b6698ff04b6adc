//! The limits that take many hosts to reach, or a host that no sweep has found. These tests ask the SA directly.

use std::sync::Arc;
use std::time::Duration;

use fabric::NodeId;
use mad::sa::{self, *};
use mad::{Address, Layout, Packet, Time, method};
use sm::sa::{Output, Sa, Settings};
use sm::subnet::Subnet;

use crate::registrations::subscription;

fn statuses(sa: &mut Sa, now: Time) -> Vec<u16> {
    let status = |output| match output {
        Output::Reply { bytes, .. } => Packet::from_bytes(&bytes).status(),
        other => panic!("{other:?}"),
    };
    std::iter::from_fn(|| sa.poll(now)).map(status).collect()
}

#[test]
fn sixteen_requests_of_an_unknown_port_wait_for_a_sweep_and_the_rest_are_dropped() {
    let request = sa::request(method::GET, &NodeRecord::default().with_lid(7), NodeRecord::LID);
    let subnet = subnet_of_513_ports();
    for (sweep_ends, answers) in [(749, 16), (750, 0)] {
        let mut sa = Sa::new(Settings::default(), Default::default(), None);
        (0..20).for_each(|_| sa.receive(Time::ZERO, &Address::qp1(7), &request.0));
        let now = Time::ZERO + Duration::from_millis(sweep_ends);
        sa.tick(now);
        assert_eq!(statuses(&mut sa, now), [0; 0]);
        sa.publish(now, subnet.clone());
        assert_eq!(statuses(&mut sa, now), vec![0; answers]);
    }
}

fn subnet_of_513_ports() -> Arc<Subnet> {
    let mut topology = fabric::generate("torus:3,hosts=170").unwrap();
    routing::assign_lids(&mut topology, Some(0)).unwrap();
    let mut port = sim::Simulator::new(&topology, sim::Options::default()).open(NodeId(0), 1).unwrap();
    let found = fabric::discovery::discover(&mut port, &Default::default(), drop).unwrap();
    Subnet::new(found).into()
}

fn sa_of_513_ports() -> Sa {
    let mut sa = Sa::new(Settings::default(), Default::default(), None);
    sa.publish(Time::ZERO, subnet_of_513_ports());
    sa
}

#[test]
fn the_services_of_all_hosts_together_have_a_limit() {
    let mut sa = sa_of_513_ports();
    let mask = ServiceRecord::SERVICE_ID | ServiceRecord::GID | ServiceRecord::P_KEY;
    let mut request = sa::request(method::SET, &ServiceRecord::default().with_gid(crate::harness::group(1)), mask);
    for lid in 1..=513u16 {
        for number in 0..=u8::MAX {
            request.0[HEADER_SIZE..][..3].copy_from_slice(&[lid as u8, (lid >> 8) as u8, number]);
            sa.receive(Time::ZERO, &Address::qp1(lid), &request.0);
        }
        assert_eq!(statuses(&mut sa, Time::ZERO), [if lid <= 512 { 0 } else { status::NO_RESOURCES }; 256]);
    }
}

#[test]
fn a_flood_under_many_lids_leaves_small_requests_served() {
    let mut sa = sa_of_513_ports();
    // It makes the SA look at every LID.
    let costly = sa::request(method::SET, &subscription(64).with_first_lid(1).with_last_lid(0xbfff), 0);
    let mut served = |now, lid, request: &Packet| {
        sa.receive(now, &Address::qp1(lid), &request.0);
        let statuses = statuses(&mut sa, now);
        assert!(statuses.iter().all(|&status| status == 0), "a shortage that passes gets no status");
        !statuses.is_empty()
    };
    let count = (1..=500).filter(|&lid| served(Time::ZERO, lid, &costly)).count();
    assert_eq!(count, 2 * 8_000_000 / 0xbfff + 1);
    let about_itself = sa::request(method::GET, &NodeRecord::default().with_lid(510), NodeRecord::LID);
    assert!(served(Time::ZERO, 510, &about_itself));
    assert!(served(Time::ZERO + Duration::from_secs(1), 510, &costly));
}
