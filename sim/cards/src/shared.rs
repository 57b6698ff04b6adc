//! One card, reached from the driver's threads and woken by the fabric's.
//!
//! Whoever touches the card also hands it what the fabric has queued. A thread of its own does that while
//! nobody does, so what a doorbell brings about at once costs no system call.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread::{self, Thread};

use super::Chip;

thread_local! {
    /// This thread lets every [watched](Shared::watchers) card catch up before it sleeps.
    pub(super) static IS_PREFETCHER: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
struct Signals {
    /// The fabric has queued something.
    pending: AtomicBool,
    /// A thread is inside the card, and will look at `pending` before it leaves.
    attended: AtomicBool,
    watchers: AtomicUsize,
    courier: OnceLock<Thread>,
}

pub(super) type DmaTap = Arc<dyn Fn(bool, &mut [u8]) + Send + Sync>;

pub(crate) struct Shared {
    pub(super) tap: OnceLock<DmaTap>,
    device: Mutex<Box<dyn Chip>>,
    signals: Arc<Signals>,
}

impl Shared {
    pub(super) fn new(mut device: Box<dyn Chip>) -> Arc<Self> {
        let signals = Arc::new(Signals::default());
        let woken = Arc::clone(&signals);
        device.board().card.set_waker(Box::new(move || {
            woken.pending.store(true, SeqCst);
            let comes_by = woken.attended.load(SeqCst) || IS_PREFETCHER.get() && woken.watchers.load(SeqCst) > 0;
            if !comes_by {
                woken.courier.get().into_iter().for_each(Thread::unpark);
            }
        }));
        Arc::new(Self { tap: OnceLock::new(), device: Mutex::new(device), signals })
    }

    // Kept whole, so that a profile can tell the model's work from the driver's.
    #[inline(never)]
    pub fn with<T>(&self, action: impl FnOnce(&mut (dyn Chip + 'static)) -> T) -> T {
        let mut device = self.device.lock().unwrap_or_else(PoisonError::into_inner);
        let Signals { pending, attended, .. } = &*self.signals;
        attended.store(true, SeqCst);
        let result = action(&mut **device);
        loop {
            while pending.swap(false, SeqCst) {
                device.service();
            }
            device.keep_time();
            device.fail_queue_pairs_that_lost_completions();
            device.board().bus.flush();
            attended.store(false, SeqCst);
            if !pending.load(SeqCst) {
                return result;
            }
            attended.store(true, SeqCst);
        }
    }

    /// Lets the card take what the fabric has queued, if anything, or waits for the thread that is doing so.
    pub(super) fn catch_up(&self) {
        if self.signals.pending.load(SeqCst) || self.signals.attended.load(SeqCst) {
            self.with(|_| ());
        }
    }

    /// The count of its doorbell pages that the prefetcher watches.
    pub(super) fn watchers(&self) -> &AtomicUsize {
        &self.signals.watchers
    }

    pub(super) fn is_pending(&self) -> bool {
        self.signals.pending.load(SeqCst)
    }

    /// From now on, packets arrive even while nobody touches the card.
    pub fn start_courier(self: &Arc<Self>) -> std::io::Result<()> {
        if self.signals.courier.get().is_none() {
            let card = Arc::downgrade(self);
            let courier = thread::Builder::new().name("card-model".into()).spawn(move || {
                while card.upgrade().map(|card| card.catch_up()).is_some() {
                    thread::park();
                }
            })?;
            self.signals.courier.get_or_init(|| courier.thread().clone()).unpark();
        }
        Ok(())
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.signals.courier.get().into_iter().for_each(Thread::unpark);
    }
}
