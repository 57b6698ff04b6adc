//! `iblinkinfo`: the state, rate and peer of every port.

use std::path::PathBuf;
use std::process::ExitCode;

use mad::NodeKind;
use mad::number::stock;

use super::names::{NameMap, Names};
use super::options::{Common, Settings, parse_sa_lid};
use super::output::{OrFail, Outcome, Output, ToolError};
use super::scan::link::NO_FAR_END;
use super::scan::scope::{Scope, Scoped};
use super::scan::{NodeRef, PortRef, Scan, Side, cache, difference};

/// Show the state, rate and peer of every port
#[derive(clap::Args)]
#[command(mut_arg("debug", |flag| flag.short(None)), mut_arg("port_guid", |flag| flag.alias("switch")))]
pub struct Args {
    /// With -D or -G, print every node that the scan met
    #[arg(short, long)]
    all: bool,
    /// How far from the first node to scan
    #[arg(short = 'n', long, value_parser = stock::whole::<u32>)]
    hops: Option<u32>,
    /// Print only the ports that are down
    #[arg(short, long)]
    down: bool,
    /// Print everything about a link on one line
    #[arg(short, long)]
    line: bool,
    /// Add each port's head-of-queue lifetime and VL stall count
    #[arg(short = 'p', long)]
    additional: bool,
    /// Print only switches
    #[arg(long, overrides_with = "cas_only")]
    switches_only: bool,
    /// Print only channel adapters
    #[arg(long)]
    cas_only: bool,
    /// Print the differences from a file of `ibnetdiscover --cache`
    #[arg(long, value_name = "FILE")]
    diff: Option<PathBuf>,
    /// What --diff compares
    #[arg(long, value_name = "KEYS", value_delimiter = ',', ignore_case = true, action = clap::ArgAction::Set, num_args = 1, default_value = "port,state")]
    diffcheck: Vec<Check>,
    /// Leave out the down ports that were also down in this file of `ibnetdiscover --cache`
    #[arg(long, value_name = "FILE")]
    filterdownports: Option<PathBuf>,
    /// The LID of the subnet administrator to ask
    #[arg(short = 's', long = "sm_port", value_name = "LID")]
    sm_port: Option<String>,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    names: NameMap,
    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Check {
    Port,
    State,
    Lid,
    Nodedesc,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.common.run("iblinkinfo", |settings, out| report(&args, settings, out))
}

fn report(args: &Args, settings: &Settings, out: &mut Output) -> Outcome {
    let sa_lid = parse_sa_lid(args.sm_port.as_deref())?;
    let mut port = client::open(&settings.selector).map_err(|error| ToolError::exit(1, error))?;
    let mut session = settings.session(&mut *port)?;
    let names = args.names.load(out);
    let load = |file: &Option<PathBuf>, purpose| {
        let scan = file.as_deref().map(cache::load).transpose();
        scan.or_fail(format_args!("loading cached fabric for {purpose} failed\n"))
    };
    let (old, known_down) = (load(&args.diff, "diff")?, load(&args.filterdownports, "filterdownports")?);
    let hops = args.hops.filter(|hops| *hops != 0);
    let Scoped { scan, port_guid } = args.scope.scan(&mut session, settings, sa_lid, hops, 1, out)?;

    let only = [(args.switches_only, NodeKind::Switch), (args.cas_only, NodeKind::Adapter)];
    let of_kind = |node: &NodeRef| only.iter().all(|(only, kind)| !only || node.info.kind() == Some(*kind));
    let chosen = port_guid.filter(|_| !args.all).map(|guid| {
        let missing = || ToolError::exit(1, format_args!("no such node has a port with GUID {guid:#018x}"));
        scan.node_with_port(guid).filter(of_kind).map(|node| node.guid()).ok_or_else(missing)
    });
    let chosen = chosen.transpose()?;
    let wanted = |node: &NodeRef| of_kind(node) && chosen.is_none_or(|guid| guid == node.guid());

    out.list(if old.is_some() { "differences" } else { "nodes" });
    let mut printer = Printer { args, names, known_down, out };
    let Some(old) = old else {
        scan.nodes().filter(wanted).for_each(|node| printer.node(node, None));
        return Ok(());
    };
    for node in old.nodes().filter(wanted) {
        match scan.node(node.guid()) {
            Some(now) => printer.compare(node, now),
            None => printer.node(node, Some(Side::Old)),
        }
    }
    for node in scan.nodes().filter(|node| wanted(node) && old.node(node.guid()).is_none()) {
        printer.node(node, Some(Side::New));
    }
    Ok(())
}

struct Printer<'a> {
    args: &'a Args,
    names: Names,
    known_down: Option<Scan>,
    out: &'a mut Output,
}

impl Printer<'_> {
    fn node(&mut self, node: NodeRef, side: Option<Side>) {
        let ports: Vec<_> = node.ports().filter(|port| !self.args.down || port.is_down()).collect();
        if ports.is_empty() {
            return;
        }
        self.heading(node, side);
        ports.iter().for_each(|port| self.port(*port, side));
        if side.is_none() {
            let shown: Vec<_> = ports.into_iter().filter(|port| !self.is_filtered(*port)).collect();
            self.out.push("nodes", || node.json(&self.names, shown.into_iter()));
        }
    }

    fn is_filtered(&self, port: PortRef) -> bool {
        let before = |scan: &Scan| Some(scan.node(port.node.guid())?.port(port.number)?.is_down());
        port.is_down() && self.known_down.as_ref().and_then(before) == Some(true)
    }

    fn heading(&mut self, node: NodeRef, side: Option<Side>) {
        if let Some(side) = side {
            self.out.push("differences", || difference(side, node, None, &self.names));
        }
        if self.args.line {
            return;
        }
        write!(self.out, "{}{}: ", side.map_or("", Side::prefix), node.kind_among(["CA", "Switch", "Router"]));
        if node.is_switch() {
            write!(self.out, "{:#018x} ", node.info.port_guid());
        }
        writeln!(self.out, "{}:", node.name(&self.names));
    }

    fn port(&mut self, port: PortRef, side: Option<Side>) {
        if self.is_filtered(port) {
            return;
        }
        let Self { args, names, out, .. } = self;
        if let Some(side) = side {
            out.push("differences", || difference(side, port.node, Some(port), names));
            write!(out, "{}", side.prefix());
        }
        match (args.line, port.node.is_switch()) {
            (true, _) => write!(out, "{:#018x} \"{:>30}\" ", port.guid, port.node.name(names)),
            (false, true) => write!(out, "      "),
            (false, false) => write!(out, "      {:#018x} ", port.guid),
        }
        write!(out, "{:6} {} =={}", port.shown_lid(), port.numbers(), port.condition());
        if args.additional && !port.is_down() {
            write!(out, " (HOQ:{} VL_Stall:{})", port.info.head_of_queue_life(), port.info.vl_stall_count());
        }
        let unknown = if port.is_down() { NO_FAR_END } else { "    \"Port not available\"" };
        writeln!(out, "==>  {}", port.far_end(args.line, names).as_deref().unwrap_or(unknown));
    }

    fn checks(&self, check: Check) -> bool {
        self.args.diffcheck.contains(&check)
    }

    fn compare(&mut self, old: NodeRef, new: NodeRef) {
        let both = [(Side::Old, old), (Side::New, new)];
        let renamed = self.checks(Check::Lid) && old.switch_lid().0 != new.switch_lid().0
            || self.checks(Check::Nodedesc) && old.description != new.description;
        let resized = old.info.port_count() != new.info.port_count();
        let changed: Vec<_> = (1..=old.info.port_count())
            .filter(|number| !resized && self.differ(old.port(*number), new.port(*number)))
            .collect();
        if renamed {
            both.iter().for_each(|(side, node)| self.heading(*node, Some(*side)));
        } else if resized || !changed.is_empty() {
            self.heading(old, None);
        }
        for (side, node) in both.into_iter().filter(|_| resized) {
            writeln!(self.out, "{}numports = {}", side.prefix(), node.info.port_count());
            self.out.push("differences", || difference(side, node, None, &self.names));
        }
        for number in changed {
            for (side, node) in both {
                node.port(number).into_iter().for_each(|port| self.port(port, Some(side)));
            }
        }
    }

    fn differ(&self, old: Option<PortRef>, new: Option<PortRef>) -> bool {
        let Some((old, new)) = old.zip(new) else {
            return self.checks(Check::Port) && old.is_some() != new.is_some();
        };
        let recabled = match (old.peer(), new.peer()) {
            (Some(before), Some(now)) => {
                before.guid != now.guid
                    || self.checks(Check::Lid) && before.lid != now.lid
                    || self.checks(Check::Nodedesc) && before.node.description != now.node.description
            }
            (before, now) => before.is_some() != now.is_some(),
        };
        self.checks(Check::Port) && recabled
            || self.checks(Check::State) && old.info.port_state() != new.info.port_state()
    }
}
