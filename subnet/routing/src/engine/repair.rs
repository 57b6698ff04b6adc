//! Carries routes over to a changed fabric.

use std::sync::Arc;

use fabric::Topology;
use rayon::prelude::*;

use super::balance::{Freedom, balance};
use super::columns::{Columns, Flows, HERE, UNSET, link_taken};
use super::graph::Graph;
use super::loads::Loads;
use super::paths::{Choices, Paths};
use super::snapshot::{Comparison, Snapshot};
use super::{EFFORT, Plan, Rules, Solution};
use crate::NO_ROUTE;

/// What the next repair starts from.
#[derive(Clone)]
pub struct History {
    pub(super) latest: Arc<Snapshot>,
    /// The routes from before anything failed. They come back when what failed does.
    pub(super) intact: Arc<Snapshot>,
}

impl History {
    pub fn new(snapshot: Snapshot) -> Self {
        let snapshot = Arc::new(snapshot);
        Self { latest: snapshot.clone(), intact: snapshot }
    }

    pub fn knows(&self, guid: u64) -> bool {
        [&self.latest, &self.intact].iter().any(|snapshot| snapshot.graph.guids.binary_search(&guid).is_ok())
    }

    /// Makes the latest routes the intact ones, as if nothing had failed.
    pub fn start_here(&mut self) {
        self.intact = self.latest.clone();
    }
}

/// Moves only the routes that must move, unless the old ones were made for so little of this fabric that
/// they are a poor start, as when the manager came up before the rest of the machine room.
pub fn repair(topology: &Topology, history: &History) -> Option<Solution> {
    let obedient = |since: &Comparison<'_>, plan: &Plan| {
        (!since.then.foreign && !since.has_grown()).then(|| since.unharmed_lids(plan))
    };
    repair_sparing(topology, history, obedient)
}

/// `spared` tells by LID which old routes can stay unchecked, in a fabric that has no new switch.
pub(super) fn repair_sparing(
    topology: &Topology,
    history: &History,
    spared: impl Fn(&Comparison<'_>, &Plan) -> Option<Vec<bool>>,
) -> Option<Solution> {
    let graph = Graph::new(topology);
    let [latest, intact] = [&history.latest, &history.intact].map(|snapshot| Comparison::new(snapshot, &graph));
    let intact_hosts = intact.then.graph.host_count();
    if has_doubled(&graph, intact.switches.iter().flatten().count(), intact_hosts) {
        return None;
    }
    let settled = intact.settled_lids();
    let as_before = !intact.has_grown()
        && !intact.has_lost_capacity()
        && graph.targets.iter().all(|target| settled[usize::from(target.lid)]);
    let since = if as_before && latest.has_grown() { &intact } else { &latest };
    let links_came = since.links.contains(&None);
    let plan = if links_came { intact.plan() } else { since.plan() };
    let spared = if since.switches.contains(&None) { None } else { spared(since, &plan) };
    let foreign = since.then.foreign && spared.is_some();
    let spared = spared.unwrap_or_else(|| vec![false; settled.len()]);
    let part = &graph.with_targets(|target| !spared[usize::from(target.lid)]);
    let rules = Rules::new(part, &plan);

    let mut start = since.columns(part);
    if links_came || (0..part.targets.len()).any(|target| is_unrouted(start.get(target))) {
        restore(&rules, &mut start, &intact.columns(part), links_came);
    }
    let mut columns = start.clone();
    let (mut choices, loads) =
        rayon::join(|| mend(&rules, &mut columns, &start, links_came && !plan.detours), || since.loads(&spared));
    let mut loads = loads.merge(Loads::measure(part, &columns));

    let new_links: Vec<_> = latest.links.iter().zip(&intact.links).map(|(a, b)| a.or(*b).is_none()).collect();
    let slowed: Vec<_> = since.slowed.iter().zip(&intact.slowed).map(|(&a, &b)| a || b && links_came).collect();
    let (mut kept, grown) = (start.shared_with(&columns), new_links.contains(&true));
    if slowed.contains(&true) {
        release_routes_over(part, &slowed, &columns, &mut kept);
        choices.fill(None);
    }
    let kept = &kept;
    let mended = |target: usize| part.targets[target].is_host() && kept.get(target) != columns.get(target);
    if grown {
        let freedom = Freedom::Grown { kept, new_links: &new_links };
        balance(&rules, &mut columns, &mut loads, vec![None; graph.len()], freedom, EFFORT);
    } else if (0..part.targets.len()).any(mended) {
        balance(&rules, &mut columns, &mut loads, choices, Freedom::Mended { kept }, EFFORT);
    }

    let length = graph.table_length();
    let mut in_use = vec![false; length];
    graph.targets.iter().for_each(|target| in_use[usize::from(target.lid)] = true);
    let old_lids = since.then.graph.targets.iter().map(|target| usize::from(target.lid));
    let gone: Vec<_> = old_lids.filter(|&lid| in_use.get(lid) == Some(&false)).collect();
    let tables = columns.to_tables(part, topology, |switch| {
        let (old, mut table) = (since.table(switch), vec![NO_ROUTE; length]);
        mad::layout::copy_prefix(&mut table, old);
        gone.iter().for_each(|&lid| table[lid] = NO_ROUTE);
        table
    });
    let something_is_out = intact.has_lost_capacity() || graph.host_count() < intact_hosts;
    let mut solution = Solution::new(topology, Snapshot { graph, plan, tables, loads, foreign });
    if something_is_out && !grown {
        solution.history.intact = history.intact.clone();
    }
    Some(solution)
}

pub(super) fn has_doubled(graph: &Graph, switches_before: usize, hosts_before: usize) -> bool {
    graph.len() > 2 * switches_before || graph.host_count() > 2 * hosts_before + 8
}

/// Unsets in `kept` each entry whose route takes a marked link, so that balancing may move it.
fn release_routes_over(graph: &Graph, marked: &[bool], columns: &Columns, kept: &mut Columns) {
    let (mut flows, mut crosses) = (Flows::default(), vec![false; graph.len()]);
    for target in 0..graph.targets.len() {
        let (column, kept) = (columns.get(target), kept.get_mut(target));
        flows.measure(graph, column);
        for switch in flows.farthest_first.iter().rev().map(|&switch| switch as usize) {
            crosses[switch] =
                link_taken(graph, column, switch).is_some_and(|link| marked[link] || crosses[graph.to(link)]);
            if crosses[switch] {
                kept[switch] = UNSET;
            }
        }
    }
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
            drop_broken(rules, &mut flows, &mut working, |_, _| true);
            if !working.contains(&UNSET) || is_unrouted(column) {
                column.copy_from_slice(&working);
            }
        }
    }
}

/// Replaces the entries of `columns` that are on no working route or, with `shorten`, on a longer route to
/// a host than need be. Where it can, a switch keeps its entry in `preferences` and leaves the change to a
/// switch nearer the fault. Returns, for each destination with such a host, the choices of the switches that took another entry.
pub fn mend(rules: &Rules<'_>, columns: &mut Columns, preferences: &Columns, shorten: bool) -> Vec<Option<Choices>> {
    let graph = rules.graph;
    let destinations = columns.by_destination(graph).into_par_iter().enumerate().with_min_len(32);
    let mend_destination = |(paths, flows): &mut (Option<_>, Flows), (destination, columns): (usize, &mut [u8])| {
        let mut to_a_host = false;
        for (index, column) in graph.targets_of(destination).zip(columns.chunks_mut(graph.len())) {
            let (target, paths) = (graph.targets[index], paths.get_or_insert_with(|| Paths::new(rules)));
            if shorten && target.is_host() {
                paths.set_destination(destination);
                drop_broken(rules, flows, column, |switch, link| paths.is_choice(switch, link));
            } else {
                drop_broken(rules, flows, column, |_, _| true);
            }
            if column.contains(&UNSET) {
                paths.set_destination(destination);
                paths.complete(column, preferences.get(index), target.lid.into());
                to_a_host |= target.is_host();
            }
        }
        paths.as_ref().filter(|_| to_a_host).map(Paths::choices_made)
    };
    destinations.map_init(Default::default, mend_destination).collect()
}

/// Unsets each entry whose route does not arrive, breaks the order, or has a link that is not `acceptable`.
pub(super) fn drop_broken(
    rules: &Rules<'_>,
    flows: &mut Flows,
    column: &mut [u8],
    acceptable: impl Fn(usize, usize) -> bool,
) {
    let graph = rules.graph;
    flows.measure(graph, column);
    let entries = column.to_vec();
    column.iter_mut().filter(|entry| **entry != HERE).for_each(|entry| *entry = UNSET);
    for switch in flows.farthest_first.iter().rev().map(|&switch| switch as usize) {
        let works =
            |&link: &usize| column[graph.to(link)] != UNSET && rules.may_take(column, link) && acceptable(switch, link);
        if link_taken(graph, &entries, switch).filter(works).is_some() {
            column[switch] = entries[switch];
        }
    }
}

#[cfg(test)]
mod tests {
    use fabric::NodeId;

    use super::*;
    use crate::{Engine, Options};

    #[test]
    fn sparing_unharmed_lids_gives_the_tables_and_loads_of_looking_at_all() {
        let specs = ["fat-tree:6,3", "fat-tree:8,2,parallel=2,upper-hosts=3", "torus:4x4", "random:20,3,loopbacks=2"];
        for seed in 0..48 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut whole = fabric::generate(specs[seed as usize % specs.len()]).unwrap();
            crate::assign_lids(&mut whole, Some(random.u8(..2))).unwrap();
            let engine = if seed % 5 == 0 { Engine::MinHop } else { Engine::Auto };
            let mut history = crate::engine::solve(&whole, engine, &Options::default()).unwrap().history;
            let links: Vec<_> = whole.links().map(|(port, _)| port).collect();
            let hosts: Vec<_> = whole.end_ports().filter(|port| port.number != 0).collect();
            let (mut cut, mut dead) = (Vec::new(), Vec::new());
            for step in 0..8 {
                match random.u8(..8) {
                    0..4 => cut.extend(random.choice(&links).copied()),
                    4 => dead.push(NodeId(random.u32(..whole.len() as u32))),
                    5 => _ = cut.pop(),
                    6 => _ = dead.pop(),
                    _ => {
                        let [a, b] = [(); 2].map(|()| hosts[random.usize(..hosts.len())]);
                        (whole[a].lid, whole[b].lid) = (whole[b].lid, whole[a].lid);
                    }
                }
                let mut topology = whole.clone();
                cut.iter().for_each(|&port| _ = topology.disconnect(port));
                let topology = topology.retaining(|id| !dead.contains(&id));
                let thorough = repair_sparing(&topology, &history, |_, _| None);
                history = repair(&topology, &history).unwrap().history;
                let (sparing, thorough) = (&history.latest, thorough.unwrap().history.latest);
                assert!(sparing.tables == thorough.tables, "seed {seed}, step {step}");
                assert_eq!(sparing.loads, thorough.loads, "seed {seed}, step {step}");
            }
        }
    }
}
