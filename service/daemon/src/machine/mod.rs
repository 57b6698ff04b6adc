//! Where cards come from: this host, or a simulated fabric.

mod real;
mod simulated;

use std::time::Duration;

use connectx::flash::{Firmware, FirmwareError};
use hw::PciDevice;
use hw::config::ConfigSpace;
use mad::DeviceStatus;
use sysfs::Card;

pub use self::real::RealMachine;
pub use self::simulated::{SimulatedMachine, Simulation};
use crate::binding::Obstacle;
use crate::config::{CardConfig, Config};

/// A host with cards.
pub trait Machine {
    fn cards(&self) -> Vec<Card>;

    /// Whether our driver is to run a card that has this entry in the config.
    fn is_ours(&self, entry: Option<&CardConfig>) -> bool;

    /// Every reason why [`take`](Self::take) would be refused. Looking changes nothing.
    fn obstacles(&self, card: &Card, entry: Option<&CardConfig>) -> Vec<Obstacle>;

    fn take(&self, card: &Card, entry: Option<&CardConfig>) -> anyhow::Result<Box<dyn ClaimedCard>>;

    /// Whether network interfaces may be made for its cards.
    fn is_real(&self) -> bool;

    /// Sets the port types of the cards that stay with the kernel, and returns what failed.
    fn set_kernel_types(&self, config: &Config) -> Vec<String>;

    /// To read a card's flash.
    fn firmware(&self, card: &Card) -> Result<Box<dyn Firmware>, FirmwareError>;

    /// The configuration space of a modelled card, if clients may reach its flash.
    fn model(&self) -> Option<Box<dyn ConfigSpace + Send>>;

    /// Every RDMA device under the kernel's drivers, of any make.
    fn kernel_devices(&self) -> Vec<DeviceStatus>;

    /// How long a cabled port may take to get its link.
    fn link_training(&self) -> Duration;
}

/// A card that our driver may load.
pub trait ClaimedCard {
    /// Called once for each load.
    fn open(&mut self) -> anyhow::Result<Box<dyn PciDevice>>;

    /// Whether a held ownership lock is to be ignored.
    fn take_over(&self) -> bool;

    /// The node description to set. `None` keeps the firmware's.
    fn description(&self, name: &str) -> Option<String>;

    fn give_back(self: Box<Self>) -> anyhow::Result<()>;

    /// Leaves it for the process that follows this one.
    fn pass_on(self: Box<Self>) {}
}
