//! `qpzero route`: routes a topology, or checks existing tables, without touching a fabric.

mod print;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use diags::progress::Progress;
use fabric::names::NodeNames;
use fabric::{Topology, text};
use health::routes::{Outage, check_memory, judge_engines, judge_tables, read_tables, write_dumps};
use routing::{Engine, Options};

use crate::exit::FOUND_A_PROBLEM;
use crate::names::{NameArgs, load_topology};

/// Route a topology offline and verify the result, or verify existing tables
#[derive(clap::Args)]
pub struct Args {
    /// The output of ibnetdiscover or iblinkinfo, a .lst file, or a generated fabric such as fat-tree:36,2
    topology: PathBuf,
    /// Engines to try in turn: auto, minhop, updn, dnup, ftree, file; no_fallback [default: auto]
    #[arg(short = 'R', long, alias = "routing_engine", value_name = "LIST", value_delimiter = ',')]
    engine: Vec<String>,
    /// The top switches for updn and ftree, one GUID a line
    #[arg(short = 'a', long, alias = "root_guid_file", value_name = "FILE")]
    root_guid_file: Option<PathBuf>,
    /// The tables for the file engine
    #[arg(short = 'U', long, alias = "lfts_file", value_name = "FILE")]
    lfts_file: Option<PathBuf>,
    /// Give each host 2^N LIDs [default: as in the file]
    #[arg(short = 'l', long, value_name = "N", value_parser = clap::value_parser!(u8).range(0..=7))]
    lmc: Option<u8>,
    /// What if NODE, or the cable at NODE[PORT] or NODE:PORT, failed; may be repeated
    #[arg(long, value_name = "LINK-OR-SWITCH")]
    without: Vec<String>,
    /// Verify the output of ibroute or dump_fts, or .fdbs files, in these files or folders instead of routing
    #[arg(long, value_name = "PATH", num_args = 1.., conflicts_with_all = ["engine", "root_guid_file", "lfts_file"])]
    tables: Vec<PathBuf>,
    /// Write the fabric and its tables into this folder in OpenSM's formats
    #[arg(long, value_name = "FOLDER")]
    dump: Option<PathBuf>,
    /// Print the verdict as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    names: NameArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let names = args.names.load()?;
    let loaded = load_topology(&args.topology, &NodeNames::default())?;
    if !loaded.commands.is_empty() {
        tracing::warn!("the file's \"do\" lines are for the simulator, and have no effect here");
    }
    let described = if args.without.is_empty() { Topology::new() } else { loaded.topology.clone() };
    let mut whole = loaded.topology;
    names.rename(&mut whole);
    routing::assign_lids(&mut whole, args.lmc)?;
    check_memory(&whole)?;
    let outage = Outage::of(&whole, &described, &args.without).map_err(|error| anyhow!("--without {error:#}"))?;
    let topology = outage.as_ref().map_or(&whole, |outage| &outage.remaining);

    let progress = Progress::timing("routing and verifying");
    let (tables, mut verdict) = if args.tables.is_empty() {
        judge_engines(&whole, outage.as_ref(), &options(&args)?)?
    } else {
        judge_tables(topology, &read_tables(&args.tables)?)?
    };
    verdict.cut_off = outage.as_ref().map(|outage| outage.cut_off.clone()).unwrap_or_default();

    if let Some(folder) = &args.dump {
        write_dumps(folder, topology, &tables)?;
    }
    drop(progress);
    verdict.notices.iter().for_each(|notice| tracing::warn!("{notice}"));
    print::print(&verdict, args.json, &mut std::io::stdout().lock())?;
    Ok(if verdict.is_fine() { ExitCode::SUCCESS } else { FOUND_A_PROBLEM.into() })
}

fn options(args: &Args) -> anyhow::Result<Options> {
    if let Some(name) = args.engine.iter().find(|name| !Engine::is_known(name.trim())) {
        bail!("unknown engine \"{}\"; use {}", text::quotable(name), Engine::ALL.map(Engine::name).join(", "));
    }
    let names = |engine: Engine| args.engine.iter().any(|name| name.trim().eq_ignore_ascii_case(engine.name()));
    if args.lfts_file.is_some() && !names(Engine::File) {
        bail!("--lfts-file is for --engine file; to verify tables as they are, use --tables");
    }
    let mut options = Options { engines: args.engine.clone(), ..Options::default() };
    if let Some(path) = &args.root_guid_file {
        let list = text::read(path, text::LIST).with_context(|| format!("cannot read {}", path.display()))?;
        options.root_guids = routing::read_guids(&path.to_string_lossy(), &list)?;
        if !names(Engine::UpDown) && !names(Engine::FatTree) {
            tracing::warn!("only the updn and ftree engines use root GUIDs");
        } else if options.root_guids.is_empty() {
            tracing::warn!("{} holds no GUID, so the roots are searched for", path.display());
        }
    }
    options.tables = args.lfts_file.clone().map(|path| read_tables(&[path])).transpose()?.map(Arc::new);
    Ok(options)
}
