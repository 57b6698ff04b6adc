use fabric::PortId;
use mad::attr::{PortInfo, SlToVlTable, VlArbitrationTable, data_vls};
use mad::sa::PathRecord;
use mad::{Address, Attribute, Pipeline, method};

use crate::harness::{Fabric, SMALL, policy};

pub const ODD: &str = "qos TRUE\nmax_op_vls 3\nqos_high_limit 200\nqos_sl2vl 3,3,2,2,1,1,15\n\
                       qos_vlarb_high 2:99,1:3\nqos_vlarb_low 3:1,0:7\n";

#[derive(Debug, PartialEq)]
pub struct Lanes {
    operational: u8,
    high_limit: u8,
    /// By input port.
    maps: Vec<Vec<u8>>,
    low: Vec<u16>,
    high: Vec<u16>,
}

fn read(observer: &mut crate::harness::Observer, port: PortId) -> Lanes {
    let node = observer.found.node(port.node);
    let (last, own) = if node.is_switch() { (node.info.port_count(), port.number.into()) } else { (0, 0) };
    let info = observer.found.port(port).unwrap().info;
    let maps = (0..=u32::from(last)).map(|input| observer.get::<SlToVlTable>(port, input << 8 | own));
    let maps = maps.map(|map| map.iter().collect()).collect();
    let [low, high] = [1, 3].map(|block| observer.get::<VlArbitrationTable>(port, block << 16 | own).iter().collect());
    Lanes { operational: info.operational_vls(), high_limit: info.vl_high_limit(), maps, low, high }
}

pub fn read_all(fabric: &Fabric) -> Vec<Lanes> {
    let mut observer = fabric.observe(0);
    let ports: Vec<_> = observer.found.topology.links().flat_map(|(a, b)| [a, b]).collect();
    ports.into_iter().map(|port| read(&mut observer, port)).collect()
}

#[test]
fn the_result_never_depends_on_history() {
    let (fresh, odd) = (read_all(&Fabric::up("")), read_all(&Fabric::up(ODD)));
    assert!(fresh.iter().zip(&odd).all(|(fresh, odd)| fresh.maps != odd.maps && fresh.low != odd.low));
    let fabric = Fabric::up(ODD);
    fabric.bring_up("");
    // Links gain lanes only when they train.
    assert_eq!(read_all(&fabric), read_all(&Fabric::up("max_op_vls 3")));
    fabric.sim.topology().switches().for_each(|(_, switch)| fabric.bounce(&format!("\"{}\"", switch.id)));
    fabric.bring_up("");
    assert_eq!(read_all(&fabric), fresh);
    let manager = fabric.start("host-1", "");
    manager.control.reload(policy(ODD));
    fabric.pass(2);
    fabric.assert_sound();
    assert_eq!(read_all(&fabric), odd);
}

#[test]
fn keep_qos_leaves_the_tables_alone() {
    let fabric = Fabric::up(ODD);
    let odd = read_all(&fabric);
    let mut setup = fabric.setup("host-1", "max_op_vls 3", true);
    setup.policy.config.keep_qos = true;
    assert!(fabric.spawn(fabric.open("host-1"), setup).program.join().unwrap().is_up());
    assert_eq!(read_all(&fabric), odd);
}

#[test]
fn each_kind_of_port_has_its_own_keys() {
    let mut topology = fabric::generate(SMALL).unwrap();
    let (router, spine) = (topology.find("host-8").unwrap(), topology.find("spine-1").unwrap());
    topology[router].kind = mad::NodeKind::Router;
    topology[spine].enhanced_port0 = true;
    let kinds = [("ca", "host-3", 1), ("sw0", "spine-1", 0), ("swe", "spine-1", 2), ("rtr", "host-8", 1)];
    let keys = (1..).zip(kinds).map(|(n, (kind, ..))| {
        format!(
            "qos_{kind}_sl2vl {n}\nqos_{kind}_high_limit {n}\nqos_{kind}_vlarb_low {n}:8\n\
             qos_{kind}_vlarb_high {n}:9\n"
        )
    });
    let fabric = Fabric::of(&topology, sim::Options::default());
    fabric.bring_up(&(keys.collect::<String>() + "qos TRUE\nqos_sl2vl 7\n"));
    let mut observer = fabric.observe(0);
    for (n, (kind, node, number)) in (1..).zip(kinds) {
        let port = observer.at(node, number);
        let lanes = read(&mut observer, port);
        assert!(lanes.maps.iter().all(|map| map[0] == n), "{kind}: {lanes:?}");
        let entry = u16::from(n) << 8;
        assert_eq!((lanes.high_limit, lanes.low[0], lanes.high[0]), (n, entry | 8, entry | 9), "{kind}");
    }
}

#[test]
fn max_vls_limits_a_link_from_either_end_but_bounces_none() {
    let config = "qos TRUE\nqos_max_vls 4\nqos_ca_max_vls 2";
    let fabric = Fabric::up(config);
    let operational = |node, number| fabric.info(node, number).operational_vls();
    assert_eq!([operational("host-3", 1), operational("leaf-2", 1), operational("leaf-2", 3)], [2, 2, 3]);

    let in_service = Fabric::up("");
    in_service.bring_up(config);
    assert_eq!(in_service.sim.statistics().links_dropped, 0);
    let maps = |fabric| read_all(fabric).into_iter().map(|lanes| lanes.maps).collect::<Vec<_>>();
    assert_eq!(maps(&in_service), maps(&fabric));
}

#[test]
fn no_level_maps_to_a_missing_lane() {
    let fabric = Fabric::new(SMALL);
    fabric.command(r#"Limit "host-3"[1] vls 2"#);
    fabric.command(r#"Limit "spine-1" vls 4"#);
    fabric.bring_up("");
    for lanes in read_all(&fabric) {
        assert_eq!(lanes.maps.concat().into_iter().max(), Some(data_vls(lanes.operational) - 1));
    }
}

#[test]
fn lanes_change_out_of_service_and_tables_follow_in_a_safe_order() {
    let fabric = Fabric::up("max_op_vls 3");
    for (config, code, tables_first) in [("max_op_vls 2", 2, true), ("max_op_vls 4", 4, false)] {
        if !tables_first {
            fabric.sim.topology().switches().for_each(|(_, switch)| fabric.bounce(&format!("\"{}\"", switch.id)));
        }
        let sent = fabric.record(config);
        let steps = sent.iter().filter(|smp| smp.method() == method::SET).filter_map(|smp| {
            let info: PortInfo = smp.payload();
            let is_port_0 = smp.modifier() & 0xff == 0;
            match (smp.attribute(), info.port_state()) {
                (SlToVlTable::ID | VlArbitrationTable::ID, _) => Some("tables"),
                (PortInfo::ID, 0) if info.client_reregister() || is_port_0 => None,
                (PortInfo::ID, 0) if info.operational_vls() == code => Some("lanes"),
                (PortInfo::ID, state) => Some(["other", "down", "init", "arm", "activate"][usize::from(state)]),
                _ => None,
            }
        });
        let mut steps: Vec<_> = steps.collect();
        steps.dedup();
        let first = if tables_first { &["down", "tables", "lanes"][..] } else { &["lanes", "tables"] };
        assert_eq!(steps, [first, &["arm", "activate"]].concat(), "{config}");
        fabric.assert_sound();
    }
}

#[test]
fn a_switch_that_offers_it_gets_all_its_maps_in_one_smp() {
    assert_eq!(Fabric::up("").sets::<SlToVlTable>(), 6 + 8);
}

#[test]
fn a_link_in_service_gains_lanes_and_mtu_only_when_it_next_trains() {
    let fabric = Fabric::new(SMALL);
    fabric.command(r#"Limit "host-3"[1] mtu 1024"#);
    fabric.bring_up("max_op_vls 2");
    fabric.command(r#"Limit "host-3"[1] mtu 4096"#);
    let manager = fabric.start("host-8", "");
    manager.control.reload(policy("qos TRUE"));
    fabric.pass(1);
    let held = |node| (fabric.info(node, 1).operational_vls(), fabric.info(node, 1).neighbor_mtu());
    assert_eq!((fabric.sim.statistics().links_dropped, held("host-3"), held("leaf-2")), (0, (2, 3), (2, 3)));
    assert!(read_all(&fabric).iter().all(|lanes| lanes.maps.concat().into_iter().max() == Some(1)));

    let gid = |host| mad::sa::Gid::new(0xfe80 << 48, fabric.sim.topology()[fabric.port(host, 1)].guid);
    let path_mtu = || {
        let path = PathRecord::default().with_sgid(gid("host-2")).with_dgid(gid("host-3"));
        let request = mad::sa::request(method::GET, &path, PathRecord::SGID | PathRecord::DGID);
        let answer =
            Pipeline::new(&mut fabric.open("host-2")).ask(Address::qp1(fabric.info("host-8", 1).lid()), request);
        answer.unwrap().unwrap().packet().payload::<PathRecord>().mtu()
    };
    assert_eq!(path_mtu(), 3);
    fabric.bounce(r#""host-3"[1]"#);
    fabric.pass(1);
    fabric.assert_sound();
    assert_eq!((held("host-3"), held("leaf-2"), path_mtu()), ((4, 5), (4, 5), 5));
}
