//! Printing what `set`, `apply` and `release` did.

use std::io::{Write, stdout};
use std::process::ExitCode;

use connectx::flash::Reset;
use daemon::port_types::{Outcome, how_to_reset};
use sysfs::describe;

use crate::exit::{COULD_NOT_RUN, FOUND_A_PROBLEM, complain};

/// Returns the exit status that the worst of them calls for.
pub fn print(outcomes: Vec<Outcome>, dry_run: bool) -> anyhow::Result<ExitCode> {
    let (out, mut status) = (&mut stdout(), 0);
    for outcome in outcomes {
        match outcome {
            Outcome::Changed { card, now } => writeln!(out, "{card}: {} -> {}", describe(&card.ports), describe(&now))?,
            Outcome::WouldReload { card, wanted } => {
                writeln!(out, "{card}: would have the service reload it as {}", describe(&wanted))?;
            }
            Outcome::WouldWrite { card, to, attribute } => writeln!(out, "{card}: would write {to} to {attribute}")?,
            Outcome::Saved { card, path } => {
                writeln!(out, "{card}: {} in {}", if dry_run { "would save" } else { "saved" }, path.display())?;
            }
            Outcome::FlashUnchanged { card, wanted, awaits_reset } => {
                writeln!(out, "{card}: the flash already says {}", describe(&wanted))?;
                if awaits_reset {
                    writeln!(out, "For it to take effect, {}.", how_to_reset(&card))?;
                }
            }
            Outcome::WouldWriteFlash { card, summary, caution } => {
                writeln!(out, "{card}: would write the flash: {summary}\n{caution}")?;
            }
            Outcome::WroteFlash { card, summary, needs } => {
                let effect = match needs {
                    None => "; it holds from the next boot".into(),
                    Some(Reset::Reboot) => format!("\nFor it to take effect, {}.", how_to_reset(&card)),
                    Some(Reset::PowerCycle) => {
                        "\nFor it to take effect, power the machine off and on; a reboot will not do.".into()
                    }
                };
                writeln!(out, "{card}: wrote the flash and read it back: {summary}{effect}")?;
            }
            Outcome::Released(card) => {
                let verb = if dry_run { "would give it to" } else { "given back to" };
                writeln!(out, "{card}: {verb} {}", card.family.kernel_driver())?;
            }
            Outcome::Warning(text) => complain(text),
            Outcome::Problem(text) => {
                complain(text);
                status = status.max(FOUND_A_PROBLEM);
            }
            Outcome::Failed(error) => {
                complain(error);
                status = COULD_NOT_RUN;
            }
        }
    }
    Ok(status.into())
}
