//! What a manager shows of itself to other threads.

use std::sync::Arc;
use std::time::Duration;

use mad::Time;

use crate::damping::Damping;
use crate::drains::{self, BadName, Drain};
use crate::order::NotDone;
use crate::outcome::{Outcome, Role};
use crate::policy::Policy;
use crate::subnet::Subnet;

/// What changes all the time. The counts start with the manager.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub role: Role,
    pub sweeps: u64,
    pub smps: u64,
    pub traps: u64,
    /// Table entries that were given another port.
    pub moved: u64,
    pub sa_requests: u64,
}

/// Another manager of the subnet.
#[derive(Clone, Debug)]
pub struct Peer {
    pub port_guid: u64,
    pub name: String,
    pub role: Role,
    pub priority: u8,
    pub is_qpzero: bool,
    pub shares_our_key: bool,
    /// Whether it can be handed the subnet. The highest of these is.
    pub(crate) precedence: Option<usize>,
}

/// Whether routes stay off a drained or damped link or switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Avoidance {
    Avoided,
    /// It is down, or not in the fabric.
    Absent,
    /// Hosts would be cut off without it.
    GaveWay,
    /// Half the links of one of its switches are damped already.
    OverLimit,
    /// This manager is not the master.
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Damped {
    pub link: Drain,
    pub drops: u32,
    pub until: Time,
    pub state: Avoidance,
}

#[derive(Clone, Copy, Debug)]
pub struct LastSweep {
    pub ended: Time,
    pub took: Duration,
    pub smps: u64,
}

/// A manager, as of the end of its last sweep.
pub struct Status {
    pub outcome: Outcome,
    pub last_sweep: LastSweep,
    pub peers: Vec<Peer>,
    pub drained: Vec<(Drain, Avoidance)>,
    pub damped: Vec<Damped>,
    /// It has handed the subnet over, and leaves it to that master.
    pub has_yielded: bool,
    pub(crate) policy: Policy,
    pub(crate) damping: Damping,
    /// Only a master has one.
    pub(crate) subnet: Option<Arc<Subnet>>,
}

impl Status {
    pub fn priority(&self) -> u8 {
        self.policy.config.sm_priority
    }

    /// The routes in service.
    pub fn routes(&self) -> Option<&routing::Routes> {
        self.subnet.as_ref()?.routes.as_deref()
    }

    pub(crate) fn subnet(&self) -> Result<&Arc<Subnet>, NotDone> {
        self.subnet.as_ref().ok_or_else(|| match self.outcome.role {
            Role::Master => NotDone::Refused(format!("the manager has not programmed the subnet: {}", self.outcome)),
            role => NotDone::NotMaster(role),
        })
    }

    /// The switch or the link that an operator's name stands for.
    pub fn find(&self, name: &str) -> Result<Drain, BadName> {
        let fabric = &self.subnet.as_ref().ok_or(BadName::Unknown)?.fabric;
        let (topology, port) = (&fabric.topology, drains::resolve(fabric, name)?);
        // A host stands for its cable, so that the refusal can name it.
        let mut cables = topology[port.node].cables().filter(|(number, _)| [0, *number].contains(&port.number));
        let port = if topology[port.node].is_switch() { Some(port) } else { cables.next().map(|(_, peer)| peer) };
        let port = port.filter(|port| topology[port.node].is_switch());
        port.map(|port| Drain::at(topology, port)).ok_or(BadName::Unfit("it is no switch, nor cabled to one".into()))
    }

    /// The drain that an operator's name stands for. Its node may be absent.
    pub fn find_drained(&self, name: &str) -> Result<Drain, BadName> {
        let present = self.find(name);
        let is_meant = |drain: &&Drain| {
            present.as_ref().is_ok_and(|present| drain.has(present.place.key()))
                || drain.is_called(name, &self.policy.names)
        };
        match self.drained.iter().map(|(drain, _)| drain).filter(is_meant).collect::<Vec<_>>()[..] {
            [] => present,
            [drain] => Ok(drain.clone()),
            [first, ..] => {
                Err(BadName::Unfit(format!("several drains have that name; give a GUID, as in {}", first.place)))
            }
        }
    }
}
