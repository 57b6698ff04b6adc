//! The colours of a map: rates or traffic, and the places of findings.

use std::collections::HashMap;

use fabric::{NodeId, PortId};
use health::doctor::{Severity, count};
use health::traffic::Load;
use mad::Rate;

use super::scene::Scene;

/// A finding about more ports than this concerns the whole fabric, and marking them would hide the others.
const MOST_MARKED: usize = 64;
/// Red and orange are left to findings.
const PALETTE: [&str; 8] = ["#3b6fb6", "#1b9e77", "#8e5bbf", "#00a6c7", "#8c7a2b", "#c957a0", "#5c6b73", "#6aa121"];
/// By [`Heat`].
pub const HEAT_COLOURS: [&str; 5] = ["#d9c9a3", "#b4bdc9", "#3fb0d9", "#3547c9", "#d012c4"];
pub const MISSING_COLOUR: &str = "#d7191c";
pub const MANAGER_COLOUR: &str = "#0b7a3b";

/// What the colours of links and hosts show.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Colouring {
    Rate,
    /// The share of the link's rate in use, in the busier direction
    Load,
    /// How fast PortXmitWait rises, in the more blocked direction
    Wait,
}

impl Colouring {
    pub fn name(self) -> &'static str {
        ["rate", "load", "wait"][self as usize]
    }
}

/// A link's load and its waiting, each from 1 to 4, or 0 if it was not read.
#[derive(Clone, Copy, Default)]
pub struct Heat {
    pub load: usize,
    pub wait: usize,
}

const LOAD_STEPS: [f64; 3] = [0.1, 0.4, 0.75];
const LOAD_LABELS: [&str; 5] = ["not read", "below 10%", "from 10%", "from 40%", "from 75%"];
const WAIT_STEPS: [f64; 3] = [1e3, 1e5, 1e7];
const WAIT_LABELS: [&str; 5] = ["not read", "below 1k waits/s", "from 1k", "from 100k", "from 10M"];

impl Heat {
    fn of(load: &Load) -> Self {
        let level = |figure: Option<f64>, steps: [f64; 3]| {
            figure.map_or(0, |figure| 1 + steps.partition_point(|step| *step <= figure))
        };
        Self { load: level(load.utilization, LOAD_STEPS), wait: level(load.waits_per_second, WAIT_STEPS) }
    }

    pub fn max(self, other: Self) -> Self {
        Self { load: self.load.max(other.load), wait: self.wait.max(other.wait) }
    }

    /// `None` where colours show rates.
    pub fn level(self, colouring: Colouring) -> Option<usize> {
        [None, Some(self.load), Some(self.wait)][colouring as usize]
    }
}

/// An entry of the legend.
pub struct Swatch {
    pub colour: &'static str,
    pub text: String,
    /// What to search for to find these.
    pub search: Option<String>,
}

pub struct Marks<'a> {
    pub scene: &'a Scene,
    /// Each rate with its number of links, the most common first.
    rates: Vec<(Rate, usize)>,
    ports: HashMap<PortId, Severity>,
    nodes: HashMap<NodeId, Severity>,
}

impl<'a> Marks<'a> {
    pub fn new(scene: &'a Scene) -> Self {
        let mut marks = Self { scene, rates: Vec::new(), ports: HashMap::new(), nodes: HashMap::new() };
        let mut tally: HashMap<Rate, usize> = HashMap::new();
        marks.present_links().for_each(|(port, _)| *tally.entry(scene.topology[port].rate).or_default() += 1);
        marks.rates.extend(tally);
        marks.rates.sort_by_key(|&(rate, links)| std::cmp::Reverse((links, rate)));
        // The worst findings come first, and keep their marks.
        let findings = scene.findings.iter().flatten();
        for finding in
            findings.filter(|finding| finding.severity != Severity::Info && finding.ports.len() <= MOST_MARKED)
        {
            for port in finding.ports.iter().filter_map(|place| Some(place.found?.port(place.port))) {
                marks.ports.entry(port).or_insert(finding.severity);
                marks.nodes.entry(port.node).or_insert(finding.severity);
            }
        }
        marks
    }

    fn present_links(&self) -> impl Iterator<Item = (PortId, PortId)> + use<'a> {
        let Scene { topology, missing, .. } = self.scene;
        topology.links().filter(|(port, _)| !missing.ports.contains(port))
    }

    pub fn colour(&self, colouring: Colouring, rate: Rate, heat: Heat) -> &'static str {
        let of_rate = || PALETTE[self.rates.iter().position(|(known, _)| *known == rate).unwrap_or(0) % PALETTE.len()];
        heat.level(colouring).map_or_else(of_rate, |level| HEAT_COLOURS[level])
    }

    pub fn heat(&self, a: PortId, b: PortId) -> Heat {
        let loads = [a, b].map(|end| self.scene.loads.as_ref()?.by_port.get(&end));
        loads.into_iter().flatten().map(Heat::of).fold(Heat::default(), Heat::max)
    }

    pub fn of_node(&self, node: NodeId) -> Option<Severity> {
        self.nodes.get(&node).copied()
    }

    pub fn of_link(&self, a: PortId, b: PortId) -> Option<Severity> {
        [a, b].iter().filter_map(|end| self.ports.get(end).copied()).min()
    }

    pub fn legend(&self, colouring: Colouring) -> Vec<Swatch> {
        let swatch = |colour, label: &str, links, search| Swatch {
            colour,
            text: format!("{label}: {}", count(links, "link")),
            search,
        };
        let mut legend = Vec::new();
        if colouring == Colouring::Rate {
            for &(rate, links) in &self.rates {
                legend.push(swatch(
                    self.colour(colouring, rate, Heat::default()),
                    &rate.to_string(),
                    links,
                    Some(rate.to_string()),
                ));
            }
        } else {
            let mut tally = [0; HEAT_COLOURS.len()];
            self.present_links()
                .filter_map(|(a, b)| self.heat(a, b).level(colouring))
                .for_each(|level| tally[level] += 1);
            let labels = if colouring == Colouring::Load { LOAD_LABELS } else { WAIT_LABELS };
            let levels = (0..tally.len()).filter(|&level| level != 0 || tally[0] != 0);
            legend.extend(levels.map(|level| swatch(HEAT_COLOURS[level], labels[level], tally[level], None)));
        }
        let Scene { topology, missing, managers, .. } = self.scene;
        if !missing.nodes.is_empty() || !missing.ports.is_empty() {
            let text =
                format!("missing: {}, {}", count(missing.nodes.len(), "node"), count(missing.ports.len() / 2, "link"));
            legend.push(Swatch { colour: MISSING_COLOUR, text, search: Some("missing".into()) });
        }
        // A fabric in trouble may have any number of them, and the picture marks all.
        if let Some(&(node, _)) = managers.iter().find(|(_, state)| *state == "master") {
            let text = format!("master: {}", super::layout::label(&topology[node]));
            legend.push(Swatch { colour: MANAGER_COLOUR, text, search: Some("master".into()) });
        }
        legend
    }
}

pub fn alarm_colour(severity: Severity) -> &'static str {
    if severity == Severity::Error { "#d7191c" } else { "#f08c00" }
}
