//! The main thread of `qpzero sm`: subnet managers on the ports of a service, a simulator or the kernel.

pub mod background;
mod config;
mod create;
pub(crate) mod metrics;
mod pid_file;
mod ports;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::thread;

use anyhow::bail;
use protocol::control::SubnetResult;
use sm::supervisor::{GLANCE, RESCAN, Supervisor};
use sm::{Config, Outcome, Setup};

pub use self::config::{ConfigSource, LoadedConfig, Override};
pub use self::create::create_config;
use self::pid_file::PidFile;
use self::ports::ManagedPorts;
pub(crate) use self::ports::local_ports;
use crate::control::{ControlServer, Managers, Reloaded, Reloader, result_of_forecast};
use crate::signals::Signals;

/// OpenSM's folders, for want of `OSM_CACHE_DIR` and `OSM_TMP_DIR`.
const CACHE_FOLDER: &str = "/var/cache/opensm";
const DUMP_FOLDER: &str = "/var/log";

pub struct Options {
    /// Whether the managers sweep once and end.
    pub once: bool,
    pub pid_file: Option<PathBuf>,
    /// The service's or simulator's. Without it, `QPZERO_SOCKET` counts.
    pub socket: Option<PathBuf>,
    /// Where to serve Prometheus metrics.
    pub metrics: Option<SocketAddr>,
}

/// The process's log, which signals concern too.
pub trait ManagerLog {
    /// Takes the settings of a reloaded configuration.
    fn configure(&self, config: &Config);

    /// Follows a file that logrotate has moved.
    fn reopen(&self);
}

/// Runs the managers on other threads, and supervises them and handles signals on this one. Returns each subnet's last
/// outcome, and what else is wrong.
pub fn run(
    options: &Options,
    mut config: LoadedConfig,
    log: &dyn ManagerLog,
) -> anyhow::Result<(Vec<Outcome>, Vec<String>)> {
    let mut setup = Setup {
        cache: Some(folder("OSM_CACHE_DIR", CACHE_FOLDER)),
        dumps: config.policy().config.dump_files_dir.clone().or_else(|| Some(folder("OSM_TMP_DIR", DUMP_FOLDER))),
        once: options.once,
        policy: config.policy().clone(),
    };
    let ports = managed_ports(options, &config)?;
    let this_thread = thread::current();
    let wake = move || this_thread.unpark();
    let signals = Signals::catch(wake.clone())?;
    let pid_file = options.pid_file.as_deref().map(PidFile::reserve).transpose()?;
    let (reloader, reloads) = Reloader::new(wake.clone());
    let mut managers = Supervisor::new(wake).holding_a_port();
    let socket = client::named_socket(options.socket.as_deref());
    let start_control = || ControlServer::start(socket.as_deref(), Managers { roster: managers.roster(), reloader });
    let _control = (!options.once).then(start_control).transpose()?;
    options.metrics.map(|address| metrics::serve(address, managers.roster())).transpose()?;
    managers.configure(Some(setup.clone()));

    let (mut is_settled, mut has_announced, mut known) = (false, false, Vec::new());
    while !signals.stop_requested() {
        if !managers.is_busy() {
            // Listing also fails while the service has too many clients. That is fatal only if the managers have ended too.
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
        } else if is_settled && options.once {
            break;
        }
        if signals.take_reopen() {
            log.reopen();
        }
        let mut reload = |is_dry_run| {
            let reloaded = config.reload(is_dry_run).map_err(|error| format!("{error:#}"));
            match &reloaded {
                _ if is_dry_run => {}
                Ok((policy, _)) => {
                    log.configure(&policy.config);
                    setup.policy = policy.clone();
                    managers.configure(Some(setup.clone()));
                }
                Err(error) => tracing::error!("the configuration stays as it was: {error}"),
            }
            reloaded.map(|(policy, changes)| Reloaded { changes, policy: Some(policy) })
        };
        if signals.take_reload() {
            // The log has the failure.
            let _ = reload(false);
        }
        for request in reloads.try_iter() {
            let answer = reload(request.is_dry_run);
            request.answer(answer);
        }
        thread::park_timeout(if is_settled { RESCAN } else { GLANCE });
    }
    managers.hand_over_and_stop();
    let mut problems = managers.problems();
    problems.extend((!is_settled).then(|| "stopped by a signal".into()));
    Ok((managers.outcomes(), problems))
}

/// What a manager would do on each subnet. It writes to no node and no file.
pub fn dry_run(options: &Options, config: &LoadedConfig) -> anyhow::Result<Vec<SubnetResult>> {
    let (ports, cache) = (managed_ports(options, config)?, folder("OSM_CACHE_DIR", CACHE_FOLDER));
    let subnets = sm::dry_run(&ports.list()?, &|port| ports.open(port), config.policy(), &cache)?;
    if subnets.is_empty() {
        bail!("no port has link and can run a subnet manager; `qpzero ibstat` shows the ports");
    }
    let result =
        |(outcome, forecast): (Outcome, _)| result_of_forecast(outcome.local_guid, sm::Role::Master.name(), forecast);
    Ok(subnets.into_iter().map(result).collect())
}

fn folder(variable: &str, default: &str) -> PathBuf {
    std::env::var_os(variable).filter(|name| !name.is_empty()).map_or(default.into(), PathBuf::from)
}

fn managed_ports(options: &Options, config: &LoadedConfig) -> anyhow::Result<ManagedPorts> {
    let any = client::Selector { socket: options.socket.clone(), ..client::Selector::default() };
    ManagedPorts::find(any, config.policy().config.guid)
}

fn announce_start(pid_file: Option<&PidFile>) -> anyhow::Result<()> {
    pid_file.map(PidFile::fill).transpose()?;
    if background::is_child() { background::detach() } else { Ok(()) }
}
