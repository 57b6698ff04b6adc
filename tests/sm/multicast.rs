//! Old and new multicast trees never stand together, since they could form a ring.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use mad::attr::{MulticastForwardingTable, PortInfo, SwitchInfo};
use mad::sa::{Gid, McMemberRecord, join_state};
use mad::{Address, Attribute, Packet, Pipeline, PortState, method};

use crate::harness::{Fabric, Watched, policy};

fn is_write(smp: &Packet) -> bool {
    (smp.method(), smp.attribute()) == (method::SET, MulticastForwardingTable::ID)
}

fn mask(write: &Packet) -> u16 {
    write.payload::<MulticastForwardingTable>().get(0)
}

/// Every host joins the IPoIB broadcast group.
pub fn join_all(fabric: &Fabric) {
    fabric.pass(1);
    let topology = fabric.sim.topology();
    for host in topology.end_ports().filter(|port| port.number != 0) {
        let member = McMemberRecord::default()
            .with_mgid(Gid::new(0xff12_401b_ffff_0000, 0xffff_ffff))
            .with_port_gid(Gid::new(0xfe80 << 48, topology[host].guid))
            .with_join_state(join_state::FULL);
        let mask = McMemberRecord::MGID | McMemberRecord::PORT_GID | McMemberRecord::JOIN_STATE;
        let (to, join) = (Address::qp1(fabric.info("host-1", 1).lid()), mad::sa::request(method::SET, &member, mask));
        Pipeline::new(&mut fabric.open(&topology[host.node].id)).ask(to, join).unwrap().unwrap();
    }
    fabric.pass(1);
}

/// Moves the root of a torus's tree, while the switches so many hops away refuse multicast writes. Gives, for each run of
/// like writes to the others, whether they remove branches and whether they add any.
fn move_the_tree(refusing: Option<u8>) -> Vec<(bool, bool)> {
    let fabric = Fabric::new("torus:4x4");
    let ((sender, writes), has_joined) = (std::sync::mpsc::channel(), Arc::new(AtomicBool::new(false)));
    let (is_refuser, refuses) = (move |smp: &Packet| Some(smp.hop_count()) == refusing, has_joined.clone());
    let port = Watched::new(fabric.open("host-1"), move |smp: &Packet| !is_write(smp) || sender.send(*smp).is_ok());
    let port = port.refusing(move |set| is_write(set) && is_refuser(set) && refuses.load(Ordering::Relaxed));
    let manager = fabric.spawn(port, fabric.setup("host-1", "", false));
    join_all(&fabric);
    has_joined.store(true, Ordering::Relaxed);
    let mut held: HashMap<_, _> = writes.try_iter().map(|write| (write.path().to_string(), mask(&write))).collect();

    let roots = fabric.file("roots", &format!("{:#x}\n", fabric.sim.topology()[fabric.port("switch-11", 0)].guid));
    manager.control.reload(policy(&format!("routing_engine updn\nroot_guid_file {roots}")));
    fabric.pass(5);
    let change = |write: Packet| {
        let (old, new) = (held.insert(write.path().to_string(), mask(&write)).unwrap(), mask(&write));
        (old & !new != 0, new & !old != 0)
    };
    let mut changes: Vec<_> = writes.try_iter().filter(|write| !is_refuser(write)).map(change).collect();
    changes.dedup();
    changes
}

#[test]
fn multicast_loses_its_old_branches_before_it_gets_new_ones() {
    assert_eq!(move_the_tree(None), [(true, false), (false, true)]);
}

#[test]
fn no_branch_is_added_however_often_the_removal_of_an_old_one_fails() {
    assert_eq!(move_the_tree(Some(3)), [(true, false)]);
}

#[test]
fn stale_branches_are_cleared_before_a_link_opens_or_a_top_rises() {
    let fabric = Fabric::up("use_mfttop FALSE");
    fabric.bounce(r#""leaf-2"[3]"#);
    fabric.pass(1);
    let sent = fabric.record("");
    let is_set = |smp: &Packet, attribute| (smp.method(), smp.attribute()) == (method::SET, attribute);
    let opens = |smp: &Packet| is_set(smp, PortInfo::ID) && smp.payload::<PortInfo>().state() == PortState::Active;
    let raises = |smp: &Packet| is_set(smp, SwitchInfo::ID) && smp.payload::<SwitchInfo>().multicast_fdb_top() != 0;
    let cleared = sent.iter().rposition(is_write).unwrap();
    assert!(cleared < sent.iter().position(opens).unwrap() && cleared < sent.iter().position(raises).unwrap());
}

#[test]
fn no_branch_leads_to_a_switch_whose_table_could_not_be_cleared() {
    let fabric = Fabric::new("fat-tree:4,2");
    let is_for_a_spine = |smp: &Packet| is_write(smp) && smp.hop_count() == 2;
    let port = Watched::new(fabric.open("host-1"), |_: &Packet| true).refusing(is_for_a_spine);
    let _manager = fabric.spawn(port, fabric.setup("host-1", "", false));
    join_all(&fabric);
    let mut observer = fabric.observe(0);
    // Its hosts are on ports 1 and 2.
    assert_eq!(observer.get::<MulticastForwardingTable>(observer.at("leaf-2", 0), 0).get(0), 0b110);
}
