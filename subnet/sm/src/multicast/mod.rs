//! Multicast groups, their members, and the forwarding tables that follow from them.

mod tables;

use std::collections::{BTreeMap, BTreeSet};

use mad::lid::FIRST_MULTICAST;
use mad::sa::{Gid, McMemberRecord, join_state};
use rustc_hash::FxHashMap;

use crate::subnet::Subnet;
pub use tables::{BlockId, MulticastTables};

/// The join states that create a group and keep it alive.
pub(crate) const FULL_MEMBER: u8 = join_state::FULL | join_state::SEND_ONLY_FULL;
const RECEIVING: u8 = join_state::FULL | join_state::NON_MEMBER;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Member {
    /// The port's own GUID, also when it joined under an alias.
    pub port_guid: u64,
    pub join_state: u8,
    /// The port that asked for the join, against whose limit it counts.
    pub requester: u64,
}

impl Member {
    pub fn is_proxy(&self) -> bool {
        self.requester != self.port_guid
    }
}

#[derive(Debug)]
pub(crate) struct Group {
    /// The group's settings, with no member in them.
    pub record: McMemberRecord,
    /// The port whose join created it. A group from the partition file has none, and never expires.
    pub creator: Option<u64>,
    /// By the GUID under which they joined.
    members: BTreeMap<u64, Member>,
    full_members: usize,
}

impl Group {
    pub fn members(&self) -> &BTreeMap<u64, Member> {
        &self.members
    }
}

/// What one port has asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub joins: usize,
    pub groups: usize,
}

/// A group that gained its first full member or lost its last.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Event {
    pub record: McMemberRecord,
    pub alive: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Groups {
    by_mgid: BTreeMap<Gid, Group>,
    by_mlid: BTreeMap<u16, BTreeSet<Gid>>,
    usage: FxHashMap<u64, Usage>,
    /// The MLIDs whose tree no longer fits their members.
    stale: BTreeSet<u16>,
    events: Vec<Event>,
    /// Whether a membership has changed since this was last cleared.
    pub has_changed: bool,
    tables: MulticastTables,
}

impl Groups {
    pub fn get(&self, mgid: Gid) -> Option<&Group> {
        self.by_mgid.get(&mgid)
    }

    /// The groups from `first` to `last`, in order.
    pub fn range(&self, first: Gid, last: Gid) -> impl DoubleEndedIterator<Item = &Group> {
        self.by_mgid.range(first..=last).map(|(_, group)| group)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Group> {
        self.by_mgid.values()
    }

    pub fn count(&self) -> usize {
        self.by_mgid.len()
    }

    pub fn usage(&self, requester: u64) -> Usage {
        self.usage.get(&requester).copied().unwrap_or_default()
    }

    /// `wanted` if it is free, else the lowest free one of the first `capacity` MLIDs.
    pub fn free_mlid(&self, wanted: u16, capacity: u16) -> Option<u16> {
        let all = FIRST_MULTICAST..FIRST_MULTICAST + capacity;
        if all.contains(&wanted) && !self.by_mlid.contains_key(&wanted) {
            return Some(wanted);
        }
        let mut taken = self.by_mlid.keys();
        all.into_iter().find(|mlid| taken.next() != Some(mlid))
    }

    /// Adds a group that does not exist yet.
    pub fn create(&mut self, record: McMemberRecord, creator: Option<u64>) {
        if let Some(creator) = creator {
            self.usage.entry(creator).or_default().groups += 1;
        }
        self.by_mlid.entry(record.mlid()).or_default().insert(record.mgid());
        self.stale.insert(record.mlid());
        self.by_mgid.insert(record.mgid(), Group { record, creator, members: BTreeMap::new(), full_members: 0 });
    }

    /// Makes an existing group one of the partition file's, with these settings.
    pub fn adopt(&mut self, record: McMemberRecord) {
        let Some(group) = self.by_mgid.get_mut(&record.mgid()) else { return };
        group.record = record.with_mlid(group.record.mlid());
        if let Some(creator) = group.creator.take() {
            release(&mut self.usage, creator, |usage| usage.groups -= 1);
        }
    }

    pub fn delete(&mut self, mgid: Gid) {
        let Some(group) = self.by_mgid.remove(&mgid) else { return };
        if group.full_members > 0 {
            self.events.push(Event { record: group.record, alive: false });
        }
        for member in group.members.values() {
            release(&mut self.usage, member.requester, |usage| usage.joins -= 1);
        }
        if let Some(creator) = group.creator {
            release(&mut self.usage, creator, |usage| usage.groups -= 1);
        }
        let mlid = group.record.mlid();
        if self.by_mlid.get_mut(&mlid).is_some_and(|mgids| mgids.remove(&mgid) && mgids.is_empty()) {
            self.by_mlid.remove(&mlid);
        }
        self.stale.insert(mlid);
        self.has_changed = true;
    }

    /// Adds, changes or, with a join state of zero, removes a member. A group that a join created
    /// goes with its last full member.
    pub fn set_member(&mut self, mgid: Gid, guid: u64, member: Member) {
        let Some(group) = self.by_mgid.get_mut(&mgid) else { return };
        let was_alive = group.full_members > 0;
        let before = group.members.remove(&guid);
        if let Some(before) = before {
            group.full_members -= usize::from(before.join_state & FULL_MEMBER != 0);
            release(&mut self.usage, before.requester, |usage| usage.joins -= 1);
        }
        if member.join_state != 0 {
            group.full_members += usize::from(member.join_state & FULL_MEMBER != 0);
            self.usage.entry(member.requester).or_default().joins += 1;
            group.members.insert(guid, member);
        }
        if before.map_or(0, |before| before.join_state) != member.join_state {
            self.stale.insert(group.record.mlid());
            self.has_changed = true;
        }
        let alive = group.full_members > 0;
        if alive != was_alive {
            self.events.push(Event { record: group.record, alive });
        }
        if !alive && group.creator.is_some() {
            self.delete(mgid);
        }
    }

    /// Removes the members that `keep` rejects. It is given the group, the GUID and the member.
    pub fn retain_members(&mut self, keep: impl Fn(&McMemberRecord, u64, &Member) -> bool) {
        let mut leaving = Vec::new();
        for (&mgid, group) in &self.by_mgid {
            let rejected = group.members.iter().filter(|(guid, member)| !keep(&group.record, **guid, member));
            leaving.extend(rejected.map(|(&guid, &member)| (mgid, guid, member)));
        }
        for (mgid, guid, member) in leaving {
            self.set_member(mgid, guid, Member { join_state: 0, ..member });
        }
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    /// Forgets every tree, because the switches and their links may have changed.
    pub fn reroute(&mut self) {
        self.tables = MulticastTables::default();
        self.stale = self.by_mlid.keys().copied().collect();
    }

    pub fn tables_changed(&self) -> bool {
        !self.stale.is_empty() || self.tables.is_dirty()
    }

    /// The tables, brought up to date. Trees are built here and not at each join, so that a burst
    /// of joins to one group costs one tree.
    pub fn tables(&mut self, subnet: Option<&Subnet>) -> &mut MulticastTables {
        let Some(subnet) = subnet else { return &mut self.tables };
        for mlid in std::mem::take(&mut self.stale) {
            let groups = self.by_mlid.get(&mlid).into_iter().flatten().filter_map(|mgid| self.by_mgid.get(mgid));
            let ports = groups
                .flat_map(|group| group.members.values())
                .filter_map(|member| Some((subnet.by_guid(member.port_guid)?, member.join_state & RECEIVING != 0)));
            self.tables.route(subnet, mlid, ports);
        }
        self.tables.top = self.by_mlid.keys().next_back().copied();
        &mut self.tables
    }
}

fn release(usage: &mut FxHashMap<u64, Usage>, port: u64, change: impl FnOnce(&mut Usage)) {
    if let Some(entry) = usage.get_mut(&port) {
        change(entry);
        if *entry == Usage::default() {
            usage.remove(&port);
        }
    }
}
