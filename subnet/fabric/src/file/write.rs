//! Writes a topology in the record format.

use std::fmt::{self, Display, Formatter};

use mad::NodeKind;
use rustc_hash::FxHashSet;

use crate::{Node, NodeId, PortId, Topology, text};

/// A topology file that this crate and stock ibsim both load.
///
/// Port lines leave out the peer's description, in which ibsim would take any `=` for an option.
pub fn write(topology: &Topology) -> String {
    let mut taken = FxHashSet::default();
    let ids = topology.nodes().map(|(index, node)| {
        // ibsim reserves `#` and `@`, and holds 64 bytes of an id (sim_net.c: `build_nodeid`).
        let plain = |c: char| c.is_ascii_alphanumeric() || " -_.:/".contains(c);
        let mut id = node.id.clone();
        if id.is_empty() || id.len() > 64 || !id.chars().all(plain) {
            id = format!("node-{}", index.0);
        }
        while !taken.insert(id.clone()) {
            id = format!("{id}-{}", index.0);
        }
        id
    });
    File { topology, ids: ids.collect() }.to_string()
}

struct File<'a> {
    topology: &'a Topology,
    ids: Vec<String>,
}

impl Display for File<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(origin) = self.topology.origin {
            let (node, port) = (self.topology[origin.node].guid, self.topology[origin].guid);
            writeln!(f, "# Initiated from node {node:016x} port {port:016x}")?;
        }
        for (id, node) in self.topology.nodes() {
            self.header(f, id, node)?;
            node.cables().try_for_each(|(number, peer)| self.cable(f, id.port(number), peer))?;
        }
        Ok(())
    }
}

impl File<'_> {
    fn header(&self, f: &mut Formatter<'_>, id: NodeId, node: &Node) -> fmt::Result {
        writeln!(f, "\nvendid={:#x}\ndevid={:#x}\nsysimgguid={:#x}", node.vendor_id, node.device_id, node.system_guid)?;
        let management = &node.ports()[0];
        match node.kind {
            NodeKind::Switch => write!(f, "switchguid={:#x}({:x})\nSwitch", node.guid, management.guid)?,
            NodeKind::Adapter => write!(f, "caguid={:#x}\nCa", node.guid)?,
            NodeKind::Router => write!(f, "rtguid={:#x}\nRt", node.guid)?,
        }
        write!(
            f,
            "\t{} \"{}\"\t\t# \"{}\"",
            node.port_count(),
            self.ids[id.index()],
            text::quotable(&node.description)
        )?;
        if node.is_switch() {
            let kind = if node.enhanced_port0 { "enhanced" } else { "base" };
            write!(f, " {kind} port 0 lid {} lmc {}", management.lid, management.lmc)?;
        }
        writeln!(f)
    }

    fn cable(&self, f: &mut Formatter<'_>, local: PortId, peer: PortId) -> fmt::Result {
        let port = &self.topology[local];
        let far = format!("\"{}\"[{}]", self.ids[peer.node.index()], peer.number);
        if self.topology[local.node].is_switch() {
            write!(f, "[{}]\t{far}\t\t#", local.number)?;
        } else {
            write!(f, "[{}]({:x})\t{far}\t\t# lid {} lmc {}", local.number, port.guid, port.lid, port.lmc)?;
        }
        writeln!(f, " \"\" lid {} {}", self.topology[self.topology.end_port(peer)].lid, port.rate)
    }
}
