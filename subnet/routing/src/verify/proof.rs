//! Proves tables sound without following a single route.
//!
//! A forwarding loop is also a cycle of channels that wait for each other. So if there is no such
//! cycle, every packet leaves the switches somewhere; and if the only entry for a LID that leaves them
//! is the right one, every packet arrives. Both facts need only each entry and the one after it.

use fabric::{PortId, Topology};
use rayon::prelude::*;

use super::channels::{Channels, Dependencies};
use crate::{MulticastTree, NO_ROUTE, Tables};

/// LIDs checked at a time, so that their part of all the tables stays in the cache.
const TILE: usize = 128;

type Tile = [u8; TILE];

struct Target {
    lid: u16,
    /// The channel that delivers it.
    exit: u32,
    island: u32,
}

/// Whether no route is missing and, with `multicast` on the same lane, there is no credit loop.
/// [`verify_lanes`](super::verify_lanes) gives the same verdict with its reasons, at many times the cost.
pub fn is_sound(topology: &Topology, tables: &Tables, multicast: &MulticastTree) -> bool {
    Proof::of(topology, tables).is_some_and(|proof| proof.holds_with(topology, multicast))
}

/// The costly half of [`is_sound`], which serves for any number of multicast trees.
pub struct Proof {
    channels: Channels,
    unicast: Dependencies,
}

impl Proof {
    /// `None` if some entry neither passes its LID on nor delivers it.
    pub fn of(topology: &Topology, tables: &Tables) -> Option<Self> {
        let channels = Channels::new(topology);
        Some(Self { unicast: dependencies(topology, tables, &channels)?, channels })
    }

    /// Whether the tables are sound together with this tree.
    pub fn holds_with(&self, topology: &Topology, multicast: &MulticastTree) -> bool {
        let mut waits = self.unicast.clone();
        waits.add_tree(&self.channels, topology, multicast);
        waits.cycle(&self.channels).is_none()
    }
}

fn dependencies(topology: &Topology, tables: &Tables, channels: &Channels) -> Option<Dependencies> {
    let mut targets: Vec<_> = topology.end_ports().flat_map(|port| targets_of(topology, channels, port)).collect();
    targets.sort_unstable_by_key(|target| target.lid);
    let tiles: Vec<_> = targets.chunk_by(|a, b| usize::from(a.lid) / TILE == usize::from(b.lid) / TILE).collect();
    let parts = tiles.par_chunks(tiles.len().div_ceil(rayon::current_num_threads()).max(4)).map(|tiles| {
        let mut waits = Dependencies::new(channels);
        let mut rows = vec![[NO_ROUTE; TILE]; channels.switches.len()];
        let delivered = tiles.iter().all(|targets| {
            let first = usize::from(targets[0].lid) / TILE * TILE;
            for (row, &switch) in rows.iter_mut().zip(&channels.switches) {
                row.fill(NO_ROUTE);
                mad::layout::copy_prefix(row, tables.table(switch).get(first..).unwrap_or_default());
            }
            (0..rows.len()).all(|switch| check(channels, &rows, switch, targets, &mut waits))
        });
        delivered.then_some(waits)
    });
    let joined = |mut all: Dependencies, part: Dependencies| {
        all.add_all(&part);
        Some(all)
    };
    let mut waits = parts.try_reduce_with(joined).unwrap_or_else(|| Some(Dependencies::new(channels)))?;
    waits.keep_those_between_switches(channels);
    Some(waits)
}

/// Hosts that are cabled back to back need no table, and have no targets.
fn targets_of(topology: &Topology, channels: &Channels, port: PortId) -> impl Iterator<Item = Target> {
    let exit = if port.number == 0 { Some(port) } else { topology.peer(port) };
    let place = exit.and_then(|exit| {
        let switch = channels.switch_index(exit.node)?;
        Some((channels.channel(switch, exit.number)? as u32, channels.island[switch] as u32))
    });
    topology[port].lids().filter_map(move |lid| place.map(|(exit, island)| Target { lid, exit, island }))
}

/// Notes what one switch's entries wait for, and tells whether each passes its LID on or delivers it.
fn check(channels: &Channels, rows: &[Tile], switch: usize, targets: &[Target], waits: &mut Dependencies) -> bool {
    let (row, own) = (&rows[switch], channels.first[switch] as usize..channels.first[switch + 1] as usize);
    let (leads_to, mut add_wait) = (&channels.leads_to[own.clone()], waits.adder(own.clone()));
    targets.iter().all(|target| {
        let entry = usize::from(target.lid) % TILE;
        let port = usize::from(row[entry]);
        match leads_to.get(port).map(|&next| rows.get(next as usize)) {
            Some(Some(next)) => {
                add_wait(port, next[entry]);
                true
            }
            Some(None) if own.start + port == target.exit as usize => true,
            _ => channels.island[switch] != target.island as usize,
        }
    })
}
