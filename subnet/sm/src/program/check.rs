//! Comparing a block of a switch's forwarding tables with what it was given.

use fabric::NodeId;
use mad::Packet;
use mad::attr::{LinearForwardingTable, MulticastForwardingTable};

use crate::subnet::Subnet;

#[derive(Clone, Copy, Debug)]
pub(super) enum Block {
    Unicast(u16),
    /// With the position of its sixteen ports.
    Multicast(u16, u8),
}

/// Successive rounds go through all the blocks that are known.
pub(super) fn block_of_round(subnet: &Subnet, switch: NodeId, round: u32) -> Option<Block> {
    let known = &subnet.nodes[switch.index()];
    let lids = if known.unicast_blocks != 0 { subnet.installed.table(switch).len() } else { 0 };
    let unicast = lids.div_ceil(LinearForwardingTable::ENTRIES) as u32;
    let positions = u32::from(subnet.topology()[switch].port_count() / 16 + 1);
    let turn = round.checked_rem(unicast + u32::from(known.multicast_blocks) * positions)?;
    Some(match turn.checked_sub(unicast) {
        None => Block::Unicast(turn as u16),
        Some(turn) => Block::Multicast((turn / positions) as u16, (turn % positions) as u8),
    })
}

/// What a switch says of a LID without a route does not matter.
pub(super) fn agrees(subnet: &Subnet, switch: NodeId, block: Block, answer: &Packet) -> bool {
    match block {
        Block::Unicast(block) => {
            let given = subnet.installed.table(switch).iter().skip(usize::from(block) * LinearForwardingTable::ENTRIES);
            given.zip(answer.data()).all(|(&given, &held)| given == held || given == LinearForwardingTable::NO_PORT)
        }
        Block::Multicast(block, position) => {
            let given = subnet.nodes[switch.index()].multicast.get(&(block, position)).unwrap_or(&[0; 32]);
            answer.payload::<MulticastForwardingTable>().iter().eq(given.iter().copied())
        }
    }
}
