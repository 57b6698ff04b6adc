//! Prints the table of docs/routing.md: the busiest link under each of stock OpenSM's engines and ours.

#[path = "../tests/routing/opensm.rs"]
mod opensm;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use routing::{Options, Report};

const FIELD: [&str; 6] =
    ["ufm-lab.topo", "plafrim.ports", "small-fdr10.topo", "topograph.topo", "selene-storage.topo", "ufm-director.topo"];

const GENERATED: [&str; 12] = [
    "fat-tree:8,3",
    "fat-tree:8,3,cut=10%",
    "fat-tree:12,3,cut=3%",
    "fat-tree:8,3,upper-hosts=12",
    "fat-tree:12,2,parallel=2,loopbacks=2,cut=5%",
    "directors:24,8,2",
    "torus:6x6",
    "torus:4x4x4",
    "torus:8x8,cut=5%",
    "dragonfly:6,3",
    "random:32,4",
    "random:64,6",
];

/// The most that our busiest link may carry, relative to the best of OpenSM's usable tables.
const LIMIT: f64 = 1.05;

/// What OpenSM logs when the engine that was asked for has failed.
const FALL_BACK: &str = "minhop tables configured";

fn main() -> ExitCode {
    if !support::have(&opensm::PROGRAMS) {
        return ExitCode::FAILURE;
    }
    let mut sources: Vec<PathBuf> = std::env::args().skip(1).filter(|word| word != "--bench").map(Into::into).collect();
    if sources.is_empty() {
        sources.extend(FIELD.iter().map_while(|name| support::field(&format!("fabrics/{name}"))));
        sources.extend(GENERATED.map(Into::into));
    }
    let engines = opensm::ENGINES.join(" | ");
    println!("| Fabric | {engines} | auto | Ratio | dfsssp -Q | Lanes | Ratio |\n|---{}|", "|--:".repeat(10));
    let misses = sources.iter().filter(|source| print_row(source).is_some_and(|ratio| ratio > LIMIT)).count();
    ExitCode::from(u8::from(misses > 0))
}

/// Returns the ratio, if any of OpenSM's tables are usable.
fn print_row(source: &Path) -> Option<f64> {
    let mut topology = fabric::load(source).unwrap().topology;
    let (mut cells, mut peaks) = (Vec::new(), Vec::new());
    for engine in opensm::ENGINES {
        let stock = opensm::route(&topology, engine);
        let report = routing::verify(&stock.topology, &stock.tables);
        let fell_back = engine != "minhop" && log(&stock).contains(FALL_BACK);
        cells.push(if fell_back { "falls back".to_owned() } else { cell(&report) });
        peaks.extend(opensm::usable_peak(&report));
    }
    routing::assign_lids(&mut topology, None).unwrap();
    let ours = routing::verify(&topology, &routing::route(&topology, &Options::default(), None).unwrap().tables);
    let ratio = opensm::usable_peak(&ours).zip(peaks.into_iter().min()).map(|(ours, best)| ours as f64 / best as f64);
    let name = source.file_name().unwrap().display();
    println!(
        "| `{name}` | {} | {} | {} | {} |",
        cells.join(" | "),
        cell(&ours),
        ratio.map_or("".into(), |r| format!("{r:.2}")),
        on_several_lanes(&topology, &ours)
    );
    ratio
}

/// `dfsssp` avoids credit loops by giving paths different lanes. Its tables do not show those, so its log is believed.
fn on_several_lanes(topology: &fabric::Topology, ours: &Report) -> String {
    let stock = opensm::route(topology, "dfsssp -Q");
    let log = log(&stock);
    if log.contains(FALL_BACK) {
        return "falls back | |".into();
    }
    let lanes = log.lines().find_map(|line| line.split_once("Virtual Lanes needed: ")).expect("dfsssp has run").1;
    let theirs = peak(&routing::verify(&stock.topology, &stock.tables));
    format!("{theirs} | {lanes} | {:.2}", peak(ours) as f64 / theirs as f64)
}

fn log(stock: &opensm::Stock) -> String {
    std::fs::read_to_string(stock.served.folder().join("osm.log")).unwrap()
}

fn peak(report: &Report) -> u64 {
    report.busiest_link().map_or(0, |(_, load)| load)
}

fn cell(report: &Report) -> String {
    let looping = report.credit_loops.first().map_or("", |found| if found.among_hosts { " L" } else { " S" });
    let missing = match (report.missing_host_routes, report.missing_routes) {
        (1.., _) => " H",
        (0, 1..) => " U",
        (0, 0) => "",
    };
    format!("{}{looping}{missing}", peak(report))
}
