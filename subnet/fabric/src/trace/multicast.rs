//! Following a multicast tree, a level at a time, until the destination is met.

use std::collections::HashSet;

use mad::attr::{MulticastForwardingTable, PortInfo};
use mad::lid::FIRST_MULTICAST;
use mad::physical_state;

use super::{Stop, Tracer};
use crate::target::Target;

struct Branch {
    stop: Stop,
    /// The index of the branch that this one grows from, and the port there.
    parent: Option<(usize, u8)>,
}

impl Tracer<'_> {
    pub(super) fn multicast(&mut self, from: Target, to: Target, mlid: u16) -> Result<(), String> {
        let index = mlid.checked_sub(FIRST_MULTICAST).ok_or("a multicast LID is 0xc000 or higher")?;
        let goal = self.stop(to)?.node.port_guid();
        let source = self.stop(from)?;
        let unreached = || Err(format!("multicast LID {mlid:#x} does not lead from the source to the destination"));
        if source.node.port_guid() == goal {
            if !source.node.is_switch() || !self.exits(&source, index)?.contains(&0) {
                return unreached();
            }
            self.print_branch(&[Branch { stop: source, parent: None }]);
            return Ok(());
        }

        let mut seen = HashSet::from([source.node.node_guid()]);
        let mut tree = vec![Branch { stop: source, parent: None }];
        let mut level = 0..1;
        while !level.is_empty() {
            for parent in level.clone().rev() {
                let at = tree[parent].stop.clone();
                self.narrate(&at, "processing");
                for exit in self.onward(&at, parent == 0, index) {
                    let stop = match self.beyond(&at, exit) {
                        Ok(stop) => stop,
                        Err(cause) => {
                            self.out.warn(cause);
                            continue;
                        }
                    };
                    if stop.node.port_guid() == goal {
                        self.narrate(&stop, "found target");
                        tree.push(Branch { stop, parent: Some((parent, exit)) });
                        self.print_branch(&tree);
                        return Ok(());
                    } else if seen.insert(stop.node.node_guid()) {
                        self.narrate(&stop, "new remote");
                        tree.push(Branch { stop, parent: Some((parent, exit)) });
                    } else if stop.node.is_switch() {
                        let line = stop.as_end("ERR: circle discovered at", false);
                        writeln!(self.out, "{line}");
                        self.out.warn(format_args!("the multicast tree has a loop at \"{}\"", stop.name));
                    }
                }
            }
            level = level.end..tree.len();
        }
        unreached()
    }

    fn narrate(&mut self, stop: &Stop, event: &str) {
        if let verbose @ 1.. = self.args.common.basic.verbose {
            writeln!(self.out, "{}", stop.as_end(event, verbose == 1));
        }
    }

    /// The ports with a link by which a packet leaves.
    fn onward(&mut self, at: &Stop, is_source: bool, index: u16) -> Vec<u8> {
        if !at.node.is_switch() {
            return if is_source { vec![at.entry] } else { Vec::new() };
        }
        let mut exits = self.exits(at, index).map_err(|cause| self.out.warn(cause)).unwrap_or_default();
        exits.retain(|exit| *exit != 0 && (is_source || *exit != at.entry));
        let ports = self.session.get_each::<PortInfo>(&at.route, exits.iter().map(|exit| u32::from(*exit)));
        let mut linked =
            ports.iter().map(|port| port.as_ref().is_ok_and(|port| port.physical_state() == physical_state::LINK_UP));
        exits.retain(|_| linked.next() == Some(true));
        exits
    }

    /// The ports in a switch's entry for the multicast LID with this index.
    fn exits(&mut self, at: &Stop, index: u16) -> Result<Vec<u8>, String> {
        let count = at.node.port_count();
        let modifiers = (0..=u32::from(count / 16)).map(|part| part << 28 | u32::from(index / 32));
        let parts = self.session.get_each::<MulticastForwardingTable>(&at.route, modifiers);
        let parts = parts.into_iter().collect::<Result<Vec<_>, _>>();
        let parts = parts.map_err(|cause| format!("the multicast table of switch \"{}\": {cause}", at.name))?;
        let has = |port: &u8| parts[usize::from(port / 16)].get(usize::from(index % 32)) >> (port % 16) & 1 != 0;
        Ok((0..=count).filter(has).collect())
    }

    /// Prints the way from the root to the last branch.
    fn print_branch(&mut self, tree: &[Branch]) {
        let mut way: Vec<_> = std::iter::successors(tree.last(), |branch| Some(&tree[branch.parent?.0])).collect();
        way.reverse();
        let end =
            |stop: &Stop| format!("{} {:#x} port {} {}", stop.kind(), stop.node.node_guid(), stop.entry, stop.tail());
        for Branch { stop, parent } in &way {
            let (kind, guid, entry) = (stop.kind(), stop.node.node_guid(), stop.entry);
            match parent {
                None => writeln!(self.out, "From {}", end(stop)),
                Some((_, exit)) if self.args.brief => {
                    writeln!(self.out, "[{exit}] -> {kind} {{{guid:#018x}}}[{entry}]")
                }
                Some((_, exit)) => {
                    writeln!(
                        self.out,
                        "[{exit}] -> {kind} {guid:#x}[{entry}] lid {} \"{}\"",
                        stop.info.lid(),
                        stop.name
                    );
                }
            }
            self.hops.push(stop.json(parent.map(|(_, exit)| exit)));
        }
        way.last().into_iter().for_each(|last| writeln!(self.out, "To {}", end(&last.stop)));
    }
}
