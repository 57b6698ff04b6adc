//! Commands that change cables, identities and counters.

use fabric::{ConnectError, PortId, text};
use mad::attr::{data_vls, mtu_bytes};
use mad::lid;
use mad::number;

use super::{CommandError, Outcome, Words};
use crate::Change;
use crate::counters::{COUNTER_SETS, ceiling};
use crate::network::Network;

fn plug(network: &mut Network, port: PortId, peer: PortId) -> Outcome {
    network.plug(port, peer).map(|()| String::new()).map_err(|error| {
        CommandError(match error {
            ConnectError::InUse(end) => {
                format!("can't link: {} is already connected; Unlink it first", network.topology.port_name(end))
            }
            other => format!("can't link: {other}"),
        })
    })
}

pub fn link(network: &mut Network, words: &mut Words) -> Outcome {
    let (port, peer) = (words.external_port(network)?, words.external_port(network)?);
    words.finish()?;
    // This is a new cable.
    plug(network, port, peer).inspect(|_| network.modules.retain(|end, _| ![port, peer].contains(end)))
}

pub fn unlink(network: &mut Network, words: &mut Words) -> Outcome {
    let target = words.target(network)?;
    words.finish()?;
    let pulled = target.ports(network).into_iter().filter(|&port| network.unplug(port)).count();
    match target.port {
        Some(port) if pulled == 0 => Err(CommandError(format!("{} is not linked", network.topology.port_name(port)))),
        _ => Ok(String::new()),
    }
}

pub fn relink(network: &mut Network, words: &mut Words) -> Outcome {
    let target = words.target(network)?;
    words.finish()?;
    if let Some(port) = target.port {
        let peer = network.former_peers.get(&port).ok_or_else(|| CommandError("no previous link stored".into()))?;
        return plug(network, port, *peer);
    }
    for port in target.ports(network) {
        if let Some(&peer) = network.former_peers.get(&port) {
            // A cable whose other end has been taken meanwhile stays out.
            let _ = network.plug(port, peer);
        }
    }
    Ok(String::new())
}

pub fn clear(network: &mut Network, words: &mut Words) -> Outcome {
    let target = words.target(network)?;
    words.finish()?;
    for port in target.ports(network) {
        network.unplug(port);
        network.forget_port(port);
    }
    Ok(String::new())
}

/// A switch has one GUID for the node and its ports. On other nodes a number changes the node's or the port's alone.
pub fn guid(network: &mut Network, words: &mut Words) -> Outcome {
    let target = words.target(network)?;
    let model = if words.has_name() { Some(words.node(network)?) } else { None };
    let guid = match model {
        Some(model) => network.topology[model].guid,
        None => words.value("a GUID", number::decimal)?,
    };
    words.finish()?;
    let is_switch = network.is_switch(target.node);
    if is_switch || target.port.is_none() {
        network.topology[target.node].guid = guid;
    }
    for port in network.ports_of(target.node) {
        let chosen = target.port.is_none_or(|named| named == port);
        let copied = model.filter(|_| chosen).and_then(|model| network.topology.port(model.port(port.number)));
        network.topology[port].guid = match copied {
            _ if is_switch => guid,
            Some(copied) => copied.guid,
            None if target.port == Some(port) => guid,
            None => continue,
        };
    }
    Ok(String::new())
}

pub fn base_lid(network: &mut Network, words: &mut Words) -> Outcome {
    let port = words.port(network)?;
    let lid = words.value("a unicast LID", |word| number::decimal(word).filter(|&lid| lid::is_unicast(lid)))?;
    let lmc = words.optional("an LMC from 0 to 7", |word| number::decimal(word).filter(|&lmc: &u8| lmc <= 7))?;
    words.finish()?;
    let end = network.end_port(port);
    let info = &mut network[end].info;
    info.set_lid(lid);
    info.set_lmc(lmc.unwrap_or(info.lmc()));
    network.tell_card(end, Change::Lid);
    // As in ibsim, the nearest switch shows a change, so that a light sweep finds it.
    let nearest = network.topology.peer(end).unwrap_or(end);
    if let Some(switch) = &mut network[nearest.node].switch {
        switch.info.set_port_state_change(true);
    }
    Ok(String::new())
}

pub fn set_counter(network: &mut Network, words: &mut Words) -> Outcome {
    let port = words.port(network)?;
    let assignment = words.remainder();
    let parts = assignment.split_once('=').and_then(|(name, value)| Some((name.split_once('.')?, value.trim())));
    let ((attribute, field), value) = parts.ok_or_else(|| words.mistake("the assignment is missing"))?;
    let (attribute, field) = (attribute.trim(), field.trim());
    let set = COUNTER_SETS.iter().find(|set| set.name.eq_ignore_ascii_case(attribute)).ok_or_else(|| {
        let names: Vec<_> = COUNTER_SETS.iter().map(|set| set.name).collect();
        CommandError(format!("attribute {attribute} not found; there are {}", names.join(", ")))
    })?;
    // ibsim spells one name out that the tools shorten.
    let label = field.to_ascii_lowercase().replace("malformedpacket", "malformedpkt");
    let found = set.counters.iter().find(|(_, known)| known.label.eq_ignore_ascii_case(&label));
    let &(counter, known) = found.ok_or_else(|| {
        let names: Vec<_> = set.counters.iter().map(|(_, known)| known.label).collect();
        CommandError(format!("field {field} cannot be found in attribute {attribute}; it has {}", names.join(", ")))
    })?;
    let value: u64 = number::decimal(value).ok_or_else(|| words.mistake(format!("'{value}' is not a count")))?;
    if network[port.node].is_base_port_0(port.number) {
        return Err(CommandError("a base switch port 0 has no counters".into()));
    }
    let value = value.min(ceiling(known.width));
    network.count_noise(port);
    network[port].counters.set(counter, value);
    let id = text::printable(&network.topology[port.node].id);
    Ok(format!("{id}[{}] {attribute}.{field} has been set to {value}\n", port.number))
}

pub fn describe(network: &mut Network, words: &mut Words) -> Outcome {
    /// In trap 144's change flags (OpenSM include/iba/ib_types.h `TRAP_144_MASK_NODE_DESCRIPTION_CHANGE`).
    const DESCRIPTION_CHANGED: u16 = 1;
    let (node, description) = (words.node(network)?, words.quoted()?);
    words.finish()?;
    if description.len() > 64 {
        return Err(words.mistake("a description has at most 64 bytes"));
    }
    network.topology[node].description = description.into();
    for port in network.ports_of(node) {
        if network.end_port(port) == port {
            let notice = network.notice(port, 144).with_other_local_changes(true);
            network.raise_notice(port, notice.with_change_flags(DESCRIPTION_CHANGED));
        }
    }
    Ok(String::new())
}

pub fn limit(network: &mut Network, words: &mut Words) -> Outcome {
    let target = words.target(network)?;
    let code = |word: &str, meaning: fn(u8) -> u16| (1..=5).find(|&code| Some(meaning(code)) == number::decimal(word));
    let (vl_cap, mtu_cap) = if words.keyword("vls") {
        (Some(words.value("1, 2, 4, 8 or 15", |word| code(word, |code| data_vls(code).into()))?), None)
    } else if words.keyword("mtu") {
        (None, Some(words.value("256, 512, 1024, 2048 or 4096", |word| code(word, mtu_bytes))?))
    } else {
        return Err(words.mistake("'vls' or 'mtu' is missing"));
    };
    words.finish()?;
    for port in target.ports(network) {
        network.limit_port(port, vl_cap, mtu_cap);
    }
    Ok(String::new())
}
