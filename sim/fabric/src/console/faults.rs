//! Commands that plant faults.

use fabric::PortId;
use mad::number;
use mad::physical_state;

use super::words::{milliseconds, percentage};
use super::{CommandError, Outcome, Words};
use crate::network::Network;
use crate::node::{Flapping, Traffic};
use crate::vl15_queue::Vl15Queue;

/// Every external port of every switch.
fn switch_ports(network: &Network) -> Vec<PortId> {
    network.topology.switches().flat_map(|(id, _)| network.ports_of(id).skip(1)).collect()
}

fn lose(network: &mut Network, ports: Vec<PortId>, loss: f64, attribute: u16) -> Outcome {
    for port in ports {
        let faults = network[port].faults_mut();
        (faults.loss, faults.lost_attribute) = (loss, attribute);
    }
    Ok(String::new())
}

pub fn error(network: &mut Network, words: &mut Words) -> Outcome {
    let target = words.target(network)?;
    let loss = words.value("a percentage", percentage)?;
    let attribute = words.optional("an attribute id", number::decimal)?;
    words.finish()?;
    let mut ports = target.ports(network);
    // A packet for a switch has passed one of its external ports already, so it must not risk the loss a second time.
    ports.retain(|port| port.number != 0 || target.port.is_some() || loss == 0.0);
    lose(network, ports, loss, attribute.unwrap_or(0))
}

pub fn loss(network: &mut Network, words: &mut Words) -> Outcome {
    let loss = words.value("a percentage", percentage)?;
    words.finish()?;
    lose(network, switch_ports(network), loss, 0)
}

pub fn delay(network: &mut Network, words: &mut Words) -> Outcome {
    let ports = if words.has_name() { words.target(network)?.ports(network) } else { switch_ports(network) };
    let delay = words.value("a time in milliseconds", milliseconds)?;
    let jitter = words.optional("a time in milliseconds", milliseconds)?.unwrap_or_default();
    words.finish()?;
    for port in ports {
        let faults = network[port].faults_mut();
        (faults.delay, faults.jitter) = (delay, jitter);
    }
    Ok(String::new())
}

pub fn duplicate(network: &mut Network, words: &mut Words) -> Outcome {
    let share = words.value("a percentage", percentage)?;
    words.finish()?;
    for port in switch_ports(network) {
        network[port].faults_mut().duplication = share;
    }
    Ok(String::new())
}

pub fn queue(network: &mut Network, words: &mut Words) -> Outcome {
    let node = words.has_name().then(|| words.node(network)).transpose()?;
    let vl15_queue = if words.keyword("off") {
        None
    } else {
        let depth: u16 =
            words.value("a depth from 1 to 65535", |word| number::decimal(word).filter(|&depth| depth != 0))?;
        let service = words.value("a time in milliseconds", milliseconds)?;
        let transit = words.optional("a time in milliseconds", milliseconds)?.unwrap_or_default();
        Some(Box::new(Vl15Queue::new(depth.into(), service, transit)))
    };
    words.finish()?;
    for node in node.map_or_else(|| network.topology.switches().map(|(id, _)| id).collect(), |node| vec![node]) {
        network[node].vl15_queue.clone_from(&vl15_queue);
    }
    Ok(String::new())
}

pub fn silent(network: &mut Network, words: &mut Words) -> Outcome {
    let node = words.node(network)?;
    let silent = words.keyword("on") || !words.keyword("off");
    words.finish()?;
    network[node].silent = silent;
    Ok(String::new())
}

/// A port and the other end of its cable.
pub(super) fn cable(network: &Network, words: &mut Words) -> Result<[PortId; 2], CommandError> {
    let port = words.external_port(network)?;
    let peer = network.topology.peer(port);
    Ok([port, peer.ok_or_else(|| CommandError(format!("{} is not linked", network.topology.port_name(port))))?])
}

pub fn degrade(network: &mut Network, words: &mut Words) -> Outcome {
    let [port, peer] = cable(network, words)?;
    let limit = if words.keyword("off") { None } else { Some(words.value("a rate", fabric::parse_rate)?) };
    words.finish()?;
    network[peer].faults_mut().cable_limit = None;
    network[port].faults_mut().cable_limit = limit;
    if network[port].info.physical_state() != physical_state::DISABLED {
        network.drop_link(port);
        network.train(port);
    }
    Ok(String::new())
}

pub fn flap(network: &mut Network, words: &mut Words) -> Outcome {
    let ends = cable(network, words)?;
    let series = network.next_serial();
    let flapping = if words.keyword("off") {
        None
    } else {
        let at_least_one = |word: &str| milliseconds(word).filter(|period| period.as_millis() >= 1);
        let period = words.value("a period of 1 ms or more", at_least_one)?;
        let count = words.optional("a count above 0", |word| number::decimal(word).filter(|&count| count != 0))?;
        Some(Flapping { series, period, flaps_left: count.unwrap_or(u32::MAX) })
    };
    words.finish()?;
    for end in ends {
        let faults = network[end].faults_mut();
        (faults.flapping, faults.dark) = (None, false);
    }
    network[ends[0]].faults_mut().flapping = flapping;
    network.train(ends[0]);
    network.flap(ends[0], series);
    Ok(String::new())
}

pub fn noise(network: &mut Network, words: &mut Words) -> Outcome {
    let port = words.external_port(network)?;
    let per_second: u32 = words.value("a number of errors", number::decimal)?;
    words.finish()?;
    network.count_noise(port);
    network[port].faults_mut().noise = (per_second != 0).then_some((per_second.into(), network.now));
    Ok(String::new())
}

pub fn traffic(network: &mut Network, words: &mut Words) -> Outcome {
    let [port, _] = cable(network, words)?;
    let up_to = |most: f64| move |word: &str| word.parse().ok().filter(|rate| (0.0..=most).contains(rate));
    let gbps: f64 = words.value("a rate of up to 10000 Gb/s", up_to(1e4))?;
    let waits = words.optional("a number of ticks", up_to(1e12))?.unwrap_or(0.0);
    words.finish()?;
    network.count_traffic(port);
    let traffic = Traffic { since: network.now, per_second: [gbps * 1e9 / 32.0, waits], counted: [0; 2] };
    network[port].faults_mut().traffic = Some(traffic);
    Ok(String::new())
}

pub fn trap(network: &mut Network, words: &mut Words) -> Outcome {
    let target = words.target(network)?;
    let number = words.value("a trap number", number::decimal)?;
    words.finish()?;
    let port = target.port.unwrap_or(network.end_port(target.node.port(1)));
    if !network[port.node].has_port(port.number) || network[network.end_port(port)].info.sm_lid() == 0 {
        let name = network.topology.port_name(port);
        return Err(CommandError(format!("{name} knows no subnet manager to send a trap to; start one first")));
    }
    network.raise_trap(port, number);
    Ok(String::new())
}

pub fn reboot(network: &mut Network, words: &mut Words) -> Outcome {
    let node = words.node(network)?;
    words.finish()?;
    network.reboot(node);
    Ok(String::new())
}
