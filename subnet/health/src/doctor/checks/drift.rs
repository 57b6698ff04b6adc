//! `qos-drift`.

use std::collections::BTreeMap;

use fabric::PortId;
use mad::PortState;
use mad::attr::PortInfo;
use sm::subnet::Subnet;

use super::vls::{REPROGRAM, show_arbitration, show_map};
use crate::doctor::finding::{Check, Finding, Findings, Severity};
use crate::doctor::survey::{QosTables, Survey};

const MAP: &str = "SL-to-VL";
const ARBITRATION: &str = "VL arbitration";

/// A port's tables as text, each under its title.
fn texts(tables: &QosTables) -> impl Iterator<Item = (&'static str, String)> {
    let arbitration =
        (!tables.arbitration.is_empty()).then(|| (ARBITRATION, show_arbitration(tables.arbitration.iter())));
    tables.maps.iter().map(|(map, _)| (MAP, show_map(map))).chain(arbitration)
}

fn running_ports(survey: &Survey) -> impl Iterator<Item = (PortId, &PortInfo, &QosTables)> {
    let ports = survey.qos.iter().filter_map(|(&port, tables)| Some((port, survey.info(port)?, tables)));
    ports.filter(|(_, info, _)| info.state() >= PortState::Armed)
}

/// Compares ports with others of the same model and VLs, which any manager and any factory would treat alike.
pub fn among_peers(survey: &Survey, findings: &mut Findings) {
    let topology = &survey.fabric.topology;
    let mut groups: BTreeMap<_, BTreeMap<String, Vec<PortId>>> = BTreeMap::new();
    for (port, info, tables) in running_ports(survey) {
        let node = &topology[port.node];
        let model = (node.kind, node.device_id, info.vl_arbitration_low_cap(), info.vl_arbitration_high_cap());
        for (title, text) in texts(tables) {
            let vls = (info.vl_cap(), info.operational_vls());
            groups.entry((title, model, vls)).or_default().entry(text).or_default().push(port);
        }
    }
    for ((title, ..), variants) in groups {
        let Some((usual, holders)) = variants.iter().max_by_key(|(_, ports)| ports.len()) else {
            continue;
        };
        for (text, ports) in variants.iter().filter(|(text, _)| *text != usual) {
            let summary = format!("{title} tables differ from those of like ports: {text}");
            let evidence =
                format!("{} like ports, such as {}, have {usual}", holders.len(), topology.port_name(holders[0]));
            let finding = Finding::new(Check::QosDrift, Severity::Warning, summary, REPROGRAM);
            findings.add(finding.at(topology, ports.iter().copied()).because([evidence]));
        }
    }
}

/// Compares ports with what a manager with this configuration writes.
pub fn from_config(survey: &Survey, config: &sm::Config, findings: &mut Findings) {
    let subnet = Subnet::new(survey.fabric.clone());
    for (port, _, held) in running_ports(survey) {
        let Some(wanted) = sm::qos::wanted(&subnet, config, port) else { continue };
        let blocks = held.arbitration.iter().filter_map(|(&block, entries)| {
            Some((block, wanted.arbitration[block]?.iter().take(entries.len()).collect()))
        });
        let maps = wanted.map.map(|map| (map, Vec::new())).into_iter().collect();
        let wanted: BTreeMap<_, _> = texts(&QosTables { maps, arbitration: blocks.collect() }).collect();
        for (title, text) in texts(held) {
            if let Some(configured) = wanted.get(title).filter(|configured| **configured != text) {
                let summary = format!("{title} tables differ from the configuration: {text}");
                let finding = Finding::new(Check::QosDrift, Severity::Warning, summary, REPROGRAM)
                    .at(&survey.fabric.topology, [port]);
                findings.add(finding.because([format!("the configuration gives {configured}")]));
            }
        }
    }
}
