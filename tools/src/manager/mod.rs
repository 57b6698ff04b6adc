//! `qpzero sm`, which a link named `opensm` also runs.

mod background;
mod config;
mod create;
mod flags;
mod log;
mod long_only;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::bail;
use background::PidFile;
pub use flags::Args;
use log::Log;
pub use long_only::respell;
use mad::{LinkLayer, MadPort, PortState};
use sm::{Control, Outcome, Setup};

use crate::cli::FOUND_A_PROBLEM;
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
    let outcomes = manage(&args, &setup, &log, &mut files)?;
    if !args.once {
        return Ok(ExitCode::SUCCESS);
    }
    let mut out = std::io::stdout().lock();
    for outcome in &outcomes {
        writeln!(out, "{outcome}")?;
        outcome.problems.iter().try_for_each(|line| writeln!(out, "  {line}"))?;
        outcome.inactive.iter().try_for_each(|line| writeln!(out, "  not Active: {line}"))?;
    }
    let up = outcomes.iter().all(Outcome::is_up);
    Ok(if up { ExitCode::SUCCESS } else { ExitCode::from(FOUND_A_PROBLEM) })
}

/// Runs the managers on other threads, and serves signals on this one.
fn manage(args: &Args, setup: &Setup, log: &Arc<Log>, files: &mut config::Files) -> anyhow::Result<Vec<Outcome>> {
    let this_thread = thread::current();
    let ports = open_ports(args, setup.policy.config.guid)?;
    let signals = Signals::catch({
        let this_thread = this_thread.clone();
        move || this_thread.unpark()
    })?;
    let pid_file = args.pidfile.as_deref().map(PidFile::reserve).transpose()?;

    let (control, done) = (Control::default(), AtomicBool::new(false));
    let dispatch = log.dispatch();
    let _progress = setup.once.then(|| crate::progress::Progress::timing("sweeping"));
    thread::scope(|scope| {
        let managers = scope.spawn(|| {
            let results = tracing::dispatcher::with_default(&dispatch, || sm::run_all(ports, setup, &control));
            done.store(true, Ordering::SeqCst);
            this_thread.unpark();
            results
        });
        let mut started = None;
        while !done.load(Ordering::SeqCst) && !managers.is_finished() {
            if started.is_none() && control.has_started() {
                started = Some(announce_start(pid_file.as_ref()));
            }
            if signals.stop_requested() || matches!(started, Some(Err(_))) {
                control.stop();
            }
            if signals.take_reopen() {
                log.reopen();
            }
            if signals.take_reload() {
                reload(args, files, log, &control);
            }
            thread::park_timeout(Duration::from_millis(if started.is_some() { 250 } else { 10 }));
        }
        let results = managers.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        started.transpose()?;
        Ok(results.into_iter().collect::<Result<_, _>>()?)
    })
}

fn announce_start(pid_file: Option<&PidFile>) -> anyhow::Result<()> {
    pid_file.map(PidFile::fill).transpose()?;
    if background::is_child() { background::detach() } else { Ok(()) }
}

fn reload(args: &Args, files: &mut config::Files, log: &Log, control: &Control) {
    match files.reload(args) {
        Ok(policy) => {
            log.configure(&policy.config);
            control.reload(policy);
        }
        Err(error) => tracing::error!("the configuration stays as it was: {error:#}"),
    }
}

/// The port with this GUID or, for 0, every InfiniBand port; those with a link come first.
fn open_ports(args: &Args, guid: u64) -> anyhow::Result<Vec<Box<dyn MadPort>>> {
    let any = port::Selector { socket: args.socket.clone(), ..port::Selector::default() };
    let devices = port::devices(&any)?;
    let ports = devices.iter().flat_map(|device| device.ports.iter().map(move |port| (device, port)));
    let mut ports: Vec<_> = ports.filter(|(_, port)| port.link_layer == LinkLayer::InfiniBand).collect();
    if ports.is_empty() {
        // Its error explains what there is instead.
        return Ok(vec![port::open(&any)?]);
    }
    if guid != 0 && ports.iter().all(|(_, port)| port.guid != guid) {
        let known = ports.iter().map(|(d, p)| format!("{:#018x} ({} port {})", p.guid, d.name, p.number));
        bail!("no local port has the GUID {guid:#018x}; choose from {}", known.collect::<Vec<_>>().join(", "));
    }
    ports.retain(|(_, port)| [0, port.guid].contains(&guid));
    ports.sort_by_key(|(_, port)| port.state == PortState::Down);
    if args.once && ports[0].1.state != PortState::Down {
        ports.retain(|(_, port)| port.state != PortState::Down);
    }
    let open = |(device, port): &(&mad::DeviceStatus, &mad::PortStatus)| {
        let (device, port) = (Some(device.name.clone()), Some(port.number));
        Ok(port::open(&port::Selector { device, port, ..any.clone() })?)
    };
    ports.iter().map(open).collect()
}
