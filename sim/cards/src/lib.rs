//! Strict models of ConnectX cards, cabled into the simulated fabric.
//!
//! They are written from Linux's drivers and share no layout with ours, so that the two cannot agree on a mistake.
//! They refuse what a card would refuse or choke on, and keep a record of that. They carry MADs, UD, UC, RC
//! and XRC, and Ethernet frames.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only on Linux do other processes share a card"))]

mod board;
mod bus;
mod bytes;
#[cfg(target_os = "linux")]
mod client;
mod config;
mod field;
mod hca;
mod headers;
mod local;
mod mlx4;
mod mlx5;
#[cfg(target_os = "linux")]
mod prefetcher;
mod profile;
mod record;
mod shared;
mod transport;
#[cfg(target_os = "linux")]
mod vfio_user;

use std::fs::File;
use std::sync::Arc;

use fabric::{NodeId, PortId};
pub use profile::{Family, Profile};
pub use record::{Command, Counts, Refusal, Rule};

pub(crate) use self::board::{Board, Chip};
use self::profile::Features;
pub(crate) use self::shared::Shared;
use sim::{CardIdentity, CardPorts, Error, Frame, Simulator};

/// The board id of every modelled card, by which programs can tell one from a real card.
pub const BOARD_ID: &str = "QPZERO_MODEL";

/// What is plugged into a port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cable {
    /// Whatever the topology has there, which may be nothing.
    #[default]
    Fabric,
    /// An Ethernet hub, which all such ports of the fabric's cards share.
    Ethernet,
    Unplugged,
}

/// What a port runs as. The numbers are those of QUERY_PORT and SENSE_PORT.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortType {
    Ib = 1,
    Eth = 2,
}

/// The type that a port starts as. The numbers are those of `LINK_TYPE_P1` in mstconfig.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StoredType {
    Ib = 1,
    Eth = 2,
    /// Sensed from the cable, and InfiniBand without one. An mlx5 card does not sense.
    #[default]
    Auto = 3,
}

/// How to spoil a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// End it with this status.
    Fail(u8),
    /// End it only when its driver has waited for so long.
    Slow(std::time::Duration),
    /// Never end it. Only a reset frees the command register.
    Hang,
}

/// Which card it is, and what to remember of its use.
#[derive(Debug)]
pub struct Setup {
    pub profile: &'static Profile,
    /// For each port. What is said of a port that the card lacks is ignored.
    pub cables: [Cable; 2],
    /// The port types in flash.
    pub stored_types: [StoredType; 2],
    /// Whether to keep every command and every packet sent, without bound.
    pub record: bool,
    /// Where to write a line for each command, reset and refusal.
    pub trace: Option<File>,
}

impl Fault {
    /// Whether a command is still running after its driver has waited for so long.
    fn outlasts(self, waited: std::time::Duration) -> bool {
        self == Self::Hang || matches!(self, Self::Slow(time) if waited < time)
    }
}

impl Command {
    /// The name that Linux gives it, without the prefix. The two families have no opcode in common.
    pub fn name(&self) -> &'static str {
        mlx4::command_name(self.opcode).or(mlx5::command_name(self.opcode)).unwrap_or("UNKNOWN")
    }
}

impl Default for Setup {
    fn default() -> Self {
        let (cables, stored_types) = Default::default();
        Self { profile: Profile::ALL[0], cables, stored_types, record: false, trace: None }
    }
}

/// A card in the place of one host of a fabric. Clones are the same card.
#[derive(Clone)]
pub struct Model {
    pub(crate) card: Arc<Shared>,
    profile: &'static Profile,
    simulator: Simulator,
    addresses: local::Addresses,
}

impl Model {
    pub fn new(simulator: &Simulator, node: NodeId, setup: Setup) -> Result<Self, Error> {
        Self::attached(simulator, setup, |identity| simulator.attach_card(node, identity))
    }

    /// A card that [overlays](Simulator::overlay_card) a host's ports.
    pub fn overlay(simulator: &Simulator, first: PortId, setup: Setup) -> Result<Self, Error> {
        Self::attached(simulator, setup, |identity| simulator.overlay_card(first, identity))
    }

    fn attached(
        simulator: &Simulator,
        setup: Setup,
        attach: impl FnOnce(&CardIdentity) -> Result<CardPorts, Error>,
    ) -> Result<Self, Error> {
        let (profile, stored_types) = (setup.profile, setup.stored_types);
        let board = |identity| attach(&identity).map(|card| Board::new(card, setup));
        let chip: Box<dyn Chip> = match &profile.features {
            Features::Mlx4(features) => {
                Box::new(mlx4::Device::new(board(features.identity(profile.device_id))?, features, stored_types))
            }
            Features::Mlx5(features) => {
                Box::new(mlx5::Device::new(board(mlx5::identity(profile.device_id))?, features, stored_types[0]))
            }
        };
        Ok(Self { card: Shared::new(chip), profile, simulator: simulator.clone(), addresses: Default::default() })
    }

    pub fn profile(&self) -> &'static Profile {
        self.profile
    }

    /// An overlay may have fewer than its profile.
    pub fn port_count(&self) -> u8 {
        self.card.with(|device| device.board().card.port_count())
    }

    /// Hands the card to a driver in this process, in whatever state the last one left it.
    pub fn open(&self) -> Box<dyn hw::PciDevice> {
        self.card.with(local::hand_over);
        let Self { card, profile, simulator, addresses } = self.clone();
        Box::new(local::LocalDevice { card, shape: profile.shape(), simulator, addresses })
    }

    /// What drivers have done wrong so far.
    pub fn refusals(&self) -> Vec<Refusal> {
        self.card.with(|device| device.board().record.refusals.clone())
    }

    /// Whether other processes have used the card, so that a refusal may be theirs and not the driver's.
    pub fn has_had_clients(&self) -> bool {
        self.card.with(|device| device.board().record.has_had_clients)
    }

    /// The commands that have completed, if [`Setup::record`] was set.
    pub fn commands(&self) -> Vec<Command> {
        self.card.with(|device| device.board().record.commands.clone())
    }

    /// The packets sent since the last call, from LRH to payload, if [`Setup::record`] was set.
    pub fn take_packets(&self) -> Vec<Vec<u8>> {
        self.card.with(|device| std::mem::take(&mut device.board().record.packets))
    }

    pub fn counts(&self) -> Counts {
        self.card.with(|device| device.counts())
    }

    /// The type that a port, 1 or 2, came up as each time it was opened.
    pub fn port_history(&self, port: u8) -> Vec<PortType> {
        self.card.with(|device| device.board().history[usize::from(port) - 1].clone())
    }

    /// Whether a driver holds the ownership lock of an mlx4 card, or has enabled an mlx5 function.
    pub fn is_owned(&self) -> bool {
        self.card.with(|device| device.is_owned())
    }

    /// Lets `skipped` commands run, and spoils the one after them.
    pub fn fault_command(&self, skipped: u64, fault: Fault) {
        self.card.with(|device| device.board().fault = Some((device.counts().commands + skipped, fault)));
    }

    /// Reports a fatal error and drops the links. No command completes until the card is reset.
    pub fn fail_catastrophically(&self) {
        self.card.with(|device| {
            device.board().dead = true;
            (1..=self.profile.ports()).for_each(|port| device.refresh_link(port));
        });
    }

    /// Reports an error of the completion queue with this number. Queue pairs that go on to use it fail too.
    pub fn fail_completion_queue(&self, number: u32) {
        self.card.with(|device| device.fail_completion_queue(number));
    }

    /// A word of configuration space, as a tool reads it whatever driver has the card.
    pub fn read_config(&self, offset: u16) -> u32 {
        let mut word = [0; 4];
        self.card.with(|device| device.on_config_read(offset.into(), &mut word));
        u32::from_le_bytes(word)
    }

    pub fn write_config(&self, offset: u16, value: u32) {
        self.card.with(|device| device.on_config_write(offset.into(), &value.to_le_bytes()));
    }

    /// Turns the card off and on, so that its firmware reads the flash again.
    pub fn power_cycle(&self) {
        self.card.with(<dyn Chip>::power_cycle);
    }

    /// Changes what is plugged into a port, 1 or 2.
    pub fn set_cable(&self, port: u8, cable: Cable) {
        self.card.with(|device| {
            device.board().cables[usize::from(port) - 1] = cable;
            if port <= self.profile.ports() {
                device.refresh_link(port);
            }
        });
    }

    /// Has a packet arrive as if from the wire, whatever the state of the link.
    pub fn inject(&self, frame: &Frame) {
        self.card.with(|device| device.take_frame(frame));
    }
}
