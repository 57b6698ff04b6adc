//! What `up` found: its cards, their ports and their subnets.

use std::io::{self, Write};

use mad::{LinkLayer, PortStatus};
use serde::Serialize;
use sm::Outcome;

use super::fleet::Local;

#[derive(Serialize)]
pub struct Report {
    cards: Vec<Card>,
    subnets: Vec<Subnet>,
    /// What keeps the fabric from being wholly up, besides the subnets' own lists.
    problems: Vec<String>,
}

#[derive(Serialize)]
struct Card {
    name: String,
    /// Ours by name, or `kernel`.
    driver: &'static str,
    /// Whether it is a model, and no physical card.
    modelled: bool,
    model: String,
    firmware_version: String,
    guid: String,
    ports: Vec<Port>,
}

#[derive(Serialize)]
struct Port {
    number: u8,
    r#type: &'static str,
    state: &'static str,
    lid: Option<u16>,
    rate: Option<String>,
    /// Why it may not use QP0.
    without_qp0: Option<&'static str>,
}

#[derive(Serialize)]
struct Subnet {
    /// The port of our manager.
    port_guid: String,
    role: &'static str,
    switches: usize,
    links: usize,
    active_links: usize,
    inactive: Vec<String>,
    problems: Vec<String>,
}

impl Report {
    pub fn new(locals: &[Local], modelled: bool, outcomes: Vec<Outcome>, problems: Vec<String>) -> Self {
        let card = |local @ Local { device, ours, .. }: &Local| Card {
            name: device.name.clone(),
            driver: ours.map_or("kernel", |load| load.driver),
            modelled,
            model: device.model.clone(),
            firmware_version: device.firmware_version.clone(),
            guid: format!("{:#018x}", device.node_guid),
            ports: device.ports.iter().map(|port| Port::new(port, local.without_qp0(port))).collect(),
        };
        let subnet = |Outcome { local_guid, role, switches, links, active_links, inactive, problems, .. }| {
            let (port_guid, role) = (format!("{local_guid:#018x}"), sm::Role::name(role));
            Subnet { port_guid, role, switches, links, active_links, inactive, problems }
        };
        Self { cards: locals.iter().map(card).collect(), subnets: outcomes.into_iter().map(subnet).collect(), problems }
    }

    pub fn is_up(&self) -> bool {
        self.problems.is_empty()
            && self.subnets.iter().all(|subnet| subnet.inactive.is_empty() && subnet.problems.is_empty())
    }

    pub fn print(&self, as_json: bool) -> io::Result<()> {
        let mut out = io::stdout().lock();
        if as_json {
            serde_json::to_writer_pretty(&mut out, self)?;
            return writeln!(out);
        }
        for Card { name, driver, modelled, model, firmware_version, guid, ports } in &self.cards {
            let kind = if *modelled { "modelled " } else { "" };
            let line = format!("{name}: {kind}{model}, firmware {firmware_version}, GUID {guid}, driver {driver}");
            writeln!(out, "{}", fabric::text::printable(&line))?;
            for Port { number, r#type, state, lid, rate, without_qp0 } in ports {
                let rate = rate.as_ref().map(|rate| format!(", {rate}")).unwrap_or_default();
                let lid = lid.map(|lid| format!(", LID {lid}")).unwrap_or_default();
                writeln!(out, "  port {number}: {type}, {state}{rate}{lid}")?;
                without_qp0.iter().try_for_each(|reason| writeln!(out, "    QP1 only: {reason}"))?;
            }
        }
        for Subnet { port_guid, role, switches, links, active_links, inactive, problems } in &self.subnets {
            writeln!(
                out,
                "subnet of port {port_guid} ({role}): {switches} switches, {active_links} of {links} links Active"
            )?;
            inactive.iter().try_for_each(|link| writeln!(out, "  not Active: {link}"))?;
            problems.iter().try_for_each(|problem| writeln!(out, "  {problem}"))?;
        }
        self.problems.iter().try_for_each(|problem| writeln!(out, "{problem}"))
    }
}

impl Port {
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
