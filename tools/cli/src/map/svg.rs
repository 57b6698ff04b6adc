//! The picture.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use fabric::{NodeId, Topology, text};
use health::doctor::{Severity, count};
use mad::Rate;

use super::layout::{Layout, Placed, Style};
use super::marks::{Marks, alarm_colour};
use super::tiers::home;

/// Text that stays text in XML and HTML.
pub fn escaped(text: &str) -> String {
    let text = text::printable(text).replace(['\u{fffe}', '\u{ffff}'], " ");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

pub fn picture(topology: &Topology, marks: &Marks) -> Result<String, fmt::Error> {
    let layout = Layout::new(topology);
    let (width, height, mut out) = (layout.width.ceil(), layout.height.ceil(), String::new());
    writeln!(
        out,
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}" font-family="monospace" font-size="11" fill="#1c2430">"##
    )?;
    writeln!(out, r#"<rect width="{width}" height="{height}" fill="white"/>"#)?;
    legend(&mut out, marks)?;
    links(&mut out, topology, &layout, marks)?;
    writeln!(out, r#"<g id="nodes">"#)?;
    for ((id, _), placed) in topology.nodes().zip(&layout.nodes) {
        node(&mut out, topology, id, placed, marks)?;
    }
    writeln!(out, "</g></svg>")?;
    Ok(out)
}

fn legend(out: &mut String, marks: &Marks) -> fmt::Result {
    writeln!(out, r#"<g id="legend">"#)?;
    let mut x = 24;
    for &(rate, links) in &marks.rates {
        let text = format!("{rate}: {}", count(links, "link"));
        writeln!(
            out,
            r#"<rect x="{x}" y="16" width="14" height="9" fill="{}"/><text x="{}" y="25">{text}</text>"#,
            marks.colour(rate),
            x + 19
        )?;
        x += 40 + 7 * text.len();
    }
    writeln!(out, "</g>")
}

/// Parallel links are one thicker line. A host's place already shows its link to its first switch.
fn links(out: &mut String, topology: &Topology, layout: &Layout, marks: &Marks) -> fmt::Result {
    let mut bundles: BTreeMap<(Option<Severity>, NodeId, NodeId, Rate), usize> = BTreeMap::new();
    let is_home = |host: NodeId, switch| !topology[host].is_switch() && home(topology, host) == Some(switch);
    for (a, b) in topology.links().filter(|(a, b)| !is_home(a.node, b.node) && !is_home(b.node, a.node)) {
        *bundles.entry((marks.of_link(a, b), a.node, b.node, topology[a].rate)).or_default() += 1;
    }
    // The more lines, the fainter, so that the pattern shows and not a blot.
    let opacity = (7.0 / (bundles.len() as f32).sqrt()).clamp(0.06, 0.8);
    writeln!(out, r#"<g id="links" fill="none" stroke-opacity="{opacity:.2}">"#)?;
    for ((alarm, a, b, rate), parallel) in bundles {
        let (upper, lower) = (&layout.nodes[a.index()], &layout.nodes[b.index()]);
        let (upper, lower) = if upper.y <= lower.y { (upper, lower) } else { (lower, upper) };
        let (x1, x2, y2) = (upper.x + upper.width / 2.0, lower.x + lower.width / 2.0, lower.y);
        let path = if upper.y == lower.y {
            let (top, spread) = (y2 - (14.0 + (x2 - x1).abs() / 4.0).min(64.0), if a == b { 14.0 } else { 0.0 });
            format!("M{x1:.0} {y2:.0}C{:.0} {top:.0} {:.0} {top:.0} {x2:.0} {y2:.0}", x1 - spread, x2 + spread)
        } else {
            format!("M{x1:.0} {:.0}L{x2:.0} {y2:.0}", upper.y + upper.height)
        };
        let width = (parallel as f32).sqrt() + if alarm.is_some() { 1.5 } else { 0.0 };
        let (colour, solid) =
            alarm.map_or((marks.colour(rate), ""), |alarm| (alarm_colour(alarm), r#" stroke-opacity="1""#));
        writeln!(
            out,
            r#"<path d="{path}" stroke="{colour}" stroke-width="{width:.1}"{solid} data-a="{}" data-b="{}"/>"#,
            a.0, b.0
        )?;
    }
    writeln!(out, "</g>")
}

fn node(out: &mut String, topology: &Topology, id: NodeId, placed: &Placed, marks: &Marks) -> fmt::Result {
    let Placed { x, y, width, height, style, label } = placed;
    let (node, alarm, label) = (&topology[id], marks.of_node(id), escaped(label));
    let rate = node.cables().next().map(|(number, _)| topology[id.port(number)].rate);
    let paint = match (style, alarm) {
        (Style::Row | Style::Dot, None) => {
            format!(r#"fill="{}""#, rate.map_or("#aab2bd", |rate| marks.colour(rate)))
        }
        (Style::Row | Style::Dot, Some(alarm)) => {
            format!(r#"fill="{0}" stroke="{0}" stroke-width="3""#, alarm_colour(alarm))
        }
        (_, None) => r##"rx="3" fill="#eef2f7" stroke="#66758a""##.into(),
        (_, Some(alarm)) => {
            format!(r##"rx="3" fill="#fff1e6" stroke="{}" stroke-width="3""##, alarm_colour(alarm))
        }
    };
    write!(out, "<g><title>{} ({:#018x})</title>", escaped(&node.description), node.guid)?;
    write!(out, r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}" {paint}/>"#)?;
    let (middle_x, middle_y) = (x + width / 2.0, y + height / 2.0);
    match style {
        Style::Wide => {
            write!(out, r#"<text x="{middle_x:.1}" y="{:.1}" text-anchor="middle">{label}</text>"#, middle_y + 4.0)?
        }
        Style::Upright => write!(
            out,
            r#"<text transform="translate({:.1} {middle_y:.1}) rotate(-90)" text-anchor="middle">{label}</text>"#,
            middle_x + 4.0
        )?,
        Style::Row => write!(out, r#"<text x="{:.1}" y="{:.1}">{label}</text>"#, x + 14.0, y + 8.5)?,
        Style::Dot => {}
    }
    writeln!(out, "</g>")
}
