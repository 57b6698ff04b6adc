//! Checks tables. It shares only the topology and the tables with the engines, and knows nothing of how they work.

mod channels;
mod proof;
mod report;
mod trace;

use fabric::Topology;
use rayon::prelude::*;

pub(crate) use proof::Proof;
pub use proof::is_sound;
pub use report::{CreditLoop, MissingRoute, Report};

use crate::{BLOCK_SIZE, MulticastTree, Tables};
use channels::{Channels, Dependencies};
use trace::{Findings, Tracer};

/// Which traffic shares the buffers of which virtual lane.
#[derive(Clone, Copy, Debug)]
pub struct VlUsage<'a> {
    /// The lanes that unicast traffic uses. It keeps its lane from end to end.
    pub unicast: &'a [u8],
    /// Each multicast tree with its lane.
    pub multicast: &'a [(u8, &'a MulticastTree)],
}

const UNICAST_ALONE: VlUsage<'_> = VlUsage { unicast: &[0], multicast: &[] };

/// Follows the route from every switch and host to every LID, all on lane 0.
pub fn verify(topology: &Topology, tables: &Tables) -> Report {
    verify_lanes(topology, tables, UNICAST_ALONE)
}

/// [`verify`], with multicast trees, looking for a credit loop in each lane.
pub fn verify_lanes(topology: &Topology, tables: &Tables, lanes: VlUsage<'_>) -> Report {
    let channels = Channels::new(topology);
    report(topology, &channels, &follow_all(topology, &channels, tables), lanes)
}

/// [`verify`], and the credit loop that multicast on `tree` would add to tables that have none.
pub(crate) fn verify_with_tree(
    topology: &Topology,
    tables: &Tables,
    tree: &MulticastTree,
) -> (Report, Option<CreditLoop>) {
    let channels = Channels::new(topology);
    let found = follow_all(topology, &channels, tables);
    let report = report(topology, &channels, &found, UNICAST_ALONE);
    let lanes = VlUsage { multicast: &[(0, tree)], ..UNICAST_ALONE };
    let added = credit_loops(topology, &channels, &found, lanes).pop().filter(|_| report.credit_loops.is_empty());
    (report, added)
}

fn follow_all(topology: &Topology, channels: &Channels, tables: &Tables) -> Findings {
    let mut targets: Vec<_> =
        topology.end_ports().flat_map(|port| topology[port].lids().map(move |lid| (lid, port))).collect();
    targets.sort_unstable();
    let block_of = |lid: u16| lid / BLOCK_SIZE as u16;
    let blocks: Vec<_> = targets.chunk_by(|a, b| block_of(a.0) == block_of(b.0)).collect();
    let share = blocks.len().div_ceil(4 * rayon::current_num_threads()).max(4);
    blocks
        .par_chunks(share)
        .map(|blocks| {
            let mut tracer = Tracer::new(topology, channels);
            blocks.iter().for_each(|targets| tracer.follow_block(tables, block_of(targets[0].0), targets));
            tracer.findings
        })
        .reduce_with(Findings::merge)
        .unwrap_or_else(|| Findings::new(channels))
}

fn report(topology: &Topology, channels: &Channels, found: &Findings, lanes: VlUsage<'_>) -> Report {
    Report {
        islands: channels.island_count,
        missing_routes: found.missing_routes,
        missing_host_routes: found.missing_host_routes,
        host_routes: found.host_routes,
        longest_host_route: found.longest_host_route,
        credit_loops: credit_loops(topology, channels, found, lanes),
        link_loads: channels.between_switches().map(|channel| (channels.port(channel), found.loads[channel])).collect(),
        missing: found.examples.clone(),
    }
}

fn credit_loops(topology: &Topology, channels: &Channels, found: &Findings, lanes: VlUsage<'_>) -> Vec<CreditLoop> {
    let mut in_use: Vec<u8> =
        lanes.multicast.iter().map(|&(lane, _)| lane).chain(lanes.unicast.iter().copied()).collect();
    in_use.sort_unstable();
    in_use.dedup();
    let in_lane = |lane: u8| {
        let cycle_with = |unicast: &Dependencies| {
            let mut all = if lanes.unicast.contains(&lane) { unicast.clone() } else { Dependencies::new(channels) };
            lanes
                .multicast
                .iter()
                .filter(|group| group.0 == lane)
                .for_each(|(_, tree)| all.add_tree(channels, topology, tree));
            all.cycle(channels)
        };
        let any = cycle_with(&found.dependencies)?;
        let among_hosts = cycle_with(&found.host_dependencies);
        Some(CreditLoop { lane, among_hosts: among_hosts.is_some(), ports: among_hosts.unwrap_or(any) })
    };
    in_use.into_iter().filter_map(in_lane).collect()
}
