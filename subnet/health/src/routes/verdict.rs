//! What `qpzero route` prints. The field names are the JSON keys.

use std::collections::HashMap;
use std::io::{self, Write};

use fabric::{PortId, Topology, text};
use routing::{Report, Routes, Tables};
use serde::Serialize;

/// Hosts that the text names before it counts the rest.
const MOST_NAMES: usize = 3;

#[derive(Serialize)]
pub struct Verdict {
    /// `None` for tables that were only checked.
    engine: Option<&'static str>,
    switches: usize,
    hosts: usize,
    links: usize,
    islands: usize,
    complete: bool,
    loop_free: bool,
    missing_routes: u64,
    missing_host_routes: u64,
    credit_loop: Option<CreditLoop>,
    host_routes: u64,
    mean_hops: f64,
    max_hops: u32,
    mean_link_load: f64,
    max_link_load: u64,
    busiest_link: Option<Link>,
    pub repair: Option<Moves>,
    pub cut_off: Vec<String>,
    problems: Vec<String>,
    pub notices: Vec<String>,
}

#[derive(Serialize)]
struct CreditLoop {
    among_hosts: bool,
    ports: Vec<End>,
}

#[derive(Serialize)]
struct Link {
    from: End,
    to: End,
    rate: String,
}

#[derive(Serialize)]
struct End {
    guid: String,
    description: String,
    port: u8,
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
    moved_entries: usize,
    block_writes: usize,
    max_link_load_before: u64,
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

    pub fn print(&self, json: bool, out: &mut dyn Write) -> io::Result<()> {
        if json {
            serde_json::to_writer_pretty(&mut *out, self)?;
            return writeln!(out);
        }
        writeln!(out, "Fabric:       {} switches, {} host ports, {} links", self.switches, self.hosts, self.links)?;
        writeln!(out, "Engine:       {}", self.engine.unwrap_or("none, the tables were given"))?;
        let Self { host_routes, mean_hops, max_hops, max_link_load, mean_link_load, .. } = self;
        writeln!(
            out,
            "Host routes:  {host_routes}, over {mean_hops} links between switches on average, {max_hops} at most"
        )?;
        if let Some(Link { from, to, rate }) = &self.busiest_link {
            let [from, to] = [from, to].map(|end| format!("\"{}\"[{}]", end.description, end.port));
            writeln!(out, "Busiest link: {max_link_load} host routes (mean {mean_link_load}), {from} to {to}, {rate}")?;
        }
        if let Some(Moves { moved_entries, block_writes, max_link_load_before }) = self.repair {
            writeln!(
                out,
                "Repair:       {moved_entries} entries move, in {block_writes} block writes; the busiest link had {max_link_load_before}"
            )?;
        }
        if !self.cut_off.is_empty() {
            let (named, others) = self.cut_off.split_at(self.cut_off.len().min(MOST_NAMES));
            let others = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
            writeln!(out, "Cut off:      {}{others}", named.join(", "))?;
        }
        self.problems.iter().try_for_each(|problem| writeln!(out, "Problem:      {problem}"))?;
        let reach = match self.complete {
            true if self.cut_off.is_empty() => "every switch and host reaches every LID",
            true => "all that are not cut off reach each other",
            false => "some LIDs cannot be reached",
        };
        writeln!(out, "Verdict:      {reach}; {}", if self.loop_free { "no credit loops" } else { "it can deadlock" })
    }
}
