//! `link-errors`.

use crate::doctor::commands::Commands;
use crate::doctor::counters::Reading;
use crate::doctor::finding::{Check, Finding, Findings, Severity};
use crate::doctor::survey::Survey;
use crate::hardware::Hardware;

const CABLE: &str = "Clean and reseat the cable, then swap it; if the errors stay with the port, suspect the port.";
const CONGESTION: &str = "The port drops what it cannot send in time. Look for congestion behind it, \
                          and at the findings on lanes and routes.";
const CLEAR: &str = "Note the values, clear them with `{}`, and run the doctor again.";
const FLAPS: &str = "Unless restarts of the node explain it, clean and reseat the cable, then swap it. Afterwards clear \
                     the counter with `{}`.";
/// Bring-up and a few restarts take a sound link down fewer times than this.
const MANY_DROPS: u64 = 5;

/// The counters of trouble with a link. Relay errors and dropped SMPs also rise on sound fabrics.
const WATCHED: [(&str, &str); 9] = [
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
    ("transmit_wait", CONGESTION),
];

/// The severity, summary, evidence and remedy, if a counter deserves any.
fn judge(
    survey: &Survey,
    [first, second]: &[Reading; 2],
    (name, remedy): (&str, &'static str),
) -> Option<(Severity, String, String, &'static str)> {
    let (before, (field, now)) = (first.count(name), second.get(name)?);
    let (label, is) = (field.label, format!("{} is {now}", field.label));
    // Every busy port waits.
    Some(if now > before && name != "transmit_wait" {
        let rise = format!("{label} rose from {before} to {now} in {:.1} s", survey.counted_for.as_secs_f64());
        (Severity::Warning, format!("{label} is rising"), rise, remedy)
    } else if now == u64::MAX >> (64 - field.width) {
        let hidden = if name == "transmit_wait" { "congestion" } else { "new errors" };
        (Severity::Warning, format!("{label} is saturated, and hides {hidden}"), is, CLEAR)
    } else if name == "link_downed" {
        (now >= MANY_DROPS)
            .then(|| (Severity::Warning, format!("{label} shows links that have often gone down"), is, FLAPS))?
    } else if now != 0 && remedy == CABLE {
        (Severity::Info, format!("{label} shows earlier errors, and is not rising"), is, CLEAR)
    } else {
        return None;
    })
}

pub fn check(survey: &Survey, hardware: &Hardware, commands: &Commands, findings: &mut Findings) {
    let topology = &survey.fabric.topology;
    for (&port, readings) in &survey.counters {
        let has_link = survey.has_link(port);
        // Of a port without a link, only its drops say something about the present.
        let watched = WATCHED.into_iter().filter(|(name, _)| has_link || *name == "link_downed");
        for (severity, summary, value, remedy) in watched.filter_map(|counter| judge(survey, readings, counter)) {
            let cable = match topology.peer(port) {
                Some(peer) => format!("the cable leads to {}", topology.port_name(peer)),
                None if has_link => "the cable leads to a node that does not answer".into(),
                None => "the link was down when the doctor began".into(),
            };
            let module = hardware.cable(port).map(|module| format!(", and is {module}")).unwrap_or_default();
            let evidence = format!("{}: {value}; {cable}{module}", topology.port_name(port));
            let clear = [CLEAR, FLAPS].contains(&remedy).then(|| commands.clear_counters(port, readings[1].is_long()));
            findings.add(
                Finding::new(Check::LinkErrors, severity, summary, remedy)
                    .at(topology, [port])
                    .because([evidence])
                    .cured_by(clear),
            );
        }
    }
    if !survey.unread_counters.is_empty() {
        let remedy = "Counters are read by LID on SL 0, so this needs routes, lanes and a shared partition. See to the other findings first, \
                      and run the doctor on a full member of the default partition.";
        let finding =
            Finding::new(Check::LinkErrors, Severity::Warning, "counters could not be read, and are unchecked", remedy);
        findings.add(
            finding
                .at(topology, survey.unread_counters.iter().copied())
                .because(["ClassPortInfo or the counters were refused or not answered".into()]),
        );
    }
}
