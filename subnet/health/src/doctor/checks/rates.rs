//! `link-degraded`.

use std::collections::BTreeMap;

use fabric::PortId;
use fabric::discovery::{Ability, falls_short};
use mad::Rate;

use crate::doctor::commands::Commands;
use crate::doctor::finding::{Check, Finding, Findings, Severity};
use crate::doctor::survey::Survey;
use crate::hardware::Hardware;

/// These values enable all that a port supports.
const ALL_RATES: &str = "width 255 speed 15 espeed 31";

pub fn check(survey: &Survey, hardware: &Hardware, commands: &Commands, findings: &mut Findings) {
    let (fabric, topology) = (&survey.fabric, &survey.fabric.topology);
    // Links are alike if they join the same two models.
    let mut groups: BTreeMap<_, Vec<([PortId; 2], Rate)>> = BTreeMap::new();
    for [(a, _), (b, _)] in survey.links() {
        let mut models = [a, b].map(|end| (topology[end.node].kind, topology[end.node].device_id));
        models.sort_unstable();
        groups.entry(models).or_default().push(([a, b], topology[a].rate));
    }
    for links in groups.values() {
        let mut tally: BTreeMap<Rate, usize> = BTreeMap::new();
        links.iter().for_each(|(_, rate)| *tally.entry(*rate).or_default() += 1);
        let Some((&usual, &usual_count)) = tally.iter().max_by_key(|(_, count)| **count) else {
            continue;
        };
        for &(ends, rate) in links {
            let better = |ability: Ability| ability.best(fabric, ends).filter(|&best| falls_short(rate, best));
            // Many links at a lower rate are a design, not a fault.
            let is_odd = usual_count >= 2 && (tally[&rate] == 1 || 4 * tally[&rate] <= links.len());
            let mut cure = Vec::new();
            let (severity, summary, remedy) = if let Some(enabled) = better(Ability::Enabled) {
                let remedy = "Reseat or replace the cable, then retrain the link with `{}`.";
                cure.push(commands.reset(ends));
                (Severity::Warning, format!("links run at {rate}, though both ends have {enabled} enabled"), remedy)
            } else if let Some(supported) = better(Ability::Supported) {
                let remedy = "If that is not meant, enable the rest at both ends, as with `{}`, and reset the link.";
                cure.extend(ends.map(|end| commands.ibportstate(end, ALL_RATES)));
                cure.push(commands.reset(ends));
                (
                    Severity::Info,
                    format!("links run at {rate}; both ends support {supported}, but it is not enabled"),
                    remedy,
                )
            } else if is_odd && falls_short(rate, usual) {
                let remedy =
                    "Compare the cable, the port's firmware settings and any splitting with those of the other links.";
                (
                    Severity::Warning,
                    format!("links run at {rate}, while {usual_count} like links run at {usual}"),
                    remedy,
                )
            } else {
                continue;
            };
            let cable = ends.into_iter().find_map(|end| hardware.cable(end));
            let cable = cable.map(|cable| format!("; the cable is {cable}")).unwrap_or_default();
            findings.add(
                Finding::new(Check::LinkDegraded, severity, summary, remedy)
                    .at(topology, ends)
                    .because([fabric.link_name(ends[0]) + &cable])
                    .cured_by(cure),
            );
        }
    }
}
