//! A PCI function under one of our drivers: its memory, its record of commands, and whether it has failed.

use std::sync::Arc;
use std::time::Duration;

use hw::{HostMemory, Interrupt, PciDevice};

use crate::dma::{Buffer, Pool};
use crate::{Error, Result, Trace, TracedCommand};

pub const GONE: &str = "the card no longer answers on the PCI bus";
/// As in Linux: mlx4's `MLX4_CMD_TIME_CLASS_C`, and mlx5's `MLX5_TO_CMD_MS`.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
const SHORTEST_PAUSE: Duration = Duration::from_micros(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);
const RECORD_SIZE: usize = 8;

pub struct Function {
    pub device: Box<dyn PciDevice>,
    pool: Pool,
    spare_records: Vec<Buffer>,
    /// Why firmware can no longer be trusted with a command.
    failure: Option<String>,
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
        Self { device, pool: Pool::default(), spare_records: Vec::new(), failure: None, trace }
    }

    pub fn pages(&mut self, size: usize) -> Result<Buffer> {
        Ok(self.pool.pages(&mut *self.device, size)?)
    }

    pub fn region(&mut self, size: usize) -> Result<(Buffer, Arc<HostMemory>)> {
        Ok(self.pool.region(&mut *self.device, size)?)
    }

    pub fn release(&mut self, pages: &Buffer) {
        self.pool.release(pages);
    }

    pub fn scattered_pages(&mut self, count: usize) -> Result<Vec<Buffer>> {
        Ok(self.pool.scattered(&mut *self.device, count)?)
    }

    /// Two zeroed words.
    pub fn doorbell_record(&mut self) -> Result<Buffer> {
        let spare = self.spare_records.pop().inspect(|record| record.write(0, &[0; RECORD_SIZE]));
        Ok(spare.map_or_else(|| self.pool.small(&mut *self.device, RECORD_SIZE), Ok)?)
    }

    pub fn release_record(&mut self, record: Buffer) {
        self.spare_records.push(record);
    }

    /// MSI-X is enabled after the reset, which would undo it. Without it the card still works, by polling.
    pub fn enable_interrupt(&mut self) -> Option<Interrupt> {
        let enabled = self.device.enable_interrupts(1);
        enabled.inspect_err(|error| tracing::warn!("{}: {error}; polling instead", self.device.name())).ok()?.pop()
    }

    /// Lets a little more time pass for a command, or gives up on it and on the card.
    pub fn pause(&mut self, wait: &mut Wait, command: &'static str) -> Result<()> {
        if wait.0 >= COMMAND_TIMEOUT {
            self.fail(format!("firmware did not finish {command}"));
            return Err(Error::Timeout { command, limit: COMMAND_TIMEOUT });
        }
        self.device.delay(wait.next_pause());
        wait.0 += wait.next_pause();
        Ok(())
    }

    /// Describes a command only if somebody listens.
    pub fn record(&self, describe: impl FnOnce() -> TracedCommand) {
        if self.trace.is_some() || tracing::enabled!(tracing::Level::TRACE) {
            let traced = describe();
            tracing::trace!("{}: {traced}", self.device.name());
            if let Some(trace) = &self.trace {
                trace.record(traced);
            }
        }
    }

    /// Gives up on the card until it is reset. The first cause is the one that is kept.
    pub fn fail(&mut self, cause: String) -> Error {
        Error::Fatal(self.failure.get_or_insert(cause).clone())
    }

    pub fn check_not_failed(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), |cause| Err(Error::Fatal(cause)))
    }

    /// Ends the card's DMA. If that cannot be done, its memory is never freed.
    pub fn stop(&mut self) -> Result<()> {
        Ok(self.device.set_bus_master(false).inspect_err(|_| self.pool.leak())?)
    }
}
