//! `qpzero sim`: a simulated fabric on a socket, with ibsim's flags and console.

mod backend;
#[cfg(target_os = "linux")]
mod card;
mod console;

pub(crate) use console::next_lines;
use mad::number;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, bail};
use clap::ArgAction;
use daemon::service::{Service, Socket, simulation_socket};
use sim::{Clock, Simulator};

use self::backend::SimulatedHosts;
use self::console::{Console, Flow};
use crate::signals::Signals;

/// Simulate a fabric, and serve it to tools and subnet managers
///
/// Programs choose their node with SIM_HOST. With IBSIM_SOCKNAME set, programs under the stock ibsim-run are served
/// too. Standard input is the console; type Help there.
#[derive(clap::Args)]
#[command(disable_help_flag = true, version)]
pub struct Args {
    /// A topology file, or a fabric to generate, such as demo, fat-tree:8,3, torus:4x4, dragonfly:4,2 or random:20,4
    topology: PathBuf,
    /// Where to listen [default: QPZERO_SOCKET, or a path that is printed]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Decides which packets are lost or delayed
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Write the console's output to a file
    #[arg(short = 'f', long = "file", value_name = "FILE")]
    output: Option<PathBuf>,
    /// Do not read standard input
    #[arg(short = 'n', long)]
    no_console: bool,
    /// Size of the switches' unicast tables
    #[arg(short = 'L', long = "Linearcap", value_name = "LIDS", value_parser = capacity::<0xc000>)]
    unicast_capacity: Option<u16>,
    /// Size of the switches' multicast tables
    #[arg(short = 'M', long = "Mcastcap", value_name = "LIDS", value_parser = capacity::<0x3fff>)]
    multicast_capacity: Option<u16>,
    /// Log links that come and go, and traps
    #[arg(short, long, short_alias = 'd', alias = "debug", action = ArgAction::Count)]
    verbose: u8,
    #[command(flatten)]
    compatibility: Compatibility,
    /// Print help
    #[arg(short, long, short_alias = 'u', alias = "usage", action = ArgAction::Help)]
    help: Option<bool>,
    #[cfg(target_os = "linux")]
    #[command(flatten)]
    card: card::CardArgs,
}

/// The flags of ibsim (ibsim/ibsim.c `main`) that have nothing to do here.
#[derive(clap::Args)]
struct Compatibility {
    /// No effect: the fabric always runs
    #[arg(short, long, action = ArgAction::Count)]
    start: u8,
    #[arg(short = 'N', long = "Nodes", hide = true)]
    nodes: Option<String>,
    #[arg(short = 'S', long = "Switches", hide = true)]
    switches: Option<String>,
    #[arg(short = 'P', long = "Ports", hide = true)]
    ports: Option<String>,
    #[arg(short = 'I', long = "Ignoredups", hide = true)]
    ignore_duplicates: bool,
    #[arg(short, long, hide = true, action = ArgAction::Count)]
    parsedebug: u8,
    #[arg(short, long, hide = true)]
    listen: Option<String>,
    #[arg(short, long, hide = true)]
    remote: bool,
    #[arg(long = "Version", hide = true, action = ArgAction::Version)]
    show_version: Option<bool>,
}

fn capacity<const MOST: u16>(word: &str) -> Result<u16, String> {
    let size = number::decimal(word).filter(|size| (1..=MOST).contains(size));
    size.ok_or_else(|| format!("expected a number from 1 to {MOST}"))
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.compatibility.remote {
        bail!("-r: the simulator does not listen on UDP; forward its socket to the other host with `ssh -R` instead");
    }
    let loaded = fabric::load(&args.topology)?;
    loaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let named = client::named_socket(args.socket.as_deref());
    let path = named.clone().map_or_else(simulation_socket, Ok)?;
    let socket = Socket::bind(&path, None)?;

    let defaults = sim::Options::default();
    let options = sim::Options {
        clock: Clock::Real,
        seed: args.seed,
        unicast_capacity: args.unicast_capacity.unwrap_or(defaults.unicast_capacity),
        multicast_capacity: args.multicast_capacity.unwrap_or(defaults.multicast_capacity),
    };
    let simulator = Simulator::new(&loaded.topology, options);
    simulator.set_verbose(args.verbose != 0);
    #[cfg(target_os = "linux")]
    let _card_sockets = args.card.serve(&simulator, &loaded.topology)?;
    let output: Box<dyn Write + Send> = match &args.output {
        Some(file) => Box::new(File::create(file).with_context(|| format!("cannot write {}", file.display()))?),
        None => Box::new(std::io::stdout()),
    };
    let mut console = Console::new(simulator.clone(), output);
    for line in &loaded.commands {
        let place = || format!("{}: do {}", args.topology.display(), fabric::text::printable(line));
        if console.execute(line, 0).with_context(place)? == Flow::Quit {
            return Ok(ExitCode::SUCCESS);
        }
    }

    let mut service = Service::new(SimulatedHosts(simulator.clone()))?;
    let handle = service.handle();
    let wake = move || handle.wake();
    simulator.set_waker(wake.clone());
    let signals = Signals::catch(wake.clone())?;
    #[cfg(target_os = "linux")]
    console.serve_ibsim_clients()?;
    service.listen(socket)?;
    let topology = loaded.topology;
    tracing::info!(
        "simulating {} nodes, {} of them switches, and {} links",
        topology.len(),
        topology.switches().count(),
        topology.links().count()
    );
    drop(topology);
    if named.is_none() {
        tracing::info!("to reach the fabric: export QPZERO_SOCKET={}", path.display());
    }

    let quit = Arc::new(AtomicBool::new(false));
    let asked_to_quit = quit.clone();
    console.start(!args.no_console, move || {
        asked_to_quit.store(true, Ordering::Relaxed);
        wake();
    });
    while !signals.stop_requested() && !quit.load(Ordering::Relaxed) {
        service.turn(Duration::from_secs(60))?;
    }
    Ok(ExitCode::SUCCESS)
}
