//! Runs the engines in the operator's order of preference, and lets only verified tables out.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use fabric::{NodeId, PortId, Topology, text};

use crate::engine::{self, Memory, Solution};
use crate::verify::verify_with_tree;
use crate::{MulticastTree, TableDump, Tables, is_sound, multicast};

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

/// Why there are no new tables.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("LID {lid} belongs to both {first} and {second}")]
    DuplicateLid { lid: u16, first: String, second: String },
    #[error("no routing engine succeeded: {}", .0.join("; "))]
    EnginesFailed(Vec<String>),
}

/// Verified tables, with no route missing.
#[derive(Clone)]
pub struct Routes {
    pub tables: Tables,
    pub engine: Engine,
    /// Whether these are the previous routes, changed only where they had to be.
    pub repaired: bool,
    /// What the operator should know, such as each fall-back and its reason.
    pub notices: Vec<String>,
    /// The credit loops that the operator's choice of engine has let in.
    pub warnings: Vec<String>,
    options: Options,
    tree_parents: Vec<Option<u8>>,
    memory: Memory,
}

impl fmt::Debug for Routes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Routes").field("engine", &self.engine).field("notices", &self.notices).finish_non_exhaustive()
    }
}

impl Routes {
    /// A switch's port towards the root of one spanning tree. Multicast on any part of that tree
    /// is verified to add no credit loop, unless there is a [warning](Self::warnings).
    pub fn tree_parent(&self, switch: NodeId) -> Option<u8> {
        self.tree_parents.get(switch.index()).copied().flatten()
    }

    /// The part of the spanning tree that joins these end ports of the topology that was routed.
    pub fn multicast_tree(&self, topology: &Topology, members: impl IntoIterator<Item = PortId>) -> MulticastTree {
        multicast::prune(topology, |switch| self.tree_parent(switch), members)
    }
}

/// Routes every LID of `topology` and verifies the result.
///
/// With `previous` routes made under the same options, whose switches are recognised by GUID, only
/// the routes that must move do.
pub fn route(topology: &Topology, options: &Options, previous: Option<&Routes>) -> Result<Routes, Error> {
    check_lids(topology)?;
    let (engines, mut notices) = engines_to_try(&options.engines);
    let previous = previous.filter(|previous| previous.options == *options && previous.engine != Engine::File);
    if let Some(previous) = previous {
        let repair = || engine::repair(topology, &previous.memory).ok_or("the fabric has more than doubled".to_owned());
        match verified(topology, options, previous.engine, repair) {
            Ok(routes) => return Ok(Routes { repaired: true, ..routes }),
            Err(reason) => notices.push(format!("routing anew instead of repairing: {reason}")),
        }
    }
    let mut failures = Vec::new();
    for (position, &engine) in engines.iter().enumerate() {
        match verified(topology, options, engine, || engine::solve(topology, engine, options)) {
            Ok(mut routes) => {
                routes.notices.splice(..0, notices);
                return Ok(routes);
            }
            Err(reason) => {
                let next = engines.get(position + 1);
                notices.extend(next.map(|next| format!("routing engine {engine} falls back to {next}: {reason}")));
                failures.push(format!("{engine}: {reason}"));
            }
        }
    }
    Err(Error::EnginesFailed(failures))
}

fn check_lids(topology: &Topology) -> Result<(), Error> {
    let mut owners = vec![None; usize::from(fabric::LAST_UNICAST_LID) + 1];
    for port in topology.end_ports() {
        for lid in topology[port].lids() {
            if let Some(first) = owners[usize::from(lid)].replace(port) {
                return Err(Error::DuplicateLid {
                    lid,
                    first: topology.port_name(first),
                    second: topology.port_name(port),
                });
            }
        }
    }
    Ok(())
}

fn engines_to_try(list: &[String]) -> (Vec<Engine>, Vec<String>) {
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

/// Runs an engine, surviving any fault in it, and has the verifier judge its tables.
fn verified(
    topology: &Topology,
    options: &Options,
    engine: Engine,
    solve: impl FnOnce() -> Result<Solution, String>,
) -> Result<Routes, String> {
    let solved = catch_unwind(AssertUnwindSafe(solve)).map_err(|_| "it stopped on an internal error")?;
    let Solution { tables, tree_parents, memory, notice } = solved?;
    // Every group's tree is a part of this one, so it answers for them all.
    let broadcast = multicast::prune(topology, |switch| tree_parents[switch.index()], topology.end_ports());
    let mut problems = Vec::new();
    if !is_sound(topology, &tables, &broadcast) {
        let (report, multicast_loop) = verify_with_tree(topology, &tables, &broadcast);
        problems = report.problems(topology);
        problems.extend(multicast_loop.map(|found| format!("with multicast, {}", found.describe(topology))));
        // These two run only when named, and promise no freedom from loops.
        if report.missing_routes > 0 || !matches!(engine, Engine::MinHop | Engine::File) {
            return Err(format!("its tables fail verification: {}", problems.join("; ")));
        }
    }
    let warn =
        |problem| format!("the tables of routing engine {engine} can deadlock, which those of auto cannot: {problem}");
    Ok(Routes {
        tables,
        engine,
        repaired: false,
        notices: notice.into_iter().collect(),
        warnings: problems.into_iter().map(warn).collect(),
        options: options.clone(),
        tree_parents,
        memory,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ring() -> Topology {
        let mut topology = fabric::generate("torus:6").unwrap();
        crate::assign_lids(&mut topology, None).unwrap();
        topology
    }

    #[test]
    fn an_engine_that_panics_has_merely_failed() {
        let failed = verified(&ring(), &Options::default(), Engine::Auto, || panic!("a fault in an engine"));
        assert_eq!(failed.unwrap_err(), "it stopped on an internal error");
    }

    #[test]
    fn looping_tables_are_refused_from_an_engine_that_promises_none() {
        let (topology, options) = (ring(), Options::default());
        let failed = verified(&topology, &options, Engine::Auto, || engine::solve(&topology, Engine::MinHop, &options));
        assert!(failed.unwrap_err().contains("fail verification: credit loop on lane 0"));
    }
}
