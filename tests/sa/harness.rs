//! The demo fabric with our subnet manager on it, in one process and on the jumping clock.

use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fabric::Topology;
use mad::attr::Notice;
use mad::sa::{self, Gid, McMemberRecord, PathRecord, join_state};
use mad::{Address, AgentId, Attribute, Layout, MadPort, Message, Packet, Patience, Registration, class, method};
use sim::{Program, Simulator};
use support::TempDir;

/// The default SA_Key.
pub const KEY: u64 = 1;
/// A key that a site has chosen, and its line of `opensm.conf`.
pub const SITE_KEY: u64 = 0x99;
pub const WITH_SITE_KEY: &str = "sa_key 0x99";

/// The texts of `opensm.conf`, `partitions.conf` and `qos-policy.conf`, and console commands to run first.
#[derive(Clone, Copy, Default)]
pub struct Site<'a> {
    /// A generator's spec; the demo fabric if it is empty.
    pub topology: &'a str,
    pub config: &'a str,
    pub partitions: &'a str,
    pub qos_policy: &'a str,
    pub commands: &'a [&'a str],
}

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
    manager: Option<Program<()>>,
    pub sim: Simulator,
    control: sm::Control,
    log: Log,
    folder: TempDir,
}

pub fn demo() -> Topology {
    fabric::generate("demo").unwrap()
}

/// The GUID of a host's first port.
pub fn guid(name: &str) -> u64 {
    let topology = demo();
    topology[topology.find(name).unwrap().port(1)].guid
}

impl Site<'_> {
    fn setup(&self, folder: &TempDir) -> sm::Setup {
        let file = |name: &str, text: &str| {
            let path = folder.path().join(name);
            std::fs::write(&path, text).unwrap();
            path.display().to_string()
        };
        let text = format!(
            "partition_config_file {}\nqos_policy_file {}\n{}",
            file("partitions.conf", &format!("# Partitions\n{}", self.partitions)),
            file("qos-policy.conf", self.qos_policy),
            self.config
        );
        let (config, _) = sm::Config::parse("opensm.conf", &text).unwrap();
        sm::Setup {
            policy: sm::Policy::load(config).unwrap(),
            cache: Some(folder.path().into()),
            dumps: None,
            once: false,
        }
    }

    /// Brings the fabric up, from `host-1`.
    pub fn start(&self) -> Fabric {
        let topology = if self.topology.is_empty() { demo() } else { fabric::generate(self.topology).unwrap() };
        let sim = Simulator::new(&topology, sim::Options::default());
        let (folder, log, control) = (support::tempdir().unwrap(), Log::default(), sm::Control::default());
        let mut fabric = Fabric { manager: None, sim, control, log, folder };
        fabric.restart(*self, self.commands);
        assert_eq!(fabric.sim.inactive_ports(), [], "{}", fabric.log());
        fabric
    }
}

impl Fabric {
    /// Kills the manager, runs these console commands, and starts another.
    pub fn restart(&mut self, site: Site, commands: &[&str]) {
        (self.manager, self.control) = (None, sm::Control::default());
        commands.iter().for_each(|command| drop(self.sim.command(command).unwrap()));
        let mut port = self.sim.open(self.sim.find("host-1").unwrap(), 1).unwrap();
        let (setup, writer, shared) = (site.setup(&self.folder), self.log.clone(), self.control.clone());
        self.manager = Some(self.sim.spawn(move || {
            let logger = tracing_subscriber::fmt().with_writer(move || writer.clone()).finish();
            tracing::subscriber::with_default(logger, || drop(sm::run(&mut port, &setup, &shared)));
        }));
        self.settle();
    }

    /// Lets the manager finish what it has been given to do.
    pub fn settle(&self) {
        self.sim.run_for(Duration::from_secs(15));
    }

    pub fn command(&self, line: &str) {
        self.sim.command(line).unwrap();
        self.settle();
    }

    pub fn reload(&self, site: Site) {
        self.control.reload(site.setup(&self.folder).policy);
        self.settle();
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&self.log.0.lock().unwrap()).into_owned()
    }

    #[track_caller]
    pub fn assert_logged(&self, text: &str) {
        assert!(self.log().contains(text), "no {text:?} in:\n{}", self.log());
    }

    pub fn lid(&self, name: &str) -> u16 {
        let node = self.sim.find(name).unwrap();
        self.sim.port_info(node, u8::from(name.starts_with("host"))).lid()
    }

    pub fn host(&self, name: &str) -> Host {
        Host::new(Box::new(self.sim.open(self.sim.find(name).unwrap(), 1).unwrap()))
    }
}

/// A client of the SA.
pub struct Host {
    port: Box<dyn MadPort>,
    agent: AgentId,
    pub sa: Address,
    pub gid: Gid,
    pub lid: u16,
    /// The SA_Key that it sends.
    pub key: u64,
    pub patience: Patience,
    tid: u32,
    reports: Vec<Notice>,
}

/// The records of an answer, or its status.
pub type Answer<T> = Result<T, u16>;

impl Host {
    pub fn new(mut port: Box<dyn MadPort>) -> Self {
        let agent = port.register(&Registration::server(class::SUBNET_ADMIN, &[method::REPORT])).unwrap();
        let status = port.status().unwrap();
        let (sa, gid) = (Address::qp1(status.sm_lid), Gid::new(status.gid_prefix, status.guid));
        let patience = Patience { timeout: Duration::from_secs(30), retries: 0 };
        Self { port, agent, sa, gid, lid: status.lid, key: 0, patience, tid: 0, reports: Vec::new() }
    }

    /// The next message that is not a report, which it answers and keeps.
    fn next(&mut self, wait: Duration) -> Option<Message> {
        let (mut message, deadline) = (Message::default(), self.port.now() + wait);
        while self.port.receive(&mut message, deadline).unwrap() {
            let packet = message.packet();
            if message.timed_out || packet.method() != method::REPORT {
                return Some(message);
            }
            self.reports.push(packet.payload());
            self.port.send(self.agent, &message.peer, &packet.into_response(0).0, Patience::NO_RESPONSE).unwrap();
        }
        None
    }

    /// Sends a request, by default once, and returns the whole response if one comes.
    pub fn exchange(&mut self, request: &[u8]) -> Option<Vec<u8>> {
        self.tid += 1;
        let mut request = request.to_vec();
        request[8..16].copy_from_slice(&u64::from(self.tid).to_be_bytes());
        self.port.send(self.agent, &self.sa, &request, self.patience).unwrap();
        let message = self.next(Duration::from_secs(60)).expect("every request ends");
        (!message.timed_out).then_some(message.bytes)
    }

    pub fn ask(&mut self, request: Packet) -> Answer<Vec<u8>> {
        let response = self.exchange(&request.with_sa_key(self.key).0).expect("an answer");
        match Packet::from_bytes(&response).status() {
            0 => Ok(response),
            status => Err(status),
        }
    }

    /// Get, Set or Delete.
    pub fn one<A: Attribute>(&mut self, method: u8, record: A, mask: u64) -> Answer<A> {
        Ok(Packet::from_bytes(&self.ask(sa::request(method, &record, mask))?).payload())
    }

    pub fn table<A: Attribute>(&mut self, record: A, mask: u64) -> Answer<Vec<A>> {
        Ok(sa::table(&self.ask(sa::request(method::GET_TABLE, &record, mask))?).collect())
    }

    pub fn all<A: Attribute>(&mut self) -> Vec<A> {
        self.table(A::default(), 0).unwrap()
    }

    /// The path to a host, with further components.
    pub fn path(&mut self, to: &str, wishes: PathRecord, mask: u64) -> Answer<PathRecord> {
        let query = wishes.with_sgid(self.gid).with_dgid(Gid::new(self.gid.prefix(), guid(to)));
        self.one(method::GET, query, mask | PathRecord::SGID | PathRecord::DGID)
    }

    /// Joins or leaves, with further components.
    pub fn change(&mut self, method: u8, record: McMemberRecord, mask: u64) -> Answer<McMemberRecord> {
        let mask = mask | McMemberRecord::MGID | McMemberRecord::PORT_GID | McMemberRecord::JOIN_STATE;
        self.one(method, record.with_port_gid(self.gid), mask)
    }

    /// Joins as a full member, creating the group if need be.
    pub fn join(&mut self, mgid: Gid) -> Answer<McMemberRecord> {
        self.change(method::SET, member(mgid), TO_CREATE)
    }

    pub fn leave(&mut self, mgid: Gid) -> Answer<McMemberRecord> {
        self.change(method::DELETE, member(mgid), 0)
    }

    /// The notices reported since the last call.
    pub fn reports(&mut self) -> Vec<Notice> {
        assert!(self.next(Duration::from_secs(15)).is_none());
        std::mem::take(&mut self.reports)
    }

    /// Reads an attribute from a node itself.
    pub fn smp<A: Attribute>(&mut self, lid: u16, modifier: u32) -> A {
        let request = Packet::request(class::SUBNET_LID, method::GET, A::ID, modifier);
        let response = mad::Pipeline::new(&mut *self.port).ask(Address::qp0(lid), request).unwrap().unwrap().packet();
        assert_eq!(response.status(), 0);
        response.payload()
    }
}

pub const TO_CREATE: u64 = McMemberRecord::Q_KEY
    | McMemberRecord::P_KEY
    | McMemberRecord::SL
    | McMemberRecord::TRAFFIC_CLASS
    | McMemberRecord::FLOW_LABEL;

/// A full member of a group in the default partition, with IPoIB's Q_Key.
pub fn member(mgid: Gid) -> McMemberRecord {
    McMemberRecord::default()
        .with_mgid(mgid)
        .with_join_state(join_state::FULL)
        .with_p_key(0xffff)
        .with_q_key(0xb1b)
        .with_scope(2)
}

/// The MGID of a group that is not IPoIB's.
pub fn group(number: u32) -> Gid {
    Gid::new(0xff12 << 48, number.into())
}

/// `host-2` and `host-3` are full members of partition 1 and `host-4` a limited one; `host-5` and `host-6` are in 2.
pub fn tenants() -> String {
    let [a, b, c, d, e] = [2, 3, 4, 5, 6].map(|host| guid(&format!("host-{host}")));
    format!("Blue=1, ipoib, sl=3: {a:#x}=full, {b:#x}=full, {c:#x};\nRed=2, ipoib, defmember=full: {d:#x}, {e:#x};")
}
