//! The engines by name, and the settings that choose among them.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use fabric::text;

use crate::TableDump;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Auto,
    MinHop,
    UpDown,
    DownUp,
    FatTree,
    File,
}

/// Engines that `auto` stands in for: OpenSM's (osm_opensm.c: `static_routing_modules`), and the adaptive
/// and further ones that configurations of NVIDIA's subnet manager name.
const REPLACED: [&str; 15] = [
    "lash",
    "dor",
    "torus-2QoS",
    "nue",
    "sssp",
    "dfsssp",
    "ar_updn",
    "ar_ftree",
    "ar_minhop",
    "ar_dor",
    "ar_torus",
    "dfp",
    "dfp2",
    "kdor-hc",
    "chain",
];

impl Engine {
    pub const ALL: [Self; 6] = [Self::Auto, Self::MinHop, Self::UpDown, Self::DownUp, Self::FatTree, Self::File];

    /// The name that OpenSM's `routing_engine` gives it.
    pub fn name(self) -> &'static str {
        ["auto", "minhop", "updn", "dnup", "ftree", "file"][self as usize]
    }

    fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|engine| engine.name().eq_ignore_ascii_case(name))
    }

    /// Whether `name` means anything in [`Options::engines`].
    pub fn is_known(name: &str) -> bool {
        Self::named(name).is_some()
            || REPLACED.iter().chain(&["no_fallback"]).any(|known| known.eq_ignore_ascii_case(name))
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// How to route. Every engine connects all switches, so `connect_roots` needs no option.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// OpenSM's `routing_engine` list. `auto` follows the last, unless one of them is `no_fallback`.
    pub engines: Vec<String>,
    /// The top switches for `updn` and `ftree`.
    pub root_guids: Vec<u64>,
    /// The tables for `file`.
    pub tables: Option<Arc<TableDump>>,
}

impl Options {
    /// The engines that can run and the roots, as text that is the same however they were spelt.
    pub fn settings(&self) -> String {
        let engines = engines_to_try(&self.engines).0;
        let reached = engines.split_inclusive(|&engine| engine == Engine::Auto).next().unwrap_or_default();
        let names: Vec<_> = reached.iter().map(|engine| engine.name()).collect();
        let roots = BTreeSet::from_iter(&self.root_guids).into_iter().map(|guid| format!("root {guid:#018x}\n"));
        roots.fold(format!("routing_engine {}\n", names.join(",")), |text, line| text + &line)
    }
}

/// The engines that a `routing_engine` list stands for, and a notice for each name that is replaced or skipped.
pub(crate) fn engines_to_try(list: &[String]) -> (Vec<Engine>, Vec<String>) {
    let (mut engines, mut notices, mut last_resort) = (Vec::new(), Vec::new(), true);
    for name in list.iter().flat_map(|names| names.split([',', ' ', '\t'])).filter(|name| !name.is_empty()) {
        match Engine::named(name) {
            Some(engine) => engines.push(engine),
            None if name.eq_ignore_ascii_case("no_fallback") => last_resort = false,
            None if Engine::is_known(name) => {
                notices.push(format!("routing engine {name} is not built in; auto takes its place"));
                engines.push(Engine::Auto);
            }
            None => notices.push(format!("unknown routing engine \"{}\" is skipped", text::quotable(name))),
        }
    }
    if (last_resort || engines.is_empty()) && !engines.contains(&Engine::Auto) {
        engines.push(Engine::Auto);
    }
    (engines, notices)
}
