//! `duplicate-guid` and `duplicate-lid`.

use std::collections::BTreeMap;

use fabric::PortId;

use crate::doctor::finding::{Check, Finding, Findings, Severity};
use crate::doctor::survey::Survey;

const NEW_GUID: &str = "Unplug one of the two, and burn its own GUID into its firmware.";

pub fn check(survey: &Survey, findings: &mut Findings) {
    let (fabric, topology) = (&survey.fabric, &survey.fabric.topology);
    let guid_finding = |guid: u64| {
        Finding::new(Check::DuplicateGuid, Severity::Error, format!("GUID {guid:#018x} is in two places"), NEW_GUID)
    };
    let location = |port: PortId| format!("{} (path {})", fabric.link_name(port), fabric.path_to(port));
    for duplicate in &fabric.duplicates {
        let ports =
            [duplicate.first].into_iter().chain(topology.peer(duplicate.first)).chain([duplicate.second_behind]);
        findings.add(guid_finding(duplicate.guid).at(topology, ports).because([fabric.describe_duplicate(duplicate)]));
    }
    let (mut by_guid, mut by_lid) = (BTreeMap::new(), BTreeMap::new());
    for port in topology.end_ports() {
        let guid = topology[port].guid;
        let first = *by_guid.entry(guid).or_insert(port);
        if first != port && fabric.duplicates.iter().all(|duplicate| duplicate.guid != guid) {
            findings.add(guid_finding(guid).at(topology, [first, port]).because([first, port].map(location)));
        }
        let holders = topology[port].lids().map(|lid| (lid, *by_lid.entry(lid).or_insert(port)));
        let clashes: Vec<_> = holders.filter(|(_, first)| *first != port).collect();
        if let Some(&(lid, first)) = clashes.first() {
            let remedy = "Send the master SIGHUP to assign LIDs again. If the two come from subnets that were joined, stop one of their managers.";
            let finding =
                Finding::new(Check::DuplicateLid, Severity::Error, format!("LID {lid} is in two places"), remedy);
            findings.add(finding.at(topology, [first, port]).because([first, port].map(location)));
        }
    }
}
