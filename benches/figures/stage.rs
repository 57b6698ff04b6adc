//! What the parts share: fabrics, the two stacks, and looking at a process from outside.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use fabric::{NodeId, Topology};
use support::{Daemon, Run, Served};
use tempfile::NamedTempFile;

use crate::table::rounded;

/// The first argument of this program when a part starts it again.
pub const ROLE: &str = "--role";

/// The ports of the switches in each three-level fat tree, and how much to repeat.
pub struct Scale {
    pub medium: u8,
    pub large: u8,
    pub largest: u8,
    pub growth: [u8; 4],
    pub runs: usize,
    pub queries: usize,
    pub idle: Duration,
    /// Without the peers, two builds of ours are compared in a fraction of the time.
    pub has_peers: bool,
}

pub const FULL: Scale = Scale {
    medium: 24,
    large: 36,
    largest: 56,
    growth: [16, 22, 28, 34],
    runs: 3,
    queries: 20_000,
    idle: Duration::from_secs(20),
    has_peers: true,
};

pub const SMALL: Scale = Scale {
    medium: 8,
    large: 8,
    largest: 12,
    growth: [4, 6, 8, 10],
    runs: 1,
    queries: 2000,
    idle: Duration::from_secs(1),
    has_peers: true,
};

impl Scale {
    pub fn repeat<T>(&self, run: impl FnMut() -> T) -> Vec<T> {
        std::iter::repeat_with(run).take(self.runs).collect()
    }

    /// What `measure` finds of a peer, or no samples.
    pub fn of_peer<T: Default>(&self, measure: impl FnOnce() -> T) -> T {
        if self.has_peers { measure() } else { T::default() }
    }
}

/// A fabric, and a file of it that both simulators read.
pub struct Fabric {
    pub topology: Topology,
    pub file: NamedTempFile,
}

impl Fabric {
    pub fn new(topology: Topology) -> Self {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, fabric::write(&topology)).unwrap();
        Self { topology, file }
    }

    pub fn fat_tree(ports: u8) -> Self {
        Self::new(fabric::generate(&format!("fat-tree:{ports},3")).unwrap())
    }

    pub fn hosts(&self) -> impl DoubleEndedIterator<Item = NodeId> {
        self.topology.nodes().filter(|(_, node)| !node.is_switch()).map(|(id, _)| id)
    }

    /// Such as `11,664 hosts`.
    pub fn size(&self) -> String {
        let count = self.hosts().count();
        format!("{} hosts", if count < 100 { count.to_string() } else { rounded(count as f64) })
    }

    pub fn on_ibsim(&self) -> Served {
        Served::stock_ibsim(self.file.path())
    }

    pub fn on_our_simulator(&self) -> Served {
        Served::qpzero(&["sim", self.file.path().to_str().unwrap()])
    }
}

/// A subnet manager's command line.
#[derive(Clone, Copy)]
pub enum Manager {
    /// With these flags.
    OpenSm(&'static [&'static str]),
    Ours(&'static [&'static str]),
}

/// At its fastest.
pub const OPENSM: Manager = Manager::OpenSm(&["-R", "ftree", "-n", "64"]);
/// OpenSM leaves the QoS tables alone unless it is told otherwise.
pub const OURS: Manager = Manager::Ours(&["--keep-qos"]);

impl Manager {
    pub fn command(self, served: &Served, flags: &[&str]) -> Command {
        let (mut command, own) = match self {
            Self::OpenSm(own) => (served.stock(&["opensm"]), own),
            Self::Ours(own) => (served.ours(&["sm"]), own),
        };
        command.args(own).args(["-f", "stdout"]).args(flags);
        command
    }

    /// Runs until it is dropped, sweeping only for traps. Returns once the subnet is up.
    pub fn start(self, served: &Served) -> Daemon {
        let mut daemon = self.command(served, &["-s", "0", "-d", "2"]).start();
        daemon.wait_for("SUBNET UP");
        daemon
    }
}

/// This program in a role, as a client of the fabric.
pub fn in_role(served: &Served, role: &[&str]) -> Command {
    let mut command = served.stock(&[std::env::current_exe().unwrap().to_str().unwrap(), ROLE]);
    command.args(role);
    command
}

/// What a program took from its start to its end.
pub struct Cost {
    pub seconds: f64,
    pub megabytes: f64,
    pub stdout: String,
}

/// Runs a command that must succeed.
pub fn cost(command: &Command) -> Cost {
    let mut timed = Command::new("time");
    timed.arg("-f%M").arg(command.get_program()).args(command.get_args()).stdin(Stdio::null());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => timed.env(name, value),
            None => timed.env_remove(name),
        };
    }
    command.get_current_dir().map(|folder| timed.current_dir(folder));
    let start = Instant::now();
    let output = timed.output().unwrap();
    let seconds = start.elapsed().as_secs_f64();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{command:?} failed:\n{stderr}");
    Cost { seconds, megabytes: stderr.lines().last().unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6, stdout }
}

/// The time that all threads of a process have spent on a CPU, in the kernel too.
pub fn cpu_time(daemon: &Daemon) -> Duration {
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(daemon.pid() as i32)).unwrap();
    clock.now().unwrap().into()
}
