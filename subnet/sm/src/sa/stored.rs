//! The multicast groups and services that outlive a restart of the manager.

use std::collections::BTreeSet;
use std::time::Duration;

use mad::Time;
use mad::sa::{Gid, McMemberRecord, ServiceRecord};

use super::limits::JOINS;
use super::view::View;
use super::{Registry, members};
use crate::multicast::{FULL_MEMBER, Member};
use crate::partitions::holds;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Registrations {
    pub groups: Vec<StoredGroup>,
    /// Each with what is left of its lease, unless that is for ever.
    pub services: Vec<(ServiceRecord, Option<Duration>)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredGroup {
    pub record: McMemberRecord,
    /// It is one of the partition file's.
    pub is_preset: bool,
    pub members: Vec<StoredMember>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoredMember {
    pub gid: Gid,
    pub join_state: u8,
    pub is_proxy: bool,
}

impl Registrations {
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty() && self.services.is_empty()
    }
}

/// What members must agree on to hear each other.
fn settings(group: &McMemberRecord) -> impl PartialEq + use<> {
    (
        group.q_key(),
        crate::partitions::base(group.p_key()),
        group.mtu(),
        group.rate(),
        group.sl(),
        group.traffic_class(),
    )
}

impl Registry {
    /// A group without members is not worth storing.
    pub(super) fn stored(&self, now: Time, view: &View) -> Registrations {
        let member = |(&guid, member): (&u64, &Member)| StoredMember {
            gid: view.gid(guid),
            join_state: member.join_state,
            is_proxy: member.is_proxy(),
        };
        let groups = self.groups.iter().filter(|group| !group.members().is_empty()).map(|group| StoredGroup {
            record: group.record,
            is_preset: group.creator.is_none(),
            members: group.members().iter().map(member).collect(),
        });
        Registrations { groups: groups.collect(), services: self.services.stored(now).collect() }
    }

    /// Fills an empty registry. Groups keep their MLIDs, which their members still send to. The policy's groups get the
    /// policy's settings, and ports that are absent or no longer fit a group are left out.
    pub(super) fn restore(&mut self, now: Time, view: &View, mut stored: Registrations) {
        let (groups, presets) = (&mut self.groups, view.policy.partitions.groups());
        let mut overruled = BTreeSet::new();
        stored.groups.retain(|StoredGroup { record, is_preset, .. }| {
            let is_wanted = !is_preset || presets.iter().any(|preset| preset.mgid == record.mgid());
            let fits = record.mgid().is_multicast() && groups.get(record.mgid()).is_none();
            let is_kept = is_wanted
                && fits
                && members::mlid_for(view, groups, record.mgid(), record.mlid()) == Some(record.mlid());
            if is_kept {
                groups.create(record.with_port_gid(Gid(0)).with_proxy(false), Some(0));
            }
            overruled.extend((!is_wanted).then(|| record.mgid()));
            is_kept
        });
        members::apply_presets(view, groups);
        let differs = |group: &&StoredGroup| {
            groups.get(group.record.mgid()).is_none_or(|now| settings(&now.record) != settings(&group.record))
        };
        overruled.extend(stored.groups.iter().filter(differs).map(|group| group.record.mgid()));

        let mut count = 0;
        for StoredGroup { record, mut members, .. } in stored.groups {
            let (mgid, Some(group)) = (record.mgid(), groups.get(record.mgid())) else { continue };
            // Hosts give IPoIB's groups the settings of their partition's broadcast group.
            let broadcast = mgid.ipoib_p_key().map(|p_key| Gid::ipoib_broadcast(p_key).with_scope(mgid.scope()));
            let is_as_it_was =
                !overruled.contains(&mgid) && broadcast.is_none_or(|leader| !overruled.contains(&leader));
            members.retain(|member| {
                let port = view.subnet.by_guid(member.gid.guid()).filter(|_| is_as_it_was && member.join_state != 0);
                let has_room = groups.usage(member.gid.guid()).joins < JOINS;
                has_room && port.is_some_and(|port| holds(view.p_keys(port), record.p_key()))
            });
            // A group that a join created lasts only while it has a full member.
            members.sort_by_key(|member| member.join_state & FULL_MEMBER == 0);
            if group.creator.is_some() {
                let record = group.record;
                groups.delete(mgid);
                let Some(creator) = members.first().filter(|first| first.join_state & FULL_MEMBER != 0) else {
                    continue;
                };
                groups.create(record, Some(creator.gid.guid()));
            }
            count += members.len();
            for StoredMember { gid, join_state, is_proxy } in members {
                let (port_guid, requester) = (gid.guid(), if is_proxy { 0 } else { gid.guid() });
                groups.set_member(mgid, port_guid, Member { port_guid, join_state, requester });
            }
        }

        stored.services.retain(|(record, _)| match view.subnet.by_guid(record.gid().guid()) {
            Some(port) => crate::partitions::base(record.p_key()) == 0 || holds(view.p_keys(port), record.p_key()),
            None => record.gid().is_multicast(),
        });
        let services = stored.services.into_iter().filter(|&(record, left)| self.services.restore(now, record, left));
        tracing::info!("restored {count} multicast memberships and {} services", services.count());
    }
}
