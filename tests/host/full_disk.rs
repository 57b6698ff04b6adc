//! A write that fails loses no earlier state. Here a limit on the size of files stands for the disk; tests/guest_host
//! fills a real one.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use support::{Ran, Run, Served, qpzero};

/// Room for nothing, and for the start of a file.
const BLOCKS: [u32; 2] = [0, 1];

/// Runs a command after some shell commands, in the same folder and environment.
fn after(prelude: &str, command: &Command) -> Ran {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{prelude}; exec \"$@\""), "sh"]).arg(command.get_program()).args(command.get_args());
    shell.current_dir(command.get_current_dir().unwrap_or(Path::new(".")));
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => shell.env(name, value),
            None => shell.env_remove(name),
        };
    }
    shell.run()
}

fn cramped(blocks: u32, command: &Command) -> Ran {
    after(&format!("trap '' XFSZ; ulimit -f {blocks}"), command)
}

/// Every name in a folder, hidden ones too, with its content.
fn contents(folder: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).ok())).collect()
}

#[test]
fn a_command_that_cannot_write_its_file_says_so_and_leaves_the_earlier_one() {
    let served = Served::qpzero(&["up", "--sim"]);
    let config = format!("{}[[card]]\nmatch = \"*\"\nports = [\"ib\", \"ib\"]\n", "# comment\n".repeat(200));
    for name in ["saved", "opensm-subnet.lst", "opensm-lfts.dump", "qpzero.toml"] {
        fs::create_dir_all(served.folder().join("files")).unwrap();
        fs::write(served.folder().join("files").join(name), &config).unwrap();
    }
    let before = contents(&served.folder().join("files"));
    for arguments in [
        &["ibnetdiscover", "files/saved"][..],
        &["ibnetdiscover", "files/new"],
        &["ibnetdiscover", "--cache", "files/saved"],
        &["map", "--format", "svg", "--output", "files/saved"],
        &["sm", "--create-config", "files/saved"],
        &["route", "demo", "--dump", "files"],
        &["port", "set", "ib", "eth", "--save", "--config", "files/qpzero.toml"],
    ] {
        for blocks in BLOCKS {
            let ran = cramped(blocks, &served.ours(arguments));
            let said = ran.stdout + &ran.stderr;
            assert!(
                ran.status.is_some_and(|status| status != 0) && said.contains("too large"),
                "{arguments:?}: {said}"
            );
            assert!(contents(&served.folder().join("files")) == before, "{arguments:?}");
        }
    }
}

#[test]
fn a_manager_that_can_store_nothing_keeps_its_files_and_brings_the_subnet_up() {
    let served = Served::qpzero(&["sim", "fat-tree:8,2"]);
    let manager = |settings: &str| {
        fs::write(served.folder().join("opensm.conf"), settings).unwrap();
        let mut command = served.ours(&["sm", "--once", "-F", "opensm.conf", "-D", "0x43", "-f", "state/log"]);
        command.env("OSM_CACHE_DIR", "state").env("OSM_TMP_DIR", "state");
        command
    };
    let state = served.folder().join("state");
    fs::create_dir(&state).unwrap();
    manager("m_key 0x11\n").run().ok();
    let before = contents(&state);
    for name in ["guid2lid", "guid2mkey", "opensm-subnet.lst", "opensm-lfts.dump"] {
        assert!(before.contains_key(&state.join(name)), "{name}");
    }
    for blocks in BLOCKS {
        let log = cramped(blocks, &manager(&format!("m_key 0x2{blocks}\nlmc {}\n", blocks + 1))).exits(0).stderr;
        for words in ["SUBNET UP", "guid2lid", "guid2mkey", "dump files"] {
            assert!(log.contains(words), "{log}");
        }
        let mut now = contents(&state);
        now.insert(state.join("log"), before[&state.join("log")].clone());
        assert!(now == before);
    }
}

#[test]
fn output_that_is_lost_is_a_failure() {
    let served = Served::qpzero(&["up", "--sim"]);
    for arguments in [&["ibnetdiscover"][..], &["ibstat", "--json"], &["map"], &["port", "show"], &["route", "demo"]] {
        let ran = after("exec >/dev/full", &served.ours(arguments));
        assert!(ran.status != Some(0) && ran.stderr.contains("No space left"), "{arguments:?}: {ran:?}");
    }
}

#[test]
fn a_log_that_is_lost_stops_nothing() {
    assert!(after("exec 2>/dev/full", &qpzero(&["up", "--once", "--sim"])).ok().contains("links Active"));
    after("exec 2>/dev/full", &qpzero(&["up", "--once", "--sim", "absent.topo"])).exits(2);
}
