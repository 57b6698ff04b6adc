//! `partition`.

use std::collections::{BTreeMap, BTreeSet};

use fabric::PortId;
use mad::PortState;

use crate::doctor::finding::{Check, Finding, Findings, Severity};
use crate::doctor::survey::Survey;

pub const FULL_MEMBER: u16 = 0x8000;
const RECONFIGURE: &str = "Correct partitions.conf if need be, and send the master SIGHUP to write the tables again.";

fn holdings(survey: &Survey, port: PortId) -> String {
    let keys: Vec<_> = survey.pkeys[&port].iter().map(|key| format!("{key:#06x}")).collect();
    let keys = if keys.is_empty() { "no key".into() } else { keys.join(", ") };
    format!("{} has {keys}", survey.fabric.topology.port_name(port))
}

/// Two ports can talk in a partition of which at least one is a full member.
fn can_talk(ours: &BTreeSet<u16>, theirs: &BTreeSet<u16>) -> bool {
    ours.iter().any(|key| theirs.contains(&(key | FULL_MEMBER)) || theirs.contains(&(key ^ FULL_MEMBER)))
}

pub fn check(survey: &Survey, findings: &mut Findings) {
    let topology = &survey.fabric.topology;
    let master = survey.masters().next().and_then(|(port, _)| survey.pkeys.get_key_value(&port));
    let mut members: BTreeMap<u16, Vec<PortId>> = BTreeMap::new();
    let mut report = |severity, summary: String, ports: &[PortId], extra: Option<String>| {
        let evidence = extra.into_iter().chain(ports.iter().map(|&port| holdings(survey, port)));
        findings.add(
            Finding::new(Check::Partition, severity, summary, RECONFIGURE)
                .at(topology, ports.iter().copied())
                .because(evidence),
        );
    };
    for port in topology.end_ports() {
        let Some((info, keys)) = survey.info(port).zip(survey.pkeys.get(&port)) else { continue };
        if info.state() != PortState::Active {
            continue;
        }
        keys.iter().for_each(|key| members.entry(*key).or_default().push(port));
        if let Some((&master, _)) = master.filter(|(master, theirs)| **master != port && !can_talk(keys, theirs)) {
            let summary =
                "ports share no partition with the subnet manager, so they can look up no path and join no group";
            report(Severity::Error, summary.into(), &[port, master], None);
        }
        let filter = topology.peer(port).filter(|peer| topology[peer.node].is_switch());
        if let Some((&switch_port, allowed)) = filter.and_then(|peer| survey.pkeys.get_key_value(&peer)) {
            for key in keys.iter().filter(|&key| !allowed.contains(key) && !allowed.contains(&(key | FULL_MEMBER))) {
                let summary = format!("ports hold P_Key {key:#06x}, but the switch port before them blocks it");
                report(Severity::Error, summary, &[port, switch_port], None);
            }
        }
        if info.p_key_violations() != 0 {
            let evidence = format!("{} counts {} P_Key violations", topology.port_name(port), info.p_key_violations());
            report(Severity::Info, "ports have refused packets with a wrong P_Key".into(), &[port], Some(evidence));
        }
    }
    for (key, ports) in &members {
        if key & FULL_MEMBER == 0 && ports.len() > 1 && !members.contains_key(&(key | FULL_MEMBER)) {
            let summary = format!("partition {key:#06x} has only limited members, and those cannot talk to each other");
            report(Severity::Warning, summary, ports, None);
        }
    }
}
