//! Following the switches' own tables from one port to another.
//!
//! The trace goes by directed route, so it does not depend on the tables that it examines.

mod multicast;
mod unicast;

use mad::attr::{NodeDescription, NodeInfo, PortInfo};

use crate::query::{Answer, Session, Target, payload};
pub use multicast::Event;

/// A port on the way.
#[derive(Clone)]
pub struct Hop {
    pub route: Target,
    pub node: NodeInfo,
    /// Of port 0 on a switch.
    pub info: PortInfo,
    pub name: String,
    /// The port by which a packet enters.
    pub entry: u8,
}

/// Names a node, given its GUID and description.
pub type Namer = Box<dyn Fn(u64, &NodeDescription) -> String>;

pub struct Tracer<'a> {
    pub session: Session<'a>,
    pub name: Namer,
    /// Follows the linear tables even if the destination does not answer.
    pub force: bool,
}

impl Tracer<'_> {
    fn hop(&mut self, route: Target) -> Result<Hop, String> {
        let requests = [route.get::<NodeInfo>(0), route.get::<NodeDescription>(0), route.get::<PortInfo>(0)];
        let [node, description, info] = self.session.ask_together(requests);
        let read = || -> Answer<Hop> {
            let node: NodeInfo = payload(&node)?;
            let name = (self.name)(node.node_guid(), &payload(&description)?);
            Ok(Hop { route, node, info: payload(&info)?, name, entry: node.local_port() })
        };
        read().map_err(|cause| format!("the port at {route}: {cause}"))
    }

    /// The port at the other end of the cable in `exit`.
    fn beyond(&mut self, from: &Hop, exit: u8) -> Result<Hop, String> {
        match from.route.back().filter(|_| !from.node.is_switch()) {
            // A route does not continue through an adapter, so the way on from a distant one is back.
            Some((back, entry)) => Ok(Hop { entry, ..self.hop(back)? }),
            None => self.hop(from.route.then(exit, 0).ok_or("the route is longer than 63 hops: the tables loop")?),
        }
    }
}
