//! `qpzero ctl`'s commands and the manager's metrics, as an operator uses them.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use support::{Daemon, Run, Served, wait_until};

use crate::{count, sm, twins};

fn up(served: &Served, flags: &[&str]) -> Daemon {
    let mut manager = sm(served, flags).start();
    manager.wait_for("SUBNET UP");
    manager
}

fn ctl(served: &Served, words: &[&str]) -> support::Ran {
    served.ours(&[&["ctl"], words].concat()).run()
}

fn status(served: &Served) -> Value {
    serde_json::from_str::<Value>(&ctl(served, &["status", "--json"]).stdout).unwrap()["subnets"][0].clone()
}

#[test]
fn nodes_are_named_in_every_way_and_a_wrong_name_changes_nothing() {
    let served = Served::qpzero(&["sim", "demo"]);
    let topology = fabric::generate("demo").unwrap();
    let [one, two] = ["spine-1", "spine-2"].map(|name| topology[topology.find(name).unwrap()].guid);
    fs::write(served.folder().join("theirs"), format!("{one:#x} \"rack 4\"\n")).unwrap();
    fs::write(served.folder().join("mine"), format!("{two:#x} \"top [b]\"\n")).unwrap();
    let manager = up(&served, &["--node-name-map", "theirs"]);
    for name in [
        "spine-1",
        "rack 4",
        &format!("{one:#018x}"),
        &format!("S-{one:016x}"),
        "\"rack 4\"[1]",
        "top [b]",
        "top [b][2]",
    ] {
        let said = ctl(&served, &["drain", name, "--node-name-map", "mine"]).ok();
        assert!(said.starts_with("drained: \"rack 4\"") || said.starts_with("drained: \"top [b]\""), "{said}");
        assert_eq!(status(&served)["drained"][0]["state"], "out");
        ctl(&served, &["--node-name-map", "mine", "undrain", name]).ok();
    }
    assert_eq!(count(&manager, " drained: \"rack 4\""), 5);
    for (words, code, why) in [
        (&["drain", "spine-1", "spine-9"][..], 2, "no node is called spine-9"),
        (&["drain", "spine-1[99]"], 2, "the last port of"),
        (&["undrain", "spine-1"], 2, "is not drained"),
        (&["drain", "spine-1", "spine-2"], 1, "would cut off \"host-"),
        (&["drain", "leaf-1", "--dry-run"], 1, "would cut off \"host-1\""),
        (&["handover"], 1, "no standby can take over"),
    ] {
        let ran = ctl(&served, words).exits(code);
        assert!(ran.stderr.contains(why) && ran.stdout.is_empty(), "{ran:?}");
    }
    assert_eq!(status(&served)["drained"], json!([]));
}

#[test]
fn a_reload_says_what_changed_or_why_not_and_a_dry_run_applies_nothing() {
    let served = twins(&["sim"]);
    let write = |name: &str, text: &str| fs::write(served.folder().join(name), text).unwrap();
    write("rules", "Default=0x7fff, ipoib: ALL=full;\n");
    let _manager = up(&served, &["-P", "rules"]);
    assert!(ctl(&served, &["reload"]).ok().starts_with("the configuration has not changed\n0 entries moved"));
    write("rules", "Default=0x7fff, ipoib: ALL=full;\nStorage=0x5: ALL_CAS=full;\n");
    write("opensm.conf", "qos_policy_file (null)\nsubnet_timeout 17\nsa_key 0x5ec2e7\nsweep_intervall 3\n");
    let has_the_key = || served.ours(&["smpquery", "-D", "pkeys", "0"]).run().ok().contains("0x8005");

    let dry: Value = serde_json::from_str(&ctl(&served, &["reload", "--dry-run", "--json"]).ok()).unwrap();
    assert_eq!((dry["subnets"][0]["p_key_changes"].as_array().unwrap().len(), has_the_key()), (4, false));
    let beside = sm(&served, &["-P", "rules", "--dry-run"]).run().ok();
    assert!(
        beside.contains("0 links would restart, 4 ports would get other P_Keys, and 0 entries would move"),
        "{beside}"
    );
    let said = ctl(&served, &["reload"]).ok();
    let changes = [
        "sa_key changes",
        "subnet_timeout: 18 -> 17",
        "rules:2: + Storage=0x5: ALL_CAS=full;",
        "opensm.conf:4: sweep_intervall has no effect",
    ];
    assert!(said.lines().take(4).eq(changes) && dry["changes"] == json!(changes) && has_the_key(), "{said}");

    write("rules", "Default=0x7fff, ipoib: ALL=full;\nStorage=0x5: ALL_C");
    let refusal = ctl(&served, &["reload"]).exits(1).stderr;
    assert!(refusal.contains("stays as it was: rules:2") && has_the_key(), "{refusal}");
}

#[test]
fn the_service_reloads_on_command_too() {
    let folder = support::tempdir().unwrap();
    let config = folder.path().join("qpzero.toml");
    fs::write(&config, "[sm]\nenabled = true\n").unwrap();
    let served = Served::qpzero(&["up", "--sim", "--config", config.to_str().unwrap()]);
    assert_eq!(status(&served)["role"], "master");
    fs::write(folder.path().join("sm.conf"), "sm_priority 7\npartition_config_file /dev/null\n").unwrap();
    fs::write(&config, "[sm]\nenabled = true\nconfig = \"sm.conf\"\n").unwrap();
    for (flags, priority) in [(&["reload", "--dry-run"][..], 0), (&["reload"], 7)] {
        let said = ctl(&served, flags).ok();
        assert!(said.contains(":3: + config = ") && said.contains("sm_priority: 0 -> 7"), "{said}");
        assert_eq!(status(&served)["priority"], priority);
    }
}

#[test]
fn sigterm_leaves_the_subnet_with_its_standby() {
    let served = twins(&["sim"]);
    let at = |host: &str, flags: &[&str]| sm(&served, flags).env("SIM_HOST", host).env("OSM_CACHE_DIR", host).start();
    let mut master = at("a", &["-p", "9"]);
    master.wait_for("SUBNET UP");
    let mut standby = at("b", &[]);
    standby.wait_for("standing by");
    let of_master = || served.ours(&["ctl", "status"]).env("OSM_CACHE_DIR", "a").run().stdout;
    wait_until("the master knows of it", || of_master().contains("port 1: standby, priority 0, qpzero"));
    master.stop().ok();
    standby.wait_for("hands over");
    standby.wait_for("SUBNET UP");
    assert_eq!(count(&standby, "has stopped answering"), 0);
}

#[test]
fn the_metrics_count_what_the_manager_does_and_pass_promtool() {
    let mut served = Served::qpzero(&["sim", "demo"]);
    let manager = up(&served, &["--metrics", "127.0.0.1:0"]);
    let address = manager.output().split("http://").nth(1).unwrap().split('/').next().unwrap().to_owned();
    let scrape = || {
        let (mut stream, mut response) = (TcpStream::connect(&address).unwrap(), String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut response)).unwrap();
        response.split_once("\r\n\r\n").unwrap().1.to_owned()
    };
    let value = |name: &str| {
        let line =
            scrape().lines().find(|line| line.starts_with("qpzero_sm_") && line.contains(name)).unwrap().to_owned();
        line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()
    };
    let drained: Value = serde_json::from_str(&ctl(&served, &["drain", "spine-1", "--json"]).ok()).unwrap();
    assert_eq!(["role=\"master\"", "role=\"standby\"", "drained"].map(value), [1.0, 0.0, 1.0]);
    assert_eq!(drained["moved"].as_f64(), Some(value("moved_routes_total")));
    let before = ["traps", "sa_requests", "sweeps", "smps"].map(|name| (name, value(name)));
    served.ours(&["saquery", "-c"]).run().ok();
    served.daemon.type_line("Unlink \"host-9\"");
    wait_until("all have risen", || before.iter().all(|(name, before)| value(name) > *before));
    if support::have(&["promtool"]) {
        fs::write(served.folder().join("scrape"), scrape()).unwrap();
        std::process::Command::new("sh")
            .args(["-c", "promtool check metrics <scrape"])
            .current_dir(served.folder())
            .run()
            .ok();
    }
}

#[test]
fn the_commands_of_the_page_work() {
    let mut blocks: Vec<_> = include_str!("../../docs/operating.md")
        .split("```sh\n")
        .skip(1)
        .filter_map(|rest| rest.split("```").next())
        .collect();
    blocks.rotate_right(1);
    let (folder, ours) = (support::tempdir().unwrap(), support::qpzero_path());
    let path = format!("{}:{}", ours.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let ran = std::process::Command::new("sh")
        .args(["-c", &blocks.concat()])
        .env("PATH", path)
        .current_dir(folder.path())
        .run()
        .exits(0);
    for said in [
        "(dry run) drained: \"leaf-3\"",
        "undrained: \"spine-1\"",
        "0 links would restart, 0 ports would get other P_Keys, and 0 entries",
        "has taken over",
    ] {
        assert!(ran.stdout.contains(said), "no {said:?} in {ran:?}");
    }
}
