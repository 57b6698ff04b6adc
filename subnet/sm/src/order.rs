//! What an operator can tell a running manager, and what comes of it.

use crate::drains::Drain;
use crate::outcome::Role;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    /// Ends once the subnet has been swept under the latest policy.
    Sweep,
    /// Routes afresh.
    Reroute,
    /// Takes all of these out of the routes, or none.
    Drain(Vec<Drain>),
    Undrain(Vec<Drain>),
    /// Gives the subnet to the best standby, and ends once that has programmed our port.
    Handover,
    /// The same before the manager stops: only to a qpzero standby with the same policy, and without waiting for it.
    Leave,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Done {
    /// The table entries that got another port.
    pub moved: usize,
    /// After a handover, the port of the new master.
    pub successor: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotDone {
    #[error("this manager is {}; ask on the master's host", .0.name())]
    NotMaster(Role),
    /// Nothing was changed.
    #[error("{0}")]
    Refused(String),
    /// It was begun.
    #[error("{0}")]
    Failed(String),
}

pub type Answer = Result<Done, NotDone>;

/// What a sweep would do. Each line is safe to print.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Forecast {
    pub restarted_links: Vec<String>,
    /// The end ports that would gain or lose P_Keys, with those keys.
    pub p_key_changes: Vec<String>,
    /// The ports in service that would get another LID.
    pub lid_changes: Vec<String>,
    /// `None` if routing fails, or a switch's table cannot be read.
    pub moved: Option<usize>,
    pub successor: Option<String>,
    pub problems: Vec<String>,
}
