//! `qpzero up`: load the cards, set their ports, manage their subnets and serve the socket.

mod fleet;
pub mod machine;
mod report;
mod settings;
pub mod simulated;
mod supervisor;
mod systemd;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use daemon::service::{Socket, simulation_socket};

use self::machine::{Host, Machine};
use self::settings::Settings;
use self::simulated::Simulation;

/// Load the cards, set their port types, bring their subnets up, and serve the tools
#[derive(clap::Args)]
pub struct Args {
    /// Our config file, or rdma-core's mlx4.conf [default: the system's; none with --sim]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Report and exit: 0 if the fabric is wholly up, 1 if not
    #[arg(long)]
    once: bool,
    /// Run no subnet manager
    #[arg(long)]
    no_sm: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Where to listen [default: $QPZERO_SOCKET, else the system's socket; with --sim, a path that is printed]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Take a card from the kernel even though it is in use
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    simulation: simulated::Args,
    /// Take the simulator's commands on standard input, FailCard for a catastrophic firmware error, and ResetCard to
    /// have firmware read its flash again
    #[arg(long, requires = "sim", help_heading = "Simulation")]
    console: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let settings = Settings::read(&args)?;
    let machine: Box<dyn Machine> = match Simulation::start(&args.simulation, args.console)? {
        Some(simulation) => Box::new(simulation),
        None => Box::new(Host { system: sysfs::System::host(), force: args.force }),
    };
    anyhow::ensure!(
        !machine.cards().is_empty() || !machine.kernel_devices().is_empty(),
        "this host has no InfiniBand card; `qpzero up --sim` runs on a modelled one"
    );
    let group = settings.config.socket_group.as_deref();
    let socket = args.socket_path()?.map(|path| Socket::bind(&path, group)).transpose()?;
    supervisor::run(&args, &*machine, settings, socket)
}

impl Args {
    fn is_simulated(&self) -> bool {
        self.simulation.sim.is_some()
    }

    /// A run that only reports needs no socket unless one is named.
    fn socket_path(&self) -> anyhow::Result<Option<PathBuf>> {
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
