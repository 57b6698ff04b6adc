//! Giving every card its configured types, as is done at each boot.

use super::inventory::Inventory;
use super::outcome::Outcome;
use super::plan::{Configured, configured};
use crate::config::Driver;

/// There is no outcome if every card has its types already.
pub fn apply(inventory: &mut Inventory) -> anyhow::Result<Vec<Outcome>> {
    let config = inventory.config()?;
    let cards = inventory.cards.clone();
    let mut outcomes = Vec::new();
    for Configured { card, entry, wanted } in configured(&cards, &config)? {
        // `qpzero up` sets the types, or compares them, when it takes the card.
        let awaits_us = entry.driver == Driver::Vfio && card.ports.is_empty();
        if !awaits_us && let Err(error) = inventory.change(card, wanted, &mut outcomes) {
            outcomes.push(Outcome::Failed(error));
        }
        if let Some(mismatch) = inventory.mismatch(card, wanted) {
            outcomes.push(Outcome::Problem(config.error(entry, mismatch.to_string()).to_string()));
        }
    }
    outcomes.extend(config.unmatched(&cards).iter().map(|absent| Outcome::Problem(absent.to_string())));
    Ok(outcomes)
}
