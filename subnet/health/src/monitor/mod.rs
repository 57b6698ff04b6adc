//! Reading every port's state and counters again and again, with totals that only rise.

mod cache;
mod history;
mod inventory;
mod roster;
mod scrape;

use std::sync::Arc;

use fabric::discovery;
use mad::{MadPort, PortError};

pub use cache::{Snapshot, TopologyCache};
pub use history::{EXPORTED, Exported, History, Total};
pub use inventory::{Inventory, InventoryCache};
pub use roster::{Key, KnownPort};
pub use scrape::{Sample, Scrape, Scraper};

/// How the monitor gets at its fabric.
#[derive(Clone)]
pub struct Access {
    /// Called for each discovery, and after the port has failed.
    pub open: Arc<dyn Fn() -> Result<Box<dyn MadPort>, PortError> + Send + Sync>,
    /// Its patience and first M_Key also serve the other queries.
    pub discovery: discovery::Options,
}
