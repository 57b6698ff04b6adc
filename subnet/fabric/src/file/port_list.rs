//! The one-line-per-port format of `ibnetdiscover --ports` (ibnetdiscover.c: `dump_ports_report`):
//!
//! ```text
//! SW   142 32 0x0008f10500108c9e 4x QDR - CA    44  1 0x78e7d10300215995 ( 'switch' - 'host' )
//! SW   142 33 0x0008f10500108c9e 4x ???                                    'switch'
//! ```
//!
//! It names ports, not nodes, so the ports of one adapter have to be recognised as such.

use std::sync::Arc;

use mad::{NodeKind, number};
use rustc_hash::{FxHashMap, FxHashSet};

use super::cursor::Cursor;
use super::rate::{DEFAULT_RATE, StatedRate};
use super::wiring::{CableEnd, Draft, assigned_lid, external_port, nonzero_guid};
use super::{LoadError, Location};
use crate::{Node, NodeId, text};

#[derive(Clone, Copy)]
pub struct End {
    pub kind: NodeKind,
    pub lid: u16,
    pub number: u8,
    pub guid: u64,
}

pub struct Row {
    pub location: Location,
    pub local: End,
    pub remote: Option<End>,
    pub rate: StatedRate,
    /// `own' - 'peer`, or the node's own description alone.
    pub descriptions: String,
}

/// Stands between the two descriptions of a row, and possibly inside them.
pub const SEPARATOR: &str = "' - '";

pub fn read(file: &Arc<str>, content: &str) -> Result<Draft, LoadError> {
    let mut rows = Vec::new();
    let mut announced = Vec::new();
    for (number, line) in text::lines(content) {
        let location = Location { file: file.clone(), line: number };
        let line = text::without_terminal_codes(line);
        if line.starts_with("DR path") {
            announced.extend(announced_guid(&line));
        } else if is_row(Cursor(&line)) {
            rows.push(row(Cursor(&line), &location).map_err(|cause| location.error(cause))?);
        }
    }
    assemble(&rows, &announced)
}

/// Makes nodes of rows. `announced` are GUIDs that are known to be nodes', the first that of the capturing node.
pub fn assemble(rows: &[Row], announced: &[u64]) -> Result<Draft, LoadError> {
    let mut draft = Draft::default();
    draft.origin = announced.first().map(|&guid| (guid, 0));
    let owners = add_nodes(&mut draft, rows, &announced.iter().copied().collect())?;
    for row in rows {
        let local = owners[&row.local.guid].port(row.local.number);
        let addressed = draft.topology.end_port(local);
        draft.topology[addressed].lid = row.local.lid;
        draft.topology[local].guid = row.local.guid;
        let Some(remote) = row.remote else { continue };
        let peer = owners.get(&remote.guid).ok_or_else(|| {
            row.location.error(format!("port {:#018x} has no line of its own; is the file cut short?", remote.guid))
        })?;
        draft.ends.push(CableEnd {
            location: row.location.clone(),
            local,
            remote_name: draft.topology[*peer].id.clone(),
            remote_port: remote.number,
            remote_guid: None,
            rate: row.rate,
            default_rate: DEFAULT_RATE,
        });
    }
    Ok(draft)
}

/// The node GUID in a progress line: `DR path slid 0; dlid 0; 0,1 -> new Switch {000b8cffff004939} ...`.
fn announced_guid(line: &str) -> Option<u64> {
    number::hexadecimal(line.split_once('{')?.1.split_once('}')?.0)
}

fn kind_named(word: &str) -> Option<NodeKind> {
    let kinds = [("SW", NodeKind::Switch), ("CA", NodeKind::Adapter), ("RT", NodeKind::Router)];
    kinds.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(word)).map(|(_, kind)| kind)
}

fn is_row(mut line: Cursor<'_>) -> bool {
    kind_named(line.word()).is_some() && line.rest().starts_with(|c: char| c.is_ascii_digit())
}

fn end(line: &mut Cursor<'_>) -> Result<End, String> {
    let [kind, lid, number, guid] = [(); 4].map(|()| line.word());
    Ok(End {
        kind: kind_named(kind).ok_or_else(|| format!("unknown node type \"{kind}\"; expected SW, CA or RT"))?,
        lid: assigned_lid(lid)?,
        number: external_port(number, number::decimal(number))?,
        guid: nonzero_guid(guid)?,
    })
}

fn row(mut line: Cursor<'_>, location: &Location) -> Result<Row, String> {
    let local = end(&mut line)?;
    let rate = StatedRate::printed(&[line.word(), line.word()].concat())?;
    let remote = if line.skip('-') { Some(end(&mut line)?) } else { None };
    let quoted = line.rest().split_once('\'').and_then(|(_, rest)| rest.rsplit_once('\''));
    let (descriptions, _) = quoted.ok_or("expected a description in single quotes; is the line cut short?")?;
    Ok(Row { location: location.clone(), local, remote, rate, descriptions: descriptions.to_owned() })
}

/// The row's own description. Where it could be split in several places, the peer's row decides.
fn description<'a>(row: &'a Row, by_port: &FxHashMap<(u64, u8), &Row>) -> &'a str {
    let Some(remote) = row.remote else { return &row.descriptions };
    let text = &row.descriptions;
    let mut splits = text.match_indices(SEPARATOR).map(|(at, _)| (&text[..at], &text[at + SEPARATOR.len()..]));
    let mirrored = by_port.get(&(remote.guid, remote.number)).map(|peer| &peer.descriptions);
    let agreed = splits.clone().find(|(own, peer)| mirrored == Some(&[peer, SEPARATOR, own].concat()));
    agreed.or_else(|| splits.next()).map_or(text, |(own, _)| own)
}

/// Adds the nodes and returns the owner of each port GUID.
///
/// Ports of one adapter share a description, and port N usually has the node's GUID plus N. That node GUID is used if
/// a progress line confirms it; otherwise the node gets its first port's GUID.
fn add_nodes(draft: &mut Draft, rows: &[Row], announced: &FxHashSet<u64>) -> Result<FxHashMap<u64, NodeId>, LoadError> {
    let by_port = rows.iter().map(|row| ((row.local.guid, row.local.number), row)).collect();
    let base = |end: End| {
        if end.kind == NodeKind::Switch { end.guid } else { end.guid.wrapping_sub(end.number.into()) }
    };
    let mut groups: Vec<Vec<&Row>> = Vec::new();
    let mut group_of = FxHashMap::default();
    for row in rows {
        let name = if row.local.kind == NodeKind::Switch { "" } else { description(row, &by_port) };
        let group = *group_of.entry((row.local.kind, base(row.local), name)).or_insert(groups.len());
        if group == groups.len() {
            groups.push(Vec::new());
        }
        groups[group].push(row);
    }

    let mut owners = FxHashMap::default();
    for group in &mut groups {
        group.sort_by_key(|row| row.local.number);
        let (first, last) = (group[0], group[group.len() - 1]);
        let confirmed = announced.contains(&base(first.local)) && !announced.contains(&first.local.guid);
        let guid = if confirmed { base(first.local) } else { first.local.guid };
        let mut node = Node::new(first.local.kind, guid, last.local.number, description(first, &by_port));
        if !node.is_switch() {
            (0..).zip(node.ports_mut()).for_each(|(number, port)| port.guid = base(first.local).wrapping_add(number));
        }
        let id = draft.add(node, &first.location)?;
        for row in group {
            if owners.insert(row.local.guid, id).is_some_and(|other| other != id) {
                return Err(row.location.error(format!("two nodes have the port GUID {:#018x}", row.local.guid)));
            }
        }
    }
    Ok(owners)
}
