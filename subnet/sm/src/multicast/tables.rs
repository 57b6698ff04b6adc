//! Multicast forwarding tables: for each MLID, the part of the routing's spanning tree that joins
//! its members. One tree serves every group, so multicast adds no credit loop.

use std::collections::{BTreeMap, BTreeSet};

use fabric::{NodeId, PortId};
use mad::attr::MulticastForwardingTable;
use mad::lid::FIRST_MULTICAST;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::subnet::Subnet;

const BLOCK: u16 = MulticastForwardingTable::ENTRIES as u16;

/// The exit ports of one switch, sixteen to a position.
type Ports = [u16; 16];
type Tree = FxHashMap<NodeId, Ports>;

/// One block of one switch's table: 32 MLIDs by 16 ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockId {
    pub switch: NodeId,
    pub block: u16,
    pub position: u8,
}

/// What the switches of the last published subnet must hold. Entries that no tree uses are zero.
#[derive(Debug, Default)]
pub struct MulticastTables {
    trees: BTreeMap<u16, Tree>,
    dirty: BTreeSet<BlockId>,
    pub(super) top: Option<u16>,
    has_been_taken: bool,
}

impl MulticastTables {
    pub fn block(&self, switch: NodeId, block: u16, position: u8) -> [u16; 32] {
        let mut masks = [0; 32];
        let first = FIRST_MULTICAST.saturating_add(block.saturating_mul(BLOCK));
        for (mlid, tree) in self.trees.range(first..=first.saturating_add(BLOCK - 1)) {
            let mask = tree.get(&switch).and_then(|ports| ports.get(usize::from(position)));
            masks[usize::from(mlid - first)] = mask.copied().unwrap_or(0);
        }
        masks
    }

    /// The highest MLID that a group has.
    pub fn top(&self) -> Option<u16> {
        self.top
    }

    /// The blocks that changed since the last call. The first call after a subnet is published
    /// gives every block that is not zero.
    pub fn take_dirty(&mut self) -> BTreeSet<BlockId> {
        self.has_been_taken = true;
        std::mem::take(&mut self.dirty)
    }

    /// Whether that first call is still to come.
    pub(crate) fn is_fresh(&self) -> bool {
        !self.has_been_taken
    }

    pub(super) fn is_dirty(&self) -> bool {
        !self.dirty.is_empty()
    }

    /// Replaces the tree of `mlid` by one over `members`, each with whether it receives.
    pub(super) fn route(&mut self, subnet: &Subnet, mlid: u16, members: impl Iterator<Item = (PortId, bool)>) {
        let new = tree(subnet, members);
        let old = self.trees.remove(&mlid).unwrap_or_default();
        let block = (mlid - FIRST_MULTICAST) / BLOCK;
        for &switch in old.keys().chain(new.keys()) {
            let [before, after] = [&old, &new].map(|tree| tree.get(&switch).copied().unwrap_or_default());
            let changed = (0..16u8).filter(|&at| before[usize::from(at)] != after[usize::from(at)]);
            self.dirty.extend(changed.map(|position| BlockId { switch, block, position }));
        }
        if !new.is_empty() {
            self.trees.insert(mlid, new);
        }
    }
}

fn set(tree: &mut Tree, port: PortId, exits: bool) {
    let mask = &mut tree.entry(port.node).or_default()[usize::from(port.number / 16)];
    *mask = *mask & !(1 << (port.number % 16)) | u16::from(exits) << (port.number % 16);
}

fn tree(subnet: &Subnet, members: impl Iterator<Item = (PortId, bool)>) -> Tree {
    let topology = &subnet.fabric.topology;
    let mut tree = Tree::default();
    let mut with_members = FxHashSet::default();
    for (port, receives) in members {
        let at = if port.number == 0 { Some(port) } else { topology.peer(port) };
        let Some(at) = at.filter(|at| topology[at.node].is_switch()) else { continue };
        with_members.insert(at.node);
        if receives {
            set(&mut tree, at, true);
        }
    }

    let mut climbed = FxHashSet::default();
    let mut roots = Vec::new();
    for &start in &with_members {
        let mut switch = start;
        while climbed.insert(switch) {
            let up = subnet.tree_parent(switch).map(|number| switch.port(number));
            let Some((up, down)) = up.and_then(|up| Some((up, topology.peer(up)?))) else {
                roots.push(switch);
                break;
            };
            set(&mut tree, up, true);
            set(&mut tree, down, true);
            switch = down.node;
        }
    }

    // Cut off the stretch above the switch where the members' branches meet.
    for mut top in roots {
        while !with_members.contains(&top) {
            let ports = tree.get(&top).copied().unwrap_or_default();
            let mut exits = (0..=u8::MAX).filter(|port| ports[usize::from(port / 16)] >> (port % 16) & 1 != 0);
            let (Some(only), None) = (exits.next(), exits.next()) else { break };
            let Some(below) = topology.peer(top.port(only)) else { break };
            tree.remove(&top);
            set(&mut tree, below, false);
            top = below.node;
        }
    }
    tree
}
