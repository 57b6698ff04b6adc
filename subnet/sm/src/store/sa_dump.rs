//! `opensm-sa.dump`: multicast groups and services, in the format of OpenSM's osm_sa.c (`sa_dump_one_mgrp`,
//! `mcast_mgr_dump_one_port` and `sa_dump_one_service`). Its subscriptions and alias GUIDs are passed over.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use fabric::text;
use mad::number;
use mad::sa::{Gid, McMemberRecord, ServiceRecord};

use crate::background::Background;
use crate::sa::{Registrations, StoredGroup, StoredMember};

const FILE: &str = "opensm-sa.dump";
const FOR_EVER: u32 = u32::MAX;

/// Each key, and the bytes of the record that it gives. A value of 16 bytes is written as two numbers.
type Fields = [(&'static str, Range<usize>)];
const GROUP: &Fields = &[
    ("mgid", 0..16),
    ("port_gid", 16..32),
    ("qkey", 32..36),
    ("mlid", 36..38),
    ("mtu", 38..39),
    ("tclass", 39..40),
    ("pkey", 40..42),
    ("rate", 42..43),
    ("pkt_life", 43..44),
    ("sl_flow_hop", 44..48),
    ("scope_state", 48..49),
];
const MEMBER: &Fields = &[("port_gid", 16..32), ("scope_state", 48..49)];
const BEFORE_NAME: &Fields = &[("id", 0..8), ("gid", 8..24), ("pkey", 24..26), ("lease", 28..32), ("key", 32..48)];
const AFTER_NAME: &Fields = &[("data8", 112..128), ("data16", 128..144), ("data32", 144..160), ("data64", 160..176)];
/// Ours alone, for a name that is not plain text. OpenSM ignores what follows its last key.
const NAME_BYTES: &Fields = &[("name_bytes", 48..112)];

/// The file in a manager's folder.
pub(crate) struct SaDump {
    path: Option<PathBuf>,
    /// Nothing is in the file, so there is no need to write that.
    is_empty: bool,
    writer: Background,
}

impl SaDump {
    pub fn new(folder: Option<&Path>) -> Self {
        let path = folder.map(|folder| folder.join(FILE));
        let is_empty = path.as_ref().and_then(|path| path.metadata().ok()).is_none_or(|file| file.len() == 0);
        Self { path, is_empty, writer: Background::default() }
    }

    pub fn save(&mut self, registrations: Registrations) {
        let was_empty = std::mem::replace(&mut self.is_empty, registrations.is_empty());
        let Some(path) = self.path.clone().filter(|_| !(was_empty && self.is_empty)) else { return };
        let now = seconds_now();
        self.writer.run(move || {
            // Services have keys.
            let written = path.parent().map_or(Ok(()), fabric::store::make_folder);
            if let Err(error) =
                written.and_then(|()| super::replace(&path, 0o600, true, |out| write(&registrations, now, out)))
            {
                tracing::warn!("cannot write {}: {error}; OSM_CACHE_DIR names another folder", path.display());
            }
        });
    }

    /// Reads our own file or the one that `sa_db_file` names, whichever is newer. The sound lines of a damaged one count.
    pub fn load(&mut self, named: Option<&Path>) -> Registrations {
        self.writer.finish();
        let modified = |path: &Path| path.metadata().and_then(|file| file.modified());
        if let Some((path, Err(error))) = named.map(|path| (path, modified(path))) {
            tracing::warn!("cannot read the sa_db_file {}: {error}; hosts will register again", path.display());
        }
        let files = self.path.as_deref().into_iter().chain(named).filter_map(|path| Some((modified(path).ok()?, path)));
        let Some((_, path)) = files.max_by_key(|(modified, _)| *modified) else { return Registrations::default() };
        let content = text::read(path, text::TOPOLOGY).unwrap_or_else(|error| {
            tracing::warn!("cannot read {}: {error}; hosts will register again", path.display());
            String::new()
        });
        let (registrations, damaged) = parse(&content, seconds_now());
        if let Some(line) = damaged {
            tracing::warn!("{}:{line}: not a record of OpenSM's SA; the file's sound lines are used", path.display());
        }
        registrations
    }
}

fn seconds_now() -> u32 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as u32
}

fn shown(fields: &Fields, record: &[u8]) -> String {
    let mut text = String::new();
    for (key, place) in fields {
        let _ = write!(text, " {key}");
        for (index, number) in record[place.clone()].chunks(8).enumerate() {
            text += if index == 0 { "=0x" } else { ":0x" };
            number.iter().for_each(|byte| _ = write!(text, "{byte:02x}"));
        }
    }
    text
}

fn write(registrations: &Registrations, now: u32, out: &mut impl Write) -> io::Result<()> {
    for StoredGroup { record, is_preset, members } in &registrations.groups {
        let kind = if *is_preset { " (well known)" } else { "" };
        writeln!(out, "MC Group {:#06x} {kind}:{} proxy_join=0x0\n", record.mlid(), shown(GROUP, &record.0))?;
        for member in members {
            let record = record.with_port_gid(member.gid).with_join_state(member.join_state);
            writeln!(out, "mcm_port:{} proxy_join={:#x}\n", shown(MEMBER, &record.0), u8::from(member.is_proxy))?;
        }
    }
    for (record, left) in &registrations.services {
        let is_plain = |byte: &u8| (b' '..=b'~').contains(byte) && !b"'=".contains(byte);
        let name: String = record.name().into_iter().take(63).take_while(is_plain).map(char::from).collect();
        let is_whole = record.name()[name.len()..].iter().all(|&byte| byte == 0);
        let [before, after] = [BEFORE_NAME, AFTER_NAME].map(|fields| shown(fields, &record.0));
        let left = left.map_or(FOR_EVER, |left| left.as_secs() as u32);
        let rest = if is_whole { String::new() } else { shown(NAME_BYTES, &record.0) };
        writeln!(
            out,
            "Service Record:{before} name='{name}'{after} modified_time={now:#x} lease_period={left:#x}{rest}\n"
        )?;
    }
    Ok(())
}

fn value<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
}

fn fill(fields: &Fields, line: &str, record: &mut [u8]) -> Option<()> {
    for (key, place) in fields {
        let mut numbers = value(line, key)?.split(':');
        for part in record[place.clone()].chunks_mut(8) {
            let number = number::hexadecimal(numbers.next()?)?.to_be_bytes();
            let (excess, bytes) = number.split_at(8 - part.len());
            excess.iter().all(|&byte| byte == 0).then(|| part.copy_from_slice(bytes))?;
        }
    }
    Some(())
}

/// Also gives the first line that is no record.
fn parse(content: &str, now: u32) -> (Registrations, Option<usize>) {
    let (mut found, mut damaged, mut has_group) = (Registrations::default(), None, false);
    for (number, line) in text::lines(content) {
        let taken = if line.starts_with("mcm_port:") {
            found
                .groups
                .last_mut()
                .filter(|_| has_group)
                .zip(member(line))
                .map(|(group, member)| group.members.push(member))
        } else if line.starts_with("Service Record:") {
            service(line, now).map(|service| found.services.extend(service))
        } else if line.is_empty()
            || ["#", "InformInfo Record:", "GUIDInfo Record:"].iter().any(|start| line.starts_with(start))
        {
            Some(())
        } else {
            // The members of a damaged group must not join the one before it.
            let group = group(line);
            has_group = group.is_some();
            group.map(|group| found.groups.push(group))
        };
        damaged = damaged.or(taken.is_none().then_some(number));
    }
    (found, damaged)
}

fn group(line: &str) -> Option<StoredGroup> {
    let mut record = McMemberRecord::default();
    fill(GROUP, line.strip_prefix("MC Group")?, &mut record.0)?;
    value(line, "proxy_join").map(|_| StoredGroup {
        record,
        is_preset: line.contains("well known"),
        members: Vec::new(),
    })
}

fn member(line: &str) -> Option<StoredMember> {
    let mut record = McMemberRecord::default();
    fill(MEMBER, line, &mut record.0)?;
    let (gid, is_proxy): (Gid, _) = (record.port_gid(), number::hexadecimal(value(line, "proxy_join")?)? != 0);
    Some(StoredMember { gid, join_state: record.join_state(), is_proxy })
}

/// `Some(None)` for one whose lease has ended.
fn service(line: &str, now: u32) -> Option<Option<(ServiceRecord, Option<Duration>)>> {
    let (before, rest) = line.split_once(" name='")?;
    let (name, after) = rest.rsplit_once('\'')?;
    let mut record = ServiceRecord::default();
    mad::layout::copy_prefix(&mut record.0[NAME_BYTES[0].1.clone()], name.as_bytes());
    fill(BEFORE_NAME, before, &mut record.0).and(fill(AFTER_NAME, after, &mut record.0))?;
    if value(after, NAME_BYTES[0].0).is_some() {
        fill(NAME_BYTES, after, &mut record.0)?;
    }
    let seconds = |key| u32::try_from(number::hexadecimal(value(after, key)?)?).ok();
    Some(match (seconds("lease_period")?, now.saturating_sub(seconds("modified_time")?)) {
        (FOR_EVER, _) => Some((record, None)),
        (lease, age) => lease.checked_sub(age).map(|left| (record, Some(Duration::from_secs(left.into())))),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written() -> (Registrations, String) {
        let record = McMemberRecord::default().with_mgid(Gid(0xff12 << 112 | 7)).with_mlid(0xc003).with_sl(3);
        let members = vec![StoredMember { gid: Gid(0xfe80 << 112 | 9), join_state: 5, is_proxy: true }];
        let named = |name: &[u8]| {
            let mut record = ServiceRecord::default().with_service_id(4).with_key([7; 16]).with_data32([9; 16]);
            record.0[48..48 + name.len()].copy_from_slice(name);
            record
        };
        let services =
            vec![(named(b"plain # name"), None), (named(b"it's\nid=1\xff\0x"), Some(Duration::from_secs(50)))];
        let all = Registrations { groups: vec![StoredGroup { record, is_preset: true, members }], services };
        let mut bytes = Vec::new();
        write(&all, 1000, &mut bytes).unwrap();
        (all, String::from_utf8(bytes).unwrap())
    }

    #[test]
    fn any_name_reads_back_and_leases_run_on_meanwhile() {
        let (all, text) = written();
        assert_eq!(parse(&text.replace('\n', "\r\n"), 1000), (all, None));
        let left =
            |now| parse(&text, now).0.services.iter().map(|(_, left)| left.map(|it| it.as_secs())).collect::<Vec<_>>();
        assert_eq!([left(1020), left(1051)], [vec![None, Some(30)], vec![None]]);
    }

    #[test]
    fn the_members_of_a_damaged_group_join_no_other() {
        let (all, text) = written();
        let group = text.split("Service").next().unwrap();
        let (found, damaged) = parse(&format!("{group}{}", group.replace("mlid=0xc003", "mlid=0x1c003")), 0);
        assert_eq!((found.groups, damaged), (all.groups, Some(5)));
    }
}
