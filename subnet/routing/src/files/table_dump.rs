//! Forwarding tables as `ibroute`, `dump_fts` and OpenSM's `opensm-lfts.dump` print them (OpenSM,
//! osm_ucast_file.c: `do_ucast_file_load`):
//!
//! ```text
//! Unicast lids [0x0-0x91] of switch Lid 2 guid 0x000b8cffff004939 (name):
//! 0x0001 015 : (Channel Adapter portguid 0x0002c9030002da23: 'host')
//! ```
//!
//! And as `opensm.fdbs` and ibdiagnet's `.fdbs` have them (OpenSM, osm_dump.c: `dump_ucast_routes`):
//!
//! ```text
//! dump_ucast_routes: Switch 0x000b8cffff004939
//! 0x0001 : 015  : 02   : yes
//! 0x0002 : UNREACHABLE
//! ```

use mad::number;
use std::collections::BTreeMap;

use fabric::{LAST_UNICAST_LID, Topology, text};
use rustc_hash::FxHashMap;

use super::ParseError;
use crate::{NO_ROUTE, Tables};

/// Switches times LIDs. A fat tree of 36-port switches that fills the LID space has some 400 million.
pub const MOST_ENTRIES: usize = 1 << 29;

/// Tables read from text, not yet tied to a topology.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TableDump {
    /// Ports by LID, for each switch's GUID.
    tables: BTreeMap<u64, Vec<u8>>,
    /// The port GUID that had each LID, where the dump says.
    owners: BTreeMap<u16, u64>,
}

impl TableDump {
    /// Reads a dump of any number of switches. `file` names it in errors.
    pub fn parse(file: &str, content: &str) -> Result<Self, ParseError> {
        let mut dump = Self::default();
        let mut switch = None;
        let (mut in_multicast, mut entries) = (false, 0);
        for (number, line) in text::lines(content) {
            let invalid = |cause: &str| ParseError::new(file, number, cause);
            let line = text::without_terminal_codes(line);
            let mut words = line.split(|c: char| c.is_whitespace() || c == ':').filter(|word| !word.is_empty());
            let first = words.next().unwrap_or_default();
            let is_fdbs = !first.starts_with('0') && first.to_ascii_lowercase().ends_with("dump_ucast_routes");
            if is_fdbs || first.eq_ignore_ascii_case("Unicast") {
                let guid = guid_after(if is_fdbs { "Switch" } else { "guid" }, words);
                let guid = guid.ok_or_else(|| invalid("this heading lacks the switch's GUID"))?;
                dump.tables.insert(guid, Vec::new());
                (switch, in_multicast) = (Some(guid), false);
            } else if first.eq_ignore_ascii_case("Multicast") {
                in_multicast = true;
            } else if !in_multicast && (first.starts_with("0x") || first.starts_with("0X")) {
                let switch = switch.ok_or_else(|| invalid("this entry follows no heading of a unicast table"))?;
                let lid = number::decimal(first).filter(|&lid| lid <= LAST_UNICAST_LID);
                let lid = lid.ok_or_else(|| invalid(&format!("\"{first}\" is not a unicast LID")))?;
                let port = words.next().and_then(|port| {
                    port.parse().ok().or_else(|| port.eq_ignore_ascii_case("UNREACHABLE").then_some(NO_ROUTE))
                });
                entries += dump.set(switch, lid, port.ok_or_else(|| invalid("expected a port number after the LID"))?);
                if !dump.owners.contains_key(&lid) {
                    dump.owners.extend(guid_after("portguid", words).map(|guid| (lid, guid)));
                }
            }
            if entries > MOST_ENTRIES || dump.tables.len() > LAST_UNICAST_LID.into() {
                return Err(invalid(&format!("a dump may have {LAST_UNICAST_LID} tables and {MOST_ENTRIES} entries")));
            }
        }
        if dump.tables.is_empty() {
            let cause = "no tables found; expected the output of ibroute or dump_fts, opensm-lfts.dump or a .fdbs file";
            return Err(ParseError::new(file, 1, cause));
        }
        Ok(dump)
    }

    /// Returns how many entries that adds.
    fn set(&mut self, switch: u64, lid: u16, port: u8) -> usize {
        let table = self.tables.entry(switch).or_default();
        let added = (usize::from(lid) + 1).saturating_sub(table.len());
        table.resize(table.len() + added, NO_ROUTE);
        table[usize::from(lid)] = port;
        added
    }

    pub fn entries(&self) -> usize {
        self.tables.values().map(Vec::len).sum()
    }

    /// Adds the switches of another dump, which wins where both have one.
    pub fn merge(&mut self, other: Self) {
        self.tables.extend(other.tables);
        self.owners.extend(other.owners);
    }

    /// The GUIDs of the switches that it has tables for.
    pub fn switches(&self) -> impl Iterator<Item = u64> + '_ {
        self.tables.keys().copied()
    }

    /// The tables for `topology`. Where a port's LIDs have changed since the dump, its entries follow it.
    pub fn tables(&self, topology: &Topology) -> Tables {
        let mut lids_then: FxHashMap<u64, Vec<u16>> = FxHashMap::default();
        self.owners.iter().for_each(|(&lid, &guid)| lids_then.entry(guid).or_default().push(lid));
        let mut renumbering = Vec::new();
        for port in topology.end_ports().map(|port| &topology[port]) {
            let then = lids_then.get(&port.guid).filter(|lids| !lids.contains(&port.lid));
            let then = |offset: usize, now: u16| then.map_or(now, |lids| lids[offset % lids.len()]);
            renumbering.extend(port.lids().enumerate().map(|(offset, now)| (then(offset, now), now)));
        }
        let mut tables = Tables::new(topology);
        for (switch, node) in topology.switches() {
            let Some(table) = self.tables.get(&node.guid) else { continue };
            for &(then, now) in &renumbering {
                tables.set_port(switch, now, table.get(usize::from(then)).copied().unwrap_or(NO_ROUTE));
            }
        }
        tables
    }
}

fn guid_after<'a>(key: &str, words: impl Iterator<Item = &'a str>) -> Option<u64> {
    let value = words.skip_while(|word| !word.trim_start_matches('(').eq_ignore_ascii_case(key)).nth(1)?;
    number::hexadecimal(value.trim_end_matches(')'))
}
