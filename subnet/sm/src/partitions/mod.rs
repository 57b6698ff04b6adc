//! Partitions: who belongs to which, as `partitions.conf` says, and the P_Key tables that follow.

mod keys;
mod parse;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use mad::NodeKind;
use mad::sa::{Gid, Mtu, PathRate};
use rustc_hash::FxHashMap;

pub use crate::policy_text::Finding;
pub use keys::PortKeys;
pub(crate) use keys::{DEFAULT_PARTITION, FULL, base, common_key, holds, is_partitioned, may_talk_on, share_a_key};

/// The Q_Key of IPoIB groups (OpenSM, `OSM_IPOIB_BROADCAST_MGRP_QKEY`).
const IPOIB_Q_KEY: u32 = 0x0b1b;

/// The one rule that means "no partitions".
pub const NO_PARTITIONS: &str = "Default=0x7fff, ipoib: ALL=full;";

/// The partitions of a subnet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partitions {
    by_key: BTreeMap<u16, Partition>,
    /// Grants that name ports by kind, such as `ALL`.
    wide: Vec<(Ports, Grant)>,
    by_guid: FxHashMap<u64, Vec<Grant>>,
    groups: Vec<PresetGroup>,
    warnings: Vec<Finding>,
    has_rules: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Partition {
    name: String,
    sl: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ports {
    All,
    OfKind(NodeKind),
    Manager,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Membership {
    Limited,
    Full,
    Both,
}

/// One entry of a port list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Grant {
    /// Its place in the file: of two grants to one port in one partition, the later holds.
    order: usize,
    partition: u16,
    membership: Membership,
    at_index_0: bool,
}

/// A multicast group that exists from the start, and outlives its members.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PresetGroup {
    pub mgid: Gid,
    pub p_key: u16,
    pub q_key: u32,
    pub mtu: Mtu,
    pub rate: PathRate,
    pub traffic_class: u8,
    pub flow_label: u32,
    /// The group's own SL. Without one it has `partition_sl` while QoS is on, and 0 otherwise.
    pub sl: Option<u8>,
    pub partition_sl: u8,
}

impl Default for Partitions {
    /// What holds without a file: every port a full member of the default partition, with IPoIB.
    fn default() -> Self {
        Self { has_rules: false, ..Self::parse("", NO_PARTITIONS).expect("the built-in policy is valid") }
    }
}

impl Partitions {
    /// Reads the text of a `partitions.conf`. `file` names it in findings.
    pub fn parse(file: &str, text: &str) -> Result<Self, Finding> {
        parse::parse(file, text)
    }

    /// What holds without a file, and an IPoIB broadcast group in each of these partitions.
    pub(crate) fn with_ipoib_in(partitions: &BTreeSet<u16>) -> Self {
        // Hosts' own groups need most of a switch's multicast table.
        const MOST_GROUPS: usize = 256;
        let rules = partitions
            .range(1..DEFAULT_PARTITION)
            .take(MOST_GROUPS)
            .map(|key| format!("\np{key:04x}={key:#x}, ipoib: ;"));
        let text = rules.fold(NO_PARTITIONS.to_owned(), |text, rule| text + &rule);
        Self { has_rules: false, ..Self::parse("", &text).expect("the built-in rules are valid") }
    }

    /// The port GUIDs that the rules name.
    pub(crate) fn guids(&self) -> impl Iterator<Item = u64> {
        self.by_guid.keys().copied()
    }

    /// Whether a file gave any rule. If none did, a subnet that is partitioned stays so.
    pub fn has_rules(&self) -> bool {
        self.has_rules
    }

    /// What the file says that has no effect. OpenSM passes over the same things.
    pub fn warnings(&self) -> &[Finding] {
        &self.warnings
    }

    /// The P_Keys of one end port. `allow_both` is OpenSM's `allow_both_pkeys`.
    pub fn keys(&self, guid: u64, kind: NodeKind, is_sm_port: bool, allow_both: bool) -> PortKeys {
        let wide = self.wide.iter().filter(|(ports, _)| match *ports {
            Ports::All => true,
            Ports::OfKind(wanted) => wanted == kind,
            Ports::Manager => is_sm_port,
        });
        let mut grants: Vec<&Grant> = wide.map(|(_, grant)| grant).collect();
        grants.extend(self.by_guid.get(&guid).into_iter().flatten());
        grants.sort_by_key(|grant| grant.order);

        let mut held = BTreeMap::from([(DEFAULT_PARTITION, Membership::Limited)]);
        let mut first = DEFAULT_PARTITION;
        for grant in grants {
            held.insert(grant.partition, grant.membership);
            if grant.at_index_0 {
                first = grant.partition;
            } else if first == grant.partition {
                first = DEFAULT_PARTITION;
            }
        }
        // Limited members cannot talk to each other, so a limited SA would be out of reach.
        if is_sm_port && held[&DEFAULT_PARTITION] == Membership::Limited {
            held.insert(DEFAULT_PARTITION, Membership::Full);
        }

        let mut keys = Vec::with_capacity(held.len());
        for (partition, membership) in held {
            if membership != Membership::Limited {
                keys.push(partition | FULL);
            }
            if membership == Membership::Limited || (membership == Membership::Both && allow_both) {
                keys.push(partition);
            }
        }
        // OpenSM fills a new table in little-endian order, and jobs that name a key by index rely on it.
        keys.sort_by_key(|&key| (base(key) != first, base(key) != DEFAULT_PARTITION, base(key).swap_bytes()));
        PortKeys::new(keys)
    }

    /// The SL that the file gives to paths in a partition.
    pub fn sl(&self, p_key: u16) -> u8 {
        self.by_key.get(&base(p_key)).map_or(0, |partition| partition.sl)
    }

    /// The name of a partition, if the file has it.
    pub fn name(&self, p_key: u16) -> Option<&str> {
        self.by_key.get(&base(p_key)).map(|partition| partition.name.as_str())
    }

    /// The multicast groups that the file creates, in its order.
    pub fn groups(&self) -> &[PresetGroup] {
        &self.groups
    }
}
