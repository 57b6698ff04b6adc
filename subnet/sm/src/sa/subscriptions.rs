//! InformInfo subscriptions, and the reports that notices cause (OpenSM, osm_sa_informinfo.c and osm_inform.c).

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use fabric::PortId;
use mad::Address;
use mad::attr::Notice;
use mad::sa::{InformInfo, InformInfoRecord, status};

use super::limits::{REPORT, STEP, SUBSCRIPTIONS};
use super::reports::Reports;
use super::request::{Answer, Rejection, Request, SaResult};
use super::trust::Trust;
use super::view::View;
use crate::partitions::{holds, share_a_key};

/// Traps about bad keys, which carry the keys.
const SECURITY_TRAPS: RangeInclusive<u16> = 256..=259;
const ANY: u16 = 0xffff;
const ANY_PRODUCER: u32 = 0xff_ffff;

/// The notices that the SA itself issues.
#[derive(Clone, Copy)]
pub enum SaTrap {
    GidInService = 64,
    GidOutOfService = 65,
    GroupCreated = 66,
    GroupDeleted = 67,
}

/// Who may hear of a notice.
#[derive(Clone, Copy)]
pub enum Audience<'a> {
    /// Those who share a partition with the port that has this LID and these P_Keys.
    OfPort(u16, &'a [u16]),
    OfPartition(u16),
}

struct Subscription {
    info: InformInfo,
    address: Address,
    trust: Trust,
    /// What tells it from the port's other subscriptions.
    subject: InformInfo,
}

#[derive(Default)]
pub struct Subscriptions {
    by_port: BTreeMap<u64, Vec<Subscription>>,
    pub reports: Reports,
}

/// The LIDs that a subscription without a GID is about; `None` for all.
fn lids(info: &InformInfo) -> Option<RangeInclusive<u16>> {
    let (first, last) = (info.first_lid(), info.last_lid());
    (first != ANY).then_some(first..=if last == 0 { first } else { last })
}

/// A notice with the key that it complains of zeroed (OpenSM include/iba/ib_types.h `ntc_256` to `ntc_259`).
fn without_key(notice: Notice) -> Notice {
    match notice.trap_number() {
        _ if !notice.is_generic() => notice,
        256 => notice.with_bad_m_key(0),
        257 | 258 => notice.with_bad_key(0),
        // A switch's P_Key takes only the first half of that field.
        259 => notice.with_bad_key(notice.bad_key() & 0xffff),
        _ => notice,
    }
}

impl Subscription {
    fn new(request: &Request, info: InformInfo) -> Self {
        let info = info.with_qp(request.from.qp);
        let subject = info.with_subscribe(0).with_response_time(0);
        let subject = if info.gid().is_zero() { subject } else { subject.with_first_lid(0).with_last_lid(0) };
        Self { info, address: *request.from, trust: request.trust, subject }
    }

    fn wants(&self, notice: &Notice, audience: Audience) -> bool {
        let info = &self.info;
        let is_own = notice.is_generic() && (64..=67).contains(&notice.trap_number());
        let is_subject = if info.gid().is_zero() {
            let is_about =
                |lids: &RangeInclusive<u16>| matches!(audience, Audience::OfPort(lid, _) if lids.contains(&lid));
            lids(info).is_none_or(|lids| lids.contains(&notice.issuer_lid()) || is_about(&lids))
        } else {
            info.gid().0 == notice.issuer_gid() || (is_own && info.gid().0 == notice.gid())
        };
        is_subject
            && (info.is_generic() != 0) == notice.is_generic()
            && [ANY, notice.notice_type().into()].contains(&info.notice_type())
            && [ANY, notice.trap_number()].contains(&info.trap_number())
            && [ANY_PRODUCER, notice.producer_type()].contains(&info.producer_type())
            && (self.trust >= Trust::Default || !notice.is_generic() || !SECURITY_TRAPS.contains(&notice.trap_number()))
    }
}

/// Refuses a subscription to ports that the requester may not know of.
fn check_subject(request: &Request, answer: &mut Answer, info: &InformInfo) -> SaResult {
    let subnet = &request.view.subnet;
    let hidden = || Rejection::invalid("it subscribes to a port that is not in the sender's partitions");
    if info.gid().is_multicast() {
        Ok(())
    } else if !info.gid().is_zero() {
        subnet.by_guid(info.gid().guid()).filter(|&port| request.sees(port)).map(drop).ok_or_else(hidden)
    } else if let Some(lids) = lids(info) {
        if !mad::lid::is_unicast(*lids.start()) && *lids.start() != 0 {
            return Err(Rejection::invalid(format!("{:#06x} is not a unicast LID", lids.start())));
        }
        answer.spend(lids.len() as u64)?;
        lids.filter_map(|lid| subnet.by_lid(lid)).all(|port| request.sees(port)).then_some(()).ok_or_else(hidden)
    } else {
        Ok(())
    }
}

impl Subscriptions {
    pub fn subscribers(&self) -> usize {
        self.by_port.len()
    }

    /// Serves Set, which subscribes or unsubscribes.
    pub fn change(&mut self, request: &Request, answer: &mut Answer) -> SaResult {
        let info: InformInfo = request.record();
        if info.subscribe() > 1 {
            return Err(Rejection::invalid("its Subscribe field is neither 0 nor 1"));
        }
        if request.trust == Trust::Anonymous && info.is_generic() != 0 && SECURITY_TRAPS.contains(&info.trap_number()) {
            return Err(Rejection::invalid(format!("subscribing to trap {} takes the SA_Key", info.trap_number())));
        }
        let new = Subscription::new(request, info);
        let held = self.by_port.get(&request.guid()).map_or(&[][..], Vec::as_slice);
        let exists = held.iter().any(|old| old.subject == new.subject);
        if info.subscribe() == 0 && !exists {
            return Err(status::REQUEST_INVALID.into());
        }
        if info.subscribe() == 1 {
            check_subject(request, answer, &info)?;
            if !exists && held.len() >= SUBSCRIPTIONS {
                return Err(Rejection::new(
                    status::NO_RESOURCES,
                    format!("a port may have {SUBSCRIPTIONS} subscriptions"),
                ));
            }
        }
        let held = self.by_port.entry(request.guid()).or_default();
        held.retain(|old| old.subject != new.subject);
        if info.subscribe() == 1 {
            held.push(new);
        } else if held.is_empty() {
            self.by_port.remove(&request.guid());
        }
        answer.push(&info)
    }

    pub fn query(&self, request: &Request, answer: &mut Answer) -> SaResult {
        let pattern = request.pattern(0);
        for (&guid, held) in &self.by_port {
            answer.spend(1)?;
            if request.view.subnet.by_guid(guid).is_some_and(|port| request.sees(port)) {
                for (number, Subscription { info, .. }) in (0..).zip(held) {
                    let record =
                        InformInfoRecord::default().with_subscriber(request.view.gid(guid)).with_number(number);
                    let info = if request.has_site_key() { *info } else { info.with_qp(0) };
                    answer.offer(&pattern, &record.with_info(info))?;
                }
            }
        }
        Ok(())
    }

    /// Forgets the subscriptions of ports that are gone.
    pub fn retain(&mut self, view: &View) {
        self.by_port.retain(|&guid, _| view.subnet.by_guid(guid).is_some());
        self.reports.retain(|guid| self.by_port.contains_key(&guid));
    }

    /// Issues one of the SA's own notices, about the port or group `gid`. Returns the work that it took.
    pub fn announce(&mut self, view: &View, change: SaTrap, gid: mad::sa::Gid, audience: Audience) -> u64 {
        let Some(own) = view.own_port() else { return 0 };
        // Type 3 is subnet management and producer 4 a class manager (OpenSM, `mgrp_send_notice`).
        let notice = Notice::default().with_is_generic(true).with_notice_type(3).with_producer_type(4);
        self.report(view, own, notice.with_trap_number(change as u16).with_gid(gid.0), audience)
    }

    /// Sends a notice to each address that has subscribed to it, once. Returns the work that it took.
    pub fn report(&mut self, view: &View, issuer: PortId, notice: Notice, audience: Audience) -> u64 {
        let notice = notice.with_issuer_lid(view.lid(issuer)).with_issuer_gid(view.gid(view.guid(issuer)).0);
        let mut work = 0;
        for (&guid, held) in &self.by_port {
            work += 1 + held.len() as u64 / STEP;
            let Some(port) = view.subnet.by_guid(guid) else { continue };
            let may_hear = || match audience {
                Audience::OfPort(lid, p_keys) => lid == view.lid(port) || share_a_key(view.p_keys(port), p_keys),
                Audience::OfPartition(p_key) => holds(view.p_keys(port), p_key),
            };
            let mut told = Vec::new();
            for Subscription { address, trust, .. } in held.iter().filter(|one| one.wants(&notice, audience)) {
                if !told.contains(&address.qp) && may_hear() {
                    told.push(address.qp);
                    let notice = if *trust == Trust::Site { notice } else { without_key(notice) };
                    self.reports.push(guid, Address { lid: view.lid(port), ..*address }, notice);
                    work += REPORT;
                }
            }
        }
        work
    }
}
