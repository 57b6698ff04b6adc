//! The text of a topology file (rdma-core infiniband-diags/ibnetdiscover.c).

use std::fmt::{self, Write};

use fabric::text::cleaned;
use mad::NodeKind;

use crate::names::Names;
use crate::scan::chassis::{Board, Chassis, Grouping, Xsigo, xsigo};
use crate::scan::{NodeRef, PortRef, Scan};

pub struct Writer<'a> {
    pub text: String,
    pub names: &'a Names,
    pub grouping: Option<Grouping>,
    full: bool,
}

fn id(node: NodeRef) -> String {
    format!("\"{}-{:016x}\"", node.kind_among(['H', 'S', 'R']), node.guid())
}

impl<'a> Writer<'a> {
    pub fn new(names: &'a Names, full: bool) -> Self {
        Self { text: String::new(), names, grouping: None, full }
    }

    pub fn write_fmt(&mut self, text: fmt::Arguments) {
        // Appending to a string cannot fail.
        let _ = self.text.write_fmt(text);
    }

    pub fn file(&mut self, scan: &Scan, with_hops: bool) {
        let now = chrono::Local::now().format("%a %b %e %T %Y");
        writeln!(self, "#\n# Topology file: generated on {now}\n#");
        if with_hops {
            writeln!(self, "# Reported max hops discovered: {}", scan.hops);
            writeln!(self, "# Total MADs used: {}", scan.queries);
        }
        let origin = scan.origin().info;
        let (node, port) = (origin.node_guid(), origin.port_guid());
        writeln!(self, "# Initiated from node {node:016x} port {port:016x}");

        if let Some(grouping) = &mut self.grouping {
            for (number, chassis) in (1..).zip(std::mem::take(&mut grouping.chassis)) {
                self.chassis(scan, number, &chassis);
            }
            writeln!(self, "\nNon-Chassis Nodes");
        }
        for kind in [NodeKind::Switch, NodeKind::Adapter, NodeKind::Router] {
            for node in scan.nodes_of(kind) {
                if !self.grouping.as_ref().is_some_and(|all| all.places.contains_key(&node.index)) {
                    self.record(node, None, "");
                }
            }
        }
    }

    fn chassis(&mut self, scan: &Scan, number: usize, chassis: &Chassis) {
        match chassis.guid {
            0 => writeln!(self, "\nChassis {number}"),
            guid => writeln!(self, "\nChassis {number} (guid {guid:#x})"),
        }
        let others = chassis.others.iter().map(|index| scan.at(*index));
        let mut host = None;
        for node in others.clone().filter(|node| xsigo(node.guid()) == Some(Xsigo::Host)) {
            if xsigo(chassis.guid).is_some() {
                writeln!(self, "Hostname: {}", host.insert(cleaned(node.description.bytes())));
            }
        }
        let (switches, adapters) = others.partition(|node| node.is_switch());
        let sections: [(_, Vec<_>); 4] = [
            ("Spine Nodes", chassis.spines.values().map(|index| scan.at(*index)).collect()),
            ("Line Nodes", chassis.lines.values().map(|index| scan.at(*index)).collect()),
            ("Chassis Switches", switches),
            ("Chassis CAs", adapters),
        ];
        for (title, nodes) in sections {
            write!(self, "\n# {title}");
            nodes.into_iter().for_each(|node| self.record(node, host.as_deref(), ""));
        }
    }

    /// A node and its cables, with `prefix` before each line.
    pub fn record(&mut self, node: NodeRef, host: Option<&str>, prefix: &str) {
        self.identity(node, host, prefix);
        self.heading(node, prefix);
        node.cables().for_each(|(port, peer)| self.cable(port, peer, prefix));
    }

    /// The lines of ids. `host` names the computer that manages an Xsigo chassis.
    pub fn identity(&mut self, node: NodeRef, host: Option<&str>, prefix: &str) {
        let info = node.info;
        let place = self.grouping.as_ref().and_then(|all| all.places.get(&node.index)).cloned();
        writeln!(self, "\n{prefix}vendid={:#x}\n{prefix}devid={:#x}", info.vendor_id(), info.device_id());
        if info.system_guid() != 0 {
            write!(self, "{prefix}sysimgguid={:#x}", info.system_guid());
        }
        if let Some((number, _)) = &place {
            write!(self, "\t\t# Chassis {number}");
            if let Some(host) = host {
                write!(self, " ({host})");
            }
            let uplink = node.port(1).and_then(PortRef::peer);
            if let Some(uplink) = uplink.filter(|_| xsigo(node.guid()) == Some(Xsigo::Target)) {
                write!(self, " slot {}", uplink.number);
            }
        }
        if info.system_guid() != 0 || place.is_some() {
            writeln!(self);
        }

        write!(self, "{prefix}{}guid={:#x}", node.kind_among(["ca", "switch", "rt"]), node.guid());
        if node.is_switch() {
            write!(self, "({:x})", info.port_guid());
            if self.grouping.is_some() {
                write!(self, "\t# ");
            }
            if let Some((_, Some(slot))) = place {
                let board = match slot.board {
                    Board::Line => "Line",
                    Board::Spine => "Spine",
                    Board::Router => "SRBD",
                };
                write!(self, "{} {board} {} Chip {}", slot.model, slot.number, slot.chip);
            }
        }
        writeln!(self);
    }

    /// The line that opens a node. Stock applies the node-name map here to switches only.
    pub fn heading(&mut self, node: NodeRef, prefix: &str) {
        let kind = node.kind_among(["Ca", "Switch", "Rt"]);
        write!(self, "{prefix}{kind}\t{} {}\t\t# ", node.info.port_count(), id(node));
        if node.is_switch() {
            let port0 = if node.switch.enhanced_port_0() { "enhanced" } else { "base" };
            let (name, (lid, lmc)) = (node.name(self.names), node.switch_lid());
            writeln!(self, "\"{name}\" {port0} port 0 lid {lid} lmc {lmc}");
        } else {
            let manages = self.grouping.is_some() && xsigo(node.guid()) == Some(Xsigo::Host);
            let role = if manages { " (scp)" } else { "" };
            writeln!(self, "\"{}\"{role}", cleaned(node.description.bytes()));
        }
    }

    pub fn cable(&mut self, port: PortRef, peer: PortRef, prefix: &str) {
        let on_switch = port.node.is_switch();
        write!(self, "{prefix}");
        self.end(port, "");
        write!(self, "\t{}", id(peer.node));
        self.end(peer, if on_switch { "" } else { " " });
        write!(self, "\t\t# ");
        if !on_switch {
            write!(self, "lid {} lmc {} ", port.lid, port.lmc);
        }
        let (name, (width, speed)) = (peer.node.name(self.names), port.short_rate());
        write!(self, "\"{name}\" lid {} {width}{speed}", peer.shown_lid());
        if self.full {
            let info = port.info;
            write!(self, " s={} w={} v={}", info.speed_active(), info.width_active(), info.vl_cap());
        }
        match xsigo(peer.guid).filter(|_| on_switch) {
            Some(Xsigo::Target) => writeln!(self, " slot {}", port.number),
            Some(Xsigo::Host) => writeln!(self, " (scp)"),
            _ => writeln!(self),
        }
    }

    fn end(&mut self, port: PortRef, before_guid: &str) {
        write!(self, "[{}]", port.number);
        if self.grouping.is_some() && port.external != 0 {
            write!(self, "[ext {}]", port.external);
        }
        if !port.node.is_switch() {
            write!(self, "{before_guid}({:x}) ", port.guid);
        }
    }

    /// A line of `ibnetdiscover -l`.
    pub fn list(&mut self, node: NodeRef) {
        let name = node.name(self.names);
        writeln!(
            self,
            "{}\t : {:#018x} ports {} devid {:#x} vendid {:#x} \"{name}\"",
            node.kind_among(["Ca", "Switch", "Router"]),
            node.guid(),
            node.info.port_count(),
            node.info.device_id(),
            node.info.vendor_id(),
        );
    }
}
