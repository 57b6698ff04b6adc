//! The self-test: loads a card, sends MADs and data through it, unloads it, and records all that it said.

mod checks;
mod ledger;
mod ports;
mod rdma;

use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use connectx::{Facts, Options, Trace, TracedCommand};
use hw::PciDevice;
use sysfs::{Card, System};

use self::checks::Activation;
pub use self::checks::{Checks, Verdict};
use crate::binding::Obstacle;
use crate::config::{CardMatch, Config, Driver};
use crate::machine::{ClaimedCard, Machine, RealMachine, SimulatedMachine, Simulation};
use crate::port_types;

/// The card to test.
pub enum Subject {
    /// Without a name, it is the card that the config gives to our driver, or that has no kernel driver.
    Real {
        name: Option<CardMatch>,
        force: bool,
        /// Let our manager sweep a subnet with switches, if it has no manager.
        sweep: bool,
    },
    Modelled(Simulation),
}

/// What a self-test found.
pub struct TestRecord {
    /// `None` for a modelled card.
    pub card: Option<Card>,
    /// `None` if the card did not load.
    pub facts: Option<Facts>,
    pub commands: Vec<TracedCommand>,
    pub checks: Checks,
}

/// Tests a card, with the port types of this config file or else the system's.
pub fn run(subject: &Subject, config: Option<&Path>) -> Result<TestRecord> {
    let config = match (subject, config) {
        (Subject::Modelled(_), None) => Config::default(),
        _ => Config::load(config)?,
    };
    let trace = Trace::default();
    let options = |card: &Card| -> Result<Options> {
        let configured = port_types::configured(std::slice::from_ref(card), &config)?;
        let port_types = configured.first().map(|each| each.wanted.into()).unwrap_or_default();
        Ok(Options { port_types, trace: Some(trace.clone()), ..Options::default() })
    };
    let activation = |machine: &dyn Machine, sweep_a_fabric| Activation {
        sweep_a_cable: config.sm.enabled,
        sweep_a_fabric,
        // OpenSM notices a new link within its `sweep_interval` of 10 s, which is less.
        wait: machine.link_training(),
    };
    let mut checks = Checks::default();
    let (card, facts) = match subject {
        Subject::Modelled(simulation) => {
            let mut machine = Box::new(SimulatedMachine::start(simulation)?);
            let (card, options) = (machine.card.clone(), options(&machine.card)?);
            let facts = examine(machine.open()?, &options, &activation(&*machine, config.sm.enabled), &mut checks);
            check_types(&*machine, &card, facts.as_ref(), &options, &mut checks);
            checks.note("model", passed(machine.give_back(), "it refused nothing, and holds no memory"));
            (None, facts)
        }
        Subject::Real { name, force, sweep } => {
            let machine = RealMachine { system: System::host(), force: *force };
            let card = choose(machine.cards(), name.as_ref(), &config)?;
            let options = options(&card)?;
            let mut claim = machine.take(&card, config.card(&card))?;
            let options = Options { take_over: claim.take_over(), ..options };
            let facts = examine(claim.open()?, &options, &activation(&machine, *sweep), &mut checks);
            check_types(&machine, &card, facts.as_ref(), &options, &mut checks);
            checks.note("give back", passed(claim.give_back(), "the card has the driver it had before"));
            (Some(card), facts)
        }
    };
    Ok(TestRecord { card, facts, commands: trace.commands(), checks })
}

/// What keeps the named card from being taken, or else each physical function of this host. It changes nothing.
pub fn dry_run(name: Option<&CardMatch>, force: bool, config: Option<&Path>) -> Result<Vec<(Card, Vec<Obstacle>)>> {
    let (machine, config) = (RealMachine { system: System::host(), force }, Config::load(config)?);
    let mut cards = machine.cards();
    if name.is_some() || cards.is_empty() {
        cards = vec![choose(cards, name, &config)?];
    } else if !cards.iter().all(Card::is_virtual) {
        cards.retain(|card| !card.is_virtual());
    }
    port_types::configured(&cards, &config)?;
    Ok(cards.into_iter().map(|card| (card.clone(), machine.obstacles(&card, config.card(&card)))).collect())
}

fn passed(result: Result<(), impl Into<anyhow::Error>>, detail: &str) -> Result<Verdict> {
    result.map(|()| Verdict::Passed(detail.into())).map_err(Into::into)
}

/// Loading cannot change a type that is in flash.
fn check_types(machine: &dyn Machine, card: &Card, facts: Option<&Facts>, options: &Options, checks: &mut Checks) {
    let loaded =
        Card { ports: facts.iter().flat_map(|facts| &facts.ports).map(|port| port.mode).collect(), ..card.clone() };
    if let Some(mismatch) = port_types::mismatch(&loaded, &options.port_types, || Some(machine.firmware(card))) {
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

fn examine(
    device: Box<dyn PciDevice>,
    options: &Options,
    activation: &Activation,
    checks: &mut Checks,
) -> Option<Facts> {
    tracing::info!("resetting and testing {}", device.name());
    let mut card = connectx::load(device, options).map_err(|error| checks.note("load", Err(error.into()))).ok()?;
    checks.note("load", Ok(Verdict::Passed("firmware runs, and the ports are open".into())));
    checks::exercise(&mut *card, activation, checks);
    let facts = card.facts().clone();
    checks.note("unload", passed(unload(card, options), "firmware has given back its objects and pages"));
    Some(facts)
}

fn unload(mut card: Box<dyn connectx::Card>, options: &Options) -> Result<()> {
    let was_healthy = card.check_health().is_ok();
    card.unload()?;
    ensure!(was_healthy, "the card had failed, so it was reset instead");
    let left = ledger::not_undone(&options.trace.iter().flat_map(Trace::commands).collect::<Vec<_>>());
    ensure!(left.is_empty(), "the driver never undid {}", left.join(", "));
    Ok(())
}
