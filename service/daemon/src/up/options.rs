//! What the service is started with.

use std::path::PathBuf;

use anyhow::Context;
use client::folders::simulation_socket;

use crate::machine::{Machine, RealMachine, SimulatedMachine, Simulation};

pub struct Options {
    /// Without it, the system's file is read, or none in a simulation.
    pub config: Option<PathBuf>,
    /// Whether the managers sweep once and end.
    pub once: bool,
    pub no_sm: bool,
    /// Without it, `QPZERO_SOCKET` counts.
    pub socket: Option<PathBuf>,
    /// Where to serve the managers' metrics. It overrules the config.
    pub metrics: Option<std::net::SocketAddr>,
    /// Take cards even if they are in use.
    pub force: bool,
    /// Instead of this host's cards.
    pub simulation: Option<Simulation>,
}

impl Options {
    pub(super) fn is_simulated(&self) -> bool {
        self.simulation.is_some()
    }

    pub(super) fn machine(&self) -> anyhow::Result<Box<dyn Machine>> {
        let machine: Box<dyn Machine> = match &self.simulation {
            Some(simulation) => Box::new(SimulatedMachine::start(simulation)?),
            None => Box::new(RealMachine { system: sysfs::System::host(), force: self.force }),
        };
        anyhow::ensure!(
            !machine.cards().is_empty() || !machine.kernel_devices().is_empty(),
            "this host has no InfiniBand card; `qpzero up --sim` runs on a modelled one"
        );
        Ok(machine)
    }

    /// A run that only reports needs no socket unless one is named.
    pub(super) fn socket_path(&self) -> anyhow::Result<Option<PathBuf>> {
        let named = client::named_socket(self.socket.as_deref());
        if named.is_some() || self.once {
            return Ok(named);
        }
        if self.is_simulated() {
            let path = simulation_socket()?;
            tracing::info!("to reach the fabric: export QPZERO_SOCKET={}", path.display());
            return Ok(Some(path));
        }
        let path = PathBuf::from(client::SYSTEM_SOCKET);
        let folder = path.parent().unwrap_or(&path);
        std::fs::create_dir_all(folder).with_context(|| {
            format!("cannot create {}; run as root, or name a socket with --socket", folder.display())
        })?;
        Ok(Some(path))
    }
}
