//! `qpzero sim`: a simulated fabric on a socket, with ibsim's flags and console.

#[cfg(target_os = "linux")]
mod card;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use cards::Family;
use clap::ArgAction;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use daemon::simulator::{self, Options};
use mad::number;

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
    /// Give hosts this family of card, named mlx4_0 or mlx5_0, and choose the default profile for --vfio-user [default: a ConnectX-3 named ibsim0]
    #[arg(long, value_name = "FAMILY", value_parser = families())]
    card: Option<Family>,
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
    guests: card::CardArgs,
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

fn families() -> impl TypedValueParser<Value = Family> {
    PossibleValuesParser::new(Family::ALL.map(Family::name))
        .try_map(|name| Family::named(&name).ok_or("no such family"))
}

fn capacity<const MOST: u16>(word: &str) -> Result<u16, String> {
    let size = number::decimal(word).filter(|size| (1..=MOST).contains(size));
    size.ok_or_else(|| format!("expected a number from 1 to {MOST}"))
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.compatibility.remote {
        bail!("-r: the simulator does not listen on UDP; forward its socket to the other host with `ssh -R` instead");
    }
    #[cfg(target_os = "linux")]
    let called_as_ibsim = std::env::args_os().next().is_some_and(|path| PathBuf::from(path).ends_with("ibsim"));
    simulator::run(&Options {
        topology: args.topology,
        socket: args.socket,
        seed: args.seed,
        card: args.card,
        unicast_capacity: args.unicast_capacity,
        multicast_capacity: args.multicast_capacity,
        verbose: args.verbose != 0,
        reads_console: !args.no_console,
        console_output: args.output,
        #[cfg(target_os = "linux")]
        ibsim_socket: std::env::var("IBSIM_SOCKNAME").ok().or(called_as_ibsim.then(|| "sim".into())),
        #[cfg(target_os = "linux")]
        guest_cards: args.guests.cards(args.card)?,
    })?;
    Ok(ExitCode::SUCCESS)
}
