//! Linear forwarding tables.

use std::sync::Arc;

use fabric::{NodeId, Topology};

/// The entry that makes a switch drop a packet (`OSM_NO_PATH` in OpenSM's osm_base.h).
pub const NO_ROUTE: u8 = 0xff;

/// LIDs in one LinearForwardingTable attribute.
pub const BLOCK_SIZE: usize = 64;

/// The output port for each LID on each switch of one [`Topology`]. Clones share the tables.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tables {
    by_node: Vec<Arc<Vec<u8>>>,
}

impl Tables {
    /// Tables without any route.
    pub fn new(topology: &Topology) -> Self {
        Self { by_node: vec![Arc::default(); topology.len()] }
    }

    /// A switch's ports by LID. LIDs past its end have no route.
    pub fn table(&self, switch: NodeId) -> &[u8] {
        self.by_node.get(switch.index()).map_or(&[], |table| table)
    }

    pub fn set_table(&mut self, switch: NodeId, ports: Vec<u8>) {
        self.by_node[switch.index()] = Arc::new(ports);
    }

    /// Gives `switch` the table that `model` has in `other`, without copying it.
    pub fn share_table(&mut self, switch: NodeId, other: &Self, model: NodeId) {
        self.by_node[switch.index()] = other.by_node.get(model.index()).cloned().unwrap_or_default();
    }

    pub fn port(&self, switch: NodeId, lid: u16) -> u8 {
        self.table(switch).get(usize::from(lid)).copied().unwrap_or(NO_ROUTE)
    }

    pub fn set_port(&mut self, switch: NodeId, lid: u16, port: u8) {
        let table = Arc::make_mut(&mut self.by_node[switch.index()]);
        if table.len() <= lid.into() {
            table.resize(usize::from(lid) + 1, NO_ROUTE);
        }
        table[usize::from(lid)] = port;
    }

    pub fn block(&self, switch: NodeId, block: u16) -> [u8; BLOCK_SIZE] {
        let rest = self.table(switch).get(usize::from(block) * BLOCK_SIZE..).unwrap_or_default();
        rest.first_chunk().copied().unwrap_or_else(|| {
            let mut ports = [NO_ROUTE; BLOCK_SIZE];
            ports[..rest.len()].copy_from_slice(rest);
            ports
        })
    }

    pub fn set_block(&mut self, switch: NodeId, block: u16, ports: &[u8; BLOCK_SIZE]) {
        let (table, first) = (Arc::make_mut(&mut self.by_node[switch.index()]), usize::from(block) * BLOCK_SIZE);
        if table.len() < first + BLOCK_SIZE {
            table.resize(first + BLOCK_SIZE, NO_ROUTE);
        }
        table[first..first + BLOCK_SIZE].copy_from_slice(ports);
    }

    /// The switches that a packet for `lid` passes, from `switch` on. On a forwarding loop there is no end to them.
    pub fn route(&self, topology: &Topology, switch: NodeId, lid: u16) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(switch), move |&at| {
            Some(topology.peer(at.port(self.port(at, lid)))?.node).filter(|&next| topology[next].is_switch())
        })
    }

    /// How many entries have a port both here and in `later`, and not the same one. Port 0 here counts as none: a table
    /// that was never written may read as zeros.
    pub fn moved_entries(&self, later: &Self) -> usize {
        let moved = |(old, new): (&Arc<Vec<u8>>, &Arc<Vec<u8>>)| {
            old.iter()
                .zip(new.iter())
                .filter(|&(&old, &new)| old != new && ![0, NO_ROUTE].contains(&old) && new != NO_ROUTE)
                .count()
        };
        self.by_node.iter().zip(&later.by_node).filter(|(old, new)| old != new).map(moved).sum()
    }

    /// The highest LID that any table has an entry for.
    pub fn top_lid(&self) -> u16 {
        let longest = self.by_node.iter().map(|table| table.len()).max().unwrap_or(0);
        longest.saturating_sub(1).try_into().unwrap_or(u16::MAX)
    }
}
