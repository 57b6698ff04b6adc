//! Following the linear forwarding tables.

use mad::PortState;
use mad::attr::{LinearForwardingTable, SwitchInfo};

use super::{Hop, Tracer};
use crate::query::{Target, payload};

impl Tracer<'_> {
    /// Goes from the end of a directed route to a LID, and returns the last hop. `passed` is shown each hop, with the
    /// port by which the one before was left.
    pub fn unicast(&mut self, from: Target, lid: u16, mut passed: impl FnMut(Option<u8>, &Hop)) -> Result<Hop, String> {
        let mut at = self.hop(from)?;
        let (goal_guid, goal_lid) = match self.hop(Target::at(lid)) {
            Ok(goal) => (Some(goal.node.port_guid()), goal.info.lid()),
            Err(_) if self.force => (None, lid),
            Err(cause) => return Err(format!("{cause}; -f follows the tables regardless")),
        };
        passed(None, &at);
        let mut exit = self.exit(&at, lid)?;
        let mut left_source = false;
        while Some(at.node.port_guid()) != goal_guid && !(self.force && at.info.lid() == goal_lid) {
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
            passed(Some(exit), &at);
            exit = next_exit;
        }
        Ok(at)
    }

    /// The port by which a packet for `lid` leaves, provided that it can pass here at all.
    fn exit(&mut self, at: &Hop, lid: u16) -> Result<u8, String> {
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
            let state = at.info.state().name();
            return Err(format!("the port of \"{}\" is in state {state}, not Active", at.name));
        }
        Ok(exit)
    }
}
