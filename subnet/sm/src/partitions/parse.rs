//! The grammar of `partitions.conf` (OpenSM, doc/partition-config.txt and osm_prtn_config.c).

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use fabric::text::{check_decoded, statements};
use mad::NodeKind;
use mad::sa::{Gid, Mtu, PathRate};

use super::{
    DEFAULT_PARTITION, FULL, Finding, Grant, IPOIB_Q_KEY, Membership, Partition, Partitions, Ports, PresetGroup, base,
};
use crate::config::number;
use crate::policy_text::{MOST_WARNINGS, bounded};

/// Multicast LIDs run from 0xc000 to 0xfffe.
const MOST_GROUPS: usize = 0x3fff;

/// The settings of a multicast group, which a partition hands down to its groups.
#[derive(Clone, Copy)]
struct GroupFlags {
    mtu: Mtu,
    rate: PathRate,
    sl: Option<u8>,
    /// One bit for each scope.
    scopes: u16,
    q_key: u32,
    traffic_class: u8,
    flow_label: u32,
}

/// The part of a definition before its colon.
#[derive(Clone, Copy)]
struct Header {
    partition: u16,
    flags: GroupFlags,
    membership: Membership,
    at_index_0: bool,
}

struct Parser<'a> {
    file: &'a str,
    line: usize,
    grants: usize,
    last_generated_key: u16,
    out: Partitions,
}

pub(super) fn parse(file: &str, text: &str) -> Result<Partitions, Finding> {
    // OpenSM falls back to its built-in policy too (osm_prtn.c, `osm_prtn_make_partitions`).
    if statements(text).all(|(_, line)| line.chars().all(|c| c == ';' || c.is_whitespace())) {
        let warnings = vec![Finding::new(file, 1, "no partition is defined".to_owned())];
        return Ok(Partitions { warnings, ..Partitions::default() });
    }
    let default = Partition { name: "Default".to_owned(), sl: 0 };
    let out = Partitions {
        by_key: BTreeMap::from([(DEFAULT_PARTITION, default)]),
        wide: Vec::new(),
        by_guid: Default::default(),
        groups: Vec::new(),
        warnings: Vec::new(),
        has_rules: true,
    };
    let mut parser = Parser { file, line: 0, grants: 0, last_generated_key: 0, out };
    let mut open = None;
    for (line, content) in statements(text) {
        parser.line = line;
        check_decoded(content).map_err(|cause| Finding::new(file, line, cause.to_owned()))?;
        for (index, piece) in content.split(';').enumerate() {
            if index > 0 {
                open = None;
            }
            parser.piece(&mut open, piece.trim()).map_err(|cause| Finding::new(file, line, cause))?;
            if parser.out.groups.len() > MOST_GROUPS {
                return Err(Finding::new(
                    file,
                    line,
                    format!("a subnet has LIDs for only {MOST_GROUPS} multicast groups"),
                ));
            }
        }
    }
    Ok(parser.out)
}

fn name_and_value(item: &str) -> (&str, Option<&str>) {
    match item.split_once('=') {
        Some((name, value)) => (name.trim(), Some(value.trim())),
        None => (item.trim(), None),
    }
}

/// The meaning of the first keyword that `word` abbreviates: OpenSM takes `limi` for `limited`.
fn keyword<T: Copy>(word: &str, keywords: &[(&str, T)]) -> Option<T> {
    let abbreviates = |full: &str| full.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
    keywords.iter().find(|(full, _)| !word.is_empty() && abbreviates(full)).map(|&(_, meaning)| meaning)
}

impl GroupFlags {
    const DEFAULT: Self = Self {
        mtu: Mtu::IPOIB_DEFAULT,
        rate: PathRate::IPOIB_DEFAULT,
        sl: None,
        scopes: 0,
        q_key: 0,
        traffic_class: 0,
        flow_label: 0,
    };

    /// Applies one flag. `Ok(false)` means that it is not a group's flag.
    fn apply(&mut self, flag: &str, value: Option<&str>) -> Result<bool, String> {
        let names = ["mtu", "rate", "scope", "Q_Key", "TClass", "sl", "FlowLabel"];
        let Some(name) = keyword(flag, &names.map(|name| (name, name))) else {
            return Ok(false);
        };
        let value = value.unwrap_or_default();
        let within = |range: RangeInclusive<u64>| bounded(name, value, range);
        match name {
            "mtu" => self.mtu = crate::policy_text::mtu(name, value)?,
            "rate" => self.rate = crate::policy_text::rate(name, value)?,
            "scope" => self.scopes |= 1 << within(1..=15)?,
            "Q_Key" => self.q_key = within(0..=0xffff_ffff)? as u32,
            "TClass" => self.traffic_class = within(0..=255)? as u8,
            "sl" => self.sl = Some(within(0..=15)? as u8),
            _ => self.flow_label = within(0..=0xf_ffff)? as u32,
        }
        Ok(true)
    }
}

impl Parser<'_> {
    fn warn(&mut self, message: String) {
        if self.out.warnings.len() <= MOST_WARNINGS {
            self.out.warnings.push(Finding::new(self.file, self.line, message));
        }
    }

    /// Reads text that holds neither a semicolon nor a line break.
    fn piece(&mut self, open: &mut Option<Header>, mut text: &str) -> Result<(), String> {
        if text.is_empty() {
            return Ok(());
        }
        let header = match *open {
            Some(header) => header,
            None => {
                let (head, list) = text
                    .split_once(':')
                    .ok_or_else(|| format!("expected a definition such as `Name=0x0001: ALL=full;`, found {text:?}"))?;
                text = list;
                *open.insert(self.header(head)?)
            }
        };
        let mut items = text.split(',').map(name_and_value);
        while let Some((name, value)) = items.next() {
            if name.eq_ignore_ascii_case("mgid") {
                return self.group(&header, value.unwrap_or_default(), items);
            }
            self.port(&header, name, value).map_err(|cause| {
                if text.contains(':') {
                    format!("{cause}; does the definition before this one lack its `;`?")
                } else {
                    cause
                }
            })?;
        }
        Ok(())
    }

    fn header(&mut self, text: &str) -> Result<Header, String> {
        let mut items = text.split(',').map(name_and_value);
        let (name, key) = items.next().unwrap_or_default();
        let mut header = Header {
            partition: self.partition(name, key)?,
            flags: GroupFlags::DEFAULT,
            membership: Membership::Limited,
            at_index_0: false,
        };
        let mut ipoib = false;
        for (flag, value) in items.filter(|(flag, _)| !flag.is_empty()) {
            if header.flags.apply(flag, value)? {
                continue;
            }
            match keyword(flag, &["ipoib", "defmember", "indx0"].map(|name| (name, name))) {
                Some("ipoib") => ipoib = true,
                Some("indx0") => header.at_index_0 = true,
                Some(_) => header.membership = self.membership(value.unwrap_or_default()),
                None => self.warn(format!("the partition flag {flag:?} is unknown and has no effect")),
            }
        }
        if let Some(partition) = self.out.by_key.get_mut(&header.partition) {
            partition.sl = header.flags.sl.unwrap_or(0);
        }
        if ipoib {
            // Hosts look for the link-local group unless they are told otherwise.
            let scopes = header.flags.scopes | 1 << Gid::LINK_LOCAL_SCOPE;
            let flags = GroupFlags { scopes, sl: None, ..header.flags };
            self.add_groups(&header, Gid::ipoib_broadcast(header.partition | FULL), flags);
        }
        Ok(header)
    }

    /// Finds or creates a partition, and returns its key.
    fn partition(&mut self, name: &str, key: Option<&str>) -> Result<u16, String> {
        let (name, key) = match key {
            None if name.starts_with(|c: char| c.is_ascii_digit()) => ("", Some(name)),
            _ => (name, key),
        };
        let given = key.map_or(Ok(0), |key| bounded("a P_Key", key, 0..=0xffff))?;
        let known = &self.out.by_key;
        let key = match base(given as u16) {
            0 => match known.iter().find(|(_, partition)| partition.name == name) {
                Some((&key, _)) => key,
                None => {
                    self.last_generated_key = (self.last_generated_key + 1..DEFAULT_PARTITION)
                        .find(|key| !known.contains_key(key))
                        .ok_or("every P_Key is taken; give this partition the key of another")?;
                    self.last_generated_key
                }
            },
            key => key,
        };
        let name = if name.is_empty() { format!("{key:04x}") } else { name.to_owned() };
        let first_name = &self.out.by_key.entry(key).or_insert(Partition { name: name.clone(), sl: 0 }).name;
        if *first_name != name && key <= self.last_generated_key {
            let message = format!("{name:?} and {first_name:?} both have P_Key {key:#06x}, so they are one partition");
            self.warn(message);
        }
        Ok(key)
    }

    fn membership(&mut self, word: &str) -> Membership {
        let words = [("full", Membership::Full), ("both", Membership::Both), ("limited", Membership::Limited)];
        keyword(word, &words).unwrap_or_else(|| {
            self.warn(format!("{word:?} is not `full`, `limited` or `both`, so it counts as `limited`"));
            Membership::Limited
        })
    }

    fn port(&mut self, header: &Header, name: &str, value: Option<&str>) -> Result<(), String> {
        let words = [
            ("NONE", None),
            ("ALL", Some(Ports::All)),
            ("ALL_CAS", Some(Ports::OfKind(NodeKind::Adapter))),
            ("ALL_SWITCHES", Some(Ports::OfKind(NodeKind::Switch))),
            ("ALL_ROUTERS", Some(Ports::OfKind(NodeKind::Router))),
            ("SELF", Some(Ports::Manager)),
        ];
        let ports = keyword(name, &words);
        if name.is_empty() || ports == Some(None) {
            return Ok(());
        }
        if name.eq_ignore_ascii_case("ALL_VCAS") {
            self.warn("ALL_VCAS has no effect: virtual ports are not managed".to_owned());
            return Ok(());
        }
        if let Some(value) = value.filter(|value| value.contains([' ', '\t', '='])) {
            return Err(format!("{value:?} is not a membership: put a comma between ports"));
        }
        self.grants += 1;
        let grant = Grant {
            order: self.grants,
            partition: header.partition,
            membership: value.map_or(header.membership, |word| self.membership(word)),
            at_index_0: header.at_index_0,
        };
        if let Some(ports) = ports.flatten() {
            self.out.wide.push((ports, grant));
            return Ok(());
        }
        let guid = number(name).filter(|&guid| guid != 0).ok_or_else(|| {
            format!("{name:?} is not a port GUID (0x...), ALL, ALL_CAS, ALL_SWITCHES, ALL_ROUTERS or SELF")
        })?;
        self.out.by_guid.entry(guid).or_default().push(grant);
        Ok(())
    }

    fn group<'t>(
        &mut self,
        header: &Header,
        text: &str,
        items: impl Iterator<Item = (&'t str, Option<&'t str>)>,
    ) -> Result<(), String> {
        let mgid = text.parse().ok().filter(|gid: &Gid| gid.is_multicast());
        let mgid = mgid.ok_or_else(|| format!("{text:?} is not a multicast GID such as ff12:401b::1"))?;
        let mut flags = GroupFlags { sl: None, traffic_class: 0, ..header.flags };
        for (flag, value) in items.filter(|(flag, _)| !flag.is_empty()) {
            if !flags.apply(flag, value)? {
                self.warn(format!(
                    "the group flag {flag:?} is unknown and has no effect; ports go on a line of their own"
                ));
            }
        }
        let p_key = header.partition | FULL;
        let Some(named_key) = mgid.ipoib_p_key() else {
            self.add_groups(header, mgid, flags);
            return Ok(());
        };
        if ![0, p_key].contains(&named_key) && mgid != Gid::ipoib_broadcast(0xffff) {
            self.warn(format!("{mgid} is not created: it names P_Key {named_key:#06x} in partition {p_key:#06x}"));
        } else if (flags.mtu, flags.rate) != (header.flags.mtu, header.flags.rate) {
            self.warn(format!(
                "{mgid} is not created: an IP group needs its broadcast group's MTU and rate ({}, {})",
                header.flags.mtu, header.flags.rate
            ));
        } else {
            self.add_groups(header, mgid.with_ipoib_p_key(p_key), flags);
        }
        Ok(())
    }

    /// Adds one group for each scope. The first definition of a group holds.
    fn add_groups(&mut self, header: &Header, mgid: Gid, flags: GroupFlags) {
        let scopes = if flags.scopes == 0 { 1 << Gid::LINK_LOCAL_SCOPE } else { flags.scopes };
        let is_ip = mgid.ipoib_p_key().is_some();
        for scope in (0..16).filter(|scope| scopes >> scope & 1 != 0) {
            let mgid = mgid.with_scope(scope);
            if self.out.groups.iter().all(|group| group.mgid != mgid) {
                self.out.groups.push(PresetGroup {
                    mgid,
                    p_key: header.partition | FULL,
                    q_key: if is_ip && flags.q_key == 0 { IPOIB_Q_KEY } else { flags.q_key },
                    mtu: flags.mtu,
                    rate: flags.rate,
                    traffic_class: flags.traffic_class,
                    flow_label: flags.flow_label,
                    sl: flags.sl,
                    partition_sl: header.flags.sl.unwrap_or(0),
                });
            }
        }
    }
}
