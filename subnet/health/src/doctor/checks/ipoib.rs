//! `ipoib`: links that cannot carry a partition's broadcast group.

use std::collections::BTreeSet;

use fabric::PortId;
use mad::sa::{Gid, McMemberRecord, Mtu, PathRate};
use mad::{NodeKind, PortState};

use super::partitions::FULL_MEMBER;
use crate::doctor::finding::{Check, Finding, Findings, Severity};
use crate::doctor::survey::Survey;

pub fn check(survey: &Survey, findings: &mut Findings) {
    let is_broadcast = |group: &&McMemberRecord| {
        let mgid = group.mgid();
        mgid.ipoib_p_key().is_some_and(|p_key| mgid == Gid::ipoib_broadcast(p_key).with_scope(mgid.scope()))
    };
    survey.groups.iter().filter(is_broadcast).for_each(|group| check_group(survey, group, findings));
}

/// An SA refuses a port whose link is below the group's MTU or rate (OpenSM opensm/osm_sa_mcmember_record.c
/// `validate_port_caps`).
fn check_group(survey: &Survey, group: &McMemberRecord, findings: &mut Findings) {
    let (fabric, topology) = (&survey.fabric, &survey.fabric.topology);
    let (Some(mtu), Some(rate)) = (Mtu::from_code(group.mtu()), PathRate::from_code(group.rate())) else { return };
    let partition = group.p_key() & !FULL_MEMBER;
    let is_member = |port: PortId| {
        let holds = |keys: &BTreeSet<u16>| keys.iter().any(|key| key & !FULL_MEMBER == partition);
        topology[port.node].kind != NodeKind::Switch && survey.pkeys.get(&port).is_some_and(holds)
    };
    for [(a, here), (b, there)] in survey.links() {
        let has_member = is_member(a) || is_member(b);
        let is_trunk = [a, b].iter().all(|end| topology[end.node].is_switch());
        if here.state().min(there.state()) != PortState::Active || !(has_member || is_trunk) {
            continue;
        }
        let mut report = |severity, summary: String, setting: String, carries: String| {
            let remedy = format!(
                "Mend or replace the link, or give partition {partition:#06x} `{setting}` in partitions.conf and restart \
                 the manager."
            );
            let evidence = format!("{} {carries}; the group is {}", fabric.link_name(a), group.mgid());
            findings
                .add(Finding::new(Check::Ipoib, severity, summary, remedy).at(topology, [a, b]).because([evidence]));
        };
        let codes = [here, there].into_iter().flat_map(|info| [info.mtu_cap(), info.neighbor_mtu()]);
        if let Some(carried) = codes.filter_map(Mtu::from_code).min().filter(|&carried| carried < mtu) {
            let (severity, effect) = match has_member {
                true => (Severity::Error, "so their hosts cannot join it"),
                false => (Severity::Warning, "and drop its larger packets"),
            };
            let summary = format!(
                "links have an MTU of {carried}, below the {mtu} of partition {partition:#06x}'s IPoIB group, {effect}"
            );
            report(severity, summary, format!("mtu={}", carried.code()), format!("carries {carried}"));
        }
        let carried = PathRate::at_most(topology[a].rate.mbps());
        if has_member && carried < rate {
            let summary = format!(
                "links run at {carried}, below the {rate} of partition {partition:#06x}'s IPoIB group, so their hosts \
                 cannot join it"
            );
            report(
                Severity::Error,
                summary,
                format!("rate={}", carried.code()),
                format!("runs at {}", topology[a].rate),
            );
        }
    }
}
