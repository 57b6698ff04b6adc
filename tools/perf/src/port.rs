//! Where one end runs.

use std::sync::Arc;

use verbs::Device;

/// An active port to measure on.
pub struct TestPort {
    pub device: Device,
    pub number: u8,
    /// Its fabric exists only in this process.
    pub is_simulated: bool,
    pub interrupt: Interrupt,
}

/// Asked in every wait whether a signal has come. The run then ends with an error, so that its caller can clean up.
#[derive(Clone)]
pub struct Interrupt(pub Arc<dyn Fn() -> bool + Send + Sync>);

impl Interrupt {
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        anyhow::ensure!(!(self.0)(), "stopped by a signal");
        Ok(())
    }
}
