//! How a subnet stood at the end of a sweep.

use std::fmt;

use fabric::discovery::Discovered;
use mad::attr::{MellanoxPortInfo, NodeDescription};
use mad::{Attribute, PortState};

/// A manager's part in its subnet, numbered as in SMInfo.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    Inactive = 0,
    #[default]
    Discovering = 1,
    Standby = 2,
    Master = 3,
}

impl Role {
    pub fn name(self) -> &'static str {
        ["inactive", "discovering", "standby", "master"][self as usize]
    }
}

/// The result of a sweep.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// The GUID of the manager's port.
    pub local_guid: u64,
    pub role: Role,
    pub switches: usize,
    pub links: usize,
    pub active_links: usize,
    /// Each link that is not Active, by the names of its ends.
    pub inactive: Vec<String>,
    /// What else is wrong: duplicate GUIDs, nodes that do not answer, refused settings.
    pub problems: Vec<String>,
    /// How many of those, at the end, are faults of the configuration that leave the subnet up.
    pub of_configuration: usize,
    /// The GUID of every end port, in order.
    pub port_guids: Vec<u64>,
}

impl Outcome {
    pub(crate) fn of(fabric: &Discovered, role: Role) -> Self {
        let topology = &fabric.topology;
        let state = |port| fabric.port(port).map_or(PortState::Down, |data| data.info.state());
        let mut outcome = Self {
            local_guid: topology[fabric.origin].guid,
            role,
            switches: topology.switches().count(),
            port_guids: topology.end_ports().map(|port| topology[port].guid).collect(),
            ..Self::default()
        };
        outcome.port_guids.sort_unstable();
        for (id, node) in topology.nodes() {
            let first = u8::from(!node.enhanced_port0);
            for port in (first..=node.port_count()).map(|number| id.port(number)) {
                let peer = topology.peer(port);
                let without_link = peer.is_none() && state(port) == PortState::Down;
                if without_link && port != fabric.origin || peer.is_some_and(|peer| peer < port) {
                    continue;
                }
                let lowest = state(port).min(state(peer.unwrap_or(port)));
                let is_link = usize::from(port.number != 0 && !without_link);
                outcome.links += is_link;
                if lowest == PortState::Active {
                    outcome.active_links += is_link;
                } else {
                    outcome.inactive.push(format!("{}: {}", fabric.link_name(port), lowest.name()));
                }
            }
        }
        outcome.problems.extend(fabric.duplicates.iter().map(|d| fabric.describe_duplicate(d)));
        // Neither of these can hide a link.
        let harmless = [NodeDescription::ID, MellanoxPortInfo::ID];
        let unanswered = fabric.unanswered.iter().filter(|q| !harmless.contains(&q.attribute));
        outcome.problems.extend(unanswered.map(|query| fabric.describe_unanswered(query)));
        outcome
    }

    /// Whether every link in reach is Active and nothing is wrong.
    pub fn is_up(&self) -> bool {
        self.inactive.is_empty() && self.problems.is_empty()
    }

    fn is_complete(&self) -> bool {
        self.inactive.is_empty() && self.problems.len() == self.of_configuration
    }

    /// Whether a port is in this subnet.
    pub fn has_port(&self, guid: u64) -> bool {
        self.port_guids.binary_search(&guid).is_ok()
    }

    pub(crate) fn log(&self) {
        const MOST_LINES: usize = 50;
        if self.is_complete() {
            tracing::info!("{self}");
            return self.problems.iter().for_each(|line| tracing::error!("{line}"));
        }
        // A second port without a cable is no fault.
        if self.links == 0 && self.switches == 0 && self.problems.is_empty() {
            return tracing::info!("port {:#018x} has no link", self.local_guid);
        }
        tracing::error!("{self}");
        for (lines, label) in [(&self.problems, ""), (&self.inactive, "not Active: ")] {
            lines.iter().take(MOST_LINES).for_each(|line| tracing::error!("{label}{line}"));
            if lines.len() > MOST_LINES {
                tracing::error!("{label}and {} more", lines.len() - MOST_LINES);
            }
        }
    }
}

/// The verdict, in one line.
impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match (self.is_complete(), self.role) {
            (true, Role::Master) => "SUBNET UP",
            (true, _) => "another manager has the subnet",
            (false, Role::Standby) => "another manager has the subnet, which is incomplete",
            (false, _) => "the subnet is incomplete",
        };
        let Self { switches, links, active_links, .. } = self;
        write!(f, "{verdict}: {switches} switches, {active_links} of {links} links Active")
    }
}
