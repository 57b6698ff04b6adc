//! The colours of a map: rates, and the places of findings.

use std::collections::HashMap;

use fabric::{NodeId, PortId, Topology};
use health::doctor::{Finding, Severity};
use mad::Rate;

/// A finding about more ports than this concerns the whole fabric, and marking them would hide the others.
const MOST_MARKED: usize = 64;
/// Red and orange are left to findings.
const PALETTE: [&str; 8] = ["#3b6fb6", "#1b9e77", "#8e5bbf", "#00a6c7", "#8c7a2b", "#c957a0", "#5c6b73", "#6aa121"];

pub struct Marks {
    /// Each rate with its number of links, the most common first.
    pub rates: Vec<(Rate, usize)>,
    ports: HashMap<PortId, Severity>,
    nodes: HashMap<NodeId, Severity>,
}

impl Marks {
    pub fn new(topology: &Topology, findings: &[Finding]) -> Self {
        let mut tally: HashMap<Rate, usize> = HashMap::new();
        topology.links().for_each(|(port, _)| *tally.entry(topology[port].rate).or_default() += 1);
        let mut rates: Vec<_> = tally.into_iter().collect();
        rates.sort_by_key(|&(rate, links)| std::cmp::Reverse((links, rate)));
        let mut marks = Self { rates, ports: HashMap::new(), nodes: HashMap::new() };
        // The worst findings come first, and keep their marks.
        for finding in
            findings.iter().filter(|finding| finding.severity != Severity::Info && finding.ports.len() <= MOST_MARKED)
        {
            for port in finding.ports.iter().filter_map(|place| Some(place.found?.port(place.port))) {
                marks.ports.entry(port).or_insert(finding.severity);
                marks.nodes.entry(port.node).or_insert(finding.severity);
            }
        }
        marks
    }

    pub fn colour(&self, rate: Rate) -> &'static str {
        PALETTE[self.rates.iter().position(|(known, _)| *known == rate).unwrap_or(0) % PALETTE.len()]
    }

    pub fn of_node(&self, node: NodeId) -> Option<Severity> {
        self.nodes.get(&node).copied()
    }

    pub fn of_link(&self, a: PortId, b: PortId) -> Option<Severity> {
        [a, b].iter().filter_map(|end| self.ports.get(end).copied()).min()
    }
}

pub fn alarm_colour(severity: Severity) -> &'static str {
    if severity == Severity::Error { "#d7191c" } else { "#f08c00" }
}
