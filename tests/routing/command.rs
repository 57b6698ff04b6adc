//! `qpzero route` as its users run it.

use serde_json::{Value, json};
use support::{Run, qpzero};

fn verdict(arguments: &[&str], status: i32) -> Value {
    serde_json::from_str(&qpzero(&["route", "--json"]).args(arguments).run().exits(status).stdout).unwrap()
}

#[test]
fn a_full_tree_gets_a_clean_verdict_and_its_load_figures() {
    let said = verdict(&["fat-tree:8,3"], 0);
    for (key, expected) in [
        ("engine", json!("auto")),
        ("complete", json!(true)),
        ("loop_free", json!(true)),
        ("hosts", json!(128)),
        ("host_routes", json!(128 * 127)),
        ("max_hops", json!(4)),
        ("max_link_load", json!(128 - 4)),
    ] {
        assert_eq!(said[key], expected, "{key}");
    }
    let text = qpzero(&["route", "fat-tree:8,3"]).run().ok();
    assert!(text.ends_with("every switch and host reaches every LID; no credit loops\n"), "{text}");
}

#[test]
fn a_named_engine_with_a_loop_prints_it_and_exits_1() {
    let said = qpzero(&["route", "torus:6", "-R", "minhop"]).run().exits(1).stdout;
    assert!(said.contains("credit loop on lane 0 among host routes"), "{said}");
    assert!((1..=6).all(|switch| said.contains(&format!("\"switch-{switch}\""))), "{said}");
}

#[test]
fn a_fall_back_is_reported_with_its_reason() {
    let ran = qpzero(&["route", "torus:5x5", "-R", "ftree,nue"]).run().exits(0);
    assert!(ran.stderr.contains("ftree falls back to auto: the fabric is not a fat tree"), "{}", ran.stderr);
    assert!(ran.stderr.contains("nue is not built in"), "{}", ran.stderr);
}

#[test]
fn without_shows_what_a_failure_would_do() {
    for cable in ["leaf-2[5]", "leaf-2:5", "\"leaf-2\"[5]", "0x0200000000200001:5"] {
        let said = verdict(&["fat-tree:8,2", "--without", cable], 0);
        assert_eq!((&said["links"], &said["repair"]["max_link_load_before"]), (&json!(63), &json!(28)));
        // The leaf sent 7 hosts and the spine's own LID up that cable, and 7 leaves sent one host down it.
        assert!((15..40).contains(&said["repair"]["moved_entries"].as_u64().unwrap()), "{said}");
    }
    assert_eq!(verdict(&["fat-tree:8,2", "--without", "spine-1"], 0)["switches"], 11);
    assert_eq!(verdict(&["fat-tree:8,2", "--without", "leaf-1"], 1)["cut_off"].as_array().unwrap().len(), 4);
    let split = verdict(&["torus:6", "--without", "switch-1", "--without", "switch-4"], 1);
    assert_eq!((&split["islands"], &split["complete"]), (&json!(2), &json!(false)));
}

#[test]
fn dumped_tables_can_be_checked_and_routed_from() {
    let folder = support::tempdir().unwrap();
    let (path, lfts) = (folder.path().to_str().unwrap(), folder.path().join("opensm-lfts.dump"));
    let routed = verdict(&["torus:4x4", "--dump", path], 0);
    let checked = verdict(&["torus:4x4", "--tables", path], 0);
    assert_eq!((&checked["engine"], &checked["busiest_link"]), (&Value::Null, &routed["busiest_link"]));
    let reused = verdict(&["torus:4x4", "-R", "file", "-U", lfts.to_str().unwrap()], 0);
    assert_eq!((&reused["engine"], &reused["busiest_link"]), (&json!("file"), &routed["busiest_link"]));
    let stale = verdict(&["torus:4x4", "--without", "switch-1[3]", "--tables", path], 1);
    assert!(stale["problems"][0].as_str().unwrap().ends_with("port 3, which has no link"), "{stale}");
}

#[test]
fn a_real_sites_tables_are_checked() {
    let (Some(topology), Some(tables)) = (support::field("fabrics/plafrim.ports"), support::field("tables")) else {
        return;
    };
    let said = verdict(&[topology.to_str().unwrap(), "--tables", tables.to_str().unwrap()], 0);
    assert_eq!((&said["switches"], &said["notices"]), (&json!(9), &json!([])));
    let hosts = said["hosts"].as_u64().unwrap();
    assert_eq!(said["host_routes"], hosts * (hosts - 1));
}

#[test]
fn bad_input_exits_2_with_its_cause_and_writes_nothing() {
    let folder = support::tempdir().unwrap();
    std::fs::write(folder.path().join("bad"), "Switch 8 \"s\"\n[9] \"h\"[1]\n").unwrap();
    std::fs::write(folder.path().join("other"), "Unicast lids [0-1] of switch Lid 1 guid 0x1 ('x'):\n0x0001 000\n")
        .unwrap();
    for (arguments, cause) in [
        (&["bad"][..], "bad:2: \"s\" has no port 9"),
        (&["absent"], "cannot read absent"),
        (&["fat-tree:8"], "expected fat-tree:PORTS,LEVELS"),
        (&["demo", "-R", "ftre"], "unknown engine \"ftre\""),
        (&["demo", "-R", "updn", "-a", "bad"], "bad:1: \"Switch\" is not a GUID"),
        (&["demo", "--without", "leaf-9"], "--without leaf-9: no node has"),
        (&["demo", "--without", "leaf-1[12]"], "port 12 has no cable"),
        (&["demo", "--tables", "bad"], "bad:1: no tables found"),
        (&["demo", "--tables", "other"], "none of the 1 tables is for a switch of this topology"),
        (&["fat-tree:36,2", "--lmc", "7"], "try a smaller LMC"),
        (&["torus:5x5", "-R", "ftree,no_fallback"], "no routing engine succeeded: ftree: the fabric is not a fat tree"),
    ] {
        let ran = qpzero(&["route", "--dump", "out"]).args(arguments).current_dir(folder.path()).run().exits(2);
        assert!(ran.stderr.contains(cause) && ran.stdout.is_empty(), "{arguments:?}: {}", ran.stderr);
        assert!(!folder.path().join("out").exists());
    }
}
