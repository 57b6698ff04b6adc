//! The switches and links that the operator has taken out of the routes, and the `drains` file that keeps them.

use std::fmt;

use fabric::discovery::Discovered;
use fabric::names::NodeNames;
use fabric::{NodeId, PortId, Topology, text};
use mad::number;

use crate::digest::digest;

/// The count is one byte on its way to a standby.
pub(crate) const MOST_DRAINS: usize = 255;

/// A port of a switch, or with number 0 the whole switch. It need not be present.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub guid: u64,
    pub number: u8,
    /// As last seen.
    pub description: String,
}

impl Place {
    pub(crate) fn at(topology: &Topology, port: PortId) -> Self {
        let node = &topology[port.node];
        Self { guid: node.guid, number: port.number, description: text::quotable(&node.description).into() }
    }

    pub fn key(&self) -> (u64, u8) {
        (self.guid, self.number)
    }

    pub(crate) fn find(&self, topology: &Topology) -> Option<PortId> {
        let (id, _) = topology.switches().find(|(_, node)| node.guid == self.guid)?;
        topology.port(id.port(self.number)).map(|_| id.port(self.number))
    }

    fn is_called(&self, name: &str, names: &NodeNames) -> bool {
        [self.description.as_str(), &format!("S-{:016x}", self.guid)].contains(&name)
            || number::hexadecimal(name) == Some(self.guid)
            || names.get(self.guid) == Some(name)
    }

    /// Reads `GUID[PORT]`, or only the GUID.
    fn parse(place: &str, description: &str) -> Option<Self> {
        let (guid, number) = split_port(place.trim());
        Some(Self { guid: number::hexadecimal(guid)?, number: number.unwrap_or(0), description: description.into() })
    }
}

/// As [`Topology::port_name`] has it.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\" ({:#018x})", text::quotable(&self.description), self.guid)?;
        if self.number == 0 { Ok(()) } else { write!(f, " port {}", self.number) }
    }
}

/// A drained switch, or whatever cable is in a drained port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drain {
    pub place: Place,
    /// The other end of that cable, as last seen. The drain can be ended by its name too.
    pub far_end: Option<Place>,
}

impl fmt::Display for Drain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.place.fmt(f)?;
        self.far_end.iter().try_for_each(|far_end| write!(f, " <-> {far_end}"))
    }
}

/// Why a name stands for nothing that can be drained.
#[derive(Debug, PartialEq, Eq)]
pub enum BadName {
    Unknown,
    Unfit(String),
}

/// The two parts of `NODE[PORT]`. The node may be in quotes.
pub fn split_port(name: &str) -> (&str, Option<u8>) {
    let split = name.strip_suffix(']').and_then(|rest| rest.rsplit_once('['));
    let split = split.and_then(|(node, port)| Some((node.trim_end(), Some(number::decimal(port.trim())?))));
    let (node, port) = split.unwrap_or((name, None));
    (node.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(node), port)
}

/// The node or port that an operator means. A host comes as that port.
pub(crate) fn resolve(fabric: &Discovered, name: &str) -> Result<PortId, BadName> {
    let topology = &fabric.topology;
    // The topology has the mapped names, where there are any.
    let matching = |name: &str| -> Vec<NodeId> {
        let describes_itself = |id: &NodeId| text::from_field(&fabric.node(*id).description.0) == name;
        let described = || topology.nodes().map(|(id, _)| id).filter(describes_itself).collect();
        Some(topology.matching(name)).filter(|found| !found.is_empty()).unwrap_or_else(described)
    };
    let (node, number) = if matching(name).is_empty() { split_port(name) } else { (name, None) };
    match matching(node)[..] {
        [] => Err(BadName::Unknown),
        [id] if topology[id].port(number.unwrap_or(0)).is_some() => Ok(id.port(number.unwrap_or(0))),
        [id] => {
            let (name, last) = (topology.node_name(id), topology[id].port_count());
            Err(BadName::Unfit(format!("the last port of {name} is {last}")))
        }
        ref several => Err(BadName::Unfit(format!(
            "{} nodes are called \"{}\"; give a GUID, such as {:#018x}",
            several.len(),
            text::quotable(node),
            topology[several[0]].guid
        ))),
    }
}

impl Drain {
    pub(crate) fn at(topology: &Topology, port: PortId) -> Self {
        Self { place: Place::at(topology, port), far_end: topology.peer(port).map(|peer| Place::at(topology, peer)) }
    }

    /// Its cabled ports.
    pub(crate) fn ports(&self, topology: &Topology) -> Vec<PortId> {
        let Some(port) = self.place.find(topology) else { return Vec::new() };
        let cabled = topology[port.node].cables().map(|(number, _)| port.node.port(number));
        cabled.filter(|cabled| [0, cabled.number].contains(&port.number)).collect()
    }

    fn places(&self) -> impl Iterator<Item = &Place> {
        [&self.place].into_iter().chain(&self.far_end)
    }

    /// Whether either end is this port, or this whole switch is.
    pub fn has(&self, key: (u64, u8)) -> bool {
        self.places().any(|place| place.key() == key)
    }

    /// Whether an operator's name for it is this, by what was last seen.
    pub(crate) fn is_called(&self, name: &str, names: &NodeNames) -> bool {
        let (node, number) = split_port(name);
        self.places().any(|place| {
            place.number == number.unwrap_or(0) && place.is_called(node, names)
                || place.number == 0 && place.is_called(name, names)
        })
    }

    pub(crate) fn to_line(&self) -> String {
        let place = |Place { guid, number, description }: &Place| {
            let port = if *number == 0 { String::new() } else { format!("[{number}]") };
            format!("{guid:#018x}{port} \"{description}\"")
        };
        self.places().map(place).collect::<Vec<_>>().join(" ")
    }

    /// Only the first place is needed.
    pub(crate) fn from_line(line: &str) -> Option<Self> {
        let mut parts = line.split('"');
        let mut next = || Place::parse(parts.next()?.split('#').next()?, parts.next().unwrap_or_default());
        Some(Self { place: next()?, far_end: next() })
    }
}

/// Takes the names and far ends of the drains that are present from the fabric.
pub(crate) fn refresh(drains: &mut [Drain], topology: &Topology) {
    for drain in drains {
        if let Some(Drain { place, far_end }) = drain.place.find(topology).map(|port| Drain::at(topology, port)) {
            *drain = Drain { place, far_end: far_end.or(drain.far_end.take()) };
        }
    }
}

/// The same for any two managers that have the same drains, and 0 for none.
pub(crate) fn digest_of(keys: impl Iterator<Item = (u64, u8)>) -> u32 {
    keys.fold(0, |sum, (guid, number)| {
        sum.wrapping_add((digest(guid.to_be_bytes().into_iter().chain([number])) >> 16) as u32)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_reads_back_and_may_be_typed_without_names() {
        let line = r#"0x00000000000002c9[7] "leaf #1" 0x00000000000002ca[2] "spine [a]""#;
        let drain = Drain::from_line(line).unwrap();
        assert_eq!(drain.to_line(), line);
        for name in ["leaf #1[7]", "\"spine [a]\"[2]", "0x2c9[7]", "S-00000000000002ca [ 2 ]"] {
            assert!(drain.is_called(name, &NodeNames::default()), "{name}");
        }
        assert!(!drain.is_called("leaf #1", &NodeNames::default()));
        assert_eq!(Drain::from_line("0x2c9 # until Monday").unwrap().place.key(), (0x2c9, 0));
        assert_eq!(["leaf-1", "0x2c9[300]", "0x2c9[1"].map(Drain::from_line), [None, None, None]);
    }
}
