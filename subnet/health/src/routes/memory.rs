//! Whether a fabric's forwarding tables can be held, which is asked before any is made.

use anyhow::ensure;
use fabric::Topology;
use routing::MOST_ENTRIES;

/// The engines hold several copies of the tables. With a failure to repair, 3.5 bytes were measured for an entry.
const BYTES_PER_ENTRY: usize = 5;

/// The topology's ports must have their LIDs.
pub fn check_memory(topology: &Topology) -> anyhow::Result<()> {
    let switches = topology.switches().count();
    let top_lid = topology.end_ports().flat_map(|port| topology[port].lids()).max().unwrap_or(0);
    let entries = switches * usize::from(top_lid);
    let tables = format!("the tables of {switches} switches with LIDs up to {top_lid}");
    ensure!(entries <= MOST_ENTRIES, "{tables} have {entries} entries, and the limit is {MOST_ENTRIES}");
    // An allocation that fails inside an engine would abort the process. This one touches no page.
    let (mut trial, bytes) = (Vec::<u8>::new(), entries * BYTES_PER_ENTRY);
    let is_granted = trial.try_reserve_exact(bytes).is_ok();
    std::hint::black_box(trial);
    ensure!(is_granted, "{tables} need {} MiB, which is beyond this process's limit on memory", bytes >> 20);
    Ok(())
}
