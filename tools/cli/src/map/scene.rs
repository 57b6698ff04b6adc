//! All that a picture shows.

use std::collections::HashMap;
use std::path::Path;

use chrono::{DateTime, Local};
use fabric::{Loaded, NodeId, Topology, text};
use health::doctor::{Finding, Report, compare_cabling, count};
use health::map::{Missing, is_host};
use health::traffic::Loads;

pub struct Scene {
    /// With what is `missing` from the fabric.
    pub topology: Topology,
    pub missing: Missing,
    /// Counts what the fabric has.
    pub summary: String,
    /// When it was so.
    pub date: String,
    /// The nodes of subnet managers, each with its state.
    pub managers: Vec<(NodeId, &'static str)>,
    /// `None` for a fabric that was neither examined nor compared.
    pub findings: Option<Vec<Finding>>,
    pub loads: Option<Loads>,
}

fn shown(time: DateTime<Local>) -> String {
    time.format("%Y-%m-%d %H:%M:%S %:z").to_string()
}

fn summary(topology: &Topology) -> String {
    let nodes = |test: fn(&fabric::Node) -> bool| topology.nodes().filter(|(_, node)| test(node)).count();
    let inner = Some(nodes(fabric::Node::is_aggregation_node)).filter(|&inner| inner != 0);
    format!(
        "{}, {}, {}{}",
        count(nodes(fabric::Node::is_switch), "switch"),
        count(nodes(is_host), "host"),
        inner.map(|inner| count(inner, "aggregation node") + ", ").unwrap_or_default(),
        count(topology.links().count(), "link")
    )
}

impl Scene {
    pub fn of_fabric(report: Report, expected: Option<&Topology>) -> Self {
        let managers =
            report.managers.iter().filter_map(|manager| Some((manager.place.found?, manager.state))).collect();
        let date = format!("Read on {}", shown(Local::now()));
        Self { loads: report.loads, ..Self::new(report.topology, expected, date, managers, Some(report.findings)) }
    }

    pub fn of_file(file: &Path, Loaded { topology, manager, .. }: Loaded, expected: Option<&Topology>) -> Self {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let saved = file.metadata().ok().filter(std::fs::Metadata::is_file).and_then(|file| file.modified().ok());
        let (verb, time) = saved.map_or(("drawn", Local::now()), |saved| ("saved", saved.into()));
        let date = format!("{}, {verb} on {}", text::printable(&name), shown(time));
        let findings = expected.map(|expected| compare_cabling(expected, &topology));
        Self::new(topology, expected, date, manager.map(|node| (node, "master")).into_iter().collect(), findings)
    }

    fn new(
        mut topology: Topology,
        expected: Option<&Topology>,
        date: String,
        managers: Vec<(NodeId, &'static str)>,
        mut findings: Option<Vec<Finding>>,
    ) -> Self {
        let summary = summary(&topology);
        let missing = expected.map(|expected| Missing::restore(expected, &mut topology)).unwrap_or_default();
        // Findings can now point at the nodes that the fabric lacks.
        let by_guid: HashMap<_, _> =
            missing.nodes.iter().map(|&id| (format!("{:#018x}", topology[id].guid), id)).collect();
        for place in findings.iter_mut().flatten().flat_map(|finding| &mut finding.ports) {
            place.found = place.found.or_else(|| by_guid.get(&place.node_guid).copied());
        }
        Self { topology, missing, summary, date, managers, findings, loads: None }
    }

    /// The state of the node's manager. Of two, the master's.
    pub fn manager(&self, node: NodeId) -> Option<&'static str> {
        let states = self.managers.iter().filter(|(at, _)| *at == node).map(|(_, state)| *state);
        states.min_by_key(|state| *state != "master")
    }
}
