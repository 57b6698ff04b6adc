//! The switches and the links between them, packed for routing.

use std::ops::Range;

use fabric::{NodeId, PortId, Topology};

/// One direction of a cable between two different switches.
#[derive(Clone, Copy)]
pub struct Link {
    pub to: u32,
    /// The same cable in the other direction.
    pub back: u32,
    pub port: u8,
    /// Its place among the parallel cables to the same switch, the same at both ends.
    pub parallel_index: u8,
    pub mbps: u32,
    /// How many times slower it is than the fastest link.
    pub slowness: f32,
}

/// One LID.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Target {
    pub lid: u16,
    /// The port of its switch that leads to it; 0 for the switch itself.
    pub exit: u8,
    /// Its place among the LIDs of its port.
    pub offset: u8,
}

impl Target {
    pub fn is_host(self) -> bool {
        self.exit != 0
    }
}

/// Switches are numbered by GUID, so that routes do not depend on the order of discovery.
#[derive(Clone)]
pub struct Graph {
    pub nodes: Vec<NodeId>,
    pub guids: Vec<u64>,
    pub links: Vec<Link>,
    /// The host ports on each switch.
    pub hosts: Vec<u32>,
    /// Grouped by switch.
    pub targets: Vec<Target>,
    /// The most LIDs that one port has.
    pub layers: usize,
    first_link: Vec<u32>,
    first_target: Vec<usize>,
}

impl Graph {
    pub fn new(topology: &Topology) -> Self {
        let mut switches: Vec<_> = topology.switches().map(|(id, node)| (node.guid, id)).collect();
        switches.sort_unstable();
        let (guids, nodes): (Vec<_>, Vec<_>) = switches.into_iter().unzip();
        let mut index = vec![None; topology.len()];
        (0..).zip(&nodes).for_each(|(switch, id)| index[id.index()] = Some(switch));

        let (mut links, mut hosts, mut targets) = (Vec::new(), Vec::new(), Vec::new());
        let (mut first_link, mut first_target) = (vec![0], vec![0]);
        for &id in &nodes {
            let mut host_count = 0;
            let mut add_targets = |port: PortId, exit| {
                targets.extend(topology[port].lids().zip(0..).map(|(lid, offset)| Target { lid, exit, offset }));
            };
            for (port, peer) in topology[id].cables().filter(|(_, peer)| peer.node != id) {
                if let Some(to) = index[peer.node.index()] {
                    links.push(Link { to, back: 0, port, parallel_index: 0, mbps: 0, slowness: 1.0 });
                } else {
                    host_count += 1;
                    add_targets(peer, port);
                }
            }
            add_targets(id.port(0), 0);
            hosts.push(host_count);
            first_link.push(links.len() as u32);
            first_target.push(targets.len());
        }
        let layers = targets.iter().map(|target| usize::from(target.offset) + 1).max().unwrap_or(1);
        let mut graph = Self { nodes, guids, links, hosts, targets, layers, first_link, first_target };
        graph.pair_links(topology);
        graph
    }

    /// The same switches, links and hosts, with only some LIDs to route.
    pub fn with_targets(&self, keep: impl Fn(&Target) -> bool) -> Self {
        let (mut targets, mut first_target) = (Vec::new(), vec![0]);
        for destination in 0..self.len() {
            targets.extend(self.targets[self.targets_of(destination)].iter().copied().filter(&keep));
            first_target.push(targets.len());
        }
        Self { targets, first_target, ..self.clone() }
    }

    /// The length of a table that has every target.
    pub fn table_length(&self) -> usize {
        self.targets.iter().map(|target| usize::from(target.lid) + 1).max().unwrap_or(0)
    }

    fn pair_links(&mut self, topology: &Topology) {
        for switch in 0..self.len() {
            for link in self.links_of(switch) {
                let Link { to, port, .. } = self.links[link];
                let port = &topology[self.nodes[switch].port(port)];
                let back = port.peer().and_then(|peer| self.link_at(to as usize, peer.number)).unwrap_or(link);
                self.links[link].back = back as u32;
                self.links[link].mbps = port.rate.mbps();
                if switch < to as usize {
                    let earlier = &self.links[self.first_link(switch)..link];
                    let parallel_index = earlier.iter().filter(|other| other.to == to).count() as u8;
                    (self.links[link].parallel_index, self.links[back].parallel_index) =
                        (parallel_index, parallel_index);
                }
            }
        }
        let fastest = self.links.iter().map(|link| link.mbps).max().unwrap_or(1);
        self.links.iter_mut().for_each(|link| link.slowness = fastest as f32 / link.mbps as f32);
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    #[inline]
    pub fn first_link(&self, switch: usize) -> usize {
        self.first_link[switch] as usize
    }

    #[inline]
    pub fn links_of(&self, switch: usize) -> Range<usize> {
        self.first_link(switch)..self.first_link(switch + 1)
    }

    #[inline]
    pub fn to(&self, link: usize) -> usize {
        self.links[link].to as usize
    }

    #[inline]
    pub fn neighbours(&self, switch: usize) -> impl Iterator<Item = usize> + '_ {
        self.links[self.links_of(switch)].iter().map(|link| link.to as usize)
    }

    pub fn link_at(&self, switch: usize, port: u8) -> Option<usize> {
        let found = self.links[self.links_of(switch)].binary_search_by_key(&port, |link| link.port);
        found.ok().map(|slot| self.first_link(switch) + slot)
    }

    pub fn targets_of(&self, switch: usize) -> Range<usize> {
        self.first_target[switch]..self.first_target[switch + 1]
    }

    pub fn host_count(&self) -> usize {
        self.hosts.iter().sum::<u32>() as usize
    }

    /// Each switch's distance from the nearest of `starts`, and the switches reached, nearest first.
    pub fn distances(&self, starts: impl IntoIterator<Item = usize>) -> (Vec<Option<u32>>, Vec<usize>) {
        let mut distances = vec![None; self.len()];
        let mut reached: Vec<_> = starts.into_iter().filter(|&start| distances[start].replace(0).is_none()).collect();
        let mut done = 0;
        while let Some(&switch) = reached.get(done) {
            for next in self.neighbours(switch) {
                if distances[next].is_none() {
                    distances[next] = distances[switch].map(|distance| distance + 1);
                    reached.push(next);
                }
            }
            done += 1;
        }
        (distances, reached)
    }
}
