//! Which subnet a local port is on, found without claiming the port or writing to the fabric.
//!
//! A second manager on a subnet of ours could win the election, and a change of master has every host register again.
//! So a port is surveyed before it gets a manager.

use fabric::discovery::{self, Options};
use mad::attr::NodeInfo;
use mad::{Address, Attribute, MadPort, Pace, Packet, Pipeline, method};

use super::LocalPort;

pub(super) struct Survey {
    pub from: LocalPort,
    /// Every end port that answered.
    pub guids: Vec<u64>,
    /// The other local ports among them, each with a query that reaches it.
    neighbours: Vec<(u64, Packet)>,
}

impl Survey {
    /// A port that cannot be surveyed counts as alone. Its manager will say what is wrong.
    pub fn take(from: LocalPort, port: &mut dyn MadPort, locals: &[u64], pace: Pace) -> Self {
        let Ok(found) = discovery::discover(port, &Options { pace, fdr10: false, ..Options::default() }, drop) else {
            return Self::assumed(from);
        };
        let ports = found.topology.end_ports().map(|port| (found.topology[port].guid, port));
        let (mut guids, mut neighbours) = (Vec::new(), Vec::new());
        for (guid, port) in ports {
            guids.push(guid);
            if guid != from.guid() && locals.contains(&guid) {
                let query = Packet::directed(method::GET, NodeInfo::ID, 0, &found.path_to(port));
                neighbours.push((guid, query.with_m_key(found.port(port).map_or(0, |data| data.m_key))));
            }
        }
        Self { from, guids, neighbours }
    }

    /// Of a port that is taken to share its subnet with no other local one.
    pub fn assumed(from: LocalPort) -> Self {
        Self { guids: vec![from.guid()], from, neighbours: Vec::new() }
    }

    pub fn has_local(&self, guid: u64) -> bool {
        guid == self.from.guid() || self.neighbours.iter().any(|(neighbour, _)| *neighbour == guid)
    }

    /// Whether the same paths still lead to the same local ports. `port` is the one that it was taken from.
    pub fn still_holds(&self, port: &mut dyn MadPort) -> bool {
        let answers = Pipeline::new(port).ask_all(self.neighbours.iter().map(|(_, query)| (Address::DIRECTED, *query)));
        let guid_in = |answer: Option<Packet>| answer.map(|answer| answer.payload::<NodeInfo>().port_guid());
        answers.is_ok_and(|answers| answers.into_iter().map(guid_in).eq(self.neighbours.iter().map(|it| Some(it.0))))
    }
}
