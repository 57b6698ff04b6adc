//! A simulated fabric, managers on it, and an observer that reads their work back with SMPs.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fabric::discovery::{Discovered, Options, discover};
use fabric::{PortId, Topology};
use mad::attr::PortInfo;
use mad::{Address, Attribute, MadPort, Pace, Packet, Pipeline, PortError, method};
use sim::{Program, Simulator};
use sm::{Config, Control, Outcome, Policy, Role, Setup};
use support::TempDir;

/// Four leaves with two hosts each (ports 1 and 2), under two spines.
pub const SMALL: &str = "fat-tree:4,2";

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub struct Fabric {
    pub sim: Simulator,
    pub folder: TempDir,
    log: Log,
}

/// Dropping it is `kill -9`.
pub struct Manager {
    pub program: Program<Result<Outcome, PortError>>,
    pub control: Control,
}

impl Manager {
    pub fn outcome(&self) -> Outcome {
        self.control.outcomes().remove(0)
    }

    pub fn status(&self) -> Arc<sm::status::Status> {
        self.control.status().unwrap()
    }

    pub fn role(&self) -> Role {
        self.outcome().role
    }
}

pub fn policy(config: &str) -> Policy {
    let no_files = "partition_config_file (null)\nqos_policy_file (null)\n";
    let (config, idle) = Config::parse("opensm.conf", &format!("{no_files}{config}")).unwrap();
    assert_eq!(idle, []);
    Policy::load(config).unwrap()
}

impl Fabric {
    pub fn new(spec: &str) -> Self {
        Self::of(&fabric::generate(spec).unwrap(), sim::Options::default())
    }

    pub fn of(topology: &Topology, options: sim::Options) -> Self {
        let (sim, folder) = (Simulator::new(topology, options), support::tempdir().unwrap());
        Self { sim, folder, log: Log::default() }
    }

    /// [`SMALL`], brought up once with this configuration.
    #[track_caller]
    pub fn up(config: &str) -> Self {
        let fabric = Self::new(SMALL);
        fabric.bring_up(config);
        fabric
    }

    pub fn file(&self, name: &str, text: &str) -> String {
        let path = self.folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        path.display().to_string()
    }

    pub fn cache(&self, host: &str) -> PathBuf {
        self.folder.path().join(host)
    }

    pub fn setup(&self, host: &str, config: &str, once: bool) -> Setup {
        Setup { policy: policy(config), cache: Some(self.cache(host)), dumps: None, once }
    }

    pub fn open(&self, host: &str) -> impl MadPort + use<> {
        let node = self.sim.find(host).unwrap();
        self.sim.open(node, u8::from(!self.sim.topology()[node].is_switch())).unwrap()
    }

    pub fn spawn(&self, mut port: impl MadPort + 'static, setup: Setup) -> Manager {
        let control = Control::default();
        let (log, shared) = (self.log.clone(), control.clone());
        let program = self.sim.spawn(move || {
            let logger = tracing_subscriber::fmt().with_writer(move || log.clone()).finish();
            tracing::subscriber::with_default(logger, || sm::run(&mut port, &setup, &shared))
        });
        Manager { program, control }
    }

    /// Starts a manager that keeps running, and gives it a few seconds.
    pub fn start(&self, host: &str, config: &str) -> Manager {
        let manager = self.spawn(self.open(host), self.setup(host, config, false));
        self.pass(5);
        manager
    }

    /// `sm -o` on host-1.
    pub fn once(&self, config: &str) -> Outcome {
        self.once_with(policy(config))
    }

    pub fn once_with(&self, policy: Policy) -> Outcome {
        let manager = self.spawn(self.open("host-1"), Setup { policy, ..self.setup("host-1", "", true) });
        manager.program.join().unwrap()
    }

    #[track_caller]
    pub fn bring_up(&self, config: &str) {
        assert!(self.once(config).is_up(), "{}", self.log());
        self.assert_sound();
    }

    /// Returns as soon as the order has its answer.
    pub fn order(&self, manager: &Manager, order: sm::Order) -> sm::Answer {
        let ticket = manager.control.order(order);
        let answer = |_| {
            self.sim.run_for(Duration::from_millis(1));
            ticket.answer(Duration::ZERO)
        };
        (0..20_000).find_map(answer).unwrap_or_else(|| panic!("no answer:\n{}", self.log()))
    }

    pub fn pass(&self, seconds: u64) {
        self.sim.run_for(Duration::from_secs(seconds));
    }

    #[track_caller]
    pub fn command(&self, line: &str) {
        self.sim.command(line).unwrap();
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&self.log.0.lock().unwrap()).into_owned()
    }

    #[track_caller]
    pub fn assert_logged(&self, text: &str) {
        assert!(self.log().contains(text), "no {text:?} in:\n{}", self.log());
    }

    pub fn port(&self, node: &str, number: u8) -> PortId {
        self.sim.find(node).unwrap().port(number)
    }

    pub fn info(&self, node: &str, number: u8) -> PortInfo {
        self.sim.port_info(self.sim.find(node).unwrap(), number)
    }

    /// The base LID of each end port that has one, by GUID.
    pub fn lids(&self) -> BTreeMap<u64, u16> {
        let topology = self.sim.topology();
        let ports = topology.end_ports().map(|port| (topology[port].guid, topology[port].lid));
        ports.filter(|&(_, lid)| lid != 0).collect()
    }

    pub fn sets<A: Attribute>(&self) -> u64 {
        self.sim.statistics().sets.get(&A::ID).copied().unwrap_or(0)
    }

    /// The tables that the switches hold.
    pub fn tables(&self) -> routing::Tables {
        let topology = self.sim.topology();
        let mut tables = routing::Tables::new(&topology);
        topology.switches().for_each(|(id, _)| tables.set_table(id, self.sim.forwarding_table(id)));
        tables
    }

    /// The entries that differ from these earlier ones, of those that have a port in both.
    pub fn moved_since(&self, earlier: &routing::Tables) -> usize {
        earlier.moved_entries(&self.tables())
    }

    /// Takes a link down and lets it train again.
    pub fn bounce(&self, end: &str) {
        self.command(&format!("Unlink {end}"));
        self.command(&format!("ReLink {end}"));
    }

    /// Every link is Active, and the switches' tables reach every LID without a credit loop.
    #[track_caller]
    pub fn assert_sound(&self) {
        assert_eq!(self.sim.inactive_ports(), [], "{}", self.log());
        let topology = self.sim.topology();
        let report = routing::verify(&topology, &self.tables());
        assert!(report.is_sound(), "{:#?}\n{}", report.problems(&topology), self.log());
    }

    pub fn observe(&self, m_key: u64) -> Observer {
        let mut port = Box::new(self.open("host-2"));
        let pace = Pace { m_keys: vec![m_key], ..Pace::default() };
        let found = discover(&mut *port, &Options { pace, ..Options::default() }, drop).unwrap();
        Observer { port, found, m_key }
    }
}

/// Reads attributes from host-2.
pub struct Observer {
    port: Box<dyn MadPort>,
    pub found: Discovered,
    pub m_key: u64,
}

impl Observer {
    pub fn at(&self, node: &str, number: u8) -> PortId {
        self.found.topology.find(node).unwrap().port(number)
    }

    pub fn ask<A: Attribute>(&mut self, method: u8, port: PortId, modifier: u32, data: A) -> Option<Packet> {
        let request = Packet::directed(method, A::ID, modifier, &self.found.path_to(port));
        let request = request.with_m_key(self.m_key).with_payload(&data);
        let answer = Pipeline::new(&mut *self.port).ask(Address::DIRECTED, request).unwrap();
        answer.map(|message| message.packet())
    }

    #[track_caller]
    pub fn get<A: Attribute>(&mut self, port: PortId, modifier: u32) -> A {
        let answer = self.ask(method::GET, port, modifier, A::default()).unwrap();
        assert_eq!(answer.status(), 0);
        answer.payload()
    }
}

/// A port that shows each MAD to `watcher` before sending it, and fails for good once that says no.
pub struct Watched<P, F> {
    port: P,
    watcher: F,
    dead: bool,
    refused: Box<dyn Fn(&Packet) -> bool + Send>,
    quirk: Box<dyn FnMut(Packet) -> Packet + Send>,
}

impl<P: MadPort, F: FnMut(&Packet) -> bool + Send> Watched<P, F> {
    pub fn new(port: P, watcher: F) -> Self {
        Self { port, watcher, dead: false, refused: Box::new(|_| false), quirk: Box::new(|answer| answer) }
    }

    /// The chosen Sets go out with a class version that every node refuses.
    pub fn refusing(self, refused: impl Fn(&Packet) -> bool + Send + 'static) -> Self {
        Self { refused: Box::new(refused), ..self }
    }

    /// Each answer to a directed SMP passes through `quirk`, for devices that the simulator does not have.
    pub fn answering(self, quirk: impl FnMut(Packet) -> Packet + Send + 'static) -> Self {
        Self { quirk: Box::new(quirk), ..self }
    }

    fn alive(&mut self) -> Result<&mut P, PortError> {
        if self.dead { Err(PortError::Failed("killed".into())) } else { Ok(&mut self.port) }
    }
}

impl<P: MadPort, F: FnMut(&Packet) -> bool + Send> MadPort for Watched<P, F> {
    fn register(&mut self, registration: &mad::Registration) -> Result<mad::AgentId, PortError> {
        self.alive()?.register(registration)
    }

    fn unregister(&mut self, agent: mad::AgentId) -> Result<(), PortError> {
        self.alive()?.unregister(agent)
    }

    fn send(
        &mut self,
        agent: mad::AgentId,
        to: &Address,
        mad: &[u8],
        patience: mad::Patience,
    ) -> Result<(), PortError> {
        let packet: Packet = mad::Layout::from_bytes(mad);
        self.dead |= !(self.watcher)(&packet);
        let spoilt = (packet.method() == method::SET && (self.refused)(&packet)).then(|| packet.with_class_version(9));
        self.alive()?.send(agent, to, spoilt.as_ref().map_or(mad, |packet| &packet.0), patience)?;
        self.port.flush()
    }

    fn flush(&mut self) -> Result<(), PortError> {
        self.alive()?.flush()
    }

    fn receive(&mut self, message: &mut mad::Message, deadline: mad::Time) -> Result<bool, PortError> {
        let received = self.alive()?.receive(message, deadline)?;
        if received && !message.timed_out && message.packet().is_directed() && message.packet().is_response() {
            message.bytes = (self.quirk)(message.packet()).0.into();
        }
        Ok(received)
    }

    fn set_is_sm(&mut self, is_sm: bool) -> Result<(), PortError> {
        self.alive()?.set_is_sm(is_sm)
    }

    fn status(&mut self) -> Result<mad::PortStatus, PortError> {
        self.alive()?.status()
    }

    fn now(&self) -> mad::Time {
        self.port.now()
    }
}

impl Fabric {
    /// `sm -o` on host-1, and every MAD that it sent.
    pub fn record(&self, config: &str) -> Vec<Packet> {
        let (sender, sent) = std::sync::mpsc::channel();
        let port = Watched::new(self.open("host-1"), move |packet: &Packet| sender.send(*packet).is_ok());
        let outcome = self.spawn(port, self.setup("host-1", config, true)).program.join().unwrap();
        assert!(outcome.is_up(), "{}", self.log());
        sent.try_iter().collect()
    }
}
