//! The order of the switches, which is what rules out credit loops.
//!
//! A link *ascends* if it leads to an earlier switch, else it *descends*. No route ascends after it
//! has descended, so no cycle of links can wait on itself (up*/down* routing). Every switch but the
//! first has an earlier neighbour, so any two are joined by such a route.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::graph::Graph;
use super::levels::Levels;

#[derive(Clone, PartialEq, Eq)]
pub struct Order {
    pub switches: Vec<usize>,
    /// Each switch's place in `switches`.
    pub rank: Vec<usize>,
}

impl Order {
    /// Grows an order from `root`, taking among the neighbours of the placed switches the one with
    /// the lowest `preference`. Other islands follow, each from its most preferred switch.
    ///
    /// With `levels`, whatever is above a placed switch comes next, from the bottom up, and
    /// otherwise the highest neighbour does. In a fat tree, however damaged, a switch then follows
    /// either parents only or a single child, so every route that goes up the tree and then down
    /// it obeys the order. Routes between switches turn at the root, which is a leaf.
    pub fn grow(graph: &Graph, root: usize, levels: Option<&Levels>, preference: &[usize]) -> Self {
        let level = |switch: usize| levels.map_or(0, |levels| levels.0[switch]);
        let mut order = Self { switches: Vec::with_capacity(graph.len()), rank: vec![usize::MAX; graph.len()] };
        let mut starts: Vec<_> = (0..graph.len()).collect();
        starts.sort_by_key(|&switch| (switch != root, level(switch).abs(), preference[switch]));
        let mut best_key = vec![(2, 0); graph.len()];
        for start in starts {
            let mut frontier = BinaryHeap::from([Reverse(((0, 0), 0, start))]);
            while let Some(Reverse((_, _, switch))) = frontier.pop() {
                if !order.place(switch) {
                    continue;
                }
                for next in graph.neighbours(switch).filter(|&next| order.rank[next] == usize::MAX) {
                    let key = if level(next) > level(switch) { (0, level(next)) } else { (1, -level(next)) };
                    if key < best_key[next] {
                        best_key[next] = key;
                        frontier.push(Reverse((key, preference[next], next)));
                    }
                }
            }
        }
        order
    }

    /// Nearest to `root` first.
    pub fn breadth_first(graph: &Graph, root: usize) -> Self {
        let distances = graph.distances([root]).0.into_iter();
        Self::grow(graph, root, None, &distances.map(|distance| distance.unwrap_or(0) as usize).collect::<Vec<_>>())
    }

    /// Appends a switch, unless it is placed already.
    fn place(&mut self, switch: usize) -> bool {
        let is_new = self.rank[switch] == usize::MAX;
        if is_new {
            self.rank[switch] = self.switches.len();
            self.switches.push(switch);
        }
        is_new
    }

    /// How many ways through a switch the order forbids although they do not go down the tree and up again.
    pub fn forbidden_tree_turns(&self, graph: &Graph, levels: &Levels) -> usize {
        let at = |switch: usize| {
            let earlier = |next: &usize| self.rank[*next] < self.rank[switch];
            let mut children: Vec<_> = levels.children(graph, switch).filter(earlier).collect();
            children.sort_unstable();
            children.dedup();
            let parents = levels.parents(graph, switch).filter(earlier).count();
            children.len() * (children.len().saturating_sub(1) + 2 * parents)
        };
        (0..graph.len()).map(at).sum()
    }

    /// For each switch, the link to its parent in a shallow spanning tree. Parents are earlier, so
    /// a packet that crosses the tree ascends and then descends, as unicast packets do.
    pub fn spanning_tree(&self, graph: &Graph) -> Vec<Option<usize>> {
        let (mut depths, mut parents) = (vec![0; graph.len()], vec![None; graph.len()]);
        for &switch in &self.switches {
            let ascending = graph.links_of(switch).filter(|&link| self.rank[graph.to(link)] < self.rank[switch]);
            parents[switch] = ascending.min_by_key(|&link| {
                (graph.links[link].slowness.to_bits(), depths[graph.to(link)], self.rank[graph.to(link)])
            });
            depths[switch] = parents[switch].map_or(0, |link| depths[graph.to(link)] + 1);
        }
        parents
    }
}
