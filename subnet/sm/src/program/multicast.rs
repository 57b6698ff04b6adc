//! Changing the switches' multicast tables.
//!
//! An old tree and a new one together can hold a ring, round which a packet would multiply. So every switch loses its
//! old branches before any gets a new one.

use fabric::NodeId;
use mad::attr::MulticastForwardingTable;
use mad::lid;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Context;
use super::task::Task;
use crate::multicast::BlockId;
use crate::subnet::Subnet;

type Masks = [u16; MulticastForwardingTable::ENTRIES];

const NO_PORTS: Masks = [0; _];

/// The writes that are still to come.
#[derive(Default)]
pub(super) struct Writes {
    pub top_mlid: Option<u16>,
    /// What [`Task::Prune`] sends.
    pub removals: Vec<(BlockId, Masks)>,
    has_sent_removals: bool,
    additions: Vec<(BlockId, Masks)>,
    /// The switches that are known to hold an old branch.
    with_old_branches: FxHashSet<NodeId>,
}

impl Writes {
    /// Takes the SA's tables as they are now; joins that come later wait for the next program. Tells whether some
    /// switch has blocks whose contents are unknown.
    pub fn start(&mut self, context: &mut Context) -> bool {
        let Context { subnet, sa, policy, .. } = context;
        let tables = sa.multicast_tables();
        let (is_fresh, mut candidates) = (tables.is_fresh(), tables.take_dirty());
        if policy.config.disable_multicast {
            return false;
        }
        self.top_mlid = tables.top();
        let in_use = tables.top().map_or(0, |top| top - lid::FIRST_MULTICAST + 1);
        let (mut known_blocks, mut has_unknown_blocks) = (FxHashMap::default(), false);
        for (switch, node) in subnet.fabric.topology.switches() {
            let capacity = subnet.fabric.node(switch).switch.map_or(0, |info| info.multicast_fdb_cap());
            let blocks = in_use.min(capacity).div_ceil(MulticastForwardingTable::ENTRIES as u16);
            let held = &mut subnet.nodes[switch.index()];
            let (known, blocks) = (held.multicast_blocks, blocks.max(held.multicast_reach));
            let positions = 0..=node.port_count() / 16;
            let unknown = (known..blocks).flat_map(|block| positions.clone().map(move |at| (block, at)));
            // After a sweep the SA builds its trees afresh, and cannot tell where the old ones were.
            let written = held.multicast.keys().copied().filter(|_| is_fresh);
            candidates.extend(unknown.chain(written).map(|(block, position)| BlockId { switch, block, position }));
            (held.multicast_blocks, held.multicast_reach) = (blocks, blocks);
            known_blocks.insert(switch, known);
            has_unknown_blocks |= known < blocks;
        }
        for id @ BlockId { switch, block, position } in candidates {
            let held = &subnet.nodes[switch.index()];
            if block >= held.multicast_blocks {
                continue;
            }
            let is_known = known_blocks.get(&switch).is_some_and(|&known| block < known);
            let before = held.multicast.get(&(block, position)).copied().unwrap_or(NO_PORTS);
            let wanted = tables.block(switch, block, position);
            let kept: Masks = std::array::from_fn(|at| before[at] & wanted[at]);
            if kept != before {
                self.with_old_branches.insert(switch);
            }
            if kept != before || !is_known {
                self.removals.push((id, kept));
            }
            if kept != wanted {
                self.additions.push((id, wanted));
            }
        }
        has_unknown_blocks
    }

    pub fn remove_branches(&mut self, tasks: &mut Vec<Task>) {
        if !std::mem::replace(&mut self.has_sent_removals, true) {
            tasks.extend((0..).zip(&self.removals).map(|(index, (id, _))| Task::Prune(id.switch, index)));
        }
    }

    /// A branch counts as gone only once the switch has answered.
    pub fn removed(&self, subnet: &mut Subnet, index: u32) {
        let (id, masks) = self.removals[index as usize];
        record(subnet, id, masks);
    }

    /// Whether a switch is known to have an old branch, and has failed a write.
    pub fn keeps_old_branches(&self, subnet: &Subnet, switch: NodeId) -> bool {
        self.with_old_branches.contains(&switch) && subnet.nodes[switch.index()].has_unknown_multicast()
    }

    /// A branch counts as present as soon as it is sent. No new one leads to a switch that could not be cleared.
    pub fn add_branches(&mut self, subnet: &mut Subnet, tasks: &mut Vec<Task>) {
        if self.with_old_branches.iter().any(|&switch| subnet.nodes[switch.index()].has_unknown_multicast()) {
            return;
        }
        let failed = subnet.topology().switches().filter(|&(id, _)| subnet.nodes[id.index()].has_unknown_multicast());
        let mut barred = FxHashMap::<(NodeId, u8), u16>::default();
        for (_, port) in failed.flat_map(|(_, node)| node.cables()) {
            *barred.entry((port.node, port.number / 16)).or_default() |= 1 << (port.number % 16);
        }
        for (id @ BlockId { switch, block, position }, wanted) in self.additions.drain(..) {
            let held = subnet.nodes[switch.index()].multicast.get(&(block, position)).copied().unwrap_or(NO_PORTS);
            let barred = barred.get(&(switch, position)).copied().unwrap_or(0);
            let masks = std::array::from_fn(|at| held[at] | wanted[at] & !barred);
            if masks != held && !subnet.nodes[switch.index()].has_unknown_multicast() {
                record(subnet, id, masks);
                tasks.push(Task::Multicast(switch, block, position));
            }
        }
    }
}

fn record(subnet: &mut Subnet, BlockId { switch, block, position }: BlockId, masks: Masks) {
    let held = &mut subnet.nodes[switch.index()].multicast;
    match masks {
        NO_PORTS => held.remove(&(block, position)),
        _ => held.insert((block, position), masks),
    };
}
