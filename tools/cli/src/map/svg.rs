//! The picture.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use fabric::{NodeId, PortId, text};
use health::doctor::Severity;
use health::map::home;
use mad::Rate;

use super::layout::{Layout, Placed, Style};
use super::marks::{Colouring, Heat, MANAGER_COLOUR, MISSING_COLOUR, Marks, Swatch, alarm_colour};
use super::scene::Scene;

/// Text that stays text in XML and HTML.
pub fn escaped(text: &str) -> String {
    let text = text::printable(text).replace(['\u{fffe}', '\u{ffff}'], " ");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

pub fn picture(marks: &Marks, colouring: Colouring) -> Result<String, fmt::Error> {
    let topology = &marks.scene.topology;
    let layout = Layout::new(topology);
    let (width, height, mut out) = (layout.width.ceil(), layout.height.ceil(), String::new());
    writeln!(
        out,
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}" font-family="monospace" font-size="11" fill="#1c2430">"##
    )?;
    writeln!(out, r#"<rect width="{width}" height="{height}" fill="white"/>"#)?;
    legend(&mut out, marks, colouring)?;
    links(&mut out, &layout, marks, colouring)?;
    writeln!(out, r#"<g id="nodes">"#)?;
    for ((id, _), placed) in topology.nodes().zip(&layout.nodes) {
        node(&mut out, id, placed, marks, colouring)?;
    }
    writeln!(out, "</g></svg>")?;
    Ok(out)
}

fn legend(out: &mut String, marks: &Marks, colouring: Colouring) -> fmt::Result {
    let Scene { summary, date, .. } = marks.scene;
    writeln!(out, r#"<g id="legend"><text x="24" y="18">{summary}. {}</text>"#, escaped(date))?;
    let mut x = 24;
    for Swatch { colour, text, .. } in marks.legend(colouring) {
        writeln!(
            out,
            r#"<rect x="{x}" y="28" width="14" height="9" fill="{colour}"/><text x="{}" y="37">{}</text>"#,
            x + 19,
            escaped(&text)
        )?;
        x += 40 + 7 * text.chars().count();
    }
    writeln!(out, "</g>")
}

/// The classes by which the page colours a link or a host anew.
fn classes(marks: &Marks, Heat { load, wait }: Heat) -> String {
    marks.scene.loads.as_ref().map(|_| format!(r#" class="load{load} wait{wait}""#)).unwrap_or_default()
}

/// Links that are drawn as one line.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Bundle {
    is_missing: bool,
    alarm: Option<Severity>,
    ends: [NodeId; 2],
    rate: Rate,
}

/// Parallel links are one thicker line. A host's place already shows its link to its first switch.
fn links(out: &mut String, layout: &Layout, marks: &Marks, colouring: Colouring) -> fmt::Result {
    let Scene { topology, missing, .. } = marks.scene;
    let is_shown_by_place = |host: PortId, switch: PortId| {
        let is_lost_alone = missing.ports.contains(&host) && !missing.nodes.contains(&host.node);
        !topology[host.node].is_switch() && home(topology, host.node) == Some(switch.node) && !is_lost_alone
    };
    let mut bundles: BTreeMap<Bundle, (usize, Heat)> = BTreeMap::new();
    for (a, b) in topology.links().filter(|&(a, b)| !is_shown_by_place(a, b) && !is_shown_by_place(b, a)) {
        let alarm = marks.of_link(a, b).filter(|_| colouring == Colouring::Rate);
        let bundle =
            Bundle { is_missing: missing.ports.contains(&a), alarm, ends: [a.node, b.node], rate: topology[a].rate };
        let (parallel, heat) = bundles.entry(bundle).or_default();
        (*parallel, *heat) = (*parallel + 1, heat.max(marks.heat(a, b)));
    }
    // The more lines, the fainter, so that the pattern shows and not a blot.
    let opacity = (7.0 / (bundles.len() as f32).sqrt()).clamp(0.06, 0.8);
    writeln!(out, r#"<g id="links" fill="none" stroke-opacity="{opacity:.2}">"#)?;
    let mut bundles: Vec<_> = bundles.into_iter().collect();
    bundles.sort_by_key(|(bundle, (_, heat))| (bundle.is_missing, heat.load.max(heat.wait)));
    for (Bundle { is_missing, alarm, ends: [a, b], rate }, (parallel, heat)) in bundles {
        let (upper, lower) = (&layout.nodes[a.index()], &layout.nodes[b.index()]);
        let (upper, lower) = if upper.y <= lower.y { (upper, lower) } else { (lower, upper) };
        let (x1, x2, y2) = (upper.x + upper.width / 2.0, lower.x + lower.width / 2.0, lower.y);
        let path = if upper.y == lower.y {
            let (top, spread) = (y2 - (14.0 + (x2 - x1).abs() / 4.0).min(64.0), if a == b { 14.0 } else { 0.0 });
            format!("M{x1:.0} {y2:.0}C{:.0} {top:.0} {:.0} {top:.0} {x2:.0} {y2:.0}", x1 - spread, x2 + spread)
        } else {
            format!("M{x1:.0} {:.0}L{x2:.0} {y2:.0}", upper.y + upper.height)
        };
        let stands_out = is_missing || alarm.is_some() || heat.level(colouring) > Some(1);
        let width = (parallel as f32).sqrt() + if stands_out { 1.5 } else { 0.0 };
        let solid = if stands_out { r#" stroke-opacity="1""# } else { "" };
        let paint = match alarm.map_or(marks.colour(colouring, rate, heat), alarm_colour) {
            _ if is_missing => format!(r#"class="missing" stroke="{MISSING_COLOUR}" stroke-dasharray="7 5""#),
            colour => format!(r#"stroke="{colour}"{}"#, classes(marks, heat)),
        };
        writeln!(
            out,
            r#"<path d="{path}" {paint} stroke-width="{width:.1}"{solid} data-a="{}" data-b="{}"/>"#,
            a.0, b.0
        )?;
    }
    writeln!(out, "</g>")
}

fn paint(id: NodeId, style: Style, marks: &Marks, colouring: Colouring) -> String {
    let Scene { topology, missing, .. } = marks.scene;
    let (node, alarm) = (&topology[id], marks.of_node(id).map(alarm_colour));
    let outline = alarm.map(|colour| format!(r#" stroke="{colour}" stroke-width="3""#));
    if missing.nodes.contains(&id) {
        return format!(
            r#"class="missing" fill="white" stroke="{MISSING_COLOUR}" stroke-width="1.5" stroke-dasharray="3 1.5""#
        );
    }
    if matches!(style, Style::Wide | Style::Upright) {
        let fill = if alarm.is_some() { "#fff1e6" } else { "#eef2f7" };
        return format!(r#"rx="3" fill="{fill}"{}"#, outline.unwrap_or(r##" stroke="#66758a""##.into()));
    }
    if node.is_aggregation_node() {
        return format!(r#"rx="5" fill="white"{}"#, outline.unwrap_or(r##" stroke="#66758a""##.into()));
    }
    // A host has the colour of its cables.
    let mut cables =
        node.cables().map(|(number, peer)| (id.port(number), peer)).filter(|(port, _)| !missing.ports.contains(port));
    let Some((port, peer)) = cables.next() else {
        return format!(r##"fill="#aab2bd"{}"##, outline.unwrap_or_default());
    };
    let heat = cables.map(|(port, peer)| marks.heat(port, peer)).fold(marks.heat(port, peer), Heat::max);
    let fill =
        alarm.filter(|_| colouring == Colouring::Rate).unwrap_or(marks.colour(colouring, topology[port].rate, heat));
    format!(r#"fill="{fill}"{}{}"#, outline.unwrap_or_default(), classes(marks, heat))
}

/// A tag at the node's upper left corner: filled for the master, and hollow for another manager.
fn manager_tag(out: &mut String, &Placed { x, y, style, .. }: &Placed, state: &str) -> fmt::Result {
    let (fill, ink) = if state == "master" { (MANAGER_COLOUR, "white") } else { ("white", MANAGER_COLOUR) };
    let (x, y) = if style == Style::Row { (x - 22.0, y - 1.5) } else { (x - 18.0, y - 11.0) };
    write!(
        out,
        r#"<rect class="manager" x="{x:.1}" y="{y:.1}" width="19" height="12" rx="3" fill="{fill}" stroke="{MANAGER_COLOUR}"/>"#
    )?;
    write!(
        out,
        r#"<text x="{:.1}" y="{:.1}" font-size="10" font-weight="bold" fill="{ink}">SM</text>"#,
        x + 3.5,
        y + 9.5
    )
}

fn node(out: &mut String, id: NodeId, placed: &Placed, marks: &Marks, colouring: Colouring) -> fmt::Result {
    let Placed { x, y, width, height, style, label } = placed;
    let (scene, label, paint) = (marks.scene, escaped(label), paint(id, *style, marks, colouring));
    let (node, manager) = (&scene.topology[id], scene.manager(id));
    let note = match manager {
        Some(state) => format!(", subnet manager: {state}"),
        None if scene.missing.nodes.contains(&id) => ", missing".into(),
        None => String::new(),
    };
    write!(out, "<g><title>{} ({:#018x}){note}</title>", escaped(&node.description), node.guid)?;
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
    manager.into_iter().try_for_each(|state| manager_tag(out, placed, state))?;
    writeln!(out, "</g>")
}
