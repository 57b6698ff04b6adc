//! The cards of this host, whichever driver has them, and changing their types.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use client::Client;
use connectx::flash::{self, Firmware, FirmwareError};
use hw::config::ConfigSpace;
use protocol::ServedCard;
use sysfs::{Card, Family, PortMode, PortType, System, describe};

use super::outcome::Outcome;
use super::plan::{self, Mismatch};
use crate::binding;
use crate::config::{CardMatch, Config, ConfigError, DEFAULT_PATH};

pub struct Options {
    /// Without it, the system's file is read if there is one.
    pub config: Option<PathBuf>,
    /// Change nothing, and report what would be done.
    pub dry_run: bool,
    /// That of a running service. Without it, `QPZERO_SOCKET` counts.
    pub socket: Option<PathBuf>,
    /// For tests: a folder that stands for the root of a Linux system.
    pub root: Option<PathBuf>,
}

/// The host's cards, and the service that may be driving some.
pub struct Inventory {
    pub(super) system: System,
    pub cards: Vec<Card>,
    pub(super) config_path: PathBuf,
    pub(super) dry_run: bool,
    config_is_named: bool,
    socket: Option<PathBuf>,
    service: Option<Client>,
    is_simulated: bool,
    served: Vec<ServedCard>,
}

impl Inventory {
    pub fn take(options: &Options) -> anyhow::Result<Self> {
        let system = options.root.as_ref().map_or_else(System::host, System::linux_at);
        let has_service = options.root.is_none() || options.socket.is_some();
        let mut inventory = Self {
            cards: Vec::new(),
            config_path: options.config.clone().unwrap_or_else(|| system.path(DEFAULT_PATH)),
            dry_run: options.dry_run,
            config_is_named: options.config.is_some(),
            service: if has_service { client::service(options.socket.as_deref())? } else { None },
            socket: options.socket.clone(),
            is_simulated: false,
            served: Vec::new(),
            system,
        };
        inventory.find_cards()?;
        Ok(inventory)
    }

    fn find_cards(&mut self) -> anyhow::Result<()> {
        // A simulator's clients see none of the machine's own cards.
        let kernel_too =
            self.service.as_mut().map(Client::devices).transpose()?.is_none_or(|(_, kernel_too)| kernel_too);
        self.cards = if kernel_too { binding::cards(&self.system) } else { Vec::new() };
        self.is_simulated = !kernel_too;
        let model = self.service.as_mut().filter(|_| !kernel_too).and_then(modelled_card).unwrap_or_default();
        self.served = self.service.as_mut().map(Client::cards).transpose()?.unwrap_or_default();
        for served in &self.served {
            let address = served.pci_address.parse().context("the service names a card oddly")?;
            let known = self.cards.iter().position(|card| card.address == address).map(|at| self.cards.remove(at));
            let current = |port: &protocol::PortTypes| {
                if port.is_ethernet { PortType::Eth } else { PortType::Ib }
            };
            self.cards.push(Card {
                address,
                driver: Some("qpzero".into()),
                name: Some(served.name.clone()),
                guid: Some(served.node_guid),
                ports: served.ports.iter().map(current).map(PortMode::fixed).collect(),
                ..known.unwrap_or_else(|| model.clone())
            });
        }
        self.cards.sort_by_key(|card| card.address);
        Ok(())
    }

    pub fn config(&self) -> Result<Config, ConfigError> {
        if self.config_is_named {
            Config::load(Some(&self.config_path))
        } else {
            Config::load_or_default(&self.config_path)
        }
    }

    /// What the running service says of a card, if it drives that card.
    pub(super) fn served(&self, card: &Card) -> Option<&ServedCard> {
        self.served.iter().find(|served| served.pci_address.parse().ok() == Some(card.address))
    }

    pub(super) fn firmware(&self, card: &Card) -> Result<Box<dyn Firmware>, FirmwareError> {
        if !self.is_simulated {
            return flash::open(&self.system, card);
        }
        let service = client::service(self.socket.as_deref()).map_err(io::Error::other)?;
        let service = service.filter(|_| card.has_type_in_flash()).ok_or(FirmwareError::NotShown)?;
        flash::through(Box::new(service), card)
    }

    pub(super) fn mismatch(&self, card: &Card, wanted: &[PortType]) -> Option<Mismatch> {
        plan::mismatch(card, wanted, || Some(self.firmware(card)))
    }

    /// The cards that a name on the command line means; at least one, unless the name is `*`.
    pub fn matching(&self, name: &CardMatch) -> anyhow::Result<Vec<Card>> {
        let cards: Vec<Card> = self.cards.iter().filter(|card| name.matches(card)).cloned().collect();
        ensure!(!cards.is_empty() || *name == CardMatch::Any, "{}", name.not_among(&self.cards));
        Ok(cards)
    }

    /// Changes a card's types. The service takes them from the config file, so for its cards that must be saved first.
    pub(super) fn change(
        &mut self,
        card: &Card,
        wanted: &[PortType],
        outcomes: &mut Vec<Outcome>,
    ) -> anyhow::Result<()> {
        let steps = plan::plan(card, wanted)?;
        if steps.is_empty() {
            return Ok(());
        }
        let served = self.served(card);
        if let Some(served) = served {
            check_support(card, served, wanted)?;
        }
        let now = match (served.is_some(), self.dry_run) {
            (true, true) => {
                outcomes.push(Outcome::WouldReload { card: card.clone(), wanted: wanted.into() });
                return Ok(());
            }
            (false, true) => {
                for step in steps {
                    let attribute = self.system.port_attribute(card, step.port);
                    let attribute = if attribute.contains('/') { format!("/{attribute}") } else { attribute };
                    outcomes.push(Outcome::WouldWrite { card: card.clone(), to: step.to, attribute });
                }
                return Ok(());
            }
            (true, false) => self.reload(card, wanted)?,
            (false, false) => plan::change(&self.system, card, wanted)?,
        };
        if now != card.ports {
            outcomes.push(Outcome::Changed { card: card.clone(), now });
        }
        Ok(())
    }

    fn reload(&mut self, card: &Card, wanted: &[PortType]) -> anyhow::Result<Vec<PortMode>> {
        self.service.as_mut().map(Client::reload).transpose().context("the service refused its config")?;
        self.find_cards()?;
        let now = self.cards.iter().find(|now| now.address == card.address).map(|now| now.ports.clone());
        let now = now.with_context(|| format!("the service no longer has {card}; see its log"))?;
        if sysfs::plan(&now, wanted).iter().any(|step| step.to != PortType::Auto) {
            let path = self.config_path.display();
            bail!("{card} is still {}; does the service read another config than {path}?", describe(&now));
        }
        Ok(now)
    }
}

/// What kind of card a simulated service has, if it shows its configuration space.
fn modelled_card(service: &mut Client) -> Option<Card> {
    let ids = service.config32(0).ok()?;
    let device_id = (ids >> 16) as u16;
    Some(Card { family: Family::of(ids as u16, device_id)?, device_id, ..Card::default() })
}

fn check_support(card: &Card, served: &ServedCard, wanted: &[PortType]) -> anyhow::Result<()> {
    for (number, (port, &to)) in (1..).zip(served.ports.iter().zip(wanted)) {
        let can = supported(port);
        ensure!(
            can.contains(&to) || to == PortType::Auto,
            "{card}: port {number} cannot be {to}; it can do {}",
            describe(&can)
        );
    }
    let mixed = wanted.contains(&PortType::Ib) && wanted.contains(&PortType::Eth);
    ensure!(served.can_mix_types || !mixed, "{card} cannot mix port types; it can do ib/ib or eth/eth");
    Ok(())
}

pub fn supported(port: &protocol::PortTypes) -> Vec<PortType> {
    let types = [(port.can_be_infiniband, PortType::Ib), (port.can_be_ethernet, PortType::Eth)];
    types.into_iter().filter_map(|(can, port_type)| can.then_some(port_type)).collect()
}
