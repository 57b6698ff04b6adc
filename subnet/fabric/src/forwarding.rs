//! Reading a range of a switch's forwarding tables, and asking who holds the LIDs in them.

use std::collections::HashMap;
use std::ops::{Range, RangeInclusive};

use mad::attr::{LinearForwardingTable, MulticastForwardingTable, NodeDescription, NodeInfo, PortInfo, SwitchInfo};
use mad::lid::{FIRST_MULTICAST, LAST_UNICAST, PERMISSIVE};

use crate::query::{Answer, Request, Session, Target, payload};

/// A range of one switch's linear or multicast forwarding table.
pub struct Table {
    pub route: Target,
    pub node: NodeInfo,
    pub switch: SwitchInfo,
    pub lids: RangeInclusive<u32>,
    is_multicast: bool,
}

impl Table {
    /// The `lids` that are within the table's top.
    pub fn linear(route: Target, node: NodeInfo, switch: SwitchInfo, lids: RangeInclusive<u32>) -> Self {
        let last = (*lids.end()).min(switch.linear_fdb_top().min(LAST_UNICAST).into());
        Self { route, node, switch, lids: *lids.start()..=last, is_multicast: false }
    }

    /// The `lids` that are within the table's capacity and, unless `past_top`, its top.
    pub fn multicast(
        route: Target,
        node: NodeInfo,
        switch: SwitchInfo,
        lids: RangeInclusive<u32>,
        past_top: bool,
    ) -> Self {
        let before_first = u32::from(FIRST_MULTICAST) - 1;
        let top = Some(switch.multicast_fdb_top().into()).filter(|top| !past_top && *top >= before_first);
        let end = before_first + u32::from(switch.multicast_fdb_cap());
        let last = (*lids.end()).min(end).min(top.unwrap_or(end)).min(u32::from(PERMISSIVE) - 1);
        Self { route, node, switch, lids: (*lids.start()).max(before_first + 1)..=last, is_multicast: true }
    }

    fn block_size(&self) -> u32 {
        if self.is_multicast { 32 } else { 64 }
    }

    /// How many SMPs one block takes: a multicast block has one position for each 16 ports.
    fn positions(&self) -> usize {
        if self.is_multicast { usize::from(self.node.port_count()) / 16 + 1 } else { 1 }
    }

    fn blocks(&self) -> Range<u32> {
        if self.lids.is_empty() || *self.lids.end() == 0 {
            return 0..0;
        }
        self.lids.start() / self.block_size()..self.lids.end() / self.block_size() + 1
    }

    /// The other methods take the answers to these.
    pub fn requests(&self) -> impl Iterator<Item = Request> {
        self.blocks().flat_map(move |block| {
            (0..self.positions() as u32).map(move |position| match self.is_multicast {
                true => {
                    let block = block - u32::from(FIRST_MULTICAST) / 32;
                    self.route.get::<MulticastForwardingTable>(position << 28 | block)
                }
                false => self.route.get::<LinearForwardingTable>(block),
            })
        })
    }

    /// Each LID of the range whose block was read, with its index in the block, and the block's positions.
    fn entries<'a>(&self, answers: &'a [Answer]) -> impl Iterator<Item = (u16, usize, &'a [Answer])> {
        let blocks = self.blocks().zip(answers.chunks(self.positions()));
        blocks.filter(|(_, positions)| positions.iter().all(Result::is_ok)).flat_map(move |(block, positions)| {
            let lids = (block * self.block_size()..).zip(0..self.block_size() as usize);
            lids.filter(|(lid, _)| self.lids.contains(lid)).map(move |(lid, index)| (lid as u16, index, positions))
        })
    }

    /// Each LID of a linear table with its entry, and whether that is one of the switch's ports.
    pub fn exits(&self, answers: &[Answer]) -> impl Iterator<Item = (u16, u8, bool)> {
        self.entries(answers).map(|(lid, index, positions)| {
            let exit = positions[0].as_ref().map_or(LinearForwardingTable::NO_PORT, |block| block.data()[index]);
            (lid, exit, exit <= self.node.port_count())
        })
    }

    /// Each LID of a multicast table, with a mask for each 16 ports.
    pub fn port_masks(&self, answers: &[Answer]) -> impl Iterator<Item = (u16, Vec<u16>)> {
        self.entries(answers).map(|(lid, index, positions)| {
            let mask = |answer| payload::<MulticastForwardingTable>(answer).map_or(0, |block| block.get(index));
            (lid, positions.iter().map(mask).collect())
        })
    }
}

/// The port that holds a LID.
pub struct Holder {
    pub node_type: u8,
    pub guid: u64,
    pub name: String,
    pub lid: u16,
    pub lmc: u8,
}

/// Asks each LID who it is. One that is silent is asked nothing more. `name` is given a node's GUID and description.
pub fn holders(
    session: &mut Session,
    lids: &[u16],
    name: impl Fn(u64, &NodeDescription) -> String,
) -> HashMap<u16, Holder> {
    let answers = session.ask_all(lids.iter().map(|lid| Target::at(*lid).get::<NodeInfo>(0)));
    let nodes: Vec<(_, NodeInfo)> =
        lids.iter().zip(&answers).filter_map(|(lid, answer)| Some((*lid, payload(answer).ok()?))).collect();
    let targets = nodes.iter().map(|(lid, _)| Target::at(*lid));
    let answers = session.ask_all(targets.flat_map(|to| [to.get::<NodeDescription>(0), to.get::<PortInfo>(0)]));
    let holder = |((lid, node), answers): (&(u16, NodeInfo), &[_])| {
        let name = name(node.node_guid(), &payload(&answers[0]).ok()?);
        let port: PortInfo = payload(&answers[1]).ok()?;
        let (node_type, guid) = (node.node_type(), node.port_guid());
        Some((*lid, Holder { node_type, guid, name, lid: port.lid(), lmc: port.lmc() }))
    };
    nodes.iter().zip(answers.chunks(2)).filter_map(holder).collect()
}
