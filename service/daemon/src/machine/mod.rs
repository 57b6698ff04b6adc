//! Where `up` finds cards: on this host, or in a simulation.

use std::time::Duration;

use connectx::flash::{Firmware, FirmwareError};
use daemon::config::{CardConfig, Config, Driver};
use hw::PciDevice;
use hw::config::ConfigSpace;
use mad::DeviceStatus;
use sysfs::{Card, System};

pub trait Machine {
    fn cards(&self) -> Vec<Card>;

    /// Whether our driver is to run a card that has this entry in the config.
    fn is_ours(&self, entry: Option<&CardConfig>) -> bool;

    fn take(&self, card: &Card, entry: Option<&CardConfig>) -> anyhow::Result<Box<dyn Taken>>;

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
pub trait Taken {
    /// For each load.
    fn open(&mut self) -> anyhow::Result<Box<dyn PciDevice>>;

    /// Whether a held ownership lock is to be ignored.
    fn take_over(&self) -> bool;

    /// The node description, unless the card has a good one.
    fn description(&self, name: &str) -> Option<String>;

    fn give_back(self: Box<Self>) -> anyhow::Result<()>;
}

pub struct Host {
    pub system: System,
    pub force: bool,
}

impl Machine for Host {
    fn cards(&self) -> Vec<Card> {
        daemon::vfio::cards(&self.system)
    }

    fn is_ours(&self, entry: Option<&CardConfig>) -> bool {
        entry.is_some_and(|entry| entry.driver == Driver::Vfio)
    }

    fn take(&self, card: &Card, entry: Option<&CardConfig>) -> anyhow::Result<Box<dyn Taken>> {
        let allowed =
            daemon::vfio::Take { force: self.force, no_iommu: entry.is_some_and(|entry| entry.unsafe_no_iommu) };
        Ok(Box::new(daemon::vfio::take(&self.system, card, &allowed)?))
    }

    fn is_real(&self) -> bool {
        true
    }

    fn set_kernel_types(&self, config: &Config) -> Vec<String> {
        daemon::types::apply(&self.system, config).iter().map(ToString::to_string).collect()
    }

    fn firmware(&self, card: &Card) -> Result<Box<dyn Firmware>, FirmwareError> {
        connectx::flash::open(&self.system, card)
    }

    fn model(&self) -> Option<Box<dyn ConfigSpace + Send>> {
        None
    }

    fn kernel_devices(&self) -> Vec<DeviceStatus> {
        client::umad::list(&self.system).devices
    }

    /// iPXE's limit for a link to come up (src/usr/ifmgmt.c `LINK_WAIT_TIMEOUT`).
    fn link_training(&self) -> Duration {
        Duration::from_secs(15)
    }
}

impl Taken for daemon::vfio::Claim {
    fn open(&mut self) -> anyhow::Result<Box<dyn PciDevice>> {
        Ok(self.open()?)
    }

    fn take_over(&self) -> bool {
        self.take_over()
    }

    fn description(&self, name: &str) -> Option<String> {
        daemon::verbs::node_description(name)
    }

    fn give_back(self: Box<Self>) -> anyhow::Result<()> {
        Ok((*self).give_back()?)
    }
}
