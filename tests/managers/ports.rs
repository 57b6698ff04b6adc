//! Ports that fail as those of the kernel's driver do.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use mad::attr::PortInfo;
use mad::{
    Address, AgentId, Attribute, Layout, MadPort, Message, Packet, Patience, PortError, PortStatus, Registration, Time,
};
use sim::Simulator;
use sm::supervisor::{LocalPort, Supervisor};
use sm::{Role, Setup};
use support::{TempDir, wait_until};

#[derive(Default)]
struct Faults {
    /// The GUID of a port whose issm device cannot be opened.
    without_issm: u64,
    /// How many more local queries of PortInfo are refused.
    refusals: AtomicU32,
    /// How often the devices have been removed. A port that was opened before never works again.
    removals: AtomicU32,
}

struct KernelPort {
    port: Box<dyn MadPort>,
    faults: Arc<Faults>,
    removals: u32,
}

impl KernelPort {
    fn alive(&mut self) -> Result<&mut dyn MadPort, PortError> {
        match self.faults.removals.load(Ordering::SeqCst) == self.removals {
            true => Ok(&mut *self.port),
            false => Err(PortError::Failed("the device has been removed".into())),
        }
    }
}

impl MadPort for KernelPort {
    fn register(&mut self, registration: &Registration) -> Result<AgentId, PortError> {
        self.alive()?.register(registration)
    }

    fn unregister(&mut self, agent: AgentId) -> Result<(), PortError> {
        self.alive()?.unregister(agent)
    }

    fn send(&mut self, agent: AgentId, to: &Address, mad: &[u8], patience: Patience) -> Result<(), PortError> {
        let packet = Packet::from_bytes(mad);
        let use_one = || self.faults.refusals.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |n| n.checked_sub(1));
        if packet.attribute() == PortInfo::ID && packet.hop_count() == 0 && use_one().is_ok() {
            return Err(PortError::Refused("the kernel refused the MAD".into()));
        }
        self.alive()?.send(agent, to, mad, patience)
    }

    fn flush(&mut self) -> Result<(), PortError> {
        self.alive()?.flush()
    }

    fn receive(&mut self, message: &mut Message, deadline: Time) -> Result<bool, PortError> {
        self.alive()?.receive(message, deadline)
    }

    fn set_is_sm(&mut self, is_sm: bool) -> Result<(), PortError> {
        if self.status()?.guid == self.faults.without_issm {
            return Err(PortError::Failed("cannot set IsSM: Invalid argument".into()));
        }
        self.alive()?.set_is_sm(is_sm)
    }

    fn status(&mut self) -> Result<PortStatus, PortError> {
        self.alive()?.status()
    }
}

/// A host whose devices are the first ports of some simulated hosts.
struct Host {
    managers: Supervisor,
    sim: Simulator,
    devices: Vec<&'static str>,
    faults: Arc<Faults>,
    cache: TempDir,
}

impl Host {
    fn new(devices: &[&'static str], once: bool) -> Self {
        let options = sim::Options { clock: sim::Clock::Real, ..sim::Options::default() };
        let sim = Simulator::new(&fabric::generate("fat-tree:4,2").unwrap(), options);
        let (mut managers, cache) = (Supervisor::new(|| {}), support::tempdir().unwrap());
        managers.configure(Some(Setup { once, cache: Some(cache.path().into()), ..Setup::default() }));
        Self { managers, sim, devices: devices.into(), faults: Arc::default(), cache }
    }

    fn guid(&self, device: &str) -> u64 {
        self.sim.topology()[self.sim.find(device).unwrap().port(1)].guid
    }

    /// Makes `leaf-4`, with `host-7` and `host-8`, a subnet of its own.
    fn split(&self) {
        [3, 4].iter().for_each(|port| drop(self.sim.command(&format!("Unlink \"leaf-4\"[{port}]")).unwrap()));
    }

    fn tend_until(&mut self, what: &str, condition: impl Fn(&Self) -> bool) {
        let local = |device: &&str| {
            let status = PortStatus { number: 1, guid: self.guid(device), ..PortStatus::default() };
            LocalPort { device: device.to_string(), status, ..LocalPort::default() }
        };
        let mut ports: Vec<_> = self.devices.iter().map(local).collect();
        let (sim, faults) = (self.sim.clone(), Arc::clone(&self.faults));
        let open = |port: &LocalPort| {
            let port = Box::new(sim.open(sim.find(&port.device).unwrap(), 1).unwrap());
            let removals = faults.removals.load(Ordering::SeqCst);
            Ok(Box::new(KernelPort { port, faults: Arc::clone(&faults), removals }) as _)
        };
        wait_until(what, || {
            for port in &mut ports {
                port.status.state = sim.port_info(sim.find(&port.device).unwrap(), 1).state();
            }
            self.managers.tend(&ports, &open) && condition(self)
        });
    }

    fn masters(&self) -> Vec<u64> {
        let outcomes = self.managers.outcomes().into_iter();
        outcomes.filter(|it| it.role == Role::Master && it.is_up()).map(|outcome| outcome.local_guid).collect()
    }
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Log {
    fn catch() -> (Self, tracing::subscriber::DefaultGuard) {
        let log = Self::default();
        let writer = log.clone();
        (log, tracing::subscriber::set_default(tracing_subscriber::fmt().with_writer(move || writer.clone()).finish()))
    }

    fn count(&self, text: &str) -> usize {
        String::from_utf8_lossy(&self.0.lock().unwrap()).matches(text).count()
    }
}

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[test]
fn ports_of_one_subnet_share_a_manager_and_each_subnet_keeps_its_folder() {
    let mut host = Host::new(&["host-1", "host-3", "host-8"], true);
    host.split();
    host.tend_until("all have swept", |_| true);
    let switches: Vec<_> = host.managers.outcomes().iter().map(|outcome| outcome.switches).collect();
    assert_eq!((switches, host.sim.inactive_ports()), (vec![5, 1], vec![]));
    let files =
        ["".into(), format!("{:#018x}", host.guid("host-8"))].map(|it| host.cache.path().join(it).join("guid2lid"));
    let read = || files.clone().map(|file| std::fs::read_to_string(file).unwrap());
    let stored = read();

    // The next start finds only the second subnet.
    (host.managers, host.devices) = (Supervisor::new(|| {}), vec!["host-8"]);
    host.managers.configure(Some(Setup { once: true, cache: Some(host.cache.path().into()), ..Setup::default() }));
    host.tend_until("it has swept", |_| true);
    assert_eq!((host.masters(), read()), (vec![host.guid("host-8")], stored));
}

#[test]
fn a_port_that_cannot_be_claimed_is_passed_over() {
    for (once, is_cut_off) in [(false, false), (true, false), (false, true), (true, true)] {
        let (log, _guard) = Log::catch();
        let mut host = Host::new(&["host-8", "host-1"], once);
        host.faults = Arc::new(Faults { without_issm: host.guid("host-8"), ..Faults::default() });
        if is_cut_off {
            host.split();
        }
        host.tend_until("the other port is master", |host| host.masters() == [host.guid("host-1")]);
        assert_eq!(log.count("host-8 port 1 runs no subnet manager: cannot set IsSM"), 1);
        assert!(host.cache.path().join("guid2lid").exists());
        // It is a problem only if nobody else brings it up.
        assert_eq!(host.managers.problems().len(), usize::from(is_cut_off), "{:?}", host.managers.problems());
    }
}

#[test]
fn an_smp_that_the_kernel_refuses_fails_alone() {
    for (refusals, is_up) in [(1, true), (u32::MAX, false)] {
        let mut host = Host::new(&["host-1"], true);
        host.faults.refusals.store(refusals, Ordering::SeqCst);
        host.tend_until("it has swept", |_| true);
        assert_ne!(host.faults.refusals.load(Ordering::SeqCst), refusals);
        assert_eq!((host.managers.outcomes()[0].is_up(), host.managers.failures().count()), (is_up, 0));
    }
}

#[test]
fn a_manager_waits_for_a_device_that_is_removed_and_added_again() {
    let (log, _guard) = Log::catch();
    let mut host = Host::new(&["host-1"], false);
    let is_managed = |host: &Host| host.masters() == [host.guid("host-1")];
    host.tend_until("the subnet is up", is_managed);
    let lids = |host: &Host| {
        let topology = host.sim.topology();
        topology.end_ports().map(|port| topology[port].lid).collect::<Vec<_>>()
    };
    let before = lids(&host);
    // The device may be back before anybody has seen it missing.
    for (round, meanwhile) in [vec![], vec!["host-1"]].into_iter().enumerate() {
        host.faults.removals.fetch_add(1, Ordering::SeqCst);
        host.devices = meanwhile;
        host.tend_until("the manager has ended", |host| !host.managers.is_running());
        host.devices = vec!["host-1"];
        host.tend_until("it has resumed", is_managed);
        assert_eq!((log.count("Entering MASTER"), lids(&host)), (round + 2, before.clone()));
    }
    assert_eq!(log.count("host-1 port 1 has gone"), 1);
}

#[test]
fn a_lost_link_is_logged_once_even_without_a_manager() {
    let (log, _guard) = Log::catch();
    let mut host = Host::new(&["host-1"], false);
    host.managers.configure(None);
    for line in ["", "Unlink \"host-1\"", "", "", "ReLink \"host-1\"", ""] {
        host.sim.command(line).unwrap();
        let has_link =
            |host: &Host| host.sim.port_info(host.sim.find("host-1").unwrap(), 1).state() != mad::PortState::Down;
        host.tend_until("the link has changed", |host| !line.starts_with("ReLink") || has_link(host));
    }
    assert_eq!(["port 1 has lost its link", "port 1 has link"].map(|text| log.count(text)), [1, 1]);
}
