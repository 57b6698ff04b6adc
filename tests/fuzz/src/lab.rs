//! What targets run against: small simulated fabrics, a folder, and a service in this process.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use daemon::listener::Listener;
use daemon::server::{Backend, PortKey, Server};
use fabric::{NodeId, Topology};
use mad::{DeviceStatus, PortError, Wire};
use sim::{Clock, Simulator};

use crate::liar::{Liar, Lies};

/// Three hosts, on a ring of three switches. The first node is `host-1`.
pub fn ring() -> &'static Topology {
    static RING: LazyLock<Topology> = LazyLock::new(|| fabric::generate("torus:3,hosts=1").unwrap());
    &RING
}

pub fn simulator(clock: Clock) -> Simulator {
    Simulator::new(ring(), sim::Options { clock, ..Default::default() })
}

pub fn bring_up(simulator: &Simulator) {
    let setup = sm::Setup { once: true, ..Default::default() };
    assert!(sm::run(&mut simulator.open(NodeId(0), 1).unwrap(), &setup, &sm::Control::default()).unwrap().is_up());
}

/// A name in this process's own folder, which is left in `TMPDIR` for the caller to remove.
pub fn path(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| tempfile::tempdir().unwrap().keep());
    FOLDER.join(name)
}

pub fn file(name: &str, content: &[u8]) -> PathBuf {
    let path = path(name);
    std::fs::write(&path, content).unwrap();
    path
}

/// The port of `host-2`.
pub struct SecondHost(pub Simulator, pub Lies);

impl Backend for SecondHost {
    fn devices(&mut self, _: &str) -> Result<Vec<DeviceStatus>, PortError> {
        Ok(vec![self.0.device(NodeId(1))])
    }

    fn key(&mut self, _: &str, _: &str, _: u8) -> Result<PortKey, PortError> {
        Ok(PortKey(0))
    }

    fn open(&mut self, _: PortKey) -> Result<Box<dyn Wire>, PortError> {
        Ok(Box::new(Liar::new(self.0.wire(NodeId(1), 1).unwrap(), self.1.clone())))
    }
}

pub fn service(host: SecondHost, socket: &Path) -> Server<SecondHost> {
    let mut service = Server::new(host).unwrap();
    service.listen(Listener::bind(socket, &[]).unwrap()).unwrap();
    service
}

/// A managed fabric on the real clock, served on a socket until the process ends.
pub struct Served {
    pub socket: PathBuf,
    pub lies: Lies,
}

pub static SERVED: LazyLock<Served> = LazyLock::new(|| {
    let (simulator, control) = (simulator(Clock::Real), sm::Control::default());
    let (mut port, steered) = (simulator.open(NodeId(0), 1).unwrap(), control.clone());
    std::thread::spawn(move || sm::run(&mut port, &sm::Setup::default(), &steered));
    while !control.outcomes().iter().any(sm::Outcome::is_up) {
        std::thread::sleep(Duration::from_millis(1));
    }
    let (socket, lies) = (path("served"), Lies::default());
    let mut service = service(SecondHost(simulator.clone(), lies.clone()), &socket);
    let handle = service.handle();
    simulator.set_waker(move || handle.wake());
    std::thread::spawn(move || while service.turn(Duration::from_secs(1)).is_ok() {});
    Served { socket, lies }
});
