//! The order in which to change installed tables.

use std::collections::BTreeSet;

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
    let switches: Vec<_> = topology.switches().map(|(switch, _)| switch).collect();
    let blocks = 0..=wanted.top_lid().max(installed.top_lid()) / BLOCK_SIZE as u16;
    let mut differing = vec![Vec::new(); blocks.len()];
    for &switch in &switches {
        let (old, new) = (installed.table(switch).as_chunks::<BLOCK_SIZE>().0, wanted.table(switch).as_chunks().0);
        let differs = |&block: &u16| match (old.get(usize::from(block)), new.get(usize::from(block))) {
            (Some(old), Some(new)) => old != new,
            _ => installed.block(switch, block) != wanted.block(switch, block),
        };
        blocks.clone().filter(differs).for_each(|block| differing[usize::from(block)].push(switch));
    }
    let mut waves: Vec<Vec<BlockWrite>> = Vec::new();
    for (block, differing) in blocks.zip(differing) {
        let change = |switch| Change::new(topology, installed, wanted, switch, block, switches.len());
        let mut pending: Vec<_> = differing.into_iter().map(change).collect();
        // A LID that had no route anywhere has no old entries to circle through.
        let mut was_routed = [None; BLOCK_SIZE];
        for change in &mut pending {
            change.waits.retain(|&(entry, _)| {
                let routes = |&switch: &NodeId| installed.block(switch, block)[entry] != NO_ROUTE;
                *was_routed[entry].get_or_insert_with(|| switches.iter().any(routes))
            });
        }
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

/// Blanks in `installed` those of the `dormant` entries that lie on a forwarding loop, and returns the writes that do so.
///
/// An entry is dormant while its link is out of service, or its LID is above the top of the table. A stale one would
/// close its loop the moment that either changes. A route into an `unread` switch may be a loop too.
pub fn blank_loops(
    topology: &Topology,
    installed: &mut Tables,
    dormant: impl IntoIterator<Item = (NodeId, u16)>,
    unread: impl Fn(NodeId) -> bool,
) -> Vec<BlockWrite> {
    let (most_hops, mut blocks) = (topology.switches().count(), BTreeSet::new());
    for (switch, lid) in dormant {
        if installed.route(topology, switch, lid).skip(1).take(most_hops).any(|next| next == switch || unread(next)) {
            installed.set_port(switch, lid, NO_ROUTE);
            blocks.insert((switch, lid / BLOCK_SIZE as u16));
        }
    }
    blocks
        .into_iter()
        .map(|(switch, block)| BlockWrite { switch, block, ports: installed.block(switch, block) })
        .collect()
}

/// A block that is not yet as wanted.
struct Change {
    current: BlockWrite,
    wanted: [u8; BLOCK_SIZE],
    /// An entry, and the switch whose entry for the same LID must change first.
    waits: Vec<(usize, NodeId)>,
}

impl Change {
    fn new(topology: &Topology, old: &Tables, new: &Tables, switch: NodeId, block: u16, most_hops: usize) -> Self {
        let (ports, wanted) = (old.block(switch, block), new.block(switch, block));
        let wait = |entry: usize| {
            let lid = block * BLOCK_SIZE as u16 + entry as u16;
            let mut route = new.route(topology, switch, lid).skip(1).take(most_hops);
            Some((entry, route.find(|&switch| old.port(switch, lid) != new.port(switch, lid))?))
        };
        let waits = (0..BLOCK_SIZE).filter(|&entry| ports[entry] != wanted[entry]).filter_map(wait).collect();
        Self { current: BlockWrite { switch, block, ports }, wanted, waits }
    }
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
