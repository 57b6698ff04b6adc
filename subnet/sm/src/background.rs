//! Writing files away from the manager's thread.

use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Work {
    next: Option<Job>,
    is_running: bool,
}

/// Runs one job at a time. Of those that wait, only the latest is worth running. It finishes when dropped.
#[derive(Default)]
pub(crate) struct Background {
    work: Arc<Mutex<Work>>,
    thread: Option<JoinHandle<()>>,
}

impl Background {
    pub fn run(&mut self, job: impl FnOnce() + Send + 'static) {
        let mut work = self.work.lock().unwrap_or_else(PoisonError::into_inner);
        work.next = Some(Box::new(job));
        if work.is_running {
            return;
        }
        let (shared, log) = (self.work.clone(), tracing::dispatcher::get_default(Clone::clone));
        let take = move || {
            let mut work = shared.lock().unwrap_or_else(PoisonError::into_inner);
            work.is_running = work.next.is_some();
            work.next.take()
        };
        let thread = thread::Builder::new().name("dump".into()).spawn(move || {
            let _log = tracing::dispatcher::set_default(&log);
            std::iter::from_fn(take).for_each(|job| job());
        });
        self.thread = thread.ok();
        work.is_running = self.thread.is_some();
    }

    pub fn finish(&mut self) {
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.finish();
    }
}
