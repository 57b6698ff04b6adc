//! The subnet manager and its SA: requests, traps, the answers of nodes, and its files at work.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use fabric::{NodeId, text};
use mad::attr::{Notice, SmInfo};
use mad::sa::{self, *};
use mad::{Address, Attribute, Layout, Mux, Packet, Time, class, method};
use sim::{Clock, Simulator};
use sm::partitions::Partitions;
use sm::qos_policy::QosPolicy;
use sm::sa::{Output, Sa, Settings};
use sm::subnet::Subnet;

use super::texts::{OPENSM_CONF, PARTITIONS, QOS_POLICY};
use crate::input::{Input, mad_step, step};
use crate::lab;
use crate::liar::{Liar, Lies};

/// The LID and the GID of `host-2`.
fn second_host() -> (u8, Gid) {
    let topology = SUBNETS.subnets[0].topology();
    let port = &topology[topology.find("host-2").unwrap().port(1)];
    (port.lid as u8, Gid::new(Gid::LINK_LOCAL_PREFIX, port.guid))
}

/// A request of each kind that the SA serves, in an order in which they succeed.
fn requests() -> Vec<Packet> {
    type M = McMemberRecord;
    let ((lid, gid), group) = (second_host(), Gid::new(0xff12 << 48, 1));
    let member = M::default().with_mgid(group).with_port_gid(gid).with_join_state(1).with_p_key(0xffff);
    let joining =
        M::MGID | M::PORT_GID | M::JOIN_STATE | M::Q_KEY | M::P_KEY | M::SL | M::TRAFFIC_CLASS | M::FLOW_LABEL;
    let inform = InformInfo::default().with_first_lid(0xffff).with_notice_type(0xffff).with_producer_type(0xff_ffff);
    let service = ServiceRecord::default().with_gid(gid).with_lease(1);
    let many = MultiPathRecord::default().with_source_count(1).with_destination_count(1);
    let mut many = sa::request(method::GET_MULTI, &many, 3 << 19);
    many.data_mut()[MultiPathRecord::SIZE..][..32].copy_from_slice(&gid.0.to_be_bytes().repeat(2));
    let mut requests = vec![
        sa::request(method::SET, &inform.with_is_generic(1).with_subscribe(1).with_trap_number(0xffff), 0),
        sa::request(method::SET, &member, joining),
        sa::request(method::SET, &member.with_mgid(Gid(0)), joining),
        sa::request(method::GET, &PathRecord::default().with_dgid(group), PathRecord::DGID),
        sa::request(method::DELETE, &member, joining),
        sa::request(method::SET, &service, 0x13),
        sa::request(method::SET, &GuidInfoRecord::default().with_lid(lid.into()), 0x23),
        sa::request(method::GET, &PathRecord::default().with_sgid(gid).with_dlid(1), 0x18),
        many,
    ];
    let all = sa::request(method::GET_TABLE, &NodeRecord::default(), 0).with_sa_key(1);
    let tables = [0x11, 0x12, 0x13, 0x14, 0x15, 0x17, 0x18, 0x20, 0x30, 0x31, 0x33, 0x35, 0x36, 0x38, 0xf3];
    requests.extend(tables.map(|attribute| all.with_attribute(attribute)));
    requests
}

struct Published {
    /// The ring, and the same without `host-3`.
    subnets: [Arc<Subnet>; 2],
    partitions: Arc<Partitions>,
    qos_policy: Arc<QosPolicy>,
}

static SUBNETS: LazyLock<Published> = LazyLock::new(|| {
    let partitions = Arc::new(Partitions::parse("", PARTITIONS).unwrap());
    let simulator = lab::simulator(Clock::Jumping);
    lab::bring_up(&simulator);
    let subnets = ["", "Unlink \"host-3\""].map(|change| {
        simulator.command(change).unwrap();
        let mut port = simulator.open(NodeId(0), 1).unwrap();
        let found = fabric::discovery::discover(&mut port, &Default::default(), drop).unwrap();
        let (topology, origin) = (found.topology.clone(), found.origin);
        let mut subnet = Subnet::new(found);
        subnet.set_routes(routing::route(&topology, &Default::default(), None).unwrap().into());
        subnet.managers.push((origin, SmInfo::default()));
        for port in topology.end_ports() {
            let keys = partitions.keys(topology[port].guid, topology[port.node].kind, port == origin, false);
            subnet.set_p_keys(port, keys.as_slice());
        }
        Arc::new(subnet)
    });
    Published { subnets, partitions, qos_policy: Arc::new(QosPolicy::parse("", QOS_POLICY).unwrap()) }
});

pub fn sa_seeds() -> Vec<Vec<u8>> {
    let steps: Vec<_> = requests().iter().map(|request| mad_step(&[0, second_host().0], request)).collect();
    let story = [steps[..7].concat(), vec![5, 1, 6, 20], step(&[7], &Notice::default().with_issuer_lid(1).0)].concat();
    steps[5..].iter().cloned().chain([steps[..3].concat(), story]).collect()
}

/// A request gets at most one answer, which is well-formed, and the SA serves on after any of them.
pub fn sa(input: &[u8]) -> bool {
    let Published { subnets, partitions, qos_policy } = &*SUBNETS;
    let settings = Settings { qos: true, consolidate_ipv6_snm_req: true, ..Settings::default() };
    let mut sa = Sa::new(settings, partitions.clone(), Some(qos_policy.clone()));
    let (mut input, mut now, mut open, mut all_granted) = (Input(input), Time::ZERO, 0u32, true);
    sa.publish(now, subnets[0].clone());
    let mut collect = |sa: &mut Sa, now, open: &mut u32| {
        sa.tick(now);
        sa.multicast_tables().take_dirty();
        while let Some(output) = sa.poll(now) {
            let Output::Reply { bytes, .. } = output else { continue };
            let reply = Packet::from_bytes(&bytes);
            let stride = usize::from(reply.sa_attribute_offset()) * 8;
            let is_whole =
                if reply.is_rmpp() { (bytes.len() - HEADER_SIZE).is_multiple_of(stride) } else { bytes.len() == 256 };
            assert!(reply.is_response() && reply.sa_key() == 0 && is_whole, "{reply:?}");
            all_granted &= reply.status() == 0;
            *open = open.checked_sub(1).expect("no request is answered twice");
        }
    };
    while let Some(step) = input.step() {
        match step % 8 {
            5 => sa.publish(now, subnets[usize::from(input.byte() % 2)].clone()),
            6 => now = now + Duration::from_millis(100) * input.byte().into(),
            7 => sa.notice(&Notice::from_bytes(input.chunk())),
            _ => {
                let (from, chunk) = (Address::qp1((input.byte() % 8).into()), input.chunk());
                let request = Packet::from_bytes(chunk).with_class(class::SUBNET_ADMIN);
                let request = request.with_sa_key(request.sa_key() & 1).with_method(request.method() & 0x7f);
                open += u32::from(!request.is_response());
                sa.receive(now, &from, &[&request.0, chunk.get(256..).unwrap_or_default()].concat());
            }
        }
        collect(&mut sa, now, &mut open);
    }
    collect(&mut sa, now + Duration::from_secs(1), &mut open);
    let dropped = open;
    let last = mad::sa::request(method::GET, &mad::attr::ClassPortInfo::default(), 0);
    (now, open) = (now + Duration::from_secs(60), open + 1);
    sa.publish(now, subnets[0].clone());
    sa.receive(now, &Address::qp1(second_host().0.into()), &last.0);
    collect(&mut sa, now, &mut open);
    assert_eq!(open, dropped, "a known port is answered once its debts are paid");
    all_granted && dropped == 0
}

/// Runs a manager on the ring for two simulated seconds.
fn manage(setup: &sm::Setup, lies: &[u8], arrivals: impl IntoIterator<Item = (u8, u8, Packet)>) -> Simulator {
    let simulator = lab::simulator(Clock::Jumping);
    let mut liar = Liar::new(simulator.wire(NodeId(0), 1).unwrap(), Lies(Arc::new(lies.to_vec().into())));
    let timed =
        |(delay, lid, packet): (u8, u8, _)| (Time::ZERO + Duration::from_millis(5) * delay.into(), lid.into(), packet);
    liar.arrivals = arrivals.into_iter().map(timed).collect();
    liar.end = Time::ZERO + Duration::from_secs(2);
    sm::run(&mut Mux::new(liar), setup, &sm::Control::default()).expect_err("only the end of time stops it");
    simulator
}

pub fn manager_seeds() -> Vec<Vec<u8>> {
    let smp = |method, attribute| Packet::request(class::SUBNET_LID, method, attribute, 0);
    let trap = |number| {
        let notice = Notice::default().with_is_generic(true).with_issuer_lid(2).with_trap_number(number);
        mad_step(&[100, 2], &smp(method::TRAP, Notice::ID).with_payload(&notice))
    };
    let handover = smp(method::SET, SmInfo::ID).with_modifier(1).with_payload(&SmInfo::default().with_state(3));
    let asks = requests().into_iter().map(|request| mad_step(&[100, second_host().0], &request)).collect::<Vec<_>>();
    let arrivals = [vec![], [trap(128), trap(144), mad_step(&[200, 3], &handover)].concat(), asks.concat()];
    arrivals.map(|arrivals| [step(&[], &Lies::harmless()), arrivals].concat()).into()
}

/// Nodes that lie, and hosts that send anything, neither crash the manager nor keep it from its clock.
pub fn manager(input: &[u8]) -> bool {
    let mut input = Input(input);
    let lies = input.chunk();
    let arrivals = std::iter::from_fn(|| Some((input.step()?, input.byte() % 8, input.packet())));
    manage(&sm::Setup::default(), lies, arrivals).inactive_ports().is_empty()
}

pub fn policy_seeds() -> Vec<Vec<u8>> {
    let (lids, keys) = ("0x0200000000100005 0x0010 0x0011\n\n0x0200000000200000 4 4\n", "0x0200000000100005 0x12\n");
    let drains = "0x0200000000200000[3] \"leaf\" 0x0200000000200002[1] \"spine\"\n";
    let gid = "port_gid=0xfe80000000000000:0x0200000000100005";
    let groups = format!(
        "MC Group 0xc005 : mgid=0xff12abcdffff0000:0x42 {gid} qkey=0xb1b mlid=0xc005 mtu=0x84 tclass=0x0 pkey=0xffff \
         rate=0x83 pkt_life=0x92 sl_flow_hop=0x0 scope_state=0x21 proxy_join=0x0\n\
         mcm_port: {gid} scope_state=0x21 proxy_join=0x0\n"
    );
    let stored = ["lmc 1\nm_key 7", "Default=0x7fff:ALL;", "", lids, keys, drains, &groups];
    [&[OPENSM_CONF, PARTITIONS, QOS_POLICY][..], &stored].map(|files| files.join("\x0c").into()).into()
}

/// The manager at work under `opensm.conf`, `partitions.conf`, `qos-policy.conf` and its stored files, which form
/// feeds separate. No two ports may end up with one LID.
pub fn policy(input: &[u8]) -> bool {
    let mut files = input.split(|&byte| byte == 0x0c);
    let [config, partitions, qos, lids, keys, drains, groups] =
        [(); 7].map(|()| text::decode(files.next().unwrap_or_default()));
    let (Ok((config, _)), Ok(partitions)) = (sm::Config::parse("", &config), Partitions::parse("", &partitions)) else {
        return false;
    };
    let qos = QosPolicy::parse("", &qos).ok().map(Arc::new);
    let cache = tempfile::tempdir_in(lab::path("")).unwrap();
    for (name, content) in [("guid2lid", &lids), ("guid2mkey", &keys), ("drains", &drains), ("opensm-sa.dump", &groups)]
    {
        std::fs::write(cache.path().join(name), &**content).unwrap();
    }
    // Not `Policy::load`, which would open the files that the config names.
    let policy = sm::Policy { config, partitions: partitions.into(), qos, ..Default::default() };
    let setup = sm::Setup { policy, cache: (!lids.is_empty()).then(|| cache.path().into()), ..Default::default() };
    let simulator = manage(&setup, &[], requests().into_iter().map(|request| (200, second_host().0, request)));
    let topology = simulator.topology();
    let mut lids: Vec<_> = topology.end_ports().flat_map(|port| topology[port].lids()).collect();
    lids.sort_unstable();
    assert!(lids.windows(2).all(|pair| pair[0] != pair[1]), "{lids:?}");
    simulator.inactive_ports().is_empty()
}
