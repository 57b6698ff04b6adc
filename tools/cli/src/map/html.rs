//! The page: the picture, with the data and the script that search it.

use fabric::{PortId, text};
use health::doctor::Finding;
use serde_json::{Map, Value, json};

use super::marks::{Colouring, HEAT_COLOURS, Marks, Swatch};
use super::scene::Scene;
use super::svg;
use crate::top::abbreviated;

pub fn page(marks: &Marks, colouring: Colouring) -> anyhow::Result<String> {
    // No `<` may stand in a script element, where `</script>` or `<!--` in a description would end the data.
    let data = data(marks, colouring).to_string().replace('<', "\\u003c");
    Ok(format!(
        include_str!("page.html"),
        style = include_str!("page.css").to_owned() + &heat_style(),
        script = include_str!("page.js"),
        picture = svg::picture(marks, Colouring::Rate)?,
        summary = marks.scene.summary,
        date = svg::escaped(&marks.scene.date),
        data = data,
    ))
}

/// The picture is coloured by rate. These rules colour it anew once the script has given it a class.
fn heat_style() -> String {
    let rules = [Colouring::Load.name(), Colouring::Wait.name()].into_iter().flat_map(|name| {
        HEAT_COLOURS.iter().enumerate().map(move |(level, colour)| {
            let solid = if level > 1 { " stroke-opacity: 1; stroke-width: 2.5px;" } else { "" };
            format!(".by-{name} path.{name}{level} {{ stroke: {colour};{solid} }}\n.by-{name} rect.{name}{level} {{ fill: {colour}; }}\n")
        })
    });
    rules.collect()
}

/// What a port sends, in words.
fn traffic(scene: &Scene, port: PortId) -> String {
    let Some(load) = scene.loads.as_ref().and_then(|loads| loads.by_port.get(&port)) else { return String::new() };
    let share = load.utilization.map(|share| format!("{:.0}%", share * 100.0));
    let waits = load.waits_per_second.filter(|waits| *waits > 0.0).map(|waits| abbreviated(waits) + " waits/s");
    Vec::from_iter(share.into_iter().chain(waits)).join(", ")
}

fn data(marks: &Marks, colouring: Colouring) -> Value {
    let scene @ Scene { topology, missing, findings, .. } = marks.scene;
    let nodes = topology.nodes().map(|(id, node)| {
        let ports = node.cables().map(|(number, peer)| {
            let rate = if missing.ports.contains(&peer) { "missing".into() } else { topology[peer].rate.to_string() };
            json!([number, peer.node.0, peer.number, rate, traffic(scene, id.port(number))])
        });
        let end_ports = node.ports().iter().enumerate().filter(|(number, _)| (*number == 0) == node.is_switch());
        json!({
            "name": text::printable(&node.description),
            "guid": format!("{:#018x}", topology[id].guid),
            "portGuids": end_ports.clone().map(|(_, port)| format!("{:#018x}", port.guid)).collect::<Vec<_>>(),
            "lids": end_ports.map(|(_, port)| port.lid).filter(|&lid| lid != 0).collect::<Vec<_>>(),
            "ports": ports.collect::<Vec<_>>(),
            "role": missing.nodes.contains(&id).then_some("missing").or(scene.manager(id)),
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
            "commands": finding.commands,
            "ports": places.collect::<Vec<_>>(),
        })
    };
    let colourings = [Colouring::Rate, Colouring::Load, Colouring::Wait];
    let legends = colourings.into_iter().take(if scene.loads.is_some() { 3 } else { 1 }).map(|colouring| {
        let swatches =
            marks.legend(colouring).into_iter().map(|Swatch { colour, text, search }| json!([colour, text, search]));
        (colouring.name().into(), swatches.collect())
    });
    json!({
        "nodes": nodes.collect::<Vec<_>>(),
        "findings": findings.as_ref().map(|all| all.iter().map(finding).collect::<Vec<_>>()),
        "legends": legends.collect::<Map<_, _>>(),
        "colouring": colouring.name(),
    })
}
