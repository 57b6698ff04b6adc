//! The handle that threads share, and the two clocks.

mod scheduler;

use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fabric::{NodeId, PortId, Topology};
use mad::attr::PortInfo;
use mad::{PortError, PortState, Time};

pub(crate) use self::scheduler::Awaited;
pub use self::scheduler::Program;
use self::scheduler::Scheduler;
use crate::listeners::WireId;
use crate::network::Network;
use crate::{Clock, Options, Statistics};

pub(crate) struct State {
    pub network: Network,
    pub scheduler: Scheduler,
    wakers: Vec<Box<dyn Fn() + Send>>,
    /// The threads that wait for input on the real clock.
    readers: usize,
    /// When the timer thread will next look at the queue.
    timer_due: Time,
    closed: bool,
}

pub(crate) struct Inner {
    state: Mutex<State>,
    /// Signals input for a wire on the real clock.
    pub changed: Condvar,
    timer: Condvar,
    clock: Clock,
}

impl Inner {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs what is due, and wakes whoever that concerns.
    fn settle(&self, state: &mut State) {
        state.network.settle();
        if std::mem::take(&mut state.network.listeners.woken) {
            state.wakers.iter().for_each(|waker| waker());
            if state.readers != 0 {
                self.changed.notify_all();
            }
        }
        if state.network.queue.next() < state.timer_due {
            state.timer_due = state.network.queue.next();
            self.timer.notify_one();
        }
    }

    /// Runs events on the real clock while nobody else calls.
    fn keep_time(&self) {
        let mut state = self.state();
        while !state.closed {
            state.network.now = Time::now();
            self.settle(&mut state);
            state.timer_due = state.network.queue.next();
            let pause = (state.timer_due - Time::now()).min(Duration::from_secs(3600));
            state = self.timer.wait_timeout(state, pause).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

/// Ends the timer thread when the last handle goes.
struct Owner(Arc<Inner>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.state().closed = true;
        self.0.timer.notify_one();
    }
}

/// The locked fabric. Whatever became due is run when the lock is given back.
pub(crate) struct Locked<'a> {
    inner: &'a Inner,
    state: MutexGuard<'a, State>,
}

impl Deref for Locked<'_> {
    type Target = Network;
    fn deref(&self) -> &Network {
        &self.state.network
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut Network {
        &mut self.state.network
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.inner.settle(&mut self.state);
    }
}

/// A simulated fabric. Clones share it.
#[derive(Clone)]
pub struct Simulator(Arc<Owner>);

impl Simulator {
    /// The fabric at power-on: every cabled port is in Init, with the LID that the topology gives it, if any.
    pub fn new(topology: &Topology, options: Options) -> Self {
        let state = State {
            network: Network::new(topology.clone(), options),
            scheduler: Scheduler::default(),
            wakers: Vec::new(),
            readers: 0,
            timer_due: Time::ZERO,
            closed: false,
        };
        let (changed, timer) = (Condvar::new(), Condvar::new());
        let inner = Arc::new(Inner { state: Mutex::new(state), changed, timer, clock: options.clock });
        if options.clock == Clock::Real {
            let inner = inner.clone();
            std::thread::spawn(move || inner.keep_time());
        }
        Self(Arc::new(Owner(inner)))
    }

    pub(crate) fn inner(&self) -> &Inner {
        &self.0.0
    }

    pub(crate) fn lock(&self) -> Locked<'_> {
        let inner = self.inner();
        let mut state = inner.state();
        if inner.clock == Clock::Real {
            state.network.now = Time::now();
        }
        Locked { inner, state }
    }

    /// For a caller that schedules nothing, and so can spare the look at the clock.
    pub(crate) fn lock_untimed(&self) -> Locked<'_> {
        Locked { inner: self.inner(), state: self.inner().state() }
    }

    /// Fails on the thread of a program that has been killed.
    pub(crate) fn lock_if_alive(&self) -> Result<Locked<'_>, PortError> {
        let locked = self.lock();
        locked.state.scheduler.check_alive()?;
        Ok(locked)
    }

    pub fn clock(&self) -> Clock {
        self.inner().clock
    }

    pub fn now(&self) -> Time {
        if self.clock() == Clock::Real { Time::now() } else { self.inner().state().network.now }
    }

    /// Lets time pass, and with it the fabric's timers and the [spawned](Self::spawn) programs.
    pub fn run_for(&self, span: Duration) {
        let deadline = self.now() + span;
        while self.wait(None, deadline).is_ok() && self.now() < deadline {}
    }

    /// Passes time until the wire has input, or at most until the deadline.
    pub(crate) fn wait(&self, wire: Option<WireId>, deadline: Time) -> Result<(), PortError> {
        if self.clock() == Clock::Jumping {
            return self.sleep_until(wire.map_or(Awaited::Nothing, Awaited::Input), deadline);
        }
        let inner = self.inner();
        let mut state = inner.state();
        state.scheduler.check_alive()?;
        if !wire.is_some_and(|wire| state.network.listeners.has_input(wire)) {
            let pause = (deadline - Time::now()).min(Duration::from_secs(3600));
            state.readers += 1;
            state = inner.changed.wait_timeout(state, pause).unwrap_or_else(PoisonError::into_inner).0;
            state.readers -= 1;
        }
        Ok(())
    }

    /// Has `waker` called whenever a wire that had no input gets some, beside any earlier wakers. The fabric is locked
    /// meanwhile, so it may only signal.
    pub fn set_waker(&self, waker: impl Fn() + Send + 'static) {
        self.inner().state().wakers.push(Box::new(waker));
    }

    /// The first node with this id, description or GUID.
    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.lock().topology.find(name)
    }

    pub fn node_count(&self) -> usize {
        self.lock().topology.len()
    }

    /// In the order of the topology's file.
    pub fn adapters(&self) -> Vec<NodeId> {
        self.lock().topology.nodes().filter(|(_, node)| node.kind == mad::NodeKind::Adapter).map(|(id, _)| id).collect()
    }

    /// The fabric as it is now: its LIDs, and the links that are up. Nodes keep their ids.
    pub fn topology(&self) -> Topology {
        let network = self.lock();
        let mut topology = network.topology.clone();
        for port in network.topology.nodes().flat_map(|(id, _)| network.ports_of(id)) {
            (topology[port].lid, topology[port].lmc) = (network[port].info.lid(), network[port].info.lmc());
            if !network[port].has_link() {
                topology.disconnect(port);
            }
        }
        topology
    }

    pub fn port_info(&self, node: NodeId, port: u8) -> PortInfo {
        self.lock()[node.port(port)].info
    }

    /// A switch's exit ports by LID, up to the top of its table. It is empty on other nodes.
    pub fn forwarding_table(&self, node: NodeId) -> Vec<u8> {
        self.lock()[node].switch.as_ref().map_or_else(Vec::new, |switch| {
            (0..=switch.info.linear_fdb_top()).map(|lid| switch.route(lid).unwrap_or(u8::MAX)).collect()
        })
    }

    /// The entries by which packets circle, each as its LID and exit. Only Active ports pass packets on.
    pub fn forwarding_loops(&self) -> BTreeSet<(u16, PortId)> {
        let network = self.lock();
        let exit = |node: NodeId, lid| {
            let port = node.port(network[node].switch.as_ref()?.route(lid)?);
            (network.topology.peer(port).is_some() && network[port].state() == PortState::Active).then_some(port)
        };
        let switches: Vec<_> = network.topology.switches().map(|(id, _)| id).collect();
        let top = |id: NodeId| network[id].switch.as_ref().map_or(0, |switch| switch.info.linear_fdb_top());
        let entries = switches.iter().flat_map(|&id| (1..=top(id)).filter_map(move |lid| Some((lid, exit(id, lid)?))));
        let circles = |&(lid, first): &(u16, PortId)| {
            let onward = |&port: &PortId| exit(network.topology.peer(port)?.node, lid);
            std::iter::successors(onward(&first), onward).take(switches.len()).any(|port| port == first)
        };
        entries.filter(circles).collect()
    }

    /// A port's P_Key table, without its trailing zeros.
    pub fn p_keys(&self, port: PortId) -> Vec<u16> {
        self.lock()[port].pkeys().into()
    }

    /// The ports that have a link and are not Active, switches' management ports included.
    pub fn inactive_ports(&self) -> Vec<PortId> {
        let network = self.lock();
        let ports = network.topology.nodes().flat_map(|(id, _)| network.ports_of(id));
        ports.filter(|&port| network[port].has_link() && network[port].state() != PortState::Active).collect()
    }

    /// Whether links that come and go, and traps, are logged.
    pub fn is_verbose(&self) -> bool {
        self.lock().verbose
    }

    pub fn set_verbose(&self, verbose: bool) {
        self.lock().verbose = verbose;
    }

    pub fn statistics(&self) -> Statistics {
        self.lock().statistics.clone()
    }
}
