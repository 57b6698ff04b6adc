//! Where each node is drawn.

use fabric::{NodeId, Topology};
use health::map::{home, natural_key, short_name, tiers};

/// The width to fill. A fabric that needs more gets more.
const PAGE_WIDTH: f32 = 1400.0;
const MARGIN: f32 = 24.0;
/// Room for the legend.
const TOP: f32 = 68.0;
/// The width of one character of a label, at most.
const CHARACTER: f32 = 6.7;
const LONGEST_LABEL: usize = 26;
const LINE: f32 = 16.0;
/// The side of a host that has no label, with its gap.
const DOT: f32 = 7.0;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Style {
    /// A box with its label across.
    Wide,
    /// A box with its label running upwards.
    Upright,
    /// A square with its label beside it.
    Row,
    /// A square alone.
    #[default]
    Dot,
}

#[derive(Clone, Default)]
pub struct Placed {
    pub x: f32,
    pub y: f32,
    pub width: f32,
    pub height: f32,
    pub style: Style,
    pub label: String,
}

pub struct Layout {
    /// Indexed like the topology's nodes.
    pub nodes: Vec<Placed>,
    pub width: f32,
    pub height: f32,
}

/// A long name loses its middle.
pub fn label(node: &fabric::Node) -> String {
    let name = if node.is_aggregation_node() { "aggregation node".into() } else { short_name(node) };
    let characters: Vec<_> = name.chars().collect();
    if characters.len() <= LONGEST_LABEL {
        return name;
    }
    characters[..8].iter().chain(&['…']).chain(&characters[characters.len() - (LONGEST_LABEL - 9)..]).collect()
}

impl Layout {
    pub fn new(topology: &Topology) -> Self {
        let tiers = tiers(topology);
        let mut hosts = vec![Vec::new(); topology.len()];
        let mut loose = Vec::new();
        for (id, _) in topology.nodes().filter(|(_, node)| !node.is_switch()) {
            home(topology, id).map_or(&mut loose, |switch| &mut hosts[switch.index()]).push(id);
        }
        hosts.iter_mut().for_each(|list| {
            list.sort_by_cached_key(|&id| (topology[id].is_aggregation_node(), natural_key(&topology[id].description)))
        });
        let widest = tiers.iter().map(Vec::len).max().unwrap_or(0);
        let mut layout = Self {
            nodes: topology.nodes().map(|(_, node)| Placed { label: label(node), ..Placed::default() }).collect(),
            width: PAGE_WIDTH.max(widest as f32 * (LINE + 2.0) + 2.0 * MARGIN),
            height: TOP,
        };
        let gap = (layout.width / 8.0).min(600.0);
        for (height, tier) in tiers.iter().enumerate().rev() {
            layout.add_tier(tier, &hosts, height == 0);
            layout.height += if height == 0 { MARGIN } else { gap };
        }
        // Hosts without a switch are cabled to each other, or not at all.
        for row in loose.chunks(6) {
            layout.add_tier(row, &hosts, false);
            layout.height += 2.0 * MARGIN;
        }
        layout
    }

    fn label_width(&self, nodes: impl IntoIterator<Item = NodeId>) -> f32 {
        nodes.into_iter().map(|node| self.nodes[node.index()].label.chars().count()).max().unwrap_or(0) as f32
            * CHARACTER
            + 14.0
    }

    fn add_tier(&mut self, tier: &[NodeId], hosts: &[Vec<NodeId>], is_lowest: bool) {
        let cell = (self.width - 2.0 * MARGIN) / tier.len() as f32;
        let length = self.label_width(tier.iter().copied());
        let (style, width, height) = if length + 6.0 <= cell {
            (Style::Wide, length, 24.0)
        } else {
            (Style::Upright, (cell - 3.0).min(22.0), length)
        };
        let row = self.label_width(tier.iter().flat_map(|switch| &hosts[switch.index()]).copied());
        // Hosts go below the leaves, and above the other switches.
        let has_rows = is_lowest && row + 4.0 <= cell;
        let columns = ((cell - 3.0).min(width.max(4.0 * DOT)) / DOT).max(1.0) as usize;
        let most = tier.iter().map(|switch| hosts[switch.index()].len()).max().unwrap_or(0);
        let depth = if has_rows { most as f32 * LINE } else { most.div_ceil(columns) as f32 * DOT } + 5.0;
        let y = self.height + if is_lowest { 0.0 } else { depth };
        for (index, switch) in tier.iter().enumerate() {
            let centre = MARGIN + cell * (index as f32 + 0.5);
            self.place(*switch, style, [centre - width / 2.0, y, width, height]);
            let hosts = &hosts[switch.index()];
            for (index, host) in hosts.iter().enumerate() {
                if has_rows {
                    self.place(
                        *host,
                        Style::Row,
                        [centre - row / 2.0, y + height + 9.0 + index as f32 * LINE, 9.0, 9.0],
                    );
                    continue;
                }
                let x = centre + ((index % columns) as f32 - columns.min(hosts.len()) as f32 / 2.0) * DOT + 0.5;
                let down = (index / columns) as f32 * DOT;
                let y = if is_lowest { y + height + 3.0 + down } else { y - DOT - 1.0 - down };
                self.place(*host, Style::Dot, [x, y, DOT - 1.0, DOT - 1.0]);
            }
        }
        self.height += height + depth;
    }

    fn place(&mut self, node: NodeId, style: Style, [x, y, width, height]: [f32; 4]) {
        let placed = &mut self.nodes[node.index()];
        *placed = Placed { x, y, width, height, style, label: std::mem::take(&mut placed.label) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_nodes_overlap_or_leave_the_page() {
        for spec in ["demo", "fat-tree:12,3", "torus:4x4", "dragonfly:4,2", "directors:16,8,2"] {
            let layout = Layout::new(&fabric::generate(spec).unwrap());
            for (index, a) in layout.nodes.iter().enumerate() {
                assert!(
                    a.x >= 0.0 && a.y >= 0.0 && a.x + a.width <= layout.width && a.y + a.height <= layout.height,
                    "{spec}"
                );
                let is_apart = |b: &Placed| {
                    a.x + a.width <= b.x || b.x + b.width <= a.x || a.y + a.height <= b.y || b.y + b.height <= a.y
                };
                assert!(layout.nodes[..index].iter().all(is_apart), "{spec}: {}", a.label);
            }
        }
    }

    #[test]
    fn labels_keep_what_tells_switches_apart() {
        let label = |description| label(&fabric::Node::new(mad::NodeKind::Switch, 1, 1, description));
        assert_eq!(label("MF0;leaf-1:MQM8700/U1"), "leaf-1");
        assert_eq!(label("MF0;core-A:MCS8500/L01/U2"), "core-A/L01/U2");
        assert_eq!(label("a-very-long-name-for-a-switch-in-rack-12"), "a-very-l…switch-in-rack-12");
    }
}
