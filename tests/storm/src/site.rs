//! A small fabric with its managers, as a seed designs it.

use std::time::Duration;

use cards::{Model, Profile};
use fabric::{NodeId, PortId, Topology};
use fastrand::Rng;
use mad::Time;
use sim::Simulator;
use tempfile::TempDir;
use tracing::dispatcher::DefaultGuard;

use crate::Tally;
use crate::files::Files;
use crate::host::{Host, State};
use crate::referee::Referee;

/// Quick failover keeps a storm short. The lanes differ from what a node has after a reboot.
const COMMON_CONFIG: &str = "sminfo_polling_timeout 500\npolling_retry_number 2\nqos_policy_file (null)\nqos TRUE\n\
                             qos_sl2vl 0,2,1,3,0,2,1,3,0,2,1,3,0,2,1,3\nqos_vlarb_low 0:9,1:8,2:7,3:6\nmax_op_vls 3\n";

#[derive(Debug)]
pub struct Design {
    pub fabric: String,
    pub config: String,
    pub m_key: u64,
    pub managers: Vec<ManagerDesign>,
}

#[derive(Debug)]
pub struct ManagerDesign {
    /// The description of its host.
    pub host: String,
    pub card: Option<&'static str>,
    pub priority: u8,
    pub starts_after: Duration,
}

/// A node as the console names it.
pub fn quoted(topology: &Topology, node: NodeId) -> String {
    format!("\"{}\"", topology[node].description)
}

/// A port as the console names it.
pub fn end_of(topology: &Topology, port: PortId) -> String {
    format!("{}[{}]", quoted(topology, port.node), port.number)
}

/// The hosts that have one cable.
fn plain_hosts(topology: &Topology) -> impl Iterator<Item = (NodeId, &fabric::Node)> {
    topology.nodes().filter(|(_, node)| !node.is_switch() && node.cables().map(|(number, _)| number).eq([1]))
}

pub fn is_connected(topology: &Topology) -> bool {
    let (mut reached, mut next) = (vec![topology.switches().next().unwrap().0], 0);
    while let Some(&node) = reached.get(next) {
        for (_, peer) in topology[node].cables().filter(|_| topology[node].is_switch()) {
            if !reached.contains(&peer.node) {
                reached.push(peer.node);
            }
        }
        next += 1;
    }
    reached.len() == topology.len()
}

impl Design {
    pub fn random(random: &mut Rng) -> Self {
        let fabric = match random.u8(..9) {
            0 => "fat-tree:4,2".into(),
            1 => "fat-tree:4,2,parallel=2,upper-hosts=1".into(),
            2 => "fat-tree:6,2,hosts=1".into(),
            3 => "fat-tree:6,1".into(),
            4 => format!("torus:{},hosts=1", random.choice(["4", "5", "3x2", "3x3"]).unwrap()),
            5 => "dragonfly:2,1".into(),
            6 => "demo,hosts=2".into(),
            _ => format!("random:{},3,hosts=1,loopbacks={},seed={}", random.u8(4..8), random.u8(..2), random.u16(..)),
        };
        let m_key = if random.u8(..4) == 0 { 0x5ec2e7 } else { 0 };
        let config = format!(
            "m_key {m_key}\nm_key_protection_level {}\nlmc {}\nsweep_interval {}\n",
            if m_key == 0 { 0 } else { random.u8(..3) },
            random.choice([0, 0, 0, 1, 3]).unwrap(),
            random.choice([2, 10]).unwrap(),
        );
        let topology = fabric::generate(&fabric).unwrap();
        let mut hosts: Vec<_> = plain_hosts(&topology).map(|(_, node)| node.description.clone()).collect();
        random.shuffle(&mut hosts);
        hosts.truncate(random.choice([1, 2, 2, 2, 3]).unwrap());
        let cards = Profile::ALL.iter().map(|profile| profile.name).filter(|name| MANAGING_CARDS.contains(name));
        let cards: Vec<_> = cards.collect();
        let managers = hosts.into_iter().enumerate().map(|(place, host)| ManagerDesign {
            host,
            card: random.choice(cards.iter().copied()).filter(|_| place == 0 || random.u8(..3) == 0),
            priority: random.u8(..3),
            starts_after: Duration::from_millis(random.choice([0, 0, 1500, 2500]).unwrap()),
        });
        Self { fabric, config, m_key, managers: managers.collect() }
    }

    /// Four leaves under two spines, with managers of falling priority on these hosts.
    pub fn plain(hosts: &[&str]) -> Self {
        let manager = |(host, priority): (&&str, u8)| ManagerDesign {
            host: host.to_string(),
            card: None,
            priority,
            starts_after: Duration::ZERO,
        };
        let managers = hosts.iter().zip((0..8).rev()).map(manager).collect();
        Self { fabric: "fat-tree:4,2".into(), config: String::new(), m_key: 0, managers }
    }
}

/// The profiles whose first port has a QP0.
const MANAGING_CARDS: [&str; 5] = ["connectx2", "connectx3", "connectx3-pro", "connectx4", "connectx6"];

/// The events that the drills and the storm count themselves, since the simulator's statistics lack them.
const COUNTED: [&str; 21] = [
    "switch reboots",
    "host reboots",
    "failovers",
    "traps forced",
    "reloads",
    "reloads of damaged files refused",
    "reloads of unusual files taken",
    "restarts and failovers",
    "starts without files",
    "managers that nobody asked for",
    "takeovers from other tables",
    "degraded links",
    "host routes taken off degraded links",
    "cuts",
    "drills of drains",
    "drains",
    "drills of handovers",
    "handovers",
    "flapping links",
    "links damped",
    "orders during storms",
];

pub struct Site {
    pub hosts: Vec<Host>,
    /// Each host's configuration files.
    files: Vec<Files>,
    pub simulator: Simulator,
    pub referee: Referee,
    /// The cables that should be up after the storm.
    pub cabling: Topology,
    /// A host without a manager, from which the judge asks.
    pub witness: NodeId,
    pub m_key: u64,
    pub counted: Tally,
    /// The master at the last look.
    master: Option<PortId>,
    _folder: TempDir,
    _log: DefaultGuard,
}

impl Site {
    pub fn new(design: Design, seed: u64, logged: bool) -> Self {
        let cabling = fabric::generate(&design.fabric).unwrap();
        let simulator = Simulator::new(&cabling, sim::Options { seed, ..sim::Options::default() });
        let referee = Referee::default();
        let _log = tracing::dispatcher::set_default(&crate::log::dispatch(&simulator, &referee, logged));
        tracing::info!("{design:?}");
        let folder = tempfile::tempdir().unwrap();
        let start = |manager: &ManagerDesign| {
            let node = cabling.find(&manager.host).unwrap();
            let card = |name| cards::Setup { profile: Profile::named(name).unwrap(), ..cards::Setup::default() };
            let model = manager.card.map(|name| Model::new(&simulator, node, card(name)).unwrap());
            // Each host has a disk of its own.
            let disk = folder.path().join(&manager.host);
            let files =
                Files::new(&disk, &format!("{COMMON_CONFIG}{}sm_priority {}\n", design.config, manager.priority));
            let (policy, at) = (files.load().unwrap(), Time::ZERO + manager.starts_after);
            (Host::start(&simulator, &referee, node, model, policy, Some(disk), at), files)
        };
        let (hosts, files): (Vec<_>, _) = design.managers.iter().map(start).unzip();
        let witness = plain_hosts(&cabling).map(|(id, _)| id).filter(|&id| hosts.iter().all(|host| host.node != id));
        let witness = witness.last().unwrap();
        let counted = COUNTED.map(|kind| (kind, 0)).into();
        Self {
            hosts,
            files,
            simulator,
            referee,
            cabling,
            witness,
            m_key: design.m_key,
            counted,
            master: None,
            _folder: folder,
            _log,
        }
    }

    #[track_caller]
    pub fn command(&self, line: &str) {
        tracing::info!("{line}");
        self.simulator.command(line).unwrap();
    }

    /// Lets time pass, and notes whether the witness has been given another master.
    pub fn pass(&mut self, span: Duration) {
        self.simulator.run_for(span);
        let named = self.simulator.port_info(self.witness, 1).sm_lid();
        let holds_it = |port: &PortId| named != 0 && self.simulator.port_info(port.node, port.number).lid() == named;
        if let Some(master) = self.hosts.iter().map(|host| host.node.port(1)).find(holds_it) {
            let changed = self.master.replace(master).is_some_and(|earlier| earlier != master);
            self.count("failovers", changed.into());
        }
    }

    /// The place in `hosts` of the master at the last look.
    pub fn master(&self) -> usize {
        self.hosts.iter().position(|host| Some(host.node.port(1)) == self.master).unwrap()
    }

    /// The tables that the switches hold.
    pub fn tables(&self) -> routing::Tables {
        let mut tables = routing::Tables::new(&self.cabling);
        self.cabling.switches().for_each(|(id, _)| tables.set_table(id, self.simulator.forwarding_table(id)));
        tables
    }

    /// SIGHUP while a file is damaged. Whatever the manager takes, it keeps, so the judge sees the result.
    pub fn reload_damaged(&mut self, host: usize, random: &mut Rng) {
        match self.files[host].load_damaged(random) {
            Ok(policy) => {
                self.hosts[host].state().control.reload(policy);
                self.count("reloads of unusual files taken", 1);
            }
            Err(_) => self.count("reloads of damaged files refused", 1),
        }
    }

    /// Pulls a cable for good, if it joins two switches and the fabric holds together without it.
    pub fn cut_if_redundant(&mut self, port: PortId) {
        let mut rest = self.cabling.clone();
        let peer = rest.disconnect(port).unwrap();
        if [port, peer].iter().all(|end| rest[end.node].is_switch()) && is_connected(&rest) {
            self.command(&format!("Unlink {}", end_of(&rest, port)));
            self.cabling = rest;
        }
    }

    pub fn count(&mut self, kind: &'static str, count: u64) {
        *self.counted.get_mut(kind).unwrap() += count;
    }

    pub fn tally(&self) -> Tally {
        let statistics = self.simulator.statistics();
        let sum = |count: fn(&State) -> u64| self.hosts.iter().map(|host| count(&host.state())).sum();
        let mut tally = self.counted.clone();
        tally.extend([
            ("SMPs answered", statistics.smps()),
            ("claims of SUBNET UP", self.referee.claims()),
            ("packets lost", statistics.lost),
            ("packets delayed on a link", statistics.delayed),
            ("packets duplicated", statistics.duplicated),
            ("SMPs dropped by full queues", statistics.overflowed),
            ("running links dropped", statistics.links_dropped),
            ("traps sent", statistics.traps.values().sum()),
            ("managers killed", sum(|state| state.kills)),
            ("managers frozen", sum(|state| state.freezes)),
            ("firmware errors that stopped a card", sum(|state| state.card_failures)),
            ("cards loaded again", sum(|state| state.loads.saturating_sub(1))),
            ("simulated milliseconds", (self.simulator.now() - Time::ZERO).as_millis() as u64),
        ]);
        tally
    }
}
