//! The subnet as the manager last read and programmed it. The SA answers from a copy.

use std::sync::Arc;

use fabric::discovery::Discovered;
use fabric::{NodeId, PortId, Topology};
use mad::attr::{PortInfo, SlToVlTable, SmInfo, VlArbitrationTable};
use rustc_hash::FxHashMap;

/// One view of a subnet. Ids are those of its own topology, and differ from sweep to sweep.
#[derive(Clone, Debug)]
pub struct Subnet {
    /// Its `origin` is the manager's port.
    pub fabric: Arc<Discovered>,
    /// The subnet managers, this one first.
    pub managers: Vec<(PortId, SmInfo)>,
    p_keys: FxHashMap<PortId, Vec<u16>>,
    maps: FxHashMap<PortId, SlToVlTable>,
    arbitration: FxHashMap<(PortId, u8), VlArbitrationTable>,
    unicast: FxHashMap<NodeId, Vec<u8>>,
    parents: FxHashMap<NodeId, u8>,
}

impl Subnet {
    /// A subnet of which nothing is known but what discovery tells.
    pub fn new(fabric: Discovered) -> Self {
        Self {
            fabric: Arc::new(fabric),
            managers: Vec::new(),
            p_keys: FxHashMap::default(),
            maps: FxHashMap::default(),
            arbitration: FxHashMap::default(),
            unicast: FxHashMap::default(),
            parents: FxHashMap::default(),
        }
    }

    pub fn topology(&self) -> &Topology {
        &self.fabric.topology
    }

    pub fn by_lid(&self, lid: u16) -> Option<PortId> {
        self.topology().end_ports().find(|&port| self.topology()[port].lids().contains(&lid))
    }

    pub fn by_guid(&self, guid: u64) -> Option<PortId> {
        self.topology().end_ports().find(|&port| self.port_guid(port) == guid)
    }

    pub fn port_info(&self, port: PortId) -> Option<&PortInfo> {
        Some(&self.fabric.port(port)?.info)
    }

    pub fn port_guid(&self, port: PortId) -> u64 {
        self.topology()[port].guid
    }

    pub fn peer(&self, port: PortId) -> Option<PortId> {
        self.topology().peer(port)
    }

    pub fn pkeys(&self, port: PortId) -> &[u16] {
        self.p_keys.get(&port).map_or(&[], Vec::as_slice)
    }

    pub fn sl_to_vl(&self, port: PortId) -> Option<SlToVlTable> {
        self.maps.get(&port).copied()
    }

    pub fn vl_arbitration(&self, port: PortId, block: u8) -> Option<VlArbitrationTable> {
        self.arbitration.get(&(port, block)).copied()
    }

    pub fn unicast(&self, switch: NodeId) -> &[u8] {
        self.unicast.get(&switch).map_or(&[], Vec::as_slice)
    }

    pub fn tree_parent(&self, switch: NodeId) -> Option<u8> {
        self.parents.get(&switch).copied()
    }
}
