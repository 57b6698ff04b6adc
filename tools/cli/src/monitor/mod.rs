//! `qpzero monitor`: Prometheus metrics for every port of a fabric.

mod hardware;
mod metrics;

use std::io::{BufWriter, Write};
use std::net::{SocketAddr, TcpListener};
use std::process::ExitCode;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::Context;
use daemon::http::{self, Demand, Format};
use daemon::signals::Signals;
use health::monitor::{Access, Inventory, InventoryCache, Scraper, TopologyCache};

use crate::exit::FOUND_A_PROBLEM;
use crate::names::NameArgs;
use crate::port_args::{PortArgs, seconds};

/// Serve Prometheus metrics for every port of the fabric
///
/// Each scrape of /metrics reads the ports. Cables, sensors and firmware versions are read apart from that.
/// No counter is ever reset.
#[derive(clap::Args)]
pub struct Args {
    /// Where to serve
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:9315")]
    listen: SocketAddr,
    /// How long a scrape may take; it then returns what it has
    #[arg(long, value_name = "SECONDS", default_value = "8", value_parser = seconds)]
    deadline: Duration,
    /// How long to keep the topology when no change is seen
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = seconds)]
    refresh: Duration,
    /// The time between two readings of cables, sensors and firmware versions
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = seconds)]
    hardware_interval: Duration,
    /// Do not read those
    #[arg(long, conflicts_with = "hardware_interval")]
    no_hardware: bool,
    /// Print one scrape and exit, with status 1 if it is incomplete
    #[arg(long, conflicts_with = "listen")]
    once: bool,
    /// Print it as OpenMetrics, not in the classic text format
    #[arg(long, requires = "once")]
    openmetrics: bool,
    #[command(flatten)]
    names: NameArgs,
    #[command(flatten)]
    port_args: PortArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let names = args.names.load()?;
    let bind = || {
        TcpListener::bind(args.listen)
            .with_context(|| format!("cannot listen on {}; choose another address with --listen", args.listen))
    };
    let listener = (!args.once).then(bind).transpose()?;
    let selector = args.port_args.selector();
    let access = Access { open: Arc::new(move || client::open(&selector)), discovery: args.port_args.discovery() };
    let mut port = (access.open)()?;
    let cache = TopologyCache::new(args.port_args.discover(&mut *port)?, names);
    let mut scraper = Scraper::new(access.clone(), port, cache.clone());
    let Some(listener) = listener else {
        let scrape = scraper.scrape(Instant::now(), args.deadline);
        let is_complete = scrape.is_complete();
        let inventory = (!args.no_hardware).then(|| Inventory::take(&access, &cache, args.deadline)).transpose()?;
        let text = metrics::encode(scrape, inventory.map(Arc::new)).context("cannot encode the metrics")?;
        let mut out = BufWriter::new(std::io::stdout().lock());
        if args.openmetrics { Format::OpenMetrics } else { Format::Classic }.write(&text, &mut out)?;
        out.flush()?;
        return Ok(if is_complete { ExitCode::SUCCESS } else { FOUND_A_PROBLEM.into() });
    };

    let (wake, woken) = mpsc::channel();
    let signals = Signals::catch(move || _ = wake.send(()))?;
    let inventory = InventoryCache::default();
    if !args.no_hardware {
        let (inventory, access, cache) = (inventory.clone(), access.clone(), cache.clone());
        std::thread::spawn(move || inventory.keep_fresh(&access, &cache, args.hardware_interval));
    }
    let refreshing = cache.clone();
    std::thread::spawn(move || refreshing.keep_fresh(&access, args.refresh));
    tracing::info!("serving http://{}/metrics", listener.local_addr()?);
    http::serve(listener, move |Demand { since, timeout }| {
        let allowed = timeout.map_or(args.deadline, |timeout| args.deadline.min(timeout / 5 * 4));
        metrics::encode(scraper.scrape(since, allowed), inventory.latest())
    })?;
    while woken.recv().is_ok() && !signals.stop_requested() {
        if signals.take_reload() {
            cache.start_afresh(
                args.names.load().inspect_err(|error| tracing::warn!("{error}; keeping the old names")).ok(),
            );
        }
    }
    Ok(ExitCode::SUCCESS)
}
