//! Signals, as flags that a loop reads.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};

/// SIGTERM and SIGINT ask to stop, SIGHUP to reload, and SIGUSR1 to open a log file again. SIGUSR2 asks to stop
/// for a restart.
#[derive(Clone, Default)]
pub struct Signals(Arc<Flags>);

#[derive(Default)]
struct Flags {
    stop: AtomicBool,
    restart: AtomicBool,
    reload: AtomicBool,
    reopen: AtomicBool,
}

impl Signals {
    /// Catches them from now on. `wake` runs on another thread after each.
    pub fn catch(wake: impl Fn() + Send + 'static) -> io::Result<Self> {
        let mut arrivals = signal_hook::iterator::Signals::new([SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2])?;
        let signals = Self::default();
        let flags = Arc::clone(&signals.0);
        std::thread::Builder::new().name("signals".into()).spawn(move || {
            for signal in &mut arrivals {
                let flag = match signal {
                    SIGHUP => &flags.reload,
                    SIGUSR1 => &flags.reopen,
                    SIGUSR2 => &flags.restart,
                    _ => &flags.stop,
                };
                flag.store(true, Ordering::SeqCst);
                wake();
            }
        })?;
        Ok(signals)
    }

    pub fn stop_requested(&self) -> bool {
        self.0.stop.load(Ordering::SeqCst) || self.restart_follows()
    }

    pub fn restart_follows(&self) -> bool {
        self.0.restart.load(Ordering::SeqCst)
    }

    /// Whether a reload was asked for since the last call.
    pub fn take_reload(&self) -> bool {
        self.0.reload.swap(false, Ordering::SeqCst)
    }

    /// The same for opening the log again.
    pub fn take_reopen(&self) -> bool {
        self.0.reopen.swap(false, Ordering::SeqCst)
    }
}
