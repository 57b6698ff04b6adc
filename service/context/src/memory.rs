//! Lending this process's pages to the card.
#![allow(unsafe_code, reason = "pinning lends memory to the card")]

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use control::{ErrorKind, Result};
use hw::UserPages;
use hw::vfio::Container;
use nix::errno::Errno;

use crate::memory_map;

/// Time for every client of a dead service to close the card, and for the kernel to reset it. A bus reset takes a second.
const TIME_TO_STOP: Duration = Duration::from_secs(3);

pub struct Pins(Mutex<State>);

struct State {
    /// A modelled card has none. It reads our memory through a file.
    container: Option<Container>,
    /// The end and the serial number of each run of device addresses, by its start.
    pinned: BTreeMap<u64, (u64, u64)>,
    serial: u64,
    is_stopped: bool,
}

impl Pins {
    pub fn new(container: Option<OwnedFd>) -> Self {
        Self(Mutex::new(State {
            container: container.map(Container::from),
            pinned: BTreeMap::new(),
            serial: 0,
            is_stopped: false,
        }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// # Safety
    ///
    /// If the pages are writable, whoever uses them must expect the card's writes.
    pub unsafe fn pin(&self, pages: &UserPages, address: u64) -> Result<()> {
        let mut state = self.state();
        let pinned = match &state.container {
            _ if state.is_stopped => Err(Errno::EIO),
            // SAFETY: our caller's promise.
            Some(container) => unsafe { container.pin(pages, address) },
            // That file would write through a read-only mapping.
            None => memory_map::allows(pages).then_some(()).ok_or(Errno::EFAULT),
        };
        pinned.map_err(|errno| match errno {
            Errno::EIO => ErrorKind::Fatal.because("the card has failed or was unloaded; open it again"),
            Errno::ENOMEM => {
                ErrorKind::Exhausted.because("cannot lock that much memory; raise the limit of `ulimit -l`")
            }
            Errno::ENOSPC => ErrorKind::Exhausted.because("VFIO has no more mappings; raise its dma_entry_limit"),
            _ => ErrorKind::BadAddress.because(format!("the card cannot reach {:#x}: {errno}", pages.address)),
        })?;
        state.serial += 1;
        let pin = (address + pages.length, state.serial);
        state.pinned.insert(address, pin);
        Ok(())
    }

    /// Forgets a pin if `unmap` succeeds. By then, another thread may have been given the same addresses.
    pub fn release(&self, address: u64, unmap: impl FnOnce() -> Result<()>) -> Result<()> {
        let pin = self.state().pinned.get(&address).copied();
        unmap()?;
        let pinned = &mut self.state().pinned;
        if pinned.get(&address) == pin.as_ref() {
            pinned.remove(&address);
        }
        Ok(())
    }

    pub fn stop(&self) {
        self.state().is_stopped = true;
    }

    /// A service that has died has left our pages pinned, and the card running. The kernel stops the card and unpins
    /// everything once its last user has closed it. Unpinning before that makes the card's DMA fault in the IOMMU, so it
    /// is only for when somebody keeps the card open.
    pub fn end(&self, service_has_unpinned: bool) {
        let Some(container) = self.state().container.take().filter(|_| !service_has_unpinned) else { return };
        std::thread::sleep(TIME_TO_STOP);
        for (&start, &(end, _)) in &self.state().pinned {
            // It fails if the kernel has been first.
            let _ = container.unpin(&(start..end));
        }
    }
}
