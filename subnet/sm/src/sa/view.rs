//! The last published subnet and the policy, as the SA looks things up in them.

use std::sync::{Arc, OnceLock};

use fabric::{NodeId, PortId, Topology};
use mad::attr::{NodeDescription, NodeInfo, PortInfo, SwitchInfo};
use mad::sa::{Gid, Mtu, PathRate};

use super::SaPolicy;
use super::hops::{Hop, Hops};
use crate::qos_tables::DROP;
use crate::subnet::Subnet;

/// All MLIDs but the permissive LID.
const MOST_MLIDS: u16 = mad::lid::PERMISSIVE - mad::lid::FIRST_MULTICAST;

pub struct View {
    pub subnet: Arc<Subnet>,
    pub policy: SaPolicy,
    /// How many MLIDs every switch can forward.
    pub mlids: u16,
    by_port_guid: OnceLock<Vec<PortId>>,
    by_node_guid: OnceLock<Vec<PortId>>,
    by_capability: [OnceLock<Vec<PortId>>; 32],
    hops: OnceLock<Hops>,
}

impl View {
    pub fn new(subnet: Arc<Subnet>, policy: SaPolicy) -> Self {
        let capacities = subnet.fabric.nodes.iter().filter_map(|node| Some(node.switch?.multicast_fdb_cap()));
        let mlids = capacities.filter(|&capacity| capacity != 0).fold(MOST_MLIDS, u16::min);
        Self {
            subnet,
            policy,
            mlids,
            by_port_guid: OnceLock::new(),
            by_node_guid: OnceLock::new(),
            by_capability: Default::default(),
            hops: OnceLock::new(),
        }
    }

    pub fn topology(&self) -> &Topology {
        &self.subnet.fabric.topology
    }

    /// The end ports that have a LID, in no particular order.
    pub fn end_ports(&self) -> impl Iterator<Item = PortId> {
        self.topology().end_ports().filter(|&port| self.subnet.by_lid(self.lid(port)) == Some(port))
    }

    /// Tables come in OpenSM's order, which compares GUIDs as little-endian numbers.
    fn sorted(&self, guid: impl Fn(PortId) -> u64) -> Vec<PortId> {
        let mut ports: Vec<_> = self.end_ports().collect();
        ports.sort_by_key(|&port| (guid(port).swap_bytes(), port));
        ports
    }

    pub fn by_port_guid(&self) -> &[PortId] {
        self.by_port_guid.get_or_init(|| self.sorted(|port| self.guid(port)))
    }

    pub fn by_node_guid(&self) -> &[PortId] {
        self.by_node_guid.get_or_init(|| self.sorted(|port| self.topology()[port.node].guid))
    }

    /// Those of [`by_node_guid`](Self::by_node_guid) behind which some port may have these capabilities. Every
    /// `srp_daemon` finds the few storage targets with this query, and all ask at once.
    pub fn by_capability(&self, bits: u32) -> &[PortId] {
        let Some(index) = bits.checked_ilog2() else { return self.by_node_guid() };
        let has_it = |port| self.info(port).is_some_and(|info| info.capability_mask() >> index & 1 != 0);
        self.by_capability[index as usize].get_or_init(|| {
            self.by_node_guid().iter().copied().filter(|&end| self.ports_behind(end).any(has_it)).collect()
        })
    }

    pub fn hops(&self) -> &Hops {
        self.hops.get_or_init(|| Hops::new(self.topology(), |port| self.hop(port)))
    }

    fn hop(&self, port: PortId) -> Hop {
        let is_up = self.info(port).is_some_and(|info| info.state() != mad::PortState::Down);
        let lanes = if self.policy.settings.qos { self.subnet.sl_to_vl(port) } else { None };
        let live = |lanes: mad::attr::SlToVlTable| (0..16).filter(|&sl| lanes.get(sl) != DROP).map(|sl| 1 << sl).sum();
        let next = self.topology().peer(port).filter(|_| is_up);
        Hop {
            next,
            is_switch: self.is_switch(port),
            next_is_switch: next.is_some_and(|next| self.is_switch(next)),
            mtu: self.mtu_cap(port),
            link_mtu: self.link_mtu(port),
            rate: self.rate(port),
            live_sls: lanes.map_or(u16::MAX, live),
        }
    }

    pub fn is_switch(&self, port: PortId) -> bool {
        self.topology()[port.node].is_switch()
    }

    /// The ports that share the LID of an end port: all of a switch's.
    pub fn ports_behind(&self, end: PortId) -> impl Iterator<Item = PortId> {
        let last = if self.is_switch(end) { self.topology()[end.node].port_count() } else { end.number };
        (end.number..=last).map(move |number| end.node.port(number)).filter(|&port| self.info(port).is_some())
    }

    pub fn node_info(&self, node: NodeId) -> &NodeInfo {
        &self.subnet.fabric.nodes[node.index()].info
    }

    pub fn description(&self, node: NodeId) -> &NodeDescription {
        &self.subnet.fabric.nodes[node.index()].description
    }

    pub fn switch_info(&self, node: NodeId) -> Option<&SwitchInfo> {
        self.subnet.fabric.nodes[node.index()].switch.as_ref()
    }

    pub fn info(&self, port: PortId) -> Option<&PortInfo> {
        self.subnet.port_info(port)
    }

    /// The PortInfo that holds the capabilities of `port`: port 0's on a switch.
    pub fn capabilities(&self, port: PortId) -> Option<&PortInfo> {
        self.info(self.topology().end_port(port))
    }

    /// The base LID of a port, or of its switch.
    pub fn lid(&self, port: PortId) -> u16 {
        self.topology()[self.topology().end_port(port)].lid
    }

    pub fn guid(&self, port: PortId) -> u64 {
        self.topology()[port].guid
    }

    pub fn gid(&self, guid: u64) -> Gid {
        Gid::new(self.policy.settings.subnet_prefix, guid)
    }

    /// Whether a GID has the subnet's prefix or the link-local one.
    pub fn is_local(&self, gid: Gid) -> bool {
        [self.policy.settings.subnet_prefix, Gid::LINK_LOCAL_PREFIX].contains(&gid.prefix())
    }

    pub fn p_keys(&self, port: PortId) -> &[u16] {
        self.subnet.pkeys(port)
    }

    /// The manager's own port.
    pub fn own_port(&self) -> Option<PortId> {
        self.subnet.managers.first().map(|(port, _)| *port)
    }

    /// The largest packet that a port can take.
    pub fn mtu_cap(&self, port: PortId) -> Mtu {
        self.info(port).and_then(|info| Mtu::from_code(info.mtu_cap())).unwrap_or(Mtu::SMALLEST)
    }

    /// The largest packet that a port's link carries. A link in service may run below what its ends can do.
    pub fn link_mtu(&self, port: PortId) -> Mtu {
        let Some(peer) = self.topology().peer(port) else { return self.mtu_cap(port) };
        let running = [port, peer].into_iter().filter_map(|end| self.info(end));
        let running = running.filter(|info| info.state() >= mad::PortState::Armed);
        let set = running.filter_map(|info| Mtu::from_code(info.neighbor_mtu()));
        set.fold(self.mtu_cap(port).min(self.mtu_cap(peer)), Mtu::min)
    }

    pub fn rate(&self, port: PortId) -> PathRate {
        let rate = self.info(port).zip(self.capabilities(port)).and_then(|(info, masks)| info.rate(masks));
        rate.map_or(PathRate::SLOWEST, |rate| PathRate::at_most(rate.mbps()))
    }

    /// A port for the log.
    pub fn name(&self, port: PortId) -> String {
        self.topology().port_name(port)
    }
}
