//! What `qpzero route` prints.

use std::io::{self, Write};

use health::routes::{Link, Moves, Verdict};

/// Hosts that the text names before it counts the rest.
const MOST_NAMES: usize = 3;

pub fn print(verdict: &Verdict, json: bool, out: &mut dyn Write) -> io::Result<()> {
    if json {
        serde_json::to_writer_pretty(&mut *out, verdict)?;
        return writeln!(out);
    }
    writeln!(
        out,
        "Fabric:       {} switches, {} host ports, {} links",
        verdict.switches, verdict.hosts, verdict.links
    )?;
    writeln!(out, "Engine:       {}", verdict.engine.unwrap_or("none, the tables were given"))?;
    let Verdict { host_routes, mean_hops, max_hops, max_link_load, mean_link_load, .. } = verdict;
    writeln!(
        out,
        "Host routes:  {host_routes}, over {mean_hops} links between switches on average, {max_hops} at most"
    )?;
    if let Some(Link { from, to, rate }) = &verdict.busiest_link {
        let [from, to] = [from, to].map(|end| format!("\"{}\"[{}]", end.description, end.port));
        writeln!(out, "Busiest link: {max_link_load} host routes (mean {mean_link_load}), {from} to {to}, {rate}")?;
    }
    if let Some(Moves { moved_entries, block_writes, max_link_load_before }) = verdict.repair {
        writeln!(
            out,
            "Repair:       {moved_entries} entries move, in {block_writes} block writes; the busiest link had {max_link_load_before}"
        )?;
    }
    if !verdict.cut_off.is_empty() {
        let (named, others) = verdict.cut_off.split_at(verdict.cut_off.len().min(MOST_NAMES));
        let others = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        writeln!(out, "Cut off:      {}{others}", named.join(", "))?;
    }
    verdict.problems.iter().try_for_each(|problem| writeln!(out, "Problem:      {problem}"))?;
    let coverage = match verdict.complete {
        true if verdict.cut_off.is_empty() => "every switch and host reaches every LID",
        true => "all that are not cut off reach each other",
        false => "some LIDs cannot be reached",
    };
    writeln!(out, "Verdict:      {coverage}; {}", if verdict.loop_free { "no credit loops" } else { "it can deadlock" })
}
