//! The doctor's result, as text and as JSON.

use std::fmt;

use fabric::{Topology, text};
use serde::Serialize;

use super::checks::managers::Manager;
use super::finding::{Finding, Findings, Severity, count};

/// The text shows this many of a finding's ports, and of its pieces of evidence. JSON has them all.
const MOST_LINES: usize = 6;

#[derive(Serialize)]
pub struct Report {
    /// Empty if the local port could not be used.
    #[serde(skip)]
    pub topology: Topology,
    nodes: usize,
    switches: usize,
    links: usize,
    managers: Vec<Manager>,
    pub findings: Vec<Finding>,
}

impl Report {
    pub(super) fn new(topology: Topology, managers: Vec<Manager>, findings: Findings) -> Self {
        let (nodes, switches, links) = (topology.len(), topology.switches().count(), topology.links().count());
        Self { topology, nodes, switches, links, managers, findings: findings.sorted() }
    }
}

fn list(f: &mut fmt::Formatter<'_>, title: &str, lines: &[impl fmt::Display]) -> fmt::Result {
    let shown = if lines.len() > MOST_LINES + 1 { MOST_LINES } else { lines.len() };
    for (index, line) in lines[..shown].iter().enumerate() {
        writeln!(f, "  {:<10}{}", if index == 0 { title } else { "" }, text::printable(&line.to_string()))?;
    }
    if shown < lines.len() {
        writeln!(f, "  {:<10}and {} more (--json lists all)", "", lines.len() - shown)?;
    }
    Ok(())
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nodes != 0 {
            let (nodes, switches, links) =
                (count(self.nodes, "node"), count(self.switches, "switch"), count(self.links, "link"));
            writeln!(f, "Fabric: {nodes} ({switches}), {links}")?;
            self.managers.iter().try_for_each(|manager| writeln!(f, "Subnet manager: {manager}"))?;
            writeln!(f)?;
        }
        for finding in &self.findings {
            writeln!(f, "{}[{}]: {}", finding.severity.name(), finding.check.name(), finding.summary)?;
            list(f, "at:", &finding.ports)?;
            list(f, "evidence:", &finding.evidence)?;
            list(f, "remedy:", &[&finding.remedy])?;
            writeln!(f)?;
        }
        let total = |severity| self.findings.iter().filter(|finding| finding.severity == severity).count();
        match (total(Severity::Error), total(Severity::Warning)) {
            (0, 0) => writeln!(f, "The fabric is sound."),
            (errors, warnings) => {
                writeln!(f, "{}, {}.", count(errors, "error"), count(warnings, "warning"))
            }
        }
    }
}
