//! `ibping`: round trips to a port that runs `ibping -S`, stock's or ours.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fabric::query::QueryError;
use fabric::text;
use mad::layout::copy_prefix;
use mad::number::stock;
use mad::{Address, MadPort, Message, Packet, Patience, PortError, QP1_QKEY, Registration, Time, method};
use serde_json::json;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::dump;
use super::options::{Common, Routed, Settings};
use super::output::{FAILED, OrFail, Outcome, Output, ToolError};

/// rdma-core libibmad/mad.h `IB_VENDOR_OPENIB_PING_CLASS`.
const PING_CLASS: u8 = 0x32;
/// How long a wait may put off noticing a signal.
const GLANCE: Duration = Duration::from_millis(50);

/// Send pings to a port that runs `ibping -S`, or answer them
#[derive(clap::Args)]
pub struct Args {
    /// A LID or a port GUID (-G)
    #[arg(required_unless_present = "server")]
    address: Option<String>,
    /// Stop after this many pings
    #[arg(short, long, value_parser = stock::whole::<u32>)]
    count: Option<u32>,
    /// Ping as fast as the answers come, and print only the statistics
    #[arg(short, long)]
    flood: bool,
    /// The vendor id in the pings
    #[arg(short, long, default_value = "0x001405", value_parser = stock::whole::<u32>)]
    oui: u32,
    /// Answer pings
    #[arg(short = 'S', long = "Server")]
    server: bool,
    #[command(flatten)]
    routed: Routed,
    #[command(flatten)]
    common: Common,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.common.run("ibping", |settings, out| match args.address.as_ref().filter(|_| !args.server) {
        Some(address) => ping(&args, address, settings, out),
        None => serve(&mut *settings.open()?, args.oui),
    })
}

fn serve(port: &mut dyn MadPort, oui: u32) -> Outcome {
    let registration = Registration { oui, ..Registration::server(PING_CLASS, &[method::GET]) };
    let agent = port.register(&registration).or_fail(format_args!("can't serve class {PING_CLASS} on this port"))?;
    let name = host_name();
    let mut message = Message::default();
    loop {
        let received = port.receive(&mut message, port.now() + Duration::from_secs(60));
        if !received.map_err(|error| ToolError::exit(FAILED, error))? || message.timed_out {
            continue;
        }
        let mut pong = message.packet().into_response(0);
        pong.data_mut().fill(0);
        copy_prefix(pong.data_mut(), name.as_bytes());
        // A pong that cannot be sent is a lost ping; a failed port shows at the next receive.
        let _ = port.send(agent, &Address { qkey: QP1_QKEY, ..message.peer }, &pong.0, Patience::NO_RESPONSE);
    }
}

/// The host's name with its NIS domain, which Linux calls `(none)` when there is none.
fn host_name() -> String {
    let host = nix::unistd::gethostname().map_or("?hostname?".into(), |name| name.display().to_string());
    match std::fs::read_to_string("/proc/sys/kernel/domainname").unwrap_or_default().trim() {
        "" => host,
        domain => format!("{host}.{domain}"),
    }
}

#[derive(Default)]
struct Statistics {
    sent: u64,
    received: u64,
    /// In microseconds.
    shortest: Option<u64>,
    longest: u64,
    total: u64,
}

fn milliseconds(microseconds: u64) -> String {
    format!("{}.{:03}", microseconds / 1000, microseconds % 1000)
}

fn ping(args: &Args, address: &str, settings: &Settings, out: &mut Output) -> Outcome {
    let form = args.routed.form()?;
    let mut port = settings.open()?;
    let mut session = settings.session(&mut *port)?;
    let target = form.resolve(&mut session, address)?;
    let stopped = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&stopped)).map_err(|error| ToolError::exit(FAILED, error))?;
    }

    let request = Packet::request(PING_CLASS, method::GET, 0, 0).with_oui(args.oui);
    let (mut host, mut statistics) = (None, Statistics::default());
    let start = session.pipeline.port().now();
    while args.count.is_none_or(|count| statistics.sent < count.into()) && !stopped.load(Ordering::Relaxed) {
        statistics.sent += 1;
        let before = session.pipeline.port().now();
        let answer = session.ask((target.qp1(), request));
        let after = session.pipeline.port().now();
        match answer {
            Ok(pong) => {
                let (time, name) = ((after - before).as_micros() as u64, text::from_field(pong.data()));
                let name = text::printable(&name);
                if !args.flood {
                    writeln!(out, "Pong from {name} ({target}): time {} ms", milliseconds(time));
                }
                host.get_or_insert_with(|| name.into_owned());
                statistics.received += 1;
                statistics.shortest = Some(statistics.shortest.map_or(time, |shortest| shortest.min(time)));
                statistics.longest = statistics.longest.max(time);
                statistics.total += time;
            }
            Err(QueryError::Port(cause)) => return Err(ToolError::exit(FAILED, cause)),
            Err(cause) if statistics.sent == 1 => out.warn(format_args!("{cause}; is `ibping -S` running there?")),
            Err(_) => {}
        }
        if !out.flush() {
            break;
        }
        if !args.flood {
            let pause = pause(session.pipeline.port(), after + Duration::from_secs(1), &stopped);
            pause.map_err(|error| ToolError::exit(FAILED, error))?;
        }
    }

    let Statistics { sent, received, shortest, longest, total } = statistics;
    let elapsed = (session.pipeline.port().now() - start).as_millis();
    let times = [shortest.unwrap_or(0), total / received.max(1), longest];
    writeln!(out, "\n--- {} ({target}) ibping statistics ---", host.as_deref().unwrap_or(""));
    let loss = (sent - received) * 100 / sent.max(1);
    writeln!(out, "{sent} packets transmitted, {received} received, {loss}% packet loss, time {elapsed} ms");
    writeln!(out, "rtt min/avg/max = {} ms", times.map(milliseconds).join("/"));
    out.set("target", dump::target(&target));
    out.set("host", host);
    out.set("transmitted", sent);
    out.set("received", received);
    out.set("round_trip_us", shortest.map(|_| json!({"min": times[0], "average": times[1], "max": times[2]})));
    Ok(())
}

/// Waits on the port's clock, which a simulator may own.
fn pause(port: &mut dyn MadPort, until: Time, stopped: &AtomicBool) -> Result<(), PortError> {
    while port.now() < until && !stopped.load(Ordering::Relaxed) {
        port.receive(&mut Message::default(), until.min(port.now() + GLANCE))?;
    }
    Ok(())
}
