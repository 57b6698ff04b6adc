//! `local-port`: this host's ports on other subnets that have our subnet's prefix.

use fabric::text;
use mad::attr::NodeInfo;
use mad::{Address, Attribute, DirectedPath, LinkLayer, Packet, Pipeline, PortState, method};

use crate::doctor::Examination;
use crate::doctor::finding::{Check, Finding, Findings, Severity};
use crate::doctor::survey::Survey;

const SUMMARY: &str = "this host is on two subnets with one prefix, so MPI and other programs take them for one";
const REMEDY: &str = "Give each subnet its own subnet_prefix in its manager's opensm.conf, such as 0xfe80000000000001 \
                      for the second, and restart that manager.";

pub fn check(survey: &Survey, examination: &Examination, findings: &mut Findings) {
    let (origin, topology) = (survey.fabric.origin, &survey.fabric.topology);
    let Some(ours) = survey.info(origin).filter(|info| info.state() == PortState::Active) else { return };
    let is_here = |guid| topology.end_ports().any(|port| topology[port].guid == guid && survey.info(port).is_some());
    for device in examination.devices {
        let active = device
            .ports
            .iter()
            .filter(|port| (port.link_layer, port.state) == (LinkLayer::InfiniBand, PortState::Active));
        for port in active.filter(|port| port.gid_prefix == ours.gid_prefix() && !is_here(port.guid)) {
            // A virtual function is not in the topology either, but it cannot ask its neighbour.
            if neighbour(examination, &device.name, port.number).is_some_and(|guid| !is_here(guid)) {
                let evidence = format!(
                    "{} port {} is not on this subnet, and also has the prefix {:#018x}",
                    text::printable(&device.name),
                    port.number,
                    port.gid_prefix
                );
                let finding = Finding::new(Check::LocalPort, Severity::Warning, SUMMARY, REMEDY);
                findings.add(finding.at(topology, [origin]).because([evidence]));
            }
        }
    }
}

/// The port GUID at the other end of a local port's cable.
fn neighbour(examination: &Examination, device: &str, number: u8) -> Option<u64> {
    let mut port = (examination.open)(device, number)?;
    let mut pipeline = Pipeline::new(&mut *port);
    pipeline.patience = examination.patience;
    let request = Packet::directed(method::GET, NodeInfo::ID, 0, &DirectedPath::LOCAL.then(number)?);
    let answer = pipeline.ask(Address::DIRECTED, request.with_m_key(examination.m_key)).ok()??.packet();
    (answer.status() == 0).then(|| answer.payload::<NodeInfo>().port_guid())
}
