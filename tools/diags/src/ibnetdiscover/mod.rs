//! `ibnetdiscover`: the fabric as a topology file, a list, or its differences from a cached one.

mod diff;
pub mod topology;

use std::path::PathBuf;
use std::process::ExitCode;

use mad::NodeKind;

use super::names::{NameMap, Names};
use super::options::{Common, Settings};
use super::output::{OrFail, Outcome, Output};
use super::scan::chassis::Grouping;
use super::scan::{Scan, Scanner, cache};
use topology::Writer;

/// Discover the fabric and print it as a topology file
#[derive(clap::Args)]
pub struct Args {
    /// Write the topology here instead of to standard output
    topology_file: Option<PathBuf>,
    /// Add each port's speed, width and VL codes
    #[arg(short, long)]
    full: bool,
    /// Show each node as it is met
    #[arg(short, long)]
    show: bool,
    /// List the nodes
    #[arg(short, long, overrides_with_all = ["adapters", "switches", "routers"])]
    list: bool,
    /// List the adapters
    #[arg(short = 'H', long = "Hca_list", overrides_with_all = ["switches", "routers"])]
    adapters: bool,
    /// List the switches
    #[arg(short = 'S', long = "Switch_list", overrides_with = "routers")]
    switches: bool,
    /// List the routers
    #[arg(short = 'R', long = "Router_list")]
    routers: bool,
    /// Group the nodes by chassis
    #[arg(short, long)]
    grouping: bool,
    /// Print one line for each port
    #[arg(short, long)]
    ports: bool,
    /// Report the length of the longest route
    #[arg(short, long = "max_hops")]
    max_hops: bool,
    /// Also save the fabric in this binary file
    #[arg(long, value_name = "FILE")]
    cache: Option<PathBuf>,
    /// Take the fabric from a file of --cache
    #[arg(long, value_name = "FILE")]
    load_cache: Option<PathBuf>,
    /// Print the differences from a file of --cache
    #[arg(long, value_name = "FILE")]
    diff: Option<PathBuf>,
    /// What --diff compares
    #[arg(long, value_name = "KEYS", value_delimiter = ',', ignore_case = true, action = clap::ArgAction::Set, num_args = 1, default_value = "sw,ca,router,port")]
    diffcheck: Vec<diff::Check>,
    #[command(flatten)]
    scanner: Scanner,
    #[command(flatten)]
    names: NameMap,
    #[command(flatten)]
    common: Common,
}

pub fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    args.scanner.narrate = args.show;
    args.common.run("ibnetdiscover", |settings, out| report(&args, settings, out))
}

/// The whole fabric, failing as `ibnetdiscover` does.
pub fn discover(scanner: &Scanner, settings: &Settings, out: &mut Output) -> Outcome<Scan> {
    let mut port = client::open(&settings.selector).or_fail("discover failed\n")?;
    scanner.whole(&mut settings.session(&mut *port)?, settings, out).or_fail("discover failed\n")
}

fn report(args: &Args, settings: &Settings, out: &mut Output) -> Outcome {
    let names = args.names.load(out);
    let old = args.diff.as_deref().map(cache::load).transpose();
    let old = old.or_fail("loading cached fabric for diff failed\n")?;
    let scan = match &args.load_cache {
        Some(file) => cache::load(file).or_fail("loading cached fabric failed\n")?,
        None => discover(&args.scanner, settings, out)?,
    };

    let kinds =
        [(args.adapters, NodeKind::Adapter), (args.switches, NodeKind::Switch), (args.routers, NodeKind::Router)];
    let listed = kinds.into_iter().filter(|(chosen, _)| !args.ports && (*chosen || args.list));
    let listed: Vec<_> = listed.map(|(_, kind)| kind).collect();
    let mut writer = Writer::new(&names, args.full);
    match old.filter(|_| listed.is_empty() && !args.ports) {
        Some(old) => diff::write(&mut writer, &old, &scan, &args.diffcheck, out),
        None => {
            if args.ports {
                print_ports(&scan, &names, out);
            } else if listed.is_empty() {
                writer.grouping = args.grouping.then(|| Grouping::of(&scan));
                writer.file(&scan, args.max_hops);
            } else {
                listed.iter().flat_map(|kind| scan.nodes_of(*kind)).for_each(|node| writer.list(node));
            }
            describe(&scan, &listed, &writer, out);
        }
    }

    // Unlike stock we open the file last, so that a failed scan leaves the earlier one whole.
    match &args.topology_file {
        Some(path) => fabric::store::save(path, writer.text.as_bytes())
            .or_fail(format_args!("can't open file {} for writing", path.display()))?,
        None => write!(out, "{}", writer.text),
    }
    if let Some(path) = &args.cache {
        // PortInfo shows the M_Key, at protection level 0 even to one who did not give it.
        let has_keys = scan.nodes().flat_map(|node| node.all_ports()).any(|port| port.info.m_key() != 0);
        let save = if has_keys || settings.m_key != 0 { fabric::store::save_private } else { fabric::store::save };
        save(path, &cache::encode(&scan)).or_fail("caching ibnetdiscover data failed\n")?;
    }
    Ok(())
}

fn describe(scan: &Scan, listed: &[NodeKind], writer: &Writer, out: &mut Output) {
    out.set("origin", super::dump::guid(scan.origin().guid()));
    out.list("nodes");
    for node in scan.nodes() {
        if listed.is_empty() || node.info.kind().is_some_and(|kind| listed.contains(&kind)) {
            out.push("nodes", || {
                let mut json = node.json(writer.names, node.all_ports());
                if let Some(grouping) = &writer.grouping {
                    json["chassis"] = grouping.places.get(&node.index).map(|place| place.0).into();
                }
                json
            });
        }
    }
}

fn print_ports(scan: &Scan, names: &Names, out: &mut Output) {
    let end = |port: super::scan::PortRef| {
        let kind = port.node.kind_among(["CA", "SW", "RT"]);
        format!("{kind} {:5} {:2} {:#018x}", port.shown_lid(), port.number, port.guid)
    };
    for port in scan.nodes().flat_map(|node| node.ports().rev()) {
        let ((width, speed), name) = (port.short_rate(), port.node.name(names));
        write!(out, "{} {width} {speed}", end(port));
        match port.peer() {
            Some(peer) => {
                writeln!(out, " - {} ( '{name}' - '{}' )", end(peer), peer.node.name(names))
            }
            None => writeln!(out, "{:36}'{name}'", ""),
        }
    }
}
