//! The other places that set an mlx4 card's port types.

use std::path::Path;

use fabric::text;
use sysfs::{Card, Family, Os, describe};

use super::inventory::Inventory;
use crate::config::Config;

/// Where modprobe looks, first folder first (modprobe.d(5)).
const MODPROBE_FOLDERS: [&str; 5] =
    ["/etc/modprobe.d", "/run/modprobe.d", "/usr/local/lib/modprobe.d", "/usr/lib/modprobe.d", "/lib/modprobe.d"];

/// Each setting that concerns the card, as `FILE:LINE: what it says`.
pub fn settings(inventory: &Inventory, card: &Card) -> Vec<String> {
    if card.family != Family::Mlx4 {
        return Vec::new();
    }
    let path = |name| inventory.system.path(name);
    if inventory.system.os() == Os::FreeBsd {
        let prefix = format!("{}.mlx4_port", card.node);
        let files = ["/etc/sysctl.conf", "/etc/sysctl.conf.local"].into_iter();
        return files.flat_map(|name| search(&path(name), |line| line.starts_with(&prefix).then_some(line))).collect();
    }
    let mut found = modprobe(inventory);
    found.extend(search(&path("/proc/cmdline"), |line| word_with(line, "mlx4_core.port_type_array=")));
    let rdma_core = path("/etc/rdma/mlx4.conf");
    if rdma_core.canonicalize().ok() != inventory.config_path.canonicalize().ok() {
        found.extend(match Config::load_or_default(&rdma_core) {
            Ok(config) => config.card(card).map(|entry| config.error(entry, describe(&entry.ports)).to_string()),
            Err(error) => error.to_string().lines().next().map(String::from),
        });
    }
    found
}

fn modprobe(inventory: &Inventory) -> Vec<String> {
    let mut seen = std::collections::BTreeMap::new();
    for folder in MODPROBE_FOLDERS {
        for file in std::fs::read_dir(inventory.system.path(folder)).into_iter().flatten().flatten() {
            // A file hides those of its name in later folders.
            seen.entry(file.file_name()).or_insert(file.path());
        }
    }
    let files = seen.values().filter(|path| path.extension().is_some_and(|extension| extension == "conf"));
    // No other module has this parameter, so it is found on a continued line too.
    files.flat_map(|path| search(path, |line| word_with(line, "port_type_array="))).collect()
}

/// The kernel takes `-` for `_` in the names of modules and parameters.
fn word_with<'a>(line: &'a str, start: &str) -> Option<&'a str> {
    line.split_whitespace().find(|word| word.replace('-', "_").starts_with(start))
}

fn search(path: &Path, find: impl Fn(&str) -> Option<&str>) -> Vec<String> {
    let content = text::read(path, text::SETTINGS).unwrap_or_default();
    let hit = |(number, line): (usize, &str)| {
        let setting = find(line.split('#').next()?.trim())?;
        Some(text::printable(&format!("{}:{number}: {setting}", path.display())).into_owned())
    };
    text::lines(&content).filter_map(hit).collect()
}
