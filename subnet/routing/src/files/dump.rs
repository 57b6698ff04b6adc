//! Dumps in OpenSM's formats (osm_dump.c), which `ibdmchk` and the `file` engine read.

use std::io::{self, Write};

use fabric::{NodeId, PortId, Topology, text};
use mad::{NodeKind, Speed};
use rustc_hash::FxHashMap;

use crate::{MulticastTree, NO_ROUTE, Tables};

/// The names that OpenSM gives the files.
pub const SUBNET_LIST: &str = "opensm-subnet.lst";
pub const FDBS: &str = "opensm.fdbs";
pub const LFTS: &str = "opensm-lfts.dump";
pub const MULTICAST: &str = "opensm.mcfdbs";

/// Every link from both ends (`dump_topology_node`). The topology's origin is marked as the manager.
pub fn subnet_list(topology: &Topology, out: &mut dyn Write) -> io::Result<()> {
    // Formatting is most of the cost, and a switch's ports differ only in their numbers.
    let mut starts = FxHashMap::default();
    let mut rates = FxHashMap::default();
    for (id, node) in topology.nodes() {
        for (number, peer) in node.cables() {
            for (port, vendor_digits) in [(id.port(number), 6), (peer, 8)] {
                let start = starts.entry((topology.end_port(port), vendor_digits));
                out.write_all(start.or_insert_with(|| link_end(topology, port, vendor_digits)).as_bytes())?;
                write!(out, "{:02X} }} ", port.number)?;
            }
            let rate = topology[peer].rate;
            let end = rates.entry(rate).or_insert_with(|| {
                let speed = match rate.speed {
                    Speed::Fdr10 => "FDR10".to_owned(),
                    speed => (f64::from(speed.lane_mbps()) / 1000.0).to_string(),
                };
                format!("PHY={}x LOG=ACT SPD={speed}\n", rate.width.lanes())
            });
            out.write_all(end.as_bytes())?;
        }
    }
    Ok(())
}

/// One end of a link, up to its port's number.
fn link_end(topology: &Topology, port: PortId, vendor_digits: usize) -> String {
    let (node, addressed) = (&topology[port.node], topology.end_port(port));
    let kind = match node.kind {
        NodeKind::Switch => "SW",
        NodeKind::Adapter => "CA",
        NodeKind::Router => "Rt",
    };
    format!(
        "{{ {kind}{} Ports:{:02X} SystemGUID:{:016x} NodeGUID:{:016x} PortGUID:{:016x} VenID:{:0vendor_digits$X} \
         DevID:{:04X} Rev:00000000 {{{}}} LID:{:04X} PN:",
        if topology.origin == Some(addressed) { "-SM" } else { "" },
        node.port_count(),
        node.system_guid,
        node.guid,
        topology[port].guid,
        node.vendor_id,
        node.device_id,
        text::printable(&node.description).replace('{', "(").replace('}', ")"),
        topology[addressed].lid,
    )
}

/// The end port that has each LID.
fn owners(topology: &Topology, tables: &Tables) -> Vec<Option<PortId>> {
    let mut owners = vec![None; usize::from(tables.top_lid()) + 1];
    for port in topology.end_ports() {
        for lid in topology[port].lids() {
            if let Some(owner) = owners.get_mut(usize::from(lid)) {
                *owner = Some(port);
            }
        }
    }
    owners
}

/// The tables with the owner of each LID (`dump_ucast_lfts`).
pub fn lfts(topology: &Topology, tables: &Tables, out: &mut dyn Write) -> io::Result<()> {
    let describe = |port: PortId| {
        let node = &topology[port.node];
        let kind = match node.kind {
            NodeKind::Switch => "Switch",
            NodeKind::Adapter => "Channel Adapter",
            NodeKind::Router => "Router",
        };
        format!("{kind} portguid {:#018x}: '{}'", topology[port].guid, text::printable(&node.description))
    };
    let owners: Vec<_> = owners(topology, tables).into_iter().map(|owner| owner.map(describe)).collect();
    let top = tables.top_lid();
    for (switch, node) in topology.switches() {
        let (lid, name) = (node.ports()[0].lid, text::printable(&node.description));
        writeln!(out, "Unicast lids [0-{top}] of switch Lid {lid} guid {:#018x} ('{name}'):", node.guid)?;
        for (lid, (&port, owner)) in tables.table(switch).iter().zip(&owners).enumerate() {
            if port != NO_ROUTE {
                writeln!(out, "{lid:#06x} {port:03} # {}", owner.as_deref().unwrap_or("unknown node and type"))?;
            }
        }
        writeln!(out, "{top} lids dumped")?;
    }
    Ok(())
}

/// The tables with the length of each route, and whether a shorter one exists (`dump_ucast_routes`).
pub fn fdbs(topology: &Topology, tables: &Tables, out: &mut dyn Write) -> io::Result<()> {
    let owners = owners(topology, tables);
    let switch_count = topology.switches().count();
    for (switch, node) in topology.switches() {
        writeln!(out, "dump_ucast_routes: Switch {:#018x}\nLID    : Port : Hops : Optimal", node.guid)?;
        let shortest = shortest_from(topology, switch);
        for (lid, owner) in (0..=u16::MAX).zip(&owners).skip(1) {
            let port = tables.port(switch, lid);
            write!(out, "0x{lid:04X} : ")?;
            let Some(owner) = owner.filter(|_| port != NO_ROUTE) else {
                writeln!(out, "UNREACHABLE")?;
                continue;
            };
            let onward = |at: &PortId| {
                topology.peer(at.node.port(tables.port(at.node, lid))).map(|peer| topology.end_port(peer))
            };
            let hops =
                std::iter::successors(Some(switch.port(0)), onward).take(switch_count + 1).position(|at| at == owner);
            let best = match topology.peer(owner) {
                None => shortest[owner.node.index()],
                Some(last) => shortest[last.node.index()].map(|(hops, first)| (hops + 1, first)),
            };
            match hops.zip(best) {
                None => writeln!(out, "{port:03}  : HOPS UNKNOWN")?,
                Some((hops, (best, _))) if hops == best => writeln!(out, "{port:03}  : {hops:02}   : yes")?,
                Some((hops, (best, first))) => {
                    writeln!(out, "{port:03}  : {hops:02}   : No {best} hop path possible via port {first}!")?;
                }
            }
        }
    }
    Ok(())
}

/// For each switch, its distance from `start` and the port of `start` that leads there.
fn shortest_from(topology: &Topology, start: NodeId) -> Vec<Option<(usize, u8)>> {
    let mut shortest = vec![None; topology.len()];
    shortest[start.index()] = Some((0, 0));
    let mut queue = std::collections::VecDeque::from([(start, 0, None)]);
    while let Some((switch, hops, first)) = queue.pop_front() {
        for (number, peer) in topology[switch].cables() {
            if topology[peer.node].is_switch() && shortest[peer.node.index()].is_none() {
                let first = first.unwrap_or(number);
                shortest[peer.node.index()] = Some((hops + 1, first));
                queue.push_back((peer.node, hops + 1, Some(first)));
            }
        }
    }
    shortest
}

/// The ports of each multicast LID (`dump_mcast_routes`).
pub fn multicast(topology: &Topology, groups: &[(u16, &MulticastTree)], out: &mut dyn Write) -> io::Result<()> {
    for (switch, node) in topology.switches() {
        let mut entries = groups.iter().filter_map(|(lid, tree)| Some((lid, tree.get(&switch)?))).peekable();
        if entries.peek().is_some() {
            writeln!(out, "\nSwitch {:#018x}\nLID    : Out Port(s)", node.guid)?;
        }
        for (lid, ports) in entries {
            write!(out, "0x{lid:04X} :")?;
            ports.iter().try_for_each(|port| write!(out, " 0x{port:03X} "))?;
            writeln!(out)?;
        }
    }
    Ok(())
}
