//! Reading every port once, within a deadline.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use fabric::PortId;
use fabric::discovery::Discovered;
use mad::attr::{NodeInfo, PortInfo};
use mad::perf::{PortCounters, PortCountersExtended};
use mad::{Attribute, MadPort, Patience, PortError, PortState, physical_state};

use super::cache::{Snapshot, TopologyCache};
use super::history::History;
use crate::reach::{self, Question, Reach, has_performance_agent};

/// What one scrape knows of a port.
pub struct Reading {
    pub port: PortId,
    /// `None` if it did not answer.
    pub info: Option<PortInfo>,
    pub history: History,
}

pub struct Scrape {
    pub number: u64,
    pub snapshot: Snapshot,
    pub readings: Vec<Reading>,
    pub took: Duration,
}

impl Scrape {
    pub fn is_answered(&self, reading: &Reading) -> bool {
        reading.history.read_in[..2] == [self.number; 2]
    }

    pub fn is_complete(&self) -> bool {
        self.snapshot.fabric.unanswered.is_empty() && self.readings.iter().all(|reading| self.is_answered(reading))
    }
}

pub struct Scraper {
    reach: Reach,
    /// `None` after it has failed, until it can be opened again.
    port: Option<Box<dyn MadPort>>,
    cache: TopologyCache,
    /// By node GUID and port number.
    histories: HashMap<(u64, u8), History>,
    scrapes: u64,
    /// The end ports that were silent in the last scrape.
    silent: HashSet<(u64, u8)>,
}

fn key(fabric: &Discovered, port: PortId) -> (u64, u8) {
    (fabric.topology[port.node].guid, port.number)
}

/// Every external port of a switch, with a cable or not, and the ports of other nodes that are on the fabric.
fn all_ports(fabric: &Discovered) -> Vec<PortId> {
    let ports =
        fabric.topology.nodes().flat_map(|(id, node)| (1..=node.port_count()).map(move |number| id.port(number)));
    ports.filter(|&port| fabric.topology[port.node].is_switch() || fabric.port(port).is_some()).collect()
}

impl Scraper {
    pub fn new(reach: Reach, port: Box<dyn MadPort>, cache: TopologyCache) -> Self {
        Self { reach, port: Some(port), cache, histories: HashMap::new(), scrapes: 0, silent: HashSet::new() }
    }

    pub fn scrape(&mut self, started: Instant, allowed: Duration) -> Scrape {
        self.scrapes += 1;
        let snapshot = self.cache.snapshot();
        let fabric = &*snapshot.fabric;
        let mut infos = HashMap::new();
        let opened = self.port.take().map_or_else(|| port::open(&self.reach.selector()), Ok);
        let left = allowed.saturating_sub(started.elapsed());
        match opened.and_then(|mut port| self.read(&mut *port, fabric, left, &mut infos).map(|()| port)) {
            Ok(port) => self.port = Some(port),
            Err(error) => tracing::warn!("cannot read the fabric: {error}"),
        }
        let reading = |port| {
            let history = self.histories.get(&key(fabric, port)).cloned().unwrap_or_default();
            Reading { port, info: infos.get(&port).copied(), history }
        };
        let readings = all_ports(fabric).into_iter().map(reading).collect();
        Scrape { number: self.scrapes, snapshot, readings, took: started.elapsed() }
    }

    fn read(
        &mut self,
        port: &mut dyn MadPort,
        fabric: &Discovered,
        allowed: Duration,
        infos: &mut HashMap<PortId, PortInfo>,
    ) -> Result<(), PortError> {
        // The last query must have had all its tries by the deadline.
        let Patience { timeout, retries } = self.reach.patience();
        let patience = Patience { timeout: timeout.min(allowed / 4 / (retries + 1)), retries };
        let (now, sending) = (port.now(), allowed.saturating_sub(patience.timeout * (retries + 1)));
        let is_active = port.status()?.state == PortState::Active;
        let is_routed = |port| is_active && has_performance_agent(fabric, port);
        let routed = |question: Question| {
            if is_routed(question.port) { question.by_lid() } else { question }
        };

        let present = self.find_present(port, fabric, (patience, now + sending / 3), routed)?;
        let mut ports = all_ports(fabric);
        ports.retain(|&port| present.contains(&fabric.topology.end_port(port)));
        // Ports that a deadline has cut off come first the next time.
        ports.sort_by_key(|&port| self.histories.get(&key(fabric, port)).map_or(0, |history| history.read_in[1]));
        let questions = ports.into_iter().flat_map(|port| {
            let state =
                routed(Question::management::<PortInfo>(port, fabric.node(port.node).port_modifier(port.number)));
            let counters =
                [Question::performance::<PortCountersExtended>(port), Question::performance::<PortCounters>(port)];
            [state].into_iter().chain(counters.into_iter().filter(move |_| is_routed(port)))
        });
        reach::ask(port, fabric, (patience, now + sending), questions, |Question { port, attribute, .. }, answer| {
            let history = self.histories.entry(key(fabric, port)).or_default();
            match attribute {
                PortCounters::ID => history.note_counters(&answer.payload(), self.scrapes),
                PortCountersExtended::ID => history.note_extended(&answer.payload(), self.scrapes),
                _ => {
                    let info: PortInfo = answer.payload();
                    history.note_link(info.physical_state() == physical_state::LINK_UP, self.scrapes);
                    infos.insert(port, info);
                }
            }
        })?;
        let outline =
            |info: &PortInfo| (info.state(), info.width_active(), info.speed_active(), info.speed_ext_active());
        if infos.iter().any(|(&port, info)| fabric.port(port).is_none_or(|known| outline(&known.info) != outline(info)))
        {
            self.cache.mark_stale();
        }
        Ok(())
    }

    /// The end ports that are still where the topology has them. After LIDs have moved, another port would answer.
    fn find_present(
        &mut self,
        port: &mut dyn MadPort,
        fabric: &Discovered,
        limits: (Patience, mad::Time),
        routed: impl Fn(Question) -> Question,
    ) -> Result<HashSet<PortId>, PortError> {
        let mut present = HashSet::new();
        let end_ports: HashSet<_> = all_ports(fabric).into_iter().map(|port| fabric.topology.end_port(port)).collect();
        // Those that were silent would hold the others up.
        for were_silent in [false, true] {
            let ports = end_ports.iter().filter(|&&port| self.silent.contains(&key(fabric, port)) == were_silent);
            let questions = ports.map(|&port| routed(Question::management::<NodeInfo>(port, 0)));
            reach::ask(port, fabric, limits, questions, |question, answer| {
                if answer.payload::<NodeInfo>().port_guid() == fabric.topology[question.port].guid {
                    present.insert(question.port);
                }
            })?;
        }
        let silent: HashSet<_> = end_ports.difference(&present).map(|&port| key(fabric, port)).collect();
        if silent != self.silent {
            self.cache.mark_stale();
        }
        self.silent = silent;
        Ok(present)
    }
}
