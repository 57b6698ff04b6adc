use mad::attr::SmInfo;
use mad::method;
use sm::Role::{Inactive, Master, Standby};

use crate::harness::{Fabric, SMALL, policy};

#[track_caller]
fn assert_master(fabric: &Fabric, host: &str) {
    let (topology, lid) = (fabric.sim.topology(), fabric.info(host, 1).lid());
    for port in topology.end_ports() {
        assert_eq!(fabric.sim.port_info(port.node, port.number).sm_lid(), lid, "{}", fabric.log());
    }
    fabric.assert_sound();
}

#[test]
fn a_higher_priority_is_handed_the_subnet_and_gives_it_back() {
    let fabric = Fabric::new(SMALL);
    let low = fabric.start("host-1", "sm_priority 3\nm_key 9");
    let lids = fabric.lids();
    let high = fabric.start("host-8", "sm_priority 4\nm_key 9");
    assert_eq!((low.role(), high.role()), (Standby, Master), "{}", fabric.log());
    assert_master(&fabric, "host-8");
    fabric.pass(100);
    assert_eq!((low.role(), high.role()), (Standby, Master));

    high.control.reload(policy("sm_priority 2\nm_key 9"));
    fabric.pass(2);
    assert_eq!((low.role(), high.role()), (Master, Standby));
    assert_master(&fabric, "host-1");
    assert_eq!((fabric.lids(), fabric.sim.statistics().links_dropped), (lids, 0));
}

#[test]
fn a_standby_takes_over_after_the_set_number_of_polls() {
    let fabric = Fabric::new(SMALL);
    let master = fabric.start("host-1", "sm_priority 1");
    let sets = fabric.sim.statistics().sets;
    let standby = fabric.start("host-8", "sminfo_polling_timeout 2000\npolling_retry_number 9");
    assert_eq!((standby.role(), fabric.sim.statistics().sets), (Standby, sets));
    let lids = fabric.lids();
    drop(master);
    fabric.pass(18);
    assert_eq!(standby.role(), Standby);
    fabric.pass(8);
    assert_master(&fabric, "host-8");
    assert_eq!((fabric.lids(), fabric.sim.statistics().links_dropped), (lids, 0));
}

#[test]
fn of_managers_that_start_together_the_lowest_guid_wins() {
    for seed in 0..6 {
        let options = sim::Options { seed, ..sim::Options::default() };
        let fabric = Fabric::of(&fabric::generate(SMALL).unwrap(), options);
        fabric.command("Delay 1 10");
        fabric.command("Loss 2");
        let managers =
            ["host-8", "host-3", "host-5"].map(|host| fabric.spawn(fabric.open(host), fabric.setup(host, "", false)));
        fabric.pass(200);
        assert_eq!(managers.each_ref().map(|manager| manager.role()), [Standby, Master, Standby]);
        assert_master(&fabric, "host-3");
    }
}

#[test]
fn joined_subnets_end_with_one_master_and_distinct_lids() {
    let fabric = Fabric::new(SMALL);
    fabric.command(r#"Unlink "leaf-4"[3]"#);
    fabric.command(r#"Unlink "leaf-4"[4]"#);
    let (big, small) = (fabric.start("host-1", ""), fabric.start("host-8", "sm_priority 5"));
    assert_eq!((big.role(), small.role()), (Master, Master));
    fabric.command(r#"ReLink "leaf-4""#);
    fabric.pass(15);
    assert_eq!((big.role(), small.role()), (Standby, Master), "{}", fabric.log());
    assert_master(&fabric, "host-8");
}

#[test]
fn a_manager_with_another_key_or_none_wanted_is_ignored() {
    for config in ["sm_key 0x77", "ignore_other_sm TRUE"] {
        let fabric = Fabric::new(SMALL);
        let master = fabric.start("host-1", config);
        let _other = fabric.start("host-8", "sm_priority 15\nsm_inactive TRUE");
        let _claimant = fabric.start("host-5", "sm_priority 15");
        fabric.pass(30);
        assert_eq!(master.role(), Master, "{config}");
        assert_eq!(fabric.log().contains("its SM_Key is not ours"), config.starts_with("sm_key"));
    }
}

#[test]
fn once_leaves_a_running_master_in_charge() {
    let fabric = Fabric::new(SMALL);
    let _master = fabric.start("host-8", "sm_priority 1");
    let outcome = fabric.once("");
    assert_eq!((outcome.role, outcome.is_up()), (Standby, true));
    assert_master(&fabric, "host-8");
}

#[test]
fn commands_need_a_master_with_the_right_keys() {
    const DISABLE: u32 = 3;
    const STANDBY: u32 = 4;
    let fabric = Fabric::new(SMALL);
    let config = "m_key 9\nm_key_protection_level 1\nsm_key 5\n";
    let _master = fabric.start("host-1", config);
    let manager = fabric.start("host-8", &format!("{config}sm_inactive TRUE"));
    assert_eq!(manager.role(), Inactive);

    let sender = SmInfo::default().with_sm_key(5).with_state(Master as u8);
    let (mut stranger, mut insider) = (fabric.observe(0), fabric.observe(9));
    let port = insider.at("host-8", 1);
    assert_eq!((stranger.get::<SmInfo>(port, 0).sm_key(), insider.get::<SmInfo>(port, 0).sm_key()), (0, 5));
    assert_eq!(stranger.ask(method::SET, port, STANDBY, sender), None);
    for (command, sender, obeyed, role) in [
        (STANDBY, sender.with_sm_key(6), false, Inactive),
        (STANDBY, sender.with_state(Standby as u8), false, Inactive),
        (99, sender, false, Inactive),
        (STANDBY, sender, true, Standby),
        (DISABLE, sender, true, Inactive),
    ] {
        let answer = insider.ask(method::SET, port, command, sender).unwrap();
        fabric.pass(1);
        assert_eq!((answer.status() == 0, insider.get::<SmInfo>(port, 0).state()), (obeyed, role as u8));
    }
}
