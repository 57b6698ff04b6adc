//! `qpzero monitor`: Prometheus metrics for every port of a fabric.

mod clients;
pub mod http;
mod metrics;

use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::process::ExitCode;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::Context;
use daemon::signals::Signals;
use health::monitor::{Access, Scraper, TopologyCache};

use crate::exit::FOUND_A_PROBLEM;
use crate::port_args::{PortArgs, seconds};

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
    port_args: PortArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let bind = || {
        TcpListener::bind(args.listen)
            .with_context(|| format!("cannot listen on {}; choose another address with --listen", args.listen))
    };
    let listener = (!args.once).then(bind).transpose()?;
    let selector = args.port_args.selector();
    let access = Access { open: Arc::new(move || client::open(&selector)), discovery: args.port_args.discovery() };
    let mut port = (access.open)()?;
    let cache = TopologyCache::new(args.port_args.discover(&mut *port)?);
    let mut scraper = Scraper::new(access.clone(), port, cache.clone());
    let Some(listener) = listener else {
        let scrape = scraper.scrape(Instant::now(), args.deadline);
        let is_complete = scrape.is_complete();
        std::io::stdout().write_all(metrics::encode(scrape)?.as_bytes())?;
        return Ok(if is_complete { ExitCode::SUCCESS } else { FOUND_A_PROBLEM.into() });
    };

    let (wake, woken) = mpsc::channel();
    let signals = Signals::catch(move || _ = wake.send(()))?;
    let refreshing = cache.clone();
    std::thread::spawn(move || refreshing.keep_fresh(&access, args.refresh));
    tracing::info!("serving http://{}/metrics", listener.local_addr()?);
    let (ask, asked) = mpsc::channel();
    std::thread::spawn(move || answer_scrapes(scraper, args.deadline, &asked));
    let metrics = move |patience| {
        let (reply, text) = mpsc::channel();
        _ = ask.send(ScrapeRequest { since: Instant::now(), patience, reply });
        text.recv().unwrap_or_default()
    };
    std::thread::spawn(move || http::serve(&listener, &metrics));
    while woken.recv().is_ok() && !signals.stop_requested() {
        if signals.take_reload() {
            cache.start_afresh();
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// A request for the metrics. Each client has at most one waiting.
struct ScrapeRequest {
    since: Instant,
    patience: Option<Duration>,
    reply: mpsc::Sender<Arc<str>>,
}

/// Scrapes that overlap share one reading, so that many scrapers cost the fabric no more than one. One thread makes all
/// the texts: the allocator keeps freed memory for each thread, so a thread for each client would hold a text each.
fn answer_scrapes(mut scraper: Scraper, deadline: Duration, asked: &mpsc::Receiver<ScrapeRequest>) {
    for first in asked {
        let allowed = first.patience.map_or(deadline, |patience| deadline.min(patience.mul_f32(0.8)));
        let text: Arc<str> = metrics::encode(scraper.scrape(first.since, allowed)).unwrap_or_default().into();
        let waiting: Vec<_> = [first].into_iter().chain(asked.try_iter()).collect();
        waiting.into_iter().for_each(|ask| _ = ask.reply.send(text.clone()));
    }
}
