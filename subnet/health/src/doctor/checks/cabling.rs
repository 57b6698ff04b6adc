//! `cabling`.

use fabric::{PortId, Topology};

use crate::cabling::{Change, Comparison};
use crate::doctor::finding::{Check, Finding, Findings, NamedPort, Severity};

const RESTORE: &str = "Restore the cabling, or save the new one with `qpzero ibnetdiscover > FILE`.";

pub fn check(saved: &Topology, found: &Topology, findings: &mut Findings) {
    let comparison = Comparison::new(saved, found);
    let saved_port =
        |&port: &PortId| NamedPort { found: comparison.pairs[port.node.index()], ..NamedPort::new(saved, port) };
    for difference in &comparison.differences {
        let (old, new) = (&difference.saved[..], &difference.found[..]);
        let (summary, old, new) = match difference.change {
            Change::SlowerLink => ("links are slower than in the saved topology", old, &[][..]),
            Change::MovedLink => ("cables lead elsewhere than in the saved topology", old, &new[1..]),
            Change::MissingLink if old.iter().all(|&port| comparison.now(port).is_some()) => {
                ("links of the saved topology are missing", old, new)
            }
            Change::MissingLink => ("nodes of the saved topology are missing", old, new),
            Change::NewLink => ("links are not in the saved topology", old, new),
            Change::ChangedNode => ("nodes have another GUID or description than in the saved topology", &[][..], new),
            // Their links tell of nodes that come and go.
            Change::MissingNode | Change::NewNode | Change::FasterLink => continue,
        };
        let severity = if difference.change == Change::ChangedNode { Severity::Info } else { Severity::Warning };
        let finding = Finding {
            ports: old.iter().map(saved_port).collect(),
            ..Finding::new(Check::Cabling, severity, summary, RESTORE)
        };
        findings.add(finding.at(found, new.iter().copied()).because([comparison.describe(difference)]));
    }
}
