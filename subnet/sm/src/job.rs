//! Routing, as a piece of work that can leave the manager's thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use fabric::discovery::NodeData;
use fabric::{NodeId, PortId, Topology};
use mad::PortState;
use routing::{Avoided, BlockWrite, Installed, NO_ROUTE, Options, Routes, Tables};

use crate::subnet::{Subnet, linear_fdb_top};

/// What the routes of a sweep are made from.
pub(crate) enum Basis {
    Nothing,
    /// The tables that the switches hold.
    Installed,
    /// Our routes for the fabric as it was.
    Earlier(Arc<Routes>),
    /// Our routes for the fabric as it is.
    Current(Arc<Routes>),
}

/// Routes, and the writes that lead to them from the installed tables, in order.
pub(crate) struct Routed {
    pub routes: Arc<Routes>,
    /// These go before any link opens or any table's top rises.
    pub blanking: Vec<BlockWrite>,
    /// These get their whole tables, in any order.
    pub blank_switches: Vec<NodeId>,
    pub waves: Vec<Vec<BlockWrite>>,
    /// The entries that get another port.
    pub moved: usize,
}

impl Routed {
    /// Routes that the switches hold already.
    pub fn in_place(routes: Arc<Routes>) -> Self {
        Self { routes, blanking: Vec::new(), blank_switches: Vec::new(), waves: Vec::new(), moved: 0 }
    }
}

/// It has copies of what it needs. Sharing the whole fabric would make the sweep's next write copy all of that.
pub(crate) struct RoutingJob {
    topology: Topology,
    /// By node, its LinearFDBTop.
    tops: Vec<u16>,
    /// By node, a bit for each port that is Active.
    active: Vec<[u64; 4]>,
    options: Options,
    avoided: Avoided,
    basis: Basis,
    installed: Tables,
    /// By node, whether some of its table is unknown. `installed` has no routes there.
    unread: Vec<bool>,
}

impl RoutingJob {
    pub fn new(subnet: &Subnet, options: &Options, basis: Basis) -> Self {
        let is_unread = |(id, node): (NodeId, &fabric::Node)| {
            let known = &subnet.nodes[id.index()];
            node.is_switch() && (known.unicast_blocks == 0 || known.has_refused_a_read)
        };
        let (installed, unread) = (subnet.installed.clone(), subnet.topology().nodes().map(is_unread).collect());
        let active_ports = |node: &NodeData| {
            let mut bits = [0; 4];
            for (number, port) in node.ports.iter().enumerate() {
                let is_active = port.as_ref().is_some_and(|port| port.info.state() == PortState::Active);
                bits[number / 64] |= u64::from(is_active) << (number % 64);
            }
            bits
        };
        Self {
            topology: subnet.topology().clone(),
            tops: subnet.fabric.nodes.iter().map(linear_fdb_top).collect(),
            active: subnet.fabric.nodes.iter().map(active_ports).collect(),
            options: options.clone(),
            avoided: subnet.avoided.clone(),
            basis,
            installed,
            unread,
        }
    }

    /// Routes, verifies and orders the writes. Not even a panic in an engine stops the manager.
    pub fn run(self) -> Result<Routed, String> {
        let work = || Ok(self.order_writes(self.route().map_err(|error| error.to_string())?));
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err("the engine crashed".into()))
    }

    fn route(&self) -> Result<Arc<Routes>, routing::Error> {
        let rest = (!self.avoided.links.is_empty()).then(|| self.avoided.rest_of(&self.topology));
        let (topology, options) = (rest.as_ref().unwrap_or(&self.topology), &self.options);
        let installed = Installed { tables: &self.installed, in_service: &|port| self.in_service(port) };
        match &self.basis {
            Basis::Nothing => routing::route(topology, options, None).map(Arc::new),
            Basis::Installed => routing::adopt(topology, options, installed).map(Arc::new),
            Basis::Earlier(routes) => routing::route(topology, options, Some(routes)).map(Arc::new),
            Basis::Current(routes) => Ok(routes.clone()),
        }
    }

    fn order_writes(&self, routes: Arc<Routes>) -> Routed {
        let (topology, mut installed) = (&self.topology, self.installed.clone());
        let moved = self.tables_in_effect().moved_entries(&routes.tables);
        let dormant = topology.switches().flat_map(|(id, _)| self.dormant_lids(id).map(move |lid| (id, lid)));
        let blanking = routing::blank_loops(topology, &mut installed, dormant, |id| self.unread[id.index()]);

        let mut is_blank = vec![false; topology.len()];
        for (id, _) in topology.switches() {
            is_blank[id.index()] = installed.table(id).iter().all(|&port| port == NO_ROUTE);
        }
        let mut blank_switches: Vec<_> =
            topology.switches().map(|(id, _)| id).filter(|id| is_blank[id.index()]).collect();
        let mut neighbours = blank_switches.iter().flat_map(|&id| topology[id].cables()).map(|(_, peer)| peer);
        // A packet could then leave a new table, follow old ones, and come back.
        if neighbours.any(|peer| self.unread[peer.node.index()] || installed.table(peer.node).contains(&peer.number)) {
            blank_switches.clear();
        }
        blank_switches.iter().for_each(|&id| installed.share_table(id, &routes.tables, id));
        let waves = routing::ordered_writes(topology, &installed, &routes.tables);
        Routed { routes, blanking, blank_switches, waves, moved }
    }

    /// The installed tables without the entries above their tops.
    fn tables_in_effect(&self) -> Tables {
        let mut tables = self.installed.clone();
        for (id, _) in self.topology.switches() {
            let length = usize::from(self.tops[id.index()]) + 1;
            if let Some((below, above)) = self.installed.table(id).split_at_checked(length)
                && above.iter().any(|&port| port != NO_ROUTE)
            {
                tables.set_table(id, below.to_vec());
            }
        }
        tables
    }

    fn in_service(&self, port: PortId) -> bool {
        let is_active =
            |end: PortId| self.active[end.node.index()][usize::from(end.number / 64)] >> (end.number % 64) & 1 != 0;
        is_active(port) && self.topology.peer(port).is_some_and(is_active)
    }

    /// The LIDs whose entries have no effect yet: they are above the table's top, or their link is not in service.
    fn dormant_lids(&self, switch: NodeId) -> impl Iterator<Item = u16> {
        let top = self.tops[switch.index()];
        let mut is_idle = [false; 256];
        for (number, peer) in self.topology[switch].cables() {
            is_idle[usize::from(number)] =
                self.topology[peer.node].is_switch() && !self.in_service(switch.port(number));
        }
        let first = if is_idle.contains(&true) { 0 } else { usize::from(top) };
        let entries = (0..=u16::MAX).zip(self.installed.table(switch)).skip(first);
        entries
            .filter(move |&(lid, &port)| port != NO_ROUTE && (lid > top || is_idle[usize::from(port)]))
            .map(|(lid, _)| lid)
    }
}
