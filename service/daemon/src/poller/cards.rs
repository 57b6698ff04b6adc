//! Cards under our driver, as the service's backend.

use std::collections::BTreeMap;
use std::time::Duration;

use connectx::{Card, PortEvent};
use hw::config::ConfigSpace;
use mad::{DeviceStatus, PortError, Wire};
use sysfs::PortType;

use super::Features;
#[cfg(target_os = "linux")]
use crate::contexts::{CardSource, Lease, SharedCard};
use crate::server::{Backend, PortKey};

/// How long a card that has moved a MAD is polled without a pause. An interrupt costs about as much.
const SPIN: Duration = Duration::from_micros(200);
/// The pauses between polls of a card without interrupts. They grow with the time that it has been idle.
const SHORTEST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

pub(super) struct Cards {
    /// By the name that `-C` selects.
    pub loaded: BTreeMap<String, Box<dyn Card>>,
    #[cfg(target_os = "linux")]
    pub shared: BTreeMap<String, std::sync::Arc<SharedCard>>,
    /// Every name that was ever loaded, so that a card that comes back has its old keys and its clients.
    names: Vec<String>,
    features: Features,
    pub model: Option<Box<dyn ConfigSpace + Send>>,
}

impl Cards {
    pub fn new(features: Features) -> Self {
        Self {
            loaded: BTreeMap::new(),
            #[cfg(target_os = "linux")]
            shared: BTreeMap::new(),
            names: Vec::new(),
            features,
            model: None,
        }
    }

    pub fn key_of(&mut self, name: &str, port: u8) -> PortKey {
        let index = self.names.iter().position(|known| known == name).unwrap_or_else(|| {
            self.names.push(name.into());
            self.names.len() - 1
        });
        PortKey((index as u64) << 8 | u64::from(port))
    }

    pub fn name_of(&self, key: PortKey) -> String {
        self.names.get((key.0 >> 8) as usize).cloned().unwrap_or_default()
    }

    /// A card that has failed is left out; the next check reports it.
    pub fn statuses(&mut self) -> Vec<DeviceStatus> {
        self.loaded.values_mut().filter_map(|card| card.status().ok()).collect()
    }

    /// Logs the cards' event, and returns the cards that have failed, each with the cause.
    pub fn check(&mut self) -> Vec<(String, String)> {
        let failure = |(name, card): (&String, &mut Box<dyn Card>)| {
            let checked = card.check_health().and_then(|()| log_events(name, card.as_mut()));
            checked.err().map(|error| (name.clone(), error.to_string()))
        };
        self.loaded.iter_mut().filter_map(failure).collect()
    }
}

fn log_events(name: &str, card: &mut dyn Card) -> connectx::Result<()> {
    // A flapping link must not keep us here.
    for _ in 0..64 {
        match card.next_event()? {
            Some(PortEvent::Active(port)) => tracing::debug!("{name} port {port} is up"),
            Some(PortEvent::Down(port)) => tracing::info!("{name} port {port} has lost its link"),
            Some(PortEvent::Changed(..)) => {}
            None => break,
        }
    }
    Ok(())
}

impl Backend for Cards {
    fn devices(&mut self, _: &str) -> Result<Vec<DeviceStatus>, PortError> {
        Ok(self.statuses())
    }

    fn key(&mut self, _: &str, device: &str, port: u8) -> Result<PortKey, PortError> {
        Ok(self.key_of(device, port))
    }

    fn open(&mut self, key: PortKey) -> Result<Box<dyn Wire>, PortError> {
        Err(PortError::Refused(format!("that port of {} carries no MADs", self.name_of(key))))
    }

    fn spin(&self) -> Duration {
        if self.loaded.is_empty() { Duration::ZERO } else { SPIN }
    }

    fn before_sleep(&mut self, idle: Duration) -> Duration {
        let pause = (idle / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let allowed = |card: &mut Box<dyn Card>| match card.arm() {
            Ok(true) if card.interrupt().is_some() => Duration::MAX,
            Ok(false) => Duration::ZERO,
            _ => pause,
        };
        self.loaded.values_mut().map(allowed).min().unwrap_or(Duration::MAX)
    }

    fn cards(&mut self) -> Vec<protocol::ServedCard> {
        let types = |port: &connectx::PortFacts| protocol::PortTypes {
            is_ethernet: port.mode.current == PortType::Eth,
            can_be_infiniband: port.supported.contains(&PortType::Ib),
            can_be_ethernet: port.supported.contains(&PortType::Eth),
        };
        let summary = |name: &String, facts: &connectx::Facts| protocol::ServedCard {
            name: name.clone(),
            pci_address: facts.address.clone(),
            node_guid: facts.node_guid,
            can_mix_types: facts.mixed_types,
            ports: facts.ports.iter().map(types).collect(),
        };
        self.loaded.iter().map(|(name, card)| summary(name, card.facts())).collect()
    }

    fn verbs_devices(&mut self, _: &str) -> Result<Vec<protocol::VerbsDevice>, PortError> {
        let listed = |card: &mut Box<dyn Card>| {
            let (status, facts) = (card.status().ok()?, card.facts());
            let (is_mlx5, device_id, board_id) = (facts.driver == "mlx5", facts.device_id, facts.board_id.clone());
            Some(protocol::VerbsDevice {
                status,
                is_mlx5,
                device_id,
                board_id,
                pci_address: Some(facts.address.clone()),
            })
        };
        Ok(self.loaded.values_mut().filter_map(listed).collect())
    }

    #[cfg(target_os = "linux")]
    fn verbs_card(&mut self, _: &str, device: &str) -> Result<CardSource, PortError> {
        let absent = || PortError::Refused(format!("the service has no working card {device:?}; see its log"));
        let card = self.shared.get(device).ok_or_else(absent)?.clone();
        Ok(Box::new(|| Ok(Lease { card, keeper: Box::new(()) })))
    }

    fn is_modelled(&self) -> bool {
        self.features.is_modelled
    }

    fn verbs_group(&self) -> Option<nix::unistd::Gid> {
        self.features.verbs_group
    }

    fn model(&mut self) -> Option<&mut dyn ConfigSpace> {
        Some(self.model.as_deref_mut()?)
    }

    fn leaves_cards_to_the_kernel(&self) -> bool {
        self.features.kernel_too
    }

    fn has_config(&self) -> bool {
        self.features.reload
    }
}
