//! How many host routes each link carries.

use rayon::prelude::*;

use super::columns::{Columns, Flows, link_taken};
use super::graph::{Graph, Target};

/// Host routes on each link. Each LID offset within an LMC is balanced by itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loads(Vec<Vec<u32>>);

impl Loads {
    pub fn new(graph: &Graph) -> Self {
        Self(vec![vec![0; graph.links.len()]; graph.layers])
    }

    pub fn measure(graph: &Graph, columns: &Columns) -> Self {
        let hosts = graph.targets.par_iter().enumerate().with_min_len(128).filter(|(_, target)| target.is_host());
        let parts = hosts.fold(
            || (Self::new(graph), Flows::default()),
            |(mut loads, mut flows), (index, &target)| {
                flows.measure(graph, columns.get(index));
                loads.add(graph, target, columns.get(index), flows.farthest_first.iter());
                (loads, flows)
            },
        );
        parts.map(|(loads, _)| loads).reduce(|| Self::new(graph), Self::merge)
    }

    /// Adds the routes of one column, given each switch before the one it forwards to.
    pub fn add<'a>(
        &mut self,
        graph: &Graph,
        target: Target,
        column: &[u8],
        farthest_first: impl Iterator<Item = &'a u32>,
    ) {
        let layer = self.layer(target);
        let mut senders = graph.hosts.clone();
        for switch in farthest_first.map(|&switch| switch as usize) {
            if let Some(link) = link_taken(graph, column, switch).filter(|_| senders[switch] > 0) {
                layer[link] += senders[switch];
                senders[graph.to(link)] += senders[switch];
            }
        }
    }

    /// Adds `senders`, which may wrap round to subtract, to each link of one route.
    pub fn add_route(&mut self, target: Target, links: impl Iterator<Item = usize>, senders: u32) {
        let layer = self.layer(target);
        links.for_each(|link| layer[link] = layer[link].wrapping_add(senders));
    }

    /// The loads by link among which `target` is balanced.
    pub fn layer(&mut self, target: Target) -> &mut [u32] {
        &mut self.0[usize::from(target.offset)]
    }

    pub fn without(mut self, part: &Self) -> Self {
        self.0.iter_mut().flatten().zip(part.0.iter().flatten()).for_each(|(sum, part)| *sum -= part);
        self
    }

    /// The same loads on another graph, given the number that each of its links has here.
    pub fn carried_to(&self, graph: &Graph, links: &[Option<usize>]) -> Self {
        let mut carried = Self::new(graph);
        for (there, here) in carried.0.iter_mut().zip(&self.0) {
            there.iter_mut().zip(links).for_each(|(load, link)| *load = link.map_or(0, |link| here[link]));
        }
        carried
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.0.iter_mut().flatten().zip(other.0.iter().flatten()).for_each(|(sum, part)| *sum += part);
        self
    }

    fn weighted<'a>(&'a self, graph: &'a Graph) -> impl Iterator<Item = f64> + 'a {
        self.0.iter().flat_map(|layer| {
            layer.iter().zip(&graph.links).map(|(&load, link)| f64::from(load) * f64::from(link.slowness))
        })
    }

    /// The load of the busiest link, with slower links counting for more.
    pub fn peak(&self, graph: &Graph) -> f64 {
        self.weighted(graph).fold(0.0, f64::max)
    }

    /// The load that, on one link alone, would cost as much as all links do.
    pub fn norm(&self, graph: &Graph, power: i32) -> f64 {
        let peak = self.peak(graph);
        peak * self.weighted(graph).map(|load| (load / peak).powi(power)).sum::<f64>().powf(1.0 / f64::from(power))
    }
}
