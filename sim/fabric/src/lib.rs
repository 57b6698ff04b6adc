//! A simulated InfiniBand fabric, and models of the adapters that are cabled into it.
//!
//! Programs reach a [`Simulator`] through a [`SimWire`] on any node, and adapter models through a [`Card`].

mod agent;
mod backlog;
mod card;
mod console;
mod counters;
mod device;
mod forward;
mod frame;
mod host;
#[cfg(target_os = "linux")]
mod ibsim;
mod link;
mod mlx4;
mod mlx5;
pub mod model;
mod network;
mod queue;
mod simulator;
mod transport;
mod turns;
#[cfg(target_os = "linux")]
mod vfio_user;
mod wire;

pub use agent::Relay;
pub use card::{Card, CardIdentity, Change, PortEvent};
pub use console::{Command, CommandError};
pub use frame::{Extended, Frame, Header};
#[cfg(target_os = "linux")]
pub use ibsim::IbsimServer;
pub use network::Statistics;
pub use simulator::{Clock, Error, Options, Simulator};
pub use turns::Program;
pub use wire::SimWire;

/// The board id of every modelled card, by which programs can tell one from a real card.
pub const BOARD_ID: &str = "QPZERO_MODEL";
