//! The turns that routes take, and the order of the switches that permits them.
//!
//! A turn is the pair of links by which a route enters and leaves a switch. An order forbids one kind:
//! that through a switch which is later than both the neighbour that a route comes
//! from and the one that it goes to. So the last switch of a fitting order is one that no route passes through; without
//! it, the same holds for the last but one; and so on.

use super::columns::{Flows, link_taken};
use super::graph::Graph;
use super::order::Order;

/// An entry that hosts send through outweighs this many that only a switch's own packets use.
const HOST_WEIGHT: u32 = 1024;

/// For each switch and each pair of its links, how much is routed in by one and out by the other, either way round.
pub struct Turns<'a> {
    graph: &'a Graph,
    weights: Vec<Vec<u32>>,
}

impl<'a> Turns<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        Self { graph, weights: (0..graph.len()).map(|switch| vec![0; graph.links_of(switch).len().pow(2)]).collect() }
    }

    /// Adds the routes to one LID, whose `flows` have been measured.
    pub fn add(&mut self, column: &[u8], flows: &Flows, to_a_host: bool) {
        let graph = self.graph;
        for from in 0..graph.len() {
            let Some(link) = link_taken(graph, column, from) else { continue };
            let (switch, back) = (graph.to(link), graph.links[link].back as usize);
            let Some(onward) = link_taken(graph, column, switch) else { continue };
            let links = graph.links_of(switch);
            let (a, b) = (back.min(onward) - links.start, back.max(onward) - links.start);
            let weight = &mut self.weights[switch][a * links.len() + b];
            *weight = weight.saturating_add(if to_a_host && flows.senders[from] > 0 { HOST_WEIGHT } else { 1 });
        }
    }

    /// The weight of the turns between `link`, which is one of `switch`, and the `chosen` ones of its links.
    fn at(&self, switch: usize, link: usize, chosen: impl Fn(usize) -> bool) -> u64 {
        let links = self.graph.links_of(switch);
        let weight = |other: usize| {
            let (a, b) = (link.min(other) - links.start, link.max(other) - links.start);
            u64::from(self.weights[switch][a * links.len() + b])
        };
        links.clone().filter(|&other| chosen(other)).map(weight).sum()
    }

    /// The weight of the turns that `order` forbids.
    pub fn forbidden_by(&self, order: &Order) -> u64 {
        let through = |switch: usize| {
            let ascends = |link: usize| order.rank[self.graph.to(link)] < order.rank[switch];
            let links = self.graph.links_of(switch).filter(|&link| ascends(link));
            links.map(|link| self.at(switch, link, |other| other < link && ascends(other))).sum::<u64>()
        };
        (0..self.graph.len()).map(through).sum()
    }

    /// The ranks of an order that forbids little. It is `preferred` if that forbids nothing.
    pub fn fitting_ranks(&self, preferred: &Order) -> Vec<usize> {
        let graph = self.graph;
        let total = |switch: usize| self.weights[switch].iter().map(|&weight| u64::from(weight)).sum();
        let mut through: Vec<u64> = (0..graph.len()).map(total).collect();
        let (mut ranks, mut left) = (vec![None; graph.len()], graph.len());
        let (mut link_is_gone, mut is_bridge) = (vec![false; graph.links.len()], vec![false; graph.len()]);
        loop {
            let candidates = preferred.switches.iter().rev().filter(|&&at| ranks[at].is_none() && !is_bridge[at]);
            let Some(&switch) = candidates.min_by_key(|&&at| through[at]) else { break };
            if splits_the_rest(graph, switch, |other| ranks[other].is_none()) {
                is_bridge[switch] = true;
                continue;
            }
            left -= 1;
            ranks[switch] = Some(left);
            for link in graph.links_of(switch) {
                let (next, back) = (graph.to(link), graph.links[link].back as usize);
                (link_is_gone[back], is_bridge[next]) = (true, false);
                through[next] -= self.at(next, back, |other| !link_is_gone[other]);
            }
        }
        ranks.into_iter().map(|rank| rank.unwrap_or(0)).collect()
    }
}

/// Whether some of the switch's `remaining` neighbours are joined through it alone.
fn splits_the_rest(graph: &Graph, switch: usize, remaining: impl Fn(usize) -> bool) -> bool {
    let mut sought: Vec<_> = graph.neighbours(switch).filter(|&next| remaining(next)).collect();
    let (mut seen, mut reached, mut done) = (vec![false; graph.len()], Vec::from_iter(sought.pop()), 0);
    reached.iter().chain([&switch]).for_each(|&at| seen[at] = true);
    while let Some(&at) = reached.get(done) {
        reached
            .extend(graph.neighbours(at).filter(|&next| remaining(next) && !std::mem::replace(&mut seen[next], true)));
        while sought.pop_if(|last| seen[*last]).is_some() {}
        if sought.is_empty() {
            break;
        }
        done += 1;
    }
    !sought.is_empty()
}
