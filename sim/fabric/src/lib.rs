//! A simulated InfiniBand fabric: switches, links and the console.
//!
//! Programs reach a [`Simulator`] through a [`SimWire`] on any node, and adapter models through a [`CardPorts`].

mod agent;
mod card;
mod card_ports;
mod card_queues;
mod console;
mod counters;
mod error;
mod forward;
mod frame;
mod hardware;
mod host;
#[cfg(target_os = "linux")]
mod ibsim;
mod link;
mod listeners;
mod network;
mod node;
mod options;
mod packet_run;
mod queue;
mod simulator;
mod vl15_queue;
mod wire;

pub use agent::MadSource;
pub use card::CardIdentity;
pub use card_ports::CardPorts;
pub use card_queues::{Change, PortEvent};
pub use console::{Command, CommandError};
pub use error::Error;
pub use frame::{Extended, Frame, Header};
#[cfg(target_os = "linux")]
pub use ibsim::IbsimServer;
pub use network::Statistics;
pub use options::{Clock, Options};
pub use simulator::{Program, Simulator};
pub use wire::SimWire;
