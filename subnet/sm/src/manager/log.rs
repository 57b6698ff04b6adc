//! What a sweep tells the operator besides its verdict.

use std::path::Path;

use fabric::PortId;
use fabric::discovery::{Ability, Discovered, falls_short};

use super::Manager;
use crate::job::Routed;
use crate::partitions::NO_PARTITIONS;
use crate::subnet::Subnet;

/// The most lines of one kind in one sweep.
const MOST_LINES: usize = 100;

/// The first lines, and how many more there are.
fn some_of<T>(mut things: impl Iterator<Item = T>, describe: impl Fn(T) -> String) -> Vec<String> {
    let mut lines: Vec<_> = things.by_ref().take(MOST_LINES).map(describe).collect();
    lines.extend(Some(things.count()).filter(|&more| more > 0).map(|more| format!("and {more} more")));
    lines
}

pub(super) fn log_routes(Routed { routes, waves, moved, .. }: &Routed) {
    routes.notices.iter().chain(&routes.warnings).for_each(|line| tracing::warn!("{line}"));
    let (engine, blocks) = (routes.engine, waves.iter().map(Vec::len).sum::<usize>());
    let verdict = if routes.warnings.is_empty() { "proven sound" } else { "NOT sound" };
    match blocks {
        0 if routes.repaired => tracing::info!("routed with {engine}, {verdict}; the switches' tables stay"),
        0 => tracing::info!("routed with {engine}, {verdict}"),
        _ => tracing::info!("routed with {engine}, {verdict}; {blocks} table blocks change, and {moved} entries move"),
    }
}

/// The links of `fabric` that `other` lacks or, if `rate_counts`, has at another rate.
fn links_not_in(fabric: &Discovered, other: Option<&Discovered>, rate_counts: bool) -> Vec<(PortId, PortId)> {
    let Some(other) = other.map(|other| &other.topology) else { return fabric.topology.links().collect() };
    let ids = fabric.topology.counterparts(other);
    let there = |port: PortId| Some(ids[port.node.index()]?.port(port.number));
    let stays = |&(a, b): &(PortId, PortId)| {
        let same_rate = |old: PortId| !rate_counts || other[old].rate == fabric.topology[a].rate;
        there(a).zip(there(b)).is_some_and(|(a, b)| other.peer(a) == Some(b) && same_rate(a))
    };
    fabric.topology.links().filter(|link| !stays(link)).collect()
}

pub(super) fn log_link_changes(before: Option<&Discovered>, after: &Discovered) {
    let trained = links_not_in(after, before, true);
    let rate = |port: PortId| after.topology[port].rate;
    if let Some(before) = before {
        for line in some_of(links_not_in(before, Some(after), false).iter(), |&(a, _)| before.link_name(a)) {
            tracing::info!("link down: {line}");
        }
        for line in some_of(trained.iter(), |&(a, _)| format!("{}, {}", after.link_name(a), rate(a))) {
            tracing::info!("link up: {line}");
        }
    }
    let best =
        |&(a, b): &_| Some((a, Ability::Enabled.best(after, [a, b]).filter(|&best| falls_short(rate(a), best))?));
    let describe =
        |(a, best)| format!("{} runs at {}, though both ends have {best} enabled", after.link_name(a), rate(a));
    for line in some_of(trained.iter().filter_map(best), describe) {
        tracing::warn!("link degraded: {line}");
    }
}

impl Manager {
    /// Says what the policy lacks, and what it names that the subnet lacks. Each is said once.
    pub(super) fn compare_policy_with(&mut self, subnet: &Subnet) {
        let (config, topology) = (&self.policy.config, subnet.topology());
        let node_with = |guid| topology.nodes().find(|(_, node)| node.guid == guid).map(|(id, _)| id);
        let mut members: Vec<_> =
            self.policy.partitions.guids().filter(|&guid| subnet.by_guid(guid).is_none()).collect();
        members.sort_unstable();
        members.retain(|&guid| self.absent_guids.insert(guid));
        let describe = |guid| match node_with(guid) {
            Some(id) => {
                format!("{guid:#018x}, which is the node GUID of {}; a port GUID is needed", topology.node_name(id))
            }
            None => format!("{guid:#018x}, which no port of the subnet has; it is mistyped, or its host is off"),
        };
        for line in some_of(members.into_iter(), describe) {
            tracing::warn!("{} names {line}", shown(config.partition_config_file.as_deref()));
        }
        let roots = self.policy.routing.root_guids.iter().copied().filter(|&guid| subnet.by_guid(guid).is_none());
        let roots = roots.filter(|&guid| node_with(guid).is_none() && self.absent_guids.insert(guid));
        for line in some_of(roots, |guid| format!("{guid:#018x}, which no node of the subnet has")) {
            tracing::warn!("{} names {line}", shown(config.root_guid_file.as_deref()));
        }

        let has_key =
            |port| subnet.port_info(port).is_some_and(|info| info.m_key() != 0 || info.m_key_protect_bits() != 0);
        if config.keeps_m_keys() && topology.end_ports().any(has_key) {
            tracing::warn!(
                "ports have an M_Key and no configuration gives one, so they keep it and new ports get none; \
                 set m_key in opensm.conf, where 0 removes it"
            );
        }
    }

    pub(super) fn missing_partition_rules(&self) -> Option<String> {
        self.subnet.as_ref()?.found_partitions.as_ref()?;
        Some(self.without_partition_rules())
    }

    pub(super) fn without_partition_rules(&self) -> String {
        format!(
            "the subnet is partitioned, and this manager has no partition rules: as master it keeps the ports' P_Keys, \
             and makes new or reset ports limited members of the default partition. Put the rules in {}, or, to have \
             no partitions, the one rule `{NO_PARTITIONS}`",
            shown(self.policy.config.partition_config_file.as_deref())
        )
    }
}

fn shown(file: Option<&Path>) -> String {
    file.map_or("a partitions.conf".into(), |file| fabric::text::printable(&file.to_string_lossy()).to_string())
}
