//! Follows the routes of all switches to one LID at a time.

use fabric::{PortId, Topology};

use super::MissingRoute;
use super::channels::{Channels, Dependencies, NOWHERE};
use crate::{BLOCK_SIZE, Tables};

const MOST_EXAMPLES: usize = 5;

/// In place of a number of hops: the packet never arrives.
const LOST: u32 = u32::MAX;

pub struct Findings {
    pub dependencies: Dependencies,
    pub host_dependencies: Dependencies,
    pub loads: Vec<u64>,
    pub host_routes: u64,
    pub longest_host_route: u32,
    pub missing_routes: u64,
    pub missing_host_routes: u64,
    pub examples: Vec<MissingRoute>,
}

impl Findings {
    pub fn new(channels: &Channels) -> Self {
        Self {
            dependencies: Dependencies::new(channels),
            host_dependencies: Dependencies::new(channels),
            loads: vec![0; channels.leads_to.len()],
            host_routes: 0,
            longest_host_route: 0,
            missing_routes: 0,
            missing_host_routes: 0,
            examples: Vec::new(),
        }
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.dependencies.add_all(&other.dependencies);
        self.host_dependencies.add_all(&other.host_dependencies);
        self.loads.iter_mut().zip(other.loads).for_each(|(load, more)| *load += more);
        self.host_routes += other.host_routes;
        self.longest_host_route = self.longest_host_route.max(other.longest_host_route);
        self.missing_routes += other.missing_routes;
        self.missing_host_routes += other.missing_host_routes;
        self.examples.extend(other.examples);
        self.examples.truncate(MOST_EXAMPLES);
        self
    }
}

/// What one switch does with the LID being followed.
#[derive(Clone, Copy, Default)]
struct Step {
    channel: u32,
    next: u32,
    /// Switches that forward to this one and are not yet sorted.
    feeders: u32,
    /// Hosts whose packets pass here.
    senders: u32,
    hops: u32,
    port: u8,
}

pub struct Tracer<'a> {
    topology: &'a Topology,
    channels: &'a Channels,
    steps: Vec<Step>,
    /// Each switch before the one it forwards to. Switches on a forwarding loop are left out.
    sorted: Vec<u32>,
    pub findings: Findings,
}

impl<'a> Tracer<'a> {
    pub fn new(topology: &'a Topology, channels: &'a Channels) -> Self {
        let steps = vec![Step::default(); channels.switches.len()];
        Self { topology, channels, steps, sorted: Vec::new(), findings: Findings::new(channels) }
    }

    pub fn follow_block(&mut self, tables: &Tables, block: u16, targets: &[(u16, PortId)]) {
        let blocks: Vec<_> = self.channels.switches.iter().map(|&switch| tables.block(switch, block)).collect();
        for &(lid, target) in targets {
            let exit = if target.number == 0 { Some(target) } else { self.topology.peer(target) };
            // Hosts cabled back to back need no table.
            let Some((last, exit)) = exit.and_then(|exit| Some((self.channels.switch_index(exit.node)?, exit.number)))
            else {
                continue;
            };
            self.read_entries(blocks.iter().map(|block| block[usize::from(lid) % BLOCK_SIZE]));
            self.sort();
            self.count_hops(last, exit);
            self.tally(lid, target, last);
        }
    }

    fn read_entries(&mut self, ports: impl Iterator<Item = u8>) {
        let channels = self.channels;
        for (switch, (step, port)) in self.steps.iter_mut().zip(ports).enumerate() {
            let (channel, next) =
                channels.channel(switch, port).map_or((0, NOWHERE), |c| (c as u32, channels.leads_to[c]));
            *step = Step { channel, next, feeders: 0, senders: channels.hosts[switch], hops: LOST, port };
        }
        for switch in 0..self.steps.len() {
            let next = self.steps[switch].next as usize;
            if let Some(next) = self.steps.get_mut(next) {
                next.feeders += 1;
            }
        }
    }

    fn sort(&mut self) {
        self.sorted.clear();
        self.sorted.extend((0..).zip(&self.steps).filter(|(_, step)| step.feeders == 0).map(|(switch, _)| switch));
        let mut done = 0;
        while let Some(&switch) = self.sorted.get(done) {
            let Step { next, senders, .. } = self.steps[switch as usize];
            if let Some(step) = self.steps.get_mut(next as usize) {
                step.senders += senders;
                step.feeders -= 1;
                if step.feeders == 0 {
                    self.sorted.push(next);
                }
            }
            done += 1;
        }
    }

    fn count_hops(&mut self, last: usize, exit: u8) {
        if self.steps[last].port != exit {
            return;
        }
        self.steps[last].hops = 0;
        for &switch in self.sorted.iter().rev() {
            if let Some(next) = self.steps.get(self.steps[switch as usize].next as usize) {
                self.steps[switch as usize].hops = next.hops.saturating_add(1);
            }
        }
    }

    fn tally(&mut self, lid: u16, target: PortId, last: usize) {
        let (channels, found) = (self.channels, &mut self.findings);
        let to_host = target.number != 0;
        // A pair of hosts counts as one route, whatever the LMC.
        let counts = to_host && lid == self.topology[target].lid;
        for (switch, step) in self.steps.iter().enumerate() {
            // Even a packet that will be lost holds buffers on its way.
            if let Some(next) = self.steps.get(step.next as usize).filter(|next| next.next != NOWHERE) {
                found.dependencies.add(step.channel as usize, next.port);
                if to_host && step.senders > 0 {
                    found.host_dependencies.add(step.channel as usize, next.port);
                }
            }
            let hosts = u64::from(channels.hosts[switch]) - u64::from(to_host && switch == last);
            if step.hops != LOST {
                if counts && step.senders > 0 {
                    found.loads[step.channel as usize] += u64::from(step.senders);
                    found.host_routes += hosts;
                    found.longest_host_route = found.longest_host_route.max(step.hops);
                }
            } else if channels.island[switch] == channels.island[last] {
                found.missing_routes += hosts + 1;
                found.missing_host_routes += if to_host { hosts } else { 0 };
                if found.examples.len() < MOST_EXAMPLES && found.examples.last().is_none_or(|known| known.lid != lid) {
                    found.examples.push(missing_route(channels, &self.steps, switch, lid, target));
                }
            }
        }
    }
}

fn missing_route(channels: &Channels, steps: &[Step], from: usize, lid: u16, target: PortId) -> MissingRoute {
    let onward = |&switch: &usize| Some(steps[switch].next as usize).filter(|&next| next < steps.len());
    let end = std::iter::successors(Some(from), onward).take(steps.len() + 1).last().unwrap_or(from);
    MissingRoute {
        from: channels.switches[from],
        lid,
        target,
        ends_at: channels.switches[end].port(steps[end].port),
        circles: steps[end].next != NOWHERE,
    }
}
