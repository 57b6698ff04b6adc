//! What the doctor reports.

use std::fmt;

use fabric::{NodeId, PortId, Topology, text};
use serde::{Serialize, Serializer};

/// The names are part of the JSON output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    LocalPort,
    DuplicateGuid,
    DuplicateLid,
    PortDisabled,
    NoSm,
    ManyMasters,
    VlMismatch,
    SlDropped,
    VlStarved,
    QosDrift,
    CreditLoop,
    Unreachable,
    Partition,
    Ipoib,
    LinkDegraded,
    LinkErrors,
    Cable,
    Temperature,
    Fan,
    Firmware,
    Cabling,
}

impl Check {
    pub fn name(self) -> &'static str {
        match self {
            Self::LocalPort => "local-port",
            Self::DuplicateGuid => "duplicate-guid",
            Self::DuplicateLid => "duplicate-lid",
            Self::PortDisabled => "port-disabled",
            Self::NoSm => "no-sm",
            Self::ManyMasters => "many-masters",
            Self::VlMismatch => "vl-mismatch",
            Self::SlDropped => "sl-dropped",
            Self::VlStarved => "vl-starved",
            Self::QosDrift => "qos-drift",
            Self::CreditLoop => "credit-loop",
            Self::Unreachable => "unreachable",
            Self::Partition => "partition",
            Self::Ipoib => "ipoib",
            Self::LinkDegraded => "link-degraded",
            Self::LinkErrors => "link-errors",
            Self::Cable => "cable",
            Self::Temperature => "temperature",
            Self::Fan => "fan",
            Self::Firmware => "firmware",
            Self::Cabling => "cabling",
        }
    }
}

impl Serialize for Check {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
    Info,
}

impl Severity {
    pub fn name(self) -> &'static str {
        ["error", "warning", "info"][self as usize]
    }
}

/// A port of the fabric, or of the saved topology that it is compared with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NamedPort {
    /// The node's mapped name or description, safe to print.
    pub node: String,
    pub node_guid: String,
    pub port: u8,
    /// The LID that the port answers to, or 0.
    pub lid: u16,
    /// `None` if the fabric does not have the node.
    #[serde(skip)]
    pub found: Option<NodeId>,
}

impl NamedPort {
    pub fn new(topology: &Topology, port: PortId) -> Self {
        let node = &topology[port.node];
        Self {
            node: text::quotable(&node.description).into(),
            node_guid: format!("{:#018x}", node.guid),
            port: port.number,
            lid: topology.port(topology.end_port(port)).map_or(0, |end| end.lid),
            found: Some(port.node),
        }
    }
}

impl fmt::Display for NamedPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\" ({}) port {}", self.node, self.node_guid, self.port)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub check: Check,
    pub severity: Severity,
    pub summary: String,
    pub ports: Vec<NamedPort>,
    pub evidence: Vec<String>,
    /// A command in it is the one for the first port.
    pub remedy: String,
    /// The commands for all the ports.
    pub commands: Vec<String>,
}

impl Finding {
    pub fn new(check: Check, severity: Severity, summary: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            check,
            severity,
            summary: summary.into(),
            ports: Vec::new(),
            evidence: Vec::new(),
            remedy: remedy.into(),
            commands: Vec::new(),
        }
    }

    #[must_use]
    pub fn at(mut self, topology: &Topology, ports: impl IntoIterator<Item = PortId>) -> Self {
        self.ports.extend(ports.into_iter().map(|port| NamedPort::new(topology, port)));
        self
    }

    #[must_use]
    pub fn because(mut self, evidence: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(evidence);
        self
    }

    /// Adds the commands that cure it. The first takes the place of `{}` in the remedy.
    #[must_use]
    pub fn cured_by(mut self, commands: impl IntoIterator<Item = String>) -> Self {
        self.commands.extend(commands);
        if let Some(first) = self.commands.first() {
            self.remedy = self.remedy.replacen("{}", first, 1);
        }
        self
    }
}

/// Findings in the making. Those that say the same of different ports become one, so that a fault of the whole fabric
/// is not reported a thousand times.
#[derive(Default)]
pub struct Findings(Vec<Finding>);

impl Findings {
    pub fn add(&mut self, new: Finding) {
        let is_alike =
            |old: &&mut Finding| (old.check, old.severity, &old.summary) == (new.check, new.severity, &new.summary);
        match self.0.iter_mut().rev().find(is_alike) {
            Some(old) => {
                old.ports.extend(new.ports);
                old.evidence.extend(new.evidence);
                old.commands.extend(new.commands);
            }
            None => self.0.push(new),
        }
    }

    /// The worst first, and causes before their effects. No port, evidence or command stands twice in a finding.
    pub fn sorted(mut self) -> Vec<Finding> {
        for finding in &mut self.0 {
            let mut seen = std::collections::HashSet::new();
            finding.ports.retain(|place| seen.insert(format!("{place}{:?}", place.found)));
            finding.evidence.retain(|line| seen.insert(line.clone()));
            finding.commands.retain(|line| seen.insert(line.clone()));
        }
        self.0.sort_by_key(|finding| (finding.severity, finding.check));
        self.0
    }
}

/// As in `1 port` and `2 ports`.
pub fn count(number: usize, noun: &str) -> String {
    match (number, noun) {
        (1, _) => format!("1 {noun}"),
        (_, "switch") => format!("{number} switches"),
        _ => format!("{number} {noun}s"),
    }
}

/// Rising numbers with their runs shortened, as in `0,4-7`.
pub fn ranges(numbers: &[u8]) -> String {
    let runs = numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_of_numbers_are_shortened() {
        assert_eq!(ranges(&[0, 4, 5, 6, 7, 9, 254, 255]), "0,4-7,9,254-255");
    }
}
