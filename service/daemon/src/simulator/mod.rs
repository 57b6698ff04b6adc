//! The main thread of `qpzero sim`: a server whose ports are those of a simulated fabric.

mod backend;
mod console;
#[cfg(target_os = "linux")]
mod guest_card;
#[cfg(target_os = "linux")]
mod host_cards;

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, bail};
use client::folders::simulation_socket;
use fabric::text::printable;
use fabric::{NodeId, Topology};
use mad::NodeKind;
use sim::{Clock, Simulator};

use self::backend::SimulatedHosts;
pub(crate) use self::console::next_lines;
use self::console::{Console, Flow};
#[cfg(target_os = "linux")]
pub use self::guest_card::GuestCard;
use crate::listener::Listener;
use crate::server::Server;
use crate::signals::Signals;

pub struct Options {
    /// A topology file, or a fabric to generate.
    pub topology: PathBuf,
    /// Without it, `QPZERO_SOCKET` counts, and without that a path is chosen and logged.
    pub socket: Option<PathBuf>,
    pub seed: u64,
    /// The family of the hosts' cards.
    pub card: Option<cards::Family>,
    pub unicast_capacity: Option<u16>,
    pub multicast_capacity: Option<u16>,
    pub verbose: bool,
    /// Whether to take commands on standard input.
    pub reads_console: bool,
    /// Instead of standard output.
    pub console_output: Option<PathBuf>,
    /// The name under which programs under stock `ibsim-run` are served too.
    #[cfg(target_os = "linux")]
    pub ibsim_socket: Option<String>,
    #[cfg(target_os = "linux")]
    pub guest_cards: Vec<GuestCard>,
}

/// Serves the fabric until a signal or the console's `Quit`.
pub fn run(options: &Options) -> anyhow::Result<()> {
    let loaded = fabric::load(&options.topology)?;
    loaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let named = client::named_socket(options.socket.as_deref());
    let path = named.clone().map_or_else(simulation_socket, Ok)?;
    let socket = Listener::bind(&path, &[])?;

    let defaults = sim::Options::default();
    let settings = sim::Options {
        clock: Clock::Real,
        seed: options.seed,
        unicast_capacity: options.unicast_capacity.unwrap_or(defaults.unicast_capacity),
        multicast_capacity: options.multicast_capacity.unwrap_or(defaults.multicast_capacity),
    };
    let simulator = Simulator::new(&loaded.topology, settings);
    simulator.set_verbose(options.verbose);
    #[cfg(target_os = "linux")]
    let _card_sockets = options
        .guest_cards
        .iter()
        .map(|card| card.serve(&simulator, &loaded.topology))
        .collect::<Result<Vec<_>, _>>()?;
    let output: Box<dyn Write + Send> = match &options.console_output {
        Some(file) => Box::new(File::create(file).with_context(|| format!("cannot write {}", file.display()))?),
        None => Box::new(std::io::stdout()),
    };
    let mut console = Console::new(simulator.clone(), output);
    for line in &loaded.commands {
        let place = || format!("{}: do {}", options.topology.display(), printable(line));
        if console.execute(line, 0).with_context(place)? == Flow::Quit {
            return Ok(());
        }
    }

    let mut server = Server::new(SimulatedHosts::new(simulator.clone(), options.card)?)?;
    let handle = server.handle();
    let wake = move || handle.wake();
    simulator.set_waker(wake.clone());
    let signals = Signals::catch(wake.clone())?;
    #[cfg(target_os = "linux")]
    options.ibsim_socket.as_deref().map(|name| console.serve_ibsim_clients(name)).transpose()?;
    server.listen(socket)?;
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
    console.start(options.reads_console, move || {
        asked_to_quit.store(true, Ordering::Relaxed);
        wake();
    });
    while !signals.stop_requested() && !quit.load(Ordering::Relaxed) {
        server.turn(Duration::from_secs(60))?;
    }
    Ok(())
}

/// The host whose place a modelled card takes.
pub(crate) fn replaced_host(topology: &Topology, name: Option<&str>) -> anyhow::Result<NodeId> {
    let is_host = |node: &NodeId| topology[*node].kind == NodeKind::Adapter;
    let Some(name) = name else {
        let mut candidates =
            topology.origin.map(|port| port.node).into_iter().chain(topology.nodes().map(|(id, _)| id));
        return candidates.find(is_host).context("there is no host for the card to replace; add one");
    };
    match topology.matching(name)[..] {
        [node] => Ok(node),
        [] => bail!("--at: no node has the id, description or GUID \"{}\"", printable(name)),
        [first, ..] => bail!(
            "--at: several nodes are called \"{}\"; use a GUID, such as {:#018x}",
            printable(name),
            topology[first].guid
        ),
    }
}
