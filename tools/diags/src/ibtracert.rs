//! `ibtracert`: the path between two ports, by the switches' own tables (rdma-core infiniband-diags/ibtracert.c).

mod multicast;
mod unicast;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use fabric::text;
use mad::attr::{NodeDescription, NodeInfo, PortInfo};
use serde_json::{Value, json};

use super::dump;
use super::names::{NameMap, Names};
use super::options::{Common, Routed, Settings};
use super::output::{Failure, OrFail, Outcome, Output};
use super::session::{Answer, Session, payload};
use super::stock_errors;
use super::target::{Form, Target};
use mad::number::stock;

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
    let session = Session::new(&mut *port, settings)?;
    let names = args.names.load(out);
    out.list("routes");
    let mut tracer = Tracer { args, session, names, form, out, hops: Vec::new() };
    match (&args.ports_file, &args.source, &args.destination) {
        (Some(file), ..) => tracer.trace_file(file),
        (None, Some(source), Some(destination)) => {
            tracer.trace(source, destination).or_fail("Failed to get route information")
        }
        _ => Err(Failure::usage("a source and a destination are needed")),
    }
}

/// A port on the way.
#[derive(Clone)]
struct Stop {
    route: Target,
    node: NodeInfo,
    /// Of port 0 on a switch.
    info: PortInfo,
    name: String,
    /// The port by which a packet enters.
    entry: u8,
}

impl Stop {
    fn kind(&self) -> &'static str {
        ["???", "ca", "switch", "router", "iwarp rnic"].get(usize::from(self.node.node_type())).unwrap_or(&"???")
    }

    /// Its LIDs and name, which end most lines.
    fn tail(&self) -> String {
        let first = self.info.lid();
        format!("lid {first}-{} \"{}\"", u32::from(first) + (1 << self.info.lmc()) - 1, self.name)
    }

    /// The line for one end of a route.
    fn as_end(&self, role: &str, brief: bool) -> String {
        let (guid, port) = (self.node.node_guid(), if self.node.is_switch() { 0 } else { self.entry });
        if brief {
            return format!("{role} {{{guid:#018x}}}[{port}]");
        }
        format!("{role} {} {{{guid:#018x}}} portnum {port} {}", self.kind(), self.tail())
    }

    /// `exit` is the port by which a packet left the stop before.
    fn json(&self, exit: Option<u8>) -> Value {
        json!({
            "from_port": exit,
            "port": if exit.is_none() && self.node.is_switch() { 0 } else { self.entry },
            "kind": self.node.kind().map(|kind| super::scan::KINDS[kind as usize - 1]),
            "guid": dump::guid(self.node.node_guid()),
            "port_guid": dump::guid(self.node.port_guid()),
            "lid": self.info.lid(),
            "name": self.name,
        })
    }
}

struct Tracer<'a> {
    args: &'a Args,
    session: Session<'a>,
    names: Names,
    form: Form,
    out: &'a mut Output,
    /// The route so far, for JSON.
    hops: Vec<Value>,
}

impl Tracer<'_> {
    fn trace_file(&mut self, path: &Path) -> Outcome {
        let file = path.display();
        let content = text::read(path, text::LIST).or_fail(format_args!("cannot open ports-file {file}"))?;
        let mut pairs = 0;
        for (number, line) in text::lines(&content).filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
            let mut words = line.split_whitespace();
            let Some((source, destination)) = words.next().zip(words.next()) else {
                return Err(Failure::stock(format_args!("ports-file, {file}, at line {number} contains bad data")));
            };
            self.trace(source, destination)
                .or_fail(format_args!("Failed to get route information at line {number}"))?;
            pairs += 1;
        }
        writeln!(self.out, "{pairs} lid/guid pairs processed from {file}");
        Ok(())
    }

    fn trace(&mut self, source: &str, destination: &str) -> Result<(), String> {
        let from = self.session.find(self.form, source)?;
        let to = self.session.find(self.form, destination)?;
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

    fn stop(&mut self, route: Target) -> Result<Stop, String> {
        let requests = [route.get::<NodeInfo>(0), route.get::<NodeDescription>(0), route.get::<PortInfo>(0)];
        let [node, description, info] = self.session.ask_together(requests);
        let read = || -> Answer<Stop> {
            let node: NodeInfo = payload(&node)?;
            let name = self.names.of(node.node_guid(), &payload(&description)?);
            Ok(Stop { route, node, info: payload(&info)?, name, entry: node.local_port() })
        };
        read().map_err(|cause| format!("the port at {route}: {cause}"))
    }

    /// The port at the other end of the cable in `exit`.
    fn beyond(&mut self, from: &Stop, exit: u8) -> Result<Stop, String> {
        match from.route.back().filter(|_| !from.node.is_switch()) {
            // A route does not continue through an adapter, so the way on from a distant one is back.
            Some((back, entry)) => Ok(Stop { entry, ..self.stop(back)? }),
            None => self.stop(from.route.then(exit, 0).ok_or("the route is longer than 63 hops: the tables loop")?),
        }
    }
}
