//! Whether a fabric is up. The judge looks at the simulated nodes and asks over the wire; it never reads a manager.

use std::collections::BTreeMap;
use std::time::Duration;

use fabric::{PortId, Topology};
use mad::attr::{PKeyTable, SlToVlTable, SmInfo, VlArbitrationTable};
use mad::sa::{Gid, PathRecord};
use mad::{Address, Attribute, Packet, Patience, Pipeline, class, method};
use sm::Role;

use crate::site::Site;

/// How long a fabric may take to recover. Firmware that hangs is given a minute by itself.
const RECOVERY: Duration = Duration::from_secs(150);
/// How long it must then stay right. The slowest packets of a storm have arrived by then.
const CALM: Duration = Duration::from_secs(3);

/// What a storm must not change, by port.
#[derive(Debug, Default)]
pub struct Record {
    lids: BTreeMap<PortId, (u16, u8)>,
    settings: BTreeMap<(PortId, &'static str), Vec<u8>>,
}

macro_rules! require {
    ($condition:expr, $($complaint:tt)*) => {
        if !$condition {
            return Err(format!($($complaint)*));
        }
    };
}
pub(crate) use require;

impl Site {
    /// Waits until the judge has been content twice, some seconds apart, and returns its last complaint otherwise.
    pub fn settle(&mut self, before: Option<&Record>) -> Result<Record, String> {
        let (deadline, mut was_right) = (self.simulator.now() + RECOVERY, false);
        loop {
            self.pass(if was_right { CALM } else { Duration::from_secs(1) });
            self.referee.verdict()?;
            match examine(self, before, was_right) {
                Ok(record) if was_right => {
                    if before.is_none() {
                        self.counted.insert("failovers", 0);
                    }
                    return Ok(record);
                }
                Err(complaint) if self.simulator.now() > deadline => return Err(complaint),
                verdict => was_right = verdict.inspect_err(|complaint| tracing::debug!("not yet: {complaint}")).is_ok(),
            }
        }
    }
}

/// With `thorough`, it also reads each port's partitions and lanes.
pub fn examine(site: &Site, before: Option<&Record>, thorough: bool) -> Result<Record, String> {
    let topology = site.simulator.topology();
    let name = |port| topology.port_name(port);
    for (port, _) in site.cabling.links() {
        require!(topology.peer(port).is_some(), "{} has no link", name(port));
    }
    if let Some(&port) = site.simulator.inactive_ports().first() {
        return Err(format!("{} is not Active", name(port)));
    }
    for model in site.hosts.iter().filter_map(|host| host.model.as_ref()) {
        require!(model.refusals().is_empty(), "the driver misused its card: {:?}", model.refusals());
    }

    let mut record = Record::default();
    for port in topology.end_ports().filter(|&port| port.number == 0 || topology.peer(port).is_some()) {
        let held = (topology[port].lid, topology[port].lmc);
        require!(held.0 != 0, "{} has no LID", name(port));
        let earlier = before.map_or(held, |before| before.lids[&port]);
        require!(held == earlier, "the LID and LMC of {} were {earlier:?} and are {held:?}", name(port));
        record.lids.insert(port, held);
    }
    let report = routing::verify(&topology, &site.tables());
    require!(report.is_sound(), "the tables are not sound: {:?}", report.problems(&topology).first());

    let mut port = site.simulator.open(site.witness, 1).unwrap();
    let mut witness = Witness { pipeline: Pipeline::new(&mut port), site, topology: &topology };
    witness.pipeline.patience = Patience { retries: 0, ..Patience::default() };
    let master = witness.find_master()?;
    for &port in record.lids.keys() {
        let named = site.simulator.port_info(port.node, port.number).sm_lid();
        require!(named == topology[master].lid, "{} takes LID {named} for the master's", name(port));
    }
    witness.ask_for_paths(master, &record)?;
    if thorough {
        record.settings = witness.read_settings()?;
        for (key @ (port, what), now) in &record.settings {
            let earlier = before.map_or(now, |before| &before.settings[key]);
            require!(now == earlier, "the {what} of {} changed from {earlier:02x?} to {now:02x?}", name(*port));
        }
    }
    Ok(record)
}

struct Witness<'a> {
    pipeline: Pipeline<'a>,
    site: &'a Site,
    topology: &'a Topology,
}

impl Witness<'_> {
    /// An SMP that is routed by LID, so that it tries the tables too.
    fn get<A: Attribute>(&self, port: PortId, modifier: u32) -> (Address, Packet) {
        let request = Packet::request(class::SUBNET_LID, method::GET, A::ID, modifier).with_m_key(self.site.m_key);
        (Address::qp0(self.topology[self.topology.end_port(port)].lid), request)
    }

    /// Every manager that runs is a standby, but for one master that none of them outranks.
    fn find_master(&mut self) -> Result<PortId, String> {
        let mut managers = Vec::new();
        for host in self.site.hosts.iter().filter(|host| host.state().manager_starts != mad::Time::NEVER) {
            let (port, name) = (host.node.port(1), self.topology.node_name(host.node));
            let (to, request) = self.get::<SmInfo>(port, 0);
            let answer = self.pipeline.ask(to, request).unwrap().map(|answer| answer.packet());
            let answer = answer.filter(|answer| answer.status() == 0);
            managers.push((port, answer.ok_or(format!("the manager on {name} does not answer"))?.payload::<SmInfo>()));
        }
        require!(!managers.is_empty(), "no manager runs");
        managers.sort_by_key(|(_, info)| (std::cmp::Reverse(info.priority()), info.guid()));
        let states: Vec<_> = managers.iter().map(|(_, info)| info.state()).collect();
        let in_order = states[0] == Role::Master as u8 && states[1..].iter().all(|&state| state == Role::Standby as u8);
        require!(in_order, "the managers' states, from the best down, are {states:?}");
        Ok(managers[0].0)
    }

    fn ask_for_paths(&mut self, master: PortId, record: &Record) -> Result<(), String> {
        let prefix = self.site.simulator.port_info(self.site.witness, 1).gid_prefix();
        let gid = |port: PortId| Gid::new(prefix, self.topology[port].guid);
        let hosts: Vec<_> = record.lids.iter().filter(|(port, _)| port.number != 0).collect();
        let queries = hosts.iter().map(|&(&port, _)| {
            let path = PathRecord::default().with_sgid(gid(self.site.witness.port(1))).with_dgid(gid(port));
            let request = mad::sa::request(method::GET, &path, PathRecord::SGID | PathRecord::DGID);
            (Address::qp1(self.topology[master].lid), request)
        });
        for (&(&port, &(lid, lmc)), answer) in hosts.iter().zip(self.pipeline.ask_all(queries).unwrap()) {
            let answer = answer.map(|answer| (answer.status(), answer.payload::<PathRecord>().dlid() >> lmc << lmc));
            let name = self.topology.port_name(port);
            require!(answer == Some((0, lid)), "the SA's status and LID for a path to {name} are {answer:?}");
        }
        Ok(())
    }

    fn read_settings(&mut self) -> Result<BTreeMap<(PortId, &'static str), Vec<u8>>, String> {
        let (mut settings, mut keys, mut queries) = (BTreeMap::new(), Vec::new(), Vec::new());
        for port in self.topology.links().flat_map(<[PortId; 2]>::from) {
            let (info, end) = (self.site.simulator.port_info(port.node, port.number), self.topology.end_port(port));
            let keyed = self.site.simulator.port_info(end.node, end.number);
            let enforcement = u8::from(info.partition_enforcement_inbound());
            let link = [info.operational_vls(), info.neighbor_mtu(), info.head_of_queue_life(), enforcement];
            let protection = [u8::from(keyed.m_key() == self.site.m_key), keyed.m_key_protect_bits()];
            settings.insert((port, "PortInfo"), [&link[..], &protection].concat());
            let number = if end == port { 0 } else { u32::from(port.number) };
            keys.extend(["P_Keys", "SL-to-VL table", "arbitration table"].map(|what| (port, what)));
            queries.push(self.get::<PKeyTable>(port, number << 16));
            queries.push(self.get::<SlToVlTable>(port, number));
            queries.push(self.get::<VlArbitrationTable>(port, 1 << 16 | number));
        }
        for ((port, what), answer) in keys.into_iter().zip(self.pipeline.ask_all(queries).unwrap()) {
            let answer = answer.filter(|answer| answer.status() == 0);
            let answer =
                answer.ok_or_else(|| format!("cannot read the {what} of {}", self.topology.port_name(port)))?;
            settings.insert((port, what), answer.data()[..16].to_vec());
        }
        Ok(settings)
    }
}
