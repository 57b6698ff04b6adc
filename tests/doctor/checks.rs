//! One planted fault for each check. The paths start at `host-1` of the demo fabric, where `0,1` is `leaf-1`.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use mad::attr::{LinearForwardingTable, PKeyTable, SlToVlTable};
use support::{Run, Served, field, have, wait_until};

use crate::patient::{Examine, Patient};

#[test]
fn sound_fabrics_give_no_warning() {
    let files = ["ufm-lab.topo", "small-fdr10.topo"].map(|name| field(&format!("fabrics/{name}")));
    let files = files.iter().flatten().map(|file| file.to_str().unwrap());
    for topology in ["demo", "fat-tree:4,3", "torus:3x3", "dragonfly:4,2", "random:12,4"].into_iter().chain(files) {
        let patient = Patient::cold(topology);
        let _manager = patient.manage(patient.ours("sm -f sm.log"));
        patient.write("empty.conf", "");
        patient.doctor("").is_sound();
        patient.doctor(&format!("--expect {topology} -F empty.conf")).is_sound();
    }
}

#[test]
fn a_fabric_is_sound_under_opensm_on_either_simulator() {
    if !have(&["opensm", "ibsim"]) {
        return;
    }
    let patient = Patient::cold("demo");
    let _opensm = patient.manage(patient.stock("opensm -R ftree -f osm.log"));
    let verdict = patient.doctor("");
    assert_eq!(verdict.json["managers"][0]["reason"], "the only manager");
    assert!(verdict.of("qos-drift").is_empty() && verdict.of("partition").is_empty(), "{:#}", verdict.json);

    patient.write("one.topo", &fabric::write(&fabric::generate("fat-tree:8,1").unwrap()));
    let stock = Served::stock_ibsim(&patient.served.folder().join("one.topo"));
    let _opensm = stock.stock(&["opensm", "-f", "osm.log"]).env("SIM_HOST", "host-2").start();
    wait_until("the doctor is content", || stock.ours(&["doctor", "--interval", "0"]).run().status == Some(0));
}

#[test]
fn the_doctor_writes_nothing() {
    let mut patient = Patient::up("demo");
    patient.console(
        "Unlink \"host-5\"\nReLink \"host-5\"\nPerformanceSet \"leaf-1\"[2] PortCounters.PortRcvErrors=7\nDump",
    );
    assert_eq!(patient.doctor("").json, patient.doctor("").json);
    patient.doctor("").names(("link-errors", "info"), "PortRcvErrors is 7", &["leaf-1:2"]);
    patient.console("Dump");
    let output = patient.served.daemon.output();
    let dumps: Vec<_> = output.split("# Net status").skip(1).map(|dump| dump.split("#  dumped").next()).collect();
    assert_eq!(dumps[0], dumps[1]);
}

#[test]
fn no_sm() {
    let patient = Patient::cold("demo");
    patient.doctor("").names(("no-sm", "error"), "66 ports stuck in Initializing", &[]);
    patient.ours("sm -o -f sm.log").run().ok();
    patient.doctor("").names(("no-sm", "warning"), "the last master was at LID 1", &[]);
}

#[test]
fn ports_stuck_under_a_master() {
    let mut patient = Patient::cold("demo");
    let _manager = patient.manage(patient.ours("sm -f sm.log"));
    // The manager cannot reach this host's PortInfo, and nor can the doctor; the switch's end shows it.
    patient.console("Error \"host-3\" 100 0x15\nUnlink \"host-3\"\nReLink \"host-3\"");
    wait_until("it is named", || !patient.doctor("-t 20").of("no-sm").is_empty());
    patient.doctor("-t 50").names(("no-sm", "error"), "although there is a master", &[]);
}

#[test]
fn many_masters() {
    if !have(&["opensm"]) {
        return;
    }
    let patient = Patient::cold("demo");
    let opensm = |host: &str, key: u8| {
        patient.write(host, &format!("sm_key {key}\nignore_other_sm TRUE\nsweep_interval 0\nlog_file {host}.log\n"));
        patient.stock(&format!("opensm -d0 -F {host}")).env("SIM_HOST", host).start()
    };
    let _first = opensm("host-2", 1);
    wait_until("one is master", || patient.doctor("").of("no-sm").is_empty());
    let _second = opensm("host-9", 2);
    wait_until("both are", || {
        patient.doctor("").of("many-masters").iter().any(|finding| finding["severity"] == "error")
    });
    patient.doctor("").names(("many-masters", "error"), "2 subnet managers", &["host-2:1", "host-9:1"]);
}

#[test]
fn vl_mismatch() {
    if !have(&["ibportstate"]) {
        return;
    }
    let patient = Patient::up("demo");
    patient.stock("ibportstate -D 0,1 2 vls 2").run().ok();
    patient.doctor("").names(("vl-mismatch", "error"), "port 2 runs VL0-1, but", &["leaf-1:2", "host-2:1"]);
}

#[test]
fn sl_dropped_and_vl_starved_by_what_opensm_left() {
    if !have(&["opensm"]) {
        return;
    }
    let patient = Patient::cold("demo");
    patient.write("old.conf", "qos TRUE\nqos_sl2vl 0,15,2,2\nqos_vlarb_low 0:4,1:4\nqos_vlarb_high 0:4\n");
    patient.write("new.conf", "qos FALSE\n");
    patient.stock("opensm -o -F old.conf -f osm.log").run().ok();
    patient.stock("opensm -o -F new.conf -f osm.log").run().ok();
    let verdict = patient.doctor("");
    verdict.names(("vl-starved", "warning"), "VL 2 has no arbitration weight", &[]);
    assert!(verdict.of("sl-dropped").is_empty(), "nobody uses SL 1");
    let verdict = patient.doctor("--sl 1,3 -F new.conf");
    verdict.names(("sl-dropped", "error"), "SL 1 is in use, but maps to VL15", &[]);
    verdict.names(("vl-starved", "error"), "VL 2", &[]);
    verdict.names(("qos-drift", "warning"), "differ from the configuration: 0,15,2,2", &[]);
    assert!(patient.doctor("-F old.conf").of("qos-drift").is_empty());
}

#[test]
fn an_sl_that_the_administrator_hands_out_is_in_use() {
    let patient = Patient::cold("demo");
    patient.write("partitions.conf", "Default=0x7fff,ipoib,sl=5 : ALL=full;\n");
    patient.write("qos.conf", "qos TRUE\nqos_ca_sl2vl 0,1,2,3,4,15\n");
    let _manager = patient.manage(patient.ours("sm -f sm.log -F qos.conf -P partitions.conf"));
    patient.doctor("").names(("sl-dropped", "error"), "SL 5 is in use", &[]);
}

#[test]
fn one_stale_port_pair() {
    let patient = Patient::up("demo");
    patient.rewrite(&[1], 0x0304, |map: &mut SlToVlTable| map.set(0, 9));
    let verdict = patient.doctor("");
    verdict.names(("qos-drift", "warning"), "differ from those of like ports: 9,1,2", &["leaf-1:4"]);
    verdict.names(("sl-dropped", "error"), "VL9, which is not operational", &["leaf-1:4"]);
    verdict.names(("sl-dropped", "error"), "from input 3", &["leaf-1:4"]);
}

#[test]
fn credit_loop() {
    if !have(&["opensm"]) {
        return;
    }
    let patient = Patient::cold("torus:6");
    patient.stock("opensm -o -R minhop -f osm.log").run().ok();
    patient.doctor("").names(("credit-loop", "error"), "among host routes", &[]);
}

#[test]
fn unreachable() {
    let mut patient = Patient::up("demo");
    let host: serde_json::Value =
        serde_json::from_str(&patient.ours("ibstat --json").env("SIM_HOST", "host-3").run().ok()).unwrap();
    let lid = host["devices"][0]["ports"][0]["lid"].as_u64().unwrap_or_else(|| panic!("{host}"));
    patient.rewrite(&[1], 0, |table: &mut LinearForwardingTable| table.set(lid as usize, 255));
    patient.doctor("-t 50").names(("unreachable", "error"), "has no entry for it", &["host-3:1", "leaf-1:0"]);
    patient.console("Silent \"host-8\"");
    patient.doctor("-t 50").names(("unreachable", "error"), "do not answer", &["leaf-2:4"]);
}

#[test]
fn link_degraded() {
    let mut patient = Patient::up("demo");
    patient.console("Degrade \"leaf-1\"[3] 1xFDR\nDegrade \"leaf-1\"[4] 4xDDR");
    let verdict = patient.doctor("");
    verdict.names(
        ("link-degraded", "warning"),
        "1xFDR, though both ends have 4xFDR enabled",
        &["leaf-1:3", "host-3:1"],
    );
    verdict.names(("link-degraded", "warning"), "4xDDR, though", &["leaf-1:4", "host-4:1"]);
    if have(&["ibportstate"]) {
        patient.stock("ibportstate -D 0,1 2 width 1").run().ok();
        patient.stock("ibportstate -D 0,1 2 reset").run().ok();
        wait_until("the link is back", || patient.doctor("").json["links"] == 33);
        patient.doctor("").names(
            ("link-degraded", "info"),
            "support 4xFDR, but it is not enabled",
            &["leaf-1:2", "host-2:1"],
        );
    }
}

#[test]
fn a_link_slower_than_its_like() {
    let mut topology = fabric::generate("demo").unwrap();
    let port = topology.find("leaf-1").unwrap().port(3);
    let peer = topology.disconnect(port).unwrap();
    topology.connect(port, peer, fabric::parse_rate("4xQDR").unwrap()).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, fabric::write(&topology)).unwrap();
    let verdict = Patient::cold(file.path().to_str().unwrap()).doctor("");
    verdict.names(("link-degraded", "warning"), "while 16 like links run at 4xFDR", &["leaf-1:3", "host-3:1"]);
}

#[test]
fn link_errors() {
    let mut patient = Patient::up("demo");
    patient.console("Noise \"leaf-2\"[3] 100\nPerformanceSet \"host-9\"[1] PortCounters.LinkDownedCounter=255");
    let verdict = patient.doctor("");
    verdict.names(("link-errors", "warning"), "SymbolErrorCounter is rising", &["leaf-2:3"]);
    verdict.names(("link-errors", "warning"), "LinkDownedCounter is saturated", &["host-9:1"]);
    patient.console("Error \"leaf-2\"[3] 100");
    patient.doctor("-t 50").names(("link-errors", "warning"), "leads to a node that does not answer", &["leaf-2:3"]);
}

#[test]
fn duplicate_guid() {
    let mut patient = Patient::up("demo");
    patient.console("Guid \"host-16\" \"host-3\"");
    patient.doctor("").names(("duplicate-guid", "error"), "is in two places", &["host-3:1", "leaf-1:3", "leaf-4:4"]);
}

#[test]
fn duplicate_lid() {
    if !have(&["ibportstate"]) {
        return;
    }
    let patient = Patient::up("demo");
    for path in ["0,1,2", "0,1,3"] {
        patient.stock(&format!("ibportstate -D {path} 1 lid 99")).run().ok();
    }
    patient.doctor("-t 50").names(("duplicate-lid", "error"), "LID 99", &["host-2:1", "host-3:1"]);
}

#[test]
fn partition() {
    let patient = Patient::cold("demo");
    patient.write("partitions.conf", "Default=0x7fff : ALL=full;\nStorage=0x10 : ALL_CAS=limited;\n");
    let _manager = patient.manage(patient.ours("sm -s 0 -f sm.log -P partitions.conf"));
    patient.doctor("").names(("partition", "warning"), "0x0010 has only limited members", &[]);
    patient.rewrite(&[1, 3], 0, |keys: &mut PKeyTable| *keys = [0x8022].into_iter().collect());
    let verdict = patient.doctor("-t 50");
    verdict.names(("partition", "error"), "share no partition with the subnet manager", &["host-3:1", "host-1:1"]);
    verdict.names(
        ("partition", "error"),
        "0x8022, but the switch port before them blocks it",
        &["host-3:1", "leaf-1:3"],
    );
}

#[test]
fn cabling() {
    let mut patient = Patient::cold("demo");
    patient.write("saved.topo", &patient.ours("ibnetdiscover").run().ok());
    patient.console("Unlink \"host-2\"\nLink \"host-2\"[1] \"leaf-3\"[12]\nUnlink \"host-6\"\nUnlink \"spine-1\"[1]");
    patient.console("Link \"leaf-1\"[12] \"leaf-4\"[12]\nDegrade \"host-9\"[1] 1xFDR\nGuid \"host-10\" 0x99");
    let verdict = patient.doctor("--expect saved.topo");
    verdict.names(("cabling", "warning"), "lead elsewhere", &["host-2:1", "leaf-1:2", "leaf-3:12"]);
    verdict.names(("cabling", "warning"), "nodes of the saved topology are missing", &["host-6:1", "leaf-2:2"]);
    verdict.names(("cabling", "warning"), "links of the saved topology are missing", &["spine-1:1", "leaf-1:5"]);
    verdict.names(("cabling", "warning"), "not in the saved topology", &["leaf-1:12", "leaf-4:12"]);
    verdict.names(("cabling", "warning"), "runs at 1xFDR, not 4xFDR", &["host-9:1", "leaf-3:1"]);
    verdict.names(("cabling", "info"), "another GUID", &["host-10:1"]);
    patient.write("bad.topo", "Switch 8 \"a\"\n[9] \"b\"[1]\n");
    assert!(patient.ours("doctor --expect bad.topo").run().exits(2).stderr.contains("bad.topo:2:"));
}

#[test]
fn a_topology_just_saved_is_as_expected_whatever_the_names() {
    let mut patient = Patient::up("demo");
    patient.console("Describe \"host-4\" \"café\"");
    patient.write("saved.topo", &patient.ours("ibnetdiscover").run().ok());
    assert_eq!(patient.doctor("--expect saved.topo").of("cabling").len(), 0);
}

#[test]
fn a_list_of_ports_is_as_expected_though_nodes_share_a_description() {
    let mut patient = Patient::cold("demo");
    patient.console(&Vec::from_iter((1..=16).map(|host| format!("Describe \"host-{host}\" \"HCA-1\""))).join("\n"));
    patient.write("saved.ports", &patient.ours("ibnetdiscover --ports").run().ok());
    assert_eq!(patient.doctor("--expect saved.ports").of("cabling"), [&serde_json::Value::Null; 0]);
    patient.console(
        "Unlink \"host-2\"\nUnlink \"host-3\"\nLink \"host-2\"[1] \"leaf-1\"[3]\nLink \"host-3\"[1] \"leaf-1\"[2]",
    );
    let verdict = patient.doctor("--expect saved.ports");
    verdict.names(("cabling", "warning"), "lead elsewhere", &[]);
    assert_eq!(verdict.of("cabling").len(), 1, "{:#}", verdict.json);
}

#[test]
fn a_real_sites_list_of_ports_is_as_expected() {
    let Some(file) = field("fabrics/plafrim.ports") else { return };
    let patient = Patient::cold(file.to_str().unwrap());
    patient.write("saved.ports", &patient.ours("ibnetdiscover --ports").run().ok());
    for saved in ["saved.ports", file.to_str().unwrap()] {
        assert_eq!(patient.doctor(&format!("--expect {saved}")).of("cabling"), [&serde_json::Value::Null; 0]);
    }
}

#[test]
fn what_could_not_be_read_is_not_called_sound() {
    let mut patient = Patient::cold("demo");
    let _manager = patient.manage(patient.ours("sm -s 0 -f sm.log"));
    for (node, attribute, check, words) in [
        ("host-3", "0x12", "link-errors", "counters could not be read"),
        ("host-3", "0x16", "unreachable", "P_Key tables could not be read"),
        ("host-3", "0x17", "unreachable", "QoS tables could not be read"),
        ("host-1", "0x35", "unreachable", "the subnet administrator fails queries"),
    ] {
        patient.console(&format!("Error \"{node}\" 100 {attribute}"));
        let verdict = patient.ours("doctor --json -t 50 --interval 0").env("SIM_HOST", "host-2").verdict();
        verdict.names((check, "warning"), words, &[]);
        patient.console(&format!("Error \"{node}\" 0"));
    }
}

#[test]
fn a_partition_at_index_0_hides_no_counters() {
    let patient = Patient::cold("demo");
    patient.write("partitions.conf", "Default=0x7fff, ipoib : ALL=full;\nOwn=0x10, indx0 : SELF=full;\n");
    let _manager = patient.manage(patient.ours("sm -f sm.log -P partitions.conf"));
    patient.doctor("").is_sound();
}

#[test]
fn two_subnets_of_one_host_with_one_prefix() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let switch = |name, port| format!("Switch 4 \"{name}\"\n[1] \"both\"[{port}]\n\n");
    std::fs::write(
        &file,
        format!("Hca 2 \"both\"\n[1] \"a\"[1]\n[2] \"b\"[1]\n\n{}{}", switch("a", 1), switch("b", 2)),
    )
    .unwrap();
    let patient = Patient::cold(file.path().to_str().unwrap());
    let manager = patient.manage(patient.ours("sm -f sm.log"));
    wait_until("both subnets are up", || !patient.doctor("").of("local-port").is_empty());
    patient.doctor("").names(("local-port", "warning"), "ibsim0 port 2 is not on this subnet", &["both:1"]);
    drop(manager);
    let second = patient.ours("ibstat -p").run().ok().lines().nth(1).unwrap().to_owned();
    patient.write("second.conf", &format!("guid {second}\nsubnet_prefix 0xfe80000000000001\n"));
    patient.ours("sm -o -f sm.log -F second.conf").run().ok();
    assert!(patient.doctor("").of("local-port").is_empty());
}

/// A port in the wrong mode and a narrow PCIe link need a sysfs tree, and are tested beside the check.
#[test]
fn local_port() {
    let mut patient = Patient::cold("demo");
    patient.console("Unlink \"host-1\"");
    patient.doctor("").names(("local-port", "error"), "ibsim0 port 1 is Down", &[]);

    std::fs::set_permissions(patient.served.socket(), std::fs::Permissions::from_mode(0o000)).unwrap();
    let mut doctor = patient.ours("doctor");
    if nix::unistd::geteuid().is_root() {
        // Another user may not be able to enter the build folder.
        let copy = patient.served.folder().join("qpzero");
        std::fs::copy(support::qpzero_path(), &copy).unwrap();
        std::fs::set_permissions(patient.served.folder(), std::fs::Permissions::from_mode(0o755)).unwrap();
        doctor = std::process::Command::new("sh");
        doctor.args(["-c", "until \"$0\" --version; do sleep 0.1; done; exec \"$0\" doctor"]).arg(copy);
        doctor.env("QPZERO_SOCKET", patient.served.socket()).uid(65534);
    }
    assert!(doctor.run().exits(1).stdout.contains("error[local-port]: this user may not use the service"));
}
