//! Times routing and verifying a large fat tree, beside the routing step of stock OpenSM on stock ibsim.

use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use routing::Options;
use support::{Run, Served};

const DEFAULT_FABRIC: &str = "fat-tree:36,3";
const LEAST_SPEEDUP: f64 = 30.0;
const RUNS: usize = 5;

/// OpenSM logs the first as an engine starts, and the second when a switch has taken a block of its tables.
const STARTED: &str = "building routing with";
const FIRST_BLOCK_SET: &str = "osm_lft_rcv_process";

fn main() -> ExitCode {
    let source = std::env::args().skip(1).find(|word| word != "--bench").unwrap_or(DEFAULT_FABRIC.into());
    let mut topology = fabric::load(&source).unwrap().topology;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, fabric::write(&topology)).unwrap();
    routing::assign_lids(&mut topology, None).unwrap();

    let mut times = [(); RUNS].map(|()| {
        let start = Instant::now();
        assert!(routing::route(&topology, &Options::default(), None).unwrap().report.is_sound());
        start.elapsed().as_secs_f64()
    });
    times.sort_by(f64::total_cmp);
    let ours = times[RUNS / 2];
    println!("{source}: auto routes and verifies in {ours:.3} s (median of {RUNS})");
    if !support::have(&["ibsim", "ibsim-run", "opensm"]) {
        return ExitCode::FAILURE;
    }
    // Its other engines search the whole graph once for each LID, and are slower still.
    let stock = ["minhop", "updn", "ftree"].map(|engine| {
        let seconds = opensm_seconds(file.path(), engine);
        println!("OpenSM's {engine} routes in {seconds:.2} s, {:.0} times as long", seconds / ours);
        seconds
    });
    ExitCode::from(u8::from(source == DEFAULT_FABRIC && stock.iter().any(|seconds| seconds / ours < LEAST_SPEEDUP)))
}

fn opensm_seconds(topology: &Path, engine: &str) -> f64 {
    let served = Served::stock_ibsim(topology);
    let write = |name: &str, content: &str| std::fs::write(served.folder().join(name), content).unwrap();
    write("levels", "osm_ucast_mgr.c 0x07\nosm_lin_fwd_rcv.c 0x10\n");
    write("opensm.conf", "per_module_logging_file levels\nforce_log_flush TRUE\n");
    let mut opensm =
        served.stock(&["opensm", "-F", "opensm.conf", "-o", "-n", "64", "-f", "osm.log", "-R", engine]).start();
    let log = || std::fs::read_to_string(served.folder().join("osm.log")).unwrap_or_default();
    for mark in [STARTED, FIRST_BLOCK_SET] {
        opensm.wait_until(mark, |_| log().contains(mark));
    }
    let log = log();
    (logged_at(&log, FIRST_BLOCK_SET) - logged_at(&log, STARTED)).rem_euclid(24.0 * 3600.0)
}

/// The second of the day of the first line that holds `mark`. Lines begin `Dec 25 13:06:27 025732`.
fn logged_at(log: &str, mark: &str) -> f64 {
    let words: Vec<_> = log.lines().find(|line| line.contains(mark)).unwrap().split_whitespace().collect();
    let seconds = words[2].split(':').fold(0.0, |sum, part| sum * 60.0 + part.parse::<f64>().unwrap());
    seconds + words[3].parse::<f64>().unwrap() / 1e6
}
