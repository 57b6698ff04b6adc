//! The tools that read counters: perfquery and ibqueryerrors.

use serde_json::json;

use crate::lab::{Lab, NAME_MAP, Simulator, combinations, on_both_simulators};

on_both_simulators!(perfquery_reads, ibqueryerrors_reports);

pub const ERRORS: &str = r#"PerformanceSet "leaf1"[2] PortCounters.SymbolErrorCounter=65000
    PerformanceSet "leaf1"[3] PortCounters.SymbolErrorCounter=1000
    PerformanceSet "leaf1"[3] PortCounters.PortXmitWait=123456
    PerformanceSet "leaf1"[4] PortCounters.LinkDownedCounter=9
    PerformanceSet "leaf2"[17] PortCounters.PortRcvSwitchRelayErrors=40
    PerformanceSet "spine1"[1] PortCounters.PortRcvErrors=7
    PerformanceSet "spine1"[1] PortRcvErrorDetails.PortLoopingErrors=6
    PerformanceSet "dual"[2] PortCounters.PortXmitDiscards=5
    PerformanceSet "dual"[2] PortXmitDiscardDetails.PortNeighborMTUDiscards=4
    PerformanceSet "dual"[2] PortCounters.LocalLinkIntegrityErrors=15
    PerformanceSet "gateway"[1] PortCounters.ExcessiveBufferOverrunErrors=2"#;

/// Hides the counts of data and packets, which each query raises.
pub fn without_traffic(text: &str) -> String {
    let is_traffic = |label: &str| label.starts_with("Port") && (label.ends_with("Data") || label.ends_with("Pkts"));
    let part = |part: &str| match part.split_once([':', ' ']) {
        Some((label, _)) if is_traffic(label) => format!("{label}\n"),
        _ => part.into(),
    };
    text.split_inclusive(['\n', '[']).map(part).collect()
}

fn perfquery_reads(simulator: Simulator) {
    let Some(mut lab) = Lab::managed(simulator, "") else { return };
    lab.console(ERRORS);
    let ports =
        ["", "{leaf1}", "{leaf1} 3", "{leaf1} 2-4", "{spine1} 1,4", "{dual2}", "{dual2} 255", "-G {gateway.guid} 1"];
    lab.same_after(&combinations(&[&["perfquery"], &["", "-x", "-a", "-l", "-a -l", "-xa"], &ports]), without_traffic);
    let groups = [
        "-D",
        "-E",
        "-E -D",
        "--oprcvcounters",
        "--flowctlcounters",
        "--vloppackets",
        "--vlopdata",
        "--vlxmitflowctlerrors",
        "--vlxmitcounters",
        "-X",
        "-T",
        "-c",
    ];
    lab.same_after(&combinations(&[&["perfquery -t 500"], &groups, &["{spine1} 1", "{dual2} 2"]]), without_traffic);
    lab.same("perfquery {leaf1} 4-2\nperfquery {leaf1} 9\nperfquery 0\nperfquery -t 100 999 1\nperfquery -C nosuch");
    assert_eq!(lab.json("perfquery -a {leaf1} 2-3", 0)["ports"][0]["counters"]["symbol_errors"], 65535);
}

fn ibqueryerrors_reports(simulator: Simulator) {
    let Some(mut lab) = Lab::managed(simulator, "") else { return };
    lab.same("ibqueryerrors");
    lab.console(ERRORS);
    lab.write("names", NAME_MAP);
    lab.write("limits", "# Limits\nSymbolErrorCounter=1000\n\nPortXmitWait=0x100000\n");
    lab.stock("ibnetdiscover --cache fabric").ok();
    let reports = [
        "",
        "-r",
        "-c",
        "--data",
        "--counters -r",
        "--switch",
        "--ca --router",
        "--skip-sl -R -o 4",
        "-s PortXmitWait,SymbolErrorCounter -c -s LinkDownedCounter,nonsense",
        "--threshold-file limits",
        "--threshold-file nosuch",
        "-r --node-name-map names",
        "--load-cache fabric -r",
        "-r -D 0,1",
        "-D 0,1,7",
        "--load-cache fabric -G {dual.guid}",
        "--load-cache fabric -D 0,1",
        "-C nosuch",
    ];
    lab.same_after(&combinations(&[&["ibqueryerrors"], &reports]), without_traffic);
    if simulator == Simulator::Ours {
        lab.same("ibqueryerrors -r -G {leaf2.guid}\nibqueryerrors -r -S {dual2.guid}");
    }

    // Stock reads each attribute of causes with the other's names.
    let report = lab.ours("ibqueryerrors --details").exits(1).stdout;
    assert!(report.contains("port 1: [PortRcvErrors == 7] [PortLoopingErrors == 6]\n"), "{report}");
    assert!(report.contains("[PortXmitDiscards == 5] [PortNeighborMTUDiscards == 4]"), "{report}");
    let json = lab.json("ibqueryerrors --router", 1);
    assert_eq!(json["ports"][0]["errors"], json!({"excessive_buffer_overruns": 2}));
    assert_eq!(json["summary"]["bad_ports"], 1);
}
