//! What a context hears from its card.

use serde::{Deserialize, Serialize};

/// A context hears of its own queues, and of every port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Event {
    /// The completion queue with this number was armed, and has an entry.
    Completion(u32),
    /// The completion queue with this number has failed. So will each queue pair that goes on to use it.
    CqError(u32),
    Qp(u32, QpEvent),
    /// Fewer receives are left in this shared receive queue than it was armed for.
    SrqLimitReached(u32),
    SrqError(u32),
    Port(PortEvent),
    /// The card has failed or was unloaded. Its doorbells must be left alone from now on. This is the last event.
    DeviceFatal,
}

/// The affiliated events of a queue pair, by the names of ibv_get_async_event(3).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum QpEvent {
    PathMigrated,
    CommunicationEstablished,
    SqDrained,
    PathMigrationError,
    Fatal,
    RequestError,
    AccessError,
    LastWqeReached,
}

impl QpEvent {
    /// Whether the queue pair is now in the error state.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Fatal | Self::RequestError | Self::AccessError)
    }
}

/// Of the port with this number. Some firmware is silent when a link reaches Init, so look at the port too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum PortEvent {
    Active(u8),
    Down(u8),
    Changed(u8, PortChanges),
}

bitflags::bitflags! {
    /// What a subnet manager has done to a port. None is set for a change that the verbs have no event for.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
    pub struct PortChanges: u8 {
        const LID = 1;
        const PKEYS = 1 << 1;
        const GIDS = 1 << 2;
        const SM = 1 << 3;
        /// It asks clients to register with the SA again.
        const REREGISTER = 1 << 4;
    }
}

impl PortEvent {
    pub fn port(self) -> u8 {
        let (Self::Active(port) | Self::Down(port) | Self::Changed(port, _)) = self;
        port
    }
}

/// Where a context's events go.
pub trait EventSink: Send + Sync {
    /// Runs on the thread that answers the subnet manager, so it must neither block nor call the context.
    fn deliver(&self, event: Event);
}
