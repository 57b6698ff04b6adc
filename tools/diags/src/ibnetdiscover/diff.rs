//! `ibnetdiscover --diff`: the lines of a topology file that went (`<`) or came (`>`).

use mad::NodeKind;

use super::topology::Writer;
use crate::output::Output;
use crate::scan::{NodeRef, PortRef, Scan, Side, difference};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Check {
    Sw,
    Ca,
    Router,
    Port,
    Lid,
    Nodedesc,
}

pub fn write(writer: &mut Writer, old: &Scan, new: &Scan, checks: &[Check], out: &mut Output) {
    out.list("differences");
    let mut diff = Diff { writer, checks, out };
    let kinds = [(Check::Sw, NodeKind::Switch), (Check::Ca, NodeKind::Adapter), (Check::Router, NodeKind::Router)];
    for (_, kind) in kinds.into_iter().filter(|(check, _)| checks.contains(check)) {
        for node in old.nodes_of(kind) {
            match new.node(node.guid()) {
                Some(now) => diff.compare(node, now),
                None => diff.alone(Side::Old, node),
            }
        }
        for node in new.nodes_of(kind).filter(|node| old.node(node.guid()).is_none()) {
            diff.alone(Side::New, node);
        }
    }
}

struct Diff<'a, 'b> {
    writer: &'a mut Writer<'b>,
    checks: &'a [Check],
    out: &'a mut Output,
}

impl Diff<'_, '_> {
    fn checks(&self, check: Check) -> bool {
        self.checks.contains(&check)
    }

    fn note(&mut self, side: Side, node: NodeRef, port: Option<PortRef>) {
        self.out.push("differences", || difference(side, node, port, self.writer.names));
    }

    fn alone(&mut self, side: Side, node: NodeRef) {
        self.writer.record(node, None, side.prefix());
        self.note(side, node, None);
    }

    fn compare(&mut self, old: NodeRef, new: NodeRef) {
        if ![Check::Port, Check::Lid, Check::Nodedesc].into_iter().any(|check| self.checks(check)) {
            return;
        }
        let both = [(Side::Old, old), (Side::New, new)];
        let renamed = self.checks(Check::Lid) && old.switch_lid().0 != new.switch_lid().0
            || self.checks(Check::Nodedesc) && old.description != new.description;
        let resized = old.info.port_count() != new.info.port_count();
        let numbers = (1..=old.info.port_count()).filter(|_| !resized);
        let changed = numbers.filter(|number| self.differ(old.port(*number), new.port(*number)));
        let cables: Vec<_> = changed
            .flat_map(|number| both.map(|(side, node)| Some((side, node.port(number)?))))
            .filter_map(|end| end.and_then(|(side, port)| Some((side, port, port.peer()?))))
            .collect();
        if !renamed && !resized && cables.is_empty() {
            return;
        }

        self.writer.identity(old, None, "");
        if renamed {
            both.iter().for_each(|(side, node)| self.writer.heading(*node, side.prefix()));
        } else {
            self.writer.heading(old, "");
        }
        for (side, node) in both.into_iter().filter(|_| renamed || resized) {
            if resized {
                writeln!(self.writer, "{}numports = {}", side.prefix(), node.info.port_count());
            }
            self.note(side, node, None);
        }
        for (side, port, peer) in cables {
            self.writer.cable(port, peer, side.prefix());
            self.note(side, port.node, Some(port));
        }
    }

    fn differ(&self, old: Option<PortRef>, new: Option<PortRef>) -> bool {
        let Some((old, new)) = old.zip(new) else { return self.checks(Check::Port) };
        let recabled = match (old.peer(), new.peer()) {
            (Some(before), Some(now)) => {
                before.guid != now.guid
                    || self.checks(Check::Lid) && before.lid != now.lid
                    || self.checks(Check::Nodedesc) && before.node.description != now.node.description
            }
            _ => true,
        };
        self.checks(Check::Port) && (recabled || old.guid != new.guid) || self.checks(Check::Lid) && old.lid != new.lid
    }
}
