//! What the service found: its cards, their ports and their subnets. The fields' names are the keys of `up --json`.

use mad::{LinkLayer, PortStatus};
use serde::Serialize;
use sm::Outcome;

use super::devices::LocalDevice;

#[derive(Serialize)]
pub struct Report {
    pub cards: Vec<CardReport>,
    pub subnets: Vec<SubnetReport>,
    /// What keeps the fabric from being wholly up, besides the subnets' own lists.
    pub problems: Vec<String>,
}

#[derive(Serialize)]
pub struct CardReport {
    pub name: String,
    /// The name of our driver, or `kernel`.
    pub driver: &'static str,
    /// Whether it is a model, and no physical card.
    pub modelled: bool,
    pub model: String,
    pub firmware_version: String,
    pub guid: String,
    pub ports: Vec<PortReport>,
}

#[derive(Serialize)]
pub struct PortReport {
    pub number: u8,
    pub r#type: &'static str,
    pub state: &'static str,
    pub lid: Option<u16>,
    pub rate: Option<String>,
    /// Why it may not use QP0.
    pub without_qp0: Option<&'static str>,
}

#[derive(Serialize)]
pub struct SubnetReport {
    /// The port of our manager.
    pub port_guid: String,
    pub role: &'static str,
    pub switches: usize,
    pub links: usize,
    pub active_links: usize,
    pub inactive: Vec<String>,
    pub problems: Vec<String>,
}

impl Report {
    pub(super) fn new(devices: &[LocalDevice], modelled: bool, outcomes: Vec<Outcome>, problems: Vec<String>) -> Self {
        let card = |local @ LocalDevice { device, ours, .. }: &LocalDevice| CardReport {
            name: device.name.clone(),
            driver: ours.map_or("kernel", |load| load.driver),
            modelled,
            model: device.model.clone(),
            firmware_version: device.firmware_version.clone(),
            guid: format!("{:#018x}", device.node_guid),
            ports: device.ports.iter().map(|port| PortReport::new(port, local.without_qp0(port))).collect(),
        };
        let subnet = |Outcome { local_guid, role, switches, links, active_links, inactive, problems, .. }| {
            let (port_guid, role) = (format!("{local_guid:#018x}"), sm::Role::name(role));
            SubnetReport { port_guid, role, switches, links, active_links, inactive, problems }
        };
        Self {
            cards: devices.iter().map(card).collect(),
            subnets: outcomes.into_iter().map(subnet).collect(),
            problems,
        }
    }

    pub fn is_up(&self) -> bool {
        self.problems.is_empty()
            && self.subnets.iter().all(|subnet| subnet.inactive.is_empty() && subnet.problems.is_empty())
    }
}

impl PortReport {
    fn new(port: &PortStatus, without_qp0: Option<&'static str>) -> Self {
        let is_infiniband = port.link_layer == LinkLayer::InfiniBand;
        let has_link = is_infiniband && port.state != mad::PortState::Down;
        Self {
            number: port.number,
            r#type: if is_infiniband { "ib" } else { "eth" },
            state: port.state.name(),
            lid: Some(port.lid).filter(|lid| has_link && mad::lid::is_unicast(*lid)),
            rate: port.rate.filter(|_| has_link).map(|rate| rate.to_string()),
            without_qp0,
        }
    }
}
