//! Unmodified verbs programs on our driver, on the simulator.
#![cfg(target_os = "linux")]

mod cases;
mod fabric;
mod library;
mod lives;
mod stock;

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;

use support::{Daemon, Ran, Run, Served, VerbsCases};

const FAMILIES: [&str; 2] = ["mlx4", "mlx5"];
/// On different leaves of the built-in fabric.
const HOSTS: [&str; 2] = ["host-2", "host-9"];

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
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut server = self.on(host, arguments).args([flag, &port.to_string()]).start();
        let listens = |table| {
            std::fs::read_to_string(table)
                .unwrap_or_default()
                .lines()
                .any(|line| line.contains(&format!(":{port:04X} ")) && line.contains(" 0A "))
        };
        server.wait_until("it listens", |_| listens("/proc/net/tcp") || listens("/proc/net/tcp6"));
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
