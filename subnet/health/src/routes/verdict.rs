//! How good a set of routes is. The field names are the JSON keys.

use std::collections::HashMap;

use fabric::{PortId, Topology, text};
use routing::{Report, Routes, Tables};
use serde::Serialize;

#[derive(Serialize)]
pub struct Verdict {
    /// `None` for tables that were only checked.
    pub engine: Option<&'static str>,
    pub switches: usize,
    pub hosts: usize,
    pub links: usize,
    pub islands: usize,
    pub complete: bool,
    pub loop_free: bool,
    pub missing_routes: u64,
    pub missing_host_routes: u64,
    pub credit_loop: Option<CreditLoop>,
    pub host_routes: u64,
    pub mean_hops: f64,
    pub max_hops: u32,
    pub mean_link_load: f64,
    pub max_link_load: u64,
    pub busiest_link: Option<Link>,
    pub repair: Option<Moves>,
    pub cut_off: Vec<String>,
    pub problems: Vec<String>,
    pub notices: Vec<String>,
}

#[derive(Serialize)]
pub struct CreditLoop {
    pub among_hosts: bool,
    pub ports: Vec<End>,
}

#[derive(Serialize)]
pub struct Link {
    pub from: End,
    pub to: End,
    pub rate: String,
}

#[derive(Serialize)]
pub struct End {
    pub guid: String,
    pub description: String,
    pub port: u8,
}

impl End {
    fn new(topology: &Topology, port: PortId) -> Self {
        let node = &topology[port.node];
        Self {
            guid: format!("{:#018x}", node.guid),
            description: text::printable(&node.description).into(),
            port: port.number,
        }
    }
}

/// What repairing the routes of the whole fabric takes.
#[derive(Serialize)]
pub struct Moves {
    pub moved_entries: usize,
    pub block_writes: usize,
    pub max_link_load_before: u64,
}

impl Moves {
    pub fn between(whole: &Topology, before: &Routes, remaining: &Topology, after: &Routes) -> Self {
        let old_ids: HashMap<_, _> = whole.switches().map(|(id, node)| (node.guid, id)).collect();
        let mut installed = Tables::new(remaining);
        let mut moved_entries = 0;
        for (switch, node) in remaining.switches() {
            let old = before.tables.table(old_ids[&node.guid]);
            let pairs = old.iter().zip(after.tables.table(switch));
            moved_entries += pairs.filter(|&(old, new)| old != new && *new != routing::NO_ROUTE).count();
            installed.set_table(switch, old.to_vec());
        }
        Self {
            moved_entries,
            block_writes: routing::ordered_writes(remaining, &installed, &after.tables).iter().map(Vec::len).sum(),
            max_link_load_before: routing::verify(whole, &before.tables).busiest_link().map_or(0, |(_, load)| load),
        }
    }
}

impl Verdict {
    pub fn of_routes(topology: &Topology, routes: &Routes) -> Self {
        // A loop that only multicast closes is not among the report's problems.
        let report = routing::verify(topology, &routes.tables);
        let warnings = routes.warnings.iter().filter(|_| report.is_sound());
        Self {
            engine: Some(routes.engine.name()),
            notices: routes.notices.iter().chain(warnings).cloned().collect(),
            ..Self::new(topology, &report)
        }
    }

    pub fn new(topology: &Topology, report: &Report) -> Self {
        let busiest = report.busiest_link();
        let link = |(port, _)| {
            let to = End::new(topology, topology.peer(port)?);
            Some(Link { from: End::new(topology, port), to, rate: topology[port].rate.to_string() })
        };
        let total_load: u64 = report.link_loads.iter().map(|&(_, load)| load).sum();
        let split = (report.islands > 1)
            .then(|| format!("the fabric is in {} parts, which cannot reach each other", report.islands));
        let rounded = |value: f64| (value * 100.0).round() / 100.0;
        Self {
            engine: None,
            switches: topology.switches().count(),
            hosts: topology.end_ports().filter(|port| port.number != 0).count(),
            links: topology.links().count(),
            islands: report.islands,
            complete: report.missing_routes == 0 && split.is_none(),
            loop_free: report.credit_loops.is_empty(),
            missing_routes: report.missing_routes,
            missing_host_routes: report.missing_host_routes,
            credit_loop: report.credit_loops.first().map(|found| CreditLoop {
                among_hosts: found.among_hosts,
                ports: found.ports.iter().map(|&port| End::new(topology, port)).collect(),
            }),
            host_routes: report.host_routes,
            mean_hops: rounded(report.mean_host_route()),
            max_hops: report.longest_host_route,
            mean_link_load: rounded(total_load as f64 / report.link_loads.len().max(1) as f64),
            max_link_load: busiest.map_or(0, |(_, load)| load),
            busiest_link: busiest.and_then(link),
            repair: None,
            cut_off: Vec::new(),
            problems: split.into_iter().chain(report.problems(topology)).collect(),
            notices: Vec::new(),
        }
    }

    pub fn is_fine(&self) -> bool {
        self.problems.is_empty() && self.cut_off.is_empty()
    }
}
