//! `qpzero top`: the busiest and the most blocked links.

use std::fmt;
use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::ensure;
use fabric::discovery::Discovered;
use fabric::names::NodeNames;
use health::doctor::{NamedPort, count};
use health::traffic::{Loads, Meter, RankedLink};
use mad::MadPort;
use serde::Serialize;

use crate::exit::FOUND_A_PROBLEM;
use crate::names::NameArgs;
use crate::port_args::{PortArgs, seconds};

/// The fabric is discovered again after this time, or after twenty times as long as a discovery takes.
const TOPOLOGY_LIFE: Duration = Duration::from_secs(60);
const LONGEST_NAME: usize = 40;
/// ECMA-48: go to the top left, and erase from there on.
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

/// Show the busiest and the most blocked links
///
/// On a terminal the lists are redrawn until Ctrl-C. Elsewhere, and with --json, they are printed once. No counter is
/// cleared. The exit status is 1 if a port gave no counters.
#[derive(clap::Args)]
pub struct Args {
    /// The time between two readings of the counters
    #[arg(short, long, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    interval: Duration,
    /// How many links each list has
    #[arg(short = 'n', long, value_name = "N", default_value_t = 8)]
    links: usize,
    /// Print the lists once, also on a terminal
    #[arg(long, conflicts_with = "count")]
    once: bool,
    /// Print the lists this many times; 0 means until stopped
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Print one line of JSON each time
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    names: NameArgs,
    #[command(flatten)]
    port_args: PortArgs,
}

/// The field names are the JSON keys.
#[derive(Serialize)]
struct Frame {
    time: String,
    ports: usize,
    unread_ports: usize,
    saturated_ports: usize,
    busiest: Vec<RankedLink>,
    most_blocked: Vec<RankedLink>,
}

/// A fabric whose counters have been read at least once.
struct Watched {
    fabric: Discovered,
    meter: Meter,
    expires: Instant,
}

impl Watched {
    fn start(port: &mut dyn MadPort, port_args: &PortArgs, names: &NodeNames) -> anyhow::Result<Self> {
        let (started, mut fabric) = (Instant::now(), port_args.discover(port)?);
        names.rename(&mut fabric.topology);
        let expires = started + TOPOLOGY_LIFE.max(started.elapsed() * 20);
        Ok(Self { meter: Meter::start(port, &fabric, port_args.patience())?, fabric, expires })
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let names = args.names.load()?;
    let is_live = !args.once && !args.json && std::io::stdout().is_terminal();
    let last = args.count.unwrap_or(u64::from(!is_live));
    let mut port = client::open(&args.port_args.selector())?;
    let state = port.status()?.state;
    ensure!(
        state == mad::PortState::Active,
        "the local port is {}, and counters can be read only once it is Active; start a subnet manager",
        state.name()
    );
    let (mut watched, mut shown) = (Watched::start(&mut *port, &args.port_args, &names)?, 0);
    loop {
        std::thread::sleep(args.interval);
        let frame = Frame::new(&watched.meter.read(&mut *port, &watched.fabric)?, &watched.fabric, args.links);
        let text = match (args.json, is_live) {
            (true, _) => serde_json::to_string(&frame)? + "\n",
            (false, true) => format!("{CLEAR_SCREEN}{frame}"),
            (false, false) => format!("{}{frame}", if shown == 0 { "" } else { "\n" }),
        };
        std::io::stdout().write_all(text.as_bytes())?;
        shown += 1;
        if shown == last {
            let is_whole = frame.unread_ports == 0 && watched.fabric.unanswered.is_empty();
            return Ok(if is_whole { ExitCode::SUCCESS } else { FOUND_A_PROBLEM.into() });
        }
        if Instant::now() >= watched.expires {
            watched = Watched::start(&mut *port, &args.port_args, &names)?;
        }
    }
}

impl Frame {
    fn new(loads: &Loads, fabric: &Discovered, links: usize) -> Self {
        Self {
            time: chrono::Local::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, false),
            ports: loads.by_port.len(),
            unread_ports: loads.unread + fabric.unanswered.len(),
            saturated_ports: loads.saturated,
            busiest: loads.highest(fabric, links, |load| load.utilization),
            most_blocked: loads.highest(fabric, links, |load| load.waits_per_second),
        }
    }
}

/// A long name loses its middle, since its end often tells it from its neighbours'.
fn place(port: &NamedPort) -> String {
    let name: Vec<_> = if port.node.trim().is_empty() { &port.node_guid } else { &port.node }.chars().collect();
    let name = match name.len().checked_sub(LONGEST_NAME / 2).filter(|_| name.len() > LONGEST_NAME) {
        Some(end) => name[..LONGEST_NAME / 2 - 1].iter().chain(&['…']).chain(&name[end..]).collect(),
        None => String::from_iter(name),
    };
    format!("{name}[{}]", port.port)
}

/// As in `950`, `1.2k` and `34.0M`.
pub fn abbreviated(number: f64) -> String {
    let unit = [(1e9, 'G'), (1e6, 'M'), (1e3, 'k')].into_iter().find(|(size, _)| number >= *size);
    unit.map_or_else(|| format!("{number:.0}"), |(size, letter)| format!("{:.1}{letter}", number / size))
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.time, count(self.ports, "port"))?;
        for (ports, what) in [(self.unread_ports, "not answering"), (self.saturated_ports, "with a saturated counter")]
        {
            (ports != 0).then(|| write!(f, ", {ports} {what} (see qpzero doctor)")).transpose()?;
        }
        writeln!(f)?;
        let all = self.busiest.iter().chain(&self.most_blocked);
        let width = all.map(|link| place(&link.from).chars().count()).max().unwrap_or(0).max(4);
        for (title, links, none) in
            [("Busiest", &self.busiest, "No port sends."), ("Most blocked", &self.most_blocked, "No port waits.")]
        {
            writeln!(f, "\n{title}")?;
            if links.is_empty() {
                writeln!(f, "  {none}")?;
                continue;
            }
            writeln!(f, "  Load     Gb/s  Waits/s  Rate      LID  {:<width$}  To", "From")?;
            for RankedLink { from, to, rate, load } in links {
                let [share, gbps, waits] = [
                    load.utilization.map(|share| format!("{:.0}%", share * 100.0)),
                    load.bytes_per_second.map(|bytes| format!("{:.2}", bytes / 125e6)),
                    load.waits_per_second.map(abbreviated),
                ]
                .map(|figure| figure.unwrap_or("-".into()));
                writeln!(
                    f,
                    "{share:>6} {gbps:>8} {waits:>8}  {rate:<7} {:>5}  {:<width$}  {}",
                    from.lid,
                    place(from),
                    place(to)
                )?;
            }
        }
        Ok(())
    }
}
