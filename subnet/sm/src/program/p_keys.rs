//! The ports' P_Key tables: those that the partition rules give or, without rules, those that the ports hold.

use std::collections::BTreeSet;
use std::sync::Arc;

use fabric::PortId;
use mad::PortState;
use mad::attr::PKeyTable;
use rustc_hash::FxHashSet;

use super::task::Task;
use super::{Context, Plan};
use crate::Policy;
use crate::partitions::{DEFAULT_PARTITION, FULL, Partitions, PortKeys, base, is_partitioned};
use crate::port_settings::PortSettings;
use crate::subnet::Subnet;

/// The end ports whose P_Key tables tell nothing about the subnet.
#[derive(Default)]
pub(crate) struct NewPorts {
    /// Those that are new to the subnet, or have been reset.
    pub newcomers: FxHashSet<PortId>,
    /// Those that came while no partition was known, and so were made full members.
    pub provisional: Vec<PortId>,
}

pub(super) fn read(context: &Context, plan: &mut Plan, tasks: &mut Vec<Task>) {
    for (id, port) in context.ports().filter(|(id, _)| context.subnet.tables(*id).p_keys.is_none()) {
        if let Some((_, capacity)) = port.partition_member() {
            plan.p_keys_read.insert(id, vec![0; capacity]);
            let blocks = capacity.div_ceil(PKeyTable::ENTRIES) as u16;
            tasks.extend((0..blocks).map(|block| Task::ReadPKeys(id, block)));
        }
    }
}

pub(super) fn write(context: &mut Context, plan: &mut Plan, tasks: &mut Vec<Task>) {
    note_partitions(context, plan);
    if context.subnet.found_partitions.is_some() {
        demote_provisional_members(context.subnet, plan);
    }
    let mut read: Vec<_> = plan.p_keys_read.drain().collect();
    // A switch port may follow the table of its host.
    read.sort_by_key(|&(id, _)| (context.subnet.topology().end_port(id) != id, id));
    let Context { subnet, policy, .. } = context;
    let mut shared = FxHashSet::<Arc<[u16]>>::default();
    for (id, present) in read {
        let member = PortSettings::new(subnet, &policy.config, id).and_then(PortSettings::partition_member);
        let Some((member, capacity)) = member else { continue };
        let table = match subnet.found_partitions {
            None => Some(by_the_rules(subnet, policy, id, member, &present)),
            Some(_) => as_found(subnet, plan, id, member, &present),
        };
        let Some((mut wanted, count)) = table else {
            plan.unfit.insert(id);
            continue;
        };
        // Filtering would cut the host off from the other partitions (OpenSM's osm_pkey_mgr.c, ERR 0507).
        let lacks_p_keys = member != id && count > capacity;
        if count > capacity {
            let result = if lacks_p_keys { ", so it does not enforce partitions" } else { "" };
            let name = subnet.topology().port_name(id);
            tracing::warn!("{name} has room for only {capacity} of its {count} P_Keys{result}");
        }
        wanted.resize(capacity, 0);
        let blocks = wanted.chunks(PKeyTable::ENTRIES).zip(present.chunks(PKeyTable::ENTRIES));
        let changed = (0..).zip(blocks).filter(|(_, (wanted, present))| wanted != present);
        tasks.extend(changed.map(|(block, _)| Task::WritePKeys(id, block)));
        let table = shared.get(&wanted[..]).cloned().unwrap_or_else(|| wanted.into());
        shared.insert(table.clone());
        let held = subnet.tables_mut(id);
        (held.p_keys, held.lacks_p_keys) = (Some(table), lacks_p_keys);
    }
}

/// Without rules, notes the partitions that the subnet's own ports are in. Their IPoIB goes on, since each gets a
/// broadcast group.
fn note_partitions(context: &mut Context, plan: &Plan) {
    let Context { subnet, policy, sa, .. } = context;
    if policy.partitions.has_rules() {
        subnet.found_partitions = None;
        return;
    }
    let before = subnet.found_partitions.as_ref().map(BTreeSet::len);
    for (id, table) in &plan.p_keys_read {
        if subnet.topology().end_port(*id) == *id && !plan.new_ports.newcomers.contains(id) && is_partitioned(table) {
            subnet.found_partitions.get_or_insert_default().extend(table.iter().copied().map(base));
        }
    }
    if let Some(found) = subnet.found_partitions.as_ref().filter(|found| Some(found.len()) != before) {
        Policy { partitions: Partitions::with_ipoib_in(found).into(), ..policy.clone() }.configure_sa(sa);
    }
}

/// Treats the provisional members as the newcomers that they were, now that the subnet has turned out to be partitioned.
fn demote_provisional_members(subnet: &Subnet, plan: &mut Plan) {
    for port in plan.new_ports.provisional.drain(..) {
        plan.new_ports.newcomers.insert(port);
        for id in subnet.peer(port).into_iter().chain([port]) {
            if let Some(table) = &subnet.tables(id).p_keys {
                plan.p_keys_read.entry(id).or_insert_with(|| table.to_vec());
            }
        }
    }
}

/// The table for a port that serves the end port `member`, and the number of keys that it should have room for.
fn by_the_rules(subnet: &Subnet, policy: &Policy, id: PortId, member: PortId, present: &[u16]) -> (Vec<u16>, usize) {
    let (guid, kind) = (subnet.port_guid(member), subnet.topology()[member.node].kind);
    let keys = policy.partitions.keys(guid, kind, member == subnet.fabric.origin, policy.config.allow_both_pkeys);
    let room_at_host =
        if member == id { usize::MAX } else { subnet.fabric.node(member.node).info.partition_cap().into() };
    let table = keys.table(if policy.config.keep_pkey_indexes { present } else { &[] }, present.len());
    (table, keys.as_slice().len().min(room_at_host))
}

/// The same in a partitioned subnet without rules. `None` for a switch port whose host's table could not be read.
fn as_found(subnet: &Subnet, plan: &Plan, id: PortId, member: PortId, present: &[u16]) -> Option<(Vec<u16>, usize)> {
    let info = subnet.port_info(id)?;
    let filters = info.partition_enforcement_inbound() || info.partition_enforcement_outbound();
    let (mut table, count) = if member == id {
        let is_blank = plan.new_ports.newcomers.contains(&id) && !is_partitioned(present);
        (if is_blank { vec![DEFAULT_PARTITION] } else { present.to_vec() }, 0)
    } else if filters && info.state() == PortState::Active && !plan.new_ports.newcomers.contains(&member) {
        (present.to_vec(), 0)
    } else if subnet.fabric.node(member.node).info.partition_cap() == 0 {
        (vec![DEFAULT_PARTITION], 0)
    } else {
        let keys = PortKeys::held_in(subnet.tables(member).p_keys.as_deref()?);
        (keys.table(present, present.len()), keys.as_slice().len())
    };
    // Limited members cannot talk to each other, so a limited SA would be out of reach.
    if member == subnet.fabric.origin && !table.contains(&(DEFAULT_PARTITION | FULL)) {
        table.resize(present.len(), 0);
        let place = [DEFAULT_PARTITION, 0].into_iter().find_map(|old| table.iter().position(|&key| base(key) == old));
        place.into_iter().for_each(|place| table[place] = DEFAULT_PARTITION | FULL);
    }
    Some((table, count))
}
