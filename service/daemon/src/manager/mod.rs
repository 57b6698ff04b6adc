//! The main thread of `qpzero sm`: subnet managers on the ports of a service, a simulator or the kernel.

pub mod background;
mod config;
mod create;
mod pid_file;
mod ports;

use std::path::PathBuf;
use std::thread;

use anyhow::bail;
use sm::supervisor::{GLANCE, RESCAN, Supervisor};
use sm::{Config, Outcome, Setup};

pub use self::config::{ConfigSource, LoadedConfig, Override};
pub use self::create::create_config;
use self::pid_file::PidFile;
use self::ports::ManagedPorts;
pub(crate) use self::ports::local_ports;
use crate::control::ControlServer;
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
    let folder = |variable: &str, default: &str| {
        std::env::var_os(variable).filter(|name| !name.is_empty()).map_or(default.into(), PathBuf::from)
    };
    let mut setup = Setup {
        cache: Some(folder("OSM_CACHE_DIR", CACHE_FOLDER)),
        dumps: config.policy().config.dump_files_dir.clone().or_else(|| Some(folder("OSM_TMP_DIR", DUMP_FOLDER))),
        once: options.once,
        policy: config.policy().clone(),
    };
    let any = client::Selector { socket: options.socket.clone(), ..client::Selector::default() };
    let ports = ManagedPorts::find(any, setup.policy.config.guid)?;
    let this_thread = thread::current();
    let wake = move || this_thread.unpark();
    let signals = Signals::catch(wake.clone())?;
    let pid_file = options.pid_file.as_deref().map(PidFile::reserve).transpose()?;
    let mut managers = Supervisor::new(wake).holding_a_port();
    let socket = client::named_socket(options.socket.as_deref());
    let _control = (!options.once).then(|| ControlServer::start(socket.as_deref(), managers.roster())).transpose()?;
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
        if signals.take_reload() {
            match config.reload() {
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
