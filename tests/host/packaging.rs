//! The files that packages ship. tests/install installs them.

use std::fs;
use std::path::Path;

use daemon::config::Config;
use support::{Run, qpzero};

fn shipped(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("packaging").join(name)).unwrap()
}

#[test]
fn the_config_does_nothing_as_shipped_and_is_valid_once_uncommented() {
    let (text, path) = (shipped("qpzero.toml"), Path::new(""));
    assert_eq!(Config::parse(path, text.as_bytes()).unwrap(), Config::default());
    let uncommented = text.replace("\n# ", "\n## ").replace("\n#", "\n");
    let config = Config::parse(path, uncommented.as_bytes()).unwrap();
    assert!(config.cards.len() == 1 && config.sm.config.is_some() && config.socket_group.is_some(), "{config:?}");
}

#[test]
fn man_pages_and_completions_cover_nested_commands() {
    let folder = support::tempdir().unwrap();
    qpzero(&["generate"]).arg(folder.path()).run().ok();
    for name in ["man8/qpzero-port-set.8", "qpzero.bash", "qpzero.fish", "_qpzero"] {
        assert!(fs::read_to_string(folder.path().join(name)).unwrap().contains("persist"), "{name}");
    }
    for name in ["man8/qpzero-ctl.8", "man8/qpzero-ctl-reroute.8", "qpzero.bash", "qpzero.fish", "_qpzero"] {
        assert!(fs::read_to_string(folder.path().join(name)).unwrap().contains("reroute"), "{name}");
    }
    assert!(!folder.path().join("man8/qpzero-generate.8").exists());
}

#[test]
fn the_freebsd_port_has_the_workspace_s_version() {
    assert!(shipped("freebsd/Makefile").contains(concat!("DISTVERSION=\t", env!("CARGO_PKG_VERSION"), "\n")));
}

#[test]
fn systemd_waits_for_longer_than_we_wait_for_firmware() {
    let unit = shipped("linux/qpzero.service");
    for key in ["TimeoutStartSec=", "TimeoutStopSec="] {
        let minutes = unit.lines().find_map(|line| line.strip_prefix(key)?.strip_suffix("min")?.parse::<u64>().ok());
        // A load waits twice, and after a failure the kernel's driver waits too.
        assert!(60 * minutes.unwrap() > 3 * connectx::FIRMWARE_START_TIMEOUT.as_secs(), "{key}");
    }
}

#[test]
fn freebsd_has_loaded_its_drivers_before_the_service_takes_a_card() {
    let script = shipped("freebsd/files/qpzero.in");
    let required: Vec<_> =
        script.lines().find_map(|line| line.strip_prefix("# REQUIRE:")).unwrap().split(' ').collect();
    assert!(required.contains(&"kld") && required.contains(&"devmatch"), "{required:?}");
}

#[test]
fn the_tests_disable_an_opensm_that_they_installed_and_no_other() {
    // Functions stand in for the programs that would change this host.
    let script = r#"
        dpkg-query() { [[ ${*: -1} == "$PRESENT" ]] && echo installed; }
        sudo() { "$@"; }
        env() { echo "ran ${*:3}"; }
        systemctl() { :; }
        source "$0" opensm perftest
    "#;
    for (present, is_disabled) in [("perftest", true), ("opensm", false)] {
        let mut bash = std::process::Command::new("bash");
        bash.args(["-c", script, concat!(env!("CARGO_MANIFEST_DIR"), "/tests/obtain")]).env("PRESENT", present);
        let said = bash.run().exits(0).stdout;
        assert!(said.contains("ran apt-get install"), "{said}");
        assert_eq!(said.contains("ran systemctl disable opensm.service"), is_disabled, "{said}");
    }
}
