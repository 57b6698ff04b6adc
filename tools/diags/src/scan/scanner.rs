//! Discovering a fabric for a stock tool, and reporting what did not answer.

use std::collections::HashSet;

use fabric::discovery::{self, Cause, Discovered, StartLid};
use fabric::query::{QueryError, Session, Target};
use mad::attr::MellanoxPortInfo;
use mad::number::stock;
use mad::{Attribute, Failure, Pace, Patience};

use super::order::{Order, Rules};
use super::{Scan, chassis};
use crate::options::Settings;
use crate::output::Output;
use crate::progress::Progress;
use crate::stock_errors;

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
    /// Everything that the local port reaches. What did not answer makes `out` incomplete.
    pub fn whole(&self, session: &mut Session, settings: &Settings, out: &mut Output) -> Result<Scan, String> {
        self.scan(session, settings, Target::default(), None, out)
    }

    /// The nodes around `start`, as far as stock goes with this limit.
    pub fn scan(
        &self,
        session: &mut Session,
        settings: &Settings,
        start: Target,
        hop_limit: Option<u32>,
        out: &mut Output,
    ) -> Result<Scan, String> {
        let rules = Rules { start, own_lid: session.local.lid, hop_limit, asks_mellanox: settings.mellanox_port_info };
        let found = self.discover(session, settings, rules).map_err(|error| {
            if let discovery::Error::Start(query) = &error {
                report_as_stock(&start, query);
            }
            error.to_string()
        })?;
        for query in &found.unanswered {
            // Without Mellanox's port info, FDR10 reads as QDR but no node or link is missing.
            match (query.attribute, found.describe_unanswered(query)) {
                (MellanoxPortInfo::ID, message) => out.warn(message),
                (_, message) => out.incomplete(format_args!("the scan is incomplete: {message}")),
            }
        }
        for duplicate in &found.duplicates {
            out.incomplete(found.describe_duplicate(duplicate));
        }
        let mut scan = Order::new(&found, rules, Some(out).filter(|_| self.narrate)).finish();
        chassis::number_external_ports(&mut scan);
        for query in &found.unanswered {
            report_as_stock(&stock_route(&scan, &found, rules, query), query);
        }
        Ok(scan)
    }

    fn discover(
        &self,
        session: &mut Session,
        settings: &Settings,
        rules: Rules,
    ) -> Result<Discovered, discovery::Error> {
        let mut pace = Pace { m_keys: vec![settings.m_key], ..Pace::default() };
        pace.window = self.window.filter(|window| *window != 0).unwrap_or(pace.window);
        // Discovery makes five tries of this; stock's scan makes four.
        pace.patience = Patience { timeout: settings.timeout, retries: 1 };
        let Rules { start, own_lid, asks_mellanox: fdr10, .. } = rules;
        let start_lid = (start.lid != 0).then_some(StartLid { lid: start.lid, own_lid });
        let options = discovery::Options { start: start.path, start_lid, pace, fdr10, ..Default::default() };
        let (port, progress) = (session.pipeline.port(), Progress::counting("discovering", "nodes"));
        let progress = |count| progress.set(count);
        if rules.hop_limit.is_none() {
            return discovery::discover(port, &options, progress);
        }
        // Where stock stops depends on its order, so that order says which cables to follow.
        let mut tried = HashSet::new();
        discovery::discover_guided(port, &options, progress, |found| {
            let key = |port: fabric::PortId| (found.topology[port.node].guid, port.number);
            let next = Order::new(found, rules, None).next_unknown(|port| tried.contains(&key(port)));
            tried.extend(next.iter().copied().map(key));
            next
        })
    }
}

/// The route by which stock would have sent a query. Among parallel links it may not be ours.
fn stock_route(scan: &Scan, found: &Discovered, rules: Rules, query: &discovery::Unanswered) -> Target {
    let by_switch = query.port.and_then(|port| {
        let route = scan.node(found.topology[port.node].guid).filter(|node| node.is_switch())?.route;
        if found.path_to(port) == query.path { Some(route) } else { route.then(port.number, rules.own_lid) }
    });
    by_switch.unwrap_or_else(|| rules.start.with_path(query.path, rules.own_lid))
}

fn report_as_stock(route: &Target, query: &discovery::Unanswered) {
    let cause = match query.cause {
        Cause::Failed(Failure::Silent) => QueryError::TimedOut,
        Cause::Failed(Failure::Refused(status)) => QueryError::Status(status),
        _ => return,
    };
    stock_errors::scan_failed(route, query.attribute, query.modifier, &cause);
}
