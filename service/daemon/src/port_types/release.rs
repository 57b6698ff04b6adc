//! Giving back the cards that a killed service left behind.

use anyhow::ensure;
use sysfs::Card;

use super::inventory::Inventory;
use super::outcome::Outcome;
use crate::binding;
use crate::config::CardMatch;

/// Without a name, only cards that we took are released. Another may be kept from the kernel for a virtual machine.
pub fn release(inventory: &Inventory, name: Option<&CardMatch>) -> anyhow::Result<Vec<Outcome>> {
    let cards = match name {
        Some(name) => inventory.matching(name)?,
        None => inventory.cards.iter().filter(|card| binding::was_taken(&inventory.system, card)).cloned().collect(),
    };
    let outcome = |card: Card| match release_one(inventory, &card) {
        Ok(released) => released.then_some(Outcome::Released(card)),
        Err(error) => Some(Outcome::Failed(error)),
    };
    Ok(cards.into_iter().filter(|card| !card.has_kernel_driver()).filter_map(outcome).collect())
}

fn release_one(inventory: &Inventory, card: &Card) -> anyhow::Result<bool> {
    ensure!(inventory.served(card).is_none(), "the running service drives {card}; stop it, and it gives the card back");
    Ok(inventory.dry_run || binding::release(&inventory.system, card)?)
}
