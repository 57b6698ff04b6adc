//! MCMemberRecords: joins, leaves and queries (OpenSM, osm_sa_mcmember_record.c).

use fabric::PortId;
use mad::sa::{Gid, McMemberRecord, Mtu, PathRate, Pattern, Selector, status};

use super::aliases::Aliases;
use super::limits::{JOINS, STEP};
use super::request::{Answer, Constraint, Rejection, Request, SaResult};
use super::trust::Trust;
use super::view::View;
use crate::multicast::{FULL_MEMBER, Group, Groups, Member};
use crate::partitions::{FULL, PresetGroup, base, holds};

type R = McMemberRecord;

const TO_JOIN: u64 = R::MGID | R::PORT_GID | R::JOIN_STATE;
const TO_CREATE: u64 = R::Q_KEY | R::TRAFFIC_CLASS | R::P_KEY | R::FLOW_LABEL | R::SL;
/// The signature of the MGIDs that an SA makes up.
const SA_SIGNATURE: u16 = 0xa01b;

/// A request's record, with its selectors decoded.
struct MemberRequest {
    record: R,
    mtu: Constraint<Mtu>,
    rate: Constraint<PathRate>,
}

fn mtu(record: &R) -> Mtu {
    Mtu::from_code(record.mtu()).unwrap_or(Mtu::SMALLEST)
}

fn rate(record: &R) -> PathRate {
    PathRate::from_code(record.rate()).unwrap_or(PathRate::SLOWEST)
}

fn with_exactly(record: R, mtu: Mtu, rate: PathRate) -> R {
    let exactly = Selector::Exactly as u8;
    let record = record.with_mtu_selector(exactly).with_rate_selector(exactly).with_packet_life_selector(exactly);
    record.with_mtu(mtu.code()).with_rate(rate.code())
}

impl MemberRequest {
    fn read(request: &Request) -> SaResult<Self> {
        let record: R = request.record();
        Ok(Self {
            record,
            mtu: Constraint::read(request.has(R::MTU_SELECTOR | R::MTU), record.mtu_selector(), record.mtu())?,
            rate: Constraint::read(request.has(R::RATE_SELECTOR | R::RATE), record.rate_selector(), record.rate())?,
        })
    }

    /// The first of the request's keys and header fields that `group` does not have.
    fn differing_setting(&self, request: &Request, group: &R) -> Option<(&'static str, u32, u32)> {
        let (asked, own) = (self.record.p_key(), group.p_key());
        if request.has(R::P_KEY) && (base(asked) != base(own) || (asked | own) & FULL == 0) {
            return Some(("P_Key", asked.into(), own.into()));
        }
        let settings = |record: &R| {
            [
                (R::Q_KEY, "Q_Key", record.q_key()),
                (R::TRAFFIC_CLASS, "traffic class", record.traffic_class().into()),
                (R::SL, "SL", record.sl().into()),
                (R::FLOW_LABEL, "flow label", record.flow_label()),
                (R::HOP_LIMIT, "hop limit", record.hop_limit().into()),
            ]
        };
        let mut pairs = settings(&self.record).into_iter().zip(settings(group));
        pairs.find(|(asked, own)| request.has(asked.0) && asked != own).map(|(asked, own)| (asked.1, asked.2, own.2))
    }

    fn check_settings(&self, request: &Request, group: &R, whose: &str) -> SaResult {
        match self.differing_setting(request, group) {
            Some((name, asked, own)) => {
                Err(Rejection::invalid(format!("it asks for {name} {asked:#x}, but {whose} has {own:#x}")))
            }
            None => Ok(()),
        }
    }

    /// Refuses a group that is not what the request wants, or that the port cannot be in.
    fn check_fit(&self, view: &View, port: PortId, group: &R) -> SaResult {
        let (mtu, rate, p_key) = (mtu(group), rate(group), group.p_key());
        let reason = if !self.mtu.admits(mtu) {
            format!("it asks for an MTU of {}, but the group has {mtu}", self.mtu)
        } else if !self.rate.admits(rate) {
            format!("it asks for a rate of {}, but the group has {rate}", self.rate)
        } else if view.link_mtu(port) < mtu {
            format!("the group's MTU is {mtu}, but the port's link carries only {}", view.link_mtu(port))
        } else if view.rate(port) < rate {
            format!("the group's rate is {rate}, but the port's link runs at only {}", view.rate(port))
        } else if !holds(view.p_keys(port), p_key) {
            format!("the port is not in the group's partition, P_Key {p_key:#06x}")
        } else {
            return Ok(());
        };
        Err(Rejection::invalid(reason))
    }
}

/// Reads a join or a leave.
fn read_change(request: &Request) -> SaResult<MemberRequest> {
    if !request.has(TO_JOIN) {
        return Err(Rejection::new(
            status::INSUFFICIENT_COMPONENTS,
            "it lacks the MGID, the port GID or the join state",
        ));
    }
    let asked = MemberRequest::read(request)?;
    let gid = asked.record.port_gid();
    // Some kernels keep the link-local prefix (OpenSM's osm_sa_mcmember_record.c, `mcmr_rcv_join_mgrp`).
    if !request.view.is_local(gid) {
        return Err(Rejection::new(status::INVALID_GID, format!("the port GID {gid} lacks this subnet's prefix")));
    }
    if asked.record.join_state() == 0 {
        return Err(Rejection::invalid("its join state is zero"));
    }
    Ok(asked)
}

/// A port's own membership is its own to change; one made by proxy is anyone's in the partition.
fn check_authority(request: &Request, group: &Group, member: &Member) -> SaResult {
    if member.port_guid == request.guid() || (member.is_proxy() && holds(request.p_keys(), group.record.p_key())) {
        Ok(())
    } else {
        Err(Rejection::invalid("the membership is another port's"))
    }
}

/// The work charged for a join or a leave. It is only a part of rebuilding the tree, since one rebuild serves many.
fn rerouting(group: &Group) -> u64 {
    group.members().len() as u64 / STEP
}

fn member_record(group: &R, gid: Gid, member: &Member) -> R {
    group.with_port_gid(gid).with_join_state(member.join_state).with_proxy(member.is_proxy())
}

pub fn join(request: &Request, answer: &mut Answer, groups: &mut Groups, aliases: &Aliases) -> SaResult {
    let view = request.view;
    if view.policy.settings.disable_multicast {
        return Err(Rejection::invalid("multicast is switched off by disable_multicast"));
    }
    let asked = read_change(request)?;
    let gid = asked.record.port_gid();
    let port = aliases.port(view, gid.guid()).filter(|&port| request.sees(port));
    let port = port.ok_or_else(|| Rejection::invalid(format!("the sender's partitions have no port {gid}")))?;
    if request.has(R::P_KEY) && base(asked.record.p_key()) == 0 {
        return Err(Rejection::invalid("its P_Key is zero"));
    }

    let existing = groups.get(asked.record.mgid());
    let is_new = existing.is_none();
    let record = match existing {
        Some(group) => asked.check_settings(request, &group.record, "the group").map(|()| group.record)?,
        None => new_group(request, answer, &asked, port, groups)?,
    };
    asked.check_fit(view, port, &record)?;
    if !holds(request.p_keys(), record.p_key()) {
        return Err(Rejection::invalid(format!(
            "the sender is not in the group's partition, P_Key {:#06x}",
            record.p_key()
        )));
    }
    let mut member = Member { port_guid: view.guid(port), join_state: 0, requester: request.guid() };
    if let Some((group, earlier)) = existing.and_then(|group| Some((group, group.members().get(&gid.guid())?))) {
        check_authority(request, group, earlier)?;
        member = *earlier;
    } else if groups.usage(request.guid()).joins >= JOINS {
        return Err(Rejection::new(status::NO_RESOURCES, format!("a port may ask for {JOINS} memberships")));
    }
    member.join_state |= asked.record.join_state();

    answer.spend(existing.map_or(0, rerouting))?;
    if is_new {
        groups.create(record, Some(request.guid()));
    }
    groups.set_member(record.mgid(), gid.guid(), member);
    answer.push(&member_record(&record, gid, &member))
}

/// The settings of the group that a join would create.
fn new_group(
    request: &Request,
    answer: &mut Answer,
    asked: &MemberRequest,
    port: PortId,
    groups: &Groups,
) -> SaResult<R> {
    let view = request.view;
    // Senders probe for groups all the time, so this one is not logged.
    if asked.record.join_state() & FULL_MEMBER == 0 {
        return Err(status::REQUEST_INVALID.into());
    }
    if !request.has(TO_CREATE) {
        let reason = "there is no such group, and the request lacks the Q_Key, P_Key, SL, traffic class or flow \
                      label to create it";
        let remedy = match asked.record.mgid().ipoib_p_key() {
            Some(p_key) => format!("; give partition {:#06x} the `ipoib` flag", base(p_key)),
            None => String::new(),
        };
        return Err(Rejection::new(status::INSUFFICIENT_COMPONENTS, format!("{reason}{remedy}")));
    }
    let mgid = if asked.record.mgid().is_zero() {
        let scope = request.given(R::SCOPE, asked.record.scope()).unwrap_or(Gid::LINK_LOCAL_SCOPE);
        make_up_mgid(view, groups, scope)?
    } else {
        check_mgid(request, asked, groups)?
    };

    let (most_mtu, most_rate) = (view.link_mtu(port), view.rate(port));
    let mtu = asked.mtu.best(most_mtu).ok_or_else(|| {
        Rejection::invalid(format!("it asks for an MTU of {}, but the port's link carries {most_mtu}", asked.mtu))
    })?;
    let rate = asked.rate.best(most_rate).ok_or_else(|| {
        Rejection::invalid(format!("it asks for a rate of {}, but the port's link runs at {most_rate}", asked.rate))
    })?;
    let share = usize::from(view.mlids.div_ceil(2));
    if groups.usage(request.guid()).groups >= share {
        return Err(Rejection::new(
            status::NO_RESOURCES,
            format!("a port may create {share} groups, on half the MLIDs"),
        ));
    }
    answer.spend(groups.count() as u64 / STEP)?;
    let mlid = mlid_for(view, groups, mgid, asked.record.mlid()).ok_or_else(|| {
        Rejection::new(
            status::NO_RESOURCES,
            format!("all {} MLIDs that the switches can forward are in use", view.mlids),
        )
    })?;
    let record = asked.record.with_mgid(mgid).with_mlid(mlid).with_port_gid(Gid(0)).with_proxy(false);
    Ok(with_exactly(record.with_scope(mgid.scope()), mtu, rate))
}

fn make_up_mgid(view: &View, groups: &Groups, scope: u8) -> SaResult<Gid> {
    let head = 0xff10_0000 | u128::from(SA_SIGNATURE);
    let first = Gid(head << 96 | u128::from(view.policy.settings.subnet_prefix) << 32).with_scope(scope);
    let highest = groups.range(first, Gid(first.0 | 0xffff_ffff)).next_back().map(|group| group.record.mgid().0 as u32);
    let start = highest.map_or(0, |serial| serial.wrapping_add(1));
    let mut candidates = (0..=u32::MAX).map(|step| Gid(first.0 | u128::from(start.wrapping_add(step))));
    candidates.find(|&mgid| groups.get(mgid).is_none()).ok_or(status::NO_RESOURCES.into())
}

fn check_mgid(request: &Request, asked: &MemberRequest, groups: &Groups) -> SaResult<Gid> {
    let mgid = asked.record.mgid();
    if !mgid.is_multicast() {
        return Err(Rejection::invalid("the MGID does not start with ff"));
    }
    if let Some(p_key) = mgid.ipoib_p_key() {
        let broadcast = Gid::ipoib_broadcast(p_key).with_scope(mgid.scope());
        if mgid != broadcast {
            let group = groups.get(broadcast).ok_or_else(|| {
                let partition = base(p_key);
                Rejection::invalid(format!(
                    "{broadcast} does not exist; give partition {partition:#06x} the `ipoib` flag"
                ))
            })?;
            asked.check_settings(request, &group.record, "the broadcast group")?;
        }
    } else if mgid.flags() > 1 {
        return Err(Rejection::invalid("the MGID has reserved flags set"));
    } else if mgid.signature() == SA_SIGNATURE && mgid.scope() == Gid::LINK_LOCAL_SCOPE {
        return Err(Rejection::invalid("link-local MGIDs with signature a01b are for the SA to assign"));
    }
    Ok(mgid)
}

pub fn mlid_for(view: &View, groups: &Groups, mgid: Gid, wanted: u16) -> Option<u16> {
    // IPv6 has a solicited-node group for each address: ff1x:601b:P_Key::1:ffxx:xxxx.
    let is_solicited_node = mgid.signature() == 0x601b && (mgid.0 << 48) >> 72 == 0x01ff;
    if is_solicited_node && view.policy.settings.consolidate_ipv6_snm_req {
        let mut siblings = groups.range(Gid(mgid.0 & !0xff_ffff), Gid(mgid.0 | 0xff_ffff));
        if let Some(sibling) = siblings.next() {
            return Some(sibling.record.mlid());
        }
    }
    groups.free_mlid(wanted, view.mlids)
}

pub fn leave(request: &Request, answer: &mut Answer, groups: &mut Groups) -> SaResult {
    let asked = read_change(request)?.record;
    let guid = asked.port_gid().guid();
    // Hosts leave what they believe they joined under an earlier manager, so these are not logged.
    let group = groups.get(asked.mgid()).ok_or(status::REQUEST_INVALID)?;
    let member = group.members().get(&guid).filter(|member| asked.join_state() & !member.join_state == 0);
    let member = *member.ok_or(status::REQUEST_INVALID)?;
    check_authority(request, group, &member)?;
    let member = Member { join_state: member.join_state & !asked.join_state(), ..member };
    let record = member_record(&group.record, asked.port_gid(), &member);
    answer.spend(rerouting(group))?;
    groups.set_member(asked.mgid(), guid, member);
    answer.push(&record)
}

/// With the SA_Key a query lists members; without it, each group once and no member. Only a site's own key reveals the
/// members that the sender's partitions hide, such as other tenants in the default partition's groups.
pub fn query(request: &Request, answer: &mut Answer, groups: &Groups) -> SaResult {
    let asked = MemberRequest::read(request)?;
    let has_life = request.has(R::PACKET_LIFE_SELECTOR | R::PACKET_LIFE);
    let life = Constraint::<u8>::read(has_life, asked.record.packet_life_selector(), asked.record.packet_life())?;
    let compared = request.mask() & (R::MLID | R::SCOPE | R::JOIN_STATE | R::PROXY_JOIN);
    let pattern = Pattern::new(asked.record.with_proxy(asked.record.is_proxy()), compared);
    let mgid = request.given(R::MGID, asked.record.mgid());
    let only = request.given(R::PORT_GID, asked.record.port_gid().guid());
    let is_visible = |member: &Member| {
        request.has_site_key() || request.view.subnet.by_guid(member.port_guid).is_some_and(|port| request.sees(port))
    };
    for group in groups.range(mgid.unwrap_or(Gid(0)), mgid.unwrap_or(Gid(u128::MAX))) {
        let own = &group.record;
        answer.spend(1)?;
        let fits = asked.mtu.admits(mtu(own)) && asked.rate.admits(rate(own)) && life.admits(own.packet_life());
        if !fits || !holds(request.p_keys(), own.p_key()) || asked.differing_setting(request, own).is_some() {
            continue;
        }
        let members = group.members().range(only.unwrap_or(0)..=only.unwrap_or(u64::MAX));
        let mut members = members
            .map(|(&guid, member)| is_visible(member).then(|| member_record(own, request.view.gid(guid), member)));
        if request.trust >= Trust::Default {
            members.try_for_each(|record| match record {
                Some(record) => answer.offer(&pattern, &record),
                None => answer.spend(1),
            })?;
        } else if only.map_or(Some(*own), |_| members.next().flatten()).is_some_and(|record| pattern.matches(&record)) {
            answer.push(&own.with_join_state(0))?;
        }
    }
    Ok(())
}

/// Brings the groups of the partition file into being, and ends those that it no longer has.
pub fn apply_presets(view: &View, groups: &mut Groups) {
    let settings = &view.policy.settings;
    let presets = if settings.disable_multicast { &[] } else { view.policy.partitions.groups() };
    let is_withdrawn = |group: &&Group| {
        let is_preset = presets.iter().any(|preset| preset.mgid == group.record.mgid());
        settings.disable_multicast || (group.creator.is_none() && !is_preset)
    };
    let withdrawn: Vec<Gid> = groups.iter().filter(is_withdrawn).map(|group| group.record.mgid()).collect();
    withdrawn.into_iter().for_each(|mgid| groups.delete(mgid));

    for preset in presets {
        let record = preset_record(view, preset);
        match groups.get(preset.mgid) {
            // Members send with the settings that they were given, and newcomers must match them.
            Some(group) if !group.members().is_empty() => {
                let held = group.record;
                if held != record.with_mlid(held.mlid()) {
                    tracing::warn!("multicast group {} keeps its old settings while it has members", preset.mgid);
                }
                groups.adopt(held);
            }
            Some(_) => groups.adopt(record),
            None => match mlid_for(view, groups, preset.mgid, 0) {
                Some(mlid) => groups.create(record.with_mlid(mlid), None),
                None => tracing::error!(
                    "multicast group {} is not created: all {} MLIDs are in use",
                    preset.mgid,
                    view.mlids
                ),
            },
        }
    }
}

fn preset_record(view: &View, preset: &PresetGroup) -> R {
    let settings = &view.policy.settings;
    let scope = preset.mgid.scope();
    let record = R::default().with_mgid(preset.mgid).with_p_key(preset.p_key).with_q_key(preset.q_key);
    let record = record.with_sl(preset.sl.unwrap_or(if settings.qos { preset.partition_sl } else { 0 }));
    let record = record.with_traffic_class(preset.traffic_class).with_flow_label(preset.flow_label);
    let record = record.with_hop_limit(if scope == Gid::LINK_LOCAL_SCOPE { 0 } else { u8::MAX });
    let record = record.with_scope(scope).with_join_state(mad::sa::join_state::FULL);
    with_exactly(record.with_packet_life(settings.subnet_timeout), preset.mtu, preset.rate)
}
