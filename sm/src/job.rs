//! Routing, as a piece of work that can leave the manager's thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use fabric::NodeId;
use fabric::discovery::Discovered;
use routing::{Options, Routes, Tables};

use crate::program::Routed;
use crate::subnet::Subnet;

pub(crate) struct RoutingJob {
    fabric: Arc<Discovered>,
    options: Options,
    earlier: Option<Arc<Routes>>,
    /// Whether to keep the earlier routes wherever they still work.
    repair: bool,
    /// For each node whose table is known, its id in the earlier routes.
    installed: Vec<Option<NodeId>>,
}

impl RoutingJob {
    pub fn new(subnet: &Subnet, options: &Options, repair: bool) -> Self {
        let installed = subnet.nodes.iter().map(|node| node.routed_as.filter(|_| node.unicast_known));
        Self {
            fabric: subnet.fabric.clone(),
            options: options.clone(),
            earlier: subnet.routes.clone(),
            repair,
            installed: installed.collect(),
        }
    }

    /// Routes, verifies and orders the writes. Not even a panic in an engine stops the manager.
    pub fn run(self) -> Result<Routed, String> {
        catch_unwind(AssertUnwindSafe(|| self.route())).unwrap_or_else(|_| Err("the engine crashed".into()))
    }

    fn route(&self) -> Result<Routed, String> {
        let topology = &self.fabric.topology;
        let previous = self.earlier.as_deref().filter(|_| self.repair);
        let routes = routing::route(topology, &self.options, previous);
        let routes = Arc::new(routes.map_err(|error| error.to_string())?);
        let any_known = self.installed.iter().any(Option::is_some);
        let Some(earlier) = self.earlier.as_ref().filter(|_| any_known) else {
            return Ok(Routed { routes, waves: Vec::new(), moved: 0 });
        };
        // Switches that may hold anything get their whole table before the first wave.
        let mut installed = Tables::new(topology);
        for (id, _) in topology.switches() {
            match self.installed[id.index()] {
                Some(old) => installed.share_table(id, &earlier.tables, old),
                None => installed.share_table(id, &routes.tables, id),
            }
        }
        let waves = routing::ordered_writes(topology, &installed, &routes.tables);
        let moved = installed.moved_entries(&routes.tables);
        Ok(Routed { routes, waves, moved })
    }
}
