//! One manager for each subnet that a host reaches, while its ports lose link, vanish and return, and while subnets
//! split and join.
//!
//! A manager belongs to its subnet, and moves with its files to whichever port still leads there. It does not move back.

mod instance;
mod ports;
mod survey;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use mad::Pace;
use mad::{PortError, PortState, Time};

use self::instance::Instance;
pub(crate) use self::instance::subfolder_name;
use self::ports::Ports;
pub use self::ports::{LocalPort, Open};
use self::survey::Survey;
use crate::store::Store;
use crate::{Control, Order, Outcome, Role, Setup};

/// How often to call [`Supervisor::tend`], and how often to ask [`Supervisor::is_busy`] while it is.
pub const RESCAN: Duration = Duration::from_secs(1);
pub const GLANCE: Duration = Duration::from_millis(10);
/// The pause before a port that failed is tried again. It is longer where each try costs a survey.
const RETRY: Duration = Duration::from_secs(2);
const SURVEYED_RETRY: Duration = Duration::from_secs(30);
/// How long two managers of ours may share a subnet. Their election settles who stays.
const ELECTION: Duration = Duration::from_secs(2);

/// How long a stop may wait for the sweep that hands over.
const LEAVING: Duration = Duration::from_secs(10);

type Wake = Arc<dyn Fn() + Send + Sync>;

/// The managers that run, for other threads.
#[derive(Clone, Default)]
pub struct Roster(Arc<Mutex<Members>>);

#[derive(Default)]
struct Members {
    running: Vec<Member>,
    is_settled: bool,
}

#[derive(Clone)]
pub struct Member {
    pub port: LocalPort,
    pub control: Control,
}

impl Roster {
    /// `None` while a manager is being started.
    pub fn members(&self) -> Option<Vec<Member>> {
        let members = self.lock();
        members.is_settled.then(|| members.running.clone())
    }

    /// Those that run now, though more may follow.
    pub fn running(&self) -> Vec<Member> {
        self.lock().running.clone()
    }

    fn lock(&self) -> MutexGuard<'_, Members> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Supervisor {
    /// `None` while no manager is to run.
    setup: Option<Setup>,
    holds_a_port: bool,
    ports: Ports,
    instances: Vec<Instance>,
    /// The surveys that found one of our managers on their subnet, so that their port needs none.
    surveys: Vec<Survey>,
    surveying: Option<JoinHandle<Survey>>,
    /// The first round of managers has been started. Until then every outcome is fresh.
    has_settled: bool,
    has_started: bool,
    roster: Roster,
    wake: Wake,
}

impl Supervisor {
    /// `wake` is called on another thread when there is something to tend.
    pub fn new(wake: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            setup: None,
            holds_a_port: false,
            ports: Ports::default(),
            instances: Vec::new(),
            surveys: Vec::new(),
            surveying: None,
            has_settled: false,
            has_started: false,
            roster: Roster::default(),
            wake: Arc::new(wake),
        }
    }

    /// While no port has link, a manager waits on one without, as OpenSM does.
    pub fn holding_a_port(self) -> Self {
        Self { holds_a_port: true, ..self }
    }

    /// Running managers take the policy. The first subnet keeps its files in the folders of `setup`, and each other in
    /// a subfolder named after a port's GUID.
    pub fn configure(&mut self, mut setup: Option<Setup>) {
        if let (Some(new), Some(old)) = (&mut setup, &self.setup) {
            new.policy.config.replace(&old.policy.config);
        }
        match &setup {
            Some(setup) => self.instances.iter().for_each(|instance| instance.control.reload(setup.policy.clone())),
            None => self.stop(),
        }
        self.setup = setup;
    }

    pub fn is_enabled(&self) -> bool {
        self.setup.is_some()
    }

    pub fn roster(&self) -> Roster {
        self.roster.clone()
    }

    /// Whether any manager has ever claimed its port.
    pub fn has_started(&self) -> bool {
        self.has_started || self.instances.iter().any(|instance| instance.control.has_started())
    }

    pub fn is_running(&self) -> bool {
        self.instances.iter().any(Instance::is_running)
    }

    /// Whether it is still finding out which ports a subnet has. Managers that sweep once take turns.
    pub fn is_busy(&self) -> bool {
        let is_starting = |instance: &Instance| self.is_once() || !instance.control.outcome_is(|_| true);
        self.surveying.as_ref().is_some_and(|thread| !thread.is_finished())
            || self
                .instances
                .iter()
                .any(|instance| instance.is_running() && !instance.has_ended() && is_starting(instance))
    }

    /// Stops and starts managers to suit these ports. Returns whether all is settled; if not, call it again as soon as
    /// it is no longer busy.
    pub fn tend(&mut self, ports: &[LocalPort], open: Open) -> bool {
        self.ports.update(ports);
        self.reap();
        let is_settled = !self.is_enabled() || !self.is_busy() && self.arrange(open);
        self.has_settled |= is_settled && self.is_enabled();
        let running = self.instances.iter().filter(|instance| instance.is_running());
        let members = running.map(|instance| Member { port: instance.port.clone(), control: instance.control.clone() });
        *self.roster.lock() = Members { running: members.collect(), is_settled };
        is_settled
    }

    /// The latest outcome of each subnet.
    pub fn outcomes(&self) -> Vec<Outcome> {
        let outcome = |instance: &Instance| match instance.is_running() {
            true => instance.control.outcomes().pop(),
            false => instance.last_outcome.clone().filter(|_| self.is_once()),
        };
        self.instances.iter().filter_map(outcome).collect()
    }

    /// The ports that were passed over, each with the reason.
    pub fn failures(&self) -> impl Iterator<Item = (&LocalPort, &str)> {
        self.ports.failures()
    }

    /// What is left undone for want of those ports: a sweep that broke off, or a link that nobody has made Active.
    pub fn problems(&self) -> Vec<String> {
        let broke_off = |port: &LocalPort| {
            self.instances.iter().any(|instance| instance.port.is(port) && instance.control.has_started())
        };
        let problem = |(port, cause): (&LocalPort, &str)| match port {
            _ if broke_off(port) => Some(format!("{port}: {cause}")),
            LocalPort { status, .. } if [PortState::Down, PortState::Active].contains(&status.state) => None,
            _ => Some(format!(
                "{port} is not Active, and cannot run a subnet manager; run one on another port of its subnet: {cause}"
            )),
        };
        self.failures().filter_map(problem).collect()
    }

    /// Stops, after each master has handed over to a qpzero standby with the same policy, if it knows of one. Otherwise
    /// the subnet would be without a master until a standby missed ours.
    pub fn hand_over_and_stop(&mut self) {
        let has_standby = |instance: &&Instance| {
            let status = instance.control.status().filter(|_| instance.is_running() && instance.is_master());
            status.is_some_and(|status| status.peers.iter().any(|peer| peer.is_qpzero && peer.role != Role::Inactive))
        };
        let leaving = self.instances.iter().filter(|_| !self.is_once()).filter(has_standby);
        let (tickets, deadline) =
            (leaving.map(|it| it.control.order(Order::Leave)).collect::<Vec<_>>(), Time::now() + LEAVING);
        for ticket in tickets {
            match ticket.answer(deadline - Time::now()) {
                Some(Ok(_)) => {}
                Some(Err(cause)) => tracing::warn!("stopping without a handover: {cause}"),
                None => tracing::warn!("stopping without a handover: the sweep took too long"),
            }
        }
        self.stop();
    }

    pub fn stop(&mut self) {
        self.instances.iter().for_each(|instance| instance.control.stop());
        self.instances.iter_mut().for_each(|instance| drop(instance.stop()));
    }

    fn is_once(&self) -> bool {
        self.setup.as_ref().is_some_and(|setup| setup.once)
    }

    /// Collects the managers that have ended, and stops those whose port has gone or has been reset.
    fn reap(&mut self) {
        self.has_started = self.has_started();
        let (is_once, several) =
            (self.is_once(), self.instances.iter().filter(|instance| instance.is_running()).count() > 1);
        for instance in self.instances.iter_mut().filter(|instance| instance.is_running()) {
            let now = self.ports.find(&instance.port).filter(|now| now.loaded_at == instance.port.loaded_at);
            match now {
                Some(now) if !instance.has_ended() => {
                    instance.port = now.clone();
                    instance.has_had_link |= now.has_link();
                    if instance.control.has_started() {
                        self.ports.forget_failure(&instance.port);
                    }
                }
                _ => {
                    let Some(error) = instance.stop() else { continue };
                    let pause = if several && !instance.control.has_started() { SURVEYED_RETRY } else { RETRY };
                    self.ports.pass_over(&instance.port, error.to_string(), (!is_once).then_some(pause));
                }
            }
        }
        // A manager that never ran is forgotten, which frees its folder.
        self.instances.retain(|instance| instance.is_running() || instance.control.has_port_db());
    }

    /// Takes the next step towards one manager for each subnet, and tells whether none was needed.
    fn arrange(&mut self, open: Open) -> bool {
        if let Some(survey) = self.surveying.take().and_then(|thread| thread.join().ok()) {
            if self.instances.iter().any(|instance| instance.is_serving() && survey.has_local(instance.port.guid())) {
                self.surveys.push(survey);
            } else if self.ports.find(&survey.from).is_some_and(LocalPort::has_link) {
                self.start(&survey, open);
                return false;
            }
        } else {
            self.check_surveys(open);
        }
        self.retire_spares();

        let waiting: Vec<_> = self.ports.candidates().filter(|port| self.needs_a_manager(port)).cloned().collect();
        for port in waiting {
            match &port.objection {
                Some(objection) => self.ports.pass_over(&port, objection.clone(), None),
                None if self.needs_a_survey(&port) => return self.survey(port, open),
                None => {
                    self.start(&Survey::assumed(port), open);
                    return false;
                }
            }
        }
        true
    }

    fn needs_a_manager(&self, port: &LocalPort) -> bool {
        if !port.has_link() {
            let is_usable = |port: &LocalPort| port.has_link() && port.objection.is_none();
            return self.holds_a_port && !self.is_running() && !self.has_started() && !self.ports.all().any(is_usable);
        }
        let covers = |instance: &Instance| {
            if self.is_once() {
                return instance.last_outcome.is_some() && (instance.port.is(port) || instance.has_seen(port.guid()));
            }
            // Only a master hears of a split. What a standby has seen may be ten minutes old.
            let is_current = instance.is_master() || !self.has_settled;
            let links_them = |survey: &Survey| survey.has_local(port.guid()) && survey.has_local(instance.port.guid());
            instance.is_serving()
                && (instance.port.is(port)
                    || is_current && instance.has_seen(port.guid())
                    || self.surveys.iter().any(links_them))
        };
        !self.instances.iter().any(covers)
    }

    /// Whether the port may be on the subnet of one of our managers, and only a survey can tell.
    fn needs_a_survey(&self, port: &LocalPort) -> bool {
        let is_in_doubt = |instance: &Instance| match instance.is_serving() {
            true => self.has_settled,
            // Its cable may have moved here, even during the first round.
            false => !instance.port.is(port) && instance.control.remembers_any(&[port.guid()]) == Some(false),
        };
        !self.is_once() && self.instances.iter().any(is_in_doubt)
    }

    /// Starts a survey. Returns `false`, which [`arrange`](Self::arrange) passes on.
    fn survey(&mut self, port: LocalPort, open: Open) -> bool {
        let config = self.setup.as_ref().map(|setup| setup.policy.config.clone()).unwrap_or_default();
        let port_db = self.instances.iter().find_map(|instance| instance.control.port_db()).unwrap_or_default();
        let m_keys = port_db.m_keys_to_try(&config);
        let pace = Pace { window: config.max_wire_smps as usize, m_keys, ..Pace::default() };
        let (from, locals): (_, Vec<_>) = (port.clone(), self.ports.all().map(LocalPort::guid).collect());
        let started = open(&port).and_then(|mut opened| {
            spawn("survey", Arc::clone(&self.wake), move || Survey::take(from, &mut *opened, &locals, pace))
        });
        match started {
            Ok(thread) => self.surveying = Some(thread),
            Err(error) => self.ports.pass_over(&port, error.to_string(), Some(RETRY)),
        }
        false
    }

    /// Drops the surveys that no longer hold, and those that a master's own sweeps have made needless.
    fn check_surveys(&mut self, open: Open) {
        self.surveys.retain(|survey| {
            let manager =
                self.instances.iter().find(|instance| instance.is_serving() && survey.has_local(instance.port.guid()));
            let is_needed =
                manager.is_some_and(|instance| !instance.is_master() || !instance.has_seen(survey.from.guid()));
            let from = self.ports.find(&survey.from).filter(|from| is_needed && from.has_link());
            from.is_some_and(|from| open(from).is_ok_and(|mut port| survey.still_holds(&mut *port)))
        });
    }

    /// Stops a manager without link once another serves, since its port may come back on the other's subnet. And of two
    /// whose subnets have been joined, it stops the one that loses their election.
    fn retire_spares(&mut self) {
        if self.instances.iter().any(Instance::is_serving) {
            self.instances
                .iter_mut()
                .filter(|instance| !instance.is_serving())
                .for_each(|instance| drop(instance.stop()));
        }
        let rank = |instance: &Instance| (instance.is_master(), std::cmp::Reverse(instance.port.guid()));
        let sees = |a: &Instance, b: &Instance| a.has_seen(b.port.guid()) && !a.split_from.contains(&b.port.guid());
        for index in (0..self.instances.len()).rev() {
            let instance = &self.instances[index];
            let outranks_it =
                |other: &&Instance| rank(other) > rank(instance) && (sees(instance, other) || sees(other, instance));
            let mut others = self.instances.iter().filter(|other| instance.is_serving() && other.is_serving());
            let winner = others.find(outranks_it).map(|winner| winner.port.clone());
            let instance = &mut self.instances[index];
            instance.joined_since = winner.as_ref().map(|_| instance.joined_since.unwrap_or(Time::now()));
            if let Some(winner) =
                winner.filter(|_| instance.joined_since.is_some_and(|at| at + ELECTION <= Time::now()))
            {
                tracing::info!("{} is on the subnet of {winner} now, and needs no manager of its own", instance.port);
                self.instances.remove(index);
            }
        }
        for instance in &mut self.instances {
            let control = &instance.control;
            instance.split_from.retain(|guid| control.outcome_is(|outcome| outcome.has_port(*guid)));
        }
    }

    /// Starts a manager on a port whose subnet has none of ours.
    fn start(&mut self, Survey { from: port, guids, .. }: &Survey, open: Open) {
        let Some(setup) = self.setup.clone() else { return };
        let opened = match open(port) {
            Ok(opened) => opened,
            Err(error) => return self.ports.pass_over(port, error.to_string(), (!setup.once).then_some(RETRY)),
        };
        // The manager that had this port or this subnet moves here, and so does one that never had a subnet.
        let fit = |instance: &Instance| match instance.control.remembers_any(guids) {
            _ if instance.is_serving() || setup.once => None,
            Some(true) => Some(2 + u8::from(instance.port.is(port))),
            _ if instance.port.is(port) => Some(1),
            None => Some(0),
            Some(false) => None,
        };
        let vacant =
            self.instances.iter().enumerate().filter_map(|(index, instance)| Some((fit(instance)?, index))).max();
        let started = match vacant.map(|(_, index)| &mut self.instances[index]) {
            Some(instance) => {
                instance.stop();
                if !instance.port.is(port) {
                    tracing::info!("the manager moves from {} to {port}", instance.port);
                }
                let successor = Instance::start(port, opened, setup, (instance.subfolder, Some(instance)), &self.wake);
                successor.map(|successor| *instance = successor)
            }
            None => {
                // Each part of a subnet that has split keeps the LIDs of the whole, so that they can join again.
                let whole = self.instances.iter().find(|instance| instance.control.remembers_any(guids) == Some(true));
                let inheritance = (self.free_subfolder(port, &setup), whole);
                Instance::start(port, opened, setup, inheritance, &self.wake)
                    .map(|instance| self.instances.push(instance))
            }
        };
        self.instances.iter_mut().for_each(|instance| instance.split_from.extend([port.guid()]));
        if let Err(error) = started {
            self.ports.pass_over(port, error.to_string(), (!self.is_once()).then_some(RETRY));
        }
    }

    /// `None` for the main folder, unless that is taken or an earlier run kept this port's subnet in a subfolder.
    fn free_subfolder(&self, port: &LocalPort, setup: &Setup) -> Option<u64> {
        let is_free = |subfolder| self.instances.iter().all(|instance| instance.subfolder != subfolder);
        let lists_it = |folder: &std::path::Path| Store::peek(folder).lids.contains_key(&port.guid());
        let has_its_own = setup
            .cache
            .as_ref()
            .is_some_and(|main| lists_it(&main.join(subfolder_name(port.guid()))) && !lists_it(main));
        if is_free(None) && !has_its_own {
            return None;
        }
        // A manager that has moved on may have taken this port's subfolder with it.
        let mut names = [port.guid()].into_iter().chain(self.ports.all().map(LocalPort::guid)).chain(1..);
        names.find(|guid| is_free(Some(*guid)))
    }
}

/// A thread that logs where this one does, and wakes the supervisor when it ends.
fn spawn<T: Send + 'static>(
    name: &str,
    wake: Wake,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, PortError> {
    let log = tracing::dispatcher::get_default(Clone::clone);
    let thread = std::thread::Builder::new().name(name.into()).spawn(move || {
        let result = tracing::dispatcher::with_default(&log, work);
        wake();
        result
    });
    thread.map_err(|error| PortError::Failed(format!("no thread could be started for it: {error}")))
}
