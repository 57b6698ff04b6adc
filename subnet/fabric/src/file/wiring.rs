//! Joins the two ends of each cable, once all nodes are known, and checks the whole.

use mad::{Rate, number};
use rustc_hash::FxHashMap;

use super::rate::StatedRate;
use super::{LoadError, Loaded, Location};
use crate::{LAST_UNICAST_LID, MOST_PORTS, Node, NodeId, PortId, Topology, text};

/// What one line says about a cable.
pub struct CableEnd {
    pub location: Location,
    pub local: PortId,
    /// A node's id or a port's alias.
    pub remote_name: String,
    pub remote_port: u8,
    pub remote_guid: Option<u64>,
    pub rate: StatedRate,
    /// The rate if neither end states one.
    pub default_rate: Rate,
}

/// Nodes whose cables are not yet joined.
#[derive(Default)]
pub struct Draft {
    pub topology: Topology,
    pub ends: Vec<CableEnd>,
    pub aliases: FxHashMap<String, PortId>,
    /// The line that gave a port its GUID.
    pub guid_locations: FxHashMap<PortId, Location>,
    /// The node GUID and port GUID that the file was captured from.
    pub origin: Option<(u64, u64)>,
    pub commands: Vec<String>,
    pub manager: Option<NodeId>,
    warnings: Vec<String>,
    ids: FxHashMap<String, NodeId>,
    guids: FxHashMap<u64, NodeId>,
    node_locations: Vec<Location>,
    ports: usize,
}

/// A LID as a file prints it. Ports that no manager has reached show 0 or 65535.
pub fn assigned_lid(word: &str) -> Result<u16, String> {
    let lid = number::decimal(word).ok_or_else(|| format!("bad LID \"{word}\"; LIDs go up to 65535"))?;
    Ok(if lid > LAST_UNICAST_LID { 0 } else { lid })
}

/// The number of a port that can take a cable, which was read from `word`.
pub fn external_port(word: &str, number: Option<u64>) -> Result<u8, String> {
    let number = number.and_then(|number| u8::try_from(number).ok()).filter(|number| (1..=MOST_PORTS).contains(number));
    number.ok_or_else(|| format!("bad port number \"{word}\""))
}

pub fn nonzero_guid(word: &str) -> Result<u64, String> {
    number::hexadecimal(word).filter(|&guid| guid != 0).ok_or_else(|| format!("bad GUID \"{word}\""))
}

impl Draft {
    pub fn node_with(&self, guid: u64) -> Option<NodeId> {
        self.guids.get(&guid).copied()
    }

    pub fn warn_of_unknown_speed(&mut self, first: &Location) {
        self.warnings.push(format!("{first}: this link's speed is not known; all such links count as SDR"));
    }

    pub fn has_guid(&self, guid: u64) -> bool {
        self.guids.contains_key(&guid)
    }

    pub fn add(&mut self, node: Node, location: &Location) -> Result<NodeId, LoadError> {
        if let Some(first) = self.ids.get(&node.id) {
            let first = &self.node_locations[first.index()];
            return Err(location.error(format!("node \"{}\" is already defined at {first}", node.id)));
        }
        if let Some(&first) = self.guids.get(&node.guid) {
            let (id, first) = (&self.topology[first].id, &self.node_locations[first.index()]);
            return Err(location.error(format!("GUID {:#018x} already belongs to \"{id}\" at {first}", node.guid)));
        }
        if self.topology.len() == LAST_UNICAST_LID.into() {
            return Err(location.error(format!("a fabric may have {LAST_UNICAST_LID} nodes, one for each LID")));
        }
        self.ports += usize::from(node.port_count());
        crate::check_port_total(self.ports).map_err(|cause| location.error(cause))?;
        // A node may describe itself with any bytes, so this is no fault.
        if let Err(cause) = text::check_decoded(&node.id).and(text::check_decoded(&node.description)) {
            self.warnings.push(format!("{location}: {cause}"));
        }
        let (name, guid) = (node.id.clone(), node.guid);
        let id = self.topology.add(node);
        self.ids.insert(name, id);
        self.guids.insert(guid, id);
        self.node_locations.push(location.clone());
        Ok(id)
    }

    pub fn wire(mut self) -> Result<Loaded, LoadError> {
        let ends = std::mem::take(&mut self.ends);
        // For each node and port, which of `ends` is its line.
        let mut lines: Vec<_> = self.topology.nodes().map(|(_, node)| vec![None; node.ports().len()]).collect();
        let mut remotes = Vec::with_capacity(ends.len());
        for (index, end) in ends.iter().enumerate() {
            remotes.push(self.remote(end)?);
            if let Some(first) = lines[end.local.node.index()][usize::from(end.local.number)].replace(index) {
                let port = self.name(end.local);
                return Err(end.location.error(format!("{port} is already listed at {}", ends[first].location)));
            }
        }
        let mut warnings = std::mem::take(&mut self.warnings);
        for (end, &remote) in ends.iter().zip(&remotes) {
            let listed = lines[remote.node.index()][usize::from(remote.number)];
            let other = self.other_end(end, remote, listed.map(|index| (&ends[index], remotes[index])))?;
            if let Some(guid) = end.remote_guid {
                self.learn_guid(remote, guid, &end.location, &mut warnings);
            }
            if self.topology.peer(end.local) != Some(remote) {
                let rate = self.agree_on_rate(end, other, &mut warnings);
                let joined = self.topology.connect(end.local, remote, rate);
                joined.map_err(|error| end.location.error(format!("cannot cable {}: {error}", self.name(remote))))?;
            }
        }
        self.check_port_guids()?;
        self.topology.origin = self.origin_port();
        Ok(Loaded { topology: self.topology, warnings, commands: self.commands, manager: self.manager })
    }

    fn name(&self, port: PortId) -> String {
        format!("\"{}\"[{}]", text::printable(&self.topology[port.node].id), port.number)
    }

    fn remote(&self, end: &CableEnd) -> Result<PortId, LoadError> {
        let name = &end.remote_name;
        let Some(&node) = self.ids.get(name) else {
            return self.aliases.get(name).copied().ok_or_else(|| {
                end.location
                    .error(format!("no node \"{name}\" is defined; is the name misspelt, or the file cut short?"))
            });
        };
        let (number, count) = (end.remote_port, self.topology[node].port_count());
        if !(1..=count).contains(&number) {
            return Err(end.location.error(format!("\"{name}\" has no port {number}; its ports are 1 to {count}")));
        }
        Ok(node.port(number))
    }

    /// The line that names the same cable from its other end. An alias stands in for that line.
    fn other_end<'a>(
        &self,
        end: &'a CableEnd,
        remote: PortId,
        listed: Option<(&'a CableEnd, PortId)>,
    ) -> Result<&'a CableEnd, LoadError> {
        let but = match listed {
            Some((other, back)) if back == end.local => return Ok(other),
            None if self.aliases.contains_key(&end.remote_name) => return Ok(end),
            Some((other, back)) => {
                format!("{} cables that port to {}", other.location, self.name(back))
            }
            None => format!(
                "the record at {} does not list that port; name each cable at both ends",
                self.node_locations[remote.node.index()]
            ),
        };
        Err(end.location.error(format!("{} is cabled to {}, but {but}", self.name(end.local), self.name(remote))))
    }

    fn agree_on_rate(&self, end: &CableEnd, other: &CableEnd, warnings: &mut Vec<String>) -> Rate {
        let here = end.rate.or(other.rate).or_rate(end.default_rate);
        let there = other.rate.or(end.rate).or_rate(other.default_rate);
        let lower = std::cmp::min_by_key(here, there, |rate| (rate.mbps(), rate.speed));
        if here != there {
            warnings.push(format!(
                "{}: {} is {here}, but its other end at {} is {there}; using {lower}",
                end.location,
                self.name(end.local),
                other.location
            ));
        }
        lower
    }

    /// Takes a port's GUID from its peer's line, unless its own line gave one.
    fn learn_guid(&mut self, port: PortId, guid: u64, location: &Location, warnings: &mut Vec<String>) {
        let known = self.topology[port].guid;
        match self.guid_locations.get(&port) {
            Some(own) if known != guid => warnings.push(format!(
                "{location}: {} has GUID {guid:#x} here, but {known:#x} at {own}; using {known:#x}",
                self.name(port)
            )),
            None if !self.topology[port.node].is_switch() => {
                self.topology[port].guid = guid;
                self.guid_locations.insert(port, location.clone());
            }
            _ => {}
        }
    }

    fn check_port_guids(&self) -> Result<(), LoadError> {
        let location = |port: PortId| self.guid_locations.get(&port).unwrap_or(&self.node_locations[port.node.index()]);
        let mut owners = FxHashMap::default();
        for port in self.topology.end_ports() {
            let guid = self.topology[port].guid;
            if let Some(first) = owners.insert(guid, port) {
                let (owner, at) = (self.name(first), location(first));
                return Err(location(port).error(format!("port GUID {guid:#018x} already belongs to {owner} at {at}")));
            }
        }
        Ok(())
    }

    fn origin_port(&self) -> Option<PortId> {
        let (node_guid, port_guid) = self.origin?;
        let node = *self.guids.get(&node_guid)?;
        let ports = || self.topology.end_ports().filter(|port| port.node == node);
        ports().find(|&port| self.topology[port].guid == port_guid).or_else(|| ports().next())
    }
}
