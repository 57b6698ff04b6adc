//! `qos-policy.conf`: which SL and limits a path gets, by its ends and by what is asked of it.

mod parse;
#[cfg(test)]
mod tests;
mod ulps;

use std::ops::RangeInclusive;

use mad::NodeKind;
use mad::sa::{Mtu, PathRate};

use crate::partitions::{Partitions, base};
pub use crate::policy_text::Finding;

/// A QoS policy. The first rule that matches a path gives it its level.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QosPolicy {
    groups: Vec<PortGroup>,
    rules: Vec<Rule>,
    default: Level,
    warnings: Vec<Finding>,
}

/// What a policy imposes on a path.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Level {
    pub sl: Option<u8>,
    pub mtu_limit: Option<Mtu>,
    pub rate_limit: Option<PathRate>,
    pub packet_life: Option<u8>,
    /// The partitions that the path may use; any, if empty.
    pub partitions: Ranges,
}

/// A set of numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ranges(Vec<RangeInclusive<u64>>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct PortGroup {
    guids: Ranges,
    /// Node descriptions with port numbers.
    names: Vec<(String, u8)>,
    partitions: Ranges,
    partition_names: Vec<String>,
    kinds: Vec<NodeKind>,
    has_manager: bool,
}

/// A path matches when it meets every criterion that is not empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Rule {
    /// Indexes of port groups.
    sources: Vec<usize>,
    destinations: Vec<usize>,
    qos_classes: Ranges,
    service_ids: Ranges,
    partitions: Ranges,
    level: Level,
}

/// One end of a path.
pub(crate) struct End<'a> {
    pub guid: u64,
    pub kind: NodeKind,
    pub is_manager: bool,
    pub description: &'a [u8],
    pub number: u8,
    pub p_keys: &'a [u16],
}

/// The components of a query that rules look at.
#[derive(Clone, Copy, Default)]
pub(crate) struct Criteria {
    pub service_id: Option<u64>,
    pub qos_class: Option<u16>,
    pub p_key: Option<u16>,
}

impl Ranges {
    fn contains(&self, value: u64) -> bool {
        self.0.iter().any(|range| range.contains(&value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the set asks for nothing, or `value` is given and in it.
    pub fn admits(&self, value: Option<impl Into<u64>>) -> bool {
        self.is_empty() || value.is_some_and(|value| self.contains(value.into()))
    }
}

impl PortGroup {
    fn contains(&self, end: &End, partitions: &Partitions) -> bool {
        let description = end.description.split(|&byte| byte == 0).next().unwrap_or_default();
        let is_named = |(name, number): &(String, u8)| name.as_bytes() == description && *number == end.number;
        let is_listed = |key: u16| {
            let has_name = |name: &String| partitions.name(key).is_some_and(|own| own.eq_ignore_ascii_case(name));
            self.partitions.contains(key.into()) || self.partition_names.iter().any(has_name)
        };
        self.kinds.contains(&end.kind)
            || (self.has_manager && end.is_manager)
            || self.guids.contains(end.guid)
            || self.names.iter().any(is_named)
            || end.p_keys.iter().map(|&key| base(key)).any(|key| key != 0 && is_listed(key))
    }
}

impl QosPolicy {
    /// Reads the text of a `qos-policy.conf`. `file` names it in findings.
    pub fn parse(file: &str, text: &str) -> Result<Self, Finding> {
        parse::parse(file, text)
    }

    /// What the file says that has no effect. OpenSM passes over the same things.
    pub fn warnings(&self) -> &[Finding] {
        &self.warnings
    }

    pub(crate) fn level(&self, asked: Criteria, source: &End, destination: &End, partitions: &Partitions) -> &Level {
        let admits = |groups: &[usize], end| {
            groups.is_empty() || groups.iter().any(|&group| self.groups[group].contains(end, partitions))
        };
        let rule = self.rules.iter().find(|rule| {
            rule.qos_classes.admits(asked.qos_class)
                && rule.service_ids.admits(asked.service_id)
                && rule.partitions.admits(asked.p_key.map(base))
                && admits(&rule.sources, source)
                && admits(&rule.destinations, destination)
        });
        rule.map_or(&self.default, |rule| &rule.level)
    }
}
