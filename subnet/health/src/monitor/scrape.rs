//! Reading every port once, within a deadline.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use fabric::PortId;
use fabric::counters::Capabilities;
use fabric::discovery::Discovered;
use mad::attr::{NodeInfo, PortInfo};
use mad::perf::{PortCounters, PortCountersExtended};
use mad::{Attribute, MadPort, Patience, PortError, PortState, physical_state};

use super::Access;
use super::cache::{Snapshot, TopologyCache};
use super::roster::{Key, KnownPort, Roster, all_ports, key};
use crate::query::{self, PortQuery, has_performance_agent};

/// What one scrape knows of a port.
pub struct Sample {
    pub key: Key,
    pub entry: KnownPort,
    /// `None` if it did not answer.
    pub info: Option<PortInfo>,
}

pub struct Scrape {
    pub number: u64,
    pub snapshot: Snapshot,
    pub samples: Vec<Sample>,
    pub took: Duration,
}

impl Scrape {
    pub fn is_answered(&self, sample: &Sample) -> bool {
        sample.entry.history.last_read.state == self.number && sample.entry.history.last_read.errors == self.number
    }

    /// A host that is switched off does not count against this, but one that hangs does.
    pub fn is_complete(&self) -> bool {
        let mut present = self.samples.iter().filter(|sample| sample.entry.port.is_some());
        self.snapshot.fabric.unanswered.is_empty() && present.all(|sample| self.is_answered(sample))
    }
}

pub struct Scraper {
    access: Access,
    /// `None` after it has failed, until it can be opened again.
    port: Option<Box<dyn MadPort>>,
    cache: TopologyCache,
    /// The counts of discoveries and of fresh starts that `roster` has taken in.
    seen: (u64, u64),
    roster: Roster,
    /// What the performance agent of each end port has.
    agents: HashMap<PortId, Capabilities>,
    scrapes: u64,
    /// The end ports that were silent in the last scrape.
    silent: HashSet<Key>,
}

impl Scraper {
    pub fn new(access: Access, port: Box<dyn MadPort>, cache: TopologyCache) -> Self {
        let (roster, agents, silent) = Default::default();
        Self { access, port: Some(port), cache, seen: (0, 0), roster, agents, scrapes: 0, silent }
    }

    pub fn scrape(&mut self, started: Instant, allowed: Duration) -> Scrape {
        self.scrapes += 1;
        let snapshot = self.cache.snapshot();
        let fabric = &*snapshot.fabric;
        let (discoveries, fresh_starts) =
            std::mem::replace(&mut self.seen, (snapshot.discoveries, snapshot.fresh_starts));
        if discoveries != snapshot.discoveries {
            self.roster.update(fabric);
            self.agents.clear();
        }
        if fresh_starts != snapshot.fresh_starts {
            self.roster.forget_absent(&fabric.topology);
        }

        let mut infos = HashMap::new();
        let opened = self.port.take().map_or_else(|| (self.access.open)(), Ok);
        let left = allowed.saturating_sub(started.elapsed());
        match opened.and_then(|mut port| self.read(&mut *port, fabric, left, &mut infos).map(|()| port)) {
            Ok(port) => self.port = Some(port),
            Err(error) => tracing::warn!("cannot read the fabric: {error}"),
        }
        let sample = |(&key, entry): (_, &KnownPort)| Sample {
            key,
            info: entry.port.and_then(|port| infos.get(&port).copied()),
            entry: entry.clone(),
        };
        let samples = self.roster.0.iter().map(sample).collect();
        Scrape { number: self.scrapes, snapshot, samples, took: started.elapsed() }
    }

    fn read(
        &mut self,
        port: &mut dyn MadPort,
        fabric: &Discovered,
        allowed: Duration,
        infos: &mut HashMap<PortId, PortInfo>,
    ) -> Result<(), PortError> {
        let (now, (patience, sending)) = (port.now(), query::fit(self.access.discovery.pace.patience, allowed));
        let is_active = port.status()?.state == PortState::Active;
        let is_routed = |port| is_active && has_performance_agent(fabric, port);
        let routed = |query: PortQuery| {
            if is_routed(query.port) { query.by_lid() } else { query }
        };

        let present = self.find_present(port, fabric, (patience, now + sending / 3), routed)?;
        let unknown = present.iter().copied().filter(|&end| is_routed(end) && !self.agents.contains_key(&end));
        let learnt = query::capabilities(port, fabric, (patience, now + sending / 2), unknown)?;
        self.agents.extend(learnt);

        let mut ports = all_ports(fabric);
        ports.retain(|&port| present.contains(&fabric.topology.end_port(port)));
        // Ports that a deadline has cut off come first the next time.
        ports.sort_by_key(|&port| {
            self.roster.0.get(&key(&fabric.topology, port)).map(|entry| entry.history.last_read.errors)
        });
        // Until an agent has told its capabilities again, go by what its port gave before.
        let is_wide = |port: &PortId| match self.agents.get(&fabric.topology.end_port(*port)) {
            Some(agent) => agent.has_extended_errors(),
            None => {
                self.roster.0.get(&key(&fabric.topology, *port)).is_some_and(|entry| entry.history.has_wide_errors())
            }
        };
        let wide: HashSet<_> = ports.iter().copied().filter(is_wide).collect();
        let has_long_errors = |port| wide.contains(&port);
        let queries = ports.into_iter().flat_map(|port| {
            let state = routed(PortQuery::smp::<PortInfo>(port, fabric.node(port.node).port_modifier(port.number)));
            let short = (!has_long_errors(port)).then(|| PortQuery::performance::<PortCounters>(port));
            let counters = [PortQuery::performance::<PortCountersExtended>(port)].into_iter().chain(short);
            [state].into_iter().chain(counters.filter(move |_| is_routed(port)))
        });
        query::ask(port, fabric, (patience, now + sending), queries, |PortQuery { port, attribute, .. }, answer| {
            let Some(KnownPort { history, .. }) = self.roster.0.get_mut(&key(&fabric.topology, port)) else { return };
            match attribute {
                PortCounters::ID => history.note_counters(&answer.payload(), self.scrapes),
                PortCountersExtended::ID => {
                    history.note_extended(&answer.payload(), has_long_errors(port), self.scrapes)
                }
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
        routed: impl Fn(PortQuery) -> PortQuery,
    ) -> Result<HashSet<PortId>, PortError> {
        let mut present = HashSet::new();
        let end_ports: HashSet<_> = all_ports(fabric).into_iter().map(|port| fabric.topology.end_port(port)).collect();
        // Ports that were silent last time go last, since they would hold the others up.
        for were_silent in [false, true] {
            let ports =
                end_ports.iter().filter(|&&port| self.silent.contains(&key(&fabric.topology, port)) == were_silent);
            let queries = ports.map(|&port| routed(PortQuery::smp::<NodeInfo>(port, 0)));
            query::ask(port, fabric, limits, queries, |query, answer| {
                if answer.payload::<NodeInfo>().port_guid() == fabric.topology[query.port].guid {
                    present.insert(query.port);
                }
            })?;
        }
        let silent: HashSet<_> = end_ports.difference(&present).map(|&port| key(&fabric.topology, port)).collect();
        if silent != self.silent {
            self.cache.mark_stale();
        }
        self.silent = silent;
        Ok(present)
    }
}
