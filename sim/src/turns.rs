//! Several blocking programs on one simulated clock.
//!
//! Each runs on its own thread, but on the jumping clock only one runs at a time. The turn passes when that one waits,
//! to the program that has waited longest among those with something to do. If there is none, the clock jumps.

use std::sync::{MutexGuard, PoisonError};
use std::thread::{self, JoinHandle, ThreadId};

use mad::{PortError, Time};

use crate::simulator::State;
use crate::wire::WireId;
use crate::{Clock, Simulator};

struct Sleeper {
    thread: ThreadId,
    wire: Option<WireId>,
    deadline: Time,
    /// It also wakes when the program on this thread ends.
    joining: Option<ThreadId>,
}

#[derive(Default)]
pub(crate) struct Turns {
    sleepers: Vec<Sleeper>,
    /// The programs that have not ended.
    running: Vec<ThreadId>,
    killed: Vec<ThreadId>,
    /// Every thread waits for ever, and no event is left.
    stuck: bool,
}

impl Turns {
    pub fn check_alive(&self) -> Result<(), PortError> {
        if !self.killed.is_empty() && self.killed.contains(&thread::current().id()) {
            return Err(PortError::Failed("the program was killed".into()));
        }
        Ok(())
    }

    fn is_asleep(&self, thread: ThreadId) -> bool {
        self.sleepers.iter().any(|sleeper| sleeper.thread == thread)
    }
}

impl State {
    /// Moves the clock until a sleeper has something to do, and gives it the turn.
    fn wake_next(&mut self) -> Option<ThreadId> {
        let (network, turns) = (&mut self.network, &mut self.turns);
        let earliest = turns.sleepers.iter().map(|sleeper| sleeper.deadline).min()?;
        loop {
            let is_ready = |sleeper: &Sleeper| {
                sleeper.deadline <= network.now
                    || sleeper.wire.is_some_and(|wire| network.listeners.has_input(wire))
                    || sleeper.joining.is_some_and(|thread| !turns.running.contains(&thread))
                    || turns.killed.contains(&sleeper.thread)
            };
            let ready = turns.sleepers.iter().position(is_ready);
            let next = network.queue.next().min(earliest);
            turns.stuck = ready.is_none() && next == Time::NEVER;
            if ready.is_some() || turns.stuck {
                return Some(turns.sleepers.remove(ready.unwrap_or(0)).thread);
            }
            network.now = network.now.max(next);
            network.settle();
        }
    }
}

impl Simulator {
    /// Waits on the jumping clock.
    pub(crate) fn give_way(&self, wire: Option<WireId>, deadline: Time) -> Result<(), PortError> {
        self.sleep(Sleeper { thread: thread::current().id(), wire, deadline, joining: None })
    }

    fn sleep(&self, sleeper: Sleeper) -> Result<(), PortError> {
        let (mut state, me) = (self.shared().state(), sleeper.thread);
        state.turns.check_alive()?;
        state.turns.sleepers.push(sleeper);
        if state.wake_next() != Some(me) {
            self.shared().changed.notify_all();
            state = self.await_turn(state);
        }
        if std::mem::take(&mut state.turns.stuck) {
            return Err(PortError::Failed("waiting for ever on a fabric where nothing is left to happen".into()));
        }
        state.turns.check_alive()
    }

    fn await_turn<'a>(&self, state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        let me = thread::current().id();
        let waiting = self.shared().changed.wait_while(state, |state| state.turns.is_asleep(me));
        waiting.unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs a blocking program, such as a subnet manager, beside the caller. On the jumping clock it starts when the
    /// caller next waits, and no other thread may wait on this simulator unless it was started here.
    pub fn spawn<T: Send + 'static>(&self, program: impl FnOnce() -> T + Send + 'static) -> Program<T> {
        let mut state = self.shared().state();
        let simulator = self.clone();
        let handle = thread::spawn(move || {
            drop(simulator.await_turn(simulator.shared().state()));
            let _passes_the_turn = Ending(simulator);
            program()
        });
        let thread = handle.thread().id();
        state.turns.running.push(thread);
        if self.clock() == Clock::Jumping {
            state.turns.sleepers.push(Sleeper { thread, wire: None, deadline: Time::ZERO, joining: None });
        }
        Program { simulator: self.clone(), thread, handle: Some(handle) }
    }
}

/// Passes the turn on when a program returns or panics.
struct Ending(Simulator);

impl Drop for Ending {
    fn drop(&mut self) {
        let (mut state, me) = (self.0.shared().state(), thread::current().id());
        state.turns.running.retain(|thread| *thread != me);
        state.turns.killed.retain(|thread| *thread != me);
        state.wake_next();
        self.0.shared().changed.notify_all();
    }
}

/// A program started by [`Simulator::spawn`]. Dropping it kills it.
#[must_use = "dropping a program kills it"]
pub struct Program<T> {
    simulator: Simulator,
    thread: ThreadId,
    handle: Option<JoinHandle<T>>,
}

impl<T> Program<T> {
    pub fn is_running(&self) -> bool {
        self.simulator.shared().state().turns.running.contains(&self.thread)
    }

    /// Lets time pass until the program returns. If it panicked, so does this.
    pub fn join(mut self) -> T {
        match self.finish() {
            Some(Ok(result)) => result,
            Some(Err(panic)) => std::panic::resume_unwind(panic),
            None => unreachable!("only `join` and `drop` take the thread"),
        }
    }

    /// Stops the program as `kill -9` would: from now on every call on its wires fails. Returns what it made of that.
    pub fn kill(self) -> T {
        self.cut_off();
        self.join()
    }

    fn cut_off(&self) {
        let mut state = self.simulator.shared().state();
        if state.turns.running.contains(&self.thread) {
            state.turns.killed.push(self.thread);
            self.simulator.shared().changed.notify_all();
        }
    }

    fn finish(&mut self) -> Option<thread::Result<T>> {
        while self.simulator.clock() == Clock::Jumping && self.is_running() {
            let joining = Some(self.thread);
            let sleeper = Sleeper { thread: thread::current().id(), wire: None, deadline: Time::NEVER, joining };
            if self.simulator.sleep(sleeper).is_err() {
                self.cut_off();
            }
        }
        self.handle.take().map(JoinHandle::join)
    }
}

impl<T> Drop for Program<T> {
    fn drop(&mut self) {
        self.cut_off();
        if let Some(Err(panic)) = self.finish().filter(|_| !thread::panicking()) {
            std::panic::resume_unwind(panic);
        }
    }
}
