//! Routes as the engines keep them: for each LID a column, with an entry for each switch.
//!
//! An entry is the place of the outgoing link among its switch's links.

use fabric::Topology;
use rayon::prelude::*;

use super::graph::Graph;
use crate::{NO_ROUTE, Tables};

/// The entry of the switch that the LID is on.
pub const HERE: u8 = 254;
pub const UNSET: u8 = 255;

/// Switches transposed at a time, so that each cache line of a column is fetched once.
const TILE: usize = 64;

#[derive(Clone)]
pub struct Columns {
    height: usize,
    entries: Vec<u8>,
}

impl Columns {
    pub fn new(graph: &Graph) -> Self {
        Self { height: graph.len(), entries: vec![UNSET; graph.len() * graph.targets.len()] }
    }

    /// Takes over the entries of each switch's `table` that name a link of the graph.
    pub fn from_tables<'a>(graph: &Graph, table: impl Fn(usize) -> &'a [u8]) -> Self {
        let slots_by_port = |switch: usize| {
            let mut slots = [UNSET; 256];
            graph.links[graph.links_of(switch)]
                .iter()
                .zip(0..)
                .for_each(|(link, slot)| slots[usize::from(link.port)] = slot);
            (table(switch), slots)
        };
        let switches: Vec<_> = (0..graph.len()).map(slots_by_port).collect();
        let mut columns = Self::new(graph);
        let tiles = columns.entries.par_chunks_mut(TILE * graph.len().max(1)).zip(graph.targets.par_chunks(TILE));
        tiles.for_each(|(entries, targets)| {
            for (switch, (table, slots)) in switches.iter().enumerate() {
                for (column, target) in targets.iter().enumerate() {
                    let port = table.get(usize::from(target.lid)).copied().unwrap_or(NO_ROUTE);
                    entries[column * graph.len() + switch] = slots[usize::from(port)];
                }
            }
        });
        for destination in 0..graph.len() {
            graph.targets_of(destination).for_each(|target| columns.get_mut(target)[destination] = HERE);
        }
        columns
    }

    pub fn get(&self, target: usize) -> &[u8] {
        &self.entries[target * self.height..][..self.height]
    }

    pub fn get_mut(&mut self, target: usize) -> &mut [u8] {
        &mut self.entries[target * self.height..][..self.height]
    }

    /// Unsets the entries in which `other` differs.
    pub fn shared_with(mut self, other: &Self) -> Self {
        self.entries
            .iter_mut()
            .zip(&other.entries)
            .filter(|(own, other)| **own != **other)
            .for_each(|(own, _)| *own = UNSET);
        self
    }

    /// For each switch, the columns of its LIDs, back to back.
    pub fn by_destination(&mut self, graph: &Graph) -> Vec<&mut [u8]> {
        let mut rest = &mut self.entries[..];
        let lengths = (0..graph.len()).map(|destination| graph.targets_of(destination).len() * self.height);
        lengths.map(|length| rest.split_off_mut(..length).unwrap_or_default()).collect()
    }

    /// Writes the routes over the table that `start` gives for each switch.
    pub fn to_tables(&self, graph: &Graph, topology: &Topology, start: impl Fn(usize) -> Vec<u8> + Sync) -> Tables {
        let ports_by_slot = |switch: usize| {
            let mut ports = [NO_ROUTE; 256];
            ports.iter_mut().zip(&graph.links[graph.links_of(switch)]).for_each(|(port, link)| *port = link.port);
            ports
        };
        let mut rows = vec![Vec::new(); graph.len()];
        rows.par_chunks_mut(TILE).enumerate().for_each(|(tile, rows)| {
            let switches = tile * TILE..tile * TILE + rows.len();
            let ports: Vec<_> = switches.clone().map(ports_by_slot).collect();
            rows.iter_mut().zip(switches.clone()).for_each(|(row, switch)| *row = start(switch));
            for (columns, targets) in self.entries.chunks(TILE * self.height).zip(graph.targets.chunks(TILE)) {
                for ((switch, row), ports) in switches.clone().zip(rows.iter_mut()).zip(&ports) {
                    let row = &mut row[..];
                    for (column, target) in columns.chunks_exact(self.height).zip(targets) {
                        row[usize::from(target.lid)] = ports[usize::from(column[switch])];
                    }
                }
            }
            for (switch, row) in switches.zip(rows) {
                let own = &graph.targets[graph.targets_of(switch)];
                own.iter().for_each(|target| row[usize::from(target.lid)] = target.exit);
            }
        });
        let mut tables = Tables::new(topology);
        graph.nodes.iter().zip(rows).for_each(|(&switch, row)| tables.set_table(switch, row));
        tables
    }
}

/// The link that `switch` forwards on.
#[inline]
pub fn link_taken(graph: &Graph, column: &[u8], switch: usize) -> Option<usize> {
    (column[switch] < HERE).then(|| graph.first_link(switch) + usize::from(column[switch]))
}

/// How many hosts send through each switch of one column.
#[derive(Default)]
pub struct Flows {
    pub senders: Vec<u32>,
    /// Each switch before the one it forwards to. Switches on a forwarding loop are left out.
    pub farthest_first: Vec<u32>,
    feeders: Vec<u32>,
    next: Vec<u32>,
}

impl Flows {
    pub fn measure(&mut self, graph: &Graph, column: &[u8]) {
        let end = graph.len();
        self.senders.clone_from(&graph.hosts);
        self.next.clear();
        self.next
            .extend((0..end).map(|switch| link_taken(graph, column, switch).map_or(end, |link| graph.to(link)) as u32));
        self.feeders.clear();
        self.feeders.resize(end + 1, 0);
        self.next.iter().for_each(|&next| self.feeders[next as usize] += 1);
        self.farthest_first.clear();
        self.farthest_first.extend((0..end as u32).filter(|&switch| self.feeders[switch as usize] == 0));
        let mut done = 0;
        while let Some(&switch) = self.farthest_first.get(done) {
            let next = self.next[switch as usize] as usize;
            if next != end {
                self.senders[next] += self.senders[switch as usize];
                self.feeders[next] -= 1;
                if self.feeders[next] == 0 {
                    self.farthest_first.push(next as u32);
                }
            }
            done += 1;
        }
    }
}
