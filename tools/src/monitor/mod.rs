//! `qpzero monitor`: Prometheus metrics for every port of a fabric.

mod cache;
mod history;
pub mod http;
mod metrics;
mod scrape;

use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use anyhow::Context;

use self::cache::TopologyCache;
use self::scrape::Scraper;
use crate::cli::FOUND_A_PROBLEM;
use crate::reach::{Reach, seconds};
use crate::signals::Signals;

/// Serve Prometheus metrics for every port of the fabric
///
/// Each scrape of /metrics reads the ports. No counter is ever reset.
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
    /// Print one scrape and exit, with status 1 if it is incomplete
    #[arg(long, conflicts_with = "listen")]
    once: bool,
    #[command(flatten)]
    reach: Reach,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let bind = || {
        TcpListener::bind(args.listen)
            .with_context(|| format!("cannot listen on {}; choose another address with --listen", args.listen))
    };
    let listener = (!args.once).then(bind).transpose()?;
    let mut port = port::open(&args.reach.selector())?;
    let cache = TopologyCache::new(args.reach.discover(&mut *port)?);
    let mut scraper = Scraper::new(args.reach.clone(), port, cache.clone());
    let Some(listener) = listener else {
        let scrape = scraper.scrape(Instant::now(), args.deadline);
        let is_complete = scrape.is_complete();
        std::io::stdout().write_all(metrics::encode(scrape)?.as_bytes())?;
        return Ok(if is_complete { ExitCode::SUCCESS } else { FOUND_A_PROBLEM.into() });
    };

    let (wake, woken) = mpsc::channel();
    let signals = Signals::catch(move || _ = wake.send(()))?;
    let refreshing = cache.clone();
    std::thread::spawn(move || refreshing.keep_fresh(&args.reach, args.refresh));
    tracing::info!("serving http://{}/metrics", listener.local_addr()?);
    // Scrapes that overlap share one reading, so that many scrapers cost the fabric no more than one.
    let shared = Mutex::new((scraper, Instant::now(), Arc::<str>::from("")));
    let metrics = move |patience: Option<Duration>| {
        let asked = Instant::now();
        let (scraper, finished, text) = &mut *shared.lock().unwrap_or_else(PoisonError::into_inner);
        if *finished <= asked || text.is_empty() {
            let allowed = patience.map_or(args.deadline, |patience| args.deadline.min(patience.mul_f32(0.8)));
            *text = metrics::encode(scraper.scrape(asked, allowed)).unwrap_or_default().into();
            *finished = Instant::now();
        }
        text.clone()
    };
    std::thread::spawn(move || http::serve(&listener, &metrics));
    while woken.recv().is_ok() && !signals.stop_requested() {
        if signals.take_reload() {
            cache.mark_stale();
        }
    }
    Ok(ExitCode::SUCCESS)
}
