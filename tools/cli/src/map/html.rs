//! The page: the picture, with the data and the script that search it.

use fabric::{Topology, text};
use health::doctor::{Finding, count};
use serde_json::{Value, json};

use super::marks::Marks;
use super::svg;

/// `findings` is `None` for a fabric that was not examined.
pub fn page(topology: &Topology, marks: &Marks, findings: Option<&[Finding]>) -> anyhow::Result<String> {
    let (switches, links) = (topology.switches().count(), topology.links().count());
    let summary = format!(
        "{}, {}, {}",
        count(switches, "switch"),
        count(topology.len() - switches, "host"),
        count(links, "link")
    );
    // No `<` may stand in a script element, where `</script>` or `<!--` in a description would end the data.
    let data = data(topology, findings).to_string().replace('<', "\\u003c");
    Ok(format!(
        include_str!("page.html"),
        style = include_str!("page.css"),
        script = include_str!("page.js"),
        picture = svg::picture(topology, marks)?,
        summary = summary,
        data = data,
    ))
}

fn data(topology: &Topology, findings: Option<&[Finding]>) -> Value {
    let nodes = topology.nodes().map(|(id, node)| {
        let ports = node
            .cables()
            .map(|(number, peer)| json!([number, peer.node.0, peer.number, topology[peer].rate.to_string()]));
        let end_ports = node.ports().iter().enumerate().filter(|(number, _)| (*number == 0) == node.is_switch());
        json!({
            "name": text::printable(&node.description),
            "guid": format!("{:#018x}", topology[id].guid),
            "portGuids": end_ports.clone().map(|(_, port)| format!("{:#018x}", port.guid)).collect::<Vec<_>>(),
            "lids": end_ports.map(|(_, port)| port.lid).filter(|&lid| lid != 0).collect::<Vec<_>>(),
            "ports": ports.collect::<Vec<_>>(),
        })
    });
    let finding = |finding: &Finding| {
        let places = finding.ports.iter().filter_map(|place| Some(json!([place.found?.0, place.port])));
        json!({
            "check": finding.check,
            "severity": finding.severity,
            "summary": finding.summary,
            "evidence": finding.evidence,
            "remedy": finding.remedy,
            "ports": places.collect::<Vec<_>>(),
        })
    };
    json!({ "nodes": nodes.collect::<Vec<_>>(), "findings": findings.map(|all| all.iter().map(finding).collect::<Vec<_>>()) })
}
