//! A card's current, configured, supported and next-boot types. The fields' names are the keys of `port show --json`.

use connectx::flash::FirmwareError;
use serde::Serialize;
use sysfs::{Card, PortType};

use super::competing;
use super::inventory::{Inventory, supported};
use crate::binding;
use crate::config::Config;

#[derive(Serialize)]
pub struct CardStatus {
    pub address: String,
    pub name: Option<String>,
    pub guid: Option<String>,
    pub driver: Option<String>,
    pub mixes_types: Option<bool>,
    pub ports: Vec<PortTypeStatus>,
    pub competing: Vec<String>,
    /// Why the supported types are unknown.
    #[serde(skip)]
    pub unknown_because: Option<String>,
    /// For a card with its type in flash: how to get the configured type, or that the next boot changes it.
    #[serde(skip)]
    pub advice: Option<String>,
}

#[derive(Serialize, Default)]
pub struct PortTypeStatus {
    pub number: usize,
    #[serde(rename = "type")]
    pub current: Option<&'static str>,
    pub sensing: bool,
    pub configured: Option<&'static str>,
    pub supported: Option<Vec<&'static str>>,
    pub flash: Option<&'static str>,
}

pub fn status(inventory: &Inventory, config: &Config, card: &Card) -> CardStatus {
    let configured = config.card(card).map_or(&[][..], |entry| entry.types_for(card));
    let port = |index: usize| PortTypeStatus {
        number: index + 1,
        current: card.ports.get(index).map(|mode| mode.current.as_str()),
        sensing: card.ports.get(index).is_some_and(|mode| mode.chosen == PortType::Auto),
        configured: configured.get(index).map(|port_type| port_type.as_str()),
        ..PortTypeStatus::default()
    };
    let mut status = CardStatus {
        address: card.address.to_string(),
        name: card.name.clone().or(card.unit.clone()),
        guid: card.guid.map(|guid| format!("{guid:#018x}")),
        driver: card.driver.clone(),
        mixes_types: None,
        ports: (0..card.ports.len().max(configured.len()).max(card.is_one_port_function().into())).map(port).collect(),
        competing: Vec::new(),
        unknown_because: None,
        advice: None,
    };
    let served = inventory.served(card);
    if let Some(served) = served.filter(|_| !card.has_type_in_flash()) {
        status.mixes_types = Some(served.can_mix_types);
        for (port, types) in status.ports.iter_mut().zip(&served.ports) {
            port.supported = Some(supported(types).into_iter().map(PortType::as_str).collect());
        }
        return status;
    }
    status.competing = competing::settings(inventory, card);
    // A card with some other driver may be a virtual machine's, so its firmware is left alone.
    let is_free = card.driver.is_none() || binding::was_taken(&inventory.system, card);
    if card.has_kernel_driver() || (card.has_type_in_flash() && (served.is_some() || is_free)) {
        status.unknown_because = ask_firmware(inventory, card, &mut status).err().map(|error| error.to_string());
    }
    status.advice = match (inventory.mismatch(card, configured), status.ports.first()) {
        (Some(mismatch), _) => Some(mismatch.cure),
        (None, Some(&PortTypeStatus { current: Some(now), flash: Some(next), .. }))
            if card.has_type_in_flash() && now != next =>
        {
            Some(format!("The next boot makes it {next}"))
        }
        _ => None,
    };
    status
}

/// The kernel's driver says neither what a card supports nor what its flash holds.
fn ask_firmware(inventory: &Inventory, card: &Card, status: &mut CardStatus) -> Result<(), FirmwareError> {
    let mut firmware = inventory.firmware(card)?;
    let abilities = firmware.abilities()?;
    status.mixes_types = abilities.mixes;
    for (number, (port, switchable)) in (1..).zip(status.ports.iter_mut().zip(abilities.switchable)) {
        match port.current {
            _ if switchable => {}
            // Every firmware of these cards has the setting if the card has the choice.
            Some(only) if card.has_type_in_flash() => {
                port.supported = Some(vec![only]);
                continue;
            }
            _ => return Err(FirmwareError::NoSetting(number)),
        }
        if port.current.is_none() {
            port.current = firmware.running_type()?.map(PortType::as_str);
        }
        port.supported =
            Some(["ib", "eth"].into_iter().chain((abilities.senses == Some(true)).then_some("auto")).collect());
        port.flash = firmware.link_type(number)?.map(PortType::as_str);
    }
    Ok(())
}
