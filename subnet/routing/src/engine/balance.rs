//! Evens out link loads by moving one entry at a time.
//!
//! A link costs a high power of its load, relative to its rate, so the busiest links dominate the
//! total. An entry moves when another permitted link carries its hosts' routes more cheaply.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::columns::{Columns, Flows, UNSET, link_taken};
use super::graph::Graph;
use super::loads::Loads;
use super::paths::{Choices, Paths};
use super::{EFFORT, Rules};

/// A stage ends when a pass lowers the norm of the loads by less than this share.
const LEAST_GAIN: f64 = 0.001;

const MOST_PASSES: usize = 12;

/// What a hop costs besides its load, as a share of the cost of the busiest link. It keeps routes
/// from wandering to spare links that are not busy.
const HOP_COST: f64 = 0.01;

/// In a fabric too large to weigh every path, each entry weighs this many others. A link there serves hundreds of
/// entries, so some of them still find each link that has room.
const SAMPLED_PATHS: usize = 3;

/// Which entries may move, and where to.
#[derive(Clone, Copy)]
pub enum Freedom<'a> {
    /// Any entry, among the shortest paths.
    Shortest,
    /// Any entry, to any path that the order permits.
    Detours,
    /// The entries that are unset in `kept`, among the shortest paths.
    Mended { kept: &'a Columns },
    /// The same. Other entries may move only to a path over one of the new links, or back to where they were.
    Grown { kept: &'a Columns, new_links: &'a [bool] },
}

/// No routing has a lower peak: each switch's own hosts have to leave by its links.
pub fn least_possible_peak(graph: &Graph) -> f64 {
    let host_count = graph.host_count() as f64;
    let at = |switch: usize| {
        let capacity: f64 = graph.links_of(switch).map(|link| 1.0 / f64::from(graph.links[link].slowness)).sum();
        let hosts = f64::from(graph.hosts[switch]);
        if capacity > 0.0 { hosts * (host_count - hosts) / capacity } else { 0.0 }
    };
    (0..graph.len()).map(at).fold(0.0, f64::max)
}

/// Moves entries until that gains little, or about `effort` links have been looked at. `choices` has
/// a place for each destination, and may hold what is known already.
pub fn balance(
    rules: &Rules<'_>,
    columns: &mut Columns,
    loads: &mut Loads,
    mut choices: Vec<Option<Choices>>,
    freedom: Freedom<'_>,
    effort: u64,
) {
    let graph = rules.graph;
    let good_enough = least_possible_peak(graph) * (1.0 + LEAST_GAIN);
    let is_sampling =
        matches!(freedom, Freedom::Shortest) && (graph.host_count() * graph.links.len()) as u64 > 2 * EFFORT;
    let mut mover = Mover {
        rules,
        freedom,
        is_sampling,
        flows: Flows::default(),
        descending: Vec::new(),
        scale: 0.0,
        squarings: 0,
        work: 0,
    };
    // Costing links by the 8th power of their load spreads load across the fabric. The 32nd then lowers the peak.
    for (squarings, effort) in [(3, effort / 2), (5, effort)] {
        for pass in 0..MOST_PASSES {
            let peak = loads.peak(graph);
            if peak <= good_enough || mover.work > effort && (pass > 0 || mover.work > 2 * effort) {
                break;
            }
            (mover.scale, mover.squarings) = (1.0 / peak, squarings);
            let before = loads.norm(graph, 1 << squarings);
            mover.pass(&mut choices, columns, loads);
            if loads.norm(graph, 1 << squarings) > before * (1.0 - LEAST_GAIN) {
                break;
            }
        }
    }
}

struct Mover<'a> {
    rules: &'a Rules<'a>,
    freedom: Freedom<'a>,
    /// Set where weighing every path of every entry just once would take far more than the effort.
    is_sampling: bool,
    flows: Flows,
    /// For each switch, how many switches descend to it. While any does, it must descend too.
    descending: Vec<u8>,
    scale: f64,
    squarings: u32,
    work: u64,
}

impl Mover<'_> {
    fn pass(&mut self, choices: &mut [Option<Choices>], columns: &mut Columns, loads: &mut Loads) {
        let (graph, mut paths) = (self.rules.graph, None);
        for (destination, choices) in choices.iter_mut().enumerate() {
            for target in graph.targets_of(destination).filter(|&target| graph.targets[target].is_host()) {
                let choices = match self.freedom {
                    Freedom::Mended { kept } if !kept.get(target).contains(&UNSET) => continue,
                    Freedom::Detours => &Choices::default(),
                    _ => choices.get_or_insert_with(|| {
                        let paths = paths.get_or_insert_with(|| Paths::new(self.rules));
                        paths.set_destination(destination);
                        paths.all_choices()
                    }),
                };
                self.improve_column(choices, target, columns.get_mut(target), loads.layer(graph.targets[target]));
            }
        }
    }

    fn improve_column(&mut self, choices: &Choices, target: usize, column: &mut [u8], loads: &mut [u32]) {
        let Rules { graph, descends, .. } = self.rules;
        self.flows.measure(graph, column);
        self.descending.clear();
        self.descending.resize(graph.len(), 0);
        for link in (0..graph.len()).filter_map(|switch| link_taken(graph, column, switch)) {
            self.descending[graph.to(link)] += u8::from(descends[link]);
        }
        self.work += 4 * graph.len() as u64;
        for position in (0..self.flows.farthest_first.len()).rev() {
            let switch = self.flows.farthest_first[position] as usize;
            if matches!(self.freedom, Freedom::Mended { kept } if kept.get(target)[switch] != UNSET) {
                continue;
            }
            let Some(old) = link_taken(graph, column, switch) else { continue };
            let shortest = choices.among(graph.links_of(switch));
            let new = match self.freedom {
                Freedom::Detours => self.reconsider(column, loads, switch, old, graph.links_of(switch)),
                _ if self.is_sampling && self.flows.senders[switch] == 0 => continue,
                _ if shortest.clone().eq([old]) => continue,
                Freedom::Grown { kept, new_links } if kept.get(target)[switch] != UNSET => {
                    if self.flows.senders[switch] == 0 && !graph.links_of(switch).any(|link| new_links[link]) {
                        continue;
                    }
                    let original = graph.first_link(switch) + usize::from(kept.get(target)[switch]);
                    let onward = |&link: &usize| link_taken(graph, column, graph.to(link));
                    let is_new = |&link: &usize| std::iter::successors(Some(link), onward).any(|link| new_links[link]);
                    let others = shortest.filter(|link| *link == original || is_new(link));
                    self.reconsider(column, loads, switch, old, others)
                }
                _ if self.is_sampling => {
                    let (first, end) = (shortest.clone().next().unwrap_or(old), graph.links_of(switch).end);
                    let from = first + FxBuildHasher.hash_one(self.work) as u32 as usize % (end - first);
                    let others = choices.among(from..end).chain(choices.among(first..from));
                    self.reconsider(column, loads, switch, old, others.filter(|&link| link != old).take(SAMPLED_PATHS))
                }
                _ => self.reconsider(column, loads, switch, old, shortest),
            };
            column[switch] = (new - graph.first_link(switch)) as u8;
            self.descending[graph.to(old)] -= u8::from(descends[old]);
            self.descending[graph.to(new)] += u8::from(descends[new]);
        }
    }

    /// Takes a switch's senders off `old`, and puts them on the cheapest of it and `others`.
    ///
    /// A switch that no host sends through chooses too, so that it offers a good path to those
    /// farther out.
    fn reconsider(
        &mut self,
        column: &[u8],
        loads: &mut [u32],
        switch: usize,
        old: usize,
        others: impl Iterator<Item = usize>,
    ) -> usize {
        let senders = self.flows.senders[switch];
        self.shift(column, loads, old, senders.wrapping_neg());
        let weight = senders.max(1);
        // Moves that gain next to nothing would only undo the regular pattern of the first routes.
        let (mut best, mut lowest) = (old, self.cost(column, loads, old, weight, f64::INFINITY) * (1.0 - 1e-6));
        for link in others {
            let permitted = if self.rules.descends[link] {
                self.rules.may_take(column, link)
            } else {
                self.descending[switch] == 0
            };
            if permitted && link != old {
                let cost = self.cost(column, loads, link, weight, lowest);
                if cost < lowest {
                    (best, lowest) = (link, cost);
                }
            }
        }
        self.shift(column, loads, best, senders);
        best
    }

    /// Adds `senders`, which may wrap round to subtract, to the path that begins with `first`.
    fn shift(&mut self, column: &[u8], loads: &mut [u32], first: usize, senders: u32) {
        let graph = self.rules.graph;
        let mut next = Some(first).filter(|_| senders != 0);
        while let Some(link) = next {
            let switch = graph.to(link);
            loads[link] = loads[link].wrapping_add(senders);
            self.flows.senders[switch] = self.flows.senders[switch].wrapping_add(senders);
            next = link_taken(graph, column, switch);
        }
    }

    /// What it costs to add `senders` to the path that begins with `first`, or more than `limit`.
    #[inline]
    fn cost(&mut self, column: &[u8], loads: &[u32], first: usize, senders: u32, limit: f64) -> f64 {
        let graph = self.rules.graph;
        let hop = HOP_COST * f64::from(senders << self.squarings) * self.scale;
        let (mut next, mut cost) = (Some(first), 0.0);
        while let Some(link) = next.filter(|_| cost < limit) {
            let scale = self.scale * f64::from(graph.links[link].slowness);
            let (mut without, mut with) = (f64::from(loads[link]) * scale, f64::from(loads[link] + senders) * scale);
            let mut squarings = self.squarings;
            while squarings > 0 {
                (without, with, squarings) = (without * without, with * with, squarings - 1);
            }
            cost += with - without + hop;
            self.work += 1;
            next = link_taken(graph, column, graph.to(link));
        }
        cost
    }
}
