//! `up --sim`: a modelled card in the place of one host of a simulated fabric.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use clap::builder::PossibleValuesParser;
use fabric::text::printable;
use fabric::{NodeId, Topology};
use hw::PciDevice;
use mad::{DeviceStatus, NodeKind};
use port::config::{CardConfig, Config};
use sim::model::{Model, Profile, Setup};
use sim::{Clock, Simulator};
use sysfs::{Card, Family};

use super::machine::{Machine, Taken};

#[derive(clap::Args)]
#[group(id = "simulation")]
#[command(next_help_heading = "Simulation")]
pub struct Args {
    /// Use a modelled card, cabled into this topology file or generated fabric [default: demo]
    #[arg(long, value_name = "TOPOLOGY", num_args = 0..=1, default_missing_value = "demo")]
    pub sim: Option<PathBuf>,
    /// The kind of card; only mlx4 has a driver and a model
    #[arg(long, requires = "sim", value_parser = ["mlx4", "mlx5"])]
    card: Option<String>,
    /// Whose capabilities the card has [default: connectx3]
    #[arg(long, requires = "sim", value_parser = PossibleValuesParser::new(Profile::ALL.map(|profile| profile.name)))]
    profile: Option<String>,
    /// The host whose place the card takes [default: the one that the file was captured from, else the first]
    #[arg(long, requires = "sim", value_name = "NODE")]
    at: Option<String>,
    /// Take the simulator's commands on standard input, and FailCard for a catastrophic firmware error
    #[arg(long, requires = "sim")]
    console: bool,
}

#[derive(Clone)]
pub struct Simulation {
    model: Model,
    card: Card,
    description: String,
}

impl Simulation {
    /// `None` without `--sim`.
    pub fn start(args: &Args) -> anyhow::Result<Option<Self>> {
        let Some(file) = &args.sim else { return Ok(None) };
        if args.card.as_deref() == Some("mlx5") {
            bail!(
                "there is no mlx5 driver or model; ConnectX-4 and later work through the kernel's driver, so use --card mlx4 here"
            );
        }
        let loaded = fabric::load(file)?;
        loaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let host = host(&loaded.topology, args.at.as_deref()).with_context(|| file.display().to_string())?;
        let simulator = Simulator::new(&loaded.topology, sim::Options { clock: Clock::Real, ..Default::default() });
        for line in &loaded.commands {
            simulator.command(line).with_context(|| format!("{}: do {}", file.display(), printable(line)))?;
        }
        let mut setup = Setup::default();
        setup.profile = args.profile.as_deref().and_then(Profile::named).unwrap_or(setup.profile);
        let device_id = setup.profile.device_id;
        let model = Model::new(&simulator, host, setup)?;
        let node = &loaded.topology[host];
        let card = Card {
            address: model.open().name().parse()?,
            family: Family::Mlx4,
            device_id,
            name: Some("mlx4_0".into()),
            guid: Some(node.guid),
            ..Card::default()
        };
        if args.console {
            let model = model.clone();
            std::thread::Builder::new().name("console".into()).spawn(move || console(&simulator, &model))?;
        }
        Ok(Some(Self { model, card, description: node.description.clone() }))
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

fn console(simulator: &Simulator, model: &Model) {
    for line in std::io::stdin().lines().map_while(Result::ok) {
        if line.trim().eq_ignore_ascii_case("FailCard") {
            model.fail_catastrophically();
            continue;
        }
        match simulator.command(&line) {
            Ok(output) => output.lines().for_each(|line| tracing::info!("{line}")),
            Err(error) => tracing::error!("{error}"),
        }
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

    fn kernel_devices(&self) -> Vec<DeviceStatus> {
        Vec::new()
    }

    fn link_training(&self) -> Duration {
        Duration::ZERO
    }
}

impl Taken for Simulation {
    fn open(&mut self) -> anyhow::Result<Box<dyn PciDevice>> {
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
