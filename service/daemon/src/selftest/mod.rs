//! `qpzero selftest`: load a card, send MADs through it, unload it, and report all that it said.

mod checks;
mod report;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use connectx::{Facts, Options, Trace};
use daemon::config::{CardMatch, Config, Driver};
use hw::PciDevice;
use sysfs::{Card, System};

use self::checks::{Checks, Outcome};
use crate::cli::FOUND_A_PROBLEM;
use crate::up::machine::{Host, Machine, Taken};
use crate::up::simulated::Kind;

/// Test a card under our driver, and print a report with its capabilities and every firmware command
///
/// The card is taken from the kernel, reset, tested and given back. Its ports are down meanwhile.
#[derive(clap::Args)]
pub struct Args {
    /// A PCI address, node GUID or name [default: the card that the config gives to our driver, or that has no
    /// kernel driver]
    #[arg(conflicts_with = "sim")]
    card: Option<CardMatch>,
    /// The config file, for the card's port types
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Take the card even if it is in use or its ownership lock is held
    #[arg(long, conflicts_with = "sim")]
    force: bool,
    /// Test the modelled card, in the built-in fabric
    #[arg(long)]
    sim: bool,
    #[command(flatten)]
    kind: Kind,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let config =
        if args.sim && args.config.is_none() { Config::default() } else { Config::load(args.config.as_deref())? };
    let trace = Trace::default();
    let options = |card: &Card| -> Result<Options> {
        let configured = daemon::types::configured(std::slice::from_ref(card), &config)?;
        let port_types = configured.first().map(|each| each.wanted.into()).unwrap_or_default();
        Ok(Options { port_types, trace: Some(trace.clone()), ..Options::default() })
    };
    let mut checks = Checks::default();
    let (subject, facts) = if args.sim {
        let mut simulation = Box::new(args.kind.in_demo()?);
        let (card, options) = (simulation.card.clone(), options(&simulation.card)?);
        let facts = examine(simulation.open()?, &options, &mut checks);
        check_types(&*simulation, &card, facts.as_ref(), &options, &mut checks);
        checks.note("model", passed(simulation.give_back(), "it refused nothing"));
        ("a modelled card, not a physical one".into(), facts)
    } else {
        let host = Host { system: System::host(), force: args.force };
        let card = choose(host.cards(), args.card.as_ref(), &config)?;
        let options = options(&card)?;
        let mut claim = host.take(&card, config.card(&card))?;
        let options = Options { take_over: claim.take_over(), ..options };
        let facts = examine(claim.open()?, &options, &mut checks);
        check_types(&host, &card, facts.as_ref(), &options, &mut checks);
        checks.note("give back", passed(claim.give_back(), "the card has the driver it had before"));
        (card.to_string(), facts)
    };
    let mut out = BufWriter::new(io::stdout().lock());
    report::write(&mut out, &subject, facts.as_ref(), &trace.commands(), &checks)?;
    out.flush()?;
    Ok(if checks.failures() == 0 { ExitCode::SUCCESS } else { FOUND_A_PROBLEM.into() })
}

fn passed(result: Result<(), impl Into<anyhow::Error>>, detail: &str) -> Result<Outcome> {
    result.map(|()| Outcome::Passed(detail.into())).map_err(Into::into)
}

/// Loading cannot change a type that is in flash.
fn check_types(machine: &dyn Machine, card: &Card, facts: Option<&Facts>, options: &Options, checks: &mut Checks) {
    let loaded =
        Card { ports: facts.iter().flat_map(|facts| &facts.ports).map(|port| port.mode).collect(), ..card.clone() };
    if let Some(mismatch) = daemon::types::mismatch(&loaded, &options.port_types, || Some(machine.firmware(card))) {
        checks.note("port type", Err(mismatch.into()));
    }
}

/// A card that the kernel drives is taken only if it is named, here or in the config.
fn choose(cards: Vec<Card>, named: Option<&CardMatch>, config: &Config) -> Result<Card> {
    let is_offered = |card: &Card| {
        let is_ours = config.card(card).is_some_and(|entry| entry.driver == Driver::Vfio);
        is_ours || !(card.has_kernel_driver() || card.is_virtual())
    };
    let fitting: Vec<_> =
        cards.iter().filter(|card| named.map_or_else(|| is_offered(card), |name| name.matches(card))).collect();
    match (&fitting[..], named, cards.first()) {
        ([card], ..) => Ok((*card).clone()),
        ([], Some(name), _) => Err(anyhow!(name.not_among(&cards))),
        (.., None) => {
            bail!("this host has no ConnectX card; `qpzero selftest --sim` tests the modelled one")
        }
        (.., Some(first)) => {
            let present: Vec<_> = cards.iter().map(Card::to_string).collect();
            bail!(
                "name the card to test, as in `qpzero selftest {}`; this host has {}",
                first.address,
                present.join(", ")
            )
        }
    }
}

fn examine(device: Box<dyn PciDevice>, options: &Options, checks: &mut Checks) -> Option<Facts> {
    tracing::info!("resetting and testing {}", device.name());
    let mut card = connectx::load(device, options).map_err(|error| checks.note("load", Err(error.into()))).ok()?;
    checks.note("load", Ok(Outcome::Passed("firmware runs, and the ports are open".into())));
    checks::exercise(&mut *card, checks);
    let facts = card.facts().clone();
    checks.note("unload", passed(card.unload(), "firmware gave every page back"));
    Some(facts)
}
