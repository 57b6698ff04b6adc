//! `credit-loop` and `unreachable`.

use mad::attr::{LinearForwardingTable, PKeyTable, SlToVlTable, SmInfo, VlArbitrationTable};
use mad::{Attribute, PortState};

use crate::doctor::finding::{Check, Finding, Findings, Severity};
use crate::doctor::survey::Survey;

const SILENT: &str = "Check that the node has power and running firmware. If it has an M_Key, give that with -y.";
const HUNG: &str = "Read that manager's log, and restart it if it hangs. If it is only slow, raise -t.";

pub fn check(survey: &Survey, findings: &mut Findings) {
    check_silence(survey, findings);
    check_changes(survey, findings);
    let fabric = &survey.fabric;
    let is_unread = survey.unread.iter().any(|(_, attribute)| *attribute == LinearForwardingTable::ID);
    let is_routed = fabric.nodes.iter().filter_map(|node| node.switch).any(|switch| switch.linear_fdb_top() != 0);
    if is_unread || !is_routed || !survey.changed.is_empty() {
        return;
    }
    // Only Active links carry data.
    let mut topology = fabric.topology.clone();
    for [(port, here), (_, there)] in survey.links() {
        if here.state().min(there.state()) != PortState::Active {
            topology.disconnect(port);
        }
    }
    let report = routing::verify(&topology, &survey.routes);
    if report.missing_routes != 0 {
        let severity = if report.missing_host_routes == 0 { Severity::Warning } else { Severity::Error };
        let summary = format!(
            "{} routes lead nowhere, {} of them between hosts",
            report.missing_routes, report.missing_host_routes
        );
        let remedy = "Send the master SIGHUP to route again. If that changes nothing, its engine leaves these routes out; \
                      the default of `qpzero sm` reaches every LID.";
        let ports = report.missing.iter().flat_map(|route| [route.target, route.ends_at.node.port(0)]);
        let evidence = report.missing.iter().map(|route| route.describe(&topology));
        findings
            .add(Finding::new(Check::Unreachable, severity, summary, remedy).at(&topology, ports).because(evidence));
    }
    for cycle in &report.credit_loops {
        let (severity, summary) = match (survey.path_sls.len() > 1, cycle.among_hosts) {
            (true, _) => (
                Severity::Info,
                "the routes would hold a credit loop on one lane; paths use several SLs, which may break it",
            ),
            (false, true) => {
                (Severity::Error, "the routes between hosts hold a credit loop, so the fabric can deadlock under load")
            }
            (false, false) => {
                (Severity::Warning, "the routes hold a credit loop once those to and from switches count")
            }
        };
        let remedy = "Route with an engine that is free of loops, such as the default of `qpzero sm`.";
        let finding = Finding::new(Check::CreditLoop, severity, summary, remedy);
        findings.add(finding.at(&topology, cycle.ports.iter().copied()).because([cycle.describe(&topology)]));
    }
}

/// The tables may have been read before or after the manager answered the change.
fn check_changes(survey: &Survey, findings: &mut Findings) {
    let topology = &survey.fabric.topology;
    for (&port, state) in &survey.changed {
        let summary = "links changed their state meanwhile, so the routes are unchecked";
        let remedy = "Run the doctor again. If the same ports come up each time, their link is flapping.";
        let evidence = format!("{} has become {state:?}", topology.port_name(port));
        let finding = Finding::new(Check::Unreachable, Severity::Warning, summary, remedy);
        findings.add(finding.at(topology, [port]).because([evidence]));
    }
}

fn check_silence(survey: &Survey, findings: &mut Findings) {
    let (fabric, topology) = (&survey.fabric, &survey.fabric.topology);
    for query in &fabric.unanswered {
        let finding = Finding::new(
            Check::Unreachable,
            Severity::Error,
            "nodes do not answer, so a part of the fabric is unchecked",
            SILENT,
        );
        findings.add(finding.at(topology, query.port).because([fabric.describe_unanswered(query)]));
    }
    for &(port, attribute) in &survey.unread {
        let (summary, remedy) = match attribute {
            LinearForwardingTable::ID => ("forwarding tables could not be read, so the routes are unchecked", SILENT),
            SlToVlTable::ID | VlArbitrationTable::ID => ("QoS tables could not be read, and are unchecked", SILENT),
            PKeyTable::ID => ("P_Key tables could not be read, and are unchecked", SILENT),
            SmInfo::ID => ("ports claim a subnet manager that does not answer", HUNG),
            _ => continue,
        };
        let evidence = format!("attribute {attribute:#06x} was refused or not answered");
        let finding = Finding::new(Check::Unreachable, Severity::Warning, summary, remedy);
        findings.add(finding.at(topology, [port]).because([evidence]));
    }
    if !survey.sa_failures.is_empty() {
        let summary = "the subnet administrator fails queries, so paths and IPoIB groups are unchecked";
        let finding = Finding::new(Check::Unreachable, Severity::Warning, summary, HUNG);
        findings.add(finding.at(topology, survey.masters().map(|(port, _)| port)).because(survey.sa_failures.clone()));
    }
}
