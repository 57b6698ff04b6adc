//! `ibqueryerrors`: every port whose error counters are above their thresholds.

mod limits;
mod print;

use std::path::PathBuf;
use std::process::ExitCode;

use fabric::counters::errors::{Collector, CountedNode, Wanted};
use mad::NodeKind;

use super::names::NameMap;
use super::options::{Common, Settings};
use super::output::{FAILED, OrFail, Outcome, Output, ToolError};
use super::scan::NodeRef;
use super::scan::scope::{Scope, Scoped};
use super::session::Timeouts;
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
    let mut session = settings.session(&mut *port)?;
    let names = args.names.load(out);
    let limits = Limits::load(args.threshold_file.as_deref(), &args.suppressed, out);
    let Scoped { scan, port_guid } = args.scope.scan(&mut session, settings, None, None, FAILED, out)?;

    let mut nodes: Vec<_> = match port_guid {
        None => scan.nodes().collect(),
        Some(guid) => {
            let missing = || ToolError::exit(1, format_args!("no node has a port with GUID {guid:#018x}"));
            vec![scan.node_with_port(guid).ok_or_else(missing)?]
        }
    };
    let kinds = [(args.ca, NodeKind::Adapter), (args.switch, NodeKind::Switch), (args.router, NodeKind::Router)];
    if kinds.iter().any(|(chosen, _)| *chosen) {
        nodes.retain(|node| kinds.iter().any(|(chosen, kind)| *chosen && node.info.kind() == Some(*kind)));
    }
    let service_levels = if args.skip_sl { Ok(Default::default()) } else { session.service_levels(port_guid) };
    let service_levels = service_levels.unwrap_or_else(|cause| {
        out.incomplete(format_args!("{cause}; trying SL 0, as --skip-sl does"));
        Default::default()
    });

    session.observer = settings.observer(Timeouts::LeftToCaller);
    let wanted = Wanted {
        thresholds: limits.checked.clone(),
        traffic_only: args.counters,
        traffic: args.data,
        causes: args.details,
        clear_errors: args.clear_errors,
        clear_traffic: args.clear_counts,
    };
    let mut collector = Collector { wanted, service_levels, session };
    let mut printer = Printer::new(args, &limits, names, out);
    for nodes in nodes.chunks(NODES_AT_ONCE) {
        collector.collect(nodes).iter().for_each(|node| printer.node(node));
    }
    printer.summary();
    Ok(())
}

impl CountedNode for NodeRef<'_> {
    fn known_ports(&self) -> impl Iterator<Item = u8> {
        self.all_ports().map(|port| port.number)
    }

    fn lid(&self, port: u8) -> u16 {
        self.port(port).or_else(|| self.all_ports().next()).map_or(0, |port| port.shown_lid())
    }

    fn port_count(&self) -> u8 {
        self.info.port_count()
    }

    fn has_enhanced_port_0(&self) -> bool {
        self.switch.enhanced_port_0()
    }
}
