//! The graph in Graphviz's language.

use std::fmt::{self, Write};

use fabric::{Topology, text};

use super::marks::{Marks, alarm_colour};
use super::tiers::tiers;

/// Graphviz reads backslashes and HTML entities in a quoted label.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text::printable(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;"))
}

pub fn graph(topology: &Topology, marks: &Marks) -> Result<String, fmt::Error> {
    let mut out = String::from("graph fabric {\n  ranksep=1.5;\n  edge [fontsize=8];\n");
    for (id, node) in topology.nodes() {
        let shape = if node.is_switch() { "box" } else { "ellipse" };
        write!(
            out,
            "  n{} [label={}, tooltip=\"{:#018x}\", shape={shape}",
            id.0,
            quoted(&node.description),
            node.guid
        )?;
        if let Some(alarm) = marks.of_node(id) {
            write!(out, ", color=\"{}\", penwidth=3", alarm_colour(alarm))?;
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
        let colour = marks.of_link(a, b).map_or(marks.colour(rate), alarm_colour);
        let ports = format!("taillabel={}, headlabel={}", upper.number, lower.number);
        writeln!(out, "  n{} -- n{} [label=\"{rate}\", {ports}, color=\"{colour}\"];", upper.node.0, lower.node.0)?;
    }
    Ok(out + "}\n")
}
