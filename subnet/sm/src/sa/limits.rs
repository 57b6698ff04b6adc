//! What one host may ask of the SA. Any host on the fabric can send requests.

use std::time::Duration;

use mad::Time;
use rustc_hash::FxHashMap;

/// Work is counted in records looked at. A request, a path traced and a record sent each cost this much.
pub const STEP: u64 = 8;
/// A report costs the host whose join or leave caused it this much.
pub const REPORT: u64 = 64;
/// The work that a host may cause each second, and the seconds' worth that it may save up.
pub const WORK_PER_SECOND: u64 = 2_000_000;
const WORK_SAVED: Duration = Duration::from_secs(2);
/// The work of one request.
pub const WORK_PER_REQUEST: u64 = 10_000_000;
/// The work each second of all hosts together, which also bounds a host that forges its LID. Beyond it only small
/// requests are served, such as one for a path, or a join of a group with up to 16,000 members.
const ALL_WORK_PER_SECOND: u64 = 8_000_000;
const SMALL_REQUEST: u64 = 2048;
/// The bytes of one answer. It holds the PortInfoRecords of a subnet that fills the LID space.
pub const ANSWER_BYTES: usize = 32 << 20;

/// Multicast memberships that one port may ask for. It may create groups on half the MLIDs.
pub const JOINS: usize = 4096;
pub const SERVICES: usize = 256;
pub const SUBSCRIPTIONS: usize = 64;
/// Services outlive the port that registered them, so their total has a bound too.
pub const ALL_SERVICES: usize = 1 << 17;

/// Reports that wait to be sent.
pub const QUEUED_REPORTS: usize = 1 << 16;
pub const QUEUED_REPORTS_PER_PORT: usize = 4096;
/// Reports that wait for their answer. A umad port takes 128 requests in all, and sweeps need the other half.
pub const OPEN_REPORTS: usize = 64;
pub const OPEN_REPORTS_PER_PORT: usize = 4;
/// A report that the port refused gets neither an answer nor a timeout. It is forgotten after this long.
pub const REPORT_LIFE: Duration = Duration::from_secs(60);
/// Requests that wait for the sweep that finds their sender, how many of them one LID may have,
/// and how long they wait.
pub const HELD_REQUESTS: usize = 1 << 16;
pub const HELD_PER_LID: usize = 16;
pub const HOLD: Duration = Duration::from_millis(750);

/// A host's refusals are logged once a second, after a first burst.
const LOG_INTERVAL: Duration = Duration::from_secs(1);
const ALL_LOG_INTERVAL: Duration = Duration::from_millis(50);
const LOG_SAVED: Duration = Duration::from_secs(16);

/// Two token buckets, each kept as the time at which it is full again.
#[derive(Clone, Copy, Default)]
struct Buckets {
    work: Time,
    log: Time,
}

#[derive(Default)]
pub struct RateLimits {
    by_base_lid: FxHashMap<u16, Buckets>,
    of_all: Buckets,
}

impl RateLimits {
    /// The work that this host's next request may take, if it is to be served at all.
    pub fn budget(&self, now: Time, lid: u16) -> Option<u64> {
        let has_tokens = |buckets: &Buckets| buckets.work - now < WORK_SAVED;
        let budget = if has_tokens(&self.of_all) { WORK_PER_REQUEST } else { SMALL_REQUEST };
        self.by_base_lid.get(&lid).is_none_or(has_tokens).then_some(budget)
    }

    pub fn charge(&mut self, now: Time, lid: u16, work: u64) {
        let time_at = |rate| Duration::from_nanos(work * (1_000_000_000 / rate));
        let buckets = self.by_base_lid.entry(lid).or_default();
        buckets.work = buckets.work.max(now) + time_at(WORK_PER_SECOND);
        // Small requests are always served. Without a cap, a flood of them would shut out large ones long after its end.
        self.of_all.work = (self.of_all.work.max(now) + time_at(ALL_WORK_PER_SECOND)).min(now + 2 * WORK_SAVED);
    }

    /// Whether a line about this host may be logged now. It counts as logged.
    pub fn may_log(&mut self, now: Time, lid: u16) -> bool {
        let buckets = self.by_base_lid.entry(lid).or_default();
        let allowed = buckets.log.max(self.of_all.log) - now < LOG_SAVED;
        if allowed {
            self.of_all.log = self.of_all.log.max(now) + ALL_LOG_INTERVAL;
            buckets.log = buckets.log.max(now) + LOG_INTERVAL;
        }
        allowed
    }
}
