//! Carries routes over to a changed fabric.

use std::sync::Arc;

use fabric::{NodeId, Topology};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::balance::{Freedom, Loads, balance};
use super::columns::{Columns, Flows, HERE, UNSET, link_taken};
use super::graph::Graph;
use super::levels::Levels;
use super::order::Order;
use super::paths::Paths;
use super::{EFFORT, Plan, Rules, Solution};
use crate::Tables;

/// A cable, by the GUID and port of one end and the GUID of the other.
type Cable = (u64, u8, u64);

/// A plan and its tables, by GUID, since node ids change from one sweep to the next.
pub struct Snapshot {
    switches: FxHashMap<u64, Known>,
    cables: FxHashSet<Cable>,
    host_count: usize,
    has_levels: bool,
    loop_free: bool,
    detours: bool,
    tables: Tables,
}

struct Known {
    node: NodeId,
    rank: usize,
    level: i32,
}

/// What the next repair starts from.
#[derive(Clone)]
pub struct Memory {
    latest: Arc<Snapshot>,
    /// The routes from before anything failed. They come back when what failed does.
    intact: Arc<Snapshot>,
}

fn cables(graph: &Graph) -> impl Iterator<Item = Cable> + '_ {
    let of = move |switch| {
        graph
            .links_of(switch)
            .map(move |link| (graph.guids[switch], graph.links[link].port, graph.guids[graph.to(link)]))
    };
    (0..graph.len()).flat_map(of)
}

impl Snapshot {
    fn take(graph: &Graph, plan: &Plan, tables: &Tables) -> Arc<Self> {
        let known = |switch: usize| Known {
            node: graph.nodes[switch],
            rank: plan.order.rank[switch],
            level: plan.levels.as_ref().map_or(0, |levels| levels.0[switch]),
        };
        Arc::new(Self {
            switches: (0..graph.len()).map(|switch| (graph.guids[switch], known(switch))).collect(),
            cables: cables(graph).collect(),
            host_count: graph.host_count(),
            has_levels: plan.levels.is_some(),
            loop_free: plan.loop_free,
            detours: plan.detours,
            tables: tables.clone(),
        })
    }

    fn columns(&self, graph: &Graph) -> Columns {
        let known = |switch: usize| self.switches.get(&graph.guids[switch]);
        Columns::from_tables(graph, |switch| known(switch).map_or(&[], |known| self.tables.table(known.node)))
    }

    /// Whether `order` has these switches, or some of them, in their old sequence.
    fn has_order(&self, graph: &Graph, order: &Order) -> bool {
        order.switches.iter().map(|&switch| self.switches.get(&graph.guids[switch]).map(|known| known.rank)).is_sorted()
    }

    /// The plan for `graph` that is most like the old one.
    fn plan(&self, graph: &Graph) -> Plan {
        let known: Vec<_> = graph.guids.iter().map(|guid| self.switches.get(guid)).collect();
        let levels = self.has_levels.then(|| {
            let mut levels: Vec<_> = known.iter().map(|known| known.map(|known| known.level)).collect();
            for switch in graph.distances((0..graph.len()).filter(|&switch| known[switch].is_some())).1 {
                let above_lowest =
                    graph.neighbours(switch).filter_map(|next| levels[next]).min().map(|level| level + 1);
                levels[switch] = levels[switch].or(above_lowest.filter(|_| graph.hosts[switch] < 2)).or(Some(0));
            }
            Levels(levels.into_iter().map(|level| level.unwrap_or(0)).collect())
        });
        let ranks: Vec<_> = known.iter().map(|known| known.map_or(usize::MAX, |known| known.rank)).collect();
        let root = (0..graph.len()).min_by_key(|&switch| ranks[switch]).unwrap_or(0);
        let order = Order::grow(graph, root, levels.as_ref(), &ranks);
        Plan { order, levels, loop_free: self.loop_free, detours: self.detours }
    }
}

impl Memory {
    pub fn new(graph: &Graph, plan: &Plan, tables: &Tables) -> Self {
        let snapshot = Snapshot::take(graph, plan, tables);
        Self { latest: snapshot.clone(), intact: snapshot }
    }

    /// Whether the old routes were made for so little of this fabric that they are a poor start,
    /// as when the manager came up before the rest of the machine room.
    pub fn is_outgrown(&self, graph: &Graph) -> bool {
        let known = graph.guids.iter().filter(|guid| self.intact.switches.contains_key(guid)).count();
        graph.len() > 2 * known || graph.host_count() > 2 * self.intact.host_count + 8
    }
}

pub fn repair(topology: &Topology, graph: &Graph, memory: &Memory) -> Solution {
    let Memory { latest, intact } = memory;
    let new_links: Vec<_> = cables(graph).map(|cable| !latest.cables.contains(&cable)).collect();
    let links_came = new_links.contains(&true);
    let plan = if links_came { intact.plan(graph) } else { latest.plan(graph) };
    let rules = Rules::new(graph, &plan);

    let mut start = latest.columns(graph);
    let lids_came = (0..graph.targets.len()).any(|target| is_unrouted(start.get(target)));
    if links_came || lids_came {
        restore(&rules, &mut start, &intact.columns(graph), links_came);
    }
    let suspects = match links_came {
        true if !plan.detours => Suspects::AllAndLong,
        false if latest.has_order(graph, &plan.order) => Suspects::WithGaps,
        _ => Suspects::All,
    };
    let mut columns = start.clone();
    mend(&rules, &mut columns, &start, suspects);

    let unknown_links: Vec<_> =
        cables(graph).zip(new_links).map(|(cable, new)| new && !intact.cables.contains(&cable)).collect();
    let kept = start.shared_with(&columns);
    let mended = |target: usize| graph.targets[target].is_host() && kept.get(target) != columns.get(target);
    if unknown_links.contains(&true) || (0..graph.targets.len()).any(mended) {
        let freedom = Freedom::Repair { kept: &kept, new_links: &unknown_links };
        let mut loads = Loads::measure(graph, &columns);
        balance(&rules, &mut columns, &mut loads, freedom, EFFORT);
    }

    let tables = columns.to_tables(graph, topology);
    let mut memory = Memory::new(graph, &plan, &tables);
    let nothing_is_out = intact.cables.is_subset(&memory.latest.cables) && graph.host_count() >= intact.host_count;
    if !nothing_is_out && !unknown_links.contains(&true) {
        memory.intact = intact.clone();
    }
    Solution::new(topology, graph, &plan, tables, memory)
}

fn is_unrouted(column: &[u8]) -> bool {
    column.iter().all(|&entry| entry >= HERE)
}

/// Gives a LID that has come back what still works of its `originals`. If links have come back, so
/// do the original columns whose routes all work again.
fn restore(rules: &Rules<'_>, columns: &mut Columns, originals: &Columns, links_came: bool) {
    let mut flows = Flows::default();
    for target in 0..rules.graph.targets.len() {
        let (column, original) = (columns.get_mut(target), originals.get(target));
        if column != original && (links_came || is_unrouted(column)) {
            let mut working = original.to_vec();
            drop_broken(rules, &mut flows, &mut working, |_| true);
            if !working.contains(&UNSET) || is_unrouted(column) {
                column.copy_from_slice(&working);
            }
        }
    }
}

/// The columns that may hold broken routes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Suspects {
    /// Those that have lost an entry with its link.
    WithGaps,
    All,
    /// All, and a route to a host also counts as broken if it is not among the shortest.
    AllAndLong,
}

/// Replaces the entries of `columns` that are on no working route. Where it can, a switch keeps its
/// entry in `wishes` and leaves the change to a switch nearer the fault.
pub fn mend(rules: &Rules<'_>, columns: &mut Columns, wishes: &Columns, suspects: Suspects) {
    let graph = rules.graph;
    columns.by_goal(graph).into_par_iter().enumerate().for_each_init(
        || (Paths::new(rules), Flows::default()),
        |(paths, flows), (goal, columns)| {
            for (target, column) in graph.targets_of(goal).zip(columns.chunks_mut(graph.len())) {
                if suspects == Suspects::AllAndLong && graph.targets[target].is_host() {
                    paths.aim_at(goal);
                    drop_broken(rules, flows, column, |link| paths.is_choice(link));
                } else if suspects != Suspects::WithGaps || column.contains(&UNSET) {
                    drop_broken(rules, flows, column, |_| true);
                }
                if column.contains(&UNSET) {
                    paths.aim_at(goal);
                    paths.complete(column, wishes.get(target), target as u32);
                }
            }
        },
    );
}

/// Unsets each entry whose route does not arrive, breaks the order, or has a link that is not `acceptable`.
fn drop_broken(rules: &Rules<'_>, flows: &mut Flows, column: &mut [u8], acceptable: impl Fn(usize) -> bool) {
    let graph = rules.graph;
    flows.measure(graph, column);
    let entries = column.to_vec();
    column.iter_mut().filter(|entry| **entry != HERE).for_each(|entry| *entry = UNSET);
    for switch in flows.farthest_first.iter().rev().map(|&switch| switch as usize) {
        let works = |&link: &usize| column[graph.to(link)] != UNSET && rules.may_take(column, link) && acceptable(link);
        if link_taken(graph, &entries, switch).filter(works).is_some() {
            column[switch] = entries[switch];
        }
    }
}
