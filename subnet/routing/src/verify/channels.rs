//! Channels, which are the output ports of switches, and which of them wait for which.
//!
//! A packet holds a buffer behind one channel while it waits for the next. Routing can deadlock
//! if those waits form a cycle, which InfiniBand calls a credit loop.

use std::collections::VecDeque;
use std::ops::Range;

use fabric::{NodeId, PortId, Topology};

use crate::MulticastTree;

/// In place of a switch's index: the channel leads to no switch.
pub const NOWHERE: u32 = u32::MAX;

pub struct Channels {
    pub switches: Vec<NodeId>,
    /// Each switch's channel for port 0, and then the number of channels.
    pub first: Vec<u32>,
    /// The switch that each channel leads to.
    pub leads_to: Vec<u32>,
    /// The host ports on each switch.
    pub hosts: Vec<u32>,
    /// Switches with no cables between them are on different islands.
    pub island: Vec<usize>,
    pub island_count: usize,
    index: Vec<u32>,
}

impl Channels {
    pub fn new(topology: &Topology) -> Self {
        let switches: Vec<_> = topology.switches().map(|(id, _)| id).collect();
        let mut index = vec![NOWHERE; topology.len()];
        (0..).zip(&switches).for_each(|(position, id)| index[id.index()] = position);
        let (mut first, mut leads_to, mut hosts) = (vec![0], Vec::new(), Vec::new());
        for &switch in &switches {
            let node = &topology[switch];
            leads_to
                .extend(node.ports().iter().map(|port| port.peer().map_or(NOWHERE, |peer| index[peer.node.index()])));
            first.push(leads_to.len() as u32);
            hosts.push(node.cables().filter(|(_, peer)| index[peer.node.index()] == NOWHERE).count() as u32);
        }
        let mut channels = Self { switches, first, leads_to, hosts, island: Vec::new(), island_count: 0, index };
        channels.find_islands();
        let back_to_back = |&(a, b): &(PortId, PortId)| !topology[a.node].is_switch() && !topology[b.node].is_switch();
        channels.island_count += topology.links().filter(back_to_back).count();
        channels
    }

    fn find_islands(&mut self) {
        self.island = vec![usize::MAX; self.switches.len()];
        for start in 0..self.switches.len() {
            let mut reached = vec![start];
            let is_new = self.island[start] == usize::MAX;
            while let Some(switch) = reached.pop() {
                if self.island[switch] == usize::MAX {
                    self.island[switch] = self.island_count;
                    let onward = &self.leads_to[self.first[switch] as usize..self.first[switch + 1] as usize];
                    reached.extend(onward.iter().filter(|&&next| next != NOWHERE).map(|&next| next as usize));
                }
            }
            self.island_count += usize::from(is_new);
        }
    }

    pub fn switch_index(&self, node: NodeId) -> Option<usize> {
        self.index.get(node.index()).filter(|&&index| index != NOWHERE).map(|&index| index as usize)
    }

    pub fn channel(&self, switch: usize, port: u8) -> Option<usize> {
        let channel = self.first[switch] + u32::from(port);
        (channel < self.first[switch + 1]).then_some(channel as usize)
    }

    pub fn port(&self, channel: usize) -> PortId {
        let switch = self.first.partition_point(|&first| first as usize <= channel) - 1;
        self.switches[switch].port((channel - self.first[switch] as usize) as u8)
    }

    pub fn between_switches(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.leads_to.len()).filter(|&channel| self.leads_to[channel] != NOWHERE)
    }
}

/// For each channel, the ports of the next switch that its packets leave by.
#[derive(Clone)]
pub struct Dependencies {
    words_per_channel: usize,
    bits: Vec<u64>,
}

impl Dependencies {
    pub fn new(channels: &Channels) -> Self {
        let most_ports = channels.first.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0);
        let words_per_channel = most_ports.div_ceil(64) as usize;
        Self { words_per_channel, bits: vec![0; words_per_channel * channels.leads_to.len()] }
    }

    /// `next_port` must exist on the switch that `channel` leads to.
    #[inline]
    pub fn add(&mut self, channel: usize, next_port: u8) {
        self.bits[channel * self.words_per_channel + usize::from(next_port / 64)] |= 1 << (next_port % 64);
    }

    /// A quicker [`add`](Self::add) for the channels of one switch, by port. It takes any next port, so
    /// [`keep_those_between_switches`](Self::keep_those_between_switches) must follow.
    #[inline]
    pub fn adder(&mut self, own: Range<usize>) -> impl FnMut(usize, u8) {
        let words = self.words_per_channel;
        let bits = &mut self.bits[own.start * words..own.end * words];
        move |port, next_port| {
            if words == 1 && next_port < 64 {
                bits[port] |= 1 << next_port;
            } else if usize::from(next_port / 64) < words {
                bits[port * words + usize::from(next_port / 64)] |= 1 << (next_port % 64);
            }
        }
    }

    /// Drops the waits for ports that lead to no switch, or do not exist.
    pub fn keep_those_between_switches(&mut self, channels: &Channels) {
        let words = self.words_per_channel;
        let mut onward = vec![0_u64; words * channels.switches.len()];
        for (switch, own) in channels.first.windows(2).enumerate() {
            let ports = channels.leads_to[own[0] as usize..own[1] as usize].iter().enumerate();
            for (port, _) in ports.filter(|(_, next)| **next != NOWHERE) {
                onward[switch * words + port / 64] |= 1 << (port % 64);
            }
        }
        for channel in channels.between_switches() {
            let onward = &onward[channels.leads_to[channel] as usize * words..][..words];
            self.bits[channel * words..].iter_mut().zip(onward).for_each(|(bits, onward)| *bits &= onward);
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        self.bits.iter_mut().zip(&other.bits).for_each(|(bits, more)| *bits |= more);
    }

    /// A multicast packet leaves a switch by every port of the tree but the one it came in by.
    pub fn add_tree(&mut self, channels: &Channels, topology: &Topology, tree: &MulticastTree) {
        for (&node, ports) in tree {
            let Some(switch) = channels.switch_index(node) else { continue };
            for (channel, peer) in
                ports.iter().filter_map(|&n| channels.channel(switch, n).zip(topology.peer(node.port(n))))
            {
                let (Some(next), Some(onward)) = (channels.switch_index(peer.node), tree.get(&peer.node)) else {
                    continue;
                };
                let exits =
                    onward.iter().filter(|&&port| port != peer.number && channels.channel(next, port).is_some());
                exits.for_each(|&port| self.add(channel, port));
            }
        }
    }

    fn successors<'a>(&'a self, channels: &'a Channels, channel: usize) -> impl Iterator<Item = usize> + 'a {
        let words = &self.bits[channel * self.words_per_channel..][..self.words_per_channel];
        let ports = words.iter().enumerate().flat_map(|(word, &bits)| {
            let remaining = std::iter::successors(Some(bits), |&bits| Some(bits & bits.wrapping_sub(1)));
            remaining.take_while(|&bits| bits != 0).map(move |bits| 64 * word + bits.trailing_zeros() as usize)
        });
        ports.map(move |port| channels.first[channels.leads_to[channel] as usize] as usize + port)
    }

    /// The output ports around a cycle, if there is one.
    pub fn cycle(&self, channels: &Channels) -> Option<Vec<PortId>> {
        let on_cycle = self.channel_on_a_cycle(channels)?;
        // The shortest way back to it is the one that a person can read.
        let mut came_from = vec![None; channels.leads_to.len()];
        let mut queue = VecDeque::from([on_cycle]);
        while came_from[on_cycle].is_none() {
            let channel = queue.pop_front()?;
            for next in self.successors(channels, channel) {
                if came_from[next].is_none() {
                    came_from[next] = Some(channel);
                    queue.push_back(next);
                }
            }
        }
        let earlier = |&channel: &usize| came_from[channel].filter(|&earlier| earlier != on_cycle);
        let mut ports: Vec<_> = std::iter::successors(Some(on_cycle), earlier).map(|c| channels.port(c)).collect();
        ports.reverse();
        Some(ports)
    }

    fn channel_on_a_cycle(&self, channels: &Channels) -> Option<usize> {
        let (mut visited, mut on_path) = (vec![false; channels.leads_to.len()], vec![false; channels.leads_to.len()]);
        let mut path = Vec::new();
        for start in channels.between_switches() {
            let mut enter = Some(start);
            loop {
                match enter {
                    Some(channel) if on_path[channel] => return Some(channel),
                    Some(channel) if !visited[channel] => {
                        (visited[channel], on_path[channel]) = (true, true);
                        path.push((channel, self.successors(channels, channel)));
                    }
                    _ => {}
                }
                let Some((channel, successors)) = path.last_mut() else { break };
                enter = successors.next();
                if enter.is_none() {
                    on_path[*channel] = false;
                    path.pop();
                }
            }
        }
        None
    }
}
