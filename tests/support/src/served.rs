//! A fabric served in the background, by us or by stock ibsim, and commands that run on it.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::process::{Daemon, Run, isolated, qpzero_path};

/// A server with a scratch folder of its own, which is also its commands' working, cache and dump folder.
pub struct Served {
    /// Its standard input is the simulator's console.
    pub daemon: Daemon,
    folder: TempDir,
    on_stock_ibsim: bool,
}

impl Served {
    /// Starts `qpzero sim ...` or `qpzero up --sim ...`, and waits for its socket.
    pub fn qpzero(arguments: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("socket");
        let mut daemon = within(folder.path(), qpzero_path()).args(arguments).env("QPZERO_SOCKET", &socket).start();
        daemon.wait_until("its socket appears", |_| socket.exists());
        Self { daemon, folder, on_stock_ibsim: false }
    }

    /// Starts stock ibsim, with room for 16,384 nodes, and waits until it serves.
    pub fn stock_ibsim(topology: &Path) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = within(folder.path(), "ibsim");
        command.args(["-s", "-N", "16384", "-S", "2048", "-P", "131072"]).arg(topology);
        let mut daemon = command.env("IBSIM_SOCKNAME", socket_name(folder.path())).start();
        daemon.wait_for("sim>");
        Self { daemon, folder, on_stock_ibsim: true }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn socket(&self) -> PathBuf {
        self.folder().join("socket")
    }

    /// One of our commands on this fabric. Set `SIM_HOST` on it to choose the node.
    pub fn ours(&self, arguments: &[&str]) -> Command {
        let mut command = if self.on_stock_ibsim { self.preloaded() } else { self.connected() };
        if self.on_stock_ibsim {
            command.arg(qpzero_path());
        }
        command.args(arguments);
        command
    }

    /// A stock program on this fabric, through `ibsim-run` or `qpzero exec`.
    pub fn stock(&self, program_and_arguments: &[&str]) -> Command {
        let mut command = if self.on_stock_ibsim { self.preloaded() } else { self.ours(&["exec", "--"]) };
        command.args(program_and_arguments);
        command
    }

    fn connected(&self) -> Command {
        let mut command = within(self.folder(), qpzero_path());
        command.env("QPZERO_SOCKET", self.socket());
        command
    }

    fn preloaded(&self) -> Command {
        let mut command = within(self.folder(), "ibsim-run");
        command.env("IBSIM_SOCKNAME", socket_name(self.folder()));
        command
    }
}

fn within(folder: &Path, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = isolated(program);
    command.current_dir(folder).env("OSM_CACHE_DIR", folder).env("OSM_TMP_DIR", folder);
    command
}

fn socket_name(folder: &Path) -> String {
    format!("qpzero{}", folder.file_name().unwrap().display())
}
