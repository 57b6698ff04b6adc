//! How many SMPs the manager needs, which is what its speed rests on.

use mad::attr::{LinearForwardingTable, MulticastForwardingTable, NodeDescription, NodeInfo, PortInfo, SwitchInfo};
use mad::{Attribute, PortState, method};

use crate::harness::Fabric;

const TREE: &str = "fat-tree:8,3";
const PORTS: usize = 8;
const HOSTS: usize = 128;
const SWITCHES: usize = 80;
const TRUNKS: usize = 256;

#[test]
fn a_cold_start_reads_each_attribute_once_and_writes_each_block_once() {
    let sent = Fabric::new(TREE).record("");
    let count = |method, id| sent.iter().filter(|smp| (smp.method(), smp.attribute()) == (method, id)).count();
    let link_ends = 2 * (HOSTS + TRUNKS);
    // A trunk is probed from both ends, unless it is the one through which a switch was found.
    assert_eq!(count(method::GET, NodeInfo::ID), HOSTS + 1 + 2 * TRUNKS - (SWITCHES - 1));
    assert_eq!(count(method::GET, NodeDescription::ID), HOSTS + SWITCHES);
    assert_eq!(count(method::GET, PortInfo::ID), link_ends + SWITCHES);
    // One Set clears PortStateChange, so that a reboot during the sweep shows to the Get at its end.
    assert_eq!([method::GET, method::SET].map(|method| count(method, SwitchInfo::ID)), [2 * SWITCHES; 2]);
    assert_eq!(count(method::GET, LinearForwardingTable::ID), 0);
    // Settings, Armed and Active.
    assert!(count(method::SET, PortInfo::ID) <= 3 * (link_ends + SWITCHES));
    assert_eq!(count(method::SET, LinearForwardingTable::ID), SWITCHES * (HOSTS + SWITCHES + 1).div_ceil(64));
}

#[test]
fn healing_asks_each_switch_once_and_reads_only_the_two_ends() {
    let fabric = Fabric::new(TREE);
    let _manager = fabric.start("host-1", "sweep_interval 0");
    let others = || (fabric.sim.statistics().smps() - fabric.sets::<LinearForwardingTable>()) as usize;
    // On the two switches each port is read, and each cable probed from both ends. A few SMPs are for
    // the manager's own port, the link's states and multicast.
    let each_sweep = SWITCHES + 2 * (3 * PORTS + 3) + 16;
    let sweeps = || fabric.log().matches("sweep ends").count();
    for link in [r#""leaf-1"[5]"#, r#""leaf-9"[6]"#, r#""level2-20"[7]"#] {
        for change in ["Unlink", "ReLink"] {
            let before = (others(), sweeps());
            fabric.command(&format!("{change} {link}"));
            fabric.pass(5);
            fabric.assert_sound();
            // A trap whose way was the cut link comes again after the repair, and brings a second sweep.
            // The manager also reads its own port twice a second.
            let (sent, sweeps) = (others() - before.0 - 10, sweeps() - before.1);
            assert!(sweeps <= 2 && sent <= sweeps * each_sweep, "{change} {link}: {sent}");
        }
    }
}

#[test]
fn healing_one_link_also_mends_what_changed_elsewhere_without_a_trap() {
    let fabric = Fabric::new(TREE);
    let _manager = fabric.start("host-1", "sweep_interval 0");
    let lids = fabric.lids();
    // A switch that has lost its manager's LID cannot send its traps there.
    let mut observer = fabric.observe(0);
    let port = observer.at("leaf-30", 0);
    let info: PortInfo = observer.get(port, 0);
    observer.ask(method::SET, port, 0, info.with_port_state(0).with_physical_state(0).with_sm_lid(0x4000)).unwrap();
    fabric.command(r#"Reboot "host-117""#);
    fabric.pass(5);
    assert_eq!(fabric.info("host-117", 1).state(), PortState::Init);

    fabric.command(r#"Unlink "leaf-9"[6]"#);
    fabric.pass(1);
    fabric.assert_sound();
    assert_eq!((fabric.lids(), fabric.info("leaf-30", 0).sm_lid()), (lids, info.sm_lid()));
}

#[test]
fn at_rest_each_switch_gets_two_smps_in_a_sweep_interval() {
    let fabric = Fabric::new(TREE);
    let _manager = fabric.start("host-1", "");
    fabric.pass(15);
    let before = fabric.sim.statistics();
    fabric.pass(60);
    let after = fabric.sim.statistics();
    let gets = |id| after.gets.get(&id).unwrap_or(&0) - before.gets.get(&id).unwrap_or(&0);
    let blocks = gets(LinearForwardingTable::ID) + gets(MulticastForwardingTable::ID);
    assert_eq!([gets(SwitchInfo::ID), blocks], [6 * SWITCHES as u64; 2]);
    assert_eq!(after.sets, before.sets);
}
