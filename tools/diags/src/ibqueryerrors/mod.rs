//! `ibqueryerrors`: every port whose error counters are above their thresholds.

mod collect;
mod limits;
mod print;

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use mad::sa::{self, PathRecord};
use mad::{NodeKind, method};

use super::names::NameMap;
use super::options::{Common, Settings};
use super::output::{FAILED, Failure, OrFail, Outcome, Output};
use super::scan::scope::{Scope, Scoped};
use super::session::{Session, Unanswered};
use collect::Collector;
use limits::{Limits, Suppressed};
use print::Printer;

/// How many nodes' counters are held at once.
const NODES_AT_ONCE: usize = 1024;

/// Report the ports whose error counters are above their thresholds
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    suppressed: Suppressed,
    /// Lines of Counter=highest [default: /etc/infiniband-diags/error_thresholds]
    #[arg(long, value_name = "FILE")]
    threshold_file: Option<PathBuf>,
    /// Add each reported port's link
    #[arg(short, long)]
    report_port: bool,
    /// Add each reported port's traffic
    #[arg(long)]
    data: bool,
    /// Add the causes of discards and receive errors
    #[arg(long)]
    details: bool,
    /// Print every port's traffic instead of errors
    #[arg(long)]
    counters: bool,
    /// Check switches
    #[arg(long)]
    switch: bool,
    /// Check channel adapters
    #[arg(long)]
    ca: bool,
    /// Check routers
    #[arg(long)]
    router: bool,
    /// Clear the error counters after reading them
    #[arg(short = 'k', long)]
    clear_errors: bool,
    /// Clear the traffic counters after reading them
    #[arg(short = 'K', long)]
    clear_counts: bool,
    /// Use SL 0 instead of asking the subnet administrator
    #[arg(long)]
    skip_sl: bool,
    #[arg(short = 'R', long = "GNDN", hide = true)]
    obsolete: bool,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    names: NameMap,
    #[command(flatten)]
    common: Common,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.common.run("ibqueryerrors", |settings, out| report(&args, settings, out))
}

fn report(args: &Args, settings: &Settings, out: &mut Output) -> Outcome {
    let (device, number) = settings.port_name();
    let mut port =
        client::open(&settings.selector).or_fail(format_args!("Failed to open port; {device}:{number}\n"))?;
    let mut session = Session::new(&mut *port, settings)?;
    let names = args.names.load(out);
    let limits = Limits::load(args.threshold_file.as_deref(), &args.suppressed, out);
    let Scoped { scan, port_guid } = args.scope.scan(&mut session, settings, None, None, FAILED, out)?;

    let mut nodes: Vec<_> = match port_guid {
        None => scan.nodes().collect(),
        Some(guid) => {
            let missing = || Failure::exit(1, format_args!("no node has a port with GUID {guid:#018x}"));
            vec![scan.node_with_port(guid).ok_or_else(missing)?]
        }
    };
    let kinds = [(args.ca, NodeKind::Adapter), (args.switch, NodeKind::Switch), (args.router, NodeKind::Router)];
    if kinds.iter().any(|(chosen, _)| *chosen) {
        nodes.retain(|node| kinds.iter().any(|(chosen, kind)| *chosen && node.info.kind() == Some(*kind)));
    }
    let levels = if args.skip_sl { Ok(HashMap::new()) } else { service_levels(&mut session, port_guid) };
    let levels = levels.unwrap_or_else(|cause| {
        out.incomplete(format_args!("{cause}; trying SL 0, as --skip-sl does"));
        HashMap::new()
    });

    session.is_quiet = true;
    let mut collector = Collector { args, limits: &limits, levels, session };
    let mut printer = Printer::new(args, &limits, names, out);
    for nodes in nodes.chunks(NODES_AT_ONCE) {
        collector.collect(nodes).iter().for_each(|node| printer.node(node));
    }
    printer.summary();
    Ok(())
}

/// The SL by which each LID is reached, from the paths to one port or to all.
fn service_levels(session: &mut Session, port_guid: Option<u64>) -> Result<HashMap<u16, u8>, String> {
    let (to, request) = session.path_query(None, port_guid.unwrap_or(0))?;
    let wanted = request.payload::<PathRecord>().with_path_count(1).with_reversible(true);
    let mask = PathRecord::SGID | PathRecord::PATH_COUNT | PathRecord::REVERSIBLE;
    let mask = mask | port_guid.map_or(0, |_| PathRecord::DGID);

    // Stock allows this long for so large an answer (`DEFAULT_HALF_WORLD_PR_TIMEOUT`).
    let usual = session.pipeline.patience;
    session.pipeline.patience.timeout = usual.timeout.max(Duration::from_secs(3));
    session.pipeline.patience.retries = 0;
    let answer = session.pipeline.ask(to, sa::request(method::GET_TABLE, &wanted, mask));
    session.pipeline.patience = usual;

    let failed = |cause: Unanswered| format!("the subnet administrator at LID {}: {cause}", to.lid);
    let answer = answer.map_err(|error| error.to_string())?.ok_or_else(|| failed(Unanswered::TimedOut))?;
    match answer.packet().status() {
        0 => Ok(sa::table(&answer.bytes).map(|path: PathRecord| (path.dlid(), path.sl())).collect()),
        status => Err(failed(Unanswered::Status(status))),
    }
}
