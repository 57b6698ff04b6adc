//! `link-errors`.

use mad::perf::PortCounters;
use mad::{Field, Layout};

use crate::doctor::finding::{Check, Finding, Findings, Severity};
use crate::doctor::survey::Survey;

const CABLE: &str = "Clean and reseat the cable, then swap it; if the errors stay with the port, suspect the port.";
const CONGESTION: &str = "The port drops what it cannot send in time. Look for congestion behind it, \
                          and at the findings on lanes and routes.";
const CLEAR: &str = "Note the values, clear them with `qpzero perfquery -R LID PORT`, and run the doctor again.";

/// The counters of trouble with a link. Relay errors and dropped SMPs also rise on sound fabrics.
const WATCHED: [(&str, &str); 8] = [
    ("symbol_errors", CABLE),
    ("link_error_recoveries", CABLE),
    ("link_downed", CABLE),
    ("receive_errors", CABLE),
    (
        "receive_remote_physical_errors",
        "These packets were damaged on an earlier link; look for the port that counts PortRcvErrors.",
    ),
    ("local_link_integrity_errors", CABLE),
    (
        "excessive_buffer_overruns",
        "The sender ignores flow control. Check that both ends have the same VLs, and their firmware.",
    ),
    ("transmit_discards", CONGESTION),
];

fn watched() -> impl Iterator<Item = (&'static Field, &'static str)> {
    PortCounters::FIELDS
        .iter()
        .filter_map(|field| Some((field, WATCHED.iter().find(|(name, _)| *name == field.name)?.1)))
}

pub fn check(survey: &Survey, findings: &mut Findings) {
    let topology = &survey.fabric.topology;
    for (&port, [first, second]) in &survey.counters {
        for (field, remedy) in watched() {
            let (before, now, label) = (field.number(&first.0), field.number(&second.0), field.label);
            let (severity, summary, value, remedy) = if now > before {
                let rise = format!("rose from {before} to {now} in {:.1} s", survey.counted_for.as_secs_f64());
                (Severity::Warning, format!("{label} is rising"), rise, remedy)
            } else if now == (1 << field.width) - 1 {
                (Severity::Warning, format!("{label} is saturated, and hides new errors"), format!("is {now}"), CLEAR)
            } else if now != 0 && remedy == CABLE && field.name != "link_downed" {
                (Severity::Info, format!("{label} shows earlier errors, and is not rising"), format!("is {now}"), CLEAR)
            } else {
                continue;
            };
            let peer = topology.peer(port).map(|peer| topology.port_name(peer));
            let peer = peer.as_deref().unwrap_or("a node that does not answer");
            let evidence = format!("{}: {label} {value}; the cable leads to {peer}", topology.port_name(port));
            findings.add(
                Finding::new(Check::LinkErrors, severity, summary, remedy).at(topology, [port]).because([evidence]),
            );
        }
    }
    if !survey.uncounted.is_empty() {
        let remedy = "Counters are read by LID on SL 0, so this needs routes, lanes and a shared partition. See to the other findings first.";
        let finding =
            Finding::new(Check::LinkErrors, Severity::Info, "counters could not be read, and are unchecked", remedy);
        findings.add(
            finding
                .at(topology, survey.uncounted.iter().copied())
                .because(["PortCounters was refused or not answered".into()]),
        );
    }
}
