use mad::attr::SmInfo;
use mad::method;
use sm::Role::{Inactive, Master, Standby};

use crate::harness::{Fabric, Manager, SMALL, policy};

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
fn the_default_key_stays_out_while_a_master_with_its_own_answers() {
    for key in ["0x77", "0"] {
        let fabric = Fabric::new(SMALL);
        let master = fabric.start("host-8", &format!("sm_key {key}\nsm_priority 3"));
        let sets = fabric.sim.statistics().sets;
        let ours = fabric.start("host-1", "sm_priority 9");
        fabric.pass(1000);
        assert_eq!((master.role(), ours.role(), fabric.sim.statistics().sets), (Master, Standby, sets), "{key}");
        assert_eq!(fabric.log().matches("staying out while the manager on \"host-8\"").count(), 1);

        // Ours stands in while that master is out of reach, and no longer.
        fabric.command(r#"Unlink "leaf-1"[3]"#);
        fabric.command(r#"Unlink "leaf-1"[4]"#);
        fabric.pass(70);
        assert_eq!(ours.role(), Master);
        fabric.command(r#"ReLink "leaf-1""#);
        fabric.pass(70);
        assert_eq!((master.role(), ours.role()), (Master, Standby), "{}", fabric.log());
        assert_master(&fabric, "host-8");

        master.control.stop();
        fabric.pass(70);
        assert_master(&fabric, "host-1");
        let _newcomer = fabric.start("host-8", "sm_key 0x77\nsm_priority 15");
        fabric.pass(70);
        assert_eq!(ours.role(), Master);
    }
}

fn unconfigured(fabric: &Fabric, host: &str) -> Manager {
    let policy = sm::Policy { unconfigured: true, ..Default::default() };
    fabric.spawn(fabric.open(host), sm::Setup { policy, ..fabric.setup(host, "", false) })
}

#[test]
fn an_unconfigured_manager_serves_only_while_no_configured_one_answers() {
    for config in ["", "sm_key 0x77"] {
        let fabric = Fabric::new(SMALL);
        let configured = fabric.start("host-8", config);
        let sets = fabric.sim.statistics().sets;
        // It has the lower GUID.
        let ours = unconfigured(&fabric, "host-1");
        fabric.pass(100);
        assert_eq!((configured.role(), ours.role(), fabric.sim.statistics().sets), (Master, Standby, sets));
        let handover = SmInfo::default().with_sm_key(1).with_state(Master as u8);
        let mut observer = fabric.observe(0);
        assert_ne!(observer.ask(method::SET, observer.at("host-1", 1), 1, handover).unwrap().status(), 0);

        configured.control.stop();
        fabric.pass(70);
        assert_master(&fabric, "host-1");
        let configured = fabric.start("host-8", config);
        fabric.pass(30);
        assert_eq!((configured.role(), ours.role()), (Master, Standby), "{}", fabric.log());
        assert_master(&fabric, "host-8");
    }
}

#[test]
fn of_unconfigured_managers_exactly_one_is_ever_master() {
    for pause in [0, 5] {
        let fabric = Fabric::new(SMALL);
        let managers = ["host-8", "host-3", "host-5"].map(|host| (unconfigured(&fabric, host), fabric.pass(pause)).0);
        fabric.pass(200);
        let first = usize::from(pause == 0);
        assert_eq!((managers[first].role(), fabric.log().matches("Entering MASTER").count()), (Master, 1));
        managers[first].control.stop();
        fabric.pass(200);
        assert_eq!(fabric.log().matches("Entering MASTER").count(), 2, "{}", fabric.log());
    }
}

#[test]
fn joined_subnets_keep_the_configured_master_or_else_one_of_the_two() {
    for configured in [true, false] {
        let fabric = Fabric::new(SMALL);
        fabric.command(r#"Unlink "leaf-4"[3]"#);
        fabric.command(r#"Unlink "leaf-4"[4]"#);
        let big = unconfigured(&fabric, "host-1");
        let small = if configured { fabric.start("host-8", "") } else { unconfigured(&fabric, "host-8") };
        fabric.pass(5);
        fabric.command(r#"ReLink "leaf-4""#);
        fabric.pass(15);
        assert_eq!((big.role(), small.role()), if configured { (Standby, Master) } else { (Master, Standby) });
        assert_master(&fabric, if configured { "host-8" } else { "host-1" });
    }
}

#[test]
fn a_manager_that_lacks_the_m_key_shows_itself_inactive_and_refuses_a_handover() {
    const HANDOVER: u32 = 1;
    for level in 1..=2 {
        let fabric = Fabric::new(SMALL);
        let master = fabric.start("host-1", &format!("m_key 9\nm_key_protection_level {level}"));
        let _keyless = fabric.start("host-8", "sm_priority 15");
        fabric.pass(30);
        let mut observer = fabric.observe(9);
        let port = observer.at("host-8", 1);
        assert_eq!(observer.get::<SmInfo>(port, 0).state(), Inactive as u8, "level {level}");
        let sender = SmInfo::default().with_sm_key(1).with_state(Master as u8);
        assert_ne!(observer.ask(method::SET, port, HANDOVER, sender).unwrap().status(), 0, "level {level}");
        fabric.pass(30);
        assert_eq!((master.role(), fabric.log().matches("Entering MASTER").count()), (Master, 1));
    }
}

#[test]
fn an_unconfigured_master_waits_to_step_down_for_a_slow_starter_with_another_key() {
    let fabric = Fabric::new(SMALL);
    fabric.command("Delay 2");
    let mut policy = sm::Policy { unconfigured: true, ..Default::default() };
    policy.config.sweep_interval = 0;
    let ours = fabric.spawn(fabric.open("host-1"), sm::Setup { policy, ..fabric.setup("host-1", "", false) });
    fabric.pass(5);
    let configured = fabric.start("host-8", "sm_key 0x77\nmax_wire_smps 1");
    fabric.pass(10);
    assert_eq!((ours.role(), configured.role()), (Standby, Master), "{}", fabric.log());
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
