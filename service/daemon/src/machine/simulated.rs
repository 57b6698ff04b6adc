//! `up --sim`: a modelled card in the place of one host of a simulated fabric.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, bail};
use cards::{Model, Profile, Setup};
use clap::builder::PossibleValuesParser;
use connectx::flash::{Firmware, FirmwareError};
use daemon::config::{CardConfig, Config};
use fabric::text::printable;
use fabric::{NodeId, Topology};
use hw::PciDevice;
use hw::config::ConfigSpace;
use mad::{DeviceStatus, NodeKind};
use sim::{Clock, Simulator};
use sysfs::{Card, Family};

use super::machine::{Machine, Taken};

/// Where the mlx5 model has its vendor capability.
const GATEWAY: Range<u16> = 0xc0..0xd8;

#[derive(clap::Args)]
#[group(id = "simulation")]
#[command(next_help_heading = "Simulation")]
pub struct Args {
    /// Use a modelled card, cabled into this topology file or generated fabric [default: demo]
    #[arg(long, value_name = "TOPOLOGY", num_args = 0..=1, default_missing_value = "demo")]
    pub sim: Option<PathBuf>,
    #[command(flatten)]
    kind: Kind,
    /// The host whose place the card takes [default: the one that the file was captured from, else the first]
    #[arg(long, requires = "sim", value_name = "NODE")]
    at: Option<String>,
}

/// Which card to model. The command must have an argument called `sim`.
#[derive(Clone, clap::Args)]
pub struct Kind {
    /// The kind of modelled card [default: that of --profile, else mlx4]
    #[arg(long = "card", value_name = "CARD", requires = "sim")]
    #[arg(value_parser = PossibleValuesParser::new(cards::Family::ALL.map(cards::Family::name)))]
    family: Option<String>,
    /// Whose capabilities the modelled card has [default: connectx3, or connectx4 for mlx5]
    #[arg(long, requires = "sim", value_parser = PossibleValuesParser::new(Profile::ALL.map(|profile| profile.name)))]
    profile: Option<String>,
}

impl Kind {
    fn profile(&self) -> anyhow::Result<&'static Profile> {
        match (self.profile.as_deref().and_then(Profile::named), self.family.as_deref().and_then(cards::Family::named))
        {
            (Some(profile), Some(family)) if profile.family != family => {
                let names: Vec<_> = Profile::of(family).map(|profile| profile.name).collect();
                bail!(
                    "{} is an {} card; --card {family} takes --profile {}",
                    profile.name,
                    profile.family,
                    names.join(", ")
                )
            }
            (Some(profile), _) => Ok(profile),
            (None, family) => Ok(Profile::default_of(family.unwrap_or(cards::Family::Mlx4))),
        }
    }

    /// The card in the built-in fabric.
    pub fn in_demo(&self) -> anyhow::Result<Simulation> {
        Simulation::new(Path::new("demo"), self, None, false)
    }
}

#[derive(Clone)]
pub struct Simulation {
    model: Model,
    pub card: Card,
    description: String,
    /// The card has been stopped, to be turned off and on once our driver has let go of it.
    awaits_reset: Arc<AtomicBool>,
}

impl Simulation {
    /// `None` without `--sim`.
    pub fn start(args: &Args, has_console: bool) -> anyhow::Result<Option<Self>> {
        args.sim.as_ref().map(|file| Self::new(file, &args.kind, args.at.as_deref(), has_console)).transpose()
    }

    fn new(file: &Path, kind: &Kind, at: Option<&str>, has_console: bool) -> anyhow::Result<Self> {
        let profile = kind.profile()?;
        let loaded = fabric::load(file)?;
        loaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let host = host(&loaded.topology, at).with_context(|| file.display().to_string())?;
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
        let simulation = Self { model, card, description: node.description.clone(), awaits_reset: Arc::default() };
        if has_console {
            let simulation = simulation.clone();
            std::thread::Builder::new().name("console".into()).spawn(move || simulation.console(&simulator))?;
        }
        Ok(simulation)
    }

    fn console(&self, simulator: &Simulator) {
        let mut input = io::stdin().lock();
        for line in std::iter::from_fn(|| crate::sim::next_lines(&mut input)).flatten() {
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

/// The host whose place a modelled card takes.
pub(crate) fn host(topology: &Topology, name: Option<&str>) -> anyhow::Result<NodeId> {
    let is_host = |node: &NodeId| topology[*node].kind == NodeKind::Adapter;
    let Some(name) = name else {
        let mut candidates =
            topology.origin.map(|port| port.node).into_iter().chain(topology.nodes().map(|(id, _)| id));
        return candidates.find(is_host).context("there is no host for the card to replace; add one");
    };
    match topology.matching(name)[..] {
        [node] => Ok(node),
        [] => bail!("--at: no node has the id, description or GUID \"{}\"", printable(name)),
        [first, ..] => bail!(
            "--at: several nodes are called \"{}\"; use a GUID, such as {:#018x}",
            printable(name),
            topology[first].guid
        ),
    }
}

impl ConfigSpace for Simulation {
    fn read_config(&mut self, offset: u16, data: &mut [u8]) -> hw::Result<()> {
        if offset > 0xfc || !offset.is_multiple_of(4) || data.len() != 4 {
            return Err(hw::Error::system("read it", io::Error::other("that is no word of configuration space")));
        }
        data.copy_from_slice(&self.model.read_config(offset).to_le_bytes());
        Ok(())
    }

    /// A client has no business with the words that our driver depends on.
    fn write_config(&mut self, offset: u16, data: &[u8]) -> hw::Result<()> {
        let word = data.try_into().ok().filter(|_| GATEWAY.contains(&offset) && offset.is_multiple_of(4));
        let refusal = || io::Error::other("only the words of the gateway for tools may be written");
        let word = word.ok_or_else(|| hw::Error::system("write it", refusal()))?;
        self.model.write_config(offset, u32::from_le_bytes(word));
        Ok(())
    }
}

impl Machine for Simulation {
    fn cards(&self) -> Vec<Card> {
        vec![self.card.clone()]
    }

    /// There is no kernel here to leave it to.
    fn is_ours(&self, _: Option<&CardConfig>) -> bool {
        true
    }

    fn take(&self, _: &Card, _: Option<&CardConfig>) -> anyhow::Result<Box<dyn Taken>> {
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

    /// An mlx4 card's window has no semaphore, so two clients would mix their addresses.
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

impl Taken for Simulation {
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

    /// The model is strict, and whatever it refused is a fault of our driver.
    fn give_back(self: Box<Self>) -> anyhow::Result<()> {
        match self.model.refusals().first() {
            Some(refusal) => {
                bail!("the model refused what our driver did: {refusal:?}; please report this")
            }
            None => Ok(()),
        }
    }
}
