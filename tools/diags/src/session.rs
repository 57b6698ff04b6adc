//! A session with a tool's settings, and what standard error is told of its queries.

use std::collections::HashSet;

use fabric::query::{Answer, Observer, Session, Target};
use mad::{Address, MadPort, Packet, Patience};

use crate::options::Settings;
use crate::output::{OrFail, Outcome};
use crate::stock_errors;

/// Stock tries three times in all (rdma-core libibmad/mad.h `MAD_DEF_RETRIES`).
const RETRIES: u32 = 2;

/// Who prints stock's lines for a query that times out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Timeouts {
    Reported,
    LeftToCaller,
}

impl Settings {
    pub fn session<'a>(&self, port: &'a mut dyn MadPort) -> Outcome<Session<'a>> {
        let mut session = Session::new(port).or_fail("can't resolve self port (null)")?;
        session.pipeline.patience = Patience { timeout: self.timeout, retries: RETRIES };
        (session.m_key, session.pkey_index) = (self.m_key, self.pkey_index);
        session.observer = self.observer(Timeouts::Reported);
        Ok(session)
    }

    pub fn observer(&self, timeouts: Timeouts) -> Observer {
        let Self { show_queries, show_errors, .. } = *self;
        Box::new(move |requests, answers| {
            // Stock would have stopped at a node's first failure.
            let mut reported = HashSet::new();
            for ((to, request), answer) in requests.iter().zip(answers) {
                if let Some(cause) = answer.as_ref().err().filter(|_| timeouts == Timeouts::Reported) {
                    let target = Target::of(to, request);
                    if reported.insert((target.lid, target.path)) {
                        stock_errors::query_failed(&target, cause);
                    }
                }
                if show_queries || (show_errors && answer.is_err()) {
                    show(to, request, answer);
                }
            }
        })
    }
}

fn show(to: &Address, request: &Packet, answer: &Answer) {
    let route = if request.is_directed() { format!(" route {}", request.path()) } else { String::new() };
    tracing::info!(
        "class {:#x} method {:#x} attribute {:#x} modifier {:#x} to LID {}{route}: {}",
        request.class(),
        request.method(),
        request.attribute(),
        request.modifier(),
        to.lid,
        answer.as_ref().map_or_else(ToString::to_string, |_| "answered".into()),
    );
}
