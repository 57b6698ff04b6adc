//! `no-sm` and `many-masters`.

use std::cmp::Reverse;
use std::collections::HashSet;

use fabric::PortId;
use mad::attr::SmInfo;
use mad::{DirectedPath, PortState, physical_state};
use serde::Serialize;

use crate::doctor::finding::{Check, Finding, Findings, NamedPort, Severity, count};
use crate::doctor::survey::{MASTER, Survey};

/// A port that claims to have a subnet manager.
#[derive(Serialize)]
pub struct Manager {
    #[serde(flatten)]
    pub place: NamedPort,
    pub state: &'static str,
    pub priority: Option<u8>,
    /// Why it has this role.
    pub reason: &'static str,
}

impl std::fmt::Display for Manager {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}, LID {}: {}", self.place, self.place.lid, self.state)?;
        self.priority.iter().try_for_each(|priority| write!(f, ", priority {priority}"))?;
        write!(f, " ({})", self.reason)
    }
}

/// The highest priority wins, then the lowest GUID (OpenSM include/opensm/osm_sm.h `osm_sm_is_greater_than`).
fn rank(info: &SmInfo) -> (u8, Reverse<u64>) {
    (info.priority(), Reverse(info.guid()))
}

pub fn list(survey: &Survey) -> Vec<Manager> {
    survey.managers.iter().map(|(port, info)| describe(survey, *port, info.as_ref())).collect()
}

fn describe(survey: &Survey, port: PortId, info: Option<&SmInfo>) -> Manager {
    const STATES: [&str; 4] = ["not active", "discovering", "standby", "master"];
    let others = survey.managers.iter().filter(|(other, _)| **other != port).filter_map(|(_, info)| *info);
    let rival = others.filter(|rival| rival.state() != 0).max_by_key(rank);
    let reason = match (info, rival) {
        (None, _) => "the port claims IsSM, but no manager answers there",
        (Some(info), _) if info.state() == 0 => "it has been told not to take part",
        (Some(_), None) => "the only manager",
        (Some(info), Some(rival)) if info.priority() > rival.priority() => "the highest priority",
        (Some(info), Some(rival)) if info.priority() < rival.priority() => "another has a higher priority",
        (Some(info), Some(rival)) if rank(info) > rank(&rival) => "the lowest GUID among equal priorities",
        _ => "another has the same priority and a lower GUID",
    };
    Manager {
        place: NamedPort::new(&survey.fabric.topology, port),
        state: info.map_or("silent", |info| STATES.get(usize::from(info.state())).unwrap_or(&"unknown")),
        priority: info.map(SmInfo::priority),
        reason,
    }
}

pub fn check(survey: &Survey, findings: &mut Findings) {
    let topology = &survey.fabric.topology;
    let everyone = || list(survey).into_iter().map(|manager| manager.to_string());
    let is_stuck = |port: &PortId| !survey.changed.contains_key(port) && !survey.has_flapped(*port);
    let stuck: Vec<_> = survey.unfinished_ports().filter(is_stuck).collect();
    let masters: Vec<_> = survey.masters().collect();

    if masters.is_empty() {
        if let Some(finding) = cut_off(survey) {
            return findings.add(finding);
        }
        let (severity, effect) = match stuck.len() {
            0 => (
                Severity::Warning,
                "the links still run, but no change will be noticed and no path can be looked up".into(),
            ),
            stuck => (Severity::Error, format!("{} stuck in Initializing or Armed", count(stuck, "port"))),
        };
        let remedy = "Start a subnet manager on one node: `qpzero sm`, `qpzero up` or OpenSM.";
        let nobody = survey.managers.is_empty().then(|| "no port claims IsSM".to_string());
        let finding = Finding::new(Check::NoSm, severity, format!("no subnet manager is master: {effect}"), remedy);
        return findings.add(
            finding.at(topology, stuck).because(nobody.into_iter().chain(everyone()).chain(former_master(survey))),
        );
    }
    if !stuck.is_empty() {
        let summary =
            format!("{} stuck in Initializing or Armed although there is a master", count(stuck.len(), "port"));
        let remedy = "Read the master's log for these ports, and send it SIGHUP to sweep again. \
                      If a sweep is under way, run the doctor again when it has ended.";
        findings
            .add(Finding::new(Check::NoSm, Severity::Error, summary, remedy).at(topology, stuck).because(everyone()));
    }
    if masters.len() > 1 {
        let summary = format!("{} subnet managers act as master at once", masters.len());
        let remedy = "Stop all but one. To keep standbys, give every manager the same sm_key and M_Key: \
                      managers that do not share them ignore each other.";
        let finding = Finding::new(Check::ManyMasters, Severity::Error, summary, remedy);
        findings.add(finding.at(topology, masters.iter().map(|(port, _)| *port)).because(everyone()));
    }
    if let [(master, info)] = masters[..] {
        check_sm_lids(survey, master, findings);
        for (port, rival) in &survey.managers {
            if rival.is_some_and(|rival| (1..MASTER).contains(&rival.state()) && rank(&rival) > rank(&info)) {
                let summary = "a standby outranks the master, so a handover is due";
                let remedy = "If it does not happen within a minute, compare the two managers' sm_key.";
                let finding = Finding::new(Check::ManyMasters, Severity::Info, summary, remedy);
                findings.add(finding.at(topology, [*port, master]).because(everyone()));
            }
        }
    }
}

/// Finds a dead link between us and the master. The master may still be running, so starting another is no remedy.
fn cut_off(survey: &Survey) -> Option<Finding> {
    let topology = &survey.fabric.topology;
    let here = survey.info(topology.end_port(survey.fabric.origin))?;
    let present: HashSet<u16> = topology.end_ports().flat_map(|port| topology[port].lids()).collect();
    let lid = Some(here.sm_lid()).filter(|lid| *lid != 0 && !present.contains(lid))?;
    let exit_of = |port: PortId| match topology[port.node].is_switch() {
        true => Some(port.node.port(survey.routes.port(port.node, lid))).filter(|&exit| survey.info(exit).is_some()),
        false => Some(port).filter(|&port| port == survey.fabric.origin),
    };
    let exits = std::iter::successors(exit_of(survey.fabric.origin), |&exit| exit_of(topology.peer(exit)?));
    let exit = exits.take(DirectedPath::MAX_HOPS).find(|&exit| exit.number != 0 && topology.peer(exit).is_none())?;
    let is_behind = |lid: &u16| !present.contains(lid) && survey.routes.port(exit.node, *lid) == exit.number;
    let lost = (1..=mad::lid::LAST_UNICAST).filter(is_behind).count();
    // If only the master's own LIDs are behind a port that is enabled, its host is down.
    let is_disabled = survey.info(exit)?.physical_state() == physical_state::DISABLED;
    (is_disabled || lost > 1 << here.lmc()).then(|| {
        let summary = "a dead link cuts this part of the fabric off from its subnet manager";
        let remedy =
            "Restore the link: check its cable, that the node at its other end runs, and that neither end is disabled.";
        let state = match survey.has_link(exit) {
            true => "gets no answer from its neighbour",
            false if is_disabled => "is Disabled",
            false => "is Down",
        };
        let port = topology.port_name(exit);
        let evidence = format!("{port} {state}, and leads to the master at LID {lid}; {} lost", count(lost, "LID"));
        Finding::new(Check::Unreachable, Severity::Error, summary, remedy).at(topology, [exit]).because([evidence])
    })
}

/// Where our own port was last told to find its manager.
fn former_master(survey: &Survey) -> Option<String> {
    let topology = &survey.fabric.topology;
    let lid = survey.info(topology.end_port(survey.fabric.origin))?.sm_lid();
    let port = topology.end_ports().find(|&port| topology[port].lids().contains(&lid))?;
    Some(format!("the last master was at LID {lid}, {}", topology.port_name(port)))
}

/// Finds the running ports that send their traps and queries to another LID than the master's.
fn check_sm_lids(survey: &Survey, master: PortId, findings: &mut Findings) {
    let topology = &survey.fabric.topology;
    for port in topology.end_ports() {
        let Some(info) = survey.info(port).filter(|info| info.state() == PortState::Active && info.lid() != 0) else {
            continue;
        };
        if !topology[master].lids().contains(&info.sm_lid()) {
            let summary = format!(
                "ports take LID {} for their manager, but the master has LID {}",
                info.sm_lid(),
                topology[master].lid
            );
            let remedy = "Look for another manager that has run here, then send the master SIGHUP to sweep again.";
            let evidence = format!("the master is {}", topology.port_name(master));
            findings.add(
                Finding::new(Check::ManyMasters, Severity::Warning, summary, remedy)
                    .at(topology, [port])
                    .because([evidence]),
            );
        }
    }
}
