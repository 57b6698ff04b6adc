//! The self-test's report. The verdict comes last, where a terminal leaves it in sight.

use std::io::{self, Write};

use connectx::{Facts, TracedCommand};

use super::checks::{Checks, Outcome};

/// Successful management commands after these are counted, not listed: the loopback makes thousands.
const MANAGEMENT_COMMANDS_SHOWN: usize = 24;

pub fn write(
    out: &mut impl Write,
    subject: &str,
    facts: Option<&Facts>,
    commands: &[TracedCommand],
    checks: &Checks,
) -> io::Result<()> {
    let (system, machine) = (std::env::consts::OS, std::env::consts::ARCH);
    writeln!(out, "qpzero {} on {system} {machine}: self-test of {subject}", env!("CARGO_PKG_VERSION"))?;
    if let Some(facts) = facts {
        write_facts(out, facts)?;
    }
    write_commands(out, commands)?;
    writeln!(out, "\nChecks")?;
    for (name, outcome) in &checks.0 {
        let (verdict, detail) = match outcome {
            Outcome::Passed(detail) => ("ok", detail.as_str()),
            Outcome::Skipped(reason) => ("skipped", *reason),
            Outcome::Failed(cause) => ("FAILED", cause.as_str()),
        };
        writeln!(out, "  {verdict:8}{name}: {detail}")?;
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
