//! What a path needs to know of each port, packed so that following a route touches little memory.

use fabric::{PortId, Topology};
use mad::sa::{Mtu, PathRate};

/// A port, and the link that leaves it.
pub struct Hop {
    /// The far end, while the link is up.
    pub next: Option<PortId>,
    pub is_switch: bool,
    pub next_is_switch: bool,
    /// The largest packet that this port, and that both ends of the link, can take.
    pub mtu: Mtu,
    pub link_mtu: Mtu,
    pub rate: PathRate,
    /// A bit for each SL that leaves by this port.
    pub live_sls: u16,
}

pub struct Hops {
    /// Where each node's ports start in `ports`, and where the last one's end.
    starts: Vec<u32>,
    ports: Vec<Hop>,
}

impl Hops {
    pub fn new(topology: &Topology, hop: impl Fn(PortId) -> Hop) -> Self {
        let (mut starts, mut ports) = (vec![0], Vec::new());
        for (id, node) in topology.nodes() {
            ports.extend((0..=node.port_count()).map(|number| hop(id.port(number))));
            starts.push(ports.len() as u32);
        }
        Self { starts, ports }
    }

    pub fn get(&self, port: PortId) -> Option<&Hop> {
        let node = port.node.index();
        self.ports[self.starts[node] as usize..self.starts[node + 1] as usize].get(usize::from(port.number))
    }
}
