//! What a path needs to know of each port, packed so that following a route touches little memory.

use fabric::PortId;
use mad::PortState;
use mad::sa::{Mtu, PathRate};

use super::view::View;

/// The lane that drops what is mapped to it.
const DROP: u8 = 15;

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
    pub fn new(view: &View) -> Self {
        let (mut starts, mut ports) = (vec![0], Vec::new());
        for (id, node) in view.topology().nodes() {
            ports.extend((0..=node.port_count()).map(|number| Hop::new(view, id.port(number))));
            starts.push(ports.len() as u32);
        }
        Self { starts, ports }
    }

    pub fn get(&self, port: PortId) -> Option<&Hop> {
        let node = port.node.index();
        self.ports[self.starts[node] as usize..self.starts[node + 1] as usize].get(usize::from(port.number))
    }
}

impl Hop {
    fn new(view: &View, port: PortId) -> Self {
        let is_up = view.info(port).is_some_and(|info| info.state() != PortState::Down);
        let lanes = if view.policy.settings.qos { view.subnet.sl_to_vl(port) } else { None };
        let live = |lanes: mad::attr::SlToVlTable| (0..16).filter(|&sl| lanes.get(sl) != DROP).map(|sl| 1 << sl).sum();
        let next = view.topology().peer(port).filter(|_| is_up);
        Self {
            next,
            is_switch: view.is_switch(port),
            next_is_switch: next.is_some_and(|next| view.is_switch(next)),
            mtu: view.mtu_cap(port),
            link_mtu: view.link_mtu(port),
            rate: view.rate(port),
            live_sls: lanes.map_or(u16::MAX, live),
        }
    }
}
