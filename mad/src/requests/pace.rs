//! The settings of a [`Queue`](super::Queue).

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::window::Window;
use crate::Patience;

/// How hard to drive a fabric.
#[derive(Clone, Debug)]
pub struct Pace {
    /// The most SMPs outstanding; 0 is as many as is safe. As many again may wait for nodes that seem to be silent.
    pub window: usize,
    /// An SMP is first sent a few times without retries, which reveals loss, and then twice with this patience.
    pub patience: Patience,
    /// The least timeout of an SMP that writes the SL-to-VL tables of many ports.
    pub long_timeout: Duration,
    /// The M_Keys to try in turn. None is the same as a key of 0.
    pub m_keys: Vec<u64>,
    pub experience: Experience,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            window: 64,
            patience: Patience::default(),
            long_timeout: Duration::from_millis(500),
            m_keys: Vec::new(),
            experience: Experience::default(),
        }
    }
}

/// The window that earlier queues found a fabric to take. Clones share it, so that no sweep has to learn it again.
#[derive(Clone, Debug, Default)]
pub struct Experience(Arc<Mutex<Option<Window>>>);

impl Experience {
    pub(super) fn lock(&self) -> MutexGuard<'_, Option<Window>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
