//! The order in which stock meets the nodes, which decides the order of its output and the routes that it prints.
//!
//! Stock keeps one first-in, first-out queue of queries (rdma-core libibnetdisc/ibnetdisc.c, query_smp.c). Taking that
//! queue a generation at a time gives the same order. A whole fabric is first read by [`fabric::discovery`], whose
//! result then answers the queries; only a scan of a few hops, which may start at a LID, puts them on the wire.

use fabric::discovery::{self, Discovered, Pace};
use mad::attr::{MellanoxPortInfo, NodeDescription, NodeInfo, PortInfo, SwitchInfo, capability};
use mad::{Address, Attribute, Packet, Patience, Show, Speed, SpeedCode, physical_state};

use super::{Node, Scan, chassis};
use crate::dump;
use crate::names::cleaned;
use crate::output::Output;
use crate::progress::Progress;
use crate::session::{Answer, Session, Unanswered};
use crate::stock_errors;
use crate::target::Target;
use mad::number::stock;

#[derive(clap::Args, Default)]
pub struct Scanner {
    /// The most SMPs in flight during the scan
    #[arg(short = 'o', long = "outstanding_smps", value_name = "COUNT", value_parser = stock::whole::<usize>)]
    window: Option<usize>,
    /// Print each node as it is met.
    #[arg(skip)]
    pub narrate: bool,
}

impl Scanner {
    fn window(&self) -> Option<usize> {
        self.window.filter(|window| *window != 0)
    }

    /// Everything that the local port reaches. What did not answer makes `out` incomplete.
    pub fn whole(&self, session: &mut Session, out: &mut Output) -> Result<Scan, String> {
        let mut pace = Pace { m_keys: vec![session.settings.m_key], ..Pace::default() };
        pace.window = self.window().unwrap_or(pace.window);
        // Discovery makes five tries of this; stock's scan makes four.
        pace.patience = Patience { timeout: session.settings.timeout, retries: 1 };
        let fdr10 = session.settings.mellanox_port_info;
        let options = discovery::Options { pace, fdr10, ..Default::default() };
        let progress = Progress::counting("discovering", "nodes");
        let found = discovery::discover(session.pipeline.port(), &options, |count| progress.set(count));
        drop(progress);
        let found = found.map_err(|error| error.to_string())?;

        for query in &found.unanswered {
            report(out, query.attribute, found.describe_unanswered(query));
        }
        for duplicate in &found.duplicates {
            out.incomplete(found.describe_duplicate(duplicate));
        }
        let mut walk = Walk::new(self, session, Target::default(), None);
        while let queries @ [_, ..] = &std::mem::take(&mut walk.queue)[..] {
            for query in queries {
                walk.learn(query, recall(&found, &query.request().1).as_ref(), out);
            }
        }
        let scan = walk.finish()?;
        found.unanswered.iter().for_each(|query| report_as_stock(&scan, &found, query));
        Ok(scan)
    }

    /// The nodes around `start`, as far as stock goes with this limit.
    pub fn around(&self, session: &mut Session, start: Target, hops: u32, out: &mut Output) -> Result<Scan, String> {
        session.pipeline.window = self.window().unwrap_or(session.pipeline.window);
        session.is_quiet = true;
        let mut walk = Walk::new(self, session, start, Some(hops));
        while let queries @ [_, ..] = &std::mem::take(&mut walk.queue)[..] {
            for (query, answer) in queries.iter().zip(session.ask_all(queries.iter().map(Query::request))) {
                let answer = answer.and_then(checked);
                if let Err(cause) = &answer {
                    let (attribute, modifier) = (query.request().1.attribute(), query.request().1.modifier());
                    stock_errors::scan_failed(&query.route, attribute, modifier, cause);
                    report(out, attribute, format!("attribute {attribute:#x} of {}: {cause}", query.route));
                }
                walk.learn(query, answer.as_ref().ok(), out);
            }
        }
        walk.finish()
    }
}

/// Without Mellanox's port info, FDR10 reads as QDR but no node or link is missing.
fn report(out: &mut Output, attribute: u16, message: String) {
    if attribute == MellanoxPortInfo::ID {
        out.warn(message);
    } else {
        out.incomplete(format_args!("the scan is incomplete: {message}"));
    }
}

/// Names a failed query by the route that stock's walk takes, which among parallel links may not be ours.
fn report_as_stock(scan: &Scan, found: &Discovered, query: &discovery::Unanswered) {
    let cause = match query.cause {
        discovery::Cause::Failed(discovery::Failure::Silent) => Unanswered::TimedOut,
        discovery::Cause::Failed(discovery::Failure::Refused(status)) => Unanswered::Status(status),
        _ => return,
    };
    let route = query.port.and_then(|port| {
        let route = scan.node(found.topology[port.node].guid).filter(|node| node.is_switch())?.route;
        if found.path_to(port) == query.path { Some(route) } else { route.then(port.number, 0) }
    });
    stock_errors::scan_failed(&route.unwrap_or(Target::along(query.path)), query.attribute, query.modifier, &cause);
}

fn checked(answer: Packet) -> Answer {
    let info: NodeInfo = answer.payload();
    let sound = info.kind().is_some() && info.local_port() <= info.port_count();
    if sound || answer.attribute() != NodeInfo::ID {
        return Ok(answer);
    }
    Err(Unanswered::Port("the answer makes no sense".into()))
}

/// The answer that the fabric gave, or would have given, to a directed request.
fn recall(found: &Discovered, request: &Packet) -> Option<Packet> {
    let mut hops = request.path().ports().to_vec().into_iter();
    let entry = hops.try_fold(found.origin, |at, exit| found.topology.peer(at.node.port(exit)))?;
    let node = found.node(entry.node);
    let port = || node.port(request.modifier() as u8);
    Some(match request.attribute() {
        NodeInfo::ID => {
            let guid = node.end_port(entry.number)?.guid;
            request.with_payload(&node.info.with_local_port(entry.number).with_port_guid(guid))
        }
        NodeDescription::ID => request.with_payload(&node.description),
        SwitchInfo::ID => request.with_payload(&node.switch?),
        PortInfo::ID => request.with_payload(&port()?.info.with_local_port(entry.number)),
        _ => request.with_payload(port()?.mellanox.as_deref()?),
    })
}

type PortIndex = (usize, u8);

#[derive(Clone, Copy)]
enum Subject {
    /// The node at the other end of the cable in `from`. `entry` is its port, where the query arrives by another.
    Node {
        from: Option<PortIndex>,
        entry: Option<u8>,
    },
    Description(usize),
    Switch(usize),
    Port(PortIndex),
    Mellanox(PortIndex),
}

struct Query {
    route: Target,
    subject: Subject,
}

impl Query {
    fn request(&self) -> (Address, Packet) {
        match self.subject {
            Subject::Node { .. } => self.route.get::<NodeInfo>(0),
            Subject::Description(_) => self.route.get::<NodeDescription>(0),
            Subject::Switch(_) => self.route.get::<SwitchInfo>(0),
            Subject::Port((_, number)) => self.route.get::<PortInfo>(number.into()),
            Subject::Mellanox((_, number)) => self.route.get::<MellanoxPortInfo>(number.into()),
        }
    }
}

struct Walk {
    scan: Scan,
    queue: Vec<Query>,
    start: Target,
    hop_limit: Option<u32>,
    own_lid: u16,
    fdr10: bool,
    narrate: bool,
}

impl Walk {
    fn new(scanner: &Scanner, session: &Session, start: Target, hop_limit: Option<u32>) -> Self {
        Self {
            scan: Scan::default(),
            queue: vec![Query { route: start, subject: Subject::Node { from: None, entry: None } }],
            start,
            hop_limit,
            own_lid: session.local.lid,
            fdr10: session.settings.mellanox_port_info,
            narrate: scanner.narrate,
        }
    }

    fn finish(mut self) -> Result<Scan, String> {
        if self.scan.nodes.is_empty() {
            return Err(format!("the node at {} does not answer", self.start));
        }
        self.scan.hops += u32::from(self.start.path.hops());
        chassis::number_external_ports(&mut self.scan);
        Ok(self.scan)
    }

    fn ask(&mut self, route: Target, subject: Subject) {
        self.queue.push(Query { route, subject });
    }

    fn learn(&mut self, &Query { route, subject }: &Query, answer: Option<&Packet>, out: &mut Output) {
        self.scan.queries += 1;
        match (subject, answer) {
            (Subject::Node { from, entry }, Some(answer)) => {
                self.meet(route, answer.payload(), from, entry, out);
            }
            (Subject::Description(node), Some(answer)) => {
                self.scan.nodes[node].description = answer.payload();
            }
            (Subject::Switch(node), Some(answer)) => self.scan.nodes[node].switch = answer.payload(),
            (Subject::Port(port), Some(answer)) => self.learn_port(route, port, answer.payload()),
            (Subject::Mellanox(port), _) => {
                if let Some((port, answer)) = self.scan.port_mut(port).zip(answer) {
                    port.mellanox = answer.payload();
                }
                self.follow(route, port);
            }
            (_, None) => {}
        }
    }

    fn meet(&mut self, route: Target, info: NodeInfo, from: Option<PortIndex>, entry: Option<u8>, out: &mut Output) {
        let known = self.scan.by_guid.get(&info.node_guid()).copied();
        let index = known.unwrap_or_else(|| self.scan.add(Node::new(info, route)));
        let number = entry.unwrap_or(info.local_port());
        let node = &mut self.scan.nodes[index];
        let is_switch = node.is_switch();
        // A second node with a known GUID may have more ports than the first.
        let Some(port) = node.ports.get_mut(usize::from(number)) else { return };
        let port = port.get_or_insert_default();
        port.guid = info.port_guid();
        if self.narrate {
            writeln!(
                out,
                "{route} -> {} {} {{{:016x}}} portnum {} lid {}-{} \"{}\"",
                if known.is_some() { "known" } else { "new" },
                dump::words(Show::NodeType, info.node_type()),
                info.node_guid(),
                if is_switch { 0 } else { number },
                port.lid,
                u32::from(port.lid) + (1 << port.lmc) - 1,
                cleaned(node.description.bytes()),
            );
        }
        if let Some(from) = from {
            self.cable([from, (index, number)]);
        }
        if known.is_none() {
            self.ask(route, Subject::Description(index));
        }
        if !is_switch {
            self.ask(route, Subject::Port((index, number)));
        } else if known.is_none() {
            self.ask(route, Subject::Switch(index));
            self.ask(route, Subject::Port((index, 0)));
        }
    }

    fn cable(&mut self, [a, b]: [PortIndex; 2]) {
        for end in [a, b] {
            let former = self.scan.port_mut(end).and_then(|port| port.peer);
            if let Some(former) = former.and_then(|former| self.scan.port_mut(former)) {
                former.peer = None;
            }
        }
        for (end, peer) in [(a, b), (b, a)] {
            if let Some(port) = self.scan.port_mut(end) {
                port.peer = Some(peer);
            }
        }
    }

    fn learn_port(&mut self, route: Target, (index, number): PortIndex, info: PortInfo) {
        let node = &mut self.scan.nodes[index];
        let (node_info, external) = (node.info, node.is_switch() && number != 0);
        let owner = node.ports[0].as_ref().filter(|_| external).map_or(info, |port| port.info);
        let port = node.ports[usize::from(number)]
            .get_or_insert_with(|| super::Port { guid: node_info.port_guid(), ..Default::default() });
        (port.info, port.lid, port.lmc) = (info, owner.lid(), owner.lmc());

        let extended = owner.capability_mask() & capability::EXTENDED_SPEEDS != 0;
        let looks_like_qdr = info.physical_state() == physical_state::LINK_UP
            && SpeedCode::Basic(info.speed_active()) == Speed::Qdr.code()
            && !(extended && info.speed_ext_active() != 0);
        if looks_like_qdr && self.fdr10 && node_info.has_mellanox_port_info() {
            self.ask(route, Subject::Mellanox((index, number)));
        } else {
            self.follow(route, (index, number));
        }
        if number == 0 && node_info.is_switch() {
            (1..=node_info.port_count()).for_each(|number| self.ask(route, Subject::Port((index, number))));
        }
    }

    /// Asks who is at the other end of a port's cable, unless we came that way.
    fn follow(&mut self, route: Target, (index, number): PortIndex) {
        let node = self.scan.at(index);
        let Some(info) = node.port(number).map(|port| port.info) else { return };
        let is_switch = node.is_switch();
        let is_start = index == 0 && number == node.info.local_port();
        if number == 0
            || info.physical_state() != physical_state::LINK_UP
            || !(is_start || is_switch && number != info.local_port())
            || self.hop_limit.is_some_and(|limit| self.scan.hops > limit)
        {
            return;
        }
        let from = Some((index, number));
        // A route does not continue through an adapter, so the way on from a distant one is back.
        if !is_switch && let Some((back, exit)) = route.back() {
            self.scan.hops += 1;
            self.ask(back, Subject::Node { from, entry: Some(exit) });
        } else if (is_switch || route.lid == 0)
            && let Some(next) = route.then(number, self.own_lid)
        {
            let distance = next.path.hops().saturating_sub(self.start.path.hops());
            self.scan.hops += u32::from(u32::from(distance) > self.scan.hops);
            self.ask(next, Subject::Node { from, entry: None });
        }
    }
}
