//! The output of `iblinkinfo` (rdma-core iblinkinfo.c: `print_node_header`, `print_port`), and of `iblinkinfo -l`:
//!
//! ```text
//! CA: host:
//!       0x0002c90300001001      2    1[  ] ==( 4X  10.0 Gbps Active/  LinkUp)==>   1    3[  ] "leaf" ( )
//! Switch: 0x0002c90300002000 leaf:
//!            1    3[  ] ==( 4X  10.0 Gbps Active/  LinkUp)==>   2    1[  ] "host" ( )
//!
//! 0x0002c90300002000 "  leaf"  1    3[  ] ==( 4X  10.0 Gbps Active/  LinkUp)==>  0x0002c90300001001  2  1[  ] "host" ( )
//! ```
//!
//! The first form gives no GUID for the far end, which is then the line that leads back. The second gives no
//! node's type.

use std::sync::Arc;

use mad::{NodeKind, Speed, Width, number};
use rustc_hash::FxHashMap;

use super::cursor::{Cursor, split_description};
use super::port_list::{self, End, Row, SEPARATOR};
use super::rate::{StatedRate, speed_of_lane};
use super::wiring::{Draft, assigned_lid, external_port, nonzero_guid};
use super::{LoadError, Location};
use crate::text;

/// The node that the following lines are about.
struct Heading {
    kind: NodeKind,
    /// Only a switch has one here.
    guid: Option<u64>,
    description: String,
}

/// A port, as either end's line names it.
struct Named {
    lid: u16,
    number: u8,
    description: String,
}

impl Named {
    /// What tells it from other ports. Until a manager has given LIDs, that is only the description.
    fn key(&self) -> (u16, u8, &str) {
        (self.lid, self.number, if self.lid == 0 { &self.description } else { "" })
    }
}

struct Line {
    location: Location,
    kind: Option<NodeKind>,
    guid: u64,
    local: Named,
    remote: Option<(Option<u64>, Named)>,
    rate: StatedRate,
}

pub fn read(file: &Arc<str>, content: &str) -> Result<Draft, LoadError> {
    let (mut lines, mut current) = (Vec::new(), None);
    for (number, line) in text::lines(content) {
        let location = Location { file: file.clone(), line: number };
        let line = text::without_terminal_codes(line);
        if let Some(new) = heading(&line) {
            current = Some(new);
        } else if let Some((near, rest)) = split_at_link(&line) {
            lines.push(port_line(near, rest, current.as_ref(), &location).map_err(|cause| location.error(cause))?);
        }
    }
    let mut draft = port_list::assemble(&rows(&lines)?, &[])?;
    if let Some(line) = lines.iter().find(|line| line.remote.is_some() && line.rate.speed.is_none()) {
        draft.warn_of_unknown_speed(&line.location);
    }
    Ok(draft)
}

/// Older releases have no colon after the type.
fn heading(line: &str) -> Option<Heading> {
    let mut line = Cursor(line.strip_suffix(':')?);
    let word = line.run(|c| c.is_ascii_alphabetic());
    let kinds = [("Switch", NodeKind::Switch), ("CA", NodeKind::Adapter), ("Router", NodeKind::Router)];
    let (_, kind) = kinds.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(word))?;
    let has_colon = line.skip(':');
    let guid = if kind == NodeKind::Switch { Some(nonzero_guid(line.word()).ok()?) } else { None };
    (has_colon || guid.is_some()).then(|| Heading { kind, guid, description: line.rest().trim_end().into() })
}

/// What stands before and after the `] ==(` of a port's line.
fn split_at_link(line: &str) -> Option<(&str, &str)> {
    let at = line.match_indices("==(").map(|(at, _)| at).find(|&at| line[..at].trim_end().ends_with(']'))?;
    Some((&line[..at], &line[at + 3..]))
}

fn port_line(near: &str, rest: &str, heading: Option<&Heading>, location: &Location) -> Result<Line, String> {
    let (link, far) = rest.split_once("==>").ok_or("expected \"==>\"; is the line cut short?")?;
    let (kind, guid, local) = if let Some((guid, description, address)) = split_description(near) {
        (None, Some(nonzero_guid(guid.trim())?), named(Cursor(address), description)?)
    } else {
        let heading = heading.ok_or("this port follows no \"Switch:\" or \"CA:\" line")?;
        let mut near = Cursor(near);
        let guid = optional_guid(&mut near)?;
        if guid.is_some() && heading.guid.is_some() {
            return Err("this adapter's port follows no \"CA:\" line".into());
        }
        (Some(heading.kind), guid.or(heading.guid), named(near, &heading.description)?)
    };
    let guid = guid.ok_or("this switch's port follows no \"Switch:\" line")?;
    // A port without a link has `[  ] ""` here, and one whose peer is silent `"Port not available"`.
    let mut far = Cursor(far);
    let remote = if far.rest().starts_with(['[', '"']) {
        None
    } else {
        let guid = optional_guid(&mut far)?;
        let parts = split_description(far.rest()).filter(|_| far.rest().matches('"').count() > 1);
        let (address, description, _) = parts.ok_or("expected a description in quotes; is the line cut short?")?;
        Some((guid, named(Cursor(address), description)?))
    };
    Ok(Line { location: location.clone(), kind, guid, local, remote, rate: rate(link) })
}

fn optional_guid(line: &mut Cursor<'_>) -> Result<Option<u64>, String> {
    let is_guid = line.rest().get(..2).is_some_and(|start| start.eq_ignore_ascii_case("0x"));
    is_guid.then(|| nonzero_guid(line.word())).transpose()
}

/// Reads `19   34[  ]`. The brackets may hold the port's number on a chassis.
fn named(mut address: Cursor<'_>, description: &str) -> Result<Named, String> {
    let lid = assigned_lid(address.word())?;
    let word = address.run(|c| c != '[' && !c.is_whitespace());
    Ok(Named { lid, number: external_port(word, number::decimal(word))?, description: description.trim().into() })
}

/// Reads ` 4X  10.0 Gbps (FDR10) Active/  LinkUp)`.
fn rate(link: &str) -> StatedRate {
    let mut words = link.split_whitespace();
    let width = words.next().and_then(|word| Width::parse(word.strip_suffix(['X', 'x'])?));
    let speed = words.next().and_then(speed_of_lane);
    StatedRate { width, speed: if link.to_ascii_uppercase().contains("FDR10") { Some(Speed::Fdr10) } else { speed } }
}

fn rows(lines: &[Line]) -> Result<Vec<Row>, LoadError> {
    let mut first_port = FxHashMap::default();
    let mut is_switch = FxHashMap::default();
    let mut by_ends: FxHashMap<_, Vec<&Line>> = FxHashMap::default();
    for line in lines {
        // Only a switch's ports share a GUID.
        let first = *first_port.entry(line.guid).or_insert(line.local.number);
        *is_switch.entry(line.guid).or_insert(false) |= first != line.local.number;
        if let Some((far_guid, remote)) = &line.remote {
            by_ends.entry((far_guid.map(|_| line.guid), line.local.key(), remote.key())).or_default().push(line);
        }
    }
    let end = |line: &Line| {
        let guessed = if is_switch[&line.guid] { NodeKind::Switch } else { NodeKind::Adapter };
        End { kind: line.kind.unwrap_or(guessed), lid: line.local.lid, number: line.local.number, guid: line.guid }
    };
    let row = |line: &Line| {
        let mut row = Row {
            location: line.location.clone(),
            local: end(line),
            remote: None,
            rate: line.rate,
            descriptions: line.local.description.clone(),
        };
        let Some((guid, remote)) = &line.remote else { return Ok(row) };
        let far = || format!("port {} of \"{}\"", remote.number, remote.description);
        match by_ends.get(&(*guid, remote.key(), line.local.key())).map_or(&[][..], Vec::as_slice) {
            [] => Err(line.location.error(format!(
                "{} has no line that leads back; is the file cut short, or of only some nodes?",
                far()
            ))),
            [first, .., last] if first.guid != last.guid => Err(line.location.error(format!(
                "several nodes could have {}, since they have no LIDs of their own; use iblinkinfo -l",
                far()
            ))),
            [peer, ..] => {
                row.remote = Some(end(peer));
                row.descriptions.extend([SEPARATOR, &peer.local.description]);
                Ok(row)
            }
        }
    };
    lines.iter().map(row).collect()
}
