//! `qpzero ctl`: commands for a running `qpzero sm` or `qpzero up`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use client::control::{ControlPaths, ask};
use diags::progress::Progress;
use fabric::text::printable;
use protocol::control::{Command, LONGEST_WAIT, Reply, Request, Rerouted};

use crate::exit::{COULD_NOT_RUN, FOUND_A_PROBLEM, complain};

/// Tell a running subnet manager what to do
///
/// It talks to `qpzero sm` or `qpzero up` through the socket that QPZERO_CONTROL names. Without that, it finds the
/// manager that was started with the same OSM_CACHE_DIR or QPZERO_SOCKET, or else the system's. The exit status is 0 if
/// every subnet did as it was told, 1 if one did not, and 2 if no manager could be reached or none is master.
#[derive(clap::Args)]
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
}

#[derive(clap::Subcommand)]
enum Action {
    /// Route every subnet afresh, and say how many table entries moved
    ///
    /// Otherwise a manager keeps the routes in service, and changes only those that it must. The command returns once
    /// the new tables are in the switches.
    Reroute,
}

pub fn run(Args { action, json, timeout, socket }: Args) -> anyhow::Result<ExitCode> {
    let command = match action {
        Action::Reroute => Command::Reroute,
    };
    let paths = ControlPaths::new(client::named_socket(socket.as_deref()).as_deref());
    let progress = Progress::timing("waiting for the manager");
    let reply = ask(&paths, &Request { command, timeout })?;
    drop(progress);
    match reply {
        Reply::Rerouted(subnets) => print_rerouted(&subnets, json),
        Reply::Refused(reason) => bail!("{}", printable(&reason)),
    }
}

fn print_rerouted(subnets: &[Rerouted], as_json: bool) -> anyhow::Result<ExitCode> {
    let mut out = io::stdout().lock();
    if as_json {
        let moved: usize = subnets.iter().filter_map(|subnet| subnet.moved).sum();
        writeln!(out, "{:#}", serde_json::json!({ "moved": moved, "subnets": subnets }))?;
    }
    for Rerouted { port_guid, moved, problems, .. } in subnets {
        let subnet = format!("subnet of port {}", printable(port_guid));
        if let Some(moved) = moved.filter(|_| !as_json) {
            writeln!(out, "{moved} entries moved in the {subnet}")?;
        }
        problems.iter().for_each(|problem| complain(format!("{subnet}: {}", printable(problem))));
    }
    let has_tried = |subnet: &Rerouted| subnet.moved.is_some() || subnet.role == sm::Role::Master.name();
    Ok(ExitCode::from(match subnets.iter().any(has_tried) {
        false => COULD_NOT_RUN,
        true if subnets.iter().all(|subnet| subnet.problems.is_empty()) => 0,
        true => FOUND_A_PROBLEM,
    }))
}
