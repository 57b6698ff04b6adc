//! How the commands that look at a whole fabric reach it, and ask it many things at once.

use mad::number;
use std::collections::HashMap;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

use fabric::PortId;
use fabric::discovery::{self, Discovered, Pace};
use mad::attr::ClassPortInfo;
use mad::perf::PortCounters;
use mad::{
    Address, Attribute, MadPort, Packet, Patience, Pipeline, PortError, PortState, PortStatus, Time, class, lid, method,
};

use diags::counters::Capabilities;
use diags::progress::Progress;

#[derive(clap::Args, Clone)]
pub struct Reach {
    /// The local adapter to use
    #[arg(short = 'C', long = "Ca", value_name = "CA", display_order = 90)]
    device: Option<String>,
    /// The local port to use
    #[arg(short = 'P', long = "Port", value_name = "PORT", display_order = 90)]
    port: Option<u8>,
    /// How long to wait for each of the four tries of a query
    #[arg(short, long, value_name = "MS", default_value_t = 200, display_order = 90)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=60_000))]
    timeout: u32,
    /// The M_Key to send
    #[arg(short = 'y', long = "m_key", value_name = "KEY", value_parser = key, display_order = 90)]
    m_key: Option<u64>,
    /// The socket of the service or the simulator [default: $QPZERO_SOCKET]
    #[arg(long, value_name = "PATH", display_order = 90)]
    socket: Option<PathBuf>,
}

fn key(word: &str) -> Result<u64, &'static str> {
    number::decimal(word).ok_or("expected a number of up to 64 bits")
}

/// A flag's number of seconds, up to a day.
pub fn seconds(word: &str) -> Result<Duration, &'static str> {
    let seconds = word.parse().ok().filter(|seconds| (0.0..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds from 0 to 86400")
}

impl Reach {
    pub fn selector(&self) -> client::Selector {
        client::Selector { socket: self.socket.clone(), device: self.device.clone(), port: self.port }
    }

    pub fn m_key(&self) -> u64 {
        self.m_key.unwrap_or(0)
    }

    pub fn patience(&self) -> Patience {
        Patience { timeout: Duration::from_millis(self.timeout.into()), ..Patience::default() }
    }

    pub fn discovery(&self) -> discovery::Options {
        let pace = Pace { patience: self.patience(), m_keys: self.m_key.into_iter().collect(), ..Pace::default() };
        discovery::Options { pace, ..Default::default() }
    }

    /// Discovers the fabric, showing progress on a terminal.
    pub fn discover(&self, port: &mut dyn MadPort) -> Result<Discovered, discovery::Error> {
        let progress = Progress::counting("discovering", "nodes");
        discovery::discover(port, &self.discovery(), |nodes| progress.set(nodes))
    }
}

/// One thing to ask about a port.
#[derive(Clone, Copy)]
pub struct Question {
    pub port: PortId,
    pub class: u8,
    pub attribute: u16,
    pub modifier: u32,
}

impl Question {
    /// For the subnet-management agent, by a directed route.
    pub fn management<A: Attribute>(port: PortId, modifier: u32) -> Self {
        Self { port, class: class::SUBNET_DIRECTED, attribute: A::ID, modifier }
    }

    /// For the performance agent, by LID.
    pub fn performance<A: Attribute>(port: PortId) -> Self {
        Self { port, class: class::PERFORMANCE, attribute: A::ID, modifier: 0 }
    }

    /// The same question by LID, which follows the routes around a link that has failed since discovery.
    pub fn by_lid(self) -> Self {
        Self { class: class::SUBNET_LID, ..self }
    }

    fn request(&self, fabric: &Discovered, pkey_index: u16) -> (Address, Packet) {
        let end = fabric.node(self.port.node).end_port(self.port.number);
        let lid = end.map_or(0, |end| end.info.lid());
        if self.class == class::PERFORMANCE {
            let selection = PortCounters::default().with_port_select(self.port.number);
            let request = Packet::request(self.class, method::GET, self.attribute, self.modifier);
            return (Address { pkey_index, ..Address::qp1(lid) }, request.with_payload(&selection));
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

/// What the performance agents of these end ports have. Those that do not say are left out.
pub fn capabilities(
    port: &mut dyn MadPort,
    fabric: &Discovered,
    limits: (Patience, Time),
    end_ports: impl IntoIterator<Item = PortId>,
) -> Result<HashMap<PortId, Capabilities>, PortError> {
    let mut found = HashMap::new();
    let questions = end_ports.into_iter().map(Question::performance::<ClassPortInfo>);
    ask(port, fabric, limits, questions, |question, answer| {
        found.insert(question.port, Capabilities(answer.payload()));
    })?;
    Ok(found)
}

/// Asks every question with Get, and gives `answered` those that get an attribute back.
///
/// A node that has let a question time out is asked no more, and no question is sent after `deadline`.
pub fn ask(
    port: &mut dyn MadPort,
    fabric: &Discovered,
    (patience, deadline): (Patience, Time),
    questions: impl IntoIterator<Item = Question>,
    mut answered: impl FnMut(Question, &Packet),
) -> Result<(), PortError> {
    let pkey_index = default_partition(&port.status()?);
    let mut pipeline = Pipeline::new(port);
    (pipeline.patience, pipeline.window) = (patience, 64);
    let tasks = questions.into_iter().map(|question| (question.port.node.index(), question));
    let request = |question: &Question| question.request(fabric, pkey_index);
    pipeline.ask_nodes(tasks, deadline, request, |question, response| {
        match response.map(mad::Message::packet) {
            Some(packet) if packet.status() == 0 => answered(question, &packet),
            Some(_) => {}
            // SMInfo is answered by a program, whose silence says nothing about the node.
            None if question.attribute == mad::attr::SmInfo::ID => {}
            None => return ControlFlow::Break(()),
        }
        ControlFlow::Continue(())
    })
}
