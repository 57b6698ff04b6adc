//! `qpzero port release`.

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::ensure;
use daemon::config::CardMatch;
use sysfs::Card;

use super::Host;
use crate::cli::{COULD_NOT_RUN, complain};

pub fn run(host: &Host, name: Option<CardMatch>) -> anyhow::Result<ExitCode> {
    let mut status = 0;
    // A card that is not named may be kept from the kernel on purpose, for a virtual machine.
    let cards = match &name {
        Some(name) => host.matching(name)?,
        None => host.cards.iter().filter(|card| daemon::vfio::was_taken(&host.system, card)).cloned().collect(),
    };
    for card in cards.iter().filter(|card| !card.has_kernel_driver()) {
        if let Err(error) = release(host, card) {
            complain(error);
            status = COULD_NOT_RUN;
        }
    }
    Ok(status.into())
}

fn release(host: &Host, card: &Card) -> anyhow::Result<()> {
    ensure!(host.served(card).is_none(), "the running service drives {card}; stop it, and it gives the card back");
    let driver = card.family.kernel_driver();
    if host.dry_run {
        writeln!(stdout(), "{card}: would give it to {driver}")?;
    } else if daemon::vfio::release(&host.system, card)? {
        writeln!(stdout(), "{card}: given back to {driver}")?;
    }
    Ok(())
}
