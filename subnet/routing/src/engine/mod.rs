//! The engines. They differ only in the [`Plan`] that they make; one router serves them all.

mod adopt;
mod balance;
mod columns;
mod graph;
mod levels;
mod loads;
mod order;
mod paths;
mod repair;
mod search;
mod snapshot;
mod spread;
mod turns;

use fabric::Topology;

pub use adopt::{Installed, adopt, foreign_repairs};
pub use repair::{History, repair};

use crate::{Engine, NO_ROUTE, Options, Tables};
use columns::{Columns, HERE, link_taken};
use graph::Graph;
use levels::Levels;
use loads::Loads;
use order::Order;
use search::{Attempt, best_of, general_plans, tree_plans};
use snapshot::Snapshot;

/// How many links one round of balancing may look at, which takes about a quarter of a second.
/// Work is counted, not timed, so that the tables do not depend on the machine.
const EFFORT: u64 = 40_000_000;

/// What an engine decides before any route is made.
#[derive(Clone)]
pub struct Plan {
    order: Order,
    /// The tree that routes should go up and then down, if there is one.
    levels: Option<Levels>,
    /// Whether unicast routes obey the order.
    loop_free: bool,
    /// Whether routes may be longer than the order requires.
    detours: bool,
    /// The order was read off installed tables, and is not one that the levels give.
    order_is_inferred: bool,
}

impl Plan {
    fn new(order: Order, levels: Option<Levels>) -> Self {
        Self { order, levels, loop_free: true, detours: false, order_is_inferred: false }
    }
}

/// A plan laid over a graph.
struct Rules<'a> {
    graph: &'a Graph,
    order: &'a Order,
    levels: Option<&'a Levels>,
    loop_free: bool,
    /// For each link. If routes need not obey the order, none descends.
    descends: Vec<bool>,
    earlier: Vec<Vec<u32>>,
}

impl<'a> Rules<'a> {
    fn new(graph: &'a Graph, plan: &'a Plan) -> Self {
        let rank = &plan.order.rank;
        let descends = |switch| graph.neighbours(switch).map(move |next| plan.loop_free && rank[next] > rank[switch]);
        let earlier = |switch| {
            graph.neighbours(switch).filter(|&next| rank[next] < rank[switch]).map(|next| next as u32).collect()
        };
        Self {
            graph,
            order: &plan.order,
            levels: plan.levels.as_ref(),
            loop_free: plan.loop_free,
            descends: (0..graph.len()).flat_map(descends).collect(),
            earlier: (0..graph.len()).map(earlier).collect(),
        }
    }

    #[inline]
    fn earlier_neighbours(&self, switch: usize) -> &[u32] {
        &self.earlier[switch]
    }

    /// Whether a route may take `link` and then go on as `column` says.
    #[inline(always)]
    fn may_take(&self, column: &[u8], link: usize) -> bool {
        let next = self.graph.to(link);
        !self.descends[link]
            || column[next] == HERE
            || link_taken(self.graph, column, next).is_some_and(|link| self.descends[link])
    }
}

/// An engine's tables, not yet verified.
pub struct Solution {
    pub tables: Tables,
    /// By node, the port towards the root of the spanning tree.
    pub tree_parents: Vec<Option<u8>>,
    pub history: History,
    pub notice: Option<String>,
}

impl Solution {
    fn new(topology: &Topology, snapshot: Snapshot) -> Self {
        let (graph, mut tree_parents) = (&snapshot.graph, vec![None; topology.len()]);
        for (node, link) in graph.nodes.iter().zip(snapshot.plan.order.spanning_tree(graph)) {
            tree_parents[node.index()] = link.map(|link| graph.links[link].port);
        }
        Self { tables: snapshot.tables.clone(), tree_parents, history: History::new(snapshot), notice: None }
    }

    fn fresh(topology: &Topology, graph: &Graph, Attempt { plan, columns, loads }: Attempt) -> Self {
        let length = graph.table_length();
        let tables = columns.to_tables(graph, topology, |_| vec![NO_ROUTE; length]);
        Self::new(topology, Snapshot { graph: graph.clone(), plan, tables, loads, foreign: false })
    }
}

/// Routes from nothing, or says why this engine cannot.
pub fn solve(topology: &Topology, engine: Engine, options: &Options) -> Result<Solution, String> {
    let graph = &Graph::new(topology);
    let attempt = match engine {
        _ if graph.len() == 0 => {
            Attempt { plan: unordered_plan(graph), columns: Columns::new(graph), loads: Loads::new(graph) }
        }
        Engine::File => return from_file(topology, graph, options),
        Engine::MinHop => best_of(graph, unordered_plan(graph), []),
        _ => match required_levels(topology, graph, engine, options)? {
            Some(levels) => along(graph, &levels),
            None => auto(graph),
        },
    };
    Ok(Solution::fresh(topology, graph, attempt))
}

/// The tree that an engine's routes must follow, if it is one of those that need a tree.
fn required_levels(
    topology: &Topology,
    graph: &Graph,
    engine: Engine,
    options: &Options,
) -> Result<Option<Levels>, String> {
    let tree = || Levels::of_tree(graph);
    Ok(Some(match engine {
        Engine::Auto | Engine::MinHop | Engine::File => return Ok(None),
        Engine::DownUp => Levels::above_hosts(graph),
        Engine::UpDown => match rooted_levels(topology, graph, options)? {
            Some(levels) => levels,
            None => tree().map_err(|why| format!("no root GUIDs are given, and none can be found: {why}"))?,
        },
        Engine::FatTree => {
            let rooted = rooted_levels(topology, graph, options)?;
            let levels = rooted.map_or_else(tree, |levels| levels.check_layered(graph).map(|()| levels));
            levels.map_err(|why| format!("the fabric is not a fat tree: {why}"))?
        }
    }))
}

fn auto(graph: &Graph) -> Attempt {
    let mut plans = match Levels::of_tree(graph) {
        Ok(levels) if levels.is_regular(graph) => return along(graph, &levels),
        Ok(levels) => tree_plans(graph, &levels),
        Err(_) => Vec::new(),
    };
    plans.truncate(4);
    let mut plans = plans.into_iter().chain(general_plans(graph));
    best_of(graph, plans.next().expect("a graph with a switch has a root"), plans).with_detours(graph)
}

fn along(graph: &Graph, levels: &Levels) -> Attempt {
    let mut plans = tree_plans(graph, levels);
    best_of(graph, plans.remove(0), plans)
}

/// Shortest routes with no regard for credit loops. The order serves multicast alone.
fn unordered_plan(graph: &Graph) -> Plan {
    let levels = Levels::of_tree(graph).ok();
    let order = match &levels {
        Some(levels) => tree_plans(graph, levels).remove(0).order,
        None => Order::grow(graph, 0, None, &vec![0; graph.len()]),
    };
    Plan { loop_free: false, ..Plan::new(order, levels) }
}

/// The levels below the given roots, if any are given. A host's GUID stands for its switch, as in
/// OpenSM's manual (opensm.8, "Purpose of UPDN Algorithm").
fn rooted_levels(topology: &Topology, graph: &Graph, options: &Options) -> Result<Option<Levels>, String> {
    if options.root_guids.is_empty() {
        return Ok(None);
    }
    let named = |port: fabric::PortId| {
        [topology[port].guid, topology[port.node].guid].iter().any(|guid| options.root_guids.contains(guid))
    };
    let is_root = |&switch: &usize| {
        let id = graph.nodes[switch];
        named(id.port(0)) || topology[id].cables().any(|(_, peer)| !topology[peer.node].is_switch() && named(peer))
    };
    let roots: Vec<_> = (0..graph.len()).filter(is_root).collect();
    if roots.is_empty() {
        return Err(format!("none of the {} root GUIDs is on this fabric", options.root_guids.len()));
    }
    Ok(Some(Levels::below_roots(graph, &roots)))
}

/// The file's routes where they arrive, and shortest ones where it has none that do.
fn from_file(topology: &Topology, graph: &Graph, options: &Options) -> Result<Solution, String> {
    let dump = options.tables.as_ref().ok_or("no file of tables is given (lfts_file)")?;
    if !dump.switches().any(|guid| graph.guids.binary_search(&guid).is_ok()) {
        return Err("the file has a table for no switch of this fabric".into());
    }
    let tables = dump.tables(topology);
    let given = Columns::from_tables(graph, |switch| tables.table(graph.nodes[switch]));
    let (plan, mut columns) = (unordered_plan(graph), given.clone());
    repair::mend(&Rules::new(graph, &plan), &mut columns, &given, false);
    let loads = Loads::measure(graph, &columns);
    let mut solution = Solution::fresh(topology, graph, Attempt { plan, columns, loads });
    let differing = |&switch| {
        graph
            .targets
            .iter()
            .filter(|target| tables.port(switch, target.lid) != solution.tables.port(switch, target.lid))
            .count()
    };
    let replaced: usize = graph.nodes.iter().map(differing).sum();
    solution.notice = (replaced > 0).then(|| {
        format!("{replaced} entries are missing from the file of tables or lead nowhere; they take shortest routes")
    });
    Ok(solution)
}
