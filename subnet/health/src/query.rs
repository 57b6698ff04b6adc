//! Asking the ports of a discovered fabric for many attributes at once.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::Duration;

use fabric::PortId;
use fabric::counters::Capabilities;
use fabric::discovery::Discovered;
use mad::attr::ClassPortInfo;
use mad::perf::PortCounters;
use mad::{
    Address, Attribute, MadPort, Packet, Patience, Pipeline, PortError, PortState, PortStatus, Time, class, lid, method,
};

/// A Get of one attribute of a port.
#[derive(Clone, Copy)]
pub struct PortQuery {
    pub port: PortId,
    pub class: u8,
    pub attribute: u16,
    pub modifier: u32,
}

impl PortQuery {
    /// For the subnet-management agent, by a directed route.
    pub fn smp<A: Attribute>(port: PortId, modifier: u32) -> Self {
        Self { port, class: class::SUBNET_DIRECTED, attribute: A::ID, modifier }
    }

    /// For the performance agent, by LID.
    pub fn performance<A: Attribute>(port: PortId) -> Self {
        Self { port, class: class::PERFORMANCE, attribute: A::ID, modifier: 0 }
    }

    /// The same query by LID, which follows the routes around a link that has failed since discovery.
    pub fn by_lid(self) -> Self {
        Self { class: class::SUBNET_LID, ..self }
    }

    pub fn request(&self, fabric: &Discovered, pkey_index: u16) -> (Address, Packet) {
        let end = fabric.node(self.port.node).end_port(self.port.number);
        let lid = end.map_or(0, |end| end.info.lid());
        if !class::is_subnet_management(self.class) {
            let mut request = Packet::request(self.class, method::GET, self.attribute, self.modifier);
            if self.class == class::PERFORMANCE {
                request = request.with_payload(&PortCounters::default().with_port_select(self.port.number));
            }
            return (Address { pkey_index, ..Address::qp1(lid) }, request);
        }
        let (to, request) = if self.class == class::SUBNET_LID {
            (Address::qp0(lid), Packet::request(self.class, method::GET, self.attribute, self.modifier))
        } else {
            (
                Address::DIRECTED,
                Packet::directed(method::GET, self.attribute, self.modifier, &fabric.path_to(self.port)),
            )
        };
        (to, request.with_m_key(end.map_or(0, |end| end.m_key)))
    }
}

/// Whether the agent that counts for this port has an address that data packets can reach.
pub fn has_performance_agent(fabric: &Discovered, port: PortId) -> bool {
    let node = fabric.node(port.node);
    node.end_port(port.number).is_some_and(|end| {
        lid::is_unicast(end.info.lid()) && (node.is_switch() || end.info.state() == PortState::Active)
    })
}

/// The index of the default partition's key, the one key that all ports hold. `indx0` moves it from the first place.
pub fn default_partition(local: &PortStatus) -> u16 {
    let index = |wanted| local.pkeys.iter().position(|&key| key == wanted);
    index(0xffff).or_else(|| index(0x7fff)).unwrap_or(0) as u16
}

/// A patience, and a time for sending, with which the last query has had all its tries within `allowed`.
pub fn fit(Patience { timeout, retries }: Patience, allowed: Duration) -> (Patience, Duration) {
    let patience = Patience { timeout: timeout.min(allowed / 4 / (retries + 1)), retries };
    (patience, allowed.saturating_sub(patience.timeout * (retries + 1)))
}

/// What the performance agents of these end ports have. Those that do not say are left out.
pub fn capabilities(
    port: &mut dyn MadPort,
    fabric: &Discovered,
    limits: (Patience, Time),
    end_ports: impl IntoIterator<Item = PortId>,
) -> Result<HashMap<PortId, Capabilities>, PortError> {
    let mut found = HashMap::new();
    let queries = end_ports.into_iter().map(PortQuery::performance::<ClassPortInfo>);
    ask(port, fabric, limits, queries, |query, answer| {
        found.insert(query.port, Capabilities(answer.payload()));
    })?;
    Ok(found)
}

/// Sends every query, and gives `answered` those that get an attribute back.
///
/// A node that has let a query time out is asked no more, and none is sent after `deadline`.
pub fn ask(
    port: &mut dyn MadPort,
    fabric: &Discovered,
    (patience, deadline): (Patience, Time),
    queries: impl IntoIterator<Item = PortQuery>,
    mut answered: impl FnMut(PortQuery, &Packet),
) -> Result<(), PortError> {
    let pkey_index = default_partition(&port.status()?);
    let mut pipeline = Pipeline::new(port);
    (pipeline.patience, pipeline.window) = (patience, 64);
    let tasks = queries.into_iter().map(|query| (query.port.node.index(), query));
    let request = |query: &PortQuery| query.request(fabric, pkey_index);
    pipeline.ask_nodes(tasks, deadline, request, |query, response| {
        match response.map(mad::Message::packet) {
            Some(packet) if packet.status() == 0 => answered(query, &packet),
            Some(_) => {}
            // SMInfo is answered by a program, whose silence says nothing about the node.
            None if query.attribute == mad::attr::SmInfo::ID => {}
            None => return ControlFlow::Break(()),
        }
        ControlFlow::Continue(())
    })
}
