//! The end of a sweep: what is said of the subnet, and when it is swept again.

use std::sync::Arc;
use std::time::Duration;

use mad::Time;

use super::activity::Depth;
use super::{Action, Manager};
use crate::outcome::{Outcome, Role};
use crate::status::{Avoidance, LastSweep, Status};

/// The pause before an incomplete subnet is swept again. It doubles each time, up to the longest.
pub(super) const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// An outcome is final after this many sweeps that gained nothing, or this many in all.
const MOST_STALLS: u32 = 3;
const MOST_FAILED_SWEEPS: u32 = 20;
/// After this many sweeps in a row during which a link changed, that is itself the verdict.
const MOST_CHANGING: u32 = 10;
/// How often an outcome waits for late copies of writes. Under loss each further sweep can leave new ones.
const MOST_WAITS: u32 = 3;

/// How the latest sweeps have gone.
#[derive(Default)]
pub(super) struct Progress {
    /// Of the last sweep, unless something has put it in doubt.
    pub outcome: Option<Outcome>,
    /// Sweeps in a row that left the subnet incomplete, and those of them that gained nothing.
    pub failed_sweeps: u32,
    stalls: u32,
    /// Whether a switch has reported a change of a link since the sweep began.
    pub link_has_changed: bool,
    /// Sweeps in a row that ended so.
    changing: u32,
    waits: u32,
    /// What the log last said.
    logged: Option<Outcome>,
}

impl Progress {
    pub fn was_up(&self) -> bool {
        self.outcome.as_ref().is_some_and(Outcome::is_up)
    }

    /// Forgets that the subnet was up, so that the next sweep checks every node. A failed outcome is kept, so that the
    /// pause between sweeps goes on growing.
    pub fn doubt_success(&mut self) {
        if self.was_up() {
            self.start_over();
        }
    }

    pub fn start_over(&mut self) {
        (self.outcome, self.logged) = (None, None);
    }

    /// Makes the next outcome final.
    pub fn give_up(&mut self) {
        (self.failed_sweeps, self.stalls) = (MOST_FAILED_SWEEPS, u32::MAX);
    }

    /// Notes how a sweep ended. If the subnet is incomplete, gives the pause before the next.
    fn note(&mut self, outcome: &Outcome) -> Option<Duration> {
        let faults = |outcome: &Outcome| outcome.inactive.len() + outcome.problems.len();
        let last = self.outcome.replace(outcome.clone());
        let gained =
            last.is_none_or(|last| faults(outcome) < faults(&last) || outcome.active_links > last.active_links);
        self.changing =
            if self.link_has_changed && outcome.role == Role::Master { self.changing.saturating_add(1) } else { 0 };
        if outcome.is_up() || outcome.role == Role::Standby {
            (self.failed_sweeps, self.stalls) = (0, 0);
            return None;
        }
        let pause = (FIRST_RETRY * (1 << self.stalls.min(10))).min(LONGEST_RETRY);
        self.failed_sweeps = self.failed_sweeps.saturating_add(1);
        self.stalls = if gained { 0 } else { self.stalls.saturating_add(1) };
        Some(pause)
    }
}

impl Manager {
    /// Reports a sweep, and sets the time of the next.
    pub(super) fn conclude(&mut self, now: Time, mut outcome: Outcome) {
        self.counters.sweeps += 1;
        let is_news = self.progress.outcome.as_ref() != Some(&outcome);
        if let Some(pause) = self.progress.note(&outcome) {
            self.sweep_by(now + pause);
        }
        self.sweep_by(self.after_interval(now));
        if self.published.is_some() && self.progress.failed_sweeps == 0 {
            self.sweep_by(self.damping.deadline());
        }
        self.next_spot_check = self.next_spot_check.min(self.after_interval(now));
        if self.policy.config.force_heavy_sweep {
            self.next_depth = self.next_depth.max(Depth::Heavy);
        }
        let (smps, milliseconds) = (self.cost.smps, (now - self.cost.began).as_secs_f64() * 1e3);
        if is_news || self.cost.has_read_ports && outcome.is_up() {
            tracing::info!("sweep ends: {smps} SMPs in {milliseconds:.1} ms");
        } else {
            tracing::debug!("sweep ends: {smps} SMPs in {milliseconds:.1} ms");
        }

        let Progress { failed_sweeps, stalls, changing, .. } = self.progress;
        let mut settled = failed_sweeps == 0 || stalls >= MOST_STALLS || failed_sweeps >= MOST_FAILED_SWEEPS;
        if changing > 0 && outcome.is_up() {
            self.sweep_by(now + super::traps::THROTTLED_SWEEP_DELAY);
            if changing <= MOST_CHANGING {
                self.show_status(now, &outcome);
                return self.conclude_order(&outcome, false);
            }
            let remedy = "`qpzero doctor` names those that flap";
            outcome.problems.push(format!("links keep changing state faster than they are swept; {remedy}"));
        } else if let Some(expiry) =
            self.late_sets.harmless_at().filter(|_| outcome.is_up() && self.role == Role::Master)
            && self.progress.waits < MOST_WAITS
        {
            (settled, self.progress.waits) = (false, self.progress.waits + 1);
            self.sweep_by(expiry);
        }
        if let Some(problem) = self.missing_partition_rules() {
            outcome.problems.push(problem);
            outcome.of_configuration = 1;
        }
        if self.progress.logged.as_ref() != Some(&outcome) {
            outcome.log();
            self.progress.logged = Some(outcome.clone());
        }
        self.show_status(now, &outcome);
        self.actions.push_back(Action::Report { outcome: outcome.clone(), settled });
        self.conclude_order(&outcome, settled);
    }

    pub(super) fn show_status(&mut self, now: Time, outcome: &Outcome) {
        let (drained, damped) = match self.published {
            Some(_) => (self.avoidances.drained.clone(), self.avoidances.damped.clone()),
            None => (self.port_db.drains.iter().map(|drain| (drain.clone(), Avoidance::Unknown)).collect(), Vec::new()),
        };
        self.actions.push_back(Action::Status(Arc::new(Status {
            outcome: outcome.clone(),
            last_sweep: LastSweep { ended: now, took: now - self.cost.began, smps: self.cost.smps },
            peers: self.peers.clone(),
            drained,
            damped,
            has_yielded: self.yielded_to.is_some(),
            policy: self.policy.clone(),
            damping: self.damping.clone(),
            subnet: self.published.clone(),
        })));
    }
}
