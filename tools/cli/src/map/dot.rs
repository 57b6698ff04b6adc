//! The graph in Graphviz's language.

use std::fmt::{self, Write};

use fabric::text;
use health::map::tiers;

use super::marks::{Colouring, MISSING_COLOUR, Marks, alarm_colour};
use super::scene::Scene;

/// Graphviz reads backslashes and HTML entities in a quoted label.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text::printable(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;"))
}

pub fn graph(marks: &Marks, colouring: Colouring) -> Result<String, fmt::Error> {
    let Scene { topology, missing, summary, date, .. } = marks.scene;
    let mut out = String::from("graph fabric {\n  ranksep=1.5;\n  edge [fontsize=8];\n");
    writeln!(out, "  labelloc=t; label={};", quoted(&format!("{summary}. {date}")))?;
    for (id, node) in topology.nodes() {
        let shape = match node.is_aggregation_node() {
            true => "point",
            false if node.is_switch() => "box",
            false => "ellipse",
        };
        write!(
            out,
            "  n{} [label={}, tooltip=\"{:#018x}\", shape={shape}",
            id.0,
            quoted(&node.description),
            node.guid
        )?;
        if missing.nodes.contains(&id) {
            write!(out, ", color=\"{MISSING_COLOUR}\", style=dashed, xlabel=\"missing\"")?;
        } else if let Some(alarm) = marks.of_node(id) {
            write!(out, ", color=\"{}\", penwidth=3", alarm_colour(alarm))?;
        }
        if let Some(state) = marks.scene.manager(id) {
            write!(out, ", peripheries=2, xlabel=\"SM: {state}\"")?;
        }
        writeln!(out, "];")?;
    }
    let mut heights = vec![0; topology.len()];
    for (height, tier) in (1..).zip(tiers(topology)) {
        tier.iter().for_each(|switch| heights[switch.index()] = height);
        writeln!(
            out,
            "  {{ rank=same;{} }}",
            tier.iter().map(|switch| format!(" n{};", switch.0)).collect::<String>()
        )?;
    }
    for (a, b) in topology.links() {
        // The first end of an edge is drawn above the second.
        let (upper, lower) = if heights[a.node.index()] >= heights[b.node.index()] { (a, b) } else { (b, a) };
        let rate = topology[a].rate;
        let look = if missing.ports.contains(&a) {
            format!("label=\"missing\", style=dashed, color=\"{MISSING_COLOUR}\"")
        } else {
            let alarm = marks.of_link(a, b).filter(|_| colouring == Colouring::Rate);
            format!(
                "label=\"{rate}\", color=\"{}\"",
                alarm.map_or(marks.colour(colouring, rate, marks.heat(a, b)), alarm_colour)
            )
        };
        writeln!(
            out,
            "  n{} -- n{} [{look}, taillabel={}, headlabel={}];",
            upper.node.0, lower.node.0, upper.number, lower.number
        )?;
    }
    Ok(out + "}\n")
}
