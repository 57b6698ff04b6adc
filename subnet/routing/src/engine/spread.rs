//! The first routes, made without looking at loads, so that all LIDs can be routed at once.
//!
//! In a tree, each host gets a main path, as in OpenSM's ftree: a chain of links from its leaf to the top, dealt
//! out evenly. Every switch below that path sends to it. On a full fat tree this is the routing known as
//! D-mod-k, under which no two flows of a shift permutation share a link.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::Rules;
use super::columns::{Columns, Flows, UNSET};
use super::graph::Graph;
use super::levels::Levels;
use super::loads::Loads;
use super::paths::Paths;

pub fn spread(rules: &Rules<'_>) -> (Columns, Loads) {
    let graph = rules.graph;
    let main_paths = rules.levels.map(|levels| (levels, deal_main_paths(graph, levels)));
    let mut columns = Columns::new(graph);
    let parts = columns.by_destination(graph).into_par_iter().enumerate().with_min_len(32).fold(
        || (Paths::new(rules), Loads::new(graph)),
        |(mut paths, mut loads), (destination, columns)| {
            let (mut preferences, mut flows) = (vec![UNSET; graph.len()], Flows::default());
            paths.set_destination(destination);
            for (index, column) in graph.targets_of(destination).zip(columns.chunks_mut(graph.len())) {
                if let Some((levels, main_paths)) = &main_paths {
                    prefer_main_path(graph, levels, &paths, &main_paths[index], &mut preferences);
                }
                let target = graph.targets[index];
                let by_distance = paths.complete(column, &preferences, index as u32);
                if target.is_host() && by_distance {
                    loads.add(graph, target, column, paths.nearest_first.iter().rev());
                } else if target.is_host() {
                    flows.measure(graph, column);
                    loads.add(graph, target, column, flows.farthest_first.iter());
                }
            }
            (paths, loads)
        },
    );
    let loads = parts.map(|(_, loads)| loads).reduce(|| Loads::new(graph), Loads::merge);
    (columns, loads)
}

/// The links of each LID's main path, upwards. Switches' own LIDs have none.
fn deal_main_paths(graph: &Graph, levels: &Levels) -> Vec<Vec<usize>> {
    // A switch's plane is the first top switch above it. Like switches of different pods then agree, however cabled.
    let mut falling: Vec<_> = (0..graph.len()).collect();
    falling.sort_by_key(|&switch| -levels.0[switch]);
    let mut plane = vec![0; graph.len()];
    for &switch in &falling {
        plane[switch] = levels.parents(graph, switch).map(|parent| plane[parent]).min().unwrap_or(switch);
    }
    let uplinks_of = |switch: usize| {
        let mut links: Vec<_> =
            graph.links_of(switch).filter(|&link| levels.0[graph.to(link)] > levels.0[switch]).collect();
        links.sort_by_key(|&link| (graph.links[link].parallel_index, plane[graph.to(link)]));
        links
    };
    let uplinks: Vec<_> = (0..graph.len()).map(uplinks_of).collect();
    let mut numbering = FxHashMap::default();
    let mut kind_of = |link: usize| {
        let (next, count) = (graph.to(link), numbering.len());
        *numbering.entry((levels.0[next], plane[next], graph.links[link].parallel_index)).or_insert(count)
    };
    let kinds: Vec<_> = (0..graph.links.len()).map(&mut kind_of).collect();

    let mut targets: Vec<_> = left_to_right(graph, levels, &falling)
        .into_iter()
        .flat_map(|switch| graph.targets_of(switch).map(move |target| (switch, target)))
        .filter(|&(_, target)| graph.targets[target].is_host())
        .collect();
    let offset = |&(_, target): &(usize, usize)| usize::from(graph.targets[target].offset);
    targets.sort_by_key(offset);
    let mut main_paths = vec![Vec::new(); graph.targets.len()];
    for layer in targets.chunk_by(|a, b| offset(a) == offset(b)) {
        let (mut link_uses, mut kind_uses) = (vec![0_u32; graph.links.len()], vec![0_u32; numbering.len()]);
        // Each further LID of a port begins the deal one link later, and so takes another way.
        let shift = offset(&layer[0]);
        for &(mut switch, target) in layer {
            loop {
                let links = &uplinks[switch];
                let burden = |link: usize| ((link_uses[link] + 1) as f32 * graph.links[link].slowness).to_bits();
                let rotated = links.iter().cycle().skip(shift).take(links.len());
                let Some(&link) = rotated.min_by_key(|&&link| (burden(link), kind_uses[kinds[link]])) else {
                    break;
                };
                link_uses[link] += 1;
                kind_uses[kinds[link]] += 1;
                main_paths[target].push(link);
                switch = graph.to(link);
            }
        }
    }
    main_paths
}

/// The switches depth first from the top, by port number, so that each pod's leaves are together.
fn left_to_right(graph: &Graph, levels: &Levels, falling: &[usize]) -> Vec<usize> {
    let mut seen = vec![false; graph.len()];
    let mut switches = Vec::new();
    let mut stack: Vec<_> = falling.iter().rev().copied().collect();
    while let Some(switch) = stack.pop() {
        if !std::mem::replace(&mut seen[switch], true) {
            switches.push(switch);
            let first = stack.len();
            stack.extend(levels.children(graph, switch));
            stack[first..].reverse();
        }
    }
    switches
}

/// Points the main path's switches down it, and every switch below one of them up to it.
fn prefer_main_path(graph: &Graph, levels: &Levels, paths: &Paths<'_>, main_path: &[usize], preferences: &mut [u8]) {
    preferences.fill(UNSET);
    let reverse = |link: usize| (graph.links[link].back as usize - graph.first_link(graph.to(link))) as u8;
    let mut below = Vec::new();
    for (height, &link) in main_path.iter().enumerate() {
        preferences[graph.to(link)] = reverse(link);
        below.push((graph.to(link), height));
        while let Some((switch, height)) = below.pop() {
            let parallel_index = graph.links[main_path[height]].parallel_index;
            for link in graph.links_of(switch) {
                let (child, cable) = (graph.to(link), graph.links[link]);
                if levels.0[child] >= levels.0[switch] || !paths.is_choice(child, cable.back as usize) {
                    continue;
                }
                if preferences[child] == UNSET {
                    preferences[child] = reverse(link);
                    below.extend(height.checked_sub(1).map(|height| (child, height)));
                } else if cable.parallel_index == parallel_index
                    && graph.to(graph.first_link(child) + usize::from(preferences[child])) == switch
                {
                    preferences[child] = reverse(link);
                }
            }
        }
    }
}
