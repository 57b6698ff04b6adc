//! The doctor's remedies, pasted into a shell, and its names for nodes.

use std::process::Command;

use support::{Run, qpzero, qpzero_path, wait_until};

use crate::patient::{Examine, Patient};

/// Without `QPZERO_SOCKET`, so a command works only if it carries the doctor's own flags.
fn paste(command: &str) {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", command]).env_clear().env("PATH", qpzero_path().parent().unwrap()).run().ok();
}

#[test]
fn pasted_remedies_cure_their_findings() {
    let mut patient = Patient::cold("demo");
    let _manager = patient.manage(patient.ours("sm -f sm.log"));
    let socket = patient.served.folder().join("it's here");
    std::os::unix::fs::symlink(patient.served.socket(), &socket).unwrap();
    let doctor = || qpzero(&["doctor", "--json", "--interval", "0", "--socket"]).arg(&socket).verdict();
    for port in ["\"leaf-2\"[3]", "\"host-9\"[1]"] {
        patient.console(&format!("PerformanceSet {port} PortCounters.SymbolErrorCounter=65535"));
    }
    let verdict = doctor();
    let finding = verdict.of("link-errors")[0];
    let remedy = finding["remedy"].as_str().unwrap().split('`').nth(1).unwrap();
    assert!(remedy.ends_with(&format!(" -R {} 3", finding["ports"][0]["lid"])), "{finding:#}");
    paste(remedy);
    doctor().names(("link-errors", "warning"), "is saturated", &["host-9:1"]);
    paste(finding["commands"][1].as_str().unwrap());
    doctor().is_sound();

    patient.ours("ibportstate -D 0,1 2 width 1").run().ok();
    patient.ours("ibportstate -D 0,1 2 reset").run().ok();
    let mut narrow = None;
    wait_until("the narrow link is Active", || {
        narrow = Some(doctor()).filter(|now| now.of("no-sm").is_empty() && !now.of("link-degraded").is_empty());
        narrow.is_some()
    });
    let narrow = narrow.unwrap();
    narrow.of("link-degraded")[0]["commands"].as_array().unwrap().iter().for_each(|line| paste(line.as_str().unwrap()));
    wait_until("it is wide again", || {
        Some(doctor()).is_some_and(|now| now.json["links"] == 33 && now.of("link-degraded").is_empty())
    });
}

#[test]
fn a_remedy_asks_for_the_m_key_and_does_not_show_it() {
    let mut patient = Patient::cold("demo");
    patient.write("keyed.conf", "m_key 0x5ec2e7\nm_key_protection_level 2\n");
    patient.console("Degrade \"leaf-2\"[3] 1xFDR");
    patient.ours("sm -o -F keyed.conf -f sm.log").run().ok();
    let verdict = patient.doctor(&format!("-y 0x5ec2e7 --socket {}", patient.served.socket().display()));
    assert!(!verdict.json.to_string().contains("5ec2e7") && verdict.json["hardware"]["cables"][65].is_object());
    paste(&format!("echo 0x5ec2e7 | {}", verdict.of("link-degraded")[0]["commands"][0].as_str().unwrap()));
    wait_until("the link has retrained", || patient.doctor("-y 0x5ec2e7").json.to_string().contains("2 ports stuck"));
}

#[test]
fn long_counters_are_cleared_too() {
    let mut patient = Patient::up("fat-tree:4,2,rate=4xHDR");
    patient.console("PerformanceSet \"leaf-2\"[1] PortCountersExtended.SymbolErrorCounter=70000");
    let verdict = patient.doctor(&format!("--socket {}", patient.served.socket().display()));
    paste(verdict.of("link-errors")[0]["commands"][0].as_str().unwrap());
    assert!(patient.doctor("").of("link-errors").is_empty());
}

#[test]
fn every_command_goes_by_the_node_name_map() {
    let mut patient = Patient::up("demo");
    patient.write("saved.topo", &patient.ours("ibnetdiscover").run().ok());
    patient.write("names", "0x0200000000200000 \"rack-7\" # leaf-1\n");
    patient.console("Degrade \"leaf-1\"[3] 1xFDR\nTraffic \"leaf-1\"[5] 10");
    let verdict = patient.doctor("--node-name-map names --expect saved.topo");
    verdict.names(("link-degraded", "warning"), "\\\"rack-7\\\"", &["rack-7:3", "host-3:1"]);
    assert_eq!(verdict.of("cabling").len(), 1, "{:#}", verdict.json);
    for line in [
        "map --interval 0 --format svg",
        "map --format slurm",
        "map saved.topo --format dot",
        "monitor --once",
        "top -i 0.05",
        "route saved.topo --without rack-7[5] --without leaf-1[6] --without leaf-1[7]",
    ] {
        let said = patient.ours(line).args(["--node-name-map", "names"]).run().stdout;
        assert!(said.contains("rack-7") && !said.contains("leaf-1"), "{line}: {said}");
    }
    patient.write("names", "leaf-1 rack-7\n");
    assert!(patient.ours("doctor --node-name-map names").run().exits(2).stderr.contains("names:1: "));
}
