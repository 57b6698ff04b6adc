//! The files that stock tools leave, read by `diff`, `route` and `map`.

use serde_json::{Value, json};
use support::{Run, field, have, qpzero};

use crate::patient::Patient;

fn changes(patient: &Patient, old: &str, new: &str) -> Vec<String> {
    let ran = patient.ours(&format!("diff --json {old} {new}")).run();
    let said: Value = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
    assert_eq!((ran.status, &*ran.stderr), (Some((said["same"] == false).into()), ""));
    said["differences"].as_array().unwrap().iter().map(|one| one["change"].as_str().unwrap().into()).collect()
}

#[test]
fn every_stock_tool_describes_the_same_fabric() {
    if !have(&["opensm", "iblinkinfo", "ibnetdiscover", "ibdiagnet"]) {
        return;
    }
    let real = field("fabrics/ufm-lab.topo");
    for topology in ["demo,rate=4xQDR"].into_iter().chain(real.iter().map(|file| file.to_str().unwrap())) {
        let mut patient = Patient::cold(topology);
        if topology.starts_with("demo") {
            patient.console("Describe \"host-2\" \"a} b: ==> {c\"");
        }
        patient.stock("opensm -o -D 0x43 -f osm.log --dump_files_dir .").run().ok();
        for (file, tool) in [("topo", "ibnetdiscover"), ("links", "iblinkinfo"), ("lines", "iblinkinfo -l -p")] {
            patient.write(file, &patient.stock(tool).run().ok());
        }
        for file in ["links", "lines", "opensm-subnet.lst"] {
            assert_eq!([changes(&patient, "topo", file), changes(&patient, file, "topo")], [[""; 0]; 2], "{file}");
        }
        let verdict = |line: &str| serde_json::from_str::<Value>(&patient.ours(line).run().ok()).unwrap();
        let expected = verdict("route --json topo --tables opensm-lfts.dump");
        let figures =
            |said: &Value| json!([said["complete"], said["host_routes"], said["mean_hops"], said["max_link_load"]]);
        assert_eq!(figures(&verdict("route --json opensm-subnet.lst --tables opensm.fdbs")), figures(&expected));
        assert_eq!(figures(&verdict("route --json links --tables opensm.fdbs")), figures(&expected));
        assert!(patient.ours("map opensm-subnet.lst --format svg").run().ok().contains("subnet manager: master"));

        patient.stock("ibdiagnet -o out -skip all").run();
        let mut changes = changes(&patient, "topo", "out/ibdiagnet.lst");
        // This ibdiagnet knows no speed above QDR.
        changes.retain(|change| change != "slower-link" || topology.ends_with("QDR"));
        assert_eq!(changes, [""; 0]);
        assert_eq!(figures(&verdict("route --json out/ibdiagnet.lst --tables out")), figures(&expected));
    }
}

#[test]
fn each_kind_of_change_is_named() {
    let mut patient = Patient::cold("demo");
    patient.console("Unlink \"host-16\"\nDegrade \"host-12\"[1] 1xFDR");
    patient.write("old", &patient.ours("ibnetdiscover").run().ok());
    patient.console("Unlink \"host-2\"\nLink \"host-2\"[1] \"leaf-3\"[12]\nUnlink \"host-6\"\nReLink \"host-16\"");
    patient.console("Degrade \"host-9\"[1] 1xFDR\nDegrade \"host-12\"[1] off\nDescribe \"host-10\" \"other\"");
    patient.write("new", &patient.ours("iblinkinfo").run().ok());
    let expected = "missing-node new-node changed-node missing-link new-link moved-link slower-link faster-link";
    assert_eq!(changes(&patient, "old", "new").join(" "), expected);
    assert!(patient.ours("diff old new").run().exits(1).stdout.starts_with("missing-node  \"host-6\" (0x"));
    assert_eq!(qpzero(&["diff", "demo", "demo"]).run().ok(), "Both have the same 22 nodes and 33 links.\n");
}

#[test]
fn a_file_that_is_cut_short_or_ambiguous_is_refused() {
    let mut patient = Patient::cold("demo");
    let refusal = |patient: &Patient, content: &str| {
        patient.write("file", content);
        patient.ours("route file").run().exits(2).stderr
    };
    let whole = patient.ours("iblinkinfo").run().ok();
    assert!(refusal(&patient, &whole[..whole.rfind("Switch:").unwrap()]).contains("has no line that leads back"));
    patient.ours("route demo --dump .").run().ok();
    let list = std::fs::read_to_string(patient.served.folder().join("opensm-subnet.lst")).unwrap();
    assert!(refusal(&patient, &list[..list.len() - 60]).contains("file:66: "));

    // Without LIDs, only descriptions tell the hosts on the same port of two switches apart.
    for (node, description) in [("host-2", "h"), ("host-6", "h"), ("leaf-1", "s"), ("leaf-2", "s")] {
        patient.console(&format!("Describe \"{node}\" \"{description}\""));
    }
    assert!(refusal(&patient, &patient.ours("iblinkinfo").run().ok()).contains("use iblinkinfo -l"));
    patient.write("lines", &patient.ours("iblinkinfo -l").run().ok());
    patient.write("topo", &patient.ours("ibnetdiscover").run().ok());
    assert!(changes(&patient, "topo", "lines").is_empty());
}
