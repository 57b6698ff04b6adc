//! How busy and how blocked each link is, from two readings of its counters. Nothing is cleared.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use fabric::PortId;
use fabric::counters::Capabilities;
use fabric::discovery::Discovered;
use mad::perf::{PortCounters, PortCountersExtended, capability};
use mad::{Attribute, MadPort, Patience, PortError, PortState, Rate, Speed, Time};
use serde::Serialize;

use crate::doctor::NamedPort;
use crate::query::{self, PortQuery, has_performance_agent};

/// What a port sends. A figure is `None` if its counter was not read, is saturated, or was cleared meanwhile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Load {
    pub bytes_per_second: Option<f64>,
    /// The share of the link's data rate, from 0 to 1.
    pub utilization: Option<f64>,
    /// The ticks of PortXmitWait, whose length depends on the device.
    pub waits_per_second: Option<f64>,
}

/// A counter's value, and when it arrived: on a large fabric, one reading takes seconds.
type Count = Option<(u64, Instant)>;

#[derive(Clone, Copy, Default)]
struct Counts {
    words: Count,
    waits: Count,
    is_saturated: bool,
}

/// The sending ends of all links.
#[derive(Default)]
pub struct Loads {
    pub by_port: BTreeMap<PortId, Load>,
    /// Those that gave no counters.
    pub unread: usize,
    /// Those with a 32-bit counter that has stopped at its highest value.
    pub saturated: usize,
}

/// One direction of a link. The field names are the JSON keys.
#[derive(Serialize)]
pub struct RankedLink {
    pub from: NamedPort,
    pub to: NamedPort,
    pub rate: String,
    #[serde(flatten)]
    pub load: Load,
}

pub struct Meter {
    patience: Patience,
    agents: HashMap<PortId, Capabilities>,
    last: HashMap<PortId, Counts>,
}

fn linked_ports(fabric: &Discovered) -> impl Iterator<Item = PortId> {
    fabric.topology.links().flat_map(|(a, b)| [a, b])
}

/// Up to QDR a byte takes ten bits, and FDR's lanes run at 14.0625 Gb/s with 64 of 66 bits for data.
fn data_bytes_per_second(rate: Rate) -> f64 {
    let share = match rate.speed {
        Speed::Sdr | Speed::Ddr | Speed::Qdr => 0.8,
        Speed::Fdr => 14.0625 / 14.0 * 64.0 / 66.0,
        _ => 1.0,
    };
    f64::from(rate.mbps()) * 125_000.0 * share
}

fn per_second(before: Count, now: Count) -> Option<f64> {
    let ((first, then), (second, now)) = before.zip(now)?;
    Some(second.checked_sub(first)? as f64 / (now - then).as_secs_f64()).filter(|rate| rate.is_finite())
}

impl Meter {
    /// Takes the first reading.
    pub fn start(port: &mut dyn MadPort, fabric: &Discovered, patience: Patience) -> Result<Self, PortError> {
        let is_active = port.status()?.state == PortState::Active;
        let routed = linked_ports(fabric).filter(|&port| is_active && has_performance_agent(fabric, port));
        let ends: BTreeSet<_> = routed.map(|port| fabric.topology.end_port(port)).collect();
        let agents = query::capabilities(port, fabric, (patience, Time::NEVER), ends)?;
        let mut meter = Self { patience, agents, last: HashMap::new() };
        meter.read(port, fabric).map(|_| meter)
    }

    /// The loads since the last reading.
    pub fn read(&mut self, port: &mut dyn MadPort, fabric: &Discovered) -> Result<Loads, PortError> {
        let counts = self.count(port, fabric)?;
        let mut loads = Loads::default();
        for port in linked_ports(fabric) {
            let now = counts.get(&port).copied();
            loads.unread += usize::from(now.is_none());
            let (before, now) = (self.last.get(&port).copied().unwrap_or_default(), now.unwrap_or_default());
            loads.saturated += usize::from(now.is_saturated);
            let bytes_per_second = per_second(before.words, now.words).map(|words| (words * 4.0).round());
            let share = |bytes: f64| (bytes / data_bytes_per_second(fabric.topology[port].rate)).min(1.0);
            let waits_per_second = per_second(before.waits, now.waits).map(f64::round);
            loads
                .by_port
                .insert(port, Load { bytes_per_second, utilization: bytes_per_second.map(share), waits_per_second });
        }
        self.last = counts;
        Ok(loads)
    }

    fn count(&self, port: &mut dyn MadPort, fabric: &Discovered) -> Result<HashMap<PortId, Counts>, PortError> {
        let agent = |port| self.agents.get(&fabric.topology.end_port(port));
        let queries = linked_ports(fabric).filter_map(|port| Some((port, agent(port)?))).flat_map(|(port, agent)| {
            let has_long = agent.has_extended() || agent.has_extended_errors();
            let needs_short = !has_long || (agent.has(capability::TRANSMIT_WAIT) && !agent.has_extended_errors());
            let long = has_long.then(|| PortQuery::performance::<PortCountersExtended>(port));
            long.into_iter().chain(needs_short.then(|| PortQuery::performance::<PortCounters>(port)))
        });
        let mut all: HashMap<_, Counts> = HashMap::new();
        query::ask(port, fabric, (self.patience, Time::NEVER), queries, |query, answer| {
            let (Some(agent), counts, now) = (agent(query.port), all.entry(query.port).or_default(), Instant::now())
            else {
                return;
            };
            if query.attribute == PortCountersExtended::ID {
                let long: PortCountersExtended = answer.payload();
                counts.words = Some((long.transmit_data(), now));
                counts.waits = agent.has_extended_errors().then(|| (long.transmit_wait(), now)).or(counts.waits);
                return;
            }
            let short: PortCounters = answer.payload();
            let mut unless_saturated = |count: u32| {
                counts.is_saturated |= count == u32::MAX;
                (count != u32::MAX).then(|| (count.into(), now))
            };
            if !agent.has_extended() {
                counts.words = unless_saturated(short.transmit_data());
            }
            if agent.has(capability::TRANSMIT_WAIT) {
                counts.waits = unless_saturated(short.transmit_wait());
            }
        })?;
        Ok(all)
    }
}

impl Loads {
    /// The links with the highest figures above zero, the highest first.
    pub fn highest(&self, fabric: &Discovered, most: usize, figure: fn(&Load) -> Option<f64>) -> Vec<RankedLink> {
        let figures = self.by_port.iter().filter_map(|(&port, load)| Some((figure(load)?, port, *load)));
        let mut ranked: Vec<_> = figures.filter(|(figure, ..)| *figure > 0.0).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let topology = &fabric.topology;
        let named = ranked.into_iter().filter_map(|(_, port, load)| {
            let [from, to] = [port, topology.peer(port)?].map(|end| NamedPort::new(topology, end));
            Some(RankedLink { from, to, rate: topology[port].rate.to_string(), load })
        });
        named.take(most).collect()
    }
}
