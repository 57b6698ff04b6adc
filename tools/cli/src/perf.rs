//! `qpzero perf`: latency, bandwidth and message rate between two ports.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use daemon::active_port::{self, ActivePort};
use daemon::signals::Signals;
use diags::progress::Progress;
use perf::{Interrupt, Latency, Measured, Operation, OutOfBand, Plan, TestPort};
use serde::Serialize;

use crate::exit::FOUND_A_PROBLEM;
use crate::simulation;

/// Measure RDMA latency, bandwidth and message rate between two ports
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("ends").required(true))]
pub struct Args {
    #[arg(value_parser = operations())]
    operation: Operation,
    /// Run both ends on one port
    #[arg(long, group = "ends")]
    loopback: bool,
    /// Be the far end of one run: wait on this TCP address, such as 10.0.0.1:18515
    #[arg(long, group = "ends", value_name = "ADDRESS")]
    listen: Option<String>,
    /// Measure against the end that listens on this TCP address
    #[arg(long, group = "ends", value_name = "ADDRESS")]
    connect: Option<String>,
    /// Bytes in a message; K and M multiply by 1024
    #[arg(short, long, value_name = "BYTES", default_value = "65536", value_parser = size)]
    size: usize,
    /// Messages to time
    #[arg(short = 'n', long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..=1 << 32))]
    iters: u64,
    /// Messages in flight
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..=4096))]
    depth: u32,
    /// Fill each message with seeded random data, and compare every byte
    #[arg(long)]
    check: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    card: CardArgs,
}

#[derive(clap::Args)]
#[group(id = "which-card")]
struct CardArgs {
    /// The config that says which cards our driver runs [default: the system's; none with --sim]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The card's name, PCI address or GUID
    #[arg(short = 'C', long, conflicts_with = "sim")]
    device: Option<String>,
    /// The port [default: the first that is active]
    #[arg(short = 'P', long)]
    port: Option<u8>,
    #[command(flatten)]
    simulation: simulation::Args,
}

fn operations() -> impl TypedValueParser<Value = Operation> {
    let names = [("write", "RDMA writes"), ("read", "RDMA reads"), ("send", "Sends and receives")];
    PossibleValuesParser::new(names.map(|(name, help)| PossibleValue::new(name).help(help)))
        .try_map(|name| serde_json::from_value::<Operation>(name.into()))
}

fn size(word: &str) -> Result<usize, String> {
    let digits = word.trim_end_matches(char::is_alphabetic);
    let shift = match word[digits.len()..].to_ascii_lowercase().as_str() {
        "" => Some(0),
        "k" | "kib" => Some(10),
        "m" | "mib" => Some(20),
        _ => None,
    };
    let bytes = digits.parse::<usize>().ok().zip(shift).and_then(|(number, shift)| number.checked_mul(1 << shift));
    bytes.filter(|bytes| *bytes <= Plan::LARGEST).ok_or_else(|| "expected 0 to 1024M, such as 4096, 64K or 16M".into())
}

#[derive(Serialize)]
struct Report<'a> {
    provider: &'a str,
    device: &'a str,
    port: u8,
    /// The figures are then those of the model's software, and say nothing about a card.
    modelled: bool,
    operation: Operation,
    size: usize,
    iterations: u64,
    bytes: u64,
    seconds: f64,
    gigabits_per_second: f64,
    messages_per_second: f64,
    /// From posting one message until its completion, with no other in flight.
    round_trip_us: Latency,
    /// Bytes that differed.
    #[serde(skip_serializing_if = "Option::is_none")]
    mismatches: Option<u64>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let plan = Plan { operation: args.operation, size: args.size, depth: args.depth, check: args.check };
    let plan = plan.fitted(args.iters);
    let options = active_port::Options {
        config: args.card.config.clone(),
        card: args.card.device.clone(),
        port: args.card.port,
        simulation: args.card.simulation.simulation(false)?,
    };
    // A signal must end the run with an error, or a card that we took would not be given back.
    let signals = Signals::catch(|| {})?;
    let interrupt = Interrupt(Arc::new(move || signals.stop_requested() || signals.take_reload()));
    let ActivePort { device, number, is_modelled } = active_port::open(&options, &*interrupt.0)?;
    let port = TestPort { device, number, is_simulated: options.simulation.is_some(), interrupt };
    if let Some(address) = &args.listen {
        perf::serve(&port, OutOfBand::accept(address, &port)?, args.operation)?;
        return Ok(ExitCode::SUCCESS);
    }
    let progress = Progress::timing("measuring");
    let measured = match &args.connect {
        Some(address) => perf::measure(&port, OutOfBand::connect(address, &port)?, &plan, args.iters)?,
        None => perf::loopback(&port, &plan, args.iters)?,
    };
    drop(progress);
    print(&args, &port, is_modelled, measured)
}

fn print(args: &Args, port: &TestPort, modelled: bool, measured: Measured) -> anyhow::Result<ExitCode> {
    let (bytes, seconds) = (args.size as u64 * args.iters, measured.elapsed.as_secs_f64());
    let report = Report {
        provider: port.device.provider(),
        device: port.device.name(),
        port: port.number,
        modelled,
        operation: args.operation,
        size: args.size,
        iterations: args.iters,
        bytes,
        seconds,
        gigabits_per_second: bytes as f64 * 8.0 / seconds / 1e9,
        messages_per_second: args.iters as f64 / seconds,
        round_trip_us: measured.latency,
        mismatches: args.check.then_some(measured.mismatches),
    };
    let mut out = std::io::stdout().lock();
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?;
    } else {
        let Report { provider, device, port, operation, size, iterations, round_trip_us: latency, .. } = &report;
        writeln!(
            out,
            "{operation:?}: {iterations} messages of {size} bytes on {device} port {port}, provider {provider}"
        )?;
        writeln!(out, "bandwidth     {:.3} Gb/s ({bytes} bytes in {seconds:.3} s)", report.gigabits_per_second)?;
        writeln!(out, "message rate  {:.0} per second", report.messages_per_second)?;
        writeln!(
            out,
            "round trip    {:.2} µs least, {:.2} median, {:.2} at 99%",
            latency.min, latency.median, latency.p99
        )?;
        report.mismatches.iter().try_for_each(|count| writeln!(out, "mismatches    {count}"))?;
        if report.modelled {
            writeln!(out, "These figures come from the adapter model, not from a card.")?;
        }
    }
    Ok(if measured.mismatches == 0 { ExitCode::SUCCESS } else { ExitCode::from(FOUND_A_PROBLEM) })
}
