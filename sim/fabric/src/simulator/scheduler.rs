//! Several blocking programs on one simulated clock.
//!
//! Each runs on its own thread, but on the jumping clock only one runs at a time. When that one waits, the scheduler
//! wakes the program that has slept longest among those with something to do. If there is none, the clock jumps.

use std::sync::MutexGuard;
use std::thread::{self, JoinHandle, Thread, ThreadId};

use fabric::NodeId;
use mad::{PortError, Time};

use super::{Simulator, State};
use crate::Clock;
use crate::listeners::WireId;

/// What wakes a sleeper before its deadline.
#[derive(Clone, Copy)]
pub(crate) enum Awaited {
    Nothing,
    Input(WireId),
    /// The fabric has queued something for the card in this node.
    Card(NodeId),
    /// The program on this thread has ended.
    End(ThreadId),
}

struct Sleeper {
    thread: Thread,
    awaited: Awaited,
    deadline: Time,
}

#[derive(Default)]
pub(crate) struct Scheduler {
    sleepers: Vec<Sleeper>,
    /// The programs that have not ended.
    running: Vec<ThreadId>,
    killed: Vec<ThreadId>,
    /// Every thread waits for ever, and no event is left.
    stuck: bool,
}

impl Scheduler {
    pub fn check_alive(&self) -> Result<(), PortError> {
        if !self.killed.is_empty() && self.killed.contains(&thread::current().id()) {
            return Err(PortError::Failed("the program was killed".into()));
        }
        Ok(())
    }

    fn is_asleep(&self, thread: ThreadId) -> bool {
        self.sleepers.iter().any(|sleeper| sleeper.thread.id() == thread)
    }
}

impl State {
    /// Moves the clock until a sleeper has something to do, and returns its thread.
    fn wake_next(&mut self) -> Option<Thread> {
        let (network, scheduler) = (&mut self.network, &mut self.scheduler);
        let earliest = scheduler.sleepers.iter().map(|sleeper| sleeper.deadline).min()?;
        loop {
            let is_ready = |sleeper: &Sleeper| {
                let has_come = match sleeper.awaited {
                    Awaited::Nothing => false,
                    Awaited::Input(wire) => network.listeners.has_input(wire),
                    Awaited::Card(node) => network.cards.get(&node.port(1)).is_some_and(|card| card.woken),
                    Awaited::End(thread) => !scheduler.running.contains(&thread),
                };
                has_come || sleeper.deadline <= network.now || scheduler.killed.contains(&sleeper.thread.id())
            };
            let ready = scheduler.sleepers.iter().position(is_ready);
            let next = network.queue.next().min(earliest);
            scheduler.stuck = ready.is_none() && next == Time::NEVER;
            if ready.is_some() || scheduler.stuck {
                return Some(scheduler.sleepers.remove(ready.unwrap_or(0)).thread);
            }
            network.now = network.now.max(next);
            network.settle();
        }
    }
}

impl Simulator {
    /// Waits on the jumping clock.
    pub(crate) fn sleep_until(&self, awaited: Awaited, deadline: Time) -> Result<(), PortError> {
        let (mut state, thread) = (self.inner().state(), thread::current());
        let me = thread.id();
        state.scheduler.check_alive()?;
        state.scheduler.sleepers.push(Sleeper { thread, awaited, deadline });
        if let Some(next) = state.wake_next().filter(|next| next.id() != me) {
            drop(state);
            next.unpark();
            state = self.wait_until_scheduled();
        }
        if std::mem::take(&mut state.scheduler.stuck) {
            return Err(PortError::Failed("waiting for ever on a fabric where nothing is left to happen".into()));
        }
        state.scheduler.check_alive()
    }

    fn wait_until_scheduled(&self) -> MutexGuard<'_, State> {
        loop {
            let state = self.inner().state();
            if !state.scheduler.is_asleep(thread::current().id()) {
                return state;
            }
            drop(state);
            thread::park();
        }
    }

    /// Runs a blocking program, such as a subnet manager, beside the caller. On the jumping clock it starts when the
    /// caller next waits, and no other thread may wait on this simulator unless it was started here.
    pub fn spawn<T: Send + 'static>(&self, program: impl FnOnce() -> T + Send + 'static) -> Program<T> {
        let mut state = self.inner().state();
        let simulator = self.clone();
        let handle = thread::spawn(move || {
            drop(simulator.wait_until_scheduled());
            let _wakes_the_next = Ending(simulator);
            program()
        });
        let thread = handle.thread().id();
        state.scheduler.running.push(thread);
        if self.clock() == Clock::Jumping {
            let thread = handle.thread().clone();
            state.scheduler.sleepers.push(Sleeper { thread, awaited: Awaited::Nothing, deadline: Time::ZERO });
        }
        Program { simulator: self.clone(), thread, handle: Some(handle) }
    }
}

/// Wakes the next program when a program returns or panics.
struct Ending(Simulator);

impl Drop for Ending {
    fn drop(&mut self) {
        let (mut state, me) = (self.0.inner().state(), thread::current().id());
        state.scheduler.running.retain(|thread| *thread != me);
        state.scheduler.killed.retain(|thread| *thread != me);
        state.wake_next().iter().for_each(Thread::unpark);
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
    fn is_running(&self) -> bool {
        self.simulator.inner().state().scheduler.running.contains(&self.thread)
    }

    /// Lets time pass until the program returns. If it panicked, so does this.
    pub fn join(mut self) -> T {
        match self.finish() {
            Some(Ok(result)) => result,
            Some(Err(panic)) => std::panic::resume_unwind(panic),
            None => unreachable!("only `join` and `drop` take the thread"),
        }
    }

    /// Stops the program as `kill -9` would: from now on every call on its wires fails. Returns its result.
    pub fn kill(self) -> T {
        self.cut_off();
        self.join()
    }

    fn cut_off(&self) {
        let mut state = self.simulator.inner().state();
        if state.scheduler.running.contains(&self.thread) {
            state.scheduler.killed.push(self.thread);
            self.simulator.inner().changed.notify_all();
        }
    }

    fn finish(&mut self) -> Option<thread::Result<T>> {
        while self.simulator.clock() == Clock::Jumping && self.is_running() {
            if self.simulator.sleep_until(Awaited::End(self.thread), Time::NEVER).is_err() {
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
