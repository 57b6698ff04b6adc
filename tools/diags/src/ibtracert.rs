//! `ibtracert`: the path between two ports, by the switches' own tables (rdma-core infiniband-diags/ibtracert.c).

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use fabric::query::Target;
use fabric::text;
use fabric::trace::{Event, Hop, Tracer};
use mad::number::stock;
use serde_json::{Value, json};

use super::address::Form;
use super::names::NameMap;
use super::options::{Common, Routed, Settings};
use super::output::{OrFail, Outcome, Output, ToolError};
use super::{dump, stock_errors};

/// Show the path between two ports
#[derive(clap::Args)]
pub struct Args {
    /// The LID or port GUID (-G) to start from
    #[arg(required_unless_present = "ports_file")]
    source: Option<String>,
    /// The LID or port GUID (-G) to reach
    #[arg(required_unless_present = "ports_file")]
    destination: Option<String>,
    /// Follow the tables even if the destination does not answer
    #[arg(short, long)]
    force: bool,
    /// Print only GUIDs and port numbers
    #[arg(short = 'n', long = "no_info")]
    brief: bool,
    /// Follow this multicast LID
    #[arg(short, long, value_parser = stock::whole::<u16>)]
    mlid: Option<u16>,
    /// Trace each pair of addresses in this file, one pair to a line
    #[arg(long, value_name = "FILE")]
    ports_file: Option<PathBuf>,
    #[command(flatten)]
    routed: Routed,
    #[command(flatten)]
    names: NameMap,
    #[command(flatten)]
    common: Common,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.common.run("ibtracert", |settings, out| report(&args, settings, out))
}

fn report(args: &Args, settings: &Settings, out: &mut Output) -> Outcome {
    let form = args.routed.form()?;
    let mut port = settings.open()?;
    let session = settings.session(&mut *port)?;
    let names = args.names.load(out);
    out.list("routes");
    let tracer =
        Tracer { session, name: Box::new(move |guid, description| names.of(guid, description)), force: args.force };
    let mut printer = Printer { args, tracer, form, out, hops: Vec::new() };
    match (&args.ports_file, &args.source, &args.destination) {
        (Some(file), ..) => printer.trace_file(file),
        (None, Some(source), Some(destination)) => {
            printer.trace(source, destination).or_fail("Failed to get route information")
        }
        _ => Err(ToolError::usage("a source and a destination are needed")),
    }
}

fn kind(hop: &Hop) -> &'static str {
    ["???", "ca", "switch", "router", "iwarp rnic"].get(usize::from(hop.node.node_type())).unwrap_or(&"???")
}

/// A port's LIDs and name, which end most lines.
fn tail(hop: &Hop) -> String {
    let first = hop.info.lid();
    format!("lid {first}-{} \"{}\"", u32::from(first) + (1 << hop.info.lmc()) - 1, hop.name)
}

/// The line for one end of a route.
fn end_line(hop: &Hop, role: &str, brief: bool) -> String {
    let (guid, port) = (hop.node.node_guid(), if hop.node.is_switch() { 0 } else { hop.entry });
    if brief {
        return format!("{role} {{{guid:#018x}}}[{port}]");
    }
    format!("{role} {} {{{guid:#018x}}} portnum {port} {}", kind(hop), tail(hop))
}

/// `exit` is the port by which a packet left the hop before.
fn hop_json(exit: Option<u8>, hop: &Hop) -> Value {
    json!({
        "from_port": exit,
        "port": if exit.is_none() && hop.node.is_switch() { 0 } else { hop.entry },
        "kind": hop.node.kind().map(|kind| super::scan::KINDS[kind as usize - 1]),
        "guid": dump::guid(hop.node.node_guid()),
        "port_guid": dump::guid(hop.node.port_guid()),
        "lid": hop.info.lid(),
        "name": hop.name,
    })
}

struct Printer<'a> {
    args: &'a Args,
    tracer: Tracer<'a>,
    form: Form,
    out: &'a mut Output,
    /// The route so far, for JSON.
    hops: Vec<Value>,
}

impl Printer<'_> {
    fn trace_file(&mut self, path: &Path) -> Outcome {
        let file = path.display();
        let content = text::read(path, text::LIST).or_fail(format_args!("cannot open ports-file {file}"))?;
        let mut pairs = 0;
        for (number, line) in text::lines(&content).filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
            let mut words = line.split_whitespace();
            let Some((source, destination)) = words.next().zip(words.next()) else {
                return Err(ToolError::stock(format_args!("ports-file, {file}, at line {number} contains bad data")));
            };
            self.trace(source, destination)
                .or_fail(format_args!("Failed to get route information at line {number}"))?;
            pairs += 1;
        }
        writeln!(self.out, "{pairs} lid/guid pairs processed from {file}");
        Ok(())
    }

    fn trace(&mut self, source: &str, destination: &str) -> Result<(), String> {
        let from = self.form.find(&mut self.tracer.session, source)?;
        let to = self.form.find(&mut self.tracer.session, destination)?;
        // The trace itself goes by directed route, so that it does not depend on the tables that it examines.
        let from = self
            .unicast(Target::default(), from.lid, false)
            .inspect_err(|_| stock_errors::ibwarn("get_route", "can't find a route to the src port"))
            .map_err(|cause| format!("no route from the local port to the source: {cause}"))?;
        let traced = match self.args.mlid {
            Some(mlid) => self.multicast(from, to, mlid),
            None => self.unicast(from, to.lid, true).map(drop),
        };
        if traced.is_err() {
            self.out.flush();
            let kind = if self.args.mlid.is_some() { "multicast route" } else { "route" };
            stock_errors::ibwarn("get_route", format_args!("can't find a {kind} from src to dest"));
        }
        let hops = std::mem::take(&mut self.hops);
        self.out.push(
            "routes",
            || json!({"source": source, "destination": destination, "complete": traced.is_ok(), "hops": hops}),
        );
        traced
    }

    /// Returns the directed route to `lid`. A route that is not `shown` is printed only with -v.
    fn unicast(&mut self, from: Target, lid: u16, shown: bool) -> Result<Target, String> {
        let Self { args, out, hops, .. } = self;
        let last = self.tracer.unicast(from, lid, |exit, hop| {
            let port = format!("{{{:#018x}}}[{}]", hop.node.port_guid(), hop.entry);
            match exit {
                None if shown => writeln!(out, "{}", end_line(hop, "From", args.brief)),
                Some(exit) if shown && args.brief => writeln!(out, "[{exit}] -> {port}"),
                Some(exit) if shown || args.common.basic.verbose > 0 => {
                    writeln!(out, "[{exit}] -> {} port {port} {}", kind(hop), tail(hop))
                }
                _ => {}
            }
            hops.extend(shown.then(|| hop_json(exit, hop)));
        })?;
        if shown {
            writeln!(out, "{}", end_line(&last, "To", args.brief));
        }
        Ok(last.route)
    }

    fn multicast(&mut self, from: Target, to: Target, mlid: u16) -> Result<(), String> {
        let (out, verbose) = (&mut *self.out, self.args.common.basic.verbose);
        let route = self.tracer.multicast(from, to, mlid, |event| {
            let (role, hop) = match event {
                Event::Expanding(hop) => ("processing", hop),
                Event::NewNode(hop) => ("new remote", hop),
                Event::Destination(hop) => ("found target", hop),
                Event::Unreadable(cause) => return out.warn(cause),
                Event::Loop(hop) => {
                    writeln!(out, "{}", end_line(hop, "ERR: circle discovered at", false));
                    return out.warn(format_args!("the multicast tree has a loop at \"{}\"", hop.name));
                }
            };
            if verbose > 0 {
                writeln!(out, "{}", end_line(hop, role, verbose == 1));
            }
        })?;
        let end = |hop: &Hop| format!("{} {:#x} port {} {}", kind(hop), hop.node.node_guid(), hop.entry, tail(hop));
        for (exit, hop) in &route {
            let (kind, guid, entry, lid) = (kind(hop), hop.node.node_guid(), hop.entry, hop.info.lid());
            match exit {
                None => writeln!(out, "From {}", end(hop)),
                Some(exit) if self.args.brief => writeln!(out, "[{exit}] -> {kind} {{{guid:#018x}}}[{entry}]"),
                Some(exit) => writeln!(out, "[{exit}] -> {kind} {guid:#x}[{entry}] lid {lid} \"{}\"", hop.name),
            }
            self.hops.push(hop_json(*exit, hop));
        }
        route.last().into_iter().for_each(|(_, last)| writeln!(out, "To {}", end(last)));
        Ok(())
    }
}
