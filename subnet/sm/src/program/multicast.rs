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
    removals: Vec<(BlockId, Masks)>,
    additions: Vec<(BlockId, Masks)>,
    /// The switches that are known to hold an old branch.
    with_old_branches: FxHashSet<NodeId>,
}

impl Writes {
    /// Takes the SA's tables as they are now; joins that come later wait for the next program.
    pub fn start(&mut self, context: &mut Context) {
        let Context { subnet, sa, policy, .. } = context;
        let tables = sa.multicast_tables();
        let (is_fresh, mut candidates) = (tables.is_fresh(), tables.take_dirty());
        if policy.config.disable_multicast {
            return;
        }
        self.top_mlid = tables.top();
        let in_use = tables.top().map_or(0, |top| top - lid::FIRST_MULTICAST + 1);
        let mut known_blocks = FxHashMap::default();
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
    }

    pub fn remove_branches(&mut self, subnet: &mut Subnet, tasks: &mut Vec<Task>) {
        send(&mut self.removals, subnet, tasks);
    }

    pub fn add_branches(&mut self, subnet: &mut Subnet, tasks: &mut Vec<Task>) {
        if self.with_old_branches.iter().all(|switch| subnet.nodes[switch.index()].multicast_blocks != 0) {
            send(&mut self.additions, subnet, tasks);
        }
    }
}

fn send(writes: &mut Vec<(BlockId, Masks)>, subnet: &mut Subnet, tasks: &mut Vec<Task>) {
    for (BlockId { switch, block, position }, masks) in writes.drain(..) {
        let held = &mut subnet.nodes[switch.index()].multicast;
        match masks {
            NO_PORTS => held.remove(&(block, position)),
            _ => held.insert((block, position), masks),
        };
        tasks.push(Task::Multicast(switch, block, position));
    }
}
