//! The subnet as the manager last read and programmed it. The SA answers from a copy.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fabric::discovery::{Discovered, NodeData};
use fabric::{NodeId, Port, PortId, Topology};
use mad::attr::{
    LinearForwardingTable, MulticastForwardingTable, PKeyTable, PortInfo, SlToVlTable, SmInfo, VlArbitrationTable,
};
use mad::{Attribute, PortState};
use routing::{Avoided, Routes, Tables};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::qos_tables::QosTables;

/// What a port is known to hold, beyond its PortInfo.
#[derive(Clone, Debug, Default)]
pub(crate) struct PortTables {
    pub p_keys: Option<Arc<[u16]>>,
    /// A switch port has no room for all the P_Keys of the host that it faces.
    pub lacks_p_keys: bool,
    pub qos: Option<Arc<QosTables>>,
    /// The port took its PortInfo. Some fields never read back, so comparing would never end.
    pub configured: bool,
}

/// What a node is known to hold.
#[derive(Clone, Debug, Default)]
pub(crate) struct NodeTables {
    pub ports: Arc<[PortTables]>,
    /// The last sweep succeeded, and neither this node nor a neighbour has changed since. Its ports need no check.
    pub undisturbed: bool,
    /// The switch's id in the topology that [`Subnet::routes`] was made for.
    pub routed_as: Option<NodeId>,
    /// Unicast blocks from this one on may hold anything. Those below hold what [`Subnet::installed`] says.
    pub unicast_blocks: u16,
    /// In the last sweep the switch refused to show a unicast block that was in effect.
    pub has_refused_a_read: bool,
    /// Multicast blocks from this one on may hold anything.
    pub multicast_blocks: u16,
    /// The number of blocks that have ever been in use. Groups that have gone may have left branches in them.
    pub multicast_reach: u16,
    /// The blocks that are not all zero, by block and position. After a failed write, the branches that they may hold.
    pub multicast: BTreeMap<(u16, u8), [u16; 32]>,
    /// The last MulticastFDBTop that the switch would not take.
    pub refused_multicast_top: Option<u16>,
    /// The sweeps in a row in which it has not answered the write of a default QoS table.
    pub qos_silences: u8,
}

impl NodeTables {
    /// Whether a multicast block that may be in use has unknown contents. During a program, that means a failed write.
    pub fn has_unknown_multicast(&self) -> bool {
        self.multicast_blocks < self.multicast_reach
    }
}

/// One view of a subnet. Ids are those of its own topology, and differ from sweep to sweep.
#[derive(Clone, Debug)]
pub struct Subnet {
    /// Its `origin` is the manager's port.
    pub fabric: Arc<Discovered>,
    /// The subnet managers, this one first.
    pub managers: Vec<(PortId, SmInfo)>,
    pub(crate) nodes: Vec<NodeTables>,
    pub(crate) routes: Option<Arc<Routes>>,
    /// Whether the routes were made for this very topology.
    pub(crate) routes_are_current: bool,
    /// The installed tables are still to be adopted: routing has failed, or some could not be read.
    pub(crate) must_adopt: bool,
    pub(crate) installed: Tables,
    /// The links that the routes are to stay off.
    pub(crate) avoided: Avoided,
    /// Set if the subnet is partitioned, and the policy has no rules: the partitions that its ports are in.
    pub(crate) found_partitions: Option<BTreeSet<u16>>,
    /// The switch ports whose links this sweep brings into service. Cleared once a later sweep finds nothing changed.
    pub(crate) entering: Vec<PortId>,
    by_lid: Vec<Option<PortId>>,
    by_guid: FxHashMap<u64, PortId>,
}

impl Subnet {
    /// A subnet of which nothing is known but what discovery tells.
    pub fn new(fabric: Discovered) -> Self {
        let mut blanks: [Option<Arc<[_]>>; 257] = [const { None }; _];
        let blank = |node: &NodeData| NodeTables {
            ports: blanks[node.ports.len()]
                .get_or_insert_with(|| vec![PortTables::default(); node.ports.len()].into())
                .clone(),
            ..NodeTables::default()
        };
        let cabled = fabric.topology.switches().flat_map(|(id, node)| node.cables().map(move |(n, _)| id.port(n)));
        let is_idle = |port: &PortId| fabric.port(*port).is_some_and(|data| data.info.state() != PortState::Active);
        let mut subnet = Self {
            entering: cabled.filter(is_idle).collect(),
            nodes: fabric.nodes.iter().map(blank).collect(),
            installed: Tables::new(&fabric.topology),
            found_partitions: None,
            fabric: Arc::new(fabric),
            managers: Vec::new(),
            routes: None,
            routes_are_current: false,
            must_adopt: false,
            avoided: Avoided::default(),
            by_lid: Vec::new(),
            by_guid: FxHashMap::default(),
        };
        subnet.index();
        subnet
    }

    /// Indexes the end ports by LID and by GUID.
    fn index(&mut self) {
        let topology = &self.fabric.topology;
        self.by_guid = topology.end_ports().map(|port| (topology[port].guid, port)).collect();
        self.by_lid.clear();
        for port in topology.end_ports() {
            for lid in topology[port].lids().map(usize::from) {
                self.by_lid.resize(self.by_lid.len().max(lid + 1), None);
                self.by_lid[lid] = Some(port);
            }
        }
    }

    /// Stops trusting the links that the last sweep brought into service, on switches that have reported a change
    /// since it read them. Either end may have rebooted after it got its tables and before it was activated.
    /// Tells whether there were any.
    pub(crate) fn doubt_new_links(&mut self, changed_switches: &[u64]) -> bool {
        let changed: FxHashSet<_> = changed_switches.iter().collect();
        let mut any = false;
        for &port in &self.entering {
            if changed.contains(&self.fabric.topology[port.node].guid) {
                any = true;
                let fabric = Arc::make_mut(&mut self.fabric);
                for end in fabric.topology.peer(port).into_iter().chain([port]) {
                    fabric.port_mut(end).into_iter().for_each(|data| data.info.set_port_state(PortState::Init as u8));
                }
            }
        }
        any
    }

    /// Stops trusting what was written to one attribute of a node. Tells whether that is a table, which no sweep reads.
    pub(crate) fn doubt(&mut self, id: NodeId, attribute: u16) -> bool {
        let node = &mut self.nodes[id.index()];
        let ports = Arc::make_mut(&mut node.ports).iter_mut();
        match attribute {
            LinearForwardingTable::ID => node.unicast_blocks = 0,
            MulticastForwardingTable::ID => node.multicast_blocks = 0,
            PKeyTable::ID => ports.for_each(|port| port.p_keys = None),
            SlToVlTable::ID | VlArbitrationTable::ID => ports.for_each(|port| port.qos = None),
            _ => {
                ports.for_each(|port| port.configured = false);
                return false;
            }
        }
        true
    }

    /// Stops trusting that the ports took their PortInfo.
    pub(crate) fn doubt_settings(&mut self) {
        for node in &mut self.nodes {
            node.refused_multicast_top = None;
            Arc::make_mut(&mut node.ports).iter_mut().for_each(|port| port.configured = false);
        }
    }

    /// Stops trusting everything that a policy decides, except the routes.
    pub(crate) fn doubt_policy(&mut self) {
        for node in &mut self.nodes {
            (node.refused_multicast_top, node.qos_silences) = (None, 0);
            Arc::make_mut(&mut node.ports).fill(PortTables::default());
        }
        self.found_partitions.iter_mut().for_each(BTreeSet::clear);
    }

    /// Takes over what is known about everything that has stayed in service since `earlier`.
    /// A port that has been out of service may have lost its tables, or be another port.
    /// `in_order` says that `earlier` was just as the present policy wants it.
    pub(crate) fn inherit(&mut self, earlier: &Self, in_order: bool) {
        self.routes.clone_from(&earlier.routes);
        self.must_adopt = earlier.must_adopt;
        self.found_partitions.clone_from(&earlier.found_partitions);
        let (now, then) = (&self.fabric, &earlier.fabric);
        let old_ids = now.topology.counterparts(&then.topology);
        let same_manager = now.topology[now.origin].guid == then.topology[then.origin].guid
            && now.topology[now.origin].lid == then.topology[then.origin].lid;
        let is_same = |(id, _)| in_order && same_manager && is_as_before(now, then, &old_ids, id);
        let same: Vec<_> = now.topology.nodes().map(is_same).collect();
        let active =
            |fabric: &Discovered, port| fabric.port(port).is_some_and(|data| data.info.state() == PortState::Active);
        for ((id, node), tables) in now.topology.nodes().zip(&mut self.nodes) {
            let Some(old_id) = old_ids[id.index()] else { continue };
            let old = &earlier.nodes[old_id.index()];
            if same[id.index()] && node.cables().all(|(_, peer)| same[peer.node.index()]) {
                *tables = NodeTables { undisturbed: true, ..old.clone() };
                self.installed.share_table(id, &earlier.installed, old_id);
                continue;
            }
            tables.has_refused_a_read = old.has_refused_a_read;
            let (ports, mut in_service) = (Arc::make_mut(&mut tables.ports), false);
            for (number, peer) in node.cables() {
                let old_peer = then.topology.peer(old_id.port(number));
                if old_peer.is_some_and(|old| then.topology[old].guid == now.topology[peer].guid)
                    && active(then, old_id.port(number))
                    && active(now, id.port(number))
                    && active(now, peer)
                {
                    ports[usize::from(number)] = old.ports[usize::from(number)].clone();
                    in_service = true;
                }
            }
            if in_service {
                tables.qos_silences = old.qos_silences;
            }
            let top = |node: &NodeData| node.switch.map(|switch| switch.linear_fdb_top());
            let alone = node.cables().next().is_none();
            if node.is_switch() && (in_service || alone) && top(now.node(id)) == top(then.node(old_id)) {
                ports[0] = old.ports[0].clone();
                tables.routed_as = old.routed_as;
                tables.unicast_blocks = old.unicast_blocks;
                self.installed.share_table(id, &earlier.installed, old_id);
                (tables.multicast_blocks, tables.multicast_reach) = (old.multicast_blocks, old.multicast_reach);
                tables.multicast.clone_from(&old.multicast);
                tables.refused_multicast_top = old.refused_multicast_top;
            }
        }
    }

    /// Records routes that were made for this very topology.
    pub fn set_routes(&mut self, routes: Arc<Routes>) {
        self.routes = Some(routes);
        self.routes_are_current = true;
        for (id, _) in self.fabric.topology.switches() {
            self.nodes[id.index()].routed_as = Some(id);
        }
    }

    /// Records the P_Key table that a port holds.
    pub fn set_p_keys(&mut self, port: PortId, table: &[u16]) {
        self.tables_mut(port).p_keys = Some(table.into());
    }

    pub fn topology(&self) -> &Topology {
        &self.fabric.topology
    }

    /// The end port that answers to a LID.
    pub fn by_lid(&self, lid: u16) -> Option<PortId> {
        *self.by_lid.get(usize::from(lid))?
    }

    pub(crate) fn top_lid(&self) -> u16 {
        self.by_lid.len().saturating_sub(1) as u16
    }

    /// The end port with this port GUID.
    pub(crate) fn by_guid(&self, guid: u64) -> Option<PortId> {
        self.by_guid.get(&guid).copied()
    }

    /// As last read back.
    pub fn port_info(&self, port: PortId) -> Option<&PortInfo> {
        Some(&self.fabric.port(port)?.info)
    }

    pub fn port_guid(&self, port: PortId) -> u64 {
        self.topology()[port].guid
    }

    pub fn peer(&self, port: PortId) -> Option<PortId> {
        self.topology().peer(port)
    }

    /// Whether a port's cable joins two switches.
    pub(crate) fn joins_switches(&self, port: PortId) -> bool {
        self.peer(port).is_some_and(|peer| [port, peer].iter().all(|end| self.topology()[end.node].is_switch()))
    }

    /// The whole P_Key table; empty on a port whose table the manager does not keep.
    pub fn pkeys(&self, port: PortId) -> &[u16] {
        self.tables(port).p_keys.as_deref().unwrap_or_default()
    }

    /// The lanes of packets that leave by `port`, whichever port they entered by. `None` if the
    /// manager has not programmed them.
    pub(crate) fn sl_to_vl(&self, port: PortId) -> Option<SlToVlTable> {
        self.tables(port).qos.as_ref()?.map
    }

    /// Block 1 to 4 of the arbitration table, if the port has it and the manager programmed it.
    pub(crate) fn vl_arbitration(&self, port: PortId, block: u8) -> Option<VlArbitrationTable> {
        *self.tables(port).qos.as_ref()?.arbitration.get(usize::from(block).checked_sub(1)?)?
    }

    /// A switch's exit port for each LID; empty if it has no routes.
    pub fn unicast(&self, switch: NodeId) -> &[u8] {
        self.routed(switch).map_or(&[], |(routes, id)| routes.tables.table(id))
    }

    /// A switch's port towards the root of the tree that multicast follows.
    pub fn tree_parent(&self, switch: NodeId) -> Option<u8> {
        let (routes, id) = self.routed(switch)?;
        routes.tree_parent(id).filter(|&number| self.peer(switch.port(number)).is_some())
    }

    fn routed(&self, switch: NodeId) -> Option<(&Routes, NodeId)> {
        self.routes.as_deref().zip(self.nodes[switch.index()].routed_as)
    }

    pub(crate) fn state(&self, port: PortId) -> PortState {
        self.port_info(port).map_or(PortState::Down, PortInfo::state)
    }

    pub(crate) fn tables(&self, port: PortId) -> &PortTables {
        &self.nodes[port.node.index()].ports[usize::from(port.number)]
    }

    pub(crate) fn tables_mut(&mut self, port: PortId) -> &mut PortTables {
        &mut Arc::make_mut(&mut self.nodes[port.node.index()].ports)[usize::from(port.number)]
    }

    /// The ports that may need programming: port 0 of a switch and the cabled ports, on each node that
    /// is not undisturbed.
    pub(crate) fn ports_to_check(&self) -> impl Iterator<Item = PortId> + '_ {
        self.topology().nodes().filter(|(id, _)| !self.nodes[id.index()].undisturbed).flat_map(|(id, node)| {
            let cabled = node.cables().map(|(number, _)| number);
            node.is_switch().then_some(0).into_iter().chain(cabled).map(move |n| id.port(n))
        })
    }
}

/// The highest LID that a switch forwards. Some come up with a LinearFDBTop that is no unicast LID, which counts as 0
/// (OpenSM's osm_sw_info_rcv.c, "Bad LinearFDBTop value").
pub(crate) fn linear_fdb_top(node: &NodeData) -> u16 {
    node.switch.map(|info| info.linear_fdb_top()).filter(|&top| top <= fabric::LAST_UNICAST_LID).unwrap_or(0)
}

/// Whether a node has the attributes, the LIDs and the cables that it had.
fn is_as_before(now: &Discovered, then: &Discovered, old_ids: &[Option<NodeId>], id: NodeId) -> bool {
    let Some(old_id) = old_ids[id.index()] else { return false };
    let (data, old_data) = (now.node(id), then.node(old_id));
    let old_peer = |port: &Port| port.peer().map(|peer| old_ids[peer.node.index()].map(|old| old.port(peer.number)));
    let mut ports = now.topology[id].ports().iter().zip(then.topology[old_id].ports());
    (data.info.node_type(), data.info.partition_cap()) == (old_data.info.node_type(), old_data.info.partition_cap())
        && (data.switch, &data.ports) == (old_data.switch, &old_data.ports)
        && ports.all(|(port, old)| (port.lid, port.lmc, old_peer(port)) == (old.lid, old.lmc, old.peer().map(Some)))
}
