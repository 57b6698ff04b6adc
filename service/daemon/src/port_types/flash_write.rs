//! Writing port types to a card's flash. Nothing else in the service writes one.

use anyhow::Context;
use connectx::flash::Difference;
use sysfs::{Card, Os, PortType};

use super::inventory::Inventory;
use super::outcome::Outcome;

/// What has to be written, if anything.
pub struct FlashWrite {
    pub card: Card,
    wanted: Vec<PortType>,
    differences: Vec<Difference>,
}

impl FlashWrite {
    /// Reads the flash.
    pub(super) fn prepare(inventory: &Inventory, card: &Card, wanted: &[PortType]) -> anyhow::Result<Self> {
        let differences = inventory.firmware(card).and_then(|mut firmware| firmware.differences(wanted));
        let differences = differences.with_context(|| format!("{card}: nothing was changed"))?;
        Ok(Self { card: card.clone(), wanted: wanted.into(), differences })
    }

    pub(super) fn is_needed(&self) -> bool {
        !self.differences.is_empty()
    }

    pub(super) fn carry_out(&self, inventory: &Inventory) -> anyhow::Result<Outcome> {
        let (card, summary) = (self.card.clone(), self.summary());
        if !self.is_needed() {
            let awaits_reset = self.awaits_reset() && !card.ports.is_empty();
            return Ok(Outcome::FlashUnchanged { card, wanted: self.wanted.clone(), awaits_reset });
        }
        if inventory.dry_run {
            return Ok(Outcome::WouldWriteFlash { card, summary, caution: self.caution(inventory) });
        }
        let written = inventory.firmware(&card).and_then(|mut firmware| firmware.write(&self.differences));
        let reset = written.with_context(|| format!("{card}: cannot write the flash"))?;
        Ok(Outcome::WroteFlash { card, summary, needs: self.awaits_reset().then_some(reset) })
    }

    /// Whether the card takes its type only from flash, and is not known to run as wanted.
    fn awaits_reset(&self) -> bool {
        self.card.has_type_in_flash()
            && !self.card.ports.iter().map(|mode| mode.current).eq(self.wanted.iter().copied())
    }

    /// Each port's old and new setting.
    pub fn summary(&self) -> String {
        let change = |Difference { port, from, to, .. }: &Difference| {
            let name = if self.card.is_one_port_function() { "LINK_TYPE_P" } else { "port " };
            format!("{name}{port} {} -> {to}", from.map_or("default", PortType::as_str))
        };
        self.differences.iter().map(change).collect::<Vec<_>>().join(", ")
    }

    /// What the operator should know before agreeing.
    pub fn caution(&self, inventory: &Inventory) -> String {
        let mut text = String::from("It follows mstconfig's steps, but has not run on a physical card.");
        if inventory.system.os() == Os::Linux && !self.card.has_type_in_flash() {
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
