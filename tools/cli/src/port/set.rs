//! `qpzero port set`.

use std::io::{BufRead, Read, Write, stderr, stdin};
use std::process::ExitCode;

use anyhow::ensure;
use daemon::config::{CardMatch, parse_port_type};
use daemon::port_types::{FlashWrite, Inventory, SetOptions, TypeChange};
use sysfs::PortType;

use super::outcomes;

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

pub fn run(inventory: &mut Inventory, args: &Args, dry_run: bool) -> anyhow::Result<ExitCode> {
    let (name, wanted) = read_words(&args.words)?;
    let options = SetOptions { save: args.save, persist: args.persist, force: args.force };
    let change = TypeChange::prepare(inventory, name, wanted, options)?;
    if let Some(write) = change.flash_write().filter(|_| !dry_run && !args.yes) {
        confirm(inventory, write)?;
    }
    let mut done = Vec::new();
    let result = change.carry_out(inventory, &mut done);
    result.and(outcomes::print(done, dry_run))
}

fn confirm(inventory: &Inventory, write: &FlashWrite) -> anyhow::Result<()> {
    let (card, summary, caution) = (&write.card, write.summary(), write.caution(inventory));
    write!(stderr(), "This writes the flash of {card}: {summary}.\n{caution}\nWrite the flash? [y/N] ")?;
    let mut answer = String::new();
    stdin().lock().take(100).read_line(&mut answer)?;
    let agreed = ["y", "yes"].iter().any(|yes| answer.trim().eq_ignore_ascii_case(yes));
    ensure!(agreed, "not confirmed, so nothing was changed; a script can pass --yes");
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
        // Every card's name has a digit, so a word without one is a mistyped port type.
        [first, rest @ ..] if first == "*" || first.contains(|c: char| c.is_ascii_digit()) => {
            (Some(first.parse().map_err(anyhow::Error::msg)?), types(rest))
        }
        _ => (None, types(words)),
    };
    let types = types.map_err(anyhow::Error::msg)?;
    ensure!((1..=2).contains(&types.len()), "give one type for each port, as in: qpzero port set mlx4_0 ib eth");
    Ok((name, types))
}
