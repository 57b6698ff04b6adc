//! One manager for each subnet that a host reaches, while its ports lose link, vanish and return, and while subnets
//! split and join.
//!
//! A manager belongs to its subnet, and moves with its files to whichever port still leads there. It does not move back.

mod ports;
mod seat;
mod survey;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use fabric::discovery::Pace;
use mad::{PortError, PortState, Time};

use self::ports::Ports;
pub use self::ports::{LocalPort, Open};
use self::seat::{Seat, subfolder_name};
use self::survey::Survey;
use crate::store::Store;
use crate::{Control, Outcome, Setup};

/// How often to call [`Supervisor::tend`], and how often to ask [`Supervisor::is_busy`] while it is.
pub const RESCAN: Duration = Duration::from_secs(1);
pub const GLANCE: Duration = Duration::from_millis(10);
/// The pause before a port that failed is tried again. It is longer where each try costs a survey.
const RETRY: Duration = Duration::from_secs(2);
const SURVEYED_RETRY: Duration = Duration::from_secs(30);
/// How long two managers of ours may share a subnet. Their election settles who stays.
const ELECTION: Duration = Duration::from_secs(2);

type Wake = Arc<dyn Fn() + Send + Sync>;

/// The managers that run, for other threads.
#[derive(Clone, Default)]
pub struct Roster(Arc<Mutex<Option<Vec<Member>>>>);

#[derive(Clone)]
pub struct Member {
    pub port: LocalPort,
    pub control: Control,
}

impl Roster {
    /// `None` while a manager is being started.
    pub fn members(&self) -> Option<Vec<Member>> {
        self.lock().clone()
    }

    fn lock(&self) -> MutexGuard<'_, Option<Vec<Member>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Supervisor {
    /// `None` while no manager is to run.
    setup: Option<Setup>,
    holds_a_port: bool,
    ports: Ports,
    seats: Vec<Seat>,
    /// Those that found a subnet to be managed already.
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
            seats: Vec::new(),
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
            Some(setup) => self.seats.iter().for_each(|seat| seat.control.reload(setup.policy.clone())),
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
        self.has_started || self.seats.iter().any(|seat| seat.control.has_started())
    }

    pub fn is_running(&self) -> bool {
        self.seats.iter().any(Seat::is_running)
    }

    /// Whether it is still finding out which ports a subnet has. Managers that sweep once take turns.
    pub fn is_busy(&self) -> bool {
        let is_starting = |seat: &Seat| self.is_once() || !seat.control.outcome_is(|_| true);
        self.surveying.as_ref().is_some_and(|thread| !thread.is_finished())
            || self.seats.iter().any(|seat| seat.is_running() && !seat.has_ended() && is_starting(seat))
    }

    /// Stops and starts managers to suit these ports. Returns whether all is settled; if not, call it again as soon as
    /// it is no longer busy.
    pub fn tend(&mut self, ports: &[LocalPort], open: Open) -> bool {
        self.ports.update(ports);
        self.reap();
        let is_settled = !self.is_enabled() || !self.is_busy() && self.arrange(open);
        self.has_settled |= is_settled && self.is_enabled();
        let running = self.seats.iter().filter(|seat| seat.is_running());
        let members = running.map(|seat| Member { port: seat.port.clone(), control: seat.control.clone() });
        *self.roster.lock() = is_settled.then(|| members.collect());
        is_settled
    }

    /// The latest outcome of each subnet.
    pub fn outcomes(&self) -> Vec<Outcome> {
        let outcome = |seat: &Seat| match seat.is_running() {
            true => seat.control.outcomes().pop(),
            false => seat.last_outcome.clone().filter(|_| self.is_once()),
        };
        self.seats.iter().filter_map(outcome).collect()
    }

    /// The ports that were passed over, each with the reason.
    pub fn failures(&self) -> impl Iterator<Item = (&LocalPort, &str)> {
        self.ports.failures()
    }

    /// What is left undone for want of those ports: a sweep that broke off, or a link that nobody has made Active.
    pub fn problems(&self) -> Vec<String> {
        let broke_off =
            |port: &LocalPort| self.seats.iter().any(|seat| seat.port.is(port) && seat.control.has_started());
        let problem = |(port, cause): (&LocalPort, &str)| match port {
            _ if broke_off(port) => Some(format!("{port}: {cause}")),
            LocalPort { status, .. } if [PortState::Down, PortState::Active].contains(&status.state) => None,
            _ => Some(format!(
                "{port} is not Active, and cannot run a subnet manager; run one on another port of its subnet: {cause}"
            )),
        };
        self.failures().filter_map(problem).collect()
    }

    pub fn stop(&mut self) {
        self.seats.iter().for_each(|seat| seat.control.stop());
        self.seats.iter_mut().for_each(|seat| drop(seat.stop()));
    }

    fn is_once(&self) -> bool {
        self.setup.as_ref().is_some_and(|setup| setup.once)
    }

    /// Collects the managers that have ended, and stops those whose port has gone or has been reset.
    fn reap(&mut self) {
        self.has_started = self.has_started();
        let (is_once, several) = (self.is_once(), self.seats.iter().filter(|seat| seat.is_running()).count() > 1);
        for seat in self.seats.iter_mut().filter(|seat| seat.is_running()) {
            let now = self.ports.find(&seat.port).filter(|now| now.loaded_at == seat.port.loaded_at);
            match now {
                Some(now) if !seat.has_ended() => {
                    seat.port = now.clone();
                    seat.has_had_link |= now.has_link();
                    if seat.control.has_started() {
                        self.ports.forget_failure(&seat.port);
                    }
                }
                _ => {
                    let Some(error) = seat.stop() else { continue };
                    let pause = if several && !seat.control.has_started() { SURVEYED_RETRY } else { RETRY };
                    self.ports.pass_over(&seat.port, error.to_string(), (!is_once).then_some(pause));
                }
            }
        }
        // One that never ran has no claim to a folder.
        self.seats.retain(|seat| seat.is_running() || seat.control.has_memory());
    }

    /// Takes the next step towards one manager for each subnet, and tells whether none was needed.
    fn arrange(&mut self, open: Open) -> bool {
        if let Some(survey) = self.surveying.take().and_then(|thread| thread.join().ok()) {
            if self.seats.iter().any(|seat| seat.is_serving() && survey.has_local(seat.port.guid())) {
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
        let covers = |seat: &Seat| {
            if self.is_once() {
                return seat.last_outcome.is_some() && (seat.port.is(port) || seat.has_seen(port.guid()));
            }
            // Only a master hears of a split. What a standby has seen may be ten minutes old.
            let is_current = seat.is_master() || !self.has_settled;
            let links_them = |survey: &Survey| survey.has_local(port.guid()) && survey.has_local(seat.port.guid());
            seat.is_serving()
                && (seat.port.is(port)
                    || is_current && seat.has_seen(port.guid())
                    || self.surveys.iter().any(links_them))
        };
        !self.seats.iter().any(covers)
    }

    /// Not if it is plain whose subnet the port is on.
    fn needs_a_survey(&self, port: &LocalPort) -> bool {
        let is_in_doubt = |seat: &Seat| {
            seat.is_serving() || !seat.port.is(port) && seat.control.remembers_any(&[port.guid()]) == Some(false)
        };
        self.has_settled && !self.is_once() && self.seats.iter().any(is_in_doubt)
    }

    /// Returns `false`, as a step was needed.
    fn survey(&mut self, port: LocalPort, open: Open) -> bool {
        let config = self.setup.as_ref().map(|setup| setup.policy.config.clone()).unwrap_or_default();
        let memory = self.seats.iter().find_map(|seat| seat.control.memory()).unwrap_or_default();
        let m_keys = memory.m_keys_to_try(&config);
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

    /// Keeps the surveys that still hold, and that tell what no master of ours does.
    fn check_surveys(&mut self, open: Open) {
        self.surveys.retain(|survey| {
            let manager = self.seats.iter().find(|seat| seat.is_serving() && survey.has_local(seat.port.guid()));
            let is_needed = manager.is_some_and(|seat| !seat.is_master() || !seat.has_seen(survey.from.guid()));
            let from = self.ports.find(&survey.from).filter(|from| is_needed && from.has_link());
            from.is_some_and(|from| open(from).is_ok_and(|mut port| survey.still_holds(&mut *port)))
        });
    }

    /// Stops a manager without link once another serves, since its port may come back on the other's subnet. And of two
    /// whose subnets have been joined, it stops the one that loses their election.
    fn retire_spares(&mut self) {
        if self.seats.iter().any(Seat::is_serving) {
            self.seats.iter_mut().filter(|seat| !seat.is_serving()).for_each(|seat| drop(seat.stop()));
        }
        let rank = |seat: &Seat| (seat.is_master(), std::cmp::Reverse(seat.port.guid()));
        let sees = |a: &Seat, b: &Seat| a.has_seen(b.port.guid()) && !a.split_from.contains(&b.port.guid());
        for index in (0..self.seats.len()).rev() {
            let seat = &self.seats[index];
            let outranks_it = |other: &&Seat| rank(other) > rank(seat) && (sees(seat, other) || sees(other, seat));
            let mut others = self.seats.iter().filter(|other| seat.is_serving() && other.is_serving());
            let winner = others.find(outranks_it).map(|winner| winner.port.clone());
            let seat = &mut self.seats[index];
            seat.joined_since = winner.as_ref().map(|_| seat.joined_since.unwrap_or(Time::now()));
            if let Some(winner) = winner.filter(|_| seat.joined_since.is_some_and(|at| at + ELECTION <= Time::now())) {
                tracing::info!("{} is on the subnet of {winner} now, and needs no manager of its own", seat.port);
                self.seats.remove(index);
            }
        }
        for seat in &mut self.seats {
            let control = &seat.control;
            seat.split_from.retain(|guid| control.outcome_is(|outcome| outcome.has_port(*guid)));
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
        let fit = |seat: &Seat| match seat.control.remembers_any(guids) {
            _ if seat.is_serving() || setup.once => None,
            Some(true) => Some(2 + u8::from(seat.port.is(port))),
            _ if seat.port.is(port) => Some(1),
            None => Some(0),
            Some(false) => None,
        };
        let vacant = self.seats.iter().enumerate().filter_map(|(index, seat)| Some((fit(seat)?, index))).max();
        let started = match vacant.map(|(_, index)| &mut self.seats[index]) {
            Some(seat) => {
                seat.stop();
                if !seat.port.is(port) {
                    tracing::info!("the manager moves from {} to {port}", seat.port);
                }
                let successor = Seat::start(port, opened, setup, (seat.subfolder, Some(seat)), &self.wake);
                successor.map(|successor| *seat = successor)
            }
            None => {
                // Each part of a subnet that has split keeps the LIDs of the whole, so that they can join again.
                let whole = self.seats.iter().find(|seat| seat.control.remembers_any(guids) == Some(true));
                let inheritance = (self.free_subfolder(port, &setup), whole);
                Seat::start(port, opened, setup, inheritance, &self.wake).map(|seat| self.seats.push(seat))
            }
        };
        self.seats.iter_mut().for_each(|seat| seat.split_from.extend([port.guid()]));
        if let Err(error) = started {
            self.ports.pass_over(port, error.to_string(), (!self.is_once()).then_some(RETRY));
        }
    }

    /// The main folder, unless it is taken, or is another subnet's by what an earlier run has left.
    fn free_subfolder(&self, port: &LocalPort, setup: &Setup) -> Option<u64> {
        let is_free = |subfolder| self.seats.iter().all(|seat| seat.subfolder != subfolder);
        let lists_it = |folder: &std::path::Path| Store::open(folder).1.lids.contains_key(&port.guid());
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
