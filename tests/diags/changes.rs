//! The commands that change a fabric. Stock runs on one copy and ours on another; then stock looks at both.

use crate::counters::{ERRORS, without_traffic};
use crate::lab::{Differences, Lab, Simulator, combinations, on_both_simulators};

on_both_simulators!(ports_are_shown, ports_are_changed, counters_are_cleared);

fn twins(simulator: Simulator) -> Option<[Lab; 2]> {
    Some([Lab::managed(simulator, "-o")?, Lab::managed(simulator, "-o")?])
}

fn ports_are_shown(simulator: Simulator) {
    let Some(lab) = Lab::managed(simulator, "") else { return };
    let ports = ["-D 0 1", "-D 0,1 0", "-D 0,1 2", "-D 0,1 4", "-D 0,1 5", "{slow} 1", "-G {dual2.guid} 2"];
    lab.same(&combinations(&[&["ibportstate"], &ports, &["", "query -K"]]));
    let refused = [
        "nonsense",
        "enable disable",
        "speed",
        "speed 16",
        "espeed 32",
        "fdr10 2",
        "width 32",
        "vls 0",
        "mtu 6",
        "lid 0xc000",
        "smlid 0",
        "lmc 8",
        "mkeylease 65536",
        "mkeyprot 4",
        "mkey 1",
    ];
    lab.same(&combinations(&[&["ibportstate {leaf1} 2"], &refused]));
    lab.same("ibportstate {leaf1}\nibportstate {leaf1} 9\nibportstate 0 1\nibportstate -t 100 999 1");
    if simulator == Simulator::Ours {
        lab.same("ibportstate {leaf1} 7\nibportstate -G {leaf2.guid} 11");
    }
    // Stock reads a word as the number 0, and acts on that.
    lab.ours("ibportstate {leaf1} two disable").exits(2);
    assert!(lab.ours("ibportstate {leaf1} 2 speed fast").exits(255).stdout.contains("invalid speed value fast"));
    assert_eq!(lab.json("ibportstate -D 0,1 3", 0)["peer"]["port_info"]["width_active"], "1X");
}

fn ports_are_changed(simulator: Simulator) {
    let Some([theirs, mine]) = twins(simulator) else { return };
    let differences = Differences::default();
    // Ports without a cable, and settings that retrain nothing: no result depends on how long training takes.
    for (port, operations) in [
        ("0,1 4", "on"),
        ("0,1 4", "disable"),
        ("0,1 4", "on"),
        ("0,1 4", "off"),
        ("0,1 4", "enable"),
        ("0,1 4", "reset"),
        ("0,1 4", "down"),
        ("0,1 4", "arm"),
        ("0,1 4", "active"),
        ("0,1 8", "speed 1 width 1"),
        ("0,1 8", "espeed 30"),
        ("0,1 8", "fdr10 0"),
        ("0,1 8", "width 255 speed 15 espeed 31"),
        ("0,1 3", "vls 1 mtu 2"),
        ("0,1,3 1", "lid 0x30 smlid 2 lmc 1"),
        ("0,1,7 0", "lid 99"),
        ("0,1,2 1", "-K mkey 0x1234 mkeylease 60 mkeyprot 1"),
        ("0,1,2 1", "-y 0x1234 -K mkey 0"),
    ] {
        let (line, look) = (format!("ibportstate -D {port} {operations}"), format!("smpquery -K -D pi {port}"));
        differences.compare(&line, &theirs.stock(&line), &mine.ours(&line), str::to_owned);
        differences.compare(&format!("after {line}"), &theirs.stock(&look), &mine.stock(&look), str::to_owned);
    }
    differences.assert_none();
}

fn counters_are_cleared(simulator: Simulator) {
    let Some(mut twins) = twins(simulator) else { return };
    let differences = Differences::default();
    for line in [
        "perfquery -r {leaf1} 3",
        "perfquery -R {leaf1} 2-4 0x0005",
        "perfquery -R -a {leaf1}",
        "perfquery -r -a -l {dual2}",
        "perfquery -r -D {dual2} 2",
        "perfquery -R -E {spine1} 1 0x1f",
        "ibqueryerrors --skip-sl -K",
        "ibqueryerrors --skip-sl -k --switch",
        "ibqueryerrors --skip-sl -k --details --ca -s PortXmitDiscards",
    ] {
        twins.iter_mut().for_each(|lab| lab.console(ERRORS));
        let [theirs, mine] = &twins;
        differences.compare(line, &theirs.stock(line), &mine.ours(line), without_traffic);
        for look in ["ibqueryerrors --skip-sl", "perfquery -D {dual2} 2", "perfquery -E {spine1} 1"] {
            differences.compare(&format!("{look} after {line}"), &theirs.stock(look), &mine.stock(look), str::to_owned);
        }
    }
    differences.assert_none();

    let [_, lab] = &mut twins;
    for line in ["perfquery -R -x {leaf1} 4", "ibqueryerrors --skip-sl -K"] {
        lab.console(r#"PerformanceSet "leaf1"[4] PortCountersExtended.PortXmitData=99"#);
        let sent = || lab.json("perfquery -x {leaf1} 4", 0)["ports"][0]["counters"]["transmit_data"].clone();
        assert_eq!(sent(), 99);
        lab.ours(line);
        assert_eq!(sent(), 0, "{line}");
    }
}
