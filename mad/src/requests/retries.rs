//! How long each try of a request may take, with which M_Key, and when the request is given up.

use std::time::Duration;

use crate::attr::SlToVlTable;
use crate::{Attribute, Packet, Patience, class, method};

/// An SMP is given up after this many tries with each M_Key, however fast they fail.
const MOST_TRIES: u16 = 16;

/// How much a request's answer is worth.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effort {
    /// A node that is given up stays out of the subnet, so a request gets twice its patience for each M_Key.
    Persistent,
    /// A user has said how long to wait, so a request gets its patience and no more.
    Bounded,
}

/// What a request has used up.
#[derive(Clone, Copy, Default)]
pub(super) struct Spent {
    pub tries: u16,
    /// The milliseconds that count against its effort.
    waited: u32,
}

/// One sending of a request.
#[derive(Clone, Copy)]
pub(super) struct Try {
    pub patience: Patience,
    /// The port makes the remaining retries, so the request will not come back to be sent again.
    pub is_final: bool,
    /// The agent needs longer for it than for others.
    is_slow: bool,
    /// Its round trip is typical of the fabric's.
    pub is_timed: bool,
}

pub(super) struct Retries {
    effort: Effort,
    patience: Patience,
    long_timeout: Duration,
    m_keys: Vec<u64>,
}

impl Retries {
    pub fn new(effort: Effort, mut patience: Patience, long_timeout: Duration, m_keys: Vec<u64>) -> Self {
        // Zero would tell the port that no answer is awaited.
        patience.timeout = patience.timeout.max(Duration::from_millis(1));
        Self { effort, patience, long_timeout, m_keys }
    }

    #[inline]
    pub fn timeout(&self) -> Duration {
        self.patience.timeout
    }

    /// Whether an answer with the status Busy counts as a loss.
    #[inline]
    pub fn repeats_when_busy(&self) -> bool {
        self.effort == Effort::Persistent
    }

    /// `timeout` is the window's, or `None` for a straggler. `is_alone` says that no other request is unfinished.
    #[inline]
    pub fn next_try(&self, request: &Packet, spent: Spent, timeout: Option<Duration>, is_alone: bool) -> Try {
        let (whole, once) = (self.patience, |timeout| Patience { timeout, retries: 0 });
        if self.effort == Effort::Persistent {
            let (mut patience, is_slow) = (timeout.map_or(whole, once), takes_long(request));
            if is_slow {
                patience.timeout = self.long_timeout.max(whole.timeout);
            }
            return Try { patience, is_final: false, is_slow, is_timed: !is_slow };
        }
        let used = if spent.waited == 0 { 0 } else { spent.waited / milliseconds(whole.timeout) };
        let rest = Patience { retries: whole.retries.saturating_sub(used), ..whole };
        let is_timed = is_plain_query(request);
        // Sending a request again ourselves only serves the window, which a lone request cannot have overfilled.
        let may_repeat = is_timed && whole.retries != 0 && !(is_alone && spent.tries == 0);
        let timeout = timeout.filter(|timeout| may_repeat && (*timeout < whole.timeout || rest.retries != 0));
        Try { patience: timeout.map_or(rest, once), is_final: timeout.is_none(), is_slow: false, is_timed }
    }

    /// The M_Key for a later try: each of the others in turn, then `likeliest` again.
    pub fn m_key(&self, likeliest: u64, spent: Spent) -> u64 {
        let others = self.m_keys.iter().copied().filter(|&key| key != likeliest);
        let turn = usize::from(spent.tries).checked_sub(1);
        turn.and_then(|turn| others.chain([likeliest]).cycle().nth(turn)).unwrap_or(likeliest)
    }

    /// Counts a try that was lost, and says whether another is due.
    pub fn allows_another(&self, spent: &mut Spent, lost: Try, took: Duration) -> bool {
        let Patience { timeout, retries } = self.patience;
        let counted = match self.effort {
            Effort::Persistent if lost.is_slow => took.div_f64(self.long_timeout.div_duration_f64(timeout).max(1.0)),
            Effort::Persistent => took,
            Effort::Bounded if lost.patience.timeout == timeout => timeout,
            // A try with a shortened timeout is free.
            Effort::Bounded => Duration::ZERO,
        };
        spent.tries = spent.tries.saturating_add(1);
        spent.waited = spent.waited.saturating_add(milliseconds(counted));
        if self.effort == Effort::Bounded {
            return !lost.is_final;
        }
        let keys = self.m_keys.len().clamp(1, 64) as u16;
        let allowed = timeout.as_millis() * (u128::from(retries) + 1) * 2 * u128::from(keys);
        spent.tries < MOST_TRIES * keys && u128::from(spent.waited) < allowed
    }
}

fn milliseconds(span: Duration) -> u32 {
    span.as_millis().try_into().unwrap_or(u32::MAX)
}

/// Whether a switch needs longer for this SMP than for others (OpenSM's osm_qos.c, `osm_qos_mad_create`).
#[inline]
fn takes_long(packet: &Packet) -> bool {
    let many_ports = SlToVlTable::ALL_INPUT_PORTS | SlToVlTable::ALL_OUTPUT_PORTS;
    packet.attribute() == SlToVlTable::ID && packet.modifier() & many_ports != 0
}

/// Whether it can be repeated early at no risk. A Set may reset counters, and an SA may think for long.
#[inline]
fn is_plain_query(packet: &Packet) -> bool {
    let class = packet.class();
    packet.method() == method::GET && (class::is_subnet_management(class) || class == class::PERFORMANCE)
}
