//! `qpzero diff`: compares two saved topologies.

use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use health::cabling::Comparison;
use health::doctor::count;
use serde_json::json;

use crate::exit::FOUND_A_PROBLEM;
use crate::names::{NameArgs, load_topology};

/// Compare two saved topologies, without a fabric
///
/// Each may be the output of ibnetdiscover or iblinkinfo, or a .lst file. LIDs are not compared. The exit status is 1
/// if nodes, cables or rates differ.
#[derive(clap::Args)]
pub struct Args {
    /// The earlier topology
    old: PathBuf,
    /// The later one
    new: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    names: NameArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let names = args.names.load()?;
    let (old, new) = (load_topology(&args.old, &names)?.topology, load_topology(&args.new, &names)?.topology);
    let differences = Comparison::new(&old, &new).named();
    let mut out = BufWriter::new(std::io::stdout().lock());
    if args.json {
        let size = |topology: &fabric::Topology| json!({"nodes": topology.len(), "links": topology.links().count()});
        let result =
            json!({"same": differences.is_empty(), "old": size(&old), "new": size(&new), "differences": differences});
        writeln!(out, "{result:#}")?;
    } else if differences.is_empty() {
        writeln!(out, "Both have the same {} and {}.", count(new.len(), "node"), count(new.links().count(), "link"))?;
    } else {
        differences.iter().try_for_each(|one| writeln!(out, "{:<13} {}", one.change.name(), one.summary))?;
        writeln!(out, "{}.", count(differences.len(), "difference"))?;
    }
    out.flush()?;
    Ok(if differences.is_empty() { ExitCode::SUCCESS } else { FOUND_A_PROBLEM.into() })
}
