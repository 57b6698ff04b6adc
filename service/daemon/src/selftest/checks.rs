//! What the self-test asks of a loaded card.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use connectx::Card;
use mad::attr::{ClassPortInfo, NodeInfo, PortInfo};
use mad::{Address, Attribute, DirectedPath, LinkLayer, MadPort, NodeKind, Packet, Patience, Pipeline, PortState};
use mad::{PortStatus, Registration, Wire, class, lid, method};
use nix::poll::{PollFd, PollFlags, poll};

use super::ports::{Ports, TestedPort};
use super::rdma;
use crate::active_port::sweep_once;

/// Training an FDR link can take many seconds.
const LINK_TIMEOUT: Duration = Duration::from_secs(30);
/// How much longer the other ports get once one has link.
const LINK_GRACE: Duration = Duration::from_secs(1);
const LINK_POLL: Duration = Duration::from_millis(100);
/// With their answers, enough to go round every ring.
const LOOPBACK_MADS: usize = 1100;
const INTERRUPT_TIMEOUT_MILLISECONDS: u16 = 5000;
const PATIENCE: Patience = Patience { timeout: Duration::from_secs(1), retries: 2 };
const NOT_ACTIVE: &str = "no subnet manager has made the port Active; run one on another host, or see --sweep";

/// How a port may become Active, which it must be to carry anything but SMPs.
pub struct Activation {
    /// Whether our manager may sweep a subnet that is only our cable. Its links leave service again with the unload.
    pub sweep_a_cable: bool,
    /// Whether it may sweep any subnet that has no manager.
    pub sweep_a_fabric: bool,
    /// How long another manager gets.
    pub wait: Duration,
}

pub enum Verdict {
    Passed(String),
    Skipped(&'static str),
    Failed(String),
}

#[derive(Default)]
pub struct Checks(pub Vec<(String, Verdict)>);

impl Checks {
    pub fn note(&mut self, name: impl Into<String>, result: Result<Verdict>) {
        self.0.push((name.into(), result.unwrap_or_else(|error| Verdict::Failed(format!("{error:#}")))));
    }

    pub fn failures(&self) -> usize {
        self.0.iter().filter(|(_, verdict)| matches!(verdict, Verdict::Failed(_))).count()
    }
}

pub fn exercise(card: &mut dyn Card, activation: &Activation, checks: &mut Checks) {
    let mut ports = Ports::of(card);
    checks.note("links", ports.answering(|| await_links(card)));
    ports.each(|port| {
        let number = port.wire().port_number();
        let mut note = |name: &str, result| checks.note(format!("port {number} {name}"), result);
        if let Some(reason) = port.wire().without_qp0() {
            return note("QP0", Ok(Verdict::Skipped(reason)));
        }
        note("agent", own_node(port, card.facts().node_guid));
        if has_link(port) {
            note("neighbour", neighbour(port));
            note("interrupt", interrupt(card, port));
            sweep(port, activation).transpose().into_iter().for_each(|result| note("sweep", result));
        }
    });
    ports.answering(|| await_manager(card, activation.wait));
    ports.each(|port| {
        let number = port.wire().port_number();
        let mut note = |name: &str, result| checks.note(format!("port {number} {name}"), result);
        if has_link(port) {
            if port.wire().without_qp0().is_none() {
                note("QP0 loopback", subnet_loopback(port, card.facts().keeps_ports_up));
            }
            note("QP1 loopback", general_loopback(port));
        }
    });
    if let Err(error) = ports.answering(|| move_data(card, checks)) {
        checks.note("verbs", Err(error));
    }
    checks.note(
        "health",
        card.check_health().map(|()| Verdict::Passed("no catastrophic error".into())).map_err(Into::into),
    );
}

fn has_link(port: &mut TestedPort) -> bool {
    !port.status().is_ok_and(|status| status.state == PortState::Down)
}

/// `None` if the port needs no sweep, or may not have one.
fn sweep(port: &mut TestedPort, activation: &Activation) -> Result<Option<Verdict>> {
    let is_a_cable =
        |port: &mut TestedPort| neighbour_of(port).is_ok_and(|node| node.kind() == Some(NodeKind::Adapter));
    let is_allowed = activation.sweep_a_fabric || activation.sweep_a_cable && is_a_cable(port);
    if !is_allowed || port.status()?.state == PortState::Active {
        return Ok(None);
    }
    let outcome = sweep_once(port)?;
    if outcome.role != sm::Role::Master {
        return Ok(Some(Verdict::Skipped("the subnet has a manager")));
    }
    let faults = [outcome.inactive, outcome.problems].concat();
    ensure!(port.status()?.state == PortState::Active, "the port is not Active: {}", faults.join("; "));
    Ok(Some(Verdict::Passed("our subnet manager made the port Active".into())))
}

fn await_manager(card: &mut dyn Card, longest: Duration) {
    let deadline = Instant::now() + longest;
    let is_waiting = |port: &PortStatus| ![PortState::Down, PortState::Active].contains(&port.state);
    while Instant::now() < deadline && card.status().is_ok_and(|status| status.ports.iter().any(is_waiting)) {
        std::thread::sleep(LINK_POLL);
    }
}

/// Only on an Active port is a card known to deliver data, even to itself.
fn move_data(card: &mut dyn Card, checks: &mut Checks) -> Result<()> {
    let device = verbs::open(&*card.verbs_device(), ())?;
    for PortStatus { number, link_layer, state, .. } in card.status()?.ports {
        let mut note = |name: &str, result| checks.note(format!("port {number} {name}"), result);
        match (link_layer, state) {
            (LinkLayer::InfiniBand, PortState::Active) => {
                note("RC loopback", rdma::reliable(&device, number));
                note("UD loopback", rdma::datagrams(&device, number));
            }
            (LinkLayer::InfiniBand, PortState::Down) => note("loopback", Ok(Verdict::Skipped("no link"))),
            (LinkLayer::InfiniBand, _) => note("RDMA loopback", Ok(Verdict::Skipped(NOT_ACTIVE))),
            _ => note("RDMA loopback", Ok(Verdict::Skipped("the port is Ethernet, and our driver has no RoCE"))),
        }
    }
    Ok(())
}

fn await_links(card: &mut dyn Card) -> Result<Verdict> {
    let mut deadline = Instant::now() + LINK_TIMEOUT;
    loop {
        let ports = card.status()?.ports;
        let mut infiniband = ports.iter().filter(|port| port.link_layer == LinkLayer::InfiniBand);
        if infiniband.clone().any(|port| port.state != PortState::Down) {
            deadline = deadline.min(Instant::now() + LINK_GRACE);
        }
        if infiniband.all(|port| port.state != PortState::Down) || Instant::now() >= deadline {
            let describe = |port: &PortStatus| match port.rate.filter(|_| port.state != PortState::Down) {
                Some(rate) => format!("port {} {} at {rate}", port.number, port.state.name()),
                None => format!("port {} {}", port.number, port.state.name()),
            };
            return Ok(Verdict::Passed(ports.iter().map(describe).collect::<Vec<_>>().join(", ")));
        }
        std::thread::sleep(LINK_POLL);
    }
}

/// Sends `count` copies of a request, and returns the last answer if all succeed.
fn ask(port: &mut TestedPort, to: Address, request: Packet, count: usize) -> Result<Packet> {
    let mut pipeline = Pipeline::new(port);
    pipeline.patience = PATIENCE;
    // One first, so that a dead path costs one timeout.
    let mut last = pipeline.ask(to, request)?.context("no answer")?.packet();
    for answer in pipeline.ask_all(std::iter::repeat_n((to, request), count - 1))? {
        last = answer.context("some requests got no answer")?;
        ensure!(last.status() == 0, "an answer has status {:#06x}", last.status());
    }
    ensure!(last.status() == 0, "the answer has status {:#06x}", last.status());
    Ok(last)
}

fn node_query(ports: &[u8]) -> Packet {
    Packet::directed(method::GET, NodeInfo::ID, 0, &DirectedPath::from_ports(ports).unwrap_or_default())
}

fn own_node(port: &mut TestedPort, guid: u64) -> Result<Verdict> {
    let node: NodeInfo = ask(port, Address::DIRECTED, node_query(&[]), 1)?.payload();
    ensure!(node.node_guid() == guid, "firmware answers with another GUID, {:#018x}", node.node_guid());
    Ok(Verdict::Passed("firmware answers a relayed SMP".into()))
}

fn neighbour_of(port: &mut TestedPort) -> Result<NodeInfo> {
    let query = node_query(&[port.wire().port_number()]);
    Ok(ask(port, Address::DIRECTED, query, 1).context("a directed SMP, sent without an M_Key")?.payload())
}

fn neighbour(port: &mut TestedPort) -> Result<Verdict> {
    let node = neighbour_of(port)?;
    Ok(Verdict::Passed(format!("node {:#018x}, its port {}", node.node_guid(), node.local_port())))
}

fn interrupt(card: &mut dyn Card, port: &mut TestedPort) -> Result<Verdict> {
    if card.interrupt().is_none() {
        return Ok(Verdict::Skipped("this system delivers none, so the card is polled"));
    }
    let agent = port.register(&Registration::client(class::SUBNET_DIRECTED))?;
    port.poll(port.now())?;
    card.arm()?;
    let query = node_query(&[port.wire().port_number()]);
    port.send(agent, &Address::DIRECTED, &query.0, PATIENCE)?;
    port.flush()?;
    let mut waiting: Vec<_> = card.interrupt().map(|fd| PollFd::new(fd, PollFlags::POLLIN)).into_iter().collect();
    let ready = poll(&mut waiting, INTERRUPT_TIMEOUT_MILLISECONDS)?;
    port.unregister(agent)?;
    ensure!(ready > 0, "none came with the answer to an SMP");
    Ok(Verdict::Passed("an answer woke us".into()))
}

/// The port's LID. If no subnet manager has given it one, we set the last unicast LID, which lasts until the port closes.
fn own_lid(port: &mut TestedPort) -> Result<u16> {
    let number = port.wire().port_number().into();
    let request = |method| Packet::directed(method, PortInfo::ID, number, &DirectedPath::LOCAL);
    let info: PortInfo = ask(port, Address::DIRECTED, request(method::GET), 1)?.payload();
    if lid::is_unicast(info.lid()) {
        return Ok(info.lid());
    }
    // Zero leaves a state as it is.
    let lent =
        info.with_lid(lid::LAST_UNICAST).with_sm_lid(lid::LAST_UNICAST).with_port_state(0).with_physical_state(0);
    ask(port, Address::DIRECTED, request(method::SET).with_payload(&lent), 1).context("setting a LID")?;
    Ok(lid::LAST_UNICAST)
}

fn subnet_loopback(port: &mut TestedPort, would_keep_a_lid: bool) -> Result<Verdict> {
    if would_keep_a_lid && !lid::is_unicast(port.status()?.lid) {
        return Ok(Verdict::Skipped("no subnet manager has given the port a LID"));
    }
    let (to, guid) = (Address::qp0(own_lid(port)?), port.status()?.guid);
    let node: NodeInfo =
        ask(port, to, Packet::request(class::SUBNET_LID, method::GET, NodeInfo::ID, 0), LOOPBACK_MADS)?.payload();
    ensure!(node.port_guid() == guid, "another port answered, {:#018x}", node.port_guid());
    Ok(Verdict::Passed(format!("{LOOPBACK_MADS} SMPs to our own LID, and their answers")))
}

fn general_loopback(port: &mut TestedPort) -> Result<Verdict> {
    let status = port.status()?;
    if status.state != PortState::Active {
        return Ok(Verdict::Skipped(NOT_ACTIVE));
    }
    let request = Packet::request(class::PERFORMANCE, method::GET, ClassPortInfo::ID, 0);
    ask(port, Address::qp1(status.lid), request, LOOPBACK_MADS)?;
    Ok(Verdict::Passed(format!("{LOOPBACK_MADS} performance queries to our own LID, and their answers")))
}
