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
