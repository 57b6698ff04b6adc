//! `qpzero port apply`, which runs at every boot and so must be silent when all is well.

use std::process::ExitCode;

use daemon::config::Driver;
use daemon::types::{Configured, configured};

use super::Host;
use crate::cli::{COULD_NOT_RUN, FOUND_A_PROBLEM, complain};

pub fn run(host: &mut Host) -> anyhow::Result<ExitCode> {
    let config = host.config()?;
    let cards = host.cards.clone();
    let mut status = 0;
    for Configured { card, entry, wanted } in configured(&cards, &config)? {
        // `qpzero up` sets the types, or compares them, when it takes the card.
        let awaits_us = entry.driver == Driver::Vfio && card.ports.is_empty();
        if !awaits_us && let Err(error) = host.change(card, wanted) {
            complain(error);
            status = COULD_NOT_RUN;
        }
        if let Some(mismatch) = host.mismatch(card, wanted) {
            complain(config.error(entry, mismatch.to_string()));
            status = status.max(FOUND_A_PROBLEM);
        }
    }
    for absent in config.unmatched(&cards) {
        complain(absent);
        status = status.max(FOUND_A_PROBLEM);
    }
    Ok(status.into())
}
