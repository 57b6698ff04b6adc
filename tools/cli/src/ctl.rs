//! `qpzero ctl`: commands for a running `qpzero sm` or `qpzero up`.

mod commands;
mod messages;
mod place;
mod server;

use std::io::{self, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{anyhow, bail};
use fabric::text::printable;

use self::messages::{Command, LONGEST_REPLY, LONGEST_WAIT, Reply, Request, Rerouted, SENDING};
use self::place::Places;
pub use self::server::Server;
use crate::cli::{COULD_NOT_RUN, FOUND_A_PROBLEM, complain};
use diags::progress::Progress;

/// Tell a running subnet manager what to do
///
/// It talks to `qpzero sm` or `qpzero up` through the socket that QPZERO_CONTROL names. Without that, it finds the
/// manager that was started with the same OSM_CACHE_DIR or QPZERO_SOCKET, or else the system's. The exit status is 0 if
/// every subnet did as it was told, 1 if one did not, and 2 if no manager could be reached or none is master.
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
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

pub fn run(Args { command, json, timeout, socket }: Args) -> anyhow::Result<ExitCode> {
    let (path, stream) = connect(&Places::new(client::named_socket(socket.as_deref()).as_deref()))?;
    let progress = Progress::timing("waiting for the manager");
    // A manager that refuses at once may close before this is written, and its reply is still there to read.
    let _ = messages::send(&stream, &Request { command, timeout });
    let reply = messages::receive(&stream, LONGEST_REPLY, Duration::from_secs(timeout) + SENDING);
    drop(progress);
    let path = path.display();
    match reply {
        Ok(Reply::Rerouted(subnets)) => print_rerouted(&subnets, json),
        Ok(Reply::Refused(reason)) => bail!("{}", printable(&reason)),
        Err(error) if error.kind() == ErrorKind::TimedOut => {
            bail!("the manager at {path} did not answer in {timeout} s")
        }
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            bail!("{path} is not the control socket of this qpzero; correct QPZERO_CONTROL, or restart the manager")
        }
        Err(_) => bail!("the manager at {path} ended before it answered; see its log"),
    }
}

fn connect(places: &Places) -> anyhow::Result<(PathBuf, UnixStream)> {
    let reach = |path: &Path| UnixStream::connect(path).map(|stream| (path.to_owned(), stream));
    let failure = |path: &Path, error: io::Error| {
        let remedy = match error.kind() {
            ErrorKind::PermissionDenied => "run as the manager's user",
            _ => "start `qpzero sm` or `qpzero up`, or set QPZERO_CONTROL as it was set for that",
        };
        anyhow!("no manager answers at {}: {error}; {remedy}", path.display())
    };
    if let Some(named) = &places.named {
        return reach(named).map_err(|error| failure(named, error));
    }
    let mut failures = Vec::new();
    for usual in &places.usual {
        match reach(usual).or_else(|error| places.stand_in(usual).and_then(|it| reach(&it)).map_err(|_| error)) {
            Ok(reached) => return Ok(reached),
            // There may well be a manager, and no other is meant.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(failure(usual, error)),
            Err(error) => failures.push(failure(usual, error)),
        }
    }
    let simulations = if places.is_open { places.of_simulations() } else { Vec::new() };
    let mut live: Vec<_> = simulations.iter().filter_map(|path| reach(path).ok()).collect();
    if live.len() > 1 {
        let paths: Vec<_> = live.iter().map(|(path, _)| path.display().to_string()).collect();
        bail!("several simulations have a manager; set QPZERO_CONTROL to one of {}", paths.join(", "));
    }
    let only = live.pop().inspect(|(path, _)| tracing::info!("asking the simulation's manager at {}", path.display()));
    only.ok_or_else(|| failures.remove(0))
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

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn a_simulation_is_asked_only_if_it_is_the_one_manager_and_none_was_meant() {
        let folder = tempfile::tempdir().unwrap();
        let (system, private) =
            (folder.path().join("control"), daemon::service::private_folder(folder.path()).unwrap());
        let reached = |is_open| {
            let places =
                Places { named: None, usual: vec![system.clone()], is_open, user_folder: folder.path().into() };
            connect(&places).map_or_else(|error| error.to_string(), |(path, _)| path.display().to_string())
        };
        let simulation = |name| UnixListener::bind(private.join(name)).unwrap();
        drop(simulation("sim-1.sock.ctl"));
        assert!(reached(true).starts_with("no manager answers"));
        let _only = simulation("sim-2.sock.ctl");
        assert!(reached(true).ends_with("sim-2.sock.ctl") && reached(false).starts_with("no manager answers"));
        let _another = simulation("sim-3.sock.ctl");
        assert!(reached(true).starts_with("several simulations"));
        let _real = UnixListener::bind(&system).unwrap();
        assert!(reached(true).ends_with("/control"));
    }
}
