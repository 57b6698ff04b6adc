//! Unmodified verbs programs on our driver, on the simulator.
#![cfg(target_os = "linux")]

mod cases;
mod connections;
mod fabric;
mod library;
mod lives;
mod middleware;
mod stock;

use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use support::{Daemon, Ran, Run, Served, VerbsCases};

const FAMILIES: [&str; 2] = ["mlx4", "mlx5"];
/// On different leaves of the built-in fabric.
const HOSTS: [&str; 2] = ["host-2", "host-9"];

const LISTENING: &str = "0A";

/// Of the sockets that have this local port.
fn tcp_states(port: u16) -> Vec<String> {
    let tables =
        ["/proc/net/tcp", "/proc/net/tcp6"].map(|table| std::fs::read_to_string(table).unwrap_or_default()).concat();
    let rows = tables.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.filter(|row| row[1].ends_with(&format!(":{port:04X}"))).map(|row| row[3].into()).collect()
}

/// It is below the ports that the kernel gives to clients.
fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || (20_000 + (std::process::id() * 499 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 12_000) as u16;
    std::iter::repeat_with(next).find(|port| tcp_states(*port).is_empty()).unwrap()
}

/// A fabric whose hosts have cards, with its subnet manager.
struct Cluster {
    manager: Daemon,
    served: Served,
    device: String,
    /// Another rdma-core than the system's.
    rdma_core: Option<PathBuf>,
}

impl Cluster {
    fn new(family: &str) -> Self {
        Self::of(family, "demo", &[])
    }

    fn of(family: &str, topology: &str, manager: &[&str]) -> Self {
        let served = Served::qpzero(&["sim", "--card", family, topology]);
        let mut manager = served.ours(&["sm", "-f", "stderr"]).args(manager).start();
        manager.wait_for("SUBNET UP");
        Self { manager, served, device: format!("{family}_0"), rdma_core: None }
    }

    fn on(&self, host: &str, arguments: &[&str]) -> Command {
        let own =
            self.rdma_core.as_ref().map(|folder| folder.join("bin").join(arguments[0])).filter(|path| path.exists());
        let mut command = self.served.stock(&[own.as_ref().map_or(arguments[0], |path| path.to_str().unwrap())]);
        command.args(&arguments[1..]).env("SIM_HOST", host);
        command.envs(self.rdma_core.iter().map(|folder| ("LD_LIBRARY_PATH", folder.join("lib"))));
        command
    }

    /// One of our cases, or all, between the two hosts.
    fn case(&self, cases: &VerbsCases, arguments: &[&str]) -> Command {
        let mut command = self.on(HOSTS[0], &[&cases.path(), &self.device, &self.device]);
        command.args(arguments).env("PEER_SIM_HOST", HOSTS[1]);
        command
    }

    /// Starts a server that takes its TCP port after `flag`, and returns that port too.
    fn server(&self, host: &str, arguments: &[&str], flag: &str) -> (Daemon, String) {
        let port = free_port();
        let mut server = self.on(host, arguments).args([flag, &port.to_string()]).start();
        server.wait_until("it listens", |_| tcp_states(port).iter().any(|state| state == LISTENING));
        (server, port.to_string())
    }

    /// Runs a program as a server and as its client, and returns the client's output.
    fn pair(&self, hosts: [&str; 2], arguments: &[&str]) -> String {
        let (mut server, port) = self.server(hosts[0], arguments, "-p");
        let client = self.on(hosts[1], arguments).args(["-p", &port, "127.0.0.1"]).run().exits(0);
        let outputs = [client, server.finish().exits(0)].map(|Ran { stdout, stderr, .. }| stdout + &stderr);
        assert!(!outputs.concat().contains("invalid data"), "{outputs:?}");
        outputs[0].clone()
    }

    fn command(&mut self, line: &str) {
        let done = self.served.daemon.output().matches("# done").count();
        self.served.daemon.type_line(&format!("{line}\n# done"));
        self.served.daemon.wait_until("it has obeyed", |daemon| daemon.output().matches("# done").count() > done);
    }

    /// The models are strict, also with what the stock providers do.
    fn end(mut self) {
        self.manager.stop().exits(0);
        let log = self.served.daemon.stop().exits(0).stderr;
        assert!(!log.contains("refused") && !log.contains("ERROR"), "{log}");
    }
}
