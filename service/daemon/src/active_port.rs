//! The card to measure on, with an active port.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use daemon::config::Config;
use daemon::verbs::{Opened, Owner};
use mad::{PortState, Time};
use verbs::Device;

use crate::signals::Signals;
use crate::up::machine::Machine;
use crate::up::simulated::{self, Simulation};

/// How long a port that we have just opened may take to train, and to be found by a subnet manager.
const LINK_WAIT: Duration = Duration::from_secs(30);
/// How long the fabric's own manager has to activate a port with link, before ours does.
const MANAGER_WAIT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[group(id = "which-card")]
pub struct Args {
    /// The config that says which cards our driver runs [default: the system's; none with --sim]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The card's name, PCI address or GUID
    #[arg(short = 'C', long, conflicts_with = "sim")]
    device: Option<String>,
    /// The port [default: the first that is active]
    #[arg(short = 'P', long)]
    port: Option<u8>,
    #[command(flatten)]
    simulation: simulated::Args,
}

pub struct Card {
    pub device: Device,
    pub port: u8,
    pub is_modelled: bool,
    /// Its fabric is in this process.
    pub is_simulated: bool,
    pub interrupt: Interrupt,
}

/// A signal must end the run through its errors, or a card that we took would not be given back.
#[derive(Clone)]
pub struct Interrupt(Signals);

impl Interrupt {
    pub fn check(&self) -> anyhow::Result<()> {
        anyhow::ensure!(!self.0.stop_requested() && !self.0.take_reload(), "stopped by a signal");
        Ok(())
    }
}

pub fn open(args: &Args) -> anyhow::Result<Card> {
    let interrupt = Interrupt(Signals::catch(|| {})?);
    let is_simulated = args.simulation.sim.is_some();
    let config =
        if is_simulated && args.config.is_none() { Config::default() } else { Config::load(args.config.as_deref())? };
    let Opened { device, owner } = match Simulation::start(&args.simulation, false)? {
        Some(simulation) => load_model(&simulation, &config)?,
        None => daemon::verbs::open(&config, args.device.as_deref())?,
    };
    let candidates = args.port.map_or(1..=device.port_count(), |port| port..=port);
    let start = Time::now();
    let mut manage_at = (config.sm.enabled).then(|| start + if is_simulated { Duration::ZERO } else { MANAGER_WAIT });
    loop {
        interrupt.check()?;
        for port in candidates.clone() {
            // Our drivers do no RDMA over Ethernet.
            if device.port(port).map(|info| info.is_active && !(info.is_ethernet && owner.is_some()))? {
                let is_modelled = is_model(&device, owner.as_deref());
                return Ok(Card { is_modelled, is_simulated, device, port, interrupt });
            }
        }
        let Some(owner) = owner.as_ref().filter(|_| Time::now() < start + LINK_WAIT) else { break };
        if manage_at.is_some_and(|time| Time::now() >= time) && manage(owner, args.port)? {
            manage_at = None;
        } else if is_simulated {
            break;
        } else {
            std::thread::sleep(Duration::from_millis(100));
        }
    }
    if let Some(reason) = owner.iter().flat_map(|owner| &owner.facts.ports).find_map(|port| port.without_qp0) {
        bail!("{} has no active port, and needs a subnet manager on another: {reason}", device.name());
    }
    bail!(
        "{} has no active port for RDMA; check the cable and the port's type, and that a subnet manager runs",
        device.name()
    )
}

fn load_model(simulation: &Simulation, config: &Config) -> anyhow::Result<Opened> {
    let cards = simulation.cards();
    daemon::types::configured(&cards, config)?;
    if let Some(error) = config.unmatched(&cards).into_iter().next() {
        return Err(error.into());
    }
    let (card, entry) = (&cards[0], config.card(&cards[0]));
    let port_types = entry.map(|entry| daemon::types::wanted(entry, card).into()).unwrap_or_default();
    let options = connectx::Options { name: card.name.clone().unwrap_or_default(), port_types, ..Default::default() };
    Ok(daemon::verbs::own(simulation.take(card, entry)?.open()?, &options, ())?)
}

/// No other program can reach a card that we own, so if no manager comes, ours sweeps once. Returns whether it did.
fn manage(Owner { poller, facts, .. }: &Owner, wanted: Option<u8>) -> anyhow::Result<bool> {
    let has_qp0 = |number| facts.ports.iter().any(|port| port.number == number && port.without_qp0.is_none());
    let mut ports = poller.devices()?.into_iter().flat_map(|device| device.ports);
    let is_waiting =
        |port: &mad::PortStatus| port.state == PortState::Init && wanted.is_none_or(|number| number == port.number);
    let Some(port) = ports.find(|port| is_waiting(port) && has_qp0(port.number)) else { return Ok(false) };
    let mut client = poller.connect()?.open(None, Some(port.number))?;
    let policy = sm::Policy { unconfigured: true, ..sm::Policy::default() };
    let setup = sm::Setup { policy, once: true, ..sm::Setup::default() };
    sm::run(&mut client, &setup, &sm::Control::default()).context("the subnet manager failed")?;
    Ok(true)
}

/// In a guest the model is a PCI device like any other, but its board id says what it is.
fn is_model(device: &Device, owner: Option<&Owner>) -> bool {
    let kernels = || sysfs::System::host().devices().into_iter().find(|known| known.name == device.name())?.board;
    owner.map(|owner| owner.facts.board_id.clone()).or_else(kernels).is_some_and(|board| board == cards::BOARD_ID)
}
