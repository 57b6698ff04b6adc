//! The cards of this host.

use std::time::Duration;

use connectx::flash::{Firmware, FirmwareError};
use hw::PciDevice;
use hw::config::ConfigSpace;
use mad::DeviceStatus;
use sysfs::{Card, System};

use super::{ClaimedCard, Machine};
use crate::binding::{self, Claim, Consent};
use crate::config::{CardConfig, Config, Driver};

pub struct RealMachine {
    pub system: System,
    /// Take cards even if they are in use.
    pub force: bool,
}

impl Machine for RealMachine {
    fn cards(&self) -> Vec<Card> {
        binding::cards(&self.system)
    }

    fn is_ours(&self, entry: Option<&CardConfig>) -> bool {
        entry.is_some_and(|entry| entry.driver == Driver::Vfio)
    }

    fn take(&self, card: &Card, entry: Option<&CardConfig>) -> anyhow::Result<Box<dyn ClaimedCard>> {
        let consent = Consent { force: self.force, no_iommu: entry.is_some_and(|entry| entry.unsafe_no_iommu) };
        Ok(Box::new(binding::take(&self.system, card, &consent)?))
    }

    fn is_real(&self) -> bool {
        true
    }

    fn set_kernel_types(&self, config: &Config) -> Vec<String> {
        crate::port_types::set_kernel_types(&self.system, config).iter().map(ToString::to_string).collect()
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

impl ClaimedCard for Claim {
    fn open(&mut self) -> anyhow::Result<Box<dyn PciDevice>> {
        Ok(self.open()?)
    }

    fn take_over(&self) -> bool {
        self.take_over()
    }

    fn description(&self, name: &str) -> Option<String> {
        crate::verbs::node_description(name)
    }

    fn give_back(self: Box<Self>) -> anyhow::Result<()> {
        Ok((*self).give_back()?)
    }
}
