//! Changing port types through the kernel's mlx4 driver, wholly or not at all.
//!
//! The driver takes one port at a time, and remembers a write that it refused: on a card that cannot
//! mix types, the first write of ib/ib to eth/eth fails and the second applies both (Linux
//! mlx4/main.c `__set_port_type`; FreeBSD mlx4_main.c `set_port_type`). So only reading back tells
//! success from failure, and a real refusal has to be overwritten.

use std::io;

use crate::{Card, PortMode, PortType, System, describe};

/// One write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Step {
    pub port: u8,
    pub to: PortType,
}

#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    #[error("may not write {attribute}; run as root, and turn SR-IOV off, which fixes the port types")]
    Forbidden { attribute: String },
    #[error("the kernel's driver refused {} ({cause}), so the ports stay {}", describe(wanted), describe(now))]
    Refused { wanted: Vec<PortType>, now: Vec<PortMode>, cause: String },
    #[error(
        "the kernel's driver refused {} ({cause}) and did not go back to {}; it now shows \"{}\". \
         See the kernel's log, and reload mlx4_core",
        describe(wanted),
        describe(before),
        describe(now)
    )]
    Stuck { wanted: Vec<PortType>, before: Vec<PortMode>, now: Vec<PortMode>, cause: String },
}

/// The writes that take the ports from `now` to `wanted`. Ports beyond either list are left alone.
pub fn plan(now: &[PortMode], wanted: &[PortType]) -> Vec<Step> {
    let differing = (1..).zip(now.iter().zip(wanted)).filter(|(_, (now, to))| now.chosen != **to);
    in_order(differing.map(|(port, (_, &to))| Step { port, to }).collect())
}

/// Older drivers refuse Ethernet on port 1 beside InfiniBand on port 2, even in passing (rdma-core
/// redhat/rdma.mlx4-setup.sh `set_dual_port`). So ports leave Ethernet upwards, then join it downwards.
fn in_order(mut steps: Vec<Step>) -> Vec<Step> {
    steps.sort_by_key(|step| match step.to {
        PortType::Ib => (0, i16::from(step.port)),
        PortType::Auto => (1, i16::from(step.port)),
        PortType::Eth => (2, -i16::from(step.port)),
    });
    steps
}

impl System {
    /// Gives an mlx4 card's ports the `wanted` types, and returns what they then are.
    pub fn change_port_types(&self, card: &Card, wanted: &[PortType]) -> Result<Vec<PortMode>, ChangeError> {
        let before = self.port_modes(card);
        let steps = plan(&before, wanted);
        let mut cause = None;
        for (index, &step) in steps.iter().enumerate() {
            match self.take(card, step) {
                Err(error) if index == 0 && forbidden(&error) => {
                    return Err(ChangeError::Forbidden { attribute: self.port_attribute(card, step.port) });
                }
                Err(error) => cause = Some(error.to_string()),
                Ok(()) => {}
            }
        }

        let now = self.port_modes(card);
        let mut target: Vec<PortType> = before.iter().map(|mode| mode.chosen).collect();
        steps.iter().for_each(|step| target[usize::from(step.port) - 1] = step.to);
        if !now.is_empty() && now.iter().map(|mode| mode.chosen).eq(target.iter().copied()) {
            return Ok(now);
        }

        let cause = cause.unwrap_or_else(|| format!("it read back \"{}\"", describe(&now)));
        self.roll_back(card, &before, &now, &steps);
        match self.port_modes(card) {
            now if now == before => Err(ChangeError::Refused { wanted: target, now, cause }),
            now => Err(ChangeError::Stuck { wanted: target, before, now, cause }),
        }
    }

    fn roll_back(&self, card: &Card, before: &[PortMode], now: &[PortMode], taken: &[Step]) {
        let disturbed = (1..).zip(before).filter(|&(port, mode)| {
            taken.iter().any(|step| step.port == port) || now.get(usize::from(port) - 1) != Some(mode)
        });
        // A sensing port keeps its last type while it senses nothing, so that type goes back first.
        let types = disturbed.clone().map(|(port, mode)| Step { port, to: mode.current });
        let sensing = disturbed.filter(|(_, mode)| mode.chosen == PortType::Auto);
        let sensing = sensing.map(|(port, mode)| Step { port, to: mode.chosen });
        for step in in_order(types.collect()).into_iter().chain(sensing) {
            // The caller judges by reading back.
            let _ = self.take(card, step);
        }
    }

    fn take(&self, card: &Card, step: Step) -> io::Result<()> {
        self.attributes.write(&self.port_attribute(card, step.port), step.to.as_str())
    }
}

fn forbidden(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem)
}
