//! `qpzero port show`.

use std::io::{self, Write};
use std::process::ExitCode;

use daemon::config::CardMatch;
use daemon::port_types::{CardStatus, Inventory, status};
use fabric::text::printable;
use serde::Serialize;

use crate::exit::complain;

#[derive(Serialize)]
struct Report {
    cards: Vec<CardStatus>,
}

pub fn run(inventory: &Inventory, name: &CardMatch, json: bool) -> anyhow::Result<ExitCode> {
    let config = inventory.config()?;
    let report =
        Report { cards: inventory.matching(name)?.iter().map(|card| status(inventory, &config, card)).collect() };
    let out = &mut io::stdout().lock();
    if json {
        writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?;
    } else if report.cards.is_empty() {
        writeln!(out, "This host has no ConnectX card.")?;
    } else {
        report.cards.iter().try_for_each(|card| print(out, card))?;
    }
    config.unmatched(&inventory.cards).iter().for_each(complain);
    Ok(ExitCode::SUCCESS)
}

fn print(out: &mut impl Write, card: &CardStatus) -> io::Result<()> {
    let driver = card.driver.as_ref().map_or("no driver".into(), |driver| format!("driver {driver}"));
    let title = [Some(&card.address), card.name.as_ref(), card.guid.as_ref(), Some(&driver)];
    writeln!(out, "{}", printable(&title.into_iter().flatten().cloned().collect::<Vec<_>>().join("  ")))?;
    if !card.ports.is_empty() {
        writeln!(out, "  port  current     configured  supported    next boot")?;
    }
    for port in &card.ports {
        let current = port.current.unwrap_or("-");
        writeln!(
            out,
            "  {:<5} {:<11} {:<11} {:<12} {}",
            port.number,
            if port.sensing { format!("auto ({current})") } else { current.into() },
            port.configured.unwrap_or("-"),
            port.supported.as_ref().map_or("unknown".into(), |types| types.join(" ")),
            port.flash.unwrap_or("-"),
        )?;
    }
    if card.mixes_types == Some(false) && card.ports.len() > 1 {
        writeln!(out, "  Both ports must have the same type.")?;
    }
    if let Some(cause) = &card.unknown_because {
        writeln!(out, "  The supported and next-boot types are unknown: {cause}.")?;
    }
    if let Some(advice) = &card.advice {
        writeln!(out, "  {advice}.")?;
    }
    card.competing.iter().try_for_each(|setting| writeln!(out, "  Also set by {setting}"))
}
