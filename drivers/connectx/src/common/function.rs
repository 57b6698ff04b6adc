//! A PCI function under one of our drivers: its memory, its record of commands, and whether it has failed.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::{Mutex, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

use control::RingMemory;
use hw::{ClientProcess, Dma, Interrupt, MAX_DMA_SIZE, PAGE_SIZE, PciDevice};

use super::lock;
use crate::{Error, Result, Trace, TracedCommand};

pub const GONE: &str = "the card no longer answers on the PCI bus";
/// As in Linux: mlx4's `MLX4_CMD_TIME_CLASS_C`, and mlx5's `MLX5_TO_CMD_MS`.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
const SHORTEST_PAUSE: Duration = Duration::from_micros(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

/// Every channel to firmware shares it. While the card works, none of its calls waits for another thread's.
pub struct Function {
    /// Only loading, unloading and stopping a failed card need it for themselves.
    device: RwLock<Box<dyn PciDevice>>,
    name: String,
    /// Memory that the card may use until it is stopped, by address. Dropping a queue does not free it.
    kept: Mutex<BTreeMap<u64, Dma>>,
    /// Why firmware can no longer be trusted with a command.
    failure: OnceLock<String>,
    trace: Option<Trace>,
}

/// The time that a command has taken so far.
#[derive(Default)]
pub struct Wait(Duration);

impl Wait {
    fn next_pause(&self) -> Duration {
        (self.0 / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }

    /// Whether it is time to ask if the card is still well.
    pub fn is_long(&self) -> bool {
        self.next_pause() == LONGEST_PAUSE
    }
}

impl Function {
    pub fn new(device: Box<dyn PciDevice>, trace: Option<Trace>) -> Self {
        Self {
            name: device.name().into(),
            device: device.into(),
            kept: Mutex::default(),
            failure: OnceLock::new(),
            trace,
        }
    }

    /// Its PCI address.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn device(&self) -> RwLockWriteGuard<'_, Box<dyn PciDevice>> {
        self.device.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn shared_device(&self) -> RwLockReadGuard<'_, Box<dyn PciDevice>> {
        self.device.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Zeroed whole pages, aligned as [`PciDevice::allocate_dma`] says. Only up to its limit are they contiguous.
    pub fn allocate(&self, size: usize) -> Result<Dma> {
        let (size, device) = (size.next_multiple_of(PAGE_SIZE), self.shared_device());
        let memory = if size > MAX_DMA_SIZE { device.allocate_region(size) } else { device.allocate_dma(size) };
        Ok(memory?.part(0, size))
    }

    /// The same, kept until it is released or the card has stopped.
    pub fn pages(&self, size: usize) -> Result<Dma> {
        self.allocate(size).inspect(|memory| self.keep(memory.clone()))
    }

    /// For a queue of the driver's own.
    pub fn ring_memory(&self, size: usize) -> Result<RingMemory> {
        RingMemory::new(size, |size| self.pages(size))
    }

    /// `count` zeroed pages in pieces, each a power of two that is aligned to its size.
    pub fn scattered_pages(&self, count: usize) -> impl Iterator<Item = Result<Dma>> {
        let mut left = count * PAGE_SIZE;
        std::iter::from_fn(move || {
            let size = MAX_DMA_SIZE.min(1 << left.checked_ilog2()?);
            left -= size;
            Some(self.pages(size))
        })
    }

    /// See [`PciDevice::admit`].
    pub fn admit(&self, memory: Option<File>) -> Result<Box<dyn ClientProcess>> {
        Ok(self.shared_device().admit(memory)?)
    }

    pub fn keep(&self, memory: Dma) {
        lock(&self.kept).insert(memory.address(), memory);
    }

    /// Lets go of pages that the card is known to have finished with.
    pub fn release(&self, pages: &Dma) {
        lock(&self.kept).remove(&pages.address());
    }

    /// MSI-X is enabled after the reset, which would undo it. Without it the card still works, by polling.
    pub fn enable_interrupt(&self) -> Option<Interrupt> {
        let enabled = self.device().enable_interrupts(1);
        enabled.inspect_err(|error| tracing::warn!("{}: {error}; polling instead", self.name)).ok()?.pop()
    }

    pub fn delay(&self, duration: Duration) {
        self.shared_device().delay(duration);
    }

    /// Lets a little more time pass for a command, or gives up on it and on the card.
    pub fn pause(&self, wait: &mut Wait, command: &'static str) -> Result<()> {
        if wait.0 >= COMMAND_TIMEOUT {
            self.fail(format!("firmware did not finish {command}"));
            return Err(Error::Timeout { command, limit: COMMAND_TIMEOUT });
        }
        self.delay(wait.next_pause());
        wait.0 += wait.next_pause();
        Ok(())
    }

    /// Describes a command only if somebody listens.
    pub fn record(&self, describe: impl FnOnce() -> TracedCommand) {
        if self.trace.is_some() || tracing::enabled!(tracing::Level::TRACE) {
            let traced = describe();
            tracing::trace!("{}: {traced}", self.name);
            if let Some(trace) = &self.trace {
                trace.record(traced);
            }
        }
    }

    /// Gives up on the card until it is reset. The first cause is the one that is kept.
    pub fn fail(&self, cause: String) -> Error {
        Error::Fatal(self.failure.get_or_init(|| cause).clone())
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    #[inline]
    pub fn check_not_failed(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |cause| Err(Error::Fatal(cause.clone())))
    }

    /// Gives up on a card that the system has interfered with, too.
    pub fn check_undisturbed(&self) -> Result<()> {
        self.check_not_failed()?;
        self.shared_device().check_undisturbed().map_err(|error| self.fail(error.to_string()))
    }

    /// Ends the card's DMA. If that cannot be done, its memory is never freed.
    pub fn stop(&self) -> Result<()> {
        let stopped = self.device().set_bus_master(false);
        Ok(stopped.inspect_err(|_| std::mem::forget(std::mem::take(&mut *lock(&self.kept))))?)
    }
}
