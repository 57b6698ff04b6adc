//! The main thread of `up`. It does whatever takes time, so that the polling thread never has to.

use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, bail};
use mad::{PortState, Time};
use protocol::{Deferred, Descriptors, Refusal, Reply};
use sm::supervisor::{self as managers, RESCAN};

use super::devices::{self, infiniband_ports, local_ports};
use super::loader::Loader;
use super::options::Options;
use super::report::Report;
use super::settings::Settings;
use super::systemd;
use crate::control::{ControlServer, Managers, ReloadRequest, Reloaded, Reloader};
use crate::listener::{self, Listener};
use crate::machine::Machine;
use crate::poller::{Features, Poller, PollerEvent};
use crate::server::DeferredRequest;
use crate::signals::Signals;

/// How often to look while waiting for a link.
const LINK_POLL: Duration = Duration::from_millis(50);

/// Starts the service, lets `work` run it, then stops its managers and gives its cards back.
pub fn run<T>(options: &Options, work: impl FnOnce(&mut Service) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let settings = Settings::read(options)?;
    let machine = &*options.machine()?;
    let [socket_group, verbs_group] = [&settings.config.socket_group, &settings.config.verbs_group]
        .map(|name| name.as_deref().map(listener::group_named).transpose());
    let (socket_group, verbs_group) = (socket_group?, verbs_group?);
    let groups: Vec<_> = socket_group.into_iter().chain(verbs_group).collect();
    let socket = options.socket_path()?.map(|path| Listener::bind(&path, &groups)).transpose()?;

    let (wake, inbox) = mpsc::channel();
    let (on_signal, on_event, on_request) = (wake.clone(), wake.clone(), wake.clone());
    let (reloader, reloads) = Reloader::new(move || drop(on_request.send(None)));
    let signals = Signals::catch(move || drop(on_signal.send(None)))?;
    let features = Features {
        kernel_too: !options.is_simulated(),
        reload: true,
        is_modelled: options.is_simulated(),
        verbs_group,
    };
    let poller = Poller::start(features, move |event| drop(on_event.send(Some(event))))?;
    let loader = Loader::new(machine, &poller);
    let mut service = Service {
        managers: managers::Supervisor::new(move || drop(wake.send(None))),
        control: None,
        reloader,
        reloads,
        socket: socket.as_ref().map(|socket| socket.path().into()),
        loader,
        mismatches: Vec::new(),
        in_force: Settings::default(),
        options,
        machine,
        poller: &poller,
        signals,
        inbox,
    };
    machine.model().map(|space| poller.show_model(space)).transpose()?;
    let metrics = options.metrics.or(settings.config.sm.metrics).filter(|_| !options.once);
    metrics.map(|address| crate::manager::metrics::serve(address, service.managers.roster())).transpose()?;
    service.configure(settings)?;
    if let Some(socket) = socket {
        poller.listen(socket)??;
    }
    systemd::notify("READY=1");
    let result = work(&mut service)?;
    systemd::notify("STOPPING=1");
    service.managers.hand_over_and_stop();
    // A successor would not start on faulty files.
    if service.signals.restart_follows()
        && let Ok(next) = Settings::read(options)
        && next.config.unmatched(&service.loader.cards()).is_empty()
    {
        service.loader.pass_on(&next.config);
    }
    service.loader.release()?;
    Ok(result)
}

/// A running service.
// The managers are the first field, so that dropping stops them before their cards are unloaded.
pub struct Service<'a> {
    managers: managers::Supervisor,
    /// While managers are to run.
    control: Option<ControlServer>,
    reloader: Reloader,
    reloads: mpsc::Receiver<ReloadRequest>,
    socket: Option<PathBuf>,
    loader: Loader<'a>,
    /// As of the last time that the config was read.
    mismatches: Vec<String>,
    in_force: Settings,
    options: &'a Options,
    machine: &'a dyn Machine,
    poller: &'a Poller,
    signals: Signals,
    /// `None` is a wake-up without an event.
    inbox: mpsc::Receiver<Option<PollerEvent>>,
}

impl Service<'_> {
    /// With [`Options::once`]: waits for links, lets the managers sweep, and reports what came of it.
    pub fn bring_up(&mut self) -> anyhow::Result<Report> {
        self.await_links()?;
        self.start_managers()?;
        self.await_other_managers()?;
        if self.signals.stop_requested() {
            self.managers.stop();
        } else {
            // The waiting may have changed the states of ports.
            self.start_managers()?;
        }
        let locals = self.loader.devices()?;
        let (outcomes, mut problems) = (self.managers.outcomes(), self.managers.problems());
        // A port that is known to lack QP0 is no failure of ours.
        if let Some((port, cause)) = self.managers.failures().find(|(port, _)| port.objection.is_none())
            && outcomes.is_empty()
        {
            bail!("{port}: {cause}");
        }
        if self.signals.stop_requested() {
            problems.push("stopped by a signal".into());
        } else if self.managers.is_enabled() && outcomes.is_empty() {
            let without_link = local_ports(&locals).into_iter().filter(|port| !port.has_link());
            problems.extend(without_link.map(|port| format!("{port} has no link; check its cable")));
        }
        problems.append(&mut self.mismatches);
        let lost = self.loader.names().filter(|name| !locals.iter().any(|local| local.device.name == *name));
        problems.extend(lost.map(|name| format!("{name} has failed; see the log")));
        if locals.is_empty() {
            problems.push("no driver has a card; load the kernel's, or set driver = \"vfio\" in the config".into());
        }
        Ok(Report::new(&locals, self.options.is_simulated(), outcomes, problems))
    }

    /// Waits until each subnet has its manager, and reports. `None` if a signal has stopped the service already.
    pub fn first_sweep(&mut self) -> anyhow::Result<Option<Report>> {
        if self.signals.stop_requested() {
            return Ok(None);
        }
        self.start_managers()?;
        let problems = [self.managers.problems(), self.mismatches.clone()].concat();
        Ok(Some(Report::new(&self.loader.devices()?, self.options.is_simulated(), self.managers.outcomes(), problems)))
    }

    /// Runs until a signal.
    pub fn serve(&mut self) -> anyhow::Result<()> {
        while !self.signals.stop_requested() {
            self.start_managers()?;
            self.pause(RESCAN)?;
        }
        Ok(())
    }

    /// Returns once each subnet has its manager.
    fn start_managers(&mut self) -> anyhow::Result<()> {
        while !self.signals.stop_requested() {
            let open = |port: &_| devices::open(port, self.poller);
            if !self.managers.is_busy() && self.managers.tend(&local_ports(&self.loader.devices()?), &open) {
                break;
            }
            self.pause(managers::GLANCE)?;
        }
        Ok(())
    }

    /// A port that we have just opened takes a while to train. One without a cable never does, so once any port has
    /// link, the others get a fifth of the time.
    fn await_links(&mut self) -> anyhow::Result<()> {
        let (mut end, grace) = (Time::now() + self.machine.link_training(), self.machine.link_training() / 5);
        while Time::now() < end && !self.signals.stop_requested() {
            let locals = self.loader.devices()?;
            let (down, up): (Vec<_>, Vec<_>) =
                infiniband_ports(&locals).partition(|(_, port)| port.state == PortState::Down);
            if down.is_empty() || (!up.is_empty() && !down.iter().any(|(local, _)| local.ours.is_some())) {
                break;
            }
            if !up.is_empty() {
                end = end.min(Time::now() + grace);
            }
            self.pause(LINK_POLL)?;
        }
        Ok(())
    }

    /// A port without QP0 depends on a manager elsewhere, which has yet to hear of it.
    fn await_other_managers(&mut self) -> anyhow::Result<()> {
        let end = Time::now() + self.machine.link_training();
        while self.managers.is_enabled() && Time::now() < end && !self.signals.stop_requested() {
            let locals = self.loader.devices()?;
            let mut dependent = local_ports(&locals).into_iter().filter(|port| port.objection.is_some());
            if dependent.all(|port| matches!(port.status.state, PortState::Down | PortState::Active)) {
                break;
            }
            self.pause(LINK_POLL)?;
        }
        Ok(())
    }

    /// Waits for an event or a signal, and handles it.
    fn pause(&mut self, longest: Duration) -> anyhow::Result<()> {
        // An earlier pause may have used up the signal's wake-up.
        if self.signals.stop_requested() {
            return Ok(());
        }
        let next_due = self.loader.next_due();
        match self.inbox.recv_timeout(longest.min(next_due - Time::now())).ok().flatten() {
            Some(PollerEvent::Deferred(DeferredRequest { request: Deferred::Reload, reply, .. })) => {
                let refused = |reason| Reply::Refused(Refusal::new(nix::libc::EINVAL, reason));
                reply.send(self.reload().map_or_else(refused, |_| Reply::Done), Descriptors::new());
            }
            Some(PollerEvent::CardFailed { name, cause, at }) => self.loader.failed(&name, &cause, at),
            Some(PollerEvent::Ended(error)) => return Err(error).context("the polling thread failed"),
            None => {}
        }
        if self.signals.take_reload() {
            // The log has the failure.
            let _ = self.reload();
        }
        while let Ok(request) = self.reloads.try_recv() {
            let answer = if request.is_dry_run { self.reread().map(|(_, reloaded)| reloaded) } else { self.reload() };
            request.answer(answer);
        }
        self.loader.load_due();
        Ok(())
    }

    fn reread(&self) -> Result<(Settings, Reloaded), String> {
        let next = self.in_force.reread(self.options).map_err(|error| format!("{error:#}"))?;
        let policy = next.manager.as_ref().map(|setup| setup.policy.clone());
        let changes = self.in_force.changes(&next);
        Ok((next, Reloaded { changes, policy }))
    }

    fn reload(&mut self) -> Result<Reloaded, String> {
        systemd::notify("RELOADING=1");
        let result = self
            .reread()
            .and_then(|(next, reloaded)| self.configure(next).map(|()| reloaded).map_err(|error| format!("{error:#}")));
        match &result {
            Ok(_) => tracing::info!("the config is reloaded"),
            Err(error) => tracing::error!("the config is not reloaded: {error}"),
        }
        systemd::notify("READY=1");
        result
    }

    fn configure(&mut self, settings: Settings) -> anyhow::Result<()> {
        let is_wanted = settings.manager.is_some() && !self.options.once;
        let managers = Managers { roster: self.managers.roster(), reloader: self.reloader.clone() };
        let start = || ControlServer::start(self.socket.as_deref(), managers);
        let opened = (is_wanted && self.control.is_none()).then(start).transpose()?;
        self.loader.configure(&settings.config)?;
        self.control = opened.or(self.control.take()).filter(|_| is_wanted);
        self.mismatches = self.loader.mismatches(&settings.config);
        self.mismatches.iter().for_each(|mismatch| tracing::error!("{mismatch}"));
        self.managers.configure(settings.manager.clone());
        self.in_force = settings;
        Ok(())
    }
}
