//! Routes as they were made, and how the fabric of that time maps onto today's.

use super::Plan;
use super::columns::Columns;
use super::graph::{Graph, Link};
use super::levels::Levels;
use super::loads::Loads;
use super::order::Order;
use crate::Tables;

/// An entry for each LID.
const LIDS: usize = fabric::LAST_UNICAST_LID as usize + 1;

pub struct Snapshot {
    pub graph: Graph,
    pub plan: Plan,
    pub tables: Tables,
    pub loads: Loads,
    /// Some of the routes are another manager's, and do not obey the plan's order.
    pub foreign: bool,
}

/// A snapshot beside a later graph. Switches are recognised by GUID, since their ids change from
/// one sweep to the next, and a link by its port and the switches at its ends. A link that has become faster counts
/// as a new one.
pub struct Comparison<'a> {
    pub then: &'a Snapshot,
    now: &'a Graph,
    /// For each switch and link of now, its number then.
    pub switches: Vec<Option<usize>>,
    pub links: Vec<Option<usize>>,
    /// For each link of now, whether it was faster then.
    pub slowed: Vec<bool>,
}

impl<'a> Comparison<'a> {
    pub fn new(then: &'a Snapshot, now: &'a Graph) -> Self {
        let old = &then.graph;
        let switches: Vec<_> = now.guids.iter().map(|guid| old.guids.binary_search(guid).ok()).collect();
        let mut links = Vec::with_capacity(now.links.len());
        for (switch, known) in switches.iter().enumerate() {
            links.extend(now.links[now.links_of(switch)].iter().map(|link| {
                let found = old.link_at((*known)?, link.port)?;
                (switches[link.to as usize] == Some(old.to(found)) && link.mbps <= old.links[found].mbps)
                    .then_some(found)
            }));
        }
        let was_faster =
            |(link, known): (&Link, &Option<usize>)| known.is_some_and(|at| link.mbps < old.links[at].mbps);
        let slowed = now.links.iter().zip(&links).map(was_faster).collect();
        Self { then, now, switches, links, slowed }
    }

    /// Whether there is a switch or a link that was not there then.
    pub fn has_grown(&self) -> bool {
        self.switches.contains(&None) || self.links.contains(&None)
    }

    /// Whether a link has gone, or has become slower.
    pub fn has_lost_capacity(&self) -> bool {
        self.links.iter().flatten().count() < self.then.graph.links.len() || self.slowed.contains(&true)
    }

    /// The table that a switch of now had then.
    pub fn table(&self, switch: usize) -> &'a [u8] {
        self.switches[switch].map_or(&[], |old| self.then.table(old))
    }

    /// The old routes to the targets of `part`, which is the graph of now or a part of it.
    pub fn columns(&self, part: &Graph) -> Columns {
        Columns::from_tables(part, |switch| self.table(switch))
    }

    /// The plan for now that is most like the old one.
    pub fn plan(&self) -> Plan {
        let (graph, old) = (self.now, &self.then.plan);
        let levels = old.levels.as_ref().map(|Levels(old)| {
            let mut levels: Vec<_> = self.switches.iter().map(|known| known.map(|known| old[known])).collect();
            for switch in graph.distances((0..graph.len()).filter(|&switch| self.switches[switch].is_some())).1 {
                let above_lowest =
                    || graph.neighbours(switch).filter_map(|next| levels[next]).min().map(|level| level + 1);
                let level = levels[switch].or_else(|| above_lowest().filter(|_| graph.hosts[switch] < 2));
                levels[switch] = level.or(Some(0));
            }
            Levels(levels.into_iter().map(|level| level.unwrap_or(0)).collect())
        });
        let rank = |known: &Option<usize>| known.map_or(usize::MAX, |known| old.order.rank[known]);
        let ranks: Vec<_> = self.switches.iter().map(rank).collect();
        let root = (0..graph.len()).min_by_key(|&switch| ranks[switch]).unwrap_or(0);
        let order = Order::grow(graph, root, levels.as_ref().filter(|_| !old.order_is_inferred), &ranks);
        Plan { order, levels, ..*old }
    }

    /// By LID, whether it is where it was then.
    pub fn settled_lids(&self) -> Vec<bool> {
        let (old, mut settled) = (&self.then.graph, vec![false; LIDS]);
        for (destination, known) in self.switches.iter().enumerate() {
            let before = known.map_or(&[][..], |known| &old.targets[old.targets_of(known)]);
            for target in &self.now.targets[self.now.targets_of(destination)] {
                settled[usize::from(target.lid)] = before.contains(target);
            }
        }
        settled
    }

    /// By LID, whether its old routes all still work under `plan`: it has not moved, and none of them
    /// takes a link that is gone, slower or turned round by an order that they obey. No switch may be new.
    pub fn unharmed_lids(&self, plan: &Plan) -> Vec<bool> {
        let (old, graph) = (&self.then.graph, self.now);
        let descends =
            |plan: &Plan, from: usize, to: usize| plan.loop_free && plan.order.rank[to] > plan.order.rank[from];
        let mut unharmed = self.settled_lids();
        for (switch, known) in self.switches.iter().enumerate().filter_map(|(now, then)| Some((now, (*then)?))) {
            let mut harmed = [false; 256];
            old.links[old.links_of(known)].iter().for_each(|link| harmed[usize::from(link.port)] = true);
            for (link, before) in graph.links_of(switch).filter_map(|link| Some((link, self.links[link]?))) {
                harmed[usize::from(graph.links[link].port)] = self.slowed[link]
                    || !self.then.foreign
                        && descends(plan, switch, graph.to(link)) != descends(&self.then.plan, known, old.to(before));
            }
            if harmed.contains(&true) {
                let entries = unharmed.iter_mut().zip(self.then.table(known));
                entries.for_each(|(unharmed, &port)| *unharmed &= !harmed[usize::from(port)]);
            }
        }
        unharmed
    }

    /// What the hosts of now put on the links of now, by the old routes to the `unharmed` LIDs.
    pub fn loads(&self, unharmed: &[bool]) -> Loads {
        let Snapshot { graph: old, loads, .. } = self.then;
        if !unharmed.contains(&true) {
            return Loads::new(self.now);
        }
        let others = old.with_targets(|target| !unharmed[usize::from(target.lid)]);
        let their_routes = Columns::from_tables(&others, |switch| self.then.table(switch));
        let mut loads = loads.clone().without(&Loads::measure(&others, &their_routes));

        let mut hosts = vec![0; old.len()];
        for (known, &count) in self.switches.iter().zip(&self.now.hosts) {
            known.iter().for_each(|&known| hosts[known] = count);
        }
        for switch in (0..old.len()).filter(|&switch| hosts[switch] != old.hosts[switch]) {
            for &target in old.targets.iter().filter(|target| target.is_host() && unharmed[usize::from(target.lid)]) {
                let taken = |switch: usize| old.link_at(switch, self.then.tables.port(old.nodes[switch], target.lid));
                let route = std::iter::successors(taken(switch), |&link| taken(old.to(link)));
                loads.add_route(target, route.take(old.len()), hosts[switch].wrapping_sub(old.hosts[switch]));
            }
        }
        loads.carried_to(self.now, &self.links)
    }
}

impl Snapshot {
    fn table(&self, switch: usize) -> &[u8] {
        self.tables.table(self.graph.nodes[switch])
    }
}
