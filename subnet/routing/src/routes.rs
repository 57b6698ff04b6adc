//! Runs the engines in the operator's order of preference, and lets only verified tables out.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fabric::{NodeId, PortId, Topology};

use crate::engine::{self, History, Installed, Solution};
use crate::options::engines_to_try;
use crate::verify::{Proof, verify_with_tree};
use crate::{Engine, MulticastTree, NO_ROUTE, Options, Tables, is_sound, multicast};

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
    history: History,
}

impl fmt::Debug for Routes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Routes").field("engine", &self.engine).field("notices", &self.notices).finish_non_exhaustive()
    }
}

impl Routes {
    /// `solution` must have passed the verifier.
    fn new(options: &Options, engine: Engine, solution: Solution) -> Self {
        let Solution { tables, tree_parents, history, notice } = solution;
        let (notices, options) = (notice.into_iter().collect(), options.clone());
        Self { tables, engine, repaired: false, notices, warnings: Vec::new(), options, tree_parents, history }
    }

    /// Whether `options` ask for what these routes were made with.
    pub fn follow(&self, options: &Options) -> bool {
        self.options.settings() == options.settings() && self.options.tables == options.tables
    }

    /// Whether the switch with this GUID has routes here, or had them before it failed.
    pub fn knows(&self, guid: u64) -> bool {
        self.history.knows(guid)
    }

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
    let previous = previous.filter(|previous| previous.follow(options) && previous.engine != Engine::File);
    match previous.map(|previous| repaired(topology, options, previous.engine, &previous.history)) {
        Some(Ok(routes)) => Ok(routes),
        failed => {
            let notice =
                failed.and_then(Result::err).map(|reason| format!("routing anew instead of repairing: {reason}"));
            let mut routes = by_first_able_engine(options, |engine| fresh(topology, options, engine))?;
            routes.notices.extend(notice);
            Ok(routes)
        }
    }
}

/// As [`route`], starting from the tables that the switches hold, whoever made them. If they pass the verifier they
/// stay. Otherwise the routes move that are broken, or that close a credit loop. The `file` engine installs its file.
pub fn adopt(topology: &Topology, options: &Options, installed: Installed<'_>) -> Result<Routes, Error> {
    check_lids(topology)?;
    by_first_able_engine(options, |engine| {
        if engine == Engine::File {
            return fresh(topology, options, engine);
        }
        let history = unless_it_panics(|| engine::adopt(topology, engine, options, installed));
        match history.and_then(|history| repaired(topology, options, engine, &history)) {
            Ok(mut routes) => {
                routes.history.start_here();
                Ok(routes)
            }
            Err(reason) => fresh(topology, options, engine).map(|mut routes| {
                routes.notices.push(format!("routing anew instead of keeping the switches' tables: {reason}"));
                routes
            }),
        }
    })
}

fn fresh(topology: &Topology, options: &Options, engine: Engine) -> Result<Routes, String> {
    verified(topology, options, engine, || engine::solve(topology, engine, options))
}

fn repaired(topology: &Topology, options: &Options, engine: Engine, history: &History) -> Result<Routes, String> {
    let foreign = || Ok(engine::foreign_repairs(topology, history).find_map(|it| with_sound_tree(topology, it)));
    let repair = || engine::repair(topology, history).ok_or("the fabric has more than doubled".to_owned());
    let routes = match unless_it_panics(foreign)? {
        Some(solution) => Routes::new(options, engine, solution),
        None => verified(topology, options, engine, repair)?,
    };
    Ok(Routes { repaired: true, ..routes })
}

/// Verifies tables that obey no order, and finds a spanning tree whose multicast adds no credit loop to them. The routes
/// to any one switch are a likely tree, since the turns in one of its two directions are in use already.
fn with_sound_tree(topology: &Topology, mut solution: Solution) -> Option<Solution> {
    const MOST_TREES: usize = 8;
    let tables = &solution.tables;
    let proof = Proof::of(topology, tables).filter(|proof| proof.holds_with(topology, &MulticastTree::new()))?;
    let towards = |(root, _): (NodeId, _)| {
        let port =
            |(id, _)| Some(tables.port(id, topology[root.port(0)].lid)).filter(|port| ![0, NO_ROUTE].contains(port));
        topology.nodes().map(port).collect::<Vec<_>>()
    };
    let mut trees =
        [solution.tree_parents.clone()].into_iter().chain(topology.switches().map(towards)).take(MOST_TREES);
    let tree = trees.find(|parents| proof.holds_with(topology, &broadcast(topology, parents)))?;
    drop(trees);
    solution.tree_parents = tree;
    Some(solution)
}

/// The tree that joins all end ports. Every group's tree is a part of it, so verifying it covers them all.
fn broadcast(topology: &Topology, parents: &[Option<u8>]) -> MulticastTree {
    multicast::prune(topology, |switch| parents[switch.index()], topology.end_ports())
}

fn by_first_able_engine(options: &Options, run: impl Fn(Engine) -> Result<Routes, String>) -> Result<Routes, Error> {
    let (engines, mut notices) = engines_to_try(&options.engines);
    let mut failures = Vec::new();
    for (position, &engine) in engines.iter().enumerate() {
        match run(engine) {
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

fn unless_it_panics<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|_| "it stopped on an internal error")?
}

/// Runs an engine, surviving any fault in it, and has the verifier judge its tables.
fn verified(
    topology: &Topology,
    options: &Options,
    engine: Engine,
    solve: impl FnOnce() -> Result<Solution, String>,
) -> Result<Routes, String> {
    let solution = unless_it_panics(solve)?;
    let (tables, broadcast) = (&solution.tables, broadcast(topology, &solution.tree_parents));
    let mut problems = Vec::new();
    if !is_sound(topology, tables, &broadcast) {
        let (report, multicast_loop) = verify_with_tree(topology, tables, &broadcast);
        problems = report.problems(topology);
        problems.extend(multicast_loop.map(|found| format!("with multicast, {}", found.describe(topology))));
        // `minhop` and `file` run only when named, and may keep a credit loop.
        if report.missing_routes > 0 || !matches!(engine, Engine::MinHop | Engine::File) {
            return Err(format!("its tables fail verification: {}", problems.join("; ")));
        }
    }
    let warn =
        |problem| format!("the tables of routing engine {engine} can deadlock, which those of auto cannot: {problem}");
    Ok(Routes { warnings: problems.into_iter().map(warn).collect(), ..Routes::new(options, engine, solution) })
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
