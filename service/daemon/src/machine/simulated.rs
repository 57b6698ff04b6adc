//! A modelled card in the place of one host of a simulated fabric.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use cards::{Model, Profile, Setup};
use connectx::flash::{Firmware, FirmwareError};
use fabric::text::printable;
use hw::PciDevice;
use hw::config::ConfigSpace;
use mad::DeviceStatus;
use sim::{Clock, Simulator};
use sysfs::{Card, Family};

use super::{ClaimedCard, Machine};
use crate::binding::Obstacle;
use crate::config::{CardConfig, Config};
use crate::simulator::{next_lines, replaced_host};

/// Where the mlx5 model has its vendor capability.
const GATEWAY: Range<u16> = 0xc0..0xd8;

/// Which card to model, and where.
pub struct Simulation {
    /// A topology file, or a fabric to generate.
    pub topology: PathBuf,
    pub profile: &'static Profile,
    /// The host that the card replaces.
    pub at: Option<String>,
    /// Whether to take commands on standard input.
    pub console: bool,
}

#[derive(Clone)]
pub struct SimulatedMachine {
    model: Model,
    pub card: Card,
    description: String,
    /// `ResetCard` has stopped the card. It is power-cycled at the next load.
    awaits_reset: Arc<AtomicBool>,
}

impl SimulatedMachine {
    pub fn start(&Simulation { topology: ref file, profile, ref at, console }: &Simulation) -> anyhow::Result<Self> {
        let loaded = fabric::load(file)?;
        loaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let host = replaced_host(&loaded.topology, at.as_deref()).with_context(|| file.display().to_string())?;
        let simulator = Simulator::new(&loaded.topology, sim::Options { clock: Clock::Real, ..Default::default() });
        for line in &loaded.commands {
            simulator.command(line).with_context(|| format!("{}: do {}", file.display(), printable(line)))?;
        }
        let model = Model::new(&simulator, host, Setup { profile, ..Setup::default() })?;
        let node = &loaded.topology[host];
        let card = Card {
            address: model.open().name().parse()?,
            family: match profile.family {
                cards::Family::Mlx4 => Family::Mlx4,
                cards::Family::Mlx5 => Family::Mlx5,
            },
            device_id: profile.device_id,
            name: Some(format!("{}_0", profile.family)),
            guid: Some(node.guid),
            ..Card::default()
        };
        let machine = Self { model, card, description: node.description.clone(), awaits_reset: Arc::default() };
        if console {
            let machine = machine.clone();
            std::thread::Builder::new().name("console".into()).spawn(move || machine.console(&simulator))?;
        }
        Ok(machine)
    }

    fn console(&self, simulator: &Simulator) {
        let mut input = io::stdin().lock();
        for line in std::iter::from_fn(|| next_lines(&mut input)).flatten() {
            let is = |command: &str| line.eq_ignore_ascii_case(command);
            if is("FailCard") || is("ResetCard") {
                self.awaits_reset.fetch_or(is("ResetCard"), Ordering::SeqCst);
                self.model.fail_catastrophically();
                continue;
            }
            match simulator.command(&line) {
                Ok(output) => output.lines().for_each(|line| tracing::info!("{line}")),
                Err(error) => tracing::error!("{error}"),
            }
        }
    }
}

impl ConfigSpace for SimulatedMachine {
    fn read_config(&mut self, offset: u16, data: &mut [u8]) -> hw::Result<()> {
        if offset > 0xfc || !offset.is_multiple_of(4) || data.len() != 4 {
            return Err(hw::Error::system("read it", io::Error::other("that is no word of configuration space")));
        }
        data.copy_from_slice(&self.model.read_config(offset).to_le_bytes());
        Ok(())
    }

    /// Only the flash gateway may be written, or a client could break the loaded driver.
    fn write_config(&mut self, offset: u16, data: &[u8]) -> hw::Result<()> {
        let word = data.try_into().ok().filter(|_| GATEWAY.contains(&offset) && offset.is_multiple_of(4));
        let refusal = || io::Error::other("only the words of the gateway for tools may be written");
        let word = word.ok_or_else(|| hw::Error::system("write it", refusal()))?;
        self.model.write_config(offset, u32::from_le_bytes(word));
        Ok(())
    }
}

impl Machine for SimulatedMachine {
    fn cards(&self) -> Vec<Card> {
        vec![self.card.clone()]
    }

    /// There is no kernel here to leave it to.
    fn is_ours(&self, _: Option<&CardConfig>) -> bool {
        true
    }

    fn obstacles(&self, _: &Card, _: Option<&CardConfig>) -> Vec<Obstacle> {
        Vec::new()
    }

    fn take(&self, _: &Card, _: Option<&CardConfig>) -> anyhow::Result<Box<dyn ClaimedCard>> {
        Ok(Box::new(self.clone()))
    }

    fn is_real(&self) -> bool {
        false
    }

    fn set_kernel_types(&self, _: &Config) -> Vec<String> {
        Vec::new()
    }

    fn firmware(&self, card: &Card) -> Result<Box<dyn Firmware>, FirmwareError> {
        connectx::flash::through(Box::new(self.clone()), card)
    }

    /// Not for mlx4: its address and data window has no semaphore, so two clients would overwrite each other's address.
    fn model(&self) -> Option<Box<dyn ConfigSpace + Send>> {
        self.card.has_type_in_flash().then(|| Box::new(self.clone()) as _)
    }

    fn kernel_devices(&self) -> Vec<DeviceStatus> {
        Vec::new()
    }

    fn link_training(&self) -> Duration {
        Duration::ZERO
    }
}

impl ClaimedCard for SimulatedMachine {
    fn open(&mut self) -> anyhow::Result<Box<dyn PciDevice>> {
        if self.awaits_reset.swap(false, Ordering::SeqCst) {
            self.model.power_cycle();
        }
        Ok(self.model.open())
    }

    fn take_over(&self) -> bool {
        false
    }

    fn description(&self, _: &str) -> Option<String> {
        Some(self.description.clone())
    }

    /// The model is strict, and whatever it refused is a fault of our driver, unless a client may have caused it.
    fn give_back(self: Box<Self>) -> anyhow::Result<()> {
        if let Some(refusal) = self.model.refusals().first().filter(|_| !self.model.has_had_clients()) {
            bail!("the model refused what our driver did: {refusal:?}; please report this");
        }
        let held = self.model.counts().firmware_bytes;
        ensure!(held == 0, "our driver left {held} bytes of host memory with the firmware; please report this");
        ensure!(!self.model.is_owned(), "our driver left the card owned or enabled; please report this");
        Ok(())
    }
}
