//! What a manager is doing: nothing, or one phase of a sweep.

use fabric::discovery::Discovery;
use mad::Time;

use super::remote_sm::SmQueries;
use crate::job::{Basis, Routed};
use crate::program::Program;

/// How much of the subnet a sweep reads again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Depth {
    /// Asks each switch whether a port has changed, and looks further only there.
    Light,
    /// Reads every node and port.
    Heavy,
    /// Also checks P_Keys and rewrites the QoS tables.
    Reload,
}

pub(super) enum Activity {
    Idle,
    Discovering(Box<Discovery>, Depth),
    QueryingSms(Box<SmQueries>, Depth),
    Programming(Box<Programming>),
}

pub(super) struct Programming {
    pub program: Program,
    /// What the routes are to be made from. It is taken when routing starts.
    pub basis: Option<Basis>,
    /// Faults for the verdict. `None` for work between sweeps, which has no verdict.
    pub problems: Option<Vec<String>>,
    pub routed: Option<Result<Routed, String>>,
    /// Whether the program can go no further without `routed`.
    pub waiting: bool,
    /// Whether the routes are new, so that they are logged and dumped.
    pub rerouted: bool,
}

impl Programming {
    pub fn new(program: Program) -> Self {
        Self { program, basis: None, problems: None, routed: None, waiting: false, rerouted: false }
    }
}

/// What the present sweep has taken so far.
#[derive(Default)]
pub(super) struct Cost {
    pub began: Time,
    pub smps: u64,
    /// Whether the ports of some switch were read.
    pub has_read_ports: bool,
}
