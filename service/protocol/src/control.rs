//! The messages of a manager's control socket. Each connection carries one request and one reply, as lines of JSON.

use serde::{Deserialize, Serialize};

/// The longest [`Request::timeout`].
pub const LONGEST_WAIT: u64 = 86_400;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub command: Command,
    /// The seconds after which the manager replies with what it has.
    pub timeout: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// Routes every subnet afresh.
    Reroute,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Refused(String),
    Rerouted(Vec<Rerouted>),
}

/// What became of one subnet.
#[derive(Serialize, Deserialize)]
pub struct Rerouted {
    /// The port of its manager.
    pub port_guid: String,
    pub role: String,
    /// The entries that moved, once all are written.
    pub moved: Option<usize>,
    pub problems: Vec<String>,
}
