//! A fabric: its graph and file formats, and reading it through a port.

pub mod counters;
pub mod discovery;
mod file;
pub mod forwarding;
mod generate;
pub mod names;
pub mod query;
pub mod store;
pub mod text;
mod topology;
pub mod trace;

pub use file::{LoadError, Loaded, load, parse, parse_rate, write};
pub use generate::{SpecError, generate};
pub use topology::{ConnectError, LAST_UNICAST_LID, MOST_PORTS, Node, NodeId, Port, PortId, Topology};

/// Keeps a short file or spec from filling memory. A fat tree that fills the LID space has 263,424 ports.
const MOST_PORTS_IN_ALL: usize = 2_000_000;

fn check_port_total(ports: usize) -> Result<(), String> {
    if ports <= MOST_PORTS_IN_ALL { Ok(()) } else { Err(format!("a fabric may have {MOST_PORTS_IN_ALL} ports in all")) }
}
