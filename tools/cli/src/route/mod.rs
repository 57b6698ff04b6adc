//! `qpzero route`: routes a topology, or checks existing tables, without touching a fabric.

mod outage;
mod room;
mod verdict;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use fabric::{Topology, text};
use routing::{Engine, MOST_ENTRIES, Options, TableDump, Tables, dump};

use crate::cli::FOUND_A_PROBLEM;
use diags::progress::Progress;
use outage::Outage;
use verdict::{Moves, Verdict};

/// More than one for each switch.
const MOST_FILES: usize = 1 << 16;

/// Route a topology offline and verify the result, or verify existing tables
#[derive(clap::Args)]
pub struct Args {
    /// A topology file, or a generated fabric such as fat-tree:36,2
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
    /// Verify the output of ibroute or dump_fts in these files or folders instead of routing
    #[arg(long, value_name = "PATH", num_args = 1.., conflicts_with_all = ["engine", "root_guid_file", "lfts_file"])]
    tables: Vec<PathBuf>,
    /// Write the fabric and its tables into this folder in OpenSM's formats
    #[arg(long, value_name = "FOLDER")]
    dump: Option<PathBuf>,
    /// Print the verdict as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let loaded = fabric::load(&args.topology)?;
    loaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    if !loaded.commands.is_empty() {
        tracing::warn!("the file's \"do\" lines are for the simulator, and have no effect here");
    }
    let mut whole = loaded.topology;
    routing::assign_lids(&mut whole, args.lmc)?;
    room::check(&whole)?;
    let outage = Outage::of(&whole, &args.without)?;
    let topology = outage.as_ref().map_or(&whole, |outage| &outage.remaining);

    let progress = Progress::timing("routing and verifying");
    let (tables, mut verdict) = if args.tables.is_empty() {
        let options = options(&args)?;
        let before = routing::route(&whole, &options, None)?;
        let after = outage.as_ref().map(|_| routing::route(topology, &options, Some(&before))).transpose()?;
        let mut verdict = Verdict::of_routes(topology, after.as_ref().unwrap_or(&before));
        if let Some(after) = &after {
            verdict.repair = Some(Moves::between(&whole, &before, topology, after));
            verdict
                .notices
                .splice(..0, before.notices.iter().filter(|notice| !after.notices.contains(notice)).cloned());
        }
        (after.unwrap_or(before).tables, verdict)
    } else {
        check_existing(topology, &read_tables(&args.tables)?)?
    };
    verdict.cut_off = outage.as_ref().map(|outage| outage.cut_off.clone()).unwrap_or_default();

    if let Some(folder) = &args.dump {
        write_dumps(folder, topology, &tables)?;
    }
    drop(progress);
    verdict.notices.iter().for_each(|notice| tracing::warn!("{notice}"));
    verdict.print(args.json, &mut std::io::stdout().lock())?;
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
        options.root_guids = routing::read_guids(&path.to_string_lossy(), &read(path, text::LIST)?)?;
        if !names(Engine::UpDown) && !names(Engine::FatTree) {
            tracing::warn!("only the updn and ftree engines use root GUIDs");
        } else if options.root_guids.is_empty() {
            tracing::warn!("{} holds no GUID, so the roots are searched for", path.display());
        }
    }
    options.tables = args.lfts_file.clone().map(|path| read_tables(&[path])).transpose()?.map(Arc::new);
    Ok(options)
}

fn read(path: &Path, kind: text::Kind) -> anyhow::Result<String> {
    text::read(path, kind).with_context(|| format!("cannot read {}", path.display()))
}

/// Reads files, and folders of them. A folder that OpenSM dumped into stands for its dump of tables.
fn read_tables(paths: &[PathBuf]) -> anyhow::Result<TableDump> {
    let mut all = TableDump::default();
    let mut pending: Vec<_> = paths.iter().rev().cloned().collect();
    let (mut files, mut entries) = (0, 0);
    while let Some(path) = pending.pop() {
        files += 1;
        ensure!(files <= MOST_FILES, "tables may be in {MOST_FILES} files and folders; do links lead in a circle?");
        if path.join(dump::LFTS).is_file() {
            pending.push(path.join(dump::LFTS));
        } else if path.is_dir() {
            let entries = path.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
            let mut entries = entries.with_context(|| format!("cannot list {}", path.display()))?;
            entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
            entries.sort_by_key(|entry| std::cmp::Reverse(entry.file_name()));
            pending.extend(entries.iter().map(|entry| entry.path()));
        } else {
            let dump = TableDump::parse(&path.to_string_lossy(), &read(&path, text::TABLES)?)?;
            entries += dump.entries();
            ensure!(entries <= MOST_ENTRIES, "{}: tables may have {MOST_ENTRIES} entries in all", path.display());
            all.merge(dump);
        }
    }
    Ok(all)
}

fn check_existing(topology: &Topology, dump: &TableDump) -> anyhow::Result<(Tables, Verdict)> {
    let dumped: std::collections::HashSet<_> = dump.switches().collect();
    let (found, lacking): (Vec<_>, Vec<_>) = topology.switches().partition(|(_, node)| dumped.contains(&node.guid));
    if found.is_empty() {
        bail!("none of the {} tables is for a switch of this topology; are both of one fabric?", dumped.len());
    }
    let tables = dump.tables(topology);
    let mut verdict = Verdict::new(topology, &routing::verify(topology, &tables));
    verdict.notices.extend(lacking.iter().map(|&(id, _)| format!("no table is given for {}", topology.node_name(id))));
    Ok((tables, verdict))
}

/// Writes all dumps under temporary names first, so that a failure leaves earlier dumps as they were.
fn write_dumps(folder: &Path, topology: &Topology, tables: &Tables) -> anyhow::Result<()> {
    type Writer<'a> = &'a dyn Fn(&mut dyn Write) -> std::io::Result<()>;
    let dumps: [(&str, Writer<'_>); 4] = [
        (dump::SUBNET_LIST, &|out| dump::subnet_list(topology, out)),
        (dump::FDBS, &|out| dump::fdbs(topology, tables, out)),
        (dump::LFTS, &|out| dump::lfts(topology, tables, out)),
        (dump::MULTICAST, &|out| dump::multicast(topology, &[], out)),
    ];
    let write_all = || -> std::io::Result<()> {
        fabric::store::make_folder(folder)?;
        let scratch = tempfile::tempdir_in(folder)?;
        for (name, write) in dumps {
            let mut file = BufWriter::new(File::create(scratch.path().join(name))?);
            write(&mut file)?;
            file.flush()?;
        }
        dumps.iter().try_for_each(|(name, _)| std::fs::rename(scratch.path().join(name), folder.join(name)))
    };
    write_all().with_context(|| format!("cannot write the dumps to {}", folder.display()))
}
