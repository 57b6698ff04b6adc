//! The SMPs of a discovery.

use mad::attr::{MellanoxPortInfo, NodeDescription, NodeInfo, PortInfo, SwitchInfo};
use mad::{Attribute, DirectedPath, Failure, Packet, class, method};

use super::Options;
use super::seen::Seen;
use crate::{NodeId, PortId};

#[derive(Clone, Copy, Debug)]
pub(super) enum Task {
    /// NodeInfo of the first node.
    Start,
    /// NodeInfo of the node that the path to the first one passes last. Directed routes do not
    /// continue through an adapter, so this is the way on from a remote one.
    StepBack,
    /// NodeInfo of whatever is cabled to the port.
    Probe(PortId),
    Description(NodeId),
    Switch(NodeId),
    /// Clears PortStateChange.
    Acknowledge(NodeId),
    /// PortInfo. `extended` sets bit 31 of the modifier before the port's capabilities are known; a port that refuses
    /// that is asked again without.
    Port {
        port: PortId,
        extended: bool,
    },
    Mellanox(PortId),
}

/// The SMP for a task, with the likeliest M_Key.
pub(super) fn request(seen: &Seen, options: &Options, task: Task) -> Packet {
    let get = |attribute, modifier, path: &DirectedPath| match options.start_lid {
        None => Packet::directed(method::GET, attribute, modifier, path),
        Some(_) if path.hops() == 0 => Packet::request(class::SUBNET_LID, method::GET, attribute, modifier),
        Some(start) => Packet::directed(method::GET, attribute, modifier, path).with_dr_slid(start.own_lid),
    };
    let first_key = options.pace.m_keys.first().copied().unwrap_or(0);
    let about = |port: PortId, attribute, modifier| {
        let visit = seen.visit(port.node);
        let entered_here = visit.data.is_switch() || visit.data.info.local_port() == port.number;
        let peer = visit.peers[usize::from(port.number)].filter(|_| !entered_here);
        let path = peer.map_or(visit.data.path, |peer| seen.path_beyond(peer));
        let m_key = visit.data.end_port(port.number).map_or(visit.m_key, |end| end.m_key);
        get(attribute, modifier, &path).with_m_key(m_key)
    };
    match task {
        Task::Start => get(NodeInfo::ID, 0, &options.start).with_m_key(first_key),
        Task::StepBack => get(NodeInfo::ID, 0, &step_back(&options.start).0).with_m_key(first_key),
        Task::Probe(port) => {
            // Neighbours most often share a key.
            let m_key = seen.visit(port.node).m_key;
            get(NodeInfo::ID, 0, &seen.path_beyond(port)).with_m_key(m_key)
        }
        Task::Description(node) => about(node.port(0), NodeDescription::ID, 0),
        Task::Switch(node) => about(node.port(0), SwitchInfo::ID, 0),
        Task::Acknowledge(node) => about(node.port(0), SwitchInfo::ID, 0)
            .with_method(method::SET)
            .with_payload(&seen.visit(node).data.switch.unwrap_or_default()),
        Task::Port { port, extended } => {
            let known = seen.visit(port.node).data.port_modifier(port.number);
            let tried = if extended { PortInfo::SM_SUPPORTS_EXTENDED_SPEEDS } else { 0 };
            about(port, PortInfo::ID, known | tried)
        }
        Task::Mellanox(port) => about(port, MellanoxPortInfo::ID, port.number.into()),
    }
}

/// A path without its last hop, and that hop.
pub(super) fn step_back(path: &DirectedPath) -> (DirectedPath, u8) {
    let (last, rest) = path.ports().split_last().unwrap_or((&0, &[]));
    (DirectedPath::from_ports(rest).unwrap_or_default(), *last)
}

/// The NodeInfo in an answer, if its fields agree with each other.
pub(super) fn node_info_in(answer: &Packet) -> Result<NodeInfo, Failure> {
    let info: NodeInfo = answer.payload();
    let from_inside = info.is_switch() && answer.hop_count() == 0;
    let ports = u8::from(!from_inside)..=info.port_count();
    let sound = info.kind().is_some() && info.port_count() <= crate::MOST_PORTS;
    if sound && ports.contains(&info.local_port()) { Ok(info) } else { Err(Failure::Malformed) }
}
