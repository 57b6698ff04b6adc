//! `qpzero port set`: now, and on request in the config and in flash.

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::{anyhow, bail, ensure};
use connectx::flash::FirmwareError;
use daemon::config::{CardMatch, Edit, parse_port_type};
use sysfs::{Card, PortType};

use super::Host;
use super::persist::FlashWrite;
use crate::cli::complain;

#[derive(clap::Args)]
#[command(override_usage = "qpzero port set [OPTIONS] [CARD] <TYPE> [TYPE]")]
pub struct Args {
    /// The card's PCI address, node GUID or name, unless it is the only one; then ib, eth or auto for each port
    #[arg(required = true, value_name = "CARD|TYPE")]
    words: Vec<String>,
    /// Also write the types to the config, so that they hold after a reboot
    #[arg(long)]
    save: bool,
    /// Also write the types to the card's flash, which is the only way from ConnectX-4 on. Not yet run on a physical card
    #[arg(long)]
    persist: bool,
    /// Write the flash without asking
    #[arg(long, requires = "persist")]
    yes: bool,
    /// Change a port even though the card's other port is in use, which interrupts that use
    #[arg(long)]
    force: bool,
}

pub fn run(host: &mut Host, args: &Args) -> anyhow::Result<ExitCode> {
    let (name, wanted) = read_words(&args.words)?;
    let card = one_card(host, name)?;
    daemon::types::check_count(&card, &wanted)?;
    ensure!(!card.has_type_in_flash() || !wanted.contains(&PortType::Auto), "{card}: {}", FirmwareError::NoSensing);
    // Where nothing can change now, the other two places still count.
    let live = if card.ports.is_empty() { !(args.save || args.persist) } else { !card.has_type_in_flash() };
    if live {
        daemon::types::plan(&card, &wanted)?;
        ensure!(
            args.save || host.served(&card).is_none(),
            "the running service drives {card} and takes the types from its config; add --save"
        );
        if !args.force && host.served(&card).is_none() {
            spare_the_other_port(host, &card, &wanted)?;
        }
    } else if !args.persist
        && let Some(mismatch) = host.mismatch(&card, &wanted)
    {
        if !(args.save && mismatch.is_pending) {
            return Err(mismatch.into());
        }
        complain(mismatch);
    }

    let edit = args.save.then(|| edit_config(host, &card, &wanted)).transpose()?;
    let flash = args.persist.then(|| FlashWrite::prepare(host, &card, &wanted)).transpose()?;
    if let Some(flash) = flash.as_ref().filter(|_| !host.dry_run && !args.yes) {
        flash.confirm(host)?;
    }

    // The file goes first: our own driver reads it, and it is the easier to put back.
    let saved = edit.as_ref().filter(|_| !host.dry_run);
    saved.map(Edit::save).transpose()?;
    let (first, then) = if live { (None, flash.as_ref()) } else { (flash.as_ref(), None) };
    let changed = if live { host.change(&card, &wanted) } else { first.map_or(Ok(()), |flash| flash.finish(host)) };
    if let Err(error) = changed {
        return Err(match saved.map(Edit::undo) {
            Some(Err(also)) => anyhow!("{error:#}; and {also}"),
            _ => error,
        });
    }
    if edit.as_ref().is_some_and(Edit::is_changed) {
        let verb = if host.dry_run { "would save" } else { "saved" };
        writeln!(stdout(), "{card}: {verb} in {}", host.config_path.display())?;
    }
    then.map(|flash| flash.finish(host)).transpose()?;
    if !args.save {
        warn_if_config_differs(host, &card, &wanted);
    }
    Ok(ExitCode::SUCCESS)
}

/// To change one port, the kernel's driver removes the interfaces and the RDMA device of both (Linux mlx4/main.c
/// `mlx4_change_port_types`). The command speaks only for the ports that it changes.
fn spare_the_other_port(host: &Host, card: &Card, wanted: &[PortType]) -> anyhow::Result<()> {
    let steps = sysfs::plan(&card.ports, wanted);
    let changes = |port, now| steps.iter().any(|step| step.port == port && step.to != now);
    let kept: Vec<u8> =
        (1..).zip(&card.ports).filter(|&(port, mode)| !changes(port, mode.current)).map(|(port, _)| port).collect();
    if kept.is_empty() || kept.len() == card.ports.len() {
        return Ok(());
    }
    let users = daemon::vfio::users_of_ports(&host.system, card, &kept);
    ensure!(
        users.is_empty(),
        "{card}: the change also closes port {}, which is in use: {}; stop that, or use --force to change it regardless",
        kept[0],
        users.join("; ")
    );
    Ok(())
}

/// Reads `[CARD] TYPE...`, where the types may also be joined as in `ib/eth` or `ib,eth`.
fn read_words(words: &[String]) -> anyhow::Result<(Option<CardMatch>, Vec<PortType>)> {
    let types = |words: &[String]| -> Result<Vec<PortType>, String> {
        words
            .iter()
            .flat_map(|word| word.split([',', '/']))
            .filter(|word| !word.is_empty())
            .map(parse_port_type)
            .collect()
    };
    let (name, types) = match words {
        // Every card's name has a digit, so a word without one is a slip for a type.
        [first, rest @ ..] if first == "*" || first.contains(|c: char| c.is_ascii_digit()) => {
            (Some(first.parse().map_err(anyhow::Error::msg)?), types(rest))
        }
        _ => (None, types(words)),
    };
    let types = types.map_err(anyhow::Error::msg)?;
    ensure!((1..=2).contains(&types.len()), "give one type for each port, as in: qpzero port set mlx4_0 ib eth");
    Ok((name, types))
}

fn one_card(host: &Host, name: Option<CardMatch>) -> anyhow::Result<Card> {
    match &host.matching(&name.unwrap_or_default())?[..] {
        [] => bail!("this host has no ConnectX card"),
        [card] => Ok(card.clone()),
        cards => {
            let names: Vec<String> = cards.iter().map(Card::to_string).collect();
            bail!("name one card before the types; this host has {}", names.join(", "))
        }
    }
}

/// A port that the command leaves out keeps the type that the file gave it.
fn edit_config(host: &Host, card: &Card, wanted: &[PortType]) -> anyhow::Result<Edit> {
    let mut edit = Edit::open(&host.config_path)?;
    let before = edit.config().card(card).map_or(&[][..], |entry| daemon::types::wanted(entry, card));
    let ports: Vec<PortType> = wanted.iter().chain(before.iter().skip(wanted.len())).copied().collect();
    edit.set_ports(card, &ports)?;
    Ok(edit)
}

fn warn_if_config_differs(host: &Host, card: &Card, wanted: &[PortType]) {
    let Ok(config) = host.config() else { return };
    let Some(entry) = config.card(card) else { return };
    let configured = daemon::types::wanted(entry, card);
    let effect = if card.has_type_in_flash() { "`port apply` will report" } else { "the next boot restores" };
    let takes_any = |configured: &PortType| card.has_type_in_flash() && *configured == PortType::Auto;
    if configured.iter().zip(wanted).any(|(configured, wanted)| configured != wanted && !takes_any(configured)) {
        let cause = format!("says {}, which {effect}; --save changes that", sysfs::describe(configured));
        complain(config.error(entry, cause));
    }
}
