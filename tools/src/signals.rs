//! Requests to stop and to reload, as flags that a loop reads.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// SIGTERM and SIGINT ask to stop, SIGHUP to reload.
#[derive(Clone, Default)]
pub struct Signals(Arc<Flags>);

#[derive(Default)]
struct Flags {
    stop: AtomicBool,
    reload: AtomicBool,
}

impl Signals {
    /// Catches them from now on. `wake` runs on another thread after each.
    pub fn catch(wake: impl Fn() + Send + 'static) -> io::Result<Self> {
        let mut arrivals = signal_hook::iterator::Signals::new([SIGHUP, SIGINT, SIGTERM])?;
        let signals = Self::default();
        let flags = Arc::clone(&signals.0);
        std::thread::Builder::new().name("signals".into()).spawn(move || {
            for signal in &mut arrivals {
                (if signal == SIGHUP { &flags.reload } else { &flags.stop }).store(true, Ordering::SeqCst);
                wake();
            }
        })?;
        Ok(signals)
    }

    pub fn stop_requested(&self) -> bool {
        self.0.stop.load(Ordering::SeqCst)
    }

    /// Whether a reload was asked for since the last call.
    pub fn take_reload(&self) -> bool {
        self.0.reload.swap(false, Ordering::SeqCst)
    }
}
