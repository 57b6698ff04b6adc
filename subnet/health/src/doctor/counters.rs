//! Reading the ports' counters, at the greatest width that each has.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use fabric::PortId;
use fabric::counters::Capabilities;
use fabric::discovery::Discovered;
use mad::perf::{PortCounters, PortCountersExtended, capability};
use mad::{Attribute, Field, Layout, MadPort, Patience, PortError, Time};

use super::StartProgress;
use crate::query::{self, PortQuery};

/// One port's counters at one moment.
pub struct Reading {
    fields: &'static [Field],
    bytes: Box<[u8]>,
    keeps_wait: bool,
}

impl Reading {
    /// The counter with this name in [`PortCounters`], if the port keeps it.
    pub fn get(&self, name: &str) -> Option<(&'static Field, u64)> {
        let field =
            self.fields.iter().find(|field| field.name == name && (self.keeps_wait || name != "transmit_wait"))?;
        Some((field, field.number(&self.bytes)))
    }

    /// Whether these are the 64-bit counters.
    pub fn is_long(&self) -> bool {
        self.bytes.len() == PortCountersExtended::SIZE
    }

    pub fn count(&self, name: &str) -> u64 {
        self.get(name).map_or(0, |(_, count)| count)
    }
}

/// The performance agents, by their end ports.
pub struct PerformanceAgents(HashMap<PortId, Capabilities>);

impl PerformanceAgents {
    pub fn of(
        ports: &[PortId],
        local: &mut dyn MadPort,
        fabric: &Discovered,
        patience: Patience,
    ) -> Result<Self, PortError> {
        let ends: BTreeSet<_> = ports.iter().map(|&port| fabric.topology.end_port(port)).collect();
        query::capabilities(local, fabric, (patience, Time::NEVER), ends).map(Self)
    }

    /// Ports that do not answer are left out.
    pub fn read(
        &self,
        ports: &[PortId],
        local: &mut dyn MadPort,
        fabric: &Discovered,
        patience: Patience,
        progress: StartProgress,
    ) -> Result<BTreeMap<PortId, Reading>, PortError> {
        let progress = progress("reading counters", ports.len(), "ports");
        let agent = |port| self.0.get(&fabric.topology.end_port(port));
        let queries = ports.iter().filter_map(|&port| {
            Some(match agent(port)?.has_extended_errors() {
                true => PortQuery::performance::<PortCountersExtended>(port),
                false => PortQuery::performance::<PortCounters>(port),
            })
        });
        let mut readings = BTreeMap::new();
        query::ask(local, fabric, (patience, Time::NEVER), queries, |query, answer| {
            let (fields, size) = match query.attribute {
                PortCounters::ID => (PortCounters::FIELDS, PortCounters::SIZE),
                _ => (PortCountersExtended::FIELDS, PortCountersExtended::SIZE),
            };
            let keeps_wait = agent(query.port).is_some_and(|agent| agent.has(capability::TRANSMIT_WAIT));
            readings.insert(query.port, Reading { fields, bytes: answer.data()[..size].into(), keeps_wait });
            progress(readings.len());
        })?;
        Ok(readings)
    }
}
