//! What is to be measured.

use serde::{Deserialize, Serialize};

/// The messages in flight take no more memory than this, unless there is only one.
const MEMORY: usize = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    Write,
    Read,
    Send,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Plan {
    pub operation: Operation,
    pub size: usize,
    /// How many messages are in flight, each in a slot of its own.
    pub depth: u32,
    pub check: bool,
}

impl Plan {
    /// The most bytes of a message, and of all the slots together.
    pub const LARGEST: usize = 1 << 30;

    /// The same, with no more messages in flight than there are, or than fit in memory.
    #[must_use]
    pub fn fitted(self, iterations: u64) -> Self {
        let room = (MEMORY / self.size.max(1)).max(1) as u32;
        Self { depth: self.depth.min(room).min(iterations.try_into().unwrap_or(u32::MAX)), ..self }
    }

    /// The offset of a message's slot.
    pub(crate) fn slot_of(&self, message: u64) -> usize {
        (message % u64::from(self.depth)) as usize * self.size
    }
}
