//! Reading all that the checks need. Nothing here writes to the fabric.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fabric::PortId;
use fabric::discovery::Discovered;
use mad::attr::{LinearForwardingTable, PKeyTable, PortInfo, SlToVlTable, SmInfo, VlArbitrationTable, capability};
use mad::sa::{Gid, McMemberRecord, PathRecord};
use mad::{Address, Attribute, MadPort, Message, Packet, Patience, Pipeline, PortError, PortState, Time, method};
use routing::Tables;

use super::StartProgress;
use super::counters::{PerformanceAgents, Reading};
use crate::query::{self, PortQuery, has_performance_agent};

/// SMInfo's state of a master (OpenSM include/iba/ib_types.h `IB_SMINFO_STATE_MASTER`).
pub const MASTER: u8 = 3;

/// The QoS tables of one output port.
#[derive(Clone, Debug, Default)]
pub struct QosTables {
    /// Each distinct SL-to-VL table, with the input ports that it applies to.
    pub maps: Vec<(SlToVlTable, Vec<u8>)>,
    /// The blocks that were read, by their number less one, and cut to the port's capacity.
    pub arbitration: BTreeMap<usize, Vec<u16>>,
}

pub struct Survey {
    pub fabric: Discovered,
    /// The ports that claim IsSM, and what each says of itself.
    pub managers: BTreeMap<PortId, Option<SmInfo>>,
    pub qos: BTreeMap<PortId, QosTables>,
    /// The keys of each end port, and of each switch port that enforces partitions.
    pub pkeys: BTreeMap<PortId, BTreeSet<u16>>,
    pub routes: Tables,
    /// The service levels of the paths that the subnet administrator hands out from our port.
    pub path_sls: BTreeSet<u8>,
    /// The multicast groups of our port's partitions.
    pub groups: Vec<McMemberRecord>,
    /// The queries that the subnet administrator failed.
    pub sa_failures: Vec<String>,
    /// Two readings of each port, and the time between them.
    pub counters: BTreeMap<PortId, [Reading; 2]>,
    pub counted_for: Duration,
    /// Ports whose counters should have been readable, and were not.
    pub unread_counters: Vec<PortId>,
    /// Ports that were found in Initializing or Armed and have since left both, with their new state.
    pub changed: BTreeMap<PortId, PortState>,
    /// The attributes that a port failed to give. What it gave of them is left out.
    pub unread: BTreeSet<(PortId, u16)>,
}

impl Survey {
    /// The counters are read before the tables, and again at least `interval` later.
    pub fn take(
        port: &mut dyn MadPort,
        fabric: Discovered,
        patience: Patience,
        interval: Duration,
        progress: StartProgress,
    ) -> Result<Self, PortError> {
        let mut survey = Self {
            routes: Tables::new(&fabric.topology),
            fabric,
            managers: BTreeMap::new(),
            qos: BTreeMap::new(),
            pkeys: BTreeMap::new(),
            path_sls: BTreeSet::new(),
            groups: Vec::new(),
            sa_failures: Vec::new(),
            changed: BTreeMap::new(),
            counters: BTreeMap::new(),
            counted_for: Duration::ZERO,
            unread_counters: Vec::new(),
            unread: BTreeSet::new(),
        };
        let is_active = survey.info(survey.fabric.origin).is_some_and(|info| info.state() == PortState::Active);
        let countable: Vec<_> =
            survey.external_ports().filter(|&port| is_active && has_performance_agent(&survey.fabric, port)).collect();
        let agents = PerformanceAgents::of(&countable, port, &survey.fabric, patience)?;
        let started = port.now();
        let mut first = agents.read(&countable, port, &survey.fabric, patience, progress)?;
        let first_ended = port.now();
        survey.read_tables(port, patience, progress)?;
        if is_active && survey.masters().next().is_some() {
            survey.query_sa(port, patience)?;
        }
        while !first.is_empty() && port.receive(&mut Message::default(), first_ended + interval)? {}
        survey.counted_for = port.now() - started;
        let second = agents.read(&Vec::from_iter(first.keys().copied()), port, &survey.fabric, patience, progress)?;
        survey.unread_counters =
            countable.into_iter().filter(|port| !second.contains_key(port) && survey.has_link(*port)).collect();
        survey.counters =
            second.into_iter().filter_map(|(port, now)| Some((port, [first.remove(&port)?, now]))).collect();
        survey.read_changes(port, patience)?;
        Ok(survey)
    }

    pub fn info(&self, port: PortId) -> Option<&PortInfo> {
        self.fabric.port(port).map(|data| &data.info)
    }

    /// Also where the node behind the port did not answer.
    pub fn has_link(&self, port: PortId) -> bool {
        self.info(port).is_some_and(|info| info.state() != PortState::Down)
    }

    /// The external ports that gave their PortInfo. One that is Down may be between two flaps.
    pub fn external_ports(&self) -> impl Iterator<Item = PortId> + '_ {
        let nodes = self.fabric.topology.nodes();
        let ports = nodes.flat_map(|(id, node)| (1..=node.port_count()).map(move |number| id.port(number)));
        ports.filter(|&port| self.info(port).is_some())
    }

    /// The ports that were found in Initializing or Armed.
    pub fn unfinished_ports(&self) -> impl Iterator<Item = PortId> + '_ {
        let switches = self.fabric.topology.nodes().filter(|(_, node)| node.enhanced_port0);
        let ports = switches.map(|(id, _)| id.port(0)).chain(self.external_ports());
        ports.filter(|&port| self.info(port).is_some_and(is_unfinished))
    }

    /// Whether a port's link went down between the two readings, as either end counts it.
    pub fn has_flapped(&self, port: PortId) -> bool {
        let ends = [port].into_iter().chain(self.fabric.topology.peer(port));
        ends.filter_map(|end| self.counters.get(&end))
            .any(|[first, second]| second.count("link_downed") > first.count("link_downed"))
    }

    /// Both ends of every link.
    pub fn linked_ports(&self) -> impl Iterator<Item = PortId> + '_ {
        self.fabric.topology.nodes().flat_map(|(id, node)| node.cables().map(move |(number, _)| id.port(number)))
    }

    /// Every link whose two ends gave their PortInfo.
    pub fn links(&self) -> impl Iterator<Item = [(PortId, &PortInfo); 2]> {
        self.fabric.topology.links().filter_map(|(a, b)| Some([(a, self.info(a)?), (b, self.info(b)?)]))
    }

    pub fn masters(&self) -> impl Iterator<Item = (PortId, SmInfo)> + '_ {
        self.managers.iter().filter_map(|(port, info)| Some((*port, info.filter(|info| info.state() == MASTER)?)))
    }

    /// Reads the unfinished ports again. A link that had just come up is not stuck, and a master has finished it by now.
    fn read_changes(&mut self, port: &mut dyn MadPort, patience: Patience) -> Result<(), PortError> {
        let modifier = |port: PortId| self.fabric.node(port.node).port_modifier(port.number);
        let ports = self.unfinished_ports().filter(|_| self.masters().next().is_some());
        let queries: Vec<_> = ports.map(|port| PortQuery::smp::<PortInfo>(port, modifier(port))).collect();
        query::ask(port, &self.fabric, (patience, Time::NEVER), queries, |query, answer| {
            let info: PortInfo = answer.payload();
            self.changed.extend((!is_unfinished(&info)).then(|| (query.port, info.state())));
        })
    }

    fn read_tables(
        &mut self,
        port: &mut dyn MadPort,
        patience: Patience,
        progress: StartProgress,
    ) -> Result<(), PortError> {
        let queries = self.table_queries();
        let progress = progress("reading tables", queries.len(), "blocks");
        let mut missing: BTreeMap<_, usize> = BTreeMap::new();
        for query in &queries {
            *missing.entry((query.port, query.attribute)).or_default() += 1;
            if query.attribute == SmInfo::ID {
                self.managers.insert(query.port, None);
            }
        }
        let Self { fabric, managers, qos, pkeys, routes, .. } = self;
        let mut done = 0;
        query::ask(
            port,
            fabric,
            (patience, Time::NEVER),
            queries,
            |PortQuery { port, attribute, modifier, .. }, answer| {
                missing.entry((port, attribute)).and_modify(|left| *left -= 1);
                done += 1;
                progress(done);
                match attribute {
                    SmInfo::ID => drop(managers.insert(port, Some(answer.payload()))),
                    PKeyTable::ID => {
                        let block: PKeyTable = answer.payload();
                        pkeys.entry(port).or_default().extend(block.iter().filter(|key| key & 0x7fff != 0));
                    }
                    LinearForwardingTable::ID => note_routes(fabric, routes, port, modifier, answer),
                    _ => qos.entry(port).or_default().note(fabric, port, attribute, modifier, answer),
                }
            },
        )?;
        self.unread = missing.into_iter().filter(|(_, left)| *left != 0).map(|(key, _)| key).collect();
        for (port, attribute) in &self.unread {
            match *attribute {
                PKeyTable::ID => drop(self.pkeys.remove(port)),
                SlToVlTable::ID | VlArbitrationTable::ID => drop(self.qos.remove(port)),
                _ => {}
            }
        }
        for tables in self.qos.values_mut() {
            tables.maps.iter_mut().for_each(|(_, inputs)| inputs.sort_unstable());
            tables.maps.sort_by_key(|(_, inputs)| inputs[0]);
        }
        Ok(())
    }

    fn table_queries(&self) -> Vec<PortQuery> {
        let topology = &self.fabric.topology;
        // If the master is out of reach, the routes to the LIDs that have gone with it tell where the fabric is cut.
        let master = self.info(topology.end_port(self.fabric.origin)).map_or(0, |info| info.sm_lid());
        let lids = || topology.end_ports().map(|port| topology[port].lids());
        let highest_lid = match lids().any(|lids| lids.contains(&master)) {
            true => lids().map(|lids| *lids.end()).max().unwrap_or(0),
            false => mad::lid::LAST_UNICAST,
        };
        let mut queries = Vec::new();
        for port in topology.end_ports() {
            let node = self.fabric.node(port.node);
            if self.info(port).is_some_and(|info| info.capability_mask() & capability::IS_SM != 0) {
                queries.push(PortQuery::smp::<SmInfo>(port, 0));
            }
            let blocks = 0..u32::from(node.info.partition_cap()).div_ceil(32);
            queries.extend(blocks.map(|block| PortQuery::smp::<PKeyTable>(port, block)));
            if let Some(top) = node.switch.map(|switch| switch.linear_fdb_top()).filter(|top| *top != 0) {
                let blocks = 0..=u32::from(top.min(highest_lid)) / 64;
                queries.extend(blocks.map(|block| PortQuery::smp::<LinearForwardingTable>(port, block)));
            }
        }
        for port in self.linked_ports() {
            self.link_queries(port, &mut queries);
        }
        queries
    }

    fn link_queries(&self, port: PortId, queries: &mut Vec<PortQuery>) {
        let node = self.fabric.node(port.node);
        let (Some(info), Some(end)) = (self.info(port), node.end_port(port.number)) else { return };
        let number = if node.is_switch() { u32::from(port.number) } else { 0 };
        // A port with one VL needs neither table (OpenSM opensm/osm_qos.c `vlarb_update`, `qos_endport_setup`).
        if end.info.capability_mask() & capability::SL_MAPPING != 0 || (node.is_switch() && info.vl_cap() > 1) {
            let others = self.fabric.topology[port.node].cables().map(|(input, _)| input);
            let inputs = others.filter(|&input| node.is_switch() && input != port.number).chain([0]);
            queries.extend(inputs.map(|input| PortQuery::smp::<SlToVlTable>(port, u32::from(input) << 8 | number)));
        }
        let blocks = (0..4).filter(|&block| info.vl_cap() > 1 && arbitration_entries(info, block) != 0);
        queries
            .extend(blocks.map(|block| PortQuery::smp::<VlArbitrationTable>(port, (block as u32 + 1) << 16 | number)));
        let enforces = info.partition_enforcement_inbound() || info.partition_enforcement_outbound();
        if let Some(switch) = node.switch.filter(|_| enforces) {
            let blocks = 0..u32::from(switch.partition_enforcement_cap()).div_ceil(32);
            queries.extend(blocks.map(|block| PortQuery::smp::<PKeyTable>(port, number << 16 | block)));
        }
    }

    fn query_sa(&mut self, port: &mut dyn MadPort, patience: Patience) -> Result<(), PortError> {
        let local = port.status()?;
        let pkey_index = query::default_partition(&local);
        let to = Address { sl: local.sm_sl, pkey_index, ..Address::qp1(local.sm_lid) };
        let mut pipeline = Pipeline::new(port);
        pipeline.patience = Patience { timeout: patience.timeout * 10, retries: 1 };
        let from_here = PathRecord::default().with_sgid(Gid::new(local.gid_prefix, local.guid)).with_path_count(1);
        let paths = mad::sa::request(method::GET_TABLE, &from_here, PathRecord::SGID | PathRecord::PATH_COUNT);
        let groups = mad::sa::request(method::GET_TABLE, &McMemberRecord::default(), 0);
        pipeline.ask_each([(true, to, paths), (false, to, groups)], |are_paths, answer| {
            let failure = match answer.map(|answer| (answer.packet().status(), &answer.bytes)) {
                Some((0, table)) if are_paths => {
                    return self.path_sls.extend(mad::sa::table::<PathRecord>(table).map(|path| path.sl()));
                }
                Some((0, table)) => return self.groups.extend(mad::sa::table::<McMemberRecord>(table)),
                Some((status, _)) => format!("was refused with status {status:#06x}"),
                None => "was not answered".into(),
            };
            let records = if are_paths { "paths" } else { "multicast groups" };
            self.sa_failures.push(format!("a query for {records} to LID {} {failure}", to.lid));
        })
    }
}

fn is_unfinished(info: &PortInfo) -> bool {
    matches!(info.state(), PortState::Init | PortState::Armed)
}

/// How many entries a port has in an arbitration block: 0 and 1 are of low priority, 2 and 3 of high.
fn arbitration_entries(info: &PortInfo, block: usize) -> usize {
    let capacity = if block < 2 { info.vl_arbitration_low_cap() } else { info.vl_arbitration_high_cap() };
    usize::from(capacity).saturating_sub(block % 2 * VlArbitrationTable::ENTRIES).min(VlArbitrationTable::ENTRIES)
}

/// A switch ignores the entries above the top of its table.
fn note_routes(fabric: &Discovered, routes: &mut Tables, port: PortId, block: u32, answer: &Packet) {
    let top = fabric.node(port.node).switch.map_or(0, |switch| switch.linear_fdb_top());
    for (lid, exit) in (block as u16 * 64..=top).zip(answer.payload::<LinearForwardingTable>().iter()) {
        routes.set_port(port.node, lid, exit);
    }
}

impl QosTables {
    fn note(&mut self, fabric: &Discovered, port: PortId, attribute: u16, modifier: u32, answer: &Packet) {
        if attribute == SlToVlTable::ID {
            let (map, input) = (answer.payload(), (modifier >> 8) as u8);
            match self.maps.iter_mut().find(|(known, _)| *known == map) {
                Some((_, inputs)) => inputs.push(input),
                None => self.maps.push((map, vec![input])),
            }
        } else if let Some(data) = fabric.port(port) {
            let block = (modifier >> 16) as usize - 1;
            let table: VlArbitrationTable = answer.payload();
            let entries = table.iter().take(arbitration_entries(&data.info, block));
            self.arbitration.insert(block, entries.map(|entry| entry & 0x0fff).collect());
        }
    }
}
