//! The topology graph, its file formats and discovery.

pub mod text;
mod topology;

pub use topology::{ConnectError, LAST_UNICAST_LID, MOST_PORTS, Node, NodeId, Port, PortId, Topology};
