//! The topology graph, its file formats and discovery.

pub mod discovery;
mod file;
mod generate;
pub mod text;
mod topology;

pub use file::{LoadError, Loaded, load, parse, parse_rate, write};
pub use generate::{SpecError, generate};
pub use topology::{ConnectError, LAST_UNICAST_LID, MOST_PORTS, Node, NodeId, Port, PortId, Topology};
