//! Links that flap, are disabled, or are too small for IPoIB, on a fabric that has a manager.

use support::{Daemon, Run, wait_until};

use crate::patient::{Examine, Patient};

fn managed(topology: &str) -> (Daemon, Patient) {
    let patient = Patient::cold(topology);
    (patient.manage(patient.ours("sm -f sm.log")), patient)
}

#[test]
fn old_drops_count_from_five_on_and_a_saturated_wait_at_once() {
    let (_manager, mut patient) = managed("demo");
    patient.console("PerformanceSet \"leaf-2\"[5] PortCounters.LinkDownedCounter=4");
    patient.console("PerformanceSet \"leaf-2\"[6] PortCounters.PortXmitWait=4000000000");
    patient.doctor("").is_sound();
    for (port, assignment) in
        [(5, "LinkDownedCounter=5"), (12, "LinkDownedCounter=200"), (6, "PortXmitWait=0xffffffff")]
    {
        patient.console(&format!("PerformanceSet \"leaf-2\"[{port}] PortCounters.{assignment}"));
    }
    let verdict = patient.doctor("");
    verdict.names(("link-errors", "warning"), "often gone down", &["leaf-2:5", "leaf-2:12"]);
    verdict.names(("link-errors", "warning"), "PortXmitWait is saturated", &["leaf-2:6"]);
}

#[test]
fn long_counters_are_read_where_a_port_has_them() {
    let (_manager, mut patient) = managed("fat-tree:4,2,rate=4xHDR");
    patient.console("PerformanceSet \"leaf-2\"[1] PortCountersExtended.PortXmitWait=0x200000000");
    patient.console("PerformanceSet \"leaf-2\"[1] PortCountersExtended.SymbolErrorCounter=70000");
    let verdict = patient.doctor("");
    verdict.is_sound();
    verdict.names(("link-errors", "info"), "SymbolErrorCounter is 70000", &["leaf-2:1"]);
    patient.console("Noise \"leaf-2\"[1] 1000");
    patient.doctor("").names(("link-errors", "warning"), "SymbolErrorCounter is rising", &["leaf-2:1"]);
}

#[test]
fn a_flapping_link_is_named_whenever_the_doctor_looks() {
    let (_manager, mut patient) = managed("demo");
    patient.console("Flap \"leaf-3\"[5] 130 10000");
    for _ in 0..6 {
        let verdict = patient.ours("doctor --json --interval 0.3").verdict();
        // A query that the flap swallows makes other findings, but never a clean bill or a missing manager.
        assert!(verdict.status == Some(1) && verdict.json.to_string().contains("leaf-3"), "{:#}", verdict.json);
        assert!(verdict.of("no-sm").is_empty(), "{:#}", verdict.json);
    }
    wait_until("its counter is named", || patient.doctor("").json.to_string().contains("LinkDownedCounter"));
}

#[test]
fn a_disabled_uplink_is_named_and_an_unused_port_is_no_fault() {
    let (_manager, patient) = managed("demo");
    patient.ours("ibportstate -D 0,1 12 disable").run().ok();
    let verdict = patient.doctor("");
    verdict.is_sound();
    verdict.names(("port-disabled", "info"), "no earlier link", &["leaf-1:12"]);

    patient.ours("ibportstate -D 0,1 5 disable").run().ok();
    wait_until("the routes avoid it", || patient.doctor("").of("unreachable").is_empty());
    patient.doctor("").names(("port-disabled", "warning"), "`qpzero ibportstate -D 0,1 5 enable`", &["leaf-1:5"]);
    patient.write("saved.topo", &patient.ours("ibnetdiscover").run().ok());
    patient.doctor("--expect saved.topo").is_sound();

    patient.ours("ibportstate -D 0,1 5 enable").run().ok();
    wait_until("one flap is forgiven", || patient.doctor("").status == Some(0));
}

#[test]
fn a_cut_between_the_doctor_and_the_master_is_not_taken_for_its_absence() {
    let mut patient = Patient::cold("demo");
    // The manager would carry on through its second cable.
    patient.console("Unlink \"host-1\"[2]");
    let _manager = patient.manage(patient.ours("sm -f sm.log"));
    let on_host_9 = |patient: &Patient, line: &str| {
        let mut command = patient.ours(line);
        command.env("SIM_HOST", "host-9");
        command
    };
    let verdict = |patient: &Patient| on_host_9(patient, "doctor --json -t 50 --interval 0").verdict();
    for port in 5..=8 {
        on_host_9(&patient, &format!("ibportstate -D 0,1 {port} disable")).run().ok();
    }
    let cut_off = verdict(&patient);
    cut_off.names(("unreachable", "error"), "is Disabled, and leads to the master at LID 1", &[]);
    assert!(cut_off.of("no-sm").is_empty());
    for port in 5..=8 {
        on_host_9(&patient, &format!("ibportstate -D 0,1 {port} enable")).run().ok();
    }
    wait_until("the fabric is whole", || verdict(&patient).status == Some(0));

    patient.console("Silent \"leaf-1\"");
    verdict(&patient).names(("unreachable", "error"), "cuts this part of the fabric off", &[]);
    patient.console("Silent \"leaf-1\" off\nUnlink \"host-1\"");
    verdict(&patient).names(("no-sm", "warning"), "no subnet manager is master", &[]);
}

#[test]
fn links_below_their_ipoib_group_are_named() {
    let mut patient = Patient::cold("demo");
    patient.console("Limit \"host-3\" mtu 2048\nLimit \"leaf-1\"[5] mtu 1024\nDegrade \"host-4\"[1] 1xSDR");
    patient.write("partitions.conf", "Default=0x7fff, ipoib, mtu=5 : ALL=full;\n");
    let _manager = patient.manage(patient.ours("sm -f sm.log -P partitions.conf"));
    let verdict = patient.doctor("");
    verdict.names(("ipoib", "error"), "give partition 0x7fff `mtu=4`", &["leaf-1:3", "host-3:1"]);
    verdict.names(("ipoib", "error"), "`rate=2`", &["leaf-1:4", "host-4:1"]);
    verdict.names(("ipoib", "warning"), "drop its larger packets", &["leaf-1:5", "spine-1:1"]);
    assert_eq!(verdict.of("ipoib").len(), 3);
}
