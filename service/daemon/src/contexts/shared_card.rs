//! A loaded card and the clients that have contexts on it.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ::control::{ErrorKind, Event, EventSink, VerbsDevice};

use super::notices::Notices;

/// How long clients have to let go of their doorbells, and then how long their contexts may take to end.
const EVICTION_TIME: Duration = Duration::from_secs(3);

pub struct SharedCard {
    pub(super) device: Arc<dyn VerbsDevice>,
    tenants: Mutex<Tenants>,
    left: Condvar,
}

#[derive(Default)]
struct Tenants {
    list: Vec<(Arc<Notices>, Arc<UnixStream>)>,
    is_closed: bool,
}

/// A client's place on the card, until it is dropped.
pub(super) struct Tenancy<'a>(&'a SharedCard, Arc<Notices>);

impl Drop for Tenancy<'_> {
    fn drop(&mut self) {
        self.0.tenants().list.retain(|(notices, _)| !Arc::ptr_eq(notices, &self.1));
        self.0.left.notify_all();
    }
}

impl SharedCard {
    pub fn new(device: Arc<dyn VerbsDevice>) -> Arc<Self> {
        Arc::new(Self { device, tenants: Mutex::default(), left: Condvar::new() })
    }

    fn tenants(&self) -> MutexGuard<'_, Tenants> {
        self.tenants.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn admit(&self, notices: Arc<Notices>, calls: Arc<UnixStream>) -> ::control::Result<Tenancy<'_>> {
        let mut tenants = self.tenants();
        if tenants.is_closed {
            return Err(ErrorKind::Fatal.because("the card is being unloaded; try again"));
        }
        tenants.list.push((notices.clone(), calls));
        Ok(Tenancy(self, notices))
    }

    /// Ends every context. Call it before the card is reset: a store to a doorbell would then raise SIGBUS.
    pub fn evict(&self) {
        let wait = |tenants| {
            let waited =
                self.left.wait_timeout_while(tenants, EVICTION_TIME, |tenants: &mut Tenants| !tenants.list.is_empty());
            waited.unwrap_or_else(PoisonError::into_inner).0
        };
        let mut tenants = self.tenants();
        tenants.is_closed = true;
        tenants.list.iter().for_each(|(notices, _)| notices.deliver(Event::DeviceFatal));
        tenants = wait(tenants);
        if !tenants.list.is_empty() {
            tracing::warn!("{} verbs programs did not let go of the card; they may be stopped", tenants.list.len());
            tenants.list.iter().for_each(|(_, calls)| drop(calls.shutdown(Shutdown::Both)));
            drop(wait(tenants));
        }
    }
}
