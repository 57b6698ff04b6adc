//! One subnet manager for each subnet that a local port reaches.

use std::thread::JoinHandle;

use mad::{MadPort, PortError, PortState, PortStatus};
use port::owner::Poller;
use port::umad::UmadPort;
use sm::{Control, Outcome, Setup};

use super::fleet::{Load, Local, infiniband_ports};

struct Manager {
    guid: u64,
    load: Option<Load>,
    /// As `mlx4_0 port 1`.
    place: String,
    has_main_folder: bool,
    control: Control,
    thread: Option<JoinHandle<Result<Outcome, PortError>>>,
    result: Option<Result<Outcome, String>>,
}

impl Manager {
    fn outcome(&self) -> Option<Outcome> {
        self.result.as_ref().map_or_else(|| self.control.outcomes().pop(), |result| result.clone().ok())
    }

    fn join(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        let result = thread.join().unwrap_or_else(|_| Err(PortError::Failed("the subnet manager crashed".into())));
        self.result = Some(result.map_err(|error| format!("{}: {error}", self.place)));
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        self.control.stop();
        self.join();
    }
}

#[derive(Default)]
pub struct Managers {
    /// `None` while the subnet manager is switched off.
    setup: Option<Setup>,
    running: Vec<Manager>,
    /// What has been logged, so that a port that another manager holds is not reported at every try.
    complaints: Vec<String>,
}

impl Managers {
    pub fn configure(&mut self, setup: Option<Setup>) {
        match &setup {
            Some(setup) => self.running.iter().for_each(|manager| manager.control.reload(setup.policy.clone())),
            None => self.stop(),
        }
        self.setup = setup;
    }

    pub fn is_enabled(&self) -> bool {
        self.setup.is_some()
    }

    /// Whether a manager is still finding out which ports its subnet has.
    pub fn is_starting(&mut self) -> bool {
        let has_ended = |manager: &&mut Manager| manager.thread.as_ref().is_some_and(JoinHandle::is_finished);
        self.running.iter_mut().filter(has_ended).for_each(Manager::join);
        let is_once = self.setup.as_ref().is_some_and(|setup| setup.once);
        self.running.iter().any(|manager| manager.thread.is_some() && (is_once || manager.outcome().is_none()))
    }

    /// Starts a manager on the next port that has link and QP0, and is in no managed subnet. Returns whether there was one.
    pub fn start_next(&mut self, locals: &[Local], poller: &Poller, ended: impl FnOnce() + Send + 'static) -> bool {
        let Some(mut setup) = self.setup.clone() else { return false };
        let outcomes = self.outcomes();
        let needs_one = |port: &PortStatus| {
            port.state != PortState::Down
                && !self.running.iter().any(|manager| manager.guid == port.guid)
                && !outcomes.iter().any(|outcome| outcome.has_port(port.guid))
        };
        let Some((local, port)) =
            infiniband_ports(locals).find(|(local, port)| needs_one(port) && local.without_qp0(port).is_none())
        else {
            return false;
        };

        let has_main_folder = !self.running.iter().any(|manager| manager.has_main_folder);
        if !has_main_folder {
            [&mut setup.cache, &mut setup.dumps]
                .into_iter()
                .flatten()
                .for_each(|f| f.push(format!("{:#018x}", port.guid)));
        }
        let (place, control) = (format!("{} port {}", local.device.name, port.number), Control::default());
        let (opened, steering, span) =
            (open(local, port.number, poller), control.clone(), tracing::error_span!("sm", on = %place));
        let thread = std::thread::Builder::new().name("sm".into()).spawn(move || {
            let _span = (!has_main_folder).then(|| span.entered());
            let result = opened.and_then(|mut port| sm::run(&mut *port, &setup, &steering));
            ended();
            result
        });
        let result = thread.as_ref().err().map(|error| Err(format!("{place}: no thread for its manager: {error}")));
        self.running.push(Manager {
            guid: port.guid,
            load: local.ours,
            place,
            has_main_folder,
            control,
            thread: thread.ok(),
            result,
        });
        true
    }

    /// Forgets the managers that have failed, so that they are started again, and stops those whose port has been
    /// reset or is no longer InfiniBand.
    pub fn weed(&mut self, locals: &[Local]) {
        for failure in self.failures() {
            if !self.complaints.contains(&failure) {
                tracing::error!("{failure}");
                self.complaints.push(failure);
            }
        }
        self.complaints.drain(..self.complaints.len().saturating_sub(64));
        let is_there = |manager: &Manager| {
            infiniband_ports(locals).any(|(local, port)| (port.guid, local.ours) == (manager.guid, manager.load))
        };
        self.running.retain(|manager| manager.thread.is_some() && is_there(manager));
    }

    pub fn outcomes(&self) -> Vec<Outcome> {
        self.running.iter().filter_map(Manager::outcome).collect()
    }

    pub fn failures(&self) -> Vec<String> {
        self.running.iter().filter_map(|manager| manager.result.clone()?.err()).collect()
    }

    pub fn stop(&mut self) {
        self.running.iter().for_each(|manager| manager.control.stop());
        self.running.clear();
    }
}

fn open(local: &Local, port: u8, poller: &Poller) -> Result<Box<dyn MadPort>, PortError> {
    if local.ours.is_none() {
        return Ok(Box::new(UmadPort::open(&local.device.name, port)?));
    }
    let client = poller.connect().map_err(|error| PortError::Failed(error.to_string()))?;
    Ok(Box::new(client.open(Some(&local.device.name), Some(port))?))
}
