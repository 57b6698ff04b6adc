//! A small fabric with its managers, as a seed designs it.

use std::time::Duration;

use fabric::{NodeId, PortId, Topology};
use fastrand::Rng;
use mad::Time;
use sim::Simulator;
use sim::model::{self, Model, Profile};
use sm::{Config, Policy};
use tempfile::TempDir;
use tracing::dispatcher::DefaultGuard;

use crate::Tally;
use crate::host::{Host, State};
use crate::judge::{self, Record};

/// How long a fabric may take to recover. Firmware that hangs is given a minute by itself.
const RECOVERY: Duration = Duration::from_secs(150);
/// How long it must then stay right. The slowest packets of a storm have arrived by then.
const CALM: Duration = Duration::from_secs(3);
const PARTITIONS: &str = "Default=0x7fff, ipoib : ALL=full;\nStorage=0x0010 : ALL_CAS=full;\n";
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

/// The hosts that have one cable.
fn plain_hosts(topology: &Topology) -> impl Iterator<Item = (NodeId, &fabric::Node)> {
    topology.nodes().filter(|(_, node)| !node.is_switch() && node.cables().map(|(number, _)| number).eq([1]))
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

pub struct Site {
    pub hosts: Vec<Host>,
    pub simulator: Simulator,
    /// The cables that should be up after the storm.
    pub cabling: Topology,
    /// A host without a manager, from which the judge asks.
    pub witness: NodeId,
    pub m_key: u64,
    /// The faults that only the storm itself can count.
    pub counted: Tally,
    /// The master at the last look.
    master: Option<PortId>,
    _folder: TempDir,
    _log: Option<DefaultGuard>,
}

impl Site {
    pub fn new(design: Design, seed: u64, logged: bool) -> Self {
        let cabling = fabric::generate(&design.fabric).unwrap();
        let simulator = Simulator::new(&cabling, sim::Options { seed, ..sim::Options::default() });
        let _log = logged.then(|| tracing::dispatcher::set_default(&crate::log::to_test_output(&simulator)));
        tracing::info!("{design:?}");
        let folder = tempfile::tempdir().unwrap();
        let partitions = folder.path().join("partitions.conf");
        std::fs::write(&partitions, PARTITIONS).unwrap();
        let config = format!("{COMMON_CONFIG}{}partition_config_file {}\n", design.config, partitions.display());
        let start = |manager: &ManagerDesign| {
            let node = cabling.find(&manager.host).unwrap();
            let card = |name| model::Setup { profile: Profile::named(name).unwrap(), ..model::Setup::default() };
            let model = manager.card.map(|name| Model::new(&simulator, node, card(name)).unwrap());
            let (config, _) = Config::parse("config", &format!("{config}sm_priority {}", manager.priority)).unwrap();
            // Each host has a disk of its own.
            let cache = Some(folder.path().join(&manager.host));
            let setup = sm::Setup { policy: Policy::load(config).unwrap(), cache, ..sm::Setup::default() };
            Host::start(&simulator, node, model, setup, Time::ZERO + manager.starts_after)
        };
        let hosts: Vec<_> = design.managers.iter().map(start).collect();
        let witness = plain_hosts(&cabling).map(|(id, _)| id).filter(|&id| hosts.iter().all(|host| host.node != id));
        let witness = witness.last().unwrap();
        let counted = ["switch reboots", "host reboots", "failovers", "traps forced"].map(|kind| (kind, 0)).into();
        Self { hosts, simulator, cabling, witness, m_key: design.m_key, counted, master: None, _folder: folder, _log }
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

    pub fn count(&mut self, kind: &'static str, count: u64) {
        *self.counted.get_mut(kind).unwrap() += count;
    }

    /// Waits until the judge has been content twice, some seconds apart, and returns its last complaint otherwise.
    pub fn settle(&mut self, before: Option<&Record>) -> Result<Record, String> {
        let (deadline, mut was_right) = (self.simulator.now() + RECOVERY, false);
        loop {
            self.pass(if was_right { CALM } else { Duration::from_secs(1) });
            match judge::examine(self, before, was_right) {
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

    pub fn tally(&self) -> Tally {
        let statistics = self.simulator.statistics();
        let sum = |count: fn(&State) -> u64| self.hosts.iter().map(|host| count(&host.state())).sum();
        let mut tally = self.counted.clone();
        tally.extend([
            ("SMPs answered", statistics.smps()),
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
