//! Giving cards under the kernel's driver the port types that the configuration asks for, and saying where only a write
//! to the flash can.

use sysfs::{Card, ChangeError, PortMode, PortType, Step, System, describe};

use crate::config::{CardConfig, Config, ConfigError, Driver, port_count};
use connectx::flash::{self, Abilities, Firmware, FirmwareError};

#[derive(Debug, thiserror::Error)]
pub enum TypeError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("{card} has {ports} port, but {wanted} types are given{advice}")]
    TooMany { card: String, ports: usize, wanted: usize, advice: &'static str },
    #[error("{card} has no driver; load {driver}")]
    NoDriver { card: String, driver: &'static str },
    #[error("{card} is bound to {driver}; give it back to the kernel's driver with \"qpzero port release\"")]
    OtherDriver { card: String, driver: String },
    #[error("{card} shows no port types; load {module}")]
    NoPorts { card: String, module: &'static str },
    #[error("{card}: {cause}{advice}")]
    Change { card: String, cause: Box<ChangeError>, advice: String },
}

/// Refuses more types than the card is known to have ports.
pub fn check_count(card: &Card, wanted: &[PortType]) -> Result<(), TypeError> {
    let advice = match card.is_one_port_function() {
        true => "; each port of this card is a PCI function of its own, so name each by itself",
        false => "",
    };
    match port_count(card) {
        Some(ports) if wanted.len() > ports => {
            Err(TypeError::TooMany { card: card.to_string(), ports, wanted: wanted.len(), advice })
        }
        _ => Ok(()),
    }
}

/// The writes that would give a card the `wanted` types. It changes nothing. A card with its type in flash takes none,
/// and may have a [`mismatch`].
pub fn plan(card: &Card, wanted: &[PortType]) -> Result<Vec<Step>, TypeError> {
    check_count(card, wanted)?;
    if card.ports.is_empty() && !wanted.is_empty() {
        let name = card.to_string();
        return Err(match &card.driver {
            None => TypeError::NoDriver { card: name, driver: card.family.kernel_driver() },
            Some(driver) if !card.has_kernel_driver() => TypeError::OtherDriver { card: name, driver: driver.clone() },
            Some(_) if card.has_type_in_flash() => TypeError::NoPorts { card: name, module: "mlx5_ib" },
            Some(_) => TypeError::NoPorts { card: name, module: "mlx4_core again" },
        });
    }
    Ok(if card.has_type_in_flash() { Vec::new() } else { sysfs::plan(&card.ports, wanted) })
}

/// A card whose flash has started it in another type than is wanted.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{card} is {now}, not {wanted}. {cure}")]
pub struct Mismatch {
    card: String,
    now: PortType,
    wanted: PortType,
    /// Whether the flash has been written, so that only a reset is missing.
    pub is_pending: bool,
    /// A sentence, without its full stop.
    pub cure: String,
}

/// Compares a card that has its type in flash with what is wanted; `auto` matches any type.
///
/// `open` is called only if they differ, to read the flash for better advice. It may decline with `None`.
pub fn mismatch(
    card: &Card,
    wanted: &[PortType],
    open: impl FnOnce() -> Option<Result<Box<dyn Firmware>, FirmwareError>>,
) -> Option<Mismatch> {
    let pairs = card.ports.iter().map(|mode| mode.current).zip(wanted.iter().copied());
    let (now, wanted) =
        pairs.filter(|_| card.has_type_in_flash()).find(|(now, wanted)| now != wanted && *wanted != PortType::Auto)?;
    let address = card.address;
    let differences = open().map(|firmware| firmware?.differences(&[wanted]));
    let is_pending = matches!(&differences, Some(Ok(differences)) if differences.is_empty());
    let cure = match differences.and_then(Result::err) {
        _ if is_pending => format!("Its flash already says {wanted}: {}", how_to_reset(card)),
        _ if card.is_virtual() => "A virtual function has the type of its physical function: set that one's".into(),
        Some(FirmwareError::OtherCard | FirmwareError::NoSetting(_)) => {
            format!("The card has only that protocol: ask for {now}")
        }
        Some(error @ (FirmwareError::UnknownPort | FirmwareError::OtherPort { .. } | FirmwareError::TooNew(_))) => {
            format!("Its type is a flash setting, but {error}")
        }
        _ => format!("Its type is a flash setting: run `qpzero port set {address} {wanted} --persist`, then reboot"),
    };
    Some(Mismatch { card: card.to_string(), now, wanted, is_pending, cure })
}

/// How to make a ConnectX-4 or later read its flash again.
pub fn how_to_reset(card: &Card) -> String {
    format!("reboot, or reset the card's firmware with `mstfwreset -d {} reset`", card.address)
}

/// Carries out a [`plan`], wholly or not at all, and returns what the ports then are.
pub fn change(system: &System, card: &Card, wanted: &[PortType]) -> Result<Vec<PortMode>, TypeError> {
    if plan(card, wanted)?.is_empty() {
        return Ok(card.ports.clone());
    }
    system.change_port_types(card, wanted).map_err(|cause| {
        let advice = match &cause {
            ChangeError::Refused { wanted, now, .. } => {
                let abilities = flash::open(system, card).and_then(|mut firmware| firmware.abilities());
                format!(". {}", advice(abilities.ok(), wanted, now))
            }
            _ => String::new(),
        };
        TypeError::Change { card: card.to_string(), cause: cause.into(), advice }
    })
}

/// The driver gives one error code for every refusal, so the reason has to come from firmware.
fn advice(abilities: Option<Abilities>, wanted: &[PortType], now: &[PortMode]) -> String {
    let mixed = wanted.windows(2).any(|pair| pair[0] != pair[1]);
    let auto = wanted.contains(&PortType::Auto);
    let current = describe(&now.iter().map(|mode| mode.current).collect::<Vec<_>>());
    match abilities {
        Some(Abilities { switchable: [false, false], .. }) => {
            format!("Its firmware offers no choice of protocol, so it can do {current}")
        }
        Some(Abilities { senses: Some(false), .. }) if auto => {
            "This card cannot sense the type; choose ib or eth".into()
        }
        Some(Abilities { mixes: Some(false), .. }) if mixed => {
            "This card cannot mix port types; it can do ib/ib or eth/eth".into()
        }
        _ if auto => "A card that cannot sense the type takes only ib or eth; the kernel's log says more".into(),
        _ if mixed => "A card that cannot mix port types can do ib/ib or eth/eth; the kernel's log says more".into(),
        _ => format!("The card may be able to do only {current}; the kernel's log says more"),
    }
}

/// A card, its entry, and the types that the entry asks of it.
pub struct Configured<'a> {
    pub card: &'a Card,
    pub entry: &'a CardConfig,
    pub wanted: &'a [PortType],
}

/// Each card that has an entry. An entry that does not fit its card fails the whole file.
pub fn configured<'a>(cards: &'a [Card], config: &'a Config) -> Result<Vec<Configured<'a>>, ConfigError> {
    let with_entry = cards.iter().filter_map(|card| Some((card, config.card(card)?)));
    let checked = with_entry.map(|(card, entry)| {
        let wanted = entry.types_for(card);
        check_count(card, wanted).map_err(|error| config.error(entry, error.to_string()))?;
        Ok(Configured { card, entry, wanted })
    });
    checked.collect()
}

/// Sets the types of every card that the configuration leaves with the kernel. One card's failure spares the others.
pub fn set_kernel_types(system: &System, config: &Config) -> Vec<TypeError> {
    match configured(&system.cards(), config) {
        Err(error) => vec![error.into()],
        Ok(cards) => {
            let left = cards.into_iter().filter(|each| each.entry.driver == Driver::Kernel);
            left.filter_map(|each| change(system, each.card, each.wanted).err()).collect()
        }
    }
}
