//! The verifier's verdict.

use fabric::{NodeId, PortId, Topology};

use crate::NO_ROUTE;

/// What following every route showed. A host is a cabled port of an adapter or a router.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// Parts of the fabric that no chain of switches joins. No route between them counts as missing.
    pub islands: usize,
    /// Pairs of a sender, host or switch, and a LID that it cannot reach.
    pub missing_routes: u64,
    /// Those of them that are between hosts.
    pub missing_host_routes: u64,
    /// The first few of them.
    pub missing: Vec<MissingRoute>,
    /// One for each lane that has any.
    pub credit_loops: Vec<CreditLoop>,
    /// Ordered pairs of hosts that a route through a switch joins.
    pub host_routes: u64,
    /// In links between switches.
    pub longest_host_route: u32,
    /// The host routes that leave by each port that leads to a switch.
    pub link_loads: Vec<(PortId, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MissingRoute {
    pub from: NodeId,
    pub lid: u16,
    pub target: PortId,
    /// The last switch on the way, and its entry for the LID.
    pub ends_at: PortId,
    /// Whether the packet goes round a forwarding loop, which `ends_at` is then part of.
    pub circles: bool,
}

/// A cycle of links, each of which can fill with packets that wait for the next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CreditLoop {
    pub lane: u8,
    /// Whether it forms even without the routes to and from switches.
    pub among_hosts: bool,
    /// The output ports around it.
    pub ports: Vec<PortId>,
}

impl Report {
    /// No route is missing, and there is no credit loop.
    pub fn is_sound(&self) -> bool {
        self.missing_routes == 0 && self.credit_loops.is_empty()
    }

    /// The port between switches that the most host routes leave by, and their number.
    pub fn busiest_link(&self) -> Option<(PortId, u64)> {
        self.link_loads.iter().copied().rev().max_by_key(|&(_, load)| load)
    }

    /// The average length of a host route, in links between switches.
    pub fn mean_host_route(&self) -> f64 {
        self.link_loads.iter().map(|&(_, load)| load).sum::<u64>() as f64 / self.host_routes.max(1) as f64
    }

    /// One line, safe to print, for each thing that makes the tables unsound.
    pub fn problems(&self, topology: &Topology) -> Vec<String> {
        let missing = self.missing.first().map(|first| {
            format!(
                "{} routes are missing, {} of them between hosts; for one, {}",
                self.missing_routes,
                self.missing_host_routes,
                first.describe(topology)
            )
        });
        missing.into_iter().chain(self.credit_loops.iter().map(|found| found.describe(topology))).collect()
    }
}

impl MissingRoute {
    pub fn describe(&self, topology: &Topology) -> String {
        let (switch, port) = (topology.node_name(self.ends_at.node), self.ends_at.number);
        let cause = match topology.peer(self.ends_at) {
            _ if self.circles => format!("packets circle through {switch} port {port}"),
            _ if port == NO_ROUTE => format!("{switch} has no entry for it"),
            _ if port == 0 => format!("{switch} takes it for its own"),
            Some(peer) => format!("{switch} delivers it to {}", topology.port_name(peer)),
            None => format!("{switch} sends it to port {port}, which has no link"),
        };
        let (from, target) = (topology.node_name(self.from), topology.port_name(self.target));
        format!("{from} cannot reach LID {} of {target}: {cause}", self.lid)
    }
}

impl CreditLoop {
    pub fn describe(&self, topology: &Topology) -> String {
        let among = if self.among_hosts { "among host routes" } else { "once routes to and from switches count" };
        let ports: Vec<_> = self.ports.iter().map(|&port| topology.port_name(port)).collect();
        format!("credit loop on lane {} {among}: {} -> back to the first", self.lane, ports.join(" -> "))
    }
}
