//! Chassis, and the slots of the chips in them.

use std::collections::{BTreeMap, HashMap};

use crate::scan::NodeRef;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Board {
    Line,
    Spine,
    Router,
}

/// Where a chip sits in a modular switch.
#[derive(Clone)]
pub struct Slot {
    pub model: String,
    pub board: Board,
    pub number: u8,
    pub chip: u8,
}

/// The members are indices of nodes.
#[derive(Default)]
pub struct Chassis {
    pub guid: u64,
    /// By position.
    pub spines: BTreeMap<u8, usize>,
    pub lines: BTreeMap<u8, usize>,
    pub others: Vec<usize>,
}

#[derive(Default)]
pub struct Grouping {
    /// Numbered from 1 in this order.
    pub chassis: Vec<Chassis>,
    /// Each member's chassis number, and its slot if that is known.
    pub places: HashMap<usize, (usize, Option<Slot>)>,
}

impl Grouping {
    /// Adds a chassis, and returns its number.
    pub(super) fn open(&mut self, guid: u64) -> usize {
        self.chassis.push(Chassis { guid, ..Chassis::default() });
        self.chassis.len()
    }

    /// Puts a chip in its place, unless that is taken.
    pub(super) fn seat(&mut self, number: usize, node: NodeRef, position: u8, slot: Slot) -> bool {
        let chassis = &mut self.chassis[number - 1];
        let row = if slot.board == Board::Spine { &mut chassis.spines } else { &mut chassis.lines };
        let free = !row.contains_key(&position) && !self.places.contains_key(&node.index);
        if free {
            row.insert(position, node.index);
            self.places.insert(node.index, (number, Some(slot)));
        }
        free
    }
}
