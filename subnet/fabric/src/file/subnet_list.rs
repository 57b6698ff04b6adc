//! `opensm-subnet.lst` (OpenSM, osm_dump.c: `dump_topology_node`) and ibdiagnet's `.lst`. A line is a link:
//!
//! ```text
//! { CA-SM Ports:02 SystemGUID:.. NodeGUID:.. PortGUID:.. VenID:0002C9 DevID:1003 Rev:.. {host} LID:0001 PN:01 }
//!     { SW Ports:24 ... {leaf} LID:0002 PN:0A } PHY=4x LOG=ACT SPD=14
//! ```
//!
//! Numbers are hexadecimal. OpenSM lists a link from both ends, and ibdiagnet once.

use std::sync::Arc;

use mad::{NodeKind, Speed, Width, number};
use rustc_hash::{FxHashMap, FxHashSet};

use super::cursor::Cursor;
use super::rate::{DEFAULT_RATE, StatedRate, speed_of_lane};
use super::wiring::{CableEnd, Draft, external_port, nonzero_guid};
use super::{LoadError, Location};
use crate::{LAST_UNICAST_LID, MOST_PORTS, Node, PortId, text};

struct End {
    kind: NodeKind,
    is_manager: bool,
    port_count: u8,
    system_guid: u64,
    node_guid: u64,
    port_guid: u64,
    vendor_id: u32,
    device_id: u16,
    description: String,
    lid: u16,
    number: u8,
}

struct Link {
    location: Location,
    ends: [End; 2],
    rate: StatedRate,
}

pub fn read(file: &Arc<str>, content: &str) -> Result<Draft, LoadError> {
    let mut links = Vec::new();
    for (number, line) in text::lines(content) {
        let location = Location { file: file.clone(), line: number };
        let line = text::without_terminal_codes(line);
        let mut start = Cursor(&line);
        if start.skip('{') && kind_named(start.word()).is_some() {
            links.extend(link(&line, &location).map_err(|cause| location.error(cause))?);
        }
    }

    let mut port_counts = FxHashMap::default();
    for end in links.iter().flat_map(|link| &link.ends) {
        let count = port_counts.entry(end.node_guid).or_insert(end.port_count);
        *count = end.number.max(*count);
    }
    let (mut draft, mut listed) = (Draft::default(), FxHashSet::default());
    for Link { location, ends, rate } in &links {
        let [a, b] = ends.each_ref().map(|end| place(&mut draft, end, port_counts[&end.node_guid], location));
        let (a, b) = (a?, b?);
        for (local, remote) in [(a, b), (b, a)].into_iter().filter(|pair| listed.insert(*pair)) {
            draft.ends.push(CableEnd {
                location: location.clone(),
                local,
                remote_name: draft.topology[remote.node].id.clone(),
                remote_port: remote.number,
                remote_guid: None,
                rate: *rate,
                default_rate: DEFAULT_RATE,
            });
        }
    }
    if let Some(link) = links.iter().find(|link| link.rate.speed.is_none()) {
        draft.warn_of_unknown_speed(&link.location);
    }
    Ok(draft)
}

/// Notes what an end says of its port, and adds its node if that is new.
fn place(draft: &mut Draft, end: &End, port_count: u8, location: &Location) -> Result<PortId, LoadError> {
    let id = match draft.node_with(end.node_guid) {
        Some(id) if draft.topology[id].kind == end.kind => id,
        Some(_) => return Err(location.error(format!("two kinds of node have the GUID {:#018x}", end.node_guid))),
        None => {
            let mut node = Node::new(end.kind, end.node_guid, port_count, &end.description);
            (node.system_guid, node.vendor_id, node.device_id) = (end.system_guid, end.vendor_id, end.device_id);
            if node.is_switch() {
                node.ports_mut().for_each(|port| port.guid = end.port_guid);
            }
            draft.add(node, location)?
        }
    };
    let port = id.port(end.number);
    let addressed = draft.topology.end_port(port);
    (draft.topology[addressed].guid, draft.topology[addressed].lid) = (end.port_guid, end.lid);
    if end.is_manager {
        (draft.origin, draft.manager) = (Some((end.node_guid, end.port_guid)), Some(id));
    }
    Ok(port)
}

/// The kind, and whether the port has the subnet manager.
fn kind_named(word: &str) -> Option<(NodeKind, bool)> {
    let word = word.to_ascii_uppercase();
    let kind = match word.trim_end_matches("-SM") {
        "SW" => NodeKind::Switch,
        "CA" => NodeKind::Adapter,
        "RT" | "RTR" => NodeKind::Router,
        _ => return None,
    };
    Some((kind, word.ends_with("-SM")))
}

/// The value of `KEY:value` or `KEY=value` among these words.
fn value<'a>(words: &'a str, key: &str) -> Result<&'a str, String> {
    let mut pairs = words.split_whitespace().filter_map(|word| word.split_once([':', '=']));
    let found = pairs.find(|(name, _)| name.eq_ignore_ascii_case(key));
    found.map(|(_, value)| value).ok_or_else(|| format!("{key} is missing; is the line cut short?"))
}

fn hexadecimal<T: TryFrom<u64>>(words: &str, key: &str) -> Result<T, String> {
    let word = value(words, key)?;
    number::hexadecimal(word).and_then(|number| number.try_into().ok()).ok_or_else(|| format!("bad {key} \"{word}\""))
}

/// `None` for a link that is down.
fn link(line: &str, location: &Location) -> Result<Option<Link>, String> {
    let mut line = Cursor(line);
    let ends = [end(&mut line)?, end(&mut line)?];
    let [width, state, speed] = ["PHY", "LOG", "SPD"].map(|key| value(line.rest(), key));
    let width = width?.strip_suffix(['x', 'X']).and_then(Width::parse);
    let is_down = state?.eq_ignore_ascii_case("DWN");
    // Early releases of OpenSM give no speed.
    let speed = speed.ok().and_then(|speed| Speed::parse(speed).or_else(|| speed_of_lane(speed)));
    Ok((!is_down).then(|| Link { location: location.clone(), ends, rate: StatedRate { width, speed } }))
}

fn end(line: &mut Cursor<'_>) -> Result<End, String> {
    const CUT: &str = "expected both ends of a link in braces; is the line cut short?";
    let word = line.skip('{').then(|| line.word()).ok_or(CUT)?;
    let (kind, is_manager) =
        kind_named(word).ok_or_else(|| format!("unknown node type \"{word}\"; expected SW, CA or Rt"))?;
    let (node, rest) = line.rest().split_once('{').ok_or(CUT)?;
    // A description may hold braces of its own.
    let precedes_lid =
        |&at: &usize| rest[at + 1..].trim_start().get(..4).is_some_and(|key| key.eq_ignore_ascii_case("LID:"));
    let close = rest.match_indices('}').map(|(at, _)| at).find(precedes_lid).ok_or(CUT)?;
    let (port, others) = rest[close + 1..].split_once('}').ok_or(CUT)?;
    *line = Cursor(others);
    let (device_id, lid, number) = (hexadecimal::<u32>(node, "DevID")?, hexadecimal(port, "LID")?, value(port, "PN")?);
    Ok(End {
        kind,
        is_manager,
        port_count: hexadecimal::<u8>(node, "Ports")?.min(MOST_PORTS),
        system_guid: hexadecimal(node, "SystemGUID")?,
        node_guid: nonzero_guid(value(node, "NodeGUID")?)?,
        port_guid: nonzero_guid(value(node, "PortGUID")?)?,
        vendor_id: hexadecimal::<u32>(node, "VenID")? & 0xff_ffff,
        // At the far end OpenSM prints it as the high half of 32 bits.
        device_id: u16::try_from(device_id).unwrap_or((device_id >> 16) as u16),
        description: rest[..close].into(),
        lid: if lid > LAST_UNICAST_LID { 0 } else { lid },
        number: external_port(number, number::hexadecimal(number))?,
    })
}
