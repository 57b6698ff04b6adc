//! The topology that scrapes go by. It is discovered again in the background, so that no scrape waits for that.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use fabric::discovery::{Discovered, discover};
use fabric::names::NodeNames;
use mad::Failure;
use mad::{Address, Packet, Pipeline, method};

use super::Access;

/// Between discoveries, the fabric rests for this many times the length of the last one, and at least a second.
const REST: u32 = 4;
/// The pause before the queries that a discovery got no answer to are sent again.
const RETRY: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Snapshot {
    pub fabric: Arc<Discovered>,
    pub taken: Instant,
    pub discoveries: u64,
    /// How many of them were asked for with [`TopologyCache::start_afresh`].
    pub fresh_starts: u64,
}

struct State {
    snapshot: Snapshot,
    names: NodeNames,
    is_stale: bool,
    fresh_starts: u64,
}

#[derive(Clone)]
pub struct TopologyCache(Arc<(Mutex<State>, Condvar)>);

impl TopologyCache {
    pub fn new(mut fabric: Discovered, names: NodeNames) -> Self {
        names.rename(&mut fabric.topology);
        let snapshot = Snapshot { fabric: Arc::new(fabric), taken: Instant::now(), discoveries: 1, fresh_starts: 0 };
        Self(Arc::new((Mutex::new(State { snapshot, names, is_stale: false, fresh_starts: 0 }), Condvar::new())))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn snapshot(&self) -> Snapshot {
        self.state().snapshot.clone()
    }

    /// Asks for a discovery soon.
    pub fn mark_stale(&self) {
        self.state().is_stale = true;
        self.0.1.notify_one();
    }

    /// Asks for a discovery soon, after which the ports that have left the fabric are forgotten.
    pub fn start_afresh(&self, new_names: Option<NodeNames>) {
        if let Some(names) = new_names {
            self.state().names = names;
        }
        self.state().fresh_starts += 1;
        self.mark_stale();
    }

    /// Waits until a discovery is due or asked for, or a silent node answers again. Such a node is asked now and then,
    /// because its return changes no port's state.
    fn wait_for_cause(&self, access: &Access, due: Instant) {
        loop {
            let left = due.saturating_duration_since(Instant::now());
            let waited = self.0.1.wait_timeout_while(self.state(), left.min(RETRY), |state| !state.is_stale);
            let is_stale = std::mem::take(&mut waited.unwrap_or_else(PoisonError::into_inner).0.is_stale);
            if is_stale || left <= RETRY || has_come_back(access, &self.snapshot().fabric) {
                return;
            }
        }
    }

    /// Never returns. A discovery that fails leaves the old topology in use.
    pub fn keep_fresh(&self, access: &Access, refresh: Duration) {
        loop {
            self.wait_for_cause(access, Instant::now() + refresh);
            let (started, fresh_starts) = (Instant::now(), self.state().fresh_starts);
            let opened = (access.open)().map_err(Into::into);
            match opened.and_then(|mut port| discover(&mut *port, &access.discovery, |_| ())) {
                Ok(mut fabric) => {
                    let State { snapshot, names, .. } = &mut *self.state();
                    names.rename(&mut fabric.topology);
                    *snapshot = Snapshot {
                        fabric: Arc::new(fabric),
                        taken: Instant::now(),
                        discoveries: snapshot.discoveries + 1,
                        fresh_starts,
                    };
                }
                Err(error) => tracing::warn!("keeping the old topology: {error}"),
            }
            std::thread::sleep((started.elapsed() * REST).max(Duration::from_secs(1)));
        }
    }
}

fn has_come_back(access: &Access, fabric: &Discovered) -> bool {
    let mut silent = fabric.unanswered.iter().filter(|query| query.cause == Failure::Silent.into()).peekable();
    let Some(mut port) = silent.peek().and_then(|_| (access.open)().ok()) else { return false };
    let requests = silent.map(|query| {
        let request = Packet::directed(method::GET, query.attribute, query.modifier, &query.path);
        ((), Address::DIRECTED, request.with_m_key(access.discovery.pace.m_keys.first().copied().unwrap_or(0)))
    });
    let (mut pipeline, mut has_answered) = (Pipeline::new(&mut *port), false);
    pipeline.patience = access.discovery.pace.patience;
    _ = pipeline.ask_each(requests, |(), answer| has_answered |= answer.is_some());
    has_answered
}
