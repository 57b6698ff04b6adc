//! Setting one card's types: now, and on request in the config file and in flash.

use anyhow::{anyhow, bail, ensure};
use connectx::flash::FirmwareError;
use sysfs::{Card, PortType};

use super::flash_write::FlashWrite;
use super::inventory::Inventory;
use super::outcome::Outcome;
use super::plan;
use crate::binding;
use crate::config::{CardMatch, Edit};

#[derive(Clone, Copy)]
pub struct SetOptions {
    /// Also write the config file.
    pub save: bool,
    /// Also write the flash.
    pub persist: bool,
    /// Even if that interrupts users of the card's other port.
    pub force: bool,
}

/// A change that has passed every check, and has not begun.
pub struct TypeChange {
    card: Card,
    wanted: Vec<PortType>,
    /// Whether the running card is to change too.
    is_live: bool,
    edit: Option<Edit>,
    flash: Option<FlashWrite>,
    warning: Option<String>,
}

impl TypeChange {
    /// Without a name, the host must have only one card.
    pub fn prepare(
        inventory: &Inventory,
        name: Option<CardMatch>,
        wanted: Vec<PortType>,
        options: SetOptions,
    ) -> anyhow::Result<Self> {
        let SetOptions { save, persist, force } = options;
        let card = one_card(inventory, name)?;
        plan::check_count(&card, &wanted)?;
        ensure!(!card.has_type_in_flash() || !wanted.contains(&PortType::Auto), "{card}: {}", FirmwareError::NoSensing);
        // A card without a driver cannot change now. That is an error only if there is nothing else to do.
        let is_live = if card.ports.is_empty() { !(save || persist) } else { !card.has_type_in_flash() };
        let mut warning = None;
        if is_live {
            plan::plan(&card, &wanted)?;
            ensure!(
                save || inventory.served(&card).is_none(),
                "the running service drives {card} and takes the types from its config; add --save"
            );
            if !force && inventory.served(&card).is_none() {
                spare_the_other_port(inventory, &card, &wanted)?;
            }
        } else if !persist && let Some(mismatch) = inventory.mismatch(&card, &wanted) {
            if !(save && mismatch.is_pending) {
                return Err(mismatch.into());
            }
            warning = Some(mismatch.to_string());
        }
        let edit = save.then(|| edit_config(inventory, &card, &wanted)).transpose()?;
        let flash = persist.then(|| FlashWrite::prepare(inventory, &card, &wanted)).transpose()?;
        Ok(Self { card, wanted, is_live, edit, flash, warning })
    }

    /// What it would write to the flash, if anything.
    pub fn flash_write(&self) -> Option<&FlashWrite> {
        self.flash.as_ref().filter(|flash| flash.is_needed())
    }

    /// Adds each step to `outcomes`, also those that came before an error.
    pub fn carry_out(self, inventory: &mut Inventory, outcomes: &mut Vec<Outcome>) -> anyhow::Result<()> {
        let Self { card, wanted, is_live, edit, mut flash, warning } = self;
        outcomes.extend(warning.map(Outcome::Warning));
        // The file goes first: our own driver reads it, and it is the easiest to put back.
        let saved = edit.as_ref().filter(|_| !inventory.dry_run);
        saved.map(Edit::save).transpose()?;
        let changed = if is_live {
            inventory.change(&card, &wanted, outcomes)
        } else {
            flash.take().map(|flash| flash.carry_out(inventory)).transpose().map(|outcome| outcomes.extend(outcome))
        };
        if let Err(error) = changed {
            return Err(match saved.map(Edit::undo) {
                Some(Err(also)) => anyhow!("{error:#}; and {also}"),
                _ => error,
            });
        }
        if edit.as_ref().is_some_and(Edit::is_changed) {
            outcomes.push(Outcome::Saved { card: card.clone(), path: inventory.config_path.clone() });
        }
        outcomes.extend(flash.map(|flash| flash.carry_out(inventory)).transpose()?);
        if edit.is_none() {
            outcomes.extend(config_differs(inventory, &card, &wanted).map(Outcome::Warning));
        }
        Ok(())
    }
}

/// To change one port, the kernel's driver removes the interfaces and the RDMA device of both (Linux mlx4/main.c
/// `mlx4_change_port_types`). The operator has agreed to interrupt only the ports that change.
fn spare_the_other_port(inventory: &Inventory, card: &Card, wanted: &[PortType]) -> anyhow::Result<()> {
    let steps = sysfs::plan(&card.ports, wanted);
    let changes = |port, now| steps.iter().any(|step| step.port == port && step.to != now);
    let kept: Vec<u8> =
        (1..).zip(&card.ports).filter(|&(port, mode)| !changes(port, mode.current)).map(|(port, _)| port).collect();
    if kept.is_empty() || kept.len() == card.ports.len() {
        return Ok(());
    }
    let users = binding::users_of_ports(&inventory.system, card, &kept);
    ensure!(
        users.is_empty(),
        "{card}: the change also closes port {}, which is in use: {}; stop that, or use --force to change it regardless",
        kept[0],
        users.join("; ")
    );
    Ok(())
}

fn one_card(inventory: &Inventory, name: Option<CardMatch>) -> anyhow::Result<Card> {
    match &inventory.matching(&name.unwrap_or_default())?[..] {
        [] => bail!("this host has no ConnectX card"),
        [card] => Ok(card.clone()),
        cards => {
            let names: Vec<String> = cards.iter().map(Card::to_string).collect();
            bail!("name one card before the types; this host has {}", names.join(", "))
        }
    }
}

/// A port that the command leaves out keeps the type that the file gave it.
fn edit_config(inventory: &Inventory, card: &Card, wanted: &[PortType]) -> anyhow::Result<Edit> {
    let mut edit = Edit::open(&inventory.config_path)?;
    let before = edit.config().card(card).map_or(&[][..], |entry| entry.types_for(card));
    let ports: Vec<PortType> = wanted.iter().chain(before.iter().skip(wanted.len())).copied().collect();
    edit.set_ports(card, &ports)?;
    Ok(edit)
}

/// A warning, if the config file asks for other types.
fn config_differs(inventory: &Inventory, card: &Card, wanted: &[PortType]) -> Option<String> {
    let config = inventory.config().ok()?;
    let entry = config.card(card)?;
    let configured = entry.types_for(card);
    let effect = if card.has_type_in_flash() { "`port apply` will report" } else { "the next boot restores" };
    let takes_any = |configured: &PortType| card.has_type_in_flash() && *configured == PortType::Auto;
    let differs =
        configured.iter().zip(wanted).any(|(configured, wanted)| configured != wanted && !takes_any(configured));
    let cause = format!("says {}, which {effect}; --save changes that", sysfs::describe(configured));
    differs.then(|| config.error(entry, cause).to_string())
}
