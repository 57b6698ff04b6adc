//! The modelled cards of simulated hosts. Our driver loads one when a program first needs it.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ::control::{ErrorKind, Result};
use anyhow::Context;
use cards::{Model, Profile, Setup};
use fabric::PortId;
use sim::Simulator;

use crate::contexts::{Lease, SharedCard};
use crate::poller::{Features, Poller, PollerEvent};

/// A card stays loaded for so long after its last program, since another often follows.
const LINGER: Duration = Duration::from_secs(5);

pub struct HostCards {
    simulator: Simulator,
    profile: &'static Profile,
    poller: Poller,
    /// By each card's first port.
    slots: Mutex<HashMap<PortId, Arc<Slot>>>,
}

#[derive(Default)]
struct Slot {
    state: Mutex<SlotState>,
    wanted: Condvar,
}

#[derive(Default)]
struct SlotState {
    card: Option<Arc<SharedCard>>,
    users: usize,
    /// Counts the leases, so that only the last one's end unloads the card.
    leases: u64,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn key(first: PortId) -> String {
    format!("the card at port {} of node {}", first.number, first.node.0)
}

impl HostCards {
    pub fn start(simulator: Simulator, profile: &'static Profile) -> std::io::Result<Arc<Self>> {
        let log = |event| {
            if let PollerEvent::CardFailed { name, cause, .. } = event {
                tracing::error!("{name}: {cause}");
            }
        };
        Ok(Arc::new(Self {
            simulator,
            profile,
            poller: Poller::start(Features::default(), log)?,
            slots: Mutex::default(),
        }))
    }

    pub fn lease(self: Arc<Self>, first: PortId, name: String) -> Result<Lease> {
        let slot = lock(&self.slots).entry(first).or_default().clone();
        let mut state = lock(&slot.state);
        let card = match state.card.clone() {
            Some(card) => card,
            None => self.load(first, name).map_err(|error| ErrorKind::Fatal.because(format!("{error:#}")))?,
        };
        *state = SlotState { card: Some(card.clone()), users: state.users + 1, leases: state.leases + 1 };
        slot.wanted.notify_all();
        drop(state);
        Ok(Lease { card, keeper: Box::new(Keeper { cards: self, slot, first }) })
    }

    fn load(&self, first: PortId, name: String) -> anyhow::Result<Arc<SharedCard>> {
        let model = Model::overlay(&self.simulator, first, Setup { profile: self.profile, ..Setup::default() })?;
        // A port without a cable must not be sensed as anything else.
        let port_types = vec![sysfs::PortType::Ib; model.port_count().into()];
        let card = connectx::load(model.open(), &connectx::Options { name, port_types, ..Default::default() })?;
        self.poller.add(&key(first), card)?;
        self.poller.shared(&key(first))?.context("the card has gone")
    }
}

struct Keeper {
    cards: Arc<HostCards>,
    slot: Arc<Slot>,
    first: PortId,
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let mut state = lock(&self.slot.state);
        state.users -= 1;
        let leases = state.leases;
        let is_unused = |state: &mut SlotState| state.users == 0 && state.leases == leases;
        let (mut state, _) =
            self.slot.wanted.wait_timeout_while(state, LINGER, is_unused).unwrap_or_else(PoisonError::into_inner);
        if is_unused(&mut state) && state.card.take().is_some() {
            drop(self.cards.poller.remove(&key(self.first)));
        }
    }
}
