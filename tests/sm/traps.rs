use crate::harness::{Fabric, SMALL};

#[test]
fn each_trap_is_repressed_and_logged_with_both_ends_of_its_link() {
    let fabric = Fabric::new(SMALL);
    let _manager = fabric.start("host-1", "m_key 7\nm_key_protection_level 2");
    let on_switch = [129, 130, 131].map(|number| (number, r#""leaf-2"[1]"#));
    let on_host = [144, 145, 256, 257, 258].map(|number| (number, r#""host-3"[1]"#));
    for (number, place) in on_switch.into_iter().chain(on_host) {
        let sent = || fabric.sim.statistics().traps.get(&number).copied().unwrap_or(0);
        let before = sent();
        fabric.command(&format!("Trap {place} {number}"));
        fabric.pass(20);
        assert_eq!(sent(), before + 1, "trap {number} was repeated");
        let log = fabric.log();
        let line = log.lines().rfind(|line| line.contains(&format!("trap {number} ("))).unwrap();
        assert!(line.contains("\"leaf-2\"") && line.contains("\"host-3\""), "{line}");
    }
}

#[test]
fn a_storm_is_logged_briefly_and_still_ends_in_a_sweep() {
    let fabric = Fabric::new(SMALL);
    let _manager = fabric.start("host-1", "sweep_interval 0");
    let before = fabric.log().matches("trap 128 (").count();
    fabric.command(r#"Flap "leaf-2"[3] 20 200"#);
    fabric.pass(30);
    fabric.assert_sound();
    assert!(fabric.sim.statistics().traps[&128] > 200);
    // Ten from each end of the link, in each of at most two periods.
    assert!(fabric.log().matches("trap 128 (").count() - before <= 40);
    fabric.assert_logged("keeps coming");
}

#[test]
fn a_new_description_is_read_on_its_trap_unless_that_is_turned_off() {
    for (config, read) in [("sweep_interval 0", true), ("sweep_interval 0\nsweep_on_trap FALSE", false)] {
        let fabric = Fabric::new(SMALL);
        let _manager = fabric.start("host-1", config);
        fabric.command("Describe \"host-3\" \"new\u{1b}[2Jname\"");
        fabric.pass(1);
        fabric.command(r#"Trap "leaf-2"[1] 129"#);
        fabric.pass(1);
        assert_eq!(fabric.log().contains("\"new [2Jname\""), read, "{}", fabric.log());
    }
}
