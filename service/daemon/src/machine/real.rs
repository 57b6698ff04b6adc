//! The cards of this host.

use std::time::Duration;

use connectx::flash::{Firmware, FirmwareError};
use hw::PciDevice;
use hw::config::ConfigSpace;
use mad::DeviceStatus;
use sysfs::{Card, Os, PortType, System};

use super::{ClaimedCard, Machine};
use crate::binding::{self, Claim, Consent, Obstacle};
use crate::config::{CardConfig, Config, Driver};

pub struct RealMachine {
    pub system: System,
    /// Take cards even if they are in use.
    pub force: bool,
}

impl RealMachine {
    fn consent(&self, entry: Option<&CardConfig>) -> Consent {
        Consent { force: self.force, no_iommu: entry.is_some_and(|entry| entry.unsafe_no_iommu) }
    }

    /// The interfaces are made only once the card is loaded.
    fn no_tun(&self, card: &Card, entry: &CardConfig) -> Option<Obstacle> {
        let types = entry.types_for(card);
        let are_all = |port_type| !types.is_empty() && types.iter().all(|each| *each == port_type);
        let wants_interfaces = entry.tap && !are_all(PortType::Ib) || entry.ipoib && !are_all(PortType::Eth);
        (wants_interfaces && self.system.os() == Os::Linux && !self.system.path("/dev/net/tun").exists()).then(|| {
            Obstacle {
                problem: format!("the config asks for network interfaces on {card}, and there is no /dev/net/tun"),
                remedy: "run `modprobe tun`".into(),
            }
        })
    }
}

impl Machine for RealMachine {
    fn cards(&self) -> Vec<Card> {
        binding::cards(&self.system)
    }

    fn is_ours(&self, entry: Option<&CardConfig>) -> bool {
        entry.is_some_and(|entry| entry.driver == Driver::Vfio)
    }

    fn obstacles(&self, card: &Card, entry: Option<&CardConfig>) -> Vec<Obstacle> {
        let mut found = binding::obstacles(&self.system, card, &self.consent(entry));
        found.extend(entry.and_then(|entry| self.no_tun(card, entry)));
        found
    }

    fn take(&self, card: &Card, entry: Option<&CardConfig>) -> anyhow::Result<Box<dyn ClaimedCard>> {
        Ok(Box::new(binding::take(&self.system, card, &self.consent(entry))?))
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

    fn pass_on(self: Box<Self>) {
        (*self).pass_on();
    }
}
