//! What we keep for this process.
//!
//! A forked child starts afresh, since a thread that it lacks may hold a lock. A child of `vfork` shares our memory, and
//! must change nothing.

use std::collections::HashMap;
use std::ffi::c_int;
use std::path::PathBuf;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use protocol::{Refusal, Reply, Request, VerbsDevices};
use uverbs::Events;

use super::descriptors::OpenDevice;
use crate::connection::with_connection;

/// Programs read whole tables, a file for each entry. A port's event ends this time early.
const LISTING_LIFE: Duration = Duration::from_millis(100);

static CURRENT: AtomicPtr<Process> = AtomicPtr::new(std::ptr::null_mut());

#[derive(Default)]
pub struct Process {
    id: u32,
    pub open: Mutex<HashMap<c_int, Arc<OpenDevice>>>,
    pub manager: Mutex<Option<super::cm_device::Manager>>,
    listing: Mutex<Option<Listing>>,
    /// With the names of the devices that it was made for.
    pub tree: Mutex<Option<(Vec<String>, PathBuf)>>,
}

struct Listing {
    devices: Arc<VerbsDevices>,
    made: Instant,
    port_generation: u64,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Process {
    pub fn existing() -> Option<&'static Self> {
        // SAFETY: it is null or leaked.
        unsafe { CURRENT.load(Ordering::Acquire).as_ref() }.filter(|process| process.id == std::process::id())
    }

    pub fn current() -> &'static Self {
        loop {
            let inherited = CURRENT.load(Ordering::Acquire);
            if let Some(process) = Self::existing() {
                return process;
            }
            let new = Box::leak(Box::new(Self { id: std::process::id(), ..Self::default() }));
            let _ = CURRENT.compare_exchange(inherited, new, Ordering::AcqRel, Ordering::Acquire);
        }
    }

    pub fn devices(&self) -> Result<Arc<VerbsDevices>, Refusal> {
        let (mut listing, port_generation) = (lock(&self.listing), Events::port_generation());
        let is_fresh =
            |known: &&Listing| known.made.elapsed() < LISTING_LIFE && known.port_generation == port_generation;
        if let Some(known) = listing.as_ref().filter(is_fresh) {
            return Ok(known.devices.clone());
        }
        let listed = |reply: Reply| if let Reply::VerbsDevices(list) = reply { Some(Arc::new(list)) } else { None };
        let devices = with_connection(|mut service| service.call(&Request::VerbsDevices, listed))?;
        *listing = Some(Listing { devices: devices.clone(), made: Instant::now(), port_generation });
        Ok(devices)
    }
}
