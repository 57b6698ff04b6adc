//! Giving cards under the kernel's driver the port types that the configuration asks for.

use sysfs::{Card, ChangeError, Family, PortMode, PortType, Step, System, describe};

use crate::config::{CardConfig, CardMatch, Config, ConfigError, Driver};
use crate::firmware::{Abilities, Firmware};

#[derive(Debug, thiserror::Error)]
pub enum TypeError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("{card} has {ports} port, but {wanted} types are given")]
    TooMany { card: String, ports: usize, wanted: usize },
    #[error("{card} has no driver; load {driver}")]
    NoDriver { card: String, driver: &'static str },
    #[error("{card} is bound to {driver}; give it back to the kernel's driver with \"qpzero port release\"")]
    OtherDriver { card: String, driver: String },
    #[error("{card} shows no port types; load {module}")]
    NoPorts { card: String, module: &'static str },
    #[error(
        "{card} is {now}, and an mlx5 card takes its port type from flash only; \
         set LINK_TYPE_P1 or LINK_TYPE_P2 with mstconfig and reboot"
    )]
    InFlash { card: String, now: String },
    #[error("{card}: {cause}{advice}")]
    Change { card: String, cause: Box<ChangeError>, advice: String },
}

/// The writes that would give a card the `wanted` types. It changes nothing.
pub fn plan(card: &Card, wanted: &[PortType]) -> Result<Vec<Step>, TypeError> {
    let name = card.to_string();
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    if card.ports.is_empty() {
        return Err(match &card.driver {
            None => TypeError::NoDriver { card: name, driver: card.family.kernel_driver() },
            Some(driver) if !card.has_kernel_driver() => TypeError::OtherDriver { card: name, driver: driver.clone() },
            Some(_) if card.family == Family::Mlx5 => TypeError::NoPorts { card: name, module: "mlx5_ib" },
            Some(_) => TypeError::NoPorts { card: name, module: "mlx4_core again" },
        });
    }
    if wanted.len() > card.ports.len() {
        return Err(TypeError::TooMany { card: name, ports: card.ports.len(), wanted: wanted.len() });
    }
    let steps = sysfs::plan(&card.ports, wanted);
    match card.family {
        Family::Mlx4 => Ok(steps),
        Family::Mlx5 if steps.iter().all(|step| step.to == PortType::Auto) => Ok(Vec::new()),
        Family::Mlx5 => Err(TypeError::InFlash { card: name, now: describe(&card.ports) }),
    }
}

/// Carries out a [`plan`], wholly or not at all, and returns what the ports then are.
pub fn change(system: &System, card: &Card, wanted: &[PortType]) -> Result<Vec<PortMode>, TypeError> {
    if plan(card, wanted)?.is_empty() {
        return Ok(card.ports.clone());
    }
    system.change_port_types(card, wanted).map_err(|cause| {
        let advice = match &cause {
            ChangeError::Refused { wanted, now, .. } => {
                let abilities = Firmware::open(system, card).and_then(|mut firmware| firmware.abilities());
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

/// The types that an entry asks of a card with so many ports. `*` fits cards with fewer ports than it lists.
pub fn wanted(entry: &CardConfig, ports: usize) -> &[PortType] {
    match entry.matches {
        CardMatch::Any if ports > 0 => &entry.ports[..entry.ports.len().min(ports)],
        _ => &entry.ports,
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
        let wanted = wanted(entry, card.ports.len());
        match plan(card, wanted) {
            Err(error @ TypeError::TooMany { .. }) => Err(config.error(entry, error.to_string())),
            _ => Ok(Configured { card, entry, wanted }),
        }
    });
    checked.collect()
}

/// Sets the types of every card that the configuration leaves with the kernel. One card's failure spares the others.
pub fn apply(system: &System, config: &Config) -> Vec<TypeError> {
    match configured(&system.cards(), config) {
        Err(error) => vec![error.into()],
        Ok(cards) => {
            let left = cards.into_iter().filter(|each| each.entry.driver == Driver::Kernel);
            left.filter_map(|each| change(system, each.card, each.wanted).err()).collect()
        }
    }
}
