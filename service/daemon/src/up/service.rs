//! The main thread of `up`. It does whatever takes time, so that the polling thread never has to.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, bail};
use daemon::owner::{News, Offers, Poller};
use daemon::service::Socket;
use mad::{PortState, Time};
use sm::supervisor::{self as managers, RESCAN};

use super::fleet::{self, Fleet, infiniband_ports, local_ports};
use super::machine::Machine;
use super::report::Report;
use super::{Args, Settings, systemd};
use crate::cli::FOUND_A_PROBLEM;
use crate::ctl;
use crate::signals::Signals;
use diags::progress::Progress;

/// How often to look while waiting for a link.
const GLANCE: Duration = Duration::from_millis(50);

pub fn run(args: &Args, machine: &dyn Machine, settings: Settings, socket: Option<Socket>) -> anyhow::Result<ExitCode> {
    let (wake, inbox) = mpsc::channel();
    let (on_signal, on_news) = (wake.clone(), wake.clone());
    let signals = Signals::catch(move || drop(on_signal.send(None)))?;
    let offers = Offers { kernel_too: !args.is_simulated(), reload: true };
    let poller = Poller::start(offers, move |news| drop(on_news.send(Some(news))))?;
    let fleet = Fleet::new(machine, &poller);
    let mut supervisor = Supervisor {
        managers: managers::Supervisor::new(move || drop(wake.send(None))),
        control: None,
        socket: socket.as_ref().map(|socket| socket.path().into()),
        fleet,
        mismatches: Vec::new(),
        in_force: Settings::default(),
        args,
        machine,
        poller: &poller,
        signals,
        inbox,
    };
    machine.model().map(|space| poller.show_model(space)).transpose()?;
    supervisor.configure(settings)?;
    if let Some(socket) = socket {
        poller.listen(socket)??;
    }
    systemd::notify("READY=1");
    let status = if args.once { supervisor.once()? } else { supervisor.serve()? };
    systemd::notify("STOPPING=1");
    supervisor.managers.stop();
    supervisor.fleet.release()?;
    Ok(status)
}

/// The managers come first, so that they are stopped before their cards are unloaded.
struct Supervisor<'a> {
    managers: managers::Supervisor,
    /// While managers are to run.
    control: Option<ctl::Server>,
    socket: Option<PathBuf>,
    fleet: Fleet<'a>,
    /// As of the last time that the config was read.
    mismatches: Vec<String>,
    in_force: Settings,
    args: &'a Args,
    machine: &'a dyn Machine,
    poller: &'a Poller,
    signals: Signals,
    /// `None` only ends a pause.
    inbox: mpsc::Receiver<Option<News>>,
}

impl Supervisor<'_> {
    fn once(&mut self) -> anyhow::Result<ExitCode> {
        let progress = Progress::timing("bringing the fabric up");
        self.await_links()?;
        self.start_managers()?;
        self.await_other_managers()?;
        drop(progress);
        if self.signals.stop_requested() {
            self.managers.stop();
        } else {
            // Ports have changed their states since.
            self.start_managers()?;
        }
        let locals = self.fleet.locals()?;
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
        let lost = self.fleet.names().filter(|name| !locals.iter().any(|local| local.device.name == *name));
        problems.extend(lost.map(|name| format!("{name} has failed; see the log")));
        if locals.is_empty() {
            problems.push("no driver has a card; load the kernel's, or set driver = \"vfio\" in the config".into());
        }
        let report = Report::new(&locals, self.args.is_simulated(), outcomes, problems);
        report.print(self.args.json)?;
        Ok(if report.is_up() { ExitCode::SUCCESS } else { ExitCode::from(FOUND_A_PROBLEM) })
    }

    fn serve(&mut self) -> anyhow::Result<ExitCode> {
        let mut has_reported = !self.args.json;
        while !self.signals.stop_requested() {
            self.start_managers()?;
            if !std::mem::replace(&mut has_reported, true) {
                let (outcomes, problems) =
                    (self.managers.outcomes(), [self.managers.problems(), self.mismatches.clone()].concat());
                Report::new(&self.fleet.locals()?, self.args.is_simulated(), outcomes, problems).print(true)?;
            }
            self.pause(RESCAN)?;
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Returns once each subnet has its manager.
    fn start_managers(&mut self) -> anyhow::Result<()> {
        while !self.signals.stop_requested() {
            let open = |port: &_| fleet::open(port, self.poller);
            if !self.managers.is_busy() && self.managers.tend(&local_ports(&self.fleet.locals()?), &open) {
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
            let locals = self.fleet.locals()?;
            let (down, up): (Vec<_>, Vec<_>) =
                infiniband_ports(&locals).partition(|(_, port)| port.state == PortState::Down);
            if down.is_empty() || (!up.is_empty() && !down.iter().any(|(local, _)| local.ours.is_some())) {
                break;
            }
            if !up.is_empty() {
                end = end.min(Time::now() + grace);
            }
            self.pause(GLANCE)?;
        }
        Ok(())
    }

    /// A port without QP0 depends on a manager elsewhere, which has yet to hear of it.
    fn await_other_managers(&mut self) -> anyhow::Result<()> {
        let end = Time::now() + self.machine.link_training();
        while self.managers.is_enabled() && Time::now() < end && !self.signals.stop_requested() {
            let locals = self.fleet.locals()?;
            let mut dependent = local_ports(&locals).into_iter().filter(|port| port.objection.is_some());
            if dependent.all(|port| matches!(port.status.state, PortState::Down | PortState::Active)) {
                break;
            }
            self.pause(GLANCE)?;
        }
        Ok(())
    }

    /// Waits for news, and sees to it.
    fn pause(&mut self, longest: Duration) -> anyhow::Result<()> {
        // An earlier pause may have used up the signal's wake-up.
        if self.signals.stop_requested() {
            return Ok(());
        }
        let next_revival = self.fleet.next_revival();
        match self.inbox.recv_timeout(longest.min(next_revival - Time::now())).ok().flatten() {
            Some(News::Reload(ticket)) => {
                let result = self.reload();
                self.poller.reloaded(ticket, result)?;
            }
            Some(News::CardFailed { name, cause, at }) => self.fleet.failed(&name, &cause, at),
            Some(News::Ended(error)) => return Err(error).context("the polling thread failed"),
            None => {}
        }
        if self.signals.take_reload() {
            // The log has the failure.
            let _ = self.reload();
        }
        self.fleet.revive();
        Ok(())
    }

    fn reload(&mut self) -> Result<(), String> {
        systemd::notify("RELOADING=1");
        let result = self
            .in_force
            .reread(self.args)
            .and_then(|settings| self.configure(settings))
            .map_err(|error| format!("{error:#}"));
        match &result {
            Ok(()) => tracing::info!("the config is reloaded"),
            Err(error) => tracing::error!("the config is not reloaded: {error}"),
        }
        systemd::notify("READY=1");
        result
    }

    fn configure(&mut self, settings: Settings) -> anyhow::Result<()> {
        let is_wanted = settings.manager.is_some() && !self.args.once;
        let start = || ctl::Server::start(self.socket.as_deref(), self.managers.roster());
        let opened = (is_wanted && self.control.is_none()).then(start).transpose()?;
        self.fleet.configure(&settings.config)?;
        self.control = opened.or(self.control.take()).filter(|_| is_wanted);
        self.mismatches = self.fleet.mismatches(&settings.config);
        self.mismatches.iter().for_each(|mismatch| tracing::error!("{mismatch}"));
        self.managers.configure(settings.manager.clone());
        self.in_force = settings;
        Ok(())
    }
}
