//! A simulated InfiniBand fabric: switches, links and the console.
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
mod network;
mod queue;
mod simulator;
mod turns;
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
