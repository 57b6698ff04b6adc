//! Judging the routes of a topology offline, also after a failure.

mod files;
mod memory;
mod outage;
mod verdict;

use anyhow::bail;
use fabric::Topology;
use routing::{Options, TableDump, Tables};

pub use files::{read_tables, write_dumps};
pub use memory::check_memory;
pub use outage::Outage;
pub use verdict::{CreditLoop, End, Link, Moves, Verdict};

/// Routes `whole`, repairs those routes if there is an outage, and judges the result.
pub fn judge_engines(
    whole: &Topology,
    outage: Option<&Outage>,
    options: &Options,
) -> anyhow::Result<(Tables, Verdict)> {
    let before = routing::route(whole, options, None)?;
    let Some(Outage { remaining, .. }) = outage else {
        let verdict = Verdict::of_routes(whole, &before);
        return Ok((before.tables, verdict));
    };
    let after = routing::route(remaining, options, Some(&before))?;
    let mut verdict = Verdict::of_routes(remaining, &after);
    verdict.repair = Some(Moves::between(whole, &before, remaining, &after));
    verdict.notices.splice(..0, before.notices.iter().filter(|notice| !after.notices.contains(notice)).cloned());
    Ok((after.tables, verdict))
}

/// Judges tables that were dumped from a fabric.
pub fn judge_tables(topology: &Topology, dump: &TableDump) -> anyhow::Result<(Tables, Verdict)> {
    let dumped: std::collections::HashSet<_> = dump.switches().collect();
    let (found, lacking): (Vec<_>, Vec<_>) = topology.switches().partition(|(_, node)| dumped.contains(&node.guid));
    if found.is_empty() {
        bail!("none of the {} tables is for a switch of this topology; are both of one fabric?", dumped.len());
    }
    let tables = dump.tables(topology);
    let mut verdict = Verdict::new(topology, &routing::verify(topology, &tables));
    verdict.notices.extend(lacking.iter().map(|&(id, _)| format!("no table is given for {}", topology.node_name(id))));
    Ok((tables, verdict))
}
