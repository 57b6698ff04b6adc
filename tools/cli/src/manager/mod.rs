//! `qpzero sm`, which a link named `opensm` also runs.

mod background;
mod config;
mod create;
mod flags;
mod log;
mod long_only;
mod ports;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;

use anyhow::bail;
use background::PidFile;
pub use flags::Args;
use log::Log;
pub use long_only::respell;
use ports::Ports;
pub use ports::local_ports;
use sm::supervisor::{GLANCE, RESCAN, Supervisor};
use sm::{Outcome, Setup};

use crate::cli::FOUND_A_PROBLEM;
use crate::ctl;
use crate::signals::Signals;

/// OpenSM's folders, for want of `OSM_CACHE_DIR` and `OSM_TMP_DIR`.
const CACHE_FOLDER: &str = "/var/cache/opensm";
const DUMP_FOLDER: &str = "/var/log";

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (config, idle) = config::read(&args)?;
    if let Some(file) = &args.create_config {
        return create::run(file, &args, config, &idle);
    }
    if config.daemon && !background::is_child() {
        return background::start_child();
    }
    let log = Log::open(&config)?;
    let _log = tracing::dispatcher::set_default(&log.dispatch());
    let mut files = config::Files::load(config, idle)?;
    let folder = |variable: &str, default: &str| {
        std::env::var_os(variable).filter(|name| !name.is_empty()).map_or(default.into(), PathBuf::from)
    };
    let setup = Setup {
        cache: Some(folder("OSM_CACHE_DIR", CACHE_FOLDER)),
        dumps: files.policy().config.dump_files_dir.clone().or_else(|| Some(folder("OSM_TMP_DIR", DUMP_FOLDER))),
        once: args.once,
        policy: files.policy().clone(),
    };
    let (outcomes, problems) = manage(&args, setup, &log, &mut files)?;
    if !args.once {
        return Ok(ExitCode::SUCCESS);
    }
    if let Some(failure) = problems.first().filter(|_| outcomes.is_empty()) {
        bail!("{failure}");
    }
    let mut out = std::io::stdout().lock();
    for outcome in &outcomes {
        writeln!(out, "{outcome}")?;
        outcome.problems.iter().try_for_each(|line| writeln!(out, "  {line}"))?;
        outcome.inactive.iter().try_for_each(|line| writeln!(out, "  not Active: {line}"))?;
    }
    problems.iter().try_for_each(|line| writeln!(out, "{line}"))?;
    let up = problems.is_empty() && outcomes.iter().all(Outcome::is_up);
    Ok(if up { ExitCode::SUCCESS } else { ExitCode::from(FOUND_A_PROBLEM) })
}

/// Runs the managers on other threads, and tends them and serves signals on this one. Returns the last outcomes, and
/// what else is wrong.
fn manage(
    args: &Args,
    mut setup: Setup,
    log: &Log,
    files: &mut config::Files,
) -> anyhow::Result<(Vec<Outcome>, Vec<String>)> {
    let any = client::Selector { socket: args.socket.clone(), ..client::Selector::default() };
    let ports = Ports::find(any, setup.policy.config.guid)?;
    let this_thread = thread::current();
    let wake = move || this_thread.unpark();
    let signals = Signals::catch(wake.clone())?;
    let pid_file = args.pidfile.as_deref().map(PidFile::reserve).transpose()?;
    let mut managers = Supervisor::new(wake).holding_a_port();
    let socket = client::named_socket(args.socket.as_deref());
    let _control = (!args.once).then(|| ctl::Server::start(socket.as_deref(), managers.roster())).transpose()?;
    managers.configure(Some(setup.clone()));

    let _progress = args.once.then(|| diags::progress::Progress::timing("sweeping"));
    let (mut is_settled, mut has_announced, mut known) = (false, false, Vec::new());
    while !signals.stop_requested() {
        if !managers.is_busy() {
            // A service that is gone ends the managers too. One that is merely crowded does not.
            let listed = ports.list().map(|listed| known = listed);
            is_settled = managers.tend(&known, &|port| ports.open(port));
            if !managers.is_running() {
                listed?;
            }
        }
        if !has_announced && managers.has_started() {
            has_announced = true;
            announce_start(pid_file.as_ref())?;
        }
        if is_settled && !managers.has_started() {
            let failures: Vec<_> = managers.failures().map(|(port, cause)| format!("{port}: {cause}")).collect();
            bail!("no port can run a subnet manager\n  {}", failures.join("\n  "));
        } else if is_settled && args.once {
            break;
        }
        if signals.take_reopen() {
            log.reopen();
        }
        if signals.take_reload() {
            match files.reload(args) {
                Ok(policy) => {
                    log.configure(&policy.config);
                    setup.policy = policy;
                    managers.configure(Some(setup.clone()));
                }
                Err(error) => tracing::error!("the configuration stays as it was: {error:#}"),
            }
        }
        thread::park_timeout(if is_settled { RESCAN } else { GLANCE });
    }
    managers.stop();
    let mut problems = managers.problems();
    problems.extend((!is_settled).then(|| "stopped by a signal".into()));
    Ok((managers.outcomes(), problems))
}

fn announce_start(pid_file: Option<&PidFile>) -> anyhow::Result<()> {
    pid_file.map(PidFile::fill).transpose()?;
    if background::is_child() { background::detach() } else { Ok(()) }
}
