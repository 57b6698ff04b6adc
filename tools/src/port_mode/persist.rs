//! `qpzero port set --persist`: the only place that writes a card's flash.

use std::io::{BufRead, Read, Write, stdin, stdout};

use anyhow::{Context, ensure};
use port::firmware::{Difference, Firmware};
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
        let differences = Firmware::open(&host.system, card).and_then(|mut firmware| firmware.differences(wanted));
        let differences = differences.with_context(|| format!("{card}: nothing was changed"))?;
        Ok(Self { card: card.clone(), wanted: wanted.into(), differences })
    }

    pub fn confirm(&self, host: &Host) -> anyhow::Result<()> {
        if self.differences.is_empty() {
            return Ok(());
        }
        eprintln!("This writes the flash of {}: {}.", self.card, self.summary());
        eprintln!("{}", self.caution(host));
        eprint!("Write the flash? [y/N] ");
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
        } else if host.dry_run {
            writeln!(stdout(), "{card}: would write the flash: {}\n{}", self.summary(), self.caution(host))?;
        } else {
            let written = Firmware::open(&host.system, card).and_then(|mut firmware| firmware.write(&self.differences));
            written.with_context(|| format!("{card}: cannot write the flash"))?;
            writeln!(
                stdout(),
                "{card}: wrote the flash and read it back: {}; it holds from the next boot",
                self.summary()
            )?;
        }
        Ok(())
    }

    fn summary(&self) -> String {
        let change = |Difference { port, from, to, .. }: &Difference| {
            format!("port {port} {} -> {to}", from.map_or("default", PortType::as_str))
        };
        self.differences.iter().map(change).collect::<Vec<_>>().join(", ")
    }

    fn caution(&self, host: &Host) -> String {
        let mut text = String::from("It follows mstconfig's steps, but has not run on a physical card.");
        if host.system.os() == Os::Linux {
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
