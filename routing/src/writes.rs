//! The order in which to change installed tables.

use fabric::{NodeId, Topology};
use rustc_hash::FxHashMap;

use crate::{BLOCK_SIZE, NO_ROUTE, Tables};

/// One Set of a LinearForwardingTable block.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlockWrite {
    pub switch: NodeId,
    pub block: u16,
    pub ports: [u8; BLOCK_SIZE],
}

/// The writes that turn `installed` into `wanted`, in waves. Those of one wave may land in any
/// order; if each wave ends before the next begins, no packet ever circles.
///
/// An entry changes only once every entry further along its new route has changed. A packet then
/// follows old entries until it meets a new one, and new ones from there. Only blocks that differ
/// are written, and one is written twice only where its LIDs need opposite orders.
pub fn ordered_writes(topology: &Topology, installed: &Tables, wanted: &Tables) -> Vec<Vec<BlockWrite>> {
    let mut waves: Vec<Vec<BlockWrite>> = Vec::new();
    for block in 0..=wanted.top_lid().max(installed.top_lid()) / BLOCK_SIZE as u16 {
        let mut pending = changes(topology, installed, wanted, block);
        for wave in 0.. {
            if pending.is_empty() {
                break;
            }
            if waves.len() == wave {
                waves.push(Vec::new());
            }
            write_what_is_ready(&mut pending, &mut waves[wave]);
        }
    }
    waves
}

/// A block that is not yet as wanted.
struct Change {
    current: BlockWrite,
    wanted: [u8; BLOCK_SIZE],
    /// An entry, and the switch whose entry for the same LID must change first.
    waits: Vec<(usize, NodeId)>,
}

fn changes(topology: &Topology, installed: &Tables, wanted: &Tables, block: u16) -> Vec<Change> {
    let mut changes = Vec::new();
    // A LID that had no route anywhere has no old entries to circle through.
    let mut was_routed = [false; BLOCK_SIZE];
    let mut switch_count = 0;
    for (switch, _) in topology.switches() {
        let (ports, wanted) = (installed.block(switch, block), wanted.block(switch, block));
        was_routed.iter_mut().zip(ports).for_each(|(routed, port)| *routed |= port != NO_ROUTE);
        switch_count += 1;
        if ports != wanted {
            changes.push(Change { current: BlockWrite { switch, block, ports }, wanted, waits: Vec::new() });
        }
    }
    for Change { current, wanted: ports, waits } in &mut changes {
        for entry in (0..BLOCK_SIZE).filter(|&entry| was_routed[entry] && current.ports[entry] != ports[entry]) {
            let lid = block * BLOCK_SIZE as u16 + entry as u16;
            let onward = |switch: &NodeId| Some(topology.peer(switch.port(wanted.port(*switch, lid)))?.node);
            let route = std::iter::successors(onward(&current.switch), onward).take(switch_count);
            let mut changing = route.filter(|&switch| installed.port(switch, lid) != wanted.port(switch, lid));
            waits.extend(changing.next().map(|switch| (entry, switch)));
        }
    }
    changes
}

fn write_what_is_ready(pending: &mut Vec<Change>, wave: &mut Vec<BlockWrite>) {
    let unwritten: FxHashMap<_, _> =
        pending.iter().map(|change| (change.current.switch, (change.current.ports, change.wanted))).collect();
    for change in pending.iter_mut() {
        change
            .waits
            .retain(|(entry, switch)| unwritten.get(switch).is_some_and(|(now, then)| now[*entry] != then[*entry]));
    }
    let before = wave.len();
    let whole_blocks = pending.iter().any(|change| change.waits.is_empty());
    for change in pending.iter_mut().filter(|change| change.waits.is_empty() || !whole_blocks) {
        let mut ports = change.wanted;
        change.waits.iter().for_each(|&(entry, _)| ports[entry] = change.current.ports[entry]);
        if ports != change.current.ports {
            change.current.ports = ports;
            wave.push(change.current.clone());
        }
    }
    if wave.len() == before {
        // The wanted tables themselves make packets circle, so no order is safe.
        wave.extend(pending.drain(..).map(|change| BlockWrite { ports: change.wanted, ..change.current }));
    }
    pending.retain(|change| change.current.ports != change.wanted);
}
