//! Reading many nodes' counters at once, in rounds: capabilities, sums, single ports, causes, and clearing.

use mad::attr::ClassPortInfo;
use mad::perf::groups::{CounterGroup, RECEIVE_ERROR_DETAILS, TRANSMIT_DISCARD_DETAILS};
use mad::perf::{ALL_PORTS, PortCounters, PortCountersExtended, capability};
use mad::{Attribute, Field, Layout, Packet};
use rustc_hash::FxHashMap;

use crate::counters::{self, Capabilities, traffic_fields};
use crate::query::{Answer, QueryError, Request, Session, Target, payload};

/// A node whose counters are read.
pub trait CountedNode: Copy {
    /// The numbers of the ports that are known, with a switch's port 0.
    fn known_ports(&self) -> impl Iterator<Item = u8>;
    /// The LID of the agent that counts for a port, or for [`ALL_PORTS`].
    fn lid(&self, port: u8) -> u16;
    fn port_count(&self) -> u8;
    fn has_enhanced_port_0(&self) -> bool;
}

/// What to read, and what to clear afterwards.
pub struct Wanted {
    /// The error counters to check, each with the highest value that is no error.
    pub thresholds: Vec<(&'static Field, u64)>,
    /// Every port's traffic, and no errors.
    pub traffic_only: bool,
    /// Traffic beside the errors.
    pub traffic: bool,
    /// The causes of discards and receive errors.
    pub causes: bool,
    pub clear_errors: bool,
    pub clear_traffic: bool,
}

pub struct Count {
    pub field: &'static Field,
    pub value: u64,
}

pub struct ErrorCount {
    pub count: Count,
    pub causes: Vec<Count>,
}

/// One port, or with [`ALL_PORTS`] their sum.
pub struct Reading {
    pub port: u8,
    pub errors: Vec<ErrorCount>,
    pub traffic: Vec<Count>,
}

/// A query that failed.
pub struct FailedQuery {
    pub attribute: u16,
    pub port: u8,
    pub is_clear: bool,
    pub cause: QueryError,
}

impl FailedQuery {
    /// Whether errors may have gone unseen or uncleared.
    pub fn is_serious(&self) -> bool {
        [ClassPortInfo::ID, PortCounters::ID, PortCountersExtended::ID].contains(&self.attribute)
    }
}

pub struct Checked<N> {
    pub node: N,
    pub readings: Vec<Reading>,
    pub ports_checked: usize,
    pub failed: Vec<FailedQuery>,
    capabilities: Capabilities,
    /// A LID that did not answer. It is not waited for again.
    silent: Option<u16>,
}

impl<N: CountedNode> Checked<N> {
    fn ports(&self) -> Vec<u8> {
        let counted = |number: &u8| *number != 0 || self.node.has_enhanced_port_0();
        self.node.known_ports().filter(counted).collect()
    }

    fn can_sum(&self) -> bool {
        self.capabilities.has(capability::ALL_PORT_SELECT)
    }

    fn fail(&mut self, attribute: u16, port: u8, cause: QueryError) {
        self.failed.push(FailedQuery { attribute, port, is_clear: false, cause });
    }
}

pub struct Collector<'a> {
    pub wanted: Wanted,
    /// The SL to each LID, if not 0.
    pub service_levels: FxHashMap<u16, u8>,
    pub session: Session<'a>,
}

impl Collector<'_> {
    pub fn collect<N: CountedNode>(&mut self, nodes: &[N]) -> Vec<Checked<N>> {
        let unchecked = |node: &N| Checked {
            node: *node,
            readings: Vec::new(),
            ports_checked: 0,
            failed: Vec::new(),
            capabilities: Capabilities::default(),
            silent: None,
        };
        let mut nodes: Vec<_> = nodes.iter().map(unchecked).collect();
        self.read_capabilities(&mut nodes);

        // A node whose sum is sound needs no query for each port.
        let traffic_only = self.wanted.traffic_only;
        let by_sum = |node: &Checked<N>| node.can_sum() && !traffic_only;
        self.read(&mut nodes, |node| if by_sum(node) { vec![ALL_PORTS] } else { Vec::new() });
        let has_sound_sum = |node: &Checked<N>| {
            by_sum(node) && node.readings.iter().all(|sum| sum.port == ALL_PORTS && sum.errors.is_empty())
        };
        for node in &mut nodes {
            let count = node.node.port_count();
            node.ports_checked = if has_sound_sum(node) { count.into() } else { node.ports().len() };
        }
        self.read(&mut nodes, |node| if has_sound_sum(node) { Vec::new() } else { node.ports() });
        if self.wanted.causes {
            self.read_causes(&mut nodes);
        }
        self.clear(&mut nodes);
        // The stock tool reports failures port by port.
        nodes.iter_mut().for_each(|node| node.failed.sort_by_key(|failed| failed.port));
        nodes
    }

    fn target<N: CountedNode>(&self, node: &Checked<N>, port: u8) -> Target {
        let mut target = Target::at(node.node.lid(port));
        target.sl = self.service_levels.get(&target.lid).copied().unwrap_or(0);
        target
    }

    /// Sends each node's requests. Those to a LID that has been silent fail without being sent.
    fn ask<N: CountedNode>(
        &mut self,
        nodes: &[Checked<N>],
        requests: impl Fn(&Self, &Checked<N>) -> Vec<Request>,
    ) -> Vec<Vec<Answer>> {
        let all: Vec<_> = nodes.iter().map(|node| requests(self, node)).collect();
        let live = |node: &Checked<N>, request: &Request| node.silent != Some(request.0.lid);
        let sent = nodes
            .iter()
            .zip(&all)
            .map(|(node, all)| all.iter().filter(|request| live(node, request)).copied().collect());
        let answers = self.session.ask_lists(sent.collect());
        let merged = nodes.iter().zip(&all).zip(answers).map(|((node, all), answers)| {
            let mut answers = answers.into_iter();
            let answer = |request| live(node, request).then(|| answers.next()).flatten();
            all.iter().map(answer).map(|answer| answer.unwrap_or(Err(QueryError::TimedOut))).collect()
        });
        merged.collect()
    }

    fn read_capabilities<N: CountedNode>(&mut self, nodes: &mut [Checked<N>]) {
        let first_port = |node: &Checked<N>| node.node.known_ports().next().unwrap_or(0);
        let answers = self.ask(nodes, |this, node| {
            vec![counters::read(&this.target(node, first_port(node)), ClassPortInfo::ID, first_port(node))]
        });
        for (node, answer) in nodes.iter_mut().zip(answers.iter().flatten()) {
            match payload(answer) {
                Ok(info) => node.capabilities = Capabilities(info),
                Err(cause) => {
                    node.silent = (cause == QueryError::TimedOut).then(|| node.node.lid(first_port(node)));
                    node.fail(ClassPortInfo::ID, first_port(node), cause);
                }
            }
        }
    }

    /// The attributes that hold what is wanted.
    fn attributes<N: CountedNode>(&self, node: &Checked<N>) -> &'static [u16] {
        match (node.capabilities.has_extended(), self.wanted.traffic_only) {
            (false, _) => &[PortCounters::ID],
            (true, true) => &[PortCountersExtended::ID],
            (true, false) if self.wanted.traffic || node.capabilities.has_extended_errors() => {
                &[PortCounters::ID, PortCountersExtended::ID]
            }
            (true, false) => &[PortCounters::ID],
        }
    }

    fn read<N: CountedNode>(&mut self, nodes: &mut [Checked<N>], ports: impl Fn(&Checked<N>) -> Vec<u8>) {
        let answers = self.ask(nodes, |this, node| {
            let each =
                |port| this.attributes(node).iter().map(move |id| counters::read(&this.target(node, port), *id, port));
            ports(node).into_iter().flat_map(each).collect()
        });
        for (node, answers) in nodes.iter_mut().zip(answers) {
            for (port, answers) in ports(node).into_iter().zip(answers.chunks(self.attributes(node).len())) {
                let named = answers
                    .iter()
                    .zip(self.attributes(node))
                    .map(|(answer, id)| answer.clone().map_err(|cause| (*id, cause)));
                match named.collect::<Result<Vec<_>, _>>() {
                    Ok(answers) => node.readings.push(self.reading(node.capabilities, port, &answers)),
                    Err((attribute, cause)) => node.fail(attribute, port, cause),
                }
            }
        }
    }

    fn reading(&self, capabilities: Capabilities, port: u8, answers: &[Packet]) -> Reading {
        let find = |id| answers.iter().find(|answer| answer.attribute() == id);
        let basic = capabilities.trusted(find(PortCounters::ID).map(Packet::payload).unwrap_or_default());
        let extended = find(PortCountersExtended::ID);
        let count = |field: &'static Field, data: &[u8]| Count { field, value: field.number(data) };

        let wide = extended.filter(|_| capabilities.has_extended_errors());
        let error = |&(field, highest): &(&'static Field, u64)| {
            let twin = PortCountersExtended::FIELDS.iter().find(|twin| twin.name == field.name);
            let count = wide.zip(twin).map_or_else(|| count(field, &basic.0), |(wide, twin)| count(twin, wide.data()));
            (count.value > highest && !self.wanted.traffic_only).then_some(ErrorCount { count, causes: Vec::new() })
        };
        let traffic = match extended {
            _ if !self.wanted.traffic && !self.wanted.traffic_only => Vec::new(),
            Some(extended) => {
                capabilities.extended_traffic_fields().map(|field| count(field, extended.data())).collect()
            }
            None => traffic_fields::<PortCounters>().map(|field| count(field, &basic.0)).collect(),
        };
        Reading { port, errors: self.wanted.thresholds.iter().filter_map(error).collect(), traffic }
    }

    fn read_causes<N: CountedNode>(&mut self, nodes: &mut [Checked<N>]) {
        fn explained_by(error: &ErrorCount) -> Option<CounterGroup> {
            match error.count.field.name {
                "transmit_discards" => Some(TRANSMIT_DISCARD_DETAILS),
                "receive_errors" => Some(RECEIVE_ERROR_DETAILS),
                _ => None,
            }
        }
        let answers = self.ask(nodes, |this, node| {
            let mut requests = Vec::new();
            for Reading { port, errors, .. } in &node.readings {
                let groups = errors.iter().filter_map(explained_by);
                requests.extend(groups.map(|group| counters::read(&this.target(node, *port), group.id, *port)));
            }
            requests
        });
        for (node, answers) in nodes.iter_mut().zip(answers) {
            let mut readings = std::mem::take(&mut node.readings);
            let errors = readings.iter_mut().flat_map(|Reading { port, errors, .. }| {
                errors.iter_mut().filter_map(|error| Some((*port, explained_by(error)?, error)))
            });
            for ((port, group, error), answer) in errors.zip(answers) {
                match answer {
                    Ok(answer) => {
                        let counts = group.counters().map(|field| Count { field, value: field.number(answer.data()) });
                        error.causes = counts.filter(|count| count.value != 0).collect();
                    }
                    Err(cause) => node.fail(group.id, port, cause),
                }
            }
            node.readings = readings;
        }
    }

    /// The masks are those of infiniband-diags/ibqueryerrors.c `clear_port`.
    fn clearing<N: CountedNode>(&self, node: &Checked<N>) -> Vec<Request> {
        let (errors, traffic, has) = (self.wanted.clear_errors, self.wanted.clear_traffic, node.capabilities);
        let when = |condition: bool, bits: u32| if condition { bits } else { 0 };
        let waits = has.has(capability::TRANSMIT_WAIT);
        let basic = when(errors, 0xfff | when(waits, 1 << 16)) | when(traffic, 0xf000);
        let extended = when(traffic, 0x0f | when(has.has(capability::EXTENDED_WIDTH), 0xf0))
            | when(errors && has.has_extended_errors(), 0xfff << 16 | when(waits, 1 << 28));

        let mut requests = Vec::new();
        for port in if node.can_sum() { vec![ALL_PORTS] } else { node.ports() } {
            let to = self.target(node, port);
            requests.extend((basic != 0).then(|| counters::clear_basic(&to, port, basic)));
            if errors && self.wanted.causes {
                requests.push(counters::clear_group(&to, &TRANSMIT_DISCARD_DETAILS, port, 0xf));
                requests.push(counters::clear_group(&to, &RECEIVE_ERROR_DETAILS, port, 0x3f));
            }
            requests
                .extend((extended != 0 && has.has_extended()).then(|| counters::clear_extended(&to, port, extended)));
        }
        requests
    }

    fn clear<N: CountedNode>(&mut self, nodes: &mut [Checked<N>]) {
        let answers = self.ask(nodes, Self::clearing);
        for (node, answers) in nodes.iter_mut().zip(answers) {
            for ((_, request), answer) in self.clearing(node).into_iter().zip(answers) {
                let (attribute, port) = (request.attribute(), request.payload::<PortCounters>().port_select());
                node.failed.extend(answer.err().map(|cause| FailedQuery { attribute, port, is_clear: true, cause }));
            }
        }
    }
}
