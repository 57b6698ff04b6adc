//! Recognises a tree: which switches are its leaves, and how high above them each other one is.

use super::graph::Graph;

/// The share of pairs of leaves that must have a switch above both. Tori and meshes fall far short.
const LEAST_JOINED_SHARE: f64 = 0.75;

/// The share of links that may join switches of one level.
const MOST_FLAT_SHARE: f64 = 0.05;

/// Each switch's height. Leaves are at 0.
#[derive(Clone, PartialEq, Eq)]
pub struct Levels(pub Vec<i32>);

impl Levels {
    /// The levels of a fat tree, even a damaged one with some hosts on upper switches, or why it is none.
    pub fn of_tree(graph: &Graph) -> Result<Self, String> {
        let most = graph.hosts.iter().copied().max().filter(|&most| most > 0).ok_or("the fabric has no hosts")?;
        let mut fewest_hosts = vec![most / 2 + 1, most / 4 + 1, 2.min(most), 1];
        fewest_hosts.dedup();
        let attempts = fewest_hosts.into_iter().map(|fewest| {
            let leaves: Vec<_> = (0..graph.len()).filter(|&switch| graph.hosts[switch] >= fewest).collect();
            if 2 * leaves.iter().map(|&leaf| graph.hosts[leaf] as usize).sum::<usize>() <= graph.host_count() {
                return Err("most hosts are not on leaves".to_owned());
            }
            Self::above(graph, &leaves)
        });
        let mut fallback = Err(String::new());
        for attempt in attempts {
            match attempt {
                // Hosts below the leaves mean that some true leaves were not counted as such.
                Ok(levels) if levels.0.iter().zip(&graph.hosts).all(|(&level, &hosts)| level >= 0 || hosts == 0) => {
                    return Ok(levels);
                }
                attempt if fallback.is_err() => fallback = attempt,
                _ => {}
            }
        }
        fallback
    }

    /// Heights by distance from the nearest switch with a host, whatever the fabric's shape.
    pub fn above_hosts(graph: &Graph) -> Self {
        let (distances, _) = graph.distances((0..graph.len()).filter(|&switch| graph.hosts[switch] > 0));
        Self(distances.into_iter().map(|distance| distance.unwrap_or(0) as i32).collect())
    }

    /// Heights by distance from the nearest root, whatever the fabric's shape.
    pub fn below_roots(graph: &Graph, roots: &[usize]) -> Self {
        let (depths, _) = graph.distances(roots.iter().copied());
        let deepest = depths.iter().flatten().copied().max().unwrap_or(0);
        Self(depths.into_iter().map(|depth| depth.map_or(0, |depth| (deepest - depth) as i32)).collect())
    }

    fn above(graph: &Graph, leaves: &[usize]) -> Result<Self, String> {
        let (distances, rising) = graph.distances(leaves.iter().copied());
        let mut levels = Self(distances.into_iter().map(|distance| distance.unwrap_or(0) as i32).collect());
        levels.check_layered(graph)?;
        let mut below = LeafSets::new(graph.len(), leaves);
        for &switch in &rising {
            levels.children(graph, switch).for_each(|child| below.add(switch, child));
        }
        let mut joined = below.clone();
        // Leaves without hosts, and whole pods of them, are far from any host and so seem to be upper switches. They are
        // recognised by joining no leaves that one of their children does not.
        let mut idle = vec![false; graph.len()];
        for &switch in rising.iter().rev() {
            levels.parents(graph, switch).for_each(|parent| joined.add(switch, parent));
            idle[switch] = levels.0[switch] >= 2
                && levels.parents(graph, switch).all(|parent| idle[parent])
                && levels.children(graph, switch).any(|child| below.of(child) == below.of(switch));
        }
        let pairs: u32 = leaves.iter().flat_map(|&leaf| joined.of(leaf)).map(|word| word.count_ones()).sum();
        if f64::from(pairs) < LEAST_JOINED_SHARE * (leaves.len() as f64).powi(2) {
            return Err("too many pairs of leaves have no switch above both".into());
        }
        let first_guess = levels.clone();
        for &switch in rising.iter().filter(|&&switch| idle[switch]) {
            let hangs_from = first_guess.children(graph, switch).map(|child| levels.0[child]).min();
            levels.0[switch] = hangs_from.unwrap_or(1) - 1;
        }
        Ok(levels)
    }

    pub fn check_layered(&self, graph: &Graph) -> Result<(), String> {
        let flat = self.flat_links(graph);
        if flat as f64 > MOST_FLAT_SHARE * graph.links.len() as f64 {
            return Err(format!("{} links join switches of the same level", flat / 2));
        }
        Ok(())
    }

    fn flat_links(&self, graph: &Graph) -> usize {
        let flat = |switch: usize| graph.neighbours(switch).filter(|&next| self.0[next] == self.0[switch]).count();
        (0..graph.len()).map(flat).sum()
    }

    /// Whether all hosts are on leaves and all links join different levels.
    pub fn is_regular(&self, graph: &Graph) -> bool {
        self.flat_links(graph) == 0 && self.0.iter().zip(&graph.hosts).all(|(&level, &hosts)| level == 0 || hosts == 0)
    }

    pub fn parents<'a>(&'a self, graph: &'a Graph, switch: usize) -> impl Iterator<Item = usize> + 'a {
        graph.neighbours(switch).filter(move |&next| self.0[next] > self.0[switch])
    }

    pub fn children<'a>(&'a self, graph: &'a Graph, switch: usize) -> impl Iterator<Item = usize> + 'a {
        graph.neighbours(switch).filter(move |&next| self.0[next] < self.0[switch])
    }
}

/// A set of leaves for each switch.
#[derive(Clone)]
struct LeafSets {
    words: usize,
    bits: Vec<u64>,
}

impl LeafSets {
    /// Each leaf begins with itself.
    fn new(switch_count: usize, leaves: &[usize]) -> Self {
        let words = leaves.len().div_ceil(64);
        let mut bits = vec![0; words * switch_count];
        leaves.iter().enumerate().for_each(|(bit, leaf)| bits[leaf * words + bit / 64] = 1 << (bit % 64));
        Self { words, bits }
    }

    fn of(&self, switch: usize) -> &[u64] {
        &self.bits[switch * self.words..][..self.words]
    }

    fn add(&mut self, switch: usize, other: usize) {
        for word in 0..self.words {
            self.bits[switch * self.words + word] |= self.bits[other * self.words + word];
        }
    }
}
