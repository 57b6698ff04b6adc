//! The LIDs and M_Keys of a sweep's ports, and what is remembered of them.

use fabric::discovery::{Discovered, PortData};
use fabric::{Node, PortId};
use mad::PortState;
use rustc_hash::FxHashSet;

use crate::config::Config;
use crate::lids::{self, Claim};
use crate::store::PortDb;

fn lmc(node: &Node, config: &Config) -> u8 {
    if !node.is_switch() || node.enhanced_port0 && config.lmc_esp0 { config.lmc } else { 0 }
}

/// Says so if the fabric needs more LIDs than any subnet has.
pub(super) fn lid_shortage(fabric: &Discovered, config: &Config) -> Option<String> {
    let topology = &fabric.topology;
    let needed: usize = topology.end_ports().map(|port| 1 << lmc(&topology[port.node], config)).sum();
    (needed > lids::TOP.into()).then(|| {
        let switches = topology.switches().count();
        let hosts = topology.end_ports().count() - switches;
        let remedy = if config.lmc > 0 { "lower lmc, or split the fabric" } else { "split the fabric" };
        format!(
            "{hosts} host ports and {switches} switches need {needed} LIDs, and a subnet has {}; {remedy}",
            lids::TOP
        )
    })
}

/// Whether an end port has an Active link.
pub(super) fn is_in_service(fabric: &Discovered, port: PortId) -> bool {
    let node = &fabric.topology[port.node];
    let mut links = node.cables().filter(|&(number, _)| node.is_switch() || number == port.number);
    links.any(|(number, _)| {
        fabric.port(port.node.port(number)).is_some_and(|data| data.info.state() == PortState::Active)
    })
}

/// The end ports that are new to the subnet or have been reset. One whose link has only bounced still holds its LID
/// and its manager's.
pub(super) fn newcomers(fabric: &Discovered, port_db: &PortDb) -> FxHashSet<PortId> {
    // While no other host is in service, those that have had a manager are the only evidence of partitions.
    let mut other_hosts = fabric.topology.end_ports().filter(|&port| port.number != 0 && port != fabric.origin);
    let is_down = !other_hosts.any(|port| is_in_service(fabric, port));
    let has_returned = |port| {
        let is_ours = |data: &PortData| port_db.lids.get(&data.guid).is_some_and(|lids| lids.0 == data.info.lid());
        fabric.port(port).is_some_and(|data| data.info.sm_lid() != 0 && (is_down || is_ours(data)))
    };
    fabric.topology.end_ports().filter(|&port| !is_in_service(fabric, port) && !has_returned(port)).collect()
}

/// Writes a LID for each end port into the topology, and returns the ports that got none.
pub(super) fn give_lids(
    fabric: &mut Discovered,
    config: &Config,
    port_db: &mut PortDb,
    first_time: bool,
) -> Vec<PortId> {
    let afresh = first_time && config.reassign_lids;
    if afresh {
        port_db.lids.clear();
    }
    let topology = &fabric.topology;
    let claim = |&port: &PortId| {
        let node = &topology[port.node];
        Claim {
            guid: topology[port].guid,
            lmc: lmc(node, config),
            held: fabric.port(port).filter(|_| !afresh).map_or(0, |data| data.info.lid()),
            live: is_in_service(fabric, port),
        }
    };
    let ports: Vec<_> = topology.end_ports().collect();
    let claims: Vec<_> = ports.iter().map(claim).collect();
    let capacities = fabric.nodes.iter().filter_map(|node| node.switch?.linear_fdb_cap().checked_sub(1));
    let top = capacities.min().unwrap_or(lids::TOP);
    let bases = lids::assign(&claims, &mut port_db.lids, top, config.honor_guid2lid_file);

    let mut without = Vec::new();
    for ((port, claim), base) in ports.into_iter().zip(claims).zip(bases) {
        if let Some(base) = base.filter(|&base| claim.live && ![0, base].contains(&claim.held)) {
            let (name, held) = (fabric.topology.port_name(port), claim.held);
            tracing::warn!("{name} cannot keep LID {held}, and gets {base}");
        }
        (fabric.topology[port].lid, fabric.topology[port].lmc) = (base.unwrap_or(0), claim.lmc);
        without.extend(base.is_none().then_some(port));
    }
    without
}

/// At protection level 1 a port answers a Get with any key, and hides its own. The remembered key
/// is then the best guess for a Set.
pub(super) fn guess_hidden_keys(fabric: &mut Discovered, port_db: &PortDb) {
    if port_db.m_keys.is_empty() {
        return;
    }
    for port in fabric.nodes.iter_mut().flat_map(|node| node.ports.iter_mut().flatten()) {
        if port.info.m_key_protect_bits() == 1 && port.info.m_key() == 0 {
            port.m_key = port_db.m_keys.get(&port.guid).copied().unwrap_or(port.m_key);
        }
    }
}

/// Notes the key that each port now has. A crash before this is saved leaves each port with
/// either its remembered key or the configured one, and both are tried.
pub(super) fn note_keys(fabric: &Discovered, port_db: &mut PortDb) {
    port_db.m_keys.retain(|guid, _| port_db.lids.contains_key(guid));
    for port in fabric.topology.end_ports().filter_map(|port| fabric.port(port)) {
        match port.m_key {
            0 => port_db.m_keys.remove(&port.guid),
            key => port_db.m_keys.insert(port.guid, key),
        };
    }
}
