//! The commands of remedies, ready to be pasted on the host that the doctor ran on.

use std::collections::HashMap;

use fabric::PortId;
use fabric::discovery::Discovered;

use super::Examination;
use super::survey::Survey;

pub struct Commands<'a> {
    survey: &'a Survey,
    /// Without them, a command could act on the same LID of another subnet.
    port_flags: &'a str,
    has_m_key: bool,
    /// How many ports have each LID.
    holders: HashMap<u16, usize>,
}

impl<'a> Commands<'a> {
    pub fn new(survey: &'a Survey, examination: &Examination<'a>) -> Self {
        let (topology, mut holders) = (&survey.fabric.topology, HashMap::new());
        topology
            .end_ports()
            .flat_map(|port| topology[port].lids())
            .for_each(|lid| *holders.entry(lid).or_default() += 1);
        Self { survey, port_flags: examination.port_flags, has_m_key: examination.m_key != 0, holders }
    }

    fn fabric(&self) -> &Discovered {
        &self.survey.fabric
    }

    fn lid(&self, port: PortId) -> u16 {
        self.fabric().topology[self.fabric().topology.end_port(port)].lid
    }

    /// By the port's LID, if that is its alone and its counters were read by it. Else by a directed route.
    pub fn ibportstate(&self, port: PortId, operation: &str) -> String {
        let lid = self.lid(port);
        match self.holders.get(&lid) == Some(&1) && self.survey.counters.contains_key(&port) {
            true => self.ibportstate_at(lid, port, operation),
            false => self.directed_ibportstate(port, operation),
        }
    }

    pub fn directed_ibportstate(&self, port: PortId, operation: &str) -> String {
        self.ibportstate_at(format_args!("-D {}", self.fabric().path_to(port)), port, operation)
    }

    /// With `-y -` the tool asks for the key, which so stays out of reports.
    fn ibportstate_at(&self, address: impl std::fmt::Display, port: PortId, operation: &str) -> String {
        let key = if self.has_m_key { " -y -" } else { "" };
        format!("qpzero ibportstate{}{key} {address} {} {operation}", self.port_flags, port.number)
    }

    /// Retrains a link from the switch that is nearer to us, whose answer need not cross that link.
    pub fn reset(&self, [a, b]: [PortId; 2]) -> String {
        let node = |end: &PortId| self.fabric().node(end.node);
        self.ibportstate(std::cmp::min_by_key(a, b, |end| (!node(end).is_switch(), node(end).path.hops())), "reset")
    }

    pub fn clear_counters(&self, port: PortId, are_long: bool) -> String {
        let width = if are_long { " -x" } else { "" };
        format!("qpzero perfquery{}{width} -R {} {}", self.port_flags, self.lid(port), port.number)
    }
}
