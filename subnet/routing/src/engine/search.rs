//! Chooses the order of the switches, by routing with the likeliest ones.

use std::cmp::Reverse;

use rayon::prelude::*;

use super::balance::{Freedom, balance, least_possible_peak};
use super::columns::Columns;
use super::graph::Graph;
use super::levels::Levels;
use super::loads::Loads;
use super::order::Order;
use super::spread::spread;
use super::{EFFORT, Plan, Rules};

/// Roots looked at for one kind of order.
const MOST_ROOTS: usize = 32;

/// Longer routes, or an order that disregards the tree, must lower the peak by this factor.
const WORTHWHILE: f64 = 0.98;

pub struct Attempt {
    pub plan: Plan,
    pub columns: Columns,
    pub loads: Loads,
}

impl Attempt {
    fn new(graph: &Graph, plan: Plan) -> Self {
        let (columns, loads) = spread(&Rules::new(graph, &plan));
        Self { plan, columns, loads }
    }

    fn balanced(mut self, graph: &Graph, effort: u64) -> Self {
        let freedom = if self.plan.detours { Freedom::Detours } else { Freedom::Shortest };
        let choices = vec![None; graph.len()];
        balance(&Rules::new(graph, &self.plan), &mut self.columns, &mut self.loads, choices, freedom, effort);
        self
    }

    /// Lets routes grow longer, if that relieves the busiest link.
    pub fn with_detours(self, graph: &Graph) -> Self {
        let peak = self.loads.peak(graph);
        if peak * WORTHWHILE <= least_possible_peak(graph) {
            return self;
        }
        let plan = Plan { detours: true, ..self.plan.clone() };
        let longer = Self { plan, columns: self.columns.clone(), loads: self.loads.clone() }.balanced(graph, EFFORT);
        if longer.loads.peak(graph) < peak * WORTHWHILE { longer } else { self }
    }
}

/// Routes with as many of `plans` as the fabric's size allows, the first at least, and keeps the best.
pub fn best_of(graph: &Graph, first: Plan, others: impl IntoIterator<Item = Plan>) -> Attempt {
    let one_pass = (graph.host_count() * graph.links.len()).max(1) as u64;
    let affordable = (EFFORT / (4 * one_pass)) as usize;
    let others: Vec<_> = others.into_iter().take(affordable).collect();
    let first = Attempt::new(graph, first);
    if others.is_empty() || first.loads.peak(graph) * WORTHWHILE <= least_possible_peak(graph) {
        return first.balanced(graph, EFFORT);
    }
    let effort = EFFORT / (others.len() as u64 + 1);
    let score =
        |attempt: &Attempt| attempt.loads.peak(graph) * if attempt.plan.levels.is_some() { WORTHWHILE } else { 1.0 };
    let better = |a: Attempt, b: Attempt| if score(&b) < score(&a) { b } else { a };
    let (first, other) = rayon::join(
        || first.balanced(graph, effort),
        || others.into_par_iter().map(|plan| Attempt::new(graph, plan).balanced(graph, effort)).reduce_with(better),
    );
    other.into_iter().fold(first, better).balanced(graph, EFFORT)
}

/// Plans that follow `levels`, those that forbid the fewest of the tree's own routes first. If one
/// forbids none, it is the only one.
pub fn tree_plans(graph: &Graph, levels: &Levels) -> Vec<Plan> {
    let highest = levels.0.iter().copied().max().unwrap_or(0);
    let tops: Vec<_> = (0..graph.len()).filter(|&switch| levels.0[switch] == highest).collect();
    let mut roots: Vec<_> = (0..graph.len()).filter(|&switch| levels.0[switch] == 0).collect();
    // Routes between upper switches turn at the root, so it should have many links and few hosts.
    let reach = |leaf: usize| {
        levels.parents(graph, leaf).map(|parent| 1 + levels.parents(graph, parent).count()).sum::<usize>()
    };
    roots.sort_by_cached_key(|&leaf| (Reverse(reach(leaf)), graph.hosts[leaf]));
    roots.truncate(MOST_ROOTS);
    roots.insert(if tops.len() == 1 { 0 } else { roots.len() }, tops.first().copied().unwrap_or(0));

    let preference: Vec<_> = (0..graph.len()).collect();
    let mut plans = Vec::new();
    for root in roots {
        let order = Order::grow(graph, root, Some(levels), &preference);
        let forbidden = order.forbidden_tree_turns(graph, levels);
        let plan = Plan::new(order, Some(levels.clone()));
        if forbidden == 0 {
            return vec![plan];
        }
        plans.push((forbidden, plan));
    }
    plans.sort_by_key(|&(forbidden, _)| forbidden);
    plans.into_iter().map(|(_, plan)| plan).collect()
}

/// Plans for a fabric of any shape, from its best connected switches.
pub fn general_plans(graph: &Graph) -> impl Iterator<Item = Plan> + '_ {
    let mut roots: Vec<_> = (0..graph.len()).collect();
    let nearby = |switch: usize| graph.neighbours(switch).map(|next| graph.links_of(next).len()).sum::<usize>();
    roots.sort_by_cached_key(|&switch| Reverse(nearby(switch)));
    roots.truncate(MOST_ROOTS);
    roots.into_iter().map(|root| Plan::new(Order::breadth_first(graph, root), None))
}
