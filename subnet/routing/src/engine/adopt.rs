//! Takes installed tables as the start of a repair, whichever manager wrote them.

use std::sync::Arc;

use fabric::{NodeId, PortId, Topology};

use super::columns::{Columns, Flows, UNSET};
use super::graph::Graph;
use super::levels::Levels;
use super::loads::Loads;
use super::order::Order;
use super::repair::{History, drop_broken, has_doubled, repair_sparing};
use super::search::{general_plans, tree_plans};
use super::snapshot::{Comparison, Snapshot};
use super::turns::Turns;
use super::{Plan, Rules, Solution, required_levels};
use crate::{Engine, NO_ROUTE, Options, Tables};

/// What the switches of a topology hold.
#[derive(Clone, Copy)]
pub struct Installed<'a> {
    pub tables: &'a Tables,
    /// Whether the link on a port is Active. One that is not, and that no table uses, is new and gets its share.
    pub in_service: &'a dyn Fn(PortId) -> bool,
}

/// The installed tables, as if `engine` had made them.
pub fn adopt(topology: &Topology, engine: Engine, options: &Options, installed: Installed) -> Result<History, String> {
    let whole = Graph::new(topology);
    let levels = required_levels(topology, &whole, engine, options)?.or_else(|| Levels::of_tree(&whole).ok());
    let routed = routed_part(topology, installed);
    let mut graph = Graph::new(&routed);
    let in_whole: Vec<_> = graph.guids.iter().filter_map(|guid| whole.guids.binary_search(guid).ok()).collect();
    let levels = levels.map(|Levels(levels)| Levels(in_whole.iter().map(|&switch| levels[switch]).collect()));

    // Entries for LIDs that nobody has are left behind.
    let mut tables = Tables::new(&routed);
    for (&id, &switch) in graph.nodes.iter().zip(&in_whole) {
        let mut table = vec![NO_ROUTE; whole.table_length()];
        let lids = whole.targets.iter().map(|target| target.lid);
        lids.for_each(|lid| table[usize::from(lid)] = installed.tables.port(whole.nodes[switch], lid));
        tables.set_table(id, table);
    }
    let delivered = by_lid(&graph, |destination, target| {
        let target = graph.targets[target];
        tables.port(graph.nodes[destination], target.lid) == target.exit
    });
    let hosts = graph.targets.iter().filter(|t| t.is_host() && t.offset == 0 && delivered[usize::from(t.lid)]).count();
    let switches = graph.nodes.iter().filter(|&&id| tables.table(id).iter().any(|&port| port != NO_ROUTE)).count();
    if hosts == 0 || has_doubled(&whole, switches, hosts) {
        return Err("they serve too little of the fabric".into());
    }

    let usual = match &levels {
        Some(levels) => tree_plans(&graph, levels).remove(0),
        None => general_plans(&graph).next().expect("a graph with a host has a switch"),
    };
    let (turns, complete) = follow_routes(&graph, &usual, &tables);
    let mut plan = fitting_plan(&graph, usual, &turns);
    plan.loop_free = engine != Engine::MinHop;
    plan.detours = engine == Engine::Auto && !levels.is_some_and(|levels| levels.is_regular(&graph));
    let foreign = plan.loop_free && turns.forbidden_by(&plan.order) > 0;

    // A link that has just trained below the best rate may have been faster when it got its routes.
    for (switch, &there) in in_whole.iter().enumerate() {
        let links = graph.links_of(switch);
        for link in graph.links[links].iter_mut().filter(|link| link.slowness > 1.0) {
            if !(installed.in_service)(whole.nodes[there].port(link.port)) {
                link.mbps = u32::MAX;
            }
        }
    }
    // LIDs with a broken route are left out of the snapshot, which makes the repair route them.
    let graph = graph.with_targets(|target| delivered[usize::from(target.lid)] && complete[usize::from(target.lid)]);
    let loads = measure(&graph, &tables);
    Ok(History::new(Snapshot { graph, plan, tables, loads, foreign }))
}

/// The fabric without the links that are new to the tables, and without the switches that only those lead to.
fn routed_part(topology: &Topology, Installed { tables, in_service }: Installed) -> Topology {
    let leads_to_a_switch = |port: PortId| topology.peer(port).is_some_and(|peer| topology[peer.node].is_switch());
    let is_old = |port: PortId| in_service(port) || tables.table(port.node).contains(&port.number);
    let mut part = topology.clone();
    for (a, b) in topology.links().filter(|&(a, b)| leads_to_a_switch(a) && leads_to_a_switch(b)) {
        if !is_old(a) && !is_old(b) {
            part.disconnect(a);
        }
    }
    let has_a_switch_link =
        |topology: &Topology, id: NodeId| topology[id].cables().any(|(number, _)| leads_to_a_switch(id.port(number)));
    part.retaining(|id| !topology[id].is_switch() || has_a_switch_link(&part, id) || !has_a_switch_link(topology, id))
}

/// The result of `test` for each LID. It is given the switch that the LID is on, and the index of its target.
fn by_lid(graph: &Graph, mut test: impl FnMut(usize, usize) -> bool) -> Vec<bool> {
    let mut results = vec![false; graph.table_length()];
    for destination in 0..graph.len() {
        graph
            .targets_of(destination)
            .for_each(|target| results[usize::from(graph.targets[target].lid)] = test(destination, target));
    }
    results
}

/// The turns of the routes that reach their LID's switch, and by LID whether all do.
fn follow_routes<'a>(graph: &'a Graph, plan: &Plan, tables: &Tables) -> (Turns<'a>, Vec<bool>) {
    let any_turn = Plan { loop_free: false, ..plan.clone() };
    let (rules, mut turns, mut flows) = (Rules::new(graph, &any_turn), Turns::new(graph), Flows::default());
    let mut columns = Columns::from_tables(graph, |switch| tables.table(graph.nodes[switch]));
    let complete = by_lid(graph, |_, target| {
        let column = columns.get_mut(target);
        drop_broken(&rules, &mut flows, column, |_, _| true);
        turns.add(column, &flows, graph.targets[target].is_host());
        !column.contains(&UNSET)
    });
    (turns, complete)
}

/// The plan that forbids the least of `turns`. Those that follow the levels are preferred, since they repair a tree best.
fn fitting_plan(graph: &Graph, usual: Plan, turns: &Turns) -> Plan {
    if turns.forbidden_by(&usual.order) == 0 {
        return usual;
    }
    let ranks = turns.fitting_ranks(&usual.order);
    let root = (0..graph.len()).min_by_key(|&switch| ranks[switch]).unwrap_or(0);
    let grown = |levels: Option<&Levels>| Plan {
        order: Order::grow(graph, root, levels, &ranks),
        order_is_inferred: levels.is_none(),
        ..usual.clone()
    };
    let others = [grown(usual.levels.as_ref()), grown(None)];
    let better = |a: Plan, b: Plan| if turns.forbidden_by(&b.order) < turns.forbidden_by(&a.order) { b } else { a };
    others.into_iter().fold(usual, better)
}

fn measure(graph: &Graph, tables: &Tables) -> Loads {
    Loads::measure(graph, &Columns::from_tables(graph, |switch| tables.table(graph.nodes[switch])))
}

/// Repairs that leave another manager's routes alone where they work, though they obey no order, the best first. Only
/// the verifier can tell whether they and the mended ones are sound together.
pub fn foreign_repairs(topology: &Topology, history: &History) -> impl Iterator<Item = Solution> {
    // When a part of what failed has returned, the routes from before the failures need the least mending.
    let has_returned = || {
        let graph = Graph::new(topology);
        Comparison::new(&history.latest, &graph).has_grown() && !Comparison::new(&history.intact, &graph).has_grown()
    };
    let from_intact = History { latest: history.intact.clone(), ..history.clone() };
    let starts = [
        (history.intact.foreign && has_returned()).then_some(from_intact),
        history.latest.foreign.then(|| history.clone()),
    ];
    starts.into_iter().flatten().filter_map(|start| repair_foreign(topology, &start))
}

fn repair_foreign(topology: &Topology, history: &History) -> Option<Solution> {
    let mut solution = repair_sparing(topology, history, |since, plan| Some(since.unharmed_lids(plan)))?;
    let mended = solution.history.latest.clone();
    if !mended.foreign {
        return None;
    }
    // A new or returning host gets its old routes, or else those to its switch. Neither adds a turn to the ones in use.
    let graph = &mended.graph;
    let [latest, intact] = [&history.latest, &history.intact].map(|snapshot| Comparison::new(snapshot, graph));
    let (settled, returning) = (latest.settled_lids(), intact.unharmed_lids(&mended.plan));
    for destination in 0..graph.len() {
        let targets = &graph.targets[graph.targets_of(destination)];
        let Some(own) = targets.iter().find(|target| !target.is_host()) else { continue };
        for target in targets.iter().filter(|target| target.is_host() && !settled[usize::from(target.lid)]) {
            let lid = usize::from(target.lid);
            let is_new =
                (0..graph.len()).all(|switch| latest.table(switch).get(lid).is_none_or(|&port| port == NO_ROUTE));
            for (switch, &id) in graph.nodes.iter().enumerate().filter(|&(switch, _)| is_new && switch != destination) {
                let old = intact.table(switch).get(lid).copied().filter(|_| returning[lid]);
                solution.tables.set_port(id, target.lid, old.unwrap_or(mended.tables.port(id, own.lid)));
            }
        }
    }
    let (plan, tables, loads) = (mended.plan.clone(), solution.tables.clone(), measure(graph, &solution.tables));
    solution.history.latest = Arc::new(Snapshot { graph: graph.clone(), plan, tables, loads, foreign: true });
    if Arc::ptr_eq(&solution.history.intact, &mended) {
        solution.history.start_here();
    }
    Some(solution)
}
