//! `port-disabled`.

use mad::physical_state;

use crate::doctor::commands::Commands;
use crate::doctor::finding::{Check, Finding, Findings, Severity};
use crate::doctor::survey::Survey;

/// Sites disable the ports that they do not use, so the counters must say whether a port has had a link. With a saved
/// topology, the `cabling` check says whether it should have one.
pub fn check(survey: &Survey, has_saved_topology: bool, commands: &Commands, findings: &mut Findings) {
    let topology = &survey.fabric.topology;
    let is_disabled =
        |port: &_| survey.info(*port).is_some_and(|info| info.physical_state() == physical_state::DISABLED);
    for port in survey.external_ports().filter(is_disabled) {
        let counted =
            survey.counters.get(&port).map(|[_, now]| now.count("link_downed") | now.count("receive_packets"));
        let (severity, summary) = match counted {
            _ if has_saved_topology => (Severity::Info, "ports are disabled"),
            Some(0) => (Severity::Info, "ports are disabled, and their counters show no earlier link"),
            Some(_) => (Severity::Warning, "ports that have had a link are disabled"),
            None => (Severity::Warning, "ports are disabled, and may have had a link"),
        };
        let remedy = "Enable each, as with `{}`. If it is meant to stay off, clear its counters, or give --expect \
                      a topology without that link.";
        let command = commands.directed_ibportstate(port, "enable");
        let evidence = format!("{} is Disabled: `{command}`", topology.port_name(port));
        findings.add(
            Finding::new(Check::PortDisabled, severity, summary, remedy)
                .at(topology, [port])
                .because([evidence])
                .cured_by([command]),
        );
    }
}
