//! `qpzero ctl`: commands for a running `qpzero sm` or `qpzero up`.

pub mod results;
mod status;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use client::control::{ControlPaths, ask};
use diags::progress::Progress;
use fabric::names::NodeNames;
use fabric::text::printable;
use protocol::control::{Command, LONGEST_WAIT, Reply, Request};
use serde_json::Value;

use crate::names::NameArgs;

/// Ask a running subnet manager, or tell it what to do
///
/// It talks to `qpzero sm` or `qpzero up` through the socket that QPZERO_CONTROL names. Without that, it finds the
/// manager that was started with the same OSM_CACHE_DIR or QPZERO_SOCKET, or else the system's. A command returns once its
/// effect is in the switches. The exit status is 0 if every subnet did as it was told, 1 if one did not, and 2 if no
/// manager could be reached, none is master, or a name is wrong.
#[derive(clap::Args)]
#[command(mut_arg("node_name_map", |flag| flag.global(true)))]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    /// How long to wait for the result. The manager finishes its work regardless
    #[arg(long, global = true, value_name = "SECONDS", default_value_t = 600)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=LONGEST_WAIT))]
    timeout: u64,
    /// The socket of the service or simulator that the manager was given [default: $QPZERO_SOCKET]
    #[arg(long, global = true, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Change nothing, and tell which links would restart, which P_Keys would change and how many routes would move
    #[arg(long, global = true)]
    dry_run: bool,
    #[command(flatten)]
    names: NameArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show each subnet's manager, its last sweep, and what is drained, damped or not Active
    ///
    /// The exit status is 1 if a subnet that this manager should run is not wholly up.
    Status,
    /// Route every subnet afresh, and say how many table entries moved
    ///
    /// Otherwise a manager keeps the routes in service, and changes only those that it must.
    Reroute,
    /// Read the configuration again, as on SIGHUP, and say what changed or why it is refused
    Reload,
    /// Move all traffic off switches or links, until they are undrained
    ///
    /// Their links stay Active, and a drained switch stays reachable. A drain lasts over a reboot of the switch and a
    /// restart of the manager, and standbys learn of it. One that would cut a host off is refused.
    Drain(Targets),
    /// Let drained switches or links carry traffic again; they need not be present
    Undrain(Targets),
    /// Give each subnet to its best standby now
    ///
    /// This manager stays standby until it restarts or that master dies.
    Handover,
}

#[derive(clap::Args)]
struct Targets {
    /// A switch, by its id, GUID, description or mapped name; with [PORT], the link in that port
    #[arg(required = true, value_name = "NODE[PORT]")]
    names: Vec<String>,
}

impl Targets {
    /// The manager may have another map, or none, so mapped names go to it as GUIDs.
    fn unmapped(self, map: &NodeNames) -> Vec<String> {
        let unmap = |name: String| match (map.guid_of(&name), sm::split_port(&name)) {
            (Some(guid), _) => format!("{guid:#018x}"),
            (None, (node, port)) => match map.guid_of(node) {
                Some(guid) => format!("{guid:#018x}[{}]", port.unwrap_or(0)),
                None => name,
            },
        };
        self.names.into_iter().map(unmap).collect()
    }
}

pub fn run(Args { action, json, timeout, socket, dry_run, names }: Args) -> anyhow::Result<ExitCode> {
    let (names, is_reload) = (names.load()?, matches!(action, Action::Reload));
    let command = match action {
        Action::Status => Command::Status,
        Action::Reroute => Command::Reroute,
        Action::Reload => Command::Reload,
        Action::Drain(targets) => Command::Drain(targets.unmapped(&names)),
        Action::Undrain(targets) => Command::Undrain(targets.unmapped(&names)),
        Action::Handover => Command::Handover,
    };
    let paths = ControlPaths::new(client::named_socket(socket.as_deref()).as_deref());
    let progress = Progress::timing("waiting for the manager");
    let mut reply = serde_json::to_value(ask(&paths, &Request { command, timeout, dry_run })?)?;
    drop(progress);
    prepare_texts(&mut reply, &names);
    match serde_json::from_value(reply)? {
        Reply::Status(subnets) => Ok(status::print(&subnets, json)?),
        Reply::Results(results) => Ok(results::print(&results, is_reload, json)?),
        Reply::Refused(reason) => bail!("{reason}"),
    }
}

/// Gives the nodes in every text their mapped names, and makes it safe to print.
fn prepare_texts(value: &mut Value, names: &NodeNames) {
    match value {
        Value::String(text) => *text = names.rename_in(&printable(text)),
        Value::Array(all) => all.iter_mut().for_each(|value| prepare_texts(value, names)),
        Value::Object(all) => all.values_mut().for_each(|value| prepare_texts(value, names)),
        _ => {}
    }
}
