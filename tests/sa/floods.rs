//! One host that asks for too much, or for nonsense.

use std::time::Duration;

use mad::attr::{PortInfo, capability};
use mad::sa::{self, *};
use mad::{Layout, Packet, Patience, class, method};

use crate::harness::{KEY, Site, TO_CREATE, group, member};
use crate::registrations::subscription;

/// How many attempts succeed before the first that is refused for lack of resources.
fn room<T>(mut attempt: impl FnMut(u32) -> Result<T, u16>) -> u32 {
    let (count, refusal) = (0..10_000).find_map(|count| Some((count, attempt(count).err()?))).expect("a limit");
    assert_eq!(refusal, status::NO_RESOURCES);
    count
}

#[test]
fn a_host_meets_the_stated_limits_and_others_do_not_notice() {
    let fabric = Site::default().start();
    let [mut greedy, mut other] = ["host-2", "host-3"].map(|name| fabric.host(name));
    let service = |id: u32, gid| ServiceRecord::default().with_service_id(id.into()).with_gid(gid);
    assert_eq!(room(|id| greedy.one(method::SET, service(id, greedy.gid), 3)), 256);
    assert_eq!(room(|trap| greedy.one(method::SET, subscription(1000 + trap as u16), 0)), 64);
    assert_eq!(room(|number| greedy.join(group(number))), 512, "half the MLIDs of the simulated switches");
    let by_proxy = |number: u32| {
        let gid = Gid::new(Gid::LINK_LOCAL_PREFIX, crate::harness::guid(&format!("host-{}", 4 + number / 512)));
        member(group(number % 512)).with_port_gid(gid)
    };
    let mask = McMemberRecord::MGID | McMemberRecord::PORT_GID | McMemberRecord::JOIN_STATE;
    assert_eq!(room(|number| greedy.one(method::SET, by_proxy(number), mask)) + 512, 4096);

    other.one(method::SET, service(0, other.gid), 3).unwrap();
    other.one(method::SET, subscription(64), 0).unwrap();
    other.join(group(1000)).unwrap();
    greedy.leave(group(0)).unwrap();
    greedy.join(group(1000)).unwrap();
}

#[test]
fn a_flood_of_queries_is_dropped_with_a_quiet_log_and_a_retry_is_served() {
    let fabric = Site::default().start();
    let [mut greedy, mut other] = ["host-2", "host-3"].map(|name| fabric.host(name));
    // Each of these makes the SA look at every LID, and is answered in one MAD.
    let costly = sa::request(method::SET, &subscription(64).with_first_lid(1).with_last_lid(0xbfff), 0);
    greedy.patience.timeout = Duration::from_millis(2);
    let mut status = || greedy.exchange(&costly.0).map(|answer| Packet::from_bytes(&answer).status());
    let served = (0..1000).take_while(|_| status() == Some(0)).count();
    assert!((80..120).contains(&served), "{served} were served");
    let statuses: Vec<_> = (0..200).filter_map(|_| status()).collect();
    assert!(statuses.len() < 50 && statuses.iter().all(|&status| status == 0), "{statuses:?}");
    other.path("host-9", PathRecord::default(), 0).unwrap();
    assert!((1..=20).contains(&fabric.log().matches("used up its share").count()));

    // As Linux asks: ten more times, each after a tenth of a second, and never again after any status.
    greedy.patience = Patience { timeout: Duration::from_millis(100), retries: 10 };
    (0..20).for_each(|_| assert!(greedy.ask(costly).is_ok()));
}

#[test]
fn a_search_by_capability_costs_only_what_it_finds() {
    let fabric = Site { topology: "fat-tree:8,3", ..Site::default() }.start();
    let mut host = fabric.host("host-2");
    let wanted = PortInfoRecord::default().with_info(PortInfo::default().with_capability_mask(capability::IS_SM));
    let query = mad::sa::request(mad::method::GET_TABLE, &wanted, PortInfoRecord::CAPABILITY_MASK);
    // Looking at each of the 848 ports would use up the host's share.
    for _ in 0..6000 {
        let answer = host.ask(query.with_modifier(PortInfoRecord::MATCH_SET_BITS)).unwrap();
        assert_eq!(
            Vec::from_iter(mad::sa::table(&answer).map(|port: PortInfoRecord| port.lid())),
            [fabric.lid("host-1")]
        );
    }
}

#[test]
fn a_query_for_all_paths_of_a_large_subnet_is_refused_at_once() {
    let fabric = Site { topology: "fat-tree:40,2", ..Site::default() }.start();
    let mut host = fabric.host("host-2");
    assert_eq!(host.table(PathRecord::default(), 0), Err(status::NO_RESOURCES));
    fabric.assert_logged("more than 32 MiB");
    let from_here = PathRecord::default().with_slid(host.lid);
    assert_eq!(host.table(from_here, PathRecord::SLID).map(|paths| paths.len()), Ok(860));
}

#[test]
fn every_malformed_request_is_answered_and_none_harms_the_sa() {
    let fabric = Site { config: "lmc 1\nqos TRUE", ..Site::default() }.start();
    let mut host = fabric.host("host-2");
    let (gid, lid) = (host.gid, host.lid);
    let joining = TO_CREATE | McMemberRecord::MGID | McMemberRecord::PORT_GID | McMemberRecord::JOIN_STATE;
    let mut seeds = vec![
        sa::request(method::SET, &member(group(1)).with_port_gid(gid), joining),
        sa::request(method::SET, &member(Gid(0)).with_port_gid(gid), joining),
        sa::request(method::SET, &ServiceRecord::default().with_gid(gid).with_lease(1), 0x13),
        sa::request(method::SET, &subscription(66), 0),
        sa::request(method::SET, &GuidInfoRecord::default().with_lid(lid), 0x63),
        sa::request(method::GET, &PathRecord::default().with_sgid(gid).with_dlid(1), 0x18),
        sa::request(method::GET, &PathRecord::default().with_dgid(group(1)), 0x4),
        sa::request(method::GET_MULTI, &MultiPathRecord::default().with_source_count(1), 3 << 19),
    ];
    for attribute in (0x11..=0x3b).chain([1, 2, 0xf3]) {
        let by_lid = sa::request(method::GET_TABLE, &NodeRecord::default().with_lid(fabric.lid("leaf-1")), 1);
        seeds.push(by_lid.with_attribute(attribute));
    }
    let methods = [method::GET, method::SET, method::GET_TABLE, method::GET_MULTI, method::DELETE];
    let mut random = fastrand::Rng::with_seed(4);
    let mut accepted = 0;
    for round in 0..12_000 {
        let mut request = seeds[random.usize(..if round % 2 == 0 { 8 } else { seeds.len() })];
        for _ in 0..random.usize(..6) {
            match random.u8(..8) {
                0 => request.set_method(methods[random.usize(..methods.len())]),
                1 => request.set_sa_component_mask(request.sa_component_mask() ^ 1 << random.u8(..24)),
                2 => request.set_sa_component_mask(random.u64(..)),
                3 => request.set_sa_key(KEY),
                4 => request.set_modifier(random.u32(..)),
                5 => request.0[random.usize(44..256)..].iter_mut().for_each(|byte| *byte = random.u8(..)),
                _ => request.0[random.usize(56..128)] = [0, 1, 0xff, random.u8(..)][random.usize(..4)],
            }
        }
        let response = host.exchange(&request.0).unwrap_or_else(|| panic!("no answer to {request:?}"));
        let response = Packet::from_bytes(&response);
        assert!(response.is_response() && response.class() == class::SUBNET_ADMIN);
        accepted += usize::from(response.status() == 0);
    }
    assert!(accepted > 2000, "only {accepted} got past the first checks");
    fabric.command("Unlink \"host-2\"");
    fabric.host("host-3").path("host-9", PathRecord::default(), 0).unwrap();
}
