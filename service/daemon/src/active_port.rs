//! An Active port for a program that uses verbs by itself. If no subnet manager comes to its card, ours sweeps once.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use mad::{MadPort, PortState, Time};
use verbs::Device;

use crate::config::Config;
use crate::machine::{Machine, SimulatedMachine, Simulation};
use crate::verbs::{Opened, Owner};

/// How long a port that we have just opened may take to train, and to be found by a subnet manager.
const LINK_WAIT: Duration = Duration::from_secs(30);
/// How long the fabric's own manager has to activate a port with link, before ours does.
const MANAGER_WAIT: Duration = Duration::from_secs(3);

/// Which port is meant. What is left out is chosen.
#[derive(Default)]
pub struct Options {
    /// Without it, the system's file is read, or none in a simulation.
    pub config: Option<PathBuf>,
    /// A name, PCI address or GUID.
    pub card: Option<String>,
    pub port: Option<u8>,
    /// Instead of this host's cards.
    pub simulation: Option<Simulation>,
}

pub struct ActivePort {
    pub device: Device,
    pub number: u8,
    /// Its card is the adapter model, in this process or as a guest's PCI device.
    pub is_modelled: bool,
}

/// Opens the card, and waits until a port is Active. It gives up once `is_interrupted`.
pub fn open(options: &Options, is_interrupted: &dyn Fn() -> bool) -> anyhow::Result<ActivePort> {
    let is_simulated = options.simulation.is_some();
    let config = match &options.config {
        None if is_simulated => Config::default(),
        path => Config::load(path.as_deref())?,
    };
    let Opened { device, owner, board_id } = match &options.simulation {
        Some(simulation) => load_model(&SimulatedMachine::start(simulation)?, &config)?,
        None => crate::verbs::open(&config, options.card.as_deref())?,
    };
    let candidates = options.port.map_or(1..=device.port_count(), |port| port..=port);
    let start = Time::now();
    let mut manage_at = (config.sm.enabled).then(|| start + if is_simulated { Duration::ZERO } else { MANAGER_WAIT });
    loop {
        ensure!(!is_interrupted(), "stopped by a signal");
        for port in candidates.clone() {
            // Our drivers do no RDMA over Ethernet.
            if device.port(port).map(|info| info.is_active && !(info.is_ethernet && board_id.is_some()))? {
                let is_modelled = is_model(&device, board_id);
                return Ok(ActivePort { device, number: port, is_modelled });
            }
        }
        let Some(owner) = owner.as_ref().filter(|_| Time::now() < start + LINK_WAIT) else { break };
        if manage_at.is_some_and(|time| Time::now() >= time) && manage(owner, options.port)? {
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

fn load_model(machine: &SimulatedMachine, config: &Config) -> anyhow::Result<Opened> {
    let cards = machine.cards();
    crate::port_types::configured(&cards, config)?;
    if let Some(error) = config.unmatched(&cards).into_iter().next() {
        return Err(error.into());
    }
    let (card, entry) = (&cards[0], config.card(&cards[0]));
    let port_types = entry.map(|entry| entry.types_for(card).into()).unwrap_or_default();
    let options = connectx::Options { name: card.name.clone().unwrap_or_default(), port_types, ..Default::default() };
    Ok(crate::verbs::own(machine.take(card, entry)?.open()?, &options, ())?)
}

/// No other program can reach a card that we own, so if no manager comes, ours sweeps once. Returns whether it did.
fn manage(Owner { poller, facts, .. }: &Owner, wanted: Option<u8>) -> anyhow::Result<bool> {
    let has_qp0 = |number| facts.ports.iter().any(|port| port.number == number && port.without_qp0.is_none());
    let mut ports = poller.devices()?.into_iter().flat_map(|device| device.ports);
    let is_waiting =
        |port: &mad::PortStatus| port.state == PortState::Init && wanted.is_none_or(|number| number == port.number);
    let Some(port) = ports.find(|port| is_waiting(port) && has_qp0(port.number)) else { return Ok(false) };
    sweep_once(&mut poller.connect()?.open(None, Some(port.number))?).map(|_| true)
}

/// As an unconfigured manager, which yields to any other.
pub(crate) fn sweep_once(port: &mut dyn MadPort) -> anyhow::Result<sm::Outcome> {
    let policy = sm::Policy { unconfigured: true, ..sm::Policy::default() };
    let setup = sm::Setup { policy, once: true, ..sm::Setup::default() };
    sm::run(port, &setup, &sm::Control::default()).context("the subnet manager failed")
}

/// In a guest the model is a PCI device like any other, but its board id says what it is.
fn is_model(device: &Device, board_id: Option<String>) -> bool {
    let kernels = || sysfs::System::host().devices().into_iter().find(|known| known.name == device.name())?.board;
    board_id.or_else(kernels).is_some_and(|board| board == cards::BOARD_ID)
}
