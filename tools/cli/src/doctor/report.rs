//! The doctor's result as text.

use std::fmt;

use fabric::text;
use health::doctor::{Report, Severity, count};

use super::inventory::Inventory;

/// The text shows this many of a finding's ports, and of its pieces of evidence. JSON has them all.
const MOST_LINES: usize = 6;

pub struct Text<'a> {
    pub report: &'a Report,
    pub has_inventory: bool,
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

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { report, has_inventory } = self;
        if report.nodes != 0 {
            let (nodes, switches, links) =
                (count(report.nodes, "node"), count(report.switches, "switch"), count(report.links, "link"));
            writeln!(f, "Fabric: {nodes} ({switches}), {links}")?;
            report.managers.iter().try_for_each(|manager| writeln!(f, "Subnet manager: {manager}"))?;
            writeln!(f)?;
            has_inventory.then(|| Inventory(&report.hardware).fmt(f)).transpose()?;
        }
        for finding in &report.findings {
            writeln!(f, "{}[{}]: {}", finding.severity.name(), finding.check.name(), finding.summary)?;
            list(f, "at:", &finding.ports)?;
            list(f, "evidence:", &finding.evidence)?;
            list(f, "remedy:", &[&finding.remedy])?;
            // The remedy has the first.
            list(f, "commands:", if finding.commands.len() > 1 { &finding.commands[..] } else { &[] })?;
            writeln!(f)?;
        }
        let total = |severity| report.findings.iter().filter(|finding| finding.severity == severity).count();
        match (total(Severity::Error), total(Severity::Warning)) {
            (0, 0) => writeln!(f, "The fabric is sound."),
            (errors, warnings) => {
                writeln!(f, "{}, {}.", count(errors, "error"), count(warnings, "warning"))
            }
        }
    }
}
