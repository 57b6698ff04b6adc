//! A host that runs a subnet manager: on our driver and a modelled card, or straight on a simulated port.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use cards::Model;
use fabric::NodeId;
use mad::{Address, AgentId, MadPort, Message, Mux, Packet, Patience, PortError, PortStatus, Registration, Time, Wire};
use sim::{Program, Simulator};
use sysfs::PortType;

use crate::referee::Referee;

/// How often the service looks at a card's health, and how long it waits before it loads one again.
const HEALTH_PERIOD: Duration = Duration::from_secs(1);
/// So many calls at one instant mean that the manager spins.
const MOST_CALLS: u32 = 1_000_000;

/// A `kill -9` that is on its way.
#[derive(Clone, Copy, Debug)]
pub struct Kill {
    /// It strikes after so many more MADs, which is within a sweep, or else at this time.
    pub after_sends: u32,
    pub by: Time,
    /// The process owned the card, so the link goes too.
    pub with_card: bool,
    /// How long until it is started again.
    pub absence: Duration,
}

/// What the storm wants of a host, and what has happened to it.
#[derive(Default)]
pub struct State {
    /// What the manager starts with, and what steers the one that runs.
    pub policy: sm::Policy,
    pub control: sm::Control,
    pub kill: Option<Kill>,
    /// The whole process is stopped until then, as by SIGSTOP.
    pub frozen_until: Time,
    pub manager_starts: Time,
    pub card_loads: Time,
    pub kills: u64,
    pub freezes: u64,
    pub card_failures: u64,
    pub loads: u64,
    pub sets: u64,
    retired: bool,
}

pub struct Host {
    pub node: NodeId,
    pub model: Option<Model>,
    machine: Machine,
    _program: Program<()>,
}

#[derive(Clone)]
struct Machine {
    simulator: Simulator,
    node: NodeId,
    model: Option<Model>,
    cache: Option<PathBuf>,
    referee: Referee,
    state: Arc<Mutex<State>>,
}

impl Host {
    pub fn start(
        simulator: &Simulator,
        referee: &Referee,
        node: NodeId,
        model: Option<Model>,
        policy: sm::Policy,
        cache: Option<PathBuf>,
        at: Time,
    ) -> Self {
        let state = Arc::new(Mutex::new(State { policy, manager_starts: at, ..State::default() }));
        let machine = Machine {
            simulator: simulator.clone(),
            node,
            model: model.clone(),
            cache,
            referee: referee.clone(),
            state,
        };
        let (running, log) = (machine.clone(), tracing::dispatcher::get_default(Clone::clone));
        let name = simulator.topology()[node].description.clone();
        let _program = simulator.spawn(move || {
            tracing::dispatcher::with_default(&log, || tracing::error_span!("on", name).in_scope(|| running.run()));
        });
        Self { node, model, machine, _program }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.machine.state()
    }

    /// Kills the manager for good. The host goes on.
    pub fn lose_manager(&self) {
        let mut state = self.state();
        state.manager_starts = Time::NEVER;
        state.kill = Some(Kill { after_sends: 0, by: Time::ZERO, with_card: false, absence: Duration::MAX });
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.state().retired = true;
    }
}

impl Machine {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    fn run(&self) {
        while !self.state().retired {
            let now = self.simulator.now();
            let pause = self.state().card_loads - now;
            if !pause.is_zero() {
                self.simulator.run_for(pause.min(HEALTH_PERIOD));
            } else if let Err(error) = self.open().and_then(|wire| self.serve(Mux::new(wire))) {
                tracing::warn!("the port has failed: {error}");
                let (now, mut state) = (self.simulator.now(), self.state());
                (state.card_failures, state.card_loads) = (state.card_failures + 1, now + HEALTH_PERIOD);
            }
        }
    }

    fn open(&self) -> Result<Box<dyn Wire>, PortError> {
        let Some(model) = &self.model else { return Ok(Box::new(self.simulator.wire(self.node, 1).unwrap())) };
        let port_types = vec![PortType::Ib; model.profile().ports().into()];
        let mut card = connectx::load(model.open(), &connectx::Options { port_types, ..Default::default() })?;
        self.state().loads += 1;
        let (wire, simulator) = (card.take_wire(1).unwrap(), self.simulator.clone());
        Ok(Box::new(CardWire { wire, card, model: model.clone(), simulator, node: self.node, next_check: Time::ZERO }))
    }

    /// Keeps the port answering, with a manager on it whenever one should run. Returns when the card is to go.
    fn serve(&self, mut port: impl MadPort) -> Result<(), PortError> {
        while !self.state().retired && self.state().card_loads <= port.now() {
            let (now, start) = (port.now(), self.state().manager_starts);
            if now < start {
                port.receive(&mut Message::default(), start.min(now + HEALTH_PERIOD))?;
                continue;
            }
            let mut killable = KillablePort { port: &mut port, machine: self, is_dead: false, calls: (now, 0) };
            let (control, policy) = (sm::Control::default(), self.state().policy.clone());
            self.state().control = control.clone();
            let setup = sm::Setup { policy, cache: self.cache.clone(), ..sm::Setup::default() };
            let result = sm::run(&mut killable, &setup, &control);
            if !killable.is_dead {
                return Err(result.expect_err("nobody stops a manager"));
            }
            // The service does this for a client that has gone.
            port.set_is_sm(false)?;
        }
        Ok(())
    }
}

/// A card's wire on the simulated clock, looked after as the service does.
struct CardWire {
    wire: Box<dyn Wire>,
    card: Box<dyn connectx::Card>,
    model: cards::Model,
    simulator: Simulator,
    node: NodeId,
    next_check: Time,
}

impl Wire for CardWire {
    fn port_number(&self) -> u8 {
        self.wire.port_number()
    }

    fn send(&mut self, to: &Address, packet: &Packet) -> Result<bool, PortError> {
        self.wire.send(to, packet)
    }

    fn flush(&mut self) -> Result<(), PortError> {
        self.wire.flush()
    }

    fn receive(&mut self, packet: &mut Packet) -> Result<Option<Address>, PortError> {
        self.model.catch_up();
        self.wire.receive(packet)
    }

    fn ask_firmware(&mut self, from: &Address, packet: &mut Packet) -> Result<bool, PortError> {
        self.wire.ask_firmware(from, packet)
    }

    fn set_is_sm(&mut self, is_sm: bool) -> Result<(), PortError> {
        self.wire.set_is_sm(is_sm)
    }

    fn status(&mut self) -> Result<PortStatus, PortError> {
        self.wire.status()
    }

    fn now(&self) -> Time {
        self.simulator.now()
    }

    fn wait(&mut self, deadline: Time) -> Result<(), PortError> {
        while self.card.next_event()?.is_some() {}
        if self.next_check <= self.now() {
            self.next_check = self.now() + HEALTH_PERIOD;
            self.card.check_health()?;
        }
        self.simulator.wait_for_card(self.node, deadline.min(self.next_check))
    }
}

/// A manager's port, through which the storm kills and freezes that manager.
struct KillablePort<'a> {
    port: &'a mut dyn MadPort,
    machine: &'a Machine,
    is_dead: bool,
    /// An instant, and the calls to `receive` in it.
    calls: (Time, u32),
}

impl KillablePort<'_> {
    fn alive(&mut self) -> Result<&mut dyn MadPort, PortError> {
        let (now, mut state) = (self.port.now(), self.machine.state());
        if let Some(kill) = state.kill.take_if(|kill| kill.after_sends == 0 || kill.by <= now) {
            tracing::warn!("killed");
            (self.is_dead, state.kills, state.manager_starts) = (true, state.kills + 1, now + kill.absence);
            if kill.with_card {
                state.card_loads = state.manager_starts;
            }
        }
        let pause = state.frozen_until - now;
        state.freezes += u64::from(!pause.is_zero() && !self.is_dead);
        drop(state);
        if self.is_dead {
            return Err(PortError::Failed("killed".into()));
        }
        if !pause.is_zero() {
            self.machine.simulator.run_for(pause);
        }
        Ok(self.port)
    }
}

impl MadPort for KillablePort<'_> {
    fn register(&mut self, registration: &Registration) -> Result<AgentId, PortError> {
        self.alive()?.register(registration)
    }

    fn unregister(&mut self, agent: AgentId) -> Result<(), PortError> {
        self.port.unregister(agent)
    }

    fn send(&mut self, agent: AgentId, to: &Address, mad: &[u8], patience: Patience) -> Result<(), PortError> {
        self.alive()?.send(agent, to, mad, patience)?;
        let (packet, mut state): (Packet, _) = (mad::Layout::from_bytes(mad), self.machine.state());
        self.machine.referee.sent(&packet);
        state.sets += u64::from(packet.method() == mad::method::SET);
        state.kill.iter_mut().for_each(|kill| kill.after_sends = kill.after_sends.saturating_sub(1));
        Ok(())
    }

    fn flush(&mut self) -> Result<(), PortError> {
        self.alive()?.flush()
    }

    fn receive(&mut self, message: &mut Message, deadline: Time) -> Result<bool, PortError> {
        // The manager polls while its routing thread works. How often depends on the machine, so those polls must
        // have no effect.
        if deadline == Time::ZERO {
            return Ok(false);
        }
        let now = self.port.now();
        self.calls = (now, if self.calls.0 == now { self.calls.1 + 1 } else { 0 });
        assert!(self.calls.1 < MOST_CALLS, "the manager spins");
        let received = self.alive()?.receive(message, deadline)?;
        if received {
            self.machine.referee.received(&self.machine.simulator, &message.packet());
        }
        Ok(received)
    }

    fn set_is_sm(&mut self, is_sm: bool) -> Result<(), PortError> {
        self.alive()?.set_is_sm(is_sm)
    }

    fn status(&mut self) -> Result<PortStatus, PortError> {
        self.alive()?.status()
    }

    fn now(&self) -> Time {
        self.port.now()
    }
}
