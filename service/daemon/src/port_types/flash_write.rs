//! `qpzero port set --persist`: the only place that writes a card's flash.

use std::io::{BufRead, Read, Write, stderr, stdin, stdout};

use anyhow::{Context, ensure};
use connectx::flash::{Difference, Reset};
use sysfs::{Card, Os, PortType};

use super::Host;

/// What has to be written, if anything.
pub struct FlashWrite {
    card: Card,
    wanted: Vec<PortType>,
    differences: Vec<Difference>,
}

impl FlashWrite {
    /// Reads the flash.
    pub fn prepare(host: &Host, card: &Card, wanted: &[PortType]) -> anyhow::Result<Self> {
        let differences = host.firmware(card).and_then(|mut firmware| firmware.differences(wanted));
        let differences = differences.with_context(|| format!("{card}: nothing was changed"))?;
        Ok(Self { card: card.clone(), wanted: wanted.into(), differences })
    }

    pub fn confirm(&self, host: &Host) -> anyhow::Result<()> {
        if self.differences.is_empty() {
            return Ok(());
        }
        let (card, summary, caution) = (&self.card, self.summary(), self.caution(host));
        write!(stderr(), "This writes the flash of {card}: {summary}.\n{caution}\nWrite the flash? [y/N] ")?;
        let mut answer = String::new();
        stdin().lock().take(100).read_line(&mut answer)?;
        let agreed = ["y", "yes"].iter().any(|yes| answer.trim().eq_ignore_ascii_case(yes));
        ensure!(agreed, "not confirmed, so nothing was changed; a script can pass --yes");
        Ok(())
    }

    pub fn finish(&self, host: &Host) -> anyhow::Result<()> {
        let card = &self.card;
        if self.differences.is_empty() {
            writeln!(stdout(), "{card}: the flash already says {}", sysfs::describe(&self.wanted))?;
            if self.awaits_reset() && !card.ports.is_empty() {
                writeln!(stdout(), "For it to take effect, {}.", daemon::types::reboot(card))?;
            }
        } else if host.dry_run {
            writeln!(stdout(), "{card}: would write the flash: {}\n{}", self.summary(), self.caution(host))?;
        } else {
            let written = host.firmware(card).and_then(|mut firmware| firmware.write(&self.differences));
            let effect = match written.with_context(|| format!("{card}: cannot write the flash"))? {
                _ if !self.awaits_reset() => "; it holds from the next boot".into(),
                Reset::Reboot => format!("\nFor it to take effect, {}.", daemon::types::reboot(card)),
                Reset::PowerCycle => {
                    "\nFor it to take effect, power the machine off and on; a reboot will not do.".into()
                }
            };
            writeln!(stdout(), "{card}: wrote the flash and read it back: {}{effect}", self.summary())?;
        }
        Ok(())
    }

    /// Whether the port cannot be, and is not known to be, of the wanted type until firmware starts afresh.
    fn awaits_reset(&self) -> bool {
        self.card.has_type_in_flash()
            && !self.card.ports.iter().map(|mode| mode.current).eq(self.wanted.iter().copied())
    }

    fn summary(&self) -> String {
        let change = |Difference { port, from, to, .. }: &Difference| {
            let name = if self.card.is_one_port_function() { "LINK_TYPE_P" } else { "port " };
            format!("{name}{port} {} -> {to}", from.map_or("default", PortType::as_str))
        };
        self.differences.iter().map(change).collect::<Vec<_>>().join(", ")
    }

    fn caution(&self, host: &Host) -> String {
        let mut text = String::from("It follows mstconfig's steps, but has not run on a physical card.");
        if host.system.os() == Os::Linux && !self.card.has_type_in_flash() {
            // Linux mlx4/main.c `port_type_array`.
            let code = |port| match self.wanted.get(port) {
                Some(PortType::Ib) => 1,
                Some(PortType::Eth) => 2,
                _ => 0,
            };
            text += &format!(
                "\nThis line in /etc/modprobe.d/mlx4.conf needs no flash write. It sets every mlx4 card, \
                 except ports that sense by default:\n    options mlx4_core port_type_array={},{}",
                code(0),
                code(1)
            );
        }
        text
    }
}
