//! Cables, sensors and firmware. They are slow to read and to change, so scrapes show the last reading of a thread that
//! keeps its own pace.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use mad::{PortError, PortState};

use super::{Access, TopologyCache};
use crate::hardware::{Hardware, LONGEST_READING};

/// Between readings, the fabric rests for at least this many times the length of the last one.
const REST: u32 = 4;
const GLANCE: Duration = Duration::from_millis(250);

pub struct Inventory {
    pub hardware: Hardware,
    pub taken: Instant,
    /// Whether our own port was Active, without which only cables can be read.
    was_active: bool,
}

impl Inventory {
    pub fn take(access: &Access, cache: &TopologyCache, allowed: Duration) -> Result<Self, PortError> {
        let mut port = (access.open)()?;
        let was_active = port.status()?.state == PortState::Active;
        let hardware =
            Hardware::read(&mut *port, &cache.snapshot().fabric, (access.discovery.pace.patience, allowed), &|_| ())?;
        Ok(Self { hardware, taken: Instant::now(), was_active })
    }
}

#[derive(Clone, Default)]
pub struct InventoryCache(Arc<Mutex<Option<Arc<Inventory>>>>);

impl InventoryCache {
    pub fn latest(&self) -> Option<Arc<Inventory>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Never returns. It reads again after `interval`, after a fresh start, and when a fabric that was down has changed.
    pub fn keep_fresh(&self, access: &Access, cache: &TopologyCache, interval: Duration) {
        loop {
            let (started, before) = (Instant::now(), cache.snapshot());
            let (discoveries, fresh_starts) = (before.discoveries, before.fresh_starts);
            drop(before);
            let taken = Inventory::take(access, cache, LONGEST_READING);
            let was_active = taken.as_ref().is_ok_and(|inventory| inventory.was_active);
            match taken {
                Ok(inventory) => *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(inventory)),
                Err(error) => tracing::warn!("cannot read cables and sensors: {error}"),
            }
            std::thread::sleep((started.elapsed() * REST).max(GLANCE));
            let is_asked_for = || {
                let now = cache.snapshot();
                now.fresh_starts != fresh_starts || (!was_active && now.discoveries != discoveries)
            };
            while started.elapsed() < interval && !is_asked_for() {
                std::thread::sleep(GLANCE);
            }
        }
    }
}
