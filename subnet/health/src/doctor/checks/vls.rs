//! `vl-mismatch`, `sl-dropped` and `vl-starved`.

use std::collections::BTreeSet;

use fabric::PortId;
use mad::PortState;
use mad::attr::{SlToVlTable, data_vls};

use crate::doctor::finding::{Check, Finding, Findings, Severity, ranges};
use crate::doctor::survey::{QosTables, Survey};

const DROP: u8 = 15;
pub const REPROGRAM: &str = "Run `qpzero sm`, which always writes the configured or the default tables. \
                             OpenSM writes them only with `qos TRUE`, and otherwise leaves old ones in place.";

/// As in `VL0-3`.
pub fn vls_name(code: u8) -> String {
    match data_vls(code) {
        0 => format!("the reserved code {code}"),
        1 => "VL0".into(),
        vls => format!("VL0-{}", vls - 1),
    }
}

pub fn show_map(map: &SlToVlTable) -> String {
    map.iter().map(|vl| vl.to_string()).collect::<Vec<_>>().join(",")
}

/// In the syntax of opensm.conf, as in `low 0:0,1:4 high 0:4,1:0`.
pub fn show_arbitration<'a>(blocks: impl Iterator<Item = (&'a usize, &'a Vec<u16>)> + Clone) -> String {
    let table = |high: bool| {
        let entries = blocks.clone().filter(|(block, _)| (**block >= 2) == high).flat_map(|(_, entries)| entries);
        entries.map(|entry| format!("{}:{}", entry >> 8, entry & 0xff)).collect::<Vec<_>>().join(",")
    };
    format!("low {} high {}", table(false), table(true))
}

/// `also_in_use` names service levels that only the operator knows of.
pub fn check(survey: &Survey, also_in_use: &[u8], findings: &mut Findings) {
    check_link_ends(survey, findings);
    let management = survey.fabric.topology.end_ports().filter_map(|port| Some(survey.info(port)?.sm_sl()));
    let handed_out =
        survey.path_sls.iter().chain(also_in_use).copied().chain(survey.groups.iter().map(|group| group.sl()));
    let in_use: BTreeSet<u8> = management.chain(handed_out).chain([0]).collect();
    for (&port, tables) in &survey.qos {
        if let Some(info) = survey.info(port).filter(|info| info.state() >= PortState::Armed) {
            check_maps(survey, port, tables, info.operational_vls(), &in_use, findings);
            check_weights(survey, port, tables, info.operational_vls(), &in_use, findings);
        }
    }
}

/// A link in Init carries no data, and its manager has yet to set its VLs.
fn check_link_ends(survey: &Survey, findings: &mut Findings) {
    let topology = &survey.fabric.topology;
    for ends @ [(a, here), (b, there)] in survey.links() {
        if here.operational_vls() == there.operational_vls() || here.state().max(there.state()) < PortState::Armed {
            continue;
        }
        let remedy = "The end with more lanes gets no flow-control updates for them, which raises trap 131. \
                      Run `qpzero sm`, which gives both ends the same lanes.";
        let [first, second] =
            ends.map(|(port, info)| format!("{} runs {}", topology.port_name(port), vls_name(info.operational_vls())));
        let finding = Finding::new(
            Check::VlMismatch,
            Severity::Error,
            "the ends of a link disagree on their operational VLs",
            remedy,
        );
        findings.add(finding.at(topology, [a, b]).because([format!("{first}, but {second}")]));
    }
}

fn check_maps(
    survey: &Survey,
    port: PortId,
    tables: &QosTables,
    code: u8,
    in_use: &BTreeSet<u8>,
    findings: &mut Findings,
) {
    let topology = &survey.fabric.topology;
    for (map, inputs) in &tables.maps {
        let table = if tables.maps.len() > 1 {
            format!("{} from input {}: SL-to-VL {}", topology.port_name(port), ranges(inputs), show_map(map))
        } else {
            format!("SL-to-VL {}", show_map(map))
        };
        let mut report = |severity, summary: String| {
            let evidence = format!("{table}, with {} operational", vls_name(code));
            findings.add(
                Finding::new(Check::SlDropped, severity, summary, REPROGRAM).at(topology, [port]).because([evidence]),
            );
        };
        let mut unused = Vec::new();
        for (sl, vl) in (0..).zip(map.iter()) {
            match (in_use.contains(&sl), vl) {
                (true, DROP) => {
                    report(Severity::Error, format!("SL {sl} is in use, but maps to VL15, which drops its packets"))
                }
                (_, DROP) => {}
                _ if vl < data_vls(code) => {}
                (true, _) => {
                    report(Severity::Error, format!("SL {sl} is in use, but maps to VL{vl}, which is not operational"))
                }
                (false, _) => unused.push(sl),
            }
        }
        if !unused.is_empty() {
            report(
                Severity::Info,
                format!("SL {} would be dropped if it were used: its VL is not operational", ranges(&unused)),
            );
        }
    }
}

fn check_weights(
    survey: &Survey,
    port: PortId,
    tables: &QosTables,
    code: u8,
    in_use: &BTreeSet<u8>,
    findings: &mut Findings,
) {
    // With one VL there is nothing to arbitrate.
    if data_vls(code) < 2 || tables.arbitration.is_empty() {
        return;
    }
    let has_weight =
        |vl: u8| tables.arbitration.values().flatten().any(|entry| entry >> 8 == u16::from(vl) && entry & 0xff != 0);
    let carries = |vl: u8, sl: u8| tables.maps.iter().any(|(map, _)| map.get(sl.into()) == vl);
    let starved = (0..data_vls(code)).filter(|&vl| !has_weight(vl) && (0..16).any(|sl| carries(vl, sl)));
    let (used, unused): (Vec<_>, Vec<_>) = starved.partition(|&vl| in_use.iter().any(|&sl| carries(vl, sl)));
    for (vls, severity, effect) in [
        (used, Severity::Error, "and carries an SL that is in use"),
        (unused, Severity::Warning, "so the SLs that map to it would stall"),
    ] {
        if !vls.is_empty() {
            let summary = format!("VL {} has no arbitration weight, {effect}", ranges(&vls));
            let remedy =
                format!("Give it a weight in qos_vlarb_low or qos_vlarb_high. If the table is an old one: {REPROGRAM}");
            let evidence = format!("arbitration {}", show_arbitration(tables.arbitration.iter()));
            findings.add(
                Finding::new(Check::VlStarved, severity, summary, remedy)
                    .at(&survey.fabric.topology, [port])
                    .because([evidence]),
            );
        }
    }
}
