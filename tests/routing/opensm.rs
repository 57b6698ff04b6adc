//! Stock OpenSM's tables for a fabric, made on stock ibsim.

use fabric::Topology;
use routing::{TableDump, Tables, dump};
use support::{Run, Served};

pub const PROGRAMS: [&str; 4] = ["ibsim", "ibsim-run", "opensm", "ibnetdiscover"];

/// The engines that `auto` is measured against.
pub const ENGINES: [&str; 5] = ["minhop", "updn -z", "ftree -z", "nue", "sssp"];

pub struct Stock {
    /// Its folder holds OpenSM's dumps.
    pub served: Served,
    /// As ibsim presents it, with OpenSM's LIDs.
    pub topology: Topology,
    pub tables: Tables,
}

/// Runs one sweep with `engine` and its flags.
pub fn route(topology: &Topology, engine: &str) -> Stock {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, fabric::write(topology)).unwrap();
    let served = Served::stock_ibsim(file.path());
    // The hop matrix is by far the largest dump, and of no use here.
    std::os::unix::fs::symlink("/dev/null", served.folder().join("opensm-lid-matrix.dump")).unwrap();
    let mut opensm =
        served.stock(&["opensm", "-o", "-n", "64", "-D", "0x43", "-f", "osm.log", "--dump_files_dir", ".", "-R"]);
    opensm.args(engine.split(' ')).run().ok();
    let topology = fabric::parse("ibnetdiscover", &served.stock(&["ibnetdiscover"]).run().ok()).unwrap().topology;
    let lfts = fabric::text::read(served.folder().join(dump::LFTS), fabric::text::TABLES).unwrap();
    let tables = TableDump::parse(dump::LFTS, &lfts).unwrap().tables(&topology);
    Stock { served, topology, tables }
}

/// The load of the busiest link, if all hosts reach each other with no credit loop among their routes.
pub fn usable_peak(report: &routing::Report) -> Option<u64> {
    let usable = report.missing_host_routes == 0 && !report.credit_loops.iter().any(|found| found.among_hosts);
    report.busiest_link().map(|(_, load)| load).filter(|_| usable)
}
