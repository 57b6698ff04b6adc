//! Keys of `opensm.conf`, each read back from the fabric.

use std::time::Duration;

use mad::attr::{LinearForwardingTable, MulticastForwardingTable, NodeInfo, PKeyTable, PortInfo, SwitchInfo};
use mad::{Attribute, Packet, PortState, method};

use crate::harness::{Fabric, SMALL, Watched, policy};

#[test]
fn addresses_and_timeouts_reach_the_ports() {
    let fabric = Fabric::up(
        "subnet_prefix 0xfe80000000000123\nsm_sl 3\nsubnet_timeout 11\npacket_life_time 9\n\
         vl_stall_count 2\nleaf_vl_stall_count 3\nhead_of_queue_lifetime 7\n\
         leaf_head_of_queue_lifetime 8\nlocal_phy_errors_threshold 4\noverrun_errors_threshold 5",
    );
    let (host, to_host, trunk) = (fabric.info("host-5", 1), fabric.info("leaf-3", 1), fabric.info("leaf-3", 3));
    for end in [host, fabric.info("leaf-3", 0)] {
        assert_eq!((end.gid_prefix(), end.sm_sl(), end.subnet_timeout()), (0xfe80000000000123, 3, 11));
        assert_eq!(end.sm_lid(), fabric.info("host-1", 1).lid());
    }
    assert_eq!((trunk.vl_stall_count(), trunk.head_of_queue_life()), (2, 7));
    assert_eq!((to_host.vl_stall_count(), to_host.head_of_queue_life()), (3, 8));
    assert_eq!((host.local_physical_errors(), trunk.overrun_errors()), (4, 5));
    let mut observer = fabric.observe(0);
    assert_eq!(observer.get::<SwitchInfo>(observer.at("spine-2", 0), 0).life_time(), 9);
}

#[test]
fn lmc_gives_aligned_ranges_and_switches_only_on_request() {
    let mut topology = fabric::generate(SMALL).unwrap();
    let spine = topology.find("spine-1").unwrap();
    topology[spine].enhanced_port0 = true;
    for (config, spine_lmc) in [("lmc 2", 0), ("lmc 2\nlmc_esp0 TRUE", 2)] {
        let fabric = Fabric::of(&topology, sim::Options::default());
        fabric.bring_up(config);
        let (host, spine) = (fabric.info("host-7", 1), fabric.info("spine-1", 0));
        assert_eq!((host.lmc(), host.lid() % 4), (2, 0));
        assert_eq!((spine.lmc(), spine.state()), (spine_lmc, PortState::Active));
    }
}

#[test]
fn held_lids_stay_unless_a_key_says_otherwise() {
    for (config, lid) in [("", 500), ("honor_guid2lid_file TRUE", 600), ("reassign_lids TRUE", 3)] {
        let fabric = Fabric::new(SMALL);
        fabric.command(r#"Baselid "host-2"[1] 500"#);
        let guid = fabric.sim.topology()[fabric.port("host-2", 1)].guid;
        std::fs::create_dir(fabric.cache("host-1")).unwrap();
        fabric.file("host-1/guid2lid", &format!("{guid:#x} 600 600\n"));
        fabric.bring_up(config);
        assert_eq!(fabric.info("host-2", 1).lid(), lid, "{config}");
    }
}

#[test]
fn the_m_key_protects_ports_and_can_be_changed() {
    for level in 0..=2 {
        let config = |key| format!("m_key {key}\nm_key_protection_level {level}\nm_key_lease_period 900\n");
        let fabric = Fabric::up(&config(0xabc));
        for (node, number) in [("host-5", 1), ("spine-1", 0)] {
            let info = fabric.info(node, number);
            assert_eq!((info.m_key(), info.m_key_protect_bits(), info.m_key_lease_period()), (0xabc, level, 900));
        }
        if level == 2 {
            assert!(!fabric.once(&(config(0xdef) + "m_key_lookup FALSE")).is_up());
        }
        fabric.bring_up(&config(0xdef));
        assert_eq!((fabric.info("host-5", 1).m_key(), fabric.info("leaf-2", 0).m_key()), (0xdef, 0xdef));
        fabric.bring_up("m_key 0");
        assert_eq!((fabric.info("host-5", 1).m_key(), fabric.sim.statistics().links_dropped), (0, 0));
    }
}

#[test]
fn both_ends_agree_on_the_lower_mtu_and_lanes() {
    let fabric = Fabric::new(SMALL);
    fabric.command(r#"Limit "host-3"[1] mtu 1024"#);
    fabric.command(r#"Limit "leaf-2"[1] vls 2"#);
    fabric.bring_up("max_op_vls 3");
    for end in [fabric.info("host-3", 1), fabric.info("leaf-2", 1)] {
        assert_eq!((end.neighbor_mtu(), end.operational_vls()), (3, 2));
    }
    assert_eq!(fabric.info("host-4", 1).operational_vls(), 3);
}

#[test]
fn widths_and_speeds_are_limited_and_set_free_again() {
    let fabric = Fabric::new("fat-tree:4,2,rate=4xEDR");
    let enabled = |info: PortInfo| (info.width_enabled(), info.speed_enabled(), info.speed_ext_enabled());
    let all = enabled(fabric.info("spine-1", 2));
    fabric.bring_up("force_link_width 1\nforce_link_speed 3\nforce_link_speed_ext 1");
    assert_eq!(enabled(fabric.info("spine-1", 2)), (1, 3, 1));
    fabric.bring_up("force_link_width 0\nforce_link_speed 0\nforce_link_speed_ext 0");
    assert_eq!(enabled(fabric.info("host-3", 1)), (1, 3, 1));
    // As under OpenSM, the default leaves the widths of a port without 2x.
    fabric.bring_up("");
    assert_eq!(enabled(fabric.info("spine-1", 2)), (1, all.1, all.2));
    fabric.bring_up("force_link_width 3");
    assert_eq!(enabled(fabric.info("spine-1", 2)), all);

    let with_2x = Fabric::new("fat-tree:4,2,rate=4xHDR");
    let all = enabled(with_2x.info("spine-1", 2));
    ["force_link_width 1", ""].into_iter().for_each(|config| with_2x.bring_up(config));
    assert_eq!(enabled(with_2x.info("spine-1", 2)), all);
}

#[test]
fn fdr10_is_turned_off_and_on() {
    let fabric = Fabric::new("fat-tree:4,2,rate=4xFDR10");
    for (config, enabled) in [("fdr10 2", 0), ("fdr10 0", 0), ("fdr10 1", 1)] {
        fabric.bring_up(config);
        let observer = fabric.observe(0);
        let port = observer.found.port(observer.at("leaf-1", 3)).unwrap();
        assert_eq!(port.mellanox.as_ref().unwrap().speed_enabled(), enabled, "{config}");
    }
}

fn partitions(fabric: &Fabric, members: &str) -> String {
    let guid = fabric.sim.topology()[fabric.port("host-3", 1)].guid;
    let text = format!("Default=0x7fff : ALL=full ;\n{}", members.replace("HOST", &format!("{guid:#x}")));
    format!("partition_config_file {}\n", fabric.file("partitions.conf", &text))
}

/// The first P_Keys of host-3 and of the switch port that faces it.
fn p_keys(fabric: &Fabric) -> [Vec<u16>; 2] {
    let mut observer = fabric.observe(0);
    [(observer.at("host-3", 1), 0), (observer.at("leaf-2", 1), 1 << 16)]
        .map(|(port, modifier)| observer.get::<PKeyTable>(port, modifier).iter().take(3).collect())
}

#[test]
fn partitions_reach_hosts_and_the_switch_ports_that_face_them() {
    let fabric = Fabric::new(SMALL);
    fabric.bring_up(&partitions(&fabric, "a=0x10 : HOST=full ; b=0x20 : HOST ;"));
    assert_eq!(p_keys(&fabric), [[0xffff, 0x8010, 0x20]; 2]);
    let only_b = partitions(&fabric, "b=0x20 : HOST ;");
    fabric.bring_up(&only_b);
    assert_eq!(p_keys(&fabric), [[0xffff, 0, 0x20]; 2]);
    fabric.bring_up(&(only_b + "keep_pkey_indexes FALSE"));
    assert_eq!(p_keys(&fabric), [[0xffff, 0x20, 0]; 2]);
    fabric.bring_up(&(partitions(&fabric, "b=0x20 : HOST=both ;") + "allow_both_pkeys TRUE"));
    assert_eq!(p_keys(&fabric), [[0xffff, 0x20, 0x8020]; 2]);
}

#[test]
fn enforcement_is_on_towards_hosts_only() {
    let fabric = Fabric::new(SMALL);
    let enforced = |number| {
        let info = fabric.info("leaf-2", number);
        (info.partition_enforcement_inbound(), info.partition_enforcement_outbound())
    };
    for (config, directions) in [
        ("", (true, true)),
        ("part_enforce in", (true, false)),
        ("part_enforce out", (false, true)),
        ("no_partition_enforcement TRUE", (false, false)),
    ] {
        fabric.bring_up(config);
        assert_eq!([enforced(1), enforced(3)], [directions, (false, false)], "{config}");
    }
}

#[test]
fn a_reload_applies_new_settings_without_a_bounce() {
    let fabric = Fabric::new(SMALL);
    let manager = fabric.start("host-1", "");
    let unicast = fabric.sets::<LinearForwardingTable>();
    manager.control.reload(policy(&(partitions(&fabric, "a=0x10 : HOST ;") + "subnet_timeout 7")));
    fabric.pass(1);
    assert_eq!((p_keys(&fabric)[0][1], fabric.info("host-8", 1).subnet_timeout()), (0x10, 7));
    assert_eq!((fabric.sim.statistics().links_dropped, fabric.sets::<LinearForwardingTable>()), (0, unicast));
}

#[test]
fn multicast_keys_decide_what_switches_are_given() {
    for (config, top, written) in
        [("", 0xc000, true), ("use_mfttop FALSE", 0, true), ("disable_multicast TRUE", 0xbfff, false)]
    {
        let fabric = Fabric::up(config);
        let mut observer = fabric.observe(0);
        assert_eq!(observer.get::<SwitchInfo>(observer.at("leaf-1", 0), 0).multicast_fdb_top(), top, "{config}");
        assert_eq!(fabric.sets::<MulticastForwardingTable>() > 0, written, "{config}");
    }
}

#[test]
fn hosts_in_service_are_told_to_register_again() {
    let told = |sent: Vec<Packet>| {
        let sets = sent.into_iter().filter(|smp| (smp.method(), smp.attribute()) == (method::SET, PortInfo::ID));
        sets.filter(|smp| smp.payload::<PortInfo>().client_reregister()).count()
    };
    let fabric = Fabric::up("");
    assert_eq!(told(fabric.record("")), 8);
    assert_eq!(told(fabric.record("no_clients_rereg TRUE")), 0);
    assert_eq!(told(fabric.record("no_clients_rereg TRUE\nsa_db_file opensm-sa.dump")), 8);
}

#[test]
fn hosts_that_were_cut_off_are_told_too() {
    let fabric = Fabric::new(SMALL);
    let (sender, told) = std::sync::mpsc::channel();
    let port = Watched::new(fabric.open("host-1"), move |smp: &Packet| {
        let tells = smp.attribute() == PortInfo::ID && smp.payload::<PortInfo>().client_reregister();
        !tells || sender.send(smp.payload::<PortInfo>().lid()).is_ok()
    });
    let _manager = fabric.spawn(port, fabric.setup("host-1", "", false));
    for command in [r#"Unlink "leaf-4"[3]"#, r#"Unlink "leaf-4"[4]"#, r#"ReLink "leaf-4""#] {
        fabric.pass(1);
        fabric.command(command);
    }
    fabric.pass(30);
    let lids = ["host-7", "host-8"].map(|host| fabric.info(host, 1).lid());
    assert_eq!(told.try_iter().collect::<Vec<_>>(), lids);
}

#[test]
fn sweep_keys_set_how_often_and_how_deep() {
    // In a minute: SwitchInfo from each of 6 switches in each sweep, and NodeInfo from beyond our
    // own link only if it is full.
    for (config, sweeps, full) in [
        ("", 6, false),
        ("sweep_interval 30", 2, false),
        ("sweep_interval 0", 0, false),
        ("force_heavy_sweep TRUE", 6, true),
    ] {
        let fabric = Fabric::new(SMALL);
        let _manager = fabric.start("host-1", config);
        let before = fabric.sim.statistics();
        fabric.pass(60);
        let after = fabric.sim.statistics();
        let gets = |id| after.gets[&id] - before.gets[&id];
        assert_eq!((gets(SwitchInfo::ID), gets(NodeInfo::ID) > 2 * sweeps), (6 * sweeps, full), "{config}");
        assert_eq!(after.sets, before.sets, "{config}");
    }
}

#[test]
fn pace_keys_set_the_window_and_the_patience() {
    let duration = |config, commands: &[&str]| {
        let fabric = Fabric::new(SMALL);
        commands.iter().for_each(|command| fabric.command(command));
        fabric.once(config);
        fabric.sim.now() - mad::Time::ZERO
    };
    assert!(duration("max_wire_smps 1", &["Delay 1"]) > duration("", &["Delay 1"]) * 5);
    let silent = [r#"Silent "host-8""#];
    let usual = duration("", &silent);
    assert!(duration("transaction_timeout 20", &silent) < usual / 3);
    assert!(duration("transaction_retries 9", &silent) > usual + Duration::from_secs(5));
}
