//! Following the linear forwarding tables.

use mad::attr::{LinearForwardingTable, SwitchInfo};
use mad::{PortState, Show};

use super::{Stop, Tracer};
use crate::dump;
use crate::session::payload;
use crate::target::Target;

impl Tracer<'_> {
    /// Walks from a directed route to a LID, and returns the directed route to that.
    pub(super) fn unicast(&mut self, from: Target, lid: u16, shown: bool) -> Result<Target, String> {
        let mut at = self.stop(from)?;
        let (goal_guid, goal_lid) = match self.stop(Target::at(lid)) {
            Ok(goal) => (Some(goal.node.port_guid()), goal.info.lid()),
            Err(_) if self.args.force => (None, lid),
            Err(cause) => return Err(format!("{cause}; -f follows the tables regardless")),
        };
        if shown {
            writeln!(self.out, "{}", at.as_end("From", self.args.brief));
            self.hops.push(at.json(None));
        }
        let mut exit = self.exit(&at, lid)?;
        let mut left_source = false;
        while Some(at.node.port_guid()) != goal_guid && !(self.args.force && at.info.lid() == goal_lid) {
            if exit == 0 || left_source && !at.node.is_switch() {
                return Err(format!(
                    "the tables deliver LID {lid} to \"{}\", which has LID {}",
                    at.name,
                    at.info.lid()
                ));
            }
            at = self.beyond(&at, exit)?;
            left_source = true;
            let next_exit = self.exit(&at, lid)?;
            let port = format!("{{{:#018x}}}[{}]", at.node.port_guid(), at.entry);
            if shown && self.args.brief {
                writeln!(self.out, "[{exit}] -> {port}");
            } else if shown || self.args.common.basic.verbose > 0 {
                writeln!(self.out, "[{exit}] -> {} port {port} {}", at.kind(), at.tail());
            }
            self.hops.extend(shown.then(|| at.json(Some(exit))));
            exit = next_exit;
        }
        if shown {
            writeln!(self.out, "{}", at.as_end("To", self.args.brief));
        }
        Ok(at.route)
    }

    /// The port by which a packet for `lid` leaves, provided that it can pass here at all.
    fn exit(&mut self, at: &Stop, lid: u16) -> Result<u8, String> {
        let (mut exit, mut has_state) = (at.entry, true);
        if at.node.is_switch() {
            let requests = [at.route.get::<SwitchInfo>(0), at.route.get::<LinearForwardingTable>((lid / 64).into())];
            let [switch, block] = self.session.ask_together(requests);
            let unreadable = |cause| format!("the table of switch \"{}\": {cause}", at.name);
            let switch: SwitchInfo = payload(&switch).map_err(unreadable)?;
            exit = payload::<LinearForwardingTable>(&block).map_err(unreadable)?.get(usize::from(lid % 64));
            if exit > at.node.port_count() {
                let top = switch.linear_fdb_top();
                return Err(format!("switch \"{}\" has no route to LID {lid} (entry {exit}, top {top})", at.name));
            }
            has_state = switch.enhanced_port_0();
        }
        if has_state && at.info.state() != PortState::Active {
            let state = dump::words(Show::PortState, at.info.port_state());
            return Err(format!("the port of \"{}\" is in state {state}, not Active", at.name));
        }
        Ok(exit)
    }
}
