//! Reading the ports' counters, at the greatest width that each has.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use fabric::PortId;
use fabric::discovery::Discovered;
use mad::perf::{PortCounters, PortCountersExtended, capability};
use mad::{Attribute, Field, Layout, MadPort, Patience, PortError, Time};

use crate::reach::{self, Question};
use diags::counters::Capabilities;
use diags::progress::Progress;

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

    pub fn count(&self, name: &str) -> u64 {
        self.get(name).map_or(0, |(_, count)| count)
    }
}

/// The performance agents, by their end ports.
pub struct Agents(HashMap<PortId, Capabilities>);

impl Agents {
    pub fn of(
        ports: &[PortId],
        local: &mut dyn MadPort,
        fabric: &Discovered,
        patience: Patience,
    ) -> Result<Self, PortError> {
        let ends: BTreeSet<_> = ports.iter().map(|&port| fabric.topology.end_port(port)).collect();
        reach::capabilities(local, fabric, (patience, Time::NEVER), ends).map(Self)
    }

    /// Ports that do not answer are left out.
    pub fn read(
        &self,
        ports: &[PortId],
        local: &mut dyn MadPort,
        fabric: &Discovered,
        patience: Patience,
    ) -> Result<BTreeMap<PortId, Reading>, PortError> {
        let progress = Progress::towards("reading counters", ports.len(), "ports");
        let agent = |port| self.0.get(&fabric.topology.end_port(port));
        let questions = ports.iter().filter_map(|&port| {
            Some(match agent(port)?.has_extended_errors() {
                true => Question::performance::<PortCountersExtended>(port),
                false => Question::performance::<PortCounters>(port),
            })
        });
        let mut readings = BTreeMap::new();
        reach::ask(local, fabric, (patience, Time::NEVER), questions, |question, answer| {
            let (fields, size) = match question.attribute {
                PortCounters::ID => (PortCounters::FIELDS, PortCounters::SIZE),
                _ => (PortCountersExtended::FIELDS, PortCountersExtended::SIZE),
            };
            let keeps_wait = agent(question.port).is_some_and(|agent| agent.has(capability::TRANSMIT_WAIT));
            readings.insert(question.port, Reading { fields, bytes: answer.data()[..size].into(), keeps_wait });
            progress.set(readings.len());
        })?;
        Ok(readings)
    }
}
