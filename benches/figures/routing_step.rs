//! Routing and verifying alone, beside the routing step of OpenSM's fastest engine.

use std::time::Instant;

use routing::Options;
use support::Run;

use crate::stage::{Fabric, Scale};
use crate::table::{self, Samples};

/// OpenSM logs the first as an engine starts, and the second when a switch has taken a block of its tables.
const STARTED: &str = "building routing with";
const FIRST_BLOCK_SET: &str = "osm_lft_rcv_process";

pub fn compare(scale: &Scale) {
    let fabric = Fabric::fat_tree(scale.large);
    let mut topology = fabric.topology.clone();
    routing::assign_lids(&mut topology, None).unwrap();
    let ours = scale.repeat(|| {
        let start = Instant::now();
        let routes = routing::route(&topology, &Options::default(), None).unwrap();
        assert!(routing::verify(&topology, &routes.tables).is_sound());
        start.elapsed().as_secs_f64()
    });
    let work = format!("Routing {}, ours with verifying, against one run of `ftree`", fabric.size());
    table::compare(
        &work,
        &scale.of_peer(|| Samples::new("s", [opensm_seconds(&fabric)])),
        &Samples::new("s", ours),
        Some(30.0),
    );
}

fn opensm_seconds(fabric: &Fabric) -> f64 {
    let served = fabric.on_ibsim();
    let write = |name: &str, content: &str| std::fs::write(served.folder().join(name), content).unwrap();
    write("levels", "osm_ucast_mgr.c 0x07\nosm_lin_fwd_rcv.c 0x10\n");
    write("opensm.conf", "per_module_logging_file levels\nforce_log_flush TRUE\n");
    let mut opensm =
        served.stock(&["opensm", "-F", "opensm.conf", "-o", "-n", "64", "-f", "osm.log", "-R", "ftree"]).start();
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
