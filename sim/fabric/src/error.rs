//! Why a card or a program cannot be attached to a node.

/// Why something cannot be attached to a node.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{node} has no port {port} to attach to; a switch has port 0, and other nodes count from 1")]
    NoEndPort { node: String, port: u8 },
    #[error("{0} is not a host, so a card cannot take its place")]
    NotAHost(String),
    #[error("{0} is taken by a card or a program; choose another node")]
    Occupied(String),
    #[error("{node} has a cable on port {port}, but the card has {ports} ports; choose another host")]
    TooManyPorts { node: String, port: u8, ports: u8 },
}
