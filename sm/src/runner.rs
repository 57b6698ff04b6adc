//! Running managers on ports: the I/O, the threads and the files.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use mad::{Address, AgentId, MadPort, Message, Patience, PortError, Registration, Time, class, method};

use crate::dump::Dumper;
use crate::manager::{Action, Manager};
use crate::outcome::Outcome;
use crate::policy::Policy;
use crate::program::Routed;
use crate::store::{Memory, Store};

/// How soon a stop or a reload is noticed.
const CONTROL_POLL: Duration = Duration::from_millis(100);
/// How long a request may wait while only routing is under way.
const ROUTING_POLL: Duration = Duration::from_millis(1);
/// Messages that may wait for room in the port. Beyond that the SA's are dropped, and asked again.
const MOST_UNSENT: usize = 1024;

/// How to run.
#[derive(Clone, Default)]
pub struct Setup {
    pub policy: Policy,
    /// The folder of `guid2lid` and `guid2mkey`. Without one, no state is read or written.
    pub cache: Option<PathBuf>,
    /// The folder for OpenSM's dump files. Without one, none is written.
    pub dumps: Option<PathBuf>,
    /// Return as soon as the subnet is up, or will come no further up.
    pub once: bool,
}

#[derive(Default)]
struct Shared {
    started: bool,
    stop: bool,
    /// The latest policy, and how many there have been.
    reloads: u64,
    policy: Option<Policy>,
    outcomes: Vec<Outcome>,
    /// How often fresh routes have been asked for, and the latest answer.
    reroutes: u64,
    rerouted: Option<Result<usize, String>>,
}

/// Steers running managers from another thread. Clones share everything.
#[derive(Clone, Default)]
pub struct Control(Arc<(Mutex<Shared>, Condvar)>);

impl Control {
    pub fn stop(&self) {
        self.shared().stop = true;
        self.0.1.notify_all();
    }

    /// Applies a policy and sweeps in full, as SIGHUP asks.
    pub fn reload(&self, policy: Policy) {
        let mut shared = self.shared();
        shared.reloads += 1;
        shared.policy = Some(policy);
    }

    /// Asks for fresh routes. [`rerouted`](Self::rerouted) has the answer once they are written.
    pub fn reroute(&self) {
        let mut shared = self.shared();
        shared.reroutes += 1;
        shared.rerouted = None;
    }

    /// The entries that moved, or why the subnet was not routed afresh.
    pub fn rerouted(&self) -> Option<Result<usize, String>> {
        self.shared().rerouted.clone()
    }

    /// Whether a manager has claimed its port.
    pub fn has_started(&self) -> bool {
        self.shared().started
    }

    /// The latest outcome of each manager that has one.
    pub fn outcomes(&self) -> Vec<Outcome> {
        self.shared().outcomes.clone()
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn report(&self, outcome: Outcome) {
        let mut shared = self.shared();
        match shared.outcomes.iter_mut().find(|known| known.local_guid == outcome.local_guid) {
            Some(known) => *known = outcome,
            None => shared.outcomes.push(outcome),
        }
        self.0.1.notify_all();
    }
}

/// Manages the subnet of every port, each on a thread, until all are done or one port fails.
/// Ports that reach the same subnet share the manager of the first, and have one result.
///
/// The first subnet keeps its files in the folders of `setup`, and each other in a subfolder
/// named after its port's GUID.
pub fn run_all(ports: Vec<Box<dyn MadPort>>, setup: &Setup, control: &Control) -> Vec<Result<Outcome, PortError>> {
    let log = tracing::dispatcher::get_default(Clone::clone);
    let several = ports.len() > 1;
    control.shared().outcomes.clear();
    thread::scope(|scope| {
        let (mut managers, mut failures) = (Vec::new(), Vec::new());
        for mut port in ports {
            let guid = match port.status() {
                Ok(status) => status.guid,
                Err(error) => {
                    failures.push(Err(error));
                    continue;
                }
            };
            if control.shared().outcomes.iter().any(|outcome| outcome.has_port(guid)) {
                tracing::info!("port {guid:#018x} is on a subnet that is managed already");
                continue;
            }
            let mut setup = setup.clone();
            let folders = [&mut setup.cache, &mut setup.dumps].into_iter().flatten();
            folders.filter(|_| !managers.is_empty()).for_each(|f| f.push(format!("{guid:#018x}")));
            let log = &log;
            let manager = scope.spawn(move || {
                let _log = tracing::dispatcher::set_default(log);
                let _span = several.then(|| tracing::error_span!("sm", port = format_args!("{guid:#x}")).entered());
                let result = run(&mut *port, &setup, control);
                match &result {
                    Err(error) if !setup.once => {
                        tracing::error!("port {guid:#018x} is not managed: {error}");
                        if matches!(error, PortError::Failed(_)) {
                            control.stop();
                        }
                    }
                    _ => {}
                }
                result
            });
            let mut shared = control.shared();
            while !manager.is_finished() && !shared.outcomes.iter().any(|o| o.local_guid == guid) {
                let waited = control.0.1.wait_timeout(shared, CONTROL_POLL);
                shared = waited.unwrap_or_else(PoisonError::into_inner).0;
            }
            managers.push(manager);
        }
        let join = |manager: thread::ScopedJoinHandle<_>| {
            manager.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        managers.into_iter().map(join).chain(failures).collect()
    })
}

/// Manages the subnet of one port until `control` stops it, and returns the last outcome.
pub fn run(port: &mut dyn MadPort, setup: &Setup, control: &Control) -> Result<Outcome, PortError> {
    let mut agents = Vec::new();
    let result = attach(port, &mut agents).and_then(|guid| {
        control.shared().started = true;
        let result = Runner::new(port, &agents, guid, setup.clone()).run(control);
        // A port that has failed has released everything already.
        let _ = port.flush().and_then(|()| port.set_is_sm(false));
        result
    });
    for agent in agents {
        let _ = port.unregister(agent);
    }
    result
}

/// Registers the agents for directed SMPs, other SMPs and the SA, and then claims IsSM.
fn attach(port: &mut dyn MadPort, agents: &mut Vec<AgentId>) -> Result<u64, PortError> {
    let taken = |error| match error {
        PortError::Refused(cause) => {
            PortError::Refused(format!("{cause}; is another subnet manager running on this port?"))
        }
        other => other,
    };
    let guid = port.status()?.guid;
    let every_request: Vec<_> = (1..=0x7f).filter(|&method| method != method::TRAP_REPRESS).collect();
    for registration in [
        Registration::server(class::SUBNET_DIRECTED, &[method::GET, method::SET]),
        Registration::server(class::SUBNET_LID, &[method::GET, method::SET, method::TRAP]),
        Registration::server(class::SUBNET_ADMIN, &every_request),
    ] {
        agents.push(port.register(&registration).map_err(taken)?);
    }
    port.set_is_sm(true).map_err(taken)?;
    Ok(guid)
}

struct Unsent {
    agent: AgentId,
    to: Address,
    bytes: Vec<u8>,
    patience: Patience,
}

struct Runner<'a> {
    port: &'a mut dyn MadPort,
    agents: &'a [AgentId],
    manager: Manager,
    once: bool,
    store: Option<Store>,
    dumper: Dumper,
    routing: Option<Receiver<Result<Routed, String>>>,
    unsent: VecDeque<Unsent>,
    outcome: Outcome,
}

impl<'a> Runner<'a> {
    fn new(port: &'a mut dyn MadPort, agents: &'a [AgentId], guid: u64, setup: Setup) -> Self {
        let (store, memory) = setup.cache.as_deref().map(Store::open).unzip();
        let dumper = Dumper::new(setup.dumps, &setup.policy.config);
        let manager = Manager::new(setup.policy, guid, memory.unwrap_or_default(), port.now());
        let problems = vec!["stopped before the first sweep had ended".into()];
        let outcome = Outcome { local_guid: guid, problems, ..Outcome::default() };
        let unsent = VecDeque::new();
        Self { port, agents, manager, once: setup.once, store, dumper, routing: None, unsent, outcome }
    }

    fn run(mut self, control: &Control) -> Result<Outcome, PortError> {
        let mut message = Message::default();
        let (mut reloads, mut reroutes, mut next_look) = (0, 0, Time::ZERO);
        let mut now = self.port.now();
        loop {
            if now >= next_look || self.manager.awaits_routes() {
                next_look = now + CONTROL_POLL;
                let shared = control.shared();
                if shared.stop {
                    return Ok(self.outcome);
                }
                if let Some(policy) = shared.policy.as_ref().filter(|_| shared.reloads != reloads) {
                    reloads = shared.reloads;
                    self.dumper.configure(&policy.config);
                    self.manager.reload(policy.clone());
                }
                if std::mem::replace(&mut reroutes, shared.reroutes) != shared.reroutes {
                    self.manager.reroute();
                }
            }
            self.resend()?;
            while let Some(action) = self.manager.poll(now) {
                if self.perform(action, control)? {
                    return Ok(self.outcome);
                }
            }
            let waiting = self.manager.awaits_routes();
            let soon = if self.unsent.is_empty() { next_look } else { now + ROUTING_POLL };
            let deadline = if waiting { Time::ZERO } else { self.manager.deadline().min(soon) };
            let received = self.port.receive(&mut message, deadline)?;
            if waiting {
                self.collect_routes(if received { Duration::ZERO } else { ROUTING_POLL });
            }
            now = self.port.now();
            if received {
                self.manager.receive(now, &message);
            }
        }
    }

    /// Tells whether the run is over.
    fn perform(&mut self, action: Action, control: &Control) -> Result<bool, PortError> {
        match action {
            Action::Smp(to, packet, patience) => {
                let agent = self.agents[usize::from(!packet.is_directed())];
                self.send(agent, to, &packet.0, patience)?;
            }
            Action::Administration(to, bytes, patience) => self.send(self.agents[2], to, &bytes, patience)?,
            Action::Route(job) => {
                let (done, result) = mpsc::channel();
                self.routing = Some(result);
                // If no thread can be had, the closed channel reports it as a failed routing.
                let _ = thread::Builder::new().name("routing".into()).spawn(move || done.send(job.run()));
            }
            Action::Save(memory) => {
                if let Some(store) = &mut self.store {
                    store.save(memory);
                }
            }
            Action::Recall => {
                let memory: Option<Memory> = self.store.as_mut().and_then(Store::reread);
                memory.into_iter().for_each(|memory| self.manager.remember(memory));
            }
            Action::Dump(subnet) => self.dumper.dump(subnet),
            Action::Rerouted(result) => control.shared().rerouted = Some(result),
            Action::Report { outcome, settled } => {
                if settled || !self.once {
                    control.report(outcome.clone());
                }
                self.outcome = outcome;
                return Ok(settled && self.once);
            }
        }
        Ok(false)
    }

    fn collect_routes(&mut self, patience: Duration) {
        match self.routing.as_ref().map(|result| result.recv_timeout(patience)) {
            Some(Err(RecvTimeoutError::Timeout)) => return,
            Some(Ok(result)) => self.manager.routed(result),
            _ => self.manager.routed(Err("no thread could be started for it".into())),
        }
        self.routing = None;
    }

    fn send(&mut self, agent: AgentId, to: Address, bytes: &[u8], patience: Patience) -> Result<(), PortError> {
        // The manager counts on an end to each of its own SMPs, whose number its windows bound.
        let essential = agent == self.agents[0] && !patience.timeout.is_zero();
        match self.port.send(agent, &to, bytes, patience) {
            Err(PortError::Busy) if essential || self.unsent.len() < MOST_UNSENT => {
                self.unsent.push_back(Unsent { agent, to, bytes: bytes.into(), patience });
            }
            // A host chooses the address of its reply, so a bad one must not stop the manager.
            Err(error @ (PortError::Busy | PortError::Refused(_))) if !essential => {
                tracing::debug!("a message to LID {} was not sent: {error}", to.lid);
            }
            sent => sent?,
        }
        Ok(())
    }

    /// Tries the waiting messages in turn, until one finds the port full again.
    fn resend(&mut self) -> Result<(), PortError> {
        while let Some(Unsent { agent, to, bytes, patience }) = self.unsent.pop_front() {
            let waiting = self.unsent.len();
            self.send(agent, to, &bytes, patience)?;
            if self.unsent.len() > waiting {
                break;
            }
        }
        Ok(())
    }
}
