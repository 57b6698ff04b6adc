//! Following a multicast tree, a level at a time, until the destination is met.

use std::collections::HashSet;

use mad::attr::{MulticastForwardingTable, PortInfo};
use mad::lid::FIRST_MULTICAST;
use mad::physical_state;

use super::{Hop, Tracer};
use crate::query::Target;

/// What a search of a multicast tree meets.
pub enum Event<'a> {
    /// The ports that leave this node are followed next.
    Expanding(&'a Hop),
    NewNode(&'a Hop),
    Destination(&'a Hop),
    /// The tree leads to this switch a second time.
    Loop(&'a Hop),
    /// The search goes on without this branch.
    Unreadable(String),
}

/// Each hop, with the port by which the one before was left.
type Route = Vec<(Option<u8>, Hop)>;

struct Branch {
    hop: Hop,
    /// The index of the branch that this one grows from, and the port there.
    parent: Option<(usize, u8)>,
}

impl Tracer<'_> {
    pub fn multicast(
        &mut self,
        from: Target,
        to: Target,
        mlid: u16,
        mut tell: impl FnMut(Event),
    ) -> Result<Route, String> {
        let index = mlid.checked_sub(FIRST_MULTICAST).ok_or("a multicast LID is 0xc000 or higher")?;
        let goal = self.hop(to)?.node.port_guid();
        let source = self.hop(from)?;
        let unreached = || Err(format!("multicast LID {mlid:#x} does not lead from the source to the destination"));
        if source.node.port_guid() == goal {
            if !source.node.is_switch() || !self.exits(&source, index)?.contains(&0) {
                return unreached();
            }
            return Ok(vec![(None, source)]);
        }

        let mut seen = HashSet::from([source.node.node_guid()]);
        let mut tree = vec![Branch { hop: source, parent: None }];
        let mut level = 0..1;
        while !level.is_empty() {
            for parent in level.clone().rev() {
                let at = tree[parent].hop.clone();
                tell(Event::Expanding(&at));
                let exits = self.onward(&at, parent == 0, index).map_err(|cause| tell(Event::Unreadable(cause)));
                for exit in exits.unwrap_or_default() {
                    let hop = match self.beyond(&at, exit) {
                        Ok(hop) => hop,
                        Err(cause) => {
                            tell(Event::Unreadable(cause));
                            continue;
                        }
                    };
                    if hop.node.port_guid() == goal {
                        tell(Event::Destination(&hop));
                        tree.push(Branch { hop, parent: Some((parent, exit)) });
                        return Ok(route_to_last(&tree));
                    } else if seen.insert(hop.node.node_guid()) {
                        tell(Event::NewNode(&hop));
                        tree.push(Branch { hop, parent: Some((parent, exit)) });
                    } else if hop.node.is_switch() {
                        tell(Event::Loop(&hop));
                    }
                }
            }
            level = level.end..tree.len();
        }
        unreached()
    }

    /// The ports with a link by which a packet leaves.
    fn onward(&mut self, at: &Hop, is_source: bool, index: u16) -> Result<Vec<u8>, String> {
        if !at.node.is_switch() {
            return Ok(if is_source { vec![at.entry] } else { Vec::new() });
        }
        let mut exits = self.exits(at, index)?;
        exits.retain(|exit| *exit != 0 && (is_source || *exit != at.entry));
        let ports = self.session.get_each::<PortInfo>(&at.route, exits.iter().map(|exit| u32::from(*exit)));
        let mut linked =
            ports.iter().map(|port| port.as_ref().is_ok_and(|port| port.physical_state() == physical_state::LINK_UP));
        exits.retain(|_| linked.next() == Some(true));
        Ok(exits)
    }

    /// The ports in a switch's entry for the multicast LID with this index.
    fn exits(&mut self, at: &Hop, index: u16) -> Result<Vec<u8>, String> {
        let count = at.node.port_count();
        let modifiers = (0..=u32::from(count / 16)).map(|part| part << 28 | u32::from(index / 32));
        let parts = self.session.get_each::<MulticastForwardingTable>(&at.route, modifiers);
        let parts = parts.into_iter().collect::<Result<Vec<_>, _>>();
        let parts = parts.map_err(|cause| format!("the multicast table of switch \"{}\": {cause}", at.name))?;
        let has = |port: &u8| parts[usize::from(port / 16)].get(usize::from(index % 32)) >> (port % 16) & 1 != 0;
        Ok((0..=count).filter(has).collect())
    }
}

/// The hops from the root to the last branch.
fn route_to_last(tree: &[Branch]) -> Route {
    let branches = std::iter::successors(tree.last(), |branch| Some(&tree[branch.parent?.0]));
    let mut route: Route = branches.map(|branch| (branch.parent.map(|(_, exit)| exit), branch.hop.clone())).collect();
    route.reverse();
    route
}
