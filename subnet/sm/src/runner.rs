//! Running a manager on a port: the I/O, the routing thread and the files.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use mad::{Address, AgentId, MadPort, Message, Patience, PortError, Registration, Time, class, method};

use crate::control::{Command, Control};
use crate::dump::Dumper;
use crate::job::Routed;
use crate::manager::{Action, Manager};
use crate::order::NotDone;
use crate::outcome::Outcome;
use crate::policy::Policy;
use crate::store::{PortDb, SaDump, Store};

/// How soon a command is noticed while MADs keep coming, or on a port that cannot be woken.
const CONTROL_POLL: Duration = Duration::from_millis(100);
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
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

/// Manages the subnet of one port until `control` stops it, and returns the last outcome.
pub fn run(port: &mut dyn MadPort, setup: &Setup, control: &Control) -> Result<Outcome, PortError> {
    let mut agents = Vec::new();
    let result = attach(port, &mut agents).and_then(|guid| {
        let waker = port.waker();
        let can_be_woken = waker.is_some();
        control.note_start(waker);
        let result = Runner::new(port, &agents, guid, setup.clone(), control).run(control, can_be_woken);
        // A port that has failed has released everything already.
        let _ = port.flush().and_then(|()| port.set_is_sm(false));
        result
    });
    control.note_end();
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
    sa_dump: SaDump,
    dumper: Dumper,
    routing: Option<Receiver<Result<Routed, String>>>,
    unsent: VecDeque<Unsent>,
    /// Requests that the port would not send, as their timeouts.
    refused: VecDeque<Message>,
    outcome: Outcome,
}

impl<'a> Runner<'a> {
    fn new(port: &'a mut dyn MadPort, agents: &'a [AgentId], guid: u64, setup: Setup, control: &Control) -> Self {
        let (store, port_db) = setup.cache.as_deref().map(Store::open).unzip();
        // The state of a predecessor on another port is at least as new as the files, unless the site provides those.
        let port_db = match setup.policy.config.honor_guid2lid_file {
            true => port_db.or(control.port_db()),
            false => control.port_db().or(port_db),
        };
        let port_db = port_db.unwrap_or_default();
        control.note_port_db(port_db.clone());
        let sa_dump = SaDump::new(setup.cache.as_deref());
        let dumper = Dumper::new(setup.dumps, &setup.policy.config);
        let manager = Manager::new(setup.policy, guid, port_db, port.now());
        let problems = vec!["stopped before the first sweep had ended".into()];
        let outcome = Outcome { local_guid: guid, problems, ..Outcome::default() };
        let (unsent, refused) = Default::default();
        Self {
            port,
            agents,
            manager,
            once: setup.once,
            store,
            sa_dump,
            dumper,
            routing: None,
            unsent,
            refused,
            outcome,
        }
    }

    fn run(mut self, control: &Control, can_be_woken: bool) -> Result<Outcome, PortError> {
        let mut message = Message::default();
        let mut next_look = Time::ZERO;
        let mut now = self.port.now();
        loop {
            if now >= next_look || self.manager.awaits_routes() {
                next_look = now + CONTROL_POLL;
                control.note_counters(self.manager.counters());
                while let Some(command) = control.next_command() {
                    match command {
                        Command::Stop => return Ok(self.finish(now)),
                        Command::Reload(policy) => {
                            self.dumper.configure(&policy.config);
                            self.manager.reload(*policy);
                        }
                        Command::Order(order) => self.manager.order(order),
                    }
                }
            }
            self.resend()?;
            while let Some(action) = self.manager.poll(now) {
                if self.perform(action, control)? {
                    return Ok(self.finish(now));
                }
            }
            let waiting = self.manager.awaits_routes();
            let soon = if !self.unsent.is_empty() {
                now + ROUTING_POLL
            } else if can_be_woken {
                control.note_counters(self.manager.counters());
                now + LONGEST_SLEEP
            } else {
                next_look
            };
            let deadline = if waiting { Time::ZERO } else { self.manager.deadline().min(soon) };
            let refused = self.refused.pop_front().map(|timeout| message = timeout);
            let received = refused.is_some() || self.port.receive(&mut message, deadline)?;
            if waiting {
                self.collect_routes(if received { Duration::ZERO } else { ROUTING_POLL });
            }
            now = self.port.now();
            if received {
                self.manager.receive(now, &message);
            } else if can_be_woken {
                next_look = now;
            }
        }
    }

    fn finish(mut self, now: Time) -> Outcome {
        self.manager.take_registrations(now).into_iter().for_each(|changed| self.sa_dump.save(changed));
        self.outcome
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
            Action::Save(port_db) => {
                control.note_port_db(port_db.clone());
                if let Some(store) = &mut self.store {
                    store.save(port_db);
                }
            }
            Action::Recall => {
                let port_db: Option<PortDb> = self.store.as_mut().and_then(Store::reread);
                port_db.into_iter().for_each(|port_db| self.manager.remember(port_db));
            }
            Action::Dump(subnet) => self.dumper.dump(subnet),
            Action::SaveRegistrations(registrations) => self.sa_dump.save(registrations),
            Action::Restore(sa_db_file) => self.manager.restore(self.sa_dump.load(sa_db_file.as_deref())),
            Action::Status(status) => {
                control.note_counters(self.manager.counters());
                control.note_status(status);
            }
            Action::Answer(answer) => control.note_answer(answer),
            Action::AnswerIfStored(done, drains) => {
                let stored = self.store.as_ref().map_or(Ok(()), |store| store.check_drains(&drains));
                control.note_answer(stored.map(|()| done).map_err(NotDone::Failed));
            }
            Action::Report { outcome, settled } => {
                if settled || !self.once {
                    control.note_outcome(outcome.clone());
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
        // The manager waits for an answer or a timeout to each SMP of its own, so none may be dropped. Its windows bound
        // their number.
        let essential = agent == self.agents[0] && !patience.timeout.is_zero();
        match self.port.send(agent, &to, bytes, patience) {
            Err(PortError::Busy) if essential || self.unsent.len() < MOST_UNSENT => {
                self.unsent.push_back(Unsent { agent, to, bytes: bytes.into(), patience });
            }
            // A host chooses the address of its reply, so a bad one must not stop the manager.
            Err(error @ (PortError::Busy | PortError::Refused(_))) if !essential => {
                tracing::debug!("a message to LID {} was not sent: {error}", to.lid);
            }
            // Linux refuses an SMP that the local port discards or fails, as when its link has just gone (core/mad.c
            // `handle_outgoing_dr_smp`).
            Err(PortError::Refused(cause)) => {
                tracing::debug!("an SMP was not sent: {cause}");
                self.refused.push_back(Message { agent, peer: to, timed_out: true, bytes: bytes.into() });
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
