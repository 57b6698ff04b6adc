//! Waiting for a card, and not being interrupted while holding its semaphores.

use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};

use super::Result;

/// Most of a fuzzer's cards stay busy for ever, and it would spend its time asleep.
const LONGEST_PAUSE: Duration = Duration::from_millis(if cfg!(fuzzing) { 0 } else { 8 });

/// Tries until `attempt` gives a value, or the time is over.
pub(super) fn poll<T>(timeout: Duration, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let start = Instant::now();
    loop {
        let waited = start.elapsed();
        match attempt()? {
            None if waited < timeout => std::thread::sleep((waited / 4).min(LONGEST_PAUSE)),
            outcome => return Ok(outcome),
        }
    }
}

/// Signals that would end or stop us wait until this is dropped: only a reset frees an abandoned semaphore.
/// That holds for this thread only, so a process with others must catch those signals, or leave the flash alone.
pub(super) struct HeldSignals(Option<SigSet>);

impl HeldSignals {
    pub fn new() -> Self {
        let fatal =
            SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT, Signal::SIGTSTP]);
        Self(fatal.thread_swap_mask(SigmaskHow::SIG_BLOCK).ok())
    }
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        if let Some(before) = &self.0 {
            let _ = before.thread_set_mask();
        }
    }
}
