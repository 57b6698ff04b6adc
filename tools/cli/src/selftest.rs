//! `qpzero selftest`. The verdict is printed last, where a terminal leaves it in sight.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use connectx::{Facts, TracedCommand};
use daemon::config::CardMatch;
use daemon::selftest::{self, Subject, TestRecord, Verdict};

use crate::exit::FOUND_A_PROBLEM;
use crate::simulation::ModelArgs;

/// Successful management commands after these are counted, not listed: the loopback makes thousands.
const MANAGEMENT_COMMANDS_SHOWN: usize = 24;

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
    /// Change nothing, and list all that keeps the card from being taken; without a name, every card
    #[arg(long, conflicts_with = "sim")]
    dry_run: bool,
    /// If no subnet manager runs, let ours sweep once, so that data can be moved. Without switches, that is the default
    #[arg(long, conflicts_with = "sim")]
    sweep: bool,
    /// Test the modelled card, in the built-in fabric
    #[arg(long)]
    sim: bool,
    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.dry_run {
        return dry_run(&args);
    }
    let subject = match args.sim {
        true => Subject::Modelled(args.model.in_demo()?),
        false => Subject::Real { name: args.card, force: args.force, sweep: args.sweep },
    };
    let record = selftest::run(&subject, args.config.as_deref())?;
    let mut out = BufWriter::new(io::stdout().lock());
    write(&mut out, &record)?;
    out.flush()?;
    Ok(if record.checks.failures() == 0 { ExitCode::SUCCESS } else { FOUND_A_PROBLEM.into() })
}

fn dry_run(args: &Args) -> anyhow::Result<ExitCode> {
    let cards = selftest::dry_run(args.card.as_ref(), args.force, args.config.as_deref())?;
    let mut out = io::stdout().lock();
    for (card, obstacles) in &cards {
        writeln!(out, "{card} {} be taken.", if obstacles.is_empty() { "can" } else { "cannot" })?;
        for obstacle in obstacles {
            writeln!(out, "  problem: {}\n  remedy:  {}", obstacle.problem, obstacle.remedy)?;
        }
    }
    Ok(if cards.iter().all(|(_, obstacles)| obstacles.is_empty()) { ExitCode::SUCCESS } else { FOUND_A_PROBLEM.into() })
}

fn write(out: &mut impl Write, TestRecord { card, facts, commands, checks }: &TestRecord) -> io::Result<()> {
    let subject = card.as_ref().map_or("a modelled card, not a physical one".into(), ToString::to_string);
    let (system, machine) = (std::env::consts::OS, std::env::consts::ARCH);
    writeln!(out, "qpzero {} on {system} {machine}: self-test of {subject}", env!("CARGO_PKG_VERSION"))?;
    if let Some(facts) = facts {
        write_facts(out, facts)?;
    }
    write_commands(out, commands)?;
    writeln!(out, "\nChecks")?;
    for (name, verdict) in &checks.0 {
        let (word, detail) = match verdict {
            Verdict::Passed(detail) => ("ok", detail.as_str()),
            Verdict::Skipped(reason) => ("skipped", *reason),
            Verdict::Failed(cause) => ("FAILED", cause.as_str()),
        };
        writeln!(out, "  {word:8}{name}: {detail}")?;
    }
    match checks.failures() {
        0 => writeln!(out, "\nNo check failed."),
        count => writeln!(out, "\n{count} of {} checks failed.", checks.0.len()),
    }
}

fn write_facts(out: &mut impl Write, facts: &Facts) -> io::Result<()> {
    writeln!(out, "\nCard")?;
    writeln!(out, "  driver {}, device MT{}, board {}", facts.driver, facts.device_id, facts.board_id)?;
    writeln!(out, "  firmware {}, node GUID {:#018x}", facts.firmware_version, facts.node_guid)?;
    for port in &facts.ports {
        let supported: Vec<_> = port.supported.iter().map(|port_type| port_type.as_str()).collect();
        writeln!(out, "  port {} is {}, and supports {}", port.number, port.mode, supported.join(" and "))?;
    }
    writeln!(out, "\nCapabilities")?;
    facts.capabilities.iter().try_for_each(|(name, value)| writeln!(out, "  {name:24}{value}"))
}

fn write_commands(out: &mut impl Write, commands: &[TracedCommand]) -> io::Result<()> {
    writeln!(out, "\nFirmware commands, with the words of their mailboxes that are not zero")?;
    let mut management = 0;
    for command in commands {
        let is_routine = command.name == "MAD_IFC" && command.status == Some(0);
        management += usize::from(is_routine);
        if !is_routine || management <= MANAGEMENT_COMMANDS_SHOWN {
            writeln!(out, "{command}")?;
        }
    }
    match management.saturating_sub(MANAGEMENT_COMMANDS_SHOWN) {
        0 => Ok(()),
        more => writeln!(out, "({more} more MAD_IFC commands succeeded)"),
    }
}
