//! Commands that show the fabric, in ibsim's format.

use mad::number;
use std::fmt::Write;

use fabric::{NodeId, PortId, text};
use mad::{NodeKind, PortState, lid};

use super::{CommandError, Outcome, Words};
use crate::network::Network;

fn id_of(network: &Network, node: NodeId) -> String {
    text::quotable(&network.topology[node].id).into()
}

pub fn dump(network: &mut Network, words: &mut Words) -> Outcome {
    let nodes: Vec<_> =
        if words.is_done() { network.topology.nodes().map(|(id, _)| id).collect() } else { vec![words.node(network)?] };
    words.finish()?;
    let mut out = String::from("# Net status\n");
    for &node in &nodes {
        // Writing to a string cannot fail.
        let _ = dump_node(&mut out, network, node);
    }
    Ok(format!("{out}#  dumped {} nodes\n", nodes.len()))
}

fn dump_node(out: &mut String, network: &Network, id: NodeId) -> std::fmt::Result {
    let node = &network.topology[id];
    let kind = match node.kind {
        NodeKind::Adapter => "Ca",
        NodeKind::Switch => "Switch",
        NodeKind::Router => "Router",
    };
    write!(out, "\n{kind} {} \"{}\"", node.port_count(), id_of(network, id))?;
    writeln!(out, "\tnodeguid {:x}\tsysimgguid {:x}", node.guid, node.system_guid)?;
    if let Some(switch) = &network[id].switch {
        let (capacity, top) = (switch.info.linear_fdb_cap(), switch.info.linear_fdb_top());
        writeln!(out, "#\tlinearcap {capacity} FDBtop {top} portchange {}", u8::from(switch.info.port_state_change()))?;
        for first in (0..=top).step_by(16).filter(|_| top != 0) {
            let last = top.min(first + 15);
            write!(out, "#\tForwarding table {first}-{last}:")?;
            (first..=last).try_for_each(|lid| write!(out, " [{lid}]{:X}", switch.route(lid).unwrap_or(u8::MAX)))?;
            writeln!(out)?;
        }
    }
    network.ports_of(id).try_for_each(|port| dump_port(out, network, port))
}

fn dump_port(out: &mut String, network: &Network, id: PortId) -> std::fmt::Result {
    const STATES: [&str; 4] = ["Down", "Init", "Armed", "Active"];
    const PHYSICAL_STATES: [&str; 6] = ["-", "Sleep", "Polling", "Disabled", "Training", "LinkUp"];
    const SPEEDS: [&str; 9] = [" 2.5G", " 5.0G", "10.0G", " FDR10", " 14G", " 25G", "50G", "100G", "200G"];
    let (port, info) = (&network[id], &network[id].info);
    write!(out, "{:x}\t[{}]\t", network.topology[id].guid, id.number)?;
    match network.topology.peer(id).filter(|_| port.has_link()) {
        Some(peer) => write!(out, "\"{}\"[{}]", id_of(network, peer.node), peer.number)?,
        None if id.number == 0 => write!(out, "\"Sma Port\"[0]")?,
        None => write!(out, "\t")?,
    }
    write!(out, "\t ")?;
    if network.end_port(id) == id {
        write!(out, "lid {} lmc {} smlid {} ", info.lid(), info.lmc(), info.sm_lid())?;
    }
    let rate = network.topology[id].rate;
    let physical_state = PHYSICAL_STATES.get(usize::from(info.physical_state())).unwrap_or(&"?");
    let (speed, state) = (SPEEDS[rate.speed as usize], STATES[port.state() as usize - 1]);
    write!(out, "{:2}x {speed} {state}/{physical_state}", rate.width.lanes())?;
    if let Some(faults) = port.faults.as_ref().filter(|faults| faults.loss > 0.0) {
        write!(out, "\t# err_rate {}", faults.loss)?;
        if faults.lost_attribute != 0 {
            write!(out, "\t# err_attr {}", faults.lost_attribute)?;
        }
    }
    writeln!(out)
}

pub fn route(network: &mut Network, words: &mut Words) -> Outcome {
    let unicast = |word: &str| number::decimal(word).filter(|&lid| lid::is_unicast(lid));
    let (from, to) = (words.value("a unicast LID", unicast)?, words.value("a unicast LID", unicast)?);
    words.finish()?;
    let holder = |lid| {
        let mut ports = network.topology.nodes().flat_map(|(id, _)| network.ports_of(id));
        ports.find(|&port| network[port].owns(lid)).ok_or_else(|| CommandError(format!("no port has LID {lid}")))
    };
    let (mut at, goal) = (holder(from)?, holder(to)?);
    let mut out = format!("From node \"{}\" port {} lid {from}\n", id_of(network, at.node), at.number);
    for hop in 0..64 {
        let id = id_of(network, at.node);
        let exit = match &network[at.node].switch {
            Some(switch) => switch.route(to),
            None if at == goal => Some(0),
            None => (hop == 0).then_some(at.number),
        };
        let exit = match exit {
            Some(0) if at.node == goal.node => {
                return Ok(format!("{out}To node \"{id}\" port {} lid {to}\n", at.number));
            }
            Some(exit) if exit != 0 && network[at.node].has_port(exit) => at.node.port(exit),
            _ => {
                let entry = exit.unwrap_or(u8::MAX);
                return Ok(format!(
                    "{out}Bad forwarding table entry found at: node \"{id}\" lid entry {to} is {entry}\n"
                ));
            }
        };
        let state = network[exit].state();
        let Some(peer) = network.topology.peer(exit).filter(|_| state == PortState::Active) else {
            let (number, state) = (exit.number, state as u8);
            return Ok(format!("{out}Bad out port state found: node \"{id}\" outport {number} state {state}\n"));
        };
        out += &format!("[{}] -> \"{}\"[{}]\n", exit.number, id_of(network, peer.node), peer.number);
        at = peer;
    }
    Ok(format!("{out}no route found after 64 hops\n"))
}
