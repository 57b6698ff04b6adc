//! `no-sm` and `many-masters`.

use std::cmp::Reverse;

use fabric::PortId;
use mad::PortState;
use mad::attr::SmInfo;
use serde::Serialize;

use crate::doctor::finding::{Check, Finding, Findings, Place, Severity, count};
use crate::doctor::survey::{MASTER, Survey};

/// A port that claims to have a subnet manager.
#[derive(Serialize)]
pub struct Manager {
    #[serde(flatten)]
    pub place: Place,
    pub lid: u16,
    pub state: &'static str,
    pub priority: Option<u8>,
    /// Why it has this role.
    pub reason: &'static str,
}

impl std::fmt::Display for Manager {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}, LID {}: {}", self.place, self.lid, self.state)?;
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
        place: Place::new(&survey.fabric.topology, port),
        lid: survey.info(port).map_or(0, |info| info.lid()),
        state: info.map_or("silent", |info| STATES.get(usize::from(info.state())).unwrap_or(&"unknown")),
        priority: info.map(SmInfo::priority),
        reason,
    }
}

pub fn check(survey: &Survey, findings: &mut Findings) {
    let topology = &survey.fabric.topology;
    let everyone = || list(survey).into_iter().map(|manager| manager.to_string());
    let has_state = |port: &PortId| port.number != 0 || topology[port.node].enhanced_port0;
    let ports = topology.nodes().flat_map(|(id, node)| (0..=node.port_count()).map(move |number| id.port(number)));
    let is_stuck = |port: &PortId| {
        survey.info(*port).is_some_and(|info| matches!(info.state(), PortState::Init | PortState::Armed))
    };
    let stuck: Vec<_> = ports.filter(has_state).filter(is_stuck).collect();
    let masters: Vec<_> = survey.masters().collect();

    if masters.is_empty() {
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
        check_followers(survey, master, findings);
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

/// Where our own port was last told to find its manager.
fn former_master(survey: &Survey) -> Option<String> {
    let topology = &survey.fabric.topology;
    let lid = survey.info(topology.end_port(survey.fabric.origin))?.sm_lid();
    let port = topology.end_ports().find(|&port| topology[port].lids().contains(&lid))?;
    Some(format!("the last master was at LID {lid}, {}", topology.port_name(port)))
}

/// Finds the running ports that send their traps and queries to another LID than the master's.
fn check_followers(survey: &Survey, master: PortId, findings: &mut Findings) {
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
